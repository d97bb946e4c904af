//! The capture job and the cleanup job.
//!
//! Their settings and their last run are stored in the database, and a lease decides who runs them.
//! So any number of processes may call [`run`]: one works, and another takes over.

mod capture;
mod cleanup;
mod service;
mod settings;
mod statistics;
mod turn;

pub use capture::{CatchUp, capture_once, catch_up, confirm_current, has_scanned, log_end, scan};
pub use cleanup::{Cleaned, clean_up, clean_up_instance};
pub use service::{clean_up_if_due, in_background, run};
pub use settings::{
    Job, JobChange, JobKind, LONGEST_PAUSE, MOST_MINUTES, change_job, drop_job, job, start_job, stop_job,
};
pub(crate) use settings::{create, restore_dropped};
pub(crate) use statistics::{ScanCounts, plant_aggregate};
pub use statistics::{ScanError, Session, Totals, scan_errors, sessions};
pub(crate) use turn::{LEASE, Pulse, Turn};
