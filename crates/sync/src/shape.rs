//! A table as a target gets it.

use rowtide_db::{Engine, Error};
use rowtide_model::TableName;
use serde::{Deserialize, Serialize};

/// Names of the columns that rowtide adds.
pub mod meta {
    pub const PREFIX: &str = "__$";
    pub const LSN: &str = "__$start_lsn";
    pub const SEQVAL: &str = "__$seqval";
    pub const OPERATION: &str = "__$operation";
    /// NULL in copied rows.
    pub const MASK: &str = "__$update_mask";
    pub const COMMIT_TIME: &str = "__$commit_time";
    /// From Change Tracking, in place of the LSN, seqval, mask and time.
    pub const VERSION: &str = "__$version";
    pub const DELETED_AT: &str = "__$deleted_at";
    pub const VALID_FROM: &str = "__$valid_from";
    pub const VALID_TO: &str = "__$valid_to";

    /// The operation of an event that voids all earlier rows of its table. A new copy follows it.
    pub const BREAK: i64 = 0;
}

/// What the rows of a target table are.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Form {
    /// The source's rows.
    Mirror,
    /// The same, and deleted rows with the time in [`meta::DELETED_AT`], which the target fills.
    SoftDelete,
    /// Changes, which are only ever appended. The first columns say what changed when.
    Events,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Shape {
    /// In the target. The schema is `main` if the source has none and the sync names none.
    pub name: TableName,
    pub source: TableName,
    pub form: Form,
    /// Whose types the columns have.
    pub engine: Engine,
    /// In the order of each row's fields.
    pub columns: Vec<Field>,
    /// The places of the source's key among the columns.
    pub key: Vec<usize>,
    /// Whether two rows may share a key within a transaction.
    pub key_is_deferrable: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Field {
    /// Outlasts renames. It is 0 for the columns that rowtide adds.
    pub id: u32,
    pub name: String,
    /// A portable type of the shape's engine.
    pub type_name: String,
}

impl Shape {
    pub fn names(&self) -> Vec<&str> {
        self.columns.iter().map(|column| column.name.as_str()).collect()
    }

    /// The columns that come from the source's table.
    pub fn data(&self) -> impl Iterator<Item = &Field> {
        self.columns.iter().filter(|column| column.id != 0)
    }

    pub fn field(&self, id: u32) -> Option<&Field> {
        self.data().find(|column| column.id == id)
    }

    pub fn key_fields(&self) -> impl Iterator<Item = &Field> {
        self.key.iter().map(|&place| &self.columns[place])
    }
}

pub(crate) fn name_clash(a: &TableName, b: &TableName) -> Error {
    Error::invalid(format!("{a} and {b} would go to one table"))
        .fix("give one of them another name with --rename")
}
