//! Comparing the catalog with what each instance last saw.
//!
//! A probe changes no instance. It writes what it finds into the log, while it holds the table's
//! lock, so that the finding takes effect after every row that came before it.

use rowtide_db::postgres::lock_table;
use rowtide_db::{Connection, Engine, Error, ErrorKind, Result, params, record};

use super::shape::{Shape, from_json};
use super::{readers, slot};
use crate::configure::patterns;

/// What a probe came to.
#[derive(Default)]
pub(super) struct Probe {
    /// The catalog's fingerprint, unless something is left to try again.
    pub settled: Option<String>,
    /// Whether the log must be read to its end for the findings to take effect.
    pub has_findings: bool,
    pub failures: Vec<Error>,
}

record! {
    struct Source {
        instance: i32,
        id: Option<u32>,
        is_attached: bool,
        known: String,
        today: Option<String>,
        /// The table that has taken the instance's name.
        heir: Option<u32>,
    }
}

/// Does nothing if the catalog still has the fingerprint `known`.
pub(super) fn run(db: &mut Connection, known: &str) -> Result<Probe> {
    let fingerprint = fingerprint(db)?;
    if fingerprint == known {
        return Ok(Probe { settled: Some(fingerprint), ..Probe::default() });
    }
    let mut probe = compare(db)?;
    probe.failures.extend(db.attempt(|db| readers::settle(db, None))?.err());
    let (taken_in, failures) = patterns::take_in_new_tables(db)?;
    probe.has_findings |= taken_in > 0;
    probe.failures.extend(failures);
    probe.settled =
        probe.failures.iter().all(|failure| failure.kind() != ErrorKind::Busy).then_some(fingerprint);
    probe.failures.retain(|failure| failure.kind() != ErrorKind::Busy);
    Ok(probe)
}

/// Signals that the instances of a log which has just started go on from here.
pub(super) fn attach_all(db: &mut Connection) -> Result<()> {
    compare(db)?.failures.iter().for_each(|failure| tracing::warn!("{failure}"));
    Ok(())
}

/// Each catalog row carries the transaction that last wrote it. A shape grows when the log tells of a
/// partition, of which the catalog may have no trace left.
fn fingerprint(db: &mut Connection) -> Result<String> {
    db.query_one(
        "SELECT concat(count(*), '/', sum(xmin::text::int8), '/', (SELECT sum(octet_length(shape)) FROM rowtide.instances),
                       ARRAY(SELECT oid FROM pg_roles WHERE rolbypassrls ORDER BY oid)) FROM (
             SELECT xmin FROM pg_class WHERE relpersistence <> 't' AND relkind IN ('r', 'p', 'f', 'i', 'I')
             UNION ALL SELECT xmin FROM pg_attribute WHERE attnum > 0 AND attrelid = ANY (ARRAY(SELECT source_id::oid FROM rowtide.instances))
             UNION ALL SELECT xmin FROM pg_trigger WHERE tgname = 'rowtide_truncate'
             UNION ALL SELECT xmin FROM pg_publication UNION ALL SELECT xmin FROM pg_publication_rel
             UNION ALL SELECT xmin FROM pg_namespace UNION ALL SELECT xmin FROM pg_enum
             UNION ALL SELECT xmin FROM pg_auth_members
             UNION ALL SELECT xmin FROM rowtide.instances WHERE NOT is_attached) AS written",
        &[],
    )
}

