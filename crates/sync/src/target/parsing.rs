//! Values as the numbers that typed formats store. `None` means that one has no such number, exactly.

use jiff::civil::{Date, DateTime, date};
use jiff::fmt::temporal::Pieces;
use rowtide_db::Value;

pub(super) const MICROSECONDS_A_DAY: i64 = 86_400_000_000;
/// The calendar repeats after 400 years, which lets jiff reckon beyond its own.
pub(super) const CYCLE_MICROSECONDS: i64 = 146_097 * MICROSECONDS_A_DAY;
const EPOCH: Date = date(1970, 1, 1);

/// SQLite has 0 and 1.
pub(super) fn flag(value: &Value) -> Option<bool> {
    match *value {
        Value::Bool(flag) => Some(flag),
        Value::Int(number @ (0 | 1)) => Some(number == 1),
        _ => None,
    }
}

/// Since 1970.
pub(super) fn days(value: &Value) -> Option<i32> {
    let microseconds = microseconds(value, false).filter(|time| time % MICROSECONDS_A_DAY == 0)?;
    (microseconds / MICROSECONDS_A_DAY).try_into().ok()
}

/// Since 1970. A time with no offset counts as UTC, and only a type with a zone may have another.
pub(super) fn microseconds(value: &Value, has_zone: bool) -> Option<i64> {
    match value {
        Value::Time(time) => Some(time.as_microsecond()),
        Value::Text(text) => {
            iso_microseconds(text, has_zone).or_else(|| distant_microseconds(text, has_zone))
        }
        _ => None,
    }
}

fn iso_microseconds(text: &str, has_zone: bool) -> Option<i64> {
    let pieces = Pieces::parse(text).ok()?;
    let offset = pieces.to_numeric_offset().map_or(0, |offset| offset.seconds());
    let time = DateTime::from_parts(pieces.date(), pieces.time().unwrap_or_default());
    let since = time.duration_since(EPOCH.into());
    let is_exact = since.subsec_nanos() % 1000 == 0 && (has_zone || offset == 0);
    is_exact.then(|| (since.as_secs() - i64::from(offset)) * 1_000_000 + i64::from(since.subsec_micros()))
}

/// PostgreSQL's years BC, and those past 9999.
fn distant_microseconds(text: &str, has_zone: bool) -> Option<i64> {
    let (year, rest) = text.trim_end_matches(" BC").split_once('-').filter(|(year, _)| year.len() >= 4)?;
    let year = i64::from(year.parse::<u32>().ok()?);
    let year = if text.ends_with(" BC") { 1 - year } else { year };
    let within_cycle = iso_microseconds(&format!("{:04}-{rest}", year.rem_euclid(400)), has_zone)?;
    year.div_euclid(400).checked_mul(CYCLE_MICROSECONDS)?.checked_add(within_cycle)
}

/// A number of any size: its digits, divided by ten to the power of its scale.
pub(super) struct Decimal {
    pub is_negative: bool,
    /// With no zero at either end, so 0 has none.
    pub digits: String,
    pub scale: i32,
}

impl Decimal {
    pub fn of(value: &Value) -> Option<Decimal> {
        match value {
            Value::Number(text) | Value::Text(text) => Decimal::parse(text),
            Value::Int(_) | Value::Float(_) => Decimal::parse(&value.to_string()),
            _ => None,
        }
    }

    fn parse(text: &str) -> Option<Decimal> {
        let (mantissa, exponent) = text.split_once('e').unwrap_or((text, "0"));
        let unsigned = mantissa.strip_prefix('-').unwrap_or(mantissa);
        let (whole, fraction) = unsigned.split_once('.').unwrap_or((unsigned, ""));
        let mut digits = [whole, fraction].concat();
        if digits.is_empty() || !digits.bytes().all(|digit| digit.is_ascii_digit()) {
            return None;
        }
        digits.truncate(digits.trim_end_matches('0').len());
        let scale = digits.len() as i32 - whole.len() as i32 - i32::from(exponent.parse::<i16>().ok()?);
        digits.drain(..digits.len() - digits.trim_start_matches('0').len());
        let scale = if digits.is_empty() { 0 } else { scale };
        Some(Decimal { is_negative: text.starts_with('-'), digits, scale })
    }

    /// The digits that it has at this scale, unless that would round it.
    pub fn digits_at(&self, scale: i32) -> Option<impl Iterator<Item = u8>> {
        let zeros = if self.digits.is_empty() { 0 } else { usize::try_from(scale - self.scale).ok()? };
        Some(self.digits.bytes().map(|digit| digit - b'0').chain(std::iter::repeat_n(0, zeros)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn times_are_exact_or_refused() {
        for (text, has_zone, expected) in [
            ("1969-12-31 23:59:59.5", false, Some(-500_000)),
            ("1970-01-01T02:00:00+02:00", true, Some(0)),
            ("1970-01-01T02:00:00+02:00", false, None),
            ("9999-12-31 23:59:59.999999+00", true, Some(253_402_300_799_999_999)),
            ("0044-03-15 00:00:00+00 BC", true, Some(-63_517_824_000_000_000)),
            ("12000-01-01", false, Some(316_516_204_800_000_000)),
            ("1970-01-01 00:00:00.0000001", false, None),
            ("01-02-03", false, None),
            ("infinity", false, None),
        ] {
            assert_eq!(microseconds(&text.into(), has_zone), expected, "{text}");
        }
    }

    #[test]
    fn decimals_are_never_rounded() {
        for (text, scale, expected) in [
            ("-1.50", 3, Some("1500")),
            ("0.05", 2, Some("5")),
            ("0.05", 1, None),
            ("1200", -2, Some("12")),
            ("0.00", -1, Some("")),
            ("1.5e3", 0, Some("1500")),
            ("NaN", 0, None),
        ] {
            let digits =
                |number: Decimal| Some(number.digits_at(scale)?.map(|digit| digit.to_string()).collect());
            assert_eq!(Decimal::parse(text).and_then(digits), expected.map(String::from), "{text}");
        }
    }
}
