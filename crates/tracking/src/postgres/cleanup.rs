//! Removing old entries and ticks. Only `DELETE` will do: an older snapshot must still count them.

use jiff::Timestamp;
use rowtide_db::{Connection, Result, Stop, params};

use crate::cleanup::BATCH_ROWS;

/// The newest settled version whose changes were all written before `cutoff`, as far as the table's
/// partitions are accounted for.
pub(crate) fn newest_before(db: &mut Connection, id: i32, cutoff: Timestamp) -> Result<Option<i64>> {
    db.query_one(
        "SELECT max(version) FROM rowtide.tracking_ticks
         WHERE version <= least(
             (SELECT rowtide.tracking_settled_version()),
             (SELECT version - 1 FROM rowtide.tracking_ticks WHERE at > $2 ORDER BY version LIMIT 1),
             (SELECT verified_version FROM rowtide.tracked_tables WHERE id = $1))",
        params![id, cutoff],
    )
}

pub(crate) fn first_change_after(db: &mut Connection, version: i64) -> Result<Option<Timestamp>> {
    db.query_one(
        "SELECT coalesce((SELECT at FROM rowtide.tracking_ticks WHERE version > $1 ORDER BY version LIMIT 1),
                         (SELECT min(at) FROM rowtide.tracking_pending() WHERE version > $1))",
        params![version],
    )
}

/// Deletes a table's entries and breaks up to a version, and returns how many entries there were.
pub(crate) fn purge(db: &mut Connection, id: i32, version: i64, stop: &Stop) -> Result<u64> {
    let removed = purge_under(db, id, version, stop)?;
    purge_under(db, -id, version, stop)?;
    Ok(removed)
}

fn purge_under(db: &mut Connection, log_id: i32, version: i64, stop: &Stop) -> Result<u64> {
    let (top, running): (Option<String>, Option<String>) =
        db.query_one("SELECT top::text, running::text FROM rowtide.tracking_tick($1)", params![version])?;
    // Each batch starts where the last one ended, not at the dead entries before it.
    let (mut removed, mut from) = (0, ("0".to_owned(), 0));
    while !stop.is_requested() {
        let batch: Option<(String, i64, i64)> = db.brief_transaction(|db| {
            db.batch("SET LOCAL enable_sort = off")?;
            db.query_opt(
                "WITH gone AS (
                     DELETE FROM rowtide.tracking_log WHERE ctid = ANY (ARRAY(
                         SELECT ctid FROM rowtide.tracking_log
                         WHERE table_id = $1 AND (xid, key_hash) >= ($2::xid8, $3) AND xid <= $4::xid8
                           AND xid <> ALL ($5::xid8[])
                         ORDER BY xid, key_hash LIMIT $6))
                     RETURNING xid, key_hash)
                 SELECT xid::text, key_hash, count(*) OVER () FROM gone ORDER BY gone.xid DESC, key_hash DESC LIMIT 1",
                params![log_id, &from.0, from.1, top.clone(), running.clone(), BATCH_ROWS],
            )
        })?;
        let Some((xid, hash, count)) = batch else { break };
        removed += count as u64;
        from = (xid, hash);
    }
    Ok(removed)
}

/// Removes what untracked tables have left, and the ticks that no table can be read from.
pub(crate) fn forget(db: &mut Connection, stop: &Stop) -> Result<()> {
    let settled: i64 = db.query_one("SELECT rowtide.tracking_settled_version()", &[])?;
    for id in db.query("SELECT id FROM rowtide.tracked_tables WHERE is_retired", &[])? {
        purge(db, id, settled, stop)?;
    }
    db.batch(
        "DELETE FROM rowtide.tracked_tables WHERE is_retired
             AND NOT EXISTS (SELECT FROM rowtide.tracking_log WHERE table_id = id)
             AND NOT EXISTS (SELECT FROM rowtide.tracking_log WHERE table_id = -id)",
    )?;
    let floor: Option<i64> = db.query_one(
        "SELECT (rowtide.tracking_tick(least($1, min(min_valid_version), min(verified_version)))).version
         FROM rowtide.tracked_tables WHERE NOT is_retired",
        params![settled],
    )?;
    db.execute("DELETE FROM rowtide.tracking_voids WHERE below <= $1", params![floor])?;
    let batch = "DELETE FROM rowtide.tracking_ticks WHERE ctid = ANY (ARRAY(
                     SELECT ctid FROM rowtide.tracking_ticks WHERE version < $1 ORDER BY version LIMIT $2))";
    while !stop.is_requested() && db.execute(batch, params![floor, BATCH_ROWS])? > 0 {}
    Ok(())
}
