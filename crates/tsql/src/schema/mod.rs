//! `CREATE`, `ALTER` and `DROP`.

mod alter;
mod database;
mod definition;
mod module;
mod native;
mod rebuild;
mod rename;
mod table;
mod violation;

use std::sync::Arc;

use rowtide_db::catalog::POSTGRES_NAME_BYTES;
use rowtide_db::{Engine, quote};

pub use self::native::qualified_index_name;
pub use self::rename::PROCEDURES;
pub use self::violation::with_key_named;
use crate::backend::Intent;
use crate::catalog::definition::TableDefinition;
use crate::catalog::{self, Entry, Table};
use crate::error::{Error, Result};
use crate::extension::{Right, SchemaChange};
use crate::syntax::{ObjectKind, ObjectName, SchemaStatement, same_name};
use crate::{Session, security, system};

/// Schemas that SQL Server or rowtide has taken.
const RESERVED_SCHEMAS: [&str; 6] = ["sys", "cdc", "rowtide", "information_schema", "guest", "public"];

impl Session {
    pub(crate) fn change_schema(&mut self, statement: &SchemaStatement, text: &str) -> Result<()> {
        let change = |table| SchemaChange { statement, text, table };
        match statement {
            SchemaStatement::CreateSchema { name, owner } => self.create_schema(name, owner.as_deref()),
            SchemaStatement::DropSchema { name, if_exists } => self.drop_schema(name, *if_exists),
            SchemaStatement::CreateTable(name, definition) if name.is_temporary() => {
                self.create_temporary(&name.name, definition).map(drop)
            }
            SchemaStatement::CreateTable(name, definition) => self.in_database_of(name, |session| {
                session.require(Right::Create(ObjectKind::Table), name)?;
                session.around(&change(None), |session| session.create_table(name, definition))
            }),
            SchemaStatement::Module(module) => self.define_module(module, text),
            SchemaStatement::Drop { kind: ObjectKind::Table, names, if_exists } => {
                names.iter().try_for_each(|name| match self.fresh_table(name)? {
                    Some(table) => {
                        self.change_table(&table, statement, text, |session, table| session.drop_table(table))
                    }
                    None => self.nothing_to_drop(ObjectKind::Table, name, *if_exists),
                })
            }
            SchemaStatement::Drop { kind, names, if_exists } => {
                names.iter().try_for_each(|name| self.drop_module(*kind, name, *if_exists))
            }
            SchemaStatement::DropIndex { table, name, if_exists } => match self.fresh_table(table)? {
                Some(table) => self.change_table(&table, statement, text, |session, table| {
                    session.drop_index(table, name, *if_exists)
                }),
                None if *if_exists => Ok(()),
                None => Err(cannot_drop("index", format_args!("{table}.{name}"))),
            },
            SchemaStatement::AlterTable(name, alteration) => {
                let table = self.existing_table(name, 4902)?;
                self.change_table(&table, statement, text, |session, table| {
                    session.alter_table(table, alteration)
                })
            }
            SchemaStatement::Truncate(name) => {
                let table = self.existing_table(name, 4701)?;
                self.change_table(&table, statement, text, |session, table| session.truncate(table))
            }
            SchemaStatement::CreateIndex(name, index) => {
                let table = self.existing_table(name, 1088)?;
                self.change_table(&table, statement, text, |session, table| {
                    session.create_index(table, index)
                })
            }
        }
    }

    pub(crate) fn create_table_for_select(
        &mut self,
        name: &ObjectName,
        definition: &TableDefinition,
    ) -> Result<()> {
        self.change_schema(&SchemaStatement::CreateTable(name.clone(), definition.clone()), "SELECT INTO")
    }

    fn in_database_of<T>(
        &mut self,
        name: &ObjectName,
        work: impl FnOnce(&mut Session) -> Result<T>,
    ) -> Result<T> {
        let missing = || {
            Error::new(
                2702,
                format!("Database '{}' does not exist.", name.database.as_deref().unwrap_or_default()),
            )
        };
        let database = self.database_of(name)?.ok_or_else(missing)?;
        self.within(&database, work)
    }

    /// What is about to be changed is not taken from memory.
    fn fresh_table(&mut self, name: &ObjectName) -> Result<Option<Arc<Table>>> {
        if !name.is_temporary() {
            self.forget_catalog();
        }
        Ok(self.table(name)?.filter(|table| table.entry.kind == ObjectKind::Table))
    }

    fn existing_table(&mut self, name: &ObjectName, number: i32) -> Result<Arc<Table>> {
        self.fresh_table(name)?.ok_or_else(|| Error::cannot_find(number, name))
    }

    fn change_table(
        &mut self,
        table: &Arc<Table>,
        statement: &SchemaStatement,
        text: &str,
        work: impl Fn(&mut Session, &Arc<Table>) -> Result<()>,
    ) -> Result<()> {
        if table.is_temporary() {
            return self.switched(&table.database, |session| {
                session.enter(Intent::Temporary).map(drop).and_then(|()| work(session, table))
            });
        }
        self.within(&table.database, |session| {
            session.require(Right::Alter, &ObjectName::of(&table.entry))?;
            session
                .around(&SchemaChange { statement, text, table: Some(table) }, |session| work(session, table))
        })
    }

    fn around(
        &mut self,
        change: &SchemaChange,
        mut apply: impl FnMut(&mut Session) -> Result<()>,
    ) -> Result<()> {
        self.enter(Intent::Write)?;
        let outcome = system::change_schema(self, change, &mut |session| {
            apply(session).inspect(|()| session.catalog_changed())
        });
        self.catalog_changed();
        outcome
    }

