//! Running one task: a procedure on a linked server, or a program.

mod arguments;
mod attempt;
mod link;
mod postgres;
mod program;
mod tsql;

pub use attempt::{Attempt, Failure, Interrupter};
pub(crate) use attempt::{Interruption, Origin};
pub(crate) use link::{Link, Links, Receipt};
pub use program::Program;
pub use tsql::{OpenTsql, TsqlSession};

/// How an attempt ended: with its result as JSON, if it has one.
pub(crate) type Outcome = Result<Option<String>, Failure>;

/// A larger result is dropped, and a note kept in its place.
const MAX_RESULT_BYTES: usize = 256 << 10;

/// The result as it is stored.
pub(crate) fn bounded(json: String) -> Option<String> {
    match json.len() {
        _ if json == "null" => None,
        ..=MAX_RESULT_BYTES => Some(json),
        _ => Some(too_large()),
    }
}

fn too_large() -> String {
    format!(r#""(a result of more than {} KiB is not kept)""#, MAX_RESULT_BYTES >> 10)
}
