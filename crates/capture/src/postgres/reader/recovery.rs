//! What to do when the server cannot send the stream as it was asked to.

use rowtide_db::Error;
use rowtide_db::state::binding;

use crate::configure::{notice_restore, restart_log};
use crate::jobs::Turn;
use crate::storage::state;

/// Mends what made a scan fail, if we can. The returned error ends the turn.
pub(super) fn after(turn: &mut Turn, error: Error) -> Error {
    match error.sql_state() {
        Some("42704") if error.cause().contains("rowtide") => {
            start_over(turn, "the publication was dropped, or is newer than the replication slot")
        }
        Some("58P01") => start_over(turn, "WAL that the replication slot needed has been removed"),
        // An array or a record of a type with no binary form, in a column that we ignore or have yet to meet.
        Some("42883") if !turn.fallbacks.text => {
            turn.fallbacks.text = true;
            state::interrupted()
        }
        Some("22P05") => error.context("a captured table was given text that cannot be sent").fix(
            "correct that row, then run SELECT pg_drop_replication_slot(rowtide.slot_name()): \
             capture records a gap and goes on",
        ),
        Some("54000") if error.cause().contains("8160") => {
            error.fix("run `rowtide disable` on that instance, and enable the table with fewer --columns")
        }
        _ => error,
    }
}

/// Gives the slot up for lost. The returned error ends the turn.
pub(super) fn start_over(turn: &mut Turn, cause: &str) -> Error {
    let mut restart = || {
        // Someone may just be disabling the last table.
        turn.db.transaction(|db| turn.pulse.fence(db))?;
        notice_restore(turn.db)?;
        binding::require_original(turn.db)?;
        turn.statistics.add_error(
            turn.db,
            &Error::failed(cause).fix("consumers must reload; capture goes on by itself"),
        )?;
        restart_log(turn.db, cause)
    };
    restart().err().unwrap_or_else(state::interrupted)
}
