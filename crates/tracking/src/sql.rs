//! The read queries, each defined once: for PostgreSQL's functions, the command line, sync and T-SQL.
//!
//! On PostgreSQL they check rights and validity themselves. On SQLite, call [`check`](crate::check)
//! first, in the same transaction.

use rowtide_db::{Connection, Engine, Result, Value};

use crate::source::Source;
use crate::table::Condition;
use crate::{TrackedTable, sqlite};

/// The columns of `CHANGETABLE(CHANGES …)` that come before the key.
pub const CHANGE_COLUMNS: [&str; 5] = [
    "sys_change_version",
    "sys_change_creation_version",
    "sys_change_operation",
    "sys_change_columns",
    "sys_change_context",
];

/// `CHANGETABLE(CHANGES table, since)`, in key order. `since` is an SQL expression, and may be NULL.
pub fn changes(db: &mut Connection, table: &TrackedTable, since: &str) -> Result<String> {
    Ok(Source::of(db, table)?.changes(since))
}

/// `CHANGETABLE(VERSION table, …)`. `key` holds an SQL expression for each key column, in the key's order.
pub fn version(db: &mut Connection, table: &TrackedTable, key: &[String]) -> Result<String> {
    Ok(Source::of(db, table)?.version(key))
}

/// The query behind [`changes`](crate::changes): [`CHANGE_COLUMNS`], the key, then `select`.
pub fn changed_rows(
    db: &mut Connection,
    table: &TrackedTable,
    since: Option<i64>,
    select: &[String],
) -> Result<String> {
    Ok(Source::of(db, table)?.changed_rows(&Value::from(since).to_string(), select))
}

/// `CHANGE_TRACKING_CURRENT_VERSION()`, once tracking has been turned on.
pub fn current_version(engine: Engine) -> &'static str {
    engine.pick(
        "(SELECT sys.change_tracking_current_version())",
        "(SELECT version FROM rowtide_tracking_counter, rowtide_tracking WHERE is_on)",
    )
}

/// `CHANGE_TRACKING_MIN_VALID_VERSION` of a table.
pub fn min_valid_version(db: &mut Connection, table: &TrackedTable) -> Result<String> {
    if db.engine() == Engine::Postgres {
        return Ok(format!("(SELECT sys.change_tracking_min_valid_version({}::oid))", table.source.id));
    }
    sqlite::require_own_history(db)?;
    Ok(match sqlite::inspect(db, table)? {
        Condition::Broken(_) => "NULL".into(),
        _ => sqlite::stored_minimum(table.id),
    })
}

/// `CHANGE_TRACKING_IS_COLUMN_IN_MASK`, as a condition.
pub fn column_in_mask(engine: Engine, column_id: &str, mask: &str) -> String {
    match engine {
        Engine::Postgres => format!("sys.change_tracking_is_column_in_mask({column_id}, {mask})"),
        Engine::Sqlite => format!(
            "(SELECT mask IS NULL OR EXISTS (
                 WITH RECURSIVE places (place) AS (SELECT 5 UNION ALL SELECT place + 4 FROM places WHERE place + 4 < length(mask))
                 SELECT 1 FROM places WHERE hex(substr(mask, place, 4)) = printf('%02X%02X0000', id & 255, id >> 8))
              FROM (SELECT {column_id} AS id, {mask} AS mask))"
        ),
    }
}
