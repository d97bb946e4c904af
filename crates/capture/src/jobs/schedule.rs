//! Cron schedules.

use std::str::FromStr;

use croner::Cron;
use jiff::Timestamp;
use jiff::tz::TimeZone;
use rowtide_db::{Error, Result};

/// Five cron fields, or six with seconds first, in UTC unless a zone such as `Europe/Berlin` follows.
pub(super) struct Schedule {
    cron: Cron,
    zone: TimeZone,
}

impl FromStr for Schedule {
    type Err = Error;

    fn from_str(text: &str) -> Result<Schedule> {
        let zoned =
            text.trim().rsplit_once(' ').and_then(|(fields, zone)| Some((fields, TimeZone::get(zone).ok()?)));
        let (fields, zone) = zoned.unwrap_or((text, TimeZone::UTC));
        let cron = fields.parse().map_err(|error| {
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
}
