//! The state that rowtide's parts share, kept in the database that it describes.
//!
//! Every table of ours is `rowtide.x` (`rowtide_x` on SQLite), change tables apart. What users query
//! in `cdc` and `sys` are views and functions over them.

pub mod binding;
pub mod consumers;
mod format;
mod lease;
mod schemas;
pub mod servers;
mod witness;

pub use format::{Format, Migration, installed_parts};
pub use lease::Lease;
pub use schemas::{Readers, may_administer, require_administrator, share_function, share_table};
