use std::fmt;
use std::path::PathBuf;
use std::str::FromStr;

use crate::postgres::Settings;
use crate::{Connection, Error, Result};

/// Where a database is: a `postgres://` URL or a SQLite file. It prints without its password.
#[derive(Clone)]
pub enum Location {
    Postgres(Box<Settings>),
    Sqlite(PathBuf),
}

impl Location {
    /// Opens a connection. A missing SQLite file is an error, not an empty database.
    pub fn connect(&self) -> Result<Connection> {
        Ok(match self {
            Location::Postgres(settings) => crate::postgres::Session::connect(settings)?.into(),
            Location::Sqlite(path) => crate::sqlite::Session::open(path)?.into(),
        })
    }

    /// A word for it: the database's name, or the file's.
    pub fn label(&self) -> String {
        match self {
            Location::Postgres(settings) => settings.database().into(),
            Location::Sqlite(path) => path.file_stem().unwrap_or_default().display().to_string(),
        }
    }

    /// The same database, for connections that leave nothing in their PostgreSQL session: no setting
    /// and no prepared statement. They work through a pooler, and have their role's own defaults.
    pub fn stateless(mut self) -> Location {
        if let Location::Postgres(settings) = &mut self {
            settings.is_stateless = true;
        }
        self
    }
}

impl FromStr for Location {
    type Err = Error;

    /// No error repeats `text`, since a mistyped URL may still hold a password.
    fn from_str(text: &str) -> Result<Location> {
        let text = text.trim();
        let not_a_database = |cause: &str| {
            Error::invalid(cause).fix("give postgres://USER@HOST:PORT/DATABASE, or the path of a SQLite file")
        };
        match text.split_once("://").map(|(scheme, rest)| (scheme.to_ascii_lowercase(), rest)) {
            Some((scheme, rest)) if scheme == "postgres" || scheme == "postgresql" => {
                Ok(Location::Postgres(Box::new(Settings::parse(rest, |name| std::env::var(name).ok())?)))
            }
            Some((scheme, path)) if scheme == "sqlite" => Ok(Location::Sqlite(path.into())),
            Some(_) => Err(not_a_database("the database URL has a scheme that rowtide does not know")),
            None if text.is_empty() => Err(not_a_database("the database name is empty")),
            None if text.contains(['@', '=']) && !std::path::Path::new(text).exists() => {
                Err(not_a_database("the database is neither a URL nor an existing file"))
            }
            None => Ok(Location::Sqlite(text.into())),
        }
    }
}

impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Location::Postgres(settings) => settings.fmt(f),
            Location::Sqlite(path) => path.display().fmt(f),
        }
    }
}

impl fmt::Debug for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
