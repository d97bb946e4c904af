//! One reading of `sqlite_schema`, for noticing what other programs did to a table.

use std::collections::HashMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::definitions::{fires_after, without_references};
use crate::{Connection, Result, record};

record! {
    struct Entry {
        kind: String,
        name: String,
        table: String,
        sql: String,
    }
}

/// The stored statements of each table, oldest first.
pub struct Schema(HashMap<String, Vec<Entry>>);

/// All that decides whether one set of our triggers sees every change of its table. They do for as
/// long as it stays equal.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct TableDefinition {
    pub table: String,
    /// The columns and constraints of `CREATE TABLE`.
    pub statement: String,
    /// A REPLACE on any of these deletes rows without a trigger.
    pub unique_indexes: Vec<String>,
    /// The names of the set's triggers and indexes.
    pub own_objects: Vec<String>,
    /// The application's AFTER triggers that are newer than ours. They fire first, and can hide a change.
    pub newer_triggers: Vec<String>,
}

impl Schema {
    /// Rises with every DDL statement and every VACUUM.
    pub fn version(db: &mut Connection) -> Result<i64> {
        db.query_one("PRAGMA schema_version", &[])
    }

    /// `sqlite_schema` has no index, so a connection keeps its reading until the next DDL.
    pub fn read(db: &mut Connection) -> Result<Arc<Schema>> {
        let version = Schema::version(db)?;
        if let Some(kept) = Schema::kept(db, version) {
            return Ok(kept);
        }
        let all = "SELECT type, name, tbl_name, sql FROM sqlite_schema WHERE sql IS NOT NULL ORDER BY rowid";
        let schema = Arc::new(Schema::from_entries(db.query(all, &[])?));
        // After a rollback, other DDL gets the same version.
        if !db.sqlite().is_writing()? && Schema::version(db)? == version {
            db.sqlite_mut().schema = Some((version, schema.clone()));
        }
        Ok(schema)
    }

    /// At least this table's part.
    pub fn of_table(db: &mut Connection, table: &str) -> Result<Arc<Schema>> {
        let version = Schema::version(db)?;
        if !db.sqlite().is_writing()? || Schema::kept(db, version).is_some() {
            return Schema::read(db);
        }
        let some = "SELECT type, name, tbl_name, sql FROM sqlite_schema
                    WHERE tbl_name = $1 COLLATE NOCASE AND sql IS NOT NULL ORDER BY rowid";
        Ok(Schema::from_entries(db.query(some, crate::params![table])?).into())
    }

    /// Runs `ddl` with a cache that can hold the schema, all of which SQLite reads for each statement.
    pub fn with_room<T>(db: &mut Connection, ddl: impl FnOnce(&mut Connection) -> Result<T>) -> Result<T> {
        let usual: i64 = db.query_one("PRAGMA cache_size", &[])?;
        db.batch("PRAGMA cache_size = -64000")?;
        let outcome = ddl(db);
        let restored = db.batch(&format!("PRAGMA cache_size = {usual}"));
        outcome.and_then(|result| restored.map(|()| result))
    }

    fn kept(db: &Connection, version: i64) -> Option<Arc<Schema>> {
        let (kept_version, schema) = db.sqlite().schema.as_ref()?;
        (*kept_version == version).then(|| schema.clone())
    }

    fn from_entries(entries: Vec<Entry>) -> Schema {
        let mut tables = HashMap::<_, Vec<Entry>>::new();
        for entry in entries {
            tables.entry(entry.table.to_ascii_lowercase()).or_default().push(entry);
        }
        Schema(tables)
    }

    fn entries(&self, table: &str) -> impl Iterator<Item = &Entry> {
        self.0.get(&table.to_ascii_lowercase()).into_iter().flatten()
    }

    /// How the schema spells a table's name, and whether it is a `table` or a `view`.
    pub(crate) fn name_and_type(&self, table: &str) -> Option<(&str, &str)> {
        let created = self.entries(table).find(|entry| matches!(&*entry.kind, "table" | "view"))?;
        Some((&created.name, &created.kind))
    }

