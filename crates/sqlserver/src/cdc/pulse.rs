//! How far the capture job has come, and whether it is alive.
//!
//! No client can make the job scan, and the maximum LSN stands still whether the database is quiet or
//! the job is dead. Two things show that all commits before some moment are captured: a captured
//! commit after it, and a scan that began after it and found nothing.

use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use rowtide_db::{Error, ErrorKind, Result, Stop, record};
use rowtide_model::Lsn;

use super::read::first_time;
use super::{Calendar, jobs, max_lsn};
use crate::Server;

/// A job that has not scanned for this long, past its own pause, is stalled. Azure's pauses 20 seconds.
const PATIENCE: SignedDuration = SignedDuration::from_secs(30);
/// An idle job adds an entry to `cdc.lsn_time_mapping` about this often.
const IDLE_ENTRY_EVERY: SignedDuration = SignedDuration::from_mins(5);
const LOOK_EVERY: [Duration; 2] = [Duration::from_millis(10), Duration::from_millis(250)];

record! {
    struct Scan {
        start: Timestamp,
        end: Option<Timestamp>,
        transactions: i64,
        errors: i64,
    }
}

/// One look at the job.
#[derive(Clone, Debug)]
pub struct Pulse {
    pub max_lsn: Lsn,
    /// All that committed before this is captured, up to that LSN.
    pub settled: Timestamp,
    /// Why it captures nothing, if so.
    pub stall: Option<String>,
    /// Without `VIEW DATABASE STATE`, only the entries of an idle job show that it is alive.
    pub sees_scans: bool,
}

/// Looks at the job again and again.
#[derive(Default)]
pub struct Watch {
    settled: Timestamp,
    last_empty_end: Option<Timestamp>,
    pause: Option<SignedDuration>,
}

impl Watch {
    pub fn look(&mut self, server: &mut Server) -> Result<Pulse> {
        let mut scans = scans(server)?;
        let last_entry = first_time(server, "ORDER BY start_lsn DESC")?;
        let enabled: Option<Timestamp> =
            server.query_one("SELECT MIN(create_date) FROM cdc.change_tables")?;
        let (max_lsn, calendar) = (max_lsn(server)?, Calendar::read(server)?);
        let (now, moment) = (calendar.clock.now, |local| calendar.last_showing(local));
        for scan in scans.iter_mut().flatten() {
            (scan.start, scan.end) = (moment(scan.start), scan.end.map(moment));
        }
        let mut proofs = vec![last_entry];
        let is_empty = |scan: &&Scan| scan.end.is_some() && scan.transactions == 0 && scan.errors == 0;
        if let Some(empty) = scans.iter().flatten().rfind(is_empty) {
            // Empty scans in a row share one session. Each began after the one before had ended.
            let earlier = std::mem::replace(&mut self.last_empty_end, empty.end);
            proofs.extend([Some(empty.start), earlier.filter(|_| earlier < empty.end)]);
        }
        // In an unknown time zone, times from just before the clocks went back seem to lie ahead.
        let proofs = proofs.into_iter().flatten().filter(|time| *time <= now);
        self.settled = proofs.fold(self.settled, Timestamp::max);

        let last_scan = scans.as_ref().and_then(|scans| scans.last());
        let signs = [last_entry, enabled.map(moment), last_scan.and_then(|scan| scan.end)];
        let silence =
            signs.into_iter().flatten().max().map_or(SignedDuration::ZERO, |it| now.duration_since(it));
        let usual = if scans.is_some() { self.pause(server)? } else { IDLE_ENTRY_EVERY };
        let stall = match last_scan {
            Some(Scan { errors: 1.., .. }) => {
                Some("capture is stalled: its last scan failed (see sys.dm_cdc_errors)".into())
            }
            Some(Scan { end: None, .. }) => None,
            _ => (silence > usual + PATIENCE).then(|| {
                let silence = SignedDuration::from_secs(silence.as_secs());
                format!("capture is stalled: SQL Server Agent has not run its job for {silence:#}")
            }),
        };
        Ok(Pulse { max_lsn, settled: self.settled, stall, sees_scans: scans.is_some() })
    }

    /// Waits until all that has committed is captured, or capture is stalled.
    pub fn await_present(&mut self, server: &mut Server, stop: &Stop) -> Result<Pulse> {
        let (present, mut pause) = (server.clock()?.now, LOOK_EVERY[0]);
        loop {
            let pulse = self.look(server)?;
            if pulse.settled > present {
                return Ok(Pulse { stall: None, ..pulse });
            }
            if pulse.stall.is_some() {
                return Ok(pulse);
            }
            stop.sleep(pause);
            if stop.is_requested() {
                return Err(Error::new(
                    ErrorKind::Interrupted,
                    "the wait for the capture job was interrupted",
                ));
            }
            pause = LOOK_EVERY[1].min(pause * 2);
        }
    }

    fn pause(&mut self, server: &mut Server) -> Result<SignedDuration> {
        if let Some(pause) = self.pause {
            return Ok(pause);
        }
        let seconds = jobs::find(server, "capture")?.map_or(0, |job| job.pollinginterval);
        Ok(*self.pause.insert(SignedDuration::from_secs(seconds)))
    }
}

/// The last scans, oldest first. `None` if the login may not see them.
fn scans(server: &mut Server) -> Result<Option<Vec<Scan>>> {
    let scans = server.query(
        "SELECT start_time, end_time, ISNULL(tran_count, 0), ISNULL(error_count, 0)
         FROM sys.dm_cdc_log_scan_sessions WHERE session_id > 0 ORDER BY session_id",
    );
    match scans {
        Err(error) if error.kind() == ErrorKind::Denied => Ok(None),
        scans => scans.map(Some),
    }
}
