//! Rows that a service will not take.

use rowtide_db::{Error, Result, Value};

use super::Rejection;
use crate::shape::Shape;

/// Those of the last commit.
#[derive(Default)]
pub(super) struct Rejected {
    rows: Vec<Rejection>,
    bytes: usize,
}

impl Rejected {
    /// Any more are found when the commit is tried without these.
    const MOST_BYTES: usize = 16 << 20;

    /// Fails once it is time to stop looking for more.
    pub fn add(&mut self, step: usize, row: Vec<Value>, error: Error) -> Result<()> {
        self.bytes += row.iter().map(Value::size).sum::<usize>() + error.cause().len();
        self.rows.push(Rejection { step, row, error });
        if self.bytes > Rejected::MOST_BYTES { self.outcome() } else { Ok(()) }
    }

    pub fn outcome(&self) -> Result<()> {
        self.rows.first().map_or(Ok(()), |first| Err(first.error.clone()))
    }

    pub fn take(&mut self) -> Vec<Rejection> {
        std::mem::take(self).rows
    }
}

/// Names the table and the row's key. `cause` starts with the column, if one is to blame.
pub(super) fn refusal(service: &str, shape: &Shape, row: &[Value], cause: &str, remedy: &str) -> Error {
    let key = shape.key.iter().map(|&place| format!("{} = {}", shape.columns[place].name, row[place]));
    let (table, key) = (&shape.source, key.collect::<Vec<_>>().join(", "));
    Error::invalid(format!("{service} cannot take a row of {table}: key {key}: {cause}"))
        .fix(format!("{remedy}; or set such rows aside with --on-reject dead-letter"))
}
