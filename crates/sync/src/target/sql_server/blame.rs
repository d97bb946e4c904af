//! Finding the rows behind a refused batch.

use std::ops::RangeInclusive;
use std::sync::Arc;

use rowtide_db::{Error, Result, Value};
use rowtide_sqlserver::{Column, Server};

use super::merge::{self, Merge};
use super::table::Table;
use crate::rows::{Net, Rows};
use crate::target::{Action, Place, Rejection, Step};

/// Overflows, failed conversions, a NULL, a value that is too long, an error of a CLR type, and a
/// trigger's own error.
const REFUSALS: [u32; 15] =
    [220, 232, 235, 241, 242, 245, 293, 295, 515, 2628, 6522, 8114, 8115, 8152, 50000];
const MALFORMED_XML: RangeInclusive<u32> = 9400..=9465;

/// The error for one row that the target cannot hold.
pub(super) fn unfit(table: &Table, row: &[Value], column: Option<&Column>, cause: &str) -> Error {
    let key =
        table.key().zip(&table.shape.key).map(|(column, &place)| format!("{} = {}", column.name, row[place]));
    let (source, key) = (&table.shape.source, key.collect::<Vec<_>>().join(", "));
    let column = column.map_or(String::new(), |it| format!(", column {} ({})", it.name, it.declared_type()));
    let remedy = if table.exists {
        "widen the column or loosen the constraint in"
    } else {
        "create, with a wider column,"
    };
    Error::invalid(format!("the target cannot hold a row of {source}: key {key}{column}: {cause}")).fix(format!(
        "{remedy} the target's {}; or correct the row in the source; or set such rows aside with --on-reject dead-letter",
        table.name
    ))
}

/// Whether a row is at fault whatever other rows there are.
fn is_refusal(error: &Error) -> bool {
    let is_check = merge::is_conflict(error) && error.cause().contains("CHECK");
    let number = error.sql_state().and_then(|number| number.parse().ok());
    is_check || number.is_some_and(|number| REFUSALS.contains(&number) || MALFORMED_XML.contains(&number))
}

/// Adds to an error what the user needs to mend it.
pub(super) fn explain(server: &mut Server, steps: &[Step], error: Error) -> Error {
    if is_refusal(&error)
        && let Some(rejection) = find(server, steps, 1).ok().and_then(|mut found| found.pop())
    {
        return rejection.error;
    }
    match error.sql_state() {
        None => error,
        Some(_) if merge::is_conflict(&error) => error.context("the target").fix(
            "sync every table that a foreign key joins; give a key of text a binary collation; or drop the constraint",
        ),
        Some(_) => error.context("the target"),
    }
}

/// The first rows that are refused, at most `most`: by our own conversions, or else by the server.
pub(super) fn find(server: &mut Server, steps: &[Step], most: usize) -> Result<Vec<Rejection>> {
    let mut found = Vec::new();
    for (number, step) in steps.iter().enumerate() {
        let (Action::Append(place, _) | Action::Merge(place, _)) = &step.action else { continue };
        let table = Arc::new(Table::resolve(server, &step.shape)?);
        for rows in step.action.rows() {
            let mut refused = Vec::new();
            for row in rows.values() {
                let row = row?;
                if found.len() + refused.len() < most {
                    refused.extend(table.convert(&row).err().map(|error| (row, error)));
                }
            }
            if refused.is_empty() {
                refused = sift(server, &table, *place, rows.clone(), most - found.len())?;
            }
            found.extend(refused.into_iter().map(|(row, error)| Rejection { step: number, row, error }));
        }
    }
    Ok(found)
}

/// Tries halves of the rows, until single ones are refused.
fn sift(
    server: &mut Server,
    table: &Arc<Table>,
    place: Place,
    rows: Rows,
    most: usize,
) -> Result<Vec<(Vec<Value>, Error)>> {
    let (mut suspects, mut refused) = (vec![rows], Vec::new());
    while let Some(rows) = suspects.pop().filter(|rows| !rows.is_empty() && refused.len() < most) {
        server.batch("BEGIN TRANSACTION")?;
        let outcome = write(server, table, place, &rows);
        server.batch("IF @@TRANCOUNT > 0 ROLLBACK")?;
        match (outcome, rows.len()) {
            (Err(error), 1) if is_refusal(&error) => {
                let row = rows.values().next().expect("there is one")?;
                let error = unfit(table, &row, None, error.cause());
                refused.push((row, error));
            }
            (Err(error), count @ 2..) if is_refusal(&error) || merge::is_conflict(&error) => {
                suspects.extend([rows.pick(count / 2..count, None)?, rows.pick(0..count / 2, None)?])
            }
            _ => {}
        }
    }
    Ok(refused)
}

fn write(server: &mut Server, table: &Arc<Table>, place: Place, rows: &Rows) -> Result<()> {
    if table.is_history() {
        return table.append(server, place, rows);
    }
    let merge = Merge::stage(server, table, place, &Net { changed: rows.clone(), ..Net::default() })?;
    merge::run(server, &[merge]).map(drop)
}
