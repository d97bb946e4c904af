//! `sys.changetable_…`: the queries of [`crate::sql`], installed for any client.
//!
//! They look the table's names up on each call, so that renaming it or its key breaks nothing.

use rowtide_db::catalog::POSTGRES_NAME_BYTES;
use rowtide_db::state::{Readers, share_function};
use rowtide_db::{Connection, Engine, Result, params, quote};

use super::display_clauses;
use crate::TrackedTable;
use crate::source::Source;

const MOST_NAME_BYTES: usize = POSTGRES_NAME_BYTES - "changetable_version_".len();

/// Stands for the `%` of a placeholder, until real ones are escaped. No name holds it.
const PLACEHOLDER: char = '\0';

/// Creates both functions, or replaces them in place if they fit, since users' views may depend on them.
pub(super) fn create(db: &mut Connection, table: &TrackedTable) -> Result<()> {
    let name = free_name(db, table)?;
    let definitions = definitions(db, table, &name)?;
    let before = installed(db, table.id)?;
    for (signature, definition) in &definitions {
        match db.attempt(|db| db.batch(definition))? {
            // The result's columns differ.
            Err(error) if error.sql_state() == Some("42P13") => {
                db.batch(&format!("DROP FUNCTION {signature}; {definition}"))?
            }
            outcome => outcome?,
        }
        share_function(db, signature, Readers::Everyone)?;
    }
    for old in before {
        let is_replaced = "SELECT $1::regprocedure IN ($2::regprocedure, $3::regprocedure)";
        if !db.query_one::<bool>(is_replaced, params![&old, &definitions[0].0, &definitions[1].0])? {
            db.batch(&format!("DROP FUNCTION {old}"))?;
        }
    }
    db.execute("UPDATE rowtide.tracked_tables SET function_name = $2 WHERE id = $1", params![table.id, name])
        .map(drop)
}

pub(super) fn remove(db: &mut Connection, id: i32) -> Result<()> {
    installed(db, id)?.iter().try_for_each(|function| db.batch(&format!("DROP FUNCTION {function}")))?;
    db.execute("UPDATE rowtide.tracked_tables SET function_name = NULL WHERE id = $1", params![id]).map(drop)
}

fn installed(db: &mut Connection, id: i32) -> Result<Vec<String>> {
    db.query(
        "SELECT pg_proc.oid::regprocedure::text FROM pg_proc, rowtide.tracked_tables
         WHERE id = $1 AND pronamespace = 'sys'::regnamespace
           AND proname IN ('changetable_' || function_name, 'changetable_version_' || function_name)",
        params![id],
    )
}

/// `schema_table` in lower case, so that it needs no quotes. If that is too long or taken, it ends in the id.
fn free_name(db: &mut Connection, table: &TrackedTable) -> Result<String> {
    let mut name = format!("{}_{}", table.name.schema, table.name.table).to_ascii_lowercase();
    let is_taken = "SELECT EXISTS (SELECT FROM rowtide.tracked_tables WHERE id <> $1
                        AND ($2 IN (function_name, 'version_' || function_name) OR function_name = 'version_' || $2))";
    let mut suffix = String::new();
    while name.len() > MOST_NAME_BYTES || db.query_one(is_taken, params![table.id, &name])? {
        suffix += &format!("_{}", table.id);
        name.truncate(name.floor_char_boundary(MOST_NAME_BYTES - suffix.len()));
        name += &suffix;
    }
    Ok(name)
}

/// Each function's signature and `CREATE` statement.
fn definitions(db: &mut Connection, table: &TrackedTable, name: &str) -> Result<[(String, String); 2]> {
    let mut source = Source::of(db, table)?;
    source.table = format!("{PLACEHOLDER}1$s");
    // Checked apart from the query, an error does not come with the query's text.
    source.checked_baseline = Some("$1".into());
    source.xmin = format!("{PLACEHOLDER}2$s");
    for (place, part) in source.key.iter_mut().enumerate() {
        part.in_source = format!("{PLACEHOLDER}{}$s", place + 3);
    }
    let key_columns: String =
        source.key.iter().map(|part| format!(", {} {}", part.name, part.shown_type)).collect();
    let define = |name: String, types: Vec<&str>, columns: &str, since: &str, query: String| {
        let signature = format!("sys.{}({})", quote(&name), types.join(", "));
        let body = format!(
            "DECLARE
                 rowtide_baseline bigint := rowtide.tracking_baseline({id}, {since});
             BEGIN
                 RETURN QUERY EXECUTE format({template}, VARIADIC rowtide.tracking_names({id}))
                     USING rowtide_baseline, {arguments};
             END",
            template = Engine::Postgres.text(&query.replace('%', "%%").replace(PLACEHOLDER, "%")),
            id = table.id,
            arguments = placeholders(1, types.len()).join(", "),
        );
        let definition = format!(
            "CREATE OR REPLACE FUNCTION {signature} RETURNS TABLE ({columns}{key_columns})
             LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp SET jit = off {} AS {}",
            display_clauses(),
            Engine::Postgres.text(&body)
        );
        (signature, definition)
    };
    Ok([
        define(
            format!("changetable_{name}"),
            vec!["bigint"],
            "sys_change_version bigint, sys_change_creation_version bigint, sys_change_operation text,
             sys_change_columns bytea, sys_change_context bytea",
            "$1",
            source.changes("$2"),
        ),
        define(
            format!("changetable_version_{name}"),
            source.key.iter().map(|part| &*part.shown_type).collect(),
            "sys_change_version bigint, sys_change_context bytea",
            "NULL",
            source.version(&placeholders(2, source.key.len())),
        ),
    ])
}

fn placeholders(first: usize, count: usize) -> Vec<String> {
    (first..first + count).map(|number| format!("${number}")).collect()
}
