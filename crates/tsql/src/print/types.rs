//! How each type is stored and spelt.

use rowtide_db::Engine;
use rowtide_model::tsql::{SqlType, SqlValue};

use crate::backend::{postgres_text, sqlite_value};
use crate::catalog::definition::ColumnDefinition;
use crate::error::Result;
use crate::types::{self, Collation, Family, family};

/// Stands for PostgreSQL's case-blind collation, whose name a connection puts in. No text or name
/// that reaches PostgreSQL holds this character.
pub const BLIND: &str = "\0";

/// The type that PostgreSQL computes with.
pub fn postgres_type(sql_type: SqlType) -> &'static str {
    match (family(sql_type), sql_type) {
        (Family::Bit, _) => "boolean",
        (_, SqlType::TinyInt | SqlType::SmallInt) => "smallint",
        (_, SqlType::Int) => "integer",
        (Family::Integer, _) => "bigint",
        (Family::Exact, _) => "numeric",
        (_, SqlType::Real) => "real",
        (Family::Float, _) => "double precision",
        (Family::Text | Family::Offset, _) => "text",
        (Family::Binary, _) => "bytea",
        (Family::Date, _) => "date",
        (Family::Time, _) => "time",
        (Family::DateTime, _) => "timestamp",
        (Family::Guid, _) => "uuid",
    }
}

/// A column's type, as the engine's catalog reports it.
///
/// On PostgreSQL a key's index ignores trailing spaces only if its column is a `bpchar`. SQLite
/// would turn a decimal into a float unless the type's name says `text`.
pub fn column_type(engine: Engine, column: &ColumnDefinition, is_key: bool) -> String {
    let sql_type = column.sql_type;
    let (precision, scale) = types::digits(sql_type).unwrap_or_default();
    let digits = sql_type.second_digits().unwrap_or(0).min(6);
    match (engine, family(sql_type), types::limit(sql_type)) {
        (Engine::Postgres, Family::Text, Some(length)) if types::is_fixed_length(sql_type) => {
            format!("character({length})")
        }
        (Engine::Postgres, Family::Text, _) if is_key => "bpchar".into(),
        (_, Family::Text, Some(length)) => format!("character varying({length})"),
        (Engine::Postgres, Family::Exact, _) => format!("numeric({precision},{scale})"),
        (Engine::Postgres, Family::Time, _) => format!("time({digits}) without time zone"),
        (Engine::Postgres, Family::DateTime, _) => format!("timestamp({digits}) without time zone"),
        (Engine::Sqlite, Family::Exact, _) => format!("decimal text({precision},{scale})"),
        (Engine::Sqlite, Family::Integer, _) => "integer".into(),
        (Engine::Sqlite, Family::Binary, _) => "blob".into(),
        (Engine::Sqlite, Family::Offset, _) => "timestamptz".into(),
        _ => postgres_type(sql_type).into(),
    }
}

/// What makes values of this type compare as in SQL Server. It is empty where they do anyway.
pub fn collate_clause(engine: Engine, sql_type: SqlType, collation: Collation) -> String {
    let name = match (engine, family(sql_type), collation) {
        (Engine::Postgres, Family::Text, Collation::Blind) => BLIND,
        (Engine::Postgres, Family::Text, Collation::Exact) => "\"C\"",
        (Engine::Sqlite, Family::Text, Collation::Blind) => rowtide_db::sqlite::BLIND,
        (Engine::Sqlite, Family::Text, Collation::Exact) => "RTRIM",
        (Engine::Sqlite, Family::Exact, _) => rowtide_db::sqlite::NUMBER,
        (Engine::Sqlite, Family::Offset, _) => rowtide_db::sqlite::INSTANT,
        _ => return String::new(),
    };
    format!(" COLLATE {name}")
}

pub fn literal(engine: Engine, value: &SqlValue, sql_type: SqlType) -> Result<String> {
    use rusqlite::types::Value;
    Ok(match engine {
        Engine::Postgres => {
            let text = postgres_text(value)?.map_or("NULL".into(), |text| engine.text(&text));
            format!("{text}::{}", postgres_type(sql_type))
        }
        Engine::Sqlite => match sqlite_value(value.clone()) {
            Value::Null => "NULL".into(),
            Value::Integer(number) => format!("({number})"),
            Value::Real(number) => format!("({number:?})"),
            Value::Text(text) if text.contains('\0') => {
                format!("CAST({} AS TEXT)", engine.bytes(text.as_bytes()))
            }
            Value::Text(text) => engine.text(&text),
            Value::Blob(bytes) => engine.bytes(&bytes),
        },
    })
}
