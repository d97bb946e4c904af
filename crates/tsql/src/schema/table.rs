//! Making, emptying and dropping tables, and their indexes.

use std::sync::Arc;

use rowtide_db::{Engine, params, quote};

use super::definition::check_index;
use super::native::{null_index_name, qualified_index_name};
use crate::Session;
use crate::catalog::definition::{IndexDefinition, TableDefinition};
use crate::catalog::{self, Table};
use crate::error::{Error, Result};
use crate::syntax::{ObjectKind, ObjectName, same_name};

impl Session {
    pub(super) fn create_table(&mut self, name: &ObjectName, definition: &TableDefinition) -> Result<()> {
        let entry = self.new_entry(ObjectKind::Table, name)?;
        let (definition, sql) =
            (self.completed(&entry, definition.clone())?, self.engine().table(&entry.native));
        let table = Table::declared(self.engine(), &self.database, entry, sql, definition.clone());
        self.create_native(&table)?;
        if self.engine() == Engine::Sqlite {
            // Another program may have dropped a table of this name, and left its note.
            catalog::sqlite::remove_note(self.link()?.connection(), &table.entry.native.table)?;
        }
        self.store_definition(&table, definition)
    }

    pub(super) fn store_definition(&mut self, table: &Table, definition: TableDefinition) -> Result<()> {
        if table.is_temporary() {
            let altered = Table::declared(
                self.engine(),
                &table.database,
                table.entry.clone(),
                table.sql.clone(),
                definition,
            );
            self.replace_temporary(table, Some(altered));
            return Ok(());
        }
        self.write_note(&table.entry, &definition.to_note())
    }

    /// Fails if another table's foreign key refers to this one.
    fn refuse_if_referenced(&mut self, table: &Table, number: i32, verb: &str) -> Result<()> {
        if table.is_temporary() {
            return Ok(());
        }
        let is_referenced = self.look_up(|db| {
            let (query, parent) = match db.engine() {
                Engine::Postgres => (
                    "SELECT EXISTS (SELECT FROM pg_constraint WHERE confrelid = $1 AND conrelid <> $1)",
                    (table.entry.id as u32).into(),
                ),
                Engine::Sqlite => (
                    r#"SELECT EXISTS (SELECT 1 FROM sqlite_schema s, pragma_foreign_key_list(s.name) k
                       WHERE s.type = 'table' AND k."table" = $1 COLLATE NOCASE AND s.name <> $1)"#,
                    (&table.entry.native.table).into(),
                ),
            };
            Ok(db.query_one(query, &[parent])?)
        })?;
        let message = format!(
            "Cannot {verb} table '{}' because it is being referenced by a FOREIGN KEY constraint.",
            table.entry.name
        );
        if is_referenced { Err(Error::new(number, message)) } else { Ok(()) }
    }

    pub(super) fn drop_table(&mut self, table: &Arc<Table>) -> Result<()> {
        self.refuse_if_referenced(table, 3726, "drop")?;
        self.native(&format!("DROP TABLE {}", table.sql))?;
        self.options
            .identity_insert
            .take_if(|(database, id)| (&*database, *id) == (&table.database, table.entry.id));
        match self.engine() {
            _ if table.is_temporary() => self.replace_temporary(table, None),
            Engine::Sqlite => {
                catalog::sqlite::remove_note(self.link()?.connection(), &table.entry.native.table)?
            }
            Engine::Postgres => {}
        }
        Ok(())
    }

    pub(super) fn truncate(&mut self, table: &Arc<Table>) -> Result<()> {
        self.refuse_if_referenced(table, 4712, "truncate")?;
        if self.engine() == Engine::Postgres {
            return self.native(&format!("TRUNCATE {} RESTART IDENTITY", table.sql));
        }
        self.native(&format!("DELETE FROM {}", table.sql))?;
        match self.temporaries.last_identity(table) {
            Some(last) => *last = None,
            None if table.identity().is_some() => {
                let restart = "UPDATE rowtide_objects
                    SET last_identity = NULL, revision = random() >> 32 WHERE id = $1";
                self.link()?.connection().execute(restart, params![table.entry.id])?;
            }
            None => {}
        }
        Ok(())
    }

    pub(super) fn create_index(&mut self, table: &Arc<Table>, index: &IndexDefinition) -> Result<()> {
        let (mut definition, mut index) = (definition_of(table), index.clone());
        if self.find_index(table, &index.name)?.is_some() {
            return Err(Error::new(
                1913,
                format!(
                    "The operation failed because an index with name '{}' already exists on table '{}'.",
                    index.name, table.entry.name
                ),
            ));
        }
        self.check_name(&index.name)?;
        check_index(&table.columns, &mut index)?;
        self.create_native_index(table, &index).map_err(duplicates_found)?;
        definition.indexes.push(index);
        self.store_own_definition(table, definition)
    }

    /// An index alone is no reason to write over the comment of another program's table.
    pub(super) fn store_own_definition(&mut self, table: &Table, definition: TableDefinition) -> Result<()> {
        if table.definition.is_some() { self.store_definition(table, definition) } else { Ok(()) }
    }

    /// The engine's name for a table's index.
    pub(super) fn find_index(&mut self, table: &Table, name: &str) -> Result<Option<String>> {
        let list = self.engine().pick(
            "SELECT relname FROM pg_index JOIN pg_class c ON c.oid = indexrelid
             WHERE indrelid = format('%I.%I', $2::text, $1::text)::regclass",
            "SELECT name FROM pragma_index_list($1, $2)",
        );
        let names: Vec<String> = self.look_up(|db| {
            Ok(db.query(list, params![&table.entry.native.table, &table.entry.native.schema])?)
        })?;
        Ok(names
            .into_iter()
            .find(|native| same_name(native, name) || same_name(native, &qualified_index_name(table, name))))
    }

    pub(super) fn drop_index(&mut self, table: &Arc<Table>, name: &str, if_exists: bool) -> Result<()> {
        let mut definition = definition_of(table);
        if definition.constraints.iter().any(|constraint| same_name(&constraint.name, name)) {
            return Err(Error::new(
                3723,
                format!(
                    "An explicit DROP INDEX is not allowed on index '{name}'. It is \
                     being used for constraint enforcement."
                ),
            ));
        }
        let Some(native) = self.find_index(table, name)? else {
            return if if_exists {
                Ok(())
            } else {
                Err(super::cannot_drop("index", format_args!("{}.{name}", table.entry.name)))
            };
        };
        let schema = quote(&table.entry.native.schema);
        self.native(&format!("DROP INDEX {schema}.{}", quote(&native)))?;
        if self.engine() == Engine::Sqlite {
            self.native(&format!("DROP INDEX IF EXISTS {schema}.{}", quote(&null_index_name(table, name))))?;
        }
        definition.indexes.retain(|index| !same_name(&index.name, name));
        self.store_own_definition(table, definition)
    }
}

pub(super) fn definition_of(table: &Table) -> TableDefinition {
    table.definition.clone().unwrap_or(TableDefinition { is_partial: true, ..TableDefinition::default() })
}

pub(super) fn duplicates_found(error: Error) -> Error {
    match error.sql.number {
        2601 | 2627 => Error::new(
            1505,
            "The unique index or constraint could not be created because a duplicate key was found.",
        ),
        _ => error,
    }
}
