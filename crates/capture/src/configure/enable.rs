//! Making capture instances: all that were asked for, or none.

use rowtide_db::catalog::{self, Pattern, Table};
use rowtide_db::{Connection, Engine, Error, Result};
use serde::{Deserialize, Serialize};

use super::{disable, exclusively, patterns, plan, require_control};
use crate::source::SourceColumn;
use crate::storage::{self, change_table, state};
use crate::{Instance, OnTruncate, instances, jobs, postgres, read, source};

/// How to capture. Names are exact: [`catalog::parse_identifier`] reads them as people type them.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct EnableOptions {
    /// By default `<schema>_<table>`. A new name gives a table a further instance.
    pub instance: Option<String>,
    /// Only these columns, now and later.
    pub columns: Option<Vec<String>>,
    /// Only the columns that the table has now, as in SQL Server.
    pub fixes_columns: bool,
    /// The unique index that net changes go by, in place of the primary key.
    pub index: Option<String>,
    /// By default, net changes are offered if there is a key.
    pub net_changes: Option<bool>,
    /// The role that readers must also belong to. It is made if it is missing.
    pub role: Option<String>,
    /// Lets `role` be stored on SQLite, for a server that checks it.
    pub caller_enforces_role: bool,
    /// Starts just above the maximum LSN, not at it. A reader that watches for new instances between its
    /// checkpoint and the maximum, as Debezium does, would else overlook this one.
    pub starts_above_maximum: bool,
    pub tablespace: Option<String>,
    pub on_truncate: Option<OnTruncate>,
    /// Tables or patterns that the patterns leave out, as people type them.
    pub exclude: Vec<String>,
    /// Checks everything, and makes nothing.
    pub dry_run: bool,
}

/// The outcome of [`enable`].
#[derive(Clone, Debug, Default)]
pub struct Enabled {
    pub created: Vec<Instance>,
    /// Those that were there already.
    pub unchanged: Vec<Instance>,
    /// What the user should know.
    pub notices: Vec<String>,
}

/// Captures tables from now on. A pattern such as `sales.*` is kept, and takes in later tables.
/// On PostgreSQL no transaction may be open.
pub fn enable(db: &mut Connection, tables: &[impl AsRef<str>], options: &EnableOptions) -> Result<Enabled> {
    let was_installed = storage::is_installed(db)?;
    if was_installed {
        require_control(db)?;
    }
    source::of(db).check_database(db)?;
    check_options(db, options)?;
    exclusively(db, |db| {
        let (tables, patterns) = resolve(db, tables, options)?;
        let (new_tables, mut enabled) = check(db, tables, options)?;
        if !options.dry_run {
            enabled.created.clear();
            let made = make(db, &new_tables, &patterns, options, &mut enabled.created);
            if made.is_err() && db.engine() == Engine::Postgres {
                disable::undo_enable(db, &enabled.created, was_installed);
            }
            made?;
        }
        Ok(enabled)
    })
}

fn check_options(db: &mut Connection, options: &EnableOptions) -> Result<()> {
    if db.engine() == Engine::Postgres {
        return postgres::checks::options(db, options);
    }
    if options.tablespace.is_some() || options.role.is_some() && !options.caller_enforces_role {
        return Err(Error::invalid("SQLite has neither roles nor tablespaces")
            .fix("leave the option out: whoever may read the file may read its changes"));
    }
    Ok(())
}

/// The tables that the texts name now, and the patterns among the texts.
fn resolve(
    db: &mut Connection,
    texts: &[impl AsRef<str>],
    options: &EnableOptions,
) -> Result<(Vec<Table>, Vec<patterns::Rule>)> {
    let (mut tables, mut rules) = (Vec::new(), Vec::new());
    for text in texts.iter().map(AsRef::as_ref) {
        if Pattern::parse(db, text)?.has_wildcards() {
            let rule = patterns::Rule::new(db, text, options)?;
            for (name, _) in catalog::list(db)?.iter().filter(|(name, kind)| rule.tables.takes(name, *kind)) {
                tables.extend(catalog::describe(db, name)?);
            }
            rules.push(rule);
        } else {
            tables.push(catalog::find(db, text)?);
        }
    }
    tables.sort_by(|a, b| a.name.cmp(&b.name));
    tables.dedup_by(|a, b| a.name == b.name);
    let names_parts = options.instance.is_some() || options.index.is_some();
    if names_parts && (tables.len() > 1 || !rules.is_empty())
        || options.columns.is_some() && !rules.is_empty()
    {
        return Err(Error::invalid("--instance, --index and --columns are for a single table")
            .fix("enable each table by itself"));
    }
    if rules.is_empty() && !options.exclude.is_empty() {
        return Err(Error::invalid("--exclude is for patterns, and none was given")
            .fix("put the pattern in quotes, so that the shell leaves it alone: 'sales.*'"));
    }
    Ok((tables, rules))
}

