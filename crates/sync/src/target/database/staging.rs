//! Temporary tables from which rows are applied as sets.

use std::collections::HashMap;

use rowtide_db::{Connection, Engine, Result};

use super::table::Table;
use crate::rows::Rows;

/// `TRUNCATE` makes a new file, which takes longer than deleting a few rows. But nothing vacuums a
/// temporary table, so it is due after this many.
const ROWS_BETWEEN_TRUNCATIONS: usize = 2000;

/// The temporary tables that exist, and how many rows have passed through each.
#[derive(Default)]
pub(super) struct Staging(HashMap<String, usize>);

impl Staging {
    /// Returns, as SQL, a table that holds just these rows until the next call with this `purpose`.
    pub fn fill(
        &mut self,
        db: &mut Connection,
        table: &Table,
        purpose: &str,
        places: &[usize],
        parts: &[&Rows],
    ) -> Result<String> {
        let name = self.empty(db, table, purpose, places)?;
        parts.iter().try_for_each(|rows| table.insert_columns(db, &name, places, rows))?;
        *self.0.entry(name.clone()).or_default() += parts.iter().map(|rows| rows.len()).sum::<usize>();
        Ok(name)
    }

    /// The same with no rows.
    pub fn empty(
        &mut self,
        db: &mut Connection,
        table: &Table,
        purpose: &str,
        places: &[usize],
    ) -> Result<String> {
        let name = name(table, purpose);
        let used = self.0.get(&name).copied();
        let kept = used.filter(|&used| used < ROWS_BETWEEN_TRUNCATIONS || table.engine == Engine::Sqlite);
        db.batch(&match (used, kept) {
            (None, _) => recreate(&name, &format!("({})", table.definitions(places).join(", "))),
            (_, None) => format!("TRUNCATE {name}"),
            _ => format!("DELETE FROM {name}"),
        })?;
        self.0.insert(name.clone(), kept.unwrap_or(0));
        Ok(name)
    }

    /// The table's columns may have changed.
    pub fn forget(&mut self, table: &Table) {
        self.0.retain(|name, _| !name.ends_with(&table.tag));
    }
}

pub(super) fn name(table: &Table, purpose: &str) -> String {
    format!("{}.rowtide_{purpose}_{}", table.engine.pick("pg_temp", "temp"), table.tag)
}

pub(super) fn recreate(name: &str, definition: &str) -> String {
    format!("DROP TABLE IF EXISTS {name}; CREATE TABLE {name} {definition}")
}
