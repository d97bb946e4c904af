//! The ranges and rounding of SQL Server's date and time types.

use std::fmt;

use jiff::SignedDuration;
use jiff::civil::{Date, DateTime, Time, date};

use super::SqlType;

/// The first day of `date`, `datetime2` and `datetimeoffset`.
pub const FIRST_DAY: Date = date(1, 1, 1);
/// Day zero of `datetime` and `smalldatetime`.
pub const DAY_ZERO: Date = date(1900, 1, 1);

const NANOS_PER_SECOND: i64 = 1_000_000_000;
const NANOS_PER_MILLI: i64 = 1_000_000;

/// A `datetimeoffset`. Its range passes that of `jiff::Timestamp`, which ends before 9999-12-31.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct DateTimeOffset {
    pub local: DateTime,
    /// East of UTC, -840 to 840.
    pub offset_minutes: i16,
}

impl DateTimeOffset {
    /// `None` if the offset or the local time is out of range.
    pub fn from_utc(utc: DateTime, offset_minutes: i16) -> Option<DateTimeOffset> {
        let local = shift(utc, offset_minutes.into())?;
        (offset_minutes.unsigned_abs() <= 14 * 60).then_some(DateTimeOffset { local, offset_minutes })
    }

    /// `None` if it falls outside the years 1 to 9999.
    pub fn utc(self) -> Option<DateTime> {
        shift(self.local, -i64::from(self.offset_minutes))
    }
}

fn shift(moment: DateTime, minutes: i64) -> Option<DateTime> {
    let shifted = match minutes {
        0 => moment,
        _ => moment.checked_add(SignedDuration::from_mins(minutes)).ok()?,
    };
    (shifted.date() >= FIRST_DAY).then_some(shifted)
}

/// The formatter's precision is the digits of a second, 7 by default.
impl fmt::Display for DateTimeOffset {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let digits = f.precision().unwrap_or(7);
        let sign = if self.offset_minutes < 0 { '-' } else { '+' };
        let minutes = self.offset_minutes.unsigned_abs();
        let (date, time) = (self.local.date(), self.local.time());
        write!(f, "{date} {time:.digits$} {sign}{:02}:{:02}", minutes / 60, minutes % 60)
    }
}

pub fn nanos_since_midnight(time: Time) -> i64 {
    time.duration_since(Time::midnight()).as_nanos() as i64
}

/// The nanoseconds in the last digit of a type with this many digits of a second.
pub fn nanos_per_unit(digits: u8) -> i64 {
    NANOS_PER_SECOND / 10_i64.pow(digits.min(7).into())
}

/// The nearest three-hundredth of a second since midnight, which is what `datetime` counts.
pub fn ticks(time: Time) -> i64 {
    (nanos_since_midnight(time) * 3 + 5 * NANOS_PER_MILLI) / (10 * NANOS_PER_MILLI)
}

/// The inverse of [`ticks`], in the whole milliseconds that `datetime` shows.
pub fn nanos_of_ticks(ticks: i64) -> i64 {
    (ticks * 10 + 1) / 3 * NANOS_PER_MILLI
}

fn nearest(nanos: i64, unit: i64) -> i64 {
    (nanos + unit / 2) / unit * unit
}

/// Rounds half up to `digits` of a second; the last instant of a day stays in that day.
pub fn round_time(time: Time, digits: u8) -> Time {
    let unit = nanos_per_unit(digits);
    let nanos = nearest(nanos_since_midnight(time), unit).min(86_400 * NANOS_PER_SECOND - unit);
    Time::midnight().wrapping_add(SignedDuration::from_nanos(nanos))
}

/// Rounds a moment to what `sql_type` can hold. `None` if it is outside that type's range.
pub fn round(moment: DateTime, sql_type: SqlType) -> Option<DateTime> {
    let as_datetime = || nanos_of_ticks(ticks(moment.time()));
    let (nanos, days) = match sql_type {
        SqlType::DateTime => (as_datetime(), date(1753, 1, 1)..=Date::MAX),
        SqlType::SmallDateTime => {
            (nearest(as_datetime(), 60 * NANOS_PER_SECOND), DAY_ZERO..=date(2079, 6, 6))
        }
        _ => {
            let digits = sql_type.second_digits().unwrap_or(7);
            if i64::from(moment.subsec_nanosecond()) % nanos_per_unit(digits) == 0 {
                return (moment.date() >= FIRST_DAY).then_some(moment);
            }
            let time = match moment.date() == Date::MAX {
                true => round_time(moment.time(), digits),
                false => moment.time(),
            };
            (nearest(nanos_since_midnight(time), nanos_per_unit(digits)), FIRST_DAY..=Date::MAX)
        }
    };
    let rounded = moment.start_of_day().checked_add(SignedDuration::from_nanos(nanos)).ok()?;
    days.contains(&rounded.date()).then_some(rounded)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_type_rounds_its_own_way() {
        for (input, sql_type, expected) in [
            ("1998-01-01 23:59:59.999", SqlType::DateTime, Some("1998-01-02 00:00:00")),
            ("1998-01-01 23:59:59.995", SqlType::DateTime, Some("1998-01-01 23:59:59.997")),
            ("1998-01-01 23:59:59.994", SqlType::DateTime, Some("1998-01-01 23:59:59.993")),
            ("1998-01-01 23:59:59.991", SqlType::DateTime, Some("1998-01-01 23:59:59.990")),
            ("1752-12-31 00:00", SqlType::DateTime, None),
            ("2007-05-08 12:35:29.998", SqlType::SmallDateTime, Some("2007-05-08 12:35")),
            ("2007-05-08 12:35:29.999", SqlType::SmallDateTime, Some("2007-05-08 12:36")),
            ("2079-06-06 23:59:30", SqlType::SmallDateTime, None),
            ("2020-12-31 23:59:59.5", SqlType::DateTime2(0), Some("2021-01-01 00:00")),
            ("9999-12-31 23:59:59.9999999", SqlType::DateTime2(3), Some("9999-12-31 23:59:59.999")),
        ] {
            let expected = expected.map(|text| text.parse().unwrap());
            assert_eq!(round(input.parse().unwrap(), sql_type), expected, "{input} as {sql_type}");
        }
    }
}
