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

fn body(table: &TrackedTable) -> String {
    let id = table.id;
    let source = format!("'{}'::pg_catalog.regclass", table.source.id);
    let names = format!("rowtide.tracking_column_names({source})");
    // Anyone may attach the function to a table of their own, and in a restored dump the OID is another's.
    let is_ours = match table.source.kind {
        TableKind::Partitioned => format!(
            "pg_catalog.pg_partition_root(TG_RELID) OPERATOR(pg_catalog.=) pg_catalog.pg_partition_root({source})"
        ),
        _ => format!("TG_RELID OPERATOR(pg_catalog.=) {source}"),
    };
    // An expression that names the table is planned anew when a column's type changes.
    let replanned = |expression: String| format!("CASE WHEN {source} IS NOT NULL THEN {expression} END");
    let numbers = table.key.iter().map(|column| column.id.to_string()).collect::<Vec<_>>().join(",");
    let late_key = |row: &str| format!("rowtide.tracking_key({row}, {names}, '{{{numbers}}}')");
    let key = |row: &str| {
        let parts =
            table.key.iter().map(|column| format!("pg_catalog.concat({row}.{})", quote(&column.name)));
        replanned(format!("ARRAY[{}]", parts.collect::<Vec<_>>().join(", ")))
    };
    let (differences, late_differences) = match table.tracks_columns {
        true => (
            format!("changed := {};", replanned(differences(table))),
            format!("changed := rowtide.tracking_differences(OLD, NEW, {names});"),
        ),
        false => Default::default(),
    };
    let is = |operation: &str| format!("TG_OP OPERATOR(pg_catalog.=) '{operation}'");
    format!(
        "DECLARE
            old_key pg_catalog.text[] COLLATE pg_catalog.\"C\";
            new_key pg_catalog.text[] COLLATE pg_catalog.\"C\";
            changed pg_catalog.text;
        BEGIN
            IF {is_ours} AND {is_unaltered} AND NOT {is_truncate} THEN
                IF {is_insert} THEN
                    new_key := {new_key};
                    {log_insert}
                    RETURN NULL;
                END IF;
                old_key := {old_key};
                IF {is_update} THEN new_key := {new_key}; {differences} END IF;
            ELSIF ({is_ours}) IS NOT TRUE THEN
                RETURN NULL;
            ELSIF {is_truncate} THEN
                PERFORM rowtide.tracking_break({id}, 'it was truncated');
            ELSE
                IF NOT {is_insert} THEN old_key := {late_old_key}; END IF;
                IF NOT {is_delete} THEN new_key := {late_new_key}; END IF;
                IF {is_update} THEN {late_differences} END IF;
            END IF;
            IF old_key OPERATOR(pg_catalog.=) new_key THEN
                {log_update}
            ELSE
                IF old_key IS NOT NULL THEN {log_delete} END IF;
                IF new_key IS NOT NULL THEN {log_insert} END IF;
            END IF;
            RETURN NULL;
        END",
        is_unaltered = is_unaltered(table, &names),
        is_truncate = is("TRUNCATE"),
        is_insert = is("INSERT"),
        is_update = is("UPDATE"),
        is_delete = is("DELETE"),
        old_key = key("OLD"),
        new_key = key("NEW"),
        late_old_key = late_key("OLD"),
        late_new_key = late_key("NEW"),
        log_insert = log(table, 'I', "new_key", "NULL"),
        log_update = log(table, 'U', "new_key", "changed"),
        log_delete = log(table, 'D', "old_key", "NULL"),
    )
}

/// Whether the columns that the function names still have those names. It is folded when planned.
fn is_unaltered(table: &TrackedTable, names: &str) -> String {
    let literal = |column: &Column| Engine::Postgres.text(&column.name);
    if !table.tracks_columns {
        let kept =
            |column: &Column| format!("({names})[{}] OPERATOR(pg_catalog.=) {}", column.id, literal(column));
        return table.key.iter().map(kept).collect::<Vec<_>>().join(" AND ");
    }
    let columns = &table.source.columns;
    let last = columns.last().map_or(0, |column| column.id);
    let by_number =
        (1..=last).map(|id| columns.iter().find(|column| column.id == id).map_or("NULL".into(), literal));
    format!(
        "({names})[:{last}] OPERATOR(pg_catalog.=) ARRAY[{}]
         AND pg_catalog.array_remove(({names})[{}:], NULL) OPERATOR(pg_catalog.=) '{{}}'",
        by_number.collect::<Vec<_>>().join(", "),
        last + 1
    )
}

/// Comparing images works for every type, also those with no `=`.
fn differences(table: &TrackedTable) -> String {
    let numbers = table.source.columns.iter().map(|column| {
        let name = quote(&column.name);
        format!(
            "CASE WHEN pg_catalog.record_image_ne(ROW(OLD.{name}), ROW(NEW.{name})) THEN {} END",
            column.id
        )
    });
    format!("pg_catalog.array_to_string(ARRAY[{}], ',')", numbers.collect::<Vec<_>>().join(", "))
}

fn log(table: &TrackedTable, operation: char, key: &str, columns: &str) -> String {
    let partition = if table.source.kind == TableKind::Partitioned { "TG_RELID" } else { "NULL" };
    format!(
        "INSERT INTO rowtide.tracking_log VALUES (
             pg_catalog.pg_current_xact_id(), pg_catalog.pg_snapshot_xmin(pg_catalog.pg_current_snapshot()),
             pg_catalog.clock_timestamp(), {}, pg_catalog.hash_array({key}), {partition}, '{operation}', {key},
             {columns}, pg_catalog.current_setting('rowtide.change_context', true));",
        table.id
    )
}
