//! From the local times with which Change Data Capture stamps everything to moments.
//!
//! The server's own rules for its time zone say when its clocks were changed. Where they went back, an
//! hour of local times came twice, and only the order of the log tells which pass a commit was in.

use jiff::{SignedDuration, Timestamp};
use rowtide_db::{Error, Result};
use rowtide_model::Lsn;

use crate::{Clock, Server, sql};

const UNKNOWN_FUNCTION: &str = "195";
const UTC: &str = "UTC";
const MINUTES_A_DAY: i64 = 24 * 60;
/// No zone changes its clocks twice in so many minutes.
const STEP: i64 = 7 * MINUTES_A_DAY;
/// Commits that race each other are stamped out of order by far less.
const LEAST_STEP_BACK_SECONDS: i64 = 10;

/// The server's clock, now and as far back as its changes are kept.
#[derive(Clone, Debug)]
pub struct Calendar {
    pub clock: Clock,
    /// Oldest first. None are known if the time zone is not.
    shifts: Vec<Shift>,
}

/// A change of the clocks. Offsets are in minutes east of UTC.
#[derive(Clone, Copy, Debug)]
struct Shift {
    at: Timestamp,
    before: i64,
    after: i64,
    /// The first commit after it, once that is captured.
    first_lsn: Option<Lsn>,
}

impl Calendar {
    /// Holds for all that has been captured by now.
    pub fn read(server: &mut Server) -> Result<Calendar> {
        let clock = server.clock()?;
        let mut shifts = match server.calendar.take() {
            Some(known) if known.clock.offset_minutes == clock.offset_minutes => known.shifts,
            _ => shifts(server, clock)?,
        };
        for shift in shifts.iter_mut().filter(|shift| shift.first_lsn.is_none()) {
            shift.first_lsn = first_lsn_after(server, *shift)?;
        }
        Ok(server.calendar.insert(Calendar { clock, shifts }).clone())
    }

    /// When the commit with this LSN happened. Its local time was read as if it were UTC.
    pub(super) fn of_commit(&self, lsn: Lsn, local: Timestamp) -> Timestamp {
        let next = self.shifts.iter().find(|shift| shift.first_lsn.is_none_or(|first| lsn < first));
        local - SignedDuration::from_mins(next.map_or(self.clock.offset_minutes, |shift| shift.before))
    }

    /// The last moment so far at which the clock showed this time.
    pub(super) fn last_showing(&self, local: Timestamp) -> Timestamp {
        let mut moment = local - SignedDuration::from_mins(self.clock.offset_minutes);
        for shift in self.shifts.iter().rev() {
            if moment < shift.at || moment > self.clock.now {
                moment = local - SignedDuration::from_mins(shift.before);
            }
        }
        moment
    }

    /// The time in UTC of the row `m` of `cdc.lsn_time_mapping`, in T-SQL.
    pub(super) fn commit_time(&self) -> String {
        let era = |shift: &Shift| match shift.first_lsn {
            Some(first) => format!("WHEN m.start_lsn < {first} THEN {} ", -shift.before),
            None => format!("WHEN 1 = 1 THEN {} ", -shift.before),
        };
        let present = -self.clock.offset_minutes;
        let minutes = match self.is_steady() {
            true => present.to_string(),
            false => format!("CASE {}ELSE {present} END", self.shifts.iter().map(era).collect::<String>()),
        };
        format!("DATEADD(minute, {minutes}, m.tran_end_time)")
    }

    /// Whether all kept times have today's offset.
    pub(super) fn is_steady(&self) -> bool {
        self.shifts.is_empty()
    }
}

/// That of the URL, or else what SQL Server 2022 and Azure SQL tell.
fn time_zone(server: &mut Server) -> Result<Option<String>> {
    if let Some(given) = &server.url().settings.time_zone {
        return Ok(Some(given.clone()));
    }
    match server.query_one("SELECT CURRENT_TIMEZONE_ID()") {
        Err(error) if error.sql_state() == Some(UNKNOWN_FUNCTION) => Ok(None),
        zone => zone,
    }
}

fn no_time_zone(consequence: &str) -> Error {
    Error::invalid(format!("this SQL Server does not tell its time zone, so {consequence}"))
        .fix("add timezone=NAME to its URL, with a name from sys.time_zone_info such as UTC")
}

/// For a reader who must have the right time of every commit to come.
pub fn require_time_zone(server: &mut Server) -> Result<()> {
    let zone = time_zone(server)?
        .ok_or_else(|| no_time_zone("commit times would be wrong when its clocks change"))?;
    let clock = server.clock()?;
    require_present_offset(server, &zone, clock)
}

/// For a reader of the kept commits. Any zone will do that has had today's offset all that time.
pub fn require_known_times(server: &mut Server) -> Result<()> {
    if time_zone(server)?.is_some() {
        return Ok(());
    }
    let (clock, Some(oldest)) = (server.clock()?, oldest_minute(server)?) else { return Ok(()) };
    let [then, now] = [oldest, minute_of(clock.now)].map(|minute| offset_in("name", minute));
    let offset = clock.offset_minutes;
    let query =
        format!("SELECT COUNT(*) FROM sys.time_zone_info WHERE {now} = {offset} AND {then} <> {offset}");
    match server.query_one::<i64>(&query)? {
        0 => Ok(()),
        _ => Err(no_time_zone("its clocks may have changed since the oldest kept commit")),
    }
}

