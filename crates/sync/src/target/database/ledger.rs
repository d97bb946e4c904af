//! Where a target keeps each table's [owner](crate::target::ownership).

use rowtide_db::{Connection, Result, params};

use super::table::Table;
use crate::target::ownership::Filling;
use crate::target::{Place, Sweep};

fn filling<'a>(sync: &'a str, table: &'a Table) -> Filling<'a> {
    Filling { sync, name: &table.name, source: &table.shape.source }
}

/// Takes a table for a sync, unless it is in use.
pub(super) fn claim(db: &mut Connection, sync: &str, table: &Table, sweep: Sweep) -> Result<()> {
    let owner = db.query_opt(
        "SELECT sync, source_table FROM rowtide.synced_tables WHERE name = $1",
        params![&table.tag],
    )?;
    let is_filled = || Ok(table.exists && has_rows(db, table.sql(Place::Table), "true")?);
    if !filling(sync, table).takes_over(owner, table.exists || table.has_load, sweep, is_filled)? {
        return Ok(());
    }
    db.execute(
        "INSERT INTO rowtide.synced_tables VALUES ($1, $2, $3, 0)
         ON CONFLICT (name) DO UPDATE SET sync = $2, source_table = $3, own_rows = 0",
        params![&table.tag, sync, table.shape.source.to_string()],
    )
    .map(drop)
}

/// Counts rows that the sync has added. Fails if the table has passed to another.
pub(super) fn add(db: &mut Connection, sync: &str, table: &Table, rows: i64) -> Result<()> {
    let counted = db.execute(
        "UPDATE rowtide.synced_tables SET own_rows = own_rows + $3 WHERE name = $1 AND sync = $2",
        params![&table.tag, sync, rows],
    )?;
    if counted == 0 { Err(filling(sync, table).lost()) } else { Ok(()) }
}

/// Declares that all of the table's rows are the sync's.
pub(super) fn own_all(db: &mut Connection, sync: &str, table: &Table) -> Result<()> {
    let (own, all) = counts(db, table)?;
    add(db, sync, table, all - own)
}

fn counts(db: &mut Connection, table: &Table) -> Result<(i64, i64)> {
    let own =
        db.query_one("SELECT own_rows FROM rowtide.synced_tables WHERE name = $1", params![&table.tag])?;
    Ok((own, db.query_one(&format!("SELECT count(*) FROM {}", table.sql(Place::Table)), &[])?))
}

/// Fails if rows that match `doomed` may be someone else's.
pub(super) fn require_own(db: &mut Connection, sync: &str, table: &Table, doomed: &str) -> Result<()> {
    let (own, all) = counts(db, table)?;
    if all == own || !has_rows(db, table.sql(Place::Table), doomed)? {
        return Ok(());
    }
    Err(filling(sync, table).doubt(own, all))
}

pub(super) fn has_rows(db: &mut Connection, table: &str, condition: &str) -> Result<bool> {
    db.query_one(&format!("SELECT EXISTS (SELECT 1 FROM {table} AS t WHERE {condition})"), &[])
}
