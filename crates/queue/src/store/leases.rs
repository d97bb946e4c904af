//! Workers' leases, by the database's clock, and what becomes of the tasks of a worker that is gone.

use std::time::Duration;

use jiff::Timestamp;
use rowtide_db::{Connection, Engine, FromRow, Result, Value, params, record};

use super::finish::{Token, close};
use super::{admit, as_worker, claim, list, ring, sql};
use crate::State;

/// The last columns of [`Findings`], for server `$1` and worker `$2`. `$3` asks for `has_ready`.
pub(super) const FINDINGS: &str = "(SELECT modified_at FROM rowtide.servers WHERE key = $1),
    $3 AND EXISTS (SELECT 1 FROM rowtide.live_tasks WHERE server = $1 AND state = 'ready' AND is_suspect = false),
    EXISTS (SELECT 1 FROM rowtide.live_tasks WHERE server = $1 AND state = 'ready' AND is_suspect = true),
    EXISTS (SELECT 1 FROM rowtide.live_tasks WHERE worker = $2 AND is_cancelled),
    EXISTS (SELECT 1 FROM rowtide.task_turns WHERE server = $1),
    (SELECT run_at FROM rowtide.live_tasks WHERE server = $1 AND state IN ('scheduled', 'recurring') ORDER BY run_at LIMIT 1),
    (SELECT min(expires_at) FROM rowtide.workers WHERE server = $1 AND id <> $2)";

record! {
    pub struct Findings {
        pub now: Timestamp,
        /// False if a renewal came too late.
        pub has_lease: bool,
        pub fell_asleep: bool,
        /// A transaction that has enqueued is open, and may commit without ringing.
        pub is_enqueuing: bool,
        /// `None` if the server has been removed.
        pub server_modified_at: Option<Timestamp>,
        pub has_ready: bool,
        pub has_suspects: bool,
        pub has_cancelled: bool,
        pub has_turns: bool,
        pub next_due: Option<Timestamp>,
        /// Of another worker's lease.
        pub next_expiry: Option<Timestamp>,
    }
}

pub struct Look {
    pub renew_for: Option<Duration>,
    /// Tries for the lock that makes enqueuers ring.
    pub falls_asleep: bool,
    pub wants_ready: bool,
}

/// Returns the new worker's id.
pub fn register(db: &mut Connection, server: &str, programs: &[String], lease: Duration) -> Result<i64> {
    let (host, now) = (whoami::hostname().unwrap_or_default(), db.now()?);
    db.query_one(
        "INSERT INTO rowtide.workers (server, host, process, programs, started_at, expires_at)
         VALUES ($1, $2, $3, $4, $5, $6) RETURNING id",
        params![server, host, std::process::id(), list(programs), now, now + lease],
    )
}

pub fn look(db: &mut Connection, server: &str, worker: i64, look: Look) -> Result<Findings> {
    let Look { renew_for, falls_asleep, wants_ready } = look;
    if db.engine() == Engine::Postgres {
        let lease_ms = renew_for.map(|lease| lease.as_millis() as i64);
        let statement = "SELECT * FROM rowtide.look_for_tasks($1, $2, $3, $4, $5)";
        return db.query_one(statement, params![server, worker, wants_ready, lease_ms, falls_asleep]);
    }
    let now = db.now()?;
    let renew = |lease| {
        db.execute("UPDATE rowtide.workers SET expires_at = $2 WHERE id = $1", params![worker, now + lease])
    };
    let has_lease = renew_for.map(renew).transpose()? != Some(0);
    let found: Vec<Value> =
        db.query_one(&sql(db, "SELECT {findings}"), params![server, worker, wants_ready])?;
    Findings::from_row([params![now, has_lease, falls_asleep, false], &found[..]].concat())
}

/// The worker's tasks that someone has cancelled.
pub fn cancelled(db: &mut Connection, worker: i64) -> Result<Vec<i64>> {
    db.query("SELECT id FROM rowtide.live_tasks WHERE worker = $1 AND is_cancelled", params![worker])
}

