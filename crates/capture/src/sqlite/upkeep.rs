//! Keeping triggers in step with their tables' definitions.
//!
//! Nothing tells when another program's DDL ran, or what its writes did before the triggers were
//! made anew. So such a change is always a gap. DDL through [`alter_table`] is none.

use std::collections::HashMap;

use rowtide_db::catalog::{self, Table};
use rowtide_db::sqlite::Schema;
use rowtide_db::sqlite::triggers::new_columns_read;
use rowtide_db::{Connection, Engine, Error, Result, params};
use rowtide_model::TableName;

use super::census::Census;
use super::log::{self, Ddl};
use super::replaced;
use super::triggers::{self, Shape};
use crate::configure::{patterns, usable_keys};
use crate::evolve::{self, Evolution};
use crate::source::SourceColumn;
use crate::storage::{gaps, state};
use crate::{Instance, instances, read};

/// Whether no DDL has run since the triggers were last checked.
pub(super) fn is_current(db: &mut Connection) -> Result<bool> {
    Ok(Schema::version(db)?.to_string()
        == db.query_one::<String>("SELECT catalog FROM rowtide.capture_state", &[])?)
}

/// How the table and its triggers differ from what the instance knows.
pub(super) fn fault(db: &mut Connection, instance: &Instance) -> Result<Option<String>> {
    if is_current(db)? {
        return Ok(None);
    }
    Ok(match Schema::read(db)?.definition(&instance.source.table, &triggers::prefix(instance)) {
        Some(now) => instance.shape::<Shape>()?.definition.difference(&now),
        None => Some("the table was dropped or renamed".into()),
    })
}

fn note_current(db: &mut Connection) -> Result<()> {
    let version = Schema::version(db)?.to_string();
    db.execute("UPDATE rowtide.capture_state SET catalog = $1", params![version]).map(drop)
}

/// Mends every instance, and takes in new tables. Returns why some could not be.
pub(super) fn mend(db: &mut Connection) -> Result<Vec<Error>> {
    db.transaction(|db| {
        let (schema, all) = (Schema::read(db)?, instances(db)?);
        let mut failures = Vec::new();
        for instance in &all {
            failures.extend(mend_instance(db, &schema, &all, instance.clone())?);
        }
        failures.extend(patterns::take_in_new_tables(db)?.1);
        Census::request(db)?;
        note_current(db).map(|()| failures)
    })
}

fn mend_instance(
    db: &mut Connection,
    schema: &Schema,
    all: &[Instance],
    mut instance: Instance,
) -> Result<Option<Error>> {
    let (shape, prefix) = (instance.shape::<Shape>()?, triggers::prefix(&instance));
    let heir = heir(schema, all, &instance);
    let cause = match heir.as_deref().and_then(|name| schema.definition(name, &prefix)) {
        Some(now) => shape.definition.difference(&now),
        None if !instance.is_attached => return Ok(None),
        None => Some("the table was dropped".into()),
    };
    if cause.is_none() && instance.is_attached {
        return note_before_triggers(db, schema, instance, shape).map(|()| None);
    }
    let last_whole = read::stored_max_lsn(db)?.max(instance.capture_from.decrement());
    cause.iter().try_for_each(|cause| gaps::open(db, &mut instance, last_whole, cause))?;
    let renames = renames(schema, &instance);
    triggers::drop(db, &instance)?;
    let Some(table) =
        heir.map(|name| catalog::describe(db, &TableName::new("main", name))).transpose()?.flatten()
    else {
        note_drop(db, &instance, &format!("DROP TABLE {}", Engine::Sqlite.table(&instance.source)))?;
        return instance.save(db).map(|()| None);
    };
    let rebuilt = db.attempt(|db| {
        let mut rebuilt = instance.clone();
        let evolution = rebuild(db, &mut rebuilt, &table, &renames)?;
        let comment = cause.map(|cause| format!("-- {cause}"));
        let command = evolution.describe(Engine::Sqlite, &instance, &rebuilt).or(comment);
        let changes_type = evolution.changes_type;
        let ddl = command.as_deref().map(|command| Ddl { command, changes_type, changes_values: true });
        log::note_start(db, &rebuilt, ddl)?;
        let until = log::mark(db)?;
        gaps::close(db, &mut rebuilt, until)?;
        Ok(rebuilt)
    })?;
    rebuilt.as_ref().unwrap_or(&instance).save(db)?;
    Ok(rebuilt.err().map(|error| error.context(format!("{} is no longer captured", table.name))))
}

/// A new BEFORE trigger hides no change, but the reader must know of it.
fn note_before_triggers(
    db: &mut Connection,
    schema: &Schema,
    mut instance: Instance,
    shape: Shape,
) -> Result<()> {
    if shape.has_stale_old_rows || !triggers::has_stale_old_rows(db, schema, &instance.source.table)? {
        return Ok(());
    }
    instance.set_shape(&Shape { has_stale_old_rows: true, ..shape });
    instance.save(db)
}

/// The table that the instance should be on: the one with its triggers, unless a table that nobody
/// captures has taken the name that it was enabled under.
fn heir(schema: &Schema, all: &[Instance], instance: &Instance) -> Option<String> {
    let (prefix, home) = (triggers::prefix(instance), &instance.enabled_as.table);
    let exists = |name: &&String| schema.definition(name, &prefix).is_some();
    let is_free =
        |name: &&String| !all.iter().any(|other| schema.statement(name, &insert_trigger(other)).is_some());
    match triggers_table(schema, instance) {
        Some(table) if table.eq_ignore_ascii_case(home) => Some(table.into()),
        Some(table) => Some(Some(home).filter(exists).filter(is_free).map_or(table, String::as_str).into()),
        None => [home, &instance.source.table].into_iter().find(exists).cloned(),
    }
}

