//! A database's objects as T-SQL sees them.
//!
//! The engine's own catalog is the truth about what exists. What it cannot say is kept in a *note*
//! for each object that T-SQL made: a table's [`definition`], or the text of a procedure, view or
//! function. On PostgreSQL the note is the object's comment, so it has the object's owner and is
//! dumped and dropped with it. On SQLite it is a row of `rowtide_objects`.

mod column;
pub mod definition;
pub mod postgres;
pub mod sqlite;

use std::sync::Arc;

use rowtide_db::{Connection, Engine, catalog};
use rowtide_model::TableName;

pub use self::column::{Column, Generated, Storage};
use self::definition::TableDefinition;
use crate::error::Result;
use crate::syntax::{ObjectKind, ObjectName, same_name};

/// An object's name and kind.
#[derive(Clone, Debug)]
pub struct Entry {
    /// What `OBJECT_ID` gives.
    pub id: i32,
    /// `dbo` for PostgreSQL's `public`.
    pub schema: String,
    pub name: String,
    pub kind: ObjectKind,
    pub native: TableName,
    pub note: Option<String>,
}

impl ObjectName {
    pub fn of(entry: &Entry) -> ObjectName {
        ObjectName { schema: Some(entry.schema.clone()), name: entry.name.clone(), ..ObjectName::default() }
    }
}

#[derive(Clone)]
pub enum Object {
    /// A table, or a view of the engine's own.
    Table(Arc<Table>),
    /// A procedure, view or function made through T-SQL. Its note is its text.
    Module(Arc<Entry>),
}

#[derive(Clone, Debug)]
pub struct Table {
    pub entry: Entry,
    pub database: Arc<str>,
    /// Its name in the engine's SQL.
    pub sql: String,
    pub columns: Vec<Column>,
    /// Hidden columns that find one row again. Empty if none do, as in a view.
    pub locator: Vec<Column>,
    /// `None` unless T-SQL made the table.
    pub definition: Option<TableDefinition>,
    pub unique_indexes: Vec<catalog::UniqueIndex>,
}

impl Table {
    /// A table that is just as T-SQL declared it, under the name `sql`.
    pub fn declared(
        engine: Engine,
        database: &Arc<str>,
        entry: Entry,
        sql: String,
        definition: TableDefinition,
    ) -> Table {
        let declared = definition.columns.iter().zip(1..);
        let columns: Vec<_> = declared
            .map(|(column, id)| Column { id, ..Column::declared(engine, column, &definition) })
            .collect();
        let unique = |constraint: &definition::Constraint| {
            let (definition::Rule::PrimaryKey(key) | definition::Rule::Unique(key)) = &constraint.rule else {
                return None;
            };
            Some(catalog::UniqueIndex {
                name: constraint.name.clone(),
                columns: key.iter().map(|column| Some(column.name.clone())).collect(),
                is_primary: matches!(constraint.rule, definition::Rule::PrimaryKey(_)),
                is_partial: false,
                is_deferrable: false,
            })
        };
        let mut unique_indexes: Vec<_> = definition.constraints.iter().filter_map(unique).collect();
        unique_indexes.sort_by_key(|index| !index.is_primary);
        let locator = engine.pick(postgres::locator(), sqlite::locator(&columns));
        Table {
            entry,
            database: database.clone(),
            sql,
            columns,
            locator,
            definition: Some(definition),
            unique_indexes,
        }
    }

    /// The exact spelling wins, since PostgreSQL allows names that differ only in case.
    pub fn position(&self, name: &str) -> Option<usize> {
        let exact = self.columns.iter().position(|column| column.name == name);
        exact.or_else(|| self.columns.iter().position(|column| same_name(&column.name, name)))
    }

    pub fn identity(&self) -> Option<usize> {
        self.columns.iter().position(|column| column.is_identity())
    }

    pub fn refers_to_itself(&self) -> bool {
        self.definition.iter().flat_map(|definition| &definition.constraints).any(|constraint| {
            match &constraint.rule {
                definition::Rule::ForeignKey(key) => key.refers_to(&self.entry),
                _ => false,
            }
        })
    }

    pub fn is_temporary(&self) -> bool {
        self.entry.name.starts_with(['#', '@'])
    }

    pub fn is_variable(&self) -> bool {
        self.entry.name.starts_with('@')
    }
}

/// The user's schemas, each with its id.
pub fn schemas(db: &mut Connection) -> Result<Vec<(i32, String)>> {
    db.engine().pick(postgres::schemas as fn(&mut Connection) -> _, sqlite::schemas)(db)
}

/// The user's tables, views, procedures and functions or, with `name`, those that may have that name.
pub fn list(db: &mut Connection, name: Option<&str>) -> Result<Vec<Entry>> {
    match db.engine() {
        Engine::Postgres => postgres::list(db, name),
        Engine::Sqlite => sqlite::list(db),
    }
}

/// The object of this name in any letter case. The exact spelling wins.
pub fn find(db: &mut Connection, schema: &str, name: &str) -> Result<Option<Entry>> {
    let schema = if db.engine() == Engine::Postgres && same_name(schema, "public") { "dbo" } else { schema };
    let entries = list(db, Some(name))?.into_iter();
    let matching = entries.filter(|entry| same_name(&entry.schema, schema) && same_name(&entry.name, name));
    Ok(matching.min_by_key(|entry| (entry.schema != schema, entry.name != name)))
}

/// `None` if it has just been dropped.
pub fn load(db: &mut Connection, database: &Arc<str>, entry: Entry) -> Result<Option<Object>> {
    if entry.kind != ObjectKind::Table && entry.note.is_some() {
        return Ok(Some(Object::Module(entry.into())));
    }
    let Some(native) = catalog::describe(db, &entry.native)? else { return Ok(None) };
    let engine = db.engine();
    let definition: Option<TableDefinition> =
        entry.note.as_deref().and_then(|note| serde_json::from_str(note).ok());
    let mut columns: Vec<_> =
        native.columns.iter().map(|column| Column::of(engine, column, definition.as_ref())).collect();
    let locator = match engine {
        Engine::Postgres => postgres::complete(db, &native, &mut columns)?,
        Engine::Sqlite => sqlite::complete(db, &native, &mut columns)?,
    };
    let (database, sql, unique_indexes) =
        (database.clone(), engine.table(&native.name), native.unique_indexes);
    Ok(Some(Object::Table(
        Table { entry, database, sql, columns, locator, definition, unique_indexes }.into(),
    )))
}

/// The engine's name for a new object. SQLite has no schemas, so there the schema is a prefix.
pub fn native_name(engine: Engine, schema: &str, name: &str) -> TableName {
    match engine {
        Engine::Postgres => TableName::new(if schema == "dbo" { "public" } else { schema }, name),
        Engine::Sqlite if schema == "dbo" => TableName::new("main", name),
        Engine::Sqlite => TableName::new("main", format!("{schema}.{name}")),
    }
}

/// A number that changes when one of these objects does.
pub fn stamp(db: &mut Connection, ids: &[i32]) -> Result<Vec<i64>> {
    match db.engine() {
        Engine::Postgres => postgres::stamps(db, ids),
        Engine::Sqlite => sqlite::stamp(db).map(|stamp| vec![stamp; ids.len()]),
    }
}
