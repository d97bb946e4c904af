//! How the target spells each key that SQL Server's Change Tracking feeds.
//!
//! To SQL Server `'a'`, `'A'` and `'a '` may be one key, while a target takes them for three. Change
//! Tracking tells that such a key has changed, but not how it was spelled. So the sync's home notes each
//! spelling before it is delivered, under a *likeness* that all equal keys of one table share. When a
//! key comes in another spelling, the target gets a delete of the old one.

use std::collections::{BTreeMap, HashSet};

use rowtide_db::state::{Readers, share_table};
use rowtide_db::{Connection, Error, Result, Value, params};
use rowtide_model::Operation;
use rowtide_sqlserver::tracking::Tracked;
use rowtide_sqlserver::{Column, Server};

use super::{Extraction, alias};
use crate::definition::{KnownTable, Mask};
use crate::json;
use crate::rows::{Encoding, Row, Rows, Spool, Writer};
use crate::target::event::digest;

/// So many rows are looked up together, or fewer if they are large.
const BATCH_ROWS: usize = 1_000;
const BATCH_BYTES: usize = 4 << 20;

pub(super) struct Spellings {
    owner: i64,
    /// The table's `begin_version`.
    began: i64,
    /// The key's columns, each with its place among those that the target gets.
    key: Vec<(usize, Column)>,
}

/// For each likeness and spelling, the version at which the key lost that spelling, if it has.
type Notes = BTreeMap<(i64, Vec<u8>), Option<i64>>;

/// A row that was read, without its checksums.
struct Arrival {
    row: Vec<Value>,
    key: Vec<Value>,
    likeness: i64,
}

/// Rows that are changes: those after one version, as read when the newest was another.
#[derive(Clone, Copy)]
pub(crate) struct Span {
    pub after: i64,
    pub to: i64,
}

pub(crate) fn create(db: &mut Connection) -> Result<()> {
    let (table, storage) = (table_in(db), db.engine().pick("", "WITHOUT ROWID"));
    db.batch(&format!(
        "CREATE TABLE {table} (
             likeness bigint NOT NULL, spelling bytea NOT NULL, owner bigint NOT NULL, began bigint NOT NULL,
             ended bigint, PRIMARY KEY (likeness, spelling)) {storage};
         CREATE INDEX rowtide_spellings_owners ON {table} (owner, began, ended)"
    ))?;
    share_table(db, "rowtide.spellings", Readers::Nobody)
}

pub(crate) fn forget(db: &mut Connection, table: &KnownTable) -> Result<()> {
    db.execute("DELETE FROM rowtide.spellings WHERE owner = $1", params![owner(table)]).map(drop)
}

fn table_in(db: &Connection) -> String {
    db.engine().own_object("rowtide", "spellings")
}

fn owner(table: &KnownTable) -> i64 {
    number(json::write(&(&table.name, table.known_since)).as_bytes())
}

fn number(bytes: &[u8]) -> i64 {
    i64::from_be_bytes(*digest(bytes).first_chunk().expect("a digest has 16 bytes"))
}

impl Extraction {
    fn spelled_key(&self) -> impl Iterator<Item = usize> {
        self.source.key.iter().copied().filter(|&place| self.native(place).has_spellings())
    }

    /// A key in the clear must not reach the home, which is often the target.
    pub(super) fn refuse_hashed_spellings(&self) -> Result<()> {
        let Some(place) = self.spelled_key().find(|&place| self.known[place].mask == Mask::Hash) else {
            return Ok(());
        };
        let (table, column) = (&self.source.name, &self.known[place].name);
        Err(Error::invalid(format!(
            "the key {table}.{column} is hashed, and Change Tracking does not tell how it was spelled before a change"
        ))
        .fix("sync the table with --enable cdc, or leave its key unmasked"))
    }

