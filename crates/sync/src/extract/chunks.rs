//! Copying a table by ranges of its key, each in a short snapshot of its own. The source finds and
//! compares the bounds, since only it knows how its keys sort.

use std::ops::ControlFlow;

use rowtide_db::catalog::{self, TableKind};
use rowtide_db::{Connection, Engine, Error, ErrorKind, Result, Value, quote};
use serde::{Deserialize, Serialize};

use super::{Extraction, Portion};
use crate::feed::{SourceColumn, lock_before_snapshot};
use crate::rows::{Row, Rows, Spool};
use crate::upstream::Upstream;

/// So many rows are read to size the first chunk, and then read again with it.
const SAMPLE_ROWS: usize = 16;

/// The last key of a chunk. It is stored in the target, so it is never taken for SQL.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Cursor(String);

impl Cursor {
    pub(super) fn new(key: &[Value]) -> Cursor {
        Cursor(hex::encode(Row::encode(key)))
    }

    pub(super) fn values(&self) -> Result<Vec<Value>> {
        Row::decode(&hex::decode(&self.0).unwrap_or_default())
    }

    fn literals(&self, engine: Engine) -> Result<String> {
        Ok(engine.literals(&self.values()?))
    }
}

/// About this many rows above `after`, each following `lead`.
pub(crate) struct Chunk<'a> {
    pub extraction: &'a Extraction,
    pub(super) after: Option<&'a Cursor>,
    pub(super) lead: &'a [String],
    pub(super) rows: usize,
}

/// Sizes chunks by the rows that it has seen.
#[derive(Default)]
pub(crate) struct Chunker(Option<Portion>);

impl Chunker {
    /// The rows above `after`, each following `lead`, and where the next chunk starts if there is one.
    pub fn next(
        &mut self,
        db: &mut impl Upstream,
        extraction: &Extraction,
        after: Option<&Cursor>,
        lead: &[String],
    ) -> Result<(Rows, Option<Cursor>)> {
        let mut read = |rows| db.copy(&Chunk { extraction, after, lead, rows });
        let portion = match &mut self.0 {
            Some(portion) => portion,
            None => {
                let (sample, last) = read(SAMPLE_ROWS)?;
                if last.is_none() {
                    return Ok((sample, None));
                }
                let portion = self.0.insert(Portion::CHUNK);
                portion.suit(SAMPLE_ROWS, sample.bytes());
                portion
            }
        };
        let (rows, last) = read(portion.rows)?;
        portion.adapt(rows.bytes(), true);
        Ok((rows, last))
    }
}

pub(crate) fn copy(db: &mut Connection, chunk: &Chunk) -> Result<(Rows, Option<Cursor>)> {
    let Chunk { extraction, after, lead, rows } = *chunk;
    let (engine, source) = (db.engine(), &extraction.source);
    let key = source.key.iter().map(|&place| quote(&source.columns[place].name)).collect::<Vec<_>>();
    let outcome = db.snapshot(|db| {
        let table = open(db, extraction)?;
        let mut range = match after {
            Some(after) => format!("({}) > ({})", key.join(", "), after.literals(engine)?),
            None => refuse_null_keys(db, extraction, &key).map(|()| "1 = 1".to_owned())?,
        };
        let (key, mut last) = (key.join(", "), None);
        let bound =
            format!("SELECT {key} FROM {table} WHERE {range} ORDER BY {key} LIMIT 1 OFFSET {}", rows - 1);
        db.stream(&bound, |row| {
            last = Some(Cursor::new(&row));
            Ok(ControlFlow::Continue(()))
        })?;
        if let Some(last) = &last {
            range += &format!(" AND ({key}) <= ({})", last.literals(engine)?);
        }
        let input = |(place, alias): &(usize, String)| {
            format!("{} AS {alias}", source.columns[*place].in_table(engine))
        };
        let query = format!(
            "SELECT {} FROM (SELECT {} FROM {table} WHERE {range}) r WHERE {}",
            lead.iter().cloned().chain(extraction.outputs()).collect::<Vec<_>>().join(", "),
            extraction.inputs().iter().map(input).collect::<Vec<_>>().join(", "),
            extraction.condition(),
        );
        Ok((extraction.read(db, &query, &extraction.layout(lead.len()), &Spool::default())?, last))
    });
    outcome.map_err(|error| match error.kind() {
        ErrorKind::Denied => (error.context(format!("cannot copy {}", source.name))).fix(
            "connect as a role that may read all of its rows: with SELECT, and exempt from row security",
        ),
        _ => error,
    })
}

/// Returns the table as SQL, if it is still the one that the feed describes.
fn open(db: &mut Connection, extraction: &Extraction) -> Result<String> {
    let (engine, source) = (db.engine(), &extraction.source);
    let changed =
        || Error::new(ErrorKind::Busy, format!("{} has changed since its feed last saw it", source.name));
    let locked = lock_before_snapshot(db, [engine.table(&source.name)].into_iter());
    locked.map_err(|error| if error.sql_state() == Some("42P01") { changed() } else { error })?;
    // The feed has every row, so a copy of some would be wrong. With this, it is an error.
    db.batch(engine.pick("SET LOCAL row_security = off", ""))?;
    let table = catalog::describe(db, &source.name)?
        .filter(|table| table.id == source.table_id)
        .ok_or_else(changed)?;
    let is_there = |wanted: &SourceColumn| {
        let is_same =
            |column: &catalog::Column| column.id == wanted.id && column.declared_type == wanted.declared_type;
        table.column(&wanted.name).is_some_and(|column| engine == Engine::Sqlite || is_same(column))
    };
    if !source.columns.iter().all(is_there) {
        return Err(changed());
    }
    let only = if engine == Engine::Postgres && table.kind == TableKind::Ordinary { "ONLY " } else { "" };
    Ok(format!("{only}{}", engine.table(&source.name)))
}

/// SQLite lets them in, and no range holds them.
fn refuse_null_keys(db: &mut Connection, extraction: &Extraction, key: &[String]) -> Result<()> {
    let name = &extraction.source.name;
    let query = format!(
        "SELECT EXISTS (SELECT 1 FROM {} WHERE {} IS NULL)",
        quote(&name.table),
        key.join(" IS NULL OR ")
    );
    if db.engine() == Engine::Sqlite && db.query_one(&query, &[])? {
        return Err(Error::invalid(format!("{name} has a row with NULL in its key ({})", key.join(", ")))
            .fix("give that row a key"));
    }
    Ok(())
}
