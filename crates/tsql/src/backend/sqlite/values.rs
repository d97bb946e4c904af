//! Values as SQLite holds them.
//!
//! Decimals, times and identifiers are text. A time has no trailing zeros, which is how SQLite's own
//! functions write whole seconds, and still sorts as text.

use rowtide_model::tsql::{Decimal, SqlType, SqlValue};
use rusqlite::types::{Value, ValueRef};

use crate::backend::unfit;
use crate::error::Result;
use crate::types::{self, Family, NVARCHAR_MAX, family};

pub fn value(value: SqlValue) -> Value {
    Value::Text(match value {
        SqlValue::Null => return Value::Null,
        SqlValue::Bit(flag) => return Value::Integer(flag.into()),
        SqlValue::Int(number) => return Value::Integer(number),
        SqlValue::Float(number) => return Value::Real(number),
        SqlValue::Bytes(bytes) => return Value::Blob(bytes),
        SqlValue::Text(text) => text,
        SqlValue::Decimal(number) => number.to_string(),
        SqlValue::Date(date) => date.to_string(),
        SqlValue::Time(time) => time.to_string(),
        SqlValue::DateTime(moment) => format!("{} {}", moment.date(), moment.time()),
        SqlValue::DateTimeOffset(moment) => {
            let offset = moment.to_string();
            format!("{} {}{}", moment.local.date(), moment.local.time(), &offset[offset.len() - 6..])
        }
        SqlValue::Guid(guid) => guid.to_string().to_ascii_lowercase(),
    })
}

pub fn json(cell: SqlValue) -> serde_json::Value {
    match value(cell) {
        Value::Null => serde_json::Value::Null,
        Value::Integer(number) => number.into(),
        Value::Real(number) => number.into(),
        Value::Text(text) => text.into(),
        Value::Blob(bytes) => hex::encode(bytes).into(),
    }
}

/// Another program may have stored anything in any column. What has no exact meaning is an error.
pub fn read(stored: ValueRef, sql_type: SqlType) -> Result<SqlValue> {
    let plain: SqlValue = match (stored, family(sql_type)) {
        (ValueRef::Null, _) => return Ok(SqlValue::Null),
        (ValueRef::Integer(number), Family::Integer) => return Ok(number.into()),
        (ValueRef::Blob(bytes) | ValueRef::Text(bytes), Family::Binary) => return Ok(bytes.into()),
        (ValueRef::Integer(number @ 0..=1), Family::Bit) => return Ok((number == 1).into()),
        (ValueRef::Integer(number), Family::Exact | Family::Float | Family::Text) => number.into(),
        (ValueRef::Real(number), Family::Float) => number.into(),
        (ValueRef::Real(number), Family::Exact) => number.to_string().into(),
        (ValueRef::Real(number), Family::Text) => format!("{number:?}").into(),
        (ValueRef::Blob(bytes), Family::Text) => format!("0x{}", hex::encode_upper(bytes)).into(),
        (ValueRef::Text(bytes), kind) => match str::from_utf8(bytes) {
            Ok(text) if kind == Family::Text => return Ok(text.into()),
            Ok(text) if !text.is_empty() => text.into(),
            _ => return Err(unfit(format_args!("'{}'", String::from_utf8_lossy(bytes)), sql_type)),
        },
        (other, _) => return Err(unfit(rowtide_db::sqlite::from_sqlite(other), sql_type)),
    };
    let fail = || unfit(rowtide_db::sqlite::from_sqlite(stored), sql_type);
    // Text with a zone or with more digits is read in full first, and only then rounded.
    let (plain, from) = match plain {
        text @ SqlValue::Text(_) if types::is_temporal(sql_type) => (
            types::convert(text, NVARCHAR_MAX, SqlType::DateTimeOffset(7), None).map_err(|_| fail())?,
            SqlType::DateTimeOffset(7),
        ),
        SqlValue::Text(text) if family(sql_type) == Family::Exact => {
            let (_, scale) = types::digits(sql_type).unwrap_or_default();
            (Decimal::parse_rounded(&text, scale).map_err(|_| fail())?.into(), sql_type)
        }
        other => (other, SqlType::BigInt),
    };
    types::convert(plain, from, sql_type, None).map_err(|_| fail())
}
