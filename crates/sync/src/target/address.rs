//! What `--to` names.

use std::fmt;
use std::fs::File;
use std::io::BufWriter;
use std::str::FromStr;
use std::sync::Arc;

use rowtide_db::{Error, Location, Result, Stop, without_password};
use rowtide_model::TableName;
use rowtide_sqlserver::Url;

use super::database::Database;
use super::json_lines::JsonLines;
use super::queue::Procedure;
use super::readback::Readback;
use super::service::{self, Service};
use super::sql_server::{self, SqlServer};
use super::{Checkpoints, Nature, Target};
use crate::Job;
use crate::definition::Definition;

/// Where a target is. It prints without its password.
#[derive(Clone)]
pub struct Address {
    kind: Kind,
    /// Reaches the target again, given a password from elsewhere.
    url: String,
}

#[derive(Clone)]
enum Kind {
    Database(Location),
    SqlServer(Url),
    StandardOutput,
    Queue(Procedure),
    Service(Arc<dyn Service>),
}

impl Address {
    pub fn nature(&self) -> Nature {
        match &self.kind {
            Kind::Database(_) | Kind::SqlServer(_) => Nature::Tables,
            Kind::StandardOutput | Kind::Queue(_) => Nature::Stream,
            Kind::Service(service) => service.nature(),
        }
    }

    /// Refuses a sync that this target could not run.
    pub(crate) fn check(&self, definition: &Definition) -> Result<()> {
        match &self.kind {
            Kind::Service(service) => service.check(definition),
            _ => Ok(()),
        }
    }

    /// Opens the target. One that cannot keep its own checkpoint keeps it in the job's `state`.
    pub fn open(&self, job: &Job, stop: &Stop) -> Result<Box<dyn Target>> {
        Ok(match &self.kind {
            Kind::Database(location) => {
                create_if_missing(location)?;
                Box::new(Database::open(location)?)
            }
            Kind::SqlServer(url) => Box::new(SqlServer::open(url)?),
            Kind::Queue(procedure) => procedure.open(job)?,
            Kind::StandardOutput => {
                let output = BufWriter::with_capacity(64 * 1024, std::io::stdout());
                Box::new(JsonLines::new(output, Checkpoints::open(job.state.connect()?)?))
            }
            Kind::Service(service) => service.open(job, stop)?,
        })
    }

    /// The database, if the target is a PostgreSQL or SQLite one.
    pub fn location(&self) -> Option<&Location> {
        match &self.kind {
            Kind::Database(location) => Some(location),
            _ => None,
        }
    }

    pub(crate) fn is_database(&self) -> bool {
        matches!(self.kind, Kind::Database(_) | Kind::SqlServer(_))
    }

    /// The database, unless it is a file that has yet to be made.
    pub(crate) fn existing_database(&self) -> Result<Option<Box<dyn Target>>> {
        Ok(match &self.kind {
            Kind::Database(location) if !is_missing(location) => Some(Box::new(Database::open(location)?)),
            Kind::SqlServer(url) => Some(Box::new(SqlServer::open(url)?)),
            _ => None,
        })
    }

    pub(crate) fn readback(&self) -> Result<Box<dyn Readback>> {
        match &self.kind {
            Kind::Database(location) => Ok(Box::new(Database::open(location)?)),
            Kind::SqlServer(url) => Ok(Box::new(SqlServer::open(url)?)),
            _ => Err(Error::invalid(format!("{self} cannot be read back")).fix("verify a database")),
        }
    }

    /// Whether its times are counts of microseconds, with no seventh digit and no offset.
    pub(crate) fn has_coarse_times(&self) -> bool {
        match &self.kind {
            Kind::Database(location) => matches!(location, Location::Postgres(_)),
            Kind::Service(service) => service.has_coarse_times(),
            _ => false,
        }
    }

    /// Whether the target takes two names for one table.
    pub(crate) fn confuses(&self, a: &TableName, b: &TableName) -> bool {
        let in_server = |name| sql_server::place(name).to_string().to_lowercase();
        match &self.kind {
            Kind::Database(Location::Sqlite(_)) => a.table.eq_ignore_ascii_case(&b.table),
            Kind::SqlServer(_) => in_server(a) == in_server(b),
            Kind::Service(service) => service.name_of(a) == service.name_of(b),
            _ => a == b,
        }
    }

    /// The URL as it was given, less any password.
    pub fn url(&self) -> &str {
        &self.url
    }

    /// Whether both name one target, whoever logs in and how.
    pub(crate) fn is_same(&self, other: &Address) -> bool {
        let place = |address: &Address| address.to_string().rsplit('@').next().map(str::to_owned);
        place(self) == place(other)
    }

    /// A word to name a sync by.
    pub(crate) fn label(&self) -> String {
        match &self.kind {
            Kind::Database(location) => location.label(),
            Kind::SqlServer(url) => url.database().into(),
            Kind::StandardOutput => "stdout".into(),
            Kind::Queue(_) => "queue".into(),
            Kind::Service(service) => service.label().into(),
        }
    }
}

fn is_missing(location: &Location) -> bool {
    matches!(location, Location::Sqlite(path) if !path.exists())
}

/// Makes an empty database, if the location is a SQLite file that is not there.
pub fn create_if_missing(location: &Location) -> Result<()> {
    let (Location::Sqlite(path), true) = (location, is_missing(location)) else { return Ok(()) };
    File::options().create(true).append(true).open(path).map_err(|error| {
        Error::invalid(format!("cannot create {}: {error}", path.display()))
            .fix("name a file in a folder that exists and that you may write")
    })?;
    // Readers and the sync then never wait for each other.
    location.connect()?.batch("PRAGMA journal_mode = WAL")
}

impl FromStr for Address {
    type Err = Error;

    fn from_str(text: &str) -> Result<Address> {
        let text = text.trim();
        if text == "-" {
            return Ok(Address { kind: Kind::StandardOutput, url: text.into() });
        }
        if let Some(procedure) = Procedure::parse(text)? {
            return Ok(Address { url: procedure.to_string(), kind: Kind::Queue(procedure) });
        }
        if let Some(url) = Url::detect(text).map_err(|error| error.context("the target"))? {
            return Ok(Address { url: url.storable().into(), kind: Kind::SqlServer(url) });
        }
        if let Some((service, url)) = service::parse(text).map_err(|error| error.context("the target"))? {
            return Ok(Address { kind: Kind::Service(service), url });
        }
        let location = text.parse().map_err(|error: Error| error.context("the target"))?;
        let (location, url) = match location {
            Location::Sqlite(path) => {
                let path = std::path::absolute(path)?;
                (Location::Sqlite(path.clone()), format!("sqlite://{}", path.display()))
            }
            server => (server, without_password(text)),
        };
        Ok(Address { kind: Kind::Database(location), url })
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.kind {
            Kind::Database(location) => location.fmt(f),
            Kind::SqlServer(url) => url.fmt(f),
            Kind::StandardOutput => f.write_str("standard output"),
            Kind::Queue(procedure) => procedure.fmt(f),
            Kind::Service(service) => service.fmt(f),
        }
    }
}

impl fmt::Debug for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
