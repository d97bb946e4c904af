mod sql_server;

use jiff::Timestamp;
use rowtide::{Result, capture, tracking};

use super::job;
use crate::cli::Context;
use crate::cli::output::{ReportFormat, count, local_time, print_json, printable, say, table};

/// Show whether changes flow, and what to do if not
#[derive(clap::Args)]
pub struct Arguments {
    #[arg(long, default_value = "text")]
    format: ReportFormat,
    /// For a SQL Server: also show the syncs that this database keeps
    #[arg(long, value_name = "URL|FILE")]
    state: Option<String>,
}

pub fn run(arguments: Arguments, context: &Context) -> Result<()> {
    if let Some(url) = context.sql_server_or(None)? {
        return sql_server::run(&arguments, &url);
    }
    let status = rowtide::status(&mut context.connect()?)?;
    if arguments.format == ReportFormat::Json {
        return print_json(&status);
    }
    say!("database: {}", printable(&status.database))?;
    match &status.capture {
        Some(capture) => print_capture(capture)?,
        None => say!("capture: no table is captured")?,
    }
    if !status.syncs.is_empty() {
        super::manage_syncs::print(&status.syncs)?;
    }
    status.tracking.iter().try_for_each(print_tracking)?;
    status.queue.iter().try_for_each(super::task::print_status)
}

fn print_tracking(status: &tracking::Overview) -> Result<()> {
    let version =
        status.version.map_or("every version is void".into(), |version| format!("version {version}"));
    let cleanup = if status.auto_cleanup { "" } else { ", no automatic cleanup" };
    say!(
        "tracking: {version}, changes kept for {}{cleanup}",
        tracking::Retention::from_minutes(status.retention_minutes)
    )?;
    status.patterns.iter().try_for_each(|pattern| say!("pattern: {}", printable(pattern)))?;
    print_tracked(
        status.tables.iter().map(|it| (&it.table, &it.key, it.tracks_columns, it.min_valid_version)),
    )?;
    print_problems(&status.problems)
}

/// Each table's name, key, whether it tracks columns, and minimum version.
fn print_tracked<'a>(
    tables: impl Iterator<Item = (&'a String, &'a Vec<String>, bool, Option<i64>)>,
) -> Result<()> {
    let rows = tables.map(|(name, key, tracks_columns, min)| {
        let min = min.map_or(String::new(), |version| version.to_string());
        vec![name.clone(), key.join(", "), if tracks_columns { "yes" } else { "no" }.into(), min]
    });
    say!("\n{}", table(&["TRACKED TABLE", "KEY", "COLUMNS", "MINIMUM VERSION"], rows))
}

fn print_problems(problems: &[String]) -> Result<()> {
    problems.iter().try_for_each(|problem| say!("problem: {}", printable(problem)))
}

fn print_capture(status: &capture::Status) -> Result<()> {
    let megabytes = |bytes: i64| format!("{:.1} MB", bytes as f64 / 1e6);
    let facts = [
        Some(format!("{:?}", status.state).to_lowercase()),
        status.unread_wal_bytes.map(|bytes| format!("{} of WAL unread", megabytes(bytes))),
        status.retained_wal_bytes.map(|bytes| format!("{} kept", megabytes(bytes))),
        status.unread_log_entries.map(|entries| format!("{} unread", count(entries, "log row"))),
        status.latency_ms.map(|latency| format!("last latency {latency} ms")),
    ];
    say!("capture: {}", facts.into_iter().flatten().collect::<Vec<_>>().join(", "))?;
    say!(
        "maximum LSN: {} at {}",
        status.max_lsn,
        local_time(status.max_lsn_time.unwrap_or(Timestamp::UNIX_EPOCH))
    )?;
    say!("{}\n{}", job::describe(&status.capture_job), job::describe(&status.cleanup_job))?;
    status.patterns.iter().try_for_each(|pattern| say!("pattern: {}", printable(pattern)))?;
    let row = |instance: &capture::InstanceStatus| {
        let gap = instance
            .gaps
            .last()
            .map_or(String::new(), |gap| format!("gap at {}: {}", local_time(gap.found_at), gap.cause));
        vec![
            instance.table.clone(),
            instance.name.clone(),
            instance.key.join(", "),
            instance.min_lsn.to_string(),
            gap,
        ]
    };
    say!("\n{}", table(&["TABLE", "INSTANCE", "KEY", "MINIMUM LSN", ""], status.instances.iter().map(row)))?;
    print_problems(&status.problems)
}
