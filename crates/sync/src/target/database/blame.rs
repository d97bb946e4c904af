//! Finding the row and the column behind a refused batch, by trying halves of it.

use std::ops::{ControlFlow, Range};
use std::sync::Arc;

use rowtide_db::{Connection, Error, Result, Value};

use super::merge::{self, Care, Merge};
use super::staging::Staging;
use super::table::Table;
use super::{UNIQUE_VIOLATION, list};
use crate::rows::{Encoding, Net, Rows, Spool, Writer};
use crate::shape::Form;
use crate::target::{Action, Place, Step};

const FOREIGN_KEY_VIOLATION: &str = "23503";

/// The error for one value that the target cannot hold.
pub(super) fn unfit(table: &Table, key: &[Value], column: Option<usize>, cause: &str) -> Error {
    let key = table.key().into_iter().zip(key).map(|(name, value)| format!("{name} = {value}"));
    let key = key.collect::<Vec<_>>().join(", ");
    let column = column.map(|place| &table.columns[place]);
    let column = column.map(|column| format!(", column {} ({})", column.name, column.declared_type));
    let remedy = match table.exists {
        true => format!("widen that column or loosen the constraint in the target's {}", table.name),
        false => format!("create {} in the target with a wider column, such as text", table.name),
    };
    let (source, column) = (&table.shape.source, column.unwrap_or_default());
    Error::invalid(format!("the target cannot hold a row of {source}: key {key}{column}: {cause}")).fix(
        format!("{remedy}; or correct the row in the source; or leave the column out with --exclude-columns"),
    )
}

/// Adds to an error what the user needs to mend it.
pub(super) fn explain(db: &mut Connection, steps: &[Step], error: Error) -> Error {
    match error.sql_state().unwrap_or_default() {
        UNIQUE_VIOLATION => error.context("the target").fix(
            "drop that unique index or make it DEFERRABLE; if rows only swap values, GRANT SET ON PARAMETER \
             session_replication_role to the sync's role",
        ),
        FOREIGN_KEY_VIOLATION => {
            error.context("the target").fix("sync both tables, or drop that foreign key")
        }
        // Data exceptions, broken constraints and sizes past a limit.
        state if ["22", "23", "54"].iter().any(|class| state.starts_with(class)) => {
            let mut findings = steps.iter().filter_map(|step| search_step(db, step, state).ok().flatten());
            findings.next().unwrap_or_else(|| error.clone().context("the target"))
        }
        "" => error,
        _ => error.context("the target"),
    }
}

fn search_step(db: &mut Connection, step: &Step, state: &str) -> Result<Option<Error>> {
    let table = Arc::new(Table::resolve(db, &step.shape)?);
    let loaded;
    let (place, parts) = match &step.action {
        Action::Append(place, rows) => (*place, vec![rows]),
        Action::Merge(place, net) => (*place, vec![&net.changed, &net.new]),
        Action::Publish(_) if table.exists => {
            loaded =
                read(db, &format!("SELECT {} FROM {}", list("", table.names()), table.sql(Place::Load)))?;
            (Place::Table, vec![&loaded])
        }
        _ => return Ok(None),
    };
    let appends = matches!(step.action, Action::Append(..)) || table.shape.form == Form::Events;
    let search = Search { table, place, appends, state };
    parts.into_iter().find_map(|rows| search.run(db, rows).transpose()).transpose()
}

fn read(db: &mut Connection, query: &str) -> Result<Rows> {
    let spool = Spool::default();
    let mut writer = Writer::new(&spool, Encoding::Values);
    db.stream(query, |row| writer.values(&row).map(ControlFlow::Continue))?;
    writer.finish()
}

struct Search<'a> {
    table: Arc<Table>,
    place: Place,
    appends: bool,
    /// The code of the error to look for.
    state: &'a str,
}

impl Search<'_> {
    fn run(&self, db: &mut Connection, rows: &Rows) -> Result<Option<Error>> {
        let mut suspects = 0..rows.len();
        while suspects.len() > 1 {
            let middle = suspects.start + suspects.len() / 2;
            match self.try_rows(db, rows, suspects.start..middle)? {
                Some(_) => suspects.end = middle,
                None => suspects.start = middle,
            }
        }
        let Some(error) = self.try_rows(db, rows, suspects.clone())? else { return Ok(None) };
        let (table, row) = (&self.table, rows.pick(suspects, None)?);
        let key = self.key(db, &row)?;
        Ok(Some(unfit(table, &key, self.column(db, &row, &error)?, error.cause())))
    }

    fn try_rows(&self, db: &mut Connection, rows: &Rows, places: Range<usize>) -> Result<Option<Error>> {
        let (table, net) = (&self.table, Net { changed: rows.pick(places, None)?, ..Net::default() });
        let outcome = trial(db, |db| {
            if self.appends {
                return table.insert(db, table.sql(self.place), &net.changed);
            }
            let merge = Merge::stage(db, &mut Staging::default(), table, self.place, &net, Care::Staged)?;
            merge::run(db, &[merge], Care::Staged).map(drop)
        })?;
        Ok(outcome.err().filter(|error| error.sql_state() == Some(self.state)))
    }

    fn key(&self, db: &mut Connection, row: &Rows) -> Result<Vec<Value>> {
        let places = &self.table.shape.key;
        let mut key = row.pick(0..1, Some(places))?;
        if key.encoding() == Encoding::PostgresBinary {
            key = trial(db, |db| {
                let staged = Staging::default().fill(db, &self.table, "keys", places, &[&key])?;
                read(db, &format!("SELECT * FROM {staged}"))
            })??;
        }
        key.values().next().unwrap_or(Ok(Vec::new()))
    }

    /// The column whose type refuses its value, or else the one that the message names.
    fn column(&self, db: &mut Connection, row: &Rows, error: &Error) -> Result<Option<usize>> {
        for place in self.table.all_places() {
            let value = row.pick(0..1, Some(&[place]))?;
            if trial(db, |db| Staging::default().fill(db, &self.table, "value", &[place], &[&value]))?
                .is_err()
            {
                return Ok(Some(place));
            }
        }
        let first_sentence = error.cause().split(" (").next().unwrap_or_default();
        let is_named = |name: &str| {
            let starts = first_sentence.match_indices(name).map(|(at, _)| first_sentence.split_at(at));
            starts.into_iter().any(|(before, rest)| {
                !before.ends_with(char::is_alphanumeric)
                    && !rest[name.len()..].starts_with(char::is_alphanumeric)
            })
        };
        let named: Vec<_> = self
            .table
            .all_places()
            .into_iter()
            .filter(|&at| is_named(&self.table.columns[at].name))
            .collect();
        Ok(named.first().copied().filter(|_| named.len() == 1))
    }
}

/// Does `work` and undoes it.
fn trial<T>(db: &mut Connection, work: impl FnOnce(&mut Connection) -> Result<T>) -> Result<Result<T>> {
    db.batch("BEGIN")?;
    let outcome = work(db);
    db.batch("ROLLBACK").map(|()| outcome)
}
