//! Indexes and keys, under the names that T-SQL gave them.

use std::sync::Arc;

use rowtide_db::catalog::UniqueIndex;
use rowtide_db::{Connection, Engine, params};
use rowtide_model::tsql::SqlValue;

use super::objects::{self, Kind, PRIMARY_KEY, TABLE, UNIQUE};
use crate::Session;
use crate::catalog::Table;
use crate::catalog::definition::{KeyColumn, Rule};
use crate::error::Result;
use crate::extension::Rows;
use crate::schema::qualified_index_name;
use crate::syntax::same_name;
use crate::system::{SystemView, row};

pub const VIEWS: &[SystemView] = &[
    SystemView::new(
        "sys.indexes",
        "object_id int, name sysname, index_id int, type tinyint, type_desc nvarchar(60), is_unique bit,
         ignore_dup_key bit, is_primary_key bit, is_unique_constraint bit, is_disabled bit, is_hypothetical bit, has_filter bit,
         filter_definition nvarchar(max)",
        indexes,
    ),
    SystemView::new(
        "sys.index_columns",
        "object_id int, index_id int, index_column_id int, column_id int, key_ordinal tinyint,
         partition_ordinal tinyint, is_descending_key bit, is_included_column bit",
        index_columns,
    ),
    SystemView::new(
        "sys.key_constraints",
        "name sysname, object_id int, schema_id int, parent_object_id int, type char(2), type_desc nvarchar(60),
         unique_index_id int",
        key_constraints,
    ),
    SystemView::new("sys.partitions", "object_id int, index_id int, partition_number int, rows bigint", partitions),
    SystemView::new(
        "sys.dm_db_partition_stats",
        "object_id int, index_id int, partition_number int, row_count bigint, used_page_count bigint",
        |session, _| Ok(partitions(session, &[])?.into_iter().map(|row| [row, row![()]].concat()).collect()),
    ),
];

#[derive(Clone, Default)]
pub struct Index {
    /// 1 for the primary key, which counts as clustered.
    pub id: i32,
    pub name: String,
    /// What the engine's catalog calls a unique one.
    pub native: Option<String>,
    pub is_unique: bool,
    pub is_primary: bool,
    pub is_constraint: bool,
    pub is_filtered: bool,
    pub filter: Option<String>,
    pub key: Vec<KeyPart>,
    pub included: Vec<usize>,
}

#[derive(Clone, Copy)]
pub struct KeyPart {
    /// Among the table's columns.
    pub position: usize,
    pub is_descending: bool,
}

/// The indexes and key constraints that T-SQL made.
fn declared(table: &Table) -> Vec<Index> {
    let Some(definition) = &table.definition else { return Vec::new() };
    let index = |name: &String, key: &[KeyColumn]| {
        let part = |part: &KeyColumn| {
            Some(KeyPart { position: table.position(&part.name)?, is_descending: part.is_descending })
        };
        Index { name: name.clone(), key: key.iter().filter_map(part).collect(), ..Index::default() }
    };
    let constraints = definition.constraints.iter().filter_map(|constraint| {
        let (Rule::PrimaryKey(key) | Rule::Unique(key)) = &constraint.rule else { return None };
        let is_primary = matches!(constraint.rule, Rule::PrimaryKey(_));
        Some(Index { is_unique: true, is_primary, is_constraint: true, ..index(&constraint.name, key) })
    });
    let indexes = definition.indexes.iter().map(|declared| Index {
        is_unique: declared.is_unique,
        is_filtered: declared.filter.is_some(),
        filter: declared.filter.clone(),
        included: declared.included.iter().filter_map(|name| table.position(name)).collect(),
        ..index(&declared.name, &declared.columns)
    });
    constraints.chain(indexes).collect()
}

impl Index {
    fn is_named(&self, table: &Table, native: &str) -> bool {
        same_name(&self.name, native) || qualified_index_name(table, &self.name) == native
    }

