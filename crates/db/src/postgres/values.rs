//! Between [`Value`] and the driver's parameters and results.

use bytes::BytesMut;
use postgres::types::{Format, FromSql, IsNull, ToSql, Type, to_sql_checked};
use rowtide_model::Value;

type DriverResult<T> = Result<T, Box<dyn std::error::Error + Sync + Send>>;

/// A parameter of any type: the server parses its text.
#[derive(Debug)]
pub(super) struct Param<'a>(pub &'a Value);

impl ToSql for Param<'_> {
    fn to_sql(&self, _: &Type, out: &mut BytesMut) -> DriverResult<IsNull> {
        match self.0 {
            Value::Null => return Ok(IsNull::Yes),
            Value::Bytes(bytes) => out.extend_from_slice(bytes),
            other => out.extend_from_slice(other.to_string().as_bytes()),
        }
        Ok(IsNull::No)
    }

    fn encode_format(&self, _: &Type) -> Format {
        if matches!(self.0, Value::Bytes(_)) { Format::Binary } else { Format::Text }
    }

    fn accepts(_: &Type) -> bool {
        true
    }

    to_sql_checked!();
}

/// A result column in binary form.
pub(super) struct Cell(pub Value);

impl FromSql<'_> for Cell {
    fn from_sql(kind: &Type, raw: &[u8]) -> DriverResult<Cell> {
        Ok(Cell(match *kind {
            Type::BOOL => bool::from_sql(kind, raw)?.into(),
            Type::INT2 => Value::Int(i16::from_sql(kind, raw)?.into()),
            Type::INT4 => i32::from_sql(kind, raw)?.into(),
            Type::INT8 => i64::from_sql(kind, raw)?.into(),
            Type::OID | Type::REGCLASS | Type::XID => u32::from_sql(kind, raw)?.into(),
            Type::FLOAT8 => f64::from_sql(kind, raw)?.into(),
            Type::BYTEA => raw.into(),
            Type::TIMESTAMPTZ => jiff::Timestamp::from_sql(kind, raw)?.into(),
            Type::TEXT | Type::VARCHAR | Type::BPCHAR | Type::NAME | Type::CHAR => {
                from_text(raw, &Type::TEXT)
            }
            Type::VOID => Value::Null,
            _ => return Err(format!("a column of type {kind} must be cast to text").into()),
        }))
    }

    fn from_sql_null(_: &Type) -> DriverResult<Cell> {
        Ok(Cell(Value::Null))
    }

    fn accepts(_: &Type) -> bool {
        true
    }
}

/// A value from one field of a text `COPY`.
pub(super) fn from_copy_text(field: &[u8], kind: &Type) -> Value {
    // A `bytea` has one backslash, and only digits after it.
    let digits = field.strip_prefix(br"\\x").filter(|_| *kind == Type::BYTEA);
    let unescaped = || super::copy::read_text_field(field).map_or(Value::Null, |text| from_text(&text, kind));
    digits.and_then(from_hex).unwrap_or_else(unescaped)
}

fn from_hex(digits: &[u8]) -> Option<Value> {
    let mut bytes = vec![0; digits.len() / 2];
    hex::decode_to_slice(digits, &mut bytes).ok().map(|()| Value::Bytes(bytes))
}

/// A value from the text that its type prints.
pub(super) fn from_text(text: &[u8], kind: &Type) -> Value {
    let Ok(text) = str::from_utf8(text) else { return text.into() };
    let typed = match *kind {
        Type::BOOL => Some(Value::Bool(text == "t")),
        Type::INT2 | Type::INT4 | Type::INT8 | Type::OID => text.parse().ok().map(Value::Int),
        Type::NUMERIC | Type::FLOAT4 | Type::FLOAT8 => Some(Value::Number(text.to_owned())),
        Type::BYTEA => text.strip_prefix("\\x").and_then(|digits| from_hex(digits.as_bytes())),
        _ => None,
    };
    typed.unwrap_or_else(|| text.into())
}
