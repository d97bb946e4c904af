//! Stretches of the log in which an instance may have missed changes.

use jiff::Timestamp;
use rowtide_db::{Connection, Result, params, record};
use rowtide_model::Lsn;
use serde::Serialize;

use crate::Instance;

record! {
    /// Changes above `after_lsn`, up to and including `until_lsn`, may be missing.
    #[derive(Clone, Debug, PartialEq, Serialize)]
    pub struct Gap {
        pub instance_id: i32,
        pub after_lsn: Lsn,
        /// `None` until the instance is attached again.
        pub until_lsn: Option<Lsn>,
        pub cause: String,
        pub found_at: Timestamp,
    }
}

/// The gaps of every instance that cleanup has not yet passed, oldest first.
pub fn gaps(db: &mut Connection) -> Result<Vec<Gap>> {
    db.query("SELECT * FROM rowtide.gaps ORDER BY after_lsn, instance_id", &[])
}

/// The same of one instance.
pub fn gaps_of(db: &mut Connection, instance_id: i32) -> Result<Vec<Gap>> {
    db.query("SELECT * FROM rowtide.gaps WHERE instance_id = $1 ORDER BY after_lsn", params![instance_id])
}

pub(crate) fn record(
    db: &mut Connection,
    instance: &Instance,
    after: Lsn,
    until: Option<Lsn>,
    cause: &str,
) -> Result<()> {
    tracing::warn!("{} has a gap after {after}: {cause}. Its consumers must reload.", instance.source);
    let now = db.now()?;
    db.execute(
        "INSERT INTO rowtide.gaps VALUES ($1, $2, $3, $4, $5)
         ON CONFLICT (instance_id, after_lsn, cause) DO UPDATE SET until_lsn = $3",
        params![instance.id, after, until, cause, now],
    )
    .map(drop)
}

/// Stops capturing the instance's source, and opens a gap. The caller saves the instance.
pub(crate) fn open(db: &mut Connection, instance: &mut Instance, after: Lsn, cause: &str) -> Result<()> {
    if std::mem::take(&mut instance.is_attached) { record(db, instance, after, None, cause) } else { Ok(()) }
}

/// Ends the open gap: changes above `until` are whole again. The caller saves the instance.
pub(crate) fn close(db: &mut Connection, instance: &mut Instance, until: Lsn) -> Result<()> {
    tracing::info!("{} is captured again after {until}, and its history is kept.", instance.source);
    instance.is_attached = true;
    db.execute(
        "UPDATE rowtide.gaps SET until_lsn = $2 WHERE instance_id = $1 AND until_lsn IS NULL",
        params![instance.id, until],
    )
    .map(drop)
}
