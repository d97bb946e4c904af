//! Removing old entries, in transactions short enough for the application to write between them.

use std::time::{Duration, Instant};

use jiff::Timestamp;
use rowtide_db::{Connection, Result, Stop, params};

use super::log_name;
use crate::cleanup::BATCH_ROWS;
use crate::table;

/// The newest version of the table whose changes were all written before `cutoff`.
pub(crate) fn newest_before(db: &mut Connection, id: i32, cutoff: Timestamp) -> Result<Option<i64>> {
    let query = format!(
        "SELECT max(version) FROM {log} WHERE version <= coalesce(
             (SELECT version - 1 FROM {log} WHERE at > julianday($1) ORDER BY seq LIMIT 1),
             (SELECT version FROM rowtide_tracking_counter))
           AND version <= (SELECT version FROM rowtide_tracking_counter)",
        log = log_name(id)
    );
    db.query_one(&query, params![cutoff])
}

pub(crate) fn first_change_after(db: &mut Connection, version: i64) -> Result<Option<Timestamp>> {
    let mut times = Vec::new();
    for row in table::rows(db)? {
        let first = format!(
            "SELECT datetime(at) FROM {} WHERE version > $1 AND op IN ('I', 'U', 'D') ORDER BY version LIMIT 1",
            log_name(row.id)
        );
        times.extend(db.query_opt::<Timestamp>(&first, params![version])?);
    }
    Ok(times.into_iter().min())
}

/// Deletes a table's entries up to a version, and returns how many there were.
pub(crate) fn purge(db: &mut Connection, id: i32, version: i64, stop: &Stop) -> Result<u64> {
    let log = log_name(id);
    let batch = format!(
        "DELETE FROM {log} WHERE seq IN (SELECT seq FROM {log} WHERE version <= $1 LIMIT {BATCH_ROWS})"
    );
    let any_left = format!("SELECT EXISTS (SELECT 1 FROM {log} WHERE version <= $1)");
    let mut removed = 0;
    while !stop.is_requested() && db.query_one(&any_left, params![version])? {
        let start = Instant::now();
        removed += db.execute(&batch, params![version])?;
        // A waiting writer only polls for the lock, so it must be free for a while.
        stop.sleep(start.elapsed().min(Duration::from_millis(100)));
    }
    Ok(removed)
}

/// An untracked table's log went with its triggers.
pub(crate) fn forget(db: &mut Connection, _: &Stop) -> Result<()> {
    match db.query_one("SELECT EXISTS (SELECT 1 FROM rowtide.tracked_tables WHERE is_retired)", &[])? {
        true => db.batch("DELETE FROM rowtide.tracked_tables WHERE is_retired"),
        false => Ok(()),
    }
}
