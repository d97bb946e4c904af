//! The current version, whether an older one is still valid, and what writers can say about theirs.

use rowtide_db::{Connection, Engine, Error, Result, params};

use crate::store::FORMAT;
use crate::{TrackedTable, by_engine, sql, sqlite};

const MOST_CONTEXT_BYTES: usize = 128;

/// The version of the last commit that changed a tracked table, or `None` while tracking is off.
/// To read changes up to it, use a [`Reader`](crate::Reader).
pub fn current_version(db: &mut Connection) -> Result<Option<i64>> {
    if !FORMAT.open(db)? {
        return Ok(None);
    }
    let query = format!("SELECT {}", sql::current_version(db.engine()));
    match db.engine() {
        Engine::Postgres => db.query_one(&query, &[]),
        Engine::Sqlite => {
            db.snapshot(|db| sqlite::require_own_history(db).and_then(|()| db.query_one(&query, &[])))
        }
    }
}

/// The oldest version that changes can be read from. `None` if none is valid, or the role may not read them.
pub fn min_valid_version(db: &mut Connection, table: &TrackedTable) -> Result<Option<i64>> {
    let expression = sql::min_valid_version(db, table)?;
    db.query_one(&format!("SELECT {expression}"), &[])
}

/// Fails unless the changes after `since` are all known, or for `None`, unless any can be read. An
/// error of the kind `OutOfRange` or `Gap` calls for a reload. Check and read in one snapshot.
pub fn check(db: &mut Connection, table: &TrackedTable, since: impl Into<Option<i64>>) -> Result<()> {
    match db.engine() {
        Engine::Postgres => {
            db.execute("SELECT rowtide.tracking_baseline($1, $2)", params![table.id, since.into()]).map(drop)
        }
        Engine::Sqlite => sqlite::check(db, table, since.into()),
    }
}

/// For each table and a version that has passed [`check`]: false only if it has no changes after that.
/// This costs far less than reading them. On SQLite, check again after any DDL.
pub fn may_have_changed(db: &mut Connection, tables: &[(&TrackedTable, i64)]) -> Result<Vec<bool>> {
    let tables: Vec<_> = tables.iter().map(|(table, since)| (table.id, *since)).collect();
    by_engine!(have_news(db, &tables))
}

/// Labels the changes that the open transaction makes from here on. Reset it before committing: on
/// SQLite the label would otherwise stay for every writer.
pub fn set_context(db: &mut Connection, context: Option<&[u8]>) -> Result<()> {
    if context.is_some_and(|context| context.len() > MOST_CONTEXT_BYTES) {
        return Err(Error::invalid(format!("a change context holds at most {MOST_CONTEXT_BYTES} bytes")));
    }
    if !FORMAT.open(db)? {
        return Ok(());
    }
    let set = db
        .engine()
        .pick("SELECT sys.change_tracking_context($1)", "UPDATE rowtide.tracking_counter SET context = $1");
    db.execute(set, params![context]).map(drop)
}

/// Gives all changes of the open transaction one version, which SQLite's triggers cannot do.
/// `at_begin` is the current version as of the transaction's write lock.
pub fn merge_versions(db: &mut Connection, at_begin: i64) -> Result<()> {
    match db.engine() == Engine::Sqlite && FORMAT.open(db)? {
        true => sqlite::merge_versions(db, at_begin),
        false => Ok(()),
    }
}
