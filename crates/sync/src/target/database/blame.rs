//! Finding the rows and the columns behind a refused batch, by trying halves of it.

use std::collections::HashSet;
use std::ops::ControlFlow;
use std::sync::Arc;

use rowtide_db::{Connection, Error, ErrorKind, Result, Value};

use super::merge::{self, Care, Merge};
use super::staging::Staging;
use super::table::Table;
use super::{UNIQUE_VIOLATION, list};
use crate::rows::{Encoding, Net, Rows, Spool, Writer};
use crate::shape::Form;
use crate::target::{Action, Place, Step};

const FOREIGN_KEY_VIOLATION: &str = "23503";

/// One row that the target refuses by itself.
pub(super) struct Finding {
    pub step: usize,
    pub row: Rows,
    pub error: Error,
}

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
    // A history gets the value whatever happens to the row later.
    let in_source = if table.shape.form == Form::Events { "" } else { "; or correct the row in the source" };
    let (source, column) = (&table.shape.source, column.unwrap_or_default());
    Error::invalid(format!("the target cannot hold a row of {source}: key {key}{column}: {cause}"))
        .fix(format!("{remedy}{in_source}; or set such rows aside with --on-reject dead-letter"))
}

/// Whether a row is at fault whatever other rows there are: by our own conversions, or by a data
/// exception, a constraint, a size past a limit or a trigger.
pub(super) fn is_refusal(error: &Error) -> bool {
    match error.sql_state() {
        None => error.kind() == ErrorKind::Invalid,
        Some(UNIQUE_VIOLATION | FOREIGN_KEY_VIOLATION) => false,
        Some(state) => ["22", "23", "54", "P0"].iter().any(|class| state.starts_with(class)),
    }
}

/// Adds to an error what the user needs to mend it.
pub(super) fn explain(db: &mut Connection, steps: &[Step], error: Error) -> Error {
    match error.sql_state() {
        None => error,
        Some(UNIQUE_VIOLATION) => error.context("the target").fix(
            "drop that unique index or make it DEFERRABLE; if rows only swap values, GRANT SET ON PARAMETER \
             session_replication_role to the sync's role",
        ),
        Some(FOREIGN_KEY_VIOLATION) => {
            error.context("the target").fix("sync both tables, or drop that foreign key")
        }
        Some(_) if is_refusal(&error) => match find(db, steps, 1).ok().and_then(|mut found| found.pop()) {
            Some(finding) => finding.error,
            None => error.context("the target"),
        },
        Some(_) => error.context("the target"),
    }
}

/// The first rows that are refused, at most `most`.
pub(super) fn find(db: &mut Connection, steps: &[Step], most: usize) -> Result<Vec<Finding>> {
    let mut findings = Vec::new();
    for (number, step) in steps.iter().enumerate() {
        let table = Arc::new(Table::resolve(db, &step.shape)?);
        let (place, parts) = match &step.action {
            Action::Append(place, _) | Action::Merge(place, _) => {
                (*place, step.action.rows().into_iter().cloned().collect())
            }
            Action::Publish(_) if table.exists => (Place::Table, vec![loaded(db, &table, &steps[..number])?]),
            _ => continue,
        };
        let appends = matches!(step.action, Action::Append(..)) || table.shape.form == Form::Events;
        let apply = |db: &mut Connection, rows: &Rows| {
            if appends {
                return table.insert(db, table.sql(place), rows);
            }
            let net = Net { changed: rows.clone(), ..Net::default() };
            let merge = Merge::stage(db, &mut Staging::default(), &table, place, &net, Care::Staged)?;
            merge::run(db, &[merge], Care::Staged).map(drop)
        };
        for rows in parts {
            for (row, error) in sift(db, rows, most - findings.len(), apply)? {
                findings.push(Finding { step: number, error: describe(db, &table, &row, error)?, row });
            }
        }
    }
    Ok(findings)
}

/// A key that the target cannot hold is not there to be deleted. `None` if the steps have no such key.
pub(super) fn without_unfit_keys(db: &mut Connection, steps: &[Step]) -> Result<Option<Vec<Step>>> {
    let (mut steps, mut has_any) = (steps.to_vec(), false);
    for Step { shape, action } in &mut steps {
        let Action::Merge(_, net) = action else { continue };
        let table = Table::resolve(db, shape)?;
        let stage = |db: &mut Connection, keys: &Rows| {
            Staging::default().fill(db, &table, "keys", &shape.key, &[keys]).map(drop)
        };
        let unfit = sift(db, net.deleted.clone(), usize::MAX, stage)?;
        let unfit = unfit.iter().map(|(key, _)| key.to_bytes()).collect::<Result<HashSet<_>>>()?;
        has_any |= !unfit.is_empty();
        net.deleted = net.deleted.without(&unfit)?;
    }
    Ok(has_any.then_some(steps))
}