    /// Runs the engine's own DDL.
    fn native(&mut self, sql: &str) -> Result<()> {
        self.enter(Intent::Catalog)?.batch(sql)
    }

    fn nothing_to_drop(&mut self, kind: ObjectKind, name: &ObjectName, if_exists: bool) -> Result<()> {
        match self.object(name)? {
            Some(_) => Err(Error::new(
                3705,
                format!(
                    "Cannot use DROP {} with '{name}' because it is another kind of object.",
                    kind.name().to_uppercase()
                ),
            )),
            None if if_exists => Ok(()),
            None => Err(cannot_drop(kind.name(), name)),
        }
    }

    fn find_schema(&mut self, name: &str) -> Result<Option<String>> {
        let name = if self.engine() == Engine::Postgres && same_name(name, "public") { "dbo" } else { name };
        let schemas = self.look_up(catalog::schemas)?.into_iter().map(|(_, schema)| schema);
        Ok(schemas.filter(|schema| same_name(schema, name)).min_by_key(|schema| schema != name))
    }

    /// The entry of an object that is about to be made, whose name must be free.
    fn new_entry(&mut self, kind: ObjectKind, name: &ObjectName) -> Result<Entry> {
        let wanted = name.schema_or_dbo();
        let schema = self.find_schema(wanted)?.ok_or_else(|| {
            Error::new(
                2760,
                format!(
                    "The specified schema name \"{wanted}\" either does not exist or you \
                do not have permission to use it."
                ),
            )
        })?;
        self.check_name(&name.name)?;
        let (engine, native) = (self.engine(), catalog::native_name(self.engine(), &schema, &name.name));
        let lower =
            rowtide_model::TableName::new(&native.schema, native.table.to_lowercase().replace("_ct", "_CT"));
        if rowtide_db::catalog::is_internal(engine, &lower) {
            return Err(Error::unsupported(format_args!(
                "the name {name}, which is kept for the database's or rowtide's own tables"
            )));
        }
        let is_taken = |entry: &Entry| {
            (entry.schema == schema && same_name(&entry.name, &name.name))
                || engine.same_name(&entry.native.to_string(), &native.to_string())
        };
        if self.look_up(|db| catalog::list(db, Some(&name.name)))?.iter().any(is_taken) {
            return Err(Error::name_taken(&name.name));
        }
        Ok(Entry { id: 0, schema, name: name.name.clone(), kind, native, note: None })
    }

    /// PostgreSQL would cut a longer name short without a word.
    pub(crate) fn check_name(&self, name: &str) -> Result<()> {
        match self.engine() == Engine::Postgres && name.len() > POSTGRES_NAME_BYTES {
            true => Err(Error::unsupported(format_args!(
                "a name of more than 63 bytes on PostgreSQL, such as {name}"
            ))),
            false => Ok(()),
        }
    }

    fn write_note(&mut self, entry: &Entry, note: &str) -> Result<()> {
        let db = self.enter(Intent::Catalog)?.connection();
        match db.engine() {
            Engine::Postgres => catalog::postgres::write_note(db, entry.kind, &entry.native, note),
            Engine::Sqlite => catalog::sqlite::write_note(
                db,
                entry.kind.name(),
                &entry.schema,
                &entry.name,
                &entry.native.table,
                note,
            ),
        }
    }

    fn create_schema(&mut self, name: &str, owner: Option<&str>) -> Result<()> {
        self.require(Right::AlterSchema, &ObjectName { name: name.into(), ..ObjectName::default() })?;
        self.check_name(name)?;
        self.enter(Intent::Write)?;
        if self.find_schema(name)?.is_some()
            || RESERVED_SCHEMAS.iter().any(|reserved| same_name(reserved, name))
        {
            return Err(Error::name_taken(name));
        }
        match self.engine() {
            Engine::Postgres => self.native(&format!("CREATE SCHEMA {}", quote(name)))?,
            Engine::Sqlite => catalog::sqlite::write_note(
                self.link()?.connection(),
                "schema",
                name,
                "",
                &format!("{name}."),
                "",
            )?,
        }
        self.catalog_changed();
        let on = crate::syntax::Securable::Schema(name.into());
        owner.filter(|owner| !same_name(owner, "dbo")).map_or(Ok(()), |owner| {
            security::execute(self, &crate::syntax::Security::Authorize { on, owner: owner.into() })
        })
    }

    fn drop_schema(&mut self, name: &str, if_exists: bool) -> Result<()> {
        self.require(Right::AlterSchema, &ObjectName { name: name.into(), ..ObjectName::default() })?;
        let Some(schema) = self.find_schema(name)?.filter(|schema| schema != "dbo") else {
            let missing = format!(
                "Cannot drop the schema '{name}', because it does not exist or you do not have permission."
            );
            return if if_exists { Ok(()) } else { Err(Error::new(15151, missing)) };
        };
        self.enter(Intent::Write)?;
        if let Some(entry) =
            self.look_up(|db| catalog::list(db, None))?.iter().find(|entry| entry.schema == schema)
        {
            return Err(Error::new(
                3729,
                format!(
                    "Cannot drop schema '{name}' because it is being referenced by object '{}'.",
                    entry.name
                ),
            ));
        }
        self.catalog_changed();
        match self.engine() {
            Engine::Postgres => self.native(&format!("DROP SCHEMA {}", quote(&schema))),
            Engine::Sqlite => catalog::sqlite::remove_note(self.link()?.connection(), &format!("{schema}.")),
        }
    }
}

fn cannot_drop(kind: &str, name: impl std::fmt::Display) -> Error {
    Error::new(
        3701,
        format!("Cannot drop the {kind} '{name}', because it does not exist or you do not have permission."),
    )
    .severity(11)
    .state(5)
}
