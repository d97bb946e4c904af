//! Running the capture job: rounds of scans, or following the log.

use std::time::{Duration, Instant};

use rowtide_db::state::{Lease, binding, may_administer, require_administrator};
use rowtide_db::{Connection, Engine, Error, ErrorKind, Result, Stop};
use rowtide_model::Lsn;

use super::settings::{self, Job, JobKind};
use super::statistics::{Statistics, Totals};
use super::turn::{Fallbacks, LEASE, Pulse, Turn};
use crate::source::{self, Log};
use crate::storage::{self, state};
use crate::{postgres, read};

/// An idle database gets an entry this often, so that the maximum LSN and cleanup's clock move on.
const ADVANCE_EVERY: jiff::SignedDuration = jiff::SignedDuration::from_mins(5);
const TICK: Duration = Duration::from_secs(1);

/// How [`catch_up`] ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CatchUp {
    /// All that had committed before the call is in the change tables.
    Current,
    /// The job is stopped, scheduled or not continuous.
    JobHeldBack,
    /// The role may not run the job, or the database is a standby.
    NotAllowed,
    /// The database is a copy that has not been adopted.
    Passive,
}

/// Makes the change tables current, if the job's settings and the role allow.
pub fn catch_up(db: &mut Connection, stop: &Stop) -> Result<CatchUp> {
    storage::require_installed(db)?;
    if !may_administer(db)? {
        return Ok(CatchUp::NotAllowed);
    }
    if !settings::load(db, JobKind::Capture)?.runs_unprompted() {
        return Ok(CatchUp::JobHeldBack);
    }
    match capture_once(db, stop) {
        Err(error) if error.kind() == ErrorKind::Passive => Ok(CatchUp::Passive),
        Err(error) if error.kind() == ErrorKind::Denied => Ok(CatchUp::NotAllowed),
        outcome => outcome.map(|_| CatchUp::Current),
    }
}

/// Captures up to the log's present end, also if the job is stopped. If another process is
/// capturing, waits for that one to get there, and returns `None`.
pub fn capture_once(db: &mut Connection, stop: &Stop) -> Result<Option<Totals>> {
    require_ready(db)?;
    let maxtrans = settings::load(db, JobKind::Capture)?.maxtrans;
    let mut goal: Option<Lsn> = None;
    loop {
        if let Some(totals) = with_lease(db, stop, |turn| round(turn, maxtrans, u32::MAX))? {
            return Ok(Some(totals));
        }
        let goal = match goal {
            Some(goal) => goal,
            None => *goal.insert(log_end(db)?),
        };
        for _ in 0..20 {
            if has_scanned(db, goal)? {
                return Ok(None);
            }
            if stop.is_requested() {
                return Err(state::interrupted());
            }
            db.wait(crate::SCANNED, Duration::from_millis(10))?;
        }
    }
}

/// The present moment, if a running job that follows the log captures all before it within half a second.
/// No transaction can see that happen.
pub fn confirm_current(db: &mut Connection) -> Result<Option<jiff::Timestamp>> {
    let is_followed = !db.is_in_transaction()
        && storage::is_installed(db)?
        && may_administer(db)?
        && settings::load(db, JobKind::Capture)?.follows_log()
        && Lease::is_held(db, LEASE)?;
    if !is_followed {
        return Ok(None);
    }
    let (now, goal) = (db.now()?, log_end(db)?);
    for _ in 0..100 {
        if has_scanned(db, goal)? {
            return Ok(Some(now));
        }
        std::thread::sleep(Duration::from_millis(5));
    }
    Ok(None)
}

/// Marks the log's present end, for [`has_scanned`].
pub fn log_end(db: &mut Connection) -> Result<Lsn> {
    source::of(db).request_scan(db)
}

/// Whether all that had committed at a [`log_end`] is in the change tables.
pub fn has_scanned(db: &mut Connection, log_end: Lsn) -> Result<bool> {
    Ok(state::load(db)?.position > log_end)
}

/// One round, as SQL Server's `sp_cdc_scan`: up to `maxscans` scans of up to `maxtrans` transactions.
/// Fails with [`ErrorKind::Busy`] while another process is capturing.
pub fn scan(db: &mut Connection, maxtrans: u32, maxscans: u32, stop: &Stop) -> Result<Totals> {
    require_ready(db)?;
    with_lease(db, stop, |turn| round(turn, maxtrans, maxscans))?.ok_or_else(|| {
        Error::new(ErrorKind::Busy, "another process is capturing this database")
            .fix("stop the job first: `rowtide job stop capture`")
    })
}

