//! The plain-SQL triggers that log one table's changed keys, in any program's connection.
//!
//! AFTER triggers take a version and log an insert, update or delete. BEFORE triggers leave notes
//! under the version that is next, which count only if the write then happens: the candidates of a
//! REPLACE, and the columns that an update sets. No trigger reads a column outside the key by a name
//! that would stop it from being dropped.

use rowtide_db::sqlite::triggers::TriggerPlan;
use rowtide_db::{Connection, Result, quote};

use super::{log_name, serials};
use crate::TrackedTable;

const TAKE_VERSION: &str = "UPDATE rowtide_tracking_counter SET version = version + 1;";

/// What the names of a table's triggers and of its guard index start with.
pub(super) fn prefix(id: i32) -> String {
    format!("rowtide_track_{id}_")
}

/// The id of the tracked table, if this is the name of its insert trigger.
pub(super) fn id_in(name: &str) -> Option<i32> {
    name.strip_prefix("rowtide_track_")?.strip_suffix("_insert")?.parse().ok()
}

/// The log has no constraint, since a writer's `OR IGNORE` or `OR REPLACE` would apply to it too.
pub(super) fn create_log(table: &TrackedTable) -> String {
    let (log, key) = (log_name(table.id), log_key(table));
    format!(
        "CREATE TABLE {log} (seq integer PRIMARY KEY, version integer, context, at real, op text, columns text, {key});
         CREATE INDEX {log}_version ON {log} (version);
         CREATE INDEX {log}_key ON {log} ({key})"
    )
}

pub(super) fn create(db: &mut Connection, table: &TrackedTable) -> Result<String> {
    let plan = TriggerPlan::new(db, &table.source)?;
    let (prefix, source) = (prefix(table.id), quote(&table.name.table));
    let trigger = |name: &str, event: &str, body: String| {
        format!("CREATE TRIGGER {prefix}{name} {event} ON {source} BEGIN {body} END;")
    };
    let insert =
        format!("INSERT INTO {} (version, context, at, op, columns, {})", log_name(table.id), log_key(table));
    let log = |version: &str, operation: char, columns: &str, row: &str, condition: &str| {
        let key = table
            .key
            .iter()
            .map(|column| format!("{row}.{}", quote(&column.name)))
            .collect::<Vec<_>>()
            .join(", ");
        format!(
            "{insert} SELECT {version}, context, julianday('now'), '{operation}', {columns}, {key}
             FROM rowtide_tracking_counter WHERE {condition};"
        )
    };
    let candidates = |in_update| {
        let key: Vec<_> = table.key.iter().map(|column| Some(&*column.name)).collect();
        let leading = "(SELECT version + 1 FROM rowtide_tracking_counter), (SELECT context FROM rowtide_tracking_counter),
                       julianday('now'), 'C', NULL";
        plan.select_candidates(in_update, leading, &key)
            .iter()
            .map(|found| format!("{insert} {found};"))
            .collect()
    };
    let same_key =
        table.key.iter().map(|column| format!("OLD.{0} IS NEW.{0} COLLATE BINARY", quote(&column.name)));
    let same_key = same_key.collect::<Vec<_>>().join(" AND ");
    let other_key = format!("NOT ({same_key})");
    let update = [
        // The notes list the columns. No column has the id 0.
        log("version", 'U', if table.tracks_columns { "'0'" } else { "NULL" }, "NEW", &same_key),
        log("version", 'D', "NULL", "OLD", &other_key),
        log("version", 'I', "NULL", "NEW", &other_key),
    ];
    let mut statements = vec![
        trigger(
            "insert",
            "AFTER INSERT",
            format!("{TAKE_VERSION} {}", log("version", 'I', "NULL", "NEW", "1")),
        ),
        trigger("update", "AFTER UPDATE", format!("{TAKE_VERSION} {}", update.concat())),
        trigger(
            "delete",
            "AFTER DELETE",
            format!("{TAKE_VERSION} {}", log("version", 'D', "NULL", "OLD", "1")),
        ),
        trigger("before_insert", "BEFORE INSERT", candidates(false)),
        trigger("before_update", &format!("BEFORE {}", plan.colliding_update()), candidates(true)),
        plan.create_guard_index(&format!("{prefix}guard")) + ";",
        serials::create_trigger(table),
    ];
    for column in table.source.columns.iter().filter(|column| table.tracks_columns && !column.is_generated) {
        // As in SQL Server, setting a key column stands for all columns.
        let is_key = table.key.iter().any(|part| part.id == column.id);
        let columns = if is_key { "NULL".into() } else { format!("'{}'", column.id) };
        let event = format!("BEFORE UPDATE OF {}", quote(&column.name));
        statements.push(trigger(
            &format!("column_{}", column.id),
            &event,
            log("version + 1", 'M', &columns, "OLD", "1"),
        ));
    }
    Ok(statements.concat())
}

fn log_key(table: &TrackedTable) -> String {
    (1..=table.key.len()).map(|number| format!("k{number}")).collect::<Vec<_>>().join(", ")
}
