//! Printing changes: as sentences for people, and as the change table's columns for programs.

use std::collections::HashMap;
use std::io::Write;

use jiff::Timestamp;
use rowtide::sqlserver::cdc;
use rowtide::{Change, Error, Location, Lsn, Operation, Result, TableName, Value, capture};

use super::output::{JsonLines, RowFormat, local_time, printable, write_csv};

/// People get the start of a longer value.
const LONGEST_SHOWN: usize = 60;

/// Looks times up on a connection of its own, since the reader's is in use.
pub type CommitTimes = Box<dyn FnMut(Lsn) -> Result<Option<Timestamp>>>;

/// A capture instance of ours, or of a SQL Server.
pub trait Instance {
    fn id(&self) -> i32;

    fn table(&self) -> &TableName;

    /// The name of each of a change's values, and its bit in an update mask.
    fn columns(&self) -> impl Iterator<Item = (&str, i32)>;

    /// Places among the columns.
    fn key(&self) -> Vec<usize>;
}

impl Instance for capture::Instance {
    fn id(&self) -> i32 {
        self.id
    }

    fn table(&self) -> &TableName {
        &self.source
    }

    fn columns(&self) -> impl Iterator<Item = (&str, i32)> {
        self.columns.iter().map(|column| (&*column.name, column.ordinal))
    }

    fn key(&self) -> Vec<usize> {
        capture::Instance::key(self).iter().map(|column| column.ordinal as usize - 1).collect()
    }
}

impl Instance for cdc::Instance {
    fn id(&self) -> i32 {
        self.id
    }

    fn table(&self) -> &TableName {
        &self.table
    }

    fn columns(&self) -> impl Iterator<Item = (&str, i32)> {
        self.columns.iter().map(|captured| (&*captured.column.name, captured.ordinal))
    }

    fn key(&self) -> Vec<usize> {
        self.key.clone()
    }
}

pub struct ChangePrinter<W> {
    out: W,
    format: RowFormat,
    /// Whether JSON says which table a change is of.
    names_tables: bool,
    keys: HashMap<i32, (Vec<String>, JsonLines)>,
    csv_header: Option<Vec<Value>>,
    before_update: Option<Change>,
    commit_times: CommitTimes,
    last_commit: (Lsn, String),
}

impl<W: Write> ChangePrinter<W> {
    pub fn new(out: W, format: RowFormat, location: Location, names_tables: bool) -> ChangePrinter<W> {
        let mut own = None;
        let commit_times = move |lsn| {
            let db = match &mut own {
                Some(db) => db,
                None => own.insert(location.connect()?),
            };
            capture::read::map_lsn_to_time(db, lsn)
        };
        ChangePrinter::with_times(out, format, Box::new(commit_times), names_tables)
    }

    pub fn with_times(
        out: W,
        format: RowFormat,
        commit_times: CommitTimes,
        names_tables: bool,
    ) -> ChangePrinter<W> {
        ChangePrinter {
            out,
            format,
            names_tables,
            keys: HashMap::new(),
            csv_header: None,
            before_update: None,
            commit_times,
            last_commit: (Lsn::ZERO, String::new()),
        }
    }

    /// Writes the CSV header, which must fit every row.
    pub fn begin(&mut self, instances: &[&impl Instance], is_net: bool) -> Result<()> {
        match *instances {
            _ if !matches!(self.format, RowFormat::Csv | RowFormat::CsvRaw) => Ok(()),
            [] => Ok(()),
            [only] => self.check_header(only, !is_net),
            _ => Err(Error::invalid("CSV has one header, so it holds one table")
                .fix("name a table, or use --format jsonl")),
        }
    }

    pub fn print(&mut self, instance: &impl Instance, change: Change) -> Result<()> {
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
        let table = self.names_tables.then(|| Value::from(instance.table().to_string()));
        let names = || instance.columns().map(|(name, _)| name);
        if self.keys.get(&instance.id()).is_none_or(|(known, _)| !names().eq(known)) {
            let all = table.iter().map(|_| "__$table").chain(column_names(instance, change.seqval.is_some()));
            self.keys.insert(instance.id(), (names().map(Into::into).collect(), JsonLines::new(all)));
        }
        Ok(self.keys[&instance.id()].1.write(&mut self.out, table.iter().chain(row))?)
    }

    pub fn flush(&mut self) -> Result<()> {
        Ok(self.out.flush()?)
    }

    fn check_header(&mut self, instance: &impl Instance, has_seqval: bool) -> Result<()> {
        let header: Vec<_> = column_names(instance, has_seqval).map(Value::from).collect();
        match &self.csv_header {
            None => Ok(write_csv(&mut self.out, &*self.csv_header.insert(header), self.format)?),
            Some(written) if *written == header => Ok(()),
            Some(_) => Err(Error::invalid(format!(
                "the columns of {} have changed since the CSV header",
                instance.table()
            ))
            .fix("start again with --from, or use --format jsonl")),
        }
    }

    fn print_sentence(&mut self, instance: &impl Instance, change: Change) -> Result<()> {
        if change.operation == Operation::BeforeUpdate {
            self.before_update = Some(change);
            return Ok(());
        }
        let (before, key) = (self.before_update.take(), instance.key());
        let value = |change: &Change, place: usize| change.values.get(place).map_or(String::new(), shorten);
        let is_shown = |&(place, (_, ordinal)): &(usize, (&str, i32))| match (&change.mask, change.operation)
        {
            _ if key.contains(&place) => false,
            (Some(mask), Operation::AfterUpdate) => mask.is_set(ordinal as usize),
            _ => !change.values[place].is_null(),
        };
        let details =
            instance.columns().enumerate().filter(is_shown).map(|(place, (name, _))| match &before {
                Some(before) => format!("{name} {} → {}", value(before, place), value(&change, place)),
                None => format!("{name} {}", value(&change, place)),
            });
        let details = details.collect::<Vec<_>>().join(", ");
        let what = match change.operation {
            _ if before.is_some() => details,
            Operation::Insert => format!("inserted ({details})"),
            Operation::Delete => format!("deleted ({details})"),
            Operation::Merge => format!("merged ({details})"),
            _ => format!("updated ({details})"),
        };
        let source = instance.table();
        let table = if ["public", "main", "dbo"].contains(&&*source.schema) {
            source.table.clone()
        } else {
            source.to_string()
        };
        let key: String = key.iter().map(|&place| format!(" {}", value(&change, place))).collect();
        let sentence = printable(format!("{table}{key}: {}", what.trim_end_matches(" ()")));
        if self.last_commit.0 != change.lsn {
            self.last_commit =
                (change.lsn, (self.commit_times)(change.lsn)?.map_or(String::new(), local_time));
        }
        Ok(writeln!(self.out, "{}  {sentence}", self.last_commit.1)?)
    }
}

fn column_names(instance: &impl Instance, has_seqval: bool) -> impl Iterator<Item = &str> {
    let own = ["__$start_lsn", "__$seqval", "__$operation", "__$update_mask"];
    own.into_iter()
        .filter(move |name| has_seqval || *name != "__$seqval")
        .chain(instance.columns().map(|(name, _)| name))
}

/// A value for people.
pub fn shorten(value: &Value) -> String {
    let text = value.to_string();
    match text.char_indices().nth(LONGEST_SHOWN) {
        Some((end, _)) => format!("{}…", &text[..end]),
        None if text.is_empty() || text == "NULL" && !value.is_null() => format!("'{text}'"),
        None => text,
    }
}
