//! Times and durations as people type them.

use jiff::civil::{Date, Time};
use jiff::fmt::{rfc2822, strtime};
use jiff::tz::TimeZone;
use jiff::{Span, SpanRelativeTo, Timestamp, Unit, ZonedDateTime};

use crate::{Error, Result};

/// With dots, the day comes first wherever they are used. With slashes it depends on the country.
const DATES: [&str; 14] = [
    "%Y-%m-%d",
    "%Y/%m/%d",
    "%Y.%m.%d",
    "%Y年%m月%d日",
    "%d.%m.%Y",
    "%d/%m/%Y",
    "%m/%d/%Y",
    "%d-%m-%Y",
    "%m-%d-%Y",
    "%d %b %Y",
    "%d %B %Y",
    "%b %d %Y",
    "%B %d %Y",
    "%d-%b-%Y",
];
const CLOCKS: [&str; 5] = ["%H:%M:%S%.f", "%H:%M", "%I:%M:%S%p", "%I:%M%p", "%I%p"];

/// To the second, in the system's zone.
pub fn local_time(time: Timestamp) -> String {
    TimeZone::system().to_datetime(time).strftime("%Y-%m-%d %H:%M:%S").to_string()
}

/// Seconds as people say them: `12 ms`, `3.5 s`, `2 h 5 min`.
pub fn describe_span(seconds: f64) -> String {
    let (minutes, hours) = (seconds as i64 / 60, seconds as i64 / 3600);
    match seconds {
        ..1.0 => format!("{:.0} ms", seconds * 1000.0),
        ..60.0 => format!("{seconds:.1} s"),
        ..3600.0 => format!("{minutes} min"),
        ..86_400.0 => format!("{hours} h {} min", minutes % 60),
        _ => format!("{} d {} h", hours / 24, hours % 24),
    }
}

/// Like [`parse_moment`], but `15m` and `in 2 hours` lie ahead.
pub fn parse_future(text: &str, now: &ZonedDateTime) -> Result<Timestamp> {
    match text.trim().to_lowercase().trim_start_matches("in ").parse::<Span>() {
        Ok(span) => Ok(now.checked_add(span).map_err(|_| unclear(text, "is too far away"))?.timestamp()),
        Err(_) => parse_moment(text, now),
    }
}

/// Reads a number of seconds, or a length such as `500ms`, `5m` or `7d`.
pub fn parse_span(text: &str) -> Result<std::time::Duration> {
    let in_seconds = |span: Span| span.total((Unit::Second, SpanRelativeTo::days_are_24_hours())).ok();
    let seconds = text.trim().parse().ok().or_else(|| in_seconds(text.trim().to_lowercase().parse().ok()?));
    seconds.and_then(|seconds| std::time::Duration::try_from_secs_f64(seconds).ok()).ok_or_else(|| {
        Error::invalid(format!("'{text}' is no length of time"))
            .fix("write a number of seconds, or 500ms, 5m or 7d")
    })
}

/// Reads `15m` or `2 days ago`, `yesterday`, `14:30`, or a date with or without a time. What names no
/// zone is in that of `now`. A date alone is its midnight.
pub fn parse_moment(text: &str, now: &ZonedDateTime) -> Result<Timestamp> {
    let text = text.trim();
    if let Ok(span) = text.to_lowercase().parse::<Span>() {
        return Ok(now.checked_sub(span.abs()).map_err(|_| unclear(text, "is too long ago"))?.timestamp());
    }
    let exact = text.parse().ok().or_else(|| {
        text.parse::<ZonedDateTime>().or_else(|_| rfc2822::parse(text)).ok().map(|it| it.timestamp())
    });
    if let Some(exact) = exact.or(text.eq_ignore_ascii_case("now").then(|| now.timestamp())) {
        return Ok(exact);
    }
    let spaced = text.replace(',', " ");
    let mut words: Vec<_> = spaced.split_whitespace().collect();
    let zone = words
        .last()
        .and_then(|last| named_zone(last))
        .inspect(|_| _ = words.pop())
        .unwrap_or(now.time_zone().clone());
    if let [word] = words[..]
        && let Some((date, clock)) =
            word.split_once(['T', 't']).filter(|_| word.starts_with(char::is_numeric) && word.contains(':'))
    {
        words = vec![date, clock];
    }
    let today = zone.to_datetime(now.timestamp()).date();
    let readings = (0..=words.len()).find_map(|split| {
        let (dates, clock) = (dates(&words[..split].join(" "), today), clock(&words[split..].concat())?);
        (!dates.is_empty() && !words.is_empty()).then_some((dates, clock))
    });
    match readings.ok_or_else(|| unclear(text, "is no time that rowtide knows"))? {
        (dates, _) if dates.len() > 1 => {
            Err(unclear(text, &format!("could be {} or {}", dates[0], dates[1])))
        }
        (dates, clock) => zone
            .to_ambiguous_timestamp(dates[0].to_datetime(clock))
            .unambiguous()
            .map_err(|_| unclear(text, "is skipped or repeated when the clocks change")),
    }
}

