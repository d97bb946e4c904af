//! Writing change rows, many to a statement.
//!
//! Each statement looks for its first row's place from the root of the table. The rows after that are
//! simply appended.

use std::collections::hash_map::Entry;

use foldhash::HashMap;
use rowtide_db::{Engine, Result};
use rowtide_model::{Lsn, Operation, UpdateMask};
use rusqlite::CachedStatement;
use rusqlite::types::ValueRef;

use super::image::Image;
use super::mover::{Target, Transaction};
use crate::Instance;
use crate::storage::change_table::written_columns;

const OWN_VALUES: usize = 5;
const VALUES_AT_ONCE: usize = 512;
const BYTES_AT_ONCE: usize = 256 * 1024;

/// The statements of one SQLite transaction. Rows may wait in them until [`Writer::finish`].
pub(super) struct Writer<'a> {
    pub db: &'a rusqlite::Connection,
    inserts: HashMap<i32, Insert<'a>>,
}

struct Insert<'a> {
    statement: CachedStatement<'a>,
    width: usize,
    most_rows: usize,
    rows: usize,
    bytes: usize,
}

impl<'a> Writer<'a> {
    pub fn new(db: &'a rusqlite::Connection) -> Writer<'a> {
        Writer { db, inserts: HashMap::default() }
    }

    /// Writes one changed row, as one or two change rows.
    #[inline]
    pub fn write(
        &mut self,
        target: &Target,
        transaction: &mut Transaction,
        mask: Option<&UpdateMask>,
        rows: &[(Operation, &Image)],
    ) -> Result<()> {
        let instance = &target.instance;
        let insert = match self.inserts.entry(instance.id) {
            Entry::Occupied(insert) => insert.into_mut(),
            Entry::Vacant(place) => place.insert(Insert::prepare(self.db, instance)?),
        };
        transaction.changes += 1;
        for &(operation, image) in rows {
            transaction.commands += i64::from(operation != Operation::AfterUpdate);
            let (statement, start) = (&mut insert.statement, insert.rows * insert.width);
            statement.raw_bind_parameter(start + 1, transaction.lsn.as_bytes())?;
            statement.raw_bind_parameter(start + 2, Lsn::new(0, transaction.changes).as_bytes())?;
            statement.raw_bind_parameter(start + 3, operation as i64)?;
            statement.raw_bind_parameter(start + 4, mask.unwrap_or(&target.every_column).as_bytes())?;
            statement.raw_bind_parameter(start + 5, transaction.commands)?;
            for (value, column) in image.values().zip(&instance.columns) {
                if column.key_ordinal.is_some() && value == ValueRef::Null {
                    transaction.miss(instance.id, "a row had NULL in its key");
                }
                statement.raw_bind_parameter(start + OWN_VALUES + column.ordinal as usize, value)?;
            }
            (insert.rows, insert.bytes) = (insert.rows + 1, insert.bytes + image.size());
            if insert.rows == insert.most_rows || insert.bytes >= BYTES_AT_ONCE {
                insert.run()?;
            }
        }
        Ok(())
    }

    pub fn finish(self) -> Result<()> {
        self.inserts.into_values().try_for_each(|mut insert| insert.run())
    }
}

impl<'a> Insert<'a> {
    fn prepare(db: &'a rusqlite::Connection, instance: &Instance) -> Result<Insert<'a>> {
        let width = OWN_VALUES + instance.columns.len();
        let most_rows = (VALUES_AT_ONCE / width).max(1);
        let rows = vec![format!("(?{})", ", ?".repeat(width - 1)); most_rows].join(", ");
        // With a bare parameter as its limit, SQLite would prepare it anew for each run.
        let sql = format!(
            "INSERT INTO {} SELECT * FROM (VALUES {rows}) LIMIT ? + 0",
            written_columns(Engine::Sqlite, instance)
        );
        Ok(Insert { statement: db.prepare_cached(&sql)?, width, most_rows, rows: 0, bytes: 0 })
    }

    fn run(&mut self) -> Result<()> {
        self.statement
            .raw_bind_parameter(self.most_rows * self.width + 1, std::mem::take(&mut self.rows) as i64)?;
        self.statement.raw_execute()?;
        if std::mem::take(&mut self.bytes) >= BYTES_AT_ONCE {
            self.statement.clear_bindings();
        }
        Ok(())
    }
}
