//! Change Data Capture for PostgreSQL and SQLite.
//!
//! [`enable`] gives a table a *capture instance*: a change table, and the means to notice every
//! change. The capture job ([`jobs`]) moves changes from the database's log into change tables, and
//! [`read`] returns them by LSN range.
//!
//! A scan stores change rows, their transactions and its own position in one transaction, which is
//! durable before the log is released. That is the whole argument for exactly once. Whatever could
//! not be captured is stored as a [`Gap`], and no range across one is answered.

mod configure;
mod evolve;
pub mod jobs;
mod postgres;
pub mod read;
mod source;
pub mod sqlite;
mod status;
mod storage;

pub use configure::{
    EnableOptions, Enabled, adopt, disable, disable_all, disable_instances, enable, longest_name,
    notice_restore, uninstall,
};
pub use status::{
    CaptureState, InstanceStatus, Status, check_database, faults, peak_transactions_a_minute, status,
};
pub use storage::change_table::OWN_COLUMNS;
pub use storage::gaps::{Gap, gaps, gaps_of};
pub use storage::history::{DdlEvent, ddl_history, name_ddl, rewrites_after};
pub use storage::instance::{
    CapturedColumn, Instance, OnTruncate, find_instances, instance, instance_named, instances,
};
pub use storage::views::View;
pub use storage::{install, is_installed, is_logging};

/// What [`rowtide_db::Connection::wait`] listens on to hear of each scan that stored something.
pub const SCANNED: &str = "rowtide_scanned";