/// The single rows for which `apply` is refused, in order.
fn sift(
    db: &mut Connection,
    rows: Rows,
    most: usize,
    apply: impl Fn(&mut Connection, &Rows) -> Result<()>,
) -> Result<Vec<(Rows, Error)>> {
    let (mut suspects, mut refused) = (vec![rows], Vec::new());
    while let Some(rows) = suspects.pop().filter(|rows| !rows.is_empty() && refused.len() < most) {
        let Err(error) = trial(db, |db| apply(db, &rows))? else { continue };
        // Foreign keys are checked last, so only a unique violation can hide a refusal.
        let may_hide_one = is_refusal(&error) || error.sql_state() == Some(UNIQUE_VIOLATION);
        match rows.len() {
            1 if is_refusal(&error) => refused.push((rows, error)),
            count @ 2.. if may_hide_one => {
                suspects.extend([rows.pick(count / 2..count, None)?, rows.pick(0..count / 2, None)?])
            }
            _ => {}
        }
    }
    Ok(refused)
}

/// The rows of a table's load, as the earlier steps of the commit leave it.
fn loaded(db: &mut Connection, table: &Arc<Table>, earlier: &[Step]) -> Result<Rows> {
    trial(db, |db| {
        for step in earlier.iter().filter(|step| step.shape == table.shape) {
            if let Action::Merge(Place::Load, net) = &step.action {
                let merge = Merge::stage(db, &mut Staging::default(), table, Place::Load, net, Care::Staged)?;
                merge::run(db, &[merge], Care::Staged)?;
            }
        }
        read(db, &format!("SELECT {} FROM {}", list("", table.names()), table.sql(Place::Load)))
    })?
    // Then it is an earlier step that is refused.
    .or_else(|error| if is_refusal(&error) { Ok(Rows::default()) } else { Err(error) })
}

fn read(db: &mut Connection, query: &str) -> Result<Rows> {
    let spool = Spool::default();
    let mut writer = Writer::new(&spool, Encoding::Values);
    db.stream(query, |row| writer.values(&row).map(ControlFlow::Continue))?;
    writer.finish()
}

/// Our own conversions have named key and column already.
fn describe(db: &mut Connection, table: &Table, row: &Rows, error: Error) -> Result<Error> {
    if error.sql_state().is_none() {
        return Ok(error);
    }
    Ok(unfit(table, &key(db, table, row)?, column(db, table, row, &error)?, error.cause()))
}

fn key(db: &mut Connection, table: &Table, row: &Rows) -> Result<Vec<Value>> {
    let places = &table.shape.key;
    let mut key = row.pick(0..1, Some(places))?;
    if key.encoding() == Encoding::PostgresBinary {
        key = trial(db, |db| {
            let staged = Staging::default().fill(db, table, "keys", places, &[&key])?;
            read(db, &format!("SELECT * FROM {staged}"))
        })??;
    }
    key.values().next().unwrap_or(Ok(Vec::new()))
}

/// The column whose type refuses its value, or else the one that the message names.
fn column(db: &mut Connection, table: &Table, row: &Rows, error: &Error) -> Result<Option<usize>> {
    for place in table.all_places() {
        let value = row.pick(0..1, Some(&[place]))?;
        if trial(db, |db| Staging::default().fill(db, table, "value", &[place], &[&value]))?.is_err() {
            return Ok(Some(place));
        }
    }
    let first_sentence = error.cause().split(" (").next().unwrap_or_default();
    let is_named = |place: &usize| {
        let name = &table.columns[*place].name;
        first_sentence.match_indices(name).any(|(at, _)| {
            !first_sentence[..at].ends_with(char::is_alphanumeric)
                && !first_sentence[at + name.len()..].starts_with(char::is_alphanumeric)
        })
    };
    let named: Vec<_> = table.all_places().into_iter().filter(is_named).collect();
    Ok(named.first().copied().filter(|_| named.len() == 1))
}

/// Does `work` and undoes it.
fn trial<T>(db: &mut Connection, work: impl FnOnce(&mut Connection) -> Result<T>) -> Result<Result<T>> {
    db.batch("BEGIN")?;
    let outcome = work(db);
    db.batch("ROLLBACK").map(|()| outcome)
}
