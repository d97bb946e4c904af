//! The cleanup job.
//!
//! It raises each instance's low-water mark first, and deletes below it afterwards, in small steps.
//! A reader therefore gets a whole range or an error, and a failed delete does no harm.

use std::time::{Duration, Instant};

use jiff::SignedDuration;
use rowtide_db::state::{Lease, consumers, require_administrator};
use rowtide_db::{Connection, Engine, Error, ErrorKind, FromValue, Result, Stop, Value, params};
use rowtide_model::Lsn;
use serde::Serialize;

use super::settings::{self, JobKind};
use crate::read::{self, TimeRelation};
use crate::storage::change_table::KEY;
use crate::storage::{self, own, state};
use crate::{Instance, instances};

/// What a cleanup did.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Cleaned {
    pub change_rows: u64,
    /// The consumers for whom changes past the retention were kept.
    pub waiting_for: Vec<String>,
}

/// Runs the cleanup job once, also if it is stopped. Waits while another process does.
pub fn clean_up(db: &mut Connection, stop: &Stop) -> Result<Cleaned> {
    storage::require_installed(db)?;
    require_administrator(db)?;
    while !stop.is_requested() {
        match run_if_free(db, stop)? {
            Some(cleaned) => return Ok(cleaned),
            None => stop.sleep(Duration::from_millis(100)),
        }
    }
    Err(state::interrupted())
}

/// Moves one instance's low-water mark to a transaction's LSN, whoever has yet to read below it, and
/// deletes below the mark. With `None` it only deletes. Returns the number of change rows.
pub fn clean_up_instance(
    db: &mut Connection,
    instance: &Instance,
    mark: Option<Lsn>,
    threshold: i64,
    stop: &Stop,
) -> Result<u64> {
    require_administrator(db)?;
    let min = read::min_lsn(db, instance)?;
    if let Some(mark) = mark {
        let fix = "choose a start_lsn of cdc.lsn_time_mapping at or above the instance's minimum LSN";
        if mark < min {
            let cause =
                format!("the low-water mark {mark} is below the minimum LSN of {}, {min}", instance.name);
            return Err(Error::new(ErrorKind::OutOfRange, cause).fix(fix));
        }
        let time = read::map_lsn_to_time(db, mark)?;
        let time =
            time.ok_or_else(|| Error::invalid(format!("no transaction has the LSN {mark}")).fix(fix))?;
        let first_of_that_time = read::map_time_to_lsn(db, TimeRelation::SmallestGreaterThanOrEqual, time)?;
        raise_mark(db, instance, first_of_that_time.unwrap_or(mark).min(mark))?;
    }
    Sweep { threshold, stop, lease: None }.run(db, std::slice::from_ref(instance))
}

pub(super) fn run_if_free(db: &mut Connection, stop: &Stop) -> Result<Option<Cleaned>> {
    let Some(mut lease) = Lease::try_acquire(db, "cleanup")? else { return Ok(None) };
    let mut run = |db: &mut Connection| {
        let (job, all) = (settings::load(db, JobKind::Cleanup)?, instances(db)?);
        let waiting_for = db.transaction(|db| raise_marks(db, &all, job.retention, job.consumer_limit))?;
        let change_rows = Sweep { threshold: job.threshold, stop, lease: Some(&mut lease) }.run(db, &all)?;
        settings::note_run(db, JobKind::Cleanup)?;
        Ok(Some(Cleaned { change_rows, waiting_for }))
    };
    let outcome = run(db);
    lease.release(db).and(outcome)
}

fn raise_marks(
    db: &mut Connection,
    all: &[Instance],
    retention: i64,
    consumer_limit: i64,
) -> Result<Vec<String>> {
    let (expired, overdue) = (mark_before(db, retention)?, mark_before(db, retention.max(consumer_limit))?);
    let (consumers, mut waiting_for) = (consumers::list(db)?, Vec::new());
    for instance in all.iter().filter(|instance| instance.start_lsn < expired) {
        let mut mark = expired;
        for consumer in consumers.iter().filter(|consumer| consumer.source_id == instance.id) {
            // One that is below the minimum already must reload whatever we keep.
            let Some(read) =
                consumer.lsn.filter(|read| *read < expired && read.increment() >= instance.start_lsn)
            else {
                continue;
            };
            let kept_from = read.max(overdue);
            mark = mark.min(kept_from);
            waiting_for.extend((kept_from < expired).then(|| consumer.name.clone()));
        }
        raise_mark(db, instance, mark)?;
    }
    waiting_for.sort();
    waiting_for.dedup();
    Ok(waiting_for)
}

/// The mark that keeps `minutes` of changes. As in SQL Server, the newest transaction is the clock,
/// so nothing expires while capture is not running.
fn mark_before(db: &mut Connection, minutes: i64) -> Result<Lsn> {
    let newest = read::stored_max_lsn(db)?;
    let Some(now) = read::map_lsn_to_time(db, newest)? else { return Ok(Lsn::ZERO) };
    let cut_off = now - SignedDuration::from_mins(minutes);
    let Some(last) = read::map_time_to_lsn(db, TimeRelation::LargestLessThanOrEqual, cut_off)? else {
        return Ok(Lsn::ZERO);
    };
    let time = read::map_lsn_to_time(db, last)?.unwrap_or(cut_off);
    Ok(read::map_time_to_lsn(db, TimeRelation::SmallestGreaterThanOrEqual, time)?.unwrap_or(last))
}

