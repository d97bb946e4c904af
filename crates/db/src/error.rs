use std::{fmt, io};

use postgres::error::SqlState;
use rusqlite::{ErrorCode, ffi};

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Errors sorted by what can happen next.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ErrorKind {
    /// The server is down or the connection broke. Trying again can work.
    Unreachable,
    /// Someone else holds a lock. Trying again can work.
    Busy,
    /// A disk or the server's memory is full. Trying again works once there is room.
    Full,
    /// The role lacks a right, or the login failed.
    Denied,
    /// The request cannot be met as asked.
    Invalid,
    /// A range or version lies outside the history that is kept.
    OutOfRange,
    /// A range crosses a stretch in which changes were missed.
    Gap,
    /// The database is a copy that has not been adopted.
    Passive,
    /// Nothing is wrong: the work was set aside, since a stop was requested or its settings changed.
    Interrupted,
    /// The output's reader has gone, as after `| head`.
    OutputClosed,
    /// Anything else that a database or the system reported.
    Failed,
}

impl ErrorKind {
    /// The SQLSTATE with which our PostgreSQL functions raise an error of this kind.
    pub fn sql_state(self) -> &'static str {
        match self {
            ErrorKind::OutOfRange => "RT001",
            ErrorKind::Gap => "RT002",
            ErrorKind::Passive => "RT003",
            _ => "RT000",
        }
    }
}

/// A cause and, where one is known, the fix. It never holds a password.
#[derive(Clone, Debug)]
pub struct Error {
    kind: ErrorKind,
    cause: String,
    fix: Option<String>,
    sql_state: Option<String>,
}

impl Error {
    pub fn new(kind: ErrorKind, cause: impl Into<String>) -> Error {
        Error { kind, cause: cause.into(), fix: None, sql_state: None }
    }

    pub fn invalid(cause: impl Into<String>) -> Error {
        Error::new(ErrorKind::Invalid, cause)
    }

    pub fn failed(cause: impl Into<String>) -> Error {
        Error::new(ErrorKind::Failed, cause)
    }

    pub fn full(cause: impl fmt::Display) -> Error {
        Error::new(ErrorKind::Full, cause.to_string()).fix("make room on the disk")
    }

    /// Says what to do about it.
    pub fn fix(mut self, fix: impl Into<String>) -> Error {
        self.fix = Some(fix.into());
        self
    }

    /// Says what to do, unless a more exact fix is known already.
    pub fn or_fix(mut self, fix: impl Into<String>) -> Error {
        self.fix.get_or_insert_with(|| fix.into());
        self
    }

    /// Puts what was being done in front of the cause.
    pub fn context(mut self, context: impl fmt::Display) -> Error {
        self.cause = format!("{context}: {}", self.cause);
        self
    }

    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    pub fn cause(&self) -> &str {
        &self.cause
    }

    /// The cause and the fix, for a log or a list.
    pub fn on_one_line(&self) -> String {
        self.to_string().replace('\n', "; ")
    }

    /// PostgreSQL's five-character code, T-SQL's error number, or the standard code for a row that SQLite refused.
    pub fn sql_state(&self) -> Option<&str> {
        self.sql_state.as_deref()
    }

    /// Whether the same call may succeed later, with nothing changed in rowtide or the data.
    pub fn is_transient(&self) -> bool {
        matches!(self.kind, ErrorKind::Unreachable | ErrorKind::Busy | ErrorKind::Full)
    }

    pub(crate) fn with_code(self, code: String) -> Error {
        Error { sql_state: Some(code), ..self }
    }

    /// An error that a PostgreSQL server sent.
    pub(crate) fn from_server(code: &str, message: &str, detail: Option<&str>, hint: Option<&str>) -> Error {
        let kind = match SqlState::from_code(code) {
            SqlState::INSUFFICIENT_PRIVILEGE => ErrorKind::Denied,
            SqlState::LOCK_NOT_AVAILABLE
            | SqlState::OBJECT_IN_USE
            | SqlState::T_R_DEADLOCK_DETECTED
            | SqlState::T_R_SERIALIZATION_FAILURE => ErrorKind::Busy,
            SqlState::TOO_MANY_CONNECTIONS => ErrorKind::Unreachable,
            SqlState::DISK_FULL | SqlState::OUT_OF_MEMORY | SqlState::INSUFFICIENT_RESOURCES => {
                ErrorKind::Full
            }
            SqlState::INTERNAL_ERROR | SqlState::IO_ERROR if is_uncoded_lack_of_room(message) => {
                ErrorKind::Full
            }
            _ if code.starts_with("08") || code.starts_with("57P") => ErrorKind::Unreachable,
            // The server has ended the session, for an idle or a long transaction.
            _ if code == "25P03" || code == "25P04" => ErrorKind::Unreachable,
            _ if code.starts_with("28") => ErrorKind::Denied,
            _ => [ErrorKind::OutOfRange, ErrorKind::Gap, ErrorKind::Passive]
                .into_iter()
                .find(|kind| kind.sql_state() == code)
                .unwrap_or(ErrorKind::Failed),
        };
        let cause = detail.map_or_else(|| message.to_owned(), |detail| format!("{message} ({detail})"));
        // The server's own hint is to add CASCADE to a statement that the user did not write.
        let has_dependants = code == SqlState::DEPENDENT_OBJECTS_STILL_EXIST.code();
        let hint = if has_dependants { Some("drop what depends on it, and try again") } else { hint };
        Error { kind, cause, fix: hint.map(str::to_owned), sql_state: Some(code.to_owned()) }
    }
}

