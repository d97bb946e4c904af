//! The types of a Delta table's columns, and values in them.

use std::sync::Arc;

use parquet::basic::{LogicalType, Repetition, TimeUnit, Type as Physical};
use parquet::schema::types::Type;
use rowtide_db::catalog::column_type;
use rowtide_db::{Engine, Error, Result, Value};
use rowtide_model::ColumnType;
use serde::{Deserialize, Serialize};

use super::leaves::{Cell, Leaf, failure};
use crate::shape::{Field, Shape, meta};
use crate::target::parsing::{self, Decimal, MICROSECONDS_A_DAY};

/// The number of the commit that added the row. It rises also where the source's positions do not.
pub(super) const BATCH: &str = "__$batch";

const MOST_DIGITS: u32 = 38;
const MOST_DIGITS_IN_64_BITS: u32 = 18;
/// From the year 1 to the year 9999.
const DAYS: std::ops::RangeInclusive<i64> = -719_162..=2_932_896;

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Column {
    pub name: String,
    pub kind: Kind,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(super) enum Kind {
    Boolean,
    /// Every integer, so that the source may widen its own.
    Long,
    Float,
    Double,
    Decimal(u32, i32),
    String,
    /// As `0x…` text, since some engines cannot order a window by a binary column.
    Lsn,
    Binary,
    Date,
    Timestamp,
    TimestampNtz,
}

/// Where the shape's columns go in a table that has the `present` ones, by name and type. [`BATCH`] is last.
pub(super) fn resolve(shape: &Shape, present: &[(String, String)]) -> Result<Vec<Column>> {
    let mut columns: Vec<Column> = Vec::new();
    let batch = Field { id: 0, name: BATCH.into(), type_name: "bigint".into() };
    for field in shape.columns.iter().chain([&batch]) {
        let refusal = |cause: &str| {
            Error::invalid(format!("the column {} of {} {cause}", field.name, shape.source)).fix(
                "give it another name with --rename-column, which starts a new column in the Delta table",
            )
        };
        let is_it = |name: &str| name.to_lowercase() == field.name.to_lowercase();
        if field.name.contains([' ', ',', ';', '{', '}', '(', ')', '\n', '\t', '=']) {
            return Err(refusal("has a character that Delta does not allow in names"));
        }
        if columns.iter().any(|column| is_it(&column.name)) {
            return Err(refusal("differs from another only in letter case"));
        }
        let is_lsn = [meta::LSN, meta::SEQVAL].contains(&&*field.name);
        let wanted = if is_lsn { Kind::Lsn } else { Kind::of(shape.engine, &field.type_name) };
        columns.push(match present.iter().find(|(name, _)| is_it(name)) {
            None => Column { name: field.name.clone(), kind: wanted },
            Some((name, type_name)) => {
                let kind = wanted.stored_as(type_name).ok_or_else(|| {
                    refusal(&format!("is now {}, but the Delta table has {type_name}", field.type_name))
                })?;
                Column { name: name.clone(), kind }
            }
        });
    }
    Ok(columns)
}

pub(super) fn parquet_schema(columns: &[Column]) -> Result<Arc<Type>> {
    let fields = columns.iter().map(|column| column.kind.parquet_type(&column.name).map(Arc::new));
    let schema = Type::group_type_builder("schema").with_fields(fields.collect::<Result<_>>()?);
    Ok(schema.build().map_err(failure)?.into())
}

impl Kind {
    fn of(engine: Engine, type_name: &str) -> Kind {
        match column_type(engine, type_name) {
            ColumnType::Bool => Kind::Boolean,
            ColumnType::SmallInt | ColumnType::Int | ColumnType::BigInt => Kind::Long,
            ColumnType::Real => Kind::Float,
            ColumnType::Double => Kind::Double,
            ColumnType::Decimal(Some((digits @ 1..=MOST_DIGITS, scale)))
                if (0..=digits as i32).contains(&scale) =>
            {
                Kind::Decimal(digits, scale)
            }
            ColumnType::Bytes => Kind::Binary,
            ColumnType::Date => Kind::Date,
            ColumnType::Timestamp => Kind::TimestampNtz,
            ColumnType::TimestampTz => Kind::Timestamp,
            _ => Kind::String,
        }
    }

    /// A column keeps its type. That will do if it is text, or a decimal for as long as the values fit.
    fn stored_as(self, type_name: &str) -> Option<Kind> {
        match (self, Kind::of(Engine::Postgres, type_name)) {
            _ if self.name() == type_name => Some(self),
            (Kind::Decimal(..) | Kind::Long, decimal @ Kind::Decimal(..)) => Some(decimal),
            (kind, _) if kind != Kind::Binary && type_name == "string" => Some(Kind::String),
            _ => None,
        }
    }

    pub fn name(self) -> String {
        String::from(match self {
            Kind::Boolean => "boolean",
            Kind::Long => "long",
            Kind::Float => "float",
            Kind::Double => "double",
            Kind::Decimal(digits, scale) => return format!("decimal({digits},{scale})"),
            Kind::String | Kind::Lsn => "string",
            Kind::Binary => "binary",
            Kind::Date => "date",
            Kind::Timestamp => "timestamp",
            Kind::TimestampNtz => "timestamp_ntz",
        })
    }

    fn parquet_type(self, name: &str) -> Result<Type> {
        let of =
            |physical| Type::primitive_type_builder(name, physical).with_repetition(Repetition::OPTIONAL);
        let builder = match self {
            Kind::Boolean => of(Physical::BOOLEAN),
            Kind::Long => of(Physical::INT64),
            Kind::Float => of(Physical::FLOAT),
            Kind::Double => of(Physical::DOUBLE),
            Kind::Decimal(digits, scale) => {
                let is_small = digits <= MOST_DIGITS_IN_64_BITS;
                let builder = if is_small {
                    of(Physical::INT64)
                } else {
                    of(Physical::FIXED_LEN_BYTE_ARRAY).with_length(16)
                };
                let logical = LogicalType::decimal(scale, digits as i32);
                builder.with_logical_type(Some(logical)).with_precision(digits as i32).with_scale(scale)
            }
            Kind::String | Kind::Lsn => of(Physical::BYTE_ARRAY).with_logical_type(Some(LogicalType::String)),
            Kind::Binary => of(Physical::BYTE_ARRAY),
            Kind::Date => of(Physical::INT32).with_logical_type(Some(LogicalType::Date)),
            Kind::Timestamp | Kind::TimestampNtz => of(Physical::INT64)
                .with_logical_type(Some(LogicalType::timestamp(self == Kind::Timestamp, TimeUnit::MICROS))),
        };
        builder.build().map_err(failure)
    }

    /// `None` if the type cannot hold the value exactly.
    pub fn push(self, value: &Value, leaf: &mut Leaf) -> Option<()> {
        let (printed, wide, mut lsn);
        let cell = match (self, value) {
            (_, Value::Null) => Cell::Null,
            (Kind::Boolean, _) => Cell::Int(parsing::flag(value)?.into()),
            (Kind::Long, Value::Int(number)) => Cell::Int(*number),
            (Kind::Double, Value::Float(number)) => Cell::Float(*number),
            (Kind::Double, Value::Number(text)) => Cell::Float(text.parse().ok()?),
            (Kind::Float, Value::Number(text)) => Cell::Float(text.parse::<f32>().ok()?.into()),
            (Kind::Decimal(digits @ ..=MOST_DIGITS_IN_64_BITS, scale), _) => {
                Cell::Int(units(value, digits, scale)? as i64)
            }
            (Kind::Decimal(digits, scale), _) => {
                wide = units(value, digits, scale)?.to_be_bytes();
                Cell::Bytes(&wide)
            }
            (Kind::String | Kind::Binary, Value::Text(text) | Value::Number(text)) => {
                Cell::Bytes(text.as_bytes())
            }
            (Kind::Binary, Value::Bytes(bytes)) => Cell::Bytes(bytes),
            (Kind::String, Value::Bytes(_)) => return None,
            (Kind::Lsn, Value::Bytes(bytes)) => {
                lsn = *b"0x00000000000000000000";
                hex::encode_to_slice(bytes, &mut lsn[2..]).ok()?;
                lsn[2..].make_ascii_uppercase();
                Cell::Bytes(&lsn)
            }
            (Kind::String, _) => {
                printed = value.to_string();
                Cell::Bytes(printed.as_bytes())
            }
            (Kind::Date, _) => {
                Cell::Int(parsing::days(value).map(i64::from).filter(|days| DAYS.contains(days))?)
            }
            (Kind::Timestamp | Kind::TimestampNtz, _) => {
                let time = parsing::microseconds(value, self == Kind::Timestamp);
                Cell::Int(time.filter(|time| DAYS.contains(&time.div_euclid(MICROSECONDS_A_DAY)))?)
            }
            _ => return None,
        };
        leaf.push(cell, (!value.is_null()).into(), 0);
        Some(())
    }
}

fn units(value: &Value, digits: u32, scale: i32) -> Option<i128> {
    let number = Decimal::of(value)?;
    let append = |units: i128, digit: u8| units.checked_mul(10)?.checked_add(digit.into());
    let units = number.digits_at(scale)?.try_fold(0, append).filter(|units| *units < 10i128.pow(digits))?;
    Some(if number.is_negative { -units } else { units })
}
