//! The Agent's capture and cleanup jobs.

use std::time::Duration;

use rowtide_db::{Error, ErrorKind, FromValue, Result};
use rowtide_model::JobChange;
use serde::Serialize;

use super::configure::as_owner;
use crate::{Server, sql};

/// A job that has been told to stop still counts as running for a moment.
const STARTS: u32 = 5;
const BETWEEN_STARTS: Duration = Duration::from_millis(600);

/// From this share of the ceiling on, a burst is enough to make capture fall behind.
const NEAR_CEILING: f64 = 0.7;
/// The advised ceiling, as a multiple of the load.
const HEADROOM: f64 = 3.0;

/// A job's settings. Those of the other kind of job are zero.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Job {
    pub job_type: String,
    pub maxtrans: i64,
    pub maxscans: i64,
    pub continuous: bool,
    /// Seconds.
    pub pollinginterval: i64,
    /// Minutes.
    pub retention: i64,
    pub threshold: i64,
}

impl Job {
    /// The most transactions a second that capture takes, if it pauses between its rounds.
    pub fn ceiling(&self) -> Option<f64> {
        let per_round = self.maxtrans as f64 * self.maxscans as f64;
        (self.continuous && self.pollinginterval > 0).then(|| per_round / self.pollinginterval as f64)
    }

    /// The T-SQL that lifts the ceiling well above this load, if the load is near it.
    pub fn advice(&self, load: f64) -> Option<String> {
        self.ceiling().filter(|ceiling| load >= NEAR_CEILING * ceiling)?;
        let hundreds = (HEADROOM * load / self.maxscans as f64 / 100.0).ceil() as i64;
        let maxtrans = Some(self.maxtrans.max(100 * hundreds));
        let change = JobChange { maxtrans, pollinginterval: Some(1), ..JobChange::default() };
        Some(format!(
            "{}; EXEC sys.sp_cdc_stop_job N'capture'; WAITFOR DELAY '00:00:05'; EXEC sys.sp_cdc_start_job N'capture';",
            changing("capture", &change)
        ))
    }
}

fn changing(job_type: &str, change: &JobChange) -> String {
    let number = |value: Option<i64>| value.map(|value| value.to_string());
    sql::call(
        "sp_cdc_change_job",
        &[
            ("job_type", Some(sql::text(job_type))),
            ("maxtrans", number(change.maxtrans)),
            ("maxscans", number(change.maxscans)),
            ("continuous", number(change.continuous.map(i64::from))),
            ("pollinginterval", number(change.pollinginterval)),
            ("retention", number(change.retention)),
            ("threshold", number(change.threshold)),
        ],
    )
}

/// There is no capture job beside transactional replication, whose log reader does its work.
pub fn list(server: &mut Server) -> Result<Vec<Job>> {
    let mut jobs = Vec::new();
    for mut record in server.records("EXEC sys.sp_cdc_help_jobs").map_err(as_owner)? {
        let job_type = String::from_value(record.remove("job_type").unwrap_or_default())?;
        let continuous =
            Option::from_value(record.remove("continuous").unwrap_or_default())?.unwrap_or(false);
        let mut number =
            |name| Option::from_value(record.remove(name).unwrap_or_default()).map(|it| it.unwrap_or(0));
        jobs.push(Job {
            job_type,
            continuous,
            maxtrans: number("maxtrans")?,
            maxscans: number("maxscans")?,
            pollinginterval: number("pollinginterval")?,
            retention: number("retention")?,
            threshold: number("threshold")?,
        });
    }
    Ok(jobs)
}

/// `None` if there is no such job, or the login may not know of it.
pub fn find(server: &mut Server, job_type: &str) -> Result<Option<Job>> {
    match list(server) {
        Err(error) if error.kind() == ErrorKind::Denied => Ok(None),
        jobs => Ok(jobs?.into_iter().find(|job| job.job_type == job_type)),
    }
}

/// A running job goes on with its old settings until it is stopped and started.
pub fn change(server: &mut Server, job_type: &str, change: &JobChange) -> Result<()> {
    if change.consumer_limit.is_some() || change.schedule.is_some() {
        return Err(Error::invalid("SQL Server's jobs have no --consumer-limit or --schedule")
            .fix("give a longer --retention, or schedule the job in SQL Server Agent"));
    }
    server.batch(&changing(job_type, change)).map_err(as_owner)
}

/// Does nothing if the job runs.
pub fn start(server: &mut Server, job_type: &str) -> Result<()> {
    for _ in 1..STARTS {
        if request(server, "sp_cdc_start_job", job_type, "already")? {
            return Ok(());
        }
        std::thread::sleep(BETWEEN_STARTS);
    }
    request(server, "sp_cdc_start_job", job_type, "already running").map(drop)
}

/// Does nothing if the job does not run.
pub fn stop(server: &mut Server, job_type: &str) -> Result<()> {
    request(server, "sp_cdc_stop_job", job_type, "not currently running").map(drop)
}

/// False if the Agent refuses for the `harmless` cause. Only the text tells that from its being down.
fn request(server: &mut Server, procedure: &str, job_type: &str, harmless: &str) -> Result<bool> {
    let is_harmless = |error: &Error| error.cause().contains("refused") && error.cause().contains(harmless);
    match server.batch(&sql::call(procedure, &[("job_type", Some(sql::text(job_type)))])) {
        Err(error) if is_harmless(&error) => Ok(false),
        outcome => outcome.map(|()| true).map_err(as_owner),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_advice_comes_near_the_ceiling_and_lifts_it() {
        let job = Job { maxtrans: 500, maxscans: 10, continuous: true, pollinginterval: 5, ..Job::default() };
        assert_eq!((job.ceiling(), job.advice(600.0)), (Some(1000.0), None));
        assert!(job.advice(900.0).unwrap().contains("@maxtrans = 500, @pollinginterval = 1;"));
        assert!(job.advice(4100.0).unwrap().contains("@maxtrans = 1300, @pollinginterval = 1;"));
        assert_eq!(Job { pollinginterval: 0, ..job }.advice(1e6), None);
    }
}