    pub(crate) fn is_virtual(&self, table: &str) -> bool {
        self.entries(table).any(|entry| entry.sql.starts_with("CREATE VIRTUAL TABLE"))
    }

    /// The names of the table and of its triggers and indexes.
    pub fn names(&self, table: &str) -> impl Iterator<Item = &str> {
        self.entries(table).map(|entry| entry.name.as_str())
    }

    /// The table that a trigger or index is on now, whatever it has been renamed to.
    pub fn table_of(&self, object: &str) -> Option<&str> {
        self.0.values().flatten().find(|entry| entry.name == object).map(|entry| entry.table.as_str())
    }

    /// The stored statement of one of a table's triggers or indexes.
    pub fn statement(&self, table: &str, object: &str) -> Option<&str> {
        self.entries(table).find(|entry| entry.name == object).map(|entry| entry.sql.as_str())
    }

    /// The table's definition, as the objects whose names start with `own_prefix` depend on it.
    pub fn definition(&self, table: &str, own_prefix: &str) -> Option<TableDefinition> {
        let created = self.entries(table).find(|entry| entry.kind == "table")?;
        let is_own = |entry: &&Entry| entry.name.starts_with(own_prefix);
        let sorted = |mut texts: Vec<String>| {
            texts.sort();
            texts
        };
        let unique = self.entries(table).filter(|entry| entry.sql.starts_with("CREATE UNIQUE INDEX"));
        let newer =
            self.entries(table).filter(|entry| entry.kind == "trigger").skip_while(|entry| !is_own(entry));
        let newer = newer.filter(|entry| !entry.name.starts_with("rowtide_") && fires_after(&entry.sql));
        Some(TableDefinition {
            table: created.name.clone(),
            statement: without_references(&created.sql),
            unique_indexes: sorted(unique.map(|entry| entry.sql.clone()).collect()),
            own_objects: sorted(self.entries(table).filter(is_own).map(|entry| entry.name.clone()).collect()),
            newer_triggers: newer.map(|entry| entry.name.clone()).collect(),
        })
    }

    /// Whether the application has BEFORE triggers on the table.
    pub fn has_before_triggers(&self, table: &str) -> bool {
        self.entries(table).any(|entry| {
            entry.kind == "trigger" && !entry.name.starts_with("rowtide_") && !fires_after(&entry.sql)
        })
    }
}

impl TableDefinition {
    /// Says how `now` differs, for a gap's cause.
    pub fn difference(&self, now: &TableDefinition) -> Option<String> {
        Some(match now.newer_triggers.first() {
            _ if self.own_objects != now.own_objects => {
                "the table was rebuilt, or rowtide's triggers were dropped".into()
            }
            _ if self.table != now.table => "another program renamed the table".into(),
            _ if self.statement != now.statement => "another program altered the table".into(),
            _ if self.unique_indexes != now.unique_indexes => {
                "another program changed its unique indexes".into()
            }
            Some(trigger) => format!("the new trigger {trigger} fired ahead of rowtide's"),
            None => return None,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Error, Location};

    #[test]
    fn what_is_kept_follows_other_connections_and_rollbacks() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let [mut db, mut other] = [(); 2].map(|()| Location::Sqlite(file.path().into()).connect().unwrap());
        let has = |db: &mut Connection, table| Schema::read(db).unwrap().names(table).count() == 1;
        assert!(!has(&mut db, "a"));
        let undone = db.transaction(|db| {
            db.batch("CREATE TABLE a (x)")?;
            assert!(has(db, "a"));
            Err::<(), _>(Error::failed("undone"))
        });
        assert_eq!(undone.unwrap_err().cause(), "undone");
        other.batch("CREATE TABLE b (x)").unwrap();
        assert_eq!((has(&mut db, "a"), has(&mut db, "b")), (false, true));
    }
}
