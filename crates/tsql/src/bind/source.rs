//! `FROM`.

use std::sync::Arc;

use rowtide_model::tsql::{SqlType, SqlValue};

use super::Binder;
use super::call::{check_argument_count, in_database};
use super::condition::compare;
use super::query::{rename, rename_columns};
use super::scope::{Base, Visible};
use super::value::{apply, arithmetic, coerce};
use crate::catalog::{Column, Entry, Object, Table};
use crate::error::{Error, Result};
use crate::extension::{self, Host, RelationBody, Right, Rows};
use crate::syntax::{
    self, Comparison, Hints, JoinKind, ModuleBody, ObjectName, Operator, QueryBody, SourceKind, same_name,
};
use crate::tree::{Body, Expr, From, Query, Relation, Select};
use crate::{system, types};

/// What a source counts for in the limit on a statement's size.
const SOURCE_NODES: usize = 100;

/// A source before it has an id and an alias.
pub(super) struct Found {
    relation: Relation,
    columns: Vec<Column>,
    name: ObjectName,
    right: Option<usize>,
    base: Option<Base>,
}

impl Found {
    fn new(relation: Relation, columns: Vec<Column>) -> Found {
        Found { relation, columns, name: ObjectName::default(), right: None, base: None }
    }

    fn remote(name: ObjectName, query: Query) -> Found {
        Found { name, ..Found::new(Relation::Query(query.clone()), query.columns) }
    }
}

