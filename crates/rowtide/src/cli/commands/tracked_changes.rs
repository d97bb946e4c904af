//! `rowtide changes TABLE --version N`.

use std::fs::File;
use std::io::{self, BufWriter, Seek, Write};
use std::ops::ControlFlow;

use rowtide::sqlserver::{self, Server};
use rowtide::tracking::{self, Reader, TrackedChange, TrackedTable};
use rowtide::{Connection, Error, Operation, Result, Stop, TableName, Value};
use rowtide_db::{FromRow, catalog, params, quote};

use crate::cli::change_printer::shorten;
use crate::cli::output::{JsonLines, RowFormat, printable, write_csv};

/// Prints the rows that changed after `since`, and on standard error the version to ask from next.
pub fn print(db: &mut Connection, tables: &[String], since: i64, format: RowFormat) -> Result<()> {
    let text = only(tables)?;
    let name = catalog::find(db, text)?.name;
    let table = tracking::find_refreshed(db, &name)?.ok_or_else(|| untracked(&name, text))?;
    let key = table.key.iter().map(|column| column.name.clone());
    let printer = Printer::new(name, key, readable_others(db, &table)?, format);
    let select: Vec<_> = printer.others.iter().map(|(_, name)| quote(name)).collect();
    printer.spooled(|spool| {
        Reader::default().snapshot(db, |db, version| {
            tracking::changes(db, &table, Some(since), &select, |change| {
                printer.write(spool, change)?;
                Ok(ControlFlow::Continue(()))
            })?;
            Ok(version)
        })
    })?;
    // The answer is out, and stays right whatever becomes of the cleanup.
    tracking::job::pass(db, &Stop::default())
        .unwrap_or_else(|error| tracing::warn!("cannot clean up: {error}"));
    Ok(())
}

/// The same from a SQL Server. The version is checked last, which is right with or without a snapshot.
pub fn print_from_server(
    server: &mut Server,
    tables: &[String],
    since: i64,
    format: RowFormat,
) -> Result<()> {
    let text = only(tables)?;
    let (name, _) = sqlserver::catalog::find(&sqlserver::catalog::list(server)?, text)?;
    let tracked = sqlserver::tracking::tables(server, &|other| *other == name)?
        .pop()
        .ok_or_else(|| untracked(&name, text))?;
    let (table, key) = (&tracked.table, tracked.table.primary_key());
    let others: Vec<_> = table.columns.iter().filter(|column| !key.contains(&column.name)).collect();
    let printer = Printer::new(
        name,
        key.iter().cloned(),
        others.iter().map(|it| (it.id, it.name.clone())).collect(),
        format,
    );
    let columns: Vec<_> = key.iter().filter_map(|name| table.column(name)).chain(others).collect();
    let read = |server: &mut Server, spool: &mut BufWriter<File>| {
        let version = sqlserver::tracking::current_version(server)?;
        let outcome = server.stream(&tracked.rows_query(since, &columns), |mut row| {
            let mut own_key = row.split_off(tracking::sql::CHANGE_COLUMNS.len());
            let (version, creation_version, letter, columns, context) =
                <(_, _, String, _, _)>::from_row(row)?;
            let operation =
                [("I", Operation::Insert), ("D", Operation::Delete)].into_iter().find(|it| it.0 == letter);
            let operation = operation.map_or(Operation::AfterUpdate, |(_, operation)| operation);
            let values = own_key.split_off(key.len());
            let change = TrackedChange {
                version,
                creation_version,
                operation,
                columns,
                context,
                key: own_key,
                values,
            };
            Ok(printer.write(spool, change)?)
        });
        tracked.require_kept(server, since).and(outcome).map(|()| version)
    };
    printer.spooled(|spool| {
        server.begin_snapshot()?;
        let outcome = read(server, spool);
        server.end_snapshot(outcome)
    })
}

fn only(tables: &[String]) -> Result<&str> {
    match tables {
        [text] => Ok(text),
        _ => {
            Err(Error::invalid("--version reads one table").fix("write `rowtide changes TABLE --version N`"))
        }
    }
}

fn untracked(name: &TableName, text: &str) -> Error {
    Error::invalid(format!("{name} is not tracked")).fix(format!("run `rowtide track {text}`"))
}

fn readable_others(db: &mut Connection, table: &TrackedTable) -> Result<Vec<(i32, String)>> {
    let mut others = Vec::new();
    for column in table.source.columns.iter().filter(|column| table.key.iter().all(|key| key.id != column.id))
    {
        let may_read = "SELECT has_column_privilege($1::oid, $2::smallint, 'SELECT')";
        if db.engine() == rowtide::Engine::Sqlite
            || db.query_one(may_read, params![table.source.id, column.id])?
        {
            others.push((column.id, column.name.clone()));
        }
    }
    Ok(others)
}

struct Printer {
    table: TableName,
    /// The ids and names of the columns outside the key.
    others: Vec<(i32, String)>,
    names: Vec<String>,
    json: JsonLines,
    format: RowFormat,
}

impl Printer {
    fn new(
        table: TableName,
        key: impl Iterator<Item = String>,
        others: Vec<(i32, String)>,
        format: RowFormat,
    ) -> Printer {
        let own = tracking::sql::CHANGE_COLUMNS.map(str::to_uppercase).into_iter();
        let names: Vec<_> = own.chain(key).chain(others.iter().map(|(_, name)| name.clone())).collect();
        Printer { table, others, json: JsonLines::new(names.iter().map(String::as_str)), names, format }
    }

    /// However slowly the output is read, the snapshot ends at once. `read` returns its version.
    fn spooled(&self, read: impl FnOnce(&mut BufWriter<File>) -> Result<i64>) -> Result<()> {
        let mut spool = BufWriter::new(tempfile::tempfile()?);
        self.header(&mut spool)?;
        let version = read(&mut spool)?;
        let mut spool = spool.into_inner().map_err(io::IntoInnerError::into_error)?;
        spool.rewind()?;
        io::copy(&mut spool, &mut io::stdout().lock())?;
        eprintln!("Current version: {version}");
        Ok(())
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
            .filter(|((id, _), _)| change.operation != Operation::Delete && change.touches(*id))
            .map(|((_, name), value)| format!(", {name} {}", shorten(value)))
            .collect();
        format!("{}  {} {key}: {word}{values}", change.version, self.table.table)
    }
}
