//! A column's SQL Server type, and how the engine stores it.

use rowtide_db::{Engine, catalog, quote};
use rowtide_model::ColumnType;
use rowtide_model::tsql::{Length, SqlType};

use super::definition::{ColumnDefinition, Identity, TableDefinition};
use crate::print;
use crate::types::{self, Collation, NVARCHAR_MAX};

#[derive(Clone, Debug)]
pub struct Column {
    /// Counts from 1.
    pub id: i32,
    pub name: String,
    /// Its name in the engine's SQL, quoted.
    pub sql: String,
    pub sql_type: SqlType,
    pub is_nullable: bool,
    pub collation: Collation,
    pub storage: Storage,
    pub generated: Generated,
    /// The T-SQL text of its default, which we evaluate.
    pub default: Option<String>,
}

/// How stored values differ from those that our SQL computes with.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Storage {
    Direct,
    /// PostgreSQL's `bpchar`, which drops trailing spaces on its way to `text`.
    Padded,
    /// PostgreSQL's `timestamptz`.
    Instant,
    /// The engine's type of this name, whose values are converted as they are read and written.
    Converted(String),
}

/// What the engine or we put in a column that an `INSERT` leaves out.
#[derive(Clone, Copy, Debug)]
pub enum Generated {
    Nothing,
    /// The engine's own default.
    Default,
    /// A `serial` or a rowid, which unlike an identity may be set.
    Key,
    Identity(Identity),
    Computed,
}

impl Column {
    /// A column that a query or this process produces, named `name` in the engine's SQL too.
    pub fn computed(name: &str, sql_type: SqlType) -> Column {
        Column {
            id: 0,
            name: name.into(),
            sql: quote(name),
            sql_type,
            is_nullable: true,
            collation: Collation::Blind,
            storage: Storage::Direct,
            generated: Generated::Nothing,
            default: None,
        }
    }

    /// A column of a table, which T-SQL made if it has a `definition`.
    pub fn of(engine: Engine, native: &catalog::Column, definition: Option<&TableDefinition>) -> Column {
        // Another program may have altered the column since.
        let declared = definition.and_then(|table| {
            let column = table.columns.iter().find(|column| column.name == native.name)?;
            let stored_as = |is_key| {
                print::column_type(engine, column, is_key).eq_ignore_ascii_case(&native.declared_type)
            };
            (stored_as(true) || stored_as(false)).then(|| Column::declared(engine, column, table))
        });
        let mut column = declared.unwrap_or_else(|| Column::fitted(engine, native));
        (column.id, column.is_nullable) = (native.id, native.is_nullable);
        if native.is_generated {
            column.generated = Generated::Computed;
        } else if native.default.is_some() && !column.is_identity() {
            column.generated = Generated::Default;
        }
        column
    }

    pub fn declared(engine: Engine, column: &ColumnDefinition, table: &TableDefinition) -> Column {
        let is_padded = engine == Engine::Postgres && types::is_text(column.sql_type);
        Column {
            is_nullable: column.is_nullable,
            collation: if column.is_exact { Collation::Exact } else { Collation::Blind },
            storage: if is_padded { Storage::Padded } else { Storage::Direct },
            generated: column.identity.map_or(Generated::Nothing, Generated::Identity),
            default: table.default_of(&column.name).map(Into::into),
            ..Column::computed(&column.name, column.sql_type)
        }
    }

    fn fitted(engine: Engine, native: &catalog::Column) -> Column {
        let sql_type = fitting_type(engine, native.kind);
        let converted = || Storage::Converted(native.declared_type.clone());
        let storage = match (engine, native.kind) {
            (Engine::Postgres, ColumnType::TimestampTz) => Storage::Instant,
            (Engine::Postgres, ColumnType::Char(_)) => Storage::Padded,
            (Engine::Postgres, _) if native.declared_type == "bpchar" => Storage::Padded,
            (Engine::Postgres, _) if native.declared_type != native.portable_type => converted(),
            (Engine::Postgres, ColumnType::Text(_)) => Storage::Direct,
            (Engine::Postgres, _) if types::is_text(sql_type) || native.declared_type == "oid" => converted(),
            (Engine::Postgres, _)
            | (_, ColumnType::BigInt | ColumnType::Double | ColumnType::Text(_) | ColumnType::Bytes) => {
                Storage::Direct
            }
            (Engine::Sqlite, _) => converted(),
        };
        Column { collation: Collation::Native, storage, ..Column::computed(&native.name, sql_type) }
    }

    pub fn is_identity(&self) -> bool {
        matches!(self.generated, Generated::Identity(_))
    }
}

/// The SQL Server type that holds every value of a column, or else text.
fn fitting_type(engine: Engine, kind: ColumnType) -> SqlType {
    match kind {
        ColumnType::Bool => SqlType::Bit,
        ColumnType::SmallInt => SqlType::SmallInt,
        ColumnType::Int => SqlType::Int,
        ColumnType::BigInt => SqlType::BigInt,
        ColumnType::Real => SqlType::Real,
        ColumnType::Double => SqlType::Float,
        ColumnType::Decimal(Some((precision @ 1..=38, scale))) if (0..=precision as i32).contains(&scale) => {
            SqlType::Decimal { precision: precision as u8, scale: scale as u8 }
        }
        // SQLite enforces no length.
        ColumnType::Char(length @ 1..=4000) if engine == Engine::Postgres => SqlType::NChar(length as u16),
        ColumnType::Text(Some(length @ 1..=4000)) if engine == Engine::Postgres => {
            SqlType::NVarChar(Length::Limit(length as u16))
        }
        ColumnType::Bytes => SqlType::VarBinary(Length::Max),
        ColumnType::Date => SqlType::Date,
        ColumnType::Time => SqlType::Time(6),
        ColumnType::Timestamp => SqlType::DateTime2(6),
        ColumnType::TimestampTz => SqlType::DateTimeOffset(6),
        ColumnType::Uuid => SqlType::UniqueIdentifier,
        _ => NVARCHAR_MAX,
    }
}
