//! One source, the targets that it feeds, and what the test's own threads have seen of it.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::sync::Mutex;
use std::sync::atomic::{AtomicI64, AtomicU16, AtomicUsize, Ordering};

use rowtide::{Connection, Location, Result};
use rowtide_db::{Engine, FromRow};
use rowtide_testkit::{rowtide, run};

pub const ACCOUNTS: i64 = 20;

/// A transfer changes two accounts and adds a row to the ledger. Notes come and go, and take the DDL.
const TABLES: &str = "
    CREATE TABLE accounts (id bigint PRIMARY KEY, balance bigint NOT NULL, moves bigint NOT NULL);
    CREATE TABLE ledger (id bigint PRIMARY KEY, payer bigint, payee bigint, amount bigint);
    CREATE TABLE notes (id bigint PRIMARY KEY, body text)";

/// Both keep each call, so that one too many shows.
const POSTGRES_PROCEDURE: &str = "
    CREATE TABLE calls (seq bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY, change text);
    CREATE PROCEDURE on_change(change jsonb) LANGUAGE sql AS 'INSERT INTO calls (change) VALUES ($1)'";
const TSQL_PROCEDURE: &str = "
    CREATE TABLE calls (seq bigint IDENTITY PRIMARY KEY, change nvarchar(max))
    GO
    CREATE PROCEDURE on_change @change nvarchar(max) AS INSERT calls (change) VALUES (@change)";

/// A database, as the test reaches it and as the service does.
pub struct Place {
    pub direct: String,
    pub wired: String,
    kept: Mutex<Option<Connection>>,
}

pub struct Bank {
    pub name: &'static str,
    pub source: Place,
    /// Fed by capture.
    pub mirror: Place,
    /// A mirror fed by Change Tracking.
    pub tracked: Place,
    pub history: Place,
    /// Where the `queue:` target's procedure runs.
    pub calls: Place,
    pub seen: Seen,
}

#[derive(Default)]
pub struct Seen {
    /// The highest ledger id that a writer has taken.
    pub last_id: AtomicI64,
    /// With this many transfers acknowledged, the writers change only notes.
    pub allowed_count: AtomicUsize,
    /// The ledger ids whose commits were acknowledged.
    pub acknowledged: Mutex<BTreeSet<i64>>,
    pub commits: AtomicUsize,
    pub failed_commits: AtomicUsize,
    pub migrations: AtomicUsize,
    /// Of each copy's TDS endpoint.
    pub ports: [AtomicU16; 2],
    /// The ledger ids that the TDS reader has got.
    pub read: Mutex<Vec<i64>>,
    pub last_read_error: Mutex<String>,
    pub audits: AtomicUsize,
    /// What a target or the TDS reader has shown, and never should have.
    pub violations: Mutex<Vec<String>>,
}

impl Place {
    pub fn new(direct: String, wired: String) -> Place {
        Place { direct, wired, kept: Mutex::default() }
    }

    pub fn connect(&self) -> Result<Connection> {
        self.direct.parse::<Location>()?.stateless().connect()
    }

    pub fn query<T: FromRow>(&self, query: &str) -> Result<Vec<T>> {
        let mut kept = self.kept.lock().unwrap();
        let mut db = kept.take().map_or_else(|| self.connect(), Ok)?;
        let rows = db.query(&query.to_owned(), &[])?;
        *kept = Some(db);
        Ok(rows)
    }

    #[track_caller]
    pub fn run(&self, statements: &str) {
        self.connect().unwrap().batch(&statements.to_owned()).unwrap();
    }

    pub fn file(&self) -> Option<PathBuf> {
        (self.engine() == Engine::Sqlite).then(|| self.direct.clone().into())
    }

    pub fn engine(&self) -> Engine {
        if self.direct.starts_with("postgres://") { Engine::Postgres } else { Engine::Sqlite }
    }

    #[track_caller]
    fn rowtide(&self, arguments: &[&str]) {
        run(rowtide().args(["--db", &self.direct]).args(arguments), "").ok();
    }
}

impl Bank {
    pub fn set_up(&self) {
        let accounts: Vec<_> = (1..=ACCOUNTS).map(|id| format!("({id}, 0, 0)")).collect();
        self.source.run(&format!("{TABLES}; INSERT INTO accounts VALUES {}", accounts.join(", ")));
        match self.calls.engine() {
            Engine::Postgres => self.calls.run(POSTGRES_PROCEDURE),
            Engine::Sqlite => self.calls.rowtide(&["sql", "-q", TSQL_PROCEDURE]),
        }
        self.source.rowtide(&["enable", "ledger", "--instance", "ledger"]);
        self.source.rowtide(&["enable", "accounts", "notes"]);
        // Short enough for cleanup to have work in a long run.
        self.source.rowtide(&["job", "set", "cleanup", "--retention", "8m"]);
        self.source.rowtide(&["track", "accounts", "ledger", "notes", "--retention", "8m"]);
        self.source.rowtide(&["server", "add", "sink", &self.calls.wired]);
    }

    /// Its part of `rowtide.toml`.
    pub fn config(&self) -> String {
        let [source, mirror, tracked, history, _] = self.places().map(|place| &place.wired);
        let tables = "tables = ['accounts', 'ledger', 'notes']";
        format!(
            "[database.{}]
             db = '{source}'
             tds.listen = '127.0.0.1:0'
             worker.sink.concurrency = 2
             sync.mirror = {{ {tables}, enable = 'cdc', to = '{mirror}' }}
             sync.tracked = {{ {tables}, enable = 'tracking', to = '{tracked}' }}
             sync.history = {{ {tables}, enable = 'cdc', to = '{history}', mode = 'history' }}
             sync.calls = {{ tables = ['accounts', 'ledger'], enable = 'cdc', to = 'queue:sink/on_change' }}
            ",
            self.name
        )
    }

    pub fn places(&self) -> [&Place; 5] {
        [&self.source, &self.mirror, &self.tracked, &self.history, &self.calls]
    }

    pub fn note_violation(&self, text: String) {
        self.seen.violations.lock().unwrap().push(format!("{}: {text}", self.name));
    }

    pub fn summary(&self) -> String {
        let Seen { commits, failed_commits, migrations, audits, .. } = &self.seen;
        let [commits, failed, migrations, audits] =
            [commits, failed_commits, migrations, audits].map(|count| count.load(Ordering::SeqCst));
        let count =
            |place: &Place, table| place.query::<i64>(&format!("SELECT count(*) FROM {table}")).unwrap()[0];
        let (transfers, calls) = (count(&self.source, "ledger"), count(&self.calls, "calls"));
        format!(
            "{}: {commits} transactions and {failed} that failed, {transfers} transfers, {calls} calls, \
             {migrations} migrations, {audits} audits",
            self.name
        )
    }
}
