//! The DDL that captured tables have been through.

use jiff::Timestamp;
use rowtide_db::{Connection, Result, params, record};
use rowtide_model::Lsn;
use serde::Serialize;

record! {
    #[derive(Clone, Debug, PartialEq, Serialize)]
    pub struct DdlEvent {
        pub instance_id: i32,
        /// Where it committed, if the database reports its DDL; else where capture noticed it.
        pub lsn: Lsn,
        pub time: Timestamp,
        /// The statement, or a description in the form of one.
        pub command: String,
        /// A captured column's type changed.
        pub changes_type: bool,
        /// Rows may have got new values with no change rows to show it, so copies need a refill.
        pub changes_values: bool,
    }
}

/// The DDL of all instances that the session may read, in an inclusive range, oldest first.
pub fn ddl_history(db: &mut Connection, from: Lsn, to: Lsn) -> Result<Vec<DdlEvent>> {
    db.query(
        "SELECT instance_id, lsn, happened_at, command, changes_type, changes_values FROM rowtide.readable_ddl
         WHERE lsn BETWEEN $1 AND $2 ORDER BY lsn, instance_id, place",
        params![from, to],
    )
}

/// One instance's DDL above an LSN that may have changed its values, oldest first.
pub fn rewrites_after(db: &mut Connection, instance_id: i32, after: Lsn) -> Result<Vec<DdlEvent>> {
    db.query(
        "SELECT instance_id, lsn, happened_at, command, changes_type, changes_values FROM rowtide.ddl
         WHERE instance_id = $1 AND lsn > $2 AND changes_values ORDER BY lsn, place",
        params![instance_id, after],
    )
}

/// On PostgreSQL, has the history show `command` for the open transaction's DDL from here on: the
/// statement that the DDL was translated from. An empty one ends that.
pub fn name_ddl(db: &mut Connection, command: &str) -> Result<()> {
    db.execute("SELECT set_config('rowtide.ddl_text', $1, true)", params![command]).map(drop)
}

impl DdlEvent {
    /// One statement that was translated into several of the engine's is recorded once.
    pub(crate) fn record(&self, db: &mut Connection) -> Result<()> {
        let repeats = db.execute(
            "UPDATE rowtide.ddl SET changes_type = changes_type OR $4, changes_values = changes_values OR $5
             WHERE instance_id = $1 AND lsn = $2 AND command = $3
               AND place = (SELECT max(place) FROM rowtide.ddl WHERE instance_id = $1 AND lsn = $2)",
            params![self.instance_id, self.lsn, &self.command, self.changes_type, self.changes_values],
        )?;
        if repeats > 0 {
            return Ok(());
        }
        db.execute(
            "INSERT INTO rowtide.ddl VALUES
             ($1, $2, (SELECT count(*) FROM rowtide.ddl WHERE instance_id = $1 AND lsn = $2), $3, $4, $5, $6)",
            params![self.instance_id, self.lsn, self.time, &self.command, self.changes_type, self.changes_values],
        )
        .map(drop)
    }
}
