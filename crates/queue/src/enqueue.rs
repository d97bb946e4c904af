//! Adding tasks. On PostgreSQL that is `rowtide.enqueue(…)`, so one grant covers every way in.

use std::collections::BTreeSet;

use jiff::Timestamp;
use rowtide_db::state::{may_administer, servers};
use rowtide_db::{Connection, Engine, Error, ErrorKind, Result, Schedule, Value, params};
use rowtide_model::JsonLines;

use crate::store::{self, sql};
use crate::{NewTask, State};

/// How many bytes of tasks one statement carries, give or take a task.
const STATEMENT_BYTES: usize = 1 << 20;

/// The schema or the function is missing, or the function finds a flaw.
const REFUSALS: [&str; 3] = ["3F000", "42883", "22023"];
/// Tasks' [`fields`] and first states, from a JSON array.
const ROWS: &str =
    "json_to_recordset($1) AS task(a text, b text, c text, d text, e text, f int, g timestamptz,
    h text, i text, j int, k bigint, l bigint, m text, n text)";
const ROW_KEYS: [&str; 14] = ["a", "b", "c", "d", "e", "f", "g", "h", "i", "j", "k", "l", "m", "n"];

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
        match add_one(db, task) {
            Err(error) if error.sql_state().is_some_and(|code| REFUSALS.contains(&code)) => {}
            outcome => return outcome.map(|id| vec![id]),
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

/// In the order of `rowtide.enqueue`'s parameters, with lengths of time in milliseconds.
fn fields(server: &str, task: &NewTask, run_at: Option<Timestamp>) -> Vec<Value> {
    let fields = params![
        server,
        task.work.procedure(),
        task.args.trim(),
        task.database.as_ref(),
        task.work.program(),
        i32::from(task.priority),
        run_at,
        task.key.as_ref(),
        task.order_key.as_ref(),
        i32::from(task.max_attempts),
        task.timeout.as_millis() as i64,
        task.retry_delay.as_millis() as i64,
        task.cron.as_ref(),
    ];
    fields.into()
}

fn add_one(db: &mut Connection, task: &NewTask) -> Result<i64> {
    let call = "SELECT rowtide.enqueue($1, $2, $3, $4, $5, $6, $7, $8, $9, $10,
                                       $11 * interval '1 ms', $12 * interval '1 ms', $13)";
    db.query_one(call, &fields(&task.server.trim().to_lowercase(), task, task.run_at)).map_err(explain_denial)
}

fn add_on_postgres(db: &mut Connection, tasks: &[(&str, &NewTask)], now: Timestamp) -> Result<Vec<i64>> {
    // One INSERT is several times quicker than a call for each, but cannot replace a task twice.
    let is_bulk = tasks.len() > 10 && tasks.iter().all(|(_, task)| task.key.is_none()) && may_administer(db)?;
    let statement = if is_bulk { insert_rows(db) } else { call_for_rows() };
    let (mut ids, mut rows, format) = (Vec::with_capacity(tasks.len()), Vec::new(), JsonLines::new(ROW_KEYS));
    for (place, (server, task)) in tasks.iter().enumerate() {
        let run_at = first_run(task, now)?;
        rows.push(if rows.is_empty() { b'[' } else { b',' });
        let state = first_state(task, run_at > Some(now)).name().into();
        format.write(&mut rows, fields(server, task, run_at).iter().chain([&state]))?;
        if rows.len() > STATEMENT_BYTES || place + 1 == tasks.len() {
            let array = format!("{}]", String::from_utf8_lossy(&std::mem::take(&mut rows)));
            ids.extend(db.query::<i64>(&statement, params![array]).map_err(explain_denial)?);
        }
    }
    if is_bulk {
        let servers = BTreeSet::from_iter(tasks.iter().map(|(server, _)| server));
        servers.into_iter().try_for_each(|server| store::ring(db, server))?;
    }
    Ok(ids)
}

fn insert_rows(db: &Connection) -> String {
    let into = sql(db, "INSERT INTO rowtide.live_tasks ({new columns})");
    let values = "n, a, d, b, e, c::jsonb, f, h, i, m, j, k, l, statement_timestamp(), coalesce(g, statement_timestamp())";
    format!("{into} SELECT {values} FROM {ROWS} RETURNING id")
}

fn call_for_rows() -> String {
    let arguments = "a, b, c::jsonb, d, e, f, g, h, i, j, k * interval '1 ms', l * interval '1 ms', m";
    format!("SELECT rowtide.enqueue({arguments}) FROM {ROWS}")
}

fn explain_denial(error: Error) -> Error {
    match error.kind() {
        ErrorKind::Denied => error.fix("GRANT EXECUTE ON FUNCTION rowtide.enqueue TO this role"),
        _ => error,
    }
}

fn add_on_sqlite(db: &mut Connection, tasks: &[(&str, &NewTask)], now: Timestamp) -> Result<Vec<i64>> {
    let statement = sql(
        db,
        "INSERT INTO rowtide.live_tasks AS old ({new columns})
         VALUES ($14, $1, $4, $2, $5, $3, $6, $8, coalesce($9, $8), $13, $10, $11, $12, $15, coalesce($7, $15))
         {replace waiting}",
    );
    let add = |&(server, task): &(&str, &NewTask)| {
        let run_at = first_run(task, now)?;
        let mut values = fields(server, task, run_at);
        values.extend([first_state(task, run_at > Some(now)).name().into(), now.into()]);
        db.query_one(&statement, &values)
    };
    tasks.iter().map(add).collect()
}
