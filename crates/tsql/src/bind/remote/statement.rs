//! Statements that run on a linked server.

use rowtide_model::tsql::{Command, SqlColumn};

use crate::bind::Binder;
use crate::bind::query::Draft;
use crate::error::{Error, Result};
use crate::linked::{LocalRows, RemoteAction, RemotePlan};
use crate::plan::{Plan, RowSource};
use crate::syntax::{
    self, DataAction, DataStatement, InsertRows, ObjectName, QueryBody, RemoteStatement, SelectItem,
    SourceKind, Template, WriteKind,
};
use crate::tree::Query;

impl Binder<'_> {
    /// Plans a statement for the linked server that can run it, or else for this one.
    pub fn statement_anywhere(&mut self, statement: &DataStatement) -> Result<Plan> {
        match self.remote_statement(statement)? {
            Some(plan) => Ok(Plan::Remote(plan.into())),
            None => self.statement(statement, false),
        }
    }

    fn remote_statement(&mut self, statement: &DataStatement) -> Result<Option<RemotePlan>> {
        let plan = match (&statement.remote, &statement.action) {
            (Some(RemoteStatement::Select(template)), _) => {
                let shipment = self.render(template, None)?;
                return Ok(shipment.map(|shipment| RemotePlan { shipment, action: RemoteAction::Select }));
            }
            (Some(RemoteStatement::Change(template)), DataAction::Write(write)) => {
                let is_update = matches!(write.kind, WriteKind::Update { .. });
                self.remote_change(template, if is_update { Command::Update } else { Command::Delete })?
            }
            (Some(RemoteStatement::Insert { whole, head }), DataAction::Write(write)) => {
                match whole.as_ref().map(|whole| self.render(whole, None)).transpose()?.flatten() {
                    Some(shipment) => {
                        RemotePlan { shipment, action: RemoteAction::Change(Command::Insert, Vec::new()) }
                    }
                    None => self.with_ctes(&statement.ctes, |binder| binder.remote_insert(head, write))?,
                }
            }
            _ => return Ok(None),
        };
        Ok(Some(plan))
    }

    fn remote_change(&mut self, template: &Template, command: Command) -> Result<RemotePlan> {
        let mut tables = Vec::new();
        let shipment = self.render(template, Some(&mut tables))?.ok_or_else(unsendable)?;
        let copies = tables.into_iter().map(|table| self.copy_of(table, template)).collect::<Result<_>>()?;
        Ok(RemotePlan { shipment, action: RemoteAction::Change(command, copies) })
    }

    /// The rows of a table, with the columns that the template may refer to.
    fn copy_of(&mut self, table: ObjectName, template: &Template) -> Result<LocalRows> {
        let at = table.at;
        let source = syntax::Source::plain(SourceKind::Named(table), at);
        let select = syntax::Select {
            items: vec![SelectItem::All(Vec::new(), at)],
            from: Some(syntax::From::Source(source.into())),
            ..syntax::Select::default()
        };
        let all = self.query(&syntax::Query::plain(QueryBody::Select(select.into()), at))?;
        let Draft { mut select, names } = self.editable(all);
        let is_named =
            |name: &String| template.words.contains("*") || template.words.contains(&name.to_lowercase());
        let mut kept: Vec<_> =
            names.into_iter().zip(select.items).filter(|(name, _)| is_named(name)).collect();
        if kept.is_empty() {
            kept.push(("row".into(), crate::tree::Expr::int(1)));
        }
        let names: Vec<_>;
        (names, select.items) = kept.into_iter().unzip();
        self.local_rows(Query::select(select, names))
    }

    fn remote_insert(&mut self, head: &Template, write: &syntax::Write) -> Result<RemotePlan> {
        if write.top.is_some() || self.session.options.row_limit > 0 {
            return Err(Error::unsupported(
                "INSERT TOP or SET ROWCOUNT with rows that go to a linked server",
            ));
        }
        let shipment = self.render(head, None)?.ok_or_else(unsendable)?;
        let rows = match &write.kind {
            WriteKind::Insert { rows: InsertRows::Query(query), .. } => {
                let query = self.query(query)?;
                self.local_rows(query)?
            }
            _ => LocalRows { columns: Vec::new(), rows: RowSource::Supplied },
        };
        Ok(RemotePlan { shipment, action: RemoteAction::Insert(rows) })
    }

    fn local_rows(&mut self, query: Query) -> Result<LocalRows> {
        let columns =
            query.columns.iter().map(|column| SqlColumn::new(&column.name, column.sql_type)).collect();
        Ok(LocalRows { columns, rows: self.row_source(query)? })
    }
}

fn unsendable() -> Error {
    Error::unsupported(
        "a change of a linked server's table that calls a local function for each row, or has an OPENQUERY \
         that is not one query on that server",
    )
}
