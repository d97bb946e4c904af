//! The procedures of the capture and cleanup jobs.

use std::ops::RangeInclusive;
use std::time::{Duration, Instant};

use rowtide_capture as capture;
use rowtide_capture::jobs::{self, Job, JobChange, JobKind, LONGEST_PAUSE, MOST_MINUTES};
use rowtide_db::{Connection, Engine, ErrorKind, Stop};
use rowtide_model::tsql::SqlValue;

use super::{failure, named, require_control, require_enabled};
use crate::error::{Ends, Error, Result};
use crate::extension::{ProcedureCall, Rows};
use crate::system::catalog::server::in_each_database;
use crate::system::{Given, SystemProcedure, SystemView, row};
use crate::{Session, security};

pub const PROCEDURES: &[SystemProcedure] = &[
    SystemProcedure {
        name: "sp_cdc_add_job",
        parameters: "@job_type nvarchar(20), @start_job bit = 1, @maxtrans int = NULL, @maxscans int = NULL,
            @continuous bit = NULL, @pollinginterval bigint = NULL, @retention bigint = NULL, @threshold bigint = NULL",
        run: add_job,
    },
    SystemProcedure {
        name: "sp_cdc_change_job",
        parameters: "@job_type nvarchar(20) = 'capture', @maxtrans int = NULL, @maxscans int = NULL,
            @continuous bit = NULL, @pollinginterval bigint = NULL, @retention bigint = NULL, @threshold bigint = NULL",
        run: change_job,
    },
    SystemProcedure {
        name: "sp_cdc_drop_job",
        parameters: "@job_type nvarchar(20)",
        run: |call| with_job(call, "sp_cdc_drop_job", jobs::drop_job),
    },
    SystemProcedure {
        name: "sp_cdc_start_job",
        parameters: "@job_type nvarchar(20) = 'capture'",
        run: |call| with_job(call, "sp_cdc_start_job", jobs::start_job),
    },
    SystemProcedure {
        name: "sp_cdc_stop_job",
        parameters: "@job_type nvarchar(20) = 'capture'",
        run: |call| with_job(call, "sp_cdc_stop_job", jobs::stop_job),
    },
    SystemProcedure { name: "sp_cdc_help_jobs", parameters: "", run: help_jobs },
    SystemProcedure {
        name: "sp_cdc_get_job_parameters",
        parameters: "@pollinginterval bigint = NULL OUTPUT, @continuous bit = NULL OUTPUT,
            @maxscans int = NULL OUTPUT, @maxtrans int = NULL OUTPUT",
        run: job_parameters,
    },
    SystemProcedure {
        name: "sp_cdc_scan",
        parameters: "@maxtrans int = 500, @maxscans int = 10, @continuous tinyint = 0,
            @pollinginterval bigint = 0, @is_from_job int = 0",
        run: scan,
    },
    SystemProcedure { name: "sp_MScdc_capture_job", parameters: "", run: capture_job },
    SystemProcedure { name: "sp_MScdc_cleanup_job", parameters: "", run: cleanup_job },
    SystemProcedure {
        name: "sp_cdc_cleanup_change_table",
        parameters: "@capture_instance sysname, @low_water_mark binary(10), @threshold bigint = 5000,
            @fCleanupFailed bit = 0 OUTPUT",
        run: cleanup_change_table,
    },
    SystemProcedure { name: "sp_replcmds", parameters: "@maxtrans int = 1", run: refuse_log_reader },
    SystemProcedure { name: "sp_repltrans", parameters: "", run: refuse_log_reader },
    SystemProcedure {
        name: "sp_repldone",
        parameters: "@xactid binary(10) = NULL, @xact_seqno binary(10) = NULL, @numtrans int = NULL,
            @time int = NULL, @reset int = NULL, @xact_segno binary(10) = NULL",
        run: refuse_log_reader,
    },
];

/// It is in `msdb.dbo`.
pub const ALL_JOBS: SystemView = SystemView::new(
    "cdc_jobs",
    "database_id int, job_type nvarchar(20), job_id uniqueidentifier, maxtrans int, maxscans int,
     continuous bit, pollinginterval bigint, retention bigint, threshold bigint",
    all_jobs,
);

const HELP: &str = "job_id uniqueidentifier, job_type nvarchar(20), job_name sysname, maxtrans int,
    maxscans int, continuous bit, pollinginterval bigint, retention bigint, threshold bigint";

/// How long a job that has been stopped may take to give up the log.
const HANDOVER: Duration = Duration::from_secs(15);
const SHORTEST_PAUSE: Duration = Duration::from_millis(20);

fn refuse_log_reader(_: &mut ProcedureCall) -> Result<i32> {
    let explanation = "sp_replcmds, sp_repldone or sp_repltrans: its own log reader stands in for them, and fills \
        the change tables. To capture now, run sys.sp_cdc_scan";
    Err(Error::unsupported(explanation))
}

