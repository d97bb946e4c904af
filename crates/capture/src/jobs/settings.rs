//! What each job is set to do, and when.

use std::ops::RangeInclusive;

use jiff::{SignedDuration, Timestamp};
use rowtide_db::state::require_administrator;
use rowtide_db::{Connection, Error, Result, Schedule, params, record};
pub use rowtide_model::JobChange;
use serde::Serialize;

use crate::storage::{require_installed, state};

/// With no schedule, cleanup runs this often, so that each run is small.
const CLEANUP_EVERY: SignedDuration = SignedDuration::from_secs(60);

/// A hundred years, as in SQL Server.
pub const MOST_MINUTES: i64 = 52_594_800;

/// The greatest `pollinginterval`: a day.
pub const LONGEST_PAUSE: i64 = 86_400;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum JobKind {
    Capture,
    Cleanup,
}

impl JobKind {
    pub fn name(self) -> &'static str {
        ["capture", "cleanup"][self as usize]
    }
}

record! {
    /// A job's settings. Those of the other kind of job are zero.
    #[derive(Clone, Debug, PartialEq, Serialize)]
    pub struct Job {
        pub job_type: String,
        pub job_id: String,
        pub is_started: bool,
        /// The most transactions in one scan.
        pub maxtrans: u32,
        /// The most scans in one round.
        pub maxscans: u32,
        /// Whether rounds repeat.
        pub continuous: bool,
        /// Seconds between rounds. With 0 the job follows the log.
        pub pollinginterval: i64,
        /// Minutes for which changes are kept.
        pub retention: i64,
        /// The most rows that one statement deletes.
        pub threshold: i64,
        /// Minutes for which changes are kept at most, for a consumer that has not read them.
        pub consumer_limit: i64,
        pub schedule: Option<String>,
        pub last_run: Option<Timestamp>,
        /// See [`drop_job`].
        #[serde(skip)]
        pub is_dropped: bool,
    }
}

impl Job {
    /// Whether the job reads the log without pause.
    pub fn follows_log(&self) -> bool {
        self.runs_unprompted() && self.pollinginterval == 0
    }

    /// Whether the capture job keeps running by itself, with no schedule to wait for.
    pub fn runs_unprompted(&self) -> bool {
        self.is_started && self.continuous && self.schedule.is_none()
    }

    /// When the job should next run. `None` until someone starts it.
    pub fn next_run(&self) -> Result<Option<Timestamp>> {
        let pause = match (&self.schedule, self.last_run) {
            _ if !self.is_started => return Ok(None),
            (Some(schedule), last) => {
                return Ok(schedule.parse::<Schedule>()?.next_after(last.unwrap_or_default()));
            }
            (None, None) => return Ok(Some(Timestamp::UNIX_EPOCH)),
            _ if self.job_type == JobKind::Cleanup.name() => CLEANUP_EVERY,
            _ if self.continuous => SignedDuration::from_secs(self.pollinginterval),
            _ => return Ok(None),
        };
        Ok(self.last_run.map(|last| last + pause))
    }
}

pub(crate) fn create(db: &mut Connection) -> Result<()> {
    [JobKind::Capture, JobKind::Cleanup].into_iter().try_for_each(|kind| store_defaults(db, kind, false))
}

fn store_defaults(db: &mut Connection, kind: JobKind, is_dropped: bool) -> Result<()> {
    let insert = match kind {
        JobKind::Capture => {
            "INSERT INTO rowtide.jobs VALUES ('capture', $1, NOT $2, 500, 10, 1 = 1, 0, 0, 0, 0, NULL, NULL, $2)"
        }
        JobKind::Cleanup => {
            "INSERT INTO rowtide.jobs VALUES ('cleanup', $1, NOT $2, 0, 0, 1 = 0, 0, 4320, 5000, 20160, NULL, NULL, $2)"
        }
    };
    let id = rowtide_db::random::uuid().to_string().to_lowercase();
    db.execute(insert, params![id, is_dropped]).map(drop)
}

/// Stops a job, forgets its settings and takes it off `cdc.cdc_jobs`, until it is started or changed,
/// or capture starts anew.
pub fn drop_job(db: &mut Connection, kind: JobKind) -> Result<()> {
    require_installed(db)?;
    require_administrator(db)?;
    db.transaction(|db| {
        state::next_generation(db)?;
        db.execute("DELETE FROM rowtide.jobs WHERE job_type = $1", params![kind.name()])?;
        store_defaults(db, kind, true)
    })
}

pub(crate) fn restore_dropped(db: &mut Connection) -> Result<()> {
    db.batch("UPDATE rowtide.jobs SET is_started = is_dropped, is_dropped = NOT is_dropped WHERE is_dropped")
}

pub fn job(db: &mut Connection, kind: JobKind) -> Result<Job> {
    require_installed(db)?;
    load(db, kind).or_else(|error| {
        require_administrator(db).map_err(|denied| {
            denied.fix("connect as that role; to only look, GRANT pg_monitor TO this one")
        })?;
        Err(error)
    })
}

