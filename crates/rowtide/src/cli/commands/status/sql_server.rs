//! `rowtide status` on a SQL Server.

use rowtide::sqlserver::{self, CaptureStatus, Server, TrackingStatus, Url};
use rowtide::tracking::Retention;
use rowtide::{Result, sync};
use serde::Serialize;

use super::Arguments;
use crate::cli::commands::{job, manage_syncs};
use crate::cli::output::{ReportFormat, local_time, print_json, printable, say, table};

#[derive(Serialize)]
struct Report {
    #[serde(flatten)]
    server: sqlserver::Status,
    syncs: Vec<sync::Status>,
}

pub fn run(arguments: &Arguments, url: &Url) -> Result<()> {
    let server = sqlserver::status(&mut Server::connect(url)?)?;
    let syncs = match &arguments.state {
        Some(state) => sync::list(&mut sync::home_of(None, Some(state))?.connect()?)?,
        None => Vec::new(),
    };
    if arguments.format == ReportFormat::Json {
        return print_json(&Report { server, syncs });
    }
    say!("database: {}", printable(&server.database))?;
    server.capture.as_ref().map_or_else(|| say!("capture: no table is captured"), print_capture)?;
    if !syncs.is_empty() {
        manage_syncs::print(&syncs)?;
    }
    server.tracking.iter().try_for_each(print_tracking)
}

fn print_capture(status: &CaptureStatus) -> Result<()> {
    let ceiling = status.ceiling.map_or(String::new(), |ceiling| format!(", of at most {ceiling:.1}"));
    say!("capture: {}, {:.1} transactions/s{ceiling}", status.state, status.load)?;
    if let Some((lsn, time)) = status.max_lsn.zip(status.max_lsn_time) {
        say!("maximum LSN: {lsn} at {}", local_time(time))?;
    }
    status
        .capture_job
        .iter()
        .chain(&status.cleanup_job)
        .try_for_each(|it| say!("{}", job::describe_on_server(it)))?;
    let row = |instance: &sqlserver::InstanceStatus| {
        let min = instance.min_lsn.map_or(String::new(), |lsn| lsn.to_string());
        vec![instance.table.clone(), instance.name.clone(), instance.key.join(", "), min]
    };
    say!("\n{}", table(&["TABLE", "INSTANCE", "KEY", "MINIMUM LSN"], status.instances.iter().map(row)))?;
    super::print_problems(&status.problems)
}

fn print_tracking(status: &TrackingStatus) -> Result<()> {
    let kept = Retention::from_minutes(status.settings.retention_minutes.try_into().unwrap_or(i32::MAX));
    let cleanup = if status.settings.auto_cleanup { "" } else { ", no automatic cleanup" };
    say!("tracking: version {}, changes kept for {kept}{cleanup}", status.version)?;
    let rows = status.tables.iter().map(|it| (&it.table, &it.key, it.tracks_columns, it.min_valid_version));
    super::print_tracked(rows)?;
    super::print_problems(&status.problems)
}
