//! SQLite files: sessions, the stored schema, and triggers that see every change.

mod collations;
mod definitions;
mod new_row;
mod schema;
mod session;
pub mod triggers;

pub use collations::{BLIND, INSTANT, NUMBER, compare_blind, folded};
pub(crate) use definitions::collation;
pub use schema::{Schema, TableDefinition};
pub use session::{Param, Session, from_sqlite};
