//! Printing rows for people, programs and spreadsheets.

use std::io::{self, Write};

use comfy_table::{Table, presets};
use rowtide::Value;
pub use rowtide::time::local_time;
pub use rowtide_model::JsonLines;

/// Like `println!`, but a closed pipe is an error and not a panic.
macro_rules! say {
    ($($argument:tt)*) => {{
        use std::io::Write;
        writeln!(std::io::stdout(), $($argument)*).map_err(rowtide::Error::from)
    }};
}
pub(crate) use say;

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum RowFormat {
    /// For people
    Table,
    /// One JSON object a row, every value exact
    #[value(alias = "json")]
    Jsonl,
    /// For spreadsheets: text that would run as a formula gets a leading apostrophe
    Csv,
    /// CSV with every value exact
    CsvRaw,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum ReportFormat {
    #[value(alias = "table")]
    Text,
    Json,
}

pub fn print_json(report: &impl serde::Serialize) -> rowtide::Result<()> {
    say!("{}", serde_json::to_string_pretty(report).map_err(io::Error::from)?)
}

/// `1 row` or `2 rows`.
pub fn count(number: i64, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

/// Text that cannot move the cursor or forge a line.
pub fn printable(text: impl AsRef<str>) -> String {
    let mut shown = String::new();
    for character in text.as_ref().chars() {
        if character.is_control() { shown.extend(character.escape_default()) } else { shown.push(character) }
    }
    shown
}

/// Aligned columns under a header.
pub fn table(header: &[&str], rows: impl IntoIterator<Item = Vec<String>>) -> String {
    let mut table = Table::new();
    table.load_style(presets::NOTHING).set_header(header.iter().map(printable));
    table.add_rows(rows.into_iter().map(|row| row.into_iter().map(printable)));
    table.column_iter_mut().for_each(|column| _ = column.set_padding((0, 2)));
    table.trim_fmt()
}

/// Writes one CSV line. As in PostgreSQL's CSV, NULL is empty and empty text is `""`, which CSV
/// libraries cannot tell apart.
pub fn write_csv<'a>(
    out: &mut impl Write,
    row: impl IntoIterator<Item = &'a Value>,
    format: RowFormat,
) -> io::Result<()> {
    for (place, value) in row.into_iter().enumerate() {
        out.write_all(if place == 0 { b"" } else { b"," })?;
        match value {
            Value::Null => {}
            Value::Text(text) => {
                let is_formula =
                    format == RowFormat::Csv && text.trim_start().starts_with(['=', '+', '-', '@']);
                let guard = if is_formula { "'" } else { "" };
                match text.is_empty() || text.contains([',', ';', '"', '\n', '\r', '\t']) {
                    true => write!(out, "\"{guard}{}\"", text.replace('"', "\"\""))?,
                    false => write!(out, "{guard}{text}")?,
                }
            }
            other => write!(out, "{other}")?,
        }
    }
    out.write_all(b"\n")
}
