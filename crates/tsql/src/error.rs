//! SQL Server's errors, and how much each one ends.

use std::fmt::Display;
use std::io;

use rowtide_db::ErrorKind;
use rowtide_model::tsql::{SqlError, SqlType};

use crate::syntax::{ObjectName, Position};

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Azure SQL's number for a feature that this server lacks.
pub const UNSUPPORTED: i32 = 40514;
/// For what PostgreSQL or SQLite reports that SQL Server has no number for.
pub const ENGINE: i32 = 50000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Ends {
    Statement,
    /// The procedure or string in which it arose. Only a `CATCH` outside that sees it.
    Scope,
    Batch,
    /// A cancel. Nothing catches it.
    Request,
    Session,
}

#[derive(Clone, Debug)]
pub struct Error {
    pub sql: Box<SqlError>,
    pub ends: Ends,
    /// The engine has given up the transaction, or must.
    pub rolls_back: bool,
    /// It may come from a table that has changed since the statement was planned.
    pub may_be_stale: bool,
    /// What the engine calls the unique key that was violated.
    pub key: Option<Box<str>>,
}

impl Error {
    /// An error of severity 16 that ends its statement.
    pub fn new(number: i32, message: impl Into<String>) -> Error {
        SqlError::new(number, message).into()
    }

    pub fn syntax(number: i32, message: impl Into<String>) -> Error {
        Error::new(number, message).severity(15).ends(Ends::Scope)
    }

    pub fn unsupported(construct: impl Display) -> Error {
        Error::new(UNSUPPORTED, format!("rowtide does not support {construct}.")).ends(Ends::Scope)
    }

    pub fn unknown_function(name: &ObjectName) -> Error {
        let Position { line, column } = name.at;
        let message = format!(
            "'{name}' is not a built-in function that rowtide supports (line {line}, column {column})."
        );
        Error::syntax(195, message).at(name.at)
    }

    pub fn invalid_object(name: &ObjectName) -> Error {
        Error::new(208, format!("Invalid object name '{name}'.")).ends(Ends::Scope).at(name.at)
    }

    pub fn invalid_column(name: &str) -> Error {
        Error::new(207, format!("Invalid column name '{name}'.")).ends(Ends::Scope)
    }

    pub fn no_database(name: &str) -> Error {
        Error::new(
            911,
            format!("Database '{name}' does not exist. Make sure that the name is entered correctly."),
        )
        .ends(Ends::Scope)
    }

    pub fn cannot_find(number: i32, name: &ObjectName) -> Error {
        let cause = "it does not exist or you do not have permissions";
        Error::new(number, format!("Cannot find the object \"{name}\" because {cause}."))
    }

    pub fn side_effect_in_function() -> Error {
        Error::new(443, "Invalid use of a side-effecting operator within a function.")
    }

    pub fn name_taken(name: &str) -> Error {
        Error::new(2714, format!("There is already an object named '{name}' in the database."))
    }

    pub fn too_deep() -> Error {
        Error::syntax(
            191,
            "Some part of your SQL statement is nested too deeply. Rewrite the query \
             or break it up into smaller queries.",
        )
    }

    pub fn too_complex() -> Error {
        Error::new(8623, "The statement is too complex to translate. Break it up into smaller ones.")
            .ends(Ends::Scope)
    }

    pub fn overflow(to: SqlType) -> Error {
        Error::new(
            8115,
            format!("Arithmetic overflow error converting expression to data type {}.", to.name()),
        )
    }

    pub fn divide_by_zero() -> Error {
        Error::new(8134, "Divide by zero error encountered.")
    }

    pub fn lock_timeout() -> Error {
        Error::new(1222, "Lock request time out period exceeded.")
    }

    pub fn cannot_read_past() -> Error {
        let levels = "the READ COMMITTED or REPEATABLE READ isolation levels";
        Error::new(650, format!("You can only specify the READPAST lock in {levels}."))
    }

    pub fn cancelled() -> Error {
        Error::new(3617, "The request was cancelled.").ends(Ends::Request)
    }

    pub fn is_limit(&self) -> bool {
        matches!(self.sql.number, 191 | 8623)
    }

    pub fn severity(mut self, severity: u8) -> Error {
        self.sql.severity = severity;
        self
    }

    pub fn state(mut self, state: u8) -> Error {
        self.sql.state = state;
        self
    }

    /// Makes it end at least this much.
    pub fn ends(self, ends: Ends) -> Error {
        Error { ends: self.ends.max(ends), ..self }
    }

    pub fn rolling_back(self) -> Error {
        Error { rolls_back: true, ..self.ends(Ends::Batch) }
    }

    /// Says where it arose, unless that is known. A refusal also names the column.
    pub fn at(mut self, at: Position) -> Error {
        if self.sql.line == 0 && at.line > 0 {
            self.sql.line = at.line;
            if self.sql.number == UNSUPPORTED {
                let sentence = self.sql.message.trim_end_matches('.');
                self.sql.message = format!("{sentence} (line {}, column {}).", at.line, at.column);
            }
        }
        self
    }
}

impl From<SqlError> for Error {
    fn from(sql: SqlError) -> Error {
        // A failed conversion ends the batch, so that no later COMMIT keeps half of the work.
        let ends =
            if matches!(sql.number, 235 | 241 | 245 | 8114 | 8169) { Ends::Batch } else { Ends::Statement };
        Error { sql: sql.into(), ends, rolls_back: false, may_be_stale: false, key: None }
    }
}

impl From<Error> for SqlError {
    fn from(error: Error) -> SqlError {
        *error.sql
    }
}

/// Only the sink does I/O for us, and its failure means that the client has gone.
impl From<io::Error> for Error {
    fn from(error: io::Error) -> Error {
        Error::new(233, error.to_string()).severity(20).ends(Ends::Session)
    }
}

impl From<rowtide_db::Error> for Error {
    fn from(error: rowtide_db::Error) -> Error {
        let message = error.to_string();
        match (error.kind(), error.sql_state()) {
            (_, Some("57014")) => Error::cancelled(),
            (ErrorKind::Unreachable, _) => Error::new(233, message).severity(20).ends(Ends::Session),
            (ErrorKind::Busy, _) => Error::new(1222, message),
            (ErrorKind::Full, _) => Error::new(1105, message).severity(17),
            (ErrorKind::Denied, _) => Error::new(229, message).severity(14),
            _ => Error::new(ENGINE, message),
        }
    }
}

impl Display for Error {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.sql.fmt(f)
    }
}

impl std::error::Error for Error {}
