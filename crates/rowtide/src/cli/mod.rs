//! The command line: one file under `commands` for each command.

mod change_printer;
mod commands;
mod logging;
mod output;

use std::process::ExitCode;

use clap::Parser;
use jiff::Timestamp;
use jiff::tz::TimeZone;
use rowtide::sqlserver::{Server, Url};
use rowtide::{Connection, Error, ErrorKind, Location, Result, Stop, tsql};
use signal_hook::consts::{SIGINT, SIGTERM};

use self::logging::LogFormat;

const DEFAULT_FOLDER: &str = "rowtide-data";

/// SQL Server's Change Data Capture, for PostgreSQL and SQLite.
#[derive(Parser)]
#[command(version, max_term_width = 100)]
pub struct Arguments {
    #[command(flatten)]
    context: Context,
    /// How to write the log, which goes to standard error
    #[arg(long, global = true, env = "ROWTIDE_LOG_FORMAT", default_value = "text", value_name = "FORMAT")]
    #[arg(ignore_case = true)]
    log_format: LogFormat,
    #[command(subcommand)]
    command: commands::Command,
}

impl Arguments {
    pub fn run(self) -> ExitCode {
        logging::start(self.log_format);
        match self.command.run(&self.context) {
            Err(error) if error.kind() != ErrorKind::OutputClosed => {
                logging::report(&error, self.log_format);
                ExitCode::FAILURE
            }
            _ => ExitCode::SUCCESS,
        }
    }
}

/// What every command may need.
#[derive(clap::Args)]
pub struct Context {
    // Kept as text, since clap would repeat a bad URL with its password.
    /// The database: a postgres:// or sqlserver:// URL, a SQLite file, or the embedded server's folder
    #[arg(long, global = true, env = "ROWTIDE_DB", hide_env_values = true, value_name = "URL|FILE")]
    db: Option<String>,
}

impl Context {
    pub fn location(&self) -> Result<Location> {
        self.location_or(None)
    }

    /// The database of the command line, or else that of a configuration file.
    pub fn location_or(&self, configured: Option<&str>) -> Result<Location> {
        let missing = || Error::invalid("no database was given").fix("add --db URL|FILE, or set ROWTIDE_DB");
        if self.sql_server_or(configured)?.is_some() {
            return Err(Error::invalid("this command does not work on a SQL Server")
                .fix("use enable, disable, track, untrack, changes, job, status, sync or verify there"));
        }
        self.db.as_deref().or(configured).ok_or_else(missing)?.parse()
    }

    /// The database, if it is in a SQL Server.
    pub fn sql_server_or(&self, configured: Option<&str>) -> Result<Option<Url>> {
        self.db.as_deref().or(configured).map_or(Ok(None), Url::detect)
    }

    pub fn connect_to_sql_server(&self) -> Result<Option<Server>> {
        self.sql_server_or(None)?.as_ref().map(Server::connect).transpose()
    }

    /// The database that keeps the syncs, and the SQL Server that they read if that is what was given.
    pub fn sync_home(&self, to: Option<&str>, state: Option<&str>) -> Result<(Connection, Option<Url>)> {
        match self.sql_server_or(None)? {
            Some(url) => Ok((rowtide::sync::home_of(to, state)?.connect()?, Some(url))),
            None => Ok((self.connect()?, None)),
        }
    }

    /// The database that holds the queue and the linked servers.
    pub fn queue(&self) -> Result<Location> {
        Ok(rowtide::queue::home(self.location()?).stateless())
    }

    /// The T-SQL server over the database or folder that was given, or else over the default folder.
    pub fn tsql_server(&self) -> Result<tsql::Server> {
        tsql::Server::open(self.location_or(Some(DEFAULT_FOLDER))?.into())
    }

    pub fn connect(&self) -> Result<Connection> {
        self.location()?.connect()
    }
}

/// A time as the user typed it. `15m` counts from the database's clock, which stamps its commits.
pub fn moment(db: &mut Connection, text: &str) -> Result<Timestamp> {
    rowtide::time::parse_moment(text, &db.now()?.to_zoned_datetime(TimeZone::system()))
}

/// A stop that Ctrl-C or SIGTERM requests. A second signal ends the process at once.
pub fn stop_on_signal() -> Result<Stop> {
    let stop = Stop::default();
    for signal in [SIGINT, SIGTERM] {
        signal_hook::flag::register_conditional_shutdown(signal, 128 + signal, stop.flag())?;
        signal_hook::flag::register(signal, stop.flag())?;
    }
    Ok(stop)
}
