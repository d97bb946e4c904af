//! Telling a table's columns apart across renames, for which SQLite has no ids.
//!
//! Each column gets a serial number, and a place in the `UPDATE OF` list of a trigger that does nothing.

use rowtide_db::sqlite::Schema;
use rowtide_db::sqlite::triggers::updated_columns;
use rowtide_db::{Connection, Result, quote};
use serde::{Deserialize, Serialize};

use super::triggers::prefix;
use crate::TrackedTable;

/// The columns as they were when the trigger was made, in the order of its list.
#[derive(Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Serials {
    columns: Vec<(String, u32)>,
    last: u32,
}

fn trigger_name(table: &TrackedTable) -> String {
    format!("{}names", prefix(table.id))
}

pub(super) fn create_trigger(table: &TrackedTable) -> String {
    let columns: Vec<_> = table.source.columns.iter().map(|column| quote(&column.name)).collect();
    format!(
        "CREATE TRIGGER {} BEFORE UPDATE OF {} ON {} WHEN 0 BEGIN SELECT 0; END;",
        trigger_name(table),
        columns.join(", "),
        quote(&table.name.table)
    )
}

impl Serials {
    /// The serial of each of the table's present columns. A new column has none, and nor has one that
    /// has taken a dropped one's name: nothing shows which of the two is left. After a rebuild, names count.
    pub fn find(&self, db: &mut Connection, table: &TrackedTable) -> Result<Vec<Option<u32>>> {
        let schema = Schema::of_table(db, &table.name.table)?;
        let trigger = schema.statement(&table.name.table, &trigger_name(table));
        let stored_names = || self.columns.iter().map(|(name, _)| name.clone()).collect();
        let names = trigger.map_or_else(stored_names, updated_columns);
        let serial_of = |wanted: &str| {
            let mut namesakes =
                names.iter().zip(&self.columns).filter(|(name, _)| name.eq_ignore_ascii_case(wanted));
            namesakes.next().filter(|_| namesakes.next().is_none()).map(|(_, (_, serial))| *serial)
        };
        Ok(table.source.columns.iter().map(|column| serial_of(&column.name)).collect())
    }

    /// Those of the present columns, with a new one for each that has none.
    pub fn renewed(&self, db: &mut Connection, table: &TrackedTable) -> Result<Serials> {
        let mut renewed = Serials { columns: Vec::new(), last: self.last };
        for (column, serial) in table.source.columns.iter().zip(self.find(db, table)?) {
            renewed.last += u32::from(serial.is_none());
            renewed.columns.push((column.name.clone(), serial.unwrap_or(renewed.last)));
        }
        Ok(renewed)
    }
}
