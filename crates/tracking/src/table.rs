//! Tracked tables, as the catalog has them now.

use rowtide_db::catalog::{self, Column, Table};
use rowtide_db::{Connection, Result, params, record};
use rowtide_model::TableName;

use crate::by_engine;
use crate::store::FORMAT;

#[derive(Clone, Debug)]
pub struct TrackedTable {
    /// Outlasts renames and fresh starts. Consumers record their positions under it.
    pub id: i32,
    pub name: TableName,
    /// The primary key. If that has been dropped it is empty, and reading fails.
    pub key: Vec<Column>,
    pub tracks_columns: bool,
    pub source: Table,
    stored_layout: Option<String>,
}

/// How a table's triggers stand after whatever DDL it has had.
pub(crate) enum Condition {
    Sound,
    /// They have missed nothing, but need to catch up with the table.
    Outdated,
    /// They may have missed changes, for this cause.
    Broken(String),
}

record! {
    pub(crate) struct Row {
        pub id: i32,
        schema: String,
        table: String,
        tracks_columns: bool,
        layout: Option<String>,
    }
}

impl TrackedTable {
    pub(crate) fn new(id: i32, source: Table, tracks_columns: bool) -> TrackedTable {
        let key_names = source.primary_key().into_iter().flat_map(|index| index.columns.iter().flatten());
        let key = key_names.filter_map(|name| source.column(name)).cloned().collect();
        TrackedTable { id, name: source.name.clone(), key, tracks_columns, source, stored_layout: None }
    }

    /// All that the table's triggers and functions are written from.
    pub(crate) fn layout(&self) -> String {
        let named = if self.tracks_columns { &self.source.columns } else { &self.key };
        let columns: Vec<_> = named.iter().map(|column| (column.id, &column.name)).collect();
        serde_json::json!([self.name, self.tracks_columns, columns]).to_string()
    }

    /// Whether the key is one column of one of PostgreSQL's own integer types, which is logged as it is.
    pub(crate) fn has_integer_key(&self) -> bool {
        matches!(&self.key[..], [column] if ["smallint", "integer", "bigint"].contains(&&*column.declared_type))
    }

    pub(crate) fn is_current(&self) -> bool {
        self.stored_layout == Some(self.layout())
    }
}

/// The tracked tables in name order. One that has been dropped is left out.
pub fn tables(db: &mut Connection) -> Result<Vec<TrackedTable>> {
    let mut tables = Vec::new();
    if FORMAT.open(db)? {
        for row in rows(db)? {
            tables.extend(resolve(db, &row)?);
        }
    }
    tables.sort_by(|a, b| a.name.cmp(&b.name));
    Ok(tables)
}

/// The tracked table of exactly this name.
pub fn find(db: &mut Connection, name: &TableName) -> Result<Option<TrackedTable>> {
    if !FORMAT.open(db)? {
        return Ok(None);
    }
    if let Some(id) = by_engine!(id_on(db, name))? {
        return with_id(db, id);
    }
    // It may have lost its triggers, or replaced the table that had them.
    let namesakes = db.engine().pick(
        "SELECT id FROM rowtide.tracked_tables WHERE schema_name = $1 AND table_name = $2 AND NOT is_retired",
        "SELECT id FROM rowtide.tracked_tables
         WHERE schema_name = lower($1) AND table_name = $2 COLLATE NOCASE AND NOT is_retired",
    );
    for id in db.query(namesakes, params![&name.schema, &name.table])? {
        if by_engine!(locate(db, id))?.is_none() {
            return with_id(db, id);
        }
    }
    Ok(None)
}

/// `None` if it has been dropped, or is no longer tracked.
pub(crate) fn with_id(db: &mut Connection, id: i32) -> Result<Option<TrackedTable>> {
    row(db, id)?.map_or(Ok(None), |row| resolve(db, &row))
}

pub(crate) fn row(db: &mut Connection, id: i32) -> Result<Option<Row>> {
    db.query_opt(
        "SELECT id, schema_name, table_name, tracks_columns, layout FROM rowtide.tracked_tables
         WHERE id = $1 AND NOT is_retired",
        params![id],
    )
}

pub(crate) fn rows(db: &mut Connection) -> Result<Vec<Row>> {
    db.query(
        "SELECT id, schema_name, table_name, tracks_columns, layout FROM rowtide.tracked_tables
         WHERE NOT is_retired ORDER BY id",
        &[],
    )
}

pub(crate) fn resolve(db: &mut Connection, row: &Row) -> Result<Option<TrackedTable>> {
    let Some(name) = present_name(db, row)? else { return Ok(None) };
    let source = catalog::describe(db, &name)?.filter(|source| !source.columns.is_empty());
    Ok(source.map(|source| TrackedTable {
        stored_layout: row.layout.clone(),
        ..TrackedTable::new(row.id, source, row.tracks_columns)
    }))
}

/// The table that has the triggers, or else the one that has taken its name and is not tracked itself.
fn present_name(db: &mut Connection, row: &Row) -> Result<Option<TableName>> {
    let name = TableName::new(&row.schema, &row.table);
    let holder = by_engine!(id_on(db, &name))?;
    if holder == Some(row.id) {
        return Ok(Some(name));
    }
    Ok(by_engine!(locate(db, row.id))?.or(holder.is_none().then_some(name)))
}
