//! Objects and notes on SQLite.

use std::collections::HashMap;

use rowtide_db::catalog::{self, TableKind};
use rowtide_db::sqlite::triggers::rowid_and_key_index;
use rowtide_db::{Connection, Engine, params, quote};
use rowtide_model::TableName;
use rowtide_model::tsql::SqlType;

use super::{Column, Entry, Generated};
use crate::error::Result;
use crate::syntax::ObjectKind;

/// Ids below this are the system's. Those of tables with no note lie above twice this.
const FIRST_ID: i32 = 1 << 29;

/// `native` is the table's name in the file. A schema is a row too, with an empty `name`.
const NOTES: &str = "CREATE TABLE IF NOT EXISTS rowtide_objects (
    id INTEGER PRIMARY KEY, kind TEXT NOT NULL, schema TEXT NOT NULL, name TEXT NOT NULL,
    native TEXT NOT NULL UNIQUE COLLATE NOCASE, revision INTEGER NOT NULL,
    last_identity INTEGER, note TEXT NOT NULL)";

fn has_notes(db: &mut Connection) -> Result<bool> {
    Ok(db.query_one("SELECT EXISTS (SELECT 1 FROM sqlite_schema WHERE name = 'rowtide_objects')", &[])?)
}

pub(super) fn schemas(db: &mut Connection) -> Result<Vec<(i32, String)>> {
    let mut schemas = vec![(1, "dbo".to_owned())];
    if has_notes(db)? {
        schemas.extend(
            db.query("SELECT id, schema FROM rowtide_objects WHERE kind = 'schema' ORDER BY id", &[])?,
        );
    }
    Ok(schemas)
}

pub(super) fn list(db: &mut Connection) -> Result<Vec<Entry>> {
    let rows: Vec<(i32, String, String, String, String, String)> = match has_notes(db)? {
        true => db.query(
            "SELECT id, kind, schema, name, native, note FROM rowtide_objects WHERE kind <> 'schema'",
            &[],
        )?,
        false => Vec::new(),
    };
    let (mut entries, mut tables) = (Vec::new(), HashMap::new());
    for (id, kind, schema, name, native, note) in rows {
        let kinds = [ObjectKind::View, ObjectKind::Procedure, ObjectKind::Function];
        let kind = kinds.into_iter().find(|known| known.name() == kind).unwrap_or(ObjectKind::Table);
        let entry =
            Entry { id, schema, name, kind, native: TableName::new("main", native), note: Some(note) };
        match kind {
            ObjectKind::Table => drop(tables.insert(entry.native.clone(), entry)),
            _ => entries.push(entry),
        }
    }
    let is_captures = |name: &TableName| {
        rowtide_capture::View::ALL.iter().any(|view| view.sql_name(Engine::Sqlite) == quote(&name.table))
    };
    for (native, kind) in catalog::list(db)? {
        if kind == TableKind::View && is_captures(&native) {
            continue;
        }
        entries.push(tables.remove(&native).unwrap_or_else(|| Entry {
            id: id_of_name(&native.table),
            schema: "dbo".into(),
            name: native.table.clone(),
            kind: if kind == TableKind::View { ObjectKind::View } else { ObjectKind::Table },
            native,
            note: None,
        }));
    }
    Ok(entries)
}

/// SQLite has no ids, so a table that T-SQL did not make gets a hash of its name (FNV-1a).
pub fn id_of_name(name: &str) -> i32 {
    let hash =
        name.bytes().fold(0x811c_9dc5_u32, |hash, byte| (hash ^ u32::from(byte)).wrapping_mul(0x0100_0193));
    2 * FIRST_ID + (hash >> 2) as i32
}

/// Adds or replaces a note, which keeps its id.
pub fn write_note(
    db: &mut Connection,
    kind: &str,
    schema: &str,
    name: &str,
    native: &str,
    note: &str,
) -> Result<()> {
    db.batch(NOTES)?;
    // Ids are drawn at random, so that a new object does not inherit what was granted on a dropped one.
    db.execute(
        "INSERT INTO rowtide_objects
         VALUES ($1 + abs(random() % $1), $2, $3, $4, $5, random() >> 32, NULL, $6)
         ON CONFLICT (native) DO UPDATE SET note = $6, revision = random() >> 32",
        params![FIRST_ID, kind, schema, name, native, note],
    )?;
    Ok(())
}

pub fn remove_note(db: &mut Connection, native: &str) -> Result<()> {
    if has_notes(db)? {
        db.execute("DELETE FROM rowtide_objects WHERE native = $1", params![native])?;
    }
    Ok(())
}

/// Marks a key that is the rowid, and returns the locator.
pub(super) fn complete(
    db: &mut Connection,
    table: &catalog::Table,
    columns: &mut [Column],
) -> Result<Vec<Column>> {
    if table.kind != TableKind::Ordinary {
        return Ok(Vec::new());
    }
    let (has_rowid, has_key_index) = rowid_and_key_index(db, &table.name.table)?;
    let is_key = |column: &Column| {
        table.primary_key().is_some_and(|key| key.columns.contains(&Some(column.name.clone())))
    };
    if !has_rowid {
        return Ok(columns.iter().filter(|column| is_key(column)).cloned().collect());
    }
    let rowid = columns.iter_mut().find(|column| !has_key_index && is_key(column));
    if let Some(column) = rowid.filter(|column| column.collation == crate::types::Collation::Native) {
        column.generated = Generated::Key;
    }
    Ok(locator(columns))
}

/// The rowid, under a name that no column has taken.
pub fn locator(columns: &[Column]) -> Vec<Column> {
    let is_free = |name: &&str| !columns.iter().any(|column| column.name.eq_ignore_ascii_case(name));
    let name = ["_rowid_", "rowid", "oid"].into_iter().find(is_free);
    name.map(|name| Column::computed(name, SqlType::BigInt)).into_iter().collect()
}

pub(super) fn stamp(db: &mut Connection) -> Result<i64> {
    let version: i64 = db.query_one("PRAGMA schema_version", &[])?;
    match has_notes(db)? {
        true => {
            Ok(version
                + db.query_one::<i64>("SELECT coalesce(sum(revision), 0) FROM rowtide_objects", &[])?)
        }
        false => Ok(version),
    }
}
