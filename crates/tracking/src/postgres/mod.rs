//! Change Tracking on PostgreSQL, where writers only append and readers work out the versions.
//!
//! A trigger logs each changed key with its transaction's id. A version is the number of logging
//! transactions that a snapshot sees. The sets that snapshots see are nested, so the number names
//! the set, whatever the order of commits. A sequence or a clock, read when the row is written,
//! would miss a transaction that commits late; a counter read at commit would make writers queue.
//!
//! Readers record such sets as *ticks*. The changes since a version are the entries that the
//! greatest tick at or below it does not cover: never too few, and exact if the version was recorded.
//! Any session may record, with no lock. Only rowtide's own readers take turns, to *settle* ticks, and
//! row versions come from those.
//!
//! A recovery may lose commits that a reader has counted. So the versions after the last tick that
//! survived are void, and counting goes on from the clock's microseconds.

mod cleanup;
mod functions;
mod key;
mod trigger;
mod upkeep;

use rowtide_db::postgres::DISPLAY_SETTINGS;
use rowtide_db::state::{Readers, binding, share_function, share_table};
use rowtide_db::{Connection, Engine, ErrorKind, Result, params};

pub(crate) use self::cleanup::{first_change_after, forget, newest_before, purge};
pub(crate) use self::key::key_parts;
pub(crate) use self::upkeep::{attach, break_history, detach, id_on, inspect, locate, update};

const TABLES: &str =
    "rowtide.tracking_log, rowtide.tracking_ticks, rowtide.tracking_voids, rowtide.tracking_timelines";
const VIEWS: &str =
    "sys.change_tracking_databases, sys.change_tracking_tables, rowtide.readable_tracking_log";

/// The log's statistics mislead after any large transaction, so plans are fixed to its indexes.
const PINNED: &str = "SET search_path = pg_catalog, pg_temp SET plan_cache_mode = force_generic_plan
    SET enable_seqscan = off SET enable_bitmapscan = off SET enable_sort = off SET jit = off";

pub(crate) fn create(db: &mut Connection) -> Result<()> {
    let scripts = [
        include_str!("tables.sql"),
        include_str!("versions.sql"),
        include_str!("writing.sql"),
        include_str!("validity.sql"),
        include_str!("reading.sql"),
    ];
    let code = |kind: ErrorKind| Engine::Postgres.text(kind.sql_state());
    let script = (scripts.concat())
        .replace(":pinned", PINNED)
        .replace(":display", &display_clauses())
        .replace(":fingerprint", binding::POSTGRES_FINGERPRINT)
        .replace(":passive", &code(ErrorKind::Passive))
        .replace(":gap", &code(ErrorKind::Gap))
        .replace(":out_of_range", &code(ErrorKind::OutOfRange));
    db.batch(&script)?;
    db.batch("INSERT INTO rowtide.tracking_timelines SELECT timeline FROM rowtide.tracking_identity()")?;
    for relation in TABLES.split(", ").chain(VIEWS.split(", ")) {
        let is_secret = relation == "rowtide.tracking_log";
        share_table(db, relation, if is_secret { Readers::Nobody } else { Readers::Everyone })?;
    }
    // Those that write do so with the caller's rights, or take no arguments.
    shared_functions(db)?.iter().try_for_each(|function| share_function(db, function, Readers::Everyone))
}

pub(crate) fn remove(db: &mut Connection) -> Result<()> {
    let functions = shared_functions(db)?.join(", ");
    db.batch(&format!("DROP VIEW {VIEWS}; DROP FUNCTION {functions}; DROP TABLE {TABLES}"))
}

/// Forgets the log, whose transaction ids mean nothing in a copy, and goes on from `version`.
pub(crate) fn start_over(db: &mut Connection, version: i64) -> Result<()> {
    db.batch(&format!(
        "TRUNCATE {TABLES};
         INSERT INTO rowtide.tracking_ticks VALUES ({version}, '0', '{{}}', now(), true);
         INSERT INTO rowtide.tracking_timelines SELECT timeline FROM rowtide.tracking_identity()"
    ))
}

/// For each table's id and a version: whether it has entries or a break after that, or is broken.
pub(crate) fn have_news(db: &mut Connection, tables: &[(i32, i64)]) -> Result<Vec<bool>> {
    db.query("SELECT rowtide.tracking_have_news($1)", params![serde_json::json!(tables).to_string()])
}

fn shared_functions(db: &mut Connection) -> Result<Vec<String>> {
    db.query(
        "SELECT oid::regprocedure::text FROM pg_proc
         WHERE pronamespace = 'rowtide'::regnamespace AND starts_with(proname, 'tracking_')
            OR pronamespace = 'sys'::regnamespace AND starts_with(proname, 'change_tracking_')",
        &[],
    )
}

/// A function's clauses that make keys print and parse alike in every session.
fn display_clauses() -> String {
    DISPLAY_SETTINGS.map(|(name, value)| format!("SET {name} = '{value}' ")).concat()
}
