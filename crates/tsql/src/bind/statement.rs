//! Whole statements.

use std::sync::Arc;

use rowtide_model::tsql::{SqlColumn, SqlType};

use super::Binder;
use super::query::Draft;
use super::scope::Visible;
use super::split::Splitter;
use super::value::coerce;
use crate::catalog::definition::{ColumnDefinition, TableDefinition};
use crate::catalog::{Column, Generated, Table};
use crate::error::{Error, Result};
use crate::plan::{Plan, RowSource};
use crate::syntax::{self, DataAction, DataStatement, ObjectName, QueryBody, SelectItem};
use crate::tree::{Body, Expr, From, Op, Query, Relation, Select};
use crate::types::Collation;
use crate::{print, types};

impl Binder<'_> {
    /// With `has_table`, the table of a `SELECT … INTO` has been made.
    pub fn statement(&mut self, statement: &DataStatement, has_table: bool) -> Result<Plan> {
        self.max_recursion = statement.max_recursion;
        self.with_ctes(&statement.ctes, |binder| match &statement.action {
            DataAction::Select(query) => binder.select_statement(query, has_table),
            DataAction::Write(write) => {
                let context = binder.optional(&statement.tracking_context)?;
                if context.as_ref().is_some_and(|context| types::family(context.ty) != types::Family::Binary)
                {
                    return Err(Error::new(
                        22109,
                        "The context for CHANGE_TRACKING_CONTEXT must be of type varbinary(128).",
                    ));
                }
                let tracking_context =
                    context.map(|context| coerce(context, types::binary_type(Some(128)))).transpose()?;
                Ok(crate::plan::Write { tracking_context, ..binder.write(write)? }.into())
            }
        })
    }

    /// The type that each of the first `count` variables would take, if it were a bare `NULL`.
    pub fn parameter_types<'s>(
        &mut self,
        statements: impl Iterator<Item = &'s DataStatement>,
        count: usize,
    ) -> Result<Vec<Option<SqlType>>> {
        let cells: Vec<_> = (0..count).map(|_| Arc::new(std::sync::OnceLock::new())).collect();
        let mut arguments: Vec<_> = cells
            .iter()
            .map(|cell| Expr::new(Op::Null(Some(cell.clone())), Vec::new(), SqlType::Int))
            .collect();
        arguments.extend(
            self.session.frame().program.variables[count..]
                .iter()
                .map(|variable| Expr::null(variable.sql_type)),
        );
        self.text.arguments = Some(arguments);
        for statement in statements.filter(|statement| !statement.inserts_from_procedure()) {
            self.statement(statement, false)?;
        }
        Ok(cells.iter().map(|cell| cell.get().copied()).collect())
    }

    fn select_statement(&mut self, query: &syntax::Query, has_table: bool) -> Result<Plan> {
        let mut query = query.clone();
        let mut first = first_select(&mut query);
        let into = first.as_mut().and_then(|select| select.into.take());
        let slot =
            |item: &SelectItem| if let SelectItem::Assign(slot, _) = item { Some(*slot) } else { None };
        let slots: Vec<_> = first.iter().flat_map(|select| &select.items).filter_map(slot).collect();
        let bound = self.outermost_query(&query)?;
        match into {
            Some(name) if has_table => self.insert_all(&name, bound).map(Plan::from),
            Some(name) => table_like(&bound).map(|definition| Plan::Create(name, definition)),
            None if slots.is_empty() => self.result_set(bound),
            None if slots.len() == bound.columns.len() => self.assignment(bound, slots),
            None => Err(Error::syntax(
                141,
                "A SELECT statement that assigns a value to a variable must not be \
                 combined with data-retrieval operations.",
            )),
        }
    }

    /// A value that reads an assigned variable sees what the row before it left, so it is computed here.
    fn assignment(&mut self, query: Query, slots: Vec<usize>) -> Result<Plan> {
        let Draft { mut select, .. } = self.editable(query);
        let is_late = |part: &Expr| matches!(part.op, Op::Variable(slot) if slots.contains(&slot));
        let reads_variables = select.items.iter().any(|value| value.any(&is_late));
        let mut splitter = Splitter::new(self.session.engine(), select.group.as_ref());
        let mut assignments = Vec::new();
        for (slot, value) in slots.iter().zip(select.items) {
            assignments.push((*slot, coerce(splitter.split(value, &is_late), self.variable(*slot)?.ty)?));
        }
        select.items = splitter.items;
        Ok(Plan::Assign { rows: self.row_source(Query::select(select, []))?, assignments, reads_variables })
    }

    fn result_set(&mut self, mut query: Query) -> Result<Plan> {
        let (columns, mut finish) = (result_columns(&query), None);
        if let Body::Select(select) = &mut query.body {
            let mut splitter = Splitter::new(self.session.engine(), select.group.as_ref());
            if !is_computable(select) && select.items.iter().any(|item| splitter.needs_process(item)) {
                finish = Some(select.items.drain(..).map(|item| splitter.split(item, &|_| false)).collect());
                query = Query::select(Select { items: splitter.items, ..std::mem::take(select) }, []);
            }
        }
        Ok(Plan::Select { rows: self.row_source(query)?, finish, columns })
    }

    pub(super) fn row_source(&mut self, query: Query) -> Result<RowSource> {
        let (rows, filter) = match query.body {
            Body::Select(select) if is_computable(&select) => (vec![select.items], select.filter),
            Body::Values(rows) => (rows, None),
            _ => return Ok(RowSource::Query(print::query(self.session.engine(), &query)?)),
        };
        let rows = rows
            .into_iter()
            .map(|row| row.into_iter().map(|value| self.hosted(value)).collect())
            .collect::<Result<_>>()?;
        Ok(RowSource::Computed { rows, filter: filter.map(|filter| self.hosted(filter)).transpose()? })
    }

    /// An expression with no row, in which each part that needs the database is a query of its own.
    pub fn hosted(&mut self, mut expr: Expr) -> Result<Expr> {
        if !expr.varies {
            return Ok(expr);
        }
        if expr.subquery().is_none() && !matches!(expr.op, Op::Native(_)) {
            let args = std::mem::take(&mut expr.args)
                .into_iter()
                .map(|arg| self.hosted(arg))
                .collect::<Result<_>>()?;
            return Ok(Expr {
                collation: expr.collation,
                ..Expr::new(expr.op, args, expr.ty).nullable(expr.is_nullable)
            });
        }
        let (sql_type, collation) = (expr.ty, expr.collation);
        let query = match &expr.op {
            Op::Scalar(query) if query.is_single_row() => (**query).clone(),
            _ => Query::select(Select { items: vec![expr], ..Select::default() }, []),
        };
        let sql = print::query(self.session.engine(), &query)?;
        let name = format!("query {}", self.new_source()).into();
        let host = Op::Host(
            name,
            Arc::new(move |session, _| {
                Ok(session.all_rows(&sql)?.into_iter().flatten().next().unwrap_or_default())
            }),
        );
        Ok(Expr { collation, ..Expr::new(host, Vec::new(), sql_type).nullable(true) })
    }

    /// The operands of a statement that has no rows, each converted to its type if one is given.
    pub fn operands(&mut self, operands: &[(&syntax::Expr, Option<SqlType>)]) -> Result<Plan> {
        let operand = |(operand, sql_type): &(&syntax::Expr, Option<SqlType>)| {
            let value = self.expr(operand)?;
            self.hosted(if let Some(sql_type) = sql_type { coerce(value, *sql_type)? } else { value })
        };
        operands.iter().map(operand).collect::<Result<_>>().map(Plan::Values)
    }

    /// A condition on one row of a table, as in a `CHECK`.
    pub fn row_condition(&mut self, text: &str, columns: &[Column]) -> Result<Expr> {
        let condition = syntax::parse_condition(text)?;
        self.in_scope(|binder| {
            let id = binder.new_source();
            binder.add_source(Visible {
                id,
                name: ObjectName::default(),
                columns: columns.to_vec(),
                right: None,
                base: None,
            })?;
            binder.scope().before_grouping = Some("CHECK");
            binder.expr(&condition)
        })
    }

    /// A column's default, or NULL. `None` if the engine supplies it.
    pub fn default(&mut self, table: &Table, column: &Column) -> Result<Option<Expr>> {
        match (&column.default, column.generated) {
            (Some(text), _) => self.default_text(text, column, &table.database).map(Some),
            (None, Generated::Nothing) => Ok(Some(Expr::null(column.sql_type))),
            _ => Ok(None),
        }
    }

    pub fn default_text(&mut self, text: &str, column: &Column, database: &Arc<str>) -> Result<Expr> {
        let value = syntax::parse_value(text, &[])?;
        let value = self.in_text(database, None, Vec::new(), |binder| binder.expr(&value))?;
        if value.any(&|part| part.subquery().is_some()) {
            return Err(Error::syntax(
                1046,
                "Subqueries are not allowed in this context. Only scalar expressions are allowed.",
            ));
        }
        super::stored(value, column)
    }
}

