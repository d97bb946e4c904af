//! A session's connection to one database, and its transaction there.
//!
//! The engine's transaction starts as late as it can: at the first write, or at the first read that
//! needs a snapshot. A client that idles in an open transaction, as JDBC's do, so holds nothing.

mod cancel;
mod file;
mod group;
mod postgres;
mod sqlite;

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use rowtide_db::{Connection, Engine, Location};
use rowtide_model::tsql::{Isolation, SqlType, SqlValue};

pub use self::cancel::{Canceller, Interrupt};
pub use self::file::SharedFile;
pub use self::postgres::{PERSISTENT_COLLATION, text as postgres_text};
pub use self::sqlite::{call_signature, value as sqlite_value};
use crate::Server;
use crate::catalog::Object;
use crate::error::{Error, Result};
use crate::extension::Rows;
use crate::system::TransactionHooks;

/// What a statement is about to do with a connection.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Intent {
    Catalog,
    Read,
    /// A write to a table variable, which is no part of the transaction.
    Scratch,
    /// A write to a `#table`.
    Temporary,
    /// A read that keeps others from writing.
    Lock,
    /// A write by just one statement of the engine's.
    WriteOnce,
    Write,
}

/// The engine's transaction.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Native {
    None,
    /// It has read, and holds nothing that others wait for.
    Reading,
    Writing,
}

/// Takes each row, and says whether it wants more.
pub type Visit<'a> = dyn FnMut(&mut Vec<SqlValue>) -> Result<bool> + 'a;

pub struct Link {
    pub database: Arc<str>,
    db: Connection,
    /// By schema and name, as statements spell them.
    pub objects: HashMap<(String, String), Object>,
    /// Each remembered object's id, and its [`crate::catalog::stamp`].
    pub stamps: Vec<(i32, i64)>,
    pub stamps_checked: Instant,
    pub native: Native,
    /// The level of the engine's transaction, if that reads one snapshot.
    pub snapshot: Option<Isolation>,
    /// How many savepoints the session had when the engine's transaction began.
    pub earlier_savepoints: usize,
    /// The engine's transaction ends with the running statement.
    pub is_for_statement: bool,
    /// The transaction has changed a table that is not temporary.
    pub has_changes: bool,
    guard: Guard,
    hooks: TransactionHooks,
    canceller: Canceller,
    postgres: postgres::State,
    file: Option<Arc<SharedFile>>,
}

/// The savepoint that lets a statement fail without its transaction.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Guard {
    Absent,
    Set,
    /// Its statement is over. Releasing it waits for the next round trip.
    Spent,
}

