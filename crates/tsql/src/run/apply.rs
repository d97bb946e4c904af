//! Writing rows that this process holds.

use rowtide_db::Engine;
use rowtide_model::tsql::{Command, SqlType, SqlValue};

use crate::Session;
use crate::backend::{Intent, null_refused, rows_as_json};
use crate::catalog::{Generated, Table};
use crate::error::Result;
use crate::extension::Rows;
use crate::print::{self, RowChange};

/// How many rows one PostgreSQL statement takes.
const BATCH_ROWS: usize = 2000;

#[derive(Default)]
pub(super) struct Applied {
    /// Fewer than the rows if some were not found.
    pub count: u64,
    /// If they were asked for, each row's columns as it was written.
    pub rows: Rows,
    /// The identity value of the last row that was inserted.
    pub identity: Option<i64>,
}

impl Session {
    /// Each row is its locator, unless it is inserted, and then the values of `columns`.
    pub(super) fn apply(
        &mut self,
        table: &Table,
        command: Command,
        columns: &[usize],
        mut rows: Rows,
        returns_rows: bool,
    ) -> Result<Applied> {
        let mut columns = columns.to_vec();
        let is_key = |column: &usize| matches!(table.columns[*column].generated, Generated::Key);
        let key =
            table.identity().or((0..table.columns.len()).find(is_key)).filter(|_| command == Command::Insert);
        let is_explicit = key.is_some_and(|key| columns.contains(&key));
        if let Some(key) = key.filter(|_| !is_explicit)
            && let Some(mut counter) = self.counter(table)?
        {
            rows.iter_mut().try_for_each(|row| counter.draw(1).map(|next| row.push(next.into())))?;
            self.store_counter(&counter)?;
            columns.push(key);
        }
        check_nulls(table, &columns, &rows, command)?;
        let known_key = key.and_then(|key| columns.iter().position(|column| *column == key));
        let known_identity = known_key.and_then(|place| Some(rows.last()?[place].clone()));
        let returning: Vec<_> = match returns_rows && command != Command::Delete {
            true => (0..table.columns.len()).collect(),
            false => key.filter(|_| known_key.is_none()).into_iter().collect(),
        };
        let mut applied =
            self.write_rows(&RowChange { table, command, columns: &columns, returning: &returning }, rows)?;
        let returned_key = key.and_then(|key| returning.iter().position(|column| *column == key));
        if let Some(SqlValue::Int(identity)) =
            returned_key.and_then(|place| applied.rows.last()?.get(place).cloned()).or(known_identity)
        {
            applied.identity = Some(identity);
        }
        if is_explicit {
            self.pass_explicit_identities(table)?;
        }
        Ok(applied)
    }

    fn write_rows(&mut self, change: &RowChange, rows: Rows) -> Result<Applied> {
        let engine = self.engine();
        // A foreign key is checked after each of the engine's statements.
        let is_all_at_once = change.table.refers_to_itself() && change.command != Command::Update;
        let is_batch = rows.len() > 1 && (engine == Engine::Postgres || is_all_at_once);
        let batch_rows = if is_all_at_once { usize::MAX } else { BATCH_ROWS };
        let sql = print::row_change(engine, change, is_batch);
        let mut types: Vec<_> =
            change.returning.iter().map(|column| change.table.columns[*column].sql_type).collect();
        let has_places = is_batch && change.command == Command::Update && !types.is_empty();
        types.extend(has_places.then_some(SqlType::BigInt));
        let link = self.enter(Intent::Catalog)?;
        let (mut applied, mut rows) = (Applied::default(), rows.into_iter().peekable());
        while rows.peek().is_some() {
            let mut part: Rows = rows.by_ref().take(if is_batch { batch_rows } else { 1 }).collect();
            let mut returned = vec![Vec::new(); if types.is_empty() { 0 } else { part.len() }];
            let parameters = if is_batch { vec![rows_as_json(engine, part)?] } else { part.remove(0) };
            let mut next = 0;
            applied.count += link.run(&sql, parameters, &types, &mut |row| {
                next = if let Some(SqlValue::Int(place)) = row.pop_if(|_| has_places) {
                    place as usize
                } else {
                    next + 1
                };
                returned.get_mut(next - 1).into_iter().for_each(|slot| *slot = std::mem::take(row));
                Ok(true)
            })?;
            applied.rows.extend(returned);
        }
        Ok(applied)
    }
}

/// SQLite would make up a value for an integer primary key.
fn check_nulls(table: &Table, columns: &[usize], rows: &Rows, command: Command) -> Result<()> {
    let first = if command == Command::Insert { 0 } else { table.locator.len() };
    for (place, column) in columns.iter().map(|column| &table.columns[*column]).enumerate() {
        let is_ours = table.definition.is_some() || matches!(column.generated, Generated::Key);
        if is_ours && !column.is_nullable && rows.iter().any(|row| row[first + place].is_null()) {
            return Err(null_refused(&column.name));
        }
    }
    Ok(())
}
