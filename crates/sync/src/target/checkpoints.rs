//! Checkpoints in a database: the target itself where it is one, and else the source or `--state`.
//!
//! Each claim raises a fence, and a save counts only with the latest. So a twin that has lost its
//! lease without noticing commits nothing more.

use std::sync::Arc;

use rowtide_db::state::{Format, Readers, share_table};
use rowtide_db::{Connection, Engine, Error, ErrorKind, Result, params};

use super::{Checkpoint, Claimant};
use crate::json;

pub(crate) const FORMAT: Format = Format { part: "checkpoints", migrations: &[create] };

fn create(db: &mut Connection) -> Result<()> {
    db.batch(
        "CREATE TABLE rowtide.checkpoints (
             name text PRIMARY KEY, source_id text NOT NULL, fence bigint NOT NULL, session text,
             position text NOT NULL, tables text NOT NULL);
         CREATE TABLE rowtide.synced_tables (
             name text PRIMARY KEY, sync text NOT NULL, source_table text NOT NULL, own_rows bigint NOT NULL)",
    )?;
    share_table(db, "rowtide.checkpoints", Readers::Nobody)?;
    share_table(db, "rowtide.synced_tables", Readers::Nobody)
}

pub(crate) fn uninstall(db: &mut Connection) -> Result<()> {
    FORMAT.uninstall(db, |db| {
        super::database::drop_loads(db)?;
        db.batch("DROP TABLE rowtide.checkpoints; DROP TABLE rowtide.synced_tables")
    })
}

/// The checkpoint of a sync and its source's id, without a claim.
pub(crate) fn peek(db: &mut Connection, sync: &str) -> Result<Option<(String, Checkpoint)>> {
    if !FORMAT.open(db)? {
        return Ok(None);
    }
    let row: Option<(String, String, String)> = db.query_opt(
        "SELECT source_id, position, tables FROM rowtide.checkpoints WHERE name = $1",
        params![sync],
    )?;
    let Some((source_id, position, tables)) = row else { return Ok(None) };
    Ok(Some((source_id, Checkpoint { position: json::read(&position)?, tables: tables.into() })))
}

pub(crate) fn forget(db: &mut Connection, sync: &str) -> Result<()> {
    if FORMAT.open(db)? {
        db.execute("DELETE FROM rowtide.checkpoints WHERE name = $1", params![sync])?;
    }
    Ok(())
}

pub(crate) fn other_source(sync: &str) -> Error {
    Error::invalid(format!("in the target, the sync {sync} belongs to another source database"))
        .fix("check --db and --to; give this sync its own --name; or add --replace-source to start over")
}

pub(super) fn taken_over(sync: &str) -> Error {
    Error::new(ErrorKind::Busy, format!("another process has taken over the sync {sync}"))
}

/// The right to save one sync's checkpoint.
pub(crate) struct Claim {
    pub sync: String,
    fence: i64,
    saved_tables: Arc<str>,
}

impl Claim {
    pub fn take(db: &mut Connection, claimant: &Claimant) -> Result<(Claim, Checkpoint)> {
        let Claimant { sync, source_id, replaces_source } = claimant;
        let is_other = peek(db, sync)?.is_some_and(|(stored, _)| stored != *source_id);
        if is_other && !replaces_source {
            return Err(other_source(sync));
        }
        let session = end_predecessor(db, sync)?;
        db.brief_transaction(|db| {
            let fence = db.query_one(
                "INSERT INTO rowtide.checkpoints AS c VALUES ($1, $2, 1, $3, 'null', '')
                 ON CONFLICT (name) DO UPDATE SET fence = c.fence + 1, session = $3 RETURNING fence",
                params![sync, source_id, session],
            )?;
            if is_other {
                db.execute(
                    "UPDATE rowtide.checkpoints SET source_id = $2, position = 'null', tables = '' WHERE name = $1",
                    params![sync, source_id],
                )?;
            }
            match peek(db, sync)? {
                Some((stored, checkpoint)) if stored == *source_id => {
                    Ok((Claim { sync: sync.clone(), fence, saved_tables: checkpoint.tables.clone() }, checkpoint))
                }
                _ => Err(other_source(sync)),
            }
        })
    }

    /// Call [`Claim::confirm`] once the open transaction has committed.
    pub fn save(&self, db: &mut Connection, checkpoint: &Checkpoint) -> Result<()> {
        let tables = (checkpoint.tables != self.saved_tables).then_some(&*checkpoint.tables);
        let saved = db.execute(
            "UPDATE rowtide.checkpoints SET position = $3, tables = coalesce($4, tables)
             WHERE name = $1 AND fence = $2",
            params![&self.sync, self.fence, json::write(&checkpoint.position), tables],
        )?;
        if saved == 0 { Err(taken_over(&self.sync)) } else { Ok(()) }
    }

    pub fn confirm(&mut self, checkpoint: &Checkpoint) {
        self.saved_tables = checkpoint.tables.clone();
    }

    pub fn check(&self, db: &mut Connection) -> Result<()> {
        let fence =
            db.query_opt("SELECT fence FROM rowtide.checkpoints WHERE name = $1", params![&self.sync])?;
        if fence == Some(self.fence) { Ok(()) } else { Err(taken_over(&self.sync)) }
    }
}

/// A twin that froze in its transaction would hold its locks for ever. Returns this session's mark.
fn end_predecessor(db: &mut Connection, sync: &str) -> Result<Option<String>> {
    if db.engine() == Engine::Sqlite {
        return Ok(None);
    }
    let ended = db.execute(
        "SELECT pg_terminate_backend(pid) FROM pg_stat_activity, rowtide.checkpoints
         WHERE name = $1 AND session = pid || ' ' || backend_start AND pid <> pg_backend_pid()
           AND xact_start IS NOT NULL",
        params![sync],
    );
    match ended {
        Err(error) if error.kind() != ErrorKind::Denied => Err(error),
        _ => db
            .query_one("SELECT pid || ' ' || backend_start FROM pg_stat_get_activity(pg_backend_pid())", &[]),
    }
}

/// The checkpoint of a target that cannot keep its own.
pub struct Checkpoints {
    db: Connection,
    claim: Option<Claim>,
}

impl Checkpoints {
    pub fn open(mut db: Connection) -> Result<Checkpoints> {
        if !FORMAT.open(&mut db)? {
            FORMAT.install(&mut db)?;
        }
        Ok(Checkpoints { db, claim: None })
    }

    pub fn claim(&mut self, claimant: &Claimant) -> Result<Checkpoint> {
        let (claim, checkpoint) = Claim::take(&mut self.db, claimant)?;
        self.claim = Some(claim);
        Ok(checkpoint)
    }

    /// Saves in one transaction with what `write` writes to the same database.
    pub fn save_with(
        &mut self,
        checkpoint: &Checkpoint,
        write: impl FnOnce(&mut Connection) -> Result<()>,
    ) -> Result<()> {
        let claim = self.claim.as_mut().expect("a target is claimed before its first commit");
        self.db.transaction(|db| claim.save(db, checkpoint).and_then(|()| write(db)))?;
        claim.confirm(checkpoint);
        Ok(())
    }

    /// Delivers unless the claim is lost, and then saves. No transaction is open in between.
    pub fn save_after(
        &mut self,
        checkpoint: &Checkpoint,
        deliver: impl FnOnce() -> Result<()>,
    ) -> Result<()> {
        let claim = self.claim.as_mut().expect("a target is claimed before its first commit");
        claim.check(&mut self.db)?;
        deliver()?;
        claim.save(&mut self.db, checkpoint)?;
        claim.confirm(checkpoint);
        Ok(())
    }
}
