//! Settings against what was measured.

use super::Visit;
use crate::health::{Finding, Level};
use crate::sync::FeedKind;
use crate::time::describe_span;
use crate::{Result, Status, capture};

/// A job that pauses between rounds can move no more than its rounds hold.
pub(super) fn job(Visit { db, status, .. }: &mut Visit) -> Result<Vec<Finding>> {
    let Some(job) = status.capture.as_ref().map(|capture| &capture.capture_job) else {
        return Ok(Vec::new());
    };
    let follow = "run `rowtide job set capture --continuous --pollinginterval 0`";
    if !job.continuous && job.schedule.is_none() {
        let text = "the capture job runs one round each time that it is started";
        return Ok(vec![Finding::new(Level::Warning, "job", text).fix(follow)]);
    }
    if job.pollinginterval == 0 || job.schedule.is_some() {
        return Ok(Vec::new());
    }
    let ceiling = f64::from(job.maxtrans) * f64::from(job.maxscans) / job.pollinginterval as f64;
    let peak = capture::peak_transactions_a_minute(db)? as f64 / 60.0;
    let level = match peak / ceiling {
        1.0.. => Level::Problem,
        0.5.. => Level::Warning,
        _ => return Ok(Vec::new()),
    };
    let text = format!(
        "the capture job moves at most {ceiling:.1} transactions a second (maxtrans {} × maxscans {} / \
         pollinginterval {}), and the busiest minute of its last hour had {peak:.1} a second",
        job.maxtrans, job.maxscans, job.pollinginterval
    );
    Ok(vec![Finding::new(level, "job", text).fix(follow)])
}

/// Cleanup waits for a sync that is behind, but then history piles up, and other readers' margin is gone.
pub(super) fn retention(status: &Status) -> Vec<Finding> {
    let mut findings = Vec::new();
    for sync in &status.syncs {
        let (minutes, command) = match sync.feed {
            FeedKind::Cdc => {
                (status.capture.as_ref().map(|it| it.cleanup_job.retention), "rowtide job set cleanup")
            }
            FeedKind::Tracking => {
                (status.tracking.as_ref().map(|it| it.retention_minutes.into()), "rowtide track")
            }
        };
        let (Some(minutes), Some(lag)) = (minutes, sync.lag_seconds) else { continue };
        let retention = minutes as f64 * 60.0;
        if lag > retention / 2.0 {
            let (name, days) = (&sync.name, (lag * 3.0 / 86_400.0).ceil());
            let text = format!(
                "the sync {name} is {} behind, and changes are kept for {}",
                describe_span(lag),
                describe_span(retention)
            );
            let fix = format!(
                "let it catch up with `rowtide sync --name {name}`, or run `{command} --retention {days}d`"
            );
            findings.push(Finding::new(Level::Warning, "retention", text).fix(fix));
        }
    }
    findings
}
