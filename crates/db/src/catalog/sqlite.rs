//! SQLite's catalog.

use rowtide_model::TableName;

use super::{Column, Table, TableKind, UniqueIndex, column_type};
use crate::sqlite::Schema;
use crate::{Connection, Engine, Result, params};

fn entry((name, kind): (String, String)) -> (TableName, TableKind) {
    let kind = match kind.as_str() {
        "table" => TableKind::Ordinary,
        "view" => TableKind::View,
        _ => TableKind::External,
    };
    (TableName::new("main", name), kind)
}

pub(super) fn list(db: &mut Connection) -> Result<Vec<(TableName, TableKind)>> {
    // Only `pragma_table_list` knows which tables belong to a virtual one, but it compiles every view.
    let has_virtual = "SELECT EXISTS (SELECT 1 FROM sqlite_schema WHERE type = 'table' AND rootpage = 0)";
    let listing = match db.query_one(has_virtual, &[])? {
        true => "SELECT name, type FROM pragma_table_list WHERE schema = 'main'",
        false => "SELECT name, type FROM sqlite_schema WHERE type IN ('table', 'view')",
    };
    Ok(db.query(listing, &[])?.into_iter().map(entry).collect())
}

/// One entry of the [`list`].
fn look_up(db: &mut Connection, table: &str) -> Result<Option<(TableName, TableKind)>> {
    let schema = Schema::of_table(db, table)?;
    let Some((name, kind)) = schema.name_and_type(table) else { return Ok(None) };
    // A virtual table's own tables have its name and a suffix.
    let is_shadow_like = match name.rsplit_once('_') {
        Some((owner, _)) => Schema::of_table(db, owner)?.is_virtual(owner),
        None => false,
    };
    if !is_shadow_like && !schema.is_virtual(name) {
        return Ok(Some(entry((name.into(), kind.into()))));
    }
    let listed = "SELECT name, type FROM pragma_table_list($1) WHERE schema = 'main'";
    Ok(db.query_opt(listed, params![name])?.map(entry))
}

pub(super) fn describe(db: &mut Connection, name: &TableName) -> Result<Option<Table>> {
    let found = look_up(db, &name.table)?.filter(|_| name.schema.eq_ignore_ascii_case("main"));
    let Some((name, kind)) = found else { return Ok(None) };
    let mut table = Table { id: 0, name, kind, columns: Vec::new(), unique_indexes: Vec::new() };
    // A virtual table's module may be one that only the application has.
    if kind != TableKind::External {
        table.unique_indexes = unique_indexes(db, &table.name.table)?;
        table.columns = columns(db, &table.name.table)?;
    }
    // No query finds a table whose name is not UTF-8.
    Ok(Some(table).filter(|table| kind == TableKind::External || !table.columns.is_empty()))
}

fn columns(db: &mut Connection, table: &str) -> Result<Vec<Column>> {
    // A key that has no index of its own is the rowid, which is never NULL.
    let rows: Vec<(i32, String, String, bool, bool, Option<String>)> = db.query(
        r#"SELECT cid + 1, name, type,
                  NOT "notnull" AND (pk = 0 OR EXISTS (SELECT 1 FROM pragma_index_list($1) WHERE origin = 'pk')),
                  hidden > 1, dflt_value
           FROM pragma_table_xinfo($1) ORDER BY cid"#,
        params![table],
    )?;
    let column =
        |(id, name, declared_type, is_nullable, is_generated, default): (_, _, String, _, _, _)| Column {
            id,
            name,
            kind: column_type(Engine::Sqlite, &declared_type),
            portable_type: declared_type.clone(),
            declared_type,
            is_nullable,
            is_generated,
            default,
        };
    Ok(rows.into_iter().map(column).collect())
}

fn unique_indexes(db: &mut Connection, table: &str) -> Result<Vec<UniqueIndex>> {
    let mut indexes = Vec::new();
    let key: Vec<Option<String>> =
        db.query("SELECT name FROM pragma_table_xinfo($1) WHERE pk > 0 ORDER BY pk", params![table])?;
    if !key.is_empty() {
        let name = "PRIMARY KEY".into();
        indexes.push(UniqueIndex {
            name,
            columns: key,
            is_primary: true,
            is_partial: false,
            is_deferrable: false,
        });
    }
    let others: Vec<(String, bool)> = db.query(
        r#"SELECT name, partial FROM pragma_index_list($1) WHERE "unique" AND origin <> 'pk' ORDER BY name"#,
        params![table],
    )?;
    for (name, is_partial) in others {
        let columns = db.query("SELECT name FROM pragma_index_info($1) ORDER BY seqno", params![&name])?;
        indexes.push(UniqueIndex { name, columns, is_primary: false, is_partial, is_deferrable: false });
    }
    Ok(indexes)
}

pub(super) fn collations(db: &mut Connection, name: &TableName) -> Result<Vec<(String, String)>> {
    let columns: Vec<(String, String)> = db.query(
        "SELECT c.name, t.sql FROM sqlite_schema t, pragma_table_xinfo(t.name) c
         WHERE t.type = 'table' AND t.name = $1",
        params![&name.table],
    )?;
    let collated = |(column, sql): (String, String)| {
        let collation = crate::sqlite::collation(&sql, &column)?.to_owned();
        Some((column, collation))
    };
    Ok(columns.into_iter().filter_map(collated).collect())
}
