//! The function that logs one table's changed keys.
//!
//! It is a row trigger, since those reach every partition, present or future, and also fire under
//! logical replication. It has no `WHEN` and no `UPDATE OF`, which would forbid altering those
//! columns. It runs with its owner's rights, and names the schema of everything that it uses,
//! because pinning the search path would cost each write more.

use rowtide_db::catalog::{Column, TableKind};
use rowtide_db::{Engine, quote};
use rowtide_model::ColumnType;

use super::display_clauses;
use crate::TrackedTable;

const EQUALS: &str = "OPERATOR(pg_catalog.=)";

pub(super) fn function_name(id: i32) -> String {
    format!("rowtide.track_{id}()")
}

pub(super) fn create_function(table: &TrackedTable) -> String {
    let settings = match table.key.iter().all(prints_alike_everywhere) {
        true => String::new(),
        false => format!("SET search_path = pg_catalog, pg_temp {}", display_clauses()),
    };
    format!(
        "CREATE OR REPLACE FUNCTION {} RETURNS trigger LANGUAGE plpgsql SECURITY DEFINER {settings} AS {}",
        function_name(table.id),
        Engine::Postgres.text(&body(table))
    )
}

fn prints_alike_everywhere(column: &Column) -> bool {
    use ColumnType::*;
    matches!(column.kind, Bool | SmallInt | Int | BigInt | Decimal(_) | Uuid | Char(_) | Text(_))
        && column.declared_type == column.portable_type
}

/// Every expression is set up anew in each transaction, so the usual write takes few. All else goes the
/// long way, which looks the key's columns up.
fn body(table: &TrackedTable) -> String {
    let is = |operation: &str| format!("TG_OP {EQUALS} '{operation}'");
    let names = format!("rowtide.tracking_column_names({})", source(table));
    let numbers = table.key.iter().map(|column| column.id.to_string()).collect::<Vec<_>>().join(",");
    let late_key = |row: &str| format!("rowtide.tracking_key({row}, {names}, '{{{numbers}}}')");
    let (differences, late_differences) = match table.tracks_columns {
        true => (differences(table), format!("rowtide.tracking_differences(OLD, NEW, {names})")),
        false => ("NULL".into(), "NULL".into()),
    };
    let (is_ours, name) = (is_ours(table), quote(&table.key[0].name));
    let (is_usual, keeps_key) = match table.has_integer_key() {
        true => (
            format!("{is_ours} AND rowtide.tracking_is_integer(CASE WHEN false THEN NEW.{name} END)"),
            format!("OLD.{name} {EQUALS} NEW.{name}"),
        ),
        false => (is_ours.clone(), is_same(&table.key)),
    };
    let usual = |operation, row, columns: &str| log(table, operation, key(table, row), columns);
    let late = |operation, variable: &str, columns: &str| {
        let hash = if table.has_integer_key() { "rowtide.tracking_number" } else { "pg_catalog.hash_array" };
        log(table, operation, (variable.into(), format!("{hash}({variable})")), columns)
    };
    format!(
        "BEGIN
            IF {is_unaltered} THEN
                IF {is_insert} AND {is_usual} THEN
                    {usual_insert} RETURN NULL;
                ELSIF {is_update} AND {is_usual} THEN
                    IF {keeps_key} THEN {usual_update} ELSE {usual_delete} {usual_insert} END IF; RETURN NULL;
                ELSIF {is_delete} AND {is_usual} THEN
                    {usual_delete} RETURN NULL;
                END IF;
            END IF;
            IF ({is_ours}) IS NOT TRUE THEN
                RETURN NULL;
            ELSIF {is_truncate} THEN
                PERFORM rowtide.tracking_break({id}, 'it was truncated');
                RETURN NULL;
            END IF;
            DECLARE
                old_key pg_catalog.text[] COLLATE pg_catalog.\"C\" := CASE WHEN NOT {is_insert} THEN {late_old} END;
                new_key pg_catalog.text[] COLLATE pg_catalog.\"C\" := CASE WHEN NOT {is_delete} THEN {late_new} END;
            BEGIN
                IF old_key {EQUALS} new_key THEN {late_update} RETURN NULL; END IF;
                IF old_key IS NOT NULL THEN {late_delete} END IF;
                IF new_key IS NOT NULL THEN {late_insert} END IF;
                RETURN NULL;
            END;
        END",
        id = table.id,
        is_unaltered = is_unaltered(table),
        is_insert = is("INSERT"),
        is_update = is("UPDATE"),
        is_delete = is("DELETE"),
        is_truncate = is("TRUNCATE"),
        keeps_key = replanned(table, keeps_key),
        usual_insert = usual('I', "NEW", "NULL"),
        usual_update = usual('U', "NEW", &differences),
        usual_delete = usual('D', "OLD", "NULL"),
        late_old = late_key("OLD"),
        late_new = late_key("NEW"),
        late_insert = late('I', "new_key", "NULL"),
        late_update = late('U', "new_key", &late_differences),
        late_delete = late('D', "old_key", "NULL"),
    )
}

