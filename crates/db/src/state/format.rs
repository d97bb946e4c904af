//! Format versions of stored objects, and the migrations between them.

use super::{binding, consumers, schemas, witness};
use crate::{Connection, Engine, Error, Result, params};

/// Takes stored objects from one version to the next. Once released, it never changes.
pub type Migration = fn(&mut Connection) -> Result<()>;

/// What one part of rowtide stores. Its version is the number of its migrations.
pub struct Format {
    pub part: &'static str,
    pub migrations: &'static [Migration],
}

/// What every part builds on.
const SHARED: Format = Format { part: "shared", migrations: &[create_shared] };

/// "rowtide" in ASCII.
const INSTALL_LOCK: i64 = 0x72_6F77_7469_6465;

impl Format {
    /// Whether the part is installed. An older format is migrated, and a newer one refused.
    pub fn open(&self, db: &mut Connection) -> Result<bool> {
        let stored = stored_versions(db)?;
        let (shared, own) = (SHARED.version_in(&stored)?, self.version_in(&stored)?);
        if own > 0 && (shared < SHARED.migrations.len() || own < self.migrations.len()) {
            self.install(db)
                .map_err(|error| error.context(format!("cannot upgrade the stored {}", self.part)))?;
        }
        Ok(own > 0)
    }

    /// Creates or migrates the part's objects, all or nothing.
    pub fn install(&self, db: &mut Connection) -> Result<()> {
        db.transaction(|db| {
            let stored = lock_and_read(db)?;
            SHARED.migrate(db, &stored)?;
            self.migrate(db, &stored)
        })
    }

    /// Removes the part with `drop_objects`, if it is installed. After the last part, nothing of
    /// ours is left.
    pub fn uninstall(
        &self,
        db: &mut Connection,
        drop_objects: impl FnOnce(&mut Connection) -> Result<()>,
    ) -> Result<()> {
        db.transaction(|db| {
            lock_and_read(db)?;
            if !self.open(db)? {
                return Ok(());
            }
            drop_objects(db)?;
            db.execute("DELETE FROM rowtide.formats WHERE part = $1", params![self.part])?;
            if installed_parts(db)?.is_empty() {
                db.batch(
                    "DROP TABLE rowtide.consumers; DROP TABLE rowtide.binding; DROP TABLE rowtide.formats",
                )?;
                schemas::remove(db)?;
                witness::remove(db)?;
            }
            Ok(())
        })
    }

    fn version_in(&self, stored: &[(String, u32)]) -> Result<usize> {
        let version =
            stored.iter().find(|(part, _)| part == self.part).map_or(0, |(_, version)| *version as usize);
        if version > self.migrations.len() {
            return Err(Error::invalid(format!(
                "a newer rowtide has stored {} format {version} here, and this one knows formats up to {}",
                self.part,
                self.migrations.len()
            ))
            .fix("upgrade rowtide"));
        }
        Ok(version)
    }

    fn migrate(&self, db: &mut Connection, stored: &[(String, u32)]) -> Result<()> {
        let pending = &self.migrations[self.version_in(stored)?..];
        if pending.is_empty() {
            return Ok(());
        }
        pending.iter().try_for_each(|migration| migration(db))?;
        db.execute(
            "INSERT INTO rowtide.formats VALUES ($1, $2) ON CONFLICT (part) DO UPDATE SET version = $2",
            params![self.part, self.migrations.len() as i64],
        )
        .map(drop)
    }
}

/// The parts that have stored something here, also those that only a newer rowtide knows.
pub fn installed_parts(db: &mut Connection) -> Result<Vec<String>> {
    Ok(stored_versions(db)?.into_iter().map(|(part, _)| part).filter(|part| part != SHARED.part).collect())
}

fn lock_and_read(db: &mut Connection) -> Result<Vec<(String, u32)>> {
    if db.engine() == Engine::Postgres {
        db.execute("SELECT pg_advisory_xact_lock($1)", params![INSTALL_LOCK])?;
    }
    stored_versions(db)
}

fn stored_versions(db: &mut Connection) -> Result<Vec<(String, u32)>> {
    let exists = db.engine().pick(
        "SELECT EXISTS (SELECT FROM pg_class JOIN pg_namespace n ON n.oid = relnamespace
                        WHERE nspname = 'rowtide' AND relname = 'formats')",
        "SELECT EXISTS (SELECT 1 FROM pragma_table_xinfo('rowtide_formats'))",
    );
    if db.query_one(exists, &[])? {
        db.query("SELECT part, version FROM rowtide.formats", &[])
    } else {
        Ok(Vec::new())
    }
}

fn create_shared(db: &mut Connection) -> Result<()> {
    schemas::create(db)?;
    db.batch("CREATE TABLE rowtide.formats (part text PRIMARY KEY, version int NOT NULL)")?;
    schemas::share_table(db, "rowtide.formats", schemas::Readers::Everyone)?;
    binding::create(db)?;
    consumers::create(db)
}
