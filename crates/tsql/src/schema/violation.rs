//! A duplicate key, in SQL Server's terms.

use super::native::qualified_index_name;
use crate::catalog::Table;
use crate::catalog::definition::{KeyColumn, Rule};
use crate::error::Error;

/// Gives the error of a duplicate key the name and kind that T-SQL knows the key by.
pub fn with_key_named(table: &Table, error: Error) -> Error {
    let Some(reported) = error.key.as_deref() else { return error };
    // PostgreSQL reports the index's name. SQLite reports its columns, unless it has expressions.
    let is_it = |name: &str, columns: Vec<&str>| {
        let columns: Vec<_> =
            columns.iter().map(|column| format!("{}.{column}", table.entry.native.table)).collect();
        reported == name
            || reported.contains(&qualified_index_name(table, name))
            || reported == columns.join(", ")
    };
    let object = format!("{}.{}", table.entry.schema, table.entry.name);
    let violated = |kind: &str, name: &str| {
        let message = format!(
            "Violation of {kind} constraint '{name}'. Cannot insert duplicate key in object '{object}'."
        );
        Error::new(2627, message).severity(14)
    };
    for constraint in table.definition.iter().flat_map(|definition| &definition.constraints) {
        match &constraint.rule {
            Rule::PrimaryKey(key) if is_it(&constraint.name, names(key)) => {
                return violated("PRIMARY KEY", &constraint.name);
            }
            Rule::Unique(key) if is_it(&constraint.name, names(key)) => {
                return violated("UNIQUE KEY", &constraint.name);
            }
            _ => {}
        }
    }
    let mut indexes = table.definition.iter().flat_map(|definition| &definition.indexes);
    if let Some(index) = indexes.find(|index| index.is_unique && is_it(&index.name, names(&index.columns))) {
        let message = format!(
            "Cannot insert duplicate key row in object '{object}' with unique index '{}'.",
            index.name
        );
        return Error::new(2601, message).severity(14);
    }
    match table.unique_indexes.iter().find(|index| index.is_primary) {
        Some(key) if is_it(&key.name, key.columns.iter().flatten().map(String::as_str).collect()) => {
            violated("PRIMARY KEY", &key.name)
        }
        _ => error,
    }
}

fn names(key: &[KeyColumn]) -> Vec<&str> {
    key.iter().map(|column| column.name.as_str()).collect()
}