    /// SQLite forgets the names of constraints.
    fn is(&self, table: &Table, native: &UniqueIndex) -> bool {
        let columns = self.key.iter().map(|part| Some(table.columns[part.position].name.clone()));
        match native.is_primary {
            true => self.is_primary,
            false if native.name.starts_with("sqlite_autoindex_") => {
                self.is_constraint && columns.eq(native.columns.clone())
            }
            false => self.is_named(table, &native.name),
        }
    }
}

/// The unique indexes over plain columns, the primary key first.
pub fn unique(table: &Table) -> Vec<Index> {
    let declared = declared(table);
    let index = |native: &UniqueIndex| {
        let index = declared
            .iter()
            .find(|index| index.is(table, native))
            .cloned()
            .or_else(|| undeclared(table, native))?;
        Some(Index { native: Some(native.name.clone()), ..index })
    };
    table.unique_indexes.iter().filter_map(index).collect()
}

fn undeclared(table: &Table, native: &UniqueIndex) -> Option<Index> {
    let part = |name: &Option<String>| {
        Some(KeyPart { position: table.position(name.as_ref()?)?, is_descending: false })
    };
    Some(Index {
        name: if native.name == "PRIMARY KEY" {
            format!("PK_{}", table.entry.name)
        } else {
            native.name.clone()
        },
        is_unique: true,
        is_primary: native.is_primary,
        is_constraint: native.is_primary || native.name.starts_with("sqlite_autoindex_"),
        is_filtered: native.is_partial,
        key: native.columns.iter().map(part).collect::<Option<_>>()?,
        ..Index::default()
    })
}

/// The engine's indexes over plain columns that are not unique.
fn plain(db: &mut Connection, table: &Table) -> Result<Vec<Index>> {
    let query = db.engine().pick(
        "SELECT relname, indpred IS NOT NULL, attname, indoption[place] & 1 = 1
         FROM pg_index JOIN pg_class c ON c.oid = indexrelid CROSS JOIN generate_series(0, indnkeyatts - 1) AS place
         LEFT JOIN pg_attribute ON attrelid = indrelid AND attnum = indkey[place]
         WHERE indrelid = $1 AND NOT indisunique AND indisvalid ORDER BY relname, place",
        r#"SELECT list.name, partial, part.name, "desc" FROM pragma_index_list($1) list, pragma_index_xinfo(list.name) part
           WHERE NOT "unique" AND key AND list.name NOT GLOB 'rowtide_*' ORDER BY list.name, seqno"#,
    );
    let table_key =
        db.engine().pick(params![table.entry.id as u32].clone(), params![&table.entry.native.table].clone());
    let rows: Vec<(String, bool, Option<String>, bool)> = db.query(query, &table_key)?;
    let index = |rows: &[(String, bool, Option<String>, bool)]| {
        let parts = rows
            .iter()
            .map(|row| Some(KeyPart { position: table.position(row.2.as_ref()?)?, is_descending: row.3 }));
        Some(Index {
            name: rows[0].0.clone(),
            is_filtered: rows[0].1,
            key: parts.collect::<Option<_>>()?,
            ..Index::default()
        })
    };
    Ok(rows.chunk_by(|a, b| a.0 == b.0).filter_map(index).collect())
}

pub fn of(session: &mut Session, table: &Table) -> Result<Vec<Index>> {
    let (mut all, declared) = (unique(table), declared(table));
    for native in session.look_up(|db| plain(db, table))? {
        all.push(
            declared.iter().find(|index| index.is_named(table, &native.name)).cloned().unwrap_or(native),
        );
    }
    let first = if all.first().is_some_and(|index| index.is_primary) { 1 } else { 2 };
    Ok(all.into_iter().zip(first..).map(|(index, id)| Index { id, ..index }).collect())
}

