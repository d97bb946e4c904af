//! The parts of a date, and what `DATEADD` and its siblings do with each.

use jiff::civil::{Date, DateTime};
use jiff::{SignedDuration, Span};
use rowtide_model::tsql::time::FIRST_DAY;
use rowtide_model::tsql::{DateTimeOffset, SqlType};

use crate::types::{Family, family};

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Part {
    Year,
    Quarter,
    Month,
    Week,
    IsoWeek,
    DayOfYear,
    Weekday,
    Day,
    Hour,
    Minute,
    Second,
    Millisecond,
    Microsecond,
    Nanosecond,
    Offset,
}

const NAMES: [(Part, &str); 15] = [
    (Part::Year, "year yy yyyy"),
    (Part::Quarter, "quarter qq q"),
    (Part::Month, "month mm m"),
    (Part::Week, "week wk ww"),
    (Part::IsoWeek, "iso_week isowk isoww"),
    (Part::DayOfYear, "dayofyear dy y"),
    (Part::Weekday, "weekday dw w"),
    (Part::Day, "day dd d"),
    (Part::Hour, "hour hh"),
    (Part::Minute, "minute mi n"),
    (Part::Second, "second ss s"),
    (Part::Millisecond, "millisecond ms"),
    (Part::Microsecond, "microsecond mcs"),
    (Part::Nanosecond, "nanosecond ns"),
    (Part::Offset, "tzoffset tz"),
];

const NANOS_PER_DAY: i128 = 86_400_000_000_000;

/// The argument in a hole as a PostgreSQL `timestamp`, in its own time zone.
pub(super) fn local(sql_type: SqlType, hole: usize) -> String {
    match family(sql_type) {
        Family::Time => format!("(date '1900-01-01' + {{{hole}}})"),
        _ => format!("{{{hole}}}::timestamp"),
    }
}

pub(super) fn utc(sql_type: SqlType, hole: usize) -> String {
    if family(sql_type) == Family::Offset {
        format!("{{{hole}}}::timestamptz::timestamp")
    } else {
        local(sql_type, hole)
    }
}

impl Part {
    pub fn named(name: &str) -> Option<Part> {
        NAMES
            .iter()
            .find(|(_, names)| names.split(' ').any(|known| known.eq_ignore_ascii_case(name)))
            .map(|(part, _)| *part)
    }

    /// The binder passes a part to a function as this number.
    pub fn number(self) -> i64 {
        self as i64
    }

    pub fn numbered(number: i64) -> Part {
        NAMES[number as usize].0
    }

    pub fn applies_to(self, sql_type: SqlType) -> bool {
        match (self, sql_type) {
            (Part::Offset, _) => matches!(sql_type, SqlType::DateTime2(_) | SqlType::DateTimeOffset(_)),
            (_, SqlType::Date) => self <= Part::Day,
            (_, SqlType::Time(_)) => self > Part::Day,
            _ => true,
        }
    }

    fn months(self) -> Option<i64> {
        [12, 3, 1].get(self as usize).copied()
    }

    fn nanos(self) -> i128 {
        match self {
            Part::Week | Part::IsoWeek => 7 * NANOS_PER_DAY,
            Part::Hour => 3_600_000_000_000,
            Part::Minute => 60_000_000_000,
            Part::Second => 1_000_000_000,
            Part::Millisecond => 1_000_000,
            Part::Microsecond => 1_000,
            Part::Nanosecond => 1,
            _ => NANOS_PER_DAY,
        }
    }

    pub(super) fn add(self, count: i64, to: DateTime) -> Option<DateTime> {
        match self.months() {
            Some(months) => to.checked_add(Span::new().try_months(count.checked_mul(months)?).ok()?).ok(),
            None => {
                to.checked_add(SignedDuration::try_from_nanos_i128(i128::from(count) * self.nanos())?).ok()
            }
        }
    }

    pub(super) fn add_on_postgres(self, count: &str, to: &str) -> Option<String> {
        let unit = match self.months() {
            Some(months) => format!("{months} months"),
            None if self == Part::Nanosecond => return None,
            None if self <= Part::Day => format!("{} days", self.nanos() / NANOS_PER_DAY),
            None => format!("{} microseconds", self.nanos() / 1000),
        };
        Some(format!("pg_temp.tsql_in_range({to} + {count} * interval '{unit}')"))
    }