fn first_select(query: &mut syntax::Query) -> Option<&mut syntax::Select> {
    match &mut query.body {
        QueryBody::Select(select) => Some(select),
        QueryBody::Set(first, _) => first_select(first),
        QueryBody::Values(_) => None,
    }
}

fn is_computable(select: &Select) -> bool {
    let has_window = select.items.iter().any(|item| item.any(&|part| matches!(part.op, Op::Aggregate(_))));
    select.from.is_none()
        && select.group.is_none()
        && select.limit.is_none()
        && select.offset.is_none()
        && !has_window
}

/// The table's column that an item of the query shows unchanged.
fn origin(query: &Query, index: usize) -> Option<&Column> {
    let Body::Select(select) = &query.body else { return None };
    let column = select.items[index].as_column()?;
    let Some(From::Source(source)) = &select.from else { return None };
    let Relation::Table(table, _) = &source.relation else { return None };
    table.columns.get(column.index).filter(|_| select.group.is_none())
}

fn result_columns(query: &Query) -> Vec<SqlColumn> {
    let column = |(index, column): (usize, &Column)| SqlColumn {
        nullable: column.is_nullable,
        identity: origin(query, index).is_some_and(Column::is_identity),
        computed: origin(query, index).is_some_and(|column| matches!(column.generated, Generated::Computed)),
        ..SqlColumn::new(&column.name, column.sql_type)
    };
    query.columns.iter().enumerate().map(column).collect()
}

fn table_like(query: &Query) -> Result<TableDefinition> {
    let mut definition = TableDefinition::default();
    for (index, column) in query.columns.iter().enumerate() {
        if column.name.is_empty() {
            return Err(Error::syntax(
                1038,
                "An object or column name is missing or empty. For SELECT INTO \
                 statements, verify each column has a name.",
            ));
        }
        let identity = match origin(query, index).map(|column| column.generated) {
            Some(Generated::Identity(identity))
                if definition.columns.iter().all(|other| other.identity.is_none()) =>
            {
                Some(identity)
            }
            _ => None,
        };
        let (is_nullable, is_exact) = (column.is_nullable, column.collation != Collation::Blind);
        definition.columns.push(ColumnDefinition {
            is_nullable,
            is_exact,
            identity,
            ..ColumnDefinition::new(column.name.clone(), column.sql_type)
        });
    }
    Ok(definition)
}
