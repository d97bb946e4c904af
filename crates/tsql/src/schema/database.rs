//! `CREATE DATABASE` and `DROP DATABASE`.

use rowtide_db::{Engine, quote};

use crate::error::{Error, Result};
use crate::extension::Right;
use crate::server::{SYSTEM_DATABASES, create_file, file_of};
use crate::syntax::{ObjectName, same_name};
use crate::{Session, system};

impl Session {
    fn check_database_statement(&mut self, verb: &str, name: &str) -> Result<()> {
        if self.transaction.count > 0 {
            return Err(Error::new(
                226,
                format!("{verb} DATABASE statement not allowed within multi-statement transaction."),
            ));
        }
        if self.engine() == Engine::Sqlite && self.server.folder().is_none() {
            return Err(Error::unsupported(format_args!(
                "{verb} DATABASE on a single SQLite file; give a folder as the database"
            )));
        }
        self.require(Right::AlterServer, &ObjectName { name: name.into(), ..ObjectName::default() })
    }

    pub(crate) fn create_database(&mut self, name: &str) -> Result<()> {
        self.check_database_statement("CREATE", name)?;
        self.check_name(name)?;
        if self.find_database(name)?.is_some() {
            return Err(Error::new(
                1801,
                format!("Database '{name}' already exists. Choose a different database name."),
            ));
        }
        match self.server.folder() {
            None => self.native(&format!("CREATE DATABASE {}", quote(name)))?,
            // The name becomes a file's, and must stay inside the folder on every system.
            Some(_)
                if name.starts_with(['.', ' '])
                    || !name.chars().all(|letter| letter.is_alphanumeric() || "_-$#@ .".contains(letter)) =>
            {
                return Err(Error::new(
                    5105,
                    format!("'{name}' cannot be a file's name. Use letters, digits, spaces and _ - $ # @ ."),
                ));
            }
            Some(folder) => create_file(&file_of(folder, name))?,
        }
        self.catalog_changed();
        Ok(())
    }

    pub(crate) fn drop_database(&mut self, name: &str, if_exists: bool) -> Result<()> {
        self.check_database_statement("DROP", name)?;
        let Some(database) = self.find_database(name)? else {
            return if if_exists { Ok(()) } else { Err(super::cannot_drop("database", name)) };
        };
        if database == self.server.home() || SYSTEM_DATABASES.iter().any(|system| same_name(system, name)) {
            return Err(Error::new(
                3708,
                format!("Cannot drop the database '{name}' because it is a system database."),
            ));
        }
        let in_use =
            || Error::new(3702, format!("Cannot drop database \"{name}\" because it is currently in use."));
        self.close_idle_links();
        if self.links.iter().any(|link| link.database == database)
            || database == self.database
            || self.server.is_in_use(&database)
        {
            return Err(in_use());
        }
        system::dropping_database(self, &database)?;
        self.close_idle_links();
        match self.server.folder().map(|folder| file_of(folder, &database)) {
            None => self
                .native(&format!("DROP DATABASE {}", quote(&database)))
                .map_err(|error| if error.sql.number == 1222 { in_use() } else { error })?,
            Some(file) => {
                std::fs::remove_file(&file).map_err(rowtide_db::Error::from)?;
                // These need not exist.
                ["db-wal", "db-shm", "db-rowtide-witness", "db-rowtide-version", "db-rowtide-locks"]
                    .into_iter()
                    .for_each(|extension| drop(std::fs::remove_file(file.with_extension(extension))));
            }
        }
        self.catalog_changed();
        Ok(())
    }
}
