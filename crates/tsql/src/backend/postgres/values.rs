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

/// A value in binary form, or `None` for NULL.
pub(super) struct Cell<'a>(Option<&'a [u8]>);

impl<'a> FromSql<'a> for Cell<'a> {
    fn from_sql(_: &Type, raw: &'a [u8]) -> DriverResult<Cell<'a>> {
        Ok(Cell(Some(raw)))
    }

    fn from_sql_null(_: &Type) -> DriverResult<Cell<'a>> {
        Ok(Cell(None))
    }

    fn accepts(_: &Type) -> bool {
        true
    }
}

/// Replaces `value`, and uses its memory again. Most of a large result takes the first arms.
#[inline]
pub(super) fn read(value: &mut SqlValue, Cell(raw): Cell, kind: &Type, sql_type: SqlType) -> Result<()> {
    match (raw, kind, family(sql_type), &mut *value) {
        (None, ..) => *value = SqlValue::Null,
        (Some(raw), &Type::BYTEA, Family::Binary, SqlValue::Bytes(bytes)) => raw.clone_into(bytes),
        (Some(raw), &Type::TEXT | &Type::VARCHAR, Family::Text, SqlValue::Text(text))
            if let Ok(new) = str::from_utf8(raw) =>
        {
            new.clone_into(text)
        }
        (Some(&[a, b, c, d]), &Type::INT4, Family::Integer, SqlValue::Int(number)) => {
            *number = i32::from_be_bytes([a, b, c, d]).into();
        }
        (Some(raw), &Type::INT8, Family::Integer, SqlValue::Int(number))
            if let Ok(bytes) = raw.try_into() =>
        {
            *number = i64::from_be_bytes(bytes);
        }
        (Some(raw), &Type::NUMERIC, _, SqlValue::Decimal(number))
            if let SqlType::Decimal { precision, scale } = sql_type
                && let Some(new) = decimal(raw).and_then(|new| new.fit(precision, scale)) =>
        {
            *number = new;
        }
        (Some(raw), ..) => *value = read_any(raw, kind, sql_type)?,
    }
    Ok(())
}

fn read_any(raw: &[u8], kind: &Type, sql_type: SqlType) -> Result<SqlValue> {
    let value = by_own_type(raw, kind).map_err(|cause| unfit(format_args!("({cause})"), sql_type))?;
    match (&value, family(sql_type)) {
        (SqlValue::Int(_), Family::Integer)
        | (SqlValue::Text(_), Family::Text)
        | (SqlValue::Bytes(_), Family::Binary) => Ok(value),
        // PostgreSQL keeps six digits of a second.
        (SqlValue::DateTime(_), _) if matches!(sql_type, SqlType::DateTime2(6..)) => Ok(value),
        (SqlValue::DateTimeOffset(_), _) if matches!(sql_type, SqlType::DateTimeOffset(6..)) => Ok(value),
        _ => types::convert(value, NVARCHAR_MAX, sql_type, None),
    }
}

/// Fails with the word for a value that SQL Server has no counterpart of.
fn by_own_type(raw: &[u8], kind: &Type) -> DriverResult<SqlValue> {
    let since_epoch = |micros: i64| {
        let moment = EPOCH.checked_add(SignedDuration::from_micros(micros)).ok();
        moment.filter(|moment| moment.year() > 0).ok_or("outside the years 1 to 9999")
    };
    Ok(match *kind {
        Type::INT4 => i32::from_sql(kind, raw)?.into(),
        Type::BYTEA => raw.into(),
        Type::TEXT | Type::VARCHAR | Type::BPCHAR | Type::NAME => str::from_utf8(raw)?.into(),
        Type::INT8 => i64::from_sql(kind, raw)?.into(),
        Type::INT2 => i32::from(i16::from_sql(kind, raw)?).into(),
        Type::OID => i64::from(u32::from_sql(kind, raw)?).into(),
        Type::BOOL => bool::from_sql(kind, raw)?.into(),
        Type::FLOAT4 => finite(f32::from_sql(kind, raw)?.into())?,
        Type::FLOAT8 => finite(f64::from_sql(kind, raw)?)?,
        Type::NUMERIC => decimal(raw).ok_or("NaN, infinity or a number of over 38 digits")?.into(),
        Type::UUID => Guid(raw.try_into()?).into(),
        Type::DATE => {
            since_epoch(i64::from(i32::from_sql(kind, raw)?).saturating_mul(86_400_000_000))?.date().into()
        }
        Type::TIME => {
            let since_midnight = SignedDuration::from_micros(i64::from_sql(kind, raw)?);
            Time::midnight().checked_add(since_midnight).or(Err("24:00"))?.into()
        }
        Type::TIMESTAMP => since_epoch(i64::from_sql(kind, raw)?)?.into(),
        Type::TIMESTAMPTZ => {
            DateTimeOffset { local: since_epoch(i64::from_sql(kind, raw)?)?, offset_minutes: 0 }.into()
        }
        _ => return Err("of another type".into()),
    })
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
