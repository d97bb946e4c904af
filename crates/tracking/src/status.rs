//! How each tracked table stands.

use rowtide_db::{Connection, Engine, Result, params};
use serde::Serialize;

use crate::store::is_copy;
use crate::table::Condition;
use crate::{TrackedTable, by_engine, current_version, min_valid_version, patterns, settings, tables};

/// A row of `sys.change_tracking_tables`, and more.
#[derive(Clone, Debug)]
pub struct TableStatus {
    pub table: TrackedTable,
    /// `None` while there is a problem, and for a role that may not read the changes.
    pub min_valid_version: Option<i64>,
    /// The version at which its history last started.
    pub begin_version: i64,
    pub cleanup_version: Option<i64>,
    /// Why its changes cannot be read.
    pub problem: Option<String>,
    /// On PostgreSQL, the function that returns its changes.
    pub function: Option<String>,
}

/// What `rowtide status` shows.
#[derive(Clone, Debug, Serialize)]
pub struct Overview {
    /// `None` in a copy that has not been adopted.
    pub version: Option<i64>,
    pub retention_minutes: i32,
    pub consumer_limit_minutes: i32,
    pub auto_cleanup: bool,
    pub patterns: Vec<String>,
    pub tables: Vec<TableOverview>,
    /// Each with its remedy.
    pub problems: Vec<String>,
}

#[derive(Clone, Debug, Serialize)]
pub struct TableOverview {
    pub table: String,
    pub key: Vec<String>,
    pub tracks_columns: bool,
    pub min_valid_version: Option<i64>,
}

/// `None` while tracking is off.
pub fn overview(db: &mut Connection) -> Result<Option<Overview>> {
    let Some(settings) = settings(db)? else { return Ok(None) };
    let (statuses, is_copy) = (status(db)?, is_copy(db)?);
    let remedy = if is_copy { "run `rowtide adopt`" } else { "run `rowtide track` on it again" };
    let problem = |status: &TableStatus| {
        Some(format!(
            "changes of {} cannot be read: {}; {remedy}",
            status.table.name,
            status.problem.as_ref()?
        ))
    };
    let table = |TableStatus { table, min_valid_version, .. }: &TableStatus| TableOverview {
        table: table.name.to_string(),
        key: table.key.iter().map(|column| column.name.clone()).collect(),
        tracks_columns: table.tracks_columns,
        min_valid_version: *min_valid_version,
    };
    Ok(Some(Overview {
        version: if is_copy { None } else { current_version(db)? },
        retention_minutes: settings.retention.minutes().try_into().unwrap_or(i32::MAX),
        consumer_limit_minutes: settings.max_wait_minutes,
        auto_cleanup: settings.auto_cleanup,
        patterns: patterns::texts(db)?,
        tables: statuses.iter().map(table).collect(),
        problems: statuses.iter().filter_map(problem).collect(),
    }))
}

pub fn status(db: &mut Connection) -> Result<Vec<TableStatus>> {
    db.snapshot(|db| {
        let tables = tables(db)?;
        let is_copy = !tables.is_empty() && is_copy(db)?;
        tables.into_iter().map(|table| table_status(db, table, is_copy)).collect()
    })
}

fn table_status(db: &mut Connection, table: TrackedTable, is_copy: bool) -> Result<TableStatus> {
    let problem = if is_copy {
        Some("this database is a copy that has not been adopted".into())
    } else if let Condition::Broken(cause) = by_engine!(inspect(db, &table))? {
        Some(cause)
    } else {
        None
    };
    let stored = match db.engine() {
        Engine::Postgres => {
            "SELECT greatest(begin_version, (rowtide.tracking_last_break(id, min_valid_version)).version), cleanup_version,
                    'sys.' || quote_ident('changetable_' || function_name)
             FROM rowtide.tracked_tables WHERE id = $1"
        }
        Engine::Sqlite => "SELECT begin_version, cleanup_version, NULL FROM rowtide.tracked_tables WHERE id = $1",
    };
    let (begin_version, cleanup_version, function) = db.query_one(stored, params![table.id])?;
    let min_valid_version = if problem.is_none() { min_valid_version(db, &table)? } else { None };
    Ok(TableStatus { table, min_valid_version, begin_version, cleanup_version, problem, function })
}