/// PostgreSQL has no code for a quota, nor for the cache file that a new session may have to write.
fn is_uncoded_lack_of_room(message: &str) -> bool {
    ["could not write init file", "No space left", "quota exceeded"].iter().any(|sign| message.contains(sign))
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.cause)?;
        self.fix.iter().try_for_each(|fix| write!(f, "\nfix: {fix}"))
    }
}

impl std::error::Error for Error {}

impl From<postgres::Error> for Error {
    fn from(error: postgres::Error) -> Error {
        if let Some(server) = error.as_db_error() {
            return Error::from_server(
                server.code().code(),
                server.message(),
                server.detail(),
                server.hint(),
            );
        }
        let source = std::error::Error::source(&error);
        let broken = error.is_closed()
            || source
                .and_then(|source| source.downcast_ref::<io::Error>())
                .is_some_and(|source| source.kind() != io::ErrorKind::InvalidData);
        let cause = source.map_or_else(|| error.to_string(), |source| format!("{error}: {source}"));
        Error::new(if broken { ErrorKind::Unreachable } else { ErrorKind::Failed }, cause)
    }
}

impl From<rusqlite::Error> for Error {
    fn from(error: rusqlite::Error) -> Error {
        match error.sqlite_error_code() {
            Some(ErrorCode::DatabaseBusy | ErrorCode::DatabaseLocked) => {
                Error::new(ErrorKind::Busy, "another program holds the SQLite file's lock")
                    .fix("try again when its transaction has ended")
            }
            _ if lacks_room(&error) => Error::full(&error),
            Some(ErrorCode::ReadOnly | ErrorCode::PermissionDenied) => {
                Error::new(ErrorKind::Denied, error.to_string())
                    .fix("run as a user who may write the file and its folder")
            }
            _ => Error {
                sql_state: sqlite_state(&error).map(str::to_owned),
                ..Error::failed(error.to_string())
            },
        }
    }
}

/// SQLite says "full" only for `ENOSPC` in a plain write. A quota, a file system that finds out
/// when it flushes, and a WAL index that cannot grow are all I/O errors.
fn lacks_room(error: &rusqlite::Error) -> bool {
    let codes =
        [ffi::SQLITE_FULL, ffi::SQLITE_IOERR_WRITE, ffi::SQLITE_IOERR_FSYNC, ffi::SQLITE_IOERR_SHMSIZE];
    error.sqlite_error().is_some_and(|failure| codes.contains(&failure.extended_code.get()))
}

/// The standard code for a row that SQLite refused.
fn sqlite_state(error: &rusqlite::Error) -> Option<&'static str> {
    let failure = error.sqlite_error()?;
    match (failure.code, failure.extended_code.get()) {
        (_, ffi::SQLITE_CONSTRAINT_UNIQUE | ffi::SQLITE_CONSTRAINT_PRIMARYKEY) => Some("23505"),
        (ErrorCode::ConstraintViolation, _) => Some("23000"),
        (ErrorCode::TypeMismatch | ErrorCode::TooBig, _) => Some("22000"),
        _ => None,
    }
}

impl From<io::Error> for Error {
    fn from(error: io::Error) -> Error {
        // The PostgreSQL driver's COPY streams wrap its own errors in I/O errors.
        match error.downcast::<postgres::Error>() {
            Ok(wrapped) => wrapped.into(),
            Err(error) if error.kind() == io::ErrorKind::BrokenPipe => {
                Error::new(ErrorKind::OutputClosed, error.to_string())
            }
            Err(error)
                if matches!(error.kind(), io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded) =>
            {
                Error::full(error)
            }
            Err(error) => Error::failed(error.to_string()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_session_that_the_server_timed_out_can_be_opened_again() {
        for code in ["25P03", "25P04", "57P05"] {
            assert!(Error::from_server(code, "terminating connection", None, None).is_transient(), "{code}");
        }
    }

    #[test]
    fn every_way_to_run_out_of_room_is_worth_another_try() {
        let sqlite = rusqlite::Connection::open_in_memory().unwrap();
        let full = [
            sqlite.execute_batch("PRAGMA max_page_count = 1; CREATE TABLE t (n)").unwrap_err().into(),
            io::Error::from(io::ErrorKind::QuotaExceeded).into(),
            Error::from_server("53100", "could not extend file", None, None),
            Error::from_server("XX000", "could not write init file", None, None),
            Error::from_server("XX000", "could not extend file: Disk quota exceeded", None, None),
        ];
        assert!(full.iter().all(|error| error.kind() == ErrorKind::Full && error.is_transient()));
        assert!(!Error::from_server("22P02", "invalid input: \"No space left\"", None, None).is_transient());
    }
}
