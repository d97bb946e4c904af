//! Procedures and functions on a PostgreSQL server.

mod convoy;
mod signature;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use postgres::error::SqlState;
use postgres::{SimpleQueryMessage, SimpleQueryRow};
use rowtide_db::{Connection, Engine, Error, ErrorKind, Location, Result};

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
    /// The statement is a query for one text of JSON.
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
        let mut found =
            self.recover(&[attempt]).map_err(|_| Error::new(ErrorKind::Unreachable, error.cause()))?;
        found.remove(&attempt.task.id).ok_or(error)
    }

    /// Ends a transaction that has failed, and returns the results of those tasks that have taken effect.
    fn recover(&mut self, attempts: &[&Attempt]) -> Result<Results> {
        self.db.batch("ROLLBACK")?;
        self.results(attempts).or_else(|error| {
            self.has_receipts = false;
            if error.kind() == ErrorKind::Unreachable { Err(error) } else { Ok(Results::new()) }
        })
    }

    /// It writes, so that its commit waits for the disk: a receipt may be from a convoy that was cut short.
    fn results(&mut self, attempts: &[&Attempt]) -> Result<Results> {
        let rows = self.run(&format!(
            "{}UPDATE rowtide_worker.receipts SET result = result WHERE {} RETURNING task, result",
            self.durably(),
            is_one_of(attempts.iter().map(|attempt| attempt.receipt()))
        ))?;
        let result =
            |row: &SimpleQueryRow| Some((row.get(0)?.parse().ok()?, row.get(1).and_then(from_stored)));
        Ok(rows.iter().filter_map(result).collect())
    }

    fn durably(&self) -> &'static str {
        if self.commits_lazily { "SET LOCAL synchronous_commit = local;" } else { "" }
    }

    fn transact(&mut self, statement: &str, returns: Returns, attempt: &Attempt) -> Result<Option<String>> {
        let work = format!("{}{}", self.durably(), with_receipt(statement, returns, attempt));
        if returns != Returns::Outputs {
            let row = self.run(&work)?.pop().filter(|_| returns == Returns::Json);
            return Ok(row.and_then(|row| from_stored(row.get(0)?)));
        }
        // A worker that freezes between the two round trips must not hold the receipt for ever.
        let rows =
            self.run(&format!("BEGIN; SET LOCAL idle_in_transaction_session_timeout = '10s'; {work}"))?;
        let result = rows.last().and_then(|row| bounded(outputs(row)));
        attempt.go_on()?;
        let stored = result.as_ref().map_or("NULL".into(), |json| Engine::Postgres.text(json));
        self.run(&format!("{}; COMMIT", store_result(&stored, attempt)))?;
        Ok(result)
    }

    fn run(&mut self, statements: &str) -> Result<Vec<SimpleQueryRow>> {
        let messages = self.db.postgres().client().simple_query(statements).map_err(|error| {
            // An error with a position in our own text is about an argument, and not from inside.
            let is_bad_value = error.code().map(SqlState::code).is_some_and(|code| code.starts_with("22"))
                && error.as_db_error().is_some_and(|sent| {
                    matches!(sent.position(), Some(postgres::error::ErrorPosition::Original(_)))
                });
            if is_bad_value { arguments::bad(Error::from(error).cause()) } else { error.into() }
        })?;
        let row = |message| if let SimpleQueryMessage::Row(row) = message { Some(row) } else { None };
        Ok(messages.into_iter().filter_map(row).collect())
    }

    /// Returns whether the database has receipts of T-SQL procedures too.
    pub fn forget(&mut self, receipts: &[Receipt]) -> Result<bool> {
        if self.has_receipts {
            self.db.batch(&format!(
                "DELETE FROM rowtide_worker.receipts WHERE {}",
                is_one_of(receipts.iter().copied())
            ))?;
        }
        self.db.query_one("SELECT to_regclass('public.task_receipts') IS NOT NULL", &[])
    }
}

/// What the tasks that have taken effect returned, by their ids.
type Results = HashMap<i64, Option<String>>;

/// The statements of a task's transaction.
fn with_receipt(statement: &str, returns: Returns, attempt: &Attempt) -> String {
    let (task, nonce) = attempt.receipt();
    let receipt = format!("INSERT INTO rowtide_worker.receipts VALUES ({task}, {nonce})");
    match returns {
        Returns::Json => {
            format!("{receipt};{} RETURNING result", store_result(&format!("({statement})"), attempt))
        }
        _ => format!("{receipt};{statement}"),
    }
}

fn store_result(value: &str, attempt: &Attempt) -> String {
    let (task, nonce) = attempt.receipt();
    format!("UPDATE rowtide_worker.receipts SET result = {value} WHERE task = {task} AND nonce = {nonce}")
}

/// An empty text stands for a result that is too large.
fn from_stored(json: &str) -> Option<String> {
    bounded(if json.is_empty() { too_large() } else { json.into() })
}

fn is_one_of(receipts: impl Iterator<Item = Receipt>) -> String {
    let pairs: Vec<_> = receipts.map(|(task, nonce)| format!("({task}, {nonce})")).collect();
    format!("(task, nonce) IN (VALUES {})", pairs.join(", "))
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