    /// Has the spellings noted from now on, if the feed needs that. Drops those that no read can need.
    pub fn note_spellings(&mut self, home: &mut Connection, table: &KnownTable) -> Result<()> {
        let Some(&Tracked { begin_version: began, min_valid_version, .. }) = self.source.tracked() else {
            return Ok(());
        };
        if self.spelled_key().next().is_none() {
            return Ok(());
        }
        let (owner, lead) = (owner(table), self.lead());
        let (table, oldest) = (table_in(home), min_valid_version.unwrap_or(0));
        home.batch(&format!(
            "DELETE FROM {table} WHERE owner = {owner} AND began < {began};
             DELETE FROM {table} WHERE owner = {owner} AND began = {began} AND ended < {oldest}"
        ))?;
        let part =
            |(in_shape, &in_source): (&usize, &usize)| (in_shape - lead, self.native(in_source).clone());
        let key = self.shape.key.iter().zip(&self.source.key).map(part).collect();
        self.spellings = Some(Spellings { owner, began, key });
        Ok(())
    }

    /// What a query must have after its columns. Values that the server finds equal have one checksum.
    pub(super) fn checksums(&self) -> Vec<String> {
        match self.spellings {
            Some(_) => self.spelled_key().map(|place| format!("CHECKSUM({})", alias(place))).collect(),
            None => Vec::new(),
        }
    }

    /// Notes the keys of rows that were read, and takes their checksums off. Changes get the deletes of
    /// their keys' old spellings before them.
    pub fn respell(
        &self,
        server: &mut Server,
        home: &mut Connection,
        rows: Rows,
        span: Option<Span>,
    ) -> Result<Rows> {
        let Some(spellings) = &self.spellings else { return Ok(rows) };
        let (spool, width) = (Spool::default(), self.included().count());
        let mut writer = Writer::new(&spool, Encoding::Values);
        let (mut rows, mut pass) = (rows.values().peekable(), Pass { spellings, server, home, width });
        while rows.peek().is_some() {
            let (mut batch, mut bytes) = (Vec::new(), 0);
            while let Some(row) = rows.next_if(|_| batch.len() < BATCH_ROWS && bytes < BATCH_BYTES) {
                let arrival = pass.arrival(row?);
                bytes += arrival.row.iter().map(Value::size).sum::<usize>();
                batch.push(arrival);
            }
            pass.run(&batch, span, &mut writer)?;
        }
        writer.finish()
    }
}

/// The work on one table's rows. Each has `width` columns, after an operation if it is a change.
struct Pass<'a> {
    spellings: &'a Spellings,
    server: &'a mut Server,
    home: &'a mut Connection,
    width: usize,
}

