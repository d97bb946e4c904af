//! A SQL Server database for one test: on our own endpoint, or on a real server if one is named.

use std::process::Command;
use std::sync::atomic::{AtomicUsize, Ordering};

use rowtide_db::tds::{Client, Part, Settings};
use rowtide_model::tsql::{SqlType, SqlValue};

use crate::{Background, Database, Outcome, Relay, TdsServer};

/// An empty database. It goes when this is dropped.
pub struct SqlServer {
    /// `USER:PASSWORD`
    login: String,
    /// `HOST:PORT`
    address: String,
    database: String,
    /// With its `?`, or empty.
    options: String,
    /// Where commands run, and files go.
    scratch: Database,
    endpoint: Option<TdsServer>,
}

impl SqlServer {
    /// `sqlserver://USER:PASSWORD@HOST:PORT` with any options, of a sysadmin on a server whose Agent runs.
    pub const VARIABLE: &str = "ROWTIDE_TEST_SQLSERVER";

    /// On the real server, or else on the embedded one.
    pub fn start() -> SqlServer {
        SqlServer::start_or(Database::sqlite)
    }

    /// On the real server, or else on an endpoint over this backend.
    pub fn start_or(backend: fn() -> Database) -> SqlServer {
        match std::env::var(SqlServer::VARIABLE) {
            Ok(url) => SqlServer::real(&url),
            Err(_) => SqlServer::of(TdsServer::start(&backend())),
        }
    }

    /// Always on our endpoint.
    pub fn of(endpoint: TdsServer) -> SqlServer {
        SqlServer {
            login: format!("{}:{}", endpoint.user, TdsServer::PASSWORD),
            address: format!("127.0.0.1:{}", endpoint.port),
            database: TdsServer::DATABASE.into(),
            options: String::new(),
            scratch: endpoint.backend.clone(),
            endpoint: Some(endpoint),
        }
    }

    fn real(url: &str) -> SqlServer {
        static MADE: AtomicUsize = AtomicUsize::new(0);
        let rest = url.split_once("://").expect("the variable is a URL").1;
        let (authority, options) = rest.split_at(rest.find('?').unwrap_or(rest.len()));
        let (login, address) = authority.trim_end_matches('/').rsplit_once('@').expect("the URL has a login");
        let server = SqlServer {
            login: login.into(),
            address: address.into(),
            database: format!("rowtide_test_{}_{}", std::process::id(), MADE.fetch_add(1, Ordering::Relaxed)),
            options: options.into(),
            scratch: Database::sqlite(),
            endpoint: None,
        };
        let name = &server.database;
        server.session_in("master").sql(&format!("CREATE DATABASE {name}"));
        server.session_in("master").sql(&format!("ALTER DATABASE {name} SET ALLOW_SNAPSHOT_ISOLATION ON"));
        server
    }

    pub fn url(&self) -> String {
        format!("sqlserver://{}@{}/{}{}", self.login, self.address, self.database, self.options)
    }

    pub fn password(&self) -> &str {
        self.login.split_once(':').map_or("", |(_, password)| password)
    }

    /// A second way to the database, on which a test sees and changes every batch.
    pub fn relay(&self) -> Relay {
        Relay::start(&self.address, |address| {
            format!("sqlserver://{}@{address}/{}?encrypt=false", self.login, self.database)
        })
    }

    pub fn session(&self) -> SqlSession {
        self.session_in(&self.database)
    }

    fn session_in(&self, database: &str) -> SqlSession {
        let url = format!("{}@{}/{database}{}", self.login, self.address, self.options);
        SqlSession(Client::connect(&Settings::parse(&url).unwrap()).unwrap())
    }

    /// Runs a batch, and returns rows as `a|b` lines with NULL empty.
    #[track_caller]
    pub fn sql(&self, batch: &str) -> String {
        self.session().sql(batch)
    }

    /// For running `rowtide` with this URL as its database.
    pub fn through(&self, url: &str) -> Database {
        self.scratch.at(url)
    }

    pub fn command(&self, arguments: &[&str]) -> Command {
        self.through(&self.url()).command(arguments)
    }

    pub fn rowtide(&self, arguments: &[&str]) -> Outcome {
        self.through(&self.url()).rowtide(arguments)
    }

    pub fn spawn(&self, arguments: &[&str]) -> Background {
        self.through(&self.url()).spawn(arguments)
    }
}

impl Drop for SqlServer {
    fn drop(&mut self) {
        if self.endpoint.is_none() {
            let name = &self.database;
            let drop = format!(
                "ALTER DATABASE {name} SET SINGLE_USER WITH ROLLBACK IMMEDIATE; DROP DATABASE {name}"
            );
            // A database that stays behind fails no test.
            let _ = self.session_in("master").rows(&drop);
        }
    }
}

/// One connection.
pub struct SqlSession(Client);

impl SqlSession {
    /// The names of the last result's columns, and the rows of all results.
    pub fn rows(&mut self, batch: &str) -> rowtide_db::Result<(Vec<String>, Vec<Vec<SqlValue>>)> {
        let (mut names, mut rows) = (Vec::new(), Vec::new());
        self.0.run(batch, |part| {
            match part {
                Part::Columns(own) => names = own,
                Part::Row(row) => rows.push(row),
            }
            Ok(())
        })?;
        Ok((names, rows))
    }

    #[track_caller]
    pub fn sql(&mut self, batch: &str) -> String {
        let shown = |value: &SqlValue| {
            if value.is_null() { String::new() } else { value.display(SqlType::Float).to_string() }
        };
        let line = |row: &Vec<SqlValue>| row.iter().map(shown).collect::<Vec<_>>().join("|");
        self.rows(batch).unwrap().1.iter().map(line).collect::<Vec<_>>().join("\n")
    }
}