/// No lock of ours guards data that a panic could leave half changed.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Link {
    pub fn open(
        server: &Server,
        database: Arc<str>,
        location: &Location,
        canceller: &Canceller,
    ) -> Result<Link> {
        let mut db = location.connect()?;
        let (postgres, file) = match location {
            Location::Postgres(_) => (postgres::State::start(&mut db)?, None),
            Location::Sqlite(_) => {
                sqlite::start(&mut db, canceller)?;
                crate::system::start(&mut db)?;
                (postgres::State::default(), Some(server.shared_file(&database)))
            }
        };
        Ok(Link {
            database,
            db,
            objects: HashMap::new(),
            stamps: Vec::new(),
            stamps_checked: Instant::now(),
            native: Native::None,
            snapshot: None,
            earlier_savepoints: 0,
            is_for_statement: false,
            has_changes: false,
            guard: Guard::Absent,
            hooks: TransactionHooks::default(),
            canceller: canceller.clone(),
            postgres,
            file,
        })
    }

    pub fn connection(&mut self) -> &mut Connection {
        &mut self.db
    }

    pub fn hooks(&mut self) -> (&TransactionHooks, &mut Connection) {
        (&self.hooks, &mut self.db)
    }

    pub fn file(&self) -> Option<&SharedFile> {
        self.file.as_deref()
    }

    /// Users' triggers need the role's search path, and rowtide's own code needs to be safe from it.
    pub fn with_own_search_path<T>(&mut self, work: impl FnOnce(&mut Connection) -> Result<T>) -> Result<T> {
        if self.db.engine() == Engine::Sqlite {
            return work(&mut self.db);
        }
        self.db.batch("SET search_path = pg_catalog, pg_temp")?;
        let outcome = work(&mut self.db);
        // This fails in a transaction that has failed, whose rollback then restores the path.
        let restored = self.db.batch(&self.postgres.set_search_path);
        outcome.and_then(|result| Ok(restored.map(|()| result)?))
    }

    pub fn set_lock_timeout(&mut self, timeout: Option<Duration>) -> Result<()> {
        match self.db.engine() {
            Engine::Postgres => self.postgres.set_lock_timeout(&mut self.db, timeout),
            Engine::Sqlite => {
                self.canceller.set_lock_timeout(timeout);
                Ok(())
            }
        }
    }

    /// Runs one statement, and returns how many rows it changed.
    pub fn run(
        &mut self,
        sql: &str,
        parameters: Vec<SqlValue>,
        types: &[SqlType],
        visit: &mut Visit,
    ) -> Result<u64> {
        match self.db.engine() {
            Engine::Postgres => {
                self.postgres.run(&mut self.db, &self.canceller, sql, &parameters, types, visit)
            }
            Engine::Sqlite => sqlite::run(&self.db, &self.canceller, sql, parameters, types, visit),
        }
    }

    /// Runs statements that have no parameters and are not run again.
    pub fn batch(&mut self, sql: &str) -> Result<()> {
        match self.db.engine() {
            Engine::Postgres => self.postgres.batch(&mut self.db, &self.canceller, sql),
            Engine::Sqlite => sqlite::batch(&self.db, &self.canceller, sql),
        }
    }

    /// Runs a statement that controls the transaction. It cannot be cancelled.
    fn control(&mut self, sql: &str) -> Result<()> {
        let release = if std::mem::replace(&mut self.guard, Guard::Absent) == Guard::Spent {
            "RELEASE statement; "
        } else {
            ""
        };
        match self.db.engine() {
            Engine::Postgres => Ok(self.db.postgres().client().batch_execute(&format!("{release}{sql}"))?),
            Engine::Sqlite => Ok(self.db.sqlite().raw().prepare_cached(sql)?.raw_execute().map(drop)?),
        }
    }

    pub fn begin(&mut self, native: Native, snapshot: Option<Isolation>) -> Result<()> {
        snapshot.map_or(Ok(()), |level| self.hooks.snapshot_due(&mut self.db, level))?;
        if self.file.is_some() && native == Native::Writing {
            self.take_write_lock("BEGIN IMMEDIATE")?;
        } else {
            self.control(match snapshot.filter(|_| self.file.is_none()) {
                Some(Isolation::Serializable) => "BEGIN ISOLATION LEVEL SERIALIZABLE",
                Some(_) => "BEGIN ISOLATION LEVEL REPEATABLE READ",
                None => "BEGIN",
            })?;
        }
        (self.native, self.snapshot) = (native, snapshot);
        self.db.set_in_transaction(true);
        if self.file.is_some() && native == Native::Writing {
            self.hooks.write_begun(&mut self.db)?;
        }
        if snapshot.is_some() { self.hooks.snapshot_begun(&mut self.db) } else { Ok(()) }
    }

    /// Lets a transaction that has read go on to write. On SQLite that fails if anyone has written since.
    pub fn upgrade(&mut self) -> Result<()> {
        if self.file.is_none() {
            self.native = Native::Writing;
            return Ok(());
        }
        let guard = self.guard;
        // This statement writes nothing, but takes the lock.
        let locked = self.take_write_lock("PRAGMA main.incremental_vacuum(1)");
        self.guard = guard;
        locked?;
        self.native = Native::Writing;
        self.hooks.write_begun(&mut self.db)
    }

    fn take_write_lock(&mut self, sql: &str) -> Result<()> {
        let file = self.file.clone().expect("only SQLite has a write lock");
        file.acquire(&self.canceller)?;
        file.commit_group();
        self.control(sql).inspect_err(|_| file.release()).map_err(|error| self.canceller.explain(error))
    }

    /// Ends the engine's transaction, if there is one. A commit that fails is rolled back.
    pub fn end(&mut self, commits: bool) -> Result<()> {
        if self.native == Native::None {
            return Ok(());
        }
        let holds_file = self.file.clone().filter(|_| self.native == Native::Writing);
        self.guard = Guard::Absent;
        let mut outcome = Ok(());
        if commits {
            outcome = if holds_file.is_some() { self.hooks.committing(&mut self.db) } else { Ok(()) }
                .and_then(|()| self.control("COMMIT"));
        }
        if !commits || outcome.is_err() {
            // This fails only if the transaction is gone already.
            let _ = self.control("ROLLBACK");
            self.postgres.rolled_back();
        }
        self.postgres.settle();
        self.db.set_in_transaction(false);
        (self.native, self.snapshot, self.has_changes, self.is_for_statement) =
            (Native::None, None, false, false);
        holds_file.iter().for_each(|file| file.release());
        outcome
    }

    /// Ends a transaction that has only read. False if it has written.
    pub fn leave_snapshot(&mut self) -> Result<bool> {
        if self.native == Native::Writing { Ok(false) } else { self.end(true).map(|()| true) }
    }

    pub fn save(&mut self, index: usize) -> Result<()> {
        if self.native == Native::None { Ok(()) } else { self.control(&format!("SAVEPOINT p{index}")) }
    }

    /// Rolls back to the session's savepoint at `index`. What began after it ends, and frees its locks.
    pub fn restore(&mut self, index: usize) -> Result<()> {
        if self.native == Native::None || index < self.earlier_savepoints {
            return self.end(false);
        }
        self.postgres.rolled_back();
        self.control(&format!("ROLLBACK TO p{index}"))
    }

    pub fn guard_statement(&mut self) -> Result<()> {
        if self.guard != Guard::Set {
            self.control("SAVEPOINT statement")?;
            self.guard = Guard::Set;
        }
        Ok(())
    }

    /// Keeps or undoes what the running statement has done. An error means that the transaction is lost.
    pub fn end_statement(&mut self, keeps: bool) -> Result<()> {
        if self.is_for_statement {
            return self.end(keeps);
        }
        if self.native != Native::None && self.file.is_some() && self.db.sqlite().raw().is_autocommit() {
            return Err(Error::new(crate::error::ENGINE, "SQLite has rolled the transaction back."));
        }
        if self.guard != Guard::Set {
            return Ok(());
        }
        if !keeps {
            self.postgres.rolled_back();
            self.control("ROLLBACK TO statement")?;
        }
        self.guard = Guard::Spent;
        if self.file.is_some() { self.control("RELEASE statement") } else { Ok(()) }
    }

    pub fn forget_catalog(&mut self) {
        self.objects.clear();
        self.stamps.clear();
        self.postgres.forget_statements();
    }
}

