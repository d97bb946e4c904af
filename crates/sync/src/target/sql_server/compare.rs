//! Comparing a table with the source's rows, which are staged in its own types and joined there.

use std::sync::Arc;

use rowtide_db::{Result, Value, quote};
use rowtide_sqlserver::{Server, sql};

use super::history::view_name;
use super::table::{Table, definition, is_alike, list};
use crate::rows::{Encoding, Rows};
use crate::shape::Shape;
use crate::target::Place;
use crate::target::readback::{Compare, Flaw, no_table};

/// Every key so far, with its flaw if it has one.
const SEEN: &str = "#rowtide_seen";

pub(super) struct Comparison<'a> {
    server: &'a mut Server,
    table: Table,
    /// The rows that count as the table's present content.
    current: String,
}

impl<'a> Comparison<'a> {
    pub fn begin(server: &'a mut Server, shape: &Arc<Shape>) -> Result<Comparison<'a>> {
        let table = Table::resolve(server, shape)?;
        if !table.exists {
            return Err(no_table(&table.name));
        }
        let current = match table.is_history() {
            true => {
                format!("(SELECT * FROM {} WHERE __$valid_to IS NULL)", sql::table(&view_name(&table.name)))
            }
            false => format!("(SELECT * FROM {} t WHERE {})", table.sql(Place::Table), table.is_live()),
        };
        let table = if table.is_history() { table.without_event_columns() } else { table };
        let key = table.key().map(definition).collect::<Vec<_>>().join(", ");
        server.batch(&format!("DROP TABLE IF EXISTS {SEEN}"))?;
        server.batch(&format!("CREATE TABLE {SEEN} ({key}, __$flaw varchar(1024) NULL)"))?;
        server.batch(&format!("CREATE INDEX seen_key ON {SEEN} ({})", list("", table.key())))?;
        Ok(Comparison { server, table, current })
    }
}

impl Compare for Comparison<'_> {
    fn encoding(&self) -> Encoding {
        Encoding::Values
    }

    fn add(&mut self, rows: &Rows) -> Result<()> {
        let table = &self.table;
        let staged = table.stage_rows(self.server, Place::Table, &[rows])?;
        let signs = table
            .written(Place::Table)
            .map(|column| format!("CASE WHEN {} THEN '0' ELSE '1' END", is_alike(column)));
        let signs: Vec<_> = signs.collect();
        self.server.batch(&format!(
            "INSERT INTO {SEEN} SELECT {}, CASE WHEN t.{} IS NULL THEN 'missing' ELSE NULLIF({}, '{}') END
             FROM {staged} s LEFT JOIN {} t ON {}",
            list("s.", table.key()),
            quote(&table.columns[table.shape.key[0]].name),
            signs.join(" + "),
            "0".repeat(signs.len()),
            self.current,
            table.same_key(),
        ))
    }

    fn end_ranges(&mut self) -> Result<()> {
        let (key, is_extra) = (list("t.", self.table.key()), self.table.is_missing_from(SEEN));
        self.server.batch(&format!(
            "INSERT INTO {SEEN} SELECT {key}, 'extra' FROM {} t WHERE {is_extra}",
            self.current
        ))
    }

    fn excuse(&mut self, keys: &Rows) -> Result<u64> {
        let is_unchanged =
            self.table.is_missing_from(&self.table.stage_keys(self.server, Place::Table, keys)?);
        let excuse = format!("DELETE t FROM {SEEN} t WHERE t.__$flaw IS NOT NULL AND NOT {is_unchanged}");
        Ok(self.server.execute(&excuse)? as u64)
    }

    fn flaws(&mut self, visit: &mut dyn FnMut(Vec<Value>, Flaw) -> Result<()>) -> Result<()> {
        let table = &self.table;
        let key = table.key().map(|column| column.select(&format!("t.{}", quote(&column.name))));
        let (key, order) = (key.collect::<Vec<_>>().join(", "), list("t.", table.key()));
        let query =
            format!("SELECT {key}, t.__$flaw FROM {SEEN} t WHERE t.__$flaw IS NOT NULL ORDER BY {order}");
        self.server.stream(&query, |mut key| {
            let flaw = Flaw::read(
                &key.pop().unwrap_or_default(),
                table.written(Place::Table).map(|column| &column.name),
            );
            visit(key, flaw)
        })
    }
}
