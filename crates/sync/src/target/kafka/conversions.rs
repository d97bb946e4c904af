//! From PostgreSQL's text to the forms that Debezium gives some types.

use std::fmt::Write;

use base64::prelude::{BASE64_STANDARD, Engine};
use jiff::Timestamp;
use jiff::civil::Time;
use jiff::fmt::temporal::DateTimePrinter;
use jiff::tz::Offset;
use rowtide_db::Value;

use crate::target::parsing::{self, CYCLE_MICROSECONDS, Decimal, MICROSECONDS_A_DAY};

/// A twelfth of 365.25 days.
const MICROSECONDS_A_MONTH: i64 = MICROSECONDS_A_DAY * 1461 / 48;

/// The digits at this scale, in the fewest big-endian bytes, as Java's `BigInteger` has them.
pub(super) fn twos_complement(number: &Decimal, scale: i32) -> Option<Vec<u8>> {
    let sign = if number.is_negative { -1 } else { 1 };
    // The lowest byte comes first, and `top` stands for all that lie above the last: 0 or -1.
    let (mut bytes, mut top) = (Vec::<u8>::new(), 0);
    for digit in number.digits_at(scale)? {
        let mut carry = sign * i32::from(digit);
        for byte in &mut bytes {
            carry += i32::from(*byte) * 10;
            *byte = carry as u8;
            carry >>= 8;
        }
        top = top * 10 + carry;
        if top != 0 && top != -1 {
            bytes.push(top as u8);
            top >>= 8;
        }
    }
    if bytes.last().is_none_or(|&last| i32::from(last as i8 >> 7) != top) {
        bytes.push(top as u8);
    }
    bytes.reverse();
    Some(bytes)
}

/// Whatever the currency sign and the separators, the digits count the smallest unit.
pub(super) fn money(text: &str) -> Option<Decimal> {
    let digits: String = text.matches(|character: char| character.is_ascii_digit()).collect();
    let sign = if text.contains(['-', '(']) { "-" } else { "" };
    Decimal::of(&format!("{sign}{digits}e-2").into())
}

/// In microseconds. The hours have no limit, as in an interval.
pub(super) fn time_of_day(text: &str) -> Option<i64> {
    let (hours, rest) = text.split_once(':')?;
    let within_hour = parsing::microseconds(&format!("1970-01-01T00:{rest}").into(), false)?;
    i64::from(hours.parse::<u32>().ok()?).checked_mul(3_600_000_000)?.checked_add(within_hour)
}

/// The same time in UTC.
pub(super) fn zoned_time(text: &str) -> Option<String> {
    let (time, offset) = text.split_at(text.find(['+', '-'])?);
    let midnight = parsing::microseconds(&format!("1970-01-01T00:00{offset}").into(), true)?;
    let since = jiff::SignedDuration::from_micros(midnight + time_of_day(time)?);
    Some(format!("{}Z", Time::midnight().wrapping_add(since)))
}

/// ISO 8601 in UTC, with a sign on years that are not of four digits.
pub(super) fn zoned_timestamp(microseconds: i64, digits: usize) -> Option<String> {
    let within_cycle = Timestamp::from_microsecond(microseconds.rem_euclid(CYCLE_MICROSECONDS)).ok()?;
    let time = Offset::UTC.to_datetime(within_cycle);
    let year = i64::from(time.year()) + 400 * microseconds.div_euclid(CYCLE_MICROSECONDS);
    let printed = DateTimePrinter::new().precision(Some(digits as u8)).datetime_to_string(&time);
    let mut text = String::with_capacity(printed.len() + 4);
    match year {
        0..=9999 => write!(text, "{year:04}").ok()?,
        _ => write!(text, "{year:+05}").ok()?,
    }
    Some(text + &printed[4..] + "Z")
}

/// In microseconds, from such as `1 year 2 mons -3 days +04:05:06.7`.
pub(super) fn duration(text: &str) -> Option<i64> {
    let (mut words, mut sum) = (text.split(' '), 0i64);
    while let Some(word) = words.next() {
        let part = if word.contains(':') {
            time_of_day(word.trim_start_matches(['+', '-']))? * if word.starts_with('-') { -1 } else { 1 }
        } else {
            word.parse::<i64>().ok()?.checked_mul(match words.next()?.trim_end_matches('s') {
                "year" => 12 * MICROSECONDS_A_MONTH,
                "mon" => MICROSECONDS_A_MONTH,
                _ => MICROSECONDS_A_DAY,
            })?
        };
        sum = sum.checked_add(part)?;
    }
    Some(sum)
}

/// The last bit is the lowest of the first byte, and zeros at the top are left out.
pub(super) fn bits(text: &str) -> Vec<u8> {
    let byte = |digits: &[u8]| digits.iter().fold(0, |byte, digit| byte << 1 | digit & 1);
    text.trim_start_matches('0').as_bytes().rchunks(8).map(byte).collect()
}

/// As JSON, with its well-known binary form.
pub(super) fn point(text: &str) -> Option<String> {
    let (x, y) = text.trim_matches(['(', ')']).split_once(',')?;
    let (x, y) = (x.parse::<f64>().ok()?, y.parse::<f64>().ok()?);
    let binary = BASE64_STANDARD.encode([&[1, 1, 0, 0, 0][..], &x.to_le_bytes(), &y.to_le_bytes()].concat());
    let json = format!(r#"{{"x":{},"y":{},"wkb":"{binary}","srid":null}}"#, Value::Float(x), Value::Float(y));
    (x.is_finite() && y.is_finite()).then_some(json)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn decimals_take_the_fewest_bytes_that_keep_their_sign() {
        let mut random = fastrand::Rng::with_seed(4);
        let large = std::iter::repeat_with(|| random.i128(..) >> random.u32(0..128)).take(5000);
        for number in (-70_000..70_000).chain(large) {
            let sign_bits = if number < 0 { number.leading_ones() } else { number.leading_zeros() };
            let expected = &number.to_be_bytes()[(sign_bits as usize - 1) / 8..];
            let decimal = Decimal::of(&number.to_string().into()).unwrap();
            assert_eq!(twos_complement(&decimal, 0).unwrap(), expected, "{number}");
        }
    }
}
