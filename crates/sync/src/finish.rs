//! Ending a sync for a move to its target.

use rowtide_db::{Connection, Engine, Error, Result, Stop, catalog, params, quote};
use rowtide_model::TableName;
use rowtide_sqlserver::{self as sqlserver, Server};

use crate::definition::{Definition, KnownTable};
use crate::registry;
use crate::run::{self, Job, Until, state};
use crate::shape::Shape;
use crate::target::database;
use crate::verify::{Verdict, Verification, verify};

#[derive(Clone, Debug, Default)]
pub struct Finished {
    pub verdicts: Vec<Verdict>,
    /// The target's sequences that now go on above its rows.
    pub sequences: Vec<String>,
    /// What the source has and the sync does not: tables and views; and from SQL Server also routines,
    /// triggers, sequences, columns and identities.
    pub left_behind: Vec<String>,
}

/// A SQL Server column that numbers its table's rows.
struct Identity {
    /// As the source names it, after its table.
    source: String,
    target_column: String,
    last: i64,
}

/// Drains the sync, checks that the target equals the source, moves the target's sequences on, and
/// removes the sync. Stop writing to the source first.
pub fn finish(db: &mut Connection, job: &Job, stop: &Stop) -> Result<Finished> {
    run::run(job, Until::CaughtUp, stop)?;
    let mut finished = Finished { verdicts: require_equal(db, job, stop)?, ..Finished::default() };
    let definition = registry::get(db, &job.name)?.definition;
    let mut server = job.server.as_ref().map(Server::connect).transpose()?;
    finished.left_behind = match &mut server {
        Some(server) => left_in_server(server, &definition)?,
        None => left_in_home(db, &definition)?,
    };
    // SQLite and SQL Server go on above the greatest key by themselves.
    let target = job.target.location().map(|location| location.connect()).transpose()?;
    if let Some(mut target) = target.filter(|target| target.engine() == Engine::Postgres) {
        let (_, checkpoint) = job.target.readback()?.peek(&job.name)?.unwrap_or_default();
        for (key, state) in state::read(&checkpoint)? {
            let Some(known) = definition.tables.get(&key) else { continue };
            let identity = server.as_mut().map(|server| identity(server, known, &state.shape)).transpose()?;
            advance_sequences(&mut target, &state.shape, identity.flatten(), &mut finished)?;
        }
    }
    registry::remove(db, &job.name, &[]).map(|()| finished)
}

fn require_equal(db: &mut Connection, job: &Job, stop: &Stop) -> Result<Vec<Verdict>> {
    let verification = Verification {
        from: job.server.clone(),
        tables: Vec::new(),
        exclude: Vec::new(),
        target: job.target.clone(),
        sync: Some(job.name.clone()),
        mask_key: job.mask_key.clone(),
    };
    let verdicts = verify(db, &verification, stop, |_| Ok(()))?;
    match verdicts.iter().find(|verdict| verdict.differing + verdict.in_flight > 0) {
        Some(verdict) => {
            Err(Error::invalid(format!("{} differs in the target, so the sync stays", verdict.table))
                .fix("stop all writes to the source; if it still differs, run `rowtide verify --repair`"))
        }
        None => Ok(verdicts),
    }
}

fn left_in_home(db: &mut Connection, definition: &Definition) -> Result<Vec<String>> {
    let tables = catalog::list(db)?.into_iter().filter(|(_, kind)| *kind != catalog::TableKind::Partition);
    Ok(tables
        .map(|(name, _)| name.to_string())
        .filter(|name| !definition.tables.contains_key(name))
        .collect())
}

fn left_in_server(server: &mut Server, definition: &Definition) -> Result<Vec<String>> {
    let is_synced = |(name, _): &(TableName, i32)| definition.tables.contains_key(&name.to_string());
    let (synced, others): (Vec<_>, Vec<_>) =
        sqlserver::catalog::list(server)?.into_iter().partition(is_synced);
    let mut left: Vec<_> = others.iter().map(|(name, _)| format!("{name} (table)")).collect();
    for table in sqlserver::catalog::describe_all(server, &synced)? {
        let known = &definition.tables[&table.name.to_string()].columns;
        let lacking =
            table.columns.iter().filter(|it| !known.iter().any(|own| own.name == it.name && own.is_included));
        left.extend(lacking.map(|column| format!("{}.{} (column)", table.name, column.name)));
    }
    left.extend(
        sqlserver::catalog::other_objects(server)?.iter().map(|(name, kind)| format!("{name} ({kind})")),
    );
    Ok(left)
}

fn identity(server: &mut Server, known: &KnownTable, shape: &Shape) -> Result<Option<Identity>> {
    let columns =
        sqlserver::catalog::describe(server, &known.name)?.map(|table| table.columns).unwrap_or_default();
    let Some(column) = columns.iter().find(|column| column.is_identity) else { return Ok(None) };
    let field = known.columns.iter().find(|own| own.name == column.name).and_then(|own| shape.field(own.id));
    Ok(field.zip(sqlserver::catalog::last_identity(server, &known.name)?).map(|(field, last)| Identity {
        source: format!("{}.{}", known.name, column.name),
        target_column: field.name.clone(),
        last,
    }))
}

/// A sequence also passes the source's identity, which may have numbered rows that are gone.
fn advance_sequences(
    db: &mut Connection,
    shape: &Shape,
    mut identity: Option<Identity>,
    finished: &mut Finished,
) -> Result<()> {
    let table = db.engine().table(&database::place(db.engine(), shape));
    let owned: Vec<(String, String)> = db.query(
        "SELECT attname, seqrelid::regclass::text FROM pg_attribute JOIN pg_sequence
             ON seqrelid = to_regclass(pg_get_serial_sequence($1, attname))
         WHERE attrelid = to_regclass($1) AND attnum > 0 AND NOT attisdropped AND seqincrement > 0",
        params![&table],
    )?;
    for (column, sequence) in owned {
        let last =
            identity.take_if(|identity| identity.target_column == column).map(|identity| identity.last);
        let highest = format!("greatest(max({}), $2::bigint)", quote(&column));
        let advance = format!(
            "SELECT setval($1, {highest}) FROM {table} HAVING {highest} >= (SELECT last_value FROM {sequence})"
        );
        db.execute(&advance, params![&sequence, last])?;
        finished.sequences.push(sequence);
    }
    finished.left_behind.extend(identity.map(|Identity { source, target_column, last }| {
        format!(
            "{source} (identity); to go on with it: ALTER TABLE {table} ALTER {0} SET NOT NULL, \
             ALTER {0} ADD GENERATED BY DEFAULT AS IDENTITY (START {1})",
            quote(&target_column),
            last.saturating_add(1)
        )
    }));
    Ok(())
}
