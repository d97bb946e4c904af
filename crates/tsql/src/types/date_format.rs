//! `CONVERT`'s styles for dates and times.

use std::fmt::Write;

use rowtide_model::tsql::{DateTimeOffset, SqlType};

use super::{Family, family, is_old_datetime};
use crate::error::{Error, Result};

pub const MONTHS: [&str; 12] = [
    "January",
    "February",
    "March",
    "April",
    "May",
    "June",
    "July",
    "August",
    "September",
    "October",
    "November",
    "December",
];

/// How a type prints in a style. Each letter but `T` and `Z` stands for a field: `Y y m b d` as in
/// `strftime`, `e` the day and `l` the 12-hour hour padded with a space, `H M S p`, `f` the digits
/// of a second, `o` those with a point and only if they are not all zero, and `z` the offset.
pub fn date_pattern(from: SqlType, style: Option<i64>) -> Result<String> {
    let is_old = is_old_datetime(from);
    let style = style.unwrap_or(if is_old { 0 } else { 121 });
    let (date, time) = match style {
        0 | 100 => ("b e Y", "l:Mp"),
        9 | 109 => ("b e Y", "l:M:S;p"),
        13 | 113 => ("d b Y", "H:M:S;"),
        20 | 120 => ("Y-m-d", "H:M:S"),
        21 | 25 | 121 => ("Y-m-d", "H:M:S,"),
        126 | 127 => ("Y-m-d", "H:M:So"),
        8 | 24 | 108 => ("", "H:M:S"),
        14 | 114 => ("", "H:M:S;"),
        22 => ("m/d/y", "l:M:S p"),
        23 => ("Y-m-d", ""),
        1 | 101 => ("m/d/y", ""),
        2 | 102 => ("y.m.d", ""),
        3 | 103 => ("d/m/y", ""),
        4 | 104 => ("d.m.y", ""),
        5 | 105 => ("d-m-y", ""),
        6 | 106 => ("d b y", ""),
        7 | 107 => ("b d, y", ""),
        10 | 110 => ("m-d-y", ""),
        11 | 111 => ("y/m/d", ""),
        12 | 112 => ("ymd", ""),
        _ => return Err(Error::unsupported(format_args!("the date style {style}"))),
    };
    let date = if style > 100 { date.replace('y', "Y") } else { date.into() };
    let fraction = |old: &'static str| match (is_old, from.second_digits()) {
        (true, _) => old,
        (_, Some(0)) => "",
        _ => ".f",
    };
    let time = time.replace(';', fraction(":f")).replace(',', fraction(".f"));
    let (is_iso, kind) = (matches!(style, 126 | 127), family(from));
    let pattern = match kind {
        Family::Date => date,
        Family::Time if time.starts_with('l') => {
            return Err(Error::unsupported(format_args!("time in style {style}")));
        }
        Family::Time => time.clone(),
        _ => [date.as_str(), &time].join(if is_iso { "T" } else { " " }).trim().into(),
    };
    Ok(match kind {
        _ if pattern.is_empty() => {
            return Err(Error::new(8114, format!("Error converting data type {} to varchar.", from.name())));
        }
        Family::Offset if style == 127 => pattern + "Z",
        Family::Offset if !time.is_empty() => pattern + if is_iso { "z" } else { " z" },
        _ => pattern,
    })
}

pub(super) fn format(moment: DateTimeOffset, from: SqlType, style: Option<i64>) -> Result<String> {
    let pattern = date_pattern(from, style)?;
    let local = if pattern.ends_with('Z') { moment.utc().unwrap_or(moment.local) } else { moment.local };
    let digits = if is_old_datetime(from) { 3 } else { usize::from(from.second_digits().unwrap_or(0)) };
    let fraction = &format!("{:09}", local.subsec_nanosecond())[..digits];
    let mut text = String::new();
    for field in pattern.chars() {
        let _ = match field {
            'Y' => write!(text, "{:04}", local.year()),
            'y' => write!(text, "{:02}", local.year() % 100),
            'm' => write!(text, "{:02}", local.month()),
            'b' => text.write_str(&MONTHS[local.month() as usize - 1][..3]),
            'd' => write!(text, "{:02}", local.day()),
            'e' => write!(text, "{:2}", local.day()),
            'H' => write!(text, "{:02}", local.hour()),
            'l' => write!(text, "{:2}", (local.hour() + 11) % 12 + 1),
            'M' => write!(text, "{:02}", local.minute()),
            'S' => write!(text, "{:02}", local.second()),
            'p' => text.write_str(if local.hour() < 12 { "AM" } else { "PM" }),
            'f' => text.write_str(fraction),
            'o' if local.subsec_nanosecond() == 0 => Ok(()),
            'o' => write!(text, ".{fraction}"),
            'z' => text.write_str(moment.to_string().rsplit(' ').next().unwrap_or_default()),
            other => text.write_char(other),
        };
    }
    Ok(text)
}
