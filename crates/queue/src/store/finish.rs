//! How an attempt's end is recorded. Each statement names the worker and the attempt, so a worker
//! whose task has gone to another changes nothing.

use std::collections::BTreeMap;
use std::time::Duration;

use jiff::Timestamp;
use rowtide_db::{Connection, Engine, Result, params};

use super::{admit, as_worker, list, ring, sql};
use crate::{Failure, State};

/// The pause between attempts stops doubling here.
const LONGEST_BACKOFF: Duration = Duration::from_secs(3600);

/// Proof that a worker holds a task.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Token {
    pub task: i64,
    pub worker: i64,
    pub attempt: u32,
}

pub enum Ending {
    /// With its result as JSON.
    Succeeded(Option<String>),
    Failed(Failure),
    /// The worker gives it back, and the attempt does not count.
    Returned,
}

/// Returns how many of the tokens were still good.
pub fn record(db: &mut Connection, server: &str, endings: &[(Token, Ending)]) -> Result<usize> {
    as_worker(db, server, |db, now| {
        // Nearly always one group, which one statement handles.
        let mut successes = BTreeMap::<_, Vec<_>>::new();
        let mut returns = BTreeMap::<_, Vec<_>>::new();
        let mut keys = Vec::new();
        for (token, ending) in endings {
            let holder = (token.worker, token.attempt);
            match ending {
                Ending::Succeeded(result) => {
                    successes.entry(holder).or_default().push((token.task, result.as_deref()))
                }
                Ending::Returned => returns.entry(holder).or_default().push(token.task),
                Ending::Failed(failure) => keys.extend(fail(db, *token, failure, now)?),
            }
        }
        if !keys.is_empty() || !returns.is_empty() {
            ring(db, server)?;
        }
        for (holder, tasks) in successes {
            keys.extend(succeed(db, holder, &tasks, now)?);
        }
        for (holder, tasks) in returns {
            keys.extend(give_back(db, holder, &tasks, now)?);
        }
        let accepted = keys.len();
        admit::advance(db, server, keys)?;
        Ok(accepted)
    })
}

/// Each function here returns the order keys of the tasks that it changed.
type Keys = Vec<Option<String>>;

fn succeed(
    db: &mut Connection,
    holder: (i64, u32),
    tasks: &[(i64, Option<&str>)],
    now: Timestamp,
) -> Result<Keys> {
    let ids = list(tasks.iter().map(|(id, _)| id));
    let results: BTreeMap<_, _> = tasks.iter().filter_map(|(id, result)| Some((id, (*result)?))).collect();
    if db.engine() == Engine::Postgres {
        let statement = "WITH ended AS (DELETE FROM rowtide.live_tasks WHERE id {in $1} AND worker = $2 AND attempts = $3 RETURNING *)
            INSERT INTO rowtide.finished_tasks ({kept columns}, max_attempts, run_at, started_at, error, state, finished_at, result)
            SELECT {kept columns}, max_attempts, run_at, started_at, error, 'succeeded', $4, $5::jsonb ->> id::text
            FROM ended RETURNING order_key";
        let results = serde_json::to_string(&results).ok();
        return db.query(&sql(db, statement), params![ids, holder.0, holder.1, now, results]);
    }
    let held = "SELECT id FROM rowtide.live_tasks WHERE id {in $1} AND worker = $2 AND attempts = $3";
    let held: Vec<i64> = db.query(&sql(db, held), params![ids, holder.0, holder.1])?;
    let keys = close(db, &held, State::Succeeded, None, now)?;
    for (id, result) in held.iter().filter_map(|id| Some((*id, *results.get(id)?))) {
        db.execute("UPDATE rowtide.finished_tasks SET result = $2 WHERE id = $1", params![id, result])?;
    }
    Ok(keys)
}

fn fail(db: &mut Connection, token: Token, failure: &Failure, now: Timestamp) -> Result<Keys> {
    let held: Option<(bool, u32, i64)> = db.query_opt(
        "SELECT is_cancelled, max_attempts, retry_delay_ms FROM rowtide.live_tasks WHERE id = $1 AND worker = $2 AND attempts = $3",
        params![token.task, token.worker, token.attempt],
    )?;
    let error = failure.stored();
    match held {
        None => Ok(Vec::new()),
        Some((true, ..)) => close(db, &[token.task], State::Cancelled, Some(&error), now),
        Some((_, max_attempts, _)) if failure.is_final || token.attempt >= max_attempts => {
            close(db, &[token.task], State::Dead, Some(&error), now)
        }
        Some((.., delay_ms)) => db.query(
            "UPDATE rowtide.live_tasks SET state = 'scheduled', worker = NULL, run_at = $2, error = $3
             WHERE id = $1 RETURNING order_key",
            params![token.task, now + backoff(Duration::from_millis(delay_ms as u64), token.attempt), error],
        ),
    }
}

/// Up to a tenth longer, so that tasks that failed together do not come back together.
fn backoff(first: Duration, failures: u32) -> Duration {
    let doubled = first.saturating_mul(2_u32.saturating_pow(failures - 1));
    doubled.min(LONGEST_BACKOFF.max(first)).mul_f64(1.0 + fastrand::f64() / 10.0)
}

fn give_back(db: &mut Connection, holder: (i64, u32), tasks: &[i64], now: Timestamp) -> Result<Keys> {
    let statement = "UPDATE rowtide.live_tasks SET state = 'ready', worker = NULL, attempts = attempts - 1
                     WHERE id {in $1} AND worker = $2 AND attempts = $3 RETURNING id, is_cancelled, order_key";
    let returned: Vec<(i64, bool, Option<String>)> =
        db.query(&sql(db, statement), params![list(tasks), holder.0, holder.1])?;
    let cancelled: Vec<_> = returned.iter().filter(|task| task.1).map(|task| task.0).collect();
    close(db, &cancelled, State::Cancelled, None, now)?;
    Ok(returned.into_iter().map(|task| task.2).collect())
}

/// Moves tasks to the finished ones. The caller holds the server's lock, and advances their keys.
pub fn close(
    db: &mut Connection,
    ids: &[i64],
    state: State,
    error: Option<&str>,
    now: Timestamp,
) -> Result<Keys> {
    if ids.is_empty() {
        return Ok(Vec::new());
    }
    let copy = "INSERT INTO rowtide.finished_tasks ({kept columns}, max_attempts, run_at, started_at, state, error, finished_at)
                SELECT {kept columns}, max_attempts, run_at, started_at, $2, coalesce($3, error), $4
                FROM rowtide.live_tasks WHERE id {in $1}";
    db.execute(&sql(db, copy), params![list(ids), state.name(), error, now])?;
    db.query(
        &sql(db, "DELETE FROM rowtide.live_tasks WHERE id {in $1} RETURNING order_key"),
        params![list(ids)],
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_pause_doubles_up_to_an_hour() {
        let pause = |first, failures| backoff(Duration::from_secs(first), failures).as_secs_f64();
        for (first, failures, least) in
            [(2, 1, 2.0), (2, 4, 16.0), (2, 60_000, 3600.0), (7200, 3, 7200.0), (0, 9, 0.0)]
        {
            assert!((least..=least * 1.1).contains(&pause(first, failures)));
        }
    }
}
