//! T-SQL on PostgreSQL and SQLite: a translator, not an engine.
//!
//! A batch goes through these stages:
//!
//! 1. `syntax` parses the text into statements.
//! 2. `bind` resolves each name through the `catalog`, and gives a typed `tree` in which T-SQL's own
//!    rules are written out: conversions, decimal scales, collations.
//! 3. `print` makes the engine's SQL of whatever depends on a row. The rest becomes parameters.
//! 4. `run` interprets variables, control flow, procedures and transactions, and sends each `plan`
//!    through a `backend`.
//!
//! A statement gives SQL Server's answer or an error that names the construct, never another answer.

mod backend;
mod bind;
mod broker;
mod catalog;
mod error;
mod extension;
mod functions;
mod linked;
mod plan;
mod print;
mod run;
mod schema;
mod security;
mod server;
mod session;
mod syntax;
mod system;
mod tree;
mod types;

pub use backend::Canceller;
use rowtide_model::tsql::SqlError;
pub use server::{Backend, Server};
pub use session::Session;
pub use syntax::MAX_BATCH_BYTES;

/// The stack that a thread needs to run a [`Session`] or [`check`] on the deepest text that is allowed.
/// Only what is used takes memory.
pub const STACK_SIZE: usize = 128 << 20;

/// Every syntax error and unsupported construct in a batch that can be found with no database.
pub fn check(batch: &str) -> Vec<SqlError> {
    let syntax::Parsed { mut errors, calls, .. } = syntax::parse("", batch);
    let is_system =
        |name: &&syntax::ObjectName| name.is_in("sys") || name.name.to_ascii_lowercase().starts_with("xp_");
    let lacking = calls
        .iter()
        .filter(|name| name.server.is_none())
        .filter(is_system)
        .filter(|name| !run::is_built_in_procedure(name));
    errors.extend(
        lacking.map(|name| error::Error::unsupported(format_args!("the procedure {name}")).at(name.at)),
    );
    errors.sort_by_key(|error| error.sql.line);
    errors.into_iter().map(Into::into).collect()
}
