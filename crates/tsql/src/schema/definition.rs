//! Checking a table's definition, and filling in what it leaves to the server.

use std::collections::HashSet;

use rowtide_db::catalog::UniqueIndex;
use rowtide_model::tsql::Length;

use crate::Session;
use crate::catalog::definition::{
    ColumnDefinition, Constraint, ForeignKey, IndexDefinition, KeyColumn, Rule, TableDefinition,
};
use crate::catalog::{Column, Entry, Table};
use crate::error::{Error, Result};
use crate::syntax::{ObjectName, same_name};
use crate::types::{Family, family};

impl Session {
    /// The definition of a new table, with every constraint named and every name spelt as its column's.
    pub(crate) fn completed(
        &mut self,
        entry: &Entry,
        mut definition: TableDefinition,
    ) -> Result<TableDefinition> {
        definition.mark = fastrand::u32(1..);
        let key: Vec<_> = definition
            .primary_key()
            .iter()
            .flat_map(|(_, key)| *key)
            .map(|column| column.name.clone())
            .collect();
        for column in definition
            .columns
            .iter_mut()
            .filter(|column| key.iter().any(|name| same_name(name, &column.name)))
        {
            column.is_nullable = false;
        }
        let columns: Vec<_> = definition
            .columns
            .iter()
            .map(|column| Column::declared(self.engine(), column, &definition))
            .collect();
        self.check_columns(entry, &definition.columns, &columns)?;
        for constraint in std::mem::take(&mut definition.constraints) {
            self.add_constraint(entry, &columns, &mut definition, constraint)?;
        }
        definition.indexes.iter_mut().try_for_each(|index| check_index(&columns, index))?;
        Ok(definition)
    }

    /// `all` has the table's other columns too.
    pub(super) fn check_columns(
        &self,
        entry: &Entry,
        added: &[ColumnDefinition],
        all: &[Column],
    ) -> Result<()> {
        let (mut names, table) = (HashSet::new(), &entry.name);
        if let Some(Column { name, .. }) = all.iter().find(|column| !names.insert(column.name.to_lowercase()))
        {
            return Err(Error::new(
                2705,
                format!(
                    "Column names in each table must be unique. Column name '{name}' in table \
                     '{table}' is specified more than once."
                ),
            ));
        }
        if all.iter().filter(|column| column.is_identity()).count() > 1 {
            return Err(Error::new(
                2744,
                format!(
                    "Multiple identity columns specified for table '{table}'. Only one \
                     identity column per table is allowed."
                ),
            ));
        }
        for column in added {
            self.check_name(&column.name)?;
            if column.identity.is_some() && family(column.sql_type) != Family::Integer {
                return Err(Error::unsupported(format_args!(
                    "an identity column of type {}",
                    column.sql_type.name()
                )));
            }
        }
        Ok(())
    }

    pub(super) fn add_constraint(
        &mut self,
        entry: &Entry,
        columns: &[Column],
        definition: &mut TableDefinition,
        mut constraint: Constraint,
    ) -> Result<()> {
        let prefix = match &mut constraint.rule {
            Rule::PrimaryKey(key) => {
                check_primary_key(&entry.name, columns, definition, key).map(|()| "PK")?
            }
            Rule::Unique(key) => key
                .iter_mut()
                .try_for_each(|part| key_column(columns, &mut part.name).map(drop))
                .map(|()| "UQ")?,
            Rule::Check(_) => "CK",
            Rule::Default { column, .. } if definition.default_of(column).is_some() => {
                return Err(Error::new(1781, "Column already has a DEFAULT bound to it."));
            }
            Rule::Default { column, .. } => respell(columns, column).map(|_| "DF")?,
            // SQL Server does not enforce these on a temporary table.
            Rule::ForeignKey(_) if entry.name.starts_with(['#', '@']) => return Ok(()),
            Rule::ForeignKey(key) => self.resolve_parent(entry, columns, definition, key).map(|()| "FK")?,
        };
        if constraint.name.is_empty() {
            constraint.name = format!(
                "{prefix}__{}__{:016X}",
                entry.name.chars().take(8).collect::<String>(),
                fastrand::u64(..)
            );
        }
        self.check_name(&constraint.name)?;
        if definition.constraints.iter().any(|other| same_name(&other.name, &constraint.name)) {
            return Err(Error::name_taken(&constraint.name));
        }
        definition.constraints.push(constraint);
        Ok(())
    }