impl Binder<'_> {
    pub(super) fn from(&mut self, from: &syntax::From) -> Result<From> {
        self.joined(from, false, None)
    }

    /// With `is_lateral` it sees the sources to its left. The one that is `target` shows its locator.
    pub(super) fn joined(
        &mut self,
        from: &syntax::From,
        is_lateral: bool,
        target: Option<&syntax::Source>,
    ) -> Result<From> {
        let (left, kind, right, on) = match from {
            syntax::From::Source(source) => {
                let is_target = target.is_some_and(|target| std::ptr::eq(target, &**source));
                return self.part(source.at, |binder| binder.source(source, is_lateral, is_target));
            }
            syntax::From::Join { left, kind, right, on } => (left, *kind, right, on),
        };
        let start = self.scope().sources.len();
        let left = self.joined(left, is_lateral, target)?.into();
        let middle = self.scope().sources.len();
        let right = self
            .joined(right, is_lateral || matches!(kind, JoinKind::CrossApply | JoinKind::OuterApply), target)?
            .into();
        // ON sees only the two sides of its own join.
        let hidden: Vec<_> = self.scope().sources.drain(..if is_lateral { 0 } else { start }).collect();
        let unsent = self.unsent_join_condition(on, kind, start, middle);
        let on = self.optional(unsent.as_ref().unwrap_or(on))?;
        self.scope().sources.splice(..0, hidden);
        self.make_nullable(kind, start, middle);
        Ok(From::Join { left, kind, right, on })
    }

    /// The left side's sources start at `start`, and the right side's at `middle`.
    pub(super) fn make_nullable(&mut self, kind: JoinKind, start: usize, middle: usize) {
        let sources = &mut self.text.scopes.last_mut().expect("a query is being bound").sources;
        let outer = match kind {
            JoinKind::Left | JoinKind::OuterApply => &mut sources[middle..],
            JoinKind::Right => &mut sources[start..middle],
            JoinKind::Full => &mut sources[start..],
            _ => return,
        };
        for source in outer {
            self.origins.note_outer_join(source.id);
            let locator = source.base.iter_mut().flat_map(|base| &mut base.locator);
            source.columns.iter_mut().chain(locator).for_each(|column| column.is_nullable = true);
        }
    }

    pub(super) fn source(
        &mut self,
        source: &syntax::Source,
        is_lateral: bool,
        is_target: bool,
    ) -> Result<From> {
        self.nodes += SOURCE_NODES;
        let hidden = if is_lateral { Vec::new() } else { std::mem::take(&mut self.scope().sources) };
        let found = self.find(source, is_target);
        self.scope().sources.extend(hidden);
        let mut found = found?;
        if source.hints.skips_locked && !matches!(found.relation, Relation::Table(..)) {
            return Err(Error::unsupported(
                "READPAST on anything but a table; put the hint on the table itself",
            ));
        }
        if let Some(percent) = &source.sample_percent {
            found = self.sampled(found, percent)?;
        }
        let Found { relation, mut columns, mut name, right, base } = found;
        if let Some(alias) = &source.alias {
            name = ObjectName { name: alias.clone(), ..ObjectName::default() };
        }
        if !source.column_aliases.is_empty() {
            rename_columns(&mut columns, &name.name, &source.column_aliases)?;
        }
        let id = if let Relation::Recursion(id) = relation { id } else { self.new_source() };
        self.origins.note_source(id, &relation);
        self.add_source(Visible { id, name, columns, right, base })?;
        Ok(From::source(id, relation))
    }

    fn find(&mut self, source: &syntax::Source, is_target: bool) -> Result<Found> {
        let (table, key, arguments) = match &source.kind {
            SourceKind::Named(name) => return self.named(name, None, source.hints, is_target),
            SourceKind::Function(name, arguments) => {
                return self.named(name, Some(arguments), source.hints, is_target);
            }
            SourceKind::Derived(query) => {
                return self.derived(
                    query,
                    source.alias.as_deref().unwrap_or_default(),
                    &source.column_aliases,
                    is_target,
                );
            }
            SourceKind::PassThrough(query) => {
                let name =
                    ObjectName { name: format!("OPENQUERY {}", self.next_source), ..ObjectName::default() };
                return Ok(Found::remote(name, self.pass_through(query)?));
            }
            SourceKind::Changes(table, version) => (table, None, std::slice::from_ref(version)),
            SourceKind::Version(table, key, values) => (table, Some(&key[..]), &values[..]),
        };
        let database = self.session.database_of(table)?.ok_or_else(|| Error::invalid_object(table))?;
        let relation = self.session.within(&database, |session| system::change_table(session, table, key))?;
        let args = self.exprs(arguments)?;
        self.system_relation(table, database, relation, args)
    }

    fn derived(
        &mut self,
        query: &syntax::Query,
        name: &str,
        aliases: &[String],
        is_target: bool,
    ) -> Result<Found> {
        let (mut query, base) = if is_target { self.updatable(query)? } else { (self.query(query)?, None) };
        let hidden = query
            .columns
            .split_off(query.columns.len() - base.as_ref().map_or(0, |base: &Base| base.locator.len()));
        rename(&mut query, name, aliases)?;
        let columns = query.columns.clone();
        query.columns.extend(hidden);
        Ok(Found {
            base,
            name: ObjectName { name: name.into(), ..ObjectName::default() },
            ..Found::new(Relation::Query(query), columns)
        })
    }

    /// A query of one table, with that table's locator after its own columns.
    fn updatable(&mut self, query: &syntax::Query) -> Result<(Query, Option<Base>)> {
        let refused =
            || Error::unsupported("changing rows through a query that joins, groups or combines tables");
        let QueryBody::Select(select) = &query.body else { return Err(refused()) };
        let Some(syntax::From::Source(inner)) = &select.from else { return Err(refused()) };
        if select.is_distinct || select.top.as_ref().is_some_and(|top| top.is_percent || top.with_ties) {
            return Err(refused());
        }
        self.in_scope(|binder| {
            let from = binder.source(inner, false, true)?;
            let mut draft = binder.select(&syntax::Select { from: None, ..(**select).clone() }, query)?;
            let source = binder.scope().sources.remove(0);
            let Some(base) = source.base.clone().filter(|_| draft.select.group.is_none()) else {
                return Err(refused());
            };
            let shown = |item: &Expr| {
                base.columns[item.as_column().filter(|column| column.source == source.id)?.index]
            };
            let columns: Vec<_> = draft.select.items.iter().map(shown).collect();
            draft.select.items.extend(source.locator());
            let query = Query::select(Select { from: Some(from), ..draft.select }, draft.names);
            let base = Base { locator: query.columns[columns.len()..].to_vec(), columns, table: base.table };
            Ok((query, Some(base)))
        })
    }

    fn named(
        &mut self,
        name: &ObjectName,
        arguments: Option<&[syntax::Expr]>,
        hints: Hints,
        is_target: bool,
    ) -> Result<Found> {
        if name.server.is_some() {
            return Ok(Found::remote(name.clone(), self.remote_table(name, arguments.is_some(), hints)?));
        }
        // What a change has passed others for is about to be its own.
        let hints =
            Hints { locks_rows: hints.locks_rows || (hints.skips_locked && self.is_writing), ..hints };
        if name.schema.is_none()
            && let Some(found) = self.local(name, arguments, is_target)?
        {
            return Ok(Found { name: name.clone(), ..found });
        }
        let database = self.session.database_of(name)?.ok_or_else(|| Error::invalid_object(name))?;
        if !name.is_temporary()
            && let Some(relation) =
                self.session.within(&database, |session| system::relation(session, name))?
        {
            let args = self.exprs(arguments.unwrap_or_default())?;
            return self.system_relation(name, database, relation, args);
        }
        let (found, entry) = match self.object(name)?.ok_or_else(|| Error::invalid_object(name))? {
            Object::Table(_) if arguments.is_some() => {
                return Err(Error::new(
                    215,
                    format!("Parameters supplied for object '{name}' which is not a function."),
                ));
            }
            Object::Table(table) => (stored_table(&table, hints), table.entry.clone()),
            Object::Module(entry) => (
                self.module(name, &database, &entry, arguments.unwrap_or_default(), is_target)?,
                (*entry).clone(),
            ),
        };
        let right =
            (!name.is_temporary()).then(|| self.need(Right::Select, &database, &entry.schema, &entry.name));
        let name = ObjectName {
            database: Some(database.to_string()),
            schema: Some(name.schema.clone().unwrap_or(entry.schema)),
            ..name.clone()
        };
        Ok(Found { name, right, ..found })
    }

    /// A common table expression, or a built-in table function.
    fn local(
        &mut self,
        name: &ObjectName,
        arguments: Option<&[syntax::Expr]>,
        is_target: bool,
    ) -> Result<Option<Found>> {
        if let Some(arguments) = arguments {
            let Some(function) = crate::functions::tables::find(&name.name) else { return Ok(None) };
            let args = self.exprs(arguments)?;
            let relation = function(self.session.engine(), &args)?;
            return self.system_relation(name, self.session.database.clone(), relation, args).map(Some);
        }
        if let Some((_, id, columns, is_used)) =
            self.text.recursion.as_mut().filter(|(own, ..)| same_name(own, &name.name))
        {
            *is_used = true;
            return Ok(Some(Found::new(Relation::Recursion(*id), columns.clone())));
        }
        let Some(index) = self.text.ctes.iter().position(|cte| same_name(&cte.name, &name.name)) else {
            return Ok(None);
        };
        self.in_cte(index, |binder, cte| match binder.recursive(cte)? {
            Some(query) => Ok(Some(Found::new(Relation::Query(query.clone()), query.columns))),
            None => binder.derived(&cte.query, &cte.name, &cte.columns, is_target).map(Some),
        })
    }

    fn module(
        &mut self,
        name: &ObjectName,
        database: &Arc<str>,
        entry: &Arc<Entry>,
        arguments: &[syntax::Expr],
        is_target: bool,
    ) -> Result<Found> {
        let program = self.session.module(entry)?;
        let (ctes, query, aliases) = match program.module_body() {
            Some(ModuleBody::View { columns, ctes, query }) => (ctes, query, &columns[..]),
            Some(ModuleBody::InlineFunction { ctes, query }) => (ctes, query, &[][..]),
            Some(ModuleBody::TableFunction { .. }) => {
                let columns = program.tables[0]
                    .1
                    .columns
                    .iter()
                    .map(|column| Column::computed(&column.name, column.sql_type));
                let (args, entry) = (self.module_arguments(name, &program, arguments)?, entry.clone());
                let rows: Host<Rows> =
                    Arc::new(move |session, args| session.call_function(&entry, args).map(|(_, rows)| rows));
                return computed_rows(name, columns.collect(), args, in_database(database.clone(), rows));
            }
            _ => return Err(Error::invalid_object(name)),
        };
        let args = self.module_arguments(name, &program, arguments)?;
        let found = self.in_text(database, Some(&entry.schema), args, |binder| {
            binder.with_ctes(ctes, |binder| binder.derived(query, &entry.name, aliases, is_target))
        });
        found.map_err(|mut error| {
            // The line would be one of the view's text.
            error.sql.line = name.at.line;
            error
        })
    }

    fn system_relation(
        &mut self,
        name: &ObjectName,
        database: Arc<str>,
        relation: extension::Relation,
        args: Vec<Expr>,
    ) -> Result<Found> {
        check_argument_count(name, args.len(), relation.parameters.len())?;
        let args = self.arguments(args, &relation.parameters)?;
        let found = match relation.body {
            RelationBody::Rows(rows) => {
                computed_rows(name, relation.columns, args, in_database(database, rows))?
            }
            RelationBody::Native { sql, prepare } => {
                if prepare.is_some() {
                    refuse_varying(name, &args)?;
                }
                let prepare = prepare.map(|(types, host)| (types, in_database(database.clone(), host)));
                let is_correlated = args.iter().any(|arg| arg.varies);
                let found = Found::new(
                    Relation::Native { database, sql: sql.into(), args, prepare },
                    relation.columns,
                );
                if is_correlated { self.wrapped(found, None, true) } else { found }
            }
        };
        Ok(Found { name: name.clone(), ..found })
    }

    /// Each row is taken with the given chance.
    fn sampled(&mut self, found: Found, percent: &syntax::Expr) -> Result<Found> {
        let share =
            arithmetic(Operator::Divide, coerce(self.expr(percent)?, SqlType::Float)?, Expr::int(100))?;
        let is_taken =
            compare(Comparison::Less, apply("random fraction", Vec::new(), SqlType::Float), share)?;
        Ok(self.wrapped(found, Some(is_taken), false))
    }

    fn wrapped(&mut self, found: Found, filter: Option<Expr>, is_correlated: bool) -> Found {
        let id = self.new_source();
        let items =
            found.columns.iter().enumerate().map(|(index, column)| Expr::column(id, index, column)).collect();
        let select =
            Select { items, from: Some(From::source(id, found.relation)), filter, ..Select::default() };
        let query = Query {
            is_correlated,
            ..Query::select(select, found.columns.into_iter().map(|column| column.name))
        };
        Found {
            name: found.name,
            right: found.right,
            ..Found::new(Relation::Query(query.clone()), query.columns)
        }
    }

    /// Binds the query of a view or an inline function that is about to be stored.
    pub fn check_module(&mut self, name: &ObjectName, program: &syntax::Program) -> Result<()> {
        let (ctes, query, aliases) = match program.module_body() {
            Some(ModuleBody::View { columns, ctes, query }) => (ctes, query, &columns[..]),
            Some(ModuleBody::InlineFunction { ctes, query }) => (ctes, query, &[][..]),
            _ => return Ok(()),
        };
        let args = program
            .variables
            .iter()
            .map(|variable| Expr::literal(SqlValue::Null, variable.sql_type))
            .collect();
        self.in_text(&self.session.database.clone(), Some(name.schema_or_dbo()), args, |binder| {
            binder.with_ctes(ctes, |binder| binder.derived(query, &name.name, aliases, false)).map(drop)
        })
    }
}

