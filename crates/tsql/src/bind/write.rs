//! `INSERT`, `UPDATE` and `DELETE`.

use std::sync::Arc;

use rowtide_db::Engine;
use rowtide_model::tsql::{Command, SqlType};

use super::Binder;
use super::output::Stage;
use super::query::Draft;
use super::scope::{Base, Visible};
use super::split::row_value;
use super::value::{coerce, stored};
use crate::catalog::{Generated, Table};
use crate::error::{Error, Result};
use crate::extension::Right;
use crate::plan::{Method, RowSource, Write};
use crate::print;
use crate::syntax::{
    self, Assignment, ExprKind, Hints, InsertRows, ObjectName, QueryBody, SourceKind, WriteKind, same_name,
};
use crate::tree::{Body, Expr, From, Op, Query, Relation, Select, output_column};

/// The columns of a table that a statement sets, each with its value.
pub(super) type Settings = Vec<(usize, Expr)>;

impl Binder<'_> {
    pub(super) fn write(&mut self, write: &syntax::Write) -> Result<Write> {
        self.is_writing = true;
        self.in_scope(|binder| match &write.kind {
            WriteKind::Insert { columns, rows } => binder.insert(write, columns, rows, None),
            WriteKind::Update { assignments, from, filter } => {
                binder.change(write, Some(assignments), from, filter)
            }
            WriteKind::Delete { from, filter } => binder.change(write, None, from, filter),
            WriteKind::Merge { alias, source, on, arms } => binder.merge(write, alias, source, on, arms),
        })
    }

    /// An `INSERT` of rows of these types, which a procedure or a bulk load supplies.
    pub fn supplied_insert(&mut self, write: &syntax::Write, types: &[SqlType]) -> Result<Write> {
        let WriteKind::Insert { columns, rows } = &write.kind else {
            unreachable!("only an INSERT is supplied with rows")
        };
        self.in_scope(|binder| binder.insert(write, columns, rows, Some(types)))
    }

    /// Fills the table that `SELECT … INTO` has made.
    pub(super) fn insert_all(&mut self, name: &ObjectName, query: Query) -> Result<Write> {
        let (_, target) = self.in_scope(|binder| binder.target(name, Hints::default(), None))?;
        self.needs.unless_unread.extend(target.right);
        let mut stage = Stage::new(self, &target);
        let (table, Draft { mut select, .. }) = (stage.table()?, self.editable(query));
        let values = select.items.drain(..).zip(&table.columns).map(|(item, column)| stored(item, column));
        let settings = values.collect::<Result<Vec<_>>>()?.into_iter().enumerate().collect();
        if !stage.needs_process(&settings) {
            return self.direct_insert(table, settings, select);
        }
        let (settings, rows) = self.staged_rows(&mut stage, settings, select)?;
        stage.add_arm(Command::Insert, settings);
        Ok(stage.finish(Command::Insert, rows))
    }

    /// Has `select` give what the settings need.
    fn staged_rows(
        &mut self,
        stage: &mut Stage,
        settings: Settings,
        select: Select,
    ) -> Result<(Settings, RowSource)> {
        stage.query.keys = select.group.clone().unwrap_or_default();
        let settings = stage.through_query(settings);
        let select = Select { items: stage.query.items.clone(), ..select };
        Ok((settings, self.row_source(Query::select(select, []))?))
    }

    /// Copies the rows of a table into its new form. `fills` has the values of the columns that are new.
    pub fn copy_rows(
        &mut self,
        old: &Arc<Table>,
        new: Arc<Table>,
        fills: &[(String, Expr)],
    ) -> Result<Write> {
        let (id, mut settings) = (self.new_source(), Vec::new());
        for (index, column) in new.columns.iter().enumerate() {
            let fill = fills.iter().find(|(name, _)| *name == column.name);
            let value = match (old.position(&column.name), fill) {
                (Some(place), _) => Expr::column(id, place, &old.columns[place]),
                (None, Some((_, value))) => value.clone(),
                (None, None) if column.is_identity() => continue,
                (None, None) => Expr::null(column.sql_type),
            };
            settings.push((index, stored(value, column)?));
        }
        let from = Some(From::source(id, Relation::Table(old.clone(), Hints::default())));
        self.direct_insert(new, settings, Select { from, ..Select::default() })
    }

    pub(super) fn target(
        &mut self,
        name: &ObjectName,
        hints: Hints,
        alias: Option<String>,
    ) -> Result<(From, Visible)> {
        let (kind, at) = (SourceKind::Named(name.clone()), name.at);
        let source =
            syntax::Source { kind, alias, column_aliases: Vec::new(), hints, sample_percent: None, at };
        let from = self.part(at, |binder| binder.source(&source, false, true))?;
        Ok((from, self.scope().sources.last().cloned().expect("it has just been added")))
    }

    /// Notes the right to change the target. Reading it needs a right only for the columns that are read.
    pub(super) fn need_change(
        &mut self,
        right: Right,
        target: &Visible,
        columns: impl Iterator<Item = usize>,
    ) -> Result<Base> {
        let refused = || {
            Error::new(
                259,
                format!(
                    "The object '{}' cannot be changed: it is a system object or has no single table.",
                    target.name
                ),
            )
        };
        let base = target.base.clone().ok_or_else(refused)?;
        let table = &base.table;
        if let Some(read) = target.right {
            self.needs.unless_unread.push(read);
        }
        if !table.is_temporary() {
            let index = match target.right.map(|read| self.needs.rights[read].clone()) {
                Some((database, read)) => {
                    self.need(right, &database, read.object.schema_or_dbo(), &read.object.name)
                }
                None => self.need(right, &table.database, &table.entry.schema, &table.entry.name),
            };
            let shown = |column| {
                Some(
                    target.columns[base.columns.iter().position(|shown| *shown == Some(column))?]
                        .name
                        .clone(),
                )
            };
            self.needs.rights[index].1.columns = columns.filter_map(shown).collect();
        }
        Ok(base)
    }

    fn insert(
        &mut self,
        write: &syntax::Write,
        names: &[String],
        rows: &InsertRows,
        supplied: Option<&[SqlType]>,
    ) -> Result<Write> {
        let (_, target) = self.target(&write.target, write.hints, None)?;
        self.scope().sources.clear();
        let table = self.need_change(Right::Insert, &target, [].into_iter())?.table;
        let mut stage = Stage::new(self, &target);
        let is_limited = write.top.is_some() || self.session.options.row_limit > 0;
        let (settings, rows) = match (rows, supplied) {
            (_, Some(types)) => {
                let values: Vec<_> = types
                    .iter()
                    .enumerate()
                    .map(|(index, sql_type)| row_value(index, &Expr::null(*sql_type)))
                    .collect();
                stage.query.items.clone_from(&values);
                (self.inserted(&target, names, values.into_iter().map(Some).collect())?, RowSource::Supplied)
            }
            (InsertRows::Execute(_), None) => unreachable!("a procedure's rows are supplied"),
            (InsertRows::DefaultValues, _) => (
                self.with_defaults(&table, Vec::new())?,
                RowSource::Computed { rows: vec![Vec::new()], filter: None },
            ),
            (InsertRows::Query(query), _) => match &query.body {
                QueryBody::Values(rows) if !is_limited => {
                    self.inserted_values(&target, names, rows, &mut stage)?
                }
                _ => {
                    let query = self.query(query)?;
                    let draft = self.editable(query);
                    let Draft { mut select, .. } = self.limited_change(draft, write)?;
                    let settings = self.inserted(
                        &target,
                        names,
                        std::mem::take(&mut select.items).into_iter().map(Some).collect(),
                    )?;
                    if write.outputs.is_empty()
                        && select.from.is_some()
                        && !stage.needs_process(&settings)
                        && !self.may_fill_rowid(&table, &settings)
                    {
                        return self.direct_insert(table, settings, select);
                    }
                    self.staged_rows(&mut stage, settings, select)?
                }
            },
        };
        stage.add_arm(Command::Insert, settings);
        self.outputs(write, &mut stage, false)?;
        Ok(stage.finish(Command::Insert, rows))
    }

    /// SQLite takes a NULL for an integer primary key as a wish for a new key, so we must check for it.
    fn may_fill_rowid(&self, table: &Table, settings: &Settings) -> bool {
        let is_key = |index: usize| {
            table
                .unique_indexes
                .first()
                .is_some_and(|key| key.columns == [Some(table.columns[index].name.clone())])
        };
        self.session.engine() == Engine::Sqlite
            && settings.iter().any(|(index, value)| value.is_nullable && is_key(*index))
    }

    fn direct_insert(&mut self, table: Arc<Table>, settings: Settings, select: Select) -> Result<Write> {
        let (columns, items): (Vec<_>, _) = settings.into_iter().unzip();
        let generates_identity = table.identity().is_some_and(|identity| !columns.contains(&identity));
        let sql = print::insert(
            self.session.engine(),
            &table,
            &columns,
            &Query::select(Select { items, ..select }, []),
        )?;
        Ok(Write {
            table,
            command: Command::Insert,
            method: Method::Direct { sql, generates_identity },
            tracking_context: None,
        })
    }

    fn inserted_values(
        &mut self,
        target: &Visible,
        names: &[String],
        rows: &[Vec<syntax::Expr>],
        stage: &mut Stage,
    ) -> Result<(Settings, RowSource)> {
        if rows.len() > 1000 {
            return Err(Error::syntax(
                10738,
                "The number of row value expressions in the INSERT statement exceeds the maximum allowed number of 1000 row values.",
            ));
        }
        let mut bound = rows.iter().map(|row| self.values_or_defaults(row)).collect::<Result<Vec<_>>>()?;
        // The rows of one VALUES are first converted to common types, as those of a UNION are.
        for index in (0..rows[0].len()).filter(|_| rows.len() > 1) {
            let sql_type = super::value::common_type(bound.iter().filter_map(|row| row[index].as_ref()))
                .filter(|common| common.length().is_none());
            for (value, sql_type) in bound
                .iter_mut()
                .filter_map(|row| row[index].as_mut().zip(sql_type))
                .filter(|(value, _)| !matches!(value.op, Op::Null(_)))
            {
                *value = coerce(value.clone(), sql_type)?;
            }
        }
        let rows =
            bound.into_iter().map(|row| self.inserted(target, names, row)).collect::<Result<Vec<_>>>()?;
        let columns = |row: &Settings| row.iter().map(|(column, _)| *column).collect::<Vec<_>>();
        if rows.iter().any(|row| columns(row) != columns(&rows[0])) {
            return Err(Error::unsupported(
                "DEFAULT in only some rows, for a column whose default T-SQL did not declare",
            ));
        }
        stage.query.items = rows[0].iter().map(|(_, value)| value.clone()).collect();
        let settings = rows[0]
            .iter()
            .enumerate()
            .map(|(index, (column, value))| (*column, row_value(index, value)))
            .collect();
        let rows = rows.into_iter().map(|row| row.into_iter().map(|(_, value)| value).collect()).collect();
        let columns = stage
            .query
            .items
            .iter()
            .enumerate()
            .map(|(index, item)| output_column(index, "", item, false))
            .collect();
        Ok((settings, self.row_source(Query { columns, body: Body::Values(rows), is_correlated: false })?))
    }

    /// `None` stands for `DEFAULT`.
    pub(super) fn values_or_defaults(&mut self, row: &[syntax::Expr]) -> Result<Vec<Option<Expr>>> {
        row.iter()
            .map(|value| (!matches!(value.kind, ExprKind::Default)).then(|| self.expr(value)).transpose())
            .collect()
    }

    /// Pairs values with the named columns, or with all that take one, and adds the defaults.
    pub(super) fn inserted(
        &mut self,
        target: &Visible,
        names: &[String],
        values: Vec<Option<Expr>>,
    ) -> Result<Settings> {
        let base = target.base.as_ref().expect("the target has been checked");
        let table = &base.table;
        let takes_value = |column: &usize| {
            !matches!(table.columns[*column].generated, Generated::Identity(_) | Generated::Computed)
        };
        let columns: Vec<_> = match names {
            [] => base.columns.iter().flatten().copied().filter(takes_value).collect(),
            _ => names.iter().map(|name| settable(target, name)).collect::<Result<_>>()?,
        };
        if columns.len() != values.len() {
            return Err(match names {
                [] if table.identity().is_some() && values.len() == columns.len() + 1 => Error::new(
                    8101,
                    format!(
                        "An explicit value for the identity column in table '{}' can only be specified when a column list is used and IDENTITY_INSERT is ON.",
                        table.entry.name
                    ),
                ),
                [] => Error::new(
                    213,
                    "Column name or number of supplied values does not match table definition.",
                ),
                _ if values.len() < columns.len() => Error::syntax(
                    109,
                    "There are more columns in the INSERT statement than values specified.",
                ),
                _ => Error::syntax(
                    110,
                    "There are fewer columns in the INSERT statement than values specified.",
                ),
            });
        }
        self.check_identity(table, &columns)?;
        let given = columns.into_iter().zip(values).filter_map(|(column, value)| Some((column, value?)));
        let settings = given
            .map(|(column, value)| Ok((column, stored(value, &table.columns[column])?)))
            .collect::<Result<_>>()?;
        self.with_defaults(table, settings)
    }

    fn check_identity(&self, table: &Table, columns: &[usize]) -> Result<()> {
        let Some(identity) = table.identity() else { return Ok(()) };
        let is_on = self.session.options.identity_insert == Some((table.database.clone(), table.entry.id));
        let name = &table.entry.name;
        match (is_on, columns.contains(&identity)) {
            (false, true) => Err(Error::new(
                544,
                format!(
                    "Cannot insert explicit value for identity column in table '{name}' when IDENTITY_INSERT is set to OFF."
                ),
            )),
            (true, false) => Err(Error::new(
                545,
                format!(
                    "Explicit value must be specified for identity column in table '{name}' when IDENTITY_INSERT is set to ON."
                ),
            )),
            _ => Ok(()),
        }
    }

    pub(super) fn with_defaults(&mut self, table: &Table, mut settings: Settings) -> Result<Settings> {
        check_once(table, &mut settings)?;
        for (index, column) in table.columns.iter().enumerate() {
            if let Err(place) = settings.binary_search_by_key(&index, |(set, _)| *set)
                && let Some(default) = self.default(table, column)?
            {
                settings.insert(place, (index, default));
            }
        }
        Ok(settings)
    }

    /// Applies the statement's `TOP`, and `SET ROWCOUNT`.
    pub(super) fn limited_change(&mut self, mut draft: Draft, write: &syntax::Write) -> Result<Draft> {
        let count = syntax::Expr {
            kind: ExprKind::Literal((self.session.options.row_limit as i64).into(), SqlType::BigInt),
            at: write.target.at,
        };
        let row_limit = (self.session.options.row_limit > 0).then_some(syntax::Top {
            count,
            is_percent: false,
            with_ties: false,
        });
        for top in write.top.iter().chain(&row_limit) {
            if draft.select.limit.is_some() || draft.select.offset.is_some() {
                draft = self.draft_from(Query::select(draft.select, draft.names));
            }
            draft = self.top(draft, top)?;
        }
        Ok(draft)
    }

    /// An `UPDATE`, or with no `assignments` a `DELETE`.
    fn change(
        &mut self,
        write: &syntax::Write,
        assignments: Option<&Vec<Assignment>>,
        from: &Option<syntax::From>,
        filter: &Option<syntax::Expr>,
    ) -> Result<Write> {
        let (from, target) = self.target_in(write, from.as_ref())?;
        let filter = self.filter(filter)?;
        let mut stage = Stage::new(self, &target);
        let settings = self.settings(&target, assignments.map_or(&[], |all| &all[..]), &mut stage)?;
        let (command, right) = if assignments.is_some() {
            (Command::Update, Right::Update)
        } else {
            (Command::Delete, Right::Delete)
        };
        let table = self.need_change(right, &target, settings.iter().map(|(column, _)| *column))?.table;
        let is_one_table =
            matches!(&from, From::Source(source) if matches!(source.relation, Relation::Table(..)));
        let is_plain = is_one_table
            && !skips_locked(&from)
            && write.top.is_none()
            && self.session.options.row_limit == 0
            && write.outputs.is_empty()
            && stage.assignments.is_empty()
            && !stage.needs_process(&settings);
        // SQLite would let a subquery see the rows that have been updated so far.
        let reads_tables = self.session.engine() == Engine::Sqlite
            && settings.iter().any(|(_, value)| value.any(&|part| part.subquery().is_some()));
        let moves_keys = stage.note_moved_key(&target, &settings);
        if is_plain && (table.locator.is_empty() || !(reads_tables || moves_keys)) {
            let sql = print::change(self.session.engine(), &table, target.id, &settings, filter.as_ref())?;
            return Ok(Write {
                table,
                command,
                method: Method::Direct { sql, generates_identity: false },
                tracking_context: None,
            });
        }
        stage.locate(&target)?;
        let settings = stage.through_query(settings);
        stage.add_arm(command, settings);
        self.outputs(write, &mut stage, true)?;
        let locked = vec![target.id];
        let select = Select {
            items: stage.query.items.clone(),
            from: Some(from),
            filter,
            locked,
            ..Select::default()
        };
        let Draft { select, .. } = self.limited_change(Draft { select, names: Vec::new() }, write)?;
        Ok(stage.finish(command, self.row_source(Query::select(select, []))?))
    }

    /// The target is the source in `from` that has its name, or else one more source.
    fn target_in(&mut self, write: &syntax::Write, from: Option<&syntax::From>) -> Result<(From, Visible)> {
        let Some(from) = from else { return self.target(&write.target, write.hints, None) };
        let (mut sources, wanted) = (Vec::new(), &write.target);
        list_sources(from, &mut sources);
        let is_alias = |source: &&syntax::Source| {
            wanted.schema.is_none()
                && source.alias.as_ref().is_some_and(|alias| same_name(alias, &wanted.name))
        };
        let is_table = |source: &&syntax::Source| matches!(&source.kind, SourceKind::Named(name) if same_name(&name.name, &wanted.name) && same_name(name.schema_or_dbo(), wanted.schema_or_dbo()) && (&name.server, &name.database) == (&wanted.server, &wanted.database));
        let tables: Vec<_> = (0..sources.len()).filter(|index| is_table(&sources[*index])).collect();
        let unaliased = tables.iter().copied().find(|index| sources[*index].alias.is_none());
        let place = match (sources.iter().position(is_alias).or(unaliased), &tables[..]) {
            (Some(place), _) | (None, &[place]) => place,
            (None, []) => {
                let (left, target) = self.target(&write.target, write.hints, None)?;
                return Ok((
                    From::Join {
                        left: left.into(),
                        kind: syntax::JoinKind::Cross,
                        right: self.from(from)?.into(),
                        on: None,
                    },
                    target,
                ));
            }
            _ => return Err(Error::new(8154, format!("The table '{wanted}' is ambiguous."))),
        };
        Ok((self.joined(from, false, Some(sources[place]))?, self.scope().sources[place].clone()))
    }

    pub(super) fn settings(
        &mut self,
        target: &Visible,
        assignments: &[Assignment],
        stage: &mut Stage,
    ) -> Result<Settings> {
        self.scope().before_grouping = Some("SET");
        let mut settings = Vec::new();
        for assignment in assignments {
            let Some(name) = &assignment.column else {
                let value = self.expr(&assignment.value)?;
                stage.assign(assignment.variable.expect("it assigns something"), value, self)?;
                continue;
            };
            let (index, table) = (settable(target, name)?, stage.table()?);
            let column = &table.columns[index];
            if column.is_identity() {
                return Err(Error::new(8102, format!("Cannot update identity column '{}'.", column.name)));
            }
            let value = match assignment.value.kind {
                ExprKind::Default => self
                    .default(&table, column)?
                    .ok_or_else(|| Error::unsupported("SET to a DEFAULT that T-SQL did not declare"))?,
                _ => stored(self.expr(&assignment.value)?, column)?,
            };
            if let Some(slot) = assignment.variable {
                stage.assign(slot, self.copy(&value)?, self)?;
            }
            settings.push((index, value));
        }
        let assigned: Vec<_> = assignments.iter().filter_map(|assignment| assignment.variable).collect();
        let reads_assigned = |value: &Expr| {
            value.any(&|part| matches!(part.op, Op::Variable(slot) if assigned.contains(&slot)))
        };
        if settings.iter().map(|(_, value)| value).chain(stage.query.items.iter()).any(reads_assigned)
            || stage.assignments.iter().any(|(_, value)| reads_assigned(value))
        {
            return Err(Error::unsupported("an UPDATE that reads a variable which it also sets"));
        }
        check_once(&*stage.table()?, &mut settings).map(|()| settings)
    }
}

