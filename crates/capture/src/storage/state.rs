//! The one row that says how far the log has been read, and that fences out stale scans.

use jiff::Timestamp;
use rowtide_db::{Connection, Error, ErrorKind, Result, params, record};
use rowtide_model::Lsn;

use crate::read;

record! {
    pub(crate) struct State {
        pub generation: i64,
        pub is_logging: bool,
        /// Reading resumes here.
        pub position: Lsn,
        pub log_base: i64,
        pub catalog: String,
        pub verified_lsn: Lsn,
        pub disabled_lsn: Lsn,
    }
}

pub(super) fn create(db: &mut Connection) -> Result<()> {
    db.execute(
        "INSERT INTO rowtide.capture_state VALUES (0, $1, $2, 0, '', $2, $2, 0)",
        params![false, Lsn::ZERO],
    )
    .map(drop)
}

pub(crate) fn load(db: &mut Connection) -> Result<State> {
    let mut state: State = db.query_one(
        "SELECT generation, is_logging, position, log_base, catalog, verified_lsn, disabled_lsn FROM rowtide.capture_state",
        &[],
    )?;
    // Most scans leave this row alone, so that it does not bloat under an old snapshot.
    state.position = state.position.max(read::stored_max_lsn(db)?.increment());
    Ok(state)
}

/// Voids the scan in progress, or waits for its commit. Until the open transaction ends, no other commits.
pub(crate) fn next_generation(db: &mut Connection) -> Result<i64> {
    db.query_one("UPDATE rowtide.capture_state SET generation = generation + 1 RETURNING generation", &[])
}

/// Fails unless the generation is still this one, and holds it until the open transaction ends.
pub(crate) fn fence(db: &mut Connection, generation: i64) -> Result<()> {
    let current = db.engine().pick(
        "SELECT generation FROM rowtide.capture_state FOR SHARE",
        "SELECT generation FROM rowtide.capture_state",
    );
    if db.query_one::<i64>(current, &[])? == generation { Ok(()) } else { Err(interrupted()) }
}

pub(crate) fn interrupted() -> Error {
    Error::new(ErrorKind::Interrupted, "the scan was interrupted")
}

/// Starts the next epoch, whose first change will lie at or after `position`.
pub(crate) fn start_epoch(db: &mut Connection, position: u64) -> Result<()> {
    db.transaction(|db| {
        next_generation(db)?;
        let epoch = load(db)?.position.epoch().checked_add(1).ok_or_else(|| {
            Error::failed("the log has started over 65,535 times").fix("run `rowtide uninstall`, and enable again")
        })?;
        let start = Lsn::new(epoch, position);
        db.execute(
            "UPDATE rowtide.capture_state SET is_logging = $1, position = $2, catalog = '', verified_lsn = $3",
            params![true, start, start.decrement()],
        )?;
        let now = db.now()?;
        add_transaction(db, start.decrement(), now, NO_TRANSACTION)
    })
}

/// The `tran_id` of an entry that only moves the maximum LSN on.
pub(crate) const NO_TRANSACTION: &[u8] = &[0];

pub(crate) fn add_transaction(db: &mut Connection, lsn: Lsn, time: Timestamp, id: &[u8]) -> Result<()> {
    db.execute("INSERT INTO rowtide.transactions VALUES ($1, $2, $3)", params![time, lsn, id]).map(drop)
}

/// Commit times can run a little out of step with commit order. Evening that out lets a time stand
/// for one place in the log. A clock that was set back is left as it is.
pub(crate) struct CommitClock(Timestamp);

impl CommitClock {
    pub fn load(db: &mut Connection) -> Result<CommitClock> {
        let newest = read::stored_max_lsn(db)?;
        Ok(CommitClock(read::map_lsn_to_time(db, newest)?.unwrap_or_default()))
    }

    pub fn next(&mut self, time: Timestamp) -> Timestamp {
        if time > self.0 || self.0.duration_since(time).as_secs() > 0 {
            self.0 = time;
        }
        self.0
    }
}
