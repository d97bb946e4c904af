//! `CAST` and `CONVERT`.

use encoding_rs::WINDOWS_1252;
use jiff::SignedDuration;
use jiff::civil::Time;
use rowtide_model::tsql::time::{self, DAY_ZERO};
use rowtide_model::tsql::{DateTimeOffset, Decimal, Guid, ParseDecimalError, SqlType, SqlValue};

use super::{
    Family, date_format, date_parse, family, integer_range, is_fixed_length, is_money, is_national, limit,
};
use crate::error::{Error, Result};

const TICKS_PER_DAY: i64 = 300 * 86_400;

/// The byte of a character in `varchar`'s code page, Windows-1252.
pub fn code_page_byte(character: char) -> Option<u8> {
    if character.is_ascii() || ('\u{a0}'..='\u{ff}').contains(&character) {
        return Some(character as u8);
    }
    let mut buffer = [0; 4];
    let (bytes, _, is_lacking) = WINDOWS_1252.encode(character.encode_utf8(&mut buffer));
    (!is_lacking).then(|| bytes[0])
}

pub fn code_page_character(byte: u8) -> char {
    WINDOWS_1252.decode_without_bom_handling(&[byte]).0.chars().next().unwrap_or('?')
}

/// Converts as `CAST` does, or with a `style` as `CONVERT` does. Text and bytes are cut to fit.
pub fn convert(value: SqlValue, from: SqlType, to: SqlType, style: Option<i64>) -> Result<SqlValue> {
    if value.is_null() {
        return Ok(value);
    }
    let cast = Cast { from, to, style };
    Ok(match family(to) {
        Family::Bit => cast.bit(value)?.into(),
        Family::Integer => cast.integer(value)?.into(),
        Family::Exact => cast.exact(value)?.into(),
        Family::Float => cast.float(value)?.into(),
        Family::Text => fit_text(cast.text(value)?, to).into(),
        Family::Binary => cast.binary(value)?.into(),
        Family::Guid => cast.guid(value)?.into(),
        Family::Date | Family::Time | Family::DateTime | Family::Offset => cast.temporal(value)?,
    })
}

/// Converts for storing in a column, where only trailing spaces or zeros may be cut.
pub fn assign(value: SqlValue, from: SqlType, to: SqlType) -> Result<SqlValue> {
    let length = match (&value, family(to)) {
        (SqlValue::Text(text), Family::Text) => {
            super::text_length(text.trim_end_matches(' '), is_national(to))
        }
        (SqlValue::Bytes(bytes), Family::Binary) => super::trim_zeros(bytes).len(),
        _ => 0,
    };
    match limit(to) {
        Some(limit) if length > limit => Err(Error::new(8152, "String or binary data would be truncated.")),
        _ => convert(value, from, to, None),
    }
}

/// Any number, or a bit, as a float.
pub fn number(value: &SqlValue) -> Option<f64> {
    match value {
        SqlValue::Bit(flag) => Some(u8::from(*flag).into()),
        SqlValue::Int(number) => Some(*number as f64),
        SqlValue::Float(number) => Some(*number),
        SqlValue::Decimal(number) => Some(number.to_f64()),
        _ => None,
    }
}

/// Any date or time, with SQL Server's defaults for the parts that it lacks.
pub fn moment(value: &SqlValue) -> Option<DateTimeOffset> {
    let local = match value {
        SqlValue::Date(date) => date.to_datetime(Time::midnight()),
        SqlValue::Time(time) => DAY_ZERO.to_datetime(*time),
        SqlValue::DateTime(local) => *local,
        SqlValue::DateTimeOffset(moment) => return Some(*moment),
        _ => return None,
    };
    Some(DateTimeOffset { local, offset_minutes: 0 })
}

fn fit_text(mut text: String, to: SqlType) -> String {
    if !is_national(to) && !text.is_ascii() {
        text = text.chars().map(|character| code_page_byte(character).map_or('?', |_| character)).collect();
    }
    let Some(limit) = limit(to).filter(|limit| text.len() > *limit || is_fixed_length(to)) else {
        return text;
    };
    let mut length = 0;
    for (offset, character) in text.char_indices() {
        if length + character.len_utf16() > limit {
            text.truncate(offset);
            break;
        }
        length += character.len_utf16();
    }
    if is_fixed_length(to) {
        text.extend(std::iter::repeat_n(' ', limit - length));
    }
    text
}

