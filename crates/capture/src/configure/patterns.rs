//! Patterns that were enabled, and the later tables that they take in.

use rowtide_db::catalog::{self, Pattern, Selection, Table, TableKind};
use rowtide_db::{Connection, Engine, Error, Result, params};
use rowtide_model::TableName;
use serde::{Deserialize, Serialize};

use super::enable::create_instance;
use super::{EnableOptions, exclusively, plan};
use crate::storage::{gaps, state};
use crate::{Instance, instances, postgres, source};

/// A new table's rows are logged under its lock, so only so many.
const MOST_EXISTING_ROWS: i64 = 100_000;

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Rule {
    pub tables: Selection,
    options: EnableOptions,
}

impl Rule {
    pub(super) fn new(db: &mut Connection, text: &str, options: &EnableOptions) -> Result<Rule> {
        Ok(Rule { tables: Selection::parse(db, text, &options.exclude)?, options: options.clone() })
    }

    pub(super) fn save(&self, db: &mut Connection) -> Result<()> {
        db.execute(
            "INSERT INTO rowtide.capture_patterns VALUES ($1, $2) ON CONFLICT (pattern) DO UPDATE SET rule = $2",
            params![json(&self.tables.pattern), json(self)],
        )?;
        // A table may have come since the catalog was read.
        state::next_generation(db)?;
        db.batch("UPDATE rowtide.capture_state SET catalog = ''")
    }
}

fn json(value: &impl Serialize) -> String {
    serde_json::to_string(value).expect("rules are plain data")
}

pub(crate) fn load(db: &mut Connection) -> Result<Vec<Rule>> {
    let stored: Vec<String> = db.query("SELECT rule FROM rowtide.capture_patterns ORDER BY pattern", &[])?;
    let damaged = |error| Error::failed(format!("a stored pattern is damaged: {error}"));
    stored.iter().map(|rule| serde_json::from_str(rule).map_err(damaged)).collect()
}

pub(super) fn forget(db: &mut Connection, patterns: &[Pattern]) -> Result<()> {
    for pattern in patterns {
        db.execute("DELETE FROM rowtide.capture_patterns WHERE pattern = $1", params![json(pattern)])?;
    }
    Ok(())
}

/// Keeps a disabled table from being taken in again.
pub(super) fn leave_out(db: &mut Connection, table: &TableName) -> Result<()> {
    for mut rule in load(db)?.into_iter().filter(|rule| rule.tables.takes(table, TableKind::Ordinary)) {
        rule.tables.leave_out(db.engine(), table);
        rule.save(db)?;
    }
    Ok(())
}

/// Enables the tables that patterns match and no instance has. Returns how many, and why others
/// could not be.
pub(crate) fn take_in_new_tables(db: &mut Connection) -> Result<(usize, Vec<Error>)> {
    if load(db)?.is_empty() {
        return Ok((0, Vec::new()));
    }
    exclusively(db, |db| {
        let (rules, mut known) = (load(db)?, instances(db)?);
        let (count_before, mut failures) = (known.len(), Vec::new());
        for (name, kind) in catalog::list(db)? {
            let Some(rule) = rules.iter().find(|rule| rule.tables.takes(&name, kind)) else { continue };
            if known.iter().any(|instance| instance.source == name) {
                continue;
            }
            let Some(table) = catalog::describe(db, &name)? else { continue };
            if known.iter().any(|instance| plan::is_for(db.engine(), instance, &table)) {
                continue;
            }
            match db.attempt(|db| take_in(db, &table, rule, &known))? {
                Ok(instance) => known.push(instance),
                Err(error) => failures.push(
                    error.context(format!("{} matches {} but is not captured", name, rule.tables.text)),
                ),
            }
        }
        Ok((known.len() - count_before, failures))
    })
}

fn take_in(db: &mut Connection, table: &Table, rule: &Rule, known: &[Instance]) -> Result<Instance> {
    let source = source::of(db);
    source.check_table(db, table)?;
    // Nobody is there to choose a name, so a long or taken one is made to fit.
    let (mut name, longest) = (plan::default_name(table), plan::longest_name(db.engine()));
    if name.len() > longest || known.iter().any(|instance| instance.name.eq_ignore_ascii_case(&name)) {
        let id: i32 = db.query_one("SELECT last_instance_id + 1 FROM rowtide.capture_state", &[])?;
        let suffix = format!("_{id}");
        name = format!("{}{suffix}", &name[..name.floor_char_boundary(longest - suffix.len())]);
    }
    let instance =
        create_instance(db, table, &EnableOptions { instance: Some(name), ..rule.options.clone() }, true)?;
    let count = format!(
        "SELECT count(*) FROM (SELECT 1 FROM {} LIMIT {}) AS few",
        db.engine().table(&table.name),
        MOST_EXISTING_ROWS + 1
    );
    let gap = |db: &mut Connection, cause: String| {
        let cause = format!("{cause} when {} took it in", rule.tables.text);
        gaps::record(db, &instance, instance.start_lsn.decrement(), Some(instance.start_lsn), &cause)
    };
    if db.engine() == Engine::Postgres && !postgres::checks::may_read_rows(db, table)? {
        gap(db, "its rows could not be read safely".into())?;
    } else if db.query_one::<i64>(&count, &[])? > MOST_EXISTING_ROWS {
        gap(db, format!("it had over {MOST_EXISTING_ROWS} rows"))?;
    } else {
        source.log_existing_rows(db, &instance)?;
    }
    tracing::info!("{} matches {}, and is now captured as {}.", table.name, rule.tables.text, instance.name);
    Ok(instance)
}