/// What the worker holds, once any claim of its that is still under way has ended.
pub fn held(db: &mut Connection, worker: i64) -> Result<Vec<Token>> {
    db.query::<i64>(&sql(db, "SELECT id FROM rowtide.workers WHERE id = $1 {for update}"), params![worker])?;
    let held = db.query(
        "SELECT id, attempts FROM rowtide.live_tasks WHERE worker = $1 AND state = 'running'",
        params![worker],
    )?;
    Ok(held.into_iter().map(|(task, attempt)| Token { task, worker, attempt }).collect())
}

/// Whether nothing is left but schedules, tasks for later, and those that wait behind them.
pub fn is_drained(db: &mut Connection, server: &str) -> Result<bool> {
    as_worker(db, server, |db, now| {
        let is_pending = "SELECT EXISTS (SELECT 1 FROM rowtide.task_turns WHERE server = $1)
            OR EXISTS (SELECT 1 FROM rowtide.live_tasks WHERE server = $1 AND state IN ('scheduled', 'recurring') AND run_at <= $2)
            OR EXISTS (SELECT 1 FROM rowtide.live_tasks WHERE server = $1 AND state = 'scheduled' AND attempts > 0)";
        // A claim needs no lock and goes from ready to running, so those are read in that order.
        Ok(!claim::is_any_ready(db, server)?
            && claim::count_running(db, server)? == 0
            && !db.query_one::<bool>(is_pending, params![server, now])?)
    })
}

/// Removes the workers whose leases have run out, and `leaving`, and takes back their tasks.
pub fn reap(db: &mut Connection, server: &str, leaving: Option<i64>) -> Result<bool> {
    as_worker(db, server, |db, now| {
        let gone = "SELECT id, host, process FROM rowtide.workers WHERE server = $1 AND (expires_at <= $2 OR id = $3) {skip locked}";
        let gone: Vec<(i64, String, i64)> = db.query(&sql(db, gone), params![server, now, leaving])?;
        for (worker, host, process) in &gone {
            db.execute("DELETE FROM rowtide.workers WHERE id = $1", params![*worker])?;
            take_back(
                db,
                server,
                *worker,
                &format!("its worker (process {process} on {host}) died or stalled"),
                now,
            )?;
        }
        Ok(!gone.is_empty())
    })
}

/// Any of a dead worker's tasks may have killed it, and most never started. So a task is given up on
/// only if the worker had no other, or if it was a suspect: of those, a worker runs one at a time.
fn take_back(db: &mut Connection, server: &str, worker: i64, cause: &str, now: Timestamp) -> Result<()> {
    let tasks: Vec<(i64, bool, bool, bool)> = db.query(
        "SELECT id, is_cancelled, attempts >= max_attempts, is_suspect FROM rowtide.live_tasks
         WHERE worker = $1 AND state = 'running'",
        params![worker],
    )?;
    if tasks.is_empty() {
        return Ok(());
    }
    tracing::warn!(tasks = tasks.len(), "taking back each task because {cause}");
    let (mut cancelled, mut dead, mut again) = (Vec::new(), Vec::new(), Vec::new());
    for &(id, is_cancelled, is_spent, is_suspect) in &tasks {
        let is_guilty = is_spent && (is_suspect || tasks.len() == 1);
        match (is_cancelled, is_guilty) {
            (true, _) => cancelled.push(id),
            (false, true) => dead.push(id),
            (false, false) => again.push(id),
        }
    }
    let requeue = "UPDATE rowtide.live_tasks SET state = 'ready', worker = NULL, error = $2, is_suspect = attempts + 1 >= max_attempts
                   WHERE id {in $1}";
    db.execute(&sql(db, requeue), params![list(again), cause])?;
    let mut keys = close(db, &cancelled, State::Cancelled, Some(cause), now)?;
    keys.extend(close(db, &dead, State::Dead, Some(cause), now)?);
    admit::advance(db, server, keys)?;
    ring(db, server)
}
