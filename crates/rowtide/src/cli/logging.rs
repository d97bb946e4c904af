//! The log, on standard error.

use std::fmt::Debug;
use std::io::Write;

use tracing::field::Field;
use tracing_subscriber::field::MakeExt;
use tracing_subscriber::filter::{LevelFilter, Targets};
use tracing_subscriber::fmt::format::{Writer, debug_fn};
use tracing_subscriber::layer::SubscriberExt;
use tracing_subscriber::util::SubscriberInitExt;

use super::output::printable;

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum LogFormat {
    Text,
    /// One object a line
    Json,
}

pub fn start(format: LogFormat) {
    // A line that a full disk refuses is dropped. To report that on standard error would panic.
    let log =
        tracing_subscriber::fmt().with_writer(std::io::stderr).with_target(false).log_internal_errors(false);
    // The TDS driver logs errors that it also returns, and cannot know that its transport encrypts.
    let filter = Targets::new().with_default(LevelFilter::INFO).with_target("tiberius", LevelFilter::OFF);
    match format {
        LogFormat::Text => {
            log.fmt_fields(debug_fn(field_as_text).delimited(" ")).finish().with(filter).init()
        }
        LogFormat::Json => log.json().flatten_event(true).with_span_list(false).finish().with(filter).init(),
    }
}

/// A name or value from a database cannot forge a line.
fn field_as_text(out: &mut Writer, field: &Field, value: &dyn Debug) -> std::fmt::Result {
    let text = printable(format!("{value:?}"));
    if field.name() == "message" { out.write_str(&text) } else { write!(out, "{field}={text}") }
}

/// Says why a command has failed.
pub fn report(error: &rowtide::Error, format: LogFormat) {
    match format {
        LogFormat::Json => tracing::error!("{error}"),
        LogFormat::Text => {
            // Only the fix starts a line, whatever names the cause holds.
            let text = error.to_string();
            let (cause, fix) = text.split_at(error.cause().len());
            let cause = cause.lines().map(printable).collect::<Vec<_>>().join("\n  ");
            let fix = fix.strip_prefix('\n').map(|fix| printable(fix) + "\n").unwrap_or_default();
            let _ = write!(std::io::stderr(), "error: {cause}\n{fix}");
        }
    }
}
