//! The log table that triggers write.
//!
//! An entry is one image of a row: its identity in `k1…`, and its captured columns by ordinal in
//! `v1…`. The columns have no types, so each value stays as it was. The table has no constraint
//! either, since an outer `OR REPLACE` or `OR IGNORE` would apply to it.

use jiff::Timestamp;
use rowtide_db::{Connection, Engine, Result, params};
use rowtide_model::Lsn;
use rusqlite::OptionalExtension;

use crate::Instance;
use crate::storage::state;

// Kinds 1 to 4 are the operations of change rows.
/// The end of a transaction.
pub(super) const COMMIT: i64 = 5;
/// A row that a REPLACE may be about to delete.
pub(super) const CANDIDATE: i64 = 6;
/// The instance's triggers were made anew. `v1` may be the table's row count, `v2` the DDL, `v3` its flags.
pub(super) const DEFINITION: i64 = 7;
/// Added to the kind of an entry whose row a REPLACE then deleted.
pub(super) const THEN_REPLACED: i64 = 16;

/// The time of an entry of our own. It may end a transaction of writes that other programs made long
/// before, and must not make those look recent.
const TIME_OF_LAST_WRITE: &str = "coalesce((SELECT at FROM rowtide_log WHERE seq = (SELECT max(seq) FROM rowtide_log) AND kind <> 5), julianday('now'))";

/// Makes an empty log, in place of any other.
pub(crate) fn install(db: &mut Connection) -> Result<()> {
    uninstall(db)?;
    db.batch(
        "CREATE TABLE rowtide.log (seq INTEGER PRIMARY KEY, kind, instance, at, k1, v1, v2, v3);
         CREATE INDEX rowtide_log_by_kind ON rowtide.log (kind) WHERE kind > 4;
         CREATE TABLE rowtide.log_state (has_unpublished_rows boolean NOT NULL, census_since blob);
         INSERT INTO rowtide.log_state VALUES (0, NULL)",
    )
}

pub(crate) fn uninstall(db: &mut Connection) -> Result<()> {
    db.batch("DROP TABLE IF EXISTS rowtide.log; DROP TABLE IF EXISTS rowtide.log_state")
}

pub(super) fn was_dropped(db: &mut Connection) -> Result<bool> {
    db.query_one("SELECT NOT EXISTS (SELECT 1 FROM pragma_table_xinfo('rowtide_log'))", &[])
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
    db.batch(&format!("INSERT INTO rowtide_log (kind, at) VALUES ({COMMIT}, {TIME_OF_LAST_WRITE})"))?;
    let span = Span::load(db)?;
    Ok(span.lsn(span.end))
}

/// This runs for every commit. As one statement that reads its own target, it would make a temporary table.
pub(super) fn mark_if_written(db: &mut Connection) -> Result<()> {
    let raw = db.sqlite().raw();
    let mut last = raw.prepare_cached("SELECT kind FROM rowtide_log ORDER BY seq DESC LIMIT 1")?;
    if last.query_row([], |row| row.get::<_, i64>(0)).optional()?.is_some_and(|kind| kind != COMMIT) {
        raw.prepare_cached("INSERT INTO rowtide_log (kind, at) VALUES (?, julianday('now'))")?
            .execute([COMMIT])?;
    }
    Ok(())
}

/// DDL for the history, which learns its LSN when the scan gets there.
pub(super) struct Ddl<'a> {
    pub command: &'a str,
    pub changes_type: bool,
    pub changes_values: bool,
}

/// Notes that the log is whole from here on, whatever it has missed before.
pub(super) fn note_start(db: &mut Connection, instance: &Instance, ddl: Option<Ddl>) -> Result<()> {
    let count = count_rows(db, instance)?;
    note_definition(db, instance, Some(count), ddl)
}

/// Notes DDL across which the count of rows goes on.
pub(super) fn note_ddl(db: &mut Connection, instance: &Instance, ddl: Ddl) -> Result<()> {
    note_definition(db, instance, None, Some(ddl))
}

fn note_definition(
    db: &mut Connection,
    instance: &Instance,
    count: Option<i64>,
    ddl: Option<Ddl>,
) -> Result<()> {
    let flags = ddl.as_ref().map(|ddl| i64::from(ddl.changes_type) + 2 * i64::from(ddl.changes_values));
    db.execute(
        &format!("INSERT INTO rowtide_log (kind, instance, at, v1, v2, v3) VALUES ($1, $2, {TIME_OF_LAST_WRITE}, $3, $4, $5)"),
        params![DEFINITION, instance.id, count, ddl.map(|ddl| ddl.command), flags],
    )
    .map(drop)
}

pub(super) fn count_rows(db: &mut Connection, instance: &Instance) -> Result<i64> {
    // An index may use a collation that only the application has.
    db.query_one(&format!("SELECT count(*) FROM {} NOT INDEXED", Engine::Sqlite.table(&instance.source)), &[])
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
