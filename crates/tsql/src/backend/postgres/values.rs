//! Values on their way to PostgreSQL, as text, and back from it, in binary form.

use bytes::BytesMut;
use jiff::SignedDuration;
use jiff::civil::{DateTime, Time, datetime};
use postgres::types::{Format, FromSql, IsNull, ToSql, Type, to_sql_checked};
use rowtide_model::tsql::{DateTimeOffset, Decimal, Guid, SqlType, SqlValue};

use crate::backend::unfit;
use crate::error::{Error, Result};
use crate::types::{self, Family, NVARCHAR_MAX, family};

type DriverResult<T> = Result<T, Box<dyn std::error::Error + Sync + Send>>;

const EPOCH: DateTime = datetime(2000, 1, 1, 0, 0, 0, 0);

/// `None` for NULL. What PostgreSQL would round or cannot hold is refused.
pub fn text(value: &SqlValue) -> Result<Option<String>> {
    if types::moment(value).is_some_and(|moment| moment.local.nanosecond() != 0) {
        return Err(Error::unsupported(
            "a seventh digit of a second on PostgreSQL, which keeps six; declare the type with (6)",
        ));
    }
    Ok(Some(match value {
        SqlValue::Null => return Ok(None),
        SqlValue::Text(text) if text.contains('\0') => {
            return Err(Error::unsupported("the character NUL in text on PostgreSQL"));
        }
        SqlValue::Bytes(bytes) => format!("\\x{}", hex::encode(bytes)),
        SqlValue::DateTimeOffset(moment) => format!("{moment:.6}").replace(" +", "+").replace(" -", "-"),
        other => other.display(SqlType::DateTime2(6)).to_string(),
    }))
}

#[derive(Debug)]
pub(super) struct Parameter(pub Option<String>);

impl ToSql for Parameter {
    fn to_sql(&self, _: &Type, out: &mut BytesMut) -> DriverResult<IsNull> {
        let Some(text) = &self.0 else { return Ok(IsNull::Yes) };
        out.extend_from_slice(text.as_bytes());
        Ok(IsNull::No)
    }

    fn encode_format(&self, _: &Type) -> Format {
        Format::Text
    }

    fn accepts(_: &Type) -> bool {
        true
    }

    to_sql_checked!();
}

/// A value by its own type, or the word for one that SQL Server has no counterpart of.
pub(super) struct Cell(Result<SqlValue, &'static str>);

impl FromSql<'_> for Cell {
    fn from_sql(kind: &Type, raw: &[u8]) -> DriverResult<Cell> {
        let since_epoch = |micros: i64| {
            EPOCH.checked_add(SignedDuration::from_micros(micros)).ok().filter(|moment| moment.year() > 0)
        };
        let outside = "outside the years 1 to 9999";
        Ok(Cell(match *kind {
            Type::INT4 => Ok(i32::from_sql(kind, raw)?.into()),
            Type::BYTEA => Ok(raw.into()),
            Type::TEXT | Type::VARCHAR | Type::BPCHAR | Type::NAME => Ok(str::from_utf8(raw)?.into()),
            Type::INT8 => Ok(i64::from_sql(kind, raw)?.into()),
            Type::INT2 => Ok(i32::from(i16::from_sql(kind, raw)?).into()),
            Type::OID => Ok(i64::from(u32::from_sql(kind, raw)?).into()),
            Type::BOOL => Ok(bool::from_sql(kind, raw)?.into()),
            Type::FLOAT4 => finite(f32::from_sql(kind, raw)?.into()),
            Type::FLOAT8 => finite(f64::from_sql(kind, raw)?),
            Type::NUMERIC => {
                decimal(raw).map(Into::into).ok_or("NaN, infinity or a number of over 38 digits")
            }
            Type::UUID => Ok(Guid(raw.try_into()?).into()),
            Type::DATE => since_epoch(i64::from(i32::from_sql(kind, raw)?).saturating_mul(86_400_000_000))
                .map(|day| day.date().into())
                .ok_or(outside),
            Type::TIME => Time::midnight()
                .checked_add(SignedDuration::from_micros(i64::from_sql(kind, raw)?))
                .map(Into::into)
                .or(Err("24:00")),
            Type::TIMESTAMP => since_epoch(i64::from_sql(kind, raw)?).map(Into::into).ok_or(outside),
            Type::TIMESTAMPTZ => since_epoch(i64::from_sql(kind, raw)?)
                .map(|local| DateTimeOffset { local, offset_minutes: 0 }.into())
                .ok_or(outside),
            _ => Err("of another type"),
        }))
    }

    fn from_sql_null(_: &Type) -> DriverResult<Cell> {
        Ok(Cell(Ok(SqlValue::Null)))
    }

    fn accepts(_: &Type) -> bool {
        true
    }
}

fn finite(number: f64) -> Result<SqlValue, &'static str> {
    if number.is_finite() { Ok(number.into()) } else { Err("NaN or infinity") }
}

/// The words are a count, the weight of the first digit, a sign, a scale, and digits in base 10,000.
fn decimal(raw: &[u8]) -> Option<Decimal> {
    let mut words = raw.chunks_exact(2).map(|word| i16::from_be_bytes([word[0], word[1]]));
    let (_, weight, sign, scale) =
        (words.next()?, i32::from(words.next()?), words.next()?, words.next()?.min(38));
    let mut units = 0_i128;
    for (digit, place) in words.zip(0..) {
        let shift = 4 * (weight - place) + i32::from(scale);
        let power = 10_i128.checked_pow(shift.unsigned_abs())?;
        units = units.checked_add(if shift < 0 {
            i128::from(digit) / power
        } else {
            power.checked_mul(digit.into())?
        })?;
    }
    match sign {
        0 => Decimal::new(units, scale as u8),
        0x4000 => Decimal::new(-units, scale as u8),
        _ => None,
    }
}

pub(super) fn read(Cell(cell): Cell, sql_type: SqlType) -> Result<SqlValue> {
    let value = cell.map_err(|word| unfit(format_args!("({word})"), sql_type))?;
    match (&value, family(sql_type)) {
        (SqlValue::Null, _)
        | (SqlValue::Int(_), Family::Integer)
        | (SqlValue::Text(_), Family::Text)
        | (SqlValue::Bytes(_), Family::Binary) => Ok(value),
        // PostgreSQL keeps six digits of a second.
        (SqlValue::DateTime(_), _) if matches!(sql_type, SqlType::DateTime2(6..)) => Ok(value),
        (SqlValue::DateTimeOffset(_), _) if matches!(sql_type, SqlType::DateTimeOffset(6..)) => Ok(value),
        _ => types::convert(value, NVARCHAR_MAX, sql_type, None),
    }
}
