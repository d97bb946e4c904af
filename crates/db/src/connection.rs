use std::borrow::Cow;
use std::collections::HashMap;
use std::ops::ControlFlow;
use std::time::Duration;

use jiff::Timestamp;
use rowtide_model::Value;

use crate::catalog::PostgresType;
use crate::{Engine, Error, ErrorKind, FromRow, Location, Result, postgres, sqlite};

/// A statement's text. Parameters are `$1`, `$2`, … on both engines.
///
/// A string literal is prepared once, and names our own tables as on PostgreSQL: on SQLite, which
/// has no schemas, `cdc.x` and `rowtide.x` become `cdc_x` and `rowtide_x`. A built `String` may hold
/// users' names, so it is sent as it is.
#[derive(Clone, Copy)]
pub enum Sql<'a> {
    Literal(&'static str),
    Built(&'a str),
}

impl From<&'static str> for Sql<'_> {
    fn from(text: &'static str) -> Self {
        Sql::Literal(text)
    }
}

impl<'a> From<&'a String> for Sql<'a> {
    fn from(text: &'a String) -> Self {
        Sql::Built(text)
    }
}

impl<'a> Sql<'a> {
    /// The text as `engine` gets it.
    pub fn text(self, engine: Engine) -> Cow<'a, str> {
        match (self, engine) {
            (Sql::Literal(text), Engine::Sqlite) => {
                text.replace("cdc.", "cdc_").replace("rowtide.", "rowtide_").into()
            }
            (Sql::Literal(text) | Sql::Built(text), _) => text.into(),
        }
    }
}

/// An open connection to either engine.
pub struct Connection {
    session: Session,
    in_transaction: bool,
    /// By OID and modifier. No DDL changes them.
    pub(crate) built_in_types: HashMap<(u32, i32), PostgresType>,
}

enum Session {
    Postgres(Box<postgres::Session>),
    Sqlite(Box<sqlite::Session>),
}

impl From<postgres::Session> for Connection {
    fn from(session: postgres::Session) -> Connection {
        Connection::new(Session::Postgres(Box::new(session)))
    }
}

impl From<sqlite::Session> for Connection {
    fn from(session: sqlite::Session) -> Connection {
        Connection::new(Session::Sqlite(Box::new(session)))
    }
}

impl Connection {
    fn new(session: Session) -> Connection {
        Connection { session, in_transaction: false, built_in_types: HashMap::new() }
    }

    pub fn engine(&self) -> Engine {
        match self.session {
            Session::Postgres(_) => Engine::Postgres,
            Session::Sqlite(_) => Engine::Sqlite,
        }
    }

    /// Where a second connection finds the same server or file.
    pub fn location(&self) -> Location {
        match &self.session {
            Session::Postgres(session) => Location::Postgres(Box::new(session.settings().clone())),
            Session::Sqlite(session) => Location::Sqlite(session.path().to_owned()),
        }
    }

    /// # Panics
    /// On a SQLite connection.
    pub fn postgres(&mut self) -> &mut postgres::Session {
        match &mut self.session {
            Session::Postgres(session) => session,
            Session::Sqlite(_) => panic!("PostgreSQL code was given a SQLite connection"),
        }
    }

    /// # Panics
    /// On a PostgreSQL connection.
    pub fn sqlite(&self) -> &sqlite::Session {
        match &self.session {
            Session::Sqlite(session) => session,
            Session::Postgres(_) => panic!("SQLite code was given a PostgreSQL connection"),
        }
    }

    /// # Panics
    /// On a PostgreSQL connection.
    pub fn sqlite_mut(&mut self) -> &mut sqlite::Session {
        match &mut self.session {
            Session::Sqlite(session) => session,
            Session::Postgres(_) => panic!("SQLite code was given a PostgreSQL connection"),
        }
    }

    pub fn is_in_transaction(&self) -> bool {
        self.in_transaction
    }

    /// For a caller that begins and ends a transaction itself, so that [`Connection::transaction`] joins it.
    pub fn set_in_transaction(&mut self, is_open: bool) {
        self.in_transaction = is_open;
    }