/// Finds out whether each table can be captured. Returns those that are not yet, with their drafts.
fn check(db: &mut Connection, tables: Vec<Table>, options: &EnableOptions) -> Result<(Vec<Table>, Enabled)> {
    let (mut known, mut new_tables, mut enabled) = (instances(db)?, Vec::new(), Enabled::default());
    if tables.is_empty() {
        enabled.notices.push("No table matches yet.".into());
    }
    for table in tables {
        if let Some(instance) = plan::existing(db.engine(), &known, &table, options)? {
            if db.engine() == Engine::Postgres {
                postgres::checks::succession(db, instance, &table)?;
            }
            enabled.unchanged.push(instance.clone());
            continue;
        }
        let columns: Vec<_> = table.columns.iter().map(SourceColumn::from).collect();
        let draft = plan::draft(db, &table, &columns, options)?;
        enabled.notices.extend(source::of(db).check_table(db, &table)?);
        known.push(draft.clone());
        enabled.created.push(draft);
        new_tables.push(table);
    }
    if db.engine() == Engine::Postgres && !new_tables.is_empty() {
        enabled.notices.extend(postgres::checks::notices(db)?);
    }
    Ok((new_tables, enabled))
}

fn make(
    db: &mut Connection,
    tables: &[Table],
    rules: &[patterns::Rule],
    options: &EnableOptions,
    made: &mut Vec<Instance>,
) -> Result<()> {
    storage::install(db)?;
    if !state::load(db)?.is_logging {
        source::of(db).start_log(db)?;
        jobs::restore_dropped(db)?;
    }
    for table in tables {
        made.push(db.transaction(|db| create_instance(db, table, options, false))?);
    }
    db.transaction(|db| rules.iter().try_for_each(|rule| rule.save(db)))
}

/// Captures one table, within the open transaction. With `starts_exactly`, no range may begin before
/// this moment.
pub(super) fn create_instance(
    db: &mut Connection,
    table: &Table,
    options: &EnableOptions,
    starts_exactly: bool,
) -> Result<Instance> {
    let source = source::of(db);
    state::next_generation(db)?;
    let columns = source.lock(db, table)?;
    // Only now can the table no longer change.
    let table = &catalog::describe(db, &table.name)?.filter(|now| now.id == table.id).ok_or_else(|| {
        Error::invalid(format!("{} was replaced in the meantime", table.name)).fix("try again")
    })?;
    let mut instance = plan::draft(db, table, &columns, options)?;
    instance.id = db.query_one(
        "UPDATE rowtide.capture_state SET last_instance_id = last_instance_id + 1 RETURNING last_instance_id",
        &[],
    )?;
    instance.capture_from = source.attach(db, table, &mut instance)?;
    // Starting at the maximum LSN makes every checkpoint that is taken from now on valid. But a reader
    // that hands over from another instance, live or disabled, must learn where this one truly begins.
    let max_lsn = read::stored_max_lsn(db)?;
    let has_forerunner = max_lsn <= state::load(db)?.disabled_lsn.increment()
        || db.query_one(
            "SELECT EXISTS (SELECT 1 FROM rowtide.instances WHERE source_id = $3 OR source_schema = $1 AND source_table = $2)",
            rowtide_db::params![&table.name.schema, &table.name.table, instance.source_id],
        )?;
    let earliest = if options.starts_above_maximum { max_lsn.increment() } else { max_lsn };
    instance.start_lsn = if starts_exactly || has_forerunner { instance.capture_from } else { earliest };
    instance.save(db)?;
    change_table::create(db, &instance)?;
    Ok(instance)
}

impl From<&catalog::Column> for SourceColumn {
    /// With no storage type, which is how SQLite keeps any value as it is.
    fn from(column: &catalog::Column) -> SourceColumn {
        SourceColumn {
            id: column.id,
            name: column.name.clone(),
            declared_type: column.declared_type.clone(),
            portable_type: column.portable_type.clone(),
            storage_type: String::new(),
            is_binary: true,
            is_generated: column.is_generated,
        }
    }
}