fn insert_trigger(instance: &Instance) -> String {
    format!("{}insert", triggers::prefix(instance))
}

fn triggers_table<'a>(schema: &'a Schema, instance: &'a Instance) -> Option<&'a str> {
    let trigger = insert_trigger(instance);
    schema
        .statement(&instance.source.table, &trigger)
        .map(|_| instance.source.table.as_str())
        .or_else(|| schema.table_of(&trigger))
}

/// Old column names with their new ones, as SQLite has kept them in the trigger.
fn renames(schema: &Schema, instance: &Instance) -> HashMap<String, String> {
    let trigger =
        triggers_table(schema, instance).and_then(|table| schema.statement(table, &insert_trigger(instance)));
    let old = instance.columns.iter().rev().filter_map(|column| column.fed_by().map(String::from));
    old.zip(trigger.map(new_columns_read).unwrap_or_default().into_iter().rev())
        .filter(|(old, new)| old != new)
        .collect()
}

fn rebuild(
    db: &mut Connection,
    instance: &mut Instance,
    table: &Table,
    renames: &HashMap<String, String>,
) -> Result<Evolution> {
    let columns: Vec<_> = table.columns.iter().map(SourceColumn::from).collect();
    let evolution = evolve::follow(db, instance, &columns, &usable_keys(table), |captured| {
        let old = captured.source_name.as_ref()?;
        let name = renames
            .get(old)
            .or(Some(old).filter(|old| !renames.values().any(|new| new.eq_ignore_ascii_case(old))))?;
        columns.iter().find(|column| column.name.eq_ignore_ascii_case(name))
    })?;
    (instance.source, instance.is_attached) = (table.name.clone(), true);
    triggers::create(db, table, instance).map(|()| evolution)
}

fn note_drop(db: &mut Connection, instance: &Instance, command: &str) -> Result<()> {
    log::note_ddl(db, instance, Ddl { command, changes_type: false, changes_values: false })
}

/// Runs `ddl` on a table that may be captured, and makes its triggers anew in the same transaction, so
/// that there is no gap. `ddl` may rebuild the table, and must write no rows that should be captured.
/// `command` is for the history.
pub fn alter_table<T>(
    db: &mut Connection,
    table: &TableName,
    command: &str,
    ddl: impl FnOnce(&mut Connection) -> Result<T>,
) -> Result<T> {
    db.transaction(|db| {
        let alteration = Alteration::begin(db, table)?;
        let result = ddl(db)?;
        alteration.finish(db, command).map(|()| result)
    })
}

/// The two halves of [`alter_table`], for a caller that runs the DDL between them in its own transaction.
#[must_use]
pub struct Alteration {
    /// `None` where capture is not installed.
    affected: Option<Vec<Instance>>,
}

impl Alteration {
    pub fn begin(db: &mut Connection, table: &TableName) -> Result<Alteration> {
        if !crate::is_installed(db)? {
            return Ok(Alteration { affected: None });
        }
        if !is_current(db)? && state::load(db)?.is_logging {
            mend(db)?.iter().for_each(|failure| tracing::warn!("{failure}"));
        }
        let is_on_table = |instance: &Instance| {
            instance.is_attached && instance.source.table.eq_ignore_ascii_case(&table.table)
        };
        let affected: Vec<_> = instances(db)?.into_iter().filter(is_on_table).collect();
        affected.iter().try_for_each(|instance| replaced::settle_in_place(db, instance))?;
        Ok(Alteration { affected: Some(affected) })
    }

    pub fn finish(self, db: &mut Connection, command: &str) -> Result<()> {
        let Some(affected) = self.affected else { return Ok(()) };
        state::next_generation(db)?;
        let schema = Schema::read(db)?;
        affected.into_iter().try_for_each(|instance| follow_own_ddl(db, &schema, instance, command))?;
        // Only the capture job takes in new tables and heirs.
        if patterns::load(db)?.is_empty() && instances(db)?.iter().all(|instance| instance.is_attached) {
            note_current(db)?;
        }
        Ok(())
    }
}

fn follow_own_ddl(db: &mut Connection, schema: &Schema, mut instance: Instance, command: &str) -> Result<()> {
    let was_rebuilt = triggers_table(schema, &instance).is_none();
    let name = TableName::new("main", triggers_table(schema, &instance).unwrap_or(&instance.source.table));
    let (renames, span) = (renames(schema, &instance), log::Span::load(db)?);
    triggers::drop(db, &instance)?;
    let Some(table) = catalog::describe(db, &name)? else {
        gaps::open(db, &mut instance, span.lsn(span.end), "the table was dropped")?;
        note_drop(db, &instance, command)?;
        return instance.save(db);
    };
    let evolution = rebuild(db, &mut instance, &table, &renames)?;
    let mut added = table.columns.iter().filter(|column| evolution.added.contains(&column.id));
    let changes_values =
        evolution.changes_type || added.any(|column| was_rebuilt || column.default.is_some());
    log::note_ddl(db, &instance, Ddl { command, changes_type: evolution.changes_type, changes_values })?;
    if was_rebuilt {
        Census::request(db)?;
    }
    if let Some(cause) = evolution.gap {
        let until = log::mark(db)?;
        gaps::record(db, &instance, span.lsn(span.end), Some(until), &cause)?;
    }
    instance.save(db)
}
