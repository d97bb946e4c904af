//! Ending a sync for a move to its target.

use rowtide_db::{Connection, Engine, Error, Result, Stop, catalog, params, quote};
use rowtide_model::TableName;

use crate::registry;
use crate::run::{self, Job, Until, state};
use crate::shape::Shape;
use crate::target::{checkpoints, database};
use crate::verify::{Verdict, Verification, verify};

#[derive(Clone, Debug, Default)]
pub struct Finished {
    pub verdicts: Vec<Verdict>,
    /// The target's sequences that now go on above its rows.
    pub sequences: Vec<String>,
    /// The source's tables and views that the sync does not have.
    pub left_behind: Vec<TableName>,
}

/// Drains the sync, checks that the target equals the source, moves the target's sequences on, and
/// removes the sync. Stop writing to the source first.
pub fn finish(db: &mut Connection, job: &Job, stop: &Stop) -> Result<Finished> {
    run::run(job, Until::CaughtUp, stop)?;
    let verification = Verification {
        tables: Vec::new(),
        exclude: Vec::new(),
        target: job.target.clone(),
        sync: Some(job.name.clone()),
        mask_key: job.mask_key.clone(),
    };
    let mut finished =
        Finished { verdicts: verify(db, &verification, stop, |_| Ok(()))?, ..Finished::default() };
    if let Some(verdict) = finished.verdicts.iter().find(|verdict| verdict.differing + verdict.in_flight > 0)
    {
        return Err(Error::invalid(format!("{} differs in the target, so the sync stays", verdict.table))
            .fix("stop all writes to the source; if it still differs, run `rowtide verify --repair`"));
    }
    let mut target = job.target.location().expect("only a database verifies").connect()?;
    let (_, checkpoint) = checkpoints::peek(&mut target, &job.name)?.unwrap_or_default();
    for table in state::read(&checkpoint)?.values() {
        finished.sequences.extend(advance_sequences(&mut target, &table.shape)?);
    }
    let is_synced = |name: &TableName| finished.verdicts.iter().any(|verdict| verdict.table == *name);
    let others = catalog::list(db)?
        .into_iter()
        .filter(|(name, kind)| *kind != catalog::TableKind::Partition && !is_synced(name));
    finished.left_behind = others.map(|(name, _)| name).collect();
    registry::remove(db, &job.name, &[]).map(|()| finished)
}

/// SQLite's own go on above the greatest key by themselves.
fn advance_sequences(db: &mut Connection, shape: &Shape) -> Result<Vec<String>> {
    if db.engine() == Engine::Sqlite {
        return Ok(Vec::new());
    }
    let table = db.engine().table(&database::place(db.engine(), shape));
    let owned: Vec<(String, String)> = db.query(
        "SELECT attname, seqrelid::regclass::text FROM pg_attribute JOIN pg_sequence
             ON seqrelid = to_regclass(pg_get_serial_sequence($1, attname))
         WHERE attrelid = to_regclass($1) AND attnum > 0 AND NOT attisdropped AND seqincrement > 0",
        params![&table],
    )?;
    for (column, sequence) in &owned {
        let column = quote(column);
        let advance = format!(
            "SELECT setval($1, max({column})) FROM {table} HAVING max({column}) >= (SELECT last_value FROM {sequence})"
        );
        db.execute(&advance, params![sequence])?;
    }
    Ok(owned.into_iter().map(|(_, sequence)| sequence).collect())
}