struct Cast {
    from: SqlType,
    to: SqlType,
    style: Option<i64>,
}

impl Cast {
    fn unsupported(&self) -> Error {
        let style = self.style.map(|style| format!(" in style {style}")).unwrap_or_default();
        Error::unsupported(format_args!("converting {} to {}{style}", self.from.name(), self.to.name()))
    }

    fn source_name(&self) -> &str {
        if is_national(self.from) { "nvarchar" } else { "varchar" }
    }

    fn unreadable(&self, text: &str) -> Error {
        let (from, to) = (self.source_name(), self.to.name());
        match self.to {
            SqlType::Bit | SqlType::TinyInt | SqlType::SmallInt | SqlType::Int => {
                let text: String = text.chars().take(200).collect();
                Error::new(
                    245,
                    format!("Conversion failed when converting the {from} value '{text}' to data type {to}."),
                )
            }
            _ if is_money(self.to) => {
                Error::new(235, "Cannot convert a char value to money. The char value has incorrect syntax.")
            }
            _ => Error::new(
                8114,
                format!("Error converting data type {from} to {}.", to.replace("decimal", "numeric")),
            ),
        }
    }

    /// A number, or the days of a `datetime`.
    fn days_or_number(&self, value: &SqlValue) -> Result<f64> {
        let days = || Some(ticks_since_day_zero(moment(value)?) as f64 / TICKS_PER_DAY as f64);
        number(value).or_else(days).ok_or_else(|| self.unsupported())
    }

    fn bit(&self, value: SqlValue) -> Result<bool> {
        match &value {
            SqlValue::Text(text) => match text.trim_matches(' ').to_ascii_lowercase().as_str() {
                "true" => Ok(true),
                "false" => Ok(false),
                _ => Ok(self.whole_number(text)? != 0),
            },
            SqlValue::Bytes(bytes) => Ok(bytes.last().is_some_and(|byte| *byte != 0)),
            _ => Ok(self.days_or_number(&value)? != 0.0),
        }
    }

    fn whole_number(&self, text: &str) -> Result<i128> {
        let trimmed = text.trim_matches(' ');
        let digits = trimmed.strip_prefix(['+', '-']).unwrap_or(trimmed);
        match digits.bytes().all(|byte| byte.is_ascii_digit()) {
            true if digits.is_empty() => Ok(0),
            true => Ok(trimmed.parse().unwrap_or(i128::MAX)),
            false => Err(self.unreadable(text)),
        }
    }

    fn integer(&self, value: SqlValue) -> Result<i64> {
        let wide = match &value {
            SqlValue::Int(number) => (*number).into(),
            SqlValue::Float(number) => number.trunc() as i128,
            SqlValue::Decimal(number) if is_money(self.from) => {
                number.rescale(0).map_or(i128::MAX, Decimal::units)
            }
            SqlValue::Decimal(number) => number.trunc(),
            SqlValue::Text(text) => self.whole_number(text)?,
            SqlValue::Bytes(bytes) => {
                let wide = bytes.iter().fold(0_i64, |number, byte| number << 8 | i64::from(*byte));
                match self.to {
                    SqlType::TinyInt => (wide as u8).into(),
                    SqlType::SmallInt => (wide as i16).into(),
                    SqlType::Int => (wide as i32).into(),
                    _ => wide.into(),
                }
            }
            _ => self.days_or_number(&value)?.round() as i128,
        };
        i64::try_from(wide)
            .ok()
            .filter(|number| integer_range(self.to).contains(number))
            .ok_or_else(|| Error::overflow(self.to))
    }

    fn exact(&self, value: SqlValue) -> Result<Decimal> {
        let (precision, scale) = super::digits(self.to).expect("the type is exact");
        let exact = match &value {
            SqlValue::Int(number) => Some((*number).into()),
            SqlValue::Decimal(number) => Some(*number),
            SqlValue::Text(text) => {
                let plain = if is_money(self.to) { &text.replace(['$', ','], "") } else { text };
                match Decimal::parse_rounded(plain, scale) {
                    Err(ParseDecimalError::Invalid) if is_money(self.to) && plain.trim().is_empty() => {
                        Some(0.into())
                    }
                    Err(ParseDecimalError::Invalid) => return Err(self.unreadable(text)),
                    parsed => parsed.ok(),
                }
            }
            _ => Decimal::from_f64(self.days_or_number(&value)?, scale),
        };
        let in_range = |number: &Decimal| {
            !is_money(self.to)
                || i64::try_from(number.units()).is_ok_and(|units| integer_range(self.to).contains(&units))
        };
        exact
            .and_then(|number| number.fit(precision, scale))
            .filter(in_range)
            .ok_or_else(|| Error::overflow(self.to))
    }

