//! A source table at one place in the log, and the signals that carry it.

use std::collections::BTreeMap;

use rowtide_db::catalog::postgres_type;
use rowtide_db::{Connection, Error, Result, params};
use rowtide_model::TableName;
use serde::{Deserialize, Serialize};

use crate::evolve::Key;
use crate::source::SourceColumn;

/// What `rowtide.describe_table` returns.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Shape {
    pub id: u32,
    pub schema: String,
    pub name: String,
    pub owner: String,
    /// Changes when the table leaves the publication, even for a moment. `None` while it is out.
    pub membership: Option<String>,
    /// Changes when the table is rewritten.
    pub files: u64,
    /// The partitions that hold rows, or the table itself.
    pub leaves: Vec<u32>,
    /// For each partition at any level, the transaction that attached it.
    pub attachments: BTreeMap<String, String>,
    pub is_watched: bool,
    /// Why it cannot be captured.
    pub problem: Option<String>,
    pub columns: Vec<Column>,
    /// The greatest column id ever used.
    pub last_column: i32,
    pub keys: Vec<UniqueKey>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Column {
    pub id: i32,
    pub name: String,
    pub type_id: u32,
    pub modifier: i32,
    pub is_generated: bool,
    /// Adding it gave the existing rows a value.
    pub is_filled: bool,
    /// Changes with every `ALTER` of the column.
    pub version: String,
    /// An enum's, oldest first.
    pub labels: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct UniqueKey {
    index: String,
    columns: Vec<i32>,
    is_primary: bool,
    is_deferrable: bool,
}

/// A message that `sql/watching.sql` writes into the log.
#[derive(Debug, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub(super) enum Signal {
    /// Only a place in the log. With `advance`, the maximum LSN moves there.
    Mark {
        advance: bool,
    },
    Shape {
        table: u32,
        shape: Option<Shape>,
        command: Option<String>,
        attach: Option<i32>,
        has_strays: bool,
    },
    /// The messages that follow are rows, in the text form of a record.
    Rows {
        shape: Shape,
        are_inserted: bool,
    },
    /// The table or a partition was truncated, and its rows were not logged.
    Truncated {
        table: u32,
        cause: String,
    },
}

pub(super) fn from_json<T: serde::de::DeserializeOwned>(json: &[u8]) -> Result<T> {
    serde_json::from_str(&String::from_utf8_lossy(json))
        .map_err(|error| Error::failed(format!("a signal is damaged: {error}")))
}

impl Shape {
    /// The table as it is now.
    pub fn read(db: &mut Connection, id: u32) -> Result<Option<Shape>> {
        let json: Option<String> = db.query_one("SELECT rowtide.describe_table($1)::text", params![id])?;
        json.map(|json| from_json(json.as_bytes())).transpose()
    }

    pub fn table_name(&self) -> TableName {
        TableName::new(&self.schema, &self.name)
    }

    pub fn column(&self, id: i32) -> Option<&Column> {
        self.columns.iter().find(|column| column.id == id)
    }

    /// Why the table's changes do not reach the slot, if they do not.
    pub fn obstacle(&self) -> Option<&str> {
        self.problem.as_deref().or(self.membership.is_none().then_some("it was removed from the publication"))
    }

    pub fn source_columns(&self, db: &mut Connection) -> Result<Vec<SourceColumn>> {
        let source_column = |column: &Column| {
            let kind = postgres_type(db, column.type_id, column.modifier)?;
            Ok(SourceColumn {
                id: column.id,
                name: column.name.clone(),
                declared_type: kind.declared,
                portable_type: kind.portable,
                storage_type: kind.storage,
                is_binary: kind.shares_binary_form,
                is_generated: column.is_generated,
            })
        };
        self.columns.iter().map(source_column).collect()
    }

    pub fn usable_keys(&self) -> Vec<Key<'_>> {
        let name = |id: &i32| {
            self.column(*id).filter(|column| !column.is_generated).map(|column| column.name.as_str())
        };
        let keys = self.keys.iter().map(|key| {
            let columns = key.columns.iter().map(name).collect::<Option<_>>()?;
            Some(Key {
                index: &key.index,
                columns,
                is_primary: key.is_primary,
                is_deferrable: key.is_deferrable,
            })
        });
        keys.flatten().collect()
    }
}
