use std::io::{BufWriter, Write, stdout};

use clap::builder::PossibleValuesParser;
use rowtide::capture::View;
use rowtide::{Result, Value};

use crate::cli::Context;
use crate::cli::output::{JsonLines, RowFormat, say, table, write_csv};

/// Print one of capture's metadata tables
#[derive(clap::Args)]
pub struct Arguments {
    #[arg(value_parser = PossibleValuesParser::new(View::ALL.map(|view| view.name)), ignore_case = true)]
    view: String,
    #[arg(long, default_value = "table")]
    format: RowFormat,
}

pub fn run(Arguments { view, format }: Arguments, context: &Context) -> Result<()> {
    let view = View::ALL
        .into_iter()
        .find(|known| known.name.eq_ignore_ascii_case(&view))
        .expect("clap has checked the name");
    let (mut db, names) = (context.connect()?, view.column_names());
    let (mut out, json, mut rows) =
        (BufWriter::new(stdout().lock()), JsonLines::new(names.iter().copied()), Vec::new());
    if matches!(format, RowFormat::Csv | RowFormat::CsvRaw) {
        writeln!(out, "{}", names.join(","))?;
    }
    view.read(&mut db, |row| {
        match format {
            RowFormat::Table => rows.push(row.iter().map(Value::to_string).collect()),
            RowFormat::Jsonl => json.write(&mut out, &row)?,
            RowFormat::Csv | RowFormat::CsvRaw => write_csv(&mut out, &row, format)?,
        }
        Ok(())
    })?;
    out.flush()?;
    if format == RowFormat::Table { say!("{}", table(&names, rows)) } else { Ok(()) }
}