fn kind_of(job_type: &SqlValue) -> Result<JobKind> {
    let name = job_type.text().unwrap_or_default().trim();
    let kind =
        [JobKind::Capture, JobKind::Cleanup].into_iter().find(|kind| kind.name().eq_ignore_ascii_case(name));
    kind.ok_or_else(|| {
        Error::new(22992, format!("The job type '{name}' is not supported. Give 'capture' or 'cleanup'."))
    })
}

fn within(number: i32, name: &str, value: Option<i64>, range: RangeInclusive<i64>) -> Result<Option<i64>> {
    match value {
        Some(value) if !range.contains(&value) => {
            let (least, most) = range.into_inner();
            Err(Error::new(number, format!("The value of {name} must be from {least} to {most}.")))
        }
        _ => Ok(value),
    }
}

/// The settings, checked in SQL Server's order.
fn settings(kind: JobKind, given: [SqlValue; 6]) -> Result<JobChange> {
    let [maxtrans, maxscans, continuous, interval, retention, threshold] = given.map(|value| value.int());
    if kind == JobKind::Cleanup && maxtrans.or(maxscans).or(continuous).or(interval).is_some() {
        let message = "@maxtrans, @maxscans, @continuous and @pollinginterval are not for the cleanup job.";
        return Err(Error::new(22996, message));
    }
    if kind == JobKind::Capture && retention.or(threshold).is_some() {
        return Err(Error::new(22995, "@retention and @threshold are not for the capture job."));
    }
    if continuous == Some(0) && interval.is_some_and(|seconds| seconds != 0) {
        return Err(Error::new(22999, "@pollinginterval must be NULL or 0 unless @continuous is 1."));
    }
    Ok(JobChange {
        pollinginterval: within(22990, "@pollinginterval", interval, 0..=LONGEST_PAUSE)?,
        retention: within(22994, "@retention", retention, 1..=MOST_MINUTES)?,
        threshold: within(22850, "@threshold", threshold, 1..=i64::MAX)?,
        maxtrans: within(22991, "@maxtrans", maxtrans, 1..=i32::MAX.into())?,
        maxscans: within(22970, "@maxscans", maxscans, 1..=i32::MAX.into())?,
        continuous: continuous.map(|flag| flag != 0),
        ..JobChange::default()
    })
}

fn existing_job(session: &mut Session, kind: JobKind) -> Result<Job> {
    let job = session.look_up(|db| jobs::job(db, kind).map_err(failure(22997)))?;
    let message = || format!("The {} job of database '{}' does not exist.", kind.name(), session.database);
    if job.is_dropped { Err(Error::new(22997, message() + " Run sys.sp_cdc_add_job.")) } else { Ok(job) }
}

fn add_job(call: &mut ProcedureCall) -> Result<i32> {
    let [job_type, starts, given @ ..] = call.given::<8>();
    require_control(call.session)?;
    let kind = kind_of(&job_type)?;
    let change = settings(kind, given)?;
    let add = |db: &mut Connection| {
        jobs::drop_job(db, kind)?;
        jobs::change_job(db, kind, &change)?;
        if starts.flag() == Some(false) { Ok(()) } else { jobs::start_job(db, kind).map(drop) }
    };
    call.session.alone("sp_cdc_add_job", |db| db.transaction(add).map_err(failure(22836))).map(|()| 0)
}

fn change_job(call: &mut ProcedureCall) -> Result<i32> {
    let [job_type, given @ ..] = call.given::<7>();
    require_control(call.session)?;
    let change = settings(kind_of(&job_type)?, given)?;
    with_job(call, "sp_cdc_change_job", |db, kind| jobs::change_job(db, kind, &change))
}

/// Does `work` to the existing job that the first argument names.
fn with_job<T>(
    call: &mut ProcedureCall,
    procedure: &str,
    work: impl FnOnce(&mut Connection, JobKind) -> rowtide_db::Result<T>,
) -> Result<i32> {
    require_control(call.session)?;
    let kind = kind_of(&call.arguments[0])?;
    existing_job(call.session, kind)?;
    call.session.alone(procedure, |db| work(db, kind).map_err(failure(22836))).map(|_| 0)
}

fn both_jobs(db: &mut Connection) -> rowtide_db::Result<Vec<Job>> {
    let both = [jobs::job(db, JobKind::Capture)?, jobs::job(db, JobKind::Cleanup)?];
    Ok(both.into_iter().filter(|job| !job.is_dropped).collect())
}

fn settings_row(job: &Job) -> Vec<SqlValue> {
    row![job.maxtrans, job.maxscans, job.continuous, job.pollinginterval, job.retention, job.threshold]
}

fn help_jobs(call: &mut ProcedureCall) -> Result<i32> {
    match call.session.engine() {
        // A member of pg_monitor may look.
        Engine::Postgres => require_enabled(call.session, 22901),
        Engine::Sqlite => require_control(call.session),
    }?;
    let jobs = call.session.look_up(|db| both_jobs(db).map_err(failure(22997)))?;
    let name = |job: &Job| format!("cdc.{}_{}", call.session.database, job.job_type);
    let rows = jobs.iter().map(|job| [row![job.job_id, job.job_type, name(job)], settings_row(job)].concat());
    let rows = rows.collect();
    call.answer(HELP, rows)
}

