//! Whether changes flow, at a glance.

use jiff::Timestamp;
use rowtide_db::state::{Lease, binding};
use rowtide_db::{Connection, Engine, Result, params};
use rowtide_model::Lsn;
use serde::Serialize;

use crate::configure::patterns;
use crate::jobs::{self, Job, JobKind, LEASE};
use crate::storage::{self, state};
use crate::{Gap, gaps, instances, postgres, read, source};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum CaptureState {
    /// A process is capturing.
    Running,
    /// The job is between rounds, or waits for its schedule.
    Waiting,
    /// The job should be running, and no process runs it, its scans fail or it waits for a lock.
    Stalled,
    /// Someone stopped the job.
    Stopped,
    /// The database is a copy or a standby.
    Passive,
}

#[derive(Clone, Debug, Serialize)]
pub struct Status {
    pub state: CaptureState,
    pub max_lsn: Lsn,
    pub max_lsn_time: Option<Timestamp>,
    /// PostgreSQL: the WAL that capture has not read.
    pub unread_wal_bytes: Option<i64>,
    /// PostgreSQL: the WAL that the slot keeps on disk.
    pub retained_wal_bytes: Option<i64>,
    /// SQLite: the log entries that capture has not read.
    pub unread_log_entries: Option<i64>,
    /// From the last captured commit to the end of its scan.
    pub latency_ms: Option<i64>,
    /// Captured so far. These start again at 0 after a crash of PostgreSQL.
    pub changes: i64,
    pub transactions: i64,
    /// What needs attention, each with its fix.
    pub problems: Vec<String>,
    pub instances: Vec<InstanceStatus>,
    pub patterns: Vec<String>,
    pub capture_job: Job,
    pub cleanup_job: Job,
}

#[derive(Clone, Debug, Serialize)]
pub struct InstanceStatus {
    pub name: String,
    pub table: String,
    pub is_attached: bool,
    pub min_lsn: Lsn,
    pub key: Vec<String>,
    pub columns: Vec<String>,
    pub gaps: Vec<Gap>,
}

/// `None` if nothing is captured. It runs no job.
pub fn status(db: &mut Connection) -> Result<Option<Status>> {
    if !storage::is_installed(db)? || !state::load(db)?.is_logging {
        return Ok(None);
    }
    let engine = db.engine();
    let (max_lsn, backlog) = (read::max_lsn(db)?, source::of(db).backlog(db)?);
    let (capture_job, mut problems) = (jobs::job(db, JobKind::Capture)?, Vec::new());
    let totals = jobs::sessions(db)?.into_iter().find(|session| session.id == 0).unwrap_or_default();
    let mut status = Status {
        state: capture_state(db, &capture_job, &mut problems)?,
        max_lsn,
        max_lsn_time: read::map_lsn_to_time(db, max_lsn)?,
        unread_wal_bytes: backlog.filter(|_| engine == Engine::Postgres),
        retained_wal_bytes: None,
        unread_log_entries: backlog.filter(|_| engine == Engine::Sqlite),
        latency_ms: (totals.tran_count > 0).then_some((totals.latency_us + 999) / 1000),
        changes: totals.command_count,
        transactions: totals.tran_count,
        problems,
        instances: instance_statuses(db)?,
        patterns: patterns::load(db)?.into_iter().map(|rule| rule.tables.text).collect(),
        capture_job,
        cleanup_job: jobs::job(db, JobKind::Cleanup)?,
    };
    if engine == Engine::Postgres && status.state != CaptureState::Passive {
        let position = state::load(db)?.position;
        status.retained_wal_bytes = postgres::slot::find(db)?.and_then(|slot| slot.retained_bytes);
        let lost = postgres::slot::loss(db, position)?;
        status
            .problems
            .extend(lost.map(|cause| format!("{cause}; the next capture will record a gap and start over")));
    }
    let open_gaps =
        status.instances.iter().flat_map(|instance| instance.gaps.iter().map(move |gap| (instance, gap)));
    for (instance, gap) in open_gaps.filter(|(_, gap)| gap.until_lsn.is_none()) {
        status.problems.push(format!("{} is not captured at present: {}", instance.table, gap.cause));
    }
    Ok(Some(status))
}

