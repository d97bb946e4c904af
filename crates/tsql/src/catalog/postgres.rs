//! Objects and notes on PostgreSQL.
//!
//! A T-SQL procedure, view or function is stood in for by an empty procedure or view, which gives it
//! a name, an owner and privileges.

use rowtide_db::catalog::{self, TableKind};
use rowtide_db::{Connection, Engine, params};
use rowtide_model::TableName;
use rowtide_model::tsql::SqlType;

use super::definition::Identity;
use super::{Column, Entry, Generated, Storage};
use crate::error::Result;
use crate::syntax::ObjectKind;
use crate::types::{Collation, NVARCHAR_MAX};

pub(super) fn schemas(db: &mut Connection) -> Result<Vec<(i32, String)>> {
    let rows: Vec<(u32, String)> = db.query("SELECT oid, nspname FROM pg_namespace ORDER BY oid", &[])?;
    let own = rows
        .into_iter()
        .filter(|(_, name)| !catalog::is_internal(Engine::Postgres, &TableName::new(name, "")));
    Ok(own.map(|(id, name)| if name == "public" { (1, "dbo".into()) } else { (id as i32, name) }).collect())
}

pub(super) fn list(db: &mut Connection, name: Option<&str>) -> Result<Vec<Entry>> {
    // How `lower` treats other letters depends on the locale, so such names are matched by the caller.
    let rows: Vec<(u32, String, String, String, Option<String>)> = db.query(
        r#"SELECT o.oid, nspname, name, kind, description
           FROM (SELECT oid, tableoid, relnamespace, relname,
                        CASE WHEN relkind IN ('v', 'm') THEN 'view' ELSE 'table' END
                 FROM pg_class WHERE relkind IN ('r', 'p', 'f', 'v', 'm')
                 UNION ALL SELECT oid, tableoid, pronamespace, proname, 'procedure' FROM pg_proc
                 WHERE oid >= 16384 AND prokind = 'p' AND pronargs = 0) AS o (oid, class, schema, name, kind)
           JOIN pg_namespace n ON n.oid = schema
           LEFT JOIN pg_description ON (objoid, classoid, objsubid) = (o.oid, class, 0)
               AND description LIKE 'T-SQL %'
           WHERE ($1::text IS NULL OR lower(name COLLATE "C") = $1)
               AND (kind <> 'procedure' OR description IS NOT NULL)"#,
        params![name.filter(|name| name.is_ascii()).map(str::to_ascii_lowercase)],
    )?;
    let entry = |(id, schema, name, kind, comment): (u32, String, String, String, Option<String>)| {
        let labelled =
            comment.as_deref().and_then(|comment| comment.strip_prefix("T-SQL ")?.split_once(": "));
        let kind = match (kind.as_str(), labelled) {
            ("table", _) => ObjectKind::Table,
            ("view", _) => ObjectKind::View,
            (_, Some(("function", _))) => ObjectKind::Function,
            _ => ObjectKind::Procedure,
        };
        let native = TableName::new(&schema, &name);
        let schema = if schema == "public" { "dbo".into() } else { schema };
        Entry { id: id as i32, schema, name, kind, native, note: labelled.map(|(_, note)| note.into()) }
    };
    Ok(rows
        .into_iter()
        .map(entry)
        .filter(|entry| !catalog::is_internal(Engine::Postgres, &entry.native))
        .collect())
}

/// The object as `GRANT`, `COMMENT` and `DROP` name it.
pub fn designation(kind: ObjectKind, native: &TableName) -> String {
    let name = Engine::Postgres.table(native);
    match kind {
        ObjectKind::Table => format!("TABLE {name}"),
        ObjectKind::View => format!("VIEW {name}"),
        ObjectKind::Procedure | ObjectKind::Function => format!("PROCEDURE {name}()"),
    }
}

pub fn write_note(db: &mut Connection, kind: ObjectKind, native: &TableName, note: &str) -> Result<()> {
    let comment = Engine::Postgres.text(&format!("T-SQL {}: {note}", kind.name()));
    Ok(db.batch(&format!("COMMENT ON {} IS {comment}", designation(kind, native)))?)
}

/// Marks identity and serial columns, and returns the locator.
pub(super) fn complete(
    db: &mut Connection,
    table: &catalog::Table,
    columns: &mut [Column],
) -> Result<Vec<Column>> {
    let sequences: Vec<(i32, bool, i64, i64)> = db.query(
        "SELECT refobjsubid, deptype = 'i', seqstart, seqincrement
         FROM pg_depend JOIN pg_sequence ON seqrelid = objid
         WHERE classid = 'pg_class'::regclass AND refclassid = classid AND refobjid = $1",
        params![table.id],
    )?;
    for (id, is_identity, seed, step) in sequences {
        if let Some(column) = columns.iter_mut().find(|column| column.id == id) {
            column.generated =
                if is_identity { Generated::Identity(Identity { seed, step }) } else { Generated::Key };
        }
    }
    Ok(if matches!(table.kind, TableKind::View | TableKind::External) { Vec::new() } else { locator() })
}

/// A row that has been updated since has another `ctid` and `xmin`, and so is not found.
pub fn locator() -> Vec<Column> {
    let hidden = |name: &str, native: &str, sql_type| Column {
        storage: Storage::Converted(native.into()),
        collation: Collation::Native,
        ..Column::computed(name, sql_type)
    };
    vec![
        hidden("ctid", "tid", NVARCHAR_MAX),
        hidden("tableoid", "oid", SqlType::BigInt),
        hidden("xmin", "xid", NVARCHAR_MAX),
    ]
}

pub(super) fn stamps(db: &mut Connection, ids: &[i32]) -> Result<Vec<i64>> {
    let ids: Vec<_> = ids.iter().map(|id| (*id as u32).to_string()).collect();
    Ok(db.query(
        "SELECT (SELECT coalesce(sum(xmin::text::bigint), 0)::bigint FROM (
                     SELECT xmin FROM pg_class WHERE oid = id
                     UNION ALL SELECT xmin FROM pg_attribute WHERE attrelid = id
                     UNION ALL SELECT xmin FROM pg_description WHERE objoid = id) AS versions)
         FROM unnest($1::oid[]) WITH ORDINALITY AS ids (id, place) ORDER BY place",
        params![format!("{{{}}}", ids.join(","))],
    )?)
}