    fn resolve_parent(
        &mut self,
        entry: &Entry,
        columns: &[Column],
        own: &TableDefinition,
        key: &mut ForeignKey,
    ) -> Result<()> {
        let name = ObjectName {
            schema: Some(key.parent_schema.clone()),
            name: key.parent.clone(),
            ..ObjectName::default()
        };
        let parent = match same_name(&key.parent, &entry.name)
            && same_name(&key.parent_schema, &entry.schema)
            && entry.id == 0
        {
            true => Table::declared(self.engine(), &self.database, entry.clone(), String::new(), own.clone())
                .into(),
            false => self
                .table(&name)?
                .ok_or_else(|| Error::new(1767, format!("Foreign key references invalid table '{name}'.")))?,
        };
        (key.parent_schema, key.parent) = (parent.entry.schema.clone(), parent.entry.name.clone());
        check_reference(&entry.name, columns, key, &parent)
    }
}

fn check_primary_key(
    table: &str,
    columns: &[Column],
    definition: &TableDefinition,
    key: &mut [KeyColumn],
) -> Result<()> {
    if definition.primary_key().is_some() {
        return Err(Error::new(1779, format!("Table '{table}' already has a primary key defined on it.")));
    }
    for part in key {
        if key_column(columns, &mut part.name)?.is_nullable {
            let message =
                format!("Cannot define PRIMARY KEY constraint on nullable column in table '{table}'.");
            return Err(Error::new(8111, message));
        }
    }
    Ok(())
}

/// A foreign key must refer to a unique key of the same types: the primary one, unless it names columns.
fn check_reference(table: &str, columns: &[Column], key: &mut ForeignKey, parent: &Table) -> Result<()> {
    let name = ObjectName::of(&parent.entry);
    if key.parent_columns.is_empty() {
        let primary = parent.unique_indexes.iter().filter(|index| index.is_primary);
        key.parent_columns = primary.flat_map(|index| index.columns.clone()).flatten().collect();
    }
    for (own, other) in key.columns.iter_mut().zip(&mut key.parent_columns) {
        let [own_type, other_type] =
            [respell(columns, own)?, respell(&parent.columns, other)?].map(|column| column.sql_type.name());
        if own_type != other_type && parent.definition.is_some() {
            let message = format!(
                "Column '{name}.{other}' is not the same data type as referencing column '{table}.{own}'."
            );
            return Err(Error::new(1778, message));
        }
    }
    let is_it = |index: &UniqueIndex| {
        let has = |name: &String| index.columns.contains(&Some(name.clone()));
        !index.is_partial && index.columns.len() == key.columns.len() && key.parent_columns.iter().all(has)
    };
    if key.columns.len() != key.parent_columns.len() || !parent.unique_indexes.iter().any(is_it) {
        let message = format!(
            "There are no primary or candidate keys in the referenced table '{name}' \
             that match the referencing column list."
        );
        return Err(Error::new(1776, message));
    }
    Ok(())
}

/// Finds a column, and gives `name` its spelling.
fn respell<'a>(columns: &'a [Column], name: &mut String) -> Result<&'a Column> {
    let found = columns
        .iter()
        .filter(|column| same_name(&column.name, name))
        .min_by_key(|column| column.name != *name);
    let column = found.ok_or_else(|| {
        Error::new(1911, format!("Column name '{name}' does not exist in the target table or view."))
    })?;
    name.clone_from(&column.name);
    Ok(column)
}

fn key_column<'a>(columns: &'a [Column], name: &mut String) -> Result<&'a Column> {
    let column = respell(columns, name)?;
    if column.sql_type.length() == Some(Length::Max) && column.collation != crate::types::Collation::Native {
        return Err(Error::new(
            1919,
            format!("Column '{name}' is of a type that is invalid for use as a key column in an index."),
        ));
    }
    Ok(column)
}

pub(super) fn check_index(columns: &[Column], index: &mut IndexDefinition) -> Result<()> {
    index.columns.iter_mut().try_for_each(|part| key_column(columns, &mut part.name).map(drop))?;
    index.included.iter_mut().try_for_each(|name| respell(columns, name).map(drop))
}
