//! `ALTER TABLE`: the new definition, and PostgreSQL's statements that lead to it.

use std::sync::Arc;

use rowtide_db::{Engine, quote};

use super::native::constraint_name;
use super::table::{definition_of, duplicates_found};
use crate::Session;
use crate::bind::{Binder, stored};
use crate::catalog::definition::{ColumnDefinition, Constraint, Rule, TableDefinition};
use crate::catalog::{Column, Storage, Table};
use crate::error::{Error, Result};
use crate::print;
use crate::syntax::{Alteration, same_name};
use crate::tree::Expr;
use crate::types;

/// A table as it is about to be.
pub(super) struct Altered {
    pub table: Table,
    pub definition: TableDefinition,
    /// What the existing rows get in new columns.
    pub fills: Vec<(String, Expr)>,
}

impl Session {
    pub(super) fn alter_table(&mut self, old: &Arc<Table>, alteration: &Alteration) -> Result<()> {
        let mut new = Altered { table: (**old).clone(), definition: definition_of(old), fills: Vec::new() };
        match alteration {
            Alteration::Add { columns, constraints, fills_nullable } => {
                self.add(&mut new, columns, constraints, *fills_nullable)?
            }
            Alteration::Rename { column: None, to } => return self.rename_table(old, to),
            Alteration::Rename { column: Some(column), to } => return self.rename_column(old, column, to),
            Alteration::AlterColumn(column) => self.redefine(&mut new, column)?,
            Alteration::DropColumns { names, if_exists } => {
                names.iter().try_for_each(|name| self.remove_column(&mut new, name, *if_exists))?
            }
            Alteration::DropConstraints { names, if_exists } => {
                names.iter().try_for_each(|name| self.remove_constraint(&mut new, name, *if_exists))?
            }
        }
        self.refresh_columns(&mut new);
        match self.engine() {
            Engine::Postgres => self.alter_on_postgres(old, &new),
            Engine::Sqlite => self.alter_on_sqlite(old, &new),
        }
        .map_err(duplicates_found)?;
        let is_empty = new.definition.columns.is_empty() && new.definition.constraints.is_empty();
        if is_empty && old.definition.is_none() { Ok(()) } else { self.store_definition(old, new.definition) }
    }

    /// Brings the columns that T-SQL has declared into line with the definition.
    fn refresh_columns(&self, new: &mut Altered) {
        for column in &mut new.table.columns {
            match new.definition.column(&column.name) {
                Some(declared) => {
                    *column =
                        Column { id: column.id, ..Column::declared(self.engine(), declared, &new.definition) }
                }
                None => column.default = new.definition.default_of(&column.name).map(Into::into),
            }
        }
        new.table.definition = Some(new.definition.clone());
    }

    fn add(
        &mut self,
        new: &mut Altered,
        columns: &[ColumnDefinition],
        constraints: &[Constraint],
        fills_nullable: bool,
    ) -> Result<()> {
        let added = TableDefinition { constraints: constraints.to_vec(), ..TableDefinition::default() };
        let is_key = |name: &str| {
            added.primary_key().is_some_and(|(_, key)| key.iter().any(|part| same_name(&part.name, name)))
        };
        for column in columns {
            let column = ColumnDefinition {
                is_nullable: column.is_nullable && !is_key(&column.name),
                ..column.clone()
            };
            let declared = Column::declared(self.engine(), &column, &added);
            if let Some(text) = declared.default.as_ref().filter(|_| fills_nullable || !column.is_nullable) {
                let mut fill = Binder::new(self).default_text(text, &declared, &new.table.database)?;
                if !fill.varies {
                    fill = Expr::literal(self.evaluate(&fill, &[])?, fill.ty);
                }
                new.fills.push((column.name.clone(), fill));
            } else if !column.is_nullable && column.identity.is_none() && self.has_rows(&new.table)? {
                return Err(Error::new(
                    4901,
                    format!(
                        "Column '{}' cannot be added to a non-empty table, because it \
                         allows no nulls and has no DEFAULT.",
                        column.name
                    ),
                ));
            }
            new.table.columns.push(declared);
            new.definition.columns.push(column);
        }
        self.check_columns(&new.table.entry, columns, &new.table.columns)?;
        self.ensure_collation(&new.table, columns)?;
        constraints.iter().try_for_each(|constraint| {
            self.add_constraint(&new.table.entry, &new.table.columns, &mut new.definition, constraint.clone())
        })
    }

