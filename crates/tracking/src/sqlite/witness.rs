//! Notices a file that was overwritten with an older state of itself, as by `cp` or `.restore`.
//!
//! The file keeps its identity then, and nothing inside it can tell: its counter just goes through
//! the same versions again. So readers note, in a small file beside it, the last version that they gave
//! out and the log entry that led to it. Where that file cannot be written, nothing is noted.

use std::fs::{self, File};
use std::io::{self, Seek, Write};
use std::path::PathBuf;

use rowtide_db::{Connection, Result, params};
use serde::{Deserialize, Serialize};

use super::{counter, log_name};
use crate::table;

#[derive(Serialize, Deserialize)]
struct Witness {
    version: i64,
    last_entry: Option<Entry>,
}

#[derive(Serialize, Deserialize, PartialEq, Eq, PartialOrd, Ord)]
struct Entry {
    version: i64,
    table_id: i32,
    /// Milliseconds of the Julian period.
    at: i64,
}

const AT: &str = "CAST(round(at * 86400000) AS integer)";

/// Whether the database has lost changes that a reader once saw.
pub(crate) fn is_contradicted(db: &mut Connection) -> Result<bool> {
    let Some(witness) = read(db) else { return Ok(false) };
    // An open snapshot may simply be older than the note.
    Ok(!db.snapshot(|db| witness.holds(db))?
        && (db.sqlite().is_writing()? || !db.location().connect()?.snapshot(|db| witness.holds(db))?))
}

/// Notes the version that `db` sees, unless that may yet be rolled back.
pub(super) fn note(db: &mut Connection) -> Result<()> {
    let version = counter(db)?;
    if db.sqlite().is_writing()? || read(db).is_some_and(|known| known.version >= version) {
        return Ok(());
    }
    let mut entries = Vec::new();
    for row in table::rows(db)? {
        let last = format!(
            "SELECT version, {AT} FROM {} WHERE version <= $1 AND op IN ('I', 'U', 'D') ORDER BY version DESC LIMIT 1",
            log_name(row.id)
        );
        entries.extend(db.query_opt(&last, params![version])?.map(|(version, at)| Entry {
            version,
            table_id: row.id,
            at,
        }));
    }
    if let Err(error) = write(db, &Witness { version, last_entry: entries.into_iter().max() }) {
        tracing::debug!("cannot write {}: {error}", path(db).display());
    }
    Ok(())
}

pub(super) fn forget(db: &Connection) {
    // Mostly there is none.
    let _ = fs::remove_file(path(db));
}

impl Witness {
    fn holds(&self, db: &mut Connection) -> Result<bool> {
        if counter(db)? < self.version {
            return Ok(false);
        }
        let Some(Entry { version, table_id, at }) = self.last_entry else { return Ok(true) };
        let should_be_kept = "SELECT 1 FROM rowtide.tracked_tables WHERE id = $1 AND NOT is_retired AND min_valid_version < $2";
        if db.query_opt::<i64>(should_be_kept, params![table_id, version])?.is_none() {
            return Ok(true);
        }
        let is_kept =
            format!("SELECT EXISTS (SELECT 1 FROM {} WHERE version = $1 AND {AT} = $2)", log_name(table_id));
        db.query_one(&is_kept, params![version, at])
    }
}

fn path(db: &Connection) -> PathBuf {
    db.sqlite().beside("version")
}

fn read(db: &Connection) -> Option<Witness> {
    let file = File::open(path(db)).ok()?;
    file.lock_shared().ok()?;
    parse(&file)
}

fn parse(file: &File) -> Option<Witness> {
    serde_json::from_str(&io::read_to_string(file).ok()?).ok()
}

fn write(db: &Connection, witness: &Witness) -> io::Result<()> {
    let mut file = File::options().read(true).write(true).create(true).truncate(false).open(path(db))?;
    file.lock()?;
    if parse(&file).is_some_and(|known| known.version >= witness.version) {
        return Ok(());
    }
    // One length for all, since truncating a file makes some file systems flush it.
    file.rewind()?;
    file.write_all(format!("{:<159}\n", serde_json::json!(witness).to_string()).as_bytes())
}