    /// Runs any number of statements that take no parameters.
    pub fn batch<'a>(&mut self, sql: impl Into<Sql<'a>>) -> Result<()> {
        let text = sql.into().text(self.engine());
        match &mut self.session {
            Session::Postgres(session) => Ok(session.settled_client()?.batch_execute(&text)?),
            Session::Sqlite(session) => Ok(session.raw().execute_batch(&text)?),
        }
    }

    /// Runs one statement and returns how many rows it changed.
    pub fn execute<'a>(&mut self, sql: impl Into<Sql<'a>>, params: &[Value]) -> Result<u64> {
        match &mut self.session {
            Session::Postgres(session) => session.execute(sql.into(), params),
            Session::Sqlite(session) => session.execute(sql.into(), params),
        }
    }

    /// All rows of a small result. On PostgreSQL, columns must be booleans, integers, `float8`, text,
    /// `bytea` or `timestamptz`; users' rows are read with [`Connection::stream`].
    pub fn query<'a, T: FromRow>(&mut self, sql: impl Into<Sql<'a>>, params: &[Value]) -> Result<Vec<T>> {
        let rows = match &mut self.session {
            Session::Postgres(session) => session.query(sql.into(), params)?,
            Session::Sqlite(session) => session.query(sql.into(), params)?,
        };
        rows.into_iter().map(T::from_row).collect()
    }

    /// The first row, if there is one.
    pub fn query_opt<'a, T: FromRow>(
        &mut self,
        sql: impl Into<Sql<'a>>,
        params: &[Value],
    ) -> Result<Option<T>> {
        Ok(self.query(sql, params)?.into_iter().next())
    }

    /// The first row, which must exist.
    pub fn query_one<'a, T: FromRow>(&mut self, sql: impl Into<Sql<'a>>, params: &[Value]) -> Result<T> {
        self.query_opt(sql, params)?.ok_or_else(|| Error::failed("a row that rowtide keeps is missing"))
    }

    /// Hands the rows of a query to `visit`, in constant memory and with every type exact, until
    /// it breaks. PostgreSQL sends the remaining rows even so: bound the query too.
    pub fn stream(
        &mut self,
        query: &str,
        mut visit: impl FnMut(Vec<Value>) -> Result<ControlFlow<()>>,
    ) -> Result<()> {
        match &mut self.session {
            Session::Postgres(session) => session.stream(query, &mut visit),
            Session::Sqlite(session) => session.stream(Sql::Built(query), &[], &mut visit),
        }
    }

    /// Runs `work` in a transaction that commits if it succeeds; inside another, `work` joins that
    /// one. On SQLite it holds the write lock throughout.
    pub fn transaction<T>(&mut self, work: impl FnOnce(&mut Connection) -> Result<T>) -> Result<T> {
        self.within(self.engine().pick("BEGIN", "BEGIN IMMEDIATE"), work)
    }

    /// A [`Connection::transaction`] that takes locks which other processes need, and waits for nothing
    /// but its own statements. If this process freezes in it, PostgreSQL ends the session.
    pub fn brief_transaction<T>(&mut self, work: impl FnOnce(&mut Connection) -> Result<T>) -> Result<T> {
        let begin = "BEGIN; SET LOCAL idle_in_transaction_session_timeout = '7s'";
        self.within(self.engine().pick(begin, "BEGIN IMMEDIATE"), work)
    }

    /// Runs `work` on one unchanging view of the database, or joins the open transaction.
    pub fn snapshot<T>(&mut self, work: impl FnOnce(&mut Connection) -> Result<T>) -> Result<T> {
        self.within(self.engine().pick("BEGIN ISOLATION LEVEL REPEATABLE READ", "BEGIN"), work)
    }

    /// Runs `work` in a transaction, or in a savepoint of the open one, which outlives its failure.
    /// The inner error is `work`'s; the outer one means that the transaction is lost, or that
    /// the disk is full, which says nothing about `work`.
    pub fn attempt<T>(&mut self, work: impl FnOnce(&mut Connection) -> Result<T>) -> Result<Result<T>> {
        self.transaction(|db| {
            db.batch("SAVEPOINT attempt")?;
            let outcome = match work(db) {
                Err(error) if error.kind() == ErrorKind::Full => return Err(error),
                outcome => outcome,
            };
            db.batch(if outcome.is_ok() {
                "RELEASE attempt"
            } else {
                "ROLLBACK TO attempt; RELEASE attempt"
            })?;
            Ok(outcome)
        })
    }

    fn within<T>(
        &mut self,
        begin: &'static str,
        work: impl FnOnce(&mut Connection) -> Result<T>,
    ) -> Result<T> {
        if self.in_transaction {
            return work(self);
        }
        self.batch(begin)?;
        self.in_transaction = true;
        let outcome = work(self).and_then(|result| self.batch("COMMIT").map(|()| result));
        self.in_transaction = false;
        if outcome.is_err() {
            if let Session::Postgres(session) = &mut self.session {
                // Its failure must not stand in for the rollback.
                let _ = session.settled_client();
            }
            // This fails only if the transaction is gone already.
            let _ = self.batch("ROLLBACK");
        }
        outcome
    }

    /// The database's clock, which all processes share.
    pub fn now(&mut self) -> Result<Timestamp> {
        match self.engine() {
            Engine::Postgres => self.query_one("SELECT clock_timestamp()", &[]),
            Engine::Sqlite => Ok(Timestamp::now()),
        }
    }

    /// Wakes those who wait on `channel`, once the open transaction commits.
    pub fn wake(&mut self, channel: &'static str) -> Result<()> {
        match self.engine() {
            Engine::Postgres => self.execute("SELECT pg_notify($1, '')", &[channel.into()]).map(drop),
            // Waiters notice every commit to the file.
            Engine::Sqlite => Ok(()),
        }
    }

    /// Waits for a wake-up on `channel` since the last call. It may return early, and the first call
    /// does, so look for work after each return.
    pub fn wait(&mut self, channel: &'static str, timeout: Duration) -> Result<()> {
        self.is_woken(channel, timeout).map(drop)
    }

    /// [`Connection::wait`], which also says whether it has returned before its time.
    pub fn is_woken(&mut self, channel: &'static str, timeout: Duration) -> Result<bool> {
        match &mut self.session {
            Session::Postgres(session) => session.wait(channel, timeout),
            Session::Sqlite(session) => session.wait_for_commit(timeout),
        }
    }
}
