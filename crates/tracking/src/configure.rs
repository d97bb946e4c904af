//! Starting and ending the tracking of a table, and following its DDL.

use std::slice;

use rowtide_db::catalog::{Table, TableKind};
use rowtide_db::state::may_administer;
use rowtide_db::{Connection, Engine, Error, Result, params};
use rowtide_model::TableName;

use crate::store::{FORMAT, exclusively, is_copy, void_copy};
use crate::table::{self, Condition, Row};
use crate::{Settings, TrackedTable, by_engine, find, patterns, settings, turn_on};

/// Tracks a table, and turns tracking on if it is off. For one that is tracked already, this mends
/// what DDL has broken. `None` leaves column tracking as it is, which at first is off.
pub fn track(db: &mut Connection, source: &Table, tracks_columns: Option<bool>) -> Result<TrackedTable> {
    Ok(track_each(db, slice::from_ref(source), tracks_columns)?.remove(0))
}

/// The same for several tables, all or none.
pub(crate) fn track_each(
    db: &mut Connection,
    sources: &[Table],
    tracks_columns: Option<bool>,
) -> Result<Vec<TrackedTable>> {
    sources.iter().try_for_each(check_trackable)?;
    db.transaction(|db| {
        if settings(db)?.is_none() {
            turn_on(db, &Settings::default())?;
        }
        exclusively(db, |db| {
            if !sources.is_empty() && is_copy(db)? {
                return Err(void_copy());
            }
            let mut new = Vec::new();
            for source in sources {
                if let Some(mut table) = find(db, &source.name)? {
                    table.tracks_columns = tracks_columns.unwrap_or(table.tracks_columns);
                    mend(db, &table)?;
                } else {
                    let id = new_id(db, source)?;
                    new.push(TrackedTable::new(id, source.clone(), tracks_columns.unwrap_or(false)));
                }
            }
            attach(db, &new)?;
            let renamed = |source: &Table| Error::failed(format!("{} has just been renamed", source.name));
            sources.iter().map(|source| find(db, &source.name)?.ok_or_else(|| renamed(source))).collect()
        })
    })
}

/// Removes a table's triggers and history. No kept pattern takes it in again.
pub fn untrack(db: &mut Connection, table: &TrackedTable) -> Result<()> {
    exclusively(db, |db| {
        patterns::leave_out(db, &table.name)?;
        retire(db, table.id)
    })
}

/// Follows DDL: renames functions, starts a table's history afresh where changes may have been
/// missed, forgets dropped tables, and takes in new ones that match a pattern. A role that may not
/// do so does nothing, and a table that is locked or cannot be mended is left for the next time.
pub fn refresh(db: &mut Connection) -> Result<()> {
    refresh_all(db).map(drop)
}

/// The same, which returns the tables that it has found tracked.
pub(crate) fn refresh_all(db: &mut Connection) -> Result<Vec<TrackedTable>> {
    let mut tables = Vec::new();
    if FORMAT.open(db)? && may_administer(db)? && !is_copy(db)? {
        for row in table::rows(db)? {
            tables.extend(refresh_row(db, &row)?);
        }
        patterns::take_in_new_tables(db, &tables)?;
    }
    Ok(tables)
}

/// [`find`] after a [`refresh`], which it skips if the table is tracked and sound.
pub fn find_refreshed(db: &mut Connection, name: &TableName) -> Result<Option<TrackedTable>> {
    match find(db, name)? {
        Some(table) if is_sound(db, &table)? => Ok(Some(table)),
        _ => refresh(db).and_then(|()| find(db, name)),
    }
}

fn is_sound(db: &mut Connection, table: &TrackedTable) -> Result<bool> {
    Ok(matches!(by_engine!(inspect(db, table))?, Condition::Sound))
}

fn refresh_row(db: &mut Connection, row: &Row) -> Result<Option<TrackedTable>> {
    match table::resolve(db, row)? {
        Some(table) if is_sound(db, &table)? => Ok(Some(table)),
        _ => try_aside(db, |db| follow(db, row.id)).and_then(|()| table::with_id(db, row.id)),
    }
}

/// Follows DDL that the open transaction has run on a table since a [`refresh`], with no row changed.
/// The history stays, also where SQLite needed the table rebuilt, unless the key is another.
pub fn follow_own_ddl(db: &mut Connection, before: &TrackedTable) -> Result<()> {
    let key = |table: &TrackedTable| table.key.iter().map(|column| column.name.clone()).collect::<Vec<_>>();
    if db.engine() == Engine::Sqlite
        && let Some(table) = find(db, &before.name)?.filter(|table| key(table) == key(before))
    {
        crate::sqlite::update(db, &table)?;
        save_layout(db, &table)?;
    }
    refresh(db)
}

