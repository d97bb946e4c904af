//! The state of every part in one database.

use serde::Serialize;

use crate::{Connection, Result, capture, queue, tracking};

/// What `rowtide status --format json` prints. A part that is not in use is `None`.
#[derive(Clone, Debug, Serialize)]
pub struct Status {
    /// With no password.
    pub database: String,
    pub capture: Option<capture::Status>,
    pub tracking: Option<tracking::Overview>,
    pub syncs: Vec<crate::sync::Status>,
    pub queue: Option<queue::Status>,
}

/// Looks, and runs no job.
pub fn status(db: &mut Connection) -> Result<Status> {
    Ok(Status {
        database: db.location().to_string(),
        capture: capture::status(db)?,
        tracking: tracking::overview(db)?,
        syncs: crate::sync::list(db)?,
        queue: queue::status(db)?,
    })
}