    /// How many of these have begun since the first day. For `DATEDIFF`, weeks start on Sunday.
    pub(super) fn ordinal(self, moment: DateTime) -> i128 {
        let nanos = moment.duration_since(FIRST_DAY.into()).as_nanos();
        match self.months() {
            Some(months) => ((i64::from(moment.year()) * 12 + i64::from(moment.month()) - 1) / months).into(),
            None if self == Part::Week => (nanos + NANOS_PER_DAY) / self.nanos(),
            None => nanos / self.nanos(),
        }
    }

    pub(super) fn ordinal_on_postgres(self, moment: &str) -> String {
        let start = if self == Part::Week {
            "timestamp '0001-01-01' - interval '1 day'"
        } else {
            "timestamp '0001-01-01'"
        };
        match self.months() {
            Some(months) => {
                format!("div(extract(year FROM {moment}) * 12 + extract(month FROM {moment}) - 1, {months})")
            }
            None => format!(
                "div((extract(epoch FROM {moment}) - extract(epoch FROM {start})) * 1e9, {})",
                self.nanos()
            ),
        }
    }

    /// `first_day` is `@@DATEFIRST`.
    pub(super) fn of(self, moment: DateTimeOffset, first_day: i64) -> i64 {
        let weekday = |date: Date| (i64::from(date.weekday().to_monday_one_offset()) + 7 - first_day) % 7 + 1;
        let local = moment.local;
        match self {
            Part::Year => local.year().into(),
            Part::Quarter => ((local.month() + 2) / 3).into(),
            Part::Month => local.month().into(),
            Part::Week => {
                (i64::from(local.day_of_year()) + weekday(local.date().first_of_year()) - 2) / 7 + 1
            }
            Part::IsoWeek => local.date().iso_week_date().week().into(),
            Part::DayOfYear => local.day_of_year().into(),
            Part::Weekday => weekday(local.date()),
            Part::Day => local.day().into(),
            Part::Hour => local.hour().into(),
            Part::Minute => local.minute().into(),
            Part::Second => local.second().into(),
            Part::Offset => moment.offset_minutes.into(),
            _ => i64::from(local.subsec_nanosecond()) / self.nanos() as i64,
        }
    }

    /// Of the argument in `hole`, with `@@DATEFIRST` in the next.
    pub(super) fn of_on_postgres(self, sql_type: SqlType, hole: usize) -> String {
        let (moment, first_day) = (local(sql_type, hole), format!("{{{}}}", hole + 1));
        let field = |name: &str| format!("extract({name} FROM {moment})::int");
        let weekday = |date: &str| format!("((extract(isodow FROM {date})::int + 7 - {first_day}) % 7 + 1)");
        match self {
            Part::Week => format!(
                "(({} + {} - 2) / 7 + 1)",
                field("doy"),
                weekday(&format!("date_trunc('year', {moment})"))
            ),
            Part::Weekday => weekday(&moment),
            Part::IsoWeek => field("week"),
            Part::DayOfYear => field("doy"),
            Part::Second => format!("({} / 1000000)", field("microseconds")),
            Part::Offset if family(sql_type) == Family::Offset => {
                format!("(extract(epoch FROM right({{{hole}}}, 6)::interval)::int / 60)")
            }
            Part::Offset => format!("(0 * {})", field("day")),
            _ if self > Part::Second => {
                format!("({} % 1000000 * 1000 / {})", field("microseconds"), self.nanos())
            }
            _ => field(self.name()),
        }
    }

    pub fn name(self) -> &'static str {
        NAMES[self as usize].1.split(' ').next().unwrap_or_default()
    }

    pub(super) fn start(self, moment: DateTimeOffset, first_day: i64) -> Option<DateTime> {
        let local = moment.local;
        match self.months() {
            Some(months) => Part::Month
                .add(-(i64::from(local.month() - 1) % months), local.date().first_of_month().into()),
            None if self == Part::Week => {
                Part::Day.add(1 - Part::Weekday.of(moment, first_day), local.start_of_day())
            }
            None => self.add(self.ordinal(local).try_into().ok()?, FIRST_DAY.into()),
        }
    }
}
