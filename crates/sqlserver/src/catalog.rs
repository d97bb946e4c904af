//! Finding users' tables and describing them.

use std::collections::HashMap;

use rowtide_db::catalog::{Pattern, Selection, TableKind};
use rowtide_db::{Error, ErrorKind, Result};
use rowtide_model::TableName;

use crate::{Column, Server, sql};

pub const DEFAULT_SCHEMA: &str = "dbo";

/// Starts the names of the tables that a sync keeps in its target.
pub const OWN_PREFIX: &str = "__rowtide_";

#[derive(Clone, Debug)]
pub struct Table {
    pub id: i32,
    pub name: TableName,
    pub columns: Vec<Column>,
    /// Each with its columns' names. The primary key comes first.
    pub unique_indexes: Vec<Vec<String>>,
    pub has_primary_key: bool,
}

impl Table {
    pub fn primary_key(&self) -> &[String] {
        if self.has_primary_key { &self.unique_indexes[0] } else { &[] }
    }

    /// The column of this name, or else of this name in another letter case.
    pub fn column(&self, name: &str) -> Option<&Column> {
        let exact = self.columns.iter().find(|column| column.name == name);
        exact.or_else(|| self.columns.iter().find(|column| column.name.eq_ignore_ascii_case(name)))
    }
}

/// A name or pattern as T-SQL reads it: in any letter case, and by default in `dbo`.
pub fn pattern(text: &str) -> Result<Pattern> {
    Pattern::case_blind(DEFAULT_SCHEMA, text)
}

/// The user's tables that the login can see, in name order, each with its id.
pub fn list(server: &mut Server) -> Result<Vec<(TableName, i32)>> {
    list_in(server, "sys.tables")
}

fn list_in(server: &mut Server, catalog: &str) -> Result<Vec<(TableName, i32)>> {
    let rows: Vec<(String, String, i32)> = server.query(&format!(
        "SELECT s.name, t.name, t.object_id FROM {catalog} t JOIN sys.schemas s ON s.schema_id = t.schema_id
         WHERE t.is_ms_shipped = 0 AND s.name <> N'cdc'",
    ))?;
    let users = rows.into_iter().filter(|(_, table, _)| !table.starts_with(OWN_PREFIX));
    let mut tables: Vec<_> = users.map(|(schema, table, id)| (TableName::new(schema, table), id)).collect();
    tables.sort();
    Ok(tables)
}

/// The one of these tables that `text` names.
pub fn find(tables: &[(TableName, i32)], text: &str) -> Result<(TableName, i32)> {
    let pattern = pattern(text)?;
    let exact = tables.iter().find(|(name, _)| pattern.exact_names().any(|typed| typed == *name));
    exact.or_else(|| tables.iter().find(|(name, _)| pattern.matches(name))).cloned().ok_or_else(|| {
        Error::invalid(format!("there is no table {text}"))
            .fix("check the name, its schema and the database, and that the login may read it")
    })
}

/// The view or table that `text` names.
pub fn find_view(server: &mut Server, text: &str) -> Result<Table> {
    let found = find(&[list_in(server, "sys.views")?, list(server)?].concat(), text)?;
    describe_all(server, &[found])?
        .pop()
        .ok_or_else(|| Error::new(ErrorKind::Busy, format!("{text} has gone")))
}

/// The tables that the names and patterns mean, each with whether it is named outright.
pub fn select(server: &mut Server, texts: &[String], exclude: &[String]) -> Result<Vec<(Table, bool)>> {
    let (all, mut chosen) = (list(server)?, HashMap::new());
    for text in texts {
        let selection = Selection::parse_with(text, exclude, pattern)?;
        if !selection.pattern.has_wildcards() {
            chosen.insert(find(&all, text)?.1, true);
            continue;
        }
        for (_, id) in all.iter().filter(|(name, _)| selection.takes(name, TableKind::Ordinary)) {
            chosen.entry(*id).or_insert(false);
        }
    }
    let tables: Vec<_> = all.into_iter().filter(|(_, id)| chosen.contains_key(id)).collect();
    let with_naming = |table: Table| {
        let is_named = chosen[&table.id];
        (table, is_named)
    };
    Ok(describe_all(server, &tables)?.into_iter().map(with_naming).collect())
}

/// The table of this name, by the database's own rules for letter case.
pub fn describe(server: &mut Server, name: &TableName) -> Result<Option<Table>> {
    let id: Option<i32> =
        server.query_one(&format!("SELECT OBJECT_ID({}, 'U')", sql::text(&sql::table(name))))?;
    Ok(describe_all(server, id.map(|id| (name.clone(), id)).as_slice())?.pop())
}

