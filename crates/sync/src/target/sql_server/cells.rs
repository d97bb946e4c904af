//! Values on their way into a column.
//!
//! SQL Server changes many with no error: it rounds numbers and times, drops an offset, and stores '?'
//! for a character outside a code page. Those are refused here.

use jiff::civil::{DateTime, Time};
use jiff::fmt::temporal::Pieces;
use rowtide_db::Value;
use rowtide_db::catalog::Refusal;
use rowtide_model::tsql::{Decimal, Guid, SqlType, time};
use rowtide_sqlserver::Column;

const ROUNDED: Refusal = "SQL Server would round it, or it is out of range";
const NO_TIME: Refusal = "it is no ISO 8601 value of that type, within its range";
const TOO_LONG: Refusal = "it is too long";

/// What Windows-1252 has besides Latin-1.
const WINDOWS_EXTRAS: &str = "€‚ƒ„…†‡ˆ‰Š‹ŒŽ‘’“”•–—˜™š›œžŸ";

/// The value in the column's [carrier](Column::carrier) type.
pub(super) fn convert(value: &Value, column: &Column) -> Result<Value, Refusal> {
    match (value, &*column.base_type) {
        (Value::Null, _) if column.is_nullable => Ok(Value::Null),
        (Value::Null, _) => Err("the column takes no NULL"),
        _ if column.carrier().starts_with("varbinary") => binary(value, column),
        (Value::Bytes(_), _) => Err("it is binary, or text that is not UTF-8"),
        (_, "bit") => Ok(Value::Bool(integer(value, 0, 1)? == 1)),
        (_, "tinyint") => integer(value, 0, 255).map(Value::Int),
        (_, "smallint") => integer(value, i16::MIN.into(), i16::MAX.into()).map(Value::Int),
        (_, "int") => integer(value, i32::MIN.into(), i32::MAX.into()).map(Value::Int),
        (_, "bigint") => integer(value, i64::MIN, i64::MAX).map(Value::Int),
        (_, "real" | "float") => float(value, column).map(Value::Float),
        (_, "decimal" | "numeric" | "money" | "smallmoney") => decimal(value, column).map(Value::Text),
        (_, "time") => clock(&value.to_string(), column).map(Value::Text),
        (_, "date" | "smalldatetime" | "datetime" | "datetime2" | "datetimeoffset") => {
            moment(&value.to_string(), column).map(Value::Text)
        }
        (_, "uniqueidentifier") => {
            value.to_string().parse::<Guid>().map(|guid| guid.to_string().into()).map_err(|_| "it is no GUID")
        }
        _ => text(value.to_string(), column).map(Value::Text),
    }
}

fn binary(value: &Value, column: &Column) -> Result<Value, Refusal> {
    let bytes = if let Value::Bytes(bytes) = value { bytes.clone() } else { value.to_string().into_bytes() };
    match column.length().map(|length| length as usize) {
        Some(length) if bytes.len() > length => Err(TOO_LONG),
        Some(length) if bytes.len() < length && column.base_type == "binary" => {
            Err("SQL Server would pad it")
        }
        _ => Ok(Value::Bytes(bytes)),
    }
}

fn integer(value: &Value, least: i64, most: i64) -> Result<i64, Refusal> {
    let number = match value {
        Value::Int(number) => Some(*number),
        Value::Bool(flag) => Some(i64::from(*flag)),
        // '007' would come back as 7.
        Value::Text(text) => text.parse().ok().filter(|number: &i64| number.to_string() == *text),
        other => exact(other, 19, 0).and_then(|number| number.units().try_into().ok()),
    };
    number
        .filter(|number| (least..=most).contains(number))
        .ok_or("it is no whole number within the type's range")
}

fn float(value: &Value, column: &Column) -> Result<f64, Refusal> {
    let number: f64 = value.to_string().parse().map_err(|_| "it is no number")?;
    let single = number as f32;
    let is_kept = match value {
        _ if number != 0.0 && !number.is_normal() => false,
        Value::Int(whole) if number as i128 != i128::from(*whole) => false,
        // A real arrives as the shortest text that means it.
        _ if column.base_type == "real" => {
            f64::from(single) == number || single.to_string().parse() == Ok(number)
        }
        _ => true,
    };
    is_kept.then_some(number).ok_or(ROUNDED)
}

fn decimal(value: &Value, column: &Column) -> Result<String, Refusal> {
    exact(value, column.precision as u8, column.scale as u8).map(|number| number.to_string()).ok_or(ROUNDED)
}

