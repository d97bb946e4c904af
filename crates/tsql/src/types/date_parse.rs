//! Dates and times from text, as SQL Server reads them under `us_english`.

use jiff::civil::{Date, Time};
use rowtide_model::tsql::time::DAY_ZERO;
use rowtide_model::tsql::{DateTimeOffset, SqlType};

use super::{MONTHS, is_old_datetime};
use crate::error::{Error, Result};

pub(super) fn out_of_range(from: SqlType, to: SqlType) -> Error {
    let (from, to) = (from.name(), to.name());
    Error::new(
        242,
        format!(
            "The conversion of a {from} data type to a {to} data type resulted in an out-of-range value."
        ),
    )
}

pub(super) fn parse(text: &str, to: SqlType, style: Option<i64>) -> Result<DateTimeOffset> {
    let failed =
        || Error::new(241, "Conversion failed when converting date and/or time from character string.");
    let upper = text.trim().to_ascii_uppercase();
    let (date, clock) = split(&upper).ok_or_else(failed)?;
    let (time, offset) = parse_clock(clock, if is_old_datetime(to) { 3 } else { 9 }).ok_or_else(failed)?;
    if is_old_datetime(to) && offset.is_some() && !clock.ends_with('Z') {
        return Err(failed());
    }
    let (year, month, day) = parse_date(date, style.unwrap_or(0)).ok_or_else(failed)?;
    let valid = || {
        Date::new(
            year.try_into().ok().filter(|year| *year > 0)?,
            month.try_into().ok()?,
            day.try_into().ok()?,
        )
        .ok()
    };
    let date = valid()
        .ok_or_else(|| if is_old_datetime(to) { out_of_range(super::VARCHAR_MAX, to) } else { failed() })?;
    Ok(DateTimeOffset { local: date.to_datetime(time), offset_minutes: offset.unwrap_or(0) })
}

/// The date, and the time of day with what follows it.
fn split(text: &str) -> Option<(&str, &str)> {
    let meridian = || text.strip_suffix("AM").or(text.strip_suffix("PM")).map(|rest| rest.trim_end().len());
    let Some(end_of_hour) = text.find(':').or_else(meridian) else {
        return Some((text.trim_end_matches('Z'), ""));
    };
    let date = text[..end_of_hour].trim_end_matches(|character: char| character.is_ascii_digit());
    let clock = &text[date.len()..];
    let iso =
        date.strip_suffix('T').filter(|date| date.ends_with(|character: char| character.is_ascii_digit()));
    (date.is_empty() || date.ends_with(' ') || iso.is_some()).then(|| (iso.unwrap_or(date).trim(), clock))
}

fn digits(text: &str, most: usize) -> Option<i32> {
    (text.len() <= most && text.bytes().all(|byte| byte.is_ascii_digit())).then(|| text.parse().ok())?
}

/// `Z` or `+hh:mm`, in minutes.
pub fn parse_offset(text: &str) -> Option<i16> {
    if text == "Z" {
        return Some(0);
    }
    let (hours, minutes) = text.strip_prefix(['+', '-'])?.split_once(':')?;
    let total = digits(hours.trim(), 2)? * 60 + digits(minutes, 2).filter(|minutes| *minutes < 60)?;
    (total <= 14 * 60).then_some(if text.starts_with('-') { -total } else { total } as i16)
}

fn parse_clock(text: &str, most_digits: usize) -> Option<(Time, Option<i16>)> {
    if text.is_empty() {
        return Some((Time::midnight(), None));
    }
    let (clock, offset) = match text.find(['+', '-', 'Z']) {
        Some(start) => (text[..start].trim_end(), Some(parse_offset(&text[start..])?)),
        None => (text, None),
    };
    let bare = clock.strip_suffix("AM").or(clock.strip_suffix("PM")).unwrap_or(clock).trim_end();
    let (whole, fraction) =
        bare.split_once('.').map_or((bare, None), |(whole, fraction)| (whole, Some(fraction)));
    let fields: Vec<_> = whole.split(':').map(|field| digits(field, 3)).collect::<Option<_>>()?;
    let field = |index: usize| fields.get(index).copied().unwrap_or(0);
    let nanos = match (fields.len(), fraction) {
        (3, Some(fraction)) => digits(fraction, most_digits)? * 10_i32.pow(9 - fraction.len() as u32),
        // After a colon the number counts milliseconds.
        (..=4, None) => field(3) * 1_000_000,
        _ => return None,
    };
    let hour = match field(0) {
        hour @ 1..=11 if clock.ends_with("PM") => hour + 12,
        12 if clock.ends_with("AM") => 0,
        13.. if clock.ends_with("AM") => return None,
        hour => hour,
    };
    Some((
        Time::new(hour.try_into().ok()?, field(1).try_into().ok()?, field(2).try_into().ok()?, nanos).ok()?,
        offset,
    ))
}

fn parse_date(text: &str, style: i64) -> Option<(i32, i32, i32)> {
    let year = |text: &str| match (text.len(), digits(text, 4)?) {
        (4, year) => Some(year),
        // A style above 100 asks for the century.
        (..=2, year) if style <= 100 => Some(year + if year < 50 { 2000 } else { 1900 }),
        _ => None,
    };
    let mut parts: Vec<_> = text.split(['/', '-', '.', ',', ' ']).filter(|part| !part.is_empty()).collect();
    let month_of = |part: &str| {
        MONTHS
            .iter()
            .position(|month| [month, &month[..3]].iter().any(|name| name.eq_ignore_ascii_case(part)))
    };
    if let Some((index, month)) =
        parts.iter().enumerate().find_map(|(index, part)| Some((index, month_of(part)? as i32 + 1)))
    {
        parts.remove(index);
        return match parts[..] {
            [only] if only.len() == 4 => Some((year(only)?, month, 1)),
            [first, second] if first.len() == 4 => Some((year(first)?, month, digits(second, 2)?)),
            [first, second] => Some((year(second)?, month, digits(first, 2)?)),
            _ => None,
        };
    }
    let (y, m, d) = match (&parts[..], style % 100) {
        ([], _) if text.is_empty() => return Some((DAY_ZERO.year().into(), 1, 1)),
        ([only], _) if only.len() == 4 => (*only, "1", "1"),
        ([only], _) if only.is_ascii() && matches!(only.len(), 6 | 8) => {
            let end = only.len();
            (&only[..end - 4], &only[end - 4..end - 2], &only[end - 2..])
        }
        ([first, ..], 3..=5) if first.len() == 4 => return None,
        ([d, m, y], 3..=5) => (*y, *m, *d),
        ([y, m, d], order) if y.len() == 4 || matches!(order, 2 | 11 | 20 | 21) => (*y, *m, *d),
        ([m, d, y], _) => (*y, *m, *d),
        _ => return None,
    };
    Some((year(y)?, digits(m, 2)?, digits(d, 2)?))
}
