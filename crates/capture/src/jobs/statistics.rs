//! What `sys.dm_cdc_log_scan_sessions` and `sys.dm_cdc_errors` show.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use jiff::Timestamp;
use rowtide_db::state::binding::{self, Standing};
use rowtide_db::{Connection, Error, Result, Value, params, record};
use rowtide_model::Lsn;

use crate::storage::own;

const KEPT_SESSIONS: usize = 32;

/// Scans can be a millisecond apart, and storing the figures of each would cost as much as the scan.
const STORE_EVERY: Duration = Duration::from_millis(250);

/// What one or more scans stored.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Totals {
    pub transactions: i64,
    /// Rows inserted, updated or deleted.
    pub changes: i64,
}

/// What one scan read.
#[derive(Debug, Default)]
pub(crate) struct ScanCounts {
    pub stored: Totals,
    pub log_records: i64,
    pub schema_changes: i64,
    first_lsn: Lsn,
    last_commit: Option<(Lsn, Timestamp)>,
}

impl ScanCounts {
    /// Counts a transaction that had change rows.
    pub fn add_transaction(&mut self, lsn: Lsn, time: Timestamp, changes: u64) {
        if self.last_commit.replace((lsn, time)).is_none() {
            self.first_lsn = lsn;
        }
        self.stored.transactions += 1;
        self.stored.changes += changes as i64;
    }
}

record! {
    /// One scan, a run of empty scans, or a failure. Session 0 is the sum of all since the server started.
    #[derive(Clone, Debug, Default)]
    pub struct Session {
        pub id: i64,
        pub start_time: Timestamp,
        pub end_time: Timestamp,
        pub duration_us: i64,
        /// From the last commit that it read to its own.
        pub latency_us: i64,
        pub first_lsn: Lsn,
        pub last_lsn: Lsn,
        pub last_commit_time: Option<Timestamp>,
        pub tran_count: i64,
        pub log_record_count: i64,
        pub schema_change_count: i64,
        pub command_count: i64,
        pub empty_scan_count: i64,
        pub error_count: i64,
    }
}

record! {
    #[derive(Clone, Debug)]
    pub struct ScanError {
        pub session_id: i64,
        pub time: Timestamp,
        pub message: String,
    }
}

/// Session 0 and the newest sessions, oldest first. A standby has none.
pub fn sessions(db: &mut Connection) -> Result<Vec<Session>> {
    if binding::standing(db)? == Standing::Standby {
        return Ok(Vec::new());
    }
    db.query("SELECT * FROM rowtide.scan_sessions ORDER BY session_id", &[])
}

/// The errors of those sessions, oldest first.
pub fn scan_errors(db: &mut Connection) -> Result<Vec<ScanError>> {
    if binding::standing(db)? == Standing::Standby {
        return Ok(Vec::new());
    }
    db.query("SELECT * FROM rowtide.scan_errors ORDER BY session_id", &[])
}

impl Session {
    fn values(&self) -> [Value; 14] {
        params![
            self.id,
            self.start_time,
            self.end_time,
            self.duration_us,
            self.latency_us,
            self.first_lsn,
            self.last_lsn,
            self.last_commit_time,
            self.tran_count,
            self.log_record_count,
            self.schema_change_count,
            self.command_count,
            self.empty_scan_count,
            self.error_count,
        ]
        .clone()
    }

    fn absorb(&mut self, scan: &Session) {
        self.end_time = scan.end_time;
        self.duration_us += scan.duration_us;
        self.tran_count += scan.tran_count;
        self.log_record_count += scan.log_record_count;
        self.schema_change_count += scan.schema_change_count;
        self.command_count += scan.command_count;
        self.empty_scan_count += scan.empty_scan_count;
        self.error_count += scan.error_count;
        if scan.tran_count > 0 {
            (self.first_lsn, self.last_lsn, self.last_commit_time) =
                (scan.first_lsn, scan.last_lsn, scan.last_commit_time);
            self.latency_us = scan.latency_us;
        }
    }
}

/// Stores session 0, the aggregate, if it is missing.
pub(crate) fn plant_aggregate(db: &mut Connection) -> Result<()> {
    Statistics::load(db)?.store(db)
}

pub(crate) struct Statistics {
    aggregate: Session,
    /// The newest sessions; the last `unstored` of them differ from what is stored.
    recent: VecDeque<Session>,
    unstored: usize,
    stored_at: Option<Instant>,
    has_news: bool,
    /// The database's clock, less ours.
    clock_offset: jiff::SignedDuration,
    pub totals: Totals,
}

impl Statistics {
    pub fn load(db: &mut Connection) -> Result<Statistics> {
        let mut recent: VecDeque<Session> = sessions(db)?.into();
        let now = db.now()?;
        let aggregate = recent.pop_front_if(|first| first.id == 0);
        Ok(Statistics {
            aggregate: aggregate.unwrap_or(Session { start_time: now, end_time: now, ..Session::default() }),
            recent,
            unstored: 0,
            stored_at: None,
            has_news: false,
            clock_offset: now.duration_since(Timestamp::now()),
            totals: Totals::default(),
        })
    }