/// Ends a table's history, so that every consumer reloads, and goes on tracking it.
pub fn start_afresh(db: &mut Connection, table: &TrackedTable, cause: &str) -> Result<()> {
    exclusively(db, |db| {
        by_engine!(break_history(db, table.id, cause))?;
        attach(db, slice::from_ref(table))
    })
}

/// Runs `work` all or nothing, and only warns if it fails while the connection lasts.
pub(crate) fn try_aside(db: &mut Connection, work: impl FnOnce(&mut Connection) -> Result<()>) -> Result<()> {
    exclusively(db, |db| {
        db.attempt(work)?.unwrap_or_else(|error| tracing::warn!("{error}"));
        Ok(())
    })
}

fn follow(db: &mut Connection, id: i32) -> Result<()> {
    // Another process may have been quicker.
    let Some(row) = table::row(db, id)? else { return Ok(()) };
    match table::resolve(db, &row)? {
        Some(table) => {
            mend(db, &table).map_err(|error| error.context(format!("cannot go on tracking {}", table.name)))
        }
        None => retire(db, row.id),
    }
}

fn mend(db: &mut Connection, table: &TrackedTable) -> Result<()> {
    match by_engine!(inspect(db, table))? {
        Condition::Sound => Ok(()),
        Condition::Outdated => {
            by_engine!(update(db, table))?;
            save_layout(db, table)
        }
        Condition::Broken(cause) => {
            check_trackable(&table.source)?;
            by_engine!(break_history(db, table.id, &cause))?;
            attach(db, slice::from_ref(table))?;
            tracing::warn!(
                "The history of {} starts afresh, as {cause}. Its consumers must reload.",
                table.name
            );
            Ok(())
        }
    }
}

/// Puts the triggers in place, with a history that starts now.
pub(crate) fn attach(db: &mut Connection, tables: &[TrackedTable]) -> Result<()> {
    if tables.is_empty() {
        return Ok(());
    }
    for table in tables {
        db.execute(
            "INSERT INTO rowtide.tracked_tables (id, schema_name, table_name, tracks_columns, is_retired)
             VALUES ($1, '', '', false, false) ON CONFLICT (id) DO UPDATE SET is_retired = false",
            params![table.id],
        )?;
    }
    let version = by_engine!(attach(db, tables))?;
    for table in tables {
        db.execute(
            "UPDATE rowtide.tracked_tables SET begin_version = $2, min_valid_version = $2, cleanup_version = NULL
             WHERE id = $1",
            params![table.id, version],
        )?;
        save_layout(db, table)?;
    }
    Ok(())
}

/// The break takes a version, so that a consumer who was up to date is not so after the table is
/// tracked again. Cleanup removes the row once the log is empty.
pub(crate) fn retire(db: &mut Connection, id: i32) -> Result<()> {
    by_engine!(detach(db, id))?;
    by_engine!(break_history(db, id, "it was not tracked for a time"))?;
    db.execute("UPDATE rowtide.tracked_tables SET is_retired = true WHERE id = $1", params![id]).map(drop)
}

fn save_layout(db: &mut Connection, table: &TrackedTable) -> Result<()> {
    if table.is_current() {
        return Ok(());
    }
    db.execute(
        "UPDATE rowtide.tracked_tables SET schema_name = $2, table_name = $3, tracks_columns = $4, layout = $5 WHERE id = $1",
        params![table.id, &table.name.schema, &table.name.table, table.tracks_columns, table.layout()],
    )
    .map(drop)
}

/// A table that was tracked before gets its id back, and with it the break.
fn new_id(db: &mut Connection, source: &Table) -> Result<i32> {
    let retired = db.query_opt(
        "SELECT id FROM rowtide.tracked_tables WHERE is_retired AND schema_name = $1 AND table_name = $2",
        params![&source.name.schema, &source.name.table],
    )?;
    match retired {
        Some(id) => Ok(id),
        None => db.query_one(
            "UPDATE rowtide.tracking SET last_table_id = last_table_id + 1 RETURNING last_table_id",
            &[],
        ),
    }
}

pub(crate) fn check_trackable(source: &Table) -> Result<()> {
    let (cause, fix) = match source.kind {
        TableKind::Partition => ("is a partition", "track the partitioned table that it belongs to"),
        TableKind::View | TableKind::External => {
            ("is a view, or a foreign or virtual table", "track the table that holds its rows")
        }
        _ if source.primary_key().is_none() => {
            ("has no primary key", "add one, or capture the table with `rowtide enable`, which needs none")
        }
        _ => return Ok(()),
    };
    Err(Error::invalid(format!("{} {cause}", source.name)).fix(fix))
}
