//! The upkeep that a running process does. Tracking is right without it, but its log would only grow.
//!
//! It takes no lease: a pass is short, and two at once do no harm.

use std::time::Duration;

use rowtide_db::state::may_administer;
use rowtide_db::{Connection, Location, Result, Stop};

use crate::store::is_copy;
use crate::{cleanup, reader, refresh, settings};

const EVERY: Duration = Duration::from_secs(30);

/// Makes a pass now and then until `stop`, and outlasts every error.
pub fn run(location: &Location, stop: &Stop) {
    let mut last_cause = String::new();
    while !stop.is_requested() {
        if let Err(error) = location.connect().and_then(|mut db| pass(&mut db, stop))
            && last_cause != error.cause()
        {
            last_cause = error.cause().into();
            tracing::warn!("the cleanup of tracked changes will try again: {last_cause}");
        }
        stop.sleep(EVERY);
    }
}

/// Follows DDL, records the current version, and cleans up unless that is turned off. It does nothing
/// where the role or the database does not allow it.
pub fn pass(db: &mut Connection, stop: &Stop) -> Result<()> {
    match settings(db)? {
        Some(settings) if may_administer(db)? && !is_copy(db)? => match settings.auto_cleanup {
            true => cleanup(db, stop).map(drop),
            false => refresh(db).and_then(|()| reader::settle(db)),
        },
        _ => Ok(()),
    }
}
