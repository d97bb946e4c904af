//! Whether changes flow, and what to do if not.

use jiff::Timestamp;
use rowtide_db::Result;
use rowtide_model::Lsn;
use serde::Serialize;

use crate::cdc::jobs::{self, Job};
use crate::cdc::{self, Start, Watch};
use crate::{Server, tracking};

/// The load is that of this many seconds, up to the newest captured commit.
const LOAD_SECONDS: i64 = 60;

/// A part that is not in use is `None`.
#[derive(Clone, Debug, Serialize)]
pub struct Status {
    /// With no password.
    pub database: String,
    pub capture: Option<CaptureStatus>,
    pub tracking: Option<TrackingStatus>,
}

#[derive(Clone, Debug, Serialize)]
pub struct CaptureStatus {
    /// `running` or `stalled`.
    pub state: &'static str,
    /// `None` before the first scan.
    pub max_lsn: Option<Lsn>,
    pub max_lsn_time: Option<Timestamp>,
    /// Unknown to a login outside `db_owner`.
    pub capture_job: Option<Job>,
    pub cleanup_job: Option<Job>,
    /// Transactions a second: the most that the job takes, and what it has had to lately.
    pub ceiling: Option<f64>,
    pub load: f64,
    pub instances: Vec<InstanceStatus>,
    pub problems: Vec<String>,
}

#[derive(Clone, Debug, Serialize)]
pub struct InstanceStatus {
    pub table: String,
    pub name: String,
    pub key: Vec<String>,
    pub min_lsn: Option<Lsn>,
}

#[derive(Clone, Debug, Serialize)]
pub struct TrackingStatus {
    pub version: i64,
    #[serde(flatten)]
    pub settings: tracking::Settings,
    pub allows_snapshots: bool,
    pub tables: Vec<TrackedStatus>,
    pub problems: Vec<String>,
}

#[derive(Clone, Debug, Serialize)]
pub struct TrackedStatus {
    pub table: String,
    pub key: Vec<String>,
    pub tracks_columns: bool,
    pub min_valid_version: Option<i64>,
}

pub fn status(server: &mut Server) -> Result<Status> {
    Ok(Status { database: server.url().to_string(), capture: capture(server)?, tracking: tracking(server)? })
}

fn capture(server: &mut Server) -> Result<Option<CaptureStatus>> {
    let instances = cdc::instances(server, &|_| true)?;
    if instances.is_empty() {
        return Ok(None);
    }
    let (pulse, load) = (Watch::default().look(server)?, load(server)?);
    let capture_job = jobs::find(server, "capture")?;
    let stall = pulse
        .stall
        .as_ref()
        .map(|stall| format!("{stall}; fix: start the Agent, and run `rowtide job start`"));
    let blindness = "the login cannot see the job's scans, so it takes minutes to tell that capture has caught up \
        or stalled; fix: GRANT VIEW DATABASE STATE";
    let mut problems: Vec<_> =
        stall.into_iter().chain((!pulse.sees_scans).then(|| blindness.into())).collect();
    problems.extend(capture_job.as_ref().and_then(|job| {
        let (advice, ceiling) = (job.advice(load)?, job.ceiling()?);
        Some(format!("the load of {load:.1} transactions/s is near or past the job's ceiling of {ceiling:.1}; fix: {advice}"))
    }));
    problems.extend(
        instances.iter().filter(|instance| instance.start == Start::Denied).map(cdc::Instance::denial),
    );
    let brief = |instance: cdc::Instance| InstanceStatus {
        table: instance.table.to_string(),
        key: instance.key.iter().map(|&place| instance.columns[place].column.name.clone()).collect(),
        min_lsn: if let Start::At { min, .. } = instance.start { Some(min) } else { None },
        name: instance.name,
    };
    Ok(Some(CaptureStatus {
        state: if pulse.stall.is_some() { "stalled" } else { "running" },
        max_lsn: Some(pulse.max_lsn).filter(|lsn| *lsn != Lsn::ZERO),
        max_lsn_time: cdc::time_of(server, pulse.max_lsn)?,
        ceiling: capture_job.as_ref().and_then(Job::ceiling),
        capture_job,
        cleanup_job: jobs::find(server, "cleanup")?,
        load,
        instances: instances.into_iter().map(brief).collect(),
        problems,
    }))
}

/// It goes by commit times, so it is what the application wrote and not what the job managed.
fn load(server: &mut Server) -> Result<f64> {
    let transactions: i64 = server.query_one(&format!(
        "DECLARE @newest datetime = (SELECT TOP (1) tran_end_time FROM cdc.lsn_time_mapping ORDER BY start_lsn DESC);
         SELECT COUNT_BIG(*) FROM cdc.lsn_time_mapping
         WHERE tran_end_time > DATEADD(second, -{LOAD_SECONDS}, @newest) AND tran_id <> 0x00"
    ))?;
    Ok(transactions as f64 / LOAD_SECONDS as f64)
}

fn tracking(server: &mut Server) -> Result<Option<TrackingStatus>> {
    let Some(settings) = tracking::settings(server)? else { return Ok(None) };
    let (tables, allows_snapshots) = (tracking::tables(server, &|_| true)?, server.allows_snapshots());
    let denied =
        tables.iter().filter(|tracked| tracked.min_valid_version.is_none()).map(tracking::Tracked::denial);
    let no_snapshots = format!(
        "snapshot isolation is off, so a reader may see part of a transaction until its next read; fix: {}",
        tracking::ALLOW_SNAPSHOTS
    );
    let problems = denied.chain((!allows_snapshots).then_some(no_snapshots)).collect();
    let brief = |tracked: &tracking::Tracked| TrackedStatus {
        table: tracked.table.name.to_string(),
        key: tracked.table.primary_key().into(),
        tracks_columns: tracked.tracks_columns,
        min_valid_version: tracked.min_valid_version,
    };
    let (version, tables) = (tracking::current_version(server)?, tables.iter().map(brief).collect());
    Ok(Some(TrackingStatus { version, settings, allows_snapshots, tables, problems }))
}