pub(super) fn load(db: &mut Connection, kind: JobKind) -> Result<Job> {
    db.query_one("SELECT * FROM rowtide.jobs WHERE job_type = $1", params![kind.name()])
}

pub(super) fn note_run(db: &mut Connection, kind: JobKind) -> Result<()> {
    let now = db.now()?;
    db.execute("UPDATE rowtide.jobs SET last_run = $2 WHERE job_type = $1", params![kind.name(), now])
        .map(drop)
}

/// Changes a job. No scan by the old settings commits after this returns.
pub fn change_job(db: &mut Connection, kind: JobKind, change: &JobChange) -> Result<Job> {
    update(db, kind, |db, job| {
        let setting = |name: &str, owner: JobKind, given: Option<i64>, range: RangeInclusive<i64>| match given
        {
            Some(_) if owner != kind => {
                Err(Error::invalid(format!("{name} is no setting of the {} job", kind.name()))
                    .fix(format!("set it on the {} job", owner.name())))
            }
            Some(value) if !range.contains(&value) => Err(Error::invalid(format!(
                "{name} cannot be {value}"
            ))
            .fix(format!("choose {} to {}", range.start(), range.end()))),
            _ => Ok(given),
        };
        let count = 1..=i32::MAX.into();
        job.maxtrans = setting("maxtrans", JobKind::Capture, change.maxtrans, count.clone())?
            .map_or(job.maxtrans, |n| n as u32);
        job.maxscans =
            setting("maxscans", JobKind::Capture, change.maxscans, count)?.map_or(job.maxscans, |n| n as u32);
        job.retention = setting("retention", JobKind::Cleanup, change.retention, 1..=MOST_MINUTES)?
            .unwrap_or(job.retention);
        job.threshold =
            setting("threshold", JobKind::Cleanup, change.threshold, 1..=i64::MAX)?.unwrap_or(job.threshold);
        job.consumer_limit =
            setting("consumer-limit", JobKind::Cleanup, change.consumer_limit, 0..=MOST_MINUTES)?
                .unwrap_or(job.consumer_limit);
        setting("continuous", JobKind::Capture, change.continuous.map(i64::from), 0..=1)?;
        let interval =
            setting("pollinginterval", JobKind::Capture, change.pollinginterval, 0..=LONGEST_PAUSE)?;
        let pauses = interval.is_some_and(|seconds| seconds > 0);
        if pauses && change.continuous == Some(false) {
            return Err(Error::invalid("a job that is not continuous has no pollinginterval")
                .fix("leave one of the two out"));
        }
        job.continuous = change.continuous.unwrap_or(job.continuous || pauses);
        job.pollinginterval = if job.continuous { interval.unwrap_or(job.pollinginterval) } else { 0 };
        if let Some(schedule) = &change.schedule {
            let now = db.now()?;
            if let Some(text) = schedule
                && text.parse::<Schedule>()?.next_after(now).is_none()
            {
                return Err(Error::invalid(format!("the schedule '{text}' is never due"))
                    .fix("choose a day that exists, or stop the job"));
            }
            (job.schedule, job.last_run) = (schedule.clone(), Some(now));
        }
        Ok(())
    })
}

/// Lets a job run. One that is not continuous and has no schedule then runs once.
pub fn start_job(db: &mut Connection, kind: JobKind) -> Result<Job> {
    update(db, kind, |_, job| {
        if job.schedule.is_none() && !job.runs_unprompted() {
            job.last_run = None;
        }
        job.is_started = true;
        Ok(())
    })
}

/// Keeps a job from running. A stopped capture job loses nothing, but the log grows.
pub fn stop_job(db: &mut Connection, kind: JobKind) -> Result<Job> {
    update(db, kind, |_, job| {
        job.is_started = false;
        Ok(())
    })
}

fn update(
    db: &mut Connection,
    kind: JobKind,
    change: impl FnOnce(&mut Connection, &mut Job) -> Result<()>,
) -> Result<Job> {
    require_installed(db)?;
    require_administrator(db)?;
    db.transaction(|db| {
        state::next_generation(db)?;
        let mut job = load(db, kind)?;
        change(db, &mut job)?;
        db.execute(
            "UPDATE rowtide.jobs SET is_started = $2, maxtrans = $3, maxscans = $4, continuous = $5, pollinginterval = $6,
                 retention = $7, threshold = $8, consumer_limit = $9, schedule = $10, last_run = $11,
                 is_dropped = (1 = 0) WHERE job_type = $1",
            params![
                kind.name(), job.is_started, job.maxtrans, job.maxscans, job.continuous, job.pollinginterval,
                job.retention, job.threshold, job.consumer_limit, job.schedule.clone(), job.last_run,
            ],
        )?;
        Ok(job)
    })
}
