//! `ALTER TABLE` on SQLite, which can only add and drop plain columns. For the rest the table is made
//! anew, as <https://sqlite.org/lang_altertable.html#otheralter> describes.

use std::sync::Arc;

use rowtide_db::{Engine, params, quote};
use rusqlite::config::DbConfig;

use super::alter::Altered;
use super::table::definition_of;
use crate::Session;
use crate::bind::Binder;
use crate::catalog::Table;
use crate::catalog::definition::Rule;
use crate::error::{Error, Result};
use crate::print;

impl Session {
    pub(super) fn alter_on_sqlite(&mut self, old: &Arc<Table>, new: &Altered) -> Result<()> {
        let before = definition_of(old);
        let added: Vec<_> =
            new.definition.columns.iter().filter(|column| old.position(&column.name).is_none()).collect();
        let dropped: Vec<_> =
            old.columns.iter().filter(|column| new.table.position(&column.name).is_none()).collect();
        let is_whole =
            !before.is_partial && old.columns.iter().all(|column| before.column(&column.name).is_some());
        let mut new_rules = new
            .definition
            .constraints
            .iter()
            .skip(before.constraints.len())
            .map(|constraint| &constraint.rule);
        // A default that SQLite itself adds stands in for the old rows' values, and so could never
        // change again.
        let is_plain = |rule: &Rule| matches!(rule, Rule::Default { .. }) && !is_whole;
        let can_add = new_rules.all(is_plain)
            && added.iter().all(|column| column.identity.is_none() && (column.is_nullable || !is_whole));
        if (added.is_empty() && dropped.is_empty()) || !can_add {
            return match is_whole {
                true => self.rebuild(old, new),
                false => Err(Error::unsupported(
                    "this change to a SQLite table that T-SQL did not make; only adding and dropping columns",
                )),
            };
        }
        for column in added {
            let fill = new
                .fills
                .iter()
                .find(|(name, _)| *name == column.name)
                .map(|(_, fill)| print::stored_expression(Engine::Sqlite, fill));
            let default = fill.transpose()?.map_or(String::new(), |fill| format!(" DEFAULT {fill}"));
            let (stored_type, null) = (
                self.stored_type(column, &new.definition),
                if column.is_nullable { "" } else { " NOT NULL" },
            );
            self.native(&format!(
                "ALTER TABLE {} ADD COLUMN {} {stored_type}{default}{null}",
                old.sql,
                quote(&column.name)
            ))?;
        }
        dropped.iter().try_for_each(|column| {
            self.native(&format!("ALTER TABLE {} DROP COLUMN {}", old.sql, column.sql))
        })
    }

    /// Dropping the old table must not cascade, and renaming the new one must not redirect anything.
    fn rebuild(&mut self, old: &Arc<Table>, new: &Altered) -> Result<()> {
        let set_mode = |session: &mut Session, is_rebuilding: bool| {
            let connection = session.link()?.connection().sqlite().raw();
            connection.set_db_config(DbConfig::SQLITE_DBCONFIG_ENABLE_FKEY, !is_rebuilding)?;
            connection.set_db_config(DbConfig::SQLITE_DBCONFIG_LEGACY_ALTER_TABLE, is_rebuilding)?;
            Ok::<_, Error>(())
        };
        set_mode(self, true)?;
        let replaced = self.replace(old, new);
        set_mode(self, false)?;
        replaced?;
        // The second part fails to compile if a key that another table refers to is gone.
        let check = "SELECT EXISTS (SELECT 1 FROM pragma_foreign_key_check($1, $2))
            OR EXISTS (SELECT 1 FROM sqlite_schema s, pragma_foreign_key_list(s.name) k,
                            pragma_foreign_key_check(s.name)
                       WHERE s.type = 'table' AND k.\"table\" = $1 COLLATE NOCASE)";
        match self
            .link()?
            .connection()
            .query_one(check, params![&old.entry.native.table, &old.entry.native.schema])
        {
            Ok(false) => Ok(()),
            Ok(true) => {
                Err(Error::new(547, "The ALTER TABLE statement conflicted with a FOREIGN KEY constraint."))
            }
            Err(_) => Err(Error::new(
                3725,
                "The constraint is being referenced by another table's foreign key constraint.",
            )),
        }
    }

    fn replace(&mut self, old: &Arc<Table>, new: &Altered) -> Result<()> {
        let native = &old.entry.native;
        let kept = self.others_objects(old)?;
        let sql = format!("{}.rowtide_rebuilt", native.schema);
        let rebuilt = Arc::new(Table::declared(
            Engine::Sqlite,
            &old.database,
            old.entry.clone(),
            sql,
            new.definition.clone(),
        ));
        self.create_bare(&rebuilt)?;
        let copy = Binder::new(self).copy_rows(old, rebuilt.clone(), &new.fills)?;
        self.run_write(&copy, Vec::new())?;
        self.native(&format!(
            "DROP TABLE {}; ALTER TABLE {} RENAME TO {}",
            old.sql,
            rebuilt.sql,
            quote(&native.table)
        ))?;
        self.create_indexes(&new.table)?;
        kept.iter().try_for_each(|statement| self.native(statement))
    }

    /// The statements that make the table's triggers, and the indexes that are not in its definition.
    fn others_objects(&mut self, table: &Table) -> Result<Vec<String>> {
        let mut ours = Vec::new();
        for index in &definition_of(table).indexes {
            ours.extend(self.find_index(table, &index.name)?);
        }
        let all = "SELECT name, sql FROM sqlite_schema
            WHERE tbl_name = $1 AND type IN ('index', 'trigger') AND sql IS NOT NULL ORDER BY rowid";
        let all: Vec<(String, String)> =
            self.link()?.connection().query(all, params![&table.entry.native.table])?;
        Ok(all
            .into_iter()
            .filter(|(name, _)| !ours.contains(name) && !name.starts_with("rowtide_nulls_"))
            .map(|(_, sql)| sql)
            .collect())
    }
}
