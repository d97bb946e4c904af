//! Linked servers' tables as sources of a statement that runs here.

mod filter;
mod statement;
mod template;

use std::collections::HashMap;
use std::sync::Arc;

use rowtide_model::tsql::SqlColumn;

use super::Binder;
use crate::catalog::Column;
use crate::error::{Error, Result};
use crate::linked::{self, Fetch, Shipment};
use crate::syntax::{self, Hints, ObjectName, PassThrough};
use crate::tree::{Body, Expr, From, Op, Query, Relation, Select};

/// The sources of the statement that show columns of linked servers unchanged, by their ids.
#[derive(Default)]
pub(super) struct Origins {
    sources: HashMap<usize, Origin>,
    /// Names are being resolved for a filter that may be sent, and then needs no column fetched.
    is_probing: bool,
}

struct Origin {
    columns: Vec<Option<(Arc<Fetch>, usize)>>,
    /// No outer join makes up rows for it, so fetching fewer rows is the same as filtering them.
    takes_filters: bool,
}

impl Origins {
    pub fn note_use(&self, source: usize, index: usize) {
        let origin = self.sources.get(&source).filter(|_| !self.is_probing);
        if let Some(Some((fetch, column))) = origin.and_then(|origin| origin.columns.get(index)) {
            fetch.need(*column);
        }
    }

    pub fn note_outer_join(&mut self, source: usize) {
        self.sources.entry(source).and_modify(|origin| origin.takes_filters = false);
    }

    /// A derived table or a view passes filters on, unless it picks or combines rows.
    pub fn note_source(&mut self, id: usize, relation: &Relation) {
        let Relation::Query(Query { body: Body::Select(select), .. }) = relation else { return };
        let has_window =
            || select.items.iter().any(|item| item.any(&|part| matches!(part.op, Op::Aggregate(_))));
        let is_limited = select.limit.is_some() || select.offset.is_some();
        if self.sources.is_empty()
            || select.is_distinct
            || select.group.is_some()
            || is_limited
            || has_window()
        {
            return;
        }
        let is_own = |source: usize| select.from.as_ref().is_some_and(|from| has_source(from, source));
        let origin = |item: &Expr| item.as_column().filter(|column| is_own(column.source)).and(self.of(item));
        let columns: Vec<_> = select.items.iter().map(origin).collect();
        columns.iter().flatten().for_each(|(fetch, _)| fetch.need_only_what_is_named());
        self.sources.insert(id, Origin { columns, takes_filters: true });
    }

    /// Where a filter on this column can be sent.
    fn of(&self, value: &Expr) -> Option<(Arc<Fetch>, usize)> {
        let column = value.as_column()?;
        let origin = self.sources.get(&column.source).filter(|origin| origin.takes_filters)?;
        origin.columns.get(column.index)?.clone()
    }
}

fn has_source(from: &From, id: usize) -> bool {
    match from {
        From::Source(source) => source.id == id,
        From::Join { left, right, .. } => has_source(left, id) || has_source(right, id),
    }
}

impl Binder<'_> {
    pub(super) fn remote_table(
        &mut self,
        name: &ObjectName,
        is_function: bool,
        hints: Hints,
    ) -> Result<Query> {
        if is_function {
            let message = "Remote table-valued function calls are not allowed. Use OPENQUERY or EXEC … AT.";
            return Err(Error::new(4122, message));
        }
        if hints != Hints::default() {
            return Err(Error::unsupported(
                "a locking hint on a remote table, in a statement that runs here",
            ));
        }
        let (server, table) = (name.server.clone().unwrap_or_default(), linked::name_there(name));
        let all = Shipment { server, text: format!("SELECT * FROM {table}"), parameters: Vec::new() };
        let columns = self.describe(&all)?;
        Ok(self.fetched(Fetch::table(Shipment { text: table, ..all }, &columns), &columns))
    }

    pub(super) fn pass_through(&mut self, query: &PassThrough) -> Result<Query> {
        let server = self.text_now(&query.server)?;
        let mut shipment = Shipment { server, text: String::new(), parameters: Vec::new() };
        let (text, names) = self.pass_through_text(query, &mut shipment)?;
        let derived = syntax::as_derived_table(&text, &names);
        let (batch, changes_rows) = syntax::as_later_batch(&text);
        shipment.text = derived.clone().unwrap_or(batch);
        if changes_rows {
            linked::refuse_in_transaction(self.session, &shipment.server)?;
        }
        let columns = self.describe(&shipment)?;
        let mut names = std::collections::HashSet::new();
        let is_repeated =
            |column: &&SqlColumn| !column.name.is_empty() && !names.insert(column.name.to_lowercase());
        if let Some(SqlColumn { name, .. }) = columns.iter().find(is_repeated) {
            let message =
                format!("The column name \"{name}\" is a duplicate in the result set of OPENQUERY.");
            return Err(Error::new(492, message));
        }
        let fetch = if derived.is_some() {
            Fetch::query(shipment, &columns)
        } else {
            Fetch::batch(shipment, &columns)
        };
        Ok(self.fetched(fetch, &columns))
    }

    /// `None` unless the query can run whole on one linked server.
    pub(super) fn remote_query(&mut self, query: &syntax::Query) -> Result<Option<Query>> {
        const UNKNOWN_COLUMN: [i32; 3] = [107, 207, 4104];
        let Some(template) = &query.remote else { return Ok(None) };
        let Some(shipment) = self.render(template, None)? else { return Ok(None) };
        match self.describe(&shipment) {
            Ok(columns) => Ok(Some(self.fetched(Fetch::query(shipment, &columns), &columns))),
            // It may refer to a column of an enclosing query.
            Err(error) if UNKNOWN_COLUMN.contains(&error.sql.number) => Ok(None),
            Err(error) => Err(error),
        }
    }

    /// The columns belong to a server that may be repointed or altered, so the plan is not kept.
    fn describe(&mut self, shipment: &Shipment) -> Result<Vec<SqlColumn>> {
        self.needs.is_for_once = true;
        linked::describe(self.session, shipment)
    }

    fn fetched(&mut self, fetch: Fetch, described: &[SqlColumn]) -> Query {
        let (id, fetch) = (self.new_source(), Arc::new(fetch));
        if fetch.takes_filters() {
            let columns = (0..described.len()).map(|index| Some((fetch.clone(), index))).collect();
            self.origins.sources.insert(id, Origin { columns, takes_filters: true });
        }
        let item = |(index, column): (usize, &SqlColumn)| {
            Expr::column(
                id,
                index,
                &Column { sql: format!("c{index}"), ..Column::computed("", column.sql_type) },
            )
        };
        let rows = Relation::Rows {
            types: described.iter().map(|column| column.sql_type).collect(),
            args: Vec::new(),
            rows: Arc::new(move |session, _| fetch.rows(session)),
        };
        let items = described.iter().enumerate().map(item).collect();
        let select = Select { items, from: Some(From::source(id, rows)), ..Select::default() };
        Query::select(select, described.iter().map(|column| column.name.clone()))
    }
}
