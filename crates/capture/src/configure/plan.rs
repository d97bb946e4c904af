//! Checking a request to capture one table, before anything is made.

use rowtide_db::catalog::{Table, TableKind, UniqueIndex};
use rowtide_db::{Connection, Engine, Error, Result};
use rowtide_model::Lsn;

use super::EnableOptions;
use crate::evolve::Key;
use crate::source::SourceColumn;
use crate::storage::change_table::{MOST_COLUMNS, OWN_COLUMNS};
use crate::{CapturedColumn, Instance};

/// On PostgreSQL, `fn_cdc_get_all_changes_` and the name must fit in 63 bytes.
pub fn longest_name(engine: Engine) -> usize {
    engine.pick(40, 100)
}

pub(super) fn default_name(table: &Table) -> String {
    format!("{}_{}", table.name.schema, table.name.table)
}

/// Whether the instance captures this table, or will once it is attached again.
pub(super) fn is_for(engine: Engine, instance: &Instance, table: &Table) -> bool {
    instance.source_id == Some(table.id)
        || [&instance.source, &instance.enabled_as]
            .iter()
            .any(|name| name.schema == table.name.schema && engine.same_name(&name.table, &table.name.table))
}

/// The instance that already does what is asked. Fails if one stands in the way.
pub(super) fn existing<'a>(
    engine: Engine,
    all: &'a [Instance],
    table: &Table,
    options: &EnableOptions,
) -> Result<Option<&'a Instance>> {
    let name = options.instance.clone().unwrap_or_else(|| default_name(table));
    let namesake = all.iter().find(|instance| instance.name.eq_ignore_ascii_case(&name));
    let on_table = |instance: &&Instance| is_for(engine, instance, table);
    let any_other = || all.iter().filter(|_| options.instance.is_none()).find(on_table);
    match (namesake.filter(on_table).or_else(any_other), namesake) {
        (Some(instance), _) => match differing_option(engine, instance, options) {
            None => Ok(Some(instance)),
            Some(option) => Err(Error::invalid(format!(
                "{} is already captured as {}, with another {option}",
                table.name, instance.name
            ))
            .fix("disable that instance first, or add a second one with --instance NAME")),
        },
        (None, Some(other)) => Err(Error::invalid(format!(
            "{} cannot have the instance name {name}, which {} has",
            table.name, other.source
        ))
        .fix("enable it by itself with --instance NAME")),
        (None, None) => Ok(None),
    }
}

fn differing_option(engine: Engine, instance: &Instance, options: &EnableOptions) -> Option<&'static str> {
    let differs = |asked: &Option<String>, has: &Option<String>| asked.is_some() && asked != has;
    let is_captured =
        |name: &String| instance.columns.iter().any(|column| engine.same_name(&column.name, name));
    let same_columns = |asked: &Vec<String>| {
        !instance.follows_columns && asked.len() == instance.columns.len() && asked.iter().all(is_captured)
    };
    [
        (differs(&options.role, &instance.role), "role"),
        (differs(&options.index, &instance.index), "index"),
        (differs(&options.tablespace, &instance.tablespace), "tablespace"),
        (options.on_truncate.is_some_and(|asked| asked != instance.on_truncate), "--on-truncate"),
        (options.columns.as_ref().is_some_and(|asked| !same_columns(asked)), "column list"),
    ]
    .into_iter()
    .find_map(|(differs, option)| differs.then_some(option))
}

/// The instance that `options` describe, not yet numbered or placed in the log.
pub(super) fn draft(
    db: &mut Connection,
    table: &Table,
    columns: &[SourceColumn],
    options: &EnableOptions,
) -> Result<Instance> {
    let engine = db.engine();
    check_kind(table)?;
    let mut instance = Instance {
        id: 0,
        name: checked_name(engine, table, options)?,
        source: table.name.clone(),
        source_id: engine.pick(Some(table.id), None),
        is_attached: true,
        start_lsn: Lsn::ZERO,
        role: options.role.clone(),
        index: None,
        key_is_deferrable: false,
        tablespace: options.tablespace.clone(),
        follows_columns: options.columns.is_none() && !options.fixes_columns,
        on_truncate: options.on_truncate.unwrap_or_default(),
        created_at: db.now()?,
        columns: chosen_columns(engine, table, columns, options)?,
        wants_net_changes: options.net_changes != Some(false),
        enabled_as: table.name.clone(),
        capture_from: Lsn::ZERO,
        shape: String::new(),
    };
    match chosen_key(engine, table, options)? {
        Some(key) if instance.set_key(&key.columns) => {
            instance.index = Some(key.index.into());
            instance.key_is_deferrable = key.is_deferrable;
        }
        Some(key) if instance.wants_net_changes => {
            return Err(Error::invalid(format!(
                "the column list leaves out part of the key of {}",
                table.name
            ))
            .fix(format!("include {}", key.columns.join(", "))));
        }
        None if options.net_changes == Some(true) => {
            return Err(Error::invalid(format!("net changes need a key, and {} has none", table.name))
                .fix("add a primary key, or name a unique index"));
        }
        _ => {}
    }
    Ok(instance)
}

