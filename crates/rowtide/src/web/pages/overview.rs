//! Whether changes flow, and what to do if not.

use maud::{Markup, html};

use super::View;
use super::parts::{self, badge, table, whole};
use crate::health::Level;
use crate::service::monitor::Sample;
use crate::time::{describe_span, local_time};
use crate::web::chart::chart;
use crate::{Result, Status, capture, sync, tracking};

/// A pattern may have taken in thousands of tables.
const MOST_TABLES: usize = 25;

pub(super) fn render(view: &View) -> Result<Markup> {
    let (findings, status) = (view.monitor.findings(&view.database), view.database.status().ok());
    let level = findings.first().map_or(Level::Ok, |finding| finding.level);
    Ok(html! {
        section class={ "verdict " (level.name()) } {
            h1 { (parts::dot(level)) (verdict(view, level, status)) }
            @if let Some(capture) = status.and_then(|status| status.capture.as_ref()) { p { (summary(capture)) } }
            @if !findings.is_empty() { (parts::findings(&findings)) }
        }
        @if let Some(status) = status {
            @if let Some(capture) = &status.capture { (charts(view, capture)) }
            (syncs(view, &status.syncs))
            @if let Some(queue) = &status.queue { (super::tasks::servers(view, queue)) }
            (captured(view, status.capture.as_ref()))
            @if let Some(tracking) = &status.tracking { (tracked(tracking)) }
        }
    })
}

fn verdict(view: &View, level: Level, status: Option<&Status>) -> String {
    let is_unused = status.is_some_and(|status| status.capture.is_none() && status.tracking.is_none());
    match (view.database.outage(), level) {
        (Some(outage), _) => format!("Changes are not flowing: {outage}"),
        (_, Level::Problem) => "Something has stopped".into(),
        (_, Level::Warning) => "Something needs attention".into(),
        (_, Level::Ok) if is_unused => "No table is captured or tracked".into(),
        (_, Level::Ok) => "Changes are flowing".into(),
    }
}

fn summary(capture: &capture::Status) -> String {
    let until = capture.max_lsn_time.map_or(String::new(), |time| format!(", up to {}", local_time(time)));
    format!(
        "{} changes in {} transactions captured{until}.",
        whole(capture.changes),
        whole(capture.transactions)
    )
}

fn charts(view: &View, capture: &capture::Status) -> Markup {
    let points = |value: fn(&Sample) -> Option<f64>| -> Vec<_> {
        view.database.samples.iter().filter_map(|sample| Some((sample.time, value(sample)?))).collect()
    };
    let (count, log) = (|number: f64| whole(number.round() as i64), points(|sample| Some(sample.log)));
    html! {
        .charts {
            (chart("Changes a second", &points(|sample| Some(sample.changes_per_second)), count))
            (chart("Commit to readable", &points(|sample| sample.latency_ms), |ms| describe_span(ms / 1000.0)))
            @match capture.unread_log_entries {
                Some(_) => (chart("Unread log entries", &log, count)),
                None => (chart("Retained WAL", &log, parts::bytes)),
            }
        }
    }
}

fn syncs(view: &View, syncs: &[sync::Status]) -> Markup {
    let row = |sync: &sync::Status| {
        let (tone, state) = match sync.state {
            sync::State::Running => ("ok", "running"),
            sync::State::Paused => ("warning", "paused"),
            sync::State::Idle => ("plain", "idle"),
            sync::State::Stalled => ("problem", "stalled"),
            sync::State::Failing => ("problem", "failing"),
        };
        let is_held = matches!(sync.state, sync::State::Paused | sync::State::Failing);
        let (action, label) = if is_held { ("resume", "Resume") } else { ("pause", "Pause") };
        html! {
            td { b { (sync.name) } }
            td {
                (badge(tone, state))
                @for table in &sync.tables {
                    @if let Some(rows) = table.rows_copied { small { "copying " (table.table) ": " (whole(rows as i64)) " rows" } }
                }
            }
            td { (sync.mode.name()) " from " (sync.feed.name()) }
            td.muted.wrap { (sync.target) }
            td.number { (sync.lag_seconds.map_or("unknown".into(), describe_span)) }
            td.number { (sync.seconds_left.map_or("–".into(), |left| describe_span(left as f64))) }
            td.number { (view.button(action, label, |request| request.sync = Some(sync.name.clone()))) }
        }
    };
    let headings = ["Name", "State", "Mode", "Target", " Lag", " History lost in", ""];
    table("Syncs", &headings, syncs.iter().map(row), "None. Start one with `rowtide sync TABLE --to URL`.")
}

fn captured(view: &View, capture: Option<&capture::Status>) -> Markup {
    let instances = capture.map_or(&[][..], |capture| &capture.instances);
    let row = |instance: &capture::InstanceStatus| {
        html! {
            td { a href=(view.link("changes", |request| request.table = Some(instance.name.clone()))) { (instance.table) } }
            td { @if instance.is_attached { (badge("ok", "captured")) } @else { (badge("problem", "not captured")) } }
            td.muted { (instance.name) }
            td { (instance.key.join(", ")) }
            td.number { (instance.columns.len()) }
            td.number { (instance.gaps.len()) }
        }
    };
    let headings = ["Table", "State", "Instance", "Key", " Columns", " Gaps"];
    let rows = instances.iter().take(MOST_TABLES).map(row);
    table(
        &title("Captured tables", instances.len()),
        &headings,
        rows,
        "None. Add one with `rowtide enable TABLE`.",
    )
}

fn tracked(tracking: &tracking::Overview) -> Markup {
    let row = |tracked: &tracking::TableOverview| {
        html! {
            td { (tracked.table) }
            td { (tracked.key.join(", ")) }
            td.number { (tracked.min_valid_version.map_or("none".into(), whole)) }
            td.number { (tracking.version.map_or("void".into(), whole)) }
        }
    };
    let (headings, rows) = (["Table", "Key", " Oldest version", " Current version"], tracking.tables.iter());
    table(&title("Tracked tables", rows.len()), &headings, rows.take(MOST_TABLES).map(row), "None.")
}

fn title(noun: &str, count: usize) -> String {
    if count > MOST_TABLES {
        format!("{noun}: the first {MOST_TABLES} of {}", whole(count as i64))
    } else {
        noun.into()
    }
}
