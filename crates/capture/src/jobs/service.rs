//! Running both jobs for as long as a process lives.

use std::time::Duration;

use rowtide_db::state::{binding, may_administer};
use rowtide_db::{BackgroundThread, Connection, ErrorKind, Location, Result, Retries, Stop};

use super::settings::{self, JobKind};
use super::{capture, cleanup};
use crate::storage::{self, state};

/// How often a process that is not working looks whether it should be.
const LOOK_EVERY: Duration = Duration::from_millis(200);

/// Runs the capture and cleanup jobs, whenever they are due and their lease is free, until `stop`.
/// It waits out a server that is down and a database in which nothing is captured yet, and returns
/// an error only where a person must act.
pub fn run(location: &Location, stop: &Stop) -> Result<()> {
    let cleanup_stop = Stop::default();
    std::thread::scope(|scope| {
        scope.spawn(|| {
            // What ends this job also ends the other, which reports it.
            let _ = keep_running(location, JobKind::Cleanup, &cleanup_stop);
        });
        let outcome = keep_running(location, JobKind::Capture, stop);
        cleanup_stop.request();
        outcome
    })
}

/// [`run`] on a thread of its own, for a process whose main work is something else. It does nothing
/// where the role or the database does not allow the jobs.
pub fn in_background(location: Location) -> BackgroundThread {
    BackgroundThread::spawn(move |stop| {
        while let Err(error) = run(&location, stop) {
            tracing::debug!("the jobs of {location} do not run here: {}", error.cause());
            stop.sleep(Duration::from_secs(10));
        }
    })
}

fn keep_running(location: &Location, kind: JobKind, stop: &Stop) -> Result<()> {
    let mut retries = Retries::default();
    while !stop.is_requested() {
        let Err(error) = location.connect().and_then(|mut db| watch(&mut db, kind, stop)) else { break };
        match error.kind() {
            ErrorKind::Interrupted => {}
            ErrorKind::Invalid | ErrorKind::Denied | ErrorKind::Passive => return Err(error),
            _ => retries.pause(format_args!("the {} job", kind.name()), &error, stop),
        }
    }
    Ok(())
}

fn watch(db: &mut Connection, kind: JobKind, stop: &Stop) -> Result<()> {
    while !stop.is_requested() {
        if is_due(db, kind)? {
            match kind {
                JobKind::Capture => capture::run_if_free(db, stop)?,
                JobKind::Cleanup => clean_up_original(db, stop)?,
            }
        }
        stop.sleep(if kind == JobKind::Capture { LOOK_EVERY } else { 5 * LOOK_EVERY });
    }
    Ok(())
}

/// The cleanup job's share of [`run`], for a process that is about to end.
pub fn clean_up_if_due(db: &mut Connection, stop: &Stop) -> Result<()> {
    if is_due(db, JobKind::Cleanup)? { clean_up_original(db, stop) } else { Ok(()) }
}

fn clean_up_original(db: &mut Connection, stop: &Stop) -> Result<()> {
    match binding::standing(db)? {
        binding::Standing::Original => cleanup::run_if_free(db, stop).map(drop),
        _ => Ok(()),
    }
}

fn is_due(db: &mut Connection, kind: JobKind) -> Result<bool> {
    if !storage::is_installed(db)? || !state::load(db)?.is_logging {
        return Ok(false);
    }
    // Running it is what explains why it may not run.
    if !may_administer(db)? {
        return Ok(kind == JobKind::Capture);
    }
    let (job, now) = (settings::load(db, kind)?, db.now()?);
    Ok(job.follows_log() || job.next_run()?.is_some_and(|due| due <= now))
}
