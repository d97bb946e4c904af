//! Counting each table's rows after DDL.
//!
//! A unique index that came and went again between two scans leaves no trace but in the number of
//! rows. Counting can take long, so it is done in a snapshot, and not under the write lock.

use rowtide_db::{Connection, Result, params};
use rowtide_model::Lsn;

use super::log;
use crate::storage::gaps;
use crate::{Instance, read};

const CAUSE: &str =
    "rows came or went unseen, by a unique index that is gone again or with triggers turned off";

/// The row counts at one place in the log.
pub(super) struct Census {
    since: Lsn,
    counts: Vec<(Instance, i64)>,
}

impl Census {
    /// The request is stored, so that it outlives this process.
    pub fn request(db: &mut Connection) -> Result<()> {
        let since = read::stored_max_lsn(db)?;
        db.execute("UPDATE rowtide.log_state SET census_since = coalesce(census_since, $1)", params![since])
            .map(drop)
    }

    pub fn is_due(db: &mut Connection) -> Result<bool> {
        Ok(since(db)?.is_some())
    }

    /// Counts, if that is due. Call it in the snapshot that found the log's end.
    pub fn take<'a>(db: &mut Connection, all: impl Iterator<Item = &'a Instance>) -> Result<Option<Census>> {
        let Some(since) = since(db)? else { return Ok(None) };
        let count = |instance: &Instance| Ok((instance.clone(), log::count_rows(db, instance)?));
        let counts = all.filter(|instance| instance.is_attached).map(count).collect::<Result<_>>()?;
        Ok(Some(Census { since, counts }))
    }

    /// Records a gap for each count that the log, read up to that end, does not explain.
    pub fn compare(self, db: &mut Connection, end: Lsn) -> Result<()> {
        for (instance, count) in self.counts {
            let correct = "UPDATE rowtide.instances SET row_count = $2 WHERE id = $1 AND row_count <> $2";
            if db.execute(correct, params![instance.id, count])? > 0 {
                gaps::record(db, &instance, self.since, Some(end), CAUSE)?;
            }
        }
        db.batch("UPDATE rowtide.log_state SET census_since = NULL")
    }
}

fn since(db: &mut Connection) -> Result<Option<Lsn>> {
    db.query_one("SELECT census_since FROM rowtide.log_state", &[])
}
