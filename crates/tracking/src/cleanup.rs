//! Removing history that is past its retention and that no known consumer still needs.
//!
//! A table's minimum valid version is raised, and committed, before any entry goes. So a reader either
//! sees all the entries or is told that its version is too old.

use jiff::{SignedDuration, Timestamp};
use rowtide_db::state::consumers::{self, Consumer};
use rowtide_db::state::require_administrator;
use rowtide_db::{Connection, Result, Stop, params};
use rowtide_model::TableName;

use crate::configure::refresh_all;
use crate::store::is_copy;
use crate::{Settings, TrackedTable, by_engine, reader, settings};

/// Entries are deleted this many to a transaction.
pub(crate) const BATCH_ROWS: i64 = 5_000;

/// What a cleanup did for one table.
#[derive(Clone, Debug)]
pub struct Cleaned {
    pub table: TableName,
    pub removed: u64,
    /// The consumer for whom history past its retention was kept.
    pub waits_for: Option<String>,
}

/// One pass over all tables, which also follows their DDL. It takes no lock on them.
pub fn cleanup(db: &mut Connection, stop: &Stop) -> Result<Vec<Cleaned>> {
    let Some(settings) = settings(db)? else { return Ok(Vec::new()) };
    require_administrator(db)?;
    if is_copy(db)? {
        return Ok(Vec::new());
    }
    let mut tables = refresh_all(db)?;
    tables.sort_by(|a, b| a.name.cmp(&b.name));
    // Only settled versions are ever removed.
    reader::settle(db)?;
    let consumers = consumers::list(db)?;
    let cleaned =
        tables.iter().map(|table| clean(db, table, &settings, &consumers, stop)).collect::<Result<_>>()?;
    by_engine!(forget(db, stop))?;
    Ok(cleaned)
}

/// How long a known consumer may stay at this version. `None` if it has missed nothing yet.
pub fn time_left(db: &mut Connection, version: i64) -> Result<Option<SignedDuration>> {
    let Some(settings) = settings(db)? else { return Ok(None) };
    let now = db.now()?;
    let first = by_engine!(first_change_after(db, version))?;
    Ok(first.map(|first| settings.lifetimes().1 - now.duration_since(first)))
}

fn clean(
    db: &mut Connection,
    table: &TrackedTable,
    settings: &Settings,
    consumers: &[Consumer],
    stop: &Stop,
) -> Result<Cleaned> {
    let (now, (least, most)) = (db.now()?, settings.lifetimes());
    let ago = |age| now.checked_sub(age).unwrap_or(Timestamp::UNIX_EPOCH).max(Timestamp::UNIX_EPOCH);
    let expired = by_engine!(newest_before(db, table.id, ago(least)))?;
    let overdue = by_engine!(newest_before(db, table.id, ago(most)))?;
    let minimum = minimum(db, table)?;
    // One that is too old already must reload, whatever is kept.
    let slowest = consumers
        .iter()
        .filter(|consumer| consumer.source_id == table.id && consumer.version >= Some(minimum))
        .min_by_key(|consumer| consumer.version)
        .filter(|consumer| consumer.version.max(overdue) < expired);
    let horizon = slowest.as_ref().map_or(expired, |consumer| consumer.version.max(overdue));
    // A pass with nothing to do takes no write lock.
    if horizon > Some(minimum) {
        db.execute(
            "UPDATE rowtide.tracked_tables SET min_valid_version = $2, cleanup_version = $2
             WHERE id = $1 AND min_valid_version < $2",
            params![table.id, horizon],
        )?;
    }
    Ok(Cleaned {
        table: table.name.clone(),
        removed: by_engine!(purge(db, table.id, horizon.unwrap_or(minimum).max(minimum), stop))?,
        waits_for: slowest.map(|consumer| consumer.name.clone()),
    })
}

fn minimum(db: &mut Connection, table: &TrackedTable) -> Result<i64> {
    db.query_one("SELECT min_valid_version FROM rowtide.tracked_tables WHERE id = $1", params![table.id])
}
