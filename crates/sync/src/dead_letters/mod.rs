//! Rows that a target has rejected, kept in the source until they are replayed, replaced or discarded.

mod sorter;

use jiff::Timestamp;
use rowtide_db::state::{Readers, require_administrator, share_table};
use rowtide_db::{Connection, Error, Result, Value, params};

pub(crate) use self::sorter::Sorter;
use crate::rows::Row;
use crate::shape::Shape;
use crate::{json, registry};

/// With more than this, it is the target that is wrong and not some rows.
pub(crate) const MOST_LETTERS: usize = 1000;

/// A rejected row, with its masks applied.
#[derive(Clone, Debug)]
pub struct DeadLetter {
    /// Its table, as that was then.
    pub shape: Shape,
    /// One value for each of the shape's columns.
    pub row: Vec<Value>,
    pub cause: String,
    pub rejected_at: Timestamp,
}

/// `replay` is the number of the request that asks for the letter to be delivered.
pub(crate) fn create(db: &mut Connection) -> Result<()> {
    db.batch(
        "CREATE TABLE rowtide.dead_letters (
             sync text NOT NULL, source_table text NOT NULL, identity bytea NOT NULL,
             shape text NOT NULL, fields bytea NOT NULL, cause text NOT NULL,
             rejected_at timestamptz NOT NULL, replay bigint, PRIMARY KEY (sync, source_table, identity))",
    )?;
    share_table(db, "rowtide.dead_letters", Readers::Nobody)
}

/// Visits a sync's dead letters, oldest first.
pub fn for_each(
    db: &mut Connection,
    sync: &str,
    mut visit: impl FnMut(DeadLetter) -> Result<()>,
) -> Result<()> {
    let sync = registry::get(db, sync)?.name;
    require_administrator(db)?;
    let letters: Vec<(String, Vec<u8>)> = db.query(
        "SELECT source_table, identity FROM rowtide.dead_letters WHERE sync = $1 ORDER BY rejected_at",
        params![&sync],
    )?;
    for (table, identity) in letters {
        read(db, &sync, &table, &identity)?.map_or(Ok(()), &mut visit)?;
    }
    Ok(())
}

/// Has the sync deliver its dead letters again. Returns how many there are.
pub fn replay(db: &mut Connection, sync: &str) -> Result<u64> {
    let sync = registry::get(db, sync)?.name;
    require_administrator(db)?;
    db.transaction(|db| {
        registry::touch(db, &sync)?;
        let request = db.now()?.as_microsecond();
        db.execute("UPDATE rowtide.dead_letters SET replay = $2 WHERE sync = $1", params![&sync, request])
    })
}

/// Forgets the sync's dead letters, so that the target stays without them. Returns how many there were.
pub fn discard(db: &mut Connection, sync: &str) -> Result<u64> {
    let sync = registry::get(db, sync)?.name;
    require_administrator(db)?;
    forget(db, &sync, None)
}

/// Forgets those of one table, or else all.
pub(crate) fn forget(db: &mut Connection, sync: &str, table: Option<&str>) -> Result<u64> {
    counted(db, sync, |db| {
        db.execute(
            "DELETE FROM rowtide.dead_letters WHERE sync = $1 AND source_table = coalesce($2, source_table)",
            params![sync, table],
        )
    })
}

/// Changes the letters together with their count, which roles that may not read them can see.
fn counted<T>(
    db: &mut Connection,
    sync: &str,
    change: impl FnOnce(&mut Connection) -> Result<T>,
) -> Result<T> {
    db.transaction(|db| {
        // The sync's row is locked first, as everywhere.
        db.execute("UPDATE rowtide.syncs SET dead_letters = 0 WHERE name = $1", params![sync])?;
        let outcome = change(db)?;
        let count: Option<i64> = db.query_opt(
            "UPDATE rowtide.syncs SET dead_letters = (SELECT count(*) FROM rowtide.dead_letters WHERE sync = $1)
             WHERE name = $1 RETURNING dead_letters",
            params![sync],
        )?;
        if count > Some(MOST_LETTERS as i64) {
            return Err(Error::invalid(format!("it would have more than {MOST_LETTERS} dead letters")).fix(
                format!("mend the target and run `rowtide sync replay {sync}`, or discard the letters"),
            ));
        }
        Ok(outcome)
    })
}

/// Rows may be large, so they are read one by one.
fn read(db: &mut Connection, sync: &str, table: &str, identity: &[u8]) -> Result<Option<DeadLetter>> {
    let stored: Option<(String, Vec<u8>, String, Timestamp)> = db.query_opt(
        "SELECT shape, fields, cause, rejected_at FROM rowtide.dead_letters
         WHERE sync = $1 AND source_table = $2 AND identity = $3",
        params![sync, table, identity],
    )?;
    let Some((shape, fields, cause, rejected_at)) = stored else { return Ok(None) };
    Ok(Some(DeadLetter { shape: json::read(&shape)?, row: Row::decode(&fields)?, cause, rejected_at }))
}

impl DeadLetter {
    /// The row as it would be in a later shape of its table.
    fn row_in(&self, shape: &Shape) -> Vec<Value> {
        let value = |wanted: &crate::shape::Field| {
            let mut columns = self.shape.columns.iter().zip(&self.row);
            let found = columns
                .find(|(field, _)| field.id == wanted.id && (field.id != 0 || field.name == wanted.name));
            found.map_or(Value::Null, |(_, value)| value.clone())
        };
        shape.columns.iter().map(value).collect()
    }
}
