//! Comparing a table with the source's rows.
//!
//! Each range of the source is staged in the target's own types and joined there. So the two engines
//! need not agree on the order of keys, or on how a value prints.

use std::ops::ControlFlow;
use std::sync::Arc;

use rowtide_db::postgres::COMPRESS_QUICKLY;
use rowtide_db::{Connection, Result, Value, quote};

use super::merge::is_missing_from;
use super::staging::{self, Staging};
use super::table::Table;
use super::{history, list};
use crate::rows::{Encoding, Rows};
use crate::shape::{Form, Shape, meta};
use crate::target::Place;
use crate::target::readback::{Compare, Flaw, no_table};

pub(super) struct Comparison<'a> {
    db: &'a mut Connection,
    table: Table,
    staging: Staging,
    /// The places of the columns that come from the source.
    data: Vec<usize>,
    /// The rows that count as the table's present content.
    current: String,
    /// Every key so far, with its flaw if it has one.
    seen: String,
}

impl<'a> Comparison<'a> {
    pub fn begin(db: &'a mut Connection, shape: &Arc<Shape>) -> Result<Comparison<'a>> {
        let table = Table::resolve(db, shape)?;
        if !table.exists {
            return Err(no_table(&table.name));
        }
        db.batch(table.engine.pick(COMPRESS_QUICKLY, ""))?;
        let whole = table.sql(Place::Table);
        let current = match shape.form {
            Form::Mirror => whole.to_owned(),
            Form::SoftDelete => format!("(SELECT * FROM {whole} WHERE {} IS NULL)", quote(meta::DELETED_AT)),
            Form::Events => {
                let (name, view) = (staging::name(&table, "current"), history::view_name(&table.name));
                let rows = format!(
                    "AS SELECT * FROM {} WHERE {} IS NULL",
                    table.engine.table(&view),
                    quote(meta::VALID_TO)
                );
                db.batch(&format!("{}; {}", staging::recreate(&name, &rows), index(&table, &name)))?;
                name
            }
        };
        let seen = staging::name(&table, "seen");
        let columns = format!(r#"({}, "__$flaw" text)"#, table.definitions(&shape.key).join(", "));
        db.batch(&staging::recreate(&seen, &columns))?;
        let data = table.all_places().into_iter().filter(|&place| shape.columns[place].id != 0).collect();
        Ok(Comparison { db, table, staging: Staging::default(), data, current, seen })
    }

    /// SQLite is slow to insert outside a transaction. One that writes only temporary tables takes
    /// no write lock.
    fn stage(&mut self, purpose: &str, places: &[usize], rows: &Rows) -> Result<String> {
        self.db.snapshot(|db| self.staging.fill(db, &self.table, purpose, places, &[rows]))
    }
}

/// The statement that indexes a temporary table by the key.
fn index(table: &Table, temporary: &str) -> String {
    let name = temporary.split_once('.').map_or(temporary, |(_, bare)| bare);
    format!("CREATE INDEX {name}_key ON {name} ({})", list("", table.key()))
}

impl Compare for Comparison<'_> {
    fn encoding(&self) -> Encoding {
        self.table.encoding()
    }

    fn add(&mut self, rows: &Rows) -> Result<()> {
        let staged = self.stage("rows", &self.data.clone(), rows)?;
        let table_key = self.table.key();
        let table = &self.table;
        let sign = |&place: &usize| {
            format!("CASE WHEN {} THEN '1' ELSE '0' END", table.differs(&table.columns[place].name))
        };
        // SQLite refuses an expression that is more than 1,000 deep.
        let group = |places: &[usize]| format!("({})", Vec::from_iter(places.iter().map(sign)).join(" || "));
        let signs = Vec::from_iter(self.data.chunks(100).map(group)).join(" || ");
        self.db.batch(&format!(
            "INSERT INTO {} SELECT {}, CASE WHEN t.{} IS NULL THEN 'missing' ELSE nullif({signs}, '{}') END
             FROM {staged} s LEFT JOIN {} t ON {}",
            self.seen,
            list("s.", table.key()),
            quote(table_key[0]),
            "0".repeat(self.data.len()),
            self.current,
            table.same_key("t", "s"),
        ))
    }

    fn end_ranges(&mut self) -> Result<()> {
        let (seen, key) = (&self.seen, list("t.", self.table.key()));
        self.db.batch(&index(&self.table, seen))?;
        let is_extra = is_missing_from(&self.table, seen);
        self.db.batch(&format!(
            "INSERT INTO {seen} SELECT {key}, 'extra' FROM {} t WHERE {is_extra}",
            self.current
        ))
    }

    fn excuse(&mut self, keys: &Rows) -> Result<u64> {
        let staged = self.stage("keys", &self.table.shape.key.clone(), keys)?;
        let (seen, key) = (&self.seen, list("", self.table.key()));
        let excuse = format!(
            r#"DELETE FROM {seen} WHERE "__$flaw" IS NOT NULL AND ({key}) IN (SELECT * FROM {staged})"#
        );
        self.db.execute(&excuse, &[])
    }

    fn flaws(&mut self, visit: &mut dyn FnMut(Vec<Value>, Flaw) -> Result<()>) -> Result<()> {
        let key = list("", self.table.key());
        let query = format!(r#"SELECT * FROM {} WHERE "__$flaw" IS NOT NULL ORDER BY {key}"#, self.seen);
        self.db.stream(&query, |mut key| {
            let columns = self.data.iter().map(|&place| &self.table.columns[place].name);
            let flaw = Flaw::read(&key.pop().unwrap_or_default(), columns);
            visit(key, flaw).map(ControlFlow::Continue)
        })
    }
}
