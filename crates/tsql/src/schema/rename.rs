//! `sp_rename`, for tables and their columns.

use rowtide_db::{Engine, params, quote};
use rowtide_model::tsql::SqlValue;

use super::table::definition_of;
use crate::bind::Binder;
use crate::catalog::definition::{ForeignKey, Rule, TableDefinition};
use crate::catalog::{self, Table};
use crate::error::{Error, Result};
use crate::extension::ProcedureCall;
use crate::syntax::{Alteration, ObjectKind, ObjectName, SchemaStatement, parse_name, same_name};
use crate::system::SystemProcedure;
use crate::{Session, security};

pub const PROCEDURES: &[SystemProcedure] = &[SystemProcedure {
    name: "sp_rename",
    parameters: "@objname nvarchar(1035), @newname sysname, @objtype varchar(13) = NULL",
    run: rename,
}];

fn rename(call: &mut ProcedureCall) -> Result<i32> {
    let [old, new, kind] =
        call.given().map(|value| if let SqlValue::Text(text) = value { text } else { String::new() });
    let kind = kind.to_ascii_uppercase();
    if !matches!(kind.as_str(), "" | "OBJECT" | "COLUMN") {
        return Err(Error::unsupported(format_args!("sp_rename for the type {kind}")));
    }
    let missing = || Error::new(15225, format!("No table or column by the name of '{old}' could be found."));
    let name =
        parse_name(&old).filter(|name| !new.is_empty() && !new.contains('\0') && name.server.is_none());
    let name = name.filter(|name| !name.is_temporary()).ok_or_else(missing)?;
    let (table, column) = match kind != "COLUMN" && call.session.object(&name)?.is_some() {
        true => (name, None),
        false => {
            let table = name.schema.filter(|_| kind != "OBJECT").ok_or_else(missing)?;
            (ObjectName { schema: name.database, name: table, ..ObjectName::default() }, Some(name.name))
        }
    };
    match call.session.fresh_table(&table)? {
        Some(found) if !found.is_temporary() && column.iter().all(|name| found.position(name).is_some()) => {}
        None if call.session.object(&table)?.is_some() => {
            return Err(Error::unsupported("sp_rename for a view, a procedure or a function"));
        }
        _ => return Err(missing()),
    }
    let statement = SchemaStatement::AlterTable(table, Alteration::Rename { column, to: new });
    call.session.change_schema(&statement, "sp_rename").map(|()| 0)
}

fn in_use(name: &str) -> Error {
    Error::new(
        15335,
        format!(
            "Error: The new name '{name}' is already in use and would cause a \
             duplicate that is not permitted."
        ),
    )
}

impl Session {
    pub(super) fn rename_table(&mut self, table: &Table, to: &str) -> Result<()> {
        let engine = self.engine();
        // There its id, and so all that was granted on it, depends on its name.
        if engine == Engine::Sqlite && table.definition.is_none() {
            return Err(Error::unsupported("renaming a SQLite table that T-SQL did not make"));
        }
        let name = ObjectName { name: to.into(), ..ObjectName::of(&table.entry) };
        if name.is_temporary() {
            return Err(Error::unsupported("a temporary table's name for a lasting one"));
        }
        let taken = |error: Error| if error.sql.number == 2714 { in_use(to) } else { error };
        let new = self.new_entry(ObjectKind::Table, &name).map_err(taken)?;
        self.change_foreign_keys_to(table, |key| key.parent = to.into())?;
        self.native(&format!("ALTER TABLE {} RENAME TO {}", table.sql, quote(&new.native.table)))?;
        if engine == Engine::Sqlite {
            let db = self.link()?.connection();
            catalog::sqlite::remove_note(db, &new.native.table)?;
            let rename = "UPDATE rowtide_objects SET name = $2, native = $3 WHERE id = $1";
            db.execute(rename, params![table.entry.id, to, &new.native.table])?;
        }
        Ok(())
    }

    pub(super) fn rename_column(&mut self, table: &Table, name: &str, to: &str) -> Result<()> {
        let mut others = table.columns.clone();
        let old = others.remove(table.position(name).ok_or_else(|| Error::invalid_column(name))?);
        if others.iter().any(|other| same_name(&other.name, to)) {
            return Err(in_use(to));
        }
        self.check_name(to)?;
        let mut definition = definition_of(table);
        if definition
            .conditions()
            .any(|condition| Binder::new(self).row_condition(condition, &others).is_err())
        {
            let message = format!(
                "Object '{name}' cannot be renamed because the object participates in enforced dependencies."
            );
            return Err(Error::new(15336, message));
        }
        let respell = |name: &mut String| {
            if *name == old.name {
                *name = to.into();
            }
        };
        self.native(&format!("ALTER TABLE {} RENAME COLUMN {} TO {}", table.sql, old.sql, quote(to)))?;
        definition.column_names_mut().into_iter().for_each(respell);
        self.store_own_definition(table, definition)?;
        self.change_foreign_keys_to(table, |key| key.parent_columns.iter_mut().for_each(respell))?;
        security::rename_column(self, table, &old.name, to)
    }

    /// Changes the stored definition of each foreign key that refers to `parent`.
    fn change_foreign_keys_to(&mut self, parent: &Table, change: impl Fn(&mut ForeignKey)) -> Result<()> {
        for entry in self.look_up(|db| catalog::list(db, None))? {
            let note = entry.note.as_deref().filter(|_| entry.kind == ObjectKind::Table).unwrap_or_default();
            let Ok(mut definition) = serde_json::from_str::<TableDefinition>(note) else { continue };
            let mut is_changed = false;
            for constraint in &mut definition.constraints {
                if let Rule::ForeignKey(key) = &mut constraint.rule
                    && key.refers_to(&parent.entry)
                {
                    change(key);
                    is_changed = true;
                }
            }
            if is_changed {
                self.write_note(&entry, &definition.to_note())?;
            }
        }
        Ok(())
    }
}
