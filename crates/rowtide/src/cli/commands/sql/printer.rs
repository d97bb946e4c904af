//! Shows a session's results. With CSV or JSON, standard output holds nothing but rows.

use std::collections::HashSet;
use std::io::{self, BufWriter, Stdout, Write};

use rowtide::{Error, Result, Value};
use rowtide_model::tsql::{Done, SessionChange, Sink, SqlColumn, SqlError, SqlType, SqlValue};

use crate::cli::output::{JsonLines, RowFormat, printable, table, write_csv};

/// A table is aligned this many rows at a time, so that memory does not grow with the result.
const PAGE_ROWS: usize = 1000;

pub struct Printer {
    format: RowFormat,
    out: BufWriter<Stdout>,
    columns: Vec<SqlColumn>,
    json: JsonLines,
    /// The rows of a table that has yet to be printed.
    page: Option<Vec<Vec<String>>>,
    /// Turns a line of the batch into a line of the script.
    pub lines_before: u32,
    /// The script's name, where errors need it.
    pub script: Option<String>,
    errors: usize,
    pub in_transaction: bool,
    /// Why the output cannot be written.
    pub broken: Option<io::Error>,
}

impl Printer {
    pub fn new(format: RowFormat) -> Printer {
        Printer {
            format,
            out: BufWriter::new(io::stdout()),
            columns: Vec::new(),
            json: JsonLines::new([]),
            page: None,
            lines_before: 0,
            script: None,
            errors: 0,
            in_transaction: false,
            broken: None,
        }
    }

    pub fn require_no_errors(&self) -> Result<()> {
        match self.errors {
            0 => Ok(()),
            1 => Err(Error::failed("there was 1 error")),
            count => Err(Error::failed(format!("there were {count} errors"))),
        }
    }

    fn print(&mut self, print: impl FnOnce(&mut Printer) -> io::Result<()>) -> io::Result<()> {
        print(self).map_err(|error| self.broken.insert(error).kind().into())
    }

    fn print_page(&mut self) -> io::Result<()> {
        let Some(rows) = self.page.take() else { return Ok(()) };
        let header: Vec<_> = self.columns.iter().map(|column| column.name.as_str()).collect();
        writeln!(self.out, "{}\n", table(&header, rows))
    }

    fn print_header(&mut self, columns: &[SqlColumn]) -> io::Result<()> {
        self.print_page()?;
        let is_first = std::mem::replace(&mut self.columns, columns.to_vec()).is_empty();
        match self.format {
            RowFormat::Table => self.page = Some(Vec::new()),
            RowFormat::Jsonl => {
                self.json = JsonLines::new(distinct_names(columns).iter().map(String::as_str))
            }
            RowFormat::Csv | RowFormat::CsvRaw => {
                self.out.write_all(if is_first { b"" } else { b"\n" })?;
                let names: Vec<_> = distinct_names(columns).into_iter().map(Value::Text).collect();
                write_csv(&mut self.out, &names, self.format)?;
            }
        }
        Ok(())
    }

    fn print_row(&mut self, row: &[SqlValue]) -> io::Result<()> {
        let cells = row.iter().zip(self.columns.iter().map(|column| column.sql_type));
        if self.format == RowFormat::Table {
            let page = self.page.get_or_insert_default();
            page.push(cells.map(|(value, sql_type)| value.display(sql_type).to_string()).collect());
            return if page.len() == PAGE_ROWS { self.print_page() } else { Ok(()) };
        }
        let values: Vec<_> = cells.map(|(value, sql_type)| exact(value, sql_type, self.format)).collect();
        match self.format {
            RowFormat::Jsonl => self.json.write(&mut self.out, &values),
            _ => write_csv(&mut self.out, &values, self.format),
        }
    }

    fn print_message(&mut self, message: &SqlError) -> io::Result<()> {
        self.print_page()?;
        let text = if message.is_notice() {
            message.message.clone()
        } else {
            self.errors += 1;
            // A procedure's lines count from its own start.
            let offset = if message.procedure.is_empty() { self.lines_before } else { 0 };
            let placed = SqlError { line: message.line.max(1) + offset, ..message.clone() };
            self.script.as_ref().map_or_else(|| placed.to_string(), |name| format!("{name}: {placed}"))
        };
        let lines = text.lines().map(|line| Vec::from_iter(line.split('\t').map(printable)).join("\t"));
        let text = Vec::from_iter(lines).join("\n");
        if message.is_notice() && self.format == RowFormat::Table {
            return writeln!(self.out, "{text}");
        }
        self.out.flush()?;
        writeln!(io::stderr(), "{text}")
    }
}

impl Sink for Printer {
    fn columns(&mut self, columns: &[SqlColumn]) -> io::Result<()> {
        self.print(|printer| printer.print_header(columns))
    }

    fn row(&mut self, row: &[SqlValue]) -> io::Result<()> {
        self.print(|printer| printer.print_row(row))
    }

    fn done(&mut self, done: Done) -> io::Result<()> {
        self.print(|printer| {
            printer.print_page()?;
            match done.count.filter(|_| printer.format == RowFormat::Table && !done.failed) {
                Some(1) => writeln!(printer.out, "(1 row affected)"),
                Some(count) => writeln!(printer.out, "({count} rows affected)"),
                None => Ok(()),
            }
        })
    }

    fn procedure_done(&mut self, _status: i32, _failed: bool) -> io::Result<()> {
        Ok(())
    }

    fn message(&mut self, message: &SqlError) -> io::Result<()> {
        self.print(|printer| printer.print_message(message))
    }

    fn change(&mut self, change: SessionChange) -> io::Result<()> {
        match change {
            SessionChange::Begin(_) => self.in_transaction = true,
            SessionChange::Commit(_) | SessionChange::Rollback(_) => self.in_transaction = false,
            SessionChange::Database { .. } => {}
        }
        Ok(())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.print(|printer| printer.print_page().and_then(|()| printer.out.flush()))
    }
}

/// T-SQL allows nameless and repeated columns, which a JSON or CSV reader would silently drop.
fn distinct_names(columns: &[SqlColumn]) -> Vec<String> {
    let mut taken = HashSet::new();
    let name = |(column, place): (&SqlColumn, usize)| {
        let mut name = if column.name.is_empty() { format!("column{place}") } else { column.name.clone() };
        while !taken.insert(name.clone()) {
            name = format!("{name}_{place}");
        }
        name
    };
    columns.iter().zip(1..).map(name).collect()
}

fn exact(value: &SqlValue, sql_type: SqlType, format: RowFormat) -> Value {
    let text = || value.display(sql_type).to_string();
    match value {
        SqlValue::Null => Value::Null,
        SqlValue::Bit(flag) if format == RowFormat::Jsonl => Value::Bool(*flag),
        SqlValue::Bit(_) | SqlValue::Int(_) | SqlValue::Float(_) | SqlValue::Decimal(_) => {
            Value::Number(text())
        }
        _ => Value::Text(text()),
    }
}
