//! `rowtide sync dead-letters`.

use std::io::Write;

use rowtide::sync::dead_letters::{self, DeadLetter};
use rowtide::{Connection, Result, Value};

use crate::cli::output::{JsonLines, ReportFormat, local_time, printable, say};

pub fn print(db: &mut Connection, sync: &str, format: ReportFormat) -> Result<()> {
    let mut count = 0;
    dead_letters::for_each(db, sync, |letter| {
        count += 1;
        match format {
            ReportFormat::Json => print_json(if count == 1 { "[" } else { "," }, &letter),
            ReportFormat::Text => say!("{}  {}", local_time(letter.rejected_at), printable(&letter.cause)),
        }
    })?;
    match (format, count) {
        (ReportFormat::Json, 0) => say!("[]"),
        (ReportFormat::Json, _) => say!("]"),
        (ReportFormat::Text, 0) => say!("There are no dead letters."),
        (ReportFormat::Text, _) => Ok(()),
    }
}

/// The row's numbers stay exact, as in JSON lines.
fn print_json(lead: &str, letter: &DeadLetter) -> Result<()> {
    let mut out = std::io::stdout().lock();
    write!(out, "{lead}{{")?;
    let facts: [(_, Value); 3] = [
        ("table", letter.shape.source.to_string().into()),
        ("rejected_at", letter.rejected_at.into()),
        ("cause", (&letter.cause).into()),
    ];
    for (name, value) in facts {
        write!(out, "\"{name}\":")?;
        value.write_json(&mut out)?;
        write!(out, ",")?;
    }
    let mut row = Vec::new();
    JsonLines::new(letter.shape.names()).write(&mut row, &letter.row)?;
    Ok(writeln!(out, "\"row\":{}}}", String::from_utf8_lossy(row.trim_ascii_end()))?)
}
