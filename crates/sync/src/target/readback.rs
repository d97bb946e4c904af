//! Targets whose tables can be compared with the source's.

use std::sync::Arc;

use rowtide_db::{Error, Result, Value};
use rowtide_model::TableName;

use super::Checkpoint;
use crate::rows::{Encoding, Rows};
use crate::shape::Shape;

pub(crate) trait Readback {
    /// The checkpoint of a sync and its source's id, without a claim.
    fn peek(&mut self, sync: &str) -> Result<Option<(String, Checkpoint)>>;

    fn compare(&mut self, shape: &Arc<Shape>) -> Result<Box<dyn Compare + '_>>;
}

/// One table's comparison.
pub(crate) trait Compare {
    fn encoding(&self) -> Encoding;

    /// Compares one range of the source's rows, which have the data columns alone.
    fn add(&mut self, rows: &Rows) -> Result<()>;

    /// After the last range: finds the rows that only the target has.
    fn end_ranges(&mut self) -> Result<()>;

    /// Lets off rows with these keys, and returns how many had a flaw.
    fn excuse(&mut self, keys: &Rows) -> Result<u64>;

    /// Visits each wrong row's key, in order.
    fn flaws(&mut self, visit: &mut dyn FnMut(Vec<Value>, Flaw) -> Result<()>) -> Result<()>;
}

/// How a row of the target is wrong.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Flaw {
    Missing,
    /// The source has no such row.
    Extra,
    /// These columns differ.
    Values(Vec<String>),
}

impl Flaw {
    /// From `missing`, `extra`, or a digit for each of these columns that is 1 where it differs.
    pub(super) fn read<'a>(noted: &Value, columns: impl Iterator<Item = &'a String>) -> Flaw {
        match noted.to_string().as_str() {
            "missing" => Flaw::Missing,
            "extra" => Flaw::Extra,
            signs => {
                let differing = columns.zip(signs.chars()).filter(|(_, sign)| *sign == '1');
                Flaw::Values(differing.map(|(name, _)| name.clone()).collect())
            }
        }
    }
}

pub(super) fn no_table(name: &TableName) -> Error {
    Error::invalid(format!("the target has no table {name}")).fix("let the sync finish its first copy")
}
