//! One process at a time does a job, and another takes over when it dies or freezes.
//!
//! On PostgreSQL a lease is an advisory lock of the session that does the work, so whoever loses
//! the lease loses that session and its open transaction too. On SQLite it is a lock on a file beside
//! the database; a frozen holder's file is replaced, so its writes still need a fence.

use std::fs::{self, File, TryLockError};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant, SystemTime};

use crate::postgres::describe_sessions;
use crate::{Connection, Engine, Error, ErrorKind, Result, params};

/// A holder that is silent for this long counts as frozen.
const SILENCE: Duration = Duration::from_secs(7);
const RENEW_EVERY: Duration = Duration::from_secs(1);

/// The right to do one job, until [`Lease::release`] or the end of the connection.
pub struct Lease {
    name: String,
    file: Option<(PathBuf, File)>,
    renewed: Instant,
}

impl Lease {
    /// Takes the lease if it is free. A frozen holder is thrown out, so a later try succeeds.
    /// `name` must be fit for a file name.
    pub fn try_acquire(db: &mut Connection, name: &str) -> Result<Option<Lease>> {
        let lease = |file| Lease { name: name.into(), file, renewed: Instant::now() };
        Ok(match db.engine() {
            Engine::Postgres => lock_session(db, name)?.then(|| lease(None)),
            Engine::Sqlite => {
                let path = db.sqlite().beside(name);
                lock_file(&path)?.map(|file| lease(Some((path, file))))
            }
        })
    }

    /// For a second PostgreSQL session that the holder works in: ends those of earlier holders. A frozen
    /// one's would keep its snapshot and its table locks, and so hold up DDL and capture.
    pub fn succeed_in(db: &mut Connection, name: &str) -> Result<()> {
        if db.engine() == Engine::Sqlite {
            return Ok(());
        }
        let name = format!("{name} at work");
        for earlier in holders(db, &name)? {
            unless_denied(db.execute("SELECT pg_terminate_backend($1)", params![earlier]))?;
        }
        db.execute("SELECT pg_advisory_lock_shared(hashtext('rowtide'), hashtext($1))", params![name])
            .map(drop)
    }

    /// Whether a live process holds the lease.
    pub fn is_held(db: &mut Connection, name: &str) -> Result<bool> {
        match db.engine() {
            Engine::Postgres => Ok(holder(db, name)?.is_some()),
            Engine::Sqlite => Ok(File::open(db.sqlite().beside(name)).is_ok_and(|file| {
                !is_stale(&file) && matches!(file.try_lock_shared(), Err(TryLockError::WouldBlock))
            })),
        }
    }

    /// Who has kept the holder waiting for a PostgreSQL lock for some seconds, if anyone.
    pub fn blocker(db: &mut Connection, name: &str) -> Result<Option<String>> {
        if db.engine() == Engine::Sqlite {
            return Ok(None);
        }
        let holder = holder(db, name)?;
        let blockers: Vec<Option<i32>> = db.query(
            "SELECT DISTINCT nullif(unnest(pg_blocking_pids(pid)), 0) FROM pg_locks
             WHERE pid = $1 AND waitstart < clock_timestamp() - interval '5 s'",
            params![holder],
        )?;
        (!blockers.is_empty()).then(|| describe_sessions(db, &blockers)).transpose()
    }

    /// Shows that the holder is alive, and fails if the lease is lost. Call it at least every few
    /// seconds; calling more often costs nothing.
    pub fn renew(&mut self, db: &mut Connection) -> Result<()> {
        if self.renewed.elapsed() < RENEW_EVERY {
            return Ok(());
        }
        self.renewed = Instant::now();
        match &self.file {
            None => db.execute("SELECT", &[]).map(drop),
            Some((path, file)) if is_at(file, path) => Ok(file.set_modified(SystemTime::now())?),
            Some(_) => {
                Err(Error::new(ErrorKind::Busy, format!("another process has taken over {}", self.name)))
            }
        }
    }

    pub fn release(self, db: &mut Connection) -> Result<()> {
        if self.file.is_none() {
            db.execute("SELECT pg_advisory_unlock(hashtext('rowtide'), hashtext($1))", params![&self.name])?;
            db.batch("SET idle_session_timeout = 0; SET idle_in_transaction_session_timeout = 0")?;
        }
        Ok(())
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        if let Some((path, file)) = &self.file
            && is_at(file, path)
        {
            // A file that stays behind is harmless.
            let _ = fs::remove_file(path);
        }
    }
}

fn lock_session(db: &mut Connection, name: &str) -> Result<bool> {
    let silence = SILENCE.as_millis() as i64;
    if db.query_one("SELECT pg_try_advisory_lock(hashtext('rowtide'), hashtext($1))", params![name])? {
        db.batch(&format!(
            "SET idle_session_timeout = {silence}; SET idle_in_transaction_session_timeout = {silence}"
        ))?;
        return Ok(true);
    }
    // The timeouts miss a holder that froze in the middle of a statement, such as a COPY.
    let holder = holder(db, name)?;
    let ended = db.execute(
        "SELECT pg_terminate_backend(pid) FROM pg_stat_activity
         WHERE pid = $1 AND wait_event_type = 'Client' AND state_change < clock_timestamp() - $2 * interval '1 ms'",
        params![holder, silence],
    );
    unless_denied(ended).map(|()| false)
}

/// Another role's session is not ours to end.
fn unless_denied(ended: Result<u64>) -> Result<()> {
    match ended {
        Err(error) if error.kind() != ErrorKind::Denied => Err(error),
        _ => Ok(()),
    }
}

fn holder(db: &mut Connection, name: &str) -> Result<Option<i32>> {
    Ok(holders(db, name)?.pop())
}

fn holders(db: &mut Connection, name: &str) -> Result<Vec<i32>> {
    db.query(
        "SELECT pid FROM pg_locks
         WHERE locktype = 'advisory' AND granted AND objsubid = 2
           AND database = (SELECT oid FROM pg_database WHERE datname = current_database())
           AND classid = hashtext('rowtide')::oid AND objid = hashtext($1)::oid",
        params![name],
    )
}

fn lock_file(path: &Path) -> Result<Option<File>> {
    let file = File::options().create(true).append(true).open(path).map_err(|error| {
        match Error::from(error).context(format!("cannot write {}", path.display())) {
            error if error.is_transient() => error,
            error => Error::new(ErrorKind::Denied, error.cause())
                .fix("run as a user who may write the database's folder"),
        }
    })?;
    match file.try_lock() {
        Ok(()) => {
            file.set_modified(SystemTime::now())?;
            Ok(is_at(&file, path).then_some(file))
        }
        Err(TryLockError::WouldBlock) => {
            if is_stale(&file) && is_at(&file, path) {
                // Another contender may have been quicker.
                let _ = fs::remove_file(path);
            }
            Ok(None)
        }
        Err(TryLockError::Error(error)) => Err(error.into()),
    }
}

fn is_stale(file: &File) -> bool {
    file.metadata()
        .and_then(|file| file.modified())
        .is_ok_and(|time| time.elapsed().is_ok_and(|age| age > SILENCE))
}

fn is_at(file: &File, path: &Path) -> bool {
    matches!((file.metadata(), path.metadata()), (Ok(open), Ok(named)) if open.ino() == named.ino())
}
