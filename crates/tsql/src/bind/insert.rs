//! `INSERT`.

use std::sync::Arc;

use rowtide_db::Engine;
use rowtide_model::tsql::{Command, SqlType};

use super::Binder;
use super::output::Stage;
use super::query::Draft;
use super::scope::Visible;
use super::split::row_value;
use super::value::{coerce, common_type, stored};
use super::write::{Settings, check_once, settable};
use crate::catalog::{Generated, Table};
use crate::error::{Error, Result};
use crate::extension::Right;
use crate::plan::{Method, RowSource, Write};
use crate::print;
use crate::syntax::{self, ExprKind, Hints, InsertRows, ObjectName, QueryBody, WriteKind};
use crate::tree::{Body, Expr, From, Op, Query, Relation, Select, output_column};

impl Binder<'_> {
    pub(super) fn insert(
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
                "The number of row value expressions in the INSERT statement exceeds the \
                 maximum allowed number of 1000 row values.",
            ));
        }
        let mut bound = rows.iter().map(|row| self.values_or_defaults(row)).collect::<Result<Vec<_>>>()?;
        if rows.len() > 1 {
            (0..rows[0].len()).try_for_each(|index| unify_column(&mut bound, index))?;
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
                        "An explicit value for the identity column in table '{}' can only be \
                         specified when a column list is used and IDENTITY_INSERT is ON.",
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
                    "Cannot insert explicit value for identity column in table '{name}' \
                     when IDENTITY_INSERT is set to OFF."
                ),
            )),
            (true, false) => Err(Error::new(
                545,
                format!(
                    "Explicit value must be specified for identity column in table '{name}' \
                     when IDENTITY_INSERT is set to ON."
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
}

/// The rows of one `VALUES` are first converted to common types, as those of a `UNION` are.
fn unify_column(rows: &mut [Vec<Option<Expr>>], index: usize) -> Result<()> {
    let common = common_type(rows.iter().filter_map(|row| row[index].as_ref()));
    let Some(common) = common.filter(|common| common.length().is_none()) else { return Ok(()) };
    for value in rows.iter_mut().filter_map(|row| row[index].as_mut()) {
        if !matches!(value.op, Op::Null(_)) {
            *value = coerce(value.clone(), common)?;
        }
    }
    Ok(())
}
