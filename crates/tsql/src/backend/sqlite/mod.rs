//! Running statements on SQLite.

mod functions;
mod values;

use std::sync::Arc;
use std::time::Duration;

use rowtide_db::Connection;
use rowtide_model::tsql::{SqlType, SqlValue};
use rusqlite::config::DbConfig;
use rusqlite::ffi;
use rusqlite::limits::Limit;

pub use self::functions::call_signature;
pub use self::values::{json, value};
use super::{Canceller, Visit};
use crate::error::{ENGINE, Ends, Error, Result};

/// How SQLite says that a statement is too large for it.
const LIMITS: [&str; 4] =
    ["Recursion limit", "Expression tree is too large", "too many", "at most 64 tables"];
const LOCK_RETRY: Duration = Duration::from_millis(1);

pub(super) fn start(db: &mut Connection, canceller: &Canceller) -> Result<()> {
    wait_for_locks(db, canceller)?;
    let connection = db.sqlite_mut().raw_mut();
    // No statement of ours attaches a file, and so no mistake in one can either.
    connection.set_limit(Limit::SQLITE_LIMIT_ATTACHED, 0)?;
    connection.set_db_config(DbConfig::SQLITE_DBCONFIG_ENABLE_FKEY, true)?;
    functions::register(connection)
}

/// Has the connection wait for other programs until a cancel or the lock timeout.
pub(super) fn wait_for_locks(db: &mut Connection, canceller: &Canceller) -> Result<()> {
    let (connection, canceller) = (db.sqlite_mut().raw_mut(), canceller.clone());
    connection.busy_handler(Some(move |tries| {
        std::thread::sleep(LOCK_RETRY);
        canceller.check_wait(LOCK_RETRY * tries as u32).is_ok()
    }))?;
    Ok(())
}

fn interruptible<T>(
    db: &Connection,
    canceller: &Canceller,
    work: impl FnOnce(&rusqlite::Connection) -> Result<T>,
) -> Result<T> {
    let connection = db.sqlite().raw();
    let handle = connection.get_interrupt_handle();
    canceller.interruptible(Arc::new(move || handle.interrupt()), || work(connection))
}

pub(super) fn batch(db: &Connection, canceller: &Canceller, sql: &str) -> Result<()> {
    interruptible(db, canceller, |connection| Ok(connection.execute_batch(sql)?))
}

pub(super) fn run(
    db: &Connection,
    canceller: &Canceller,
    sql: &str,
    parameters: Vec<SqlValue>,
    types: &[SqlType],
    visit: &mut Visit,
) -> Result<u64> {
    interruptible(db, canceller, |connection| {
        let mut statement = connection.prepare_cached(sql)?;
        for (index, parameter) in (1..=statement.parameter_count()).zip(parameters) {
            statement.raw_bind_parameter(index, value(parameter))?;
        }
        let (mut rows, mut values) = (statement.raw_query(), Vec::new());
        while let Some(row) = rows.next()? {
            values.clear();
            for (index, sql_type) in types.iter().enumerate() {
                values.push(values::read(row.get_ref_unwrap(index), *sql_type)?);
            }
            if !visit(&mut values)? {
                break;
            }
        }
        Ok(connection.changes())
    })
}

impl From<rusqlite::Error> for Error {
    fn from(error: rusqlite::Error) -> Error {
        if let Some(ours) = functions::take_failure() {
            return ours;
        }
        let text = error.to_string();
        // What follows is the SQL that we made, which the user has never seen.
        let text = text.split(" in SELECT ").next().unwrap_or_default().to_owned();
        let subject = text.split_once(": ").map_or("", |(_, subject)| subject).to_owned();
        let column = subject.rsplit('.').next().unwrap_or_default();
        match error.sqlite_error().map_or(0, |error| error.extended_code.get()) {
            ffi::SQLITE_CONSTRAINT_PRIMARYKEY | ffi::SQLITE_CONSTRAINT_UNIQUE => {
                super::duplicate_key(&subject)
            }
            ffi::SQLITE_CONSTRAINT_NOTNULL => super::null_refused(column),
            ffi::SQLITE_CONSTRAINT_CHECK => super::conflict("CHECK", &subject),
            ffi::SQLITE_CONSTRAINT_FOREIGNKEY => {
                Error::new(547, "The statement conflicted with a FOREIGN KEY constraint.")
            }
            ffi::SQLITE_MISMATCH => super::null_refused("of the primary key"),
            ffi::SQLITE_BUSY_SNAPSHOT => super::update_conflict(),
            ffi::SQLITE_BUSY => Error::lock_timeout(),
            ffi::SQLITE_INTERRUPT => Error::cancelled(),
            _ if text == "integer overflow" => Error::overflow(SqlType::BigInt),
            _ if LIMITS.iter().any(|limit| text.starts_with(limit)) => Error::too_complex(),
            _ if text.starts_with("no such") => {
                Error { may_be_stale: true, ..Error::new(ENGINE, text).ends(Ends::Scope) }
            }
            _ if matches!(error, rusqlite::Error::SqlInputError { .. }) => {
                Error::new(ENGINE, text.split(" in ").next().unwrap_or_default())
            }
            _ => rowtide_db::Error::from(error).into(),
        }
    }
}
