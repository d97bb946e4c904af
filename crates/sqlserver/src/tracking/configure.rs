//! Turning tracking on and off.

use rowtide_db::{Error, Result};
use rowtide_model::TableName;

use super::{settings, tables};
use crate::{Server, catalog, sql};

/// What is `None` stays as it is, or is SQL Server's default.
#[derive(Clone, Debug, Default)]
pub struct TrackOptions {
    pub exclude: Vec<String>,
    pub track_columns: Option<bool>,
    pub retention_minutes: Option<i32>,
    pub auto_cleanup: Option<bool>,
}

#[derive(Clone, Debug, Default)]
pub struct Tracking {
    pub tracked: Vec<TableName>,
    /// A pattern's tables that have no primary key.
    pub skipped: Vec<TableName>,
}

fn switch(is_on: bool) -> &'static str {
    if is_on { "ON" } else { "OFF" }
}

/// Tracks the tables, and first the database if need be. Doing it twice is harmless.
pub fn track(server: &mut Server, texts: &[String], options: &TrackOptions) -> Result<Tracking> {
    let (present, mut outcome, mut statements) =
        (tables(server, &|_| true)?, Tracking::default(), Vec::new());
    for (table, is_named) in catalog::select(server, texts, &options.exclude)? {
        let name = table.name;
        match present.iter().find(|tracked| tracked.table.id == table.id) {
            Some(tracked) if options.track_columns.is_some_and(|wanted| wanted != tracked.tracks_columns) => {
                return Err(Error::invalid(format!(
                    "SQL Server cannot change whether {name} tracks its columns"
                ))
                .fix("untrack it first; its readers must then reload"));
            }
            Some(_) => {}
            None if !table.has_primary_key && is_named => {
                return Err(Error::invalid(format!("{name} has no primary key")).fix("add one"));
            }
            None if !table.has_primary_key => {
                outcome.skipped.push(name);
                continue;
            }
            None => statements.push(format!(
                "ALTER TABLE {} ENABLE CHANGE_TRACKING WITH (TRACK_COLUMNS_UPDATED = {})",
                sql::table(&name),
                switch(options.track_columns.unwrap_or(false))
            )),
        }
        outcome.tracked.push(name);
    }
    turn_on(server, options)?;
    statements.iter().try_for_each(|statement| server.batch(statement))?;
    Ok(outcome)
}

fn turn_on(server: &mut Server, options: &TrackOptions) -> Result<()> {
    let given = [
        options.retention_minutes.map(|minutes| format!("CHANGE_RETENTION = {minutes} MINUTES")),
        options.auto_cleanup.map(|is_on| format!("AUTO_CLEANUP = {}", switch(is_on))),
    ];
    let given = given.into_iter().flatten().collect::<Vec<_>>().join(", ");
    let change = match (settings(server)?.is_some(), given.is_empty()) {
        (true, true) => return Ok(()),
        (true, false) => format!("({given})"),
        (false, true) => "= ON".into(),
        (false, false) => format!("= ON ({given})"),
    };
    let changed = server.batch(&format!("ALTER DATABASE CURRENT SET CHANGE_TRACKING {change}"));
    changed.map_err(|error| error.context("cannot set Change Tracking for the database"))
}

/// Returns the tables that were tracked until now.
pub fn untrack(server: &mut Server, texts: &[String]) -> Result<Vec<TableName>> {
    let chosen = catalog::select(server, texts, &[])?;
    let ended = tables(server, &|name| chosen.iter().any(|(table, _)| table.name == *name))?;
    let end = |tracked: super::Tracked| {
        server.batch(&format!("ALTER TABLE {} DISABLE CHANGE_TRACKING", sql::table(&tracked.table.name)))?;
        Ok(tracked.table.name)
    };
    ended.into_iter().map(end).collect()
}
