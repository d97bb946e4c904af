use clap::builder::BoolishValueParser;
use jiff::Unit;
use rowtide::capture::jobs::{self, Job, JobChange, JobKind};
use rowtide::sqlserver::Server;
use rowtide::sqlserver::cdc::{self, jobs as agent};
use rowtide::time::parse_duration;
use rowtide::{Connection, Result};

use crate::cli::Context;
use crate::cli::output::{ReportFormat, print_json, printable, say};

/// Show, set, start or stop the capture and cleanup jobs
#[derive(clap::Args)]
pub struct Arguments {
    #[command(subcommand)]
    action: Action,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Kind {
    Capture,
    Cleanup,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Print the settings
    Show {
        job: Option<Kind>,
        #[arg(long, default_value = "text")]
        format: ReportFormat,
    },
    /// Change settings; a running job takes them at once
    Set {
        /// By default, the job that the settings belong to
        job: Option<Kind>,
        #[command(flatten)]
        settings: Settings,
    },
    /// Let a job run
    Start {
        #[arg(default_value = "capture")]
        job: Kind,
    },
    /// Keep a job from running; nothing is lost
    Stop {
        #[arg(default_value = "capture")]
        job: Kind,
    },
}

#[derive(clap::Args)]
#[group(required = true)]
#[command(allow_negative_numbers = true)]
struct Settings {
    /// Capture: the most transactions in one scan
    #[arg(long)]
    maxtrans: Option<i64>,
    /// Capture: the most scans in one round
    #[arg(long)]
    maxscans: Option<i64>,
    /// Capture: whether rounds repeat
    #[arg(long, value_parser = BoolishValueParser::new(), num_args = 0..=1, default_missing_value = "true")]
    continuous: Option<bool>,
    /// Capture: the pause between rounds; 0 follows the log
    #[arg(long, alias = "polling-interval", value_name = "SECONDS")]
    pollinginterval: Option<String>,
    /// Cleanup: how long changes are kept, such as 4320 or 3d
    #[arg(long, value_name = "MINUTES")]
    retention: Option<String>,
    /// Cleanup: the most rows that one statement deletes
    #[arg(long)]
    threshold: Option<i64>,
    /// Cleanup: how long changes are kept at most, for a sync that has not read them
    #[arg(long, value_name = "MINUTES")]
    consumer_limit: Option<String>,
    /// When the job runs, such as '0 2 * * * Europe/Berlin' (by default UTC), or none
    #[arg(long, value_name = "CRON")]
    schedule: Option<String>,
}

impl From<Kind> for JobKind {
    fn from(kind: Kind) -> JobKind {
        match kind {
            Kind::Capture => JobKind::Capture,
            Kind::Cleanup => JobKind::Cleanup,
        }
    }
}

pub fn run(arguments: Arguments, context: &Context) -> Result<()> {
    if let Some(mut server) = context.connect_to_sql_server()? {
        return run_on_server(arguments.action, &mut server);
    }
    let mut db = context.connect()?;
    let changed = match arguments.action {
        Action::Show { job, format } => return show(&mut db, job, format),
        Action::Set { job, settings } => {
            let change = settings.into_change()?;
            jobs::change_job(&mut db, kind_for(job, &change), &change)?
        }
        Action::Start { job } => jobs::start_job(&mut db, job.into())?,
        Action::Stop { job } => jobs::stop_job(&mut db, job.into())?,
    };
    say!("{}", describe(&changed))
}

fn run_on_server(action: Action, server: &mut Server) -> Result<()> {
    cdc::require_enabled(server)?;
    let name = |kind: Kind| JobKind::from(kind).name();
    match action {
        Action::Show { job, format } => {
            let mut jobs = agent::list(server)?;
            jobs.retain(|it| job.is_none_or(|kind| it.job_type == name(kind)));
            match format {
                ReportFormat::Json => print_json(&jobs),
                ReportFormat::Text => jobs.iter().try_for_each(|job| say!("{}", describe_on_server(job))),
            }
        }
        Action::Set { job, settings } => {
            let change = settings.into_change()?;
            set_on_server(server, kind_for(job, &change), &change)
        }
        Action::Start { job } => {
            agent::start(server, name(job)).and_then(|()| say!("{} job: started", name(job)))
        }
        Action::Stop { job } => {
            agent::stop(server, name(job)).and_then(|()| say!("{} job: stopped", name(job)))
        }
    }
}

fn set_on_server(server: &mut Server, kind: JobKind, change: &JobChange) -> Result<()> {
    agent::change(server, kind.name(), change)?;
    agent::find(server, kind.name())?.iter().try_for_each(|job| say!("{}", describe_on_server(job)))?;
    if kind == JobKind::Capture {
        say!("SQL Server takes that up after `rowtide job stop` and `rowtide job start`.")?;
    }
    Ok(())
}

/// The job that is named, or else the one that the settings belong to.
fn kind_for(named: Option<Kind>, change: &JobChange) -> JobKind {
    let is_for_cleanup = change.retention.or(change.threshold).or(change.consumer_limit).is_some();
    named.unwrap_or(if is_for_cleanup { Kind::Cleanup } else { Kind::Capture }).into()
}

pub fn describe_on_server(job: &agent::Job) -> String {
    let agent::Job { job_type, maxtrans, maxscans, continuous, pollinginterval, retention, threshold } = job;
    match job_type == JobKind::Capture.name() {
        true => format!(
            "capture job: maxtrans {maxtrans}, maxscans {maxscans}, continuous {continuous}, pollinginterval {pollinginterval} s"
        ),
        false => format!("cleanup job: retention {retention} min, threshold {threshold}"),
    }
}

impl Settings {
    fn into_change(self) -> Result<JobChange> {
        let duration = |text: Option<String>, unit| text.map(|text| parse_duration(&text, unit)).transpose();
        Ok(JobChange {
            maxtrans: self.maxtrans,
            maxscans: self.maxscans,
            continuous: self.continuous,
            pollinginterval: duration(self.pollinginterval, Unit::Second)?,
            retention: duration(self.retention, Unit::Minute)?,
            threshold: self.threshold,
            consumer_limit: duration(self.consumer_limit, Unit::Minute)?,
            schedule: self
                .schedule
                .map(|text| Some(text).filter(|text| !["", "none"].contains(&&*text.trim().to_lowercase()))),
        })
    }
}

fn show(db: &mut Connection, kind: Option<Kind>, format: ReportFormat) -> Result<()> {
    let kinds = kind.map_or(vec![Kind::Capture, Kind::Cleanup], |kind| vec![kind]);
    let jobs = kinds.into_iter().map(|kind| jobs::job(db, kind.into())).collect::<Result<Vec<_>>>()?;
    match format {
        ReportFormat::Json => print_json(&jobs),
        ReportFormat::Text => jobs.iter().try_for_each(|job| say!("{}", describe(job))),
    }
}

pub fn describe(job: &Job) -> String {
    let Job {
        job_type,
        maxtrans,
        maxscans,
        continuous,
        pollinginterval,
        retention,
        threshold,
        consumer_limit,
        ..
    } = job;
    let settings = match job_type == JobKind::Capture.name() {
        true => format!(
            "maxtrans {maxtrans}, maxscans {maxscans}, continuous {continuous}, pollinginterval {pollinginterval} s"
        ),
        false => {
            format!("retention {retention} min, threshold {threshold}, consumer-limit {consumer_limit} min")
        }
    };
    let schedule = job
        .schedule
        .as_ref()
        .map_or(String::new(), |schedule| format!(", schedule '{}'", printable(schedule)));
    format!("{job_type} job: {}, {settings}{schedule}", if job.is_started { "started" } else { "stopped" })
}
