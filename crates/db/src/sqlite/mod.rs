//! SQLite files: sessions, the stored schema, and triggers that see every change.

mod definitions;
mod new_row;
mod schema;
mod session;
pub mod triggers;

pub use schema::{Schema, TableDefinition};
pub use session::{Param, Session, from_sqlite};
