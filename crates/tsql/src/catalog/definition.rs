//! A table as T-SQL declared it. Neither engine's catalog can say all of this, so it is stored too.

use rowtide_model::tsql::SqlType;
use serde::{Deserialize, Serialize};

use crate::syntax::same_name;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct TableDefinition {
    pub columns: Vec<ColumnDefinition>,
    pub constraints: Vec<Constraint>,
    pub indexes: Vec<IndexDefinition>,
    /// Another program made the table, and this is only what T-SQL has added to it.
    pub is_partial: bool,
    /// Drawn at random, to tell its indexes from those of other tables, whatever it is renamed to.
    #[serde(default)]
    pub mark: u32,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ColumnDefinition {
    pub name: String,
    #[serde(with = "type_as_text")]
    pub sql_type: SqlType,
    pub is_nullable: bool,
    /// It has a binary collation.
    pub is_exact: bool,
    pub identity: Option<Identity>,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Identity {
    pub seed: i64,
    pub step: i64,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Constraint {
    /// Empty until the table is made, if the statement gave none.
    pub name: String,
    pub rule: Rule,
}

/// Expressions are kept as their T-SQL text.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Rule {
    PrimaryKey(Vec<KeyColumn>),
    Unique(Vec<KeyColumn>),
    Check(String),
    Default { column: String, value: String },
    ForeignKey(ForeignKey),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct KeyColumn {
    pub name: String,
    pub is_descending: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ForeignKey {
    pub columns: Vec<String>,
    pub parent_schema: String,
    pub parent: String,
    pub parent_columns: Vec<String>,
    pub on_delete: String,
    pub on_update: String,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct IndexDefinition {
    pub name: String,
    pub is_unique: bool,
    pub columns: Vec<KeyColumn>,
    pub included: Vec<String>,
    pub filter: Option<String>,
}

impl ColumnDefinition {
    pub fn new(name: String, sql_type: SqlType) -> ColumnDefinition {
        ColumnDefinition { name, sql_type, is_nullable: true, is_exact: false, identity: None }
    }
}

impl ForeignKey {
    pub fn refers_to(&self, table: &super::Entry) -> bool {
        self.parent == table.name && self.parent_schema == table.schema
    }
}

impl TableDefinition {
    pub fn to_note(&self) -> String {
        serde_json::to_string(self).expect("a definition is plain data")
    }

    /// The texts of its checks and of its indexes' filters.
    pub fn conditions(&self) -> impl Iterator<Item = &String> {
        let checks = self.constraints.iter().filter_map(|constraint| match &constraint.rule {
            Rule::Check(condition) => Some(condition),
            _ => None,
        });
        checks.chain(self.indexes.iter().filter_map(|index| index.filter.as_ref()))
    }

    /// Each place that names one of its columns, outside the conditions.
    pub fn column_names_mut(&mut self) -> Vec<&mut String> {
        let mut names: Vec<_> = self.columns.iter_mut().map(|column| &mut column.name).collect();
        for constraint in &mut self.constraints {
            match &mut constraint.rule {
                Rule::PrimaryKey(key) | Rule::Unique(key) => {
                    names.extend(key.iter_mut().map(|part| &mut part.name))
                }
                Rule::Default { column, .. } => names.push(column),
                Rule::ForeignKey(key) => names.extend(&mut key.columns),
                Rule::Check(_) => {}
            }
        }
        for index in &mut self.indexes {
            names.extend(index.columns.iter_mut().map(|part| &mut part.name).chain(&mut index.included));
        }
        names
    }

    pub fn column(&self, name: &str) -> Option<&ColumnDefinition> {
        self.columns.iter().find(|column| same_name(&column.name, name))
    }

    pub fn primary_key(&self) -> Option<(&str, &[KeyColumn])> {
        self.constraints.iter().find_map(|constraint| match &constraint.rule {
            Rule::PrimaryKey(columns) => Some((constraint.name.as_str(), columns.as_slice())),
            _ => None,
        })
    }

    /// The T-SQL text of a column's default.
    pub fn default_of(&self, name: &str) -> Option<&str> {
        self.constraints.iter().find_map(|constraint| match &constraint.rule {
            Rule::Default { column, value } if same_name(column, name) => Some(value.as_str()),
            _ => None,
        })
    }

    /// Whether the column is part of the primary key or of a unique constraint.
    pub fn is_key(&self, name: &str) -> bool {
        self.constraints.iter().any(|constraint| match &constraint.rule {
            Rule::PrimaryKey(key) | Rule::Unique(key) => {
                key.iter().any(|column| same_name(&column.name, name))
            }
            _ => false,
        })
    }
}

mod type_as_text {
    use rowtide_model::tsql::SqlType;
    use serde::{Deserialize, Deserializer, Serializer};

    pub fn serialize<S: Serializer>(sql_type: &SqlType, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(sql_type)
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<SqlType, D::Error> {
        crate::syntax::parse_type(&String::deserialize(deserializer)?).map_err(serde::de::Error::custom)
    }
}
