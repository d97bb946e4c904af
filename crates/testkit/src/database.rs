//! One database of either engine, with its own command-line client.

use std::io::{BufRead, BufReader, Write};
use std::path::Path;
use std::process::{Child, ChildStdout, Command, Stdio};
use std::sync::Arc;

use rowtide_db::{Connection, Engine, Location};
use tempfile::TempDir;

use crate::{Background, Outcome, Postgres, rowtide, run};

/// A database, as one user reaches it. Its server or file goes with the last clone.
#[derive(Clone)]
pub struct Database {
    url: String,
    server: Option<Arc<Postgres>>,
    folder: Arc<TempDir>,
}

impl Database {
    /// An empty database on a server of its own.
    pub fn postgres() -> Database {
        Database::on(Postgres::start(&[]))
    }

    /// The database `postgres` of this server.
    pub fn on(server: Postgres) -> Database {
        let database = Database {
            url: server.url("postgres"),
            server: Some(Arc::new(server)),
            folder: TempDir::new().unwrap().into(),
        };
        if is_limited() && database.sql("SELECT to_regrole('plain')").is_empty() {
            // It owns what postgres owns. No role inherits being a superuser.
            database.sql("CREATE ROLE plain LOGIN REPLICATION CREATEDB CREATEROLE IN ROLE postgres");
        }
        database
    }

    /// An empty file in WAL mode.
    pub fn sqlite() -> Database {
        let folder = TempDir::new().unwrap();
        let url = folder.path().join("test.db").to_str().unwrap().to_owned();
        let database = Database { url, server: None, folder: folder.into() };
        database.sql("PRAGMA journal_mode = WAL");
        database
    }

    /// A new, empty database on the same server, or a new file.
    pub fn sibling(&self, name: &str) -> Database {
        let Some(server) = &self.server else { return Database::sqlite() };
        self.sql(&format!("CREATE DATABASE {name}"));
        self.at(server.url(name))
    }

    /// The same server or folder through another URL or path.
    pub fn at(&self, url: impl Into<String>) -> Database {
        Database { url: url.into(), ..self.clone() }
    }

    /// The same PostgreSQL database as another role, given as `name` or `name:password`.
    pub fn as_role(&self, login: &str) -> Database {
        self.at(format!("postgres://{login}@{}", self.url.rsplit_once('@').unwrap().1))
    }

    /// What `--db` takes.
    pub fn url(&self) -> &str {
        &self.url
    }

    pub fn engine(&self) -> Engine {
        if self.server.is_some() { Engine::Postgres } else { Engine::Sqlite }
    }

    pub fn server(&self) -> &Postgres {
        self.server.as_ref().expect("this is a PostgreSQL database")
    }

    /// A place for the test's own files.
    pub fn folder(&self) -> &Path {
        self.folder.path()
    }

    /// A connection of rowtide's own.
    pub fn connect(&self) -> Connection {
        self.url_for_rowtide().parse::<Location>().unwrap().connect().unwrap()
    }

    /// Runs statements through `psql` or `sqlite3`, and returns rows as `a|b` lines with NULL empty.
    #[track_caller]
    pub fn sql(&self, script: &str) -> String {
        self.try_sql(script).ok()
    }

    pub fn try_sql(&self, script: &str) -> Outcome {
        run(&mut self.client_command(), script)
    }

    /// A client that stays connected, for transactions that must stay open.
    pub fn client(&self) -> Client {
        let mut child = self.client_command().stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        Client { output: BufReader::new(child.stdout.take().unwrap()), child }
    }

    /// The `rowtide` binary, pointed at this database.
    pub fn command(&self, arguments: &[&str]) -> Command {
        let mut command = rowtide();
        command.env("ROWTIDE_DB", self.url_for_rowtide()).args(arguments).current_dir(self.folder());
        command
    }

    pub fn rowtide(&self, arguments: &[&str]) -> Outcome {
        run(&mut self.command(arguments), "")
    }

    /// Runs `rowtide changes` with these arguments, and returns each change as `operation|value|…`.
    /// No value may hold a comma, a quote or a line end.
    #[track_caller]
    pub fn changes(&self, arguments: &[&str]) -> Vec<String> {
        let csv = self.rowtide(&[&["changes", "--format", "csv-raw"], arguments].concat()).ok();
        let mut rows = csv.lines().map(|line| line.split(','));
        let is_shown: Vec<_> = rows
            .next()
            .into_iter()
            .flatten()
            .map(|name| name == "__$operation" || !name.starts_with("__$"))
            .collect();
        let shown = |row: std::str::Split<char>| {
            row.zip(&is_shown)
                .filter(|(_, is_shown)| **is_shown)
                .map(|(value, _)| value)
                .collect::<Vec<_>>()
                .join("|")
        };
        rows.map(shown).collect()
    }

    /// Sends `STOP`, though never in the middle of a write to SQLite, which would keep everyone else out.
    pub fn freeze(&self, program: &Background) {
        let mut writer = self.client();
        writer.sql(self.engine().pick("BEGIN", "BEGIN IMMEDIATE"));
        program.signal("STOP");
    }

    pub fn spawn(&self, arguments: &[&str]) -> Background {
        Background::start(&mut self.command(arguments))
    }

    fn url_for_rowtide(&self) -> String {
        if is_limited() { self.url.replace("//postgres@", "//plain@") } else { self.url.clone() }
    }

    fn client_command(&self) -> Command {
        let mut command =
            if self.server.is_some() { Postgres::program("psql") } else { Command::new("sqlite3") };
        match self.engine() {
            Engine::Postgres => {
                command.args(["-XAtq", "--set=ON_ERROR_STOP=1"]).env("PGCLIENTENCODING", "UTF8")
            }
            Engine::Sqlite => {
                command.args(["-batch", "-bail", "-init", "/dev/null", "-cmd", ".timeout 30000"])
            }
        };
        command.arg(&self.url);
        command
    }
}

/// With `ROWTIDE_TEST_NO_SUPERUSER` set, rowtide logs in as a plain role. The tests' own clients do not.
pub(crate) fn is_limited() -> bool {
    std::env::var_os("ROWTIDE_TEST_NO_SUPERUSER").is_some()
}

/// An open `psql` or `sqlite3`. Dropping it ends its transaction.
pub struct Client {
    child: Child,
    output: BufReader<ChildStdout>,
}

impl Client {
    /// Runs statements and waits for their rows.
    #[track_caller]
    pub fn sql(&mut self, script: &str) -> String {
        const END: &str = "end of the script\n";
        writeln!(self.child.stdin.as_mut().unwrap(), "{script};\nSELECT '{}';", END.trim()).unwrap();
        let mut rows = String::new();
        while !rows.ends_with(END) {
            assert!(self.output.read_line(&mut rows).unwrap() > 0, "the client failed on: {script}");
        }
        rows.trim_end_matches(END).trim_end().to_owned()
    }
}

impl Drop for Client {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