fn unclear(text: &str, cause: &str) -> Error {
    Error::invalid(format!("'{text}' {cause}"))
        .fix("write 15m, 2h, yesterday, 2026-03-31 14:30 or 2026-03-31T14:30+02:00")
}

/// `UTC`, `Europe/Berlin` or `+02:00`.
fn named_zone(word: &str) -> Option<TimeZone> {
    let offset =
        || ["%:z", "%z", "%:::z"].iter().find_map(|format| strtime::parse(format, word).ok()?.offset());
    TimeZone::get(word).ok().or_else(|| offset().map(TimeZone::fixed))
}

/// Every date that the text can mean.
fn dates(text: &str, today: Date) -> Vec<Date> {
    let mut dates: Vec<_> = match text.to_lowercase().as_str() {
        "" | "today" => vec![today],
        "yesterday" => today.yesterday().into_iter().collect(),
        // A year of two digits could be any of three numbers.
        _ => DATES
            .iter()
            .filter_map(|format| Date::strptime(format, text).ok())
            .chain(text.parse().ok().filter(|_| !text.contains([':', ' '])))
            .collect(),
    };
    dates.retain(|date| date.year() >= 1000);
    dates.dedup();
    dates
}

fn clock(text: &str) -> Option<Time> {
    if text.is_empty() {
        Some(Time::midnight())
    } else {
        CLOCKS.iter().find_map(|format| Time::strptime(format, text).ok())
    }
}

/// Reads a duration such as `3d` or `90s` as a whole number of `unit`s. A bare number is in that unit.
pub fn parse_duration(text: &str, unit: Unit) -> Result<i64> {
    let from_span = || {
        text.trim()
            .to_lowercase()
            .parse::<Span>()
            .ok()?
            .total((unit, SpanRelativeTo::days_are_24_hours()))
            .ok()
    };
    text.trim()
        .parse()
        .ok()
        .or_else(|| from_span().filter(|total| total.fract() == 0.0).map(|total| total as i64))
        .ok_or_else(|| {
            let unit = format!("{unit:?}s").to_lowercase();
            Error::invalid(format!("'{text}' is no whole number of {unit}"))
                .fix(format!("write a number of {unit}, or 90m, 12h or 3d"))
        })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(text: &str) -> Result<String> {
        parse_moment(text, &"2026-03-31T12:00[Europe/Berlin]".parse().unwrap()).map(|time| time.to_string())
    }

    #[test]
    fn every_usual_spelling_means_the_same() {
        for text in [
            "2026-03-30 14:30",
            "2026-03-30T14:30:00",
            " 2026/3/30 14:30 ",
            "30.03.2026 14:30",
            "30/3/2026 14:30",
            "3/30/2026 2:30 PM",
            "30 March 2026, 14:30",
            "mar 30, 2026 2:30pm",
            "30-MAR-2026 14:30",
            "2026年3月30日 14:30",
            "yesterday 14:30",
            "2026-03-30T12:30Z",
            "2026-03-30 12:30:00+00",
            "2026-03-30 12:30 UTC",
            "2026-03-30 13:30:00 +01:00",
            "Mon, 30 Mar 2026 12:30:00 GMT",
            "21h 30m",
            "21 hours 30 minutes ago",
            "1290M",
        ] {
            assert_eq!(parse(text).unwrap(), "2026-03-30T12:30:00Z", "{text}");
        }
        for text in ["Today", "2026-03-31", "20260331", "0:00"] {
            assert_eq!(parse(text).unwrap(), "2026-03-30T22:00:00Z", "{text}");
        }
    }

    #[test]
    fn what_could_mean_two_things_is_refused() {
        assert!(parse("3/4/2026").unwrap_err().cause().contains("could be 2026-04-03 or 2026-03-04"));
        assert!(parse("2025-10-26 02:30").unwrap_err().cause().contains("clocks change"));
        for text in ["", "15", "1/2/26", "soon"] {
            assert!(parse(text).is_err(), "{text}");
        }
    }

    #[test]
    fn a_duration_must_be_whole() {
        assert_eq!(
            ["3d", "4320", "72 Hours"].map(|text| parse_duration(text, Unit::Minute).unwrap()),
            [4320; 3]
        );
        assert!(parse_duration("90s", Unit::Minute).is_err());
    }
}
