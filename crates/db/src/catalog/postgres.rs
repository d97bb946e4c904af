//! PostgreSQL's catalog.

use rowtide_model::TableName;

use super::{Column, Table, TableKind, UniqueIndex, column_type};
use crate::{Connection, Engine, Result, params, record};

record! {
    /// A type, and how to keep its values without depending on it.
    #[derive(Clone, Debug, PartialEq)]
    pub struct PostgresType {
        pub declared: String,
        /// A domain's base, with its length or precision; `text` for other user-defined types.
        pub portable: String,
        /// The portable type with no length or precision, so that it holds every value.
        pub storage: String,
        /// Whether the type's binary form is also that of `storage`, and always reads back.
        pub shares_binary_form: bool,
    }
}

/// The OIDs below this one are fixed in PostgreSQL's source.
const FIRST_ASSIGNED_OID: u32 = 10_000;

/// Describes a type. One that has been dropped is known by its text alone.
pub fn postgres_type(db: &mut Connection, oid: u32, modifier: i32) -> Result<PostgresType> {
    if let Some(known) = db.built_in_types.get(&(oid, modifier)) {
        return Ok(known.clone());
    }
    let described = look_up_type(db, oid, modifier)?;
    if oid < FIRST_ASSIGNED_OID {
        db.built_in_types.insert((oid, modifier), described.clone());
    }
    Ok(described)
}

fn look_up_type(db: &mut Connection, oid: u32, modifier: i32) -> Result<PostgresType> {
    let known = db.query_opt(
        "WITH RECURSIVE domains (oid, modifier) AS (
             SELECT $1::oid, $2::int
             UNION ALL SELECT typbasetype, typtypmod FROM domains JOIN pg_type USING (oid) WHERE typtype = 'd')
         SELECT format_type($1, $2),
                CASE WHEN built_in THEN format_type(base.oid, modifier) ELSE 'text' END,
                CASE WHEN built_in THEN format_type(base.oid, -1) ELSE 'text' END,
                base.typtype = 'e' OR built_in AND element.typsend::oid <> 0
                    AND element.typname NOT IN ('xml', 'tsquery', 'int2vector', 'oidvector')
         FROM domains JOIN pg_type base USING (oid)
         JOIN pg_type element ON element.oid = base.oid AND NOT EXISTS (
                 SELECT FROM pg_type WHERE oid = base.typelem AND typarray = base.oid)
             OR element.oid = base.typelem AND element.typarray = base.oid,
         -- Names of catalog objects mean nothing once those are dropped, and internal types take no input.
         LATERAL (SELECT element.oid < 10000 AND element.typtype IN ('b', 'r', 'm')
             AND element.typname !~ '^(reg|aclitem|gtsvector|pg_(?!lsn|snapshot))') AS is_ (built_in)
         WHERE base.typtype <> 'd'",
        params![oid, modifier],
    )?;
    let text = || "text".to_owned();
    Ok(known.unwrap_or_else(|| PostgresType {
        declared: text(),
        portable: text(),
        storage: text(),
        shares_binary_form: false,
    }))
}

fn kind(relkind: &str, is_partition: bool) -> TableKind {
    match relkind {
        _ if is_partition => TableKind::Partition,
        "r" => TableKind::Ordinary,
        "p" => TableKind::Partitioned,
        "f" => TableKind::External,
        _ => TableKind::View,
    }
}

pub(super) fn list(db: &mut Connection) -> Result<Vec<(TableName, TableKind)>> {
    let rows: Vec<(String, String, String, bool)> = db.query(
        "SELECT nspname, relname, relkind, relispartition
         FROM pg_class JOIN pg_namespace n ON n.oid = relnamespace WHERE relkind IN ('r', 'p', 'f', 'v', 'm')",
        &[],
    )?;
    Ok(rows.into_iter().map(|row| (TableName::new(row.0, row.1), kind(&row.2, row.3))).collect())
}

pub(super) fn describe(db: &mut Connection, name: &TableName) -> Result<Option<Table>> {
    let found: Option<(u32, String, bool)> = db.query_opt(
        "SELECT c.oid, relkind, relispartition FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
         WHERE nspname = $1 AND relname = $2 AND relkind IN ('r', 'p', 'f', 'v', 'm')",
        params![&name.schema, &name.table],
    )?;
    let Some((id, relkind, is_partition)) = found else { return Ok(None) };
    Ok(Some(Table {
        id,
        name: name.clone(),
        kind: kind(&relkind, is_partition),
        columns: columns(db, id)?,
        unique_indexes: unique_indexes(db, id)?,
    }))
}

fn columns(db: &mut Connection, table: u32) -> Result<Vec<Column>> {
    let rows: Vec<(i32, String, u32, i32, bool, bool, Option<String>)> = db.query(
        "SELECT attnum, attname, atttypid, atttypmod, NOT attnotnull, attgenerated <> '',
                CASE WHEN attgenerated = '' THEN pg_get_expr(adbin, adrelid) END
         FROM pg_attribute LEFT JOIN pg_attrdef ON (adrelid, adnum) = (attrelid, attnum)
         WHERE attrelid = $1 AND attnum > 0 AND NOT attisdropped ORDER BY attnum",
        params![table],
    )?;
    let mut columns = Vec::new();
    for (id, name, type_id, modifier, is_nullable, is_generated, default) in rows {
        let PostgresType { declared, portable, .. } = postgres_type(db, type_id, modifier)?;
        columns.push(Column {
            id,
            name,
            kind: column_type(Engine::Postgres, &portable),
            declared_type: declared,
            portable_type: portable,
            is_nullable,
            is_generated,
            default,
        });
    }
    Ok(columns)
}

fn unique_indexes(db: &mut Connection, table: u32) -> Result<Vec<UniqueIndex>> {
    let rows: Vec<(String, bool, bool, bool, Option<String>)> = db.query(
        "SELECT relname, indisprimary, indpred IS NOT NULL, NOT indimmediate, attname
         FROM pg_index JOIN pg_class c ON c.oid = indexrelid
         CROSS JOIN generate_series(0, indnkeyatts - 1) AS place
         LEFT JOIN pg_attribute ON attrelid = indrelid AND attnum = indkey[place]
         WHERE indrelid = $1 AND indisunique AND indisvalid ORDER BY indisprimary DESC, relname, place",
        params![table],
    )?;
    let index = |rows: &[(String, bool, bool, bool, Option<String>)]| {
        let (name, is_primary, is_partial, is_deferrable, _) = rows[0].clone();
        let columns = rows.iter().map(|row| row.4.clone()).collect();
        UniqueIndex { name, columns, is_primary, is_partial, is_deferrable }
    };
    Ok(rows.chunk_by(|a, b| a.0 == b.0).map(index).collect())
}

pub(super) fn collations(db: &mut Connection, name: &TableName) -> Result<Vec<(String, String)>> {
    db.query(
        "SELECT attname, attcollation::regcollation::text FROM pg_attribute
         WHERE attrelid = to_regclass($1) AND attnum > 0 AND NOT attisdropped
           AND attcollation NOT IN (0, '\"default\"'::regcollation)",
        params![crate::Engine::Postgres.table(name)],
    )
}