impl Pass<'_> {
    fn arrival(&self, mut row: Vec<Value>) -> Arrival {
        let parts = &self.spellings.key;
        let spelled = parts.iter().filter(|(_, column)| column.has_spellings()).count();
        let mut alike = row.split_off(row.len() - spelled);
        let values = &row[row.len() - self.width..];
        let plain = parts.iter().filter(|(_, column)| !column.has_spellings());
        alike.extend(plain.map(|(place, _)| values[*place].clone()));
        alike.extend([self.spellings.owner, self.spellings.began].map(Value::Int));
        let key = parts.iter().map(|(place, _)| values[*place].clone()).collect();
        Arrival { key, likeness: number(&Row::encode(&alike)), row }
    }

    fn run(&mut self, batch: &[Arrival], span: Option<Span>, writer: &mut Writer) -> Result<()> {
        let noted = self.look_up(batch)?;
        let mut notes = noted.clone();
        let outdated = span.map_or(Ok(Vec::new()), |span| self.outdated(batch, &noted, span))?;
        for (arrival, old) in &outdated {
            writer.values(&self.delete(arrival, old))?;
            end(&mut notes, (arrival.likeness, Row::encode(old)), span);
        }
        for Arrival { row, key, likeness } in batch {
            writer.values(row)?;
            let note = (*likeness, Row::encode(key));
            if span.is_some() && row[row.len() - self.width - 1] == Value::Int(Operation::Delete as i64) {
                end(&mut notes, note, span);
            } else {
                notes.insert(note, None);
            }
        }
        notes.retain(|note, ended| noted.get(note) != Some(ended));
        self.store(&notes)
    }

    fn look_up(&mut self, batch: &[Arrival]) -> Result<Notes> {
        let likenesses: Vec<_> = batch.iter().map(|arrival| arrival.likeness.to_string()).collect();
        let (table, likenesses) = (table_in(self.home), likenesses.join(", "));
        let query = format!("SELECT likeness, spelling, ended FROM {table} WHERE likeness IN ({likenesses})");
        let rows: Vec<(i64, Vec<u8>, Option<i64>)> = self.home.query(&query, &[])?;
        Ok(rows.into_iter().map(|(likeness, spelling, ended)| ((likeness, spelling), ended)).collect())
    }

    /// The other spellings of these keys that the target may have. A delete that was read but has not
    /// surely been delivered counts again.
    fn outdated<'a>(
        &mut self,
        batch: &'a [Arrival],
        noted: &Notes,
        span: Span,
    ) -> Result<Vec<(&'a Arrival, Vec<Value>)>> {
        let (mut suspects, mut seen) = (Vec::new(), HashSet::new());
        for arrival in batch {
            let spelling = Row::encode(&arrival.key);
            if !seen.insert(spelling.clone()) {
                continue;
            }
            let alike = noted.range((arrival.likeness, Vec::new())..);
            for ((_, old), ended) in alike.take_while(|((likeness, _), _)| *likeness == arrival.likeness) {
                if *old != spelling && ended.is_none_or(|ended| ended >= span.after) {
                    suspects.push((arrival, Row::decode(old)?));
                }
            }
        }
        // Different keys may share a checksum, and only the server knows its collation.
        let mut verdicts = Vec::new();
        for suspects in suspects.chunks(BATCH_ROWS) {
            let questions: Vec<_> =
                suspects.iter().map(|(arrival, old)| self.is_equal(&arrival.key, old)).collect();
            verdicts.extend(self.server.query::<bool>(&questions.join(";\n"))?);
        }
        Ok(suspects
            .into_iter()
            .zip(verdicts)
            .filter_map(|(suspect, is_equal)| is_equal.then_some(suspect))
            .collect())
    }

    fn is_equal(&self, key: &[Value], old: &[Value]) -> String {
        let part =
            |((_, column), (new, old)): (&(usize, Column), (&Value, &Value))| match column.has_spellings() {
                true => format!("{} = {}", column.literal(new), column.literal(old)),
                false => format!("1 = {}", u8::from(new == old)),
            };
        let parts: Vec<_> = self.spellings.key.iter().zip(key.iter().zip(old)).map(part).collect();
        format!("SELECT IIF({}, 1, 0)", parts.join(" AND "))
    }

    /// The change that deletes an old spelling, at the version of the one that shows it.
    fn delete(&self, arrival: &Arrival, old: &[Value]) -> Vec<Value> {
        let lead = arrival.row.len() - self.width;
        let mut row = arrival.row[..lead].to_vec();
        row[lead - 1] = Value::Int(Operation::Delete as i64);
        row.resize(lead + self.width, Value::Null);
        for ((place, _), value) in self.spellings.key.iter().zip(old) {
            row[lead + place] = value.clone();
        }
        row
    }

    fn store(&mut self, notes: &Notes) -> Result<()> {
        if notes.is_empty() {
            return Ok(());
        }
        let (Spellings { owner, began, .. }, engine) = (self.spellings, self.home.engine());
        let row = |((likeness, spelling), ended): (&(i64, Vec<u8>), &Option<i64>)| {
            let ended = engine.literal(&Value::from(*ended));
            format!("({likeness}, {}, {owner}, {began}, {ended})", engine.bytes(spelling))
        };
        let table = table_in(self.home);
        self.home.batch(&format!(
            "INSERT INTO {table} VALUES {}
             ON CONFLICT (likeness, spelling) DO UPDATE SET ended = excluded.ended",
            notes.iter().map(row).collect::<Vec<_>>().join(", ")
        ))
    }
}

fn end(notes: &mut Notes, note: (i64, Vec<u8>), span: Option<Span>) {
    if let Some(ended) = notes.get_mut(&note) {
        *ended = ended.or(span.map(|span| span.to));
    }
}
