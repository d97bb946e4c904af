//! Snapshots whose version is exact, and whose row versions never change.

use std::time::{Duration, Instant};

use rowtide_db::{Connection, Engine, Error, ErrorKind, Result};

use crate::{current_version, settings};

/// Settling that takes longer is committed first, so that the snapshot need not count all that again.
const QUICK: Duration = Duration::from_millis(25);
const ATTEMPTS: u32 = 5;

/// Opens snapshots to read changes in.
///
/// On PostgreSQL it keeps a second connection, which settles the snapshot's version and commits at
/// once. So other readers wait only for that, however long this one reads.
#[derive(Default)]
pub struct Reader {
    side: Option<Connection>,
}

impl Reader {
    /// Runs `work` on one view of the database, with that view's version. Call it outside a transaction.
    pub fn snapshot<T>(
        &mut self,
        db: &mut Connection,
        work: impl FnOnce(&mut Connection, i64) -> Result<T>,
    ) -> Result<T> {
        db.snapshot(|db| {
            let version = self.pin(db)?.ok_or_else(|| {
                Error::invalid("no table of this database is tracked").fix("run `rowtide track TABLE`")
            })?;
            work(db, version)
        })
    }

    /// Fixes the view of a transaction that has just begun (on PostgreSQL at `REPEATABLE READ`), and
    /// returns its version. `None` while tracking is off.
    pub fn pin(&mut self, db: &mut Connection) -> Result<Option<i64>> {
        if db.engine() == Engine::Sqlite {
            return current_version(db);
        }
        // After an error the connection is dropped, and its lock with it.
        let mut side = self.side.take().map_or_else(|| db.location().connect(), Ok)?;
        let can_settle =
            settings(&mut side)?.is_some() && !side.query_one::<bool>("SELECT pg_is_in_recovery()", &[])?;
        let version = if can_settle { Some(settle_and_share(&mut side, db)?) } else { current_version(db)? };
        self.side = Some(side);
        Ok(version)
    }
}

/// Settles what has been committed, with no snapshot to follow.
pub(crate) fn settle(db: &mut Connection) -> Result<()> {
    match db.engine() {
        Engine::Postgres => db.batch("SELECT rowtide.tracking_settle()"),
        Engine::Sqlite => Ok(()),
    }
}

fn settle_and_share(side: &mut Connection, db: &mut Connection) -> Result<i64> {
    for attempt in 1..=ATTEMPTS {
        let start = Instant::now();
        side.batch("BEGIN READ WRITE")?;
        let settled: (Option<String>, Option<i64>) =
            side.query_one("SELECT * FROM rowtide.tracking_settle()", &[])?;
        match settled {
            (Some(snapshot), Some(version)) if attempt > 1 || start.elapsed() < QUICK => {
                db.batch(&format!("SET TRANSACTION SNAPSHOT {}", Engine::Postgres.text(&snapshot)))?;
                side.batch("COMMIT")?;
                return Ok(version);
            }
            _ => side.batch("COMMIT")?,
        }
        // Only another session's unfinished resumption gets us this far.
        if attempt > 1 {
            std::thread::sleep(QUICK * attempt);
        }
    }
    Err(Error::new(ErrorKind::Busy, "an open transaction is resuming change tracking after a recovery")
        .fix("try again when it has ended"))
}
