//! Change Tracking on SQLite, where writers take turns, so one counter in the file gives commit order.
//!
//! A trigger cannot see where a transaction ends, so each changed row takes a version. A reader's
//! snapshot ends at a commit, so no version that it is given splits one.

mod cleanup;
mod serials;
mod triggers;
mod upkeep;
pub(crate) mod witness;

use rowtide_db::sqlite::{BLIND, INSTANT, NUMBER};
use rowtide_db::{Connection, Error, ErrorKind, Result, params, quote};

pub(crate) use self::cleanup::{first_change_after, forget, newest_before, purge};
pub use self::upkeep::column_serials;
pub(crate) use self::upkeep::{attach, detach, id_on, inspect, locate, update};
use crate::TrackedTable;
use crate::source::KeyPart;
use crate::store::{is_copy, void_copy};
use crate::table::{self, Condition};

const RELOAD: &str = "reinitialize: take the current version and load the whole table again";

pub(crate) fn create(db: &mut Connection) -> Result<()> {
    witness::forget(db);
    db.batch(
        "CREATE TABLE rowtide.tracking_counter (version integer, context blob);
         INSERT INTO rowtide.tracking_counter VALUES (0, NULL);
         ALTER TABLE rowtide.tracked_tables ADD break_cause text",
    )
}

pub(crate) fn remove(db: &mut Connection) -> Result<()> {
    witness::forget(db);
    db.batch("DROP TABLE rowtide.tracking_counter")
}

pub(crate) fn start_over(db: &mut Connection, version: i64) -> Result<()> {
    db.execute("UPDATE rowtide.tracking_counter SET version = max(version + 1, $1)", params![version])?;
    db.batch("UPDATE rowtide.tracked_tables SET break_cause = 'the database was restored or moved'")
}

pub(crate) fn break_history(db: &mut Connection, id: i32, cause: &str) -> Result<()> {
    db.batch("UPDATE rowtide.tracking_counter SET version = version + 1")?;
    db.execute("UPDATE rowtide.tracked_tables SET break_cause = $2 WHERE id = $1", params![id, cause])
        .map(drop)
}

pub(crate) fn log_name(id: i32) -> String {
    format!("rowtide_tracking_{id}")
}

/// A table's minimum valid version, as SQL.
pub(crate) fn stored_minimum(id: i32) -> String {
    format!("(SELECT min_valid_version FROM rowtide_tracked_tables WHERE id = {id})")
}

fn counter(db: &mut Connection) -> Result<i64> {
    db.query_one("SELECT version FROM rowtide.tracking_counter", &[])
}

/// Fails in a copy, and otherwise notes that the present version may be given out.
pub(crate) fn require_own_history(db: &mut Connection) -> Result<()> {
    if !is_copy(db)? {
        return db.snapshot(witness::note);
    }
    Err(void_copy())
}

pub(crate) fn check(db: &mut Connection, table: &TrackedTable, since: Option<i64>) -> Result<()> {
    require_own_history(db)?;
    let name = &table.name;
    let stored: Option<(i64, i64, Option<String>)> = db.query_opt(
        "SELECT min_valid_version, begin_version, break_cause FROM rowtide.tracked_tables WHERE id = $1 AND NOT is_retired",
        params![table.id],
    )?;
    let Some((minimum, begin, break_cause)) = stored else {
        return Err(Error::new(ErrorKind::Gap, format!("{name} is not tracked"))
            .fix("run `rowtide track` on it, then reinitialize"));
    };
    if let Condition::Broken(cause) = inspect(db, table)? {
        return Err(Error::new(ErrorKind::Gap, format!("changes of {name} may have been missed: {cause}"))
            .fix("run `rowtide track` on it again, then reinitialize"));
    }
    let current = counter(db)?;
    let (kind, cause) = match (since.unwrap_or(minimum), break_cause) {
        (since, Some(cause)) if since < begin && minimum == begin => {
            (ErrorKind::Gap, format!("the history of {name} starts afresh at version {begin}: {cause}"))
        }
        (since, _) if since < minimum => (
            ErrorKind::OutOfRange,
            format!(
                "version {since} is older than the history of {name}, whose minimum valid version is {minimum}"
            ),
        ),
        (since, _) if since > current => (
            ErrorKind::OutOfRange,
            format!(
                "version {since} is above the current version {current}: it is void, or from another database"
            ),
        ),
        _ => return Ok(()),
    };
    Err(Error::new(kind, cause).fix(RELOAD))
}

/// For each table's id and a version: whether it has entries after that, or may have had.
pub(crate) fn have_news(db: &mut Connection, tables: &[(i32, i64)]) -> Result<Vec<bool>> {
    let has_news = |&(id, since): &(i32, i64)| {
        let query = format!(
            "SELECT {} > $1 OR EXISTS (SELECT 1 FROM {} WHERE version > $1)",
            stored_minimum(id),
            log_name(id)
        );
        db.query_one(&query, params![since])
    };
    tables.iter().map(has_news).collect()
}

pub(crate) fn merge_versions(db: &mut Connection, at_begin: i64) -> Result<()> {
    let merged = params![at_begin + 1];
    if db.execute("UPDATE rowtide.tracking_counter SET version = $1 WHERE version > $1", merged)? == 0 {
        return Ok(());
    }
    for row in table::rows(db)? {
        db.execute(&format!("UPDATE {} SET version = $1 WHERE version > $1", log_name(row.id)), merged)?;
    }
    let starts = "UPDATE rowtide.tracked_tables SET begin_version = $1, min_valid_version = $1 WHERE min_valid_version > $1";
    db.execute(starts, merged).map(drop)
}

pub(crate) fn key_parts(db: &mut Connection, table: &TrackedTable) -> Result<Vec<KeyPart>> {
    let collations: Vec<(String, String)> = db.query(
        "SELECT term.name, coll FROM pragma_index_list($1) AS list, pragma_index_xinfo(list.name) AS term
         WHERE origin = 'pk' AND key",
        params![&table.name.table],
    )?;
    // One that only the application has is no use here. Without it, each spelling is a key.
    let is_built_in = |name: &&String| {
        ["binary", "nocase", "rtrim", BLIND, NUMBER, INSTANT].contains(&&*name.to_ascii_lowercase())
    };
    let parts = table.key.iter().map(|column| {
        let collation =
            collations.iter().find(|(name, _)| *name == column.name).map(|(_, collation)| collation);
        KeyPart {
            name: quote(&column.name),
            in_source: quote(&column.name),
            base_type: String::new(),
            shown_type: String::new(),
            collation: Some(collation.filter(is_built_in).map_or("BINARY", |name| name).into()),
            // SQLite lets a key hold NULL.
            equals: "IS".into(),
        }
    });
    Ok(parts.collect())
}
