//! Change Data Capture.

mod calendar;
mod configure;
mod instance;
pub mod jobs;
mod pages;
mod pulse;
mod read;

use rowtide_db::{Error, Result};
use rowtide_model::Lsn;

pub use self::calendar::{Calendar, require_known_times, require_time_zone};
pub use self::configure::{EnableOptions, Enabled, disable, enable, require_faithful};
pub use self::instance::{Captured, Instance, Start, instances, select, stamp};
pub use self::pages::{Range, all_changes, net_changes, with_changes};
pub use self::pulse::{Pulse, Watch};
pub use self::read::{
    Images, ORDER, Relation, changes_query, edges, first_time_after, is_in_log, lsn_at, time_of,
};
use crate::Server;

pub fn is_enabled(server: &mut Server) -> Result<bool> {
    server.query_one("SELECT is_cdc_enabled FROM sys.databases WHERE name = DB_NAME()")
}

pub fn require_enabled(server: &mut Server) -> Result<()> {
    let off = || Error::invalid("no table of this database is captured").fix("run `rowtide enable TABLE`");
    is_enabled(server)?.then_some(()).ok_or_else(off)
}

/// [`Lsn::ZERO`] before the first scan.
pub fn max_lsn(server: &mut Server) -> Result<Lsn> {
    Ok(server.query_one::<Option<Lsn>>("SELECT sys.fn_cdc_get_max_lsn()")?.unwrap_or_default())
}

/// Where the range starts that follows one which ended with `last`.
pub fn next_lsn(server: &mut Server, last: Lsn) -> Result<Lsn> {
    server.query_one(&format!("SELECT sys.fn_cdc_increment_lsn({last})"))
}
