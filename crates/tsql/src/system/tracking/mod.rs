//! Change Tracking, as SQL Server presents it.

mod read;
mod switches;

use rowtide_db::Connection;

pub use self::read::{FUNCTIONS, VIEWS, change_table};
pub use self::switches::{PROCEDURES, alter_database, track_table};
use crate::error::Result;

/// Sets, or with `None` clears, the `CHANGE_TRACKING_CONTEXT`, inside the statement's transaction.
pub fn set_tracking_context(db: &mut Connection, context: Option<&[u8]>) -> Result<()> {
    Ok(rowtide_tracking::set_context(db, context)?)
}