    fn float(&self, value: SqlValue) -> Result<f64> {
        let wide = match &value {
            SqlValue::Text(text) => match text.trim_matches(' ') {
                "" => 0.0,
                digits if digits.contains(['n', 'N']) => return Err(self.unreadable(text)),
                digits => digits.parse().map_err(|_| self.unreadable(text))?,
            },
            _ => self.days_or_number(&value)?,
        };
        let narrow = if self.to == SqlType::Real { (wide as f32).into() } else { wide };
        if narrow.is_finite() { Ok(narrow) } else { Err(Error::overflow(self.to)) }
    }

    /// A number that does not fit is an error, not a shorter number.
    fn text(&self, value: SqlValue) -> Result<String> {
        let style = self.style.unwrap_or(0);
        let text = match value {
            SqlValue::Text(text) => return Ok(text),
            SqlValue::Bytes(bytes) => return self.text_of_bytes(&bytes),
            SqlValue::Bit(flag) => u8::from(flag).to_string(),
            SqlValue::Int(number) => number.to_string(),
            SqlValue::Decimal(number) if is_money(self.from) => money_text(number, style),
            SqlValue::Decimal(number) => number.to_string(),
            SqlValue::Float(number) => float_text(number, style).ok_or_else(|| self.unsupported())?,
            SqlValue::Guid(guid) => guid.to_string(),
            _ => {
                return date_format::format(
                    moment(&value).expect("the rest are times"),
                    self.from,
                    self.style,
                );
            }
        };
        match limit(self.to) {
            Some(limit) if text.len() > limit => match self.from {
                SqlType::TinyInt | SqlType::SmallInt | SqlType::Int if !is_national(self.to) => {
                    Ok("*".into())
                }
                _ => Err(Error::overflow(self.to)),
            },
            _ => Ok(text),
        }
    }

    fn text_of_bytes(&self, bytes: &[u8]) -> Result<String> {
        match self.style.unwrap_or(0) {
            0 if is_national(self.to) => {
                let units =
                    bytes.chunks(2).map(|pair| u16::from_le_bytes([pair[0], *pair.get(1).unwrap_or(&0)]));
                Ok(String::from_utf16_lossy(&units.collect::<Vec<_>>()))
            }
            0 => Ok(WINDOWS_1252.decode_without_bom_handling(bytes).0.into()),
            style @ (1 | 2) => {
                let mut text = format!("{}{}", if style == 1 { "0x" } else { "" }, hex::encode_upper(bytes));
                text.truncate(limit(self.to).map_or(usize::MAX, |limit| limit & !1));
                Ok(text)
            }
            _ => Err(self.unsupported()),
        }
    }

    /// Numbers are cut and padded on the left, and all else on the right.
    fn binary(&self, value: SqlValue) -> Result<Vec<u8>> {
        let (mut bytes, is_number) = match (value, self.style.unwrap_or(0)) {
            (SqlValue::Bytes(bytes), _) => (bytes, false),
            (SqlValue::Guid(guid), _) => (guid.to_stored().into(), false),
            (SqlValue::Text(text), 0) if is_national(self.from) => {
                (text.encode_utf16().flat_map(u16::to_le_bytes).collect(), false)
            }
            (SqlValue::Text(text), 0) => {
                (text.chars().map(|c| code_page_byte(c).unwrap_or(b'?')).collect(), false)
            }
            (SqlValue::Text(text), style @ (1 | 2)) => {
                let digits = if style == 1 {
                    text.strip_prefix("0x").or(text.strip_prefix("0X"))
                } else {
                    Some(&*text)
                };
                (
                    digits
                        .and_then(|digits| hex::decode(digits.trim_end()).ok())
                        .ok_or_else(|| self.unreadable(&text))?,
                    false,
                )
            }
            (SqlValue::Bit(flag), _) => (vec![flag.into()], true),
            (SqlValue::Int(number), _) => {
                (number.to_be_bytes()[8 - super::byte_size(self.from)..].into(), true)
            }
            _ => return Err(self.unsupported()),
        };
        if let Some(limit) = limit(self.to).filter(|limit| bytes.len() > *limit || is_fixed_length(self.to)) {
            let flip = |bytes: &mut Vec<u8>| {
                if is_number {
                    bytes.reverse()
                }
            };
            flip(&mut bytes);
            bytes.resize(limit, 0);
            flip(&mut bytes);
        }
        Ok(bytes)
    }

