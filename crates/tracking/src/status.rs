//! How each tracked table stands.

use rowtide_db::{Connection, Engine, Result, params};

use crate::store::is_copy;
use crate::table::Condition;
use crate::{TrackedTable, by_engine, min_valid_version, tables};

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

pub fn status(db: &mut Connection) -> Result<Vec<TableStatus>> {
    db.snapshot(|db| tables(db)?.into_iter().map(|table| table_status(db, table)).collect())
}

fn table_status(db: &mut Connection, table: TrackedTable) -> Result<TableStatus> {
    let problem = if is_copy(db)? {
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