fn exact(value: &Value, precision: u8, scale: u8) -> Option<Decimal> {
    // With no exponent.
    let text = if let Value::Float(number) = value { number.to_string() } else { value.to_string() };
    let digits = text.split_once('.').map_or(0, |(_, fraction)| fraction.trim_end_matches('0').len());
    Decimal::parse_rounded(&text, scale).ok().filter(|_| digits <= scale.into())?.fit(precision, scale)
}

fn clock(text: &str, column: &Column) -> Result<String, Refusal> {
    let time: Time = text.parse().ok().filter(|_| !text.contains(['+', '-'])).ok_or(NO_TIME)?;
    (time::round_time(time, column.scale as u8) == time).then(|| time.to_string()).ok_or(ROUNDED)
}

/// In the one form that means the same in every language.
fn moment(text: &str, column: &Column) -> Result<String, Refusal> {
    let pieces = Pieces::parse(text).ok().filter(|pieces| pieces.date().year() >= 1).ok_or(NO_TIME)?;
    let local = DateTime::from_parts(pieces.date(), pieces.time().unwrap_or_default());
    let offset = pieces.to_numeric_offset().map_or(0, |offset| offset.seconds());
    let sql_type = match &*column.base_type {
        "date" if local.time() == Time::midnight() => return Ok(local.date().to_string()),
        "date" => return Err(ROUNDED),
        "smalldatetime" => SqlType::SmallDateTime,
        "datetime" => SqlType::DateTime,
        _ => SqlType::DateTime2(column.scale as u8),
    };
    let (sign, minutes) = (if offset < 0 { '-' } else { '+' }, offset.abs() / 60);
    match &*column.base_type {
        _ if time::round(local, sql_type) != Some(local) || offset % 60 != 0 => Err(ROUNDED),
        "datetimeoffset" => Ok(format!("{local}{sign}{:02}:{:02}", minutes / 60, minutes % 60)),
        _ if offset != 0 => Err("SQL Server would drop its offset"),
        _ => Ok(local.to_string()),
    }
}

fn text(text: String, column: &Column) -> Result<String, Refusal> {
    let collation = column.collation.as_deref().unwrap_or_default();
    let is_western = |letter: char| {
        matches!(letter, '\0'..='\x7F' | '\u{A0}'..='\u{FF}') || WINDOWS_EXTRAS.contains(letter)
    };
    let has_western_page = collation.starts_with("Latin1_General") || collation.contains("_CP1_");
    let length = match &*column.base_type {
        "char" | "varchar" | "text" if text.is_ascii() || collation.ends_with("_UTF8") => text.len(),
        "char" | "varchar" | "text" if has_western_page && text.chars().all(is_western) => {
            text.chars().count()
        }
        "char" | "varchar" | "text" => return Err("the column's code page may lack one of its characters"),
        _ => text.encode_utf16().count(),
    };
    if column.length().is_some_and(|most| length > most as usize) { Err(TOO_LONG) } else { Ok(text) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_the_server_would_change_is_refused() {
        for (base_type, max_length, scale, given, expected) in [
            ("tinyint", 1, 0, "255", Some("255")),
            ("tinyint", 1, 0, "256", None),
            ("int", 4, 0, "007", None),
            ("real", 4, 0, "0.1", Some("0.1")),
            ("real", 4, 0, "0.123456789012", None),
            ("float", 8, 0, "NaN", None),
            ("decimal", 9, 2, "-1.500", Some("-1.50")),
            ("decimal", 9, 2, "1.005", None),
            ("decimal", 9, 2, "12345678901", None),
            ("datetime", 8, 3, "2025-01-02 03:04:05.003", Some("2025-01-02T03:04:05.003")),
            ("datetime", 8, 3, "2025-01-02 03:04:05.001", None),
            ("datetime", 8, 3, "1700-01-01 00:00:00", None),
            ("datetime2", 8, 7, "9999-12-31 23:59:59.9999999", Some("9999-12-31T23:59:59.9999999")),
            ("datetime2", 8, 6, "2025-01-01 00:00:00+02", None),
            ("datetimeoffset", 10, 6, "2025-01-01 07:00:00+00", Some("2025-01-01T07:00:00+00:00")),
            ("date", 3, 0, "0044-03-15 BC", None),
            ("time", 5, 0, "10:00:00.5", None),
            ("varchar", 5, 0, "Größe", Some("Größe")),
            ("varchar", 5, 0, "Łódź", None),
            ("nvarchar", 2, 0, "😀", None),
        ] {
            let collation = Some("SQL_Latin1_General_CP1_CI_AS".into());
            let column = Column {
                base_type: base_type.into(),
                max_length,
                precision: 10,
                scale,
                collation,
                ..Column::default()
            };
            let converted = convert(&given.into(), &column).ok().map(|value| value.to_string());
            assert_eq!(converted.as_deref(), expected, "{given} as {base_type}");
        }
    }
}
