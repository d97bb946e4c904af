//! Cron schedules.

use std::str::FromStr;

use croner::Cron;
use croner::parser::{CronParser, FixedTimeRule};
use jiff::Timestamp;
use jiff::tz::TimeZone;

use crate::{Error, Result};

/// Five cron fields, or six with seconds first, in UTC unless a zone such as `Europe/Berlin` follows.
///
/// When the clocks change, a named time of day is due once: at the end of the gap that skips it, or
/// the first time that it comes. A schedule with `*` or `/` in its time follows real time.
pub struct Schedule {
    cron: Cron,
    zone: TimeZone,
}

impl FromStr for Schedule {
    type Err = Error;

    fn from_str(text: &str) -> Result<Schedule> {
        let zoned =
            text.trim().rsplit_once(' ').and_then(|(fields, zone)| Some((fields, TimeZone::get(zone).ok()?)));
        let (fields, zone) = zoned.unwrap_or((text, TimeZone::UTC));
        let parser = CronParser::builder().fixed_time_rule(FixedTimeRule::NoWildcard).build();
        let cron = parser.parse(fields).map_err(|error| {
            Error::invalid(format!("'{text}' is no schedule: {error}"))
                .fix("write minute, hour, day, month and weekday, and a zone if not UTC: '0 2 * * * Europe/Berlin'")
        })?;
        Ok(Schedule { cron, zone })
    }
}

impl Schedule {
    /// The first due time after `time`, if there is one.
    pub fn next_after(&self, time: Timestamp) -> Option<Timestamp> {
        let whole_second = Timestamp::from_second(time.as_second()).ok()?;
        self.cron
            .find_next_occurrence(&whole_second.to_zoned_datetime(self.zone.clone()), false)
            .ok()
            .map(|due| due.timestamp())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_zone_decides_when_two_in_the_morning_is() {
        let next = |text: &str| {
            text.parse::<Schedule>().unwrap().next_after("2026-01-10T12:00:00.5Z".parse().unwrap())
        };
        assert_eq!(next("0 2 * * *").unwrap().to_string(), "2026-01-11T02:00:00Z");
        assert_eq!(next("0 2 * * * Europe/Berlin").unwrap().to_string(), "2026-01-11T01:00:00Z");
        assert!("every day".parse::<Schedule>().is_err());
    }

    #[test]
    fn a_named_time_is_due_once_when_the_clocks_change() {
        let due = |text: &str, start: &str| {
            let schedule: Schedule = text.parse().unwrap();
            let times =
                std::iter::successors(Some(start.parse().unwrap()), |time| schedule.next_after(*time));
            times.skip(1).take(3).map(|time| time.strftime("%d %H:%M").to_string()).collect::<Vec<_>>()
        };
        let (spring, autumn) = ("2026-03-28T23:45:00Z", "2026-10-24T23:45:00Z");
        assert_eq!(due("30 2,14 * * * Europe/Berlin", spring), ["29 01:00", "29 12:30", "30 00:30"]);
        assert_eq!(due("30 2,14 * * * Europe/Berlin", autumn), ["25 00:30", "25 13:30", "26 01:30"]);
        assert_eq!(due("30 * * * * Europe/Berlin", autumn), ["25 00:30", "25 01:30", "25 02:30"]);
    }
}
