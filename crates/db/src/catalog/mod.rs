//! Finding users' tables and describing them.

mod conversion;
mod mapping;
mod names;
mod postgres;
mod selection;
mod sqlite;
mod types;

use std::collections::HashMap;

use rowtide_model::{ColumnType, TableName};

pub use self::conversion::{Conversion, Refusal};
pub(crate) use self::mapping::Affinity;
pub use self::mapping::{Fit, counterpart, fit, second_digits, wider};
pub use self::names::{POSTGRES_NAME_BYTES, Pattern, parse_identifier, parse_identifiers, parse_qualified};
pub use self::postgres::{PostgresType, postgres_type};
pub use self::selection::Selection;
pub use self::types::column_type;
use crate::{Connection, Engine, Error, Result, quote};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TableKind {
    Ordinary,
    /// A partitioned table that is no partition itself.
    Partitioned,
    Partition,
    View,
    /// A foreign table, or a SQLite virtual table or one of its shadows.
    External,
}

impl TableKind {
    /// Whether a pattern takes the table in. Partitions come with their root.
    pub fn stands_alone(self) -> bool {
        matches!(self, TableKind::Ordinary | TableKind::Partitioned)
    }
}

/// A table as the catalog has it now.
#[derive(Clone, Debug)]
pub struct Table {
    /// The OID on PostgreSQL, and 0 on SQLite.
    pub id: u32,
    pub name: TableName,
    pub kind: TableKind,
    pub columns: Vec<Column>,
    /// The primary key comes first.
    pub unique_indexes: Vec<UniqueIndex>,
}

#[derive(Clone, Debug)]
pub struct Column {
    /// Counts from 1. On PostgreSQL it outlasts renames and is never used again.
    pub id: i32,
    pub name: String,
    /// As the table declares it.
    pub declared_type: String,
    /// The same with a domain replaced by its base, and any other user-defined type by `text`.
    pub portable_type: String,
    pub kind: ColumnType,
    pub is_nullable: bool,
    pub is_generated: bool,
    pub default: Option<String>,
}

#[derive(Clone, Debug)]
pub struct UniqueIndex {
    pub name: String,
    /// `None` stands for an expression.
    pub columns: Vec<Option<String>>,
    pub is_primary: bool,
    pub is_partial: bool,
    /// Two rows may share a key until the statement or transaction ends.
    pub is_deferrable: bool,
}

impl Table {
    pub fn column(&self, name: &str) -> Option<&Column> {
        self.columns.iter().find(|column| column.name == name)
    }

    pub fn primary_key(&self) -> Option<&UniqueIndex> {
        self.unique_indexes.first().filter(|index| index.is_primary)
    }
}

/// Every table and view of the user's, in name order. The system's and ours are left out.
pub fn list(db: &mut Connection) -> Result<Vec<(TableName, TableKind)>> {
    let engine = db.engine();
    let mut tables = engine.pick(postgres::list as fn(&mut Connection) -> _, sqlite::list)(db)?;
    tables.retain(|(name, _)| !is_internal(engine, name));
    tables.sort_by(|a, b| a.0.cmp(&b.0));
    Ok(tables)
}

/// The table of exactly this name.
pub fn describe(db: &mut Connection, name: &TableName) -> Result<Option<Table>> {
    match db.engine() {
        Engine::Postgres => postgres::describe(db, name),
        Engine::Sqlite => sqlite::describe(db, name),
    }
}

/// The collations, as SQL, of the table's columns that have one of their own.
pub fn collations(db: &mut Connection, name: &TableName) -> Result<HashMap<String, String>> {
    let named = match db.engine() {
        Engine::Postgres => postgres::collations(db, name)?,
        Engine::Sqlite => sqlite::collations(db, name)?,
    };
    Ok(named.into_iter().collect())
}

/// The table that `text` would name in one of the user's own statements.
pub fn find(db: &mut Connection, text: &str) -> Result<Table> {
    let pattern = Pattern::parse(db, text)?;
    for name in pattern.exact_names() {
        if let Some(table) = describe(db, &name)? {
            if is_internal(db.engine(), &table.name) {
                return Err(Error::invalid(format!("{name} belongs to rowtide or to the database itself"))
                    .fix("name a table of your own"));
            }
            return Ok(table);
        }
    }
    let fix = match list(db)?.into_iter().find(|(name, _)| pattern.resembles(name)) {
        Some((name, _)) => format!("did you mean '{}.{}'?", quote(&name.schema), quote(&name.table)),
        None => "check the name, its schema and the database".into(),
    };
    Err(Error::invalid(format!("there is no table {text}")).fix(fix))
}

/// Whether the table is the engine's or ours.
pub fn is_internal(engine: Engine, name: &TableName) -> bool {
    match engine {
        Engine::Postgres => {
            name.schema.starts_with("pg_")
                || name.table.starts_with("rowtide_load_")
                || ["information_schema", "cdc", "sys", "rowtide", "rowtide_worker"].contains(&&*name.schema)
        }
        Engine::Sqlite => {
            let table = &name.table;
            table.starts_with("sqlite_")
                || table.starts_with("rowtide_")
                || table.starts_with("cdc_") && table.ends_with("_CT")
        }
    }
}
