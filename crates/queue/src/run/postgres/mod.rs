//! Procedures and functions on a PostgreSQL server.

mod signature;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use postgres::error::SqlState;
use postgres::{SimpleQueryMessage, SimpleQueryRow};
use rowtide_db::{Connection, Engine, Error, Location, Result, params};

use self::signature::Signature;
use super::{Attempt, Interrupter, Receipt, arguments, bounded, too_large};

/// How long a procedure's signature is taken on trust.
const SIGNATURE_LIFE: Duration = Duration::from_secs(2);

/// The lock keeps two workers from creating it at once, which `IF NOT EXISTS` alone does not.
const CREATE_RECEIPTS: &str = "SELECT pg_advisory_xact_lock(hashtext('rowtide'), hashtext('receipts'));
    CREATE SCHEMA IF NOT EXISTS rowtide_worker;
    CREATE TABLE IF NOT EXISTS rowtide_worker.receipts (task bigint, nonce bigint, result text, PRIMARY KEY (task, nonce))";

pub(super) enum Call {
    Native {
        statement: String,
        returns: Returns,
    },
    /// The catalog has only a stand-in for it.
    Tsql,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Returns {
    Nothing,
    /// One column of JSON.
    Json,
    /// A procedure's output parameters.
    Outputs,
}

pub(super) struct Postgres {
    db: Connection,
    interrupter: Interrupter,
    signatures: HashMap<String, (Instant, Vec<Signature>)>,
    has_receipts: bool,
    /// The role's commits do not wait for the disk, so an effect could vanish after it was reported.
    commits_lazily: bool,
}

impl Postgres {
    pub fn open(location: &Location) -> Result<Postgres> {
        let mut db = location.clone().stateless().connect().map_err(|error| match error.sql_state() {
            Some("3D000") => Error::invalid(error.cause()),
            _ => error,
        })?;
        let (has_receipts, commits_lazily) = db.query_one(
            "SELECT to_regnamespace('rowtide_worker') IS NOT NULL AND EXISTS (
                        SELECT FROM pg_class WHERE relname = 'receipts' AND relnamespace = to_regnamespace('rowtide_worker')),
                    current_setting('synchronous_commit') = 'off'",
            &[],
        )?;
        let cancel = Arc::new(db.postgres().canceller());
        // Cancelling makes a connection, which may hang.
        let interrupter = Arc::new(move || {
            let cancel = cancel.clone();
            std::thread::spawn(move || cancel());
        });
        Ok(Postgres { db, interrupter, signatures: HashMap::new(), has_receipts, commits_lazily })
    }

    pub fn bind(&mut self, procedure: &str, args: &str) -> Result<Call> {
        let arguments = arguments::parse(args)?;
        let known = self.signatures.get(procedure).filter(|(read_at, _)| read_at.elapsed() < SIGNATURE_LIFE);
        if let Some(Ok(call)) =
            known.map(|(_, signatures)| signature::bind(procedure, signatures, &arguments))
        {
            return Ok(call);
        }
        let signatures = signature::load(&mut self.db, procedure)?;
        let call = signature::bind(procedure, &signatures, &arguments)?;
        self.signatures.insert(procedure.into(), (Instant::now(), signatures));
        Ok(call)
    }

    pub fn call(&mut self, statement: &str, returns: Returns, attempt: &Attempt) -> Result<Option<String>> {
        if !self.has_receipts {
            self.db.batch(CREATE_RECEIPTS).map_err(|error| {
                error
                    .context("cannot create the table of receipts")
                    .fix("GRANT CREATE ON DATABASE … TO the server's role, for its first task")
            })?;
            self.has_receipts = true;
        }
        let error = match attempt
            .interruptibly(self.interrupter.clone(), || self.transact(statement, returns, attempt))
        {
            Ok(result) => return Ok(result),
            Err(error) => error,
        };
        // If the connection is gone, the first error says best why.
        self.db
            .batch("ROLLBACK")
            .map_err(|_| Error::new(rowtide_db::ErrorKind::Unreachable, error.cause()))?;
        let earlier = "SELECT result FROM rowtide_worker.receipts WHERE task = $1 AND nonce = $2";
        match self.db.query_opt(earlier, params![attempt.task.id, attempt.task.nonce]) {
            Ok(Some(result)) => Ok(result),
            found => {
                self.has_receipts = found.is_ok();
                Err(error)
            }
        }
    }

    /// With no result to store, the whole transaction is one round trip.
    fn transact(&mut self, statement: &str, returns: Returns, attempt: &Attempt) -> Result<Option<String>> {
        let (task, nonce) = (attempt.task.id, attempt.task.nonce);
        let durable = if self.commits_lazily { "SET LOCAL synchronous_commit = local;" } else { "" };
        let work =
            format!("{durable}INSERT INTO rowtide_worker.receipts VALUES ({task}, {nonce});{statement}");
        if returns == Returns::Nothing {
            return self.run(&work).map(|_| None);
        }
        // A worker that freezes between the two round trips must not hold the receipt for ever.
        let row =
            self.run(&format!("BEGIN; SET LOCAL idle_in_transaction_session_timeout = '10s'; {work}"))?;
        let result = row.and_then(|row| match returns {
            Returns::Outputs => bounded(outputs(&row)),
            _ => row.get(0).and_then(|json| bounded(if json.is_empty() { too_large() } else { json.into() })),
        });
        attempt.go_on()?;
        let stored = result.as_ref().map_or("NULL".into(), |json| Engine::Postgres.text(json));
        self.run(&format!("UPDATE rowtide_worker.receipts SET result = {stored} WHERE task = {task} AND nonce = {nonce}; COMMIT"))?;
        Ok(result)
    }

    /// Returns the last row.
    fn run(&mut self, statements: &str) -> Result<Option<SimpleQueryRow>> {
        let messages = self.db.postgres().client().simple_query(statements).map_err(|error| {
            // An error with a position in our own text is about an argument, and not from inside.
            let is_bad_value = error.code().map(SqlState::code).is_some_and(|code| code.starts_with("22"))
                && error.as_db_error().is_some_and(|sent| {
                    matches!(sent.position(), Some(postgres::error::ErrorPosition::Original(_)))
                });
            if is_bad_value { arguments::bad(Error::from(error).cause()) } else { error.into() }
        })?;
        Ok(messages
            .into_iter()
            .rev()
            .find_map(|message| if let SimpleQueryMessage::Row(row) = message { Some(row) } else { None }))
    }

    /// Returns whether the database has receipts of T-SQL procedures too.
    pub fn forget(&mut self, receipts: &[Receipt]) -> Result<bool> {
        if self.has_receipts {
            let pairs: Vec<_> = receipts.iter().map(|(task, nonce)| format!("({task}, {nonce})")).collect();
            self.db.batch(&format!(
                "DELETE FROM rowtide_worker.receipts WHERE (task, nonce) IN (VALUES {})",
                pairs.join(", ")
            ))?;
        }
        self.db.query_one("SELECT to_regclass('public.task_receipts') IS NOT NULL", &[])
    }
}

/// An object of the parameters' text forms.
fn outputs(row: &SimpleQueryRow) -> String {
    let fields = row
        .columns()
        .iter()
        .enumerate()
        .map(|(place, column)| (column.name().to_owned(), row.get(place).into()));
    serde_json::Value::Object(fields.collect()).to_string()
}
