//! The log table that triggers write.
//!
//! An entry is one image of a row: its identity in `k1…`, and its captured columns by ordinal in
//! `v1…`. The columns have no types, so each value stays as it was. The table has no constraint
//! either, since an outer `OR REPLACE` or `OR IGNORE` would apply to it.

use jiff::Timestamp;
use rowtide_db::{Connection, Engine, Result, params};
use rowtide_model::Lsn;

use crate::Instance;
use crate::storage::state;

// Kinds 1 to 4 are the operations of change rows.
/// The end of a transaction.
pub(super) const COMMIT: i64 = 5;
/// A row that a REPLACE may be about to delete.
pub(super) const CANDIDATE: i64 = 6;
/// The instance's triggers were made anew. `v1` is the table's row count, `v2` the DDL, `v3` its flags.
pub(super) const DEFINITION: i64 = 7;
/// Added to the kind of an entry whose row a REPLACE then deleted.
pub(super) const THEN_REPLACED: i64 = 16;

pub(crate) fn install(db: &mut Connection) -> Result<()> {
    db.batch(
        "CREATE TABLE rowtide.log (seq INTEGER PRIMARY KEY, kind, instance, at, k1, v1, v2, v3);
         CREATE INDEX rowtide_log_by_kind ON rowtide.log (kind) WHERE kind > 4",
    )
}

pub(crate) fn uninstall(db: &mut Connection) -> Result<()> {
    db.batch("DROP TABLE rowtide.log")
}

/// The part of the log that waits to be read.
#[derive(Clone, Copy, Debug)]
pub(super) struct Span {
    epoch: u16,
    base: i64,
    /// The last entry that is stored in change tables.
    pub read: i64,
    pub end: i64,
}

impl Span {
    pub fn load(db: &mut Connection) -> Result<Span> {
        db.snapshot(|db| {
            let state = state::load(db)?;
            let read = state.position.position() as i64 - 1 - state.log_base;
            let last: Option<i64> = db.query_one("SELECT max(seq) FROM rowtide.log", &[])?;
            Ok(Span { epoch: state.position.epoch(), base: state.log_base, read, end: last.unwrap_or(read) })
        })
    }

    /// The same with nothing left to read.
    pub fn emptied(self) -> Span {
        Span { end: self.read, ..self }
    }

    pub fn lsn(&self, seq: i64) -> Lsn {
        Lsn::new(self.epoch, (self.base + seq) as u64)
    }
}

/// An empty log numbers its entries from 1 again. Returns the LSN that the first will have. It is
/// taken from the clock, so that a file restored over itself does not repeat LSNs.
pub(super) fn rebase(db: &mut Connection, position: Lsn) -> Result<Lsn> {
    let base = (position.position() as i64).max(Timestamp::now().as_microsecond());
    let start = Lsn::new(position.epoch(), base as u64 + 1);
    db.execute("UPDATE rowtide.capture_state SET log_base = $1, position = $2", params![base, start])?;
    Ok(start)
}

/// Ends a transaction here, even an empty one, and returns its LSN.
pub(super) fn mark(db: &mut Connection) -> Result<Lsn> {
    db.execute("INSERT INTO rowtide.log (kind, at) VALUES ($1, julianday('now'))", params![COMMIT])?;
    let span = Span::load(db)?;
    Ok(span.lsn(span.end))
}

pub(super) fn mark_if_written(db: &mut Connection) -> Result<()> {
    db.execute(
        "INSERT INTO rowtide.log (kind, at)
         SELECT $1, julianday('now') WHERE (SELECT kind FROM rowtide.log ORDER BY seq DESC LIMIT 1) <> $1",
        params![COMMIT],
    )
    .map(drop)
}

/// DDL for the history, which learns its LSN when the scan gets there.
pub(super) struct Ddl<'a> {
    pub command: &'a str,
    pub changes_type: bool,
    pub changes_values: bool,
}

pub(super) fn note_definition(db: &mut Connection, instance: &Instance, ddl: Option<Ddl>) -> Result<()> {
    let count = if instance.is_attached { Some(count_rows(db, instance)?) } else { None };
    let flags = ddl.as_ref().map(|ddl| i64::from(ddl.changes_type) + 2 * i64::from(ddl.changes_values));
    db.execute(
        "INSERT INTO rowtide.log (kind, instance, at, v1, v2, v3) VALUES ($1, $2, julianday('now'), $3, $4, $5)",
        params![DEFINITION, instance.id, count, ddl.map(|ddl| ddl.command), flags],
    )
    .map(drop)
}

pub(super) fn count_rows(db: &mut Connection, instance: &Instance) -> Result<i64> {
    db.query_one(&format!("SELECT count(*) FROM {}", Engine::Sqlite.table(&instance.source)), &[])
}

/// `k1, k2, …` or `v1, v2, …`.
pub(super) fn slots(letter: char, count: usize) -> Vec<String> {
    (1..=count).map(|number| format!("{letter}{number}")).collect()
}

/// How many identity slots and value slots the log has.
pub(super) fn width(db: &mut Connection) -> Result<(usize, usize)> {
    let (keys, values): (i64, i64) = db.query_one(
        "SELECT sum(name GLOB 'k[0-9]*'), sum(name GLOB 'v[0-9]*') FROM pragma_table_info('rowtide_log')",
        &[],
    )?;
    Ok((keys as usize, values as usize))
}

pub(super) fn widen(db: &mut Connection, keys: usize, values: usize) -> Result<()> {
    let has = width(db)?;
    let missing = slots('k', keys).into_iter().skip(has.0).chain(slots('v', values).into_iter().skip(has.1));
    missing.into_iter().try_for_each(|slot| db.batch(&format!("ALTER TABLE rowtide_log ADD COLUMN {slot}")))
}

/// The time that `julianday('now')` stood for.
pub(super) fn time(julian_day: f64) -> Timestamp {
    const UNIX_EPOCH: f64 = 2_440_587.5;
    Timestamp::from_millisecond(((julian_day - UNIX_EPOCH) * 86_400_000.0).round() as i64).unwrap_or_default()
}
