//! Between LSNs and commit times.

use jiff::Timestamp;
use rowtide_db::{Connection, Engine, Result, params};
use rowtide_model::Lsn;

use crate::storage::own;

/// Which transaction a time stands for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TimeRelation {
    LargestLessThan,
    LargestLessThanOrEqual,
    SmallestGreaterThan,
    SmallestGreaterThanOrEqual,
}

impl TimeRelation {
    pub const ALL: [TimeRelation; 4] = [
        TimeRelation::LargestLessThan,
        TimeRelation::LargestLessThanOrEqual,
        TimeRelation::SmallestGreaterThan,
        TimeRelation::SmallestGreaterThanOrEqual,
    ];

    /// As `sys.fn_cdc_map_time_to_lsn` takes it.
    pub fn name(self) -> &'static str {
        [
            "largest less than",
            "largest less than or equal",
            "smallest greater than",
            "smallest greater than or equal",
        ][self as usize]
    }

    /// The query for the LSN, given the time as SQL.
    pub fn query(self, engine: Engine, time: &str) -> String {
        let (comparison, order) = [("<", "DESC"), ("<=", "DESC"), (">", "ASC"), (">=", "ASC")][self as usize];
        format!(
            "SELECT start_lsn FROM {} WHERE end_time {comparison} {time} ORDER BY end_time {order}, start_lsn {order} LIMIT 1",
            own(engine, "rowtide.transactions")
        )
    }
}

pub fn map_time_to_lsn(db: &mut Connection, relation: TimeRelation, time: Timestamp) -> Result<Option<Lsn>> {
    db.query_opt(&relation.query(db.engine(), "$1"), params![time])
}

/// When the transaction with exactly this LSN committed.
pub fn map_lsn_to_time(db: &mut Connection, lsn: Lsn) -> Result<Option<Timestamp>> {
    db.query_opt("SELECT end_time FROM rowtide.transactions WHERE start_lsn = $1", params![lsn])
}