    fn has_rows(&mut self, table: &Table) -> Result<bool> {
        self.look_up(|db| Ok(db.query_one(&format!("SELECT EXISTS (SELECT 1 FROM {})", table.sql), &[])?))
    }

    fn redefine(&mut self, new: &mut Altered, wanted: &ColumnDefinition) -> Result<()> {
        let missing = || {
            Error::new(
                4924,
                format!(
                    "ALTER TABLE ALTER COLUMN failed because column '{}' does not exist in table '{}'.",
                    wanted.name, new.table.entry.name
                ),
            )
        };
        let old = new.table.columns[new.table.position(&wanted.name).ok_or_else(missing)?].clone();
        types::check_conversion(old.sql_type, wanted.sql_type, false)?;
        if old.sql_type.name() != wanted.sql_type.name() || (wanted.is_nullable && !old.is_nullable) {
            self.refuse_dependents(new, &old.name, false)?;
        }
        let identity = new.definition.column(&old.name).and_then(|column| column.identity);
        let column = ColumnDefinition {
            name: old.name.clone(),
            identity,
            is_nullable: wanted.is_nullable && !old.is_identity(),
            ..wanted.clone()
        };
        self.check_columns(&new.table.entry, std::slice::from_ref(&column), &[])?;
        self.ensure_collation(&new.table, std::slice::from_ref(&column))?;
        match new.definition.columns.iter_mut().find(|declared| declared.name == old.name) {
            Some(declared) => *declared = column,
            None => new.definition.columns.push(column),
        }
        Ok(())
    }

    fn refuse_dependents(&mut self, new: &Altered, name: &str, counts_default: bool) -> Result<()> {
        let others: Vec<_> = new.table.columns.iter().filter(|column| column.name != name).cloned().collect();
        let mut mentions = |condition: &String| Binder::new(self).row_condition(condition, &others).is_err();
        let constraint = new.definition.constraints.iter().find(|constraint| match &constraint.rule {
            Rule::PrimaryKey(key) | Rule::Unique(key) => key.iter().any(|part| part.name == name),
            Rule::Check(condition) => mentions(condition),
            Rule::Default { column, .. } => counts_default && column == name,
            Rule::ForeignKey(key) => key.columns.iter().any(|column| column == name),
        });
        let index = new.definition.indexes.iter().find(|index| {
            index.columns.iter().map(|part| &part.name).chain(&index.included).any(|column| column == name)
                || index.filter.as_ref().is_some_and(&mut mentions)
        });
        match constraint.map(|constraint| &constraint.name).or(index.map(|index| &index.name)) {
            Some(dependent) => {
                Err(Error::new(5074, format!("The object '{dependent}' is dependent on column '{name}'.")))
            }
            None => Ok(()),
        }
    }

    fn remove_column(&mut self, new: &mut Altered, name: &str, if_exists: bool) -> Result<()> {
        let Some(place) = new.table.position(name) else {
            let message = format!(
                "ALTER TABLE DROP COLUMN failed because column '{name}' does not exist in table '{}'.",
                new.table.entry.name
            );
            return if if_exists { Ok(()) } else { Err(Error::new(4924, message)) };
        };
        if new.table.columns.len() == 1 {
            return Err(Error::new(
                4923,
                format!(
                    "ALTER TABLE DROP COLUMN failed because '{name}' is the only data column in its table."
                ),
            ));
        }
        self.refuse_dependents(new, &new.table.columns[place].name, true)?;
        let removed = new.table.columns.remove(place);
        new.definition.columns.retain(|column| column.name != removed.name);
        Ok(())
    }

    fn remove_constraint(&mut self, new: &mut Altered, name: &str, if_exists: bool) -> Result<()> {
        match new.definition.constraints.iter().position(|constraint| same_name(&constraint.name, name)) {
            Some(place) => drop(new.definition.constraints.remove(place)),
            None if self.engine() == Engine::Postgres && new.definition.is_partial => {
                self.native(&format!(
                    "ALTER TABLE {} DROP CONSTRAINT {}{}",
                    new.table.sql,
                    if if_exists { "IF EXISTS " } else { "" },
                    quote(name)
                ))?;
            }
            None if if_exists => {}
            None => return Err(Error::new(3728, format!("'{name}' is not a constraint."))),
        }
        Ok(())
    }