fn capture_state(db: &mut Connection, job: &Job, problems: &mut Vec<String>) -> Result<CaptureState> {
    if let Err(passive) = binding::require_original(db) {
        problems.push(passive.on_one_line());
        return Ok(CaptureState::Passive);
    }
    if db.engine() == Engine::Postgres && postgres::slot::is_base_backup(db)? {
        problems.push("this database is a restored base backup; fix: run `rowtide adopt`".into());
        return Ok(CaptureState::Passive);
    }
    let errors: Vec<(String, bool)> = db.query(
        "SELECT message, session_id = (SELECT max(session_id) FROM rowtide.scan_sessions)
         FROM rowtide.scan_errors ORDER BY session_id DESC LIMIT 1",
        &[],
    )?;
    let is_failing = errors.iter().any(|(_, is_newest)| *is_newest);
    problems.extend(errors.into_iter().map(|(message, _)| format!("recent error: {message}")));
    let blocker = Lease::blocker(db, LEASE)?;
    problems.extend(blocker.iter().map(|blocker| {
        format!("capture waits for a lock that {blocker} holds; fix: end that session's transaction")
    }));
    let late = db.now()? - jiff::SignedDuration::from_secs(5);
    Ok(match job.next_run()? {
        _ if !job.is_started => CaptureState::Stopped,
        _ if is_failing || blocker.is_some() => CaptureState::Stalled,
        _ if Lease::is_held(db, LEASE)? => CaptureState::Running,
        due if job.follows_log() || due.is_some_and(|due| due < late) => {
            problems.push("no process is capturing, so the log grows; fix: run `rowtide capture`".into());
            CaptureState::Stalled
        }
        _ => CaptureState::Waiting,
    })
}

fn instance_statuses(db: &mut Connection) -> Result<Vec<InstanceStatus>> {
    let all_gaps = gaps(db)?;
    let status = |instance: crate::Instance| InstanceStatus {
        table: instance.source.to_string(),
        is_attached: instance.is_attached,
        min_lsn: instance.start_lsn,
        key: instance.key().iter().map(|column| column.name.clone()).collect(),
        columns: instance.columns.iter().map(|column| column.name.clone()).collect(),
        gaps: all_gaps.iter().filter(|gap| gap.instance_id == instance.id).cloned().collect(),
        name: instance.name,
    };
    Ok(instances(db)?.into_iter().map(status).collect())
}

/// What has been undone on captured tables, such as a dropped trigger, and capture has yet to mend.
pub fn faults(db: &mut Connection) -> Result<Vec<String>> {
    let (source, mut faults) = (source::of(db), Vec::new());
    for instance in instances(db)?.iter().filter(|instance| instance.is_attached) {
        faults.extend(source.fault(db, instance)?.map(|fault| format!("{}: {fault}", instance.source)));
    }
    Ok(faults)
}

/// Fails, with the fix, if no table of this database could be enabled by this role.
pub fn check_database(db: &mut Connection) -> Result<()> {
    source::of(db).check_database(db)
}

/// The most transactions that committed within one minute, of the last hour that was captured.
pub fn peak_transactions_a_minute(db: &mut Connection) -> Result<i64> {
    let newest = read::max_lsn(db)?;
    let Some(end) = read::map_lsn_to_time(db, newest)? else { return Ok(0) };
    let in_minute = "SELECT count(*) FROM rowtide.transactions WHERE end_time > $1 AND end_time <= $2";
    let ago = |minutes| end - jiff::SignedDuration::from_mins(minutes);
    (0..60).try_fold(0, |peak, minute| {
        Ok(db.query_one::<i64>(in_minute, params![ago(minute + 1), ago(minute)])?.max(peak))
    })
}
