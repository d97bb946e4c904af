//! Printing changes: as sentences for people, and as the change table's columns for programs.

use std::collections::HashMap;
use std::io::Write;

use rowtide::capture::read::{self, Selected};
use rowtide::capture::{CapturedColumn, Instance};
use rowtide::{Change, Connection, Error, Location, Lsn, Operation, Result, Value};

use super::output::{JsonLines, RowFormat, local_time, printable, write_csv};

/// People get the start of a longer value.
const LONGEST_SHOWN: usize = 60;

pub struct ChangePrinter<W> {
    out: W,
    format: RowFormat,
    /// Whether JSON says which table a change is of.
    names_tables: bool,
    keys: HashMap<i32, (Vec<CapturedColumn>, JsonLines)>,
    csv_header: Option<Vec<Value>>,
    before_update: Option<Change>,
    commit_times: CommitTimes,
}

impl<W: Write> ChangePrinter<W> {
    pub fn new(out: W, format: RowFormat, location: Location, names_tables: bool) -> ChangePrinter<W> {
        let commit_times = CommitTimes { location, db: None, last: (Lsn::ZERO, String::new()) };
        ChangePrinter {
            out,
            format,
            names_tables,
            keys: HashMap::new(),
            csv_header: None,
            before_update: None,
            commit_times,
        }
    }

    /// Writes the CSV header, which must fit every row.
    pub fn begin(&mut self, selected: &Selected, is_net: bool) -> Result<()> {
        let instances = selected.selections.iter().map(|selection| &selection.instance).chain(&selected.idle);
        match instances.collect::<Vec<_>>()[..] {
            _ if !matches!(self.format, RowFormat::Csv | RowFormat::CsvRaw) => Ok(()),
            [] => Ok(()),
            [only] => self.check_header(only, !is_net),
            _ => Err(Error::invalid("CSV has one header, so it holds one table")
                .fix("name a table, or use --format jsonl")),
        }
    }

    pub fn print(&mut self, instance: &Instance, change: Change) -> Result<()> {
        if self.format == RowFormat::Table {
            return self.print_sentence(instance, change);
        }
        let mask = change.mask.as_ref().map(|mask| mask.as_bytes());
        let own = [
            Some(change.lsn.into()),
            change.seqval.map(Value::from),
            Some((change.operation as i64).into()),
            Some(mask.into()),
        ];
        let row = own.iter().flatten().chain(&change.values);
        if self.format != RowFormat::Jsonl {
            return Ok(write_csv(&mut self.out, row, self.format)?);
        }
        let table = self.names_tables.then(|| Value::from(instance.source.to_string()));
        if self.keys.get(&instance.id).is_none_or(|(columns, _)| *columns != instance.columns) {
            let names =
                table.iter().map(|_| "__$table").chain(column_names(instance, change.seqval.is_some()));
            self.keys.insert(instance.id, (instance.columns.clone(), JsonLines::new(names)));
        }
        Ok(self.keys[&instance.id].1.write(&mut self.out, table.iter().chain(row))?)
    }

    pub fn flush(&mut self) -> Result<()> {
        Ok(self.out.flush()?)
    }

    fn check_header(&mut self, instance: &Instance, has_seqval: bool) -> Result<()> {
        let header: Vec<_> = column_names(instance, has_seqval).map(Value::from).collect();
        match &self.csv_header {
            None => Ok(write_csv(&mut self.out, &*self.csv_header.insert(header), self.format)?),
            Some(written) if *written == header => Ok(()),
            Some(_) => Err(Error::invalid(format!(
                "the columns of {} have changed since the CSV header",
                instance.source
            ))
            .fix("start again with --from, or use --format jsonl")),
        }
    }

    fn print_sentence(&mut self, instance: &Instance, change: Change) -> Result<()> {
        if change.operation == Operation::BeforeUpdate {
            self.before_update = Some(change);
            return Ok(());
        }
        let value = |change: &Change, column: &CapturedColumn| {
            change.values.get(column.ordinal as usize - 1).map_or(String::new(), shorten)
        };
        let before = self.before_update.take();
        let is_shown = |column: &&CapturedColumn| match (&change.mask, change.operation) {
            (Some(mask), Operation::AfterUpdate) => {
                mask.is_set(column.ordinal as usize) && column.key_ordinal.is_none()
            }
            _ => column.key_ordinal.is_none() && !change.values[column.ordinal as usize - 1].is_null(),
        };
        let details = instance.columns.iter().filter(is_shown).map(|column| match &before {
            Some(before) => format!("{} {} → {}", column.name, value(before, column), value(&change, column)),
            None => format!("{} {}", column.name, value(&change, column)),
        });
        let details = details.collect::<Vec<_>>().join(", ");
        let what = match change.operation {
            _ if before.is_some() => details,
            Operation::Insert => format!("inserted ({details})"),
            Operation::Delete => format!("deleted ({details})"),
            Operation::Merge => format!("merged ({details})"),
            _ => format!("updated ({details})"),
        };
        let source = &instance.source;
        let table = if ["public", "main"].contains(&&*source.schema) {
            source.table.clone()
        } else {
            source.to_string()
        };
        let key: String =
            instance.key().iter().map(|column| format!(" {}", value(&change, column))).collect();
        let sentence = printable(format!("{table}{key}: {}", what.trim_end_matches(" ()")));
        Ok(writeln!(self.out, "{}  {sentence}", self.commit_times.of(change.lsn)?)?)
    }
}

fn column_names(instance: &Instance, has_seqval: bool) -> impl Iterator<Item = &str> {
    let own = ["__$start_lsn", "__$seqval", "__$operation", "__$update_mask"];
    own.into_iter()
        .filter(move |name| has_seqval || *name != "__$seqval")
        .chain(instance.columns.iter().map(|column| column.name.as_str()))
}

fn shorten(value: &Value) -> String {
    let text = value.to_string();
    match text.char_indices().nth(LONGEST_SHOWN) {
        Some((end, _)) => format!("{}…", &text[..end]),
        None if text.is_empty() || text == "NULL" && !value.is_null() => format!("'{text}'"),
        None => text,
    }
}

/// Looks times up on a connection of its own, since the reader's is in use.
struct CommitTimes {
    location: Location,
    db: Option<Connection>,
    last: (Lsn, String),
}

impl CommitTimes {
    fn of(&mut self, lsn: Lsn) -> Result<&str> {
        if self.last.0 != lsn {
            let db = match &mut self.db {
                Some(db) => db,
                None => self.db.insert(self.location.connect()?),
            };
            self.last = (lsn, read::map_lsn_to_time(db, lsn)?.map_or(String::new(), local_time));
        }
        Ok(&self.last.1)
    }
}
