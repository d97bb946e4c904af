//! The triggers of one instance.

use rowtide_db::catalog::Table;
use rowtide_db::sqlite::triggers::TriggerPlan;
use rowtide_db::sqlite::{Schema, TableDefinition};
use rowtide_db::{Connection, Engine, Result, params, quote};
use rowtide_model::Operation;
use serde::{Deserialize, Serialize};

use super::log::{self, CANDIDATE};
use crate::Instance;

const TRIGGERS: [&str; 5] = ["insert", "update", "delete", "before_insert", "before_update"];

/// What the triggers were made for.
#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Shape {
    pub definition: TableDefinition,
    pub identity: Vec<String>,
    /// The row can change between the moment SQLite reads `OLD` and the write itself.
    pub has_stale_old_rows: bool,
}

/// What the names of an instance's triggers and its guard index start with.
pub(super) fn prefix(instance: &Instance) -> String {
    format!("rowtide_cdc_{}_", instance.id)
}

/// The source columns of the log's slots, and `rowtide_log (…)` with those slots.
fn logged<'a>(instance: &'a Instance, identity: &'a [String]) -> (Vec<Option<&'a str>>, String) {
    let columns = identity
        .iter()
        .map(|name| Some(name.as_str()))
        .chain(instance.columns.iter().map(|column| column.fed_by()));
    let slots = [log::slots('k', identity.len()), log::slots('v', instance.columns.len())].concat();
    (columns.collect(), format!("rowtide_log (kind, instance, at, {})", slots.join(", ")))
}

fn leading(instance: &Instance, kind: i64) -> String {
    format!("{kind}, {}, julianday('now')", instance.id)
}

pub(super) fn create(db: &mut Connection, table: &Table, instance: &mut Instance) -> Result<()> {
    let plan = TriggerPlan::new(db, table)?;
    log::widen(db, plan.identity.len(), instance.columns.len())?;
    let (columns, log) = logged(instance, &plan.identity);
    let image =
        |row, operation: Operation| plan.select_row(row, &leading(instance, operation as i64), &columns);
    let candidates = |in_update| plan.select_candidates(in_update, &leading(instance, CANDIDATE), &columns);
    let bodies = [
        ("AFTER INSERT".into(), vec![image("NEW", Operation::Insert)]),
        (
            "AFTER UPDATE".into(),
            vec![image("OLD", Operation::BeforeUpdate), image("NEW", Operation::AfterUpdate)],
        ),
        ("AFTER DELETE".into(), vec![image("OLD", Operation::Delete)]),
        ("BEFORE INSERT".into(), candidates(false)),
        (format!("BEFORE {}", plan.colliding_update()), candidates(true)),
    ];
    let (prefix, name) = (prefix(instance), &table.name.table);
    for (trigger, (event, queries)) in TRIGGERS.iter().zip(bodies) {
        let body: String = queries.iter().map(|query| format!("INSERT INTO {log} {query};\n")).collect();
        db.batch(&format!("CREATE TRIGGER {prefix}{trigger} {event} ON {} BEGIN\n{body}END", quote(name)))?;
    }
    db.batch(&plan.create_guard_index(&format!("{prefix}guard")))?;
    let schema = Schema::of_table(db, name)?;
    instance.set_shape(&Shape {
        definition: schema.definition(name, &prefix).unwrap_or_default(),
        identity: plan.identity,
        has_stale_old_rows: has_stale_old_rows(db, &schema, name)?,
    });
    Ok(())
}

/// See [`Shape::has_stale_old_rows`].
pub(super) fn has_stale_old_rows(db: &mut Connection, schema: &Schema, table: &str) -> Result<bool> {
    // After a cascade to the row itself, entries are out of order, and no earlier image can mend that.
    let (sets_null, cascades): (bool, bool) = db.query_one(
        r#"SELECT count(*) > 0, total(on_update = 'CASCADE') > 0 FROM pragma_foreign_key_list($1) WHERE "table" = $1 COLLATE NOCASE"#,
        params![table],
    )?;
    Ok((sets_null || schema.has_before_triggers(table)) && !cascades)
}

pub(super) fn drop(db: &mut Connection, instance: &Instance) -> Result<()> {
    let prefix = prefix(instance);
    let triggers = TRIGGERS.map(|trigger| format!("DROP TRIGGER IF EXISTS {prefix}{trigger};")).concat();
    db.batch(&format!("{triggers} DROP INDEX IF EXISTS {prefix}guard"))
}

pub(super) fn log_existing_rows(db: &mut Connection, instance: &Instance) -> Result<()> {
    let shape: Shape = instance.shape()?;
    let (columns, log) = logged(instance, &shape.identity);
    let list: Vec<_> = columns.iter().map(|column| column.map_or("NULL".into(), quote)).collect();
    let (leading, table) =
        (leading(instance, Operation::Insert as i64), Engine::Sqlite.table(&instance.source));
    db.batch(&format!("INSERT INTO {log} SELECT {leading}, {} FROM {table}", list.join(", ")))?;
    // These rows were counted already.
    log::note_start(db, instance, None)?;
    log::mark(db).map(|_| ())
}
