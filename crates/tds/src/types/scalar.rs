//! The bytes of numbers, dates, times and identifiers.

use jiff::SignedDuration;
use jiff::civil::{Date, DateTime, Time};
use rowtide_model::tsql::time::{self, DAY_ZERO, FIRST_DAY};
use rowtide_model::tsql::{DateTimeOffset, Decimal, Guid, SqlType, SqlValue};

const MONEY_SCALE: u8 = 4;
const NANOS_PER_MINUTE: i64 = 60_000_000_000;
const NANOS_PER_DAY: i64 = 24 * 60 * NANOS_PER_MINUTE;
const DATE_SIZE: usize = 3;

/// A sign byte, then the magnitude.
pub fn decimal_size(precision: u8) -> u8 {
    match precision {
        ..=9 => 5,
        10..=19 => 9,
        20..=28 => 13,
        _ => 17,
    }
}

fn time_size(digits: u8) -> usize {
    match digits {
        ..=2 => 3,
        3 | 4 => 4,
        _ => 5,
    }
}

/// `None` if the value is of another type, or out of this one's range.
pub fn encode(out: &mut Vec<u8>, sql_type: SqlType, value: &SqlValue) -> Option<()> {
    match (sql_type, value) {
        (SqlType::Bit, &SqlValue::Bit(flag)) => out.push(flag.into()),
        (SqlType::TinyInt, &SqlValue::Int(number)) => out.push(number.try_into().ok()?),
        (SqlType::SmallInt, &SqlValue::Int(number)) => out.extend(i16::try_from(number).ok()?.to_le_bytes()),
        (SqlType::Int, &SqlValue::Int(number)) => out.extend(i32::try_from(number).ok()?.to_le_bytes()),
        (SqlType::BigInt, SqlValue::Int(number)) => out.extend(number.to_le_bytes()),
        (SqlType::Real, &SqlValue::Float(number)) => out.extend((number as f32).to_le_bytes()),
        (SqlType::Float, SqlValue::Float(number)) => out.extend(number.to_le_bytes()),
        (SqlType::Decimal { precision, scale }, SqlValue::Decimal(number)) => {
            let units = number.fit(precision, scale)?.units();
            out.push((units >= 0).into());
            out.extend(&units.unsigned_abs().to_le_bytes()[..usize::from(decimal_size(precision) - 1)]);
        }
        (SqlType::SmallMoney, SqlValue::Decimal(amount)) => {
            out.extend(i32::try_from(amount.rescale(MONEY_SCALE)?.units()).ok()?.to_le_bytes());
        }
        (SqlType::Money, SqlValue::Decimal(amount)) => {
            // The high half comes first.
            let units = i64::try_from(amount.rescale(MONEY_SCALE)?.units()).ok()?;
            out.extend(units.rotate_left(32).to_le_bytes());
        }
        (SqlType::UniqueIdentifier, SqlValue::Guid(guid)) => out.extend(guid.to_stored()),
        (SqlType::Date, &SqlValue::Date(date)) => put_date(out, date)?,
        (SqlType::Time(digits), &SqlValue::Time(time)) => {
            put_time(out, time::round_time(time, digits), digits)
        }
        (_, &SqlValue::DateTime(moment)) => put_moment(out, sql_type, moment)?,
        (SqlType::DateTimeOffset(digits), SqlValue::DateTimeOffset(moment)) => {
            put_moment(out, SqlType::DateTime2(digits), moment.utc()?)?;
            out.extend(moment.offset_minutes.to_le_bytes());
        }
        _ => return None,
    }
    Some(())
}

fn put_moment(out: &mut Vec<u8>, sql_type: SqlType, moment: DateTime) -> Option<()> {
    let moment = time::round(moment, sql_type)?;
    match sql_type {
        SqlType::SmallDateTime => {
            out.extend((days_between(DAY_ZERO, moment.date()) as u16).to_le_bytes());
            out.extend(((time::nanos_since_midnight(moment.time()) / NANOS_PER_MINUTE) as u16).to_le_bytes());
        }
        SqlType::DateTime => {
            out.extend(days_between(DAY_ZERO, moment.date()).to_le_bytes());
            out.extend((time::ticks(moment.time()) as u32).to_le_bytes());
        }
        SqlType::DateTime2(digits) => {
            put_time(out, moment.time(), digits);
            put_date(out, moment.date())?;
        }
        _ => return None,
    }
    Some(())
}

fn put_date(out: &mut Vec<u8>, date: Date) -> Option<()> {
    out.extend(&u32::try_from(days_between(FIRST_DAY, date)).ok()?.to_le_bytes()[..DATE_SIZE]);
    Some(())
}