/// The user's tables.
pub(super) fn tables(session: &mut Session) -> Result<Vec<Arc<Table>>> {
    let mut tables = Vec::new();
    for object in objects::all(session)?.iter().filter(|object| object.kind == TABLE) {
        tables.extend(object.table(session)?);
    }
    Ok(tables)
}

fn has_primary_key(indexes: &[Index]) -> bool {
    indexes.iter().any(|index| index.is_primary)
}

fn indexes(session: &mut Session, _: &[SqlValue]) -> Result<Rows> {
    let mut rows = Rows::new();
    for table in tables(session)? {
        let (id, indexes) = (table.entry.id, of(session, &table)?);
        if !has_primary_key(&indexes) {
            rows.push(row![id, (), 0, 0, "HEAP", false, false, false, false, false, false, false, ()]);
        }
        for index in indexes {
            let (code, kind) = if index.is_primary { (1, "CLUSTERED") } else { (2, "NONCLUSTERED") };
            let flags = row![
                index.is_unique,
                false,
                index.is_primary,
                index.is_constraint && !index.is_primary,
                false,
                false
            ];
            rows.push(
                [row![id, index.name, index.id, code, kind], flags, row![index.is_filtered, index.filter]]
                    .concat(),
            );
        }
    }
    Ok(rows)
}

fn index_columns(session: &mut Session, _: &[SqlValue]) -> Result<Rows> {
    let mut rows = Rows::new();
    for table in tables(session)? {
        for index in of(session, &table)? {
            let included =
                index.included.iter().map(|position| KeyPart { position: *position, is_descending: false });
            for (part, place) in index.key.iter().copied().chain(included).zip(1_usize..) {
                let (column, is_included) = (table.columns[part.position].id, place > index.key.len());
                let ordinal = if is_included { 0 } else { place };
                rows.push(row![
                    table.entry.id,
                    index.id,
                    place,
                    column,
                    ordinal,
                    0,
                    part.is_descending,
                    is_included
                ]);
            }
        }
    }
    Ok(rows)
}

fn key_constraints(session: &mut Session, _: &[SqlValue]) -> Result<Rows> {
    let (schemas, mut rows) = (objects::schemas(session)?, Rows::new());
    for table in tables(session)? {
        let schema = schemas.iter().find(|(_, name)| *name == table.entry.schema).map(|(id, _)| id);
        for index in of(session, &table)?.iter().filter(|index| index.is_constraint) {
            let Kind(code, kind) = if index.is_primary { PRIMARY_KEY } else { UNIQUE };
            let id = objects::constraint_id(&table.entry, &index.name);
            rows.push(row![index.name, id, schema, table.entry.id, code, kind, index.id]);
        }
    }
    Ok(rows)
}

/// An estimate, as in SQL Server.
fn row_count(db: &mut Connection, table: &Table) -> Result<i64> {
    Ok(match db.engine() {
        Engine::Postgres => db.query_one(
            "SELECT coalesce(sum(greatest(reltuples, pg_stat_get_live_tuples(oid))), 0)::bigint FROM pg_class
             WHERE relkind = 'r' AND (oid = $1 OR oid IN (SELECT relid FROM pg_partition_tree($1::oid)))",
            params![table.entry.id as u32],
        ),
        Engine::Sqlite => db.query_one(&format!("SELECT count(*) FROM {} NOT INDEXED", table.sql), &[]),
    }?)
}

fn partitions(session: &mut Session, _: &[SqlValue]) -> Result<Rows> {
    let mut rows = Rows::new();
    for table in tables(session)?.iter().filter(|table| !table.columns.is_empty()) {
        let (indexes, count) = (of(session, table)?, session.look_up(|db| row_count(db, table))?);
        let ids =
            (!has_primary_key(&indexes)).then_some(0).into_iter().chain(indexes.iter().map(|index| index.id));
        rows.extend(ids.map(|id| row![table.entry.id, id, 1, count]));
    }
    Ok(rows)
}
