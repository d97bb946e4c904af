//! Change Tracking: which rows have changed since a version, on PostgreSQL and SQLite.
//!
//! Triggers log the primary key of each changed row in the writer's own transaction, so no process
//! has to run. A consumer keeps one number, and reads current values from the table itself:
//!
//! ```no_run
//! # use std::ops::ControlFlow;
//! # fn round(db: &mut rowtide_db::Connection, orders: &rowtide_tracking::TrackedTable, last: i64) -> rowtide_db::Result<i64> {
//! rowtide_tracking::Reader::default().snapshot(db, |db, version| {
//!     rowtide_tracking::changes(db, orders, Some(last), &["status".into()], |change| {
//!         println!("{:?} {:?} {:?}", change.operation, change.key, change.values);
//!         Ok(ControlFlow::Continue(()))
//!     })?;
//!     Ok(version)
//! })
//! # }
//! ```

mod cleanup;
mod configure;
pub mod job;
mod patterns;
mod postgres;
mod read;
mod reader;
mod settings;
mod source;
pub mod sql;
mod sqlite;
mod status;
mod store;
mod table;
mod versions;

pub use cleanup::{Cleaned, cleanup, time_left};
pub use configure::{find_refreshed, follow_own_ddl, refresh, start_afresh, track, untrack};
pub use patterns::{Tracked, track_all, untrack_all};
pub use read::{TrackedChange, changes, is_column_in_mask};
pub use reader::Reader;
pub use settings::{Retention, RetentionUnit, Settings, settings, turn_off, turn_on};
pub use sqlite::column_serials;
pub use status::{Overview, TableOverview, TableStatus, overview, status};
pub use store::{adopt, notice_restore, uninstall};
pub use table::{TrackedTable, find, tables};
pub use versions::{
    check, current_version, may_have_changed, merge_versions, min_valid_version, set_context,
};

/// Calls the function of this name in the module of the connection's engine.
macro_rules! by_engine {
    ($function:ident($db:ident $(, $argument:expr)*)) => {
        match $db.engine() {
            rowtide_db::Engine::Postgres => crate::postgres::$function($db $(, $argument)*),
            rowtide_db::Engine::Sqlite => crate::sqlite::$function($db $(, $argument)*),
        }
    };
}
use by_engine;