fn source(table: &TrackedTable) -> String {
    format!("'{}'::pg_catalog.regclass", table.source.id)
}

/// Anyone may attach the function to a table of their own, and in a restored dump the OID is another's.
fn is_ours(table: &TrackedTable) -> String {
    let (source, root) = (source(table), "pg_catalog.pg_partition_root");
    match table.source.kind {
        TableKind::Partitioned => format!("{root}(TG_RELID) {EQUALS} {root}({source})"),
        _ => format!("TG_RELID {EQUALS} {source}"),
    }
}

/// Whether the columns that the function names still have those names. It is folded when planned.
fn is_unaltered(table: &TrackedTable) -> String {
    let (source, literal) = (source(table), |column: &Column| Engine::Postgres.text(&column.name));
    if !table.tracks_columns {
        let is_kept = |column: &Column| {
            format!("rowtide.tracking_column_name({source}, {}) {EQUALS} {}", column.id, literal(column))
        };
        return table.key.iter().map(is_kept).collect::<Vec<_>>().join(" AND ");
    }
    let (names, columns) = (format!("(rowtide.tracking_column_names({source}))"), &table.source.columns);
    let last = columns.last().map_or(0, |column| column.id);
    let by_number =
        (1..=last).map(|id| columns.iter().find(|column| column.id == id).map_or("NULL".into(), literal));
    format!(
        "{names}[:{last}] {EQUALS} ARRAY[{}] AND pg_catalog.array_remove({names}[{}:], NULL) {EQUALS} '{{}}'",
        by_number.collect::<Vec<_>>().join(", "),
        last + 1
    )
}

/// An expression that names the table is planned anew when a column's type changes.
fn replanned(table: &TrackedTable, expression: String) -> String {
    format!("(CASE WHEN {} IS NOT NULL THEN {expression} END)", source(table))
}

/// A row's key and its hash. `concat` prints a value by its type's own output, where a cast could run
/// anyone's function.
fn key(table: &TrackedTable, row: &str) -> (String, String) {
    if table.has_integer_key() {
        return ("NULL".into(), format!("{row}.{}", quote(&table.key[0].name)));
    }
    let parts = table.key.iter().map(|column| format!("pg_catalog.concat({row}.{})", quote(&column.name)));
    let text = format!("ARRAY[{}] COLLATE pg_catalog.\"C\"", parts.collect::<Vec<_>>().join(", "));
    (text.clone(), format!("pg_catalog.hash_array({text})"))
}

/// Comparing images works for every type, also those with no `=`.
fn is_same(columns: &[Column]) -> String {
    let row = |row: &str| {
        columns.iter().map(|column| format!("{row}.{}", quote(&column.name))).collect::<Vec<_>>().join(", ")
    };
    format!("pg_catalog.record_image_eq(ROW({}), ROW({}))", row("OLD"), row("NEW"))
}

fn differences(table: &TrackedTable) -> String {
    let numbers = table
        .source
        .columns
        .chunks(1)
        .map(|one| format!("CASE WHEN NOT {} THEN {} END", is_same(one), one[0].id));
    format!("pg_catalog.array_to_string(ARRAY[{}], ',')", numbers.collect::<Vec<_>>().join(", "))
}

fn log(table: &TrackedTable, operation: char, (key, hash): (String, String), columns: &str) -> String {
    let partition = if table.source.kind == TableKind::Partitioned { "TG_RELID" } else { "NULL" };
    format!(
        "INSERT INTO rowtide.tracking_log VALUES (
             pg_catalog.pg_current_xact_id(), pg_catalog.pg_snapshot_xmin(pg_catalog.pg_current_snapshot()),
             pg_catalog.clock_timestamp(), {hash}, {}, {partition}, '{operation}', {key},
             {}, pg_catalog.current_setting('rowtide.change_context', true));",
        table.id,
        replanned(table, format!("{columns}::pg_catalog.text")),
    )
}
