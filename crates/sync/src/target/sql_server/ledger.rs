//! The two tables of our own in the target: each sync's checkpoint with its fence, and each table's owner.

use std::sync::Arc;

use rowtide_db::{Error, Result};
use rowtide_sqlserver::{Server, sql};

use super::table::Table;
use crate::json;
use crate::target::checkpoints::{other_source, taken_over};
use crate::target::ownership::Filling;
use crate::target::{Checkpoint, Claimant, Place, Sweep};

const CHECKPOINTS: &str = "dbo.__rowtide_checkpoints";
const TABLES: &str = "dbo.__rowtide_tables";
const ALREADY_THERE: &str = "2714";

fn install(server: &mut Server) -> Result<()> {
    for (table, columns) in [
        (
            CHECKPOINTS,
            "source_id nvarchar(300) NOT NULL, fence bigint NOT NULL, reached nvarchar(50) NOT NULL, tables nvarchar(max) NOT NULL",
        ),
        (
            TABLES,
            "sync nvarchar(100) NOT NULL, source_table nvarchar(4000) NOT NULL, own_rows bigint NOT NULL",
        ),
    ] {
        let create = format!(
            "IF OBJECT_ID(N'{table}') IS NULL CREATE TABLE {table} (name nvarchar(100) PRIMARY KEY, {columns})"
        );
        match server.batch(&create) {
            // Another sync was quicker.
            Err(error) if error.sql_state() == Some(ALREADY_THERE) => {}
            outcome => outcome.map_err(in_target)?,
        }
    }
    Ok(())
}

fn in_target(error: Error) -> Error {
    error.context("the target").or_fix("its login needs db_ddladmin, db_datareader and db_datawriter")
}

pub(super) fn peek(server: &mut Server, sync: &str) -> Result<Option<(String, Checkpoint)>> {
    let query =
        format!("SELECT source_id, reached, tables FROM {CHECKPOINTS} WHERE name = {}", sql::text(sync));
    let row: Option<(String, String, String)> = server
        .query_opt(&format!("IF OBJECT_ID(N'{CHECKPOINTS}') IS NOT NULL EXEC ({})", sql::text(&query)))?;
    let Some((source_id, position, tables)) = row else { return Ok(None) };
    Ok(Some((source_id, Checkpoint { position: json::read(&position)?, tables: tables.into() })))
}

/// The right to save one sync's checkpoint, until someone raises the fence.
pub(super) struct Claim {
    pub sync: String,
    fence: i64,
    saved_tables: Arc<str>,
}

impl Claim {
    pub fn take(server: &mut Server, claimant: &Claimant) -> Result<(Claim, Checkpoint)> {
        install(server)?;
        let (sync, source_id) = (sql::text(&claimant.sync), sql::text(&claimant.source_id));
        server.transaction(|server| {
            // This also waits for a predecessor's last commit.
            if server.execute(&format!("UPDATE {CHECKPOINTS} SET fence = fence + 1 WHERE name = {sync}"))? == 0 {
                server.batch(&format!("INSERT INTO {CHECKPOINTS} VALUES ({sync}, {source_id}, 1, N'null', N'')"))?;
            }
            let (stored_id, mut checkpoint) = peek(server, &claimant.sync)?.unwrap_or_default();
            if stored_id != claimant.source_id {
                claimant.replaces_source.then_some(()).ok_or_else(|| other_source(&claimant.sync))?;
                server.batch(&format!(
                    "UPDATE {CHECKPOINTS} SET source_id = {source_id}, reached = N'null', tables = N'' WHERE name = {sync}"
                ))?;
                checkpoint = Checkpoint::default();
            }
            let fence = server.query_one(&format!("SELECT fence FROM {CHECKPOINTS} WHERE name = {sync}"))?;
            Ok((Claim { sync: claimant.sync.clone(), fence, saved_tables: checkpoint.tables.clone() }, checkpoint))
        })
    }

    /// Call [`Claim::confirm`] once the open transaction has committed.
    pub fn save(&self, server: &mut Server, checkpoint: &Checkpoint) -> Result<()> {
        let has_changed = checkpoint.tables != self.saved_tables;
        let tables =
            if has_changed { format!(", tables = {}", sql::text(&checkpoint.tables)) } else { String::new() };
        let saved = server.execute(&format!(
            "UPDATE {CHECKPOINTS} SET reached = {}{tables} WHERE name = {} AND fence = {}",
            sql::text(&json::write(&checkpoint.position)),
            sql::text(&self.sync),
            self.fence
        ))?;
        if saved == 0 { Err(taken_over(&self.sync)) } else { Ok(()) }
    }

    pub fn confirm(&mut self, checkpoint: &Checkpoint) {
        self.saved_tables = checkpoint.tables.clone();
    }
}

fn filling<'a>(sync: &'a str, table: &'a Table) -> Filling<'a> {
    Filling { sync, name: &table.name, source: &table.shape.source }
}

/// Takes a table for a sync, unless it is in use.
pub(super) fn claim(server: &mut Server, sync: &str, table: &Table, sweep: Sweep) -> Result<()> {
    let tag = sql::text(&table.tag);
    let owner = server.query_opt(&format!("SELECT sync, source_table FROM {TABLES} WHERE name = {tag}"))?;
    let is_filled = || Ok(table.exists && has_rows(server, table, "1 = 1")?);
    if !filling(sync, table).takes_over(owner, table.exists || table.has_load, sweep, is_filled)? {
        return Ok(());
    }
    let (sync, source) = (sql::text(sync), sql::text(&table.shape.source.to_string()));
    server.batch(&format!(
        "DELETE FROM {TABLES} WHERE name = {tag}; INSERT INTO {TABLES} VALUES ({tag}, {sync}, {source}, 0)"
    ))
}

/// Counts rows that the sync has added. Fails if the table has passed to another.
pub(super) fn add(server: &mut Server, sync: &str, table: &Table, rows: i64) -> Result<()> {
    let (tag, owner) = (sql::text(&table.tag), sql::text(sync));
    let count =
        format!("UPDATE {TABLES} SET own_rows = own_rows + {rows} WHERE name = {tag} AND sync = {owner}");
    if server.execute(&count)? == 0 { Err(filling(sync, table).lost()) } else { Ok(()) }
}

/// Declares that all of the table's rows are the sync's.
pub(super) fn own_all(server: &mut Server, sync: &str, table: &Table) -> Result<()> {
    let (own, all) = counts(server, table)?;
    add(server, sync, table, all - own)
}

/// Fails if rows that match `doomed` may be someone else's.
pub(super) fn require_own(server: &mut Server, sync: &str, table: &Table, doomed: &str) -> Result<()> {
    let (own, all) = counts(server, table)?;
    if all != own && has_rows(server, table, doomed)? {
        Err(filling(sync, table).doubt(own, all))
    } else {
        Ok(())
    }
}

fn counts(server: &mut Server, table: &Table) -> Result<(i64, i64)> {
    let (all, tag) = (table.sql(Place::Table), sql::text(&table.tag));
    server.query_one(&format!(
        "SELECT own_rows, (SELECT COUNT_BIG(*) FROM {all}) FROM {TABLES} WHERE name = {tag}"
    ))
}

fn has_rows(server: &mut Server, table: &Table, condition: &str) -> Result<bool> {
    let rows = format!("SELECT 1 FROM {} t WHERE {condition}", table.sql(Place::Table));
    server.query_one(&format!("SELECT CASE WHEN EXISTS ({rows}) THEN 1 ELSE 0 END"))
}
