use std::ops::ControlFlow;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use jiff::fmt::temporal::DateTimePrinter;
use jiff::tz::Offset;
use rowtide_model::Value;
use rusqlite::config::DbConfig;
use rusqlite::types::{Assign, ToSql, ValueRef};
use rusqlite::{CachedStatement, OpenFlags, TransactionState};

use super::Schema;
use crate::{Engine, Error, Result, Sql};

/// How often, and for how long, to try for a lock. SQLite's own handler backs off to 100 ms, and
/// then never gets in between the transactions of a busy writer.
const LOCK_RETRY: Duration = Duration::from_millis(1);
const LOCK_RETRIES: i32 = 10_000;

const TIME_PRINTER: DateTimePrinter = DateTimePrinter::new().separator(b' ').precision(Some(6));

/// A connection to one file.
pub struct Session {
    connection: rusqlite::Connection,
    path: PathBuf,
    seen_data_version: Option<i64>,
    last_commit_seen: Instant,
    /// The last committed schema that was read, with its version.
    pub(super) schema: Option<(i64, Arc<Schema>)>,
}

impl Session {
    pub(crate) fn open(path: &Path) -> Result<Session> {
        let unusable = |cause: &dyn std::fmt::Display| {
            Error::invalid(format!("cannot open {}: {cause}", path.display()))
                .fix("give the path of an existing SQLite file, or a postgres:// URL")
        };
        let path = path.canonicalize().map_err(|error| unusable(&error))?;
        if path.is_dir() {
            return Err(unusable(&"it is a folder"));
        }
        let flags = OpenFlags::SQLITE_OPEN_READ_WRITE | OpenFlags::SQLITE_OPEN_NO_MUTEX;
        let mut connection =
            rusqlite::Connection::open_with_flags(&path, flags).map_err(|error| unusable(&error))?;
        connection.busy_handler(Some(|tries| {
            std::thread::sleep(LOCK_RETRY);
            tries < LOCK_RETRIES
        }))?;
        super::collations::register(&mut connection)?;
        connection.set_prepared_statement_cache_capacity(256);
        // Else a quoted column that has been dropped reads as a string.
        connection.set_db_config(DbConfig::SQLITE_DBCONFIG_DQS_DML, false)?;
        // The first read is what finds out whether the file is a database.
        connection.execute_batch("SELECT 1 FROM sqlite_schema LIMIT 0; PRAGMA synchronous = FULL").map_err(
            |error| match Error::from(error) {
                busy if busy.is_transient() => busy,
                other => unusable(&other.cause()),
            },
        )?;
        Ok(Session {
            connection,
            path,
            seen_data_version: None,
            last_commit_seen: Instant::now(),
            schema: None,
        })
    }

    /// The driver's own connection, for work on rows that must not be copied.
    pub fn raw(&self) -> &rusqlite::Connection {
        &self.connection
    }

    pub fn raw_mut(&mut self) -> &mut rusqlite::Connection {
        &mut self.connection
    }

    /// Whether it holds the write lock, so that what it sees may yet be rolled back.
    pub fn is_writing(&self) -> Result<bool> {
        Ok(self.connection.transaction_state(Some("main"))? == TransactionState::Write)
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// The path of a file of ours that belongs to this database.
    pub fn beside(&self, suffix: &str) -> PathBuf {
        let mut path = self.path.as_os_str().to_owned();
        path.push(format!("-rowtide-{suffix}"));
        path.into()
    }

    fn bind(&self, sql: Sql, params: &[Value]) -> Result<CachedStatement<'_>> {
        let mut statement = self.connection.prepare_cached(&sql.text(Engine::Sqlite))?;
        for (index, value) in params.iter().enumerate() {
            // To SQLite `$2` is a name, numbered by where it first appears.
            statement.raw_bind_parameter(format!("${}", index + 1).as_str(), Param(value))?;
        }
        Ok(statement)
    }

    pub(crate) fn execute(&self, sql: Sql, params: &[Value]) -> Result<u64> {
        Ok(self.bind(sql, params)?.raw_execute()? as u64)
    }

    pub(crate) fn query(&self, sql: Sql, params: &[Value]) -> Result<Vec<Vec<Value>>> {
        let mut rows = Vec::new();
        self.stream(sql, params, &mut |row| {
            rows.push(row);
            Ok(ControlFlow::Continue(()))
        })?;
        Ok(rows)
    }

    pub(crate) fn stream(
        &self,
        sql: Sql,
        params: &[Value],
        visit: &mut dyn FnMut(Vec<Value>) -> Result<ControlFlow<()>>,
    ) -> Result<()> {
        let mut statement = self.bind(sql, params)?;
        let mut rows = statement.raw_query();
        while let Some(row) = rows.next()? {
            let values = (0..row.as_ref().column_count()).map(|index| from_sqlite(row.get_ref_unwrap(index)));
            if visit(values.collect())?.is_break() {
                break;
            }
        }
        Ok(())
    }

    /// SQLite tells no other process of a commit, so this polls: often after one, less when idle.
    pub(crate) fn wait_for_commit(&mut self, timeout: Duration) -> Result<bool> {
        let start = Instant::now();
        loop {
            let version =
                self.connection.prepare_cached("PRAGMA data_version")?.query_row([], |row| row.get(0))?;
            if self.seen_data_version.replace(version) != Some(version) {
                self.last_commit_seen = Instant::now();
                return Ok(true);
            }
            let Some(left) = timeout.checked_sub(start.elapsed()) else { return Ok(false) };
            let pause = (self.last_commit_seen.elapsed() / 20).clamp(LOCK_RETRY, Duration::from_millis(50));
            std::thread::sleep(pause.min(left));
        }
    }
}

/// A value as a statement parameter. Times are UTC text of one length, so that they sort.
pub struct Param<'a>(pub &'a Value);

impl ToSql for Param<'_> {
    fn to_sql(&self, slot: Assign) -> rusqlite::Result<()> {
        match self.0 {
            Value::Null => ValueRef::Null.to_sql(slot),
            Value::Bool(flag) => flag.to_sql(slot),
            Value::Int(number) => number.to_sql(slot),
            Value::Float(number) => number.to_sql(slot),
            Value::Number(text) | Value::Text(text) => text.to_sql(slot),
            Value::Bytes(bytes) => bytes.to_sql(slot),
            Value::Time(time) => {
                TIME_PRINTER.datetime_to_string(&Offset::UTC.to_datetime(*time)).to_sql(slot)
            }
        }
    }
}

/// Text that is not UTF-8, which SQLite lets in, comes back as its bytes.
pub fn from_sqlite(value: ValueRef) -> Value {
    match value {
        ValueRef::Null => Value::Null,
        ValueRef::Integer(number) => Value::Int(number),
        ValueRef::Real(number) => Value::Float(number),
        ValueRef::Text(bytes) => str::from_utf8(bytes).map_or_else(|_| bytes.into(), Value::from),
        ValueRef::Blob(bytes) => bytes.into(),
    }
}
