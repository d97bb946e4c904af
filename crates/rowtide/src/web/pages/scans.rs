//! The newest scan sessions and errors.

use maud::{Markup, html};

use super::View;
use super::parts::{badge, table, whole};
use crate::capture::jobs::{self, ScanError, Session};
use crate::time::{describe_span, local_time};
use crate::{Result, capture};

pub(super) fn render(view: &View) -> Result<Markup> {
    let db = &mut view.connect()?;
    let (sessions, errors) = match capture::is_installed(db)? {
        true => (jobs::sessions(db)?, jobs::scan_errors(db)?),
        false => Default::default(),
    };
    let headings =
        [" Session", "Ended", "Outcome", " Transactions", " Changes", " Duration", " Latency", "Last LSN"];
    let scans = sessions.iter().rev().filter(|session| session.id != 0).map(session);
    Ok(html! {
        (table("Errors", &[" Session", "Time", "Message"], errors.iter().rev().map(error), "None in these sessions."))
        (table("Scan sessions", &headings, scans, "Capture has not run yet."))
    })
}

fn error(error: &ScanError) -> Markup {
    html! { td.number { (error.session_id) } td { (local_time(error.time)) } td.wrap { (error.message) } }
}

fn session(session: &Session) -> Markup {
    let (tone, outcome) = match session {
        Session { error_count: 1.., .. } => ("problem", "failed"),
        Session { empty_scan_count: 1.., .. } => ("plain", "idle"),
        _ => ("ok", "stored"),
    };
    let span = |microseconds: i64| describe_span(microseconds as f64 / 1e6);
    html! {
        td.number { (session.id) }
        td { (local_time(session.end_time)) }
        td { (badge(tone, outcome)) }
        td.number { (whole(session.tran_count)) }
        td.number { (whole(session.command_count)) }
        td.number { (span(session.duration_us)) }
        td.number { @if session.tran_count > 0 { (span(session.latency_us)) } }
        td { @if session.tran_count > 0 { code { (session.last_lsn) } } }
    }
}
