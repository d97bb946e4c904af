//! Keeping an instance and its change table in step with its source's columns and key.

use rowtide_db::{Connection, Engine, Result, quote};

use crate::source::SourceColumn;
use crate::storage::change_table::{self, MOST_COLUMNS, OWN_COLUMNS, spare_name};
use crate::{CapturedColumn, Instance};

/// A unique index over plain columns that are never NULL.
#[derive(Clone, Debug)]
pub(crate) struct Key<'a> {
    pub index: &'a str,
    pub columns: Vec<&'a str>,
    pub is_primary: bool,
    pub is_deferrable: bool,
}

/// What following the source came to.
#[derive(Debug, Default)]
pub(crate) struct Evolution {
    /// As clauses of `ALTER TABLE`.
    pub actions: Vec<String>,
    /// The source ids of the columns that are newly captured.
    pub added: Vec<i32>,
    pub changes_type: bool,
    /// Why consumers cannot go on from here, if they cannot.
    pub gap: Option<String>,
}

/// Brings the instance in line with its source's `columns` and `keys`. `successor` says which column
/// now feeds a captured one. The caller saves the instance.
pub(crate) fn follow<'a>(
    db: &mut Connection,
    instance: &mut Instance,
    columns: &'a [SourceColumn],
    keys: &[Key],
    successor: impl Fn(&CapturedColumn) -> Option<&'a SourceColumn>,
) -> Result<Evolution> {
    let mut evolution = Evolution::default();
    let before = instance.clone();
    let mut unclaimed: Vec<_> = columns.iter().collect();
    for column in instance.columns.iter_mut().filter(|column| column.source_name.is_some()) {
        match successor(column).and_then(|next| unclaimed.extract_if(.., |free| free.id == next.id).next()) {
            Some(source) => carry_over(db, &before, column, source, &mut evolution)?,
            None => evolution
                .actions
                .extend(column.source_name.take().map(|name| format!("DROP COLUMN {}", quote(&name)))),
        }
    }
    if instance.follows_columns {
        for source in unclaimed {
            evolution.actions.push(format!("ADD COLUMN {} {}", quote(&source.name), source.declared_type));
            if instance.columns.len() < MOST_COLUMNS {
                evolution.added.push(source.id);
                instance.columns.push(CapturedColumn::new(instance.columns.len() + 1, source));
            } else {
                evolution.gap =
                    Some(format!("its change table is full, so the column {} is not captured", source.name));
            }
        }
        follow_names(db, instance, &before)?;
    }
    evolution.gap = follow_key(instance, keys).or(evolution.gap);
    if db.engine() == Engine::Postgres && interface(instance) != interface(&before) {
        crate::postgres::functions::replace(db, instance)?;
    }
    Ok(evolution)
}

/// All that an instance's query functions depend on.
fn interface(instance: &Instance) -> (Vec<(&str, &str, Option<i32>)>, bool) {
    let columns =
        instance.columns.iter().map(|column| (&*column.name, &*column.storage_type, column.key_ordinal));
    (columns.collect(), instance.key_is_deferrable)
}

fn carry_over(
    db: &mut Connection,
    instance: &Instance,
    column: &mut CapturedColumn,
    source: &SourceColumn,
    evolution: &mut Evolution,
) -> Result<()> {
    if let Some(old) = column.source_name.as_ref().filter(|old| **old != source.name) {
        evolution.actions.push(format!("RENAME COLUMN {} TO {}", quote(old), quote(&source.name)));
    }
    let mut storage_type = column.storage_type.clone();
    if (&column.declared_type, &column.portable_type) != (&source.declared_type, &source.portable_type) {
        evolution.actions.push(format!("ALTER COLUMN {} TYPE {}", quote(&source.name), source.declared_type));
        evolution.changes_type = true;
        if storage_type != source.storage_type {
            storage_type = change_table::retype_column(db, instance, &column.name, &source.storage_type)?;
        }
    }
    *column = CapturedColumn {
        name: column.name.clone(),
        key_ordinal: column.key_ordinal,
        is_binary: source.is_binary && storage_type == source.storage_type,
        storage_type,
        ..CapturedColumn::new(column.ordinal as usize, source)
    };
    Ok(())
}

/// Gives live columns their source's names, and adds the new ones. A dropped column gives way.
fn follow_names(db: &mut Connection, instance: &mut Instance, before: &Instance) -> Result<()> {
    let engine = db.engine();
    let live: Vec<String> = instance.columns.iter().filter_map(|column| column.source_name.clone()).collect();
    for column in &mut instance.columns {
        let spare = |name: &str| spare_name(name, column.ordinal.into());
        column.name = match &column.source_name {
            Some(name) if OWN_COLUMNS.iter().any(|own| engine.same_name(own, name)) => spare(name),
            Some(name) => name.clone(),
            None if live.iter().any(|name| engine.same_name(name, &column.name)) => spare(&column.name),
            None => column.name.clone(),
        };
    }
    let renamed = || before.columns.iter().zip(&instance.columns).filter(|(old, new)| old.name != new.name);
    // In two steps, since columns may have swapped names.
    let interim = |column: &CapturedColumn| format!("__$renamed_{}", column.ordinal);
    renamed().try_for_each(|(old, _)| change_table::rename_column(db, before, &old.name, &interim(old)))?;
    renamed().try_for_each(|(old, new)| change_table::rename_column(db, before, &interim(old), &new.name))?;
    instance.columns[before.columns.len()..]
        .iter()
        .try_for_each(|column| change_table::add_column(db, before, column))
}

/// Keeps the key while an index enforces it, and else takes another. Returns the cause of the gap
/// that a change of key is: net changes across it would be wrong.
fn follow_key(instance: &mut Instance, keys: &[Key]) -> Option<String> {
    let index = instance.index.clone()?;
    let old: Vec<_> = instance.key().iter().map(|column| column.fed_by().unwrap_or("").to_owned()).collect();
    let is_same =
        |key: &&Key| key.columns.len() == old.len() && old.iter().all(|name| key.columns.contains(&&**name));
    if let Some(key) = keys.iter().filter(is_same).min_by_key(|key| key.index != index) {
        instance.index = Some(key.index.into());
        // Stored changes from a time when it was deferrable still need the careful query.
        instance.key_is_deferrable |= key.is_deferrable;
        return None;
    }
    let heir = keys
        .iter()
        .filter(|key| key.index == index || key.is_primary)
        .find(|key| instance.set_key(&key.columns));
    match heir {
        Some(key) => {
            instance.index = Some(key.index.into());
            instance.key_is_deferrable = key.is_deferrable;
            Some(format!("its key became ({})", key.columns.join(", ")))
        }
        None => {
            instance.set_key(&[]);
            (!old.is_empty()).then(|| "its key was dropped".into())
        }
    }
}

impl Evolution {
    /// The statement that would have had this effect, for when the real one is not known.
    pub fn describe(&self, engine: Engine, before: &Instance, now: &Instance) -> Option<String> {
        let mut actions = self.actions.clone();
        if before.source != now.source {
            actions.push(format!("RENAME TO {}", engine.table(&now.source)));
        }
        (!actions.is_empty())
            .then(|| format!("ALTER TABLE {} {}", engine.table(&before.source), actions.join(", ")))
    }
}
