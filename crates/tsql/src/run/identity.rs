//! Identity values. PostgreSQL has a sequence for each; on SQLite we count, under the write lock.

use rowtide_db::{Engine, params};
use rowtide_model::tsql::{Decimal, SqlValue};

use crate::Session;
use crate::backend::{Intent, lock};
use crate::catalog::definition::Identity;
use crate::catalog::{Column, Generated, Table};
use crate::error::{Error, Result};
use crate::types;

/// A table's identity on SQLite, while a statement draws values from it.
pub(super) struct Counter<'a> {
    table: &'a Table,
    column: &'a Column,
    step: i64,
    revision: i64,
    pub last: i64,
}

fn identity_of(table: &Table) -> Option<(&Column, Identity)> {
    let column = &table.columns[table.identity()?];
    if let Generated::Identity(identity) = column.generated { Some((column, identity)) } else { None }
}

/// PostgreSQL's expression for the name of an identity's sequence.
fn sequence_of(table: &Table, column: &Column) -> String {
    let [table, column] = [&table.sql, &column.name].map(|name| Engine::Postgres.text(name));
    format!("pg_get_serial_sequence({table}, {column})")
}

impl Counter<'_> {
    /// Moves on by `count` values, and returns the last.
    pub fn draw(&mut self, count: u64) -> Result<i64> {
        let sql_type = self.column.sql_type;
        let next = self.step.checked_mul(count as i64).and_then(|distance| self.last.checked_add(distance));
        let next = next.filter(|next| count == 0 || types::integer_range(sql_type).contains(next));
        self.last = next.ok_or_else(|| {
            Error::new(
                8115,
                format!("Arithmetic overflow error converting IDENTITY to data type {sql_type}."),
            )
        })?;
        Ok(self.last)
    }
}

impl Session {
    /// `None` on PostgreSQL, and for a table with no identity.
    pub(super) fn counter<'a>(&mut self, table: &'a Table) -> Result<Option<Counter<'a>>> {
        let Some((column, Identity { seed, step })) =
            identity_of(table).filter(|_| self.engine() == Engine::Sqlite)
        else {
            return Ok(None);
        };
        let (revision, last) = match self.temporaries.last_identity(table) {
            Some(last) => (0, *last),
            None => {
                let link = self.link()?;
                let read = "SELECT revision, last_identity FROM rowtide_objects WHERE id = $1";
                let (revision, stored): (i64, Option<i64>) =
                    link.connection().query_one(read, params![table.entry.id])?;
                let drawn = link
                    .file()
                    .and_then(|file| lock(&file.identities).get(&(table.entry.id, revision)).copied());
                (
                    revision,
                    stored
                        .into_iter()
                        .chain(drawn)
                        .max_by_key(|last| i128::from(*last) * i128::from(step.signum())),
                )
            }
        };
        Ok(Some(Counter { table, column, step, revision, last: last.unwrap_or(seed.saturating_sub(step)) }))
    }

    pub(super) fn store_counter(&mut self, counter: &Counter) -> Result<()> {
        if let Some(last) = self.temporaries.last_identity(counter.table) {
            *last = Some(counter.last);
            return Ok(());
        }
        let (id, link) = (counter.table.entry.id, self.link()?);
        if let Some(file) = link.file() {
            lock(&file.identities).insert((id, counter.revision), counter.last);
        }
        link.connection().execute(
            "UPDATE rowtide_objects SET last_identity = $2 WHERE id = $1",
            params![id, counter.last],
        )?;
        Ok(())
    }

    /// After explicit values, the next one lies beyond them all.
    pub(super) fn pass_explicit_identities(&mut self, table: &Table) -> Result<()> {
        let Some((column, Identity { seed, step })) = identity_of(table) else { return Ok(()) };
        let (extreme, beyond) = if step > 0 { ("max", ">=") } else { ("min", "<=") };
        let furthest = format!("SELECT {extreme}({}) FROM {}", column.sql, table.sql);
        let Some(mut counter) = self.counter(table)? else {
            let sequence = sequence_of(table, column);
            return self.enter(Intent::Catalog)?.batch(&format!(
                "SELECT setval({sequence}, furthest) FROM ({furthest}) AS found (furthest)
                 WHERE furthest {beyond} coalesce(pg_sequence_last_value({sequence}), {seed})"
            ));
        };
        let furthest: Option<i64> = self.link()?.connection().query_one(&furthest, &[])?;
        counter.last =
            furthest.filter(|furthest| (*furthest > counter.last) == (step > 0)).unwrap_or(counter.last);
        self.store_counter(&counter)
    }

    /// The last value that a table's identity gave, or else its first.
    pub(crate) fn current_identity(&mut self, table: &Table) -> Result<Option<i64>> {
        let Some((column, Identity { seed, step })) = identity_of(table) else { return Ok(None) };
        let read = format!("SELECT pg_sequence_last_value({})", sequence_of(table, column));
        let last = match self.counter(table)? {
            Some(counter) => Some(counter.last).filter(|last| *last != seed.saturating_sub(step)),
            None => self.look_up(|db| Ok(db.query_one(&read, &[])?))?,
        };
        Ok(last.or(Some(seed)))
    }

    /// Sets `@@IDENTITY` and `SCOPE_IDENTITY()`.
    pub(super) fn note_identity(&mut self, value: Option<i64>) {
        self.last.identity = SqlValue::from(value.map(Decimal::from));
        self.frame().identity = self.last.identity.clone();
    }
}