    fn guid(&self, value: SqlValue) -> Result<Guid> {
        match value {
            SqlValue::Guid(guid) => Ok(guid),
            SqlValue::Text(text) => text.parse().map_err(|_| {
                Error::new(
                    8169,
                    "Conversion failed when converting from a character string to uniqueidentifier.",
                )
            }),
            SqlValue::Bytes(bytes) => {
                Ok(Guid::from_stored(std::array::from_fn(|index| *bytes.get(index).unwrap_or(&0))))
            }
            _ => Err(self.unsupported()),
        }
    }

    fn temporal(&self, value: SqlValue) -> Result<SqlValue> {
        let source = match (&value, number(&value)) {
            (SqlValue::Text(text), _) => date_parse::parse(text, self.to, self.style)?,
            (_, Some(days)) => moment_of_days(days).ok_or_else(|| Error::overflow(self.to))?,
            _ => moment(&value).ok_or_else(|| self.unsupported())?,
        };
        let local = match self.style {
            Some(1) if family(self.from) == Family::Offset => source.utc().unwrap_or(source.local),
            _ => source.local,
        };
        let converted = match self.to {
            SqlType::Date => Some(local.date().into()),
            SqlType::Time(digits) => Some(time::round_time(local.time(), digits).into()),
            SqlType::DateTimeOffset(_) => time::round(source.local, self.to)
                .map(|local| DateTimeOffset { local, ..source })
                .filter(|moment| moment.utc().is_some())
                .map(Into::into),
            _ => time::round(local, self.to).map(Into::into),
        };
        converted.ok_or_else(|| date_parse::out_of_range(self.from, self.to))
    }
}

fn ticks_since_day_zero(moment: DateTimeOffset) -> i64 {
    moment.local.date().duration_since(DAY_ZERO).as_secs() * 300 + time::ticks(moment.local.time())
}

fn moment_of_days(days: f64) -> Option<DateTimeOffset> {
    let ticks = Some((days * TICKS_PER_DAY as f64).round()).filter(|_| days.abs() < 1e7)? as i64;
    let since = SignedDuration::from_hours(24 * ticks.div_euclid(TICKS_PER_DAY))
        + SignedDuration::from_nanos(time::nanos_of_ticks(ticks.rem_euclid(TICKS_PER_DAY)));
    let local = DAY_ZERO.to_datetime(Time::midnight()).checked_add(since).ok()?;
    Some(DateTimeOffset { local, offset_minutes: 0 })
}

fn money_text(amount: Decimal, style: i64) -> String {
    let text = amount.rescale(if matches!(style, 2 | 126) { 4 } else { 2 }).unwrap_or(amount).to_string();
    match text.split_once('.') {
        Some((whole, cents)) if !matches!(style, 0 | 2 | 126) => format!("{}.{cents}", in_thousands(whole)),
        _ => text,
    }
}

/// Puts commas in a whole number.
pub fn in_thousands(whole: &str) -> String {
    let (mut text, first_digit) = (whole.to_owned(), usize::from(whole.starts_with('-')));
    for place in (first_digit + 1..whole.len()).rev().skip(2).step_by(3) {
        text.insert(place, ',');
    }
    text
}

fn float_text(number: f64, style: i64) -> Option<String> {
    let digits = match style {
        0 => 5,
        1 => 7,
        2 | 126 => 15,
        3 => 16,
        _ => return None,
    };
    let scientific = format!("{:.digits$e}", number + 0.0);
    let (mantissa, exponent) = scientific.split_once('e')?;
    let exponent: i32 = exponent.parse().ok()?;
    let trimmed = |text: &str| {
        if text.contains('.') { text.trim_end_matches('0').trim_end_matches('.') } else { text }.to_owned()
    };
    Some(match (style, exponent) {
        (0, -4..=5) => trimmed(&format!("{:.*}", (5 - exponent) as usize, number + 0.0)),
        (0, _) => format!("{}e{exponent:+04}", trimmed(mantissa)),
        _ => format!("{mantissa}e{exponent:+04}"),
    })
}
