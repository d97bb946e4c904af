//! What tracking keeps in the database: installing it, adopting a copy, and removing it.

use rowtide_db::sqlite::Schema;
use rowtide_db::state::binding::{self, Standing};
use rowtide_db::state::{Format, Readers, require_administrator, share_table};
use rowtide_db::{Connection, Engine, Error, ErrorKind, Result};

use crate::sqlite::witness;
use crate::{by_engine, configure, table};

pub(crate) const FORMAT: Format = Format { part: "tracking", migrations: &[create] };

fn create(db: &mut Connection) -> Result<()> {
    db.batch(
        "CREATE TABLE rowtide.tracking (
             id int PRIMARY KEY, is_on boolean NOT NULL, last_table_id int NOT NULL, auto_cleanup boolean NOT NULL,
             retention_period int NOT NULL, retention_unit int NOT NULL, max_wait_minutes int NOT NULL);
         INSERT INTO rowtide.tracking VALUES (1, false, 0, false, 0, 0, 0);
         CREATE TABLE rowtide.tracked_tables (
             id int PRIMARY KEY, schema_name text NOT NULL, table_name text NOT NULL, tracks_columns boolean NOT NULL,
             is_retired boolean NOT NULL, begin_version bigint, min_valid_version bigint, cleanup_version bigint,
             -- A change of the shape voids the history. One of the layout only calls for new triggers.
             shape text, layout text);
         CREATE TABLE rowtide.tracking_patterns (pattern text PRIMARY KEY, rule text NOT NULL)",
    )?;
    for name in ["rowtide.tracking", "rowtide.tracked_tables", "rowtide.tracking_patterns"] {
        share_table(db, name, Readers::Everyone)?;
    }
    by_engine!(create(db))
}

/// Runs `work` in a transaction in which nobody else changes what is tracked.
pub(crate) fn exclusively<T>(
    db: &mut Connection,
    work: impl FnOnce(&mut Connection) -> Result<T>,
) -> Result<T> {
    db.brief_transaction(|db| {
        require_administrator(db)?;
        match db.engine() {
            Engine::Postgres => db.batch("SELECT FROM rowtide.tracking FOR UPDATE").and_then(|()| work(db)),
            Engine::Sqlite => Schema::with_room(db, work),
        }
    })
}

/// Voids every version of a restored copy, and tracks its tables afresh. That renews the binding, so
/// call it after every other part's adoption. A promoted standby needs nothing.
pub fn adopt(db: &mut Connection) -> Result<()> {
    if !FORMAT.open(db)? || binding::standing(db)? != Standing::Copy {
        return Ok(());
    }
    exclusively(db, |db| {
        // No line of history commits once a microsecond, so none has reached this version.
        let version = db.now()?.as_microsecond();
        by_engine!(start_over(db, version))?;
        db.batch("DELETE FROM rowtide.tracked_tables WHERE is_retired")?;
        binding::rebind(db)?;
        let mut tables = Vec::new();
        for row in table::rows(db)? {
            match table::resolve(db, &row)? {
                Some(table) if !table.key.is_empty() => tables.push(table),
                _ => configure::retire(db, row.id)?,
            }
        }
        configure::attach(db, &tables)
    })
}

/// Removes the triggers, the history and everything else that tracking has made.
pub fn uninstall(db: &mut Connection) -> Result<()> {
    FORMAT.uninstall(db, |db| {
        require_administrator(db)?;
        for row in table::rows(db)? {
            by_engine!(detach(db, row.id))?;
        }
        by_engine!(remove(db))?;
        db.batch("DROP TABLE rowtide.tracking_patterns; DROP TABLE rowtide.tracked_tables; DROP TABLE rowtide.tracking")
    })
}

/// Whether this is a copy that has not been adopted. Its versions are the original's, and void.
pub(crate) fn is_copy(db: &mut Connection) -> Result<bool> {
    Ok(binding::standing(db)? == Standing::Copy
        || db.engine() == Engine::Sqlite && witness::is_contradicted(db)?)
}

pub(crate) fn void_copy() -> Error {
    let cause = "this database is a restored or moved copy, so its change tracking versions are void";
    Error::new(ErrorKind::Passive, cause).fix("run `rowtide adopt`, then reload each consumer")
}

/// Declares the database a copy if tracking has evidence of a restore that the binding does not show.
pub fn notice_restore(db: &mut Connection) -> Result<()> {
    if FORMAT.open(db)? && binding::standing(db)? == Standing::Original && is_copy(db)? {
        binding::unbind(db)?;
    }
    Ok(())
}
