//! What a client asks of a T-SQL session, and what the session answers.

use std::{fmt, io};

use super::{SqlColumn, SqlType, SqlValue};

/// An error or, up to severity 10, a notice such as `PRINT` gives.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SqlError {
    pub number: i32,
    pub severity: u8,
    pub state: u8,
    pub message: String,
    /// Empty outside a procedure.
    pub procedure: String,
    /// Counted from 1 within the batch or procedure.
    pub line: u32,
}

impl SqlError {
    /// An error that the user can correct: severity 16.
    pub fn new(number: i32, message: impl Into<String>) -> SqlError {
        SqlError {
            number,
            severity: 16,
            state: 1,
            message: message.into(),
            procedure: String::new(),
            line: 0,
        }
    }

    pub fn severity(self, severity: u8) -> SqlError {
        SqlError { severity, ..self }
    }

    pub fn is_notice(&self) -> bool {
        self.severity <= 10
    }
}

/// The two lines that SQL Server's tools print.
impl fmt::Display for SqlError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Msg {}, Level {}, State {}, ", self.number, self.severity, self.state)?;
        if !self.procedure.is_empty() {
            write!(f, "Procedure {}, ", self.procedure)?;
        }
        write!(f, "Line {}\n{}", self.line, self.message)
    }
}

impl std::error::Error for SqlError {}

/// Who asks for a session.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct Login {
    pub user: String,
    pub password: String,
    pub database: Option<String>,
    pub application: String,
    pub host: String,
    /// Whether TLS covers the whole session.
    pub encrypted: bool,
    /// The client is not on loopback.
    pub is_remote: bool,
}

/// One argument of a procedure call.
#[derive(Clone, Debug, PartialEq)]
pub struct Argument {
    /// With its `@`. `None` if it is passed by position.
    pub name: Option<String>,
    pub sql_type: SqlType,
    pub value: SqlValue,
    pub is_output: bool,
    /// The caller asks for the parameter's default.
    pub is_default: bool,
}

/// The value that a call left in an output argument.
#[derive(Clone, Debug, PartialEq)]
pub struct Output {
    /// The argument's place in the call, from 0.
    pub ordinal: u16,
    pub name: String,
    pub sql_type: SqlType,
    pub value: SqlValue,
}

/// How a request ended. Its errors have gone to the [`Sink`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    Finished,
    Cancelled,
    /// The sink failed or the database is gone, so the session is over.
    Closed,
}

/// How a procedure call ended.
#[derive(Clone, Debug, PartialEq)]
pub struct Called {
    pub outcome: Outcome,
    /// `None` if the procedure did not run to its end.
    pub status: Option<i32>,
    pub outputs: Vec<Output>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Isolation {
    ReadUncommitted,
    ReadCommitted,
    RepeatableRead,
    Serializable,
    Snapshot,
}

/// What drivers send in place of `BEGIN TRANSACTION` and its siblings.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum TransactionRequest {
    Begin { name: Option<String>, isolation: Option<Isolation> },
    Commit,
    Rollback { name: Option<String> },
    Save { name: String },
}

/// The kind of a finished statement. Drivers add up the counts of those that change rows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Command {
    Select,
    Insert,
    Update,
    Delete,
    Merge,
    Other,
}

/// The end of a statement.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Done {
    pub command: Command,
    /// `None` under `SET NOCOUNT ON`.
    pub count: Option<u64>,
    pub failed: bool,
    pub in_procedure: bool,
}

/// A change of session state that drivers follow. The number identifies the transaction.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum SessionChange {
    Database { old: String, new: String },
    Begin(u64),
    Commit(u64),
    Rollback(u64),
}

/// Takes a request's results as they arise. An error means that the reader has gone.
pub trait Sink {
    /// Starts a result set.
    fn columns(&mut self, columns: &[SqlColumn]) -> io::Result<()>;
    /// Each value is NULL or fits its column's type.
    fn row(&mut self, row: &[SqlValue]) -> io::Result<()>;
    /// Ends a statement that returned rows, changed rows or failed.
    fn done(&mut self, done: Done) -> io::Result<()>;
    /// Ends an `EXEC` at the top level of a batch.
    fn procedure_done(&mut self, _status: i32, _failed: bool) -> io::Result<()> {
        Ok(())
    }
    fn message(&mut self, message: &SqlError) -> io::Result<()>;
    fn change(&mut self, _change: SessionChange) -> io::Result<()> {
        Ok(())
    }
    /// Sends what has gathered, as before a wait.
    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Yields the rows of a bulk load, then `None`.
pub type BulkRows<'a> = dyn FnMut() -> Result<Option<Vec<SqlValue>>, SqlError> + 'a;
