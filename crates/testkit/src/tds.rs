//! A running `rowtide serve`, and the SQL Server clients that `scripts/install-tds-clients` provides.

use std::path::PathBuf;
use std::process::Command;

use rowtide_db::Engine;

use crate::{Background, Database, Outcome, run, tool, wait_until};

/// A TDS endpoint on a free loopback port, with an empty database named [`TdsServer::DATABASE`].
pub struct TdsServer {
    pub process: Background,
    pub port: u16,
    /// An administrator, whose password is [`TdsServer::PASSWORD`].
    pub user: &'static str,
    /// What it serves: the PostgreSQL server, or the embedded server's folder.
    pub backend: Database,
}

impl TdsServer {
    pub const DATABASE: &str = "shop";
    pub const PASSWORD: &str = "Tide-pässword-1";

    pub fn start(database: &Database) -> TdsServer {
        TdsServer::start_with(database, &[])
    }

    /// With more options for `serve`.
    pub fn start_with(database: &Database, options: &[&str]) -> TdsServer {
        let backend = database.as_tsql_server();
        if database.engine() == Engine::Postgres {
            TdsServer::add_administrator(database);
        }
        backend.rowtide(&["sql", "-q", &format!("CREATE DATABASE {}", TdsServer::DATABASE)]).ok();
        TdsServer::serve(backend, options)
    }

    /// Gives a PostgreSQL server the role `app`, which logs in with [`TdsServer::PASSWORD`].
    pub fn add_administrator(database: &Database) {
        let rules = "host all app 127.0.0.1/32 scram-sha-256\nhost all all 127.0.0.1/32 trust
            host replication all 127.0.0.1/32 trust\n";
        database.server().write_file("pg_hba.conf", rules);
        database.sql("SELECT pg_reload_conf()");
        database.sql(&format!("CREATE ROLE app LOGIN SUPERUSER PASSWORD '{}'", TdsServer::PASSWORD));
        if crate::database::is_limited() {
            // The role that installs rowtide owns its objects, and only its members run the jobs.
            database.sql("GRANT app TO plain");
        }
    }

    /// Serves a backend that an earlier server has prepared.
    pub fn serve(backend: Database, options: &[&str]) -> TdsServer {
        let mut command = backend.command(&["serve", "--tds", "127.0.0.1:0"]);
        TdsServer::of(
            Background::start(command.args(options).env("ROWTIDE_SA_PASSWORD", TdsServer::PASSWORD)),
            backend,
        )
    }

    /// Waits for a started `rowtide serve` to listen.
    pub fn of(mut process: Background, backend: Database) -> TdsServer {
        let mut port = None;
        wait_until("the server listens", || {
            assert!(process.is_running(), "the server has ended");
            let said = process.stdout();
            port = said
                .split_once("TDS on 127.0.0.1:")
                .and_then(|(_, rest)| rest.split_once('\n')?.0.parse().ok());
            port.is_some()
        });
        TdsServer { process, port: port.unwrap(), user: backend.engine().pick("app", "sa"), backend }
    }

    /// Microsoft's `sqlcmd`, logged in.
    pub fn sqlcmd_command(&self) -> Command {
        let mut command = self.client("conda/bin/sqlcmd");
        command.args(["-S", &format!("127.0.0.1,{}", self.port), "-U", self.user, "-d", TdsServer::DATABASE]);
        command.env("SQLCMDPASSWORD", TdsServer::PASSWORD);
        command
    }

    /// Runs a script through `sqlcmd`, which prints rows as `a|b` lines and stops at an error.
    pub fn sqlcmd(&self, script: &str) -> Outcome {
        let options = ["-b", "-r", "0", "-h", "-1", "-W", "-s", "|", "-i", "/dev/stdin"];
        run(self.sqlcmd_command().args(options), &format!("SET NOCOUNT ON\nGO\n{script}\nGO\n"))
    }

    /// An installed program, with the login in the variables `TDS_PORT`, `TDS_USER` and so on.
    pub fn client(&self, program: &str) -> Command {
        let mut command = Command::new(tds_tool(program));
        self.describe_to(&mut command);
        command
    }

    pub fn describe_to<'a>(&self, command: &'a mut Command) -> &'a mut Command {
        command
            .env("HOME", self.backend.folder())
            .env("TDS_PORT", self.port.to_string())
            .env("TDS_USER", self.user)
            .env("TDS_PASSWORD", TdsServer::PASSWORD)
            .env("TDS_DATABASE", TdsServer::DATABASE)
    }
}

impl Database {
    /// What has several databases, as T-SQL expects: this PostgreSQL server, or a folder of SQLite files.
    pub fn as_tsql_server(&self) -> Database {
        match self.engine() {
            Engine::Postgres => self.clone(),
            Engine::Sqlite => self.at(self.folder().join("data").to_str().unwrap()),
        }
    }
}

/// A path under `target/tools/tds`.
pub fn tds_tool(name: &str) -> PathBuf {
    tool(&format!("tds/{name}"))
}