    /// Notes a scan that began at `start` and has just been committed.
    pub fn add_scan(&mut self, start: Instant, counts: &ScanCounts) {
        self.totals.transactions += counts.stored.transactions;
        self.totals.changes += counts.stored.changes;
        if counts.last_commit.is_none() && counts.schema_changes == 0 {
            return;
        }
        // Monitoring queries divide by the total duration, so the first one is stored at once.
        self.stored_at = self.stored_at.filter(|_| self.aggregate.duration_us > 0);
        let (end_time, duration) = (self.now(), start.elapsed());
        let (last_lsn, last_commit_time) = counts.last_commit.unzip();
        self.push(Session {
            start_time: end_time - duration,
            end_time,
            duration_us: duration.as_micros() as i64,
            latency_us: last_commit_time
                .map_or(0, |time| end_time.duration_since(time).as_micros().max(0) as i64),
            first_lsn: counts.first_lsn,
            last_lsn: last_lsn.unwrap_or_default(),
            last_commit_time,
            tran_count: counts.stored.transactions,
            log_record_count: counts.log_records,
            schema_change_count: counts.schema_changes,
            command_count: counts.stored.changes,
            ..Session::default()
        });
    }

    /// Empty scans in a row share one session.
    pub fn add_empty_scan(&mut self) {
        let scan = Session {
            start_time: self.now(),
            end_time: self.now(),
            empty_scan_count: 1,
            ..Session::default()
        };
        match self.recent.back_mut().filter(|last| last.empty_scan_count > 0) {
            None => self.push(scan),
            Some(last) => {
                last.absorb(&scan);
                self.aggregate.absorb(&scan);
                self.unstored = self.unstored.max(1);
            }
        }
    }

    /// Stores and logs a failure that the job goes on after, unless the last session ended in the same.
    pub fn add_error(&mut self, db: &mut Connection, error: &Error) -> Result<()> {
        self.store_error(db, error, |message| tracing::error!("{message}"))
    }

    /// The same for one that ends the job, and that its caller reports.
    pub fn add_last_error(&mut self, db: &mut Connection, error: &Error) -> Result<()> {
        self.store_error(db, error, |_| {})
    }

    fn store_error(&mut self, db: &mut Connection, error: &Error, log: fn(&str)) -> Result<()> {
        let message: String = error.on_one_line().chars().take(1024).collect();
        let last = "SELECT message FROM rowtide.scan_errors WHERE session_id = $1";
        if db.query_opt(last, params![self.last_id()])?.as_ref() == Some(&message) {
            return Ok(());
        }
        log(&message);
        self.push(Session {
            start_time: self.now(),
            end_time: self.now(),
            error_count: 1,
            ..Session::default()
        });
        let row = params![self.last_id(), self.now(), message];
        db.execute("INSERT INTO rowtide.scan_errors VALUES ($1, $2, $3) ON CONFLICT DO NOTHING", row)?;
        self.store(db)
    }

    /// Whether it is time to store. With only empty scans to tell of, that is once in `idle_pause`.
    pub fn is_due(&self, idle_pause: Duration) -> bool {
        let pause = if self.has_news { STORE_EVERY } else { idle_pause };
        self.unstored > 0 && self.stored_at.is_none_or(|stored| stored.elapsed() >= pause)
    }

    pub fn store(&mut self, db: &mut Connection) -> Result<()> {
        let sessions: Vec<_> =
            self.recent.iter().rev().take(self.unstored).chain([&self.aggregate]).collect();
        let values: Vec<_> = sessions.iter().flat_map(|session| session.values()).collect();
        let places: Vec<_> = (1..=values.len()).map(|number| format!("${number}")).collect();
        let rows: Vec<_> =
            places.chunks(values.len() / sessions.len()).map(|row| format!("({})", row.join(", "))).collect();
        let insert =
            format!("INSERT INTO {} VALUES {}", own(db.engine(), "rowtide.scan_sessions"), rows.join(", "));
        let (oldest, first_new) =
            (self.last_id() - KEPT_SESSIONS as i64, self.last_id() - self.unstored as i64);
        db.transaction(|db| {
            db.execute("DELETE FROM rowtide.scan_sessions WHERE session_id = 0 OR session_id <= $1 OR session_id > $2", params![oldest, first_new])?;
            db.execute("DELETE FROM rowtide.scan_errors WHERE session_id <= $1", params![oldest])?;
            db.execute(&insert, &values)
        })?;
        (self.unstored, self.has_news, self.stored_at) = (0, false, Some(Instant::now()));
        Ok(())
    }

    fn push(&mut self, mut session: Session) {
        session.id = self.last_id() + 1;
        self.aggregate.absorb(&session);
        self.recent.push_back(session);
        self.recent.drain(..self.recent.len().saturating_sub(KEPT_SESSIONS));
        self.unstored = (self.unstored + 1).min(KEPT_SESSIONS);
        self.has_news = true;
    }

    fn last_id(&self) -> i64 {
        self.recent.back().map_or(0, |session| session.id)
    }

    fn now(&self) -> Timestamp {
        Timestamp::now() + self.clock_offset
    }
}