fn require_present_offset(server: &mut Server, zone: &str, clock: Clock) -> Result<()> {
    let (own, servers) = (offset_at(server, zone, minute_of(clock.now))?, clock.offset_minutes);
    if own == servers {
        return Ok(());
    }
    Err(Error::invalid(format!(
        "the time zone {zone} is {own} minutes ahead of UTC, but the server is {servers}"
    ))
    .fix("correct timezone= in the URL"))
}

fn shifts(server: &mut Server, clock: Clock) -> Result<Vec<Shift>> {
    let Some(zone) = time_zone(server)? else { return Ok(Vec::new()) };
    require_present_offset(server, &zone, clock)?;
    let (mut shifts, mut offset, mut end) = (Vec::new(), clock.offset_minutes, minute_of(clock.now));
    let oldest = oldest_minute(server)?.unwrap_or(end - MINUTES_A_DAY);
    while end > oldest {
        let start = oldest.max(end - STEP);
        let before = offset_at(server, &zone, start)?;
        if before != offset {
            let at = moment_of(first_minute_with(server, &zone, offset, (start, end))?);
            shifts.insert(0, Shift { at, before, after: offset, first_lsn: None });
        }
        (end, offset) = (start, before);
    }
    Ok(shifts)
}

/// The zone has the offset at `end`, and another at `start`.
fn first_minute_with(
    server: &mut Server,
    zone: &str,
    offset: i64,
    (mut start, mut end): (i64, i64),
) -> Result<i64> {
    while end - start > 1 {
        let middle = start.midpoint(end);
        if offset_at(server, zone, middle)? == offset {
            end = middle;
        } else {
            start = middle;
        }
    }
    Ok(end)
}

/// The first commit with a time that the old offset never reached, or that steps back in the hour that
/// came twice. An idle job leaves an entry every five minutes, so a running one always shows that step.
fn first_lsn_after(server: &mut Server, shift: Shift) -> Result<Option<Lsn>> {
    let [old, new] =
        [shift.before, shift.after].map(|offset| sql::datetime(shift.at + SignedDuration::from_mins(offset)));
    let candidates: Vec<Option<Lsn>> = server.query(&format!(
        "SELECT sys.fn_cdc_map_time_to_lsn(N'smallest greater than or equal', {old});
         SELECT TOP (1) start_lsn
         FROM (SELECT start_lsn, tran_end_time, LAG(tran_end_time) OVER (ORDER BY start_lsn) AS previous
               FROM cdc.lsn_time_mapping WHERE tran_end_time >= {new} AND tran_end_time < {old}) m
         WHERE tran_end_time < DATEADD(second, -{LEAST_STEP_BACK_SECONDS}, previous) ORDER BY start_lsn"
    ))?;
    Ok(candidates.into_iter().flatten().min())
}

/// A minute before the oldest kept commit, whatever the offset was.
fn oldest_minute(server: &mut Server) -> Result<Option<i64>> {
    let local =
        server.query_opt("SELECT TOP (1) tran_end_time FROM cdc.lsn_time_mapping ORDER BY start_lsn")?;
    Ok(local.map(|local| minute_of(local) - MINUTES_A_DAY))
}

fn offset_at(server: &mut Server, zone: &str, minute: i64) -> Result<i64> {
    if zone.eq_ignore_ascii_case(UTC) {
        return Ok(0);
    }
    server.query_one(&format!("SELECT {}", offset_in(&sql::text(zone), minute)))
}

fn offset_in(zone: &str, minute: i64) -> String {
    format!("DATEPART(TZOFFSET, CAST('{}' AS datetimeoffset) AT TIME ZONE {zone})", moment_of(minute))
}

fn minute_of(moment: Timestamp) -> i64 {
    moment.as_second() / 60
}

fn moment_of(minute: i64) -> Timestamp {
    Timestamp::UNIX_EPOCH + SignedDuration::from_mins(minute)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_scan_just_before_the_clocks_changed_is_recent() {
        let time = |text: &str| format!("2026-10-25T{text}:00Z").parse::<Timestamp>().unwrap();
        for (before, after, now, local, expected) in [
            (60, 120, "01:01", "01:59", "00:59"),
            (60, 120, "01:01", "03:00", "01:00"),
            (120, 60, "01:01", "02:59", "00:59"),
            (120, 60, "01:01", "02:00", "01:00"),
        ] {
            let shifts = vec![Shift { at: time("01:00"), before, after, first_lsn: None }];
            let calendar = Calendar { clock: Clock { now: time(now), offset_minutes: after }, shifts };
            assert_eq!(calendar.last_showing(time(local)), time(expected), "{local} at {now}");
        }
    }
}
