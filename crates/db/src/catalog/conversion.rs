//! Values on their way into a column of another type or engine.
//!
//! Both engines change some values with no error: PostgreSQL rounds decimals, drops a time's offset
//! and reads 'today'; SQLite turns '007' into 7. Those values are refused here. Others that do not
//! fit, the database refuses itself.

use jiff::fmt::temporal::Pieces;
use rowtide_model::{ColumnType, Value};

use super::mapping::{Affinity, DOUBLE_DIGITS};
use super::{Column, column_type};
use crate::Engine;

/// Prepares the values of one source column for one target column.
#[derive(Clone, Debug)]
pub struct Conversion {
    from: ColumnType,
    /// Whether every value has the form of `from`, as on PostgreSQL.
    is_enforced: bool,
    to: ColumnType,
    /// Set for a SQLite column.
    affinity: Option<Affinity>,
}

/// Why a value cannot be stored as it is.
pub type Refusal = &'static str;

impl Conversion {
    pub fn new(from: Engine, type_name: &str, to: Engine, column: &Column) -> Conversion {
        Conversion {
            from: column_type(from, type_name),
            is_enforced: from == Engine::Postgres,
            to: column.kind,
            affinity: to.pick(None, Some(Affinity::of(&column.declared_type))),
        }
    }

    pub fn apply(&self, value: &mut Value) -> Result<(), Refusal> {
        if let Value::Bytes(bytes) = value
            && self.from == ColumnType::Bytes
            && self.affinity.is_none()
            && self.to != ColumnType::Bytes
        {
            *value = Value::Text(format!("\\x{}", hex::encode(bytes)));
        }
        match self.affinity {
            Some(affinity) => self.for_sqlite(value, affinity),
            None => self.for_postgres(value),
        }
    }

    fn for_sqlite(&self, value: &mut Value, affinity: Affinity) -> Result<(), Refusal> {
        let is_float = matches!(self.from, ColumnType::Real | ColumnType::Double);
        match (&*value, affinity) {
            (Value::Float(_), Affinity::Text) => *value = Value::Text(value.to_string()),
            (_, Affinity::Text) => {}
            // SQLite would store NaN as NULL, so it stays text.
            (Value::Number(text), _) if is_float && text != "NaN" => {
                *value = Value::Float(text.parse().map_err(|_| "it is no number")?);
            }
            (_, Affinity::None) => {}
            (Value::Number(text), Affinity::Numeric) if text.parse::<i64>().is_ok() => {}
            (Value::Number(text), _)
                if significant_digits(text) > DOUBLE_DIGITS as usize || text.len() > 300 =>
            {
                return Err("SQLite would round it");
            }
            (Value::Text(text), _) if is_respelled_as_number(text) => {
                return Err("SQLite would turn the text into a number");
            }
            (Value::Int(number), Affinity::Real) if number.unsigned_abs() > 1 << f64::MANTISSA_DIGITS => {
                return Err("SQLite would round it");
            }
            _ => {}
        }
        Ok(())
    }

    fn for_postgres(&self, value: &mut Value) -> Result<(), Refusal> {
        use ColumnType::*;
        let is_free_form = !self.is_enforced || matches!(self.from, Text(_) | Char(_));
        match (&*value, self.to) {
            (Value::Null | Value::Time(_), _) | (Value::Bytes(_), Bytes) => {}
            (Value::Bytes(_), _) => return Err("it is binary, or text that is not UTF-8"),
            (other, Bytes) => *value = Value::Bytes(other.to_string().into_bytes()),
            (Value::Text(text), _) if text.contains('\0') => return Err("it holds a NUL character"),
            (number, Decimal(Some((_, scale)))) if !fits_scale(&number.to_string(), scale) => {
                return Err("PostgreSQL would round it");
            }
            (time, Date | Time | Timestamp | TimestampTz)
                if is_free_form && !is_plain_time(&time.to_string(), self.to) =>
            {
                return Err("it is no ISO 8601 value of that type");
            }
            _ => {}
        }
        Ok(())
    }
}

fn is_respelled_as_number(text: &str) -> bool {
    let is_number = text.trim().parse::<f64>().is_ok() && text.contains(char::is_numeric);
    is_number && !text.parse::<i32>().is_ok_and(|number| number.to_string() == text)
}

fn significant_digits(number: &str) -> usize {
    number.replace(['-', '.'], "").trim_matches('0').len()
}

fn fits_scale(number: &str, scale: i32) -> bool {
    let (mantissa, exponent) = number.trim().split_once(['e', 'E']).unwrap_or((number.trim(), "0"));
    let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
    let kept = format!("{whole}{fraction}").trim_end_matches('0').trim_start_matches('-').len() as i64;
    let needed = kept - whole.trim_start_matches('-').len() as i64 - exponent.parse().unwrap_or(0);
    kept == 0 || needed <= scale.into()
}

/// Whether PostgreSQL reads the text in one way only, and keeps all of it.
fn is_plain_time(text: &str, kind: ColumnType) -> bool {
    let is_whole = |time: jiff::civil::Time| time.nanosecond() == 0;
    if kind == ColumnType::Time {
        return !text.contains(['+', '-']) && text.parse().is_ok_and(is_whole);
    }
    let Ok(pieces) = Pieces::parse(text) else { return false };
    let time = pieces.time().unwrap_or_default();
    let is_utc = pieces.to_numeric_offset().is_none_or(|offset| offset.is_zero());
    match kind {
        ColumnType::Date => time == jiff::civil::Time::midnight(),
        ColumnType::Timestamp => is_utc && is_whole(time),
        _ => is_whole(time),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_digits_past_the_scale_count_as_rounding() {
        for (number, scale, fits) in [
            ("1.50", 1, true),
            ("-1.25", 1, false),
            ("1200", -2, true),
            ("1250", -2, false),
            ("1e-3", 2, false),
            ("1.25e2", 0, true),
            ("0.000", 0, true),
            ("NaN", 0, true),
        ] {
            assert_eq!(fits_scale(number, scale), fits, "{number}");
        }
    }

    #[test]
    fn times_that_postgres_would_bend_are_refused() {
        for (text, kind, is_plain) in [
            ("2024-03-01 10:00:00", ColumnType::Timestamp, true),
            ("2024-03-01T10:00:00.123Z", ColumnType::Timestamp, true),
            ("2024-03-01T10:00:00+02:00", ColumnType::Timestamp, false),
            ("2024-03-01T10:00:00+02:00", ColumnType::TimestampTz, true),
            ("2024-03-01 10:00", ColumnType::Date, false),
            ("01/02/2024", ColumnType::Date, false),
            ("today", ColumnType::Date, false),
        ] {
            assert_eq!(is_plain_time(text, kind), is_plain, "{text}");
        }
    }
}
