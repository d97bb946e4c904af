//! Ties stored state to the one database that it was made in.
//!
//! A copy of a database holds copies of its positions, syncs and tasks. Were they to run, staging
//! would feed production. So nothing runs where the stored fingerprint is not the database's own.

use std::os::unix::fs::MetadataExt;
use std::time::UNIX_EPOCH;

use rusqlite::TransactionState;

use super::{Readers, share_table, witness};
use crate::{Connection, Engine, Error, ErrorKind, Result, params};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Standing {
    /// The database that the state was made in, or adopted by.
    Original,
    /// A read-only replica.
    Standby,
    /// The same cluster on a new timeline: a promoted standby, or a point-in-time restore.
    Promoted,
    /// A restored dump, a copied file, or a file that was overwritten with its own backup.
    Copy,
}

/// The query behind the fingerprint. The table's own OID shows a dump that was restored over the
/// database that it came from.
pub const POSTGRES_FINGERPRINT: &str =
    "SELECT concat_ws('/', system_identifier, d.oid, 'rowtide.binding'::regclass::oid),
            CASE WHEN NOT pg_is_in_recovery() THEN left(pg_walfile_name(pg_current_wal_lsn()), 8) END
     FROM pg_control_system(), pg_database d WHERE datname = current_database()";

/// What tells this database from its copies: a lasting part, and the timeline. `None` on a standby.
fn fingerprint(db: &mut Connection) -> Result<(String, Option<String>)> {
    match db.engine() {
        Engine::Postgres => db.query_one(POSTGRES_FINGERPRINT, &[]),
        Engine::Sqlite => {
            let file = db.sqlite().path().metadata()?;
            let born =
                file.created().ok().and_then(|time| time.duration_since(UNIX_EPOCH).ok()).unwrap_or_default();
            Ok((format!("{}/{}", file.ino(), born.as_nanos()), Some(String::new())))
        }
    }
}

pub(super) fn create(db: &mut Connection) -> Result<()> {
    db.batch(
        "CREATE TABLE rowtide.binding (
             database_id text PRIMARY KEY, fingerprint text NOT NULL, timeline text NOT NULL, commits bigint NOT NULL);
         INSERT INTO rowtide.binding VALUES ('', '', '', 0)",
    )?;
    share_table(db, "rowtide.binding", Readers::Everyone)?;
    renew_database_id(db)?;
    rebind(db)
}

pub fn standing(db: &mut Connection) -> Result<Standing> {
    let stored: (String, String) = db.query_one("SELECT fingerprint, timeline FROM rowtide.binding", &[])?;
    Ok(match fingerprint(db)? {
        (_, None) => Standing::Standby,
        (fingerprint, _) if fingerprint != stored.0 => Standing::Copy,
        (_, Some(timeline)) if timeline != stored.1 => Standing::Promoted,
        _ if was_overwritten(db)? => Standing::Copy,
        _ => Standing::Original,
    })
}

fn was_overwritten(db: &mut Connection) -> Result<bool> {
    let can_tell = db.engine() == Engine::Sqlite
        && db.sqlite().raw().transaction_state(Some("main"))? != TransactionState::Read;
    Ok(can_tell && witness::has_seen_more(db)?)
}

/// Runs a SQLite transaction that gives positions out, so that the file counts as a copy if it is
/// ever overwritten with a state from before. Fails if that has happened.
pub fn witnessed<T>(db: &mut Connection, work: impl FnOnce(&mut Connection) -> Result<T>) -> Result<T> {
    let (testimony, result) = db.transaction(|db| {
        if was_overwritten(db)? {
            require_original(db)?;
        }
        Ok((witness::count(db)?, work(db)?))
    })?;
    // Another user may own the witness. One that lags behind misses some restores, and does no other harm.
    let _ = witness::publish(db, testimony);
    Ok(result)
}

/// Fails unless jobs may run here.
pub fn require_original(db: &mut Connection) -> Result<()> {
    let passive =
        |cause: &str| Error::new(ErrorKind::Passive, format!("{cause}, so rowtide runs nothing here"));
    let adopt = "run `rowtide adopt`; add --replaces-original if the original is out of service for good";
    match standing(db)? {
        Standing::Original => Ok(()),
        Standing::Standby => Err(passive("this server is a standby").fix("connect to the primary")),
        Standing::Promoted => {
            Err(passive("this server was promoted or restored to a point in time").fix(adopt))
        }
        Standing::Copy => Err(passive("this database is a restored or moved copy").fix(adopt)),
    }
}

/// What targets know this database by.
pub fn database_id(db: &mut Connection) -> Result<String> {
    db.query_one("SELECT database_id FROM rowtide.binding", &[])
}

/// Makes this database a stranger to the targets of the one that it was copied from.
pub fn renew_database_id(db: &mut Connection) -> Result<()> {
    db.batch(db.engine().pick(
        "UPDATE rowtide.binding SET database_id = replace(gen_random_uuid()::text, '-', '')",
        "UPDATE rowtide.binding SET database_id = lower(hex(randomblob(16)))",
    ))
}

/// Declares this database the original. Each part must first have voided what no longer holds.
pub fn rebind(db: &mut Connection) -> Result<()> {
    witness::remove(db)?;
    let (fingerprint, timeline) = fingerprint(db)?;
    db.execute("UPDATE rowtide.binding SET fingerprint = $1, timeline = $2", params![fingerprint, timeline])
        .map(drop)
}

/// Declares this database a copy, on evidence that the fingerprint does not show.
pub fn unbind(db: &mut Connection) -> Result<()> {
    db.batch("UPDATE rowtide.binding SET fingerprint = ''")
}
