//! Tasks become ready: their time has come, or their turn.
//!
//! An enqueuer cannot tell whose turn it is without locking out other enqueuers. So it stores a task
//! with an order key as scheduled, and a worker decides.

use std::collections::BTreeSet;

use jiff::Timestamp;
use rowtide_db::{Connection, Error, Result, Schedule, params};

use super::{as_worker, finish, list, ring, sql};
use crate::State;

const BATCH: i64 = 2000;

/// Takes in tasks and schedules that are due. Returns whether anything changed.
pub fn admit(db: &mut Connection, server: &str) -> Result<bool> {
    as_worker(db, server, |db, now| {
        let due = "SELECT id, cron FROM rowtide.live_tasks
                   WHERE server = $1 AND state IN ('scheduled', 'recurring') AND run_at <= $2
                   ORDER BY run_at LIMIT $3 + 0 {skip locked}";
        let due: Vec<(i64, Option<String>)> = db.query(&sql(db, due), params![server, now, BATCH])?;
        let mut ids = Vec::new();
        for (id, cron) in &due {
            ids.push(cron.as_ref().map_or(Ok(*id), |cron| fire(db, *id, cron, now))?);
        }
        let admit = "UPDATE rowtide.live_tasks SET state = CASE WHEN order_key IS NULL THEN 'ready' ELSE 'blocked' END
                     WHERE id {in $1} RETURNING order_key";
        let mut keys: Vec<Option<String>> = db.query(&sql(db, admit), params![list(ids)])?;
        keys.extend(db.query(
            "DELETE FROM rowtide.task_turns WHERE server = $1 RETURNING order_key",
            params![server],
        )?);
        let advanced = advance(db, server, keys)?;
        if due.len() > 1 {
            ring(db, server)?;
        }
        Ok(advanced || !due.is_empty())
    })
}

/// Adds a schedule's task, and moves the schedule on to its first time after `now`. So all the times
/// that passed with no worker make one task.
fn fire(db: &mut Connection, id: i64, cron: &str, now: Timestamp) -> Result<i64> {
    let copy = r#"INSERT INTO rowtide.live_tasks ({new columns})
        SELECT 'scheduled', server, "database", "procedure", program, args, priority, NULL, order_key, NULL,
               max_attempts, timeout_ms, retry_delay_ms, $2, run_at
        FROM rowtide.live_tasks WHERE id = $1 RETURNING id"#;
    let task = db.query_one(&sql(db, copy), params![id, now])?;
    match cron.parse::<Schedule>().map(|schedule| schedule.next_after(now)) {
        Ok(Some(next)) => {
            _ = db.execute("UPDATE rowtide.live_tasks SET run_at = $2 WHERE id = $1", params![id, next])?
        }
        Ok(None) => _ = finish::close(db, &[id], State::Succeeded, None, now)?,
        Err(error) => _ = finish::close(db, &[id], State::Dead, Some(Error::cause(&error)), now)?,
    }
    Ok(task)
}

/// For each order key with no task ready or running, makes the oldest ready if it waits for nothing
/// else. Returns whether it made any so. The caller holds the server's lock.
pub fn advance(
    db: &mut Connection,
    server: &str,
    keys: impl IntoIterator<Item = Option<String>>,
) -> Result<bool> {
    let keys: BTreeSet<_> = keys.into_iter().flatten().collect();
    if keys.is_empty() {
        return Ok(false);
    }
    // With `=` in place of `>=`, the planner may walk the primary key to find the oldest.
    let oldest = "SELECT k.value, (
            SELECT CASE WHEN order_key = k.value AND state = 'blocked' THEN id END FROM rowtide.live_tasks
            WHERE server = $1 AND order_key >= k.value AND cron IS NULL ORDER BY order_key, id LIMIT 1)
        FROM {each of $2} k
        WHERE (SELECT 1 FROM rowtide.live_tasks
               WHERE server = $1 AND order_key = k.value AND state IN ('ready', 'running') LIMIT 1) IS NULL";
    let oldest: Vec<(String, Option<i64>)> = db.query(&sql(db, oldest), params![server, list(keys)])?;
    let next: Vec<_> = oldest.into_iter().filter_map(|(key, id)| Some((key, id?))).collect();
    if next.is_empty() {
        return Ok(false);
    }
    let lock = "SELECT id FROM rowtide.live_tasks WHERE id {in $1} AND state = 'blocked' {skip locked}";
    let locked =
        BTreeSet::<i64>::from_iter(db.query(&sql(db, lock), params![list(next.iter().map(|(_, id)| id))])?);
    db.execute(
        &sql(db, "UPDATE rowtide.live_tasks SET state = 'ready' WHERE id {in $1}"),
        params![list(&locked)],
    )?;
    for (key, _) in next.iter().filter(|(_, id)| !locked.contains(id)) {
        db.execute(
            "INSERT INTO rowtide.task_turns VALUES ($1, $2) ON CONFLICT DO NOTHING",
            params![server, key],
        )?;
    }
    Ok(!locked.is_empty())
}
