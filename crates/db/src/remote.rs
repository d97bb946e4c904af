//! Where a linked server points.

use std::fmt;
use std::path::{Path, PathBuf};

use crate::postgres::Settings;
use crate::{Error, Location, Result, tds};

/// Another server, with the login for it. It prints without its password.
#[derive(Clone)]
pub enum Remote {
    /// A PostgreSQL database, or one SQLite file.
    Database(Location),
    /// An embedded server: one SQLite file for each database.
    Folder(PathBuf),
    /// SQL Server, or a `rowtide serve`.
    Tds(Box<tds::Settings>),
}

impl Remote {
    /// Reads a `postgres://` or `sqlserver://` URL, or a path. `PG*` variables describe this
    /// process's own database, so they do not count here, and `PGPASSWORD` goes to no other server.
    pub fn parse(text: &str) -> Result<Remote> {
        let text = text.trim();
        let variable =
            |name: &str| std::env::var(name).ok().filter(|_| ["HOME", "PGPASSFILE"].contains(&name));
        match text.split_once("://").map(|(scheme, rest)| (scheme.to_ascii_lowercase(), rest)) {
            Some((scheme, rest)) if scheme == "sqlserver" => Ok(Remote::Tds(Box::new(tds::Settings::parse(rest)?))),
            Some((scheme, rest)) if scheme == "postgres" || scheme == "postgresql" => {
                Ok(Remote::Database(Location::Postgres(Box::new(Settings::parse(rest, variable)?))))
            }
            _ => match text.parse().map_err(|error: Error| {
                error.fix("give postgres://USER@HOST/DATABASE, sqlserver://USER@HOST/DATABASE, a SQLite file or a folder")
            })? {
                Location::Sqlite(path) if path.is_dir() => Ok(Remote::Folder(std::path::absolute(path)?)),
                Location::Sqlite(path) => Ok(Remote::Database(Location::Sqlite(std::path::absolute(path)?))),
                location => Ok(Remote::Database(location)),
            },
        }
    }

    /// The same server, starting in another database. A folder has no starting point, and a file no
    /// other database: whoever opens a session there names it.
    pub fn in_database(self, database: &str) -> Remote {
        match self {
            Remote::Database(Location::Postgres(settings)) => {
                Remote::Database(Location::Postgres(Box::new(settings.with_database(database))))
            }
            Remote::Tds(mut settings) => {
                settings.database = Some(database.into());
                Remote::Tds(settings)
            }
            files => files,
        }
    }

    /// Waits no longer than `limit` for a connection.
    pub fn within(mut self, limit: std::time::Duration) -> Remote {
        match &mut self {
            Remote::Database(Location::Postgres(settings)) => settings.connect_timeout = limit,
            Remote::Tds(settings) => settings.connect_timeout = limit,
            _ => {}
        }
        self
    }

    /// The file or folder, if it is one.
    pub fn path(&self) -> Option<&Path> {
        match self {
            Remote::Database(Location::Sqlite(path)) | Remote::Folder(path) => Some(path),
            _ => None,
        }
    }

    pub(crate) fn password(&self) -> Option<&str> {
        match self {
            Remote::Database(Location::Postgres(settings)) => settings.given_password(),
            Remote::Tds(settings) => settings.password.as_deref(),
            _ => None,
        }
    }

    /// What is `None` stays as the URL has it.
    pub fn with_login(self, user: Option<&str>, password: Option<String>) -> Remote {
        match self {
            Remote::Database(Location::Postgres(settings)) => {
                Remote::Database(Location::Postgres(Box::new(settings.with_login(user, password))))
            }
            Remote::Tds(mut settings) => {
                settings.user = user.map_or(settings.user, Into::into);
                settings.password = password.or(settings.password);
                Remote::Tds(settings)
            }
            files => files,
        }
    }
}

impl fmt::Display for Remote {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Remote::Database(location) => location.fmt(f),
            Remote::Folder(folder) => folder.display().fmt(f),
            Remote::Tds(settings) => settings.fmt(f),
        }
    }
}

/// A URL that [`Remote::parse`] has accepted, without its password.
pub fn without_password(url: &str) -> String {
    let (scheme, rest) = url.trim().split_once("://").unwrap_or_default();
    let (address, query) = rest.split_once('?').unwrap_or((rest, ""));
    let address = match address.rsplit_once('@') {
        Some((login, server)) => format!("{}@{server}", login.split(':').next().unwrap_or_default()),
        None => address.into(),
    };
    let is_kept = |pair: &&str| !pair.is_empty() && !pair.starts_with("password=");
    match query.split('&').filter(is_kept).collect::<Vec<_>>().join("&") {
        query if query.is_empty() => format!("{scheme}://{address}"),
        query => format!("{scheme}://{address}?{query}"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_password_is_taken_out_wherever_it_stands() {
        for (url, password, kept) in [
            ("postgres://bo:p@s:s@localhost/db", "p@s:s", "postgres://bo@localhost/db"),
            (
                "postgres://bo@localhost?password=x&sslmode=require",
                "x",
                "postgres://bo@localhost?sslmode=require",
            ),
            (
                "SqlServer://sa:%2F@localhost:1/db?encrypt=false",
                "/",
                "SqlServer://sa@localhost:1/db?encrypt=false",
            ),
        ] {
            assert_eq!(Remote::parse(url).unwrap().password(), Some(password));
            assert_eq!(without_password(url), kept);
        }
    }
}
