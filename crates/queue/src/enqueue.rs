//! Adding tasks. On PostgreSQL that is `rowtide.enqueue(…)`, so one grant covers every way in.

use std::collections::BTreeSet;

use jiff::Timestamp;
use rowtide_db::state::{may_administer, servers};
use rowtide_db::{Connection, Engine, Error, ErrorKind, Result, Schedule, params};
use serde_json::json;

use crate::store::{self, sql};
use crate::{NewTask, State};

/// How many bytes of tasks one statement carries, give or take a task.
const STATEMENT_BYTES: usize = 1 << 20;

/// The schema or the function is missing, or the function finds a flaw.
const REFUSALS: [&str; 3] = ["3F000", "42883", "22023"];
/// The rows of [`as_json`], in the order of `rowtide.enqueue`'s parameters.
const ROWS: &str =
    "json_to_recordset($1) AS task(a text, b text, c text, d text, e text, f int, g timestamptz,
    h text, i text, j int, k bigint, l bigint, m text, n text)";

/// Adds a task, in the connection's open transaction if there is one, and returns its id. A task
/// that replaces another by its key takes that one's id.
pub fn enqueue(db: &mut Connection, task: &NewTask) -> Result<i64> {
    Ok(enqueue_all(db, std::slice::from_ref(task))?[0])
}

/// Adds all the tasks, in their order, or none.
pub fn enqueue_all(db: &mut Connection, tasks: &[NewTask]) -> Result<Vec<i64>> {
    tasks.iter().try_for_each(NewTask::validate)?;
    if let [task @ NewTask { cron: None, .. }] = tasks
        && db.engine() == Engine::Postgres
        && !db.is_in_transaction()
    {
        // One round trip. If the server refuses, the long way installs the queue or finds better words.
        match call_enqueue(
            db,
            &format!("[{}]", as_json(&task.server.trim().to_lowercase(), task, task.run_at)),
        ) {
            Err(error) if error.sql_state().is_some_and(|code| REFUSALS.contains(&code)) => {}
            outcome => return outcome,
        }
    }
    db.transaction(|db| {
        let known = servers::list(db)?;
        let key_of = |task: &NewTask| {
            let server = known.iter().find(|server| server.is_named(&task.server));
            server.map(|server| &*server.key).ok_or_else(|| servers::unknown(&task.server))
        };
        let keyed = tasks.iter().map(|task| Ok((key_of(task)?, task))).collect::<Result<Vec<_>>>()?;
        if keyed.is_empty() {
            return Ok(Vec::new());
        }
        store::install(db)?;
        let now = db.now()?;
        match db.engine() {
            Engine::Postgres => add_on_postgres(db, &keyed, now),
            Engine::Sqlite => add_on_sqlite(db, &keyed, now),
        }
    })
}

/// `None` is at once. A schedule's is its first due time from `run_at` on.
fn first_run(task: &NewTask, now: Timestamp) -> Result<Option<Timestamp>> {
    let Some(cron) = &task.cron else { return Ok(task.run_at) };
    let first = cron.parse::<Schedule>()?.next_after(task.run_at.unwrap_or(now).max(now));
    first.map(Some).ok_or_else(|| Error::invalid(format!("the schedule '{cron}' is never due")))
}

/// A worker decides whose turn it is, so a task with an order key starts as scheduled.
fn first_state(task: &NewTask, is_for_later: bool) -> State {
    match task.cron {
        Some(_) => State::Recurring,
        None if is_for_later || task.order_key.is_some() || task.key.is_some() => State::Scheduled,
        None => State::Ready,
    }
}

fn as_json(server: &str, task: &NewTask, run_at: Option<Timestamp>) -> serde_json::Value {
    let NewTask { database, work, args, priority, cron, key, order_key, max_attempts, .. } = task;
    let mut row = json!({
        "a": server, "b": work.procedure(), "c": args.trim(), "d": database, "e": work.program(), "f": priority,
        "g": run_at, "h": key, "i": order_key, "j": max_attempts, "k": task.timeout.as_millis() as i64,
        "l": task.retry_delay.as_millis() as i64, "m": cron, "n": first_state(task, run_at.is_some()),
    });
    row.as_object_mut().into_iter().for_each(|fields| fields.retain(|_, value| !value.is_null()));
    row
}

fn add_on_postgres(db: &mut Connection, tasks: &[(&str, &NewTask)], now: Timestamp) -> Result<Vec<i64>> {
    // One INSERT is several times quicker than a call for each, but cannot replace a task twice.
    let is_bulk = tasks.len() > 10 && tasks.iter().all(|(_, task)| task.key.is_none()) && may_administer(db)?;
    let add = if is_bulk { insert_rows } else { call_enqueue };
    let (mut ids, mut rows) = (Vec::with_capacity(tasks.len()), String::new());
    for (place, (server, task)) in tasks.iter().enumerate() {
        rows += if rows.is_empty() { "[" } else { "," };
        rows += &as_json(server, task, first_run(task, now)?).to_string();
        if rows.len() > STATEMENT_BYTES || place + 1 == tasks.len() {
            ids.extend(add(db, &(std::mem::take(&mut rows) + "]"))?);
        }
    }
    if is_bulk {
        let servers = BTreeSet::from_iter(tasks.iter().map(|(server, _)| server));
        servers.into_iter().try_for_each(|server| store::ring(db, server))?;
    }
    Ok(ids)
}

fn insert_rows(db: &mut Connection, rows: &str) -> Result<Vec<i64>> {
    let into = sql(db, "INSERT INTO rowtide.live_tasks ({new columns})");
    let values = "n, a, d, b, e, c::jsonb, f, h, i, m, j, k, l, statement_timestamp(), coalesce(g, statement_timestamp())";
    db.query(&format!("{into} SELECT {values} FROM {ROWS} RETURNING id"), params![rows])
}

fn call_enqueue(db: &mut Connection, rows: &str) -> Result<Vec<i64>> {
    let call =
        "rowtide.enqueue(a, b, c::jsonb, d, e, f, g, h, i, j, k * interval '1 ms', l * interval '1 ms', m)";
    db.query(&format!("SELECT {call} FROM {ROWS}"), params![rows]).map_err(|error| match error.kind() {
        ErrorKind::Denied => error.fix("GRANT EXECUTE ON FUNCTION rowtide.enqueue TO this role"),
        _ => error,
    })
}

fn add_on_sqlite(db: &mut Connection, tasks: &[(&str, &NewTask)], now: Timestamp) -> Result<Vec<i64>> {
    let statement = sql(
        db,
        "INSERT INTO rowtide.live_tasks AS old ({new columns})
         VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, $13, $14, $15) {replace waiting}",
    );
    let add = |&(server, task): &(&str, &NewTask)| {
        let (run_at, order_key) =
            (first_run(task, now)?.unwrap_or(now), task.order_key.as_ref().or(task.key.as_ref()));
        let values = params![
            first_state(task, run_at > now).name(),
            server,
            task.database.as_ref(),
            task.work.procedure(),
            task.work.program(),
            task.args.trim(),
            i32::from(task.priority),
            task.key.as_ref(),
            order_key,
            task.cron.as_ref(),
            i32::from(task.max_attempts),
            task.timeout.as_millis() as i64,
            task.retry_delay.as_millis() as i64,
            now,
            run_at,
        ];
        db.query_one(&statement, values)
    };
    tasks.iter().map(add).collect()
}