fn stored_table(table: &Arc<Table>, hints: Hints) -> Found {
    let base = Base {
        table: table.clone(),
        columns: (0..table.columns.len()).map(Some).collect(),
        locator: table.locator.clone(),
    };
    Found { base: Some(base), ..Found::new(Relation::Table(table.clone(), hints), table.columns.clone()) }
}

fn refuse_varying(name: &ObjectName, args: &[Expr]) -> Result<()> {
    match args.iter().any(|arg| arg.varies) {
        true => Err(Error::unsupported(format_args!("{name} with an argument that depends on a row"))),
        false => Ok(()),
    }
}

fn computed_rows(
    name: &ObjectName,
    columns: Vec<Column>,
    args: Vec<Expr>,
    rows: Host<Rows>,
) -> Result<Found> {
    refuse_varying(name, &args)?;
    let types: Vec<_> = columns.iter().map(|column| column.sql_type).collect();
    let columns =
        columns.into_iter().enumerate().map(|(index, column)| Column { sql: format!("c{index}"), ..column });
    let wanted = types.clone();
    let rows: Host<Rows> = Arc::new(move |session, args| {
        rows(session, args)?.into_iter().map(|row| types::fit_row(row, &wanted)).collect()
    });
    Ok(Found::new(Relation::Rows { types, args, rows }, columns.collect()))
}

impl Query {
    /// Whether it cannot have more than one row.
    pub fn is_single_row(&self) -> bool {
        let Body::Select(select) = &self.body else { return false };
        select.from.is_none()
            || select.group.as_ref().is_some_and(Vec::is_empty)
            || matches!(select.limit.as_ref().and_then(Expr::as_literal), Some(SqlValue::Int(..=1)))
    }
}
