//! `rowtide changes TABLE --version N`.

use std::io::{self, BufWriter, Seek, Write};
use std::ops::ControlFlow;

use rowtide::tracking::{self, Reader, TrackedChange, TrackedTable};
use rowtide::{Connection, Error, Operation, Result, Stop, Value};
use rowtide_db::catalog::{self, Column};
use rowtide_db::{params, quote};

use crate::cli::output::{JsonLines, RowFormat, printable, write_csv};

/// Prints the rows that changed after `since`, and on standard error the version to ask from next.
pub fn print(db: &mut Connection, tables: &[String], since: i64, format: RowFormat) -> Result<()> {
    let [text] = tables else {
        return Err(
            Error::invalid("--version reads one table").fix("write `rowtide changes TABLE --version N`")
        );
    };
    tracking::refresh(db)?;
    let name = catalog::find(db, text)?.name;
    let table = tracking::find(db, &name)?.ok_or_else(|| {
        Error::invalid(format!("{name} is not tracked")).fix(format!("run `rowtide track {text}`"))
    })?;
    let printer = Printer::new(db, &table, format)?;
    let select: Vec<_> = printer.others.iter().map(|column| quote(&column.name)).collect();
    // However slowly the output is read, the snapshot ends at once.
    let mut spool = BufWriter::new(tempfile::tempfile()?);
    printer.header(&mut spool)?;
    let version = Reader::default().snapshot(db, |db, version| {
        tracking::changes(db, &table, Some(since), &select, |change| {
            printer.write(&mut spool, change)?;
            Ok(ControlFlow::Continue(()))
        })?;
        Ok(version)
    })?;
    let mut spool = spool.into_inner().map_err(io::IntoInnerError::into_error)?;
    spool.rewind()?;
    io::copy(&mut spool, &mut io::stdout().lock())?;
    eprintln!("Current version: {version}");
    // The answer is out, and stays right whatever becomes of the cleanup.
    tracking::job::pass(db, &Stop::default())
        .unwrap_or_else(|error| tracing::warn!("cannot clean up: {error}"));
    Ok(())
}

struct Printer<'a> {
    table: &'a TrackedTable,
    /// The columns outside the key that the role may read.
    others: Vec<&'a Column>,
    names: Vec<String>,
    json: JsonLines,
    format: RowFormat,
}

impl<'a> Printer<'a> {
    fn new(db: &mut Connection, table: &'a TrackedTable, format: RowFormat) -> Result<Printer<'a>> {
        let mut others = Vec::new();
        for column in
            table.source.columns.iter().filter(|column| table.key.iter().all(|key| key.id != column.id))
        {
            let may_read = "SELECT has_column_privilege($1::oid, $2::smallint, 'SELECT')";
            if db.engine() == rowtide::Engine::Sqlite
                || db.query_one(may_read, params![table.source.id, column.id])?
            {
                others.push(column);
            }
        }
        let columns = table.key.iter().chain(others.iter().copied()).map(|column| column.name.clone());
        let names: Vec<_> =
            tracking::sql::CHANGE_COLUMNS.map(str::to_uppercase).into_iter().chain(columns).collect();
        Ok(Printer { table, others, json: JsonLines::new(names.iter().map(String::as_str)), names, format })
    }

    fn header(&self, out: &mut impl Write) -> io::Result<()> {
        match self.format {
            RowFormat::Table | RowFormat::Jsonl => Ok(()),
            csv => write_csv(out, &self.names.iter().map(Value::from).collect::<Vec<_>>(), csv),
        }
    }

    fn write(&self, out: &mut impl Write, change: TrackedChange) -> io::Result<()> {
        let (letter, word) = match change.operation {
            Operation::Insert => ("I", "inserted"),
            Operation::Delete => ("D", "deleted"),
            _ => ("U", "updated"),
        };
        if self.format == RowFormat::Table {
            return writeln!(out, "{}", printable(self.sentence(&change, word)));
        }
        let TrackedChange { version, creation_version, columns, context, key, values, .. } = change;
        let leading =
            [version.into(), creation_version.into(), letter.into(), columns.into(), context.into()];
        let row = leading.iter().chain(&key).chain(&values);
        if self.format == RowFormat::Jsonl {
            self.json.write(out, row)
        } else {
            write_csv(out, row, self.format)
        }
    }

    /// `12  orders 7: updated, status paid`
    fn sentence(&self, change: &TrackedChange, word: &str) -> String {
        let key = change.key.iter().map(Value::to_string).collect::<Vec<_>>().join(", ");
        let values: String = (self.others.iter().zip(&change.values))
            .filter(|(column, _)| change.operation != Operation::Delete && change.touches(column.id))
            .map(|(column, value)| format!(", {} {value}", column.name))
            .collect();
        format!("{}  {} {key}: {word}{values}", change.version, self.table.name.table)
    }
}