fn check_kind(table: &Table) -> Result<()> {
    let (what, fix) = match table.kind {
        TableKind::Ordinary | TableKind::Partitioned => return Ok(()),
        TableKind::Partition => {
            ("a partition", "enable the partitioned table, which takes in all its partitions")
        }
        TableKind::View => ("a view", "enable the tables that it reads"),
        TableKind::External => ("a foreign or virtual table", "enable the table that holds its content"),
    };
    Err(Error::invalid(format!("{} is {what}, which cannot be captured", table.name)).fix(fix))
}

fn checked_name(engine: Engine, table: &Table, options: &EnableOptions) -> Result<String> {
    let name = options.instance.clone().unwrap_or_else(|| default_name(table));
    let longest = longest_name(engine);
    if name.trim().is_empty() || name.len() > longest {
        return Err(Error::invalid(format!(
            "the instance name '{name}' is empty or too long: the limit is {longest} bytes"
        ))
        .fix(format!("enable {} by itself with a shorter --instance NAME", table.name)));
    }
    Ok(name)
}

fn chosen_columns(
    engine: Engine,
    table: &Table,
    all: &[SourceColumn],
    options: &EnableOptions,
) -> Result<Vec<CapturedColumn>> {
    let listed = options.columns.as_deref();
    let has = |name: &String| all.iter().any(|column| engine.same_name(&column.name, name));
    if let Some(unknown) = listed.into_iter().flatten().find(|name| !has(name)) {
        let names: Vec<_> = all.iter().map(|column| column.name.as_str()).collect();
        return Err(Error::invalid(format!("{} has no column {unknown}", table.name))
            .fix(format!("choose from {}", names.join(", "))));
    }
    let is_listed = |column: &&SourceColumn| {
        listed.is_none_or(|names| names.iter().any(|name| engine.same_name(&column.name, name)))
    };
    let chosen: Vec<_> = all
        .iter()
        .filter(is_listed)
        .zip(1..)
        .map(|(column, ordinal)| CapturedColumn::new(ordinal, column))
        .collect();
    if let Some(clash) =
        chosen.iter().find(|column| OWN_COLUMNS.iter().any(|own| engine.same_name(own, &column.name)))
    {
        return Err(Error::invalid(format!(
            "the column {} of {} has a name that change tables use",
            clash.name, table.name
        ))
        .fix("rename it, or leave it out with --columns"));
    }
    if chosen.is_empty() || chosen.len() > MOST_COLUMNS {
        return Err(Error::invalid(format!("{} columns of {} cannot be captured", chosen.len(), table.name))
            .fix(format!("choose 1 to {MOST_COLUMNS} with --columns")));
    }
    Ok(chosen)
}

fn chosen_key<'a>(engine: Engine, table: &'a Table, options: &EnableOptions) -> Result<Option<Key<'a>>> {
    let Some(name) = &options.index else {
        return Ok(usable_keys(table).into_iter().find(|key| key.is_primary));
    };
    let fix = "name a unique index over NOT NULL columns, with no expression and no WHERE";
    let index = table.unique_indexes.iter().find(|index| engine.same_name(&index.name, name));
    let index =
        index.ok_or_else(|| Error::invalid(format!("{} has no unique index {name}", table.name)).fix(fix))?;
    let unfit =
        || Error::invalid(format!("the index {name} does not identify every row of {}", table.name)).fix(fix);
    as_key(table, index).map(Some).ok_or_else(unfit)
}

/// The table's indexes that can serve as a key.
pub(crate) fn usable_keys(table: &Table) -> Vec<Key<'_>> {
    table.unique_indexes.iter().filter_map(|index| as_key(table, index)).collect()
}

fn as_key<'a>(table: &'a Table, index: &'a UniqueIndex) -> Option<Key<'a>> {
    // SQLite lets NULL into most primary keys, but hardly a table has one. Its reader watches for that.
    let is_fit = |name: &&str| {
        table
            .column(name)
            .is_some_and(|column| !column.is_generated && (index.is_primary || !column.is_nullable))
    };
    let columns = index.columns.iter().map(|name| name.as_deref().filter(is_fit)).collect::<Option<_>>()?;
    let key =
        Key { index: &index.name, columns, is_primary: index.is_primary, is_deferrable: index.is_deferrable };
    (!index.is_partial).then_some(key)
}
