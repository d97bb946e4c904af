//! Noticing a SQLite file that was overwritten with an older state of itself.
//!
//! `cp` and `.restore` keep the inode, so nothing in the file shows it. Hence a count of commits is
//! kept both in the file and beside it. The one beside it is written after the commit, so it is the
//! higher of the two only if the file has gone back in time.

use std::fs::{self, File};
use std::io::{self, Write};

use crate::{Connection, Engine, Result};

const SUFFIX: &str = "witness";

/// The database's id, and its count.
type Testimony = (String, i64);

/// Counts the open transaction. Pass the result to [`publish`] once it has committed.
pub(super) fn count(db: &mut Connection) -> Result<Testimony> {
    db.query_one("UPDATE rowtide.binding SET commits = commits + 1 RETURNING database_id, commits", &[])
}

pub(super) fn publish(db: &Connection, (id, commits): Testimony) -> io::Result<()> {
    // Truncating would make the file system flush.
    let mut file =
        File::options().create(true).write(true).truncate(false).open(db.sqlite().beside(SUFFIX))?;
    file.write_all(format!("{id}{commits:020}").as_bytes())
}

/// Call it in no transaction or in one that writes: a snapshot may be older than the witness.
pub(super) fn has_seen_more(db: &mut Connection) -> Result<bool> {
    let seen = fs::read_to_string(db.sqlite().beside(SUFFIX)).unwrap_or_default();
    let (id, commits): Testimony = db.query_one("SELECT database_id, commits FROM rowtide.binding", &[])?;
    Ok(seen.strip_prefix(&id).and_then(|count| count.parse().ok()) > Some(commits))
}

pub(super) fn remove(db: &Connection) -> Result<()> {
    if db.engine() == Engine::Postgres {
        return Ok(());
    }
    match fs::remove_file(db.sqlite().beside(SUFFIX)) {
        Err(error) if error.kind() != io::ErrorKind::NotFound => Err(error.into()),
        _ => Ok(()),
    }
}
