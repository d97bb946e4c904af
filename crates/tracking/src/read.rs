//! Changed keys with their rows' current values.

use std::ops::ControlFlow;

use rowtide_db::{Connection, Engine, FromRow, Result, Value};
use rowtide_model::Operation;

use crate::{TrackedTable, check, sql};

/// The net change of one key.
#[derive(Clone, Debug, PartialEq)]
pub struct TrackedChange {
    /// That of the key's last change.
    pub version: i64,
    /// That of its last insert, if it is among the changes read.
    pub creation_version: Option<i64>,
    /// `Insert`, `AfterUpdate` or `Delete`.
    pub operation: Operation,
    /// The updated columns, laid out as `SYS_CHANGE_COLUMNS`. `None` stands for all.
    pub columns: Option<Vec<u8>>,
    pub context: Option<Vec<u8>>,
    pub key: Vec<Value>,
    /// What was selected, from a row of NULLs for a delete.
    pub values: Vec<Value>,
}

impl TrackedChange {
    /// Whether the column with this id may have changed.
    pub fn touches(&self, column_id: i32) -> bool {
        self.columns.as_ref().is_none_or(|mask| is_column_in_mask(column_id, mask))
    }
}

/// Whether a `SYS_CHANGE_COLUMNS` lists the column.
pub fn is_column_in_mask(column_id: i32, mask: &[u8]) -> bool {
    mask.chunks(4).skip(1).any(|id| id == column_id.to_le_bytes())
}

/// Hands `visit` each key that changed after `since` (`None`: all that is kept), in constant memory:
/// deletes first, then in key order. `select` holds SQL expressions over the table's columns.
///
/// A key whose spelling changed to an equal one, as from `a` to `A` under a case-blind collation, is a
/// delete and an insert here. So the result is right for a target that tells the two apart.
pub fn changes(
    db: &mut Connection,
    table: &TrackedTable,
    since: Option<i64>,
    select: &[String],
    mut visit: impl FnMut(TrackedChange) -> Result<ControlFlow<()>>,
) -> Result<()> {
    db.snapshot(|db| {
        // PostgreSQL's query checks for itself.
        if db.engine() == Engine::Sqlite || table.key.is_empty() {
            check(db, table, since)?;
        }
        let query = sql::changed_rows(db, table, since, select)?;
        db.stream(&query, |mut row| {
            let mut key = row.split_off(sql::CHANGE_COLUMNS.len());
            let values = key.split_off(table.key.len());
            let (version, creation_version, letter, columns, context) =
                <(_, _, String, _, _)>::from_row(row)?;
            let operation = match &*letter {
                "I" => Operation::Insert,
                "U" => Operation::AfterUpdate,
                _ => Operation::Delete,
            };
            visit(TrackedChange { version, creation_version, operation, columns, context, key, values })
        })
    })
}
