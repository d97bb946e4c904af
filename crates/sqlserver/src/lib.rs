//! A client of SQL Server's own Change Data Capture and Change Tracking.
//!
//! It sends only T-SQL that Microsoft documents, for SQL Server 2016 and later, and keeps nothing of its
//! own there. Values and types come out as PostgreSQL would have them, so that the rest of rowtide
//! needs no third kind.

pub mod catalog;
pub mod cdc;
mod column;
mod server;
pub mod sql;
mod status;
pub mod tracking;
mod url;
mod values;

pub use column::Column;
pub use server::{Clock, Server};
pub use status::{CaptureStatus, InstanceStatus, Status, TrackedStatus, TrackingStatus, status};
pub use url::Url;