    fn alter_on_postgres(&mut self, old: &Table, new: &Altered) -> Result<()> {
        let (before, mut actions) = (definition_of(old), Vec::new());
        let is_in = |constraint: &Constraint, definition: &TableDefinition| {
            definition.constraints.iter().any(|other| other.name == constraint.name)
        };
        for gone in before.constraints.iter().filter(|constraint| {
            !is_in(constraint, &new.definition) && !matches!(constraint.rule, Rule::Default { .. })
        }) {
            actions.push(format!("DROP CONSTRAINT {}", quote(&constraint_name(old, &gone.name))));
        }
        actions.extend(
            old.columns
                .iter()
                .filter(|column| new.table.position(&column.name).is_none())
                .map(|column| format!("DROP COLUMN {}", column.sql)),
        );
        for column in &new.table.columns {
            self.column_actions(old, new, column, &mut actions)?;
        }
        for added in new.definition.constraints.iter().filter(|constraint| !is_in(constraint, &before)) {
            actions.extend(
                self.constraint_sql(&new.table, added)?.map(|constraint| format!("ADD {constraint}")),
            );
        }
        actions.iter().try_for_each(|action| self.native(&format!("ALTER TABLE {} {action}", old.sql)))
    }

    fn column_actions(
        &mut self,
        old: &Table,
        new: &Altered,
        column: &Column,
        actions: &mut Vec<String>,
    ) -> Result<()> {
        let before = old.columns.iter().find(|before| before.name == column.name);
        let (name, mut is_retyped) = (&column.sql, false);
        match (before, new.definition.column(&column.name)) {
            (None, Some(declared)) => actions.push(self.add_column_action(new, declared)?),
            (Some(before), Some(declared)) => {
                let stored_type = self.stored_type(declared, &new.definition);
                let earlier = old.definition.as_ref().and_then(|definition| {
                    Some(self.stored_type(definition.column(&column.name)?, definition))
                });
                let gains_key = new.definition.is_key(&column.name) && earlier.as_ref() != Some(&stored_type);
                is_retyped =
                    before.sql_type != column.sql_type || before.collation != column.collation || gains_key;
                if is_retyped {
                    actions.extend(retype_actions(before, column, &stored_type)?);
                }
                if before.is_nullable != column.is_nullable {
                    actions.push(format!(
                        "ALTER {name} {} NOT NULL",
                        if column.is_nullable { "DROP" } else { "SET" }
                    ));
                }
            }
            _ => {}
        }
        let earlier_default = before.and_then(|before| before.default.as_ref());
        if earlier_default != column.default.as_ref() || (is_retyped && column.default.is_some()) {
            actions.push(match self.native_default(&new.table, column)? {
                Some(default) => format!("ALTER {name} SET DEFAULT {default}"),
                None => format!("ALTER {name} DROP DEFAULT"),
            });
        }
        Ok(())
    }

    /// Its default here is what the existing rows get. The lasting one is set afterwards.
    fn add_column_action(&mut self, new: &Altered, column: &ColumnDefinition) -> Result<String> {
        let mut without_defaults = new.definition.clone();
        without_defaults.constraints.retain(|constraint| !matches!(constraint.rule, Rule::Default { .. }));
        let sql = self.column_sql(&new.table, column, &without_defaults)?;
        Ok(match new.fills.iter().find(|(filled, _)| *filled == column.name) {
            Some((_, fill)) => {
                format!("ADD COLUMN {sql} DEFAULT ({})", print::stored_expression(Engine::Postgres, fill)?)
            }
            None => format!("ADD COLUMN {sql}"),
        })
    }
}

fn retype_actions(before: &Column, column: &Column, stored_type: &str) -> Result<Vec<String>> {
    let mut retype = format!("ALTER {} TYPE {stored_type}", column.sql);
    // With no USING, a longer type needs no rewrite of the table.
    if !types::widens(before.sql_type, column.sql_type)
        || !matches!(before.storage, Storage::Direct | Storage::Padded)
    {
        let value = stored(Expr::column(0, 0, before), column)?;
        retype += &format!(" USING {}", print::stored_expression(Engine::Postgres, &value)?);
    }
    let drop_default = (!column.is_identity()).then(|| format!("ALTER {} DROP DEFAULT", column.sql));
    Ok(drop_default.into_iter().chain([retype]).collect())
}