fn put_time(out: &mut Vec<u8>, time: Time, digits: u8) {
    let units = time::nanos_since_midnight(time) / time::nanos_per_unit(digits);
    out.extend(&units.to_le_bytes()[..time_size(digits)]);
}

fn days_between(from: Date, to: Date) -> i32 {
    (to.duration_since(from).as_hours() / 24) as i32
}

/// `None` if the bytes are no value of this type.
pub fn decode(sql_type: SqlType, bytes: &[u8]) -> Option<SqlValue> {
    let money = |units: i64| Decimal::new(units.into(), MONEY_SCALE);
    let finite = |number: f64| number.is_finite().then_some(number);
    Some(match (sql_type, bytes) {
        (SqlType::Bit, &[flag]) => (flag != 0).into(),
        (SqlType::TinyInt, &[number]) => i64::from(number).into(),
        (SqlType::SmallInt, _) => i64::from(i16::from_le_bytes(bytes.try_into().ok()?)).into(),
        (SqlType::Int, _) => i32::from_le_bytes(bytes.try_into().ok()?).into(),
        (SqlType::BigInt, _) => i64::from_le_bytes(bytes.try_into().ok()?).into(),
        (SqlType::Real, _) => finite(f32::from_le_bytes(bytes.try_into().ok()?).into())?.into(),
        (SqlType::Float, _) => finite(f64::from_le_bytes(bytes.try_into().ok()?))?.into(),
        (SqlType::Decimal { scale, .. }, [sign, magnitude @ ..]) => {
            let units = i128::try_from(unsigned(magnitude)?).ok()?;
            Decimal::new(if *sign == 0 { -units } else { units }, scale)?.into()
        }
        (SqlType::SmallMoney, _) => money(i32::from_le_bytes(bytes.try_into().ok()?).into())?.into(),
        (SqlType::Money, _) => money(i64::from_le_bytes(bytes.try_into().ok()?).rotate_left(32))?.into(),
        (SqlType::UniqueIdentifier, _) => Guid::from_stored(bytes.try_into().ok()?).into(),
        (SqlType::Date, _) => date(bytes)?.into(),
        (SqlType::Time(digits), _) => time_of_day(bytes, digits)?.into(),
        (SqlType::SmallDateTime, &[a, b, c, d]) => {
            let minutes = i64::from(u16::from_le_bytes([c, d]));
            old_moment(u16::from_le_bytes([a, b]).into(), minutes * NANOS_PER_MINUTE, sql_type)?.into()
        }
        (SqlType::DateTime, &[a, b, c, d, e, f, g, h]) => {
            let nanos = time::nanos_of_ticks(u32::from_le_bytes([e, f, g, h]).into());
            old_moment(i32::from_le_bytes([a, b, c, d]), nanos, sql_type)?.into()
        }
        (SqlType::DateTime2(digits), _) => moment(bytes, digits)?.into(),
        (SqlType::DateTimeOffset(digits), [utc @ .., a, b]) => {
            DateTimeOffset::from_utc(moment(utc, digits)?, i16::from_le_bytes([*a, *b]))?.into()
        }
        _ => return None,
    })
}

fn unsigned(bytes: &[u8]) -> Option<u128> {
    let mut wide = [0; 16];
    wide.get_mut(..bytes.len())?.copy_from_slice(bytes);
    Some(u128::from_le_bytes(wide))
}

fn add_days(date: Date, days: i64) -> Option<Date> {
    date.checked_add(SignedDuration::from_hours(days * 24)).ok()
}

fn date(bytes: &[u8]) -> Option<Date> {
    add_days(FIRST_DAY, unsigned(bytes).filter(|_| bytes.len() == DATE_SIZE)? as i64)
}

fn time_of_day(bytes: &[u8], digits: u8) -> Option<Time> {
    let units = unsigned(bytes).filter(|_| bytes.len() <= time_size(7))? as i64;
    let nanos = units.checked_mul(time::nanos_per_unit(digits))?;
    Time::midnight().checked_add(SignedDuration::from_nanos(nanos)).ok()
}

fn moment(bytes: &[u8], digits: u8) -> Option<DateTime> {
    let (time, day) = bytes.split_last_chunk::<DATE_SIZE>()?;
    Some(date(day)?.to_datetime(time_of_day(time, digits)?))
}

/// A driver that rounds 23:59:59.999 up may send a whole day as the time.
fn old_moment(days: i32, nanos: i64, sql_type: SqlType) -> Option<DateTime> {
    let midnight = add_days(DAY_ZERO, days.into())?.to_datetime(Time::midnight());
    let moment = midnight.checked_add(SignedDuration::from_nanos(nanos)).ok()?;
    time::round(moment, sql_type).filter(|_| nanos <= NANOS_PER_DAY)
}
