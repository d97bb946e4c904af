//! Which sync fills each table, and how many of its rows that sync wrote.
//!
//! The count costs nothing to keep, and shows a reload whether anyone else has added rows.

use rowtide_db::{Connection, Error, Result, params};

use super::table::Table;
use crate::target::{Place, Sweep};

/// Takes a table for a sync, unless it is in use.
pub(super) fn claim(db: &mut Connection, sync: &str, table: &Table, sweep: Sweep) -> Result<()> {
    let (name, source) = (&table.name, table.shape.source.to_string());
    let owner: Option<(String, String)> = db.query_opt(
        "SELECT sync, source_table FROM rowtide.synced_tables WHERE name = $1",
        params![&table.tag],
    )?;
    let reload = "choose another name with --schema or --rename, or replace its rows with --reload";
    match owner {
        Some((owner, table)) if owner == sync && table == source => return Ok(()),
        _ if sweep == Sweep::Everything => {}
        Some((owner, from)) if table.exists || table.has_load => {
            return Err(Error::invalid(format!(
                "the target's {name} is filled from {from} by the sync {owner}"
            ))
            .fix(reload));
        }
        _ if table.exists && has_rows(db, table.sql(Place::Table), "true")? => {
            return Err(Error::invalid(format!(
                "the target's {name} holds rows that this sync did not write"
            ))
            .fix(reload));
        }
        _ => {}
    }
    db.execute(
        "INSERT INTO rowtide.synced_tables VALUES ($1, $2, $3, 0)
         ON CONFLICT (name) DO UPDATE SET sync = $2, source_table = $3, own_rows = 0",
        params![&table.tag, sync, source],
    )
    .map(drop)
}

/// Counts rows that the sync has added. Fails if the table has passed to another.
pub(super) fn add(db: &mut Connection, sync: &str, table: &Table, rows: i64) -> Result<()> {
    let counted = db.execute(
        "UPDATE rowtide.synced_tables SET own_rows = own_rows + $3 WHERE name = $1 AND sync = $2",
        params![&table.tag, sync, rows],
    )?;
    if counted == 0 {
        return Err(Error::invalid(format!("another sync has taken over the target's {}", table.name))
            .fix(format!("run `rowtide sync remove {sync} {}`", table.shape.source)));
    }
    Ok(())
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
    Err(Error::invalid(format!(
        "the target's {} holds {all} rows, but the sync wrote {own}: it cannot tell rows that it did not write \
         from rows that the source has deleted",
        table.name
    ))
    .fix(format!("to remove every row that the source lacks, run `rowtide sync reload {sync} {}`", table.shape.source)))
}

pub(super) fn has_rows(db: &mut Connection, table: &str, condition: &str) -> Result<bool> {
    db.query_one(&format!("SELECT EXISTS (SELECT 1 FROM {table} AS t WHERE {condition})"), &[])
}