/// Runs the job for as long as it is due. Returns at once if another process has the lease.
pub(super) fn run_if_free(db: &mut Connection, stop: &Stop) -> Result<()> {
    require_ready(db)?;
    let work = |turn: &mut Turn| {
        // Read within the turn, so that a later change interrupts it.
        let job = settings::load(turn.db, JobKind::Capture)?;
        let now = turn.db.now()?;
        if job.follows_log() {
            return follow(turn, &job);
        }
        if job.next_run()?.is_some_and(|due| due <= now) {
            let drains = job.continuous && job.schedule.is_some();
            round(turn, job.maxtrans, if drains { u32::MAX } else { job.maxscans })?;
            settings::note_run(turn.db, JobKind::Capture)?;
        }
        Ok(())
    };
    with_lease(db, stop, work).map(drop)
}

fn require_ready(db: &mut Connection) -> Result<()> {
    storage::require_installed(db)?;
    require_administrator(db)?;
    if db.engine() == Engine::Postgres {
        postgres::slot::accept_failover(db)?;
    }
    binding::require_original(db)?;
    if state::load(db)?.is_logging { Ok(()) } else { Err(storage::nothing_captured()) }
}

/// Does `work` under the capture lease, again after each change of settings. `None` if the lease is taken.
fn with_lease(
    db: &mut Connection,
    stop: &Stop,
    mut work: impl FnMut(&mut Turn) -> Result<()>,
) -> Result<Option<Totals>> {
    let Some(mut lease) = Lease::try_acquire(db, LEASE)? else { return Ok(None) };
    let mut take_turns = |db: &mut Connection| {
        let (mut statistics, mut fallbacks) = (Statistics::load(db)?, Fallbacks::default());
        let outcome = loop {
            let generation = state::next_generation(db)?;
            if !state::load(db)?.is_logging {
                break Ok(());
            }
            let pulse = Pulse { lease: &mut lease, stop, generation };
            match work(&mut Turn { db, pulse, statistics: &mut statistics, fallbacks: &mut fallbacks }) {
                Err(error) if error.kind() == ErrorKind::Interrupted && !stop.is_requested() => {
                    lease.renew(db)?
                }
                outcome => break outcome,
            }
        };
        let stored = match &outcome {
            Err(error) if error.kind() != ErrorKind::Interrupted => store_failure(db, &mut statistics, error),
            _ => statistics.store(db),
        };
        outcome.and(stored).map(|()| Some(statistics.totals))
    };
    let outcome = take_turns(db);
    let released = lease.release(db);
    outcome.and_then(|totals| released.map(|()| totals))
}

fn store_failure(db: &mut Connection, statistics: &mut Statistics, error: &Error) -> Result<()> {
    match statistics.add_last_error(db, error) {
        // The driver does not outlive a COPY that the server refuses to start.
        Err(lost) if lost.kind() == ErrorKind::Unreachable && !error.is_transient() => {
            let db = &mut db.location().connect()?;
            Statistics::load(db)?.add_last_error(db, error)
        }
        stored => stored,
    }
}

/// Scans until the log's present end, or until `maxscans` scans have stored something.
fn round(turn: &mut Turn, maxtrans: u32, maxscans: u32) -> Result<()> {
    let mut log = source::of(turn.db).open_log(turn)?;
    let advance = is_time_to_advance(turn.db)?;
    log.mark_end(turn, advance)?;
    let mut scans = 0;
    while !log.is_at_mark() && scans < maxscans {
        scans += log.scan(turn, maxtrans, maxscans - scans)?.div_ceil(maxtrans);
        turn.pulse.beat(turn.db)?;
    }
    if scans < maxscans {
        turn.statistics.add_empty_scan();
    }
    log.close(turn.db)
}

fn follow(turn: &mut Turn, job: &Job) -> Result<()> {
    let mut log = source::of(turn.db).open_log(turn)?;
    log.mark_end(turn, false)?;
    tracing::info!("capturing {}", turn.db.location());
    // Idle figures are of little use, and on SQLite would keep writing to the application's file.
    let idle_pause = Duration::from_secs(turn.db.engine().pick(5, 60));
    let (mut ticked, mut was_idle) = (Instant::now(), true);
    loop {
        was_idle &= log.scan(turn, job.maxtrans, u32::MAX)? == 0;
        turn.pulse.beat(turn.db)?;
        if ticked.elapsed() >= TICK {
            if was_idle {
                turn.statistics.add_empty_scan();
            }
            tick(turn, log.as_mut())?;
            (ticked, was_idle) = (Instant::now(), true);
        }
        if turn.statistics.is_due(idle_pause) {
            turn.statistics.store(turn.db)?;
        }
    }
}

fn tick(turn: &mut Turn, log: &mut dyn Log) -> Result<()> {
    if state::load(turn.db)?.generation != turn.pulse.generation {
        return Err(state::interrupted());
    }
    if log.is_at_mark() && is_time_to_advance(turn.db)? { log.mark_end(turn, true) } else { log.tick(turn) }
}

fn is_time_to_advance(db: &mut Connection) -> Result<bool> {
    let (newest, now) = (read::stored_max_lsn(db)?, db.now()?);
    Ok(read::map_lsn_to_time(db, newest)?.is_none_or(|time| now.duration_since(time) >= ADVANCE_EVERY))
}