fn skips_locked(from: &From) -> bool {
    matches!(from, From::Source(source) if matches!(source.relation, Relation::Table(_, hints) if hints.skips_locked))
}

fn list_sources<'a>(from: &'a syntax::From, sources: &mut Vec<&'a syntax::Source>) {
    match from {
        syntax::From::Source(source) => sources.push(source),
        syntax::From::Join { left, right, .. } => {
            [left, right].into_iter().for_each(|side| list_sources(side, sources))
        }
    }
}

/// The table's column that a name of the target shows.
fn settable(target: &Visible, name: &str) -> Result<usize> {
    let shown = target.position(name).ok_or_else(|| Error::invalid_column(name))?;
    let is_stored = |base: &Base| {
        base.columns[shown]
            .filter(|column| !matches!(base.table.columns[*column].generated, Generated::Computed))
    };
    target.base.as_ref().and_then(is_stored).ok_or_else(|| {
        Error::new(271, format!("The column \"{name}\" cannot be modified because it is computed."))
    })
}

/// Puts the settings in the table's order.
fn check_once(table: &Table, settings: &mut Settings) -> Result<()> {
    settings.sort_by_key(|(column, _)| *column);
    match settings.windows(2).find(|pair| pair[0].0 == pair[1].0) {
        Some(pair) => Err(Error::new(
            264,
            format!(
                "The column name '{}' is specified more than once in the SET clause or column list of an INSERT.",
                table.columns[pair[0].0].name
            ),
        )),
        None => Ok(()),
    }
}