/// The jobs of the databases in which the caller may see them.
fn all_jobs(session: &mut Session, _: &[SqlValue]) -> Result<Rows> {
    let caller = security::Caller::of(session)?;
    let visible = |db: &mut Connection| match capture::is_installed(db)? && caller.may_see_jobs(db)? {
        true => both_jobs(db),
        false => Ok(Vec::new()),
    };
    let mut rows = Rows::new();
    for (id, _, jobs) in in_each_database(session, visible)? {
        let row = |job: &Job| [row![id, job.job_type, job.job_id], settings_row(job)].concat();
        rows.extend(jobs.iter().flatten().map(row));
    }
    Ok(rows)
}

fn job_parameters(call: &mut ProcedureCall) -> Result<i32> {
    require_control(call.session)?;
    let job = existing_job(call.session, JobKind::Capture)?;
    call.arguments = row![job.pollinginterval, job.continuous, job.maxscans, job.maxtrans];
    Ok(0)
}

fn scan(call: &mut ProcedureCall) -> Result<i32> {
    let [maxtrans, maxscans, continuous, interval] = call.given();
    require_control(call.session)?;
    within(22998, "@continuous", continuous.int(), 0..=1)?;
    let continuous = continuous.flag().unwrap_or(false).into();
    let given = [maxtrans, maxscans, continuous, interval, SqlValue::Null, SqlValue::Null];
    let given = settings(JobKind::Capture, given)?;
    let pause = given.pollinginterval.or(Some(0)).filter(|_| given.continuous == Some(true));
    run_scans(call.session, given.maxtrans.unwrap_or(500) as u32, given.maxscans.unwrap_or(10) as u32, pause)
}

fn capture_job(call: &mut ProcedureCall) -> Result<i32> {
    require_control(call.session)?;
    let session = &mut *call.session;
    let run = existing_job(session, JobKind::Capture).and_then(|job| {
        run_scans(session, job.maxtrans, job.maxscans, job.continuous.then_some(job.pollinginterval))
    });
    run.map_err(|error| match error.ends {
        Ends::Statement => {
            let (number, cause) = (error.sql.number, error.sql.message);
            Error::new(22864, format!("The call to sp_MScdc_capture_job failed with error {number}: {cause}"))
        }
        _ => error,
    })
}

/// One round or, with the seconds to `pause` between them, rounds until the request is cancelled.
fn run_scans(session: &mut Session, maxtrans: u32, maxscans: u32, pause: Option<i64>) -> Result<i32> {
    loop {
        session.stoppable("sp_cdc_scan", |db, stop| round(db, maxtrans, maxscans, stop))?;
        let Some(seconds) = pause else { return Ok(0) };
        session.pause(Duration::from_secs(seconds as u64).max(SHORTEST_PAUSE))?;
    }
}

fn round(db: &mut Connection, maxtrans: u32, maxscans: u32, stop: &Stop) -> Result<()> {
    let start = Instant::now();
    while capture::is_logging(db)? {
        let Err(error) = jobs::scan(db, maxtrans, maxscans, stop) else { break };
        if error.kind() != ErrorKind::Busy {
            return Err(failure(22859)(error));
        }
        if jobs::job(db, JobKind::Capture)?.follows_log() || start.elapsed() > HANDOVER || stop.is_requested()
        {
            let message = "Another connection is already capturing the changes of this database.";
            return Err(Error::new(
                22903,
                format!("{message} Stop the job first, with sys.sp_cdc_stop_job."),
            ));
        }
        stop.sleep(SHORTEST_PAUSE);
    }
    Ok(())
}

fn cleanup_job(call: &mut ProcedureCall) -> Result<i32> {
    require_control(call.session)?;
    existing_job(call.session, JobKind::Cleanup)?;
    call.session
        .stoppable("sp_MScdc_cleanup_job", |db, stop| jobs::clean_up(db, stop).map_err(failure(22852)))?;
    Ok(0)
}

fn cleanup_change_table(call: &mut ProcedureCall) -> Result<i32> {
    let [name, mark, threshold] = call.given();
    require_enabled(call.session, 22910)?;
    require_control(call.session)?;
    let threshold = within(22850, "@threshold", threshold.int(), 1..=i64::MAX)?.unwrap_or(5000);
    let name = name.name().unwrap_or_default();
    let missing = || Error::new(22960, format!("The capture instance '{name}' does not exist."));
    let instance = named(call.session, name)?.ok_or_else(missing)?.instance;
    call.session.stoppable("sp_cdc_cleanup_change_table", |db, stop| {
        jobs::clean_up_instance(db, &instance, mark.lsn(), threshold, stop).map_err(|error| {
            match error.kind() {
                ErrorKind::OutOfRange => failure(22957)(error),
                ErrorKind::Invalid => failure(22964)(error),
                _ => failure(22852)(error),
            }
        })
    })?;
    call.arguments[3] = false.into();
    Ok(0)
}
