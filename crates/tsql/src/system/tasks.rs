//! `EXEC rowtide.enqueue`, which adds a task as part of the session's transaction.

use std::time::Duration;

use jiff::Timestamp;
use jiff::tz::Offset;
use rowtide_db::Error;
use rowtide_model::tsql::SqlValue;
use rowtide_queue::{NewTask, Work};

use super::{Given, SystemProcedure};
use crate::error::Result;
use crate::extension::ProcedureCall;
use crate::security;

/// In the order of PostgreSQL's `rowtide.enqueue(…)`. No text has a length that would cut it short.
pub const ENQUEUE: SystemProcedure = SystemProcedure {
    name: "rowtide.enqueue",
    parameters: "@server nvarchar(max), @procedure nvarchar(max) = NULL, @args nvarchar(max) = NULL,
        @database nvarchar(max) = NULL, @program nvarchar(max) = NULL, @priority smallint = NULL,
        @run_at datetimeoffset(6) = NULL, @key nvarchar(max) = NULL, @order_key nvarchar(max) = NULL,
        @max_attempts int = NULL, @timeout float = NULL, @retry_delay float = NULL, @cron nvarchar(max) = NULL,
        @id bigint = NULL OUTPUT",
    run: enqueue,
};
const INPUTS: usize = 13;

/// A transaction changes only one database, so the current one's own queue comes before the server's.
fn enqueue(call: &mut ProcedureCall) -> Result<i32> {
    let task = task(call.given())?;
    let session = &mut *call.session;
    let has_queue = session.look_up(|db| Ok(rowtide_queue::is_installed(db)?))?;
    let database = if has_queue { session.database.clone() } else { session.server.home() };
    let id = session.within(&database, |session| {
        security::require_owner(session)?;
        session.write(|db| Ok(rowtide_queue::enqueue(db, &task)?))
    })?;
    call.arguments[INPUTS] = SqlValue::Int(id);
    Ok(0)
}

fn task(given: [SqlValue; INPUTS]) -> rowtide_db::Result<NewTask> {
    let [server, procedure, args, database, program, priority, run_at, rest @ ..] = given;
    let [key, order_key, max_attempts, timeout, retry_delay, cron] = rest;
    let text = |value: SqlValue| value.text().map(String::from);
    let task =
        NewTask::new(server.name().unwrap_or_default(), Work::either(procedure.name(), program.name())?);
    Ok(NewTask {
        args: text(args).unwrap_or(task.args),
        database: database.name().map(Into::into),
        priority: integer("@priority", &priority)?.unwrap_or(task.priority),
        run_at: time("@run_at", &run_at)?,
        key: text(key),
        order_key: text(order_key),
        max_attempts: integer("@max_attempts", &max_attempts)?.unwrap_or(task.max_attempts),
        timeout: seconds("@timeout", &timeout)?.unwrap_or(task.timeout),
        retry_delay: seconds("@retry_delay", &retry_delay)?.unwrap_or(task.retry_delay),
        cron: text(cron),
        ..task
    })
}

fn integer<T: TryFrom<i64>>(name: &str, value: &SqlValue) -> rowtide_db::Result<Option<T>> {
    value.int().map(T::try_from).transpose().map_err(|_| out_of_range(name))
}

fn seconds(name: &str, value: &SqlValue) -> rowtide_db::Result<Option<Duration>> {
    let SqlValue::Float(seconds) = *value else { return Ok(None) };
    Duration::try_from_secs_f64(seconds).map(Some).map_err(|_| out_of_range(name))
}

fn time(name: &str, value: &SqlValue) -> rowtide_db::Result<Option<Timestamp>> {
    let SqlValue::DateTimeOffset(time) = *value else { return Ok(None) };
    let time = time.utc().and_then(|utc| Offset::UTC.to_timestamp(utc).ok());
    time.map(Some).ok_or_else(|| out_of_range(name))
}

fn out_of_range(name: &str) -> Error {
    Error::invalid(format!("{name} is out of range"))
}