fn compare(db: &mut Connection) -> Result<Probe> {
    slot::mend_publication(db)?;
    let (mut probe, mut wanted) = (Probe::default(), Vec::new());
    for source in sources(db)? {
        let today: Option<Shape> =
            source.today.as_deref().map(|json| from_json(json.as_bytes())).transpose()?;
        let has_changed = source.is_attached && today != Some(from_json(source.known.as_bytes())?);
        let is_cut_off =
            !source.is_attached || today.as_ref().is_some_and(|today| today.membership.is_none());
        let own_table =
            source.id.filter(|_| is_cut_off && today.is_some_and(|today| today.problem.is_none()));
        let reports = [
            source.id.filter(|_| has_changed).map(|id| (id, None)),
            source.heir.or(own_table).map(|id| (id, Some(source.instance))),
        ];
        for (table, attach) in reports.into_iter().flatten() {
            probe.has_findings = true;
            probe.failures.extend(db.attempt(|db| announce(db, table, attach))?.err());
        }
        wanted.extend(source.id.into_iter().chain(source.heir));
    }
    let watched: Vec<u32> = db.query("SELECT DISTINCT root FROM rowtide.watched", &[])?;
    wanted.sort_unstable();
    for table in watched.into_iter().filter(|table| wanted.binary_search(table).is_err()) {
        probe.failures.extend(db.attempt(|db| release(db, table))?.err());
    }
    Ok(probe)
}

/// Whether the table will take the instance over at the next probe.
pub(super) fn is_heir(db: &mut Connection, instance: i32, table: u32) -> Result<bool> {
    Ok(sources(db)?.iter().any(|source| source.instance == instance && source.heir == Some(table)))
}

/// An heir must have the old table's owner or ours. Else anyone could get at the history by making
/// a table of that name.
fn sources(db: &mut Connection) -> Result<Vec<Source>> {
    db.query(
        "SELECT i.id, source_id, is_attached, shape, rowtide.describe_table(source_id)::text,
                (SELECT c.oid FROM (VALUES (1, enabled_schema, enabled_table), (2, source_schema, source_table)) AS name (rank, schema, t)
                 JOIN pg_namespace n ON nspname = name.schema::name JOIN pg_class c ON relnamespace = n.oid AND relname = name.t::name
                 WHERE relkind IN ('r', 'p') AND c.oid IS DISTINCT FROM i.source_id
                   AND CASE WHEN EXISTS (SELECT FROM pg_class WHERE oid = i.source_id)
                            THEN rank = 1 AND NOT EXISTS (SELECT FROM rowtide.instances WHERE source_id = c.oid) ELSE true END
                   AND (pg_get_userbyid(relowner) = shape::jsonb ->> 'owner'
                        OR relowner = (SELECT nspowner FROM pg_namespace WHERE nspname = 'rowtide'))
                 ORDER BY rank LIMIT 1)
         FROM rowtide.instances i ORDER BY i.id",
        &[],
    )
}

/// The application queues behind us while we wait for a lock, so a probe would rather come back later.
const BRIEFLY: &str = "SET LOCAL lock_timeout = '100ms'";

fn announce(db: &mut Connection, table: u32, attach: Option<i32>) -> Result<()> {
    let shape = Shape::read(db, table)?;
    let announce = |db: &mut Connection| {
        if let Some(shape) = &shape {
            match attach {
                // No writer may be midway, or its first rows would be missing from a transaction that counts.
                Some(_) => lock_table(
                    db,
                    &shape.table_name(),
                    if shape.is_watched { "SHARE ROW EXCLUSIVE" } else { "ACCESS EXCLUSIVE" },
                )?,
                None => db.batch(&format!(
                    "{BRIEFLY}; LOCK {} IN ACCESS SHARE MODE",
                    Engine::Postgres.table(&shape.table_name())
                ))?,
            }
        }
        db.execute("SELECT rowtide.announce($1, NULL, $2)", params![table, attach]).map(drop)
    };
    announce(db).map_err(|error| {
        error.context(format!(
            "cannot follow {}",
            shape.map_or("a dropped table".into(), |shape| shape.table_name().to_string())
        ))
    })
}

/// Lets go of a table that an heir has replaced.
fn release(db: &mut Connection, table: u32) -> Result<()> {
    db.batch(BRIEFLY)?;
    let unless_just_enabled = "SELECT rowtide.unwatch($1, '{}') WHERE NOT EXISTS (SELECT FROM rowtide.instances WHERE source_id = $1::oid)";
    db.execute(unless_just_enabled, params![table]).map(drop)
}