fn raise_mark(db: &mut Connection, instance: &Instance, mark: Lsn) -> Result<()> {
    db.execute(
        "UPDATE rowtide.instances SET start_lsn = $2 WHERE id = $1 AND start_lsn < $2",
        params![instance.id, mark],
    )?;
    db.execute(
        "DELETE FROM rowtide.gaps WHERE instance_id = $1 AND until_lsn < $2",
        params![instance.id, mark],
    )
    .map(drop)
}

struct Sweep<'a> {
    threshold: i64,
    stop: &'a Stop,
    lease: Option<&'a mut Lease>,
}

impl Sweep<'_> {
    fn run(&mut self, db: &mut Connection, chosen: &[Instance]) -> Result<u64> {
        let (engine, mut deleted) = (db.engine(), 0);
        for instance in chosen {
            let mark = read::min_lsn(db, instance)?;
            deleted += self.delete_below(db, &instance.change_table(engine), KEY, mark)?;
        }
        // The newest entry stays in any case: it is the maximum LSN.
        let least_mark =
            db.query_opt("SELECT start_lsn FROM rowtide.instances ORDER BY start_lsn LIMIT 1", &[])?;
        let mark = least_mark.unwrap_or(Lsn::MAX).min(read::stored_max_lsn(db)?);
        self.delete_below(db, &own(engine, "rowtide.transactions"), "start_lsn", mark)?;
        Ok(deleted)
    }

    fn delete_below(&mut self, db: &mut Connection, table: &str, key: &str, mark: Lsn) -> Result<u64> {
        let (engine, threshold) = (db.engine(), self.threshold);
        let (mut deleted, mut expired) = (0, Expired { table, key, mark, last: Vec::new() });
        loop {
            let started = Instant::now();
            let count = db.transaction(|db| match engine {
                Engine::Postgres => expired.delete_by_address(db, threshold),
                Engine::Sqlite => expired.delete_by_range(db, threshold),
            })?;
            deleted += count;
            self.lease.as_mut().map_or(Ok(()), |lease| lease.renew(db))?;
            if count < threshold as u64 {
                return Ok(deleted);
            }
            if self.stop.is_requested() {
                return Err(state::interrupted());
            }
            // SQLite has one writer at a time, and the application wants its turn.
            self.stop.sleep(engine.pick(Duration::ZERO, started.elapsed()));
        }
    }
}

/// The rows of a table whose `key` starts with an LSN below `mark`.
struct Expired<'a> {
    table: &'a str,
    key: &'a str,
    mark: Lsn,
    /// PostgreSQL goes on from this key, and so skips the dead rows that an old snapshot keeps in the index.
    last: Vec<Value>,
}

impl Expired<'_> {
    /// Deletes the oldest `most` on PostgreSQL, where a range of the key would be scanned to the end of
    /// its transaction.
    fn delete_by_address(&mut self, db: &mut Connection, most: i64) -> Result<u64> {
        let (table, key, mut rows) = (self.table, self.key, self.rows());
        if !self.last.is_empty() {
            rows += &format!(" AND ({key}) > ({})", Engine::Postgres.literals(&self.last));
        }
        let delete = format!(
            "WITH gone AS (
                 DELETE FROM {table} WHERE ctid = ANY (ARRAY(SELECT ctid {rows} ORDER BY {key} LIMIT {most}))
                 RETURNING {key})
             SELECT {key}, count(*) OVER () FROM gone ORDER BY ROW({key}) DESC LIMIT 1"
        );
        // With old statistics, each step would sort all that has expired.
        db.batch("SET LOCAL enable_sort = off")?;
        self.last = db.query_opt(&delete, params![self.mark])?.unwrap_or_default();
        db.batch("SET LOCAL enable_sort TO DEFAULT")?;
        Ok(self.last.pop().map_or(Ok(0), i64::from_value)? as u64)
    }

    /// Deletes the oldest `most` on SQLite.
    fn delete_by_range(&self, db: &mut Connection, most: i64) -> Result<u64> {
        let (table, key, rows) = (self.table, self.key, self.rows());
        let find_last = format!("SELECT {key} {rows} ORDER BY {key} LIMIT 1 OFFSET {}", most - 1);
        let Some(last) = db.query_opt::<Vec<Value>>(&find_last, params![self.mark])? else {
            return db.execute(&format!("DELETE {rows}"), params![self.mark]);
        };
        db.execute(&format!("DELETE FROM {table} WHERE ({key}) <= ({})", Engine::Sqlite.literals(&last)), &[])
    }

    fn rows(&self) -> String {
        let lsn = self.key.split(',').next().unwrap_or(self.key);
        format!("FROM {} WHERE {lsn} < $1", self.table)
    }
}
