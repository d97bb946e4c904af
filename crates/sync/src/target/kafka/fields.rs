//! Columns as Debezium's PostgreSQL connector gives them by default, through Kafka Connect's JSON converter.

use std::io::Write;

use base64::prelude::{BASE64_STANDARD, Engine as _};
use rowtide_db::catalog::column_type;
use rowtide_db::{Engine, Value};
use rowtide_model::ColumnType;
use serde_json::{Value as Json, json};

use super::conversions::{
    bits, duration, money, point, time_of_day, twos_complement, zoned_time, zoned_timestamp,
};
use super::sql_server;
use crate::target::arrays;
use crate::target::parsing::{self, Decimal};

/// What PostgreSQL's JDBC driver, and so Debezium, makes of `infinity` and `-infinity`.
const ENDLESS_MICROSECONDS: [i64; 2] = [9_223_372_036_825_200_000, -9_223_372_036_832_400_000];

pub(super) enum Kind {
    Bool,
    /// With the name of its width.
    Integer(&'static str),
    Float(&'static str),
    Decimal {
        precision: u32,
        scale: i32,
    },
    VariableDecimal,
    Money,
    /// With the name of its meaning, if it has one.
    Text(Option<&'static str>),
    Bytes,
    Date,
    Time(Unit),
    Timestamp(Unit),
    ZonedTime,
    /// With this many digits of a second.
    ZonedTimestamp(usize),
    Duration,
    Bit,
    Bits(u32),
    Point,
    Array(Box<Kind>, ColumnType),
    SqlServer(sql_server::Form),
}

/// In microseconds.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Unit {
    Micro = 1,
    Milli = 1000,
}

impl Kind {
    pub fn of(engine: Engine, type_name: &str) -> Kind {
        if let Some(element) = arrays::element_type(engine, type_name) {
            return Kind::Array(Kind::of(engine, element).into(), column_type(engine, element));
        }
        let (head, rest) = type_name.split_once('(').unwrap_or((type_name, ")"));
        let (size, tail) = rest.split_once(')').unwrap_or_default();
        let size = size.parse::<u32>().ok();
        let unit = if size.is_some_and(|digits| digits <= 3) { Unit::Milli } else { Unit::Micro };
        match (column_type(engine, type_name), &*format!("{head}{tail}")) {
            (ColumnType::Bool, _) => Kind::Bool,
            (ColumnType::SmallInt, _) => Kind::Integer("int16"),
            (ColumnType::Int, _) => Kind::Integer("int32"),
            (ColumnType::BigInt, _) => Kind::Integer("int64"),
            (ColumnType::Real, _) => Kind::Float("float"),
            (ColumnType::Double, _) => Kind::Float("double"),
            (ColumnType::Decimal(Some((precision, scale))), _) => Kind::Decimal { precision, scale },
            (ColumnType::Decimal(None), _) => Kind::VariableDecimal,
            (ColumnType::Bytes, _) => Kind::Bytes,
            (ColumnType::Date, _) => Kind::Date,
            (ColumnType::Time, _) => Kind::Time(unit),
            (ColumnType::Timestamp, _) => Kind::Timestamp(unit),
            (ColumnType::TimestampTz, _) => Kind::ZonedTimestamp(size.unwrap_or(6).min(6) as usize),
            (ColumnType::Uuid, _) => Kind::Text(Some("data.Uuid")),
            (ColumnType::Json, _) => Kind::Text(Some("data.Json")),
            (ColumnType::Other, "xml") => Kind::Text(Some("data.Xml")),
            (ColumnType::Other, "tsvector") => Kind::Text(Some("data.Tsvector")),
            (ColumnType::Other, "money") => Kind::Money,
            (ColumnType::Other, "time with time zone") => Kind::ZonedTime,
            (ColumnType::Other, "bit") if size == Some(1) => Kind::Bit,
            (ColumnType::Other, "bit" | "bit varying") => Kind::Bits(size.unwrap_or(i32::MAX as u32)),
            (ColumnType::Other, "point") => Kind::Point,
            (ColumnType::Other, name) if name.starts_with("interval") => Kind::Duration,
            _ => Kind::Text(None),
        }
    }

    pub fn schema(&self, is_optional: bool) -> Json {
        let plain = |kind: &str| json!({ "type": kind, "optional": is_optional });
        let named = |kind: &str, name: &str| {
            with(plain(kind), json!({ "name": format!("io.debezium.{name}"), "version": 1 }))
        };
        let decimal = |parameters: Json| {
            let name = "org.apache.kafka.connect.data.Decimal";
            with(plain("bytes"), json!({ "name": name, "version": 1, "parameters": parameters }))
        };
        match self {
            Kind::Bool | Kind::Bit => plain("boolean"),
            Kind::Integer(name) | Kind::Float(name) => plain(name),
            Kind::Decimal { precision, scale } => decimal(
                json!({ "scale": scale.to_string(), "connect.decimal.precision": precision.to_string() }),
            ),
            Kind::Money => decimal(json!({ "scale": "2" })),
            Kind::VariableDecimal => {
                let fields = [field("scale", "int32", false), field("value", "bytes", false)];
                let more = json!({ "fields": fields, "doc": "Variable scaled decimal" });
                with(named("struct", "data.VariableScaleDecimal"), more)
            }
            Kind::Text(None) => plain("string"),
            Kind::Text(Some(name)) => named("string", name),
            Kind::Bytes => plain("bytes"),
            Kind::Date => named("int32", "time.Date"),
            Kind::Time(Unit::Milli) => named("int32", "time.Time"),
            Kind::Time(Unit::Micro) => named("int64", "time.MicroTime"),
            Kind::Timestamp(Unit::Milli) => named("int64", "time.Timestamp"),
            Kind::Timestamp(Unit::Micro) => named("int64", "time.MicroTimestamp"),
            Kind::ZonedTime => named("string", "time.ZonedTime"),
            Kind::ZonedTimestamp(_) => named("string", "time.ZonedTimestamp"),
            Kind::Duration => named("int64", "time.MicroDuration"),
            Kind::Bits(length) => {
                with(named("bytes", "data.Bits"), json!({ "parameters": { "length": length.to_string() } }))
            }
            Kind::Point => {
                let [x, y] = ["x", "y"].map(|name| field(name, "double", false));
                let fields = [x, y, field("wkb", "bytes", true), field("srid", "int32", true)];
                with(
                    named("struct", "data.geometry.Point"),
                    json!({ "fields": fields, "doc": "Geometry (POINT)" }),
                )
            }
            Kind::SqlServer(form) => match form.schema() {
                (kind, Some(name)) => named(kind, name),
                (kind, None) => plain(kind),
            },
            Kind::Array(element, _) => with(plain("array"), json!({ "items": element.schema(true) })),
        }
    }

    /// `None` if the schema has no form for the value.
    pub fn write(&self, out: &mut Vec<u8>, value: &Value) -> Option<()> {
        match (self, value) {
            (_, Value::Null)
            | (Kind::Integer(_), Value::Int(_))
            | (Kind::Float(_), Value::Float(_) | Value::Number(_))
            | (Kind::Text(_), Value::Text(_)) => value.write_json(out).ok(),
            (Kind::Text(_), Value::Bytes(_)) => None,
            (Kind::Text(_), _) => Value::Text(value.to_string()).write_json(out).ok(),
            (Kind::Bool, _) => Value::Bool(parsing::flag(value)?).write_json(out).ok(),
            (Kind::Bytes, Value::Bytes(bytes)) => write_bytes(out, bytes),
            (Kind::Decimal { scale, .. }, _) => {
                write_bytes(out, &twos_complement(&Decimal::of(value)?, *scale)?)
            }
            (Kind::VariableDecimal, _) => {
                let number = Decimal::of(value)?;
                let scale = number.scale.max(0);
                let digits = BASE64_STANDARD.encode(twos_complement(&number, scale)?);
                write!(out, r#"{{"scale":{scale},"value":"{digits}"}}"#).ok()
            }
            (_, Value::Text(text)) => self.write_parsed(out, value, text),
            _ => None,
        }
    }

    fn write_parsed(&self, out: &mut Vec<u8>, value: &Value, text: &str) -> Option<()> {
        let end = ["infinity", "-infinity"].iter().position(|end| *end == text);
        let in_unit = |microseconds: i64, unit: Unit| {
            (microseconds % unit as i64 == 0).then(|| Value::Int(microseconds / unit as i64))
        };
        let converted = match (self, end) {
            (Kind::Date, Some(end)) => [i32::MAX, i32::MIN][end].into(),
            (Kind::Date, None) => parsing::days(value)?.into(),
            (Kind::Time(unit), _) => in_unit(time_of_day(text)?, *unit)?,
            (Kind::Timestamp(unit), Some(end)) => in_unit(ENDLESS_MICROSECONDS[end], *unit)?,
            (Kind::Timestamp(unit), None) => in_unit(parsing::microseconds(value, false)?, *unit)?,
            (Kind::ZonedTimestamp(_), Some(_)) => value.clone(),
            (Kind::ZonedTimestamp(digits), None) => {
                zoned_timestamp(parsing::microseconds(value, true)?, *digits)?.into()
            }
            (Kind::ZonedTime, _) => zoned_time(text)?.into(),
            (Kind::Duration, _) => duration(text)?.into(),
            (Kind::SqlServer(form), _) => form.convert(text)?,
            (Kind::Bit, _) => (text == "1").into(),
            (Kind::Bits(_), _) => return write_bytes(out, &bits(text)),
            (Kind::Bytes, _) => return write_bytes(out, text.as_bytes()),
            (Kind::Money, _) => return write_bytes(out, &twos_complement(&money(text)?, 2)?),
            (Kind::Point, _) => return out.write_all(point(text)?.as_bytes()).ok(),
            (Kind::Array(element, kind), _) => {
                let write = |out: &mut Vec<u8>, value: &Value| element.write(out, value).ok_or(());
                return arrays::write_json(out, &arrays::elements(text, *kind)?, write).ok();
            }
            _ => return None,
        };
        converted.write_json(out).ok()
    }
}

fn write_bytes(out: &mut Vec<u8>, bytes: &[u8]) -> Option<()> {
    out.push(b'"');
    out.extend(BASE64_STANDARD.encode(bytes).as_bytes());
    out.write_all(b"\"").ok()
}

pub(super) fn field(name: &str, kind: &str, is_optional: bool) -> Json {
    json!({ "type": kind, "optional": is_optional, "field": name })
}

/// An object with the members of both.
pub(super) fn with(mut object: Json, mut more: Json) -> Json {
    if let (Json::Object(object), Json::Object(more)) = (&mut object, &mut more) {
        object.append(more);
    }
    object
}