impl Drop for Link {
    fn drop(&mut self) {
        let _ = self.end(false);
    }
}

/// Rows as one parameter: a JSON array with an array for each.
pub fn rows_as_json(engine: Engine, rows: Rows) -> Result<SqlValue> {
    let cell = |value: SqlValue| match engine {
        Engine::Postgres => Ok(postgres_text(&value)?.into()),
        Engine::Sqlite => Ok(sqlite::json(value)),
    };
    let rows = rows
        .into_iter()
        .map(|row| row.into_iter().map(cell).collect())
        .collect::<Result<Vec<Vec<serde_json::Value>>>>()?;
    Ok(serde_json::to_string(&rows).expect("these are plain values").into())
}

/// For a stored value that its column's SQL Server type cannot hold.
fn unfit(value: impl std::fmt::Display, sql_type: SqlType) -> Error {
    let value: String = value.to_string().chars().take(60).collect();
    Error::new(8114, format!("The stored value {value} is no valid {sql_type}."))
}

fn duplicate_key(key: &str) -> Error {
    let message = format!("Violation of UNIQUE KEY constraint '{key}'. Cannot insert duplicate key.");
    Error { key: Some(key.into()), ..Error::new(2627, message).severity(14) }
}

pub fn null_refused(column: &str) -> Error {
    Error::new(
        515,
        format!("Cannot insert the value NULL into column '{column}'; column does not allow nulls."),
    )
    .state(2)
}

fn conflict(kind: &str, name: &str) -> Error {
    Error::new(547, format!("The statement conflicted with the {kind} constraint \"{name}\".")).state(0)
}

fn update_conflict() -> Error {
    Error::new(
        3960,
        "The transaction was aborted due to an update conflict with another \
        transaction. Retry the transaction.",
    )
    .rolling_back()
}

fn several_values() -> Error {
    Error::new(
        512,
        "Subquery returned more than 1 value. This is not permitted when the \
         subquery is used as an expression.",
    )
}