/// Any number of tables, in two round trips.
pub fn describe_all(server: &mut Server, tables: &[(TableName, i32)]) -> Result<Vec<Table>> {
    if tables.is_empty() {
        return Ok(Vec::new());
    }
    let ids = tables.iter().map(|(_, id)| id.to_string()).collect::<Vec<_>>().join(", ");
    let mut columns = HashMap::<_, Vec<_>>::new();
    for column in server.query::<Column>(&format!(
        "SELECT object_id, column_id, name, COALESCE(TYPE_NAME(system_type_id), TYPE_NAME(user_type_id)),
                max_length, precision, scale, collation_name, is_nullable, is_identity, is_computed, is_masked,
                IIF(encryption_type IS NULL, 0, 1)
         FROM sys.columns WHERE object_id IN ({ids}) AND is_column_set = 0 ORDER BY object_id, column_id"
    ))? {
        columns.entry(column.table_id).or_default().push(column);
    }
    let keys: Vec<(i32, i32, bool, String)> = server.query(&format!(
        "SELECT i.object_id, i.index_id, i.is_primary_key, c.name
         FROM sys.indexes i
         JOIN sys.index_columns k ON k.object_id = i.object_id AND k.index_id = i.index_id
         JOIN sys.columns c ON c.object_id = k.object_id AND c.column_id = k.column_id
         WHERE i.object_id IN ({ids}) AND i.is_unique = 1 AND i.has_filter = 0 AND i.is_disabled = 0
           AND i.is_hypothetical = 0 AND k.key_ordinal > 0
         ORDER BY i.object_id, i.is_primary_key DESC, i.index_id, k.key_ordinal"
    ))?;
    let keys: HashMap<_, _> = keys.chunk_by(|a, b| a.0 == b.0).map(|parts| (parts[0].0, parts)).collect();
    let table = |(name, id): &(TableName, i32)| {
        let parts = keys.get(id).copied().unwrap_or_default();
        let indexes = parts.chunk_by(|a, b| a.1 == b.1);
        Some(Table {
            id: *id,
            name: name.clone(),
            columns: columns.remove(id)?,
            unique_indexes: indexes.map(|index| index.iter().map(|part| part.3.clone()).collect()).collect(),
            has_primary_key: parts.first().is_some_and(|part| part.2),
        })
    };
    Ok(tables.iter().filter_map(table).collect())
}

/// Fails if a copy of these columns would get less than the table has, with no error to show it.
pub fn require_whole_view(server: &mut Server, name: &TableName, columns: &[&Column]) -> Result<()> {
    let denied = |cause: String, fix: &str| Err(Error::new(ErrorKind::Denied, cause).fix(fix));
    if let Some(encrypted) = columns.iter().find(|column| column.is_encrypted) {
        let cause = format!("{name}.{} is Always Encrypted, and rowtide has no key for it", encrypted.name);
        return denied(cause, "leave the column out with --exclude-columns");
    }
    for masked in columns.iter().filter(|column| column.is_masked) {
        if !may_unmask(server, name, masked)? {
            let cause = format!("{name}.{} is masked for this login", masked.name);
            return denied(cause, "GRANT UNMASK to it, or leave the column out with --exclude-columns");
        }
    }
    let (table, id) = (sql::table(name), format!("OBJECT_ID({})", sql::text(&sql::table(name))));
    let counts: Option<(i64, Option<i64>)> = server.query_opt(&format!(
        "IF EXISTS (SELECT 1 FROM sys.security_predicates WHERE target_object_id = {id} AND predicate_type = 0)
             SELECT (SELECT COUNT_BIG(*) FROM {table}),
                    (SELECT SUM(p.rows) FROM sys.partitions p WHERE p.object_id = {id} AND p.index_id < 2)"
    ))?;
    match counts {
        Some((seen, Some(all))) if seen < all => denied(
            format!("row-level security shows this login {seen} of the {all} rows of {name}"),
            "connect as a login that the policy's predicate lets see every row",
        ),
        _ => Ok(()),
    }
}

/// SQL Server 2022 grants that for a column too. Earlier ones answer that question with NULL.
fn may_unmask(server: &mut Server, table: &TableName, column: &Column) -> Result<bool> {
    let (table, column) = (sql::text(&sql::table(table)), sql::text(&column.name));
    let mut holds = |arguments: &str| {
        let answer: Option<bool> = server.query_one(&format!("SELECT HAS_PERMS_BY_NAME({arguments})"))?;
        Ok::<_, Error>(answer == Some(true))
    };
    Ok(holds("NULL, 'DATABASE', 'UNMASK'")?
        || holds(&format!("{table}, 'OBJECT', 'UNMASK', {column}, 'COLUMN'"))?)
}

/// A unique index of the table that drops a row with a duplicate key, and raises no error.
pub fn index_that_drops_rows(server: &mut Server, table: &Table) -> Result<Option<String>> {
    server.query_opt(&format!(
        "SELECT name FROM sys.indexes WHERE object_id = {} AND ignore_dup_key = 1",
        table.id
    ))
}

/// The user's views, routines, triggers and sequences, each with a word for its kind.
pub fn other_objects(server: &mut Server) -> Result<Vec<(TableName, String)>> {
    let rows: Vec<(String, String, String)> = server.query(
        "SELECT s.name, o.name, o.type_desc FROM sys.objects o JOIN sys.schemas s ON s.schema_id = o.schema_id
         WHERE o.is_ms_shipped = 0 AND s.name <> N'cdc'
           AND o.type IN ('V', 'P', 'PC', 'FN', 'FS', 'FT', 'IF', 'TF', 'AF', 'TR', 'TA', 'SO', 'SN')
         ORDER BY s.name, o.name",
    )?;
    let kind = |described: String| described.trim_start_matches("SQL_").replace('_', " ").to_lowercase();
    Ok(rows
        .into_iter()
        .map(|(schema, name, described)| (TableName::new(schema, name), kind(described)))
        .collect())
}

/// The last value that a table's identity has given out, also if that row is gone.
pub fn last_identity(server: &mut Server, name: &TableName) -> Result<Option<i64>> {
    server.query_one(&format!("SELECT CAST(IDENT_CURRENT({}) AS bigint)", sql::text(&sql::table(name))))
}
