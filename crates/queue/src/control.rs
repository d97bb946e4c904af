//! What an administrator does to tasks.

use jiff::Timestamp;
use rowtide_db::state::require_administrator;
use rowtide_db::{Connection, Engine, Error, Result, params};

use crate::store::{self, admit, finish, list, sql};
use crate::{State, get};

/// Cancels a task or a schedule, and returns its state. One that is running stays so until its worker
/// has stopped it, and succeeds if it ends first.
pub fn cancel(db: &mut Connection, id: i64) -> Result<State> {
    change(db, id, |db, server, state, now| match state {
        State::Cancelled => Ok(state),
        State::Succeeded | State::Dead => {
            Err(Error::invalid(format!("task {id} has finished: it is {}", state.name())))
        }
        State::Running => {
            db.execute("UPDATE rowtide.live_tasks SET is_cancelled = true WHERE id = $1", params![id])?;
            Ok(state)
        }
        _ => {
            let keys = finish::close(db, &[id], State::Cancelled, None, now)?;
            admit::advance(db, server, keys).map(|_| State::Cancelled)
        }
    })
}

/// Gives a dead or cancelled task as many attempts again, or makes a scheduled one due now.
pub fn retry(db: &mut Connection, id: i64) -> Result<()> {
    change(db, id, |db, _, state, now| match state {
        State::Scheduled => {
            db.execute("UPDATE rowtide.live_tasks SET run_at = $2 WHERE id = $1", params![id, now]).map(drop)
        }
        State::Dead | State::Cancelled if revive(db, &[id], now)? == 1 => Ok(()),
        _ => Err(Error::invalid(format!("task {id} is {}", state.name()))
            .fix("retry a dead, cancelled or scheduled task; add any other, or a schedule, anew")),
    })
}

/// Retries every dead task, or those of one server, and returns how many there were.
pub fn retry_dead(db: &mut Connection, server: Option<&str>) -> Result<u64> {
    if !store::is_installed(db)? {
        return Ok(0);
    }
    require_administrator(db)?;
    let server = server.map(|name| name.trim().to_lowercase());
    let dead: Vec<(String, i64)> = db.query(
        "SELECT server, id FROM rowtide.finished_tasks WHERE state = 'dead' AND server = coalesce($1, server) ORDER BY server, id",
        params![server],
    )?;
    let batches = dead.chunk_by(|a, b| a.0 == b.0).flat_map(|of_server| of_server.chunks(5000));
    let retry_batch = |batch: &[(String, i64)]| {
        let (server, ids) = (&batch[0].0, batch.iter().map(|task| task.1).collect::<Vec<_>>());
        store::locked(db, server, |db, now| store::ring(db, server).and_then(|()| revive(db, &ids, now)))
    };
    batches.map(retry_batch).sum()
}

/// Prepares the queue of a copy for running. Unless the copy replaces the original, the tasks that
/// came with it are the original's to run, and are cancelled here.
pub fn adopt(db: &mut Connection, replaces_original: bool) -> Result<()> {
    if replaces_original || !store::is_installed(db)? {
        return Ok(());
    }
    let (copied, now): (Vec<i64>, _) =
        (db.query("SELECT id FROM rowtide.live_tasks WHERE cron IS NULL", &[])?, db.now()?);
    for ids in copied.chunks(50_000) {
        finish::close(
            db,
            ids,
            State::Cancelled,
            Some("it was waiting when this copy of the database was adopted"),
            now,
        )?;
    }
    db.batch("DELETE FROM rowtide.workers; DELETE FROM rowtide.task_turns")
}

/// Runs `work` with the task's row and its server locked, and then wakes that server's workers.
fn change<T>(
    db: &mut Connection,
    id: i64,
    work: impl FnOnce(&mut Connection, &str, State, Timestamp) -> Result<T>,
) -> Result<T> {
    let server = get(db, id)?.server;
    require_administrator(db)?;
    store::locked(db, &server, |db, now| {
        if db.engine() == Engine::Postgres {
            // A transaction that replaces the task may hold its row for long, and workers wait for us.
            db.batch("SET LOCAL lock_timeout = '1s'")?;
            db.execute("SELECT FROM rowtide.live_tasks WHERE id = $1 FOR UPDATE", params![id])
                .map_err(|error| error.context(format!("task {id} is in use")).fix("try again"))?;
        }
        let state = get(db, id)?.state;
        store::ring(db, &server)?;
        work(db, &server, state, now)
    })
}

/// Attempts go on counting, since they are tokens. The task counts as started, so that it does not
/// clash with a later one that has its key.
fn revive(db: &mut Connection, ids: &[i64], now: Timestamp) -> Result<u64> {
    let copy = "INSERT INTO rowtide.live_tasks ({kept columns}, error, state, max_attempts, run_at, started_at)
                SELECT {kept columns}, error, 'scheduled', attempts + max_attempts, $2, coalesce(started_at, $2)
                FROM rowtide.finished_tasks WHERE id {in $1} AND cron IS NULL AND state <> 'succeeded' RETURNING id";
    let revived: Vec<i64> = db.query(&sql(db, copy), params![list(ids), now])?;
    db.execute(&sql(db, "DELETE FROM rowtide.finished_tasks WHERE id {in $1}"), params![list(revived)])
}
