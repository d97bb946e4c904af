//! How [`crate::system`] and [`crate::security`] describe their objects to the binder and interpreter.
//!
//! Each function here runs with the session switched to the database that the object's name gave.

use std::sync::Arc;

use rowtide_model::tsql::{Sink, SqlColumn, SqlError, SqlType, SqlValue};

use crate::Session;
use crate::catalog::{Column, Table};
use crate::error::Result;
use crate::syntax::{ObjectName, SchemaStatement};

pub type Rows = Vec<Vec<SqlValue>>;

/// Runs in this process before a statement does, with arguments that have their parameters' types.
pub type Host<T> = Arc<dyn Fn(&mut Session, &[SqlValue]) -> Result<T> + Send + Sync>;

pub struct ScalarFunction {
    pub parameters: Vec<SqlType>,
    /// The parameters after these may be left out, and are then absent from the arguments.
    pub required: usize,
    pub returns: SqlType,
    /// For arguments that depend on no row. The result is converted to `returns`.
    pub evaluate: Host<SqlValue>,
    pub per_row: PerRow,
}

/// What a function becomes when an argument depends on a row.
pub enum PerRow {
    /// This process calls it for each row, which it can only for values that are returned or stored.
    Absent,
    /// A T-SQL expression over `@0`, `@1`, …; an argument that was left out is NULL.
    Tsql(String),
    /// An expression in the engine's SQL, with holes `{0}`, `{1}`, … for the arguments.
    Native(String),
}

impl ScalarFunction {
    pub fn new(
        parameters: &[SqlType],
        returns: SqlType,
        evaluate: impl Fn(&mut Session, &[SqlValue]) -> Result<SqlValue> + Send + Sync + 'static,
    ) -> ScalarFunction {
        let (required, evaluate) = (parameters.len(), Arc::new(evaluate));
        ScalarFunction {
            parameters: parameters.to_vec(),
            required,
            returns,
            evaluate,
            per_row: PerRow::Absent,
        }
    }
}

/// A view or, with parameters, a table function.
pub struct Relation {
    /// [`Column::computed`] makes one whose values are already as we store them.
    pub columns: Vec<Column>,
    pub parameters: Vec<SqlType>,
    pub body: RelationBody,
}

pub enum RelationBody {
    /// Rows made anew for each execution. Each value is converted to its column's type.
    Rows(Host<Rows>),
    Native {
        /// A table, or a query in parentheses, with holes `{0}`, `{1}`, … for the arguments.
        sql: String,
        /// Runs before each execution, and needs arguments that depend on no row. What it
        /// returns fills the holes that follow those of the arguments.
        prepare: Option<(Vec<SqlType>, Host<Vec<SqlValue>>)>,
    },
}

pub struct Procedure {
    pub parameters: Vec<ProcedureParameter>,
    /// Returns the status.
    pub run: fn(&mut ProcedureCall) -> Result<i32>,
}

#[derive(Clone)]
pub struct ProcedureParameter {
    /// With its `@`.
    pub name: String,
    pub sql_type: SqlType,
    /// `None` if it is required.
    pub default: Option<SqlValue>,
    pub is_output: bool,
}

pub struct ProcedureCall<'a> {
    pub session: &'a mut Session,
    /// One for each parameter, in its type. What is left in an output parameter goes to the caller.
    pub arguments: Vec<SqlValue>,
    pub(crate) sink: &'a mut dyn Sink,
}

impl ProcedureCall<'_> {
    /// Returns a result set. Each value is converted to its column's type.
    pub fn result(&mut self, columns: &[SqlColumn], rows: Rows) -> Result<()> {
        self.session.send_rows(columns, rows, self.sink)
    }

    pub fn notice(&mut self, number: i32, message: impl Into<String>) -> Result<()> {
        Ok(self.sink.message(&SqlError::new(number, message).severity(0))?)
    }
}

/// A statement that changes the schema of the session's database.
pub struct SchemaChange<'a> {
    pub statement: &'a SchemaStatement,
    pub text: &'a str,
    /// The existing table that it alters, truncates, indexes or drops. A `DROP` of several comes once
    /// for each.
    pub table: Option<&'a Table>,
}

/// What a statement is about to do in the session's database. Temporary tables need no right.
#[derive(Clone, Debug, PartialEq)]
pub struct Access {
    pub right: Right,
    /// With its schema. For [`Right::Create`] the object does not exist yet.
    pub object: ObjectName,
    /// The columns that are read or set.
    pub columns: Vec<String>,
    /// The database and schema of the view, procedure or function in whose own text it happens.
    pub module: Option<(Arc<str>, String)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Right {
    Select,
    Insert,
    Update,
    Delete,
    Execute,
    /// `CREATE TABLE`, `CREATE VIEW` and so on.
    Create(crate::syntax::ObjectKind),
    /// `ALTER`, `DROP`, `TRUNCATE`, indexes and `IDENTITY_INSERT`.
    Alter,
    /// `CREATE SCHEMA` and `DROP SCHEMA`; the object's name is the schema's.
    AlterSchema,
    /// `CREATE DATABASE` and `DROP DATABASE`; the object's name is the database's.
    AlterServer,
    /// Any use of the session's database.
    Connect,
}
