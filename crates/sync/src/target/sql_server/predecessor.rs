//! A twin that froze in its transaction would hold its locks for as long as its connection lasts.

use rowtide_db::{Error, ErrorKind, Result};
use rowtide_sqlserver::{Server, sql};

use crate::target::{Claimant, ownership};

const LOCK_TIMEOUT: &str = "1222";
/// Our own endpoint lists no sessions; no right to `KILL`; and a session that has ended meanwhile.
const IN_VAIN: [&str; 3] = ["208", "6102", "6106"];

/// What the sessions of this sync are listed as, and no others.
pub(super) fn program(claimant: &Claimant) -> String {
    format!("rowtide sync {}", ownership::tag(&claimant.source_id, &claimant.sync))
}

/// Ends the sync's other sessions that are in a transaction, as far as the login may.
pub(super) fn end(server: &mut Server, claimant: &Claimant) -> Result<()> {
    let sessions = server.query::<i64>(&format!(
        "SELECT session_id FROM sys.dm_exec_sessions
         WHERE program_name = {} AND database_id = DB_ID() AND session_id <> @@SPID AND open_transaction_count > 0",
        sql::text(&program(claimant))
    ));
    let ended = sessions.and_then(|ids| ids.iter().try_for_each(|id| server.batch(&format!("KILL {id}"))));
    match ended {
        Err(error) if error.kind() == ErrorKind::Denied => Ok(()),
        Err(error) if error.sql_state().is_some_and(|number| IN_VAIN.contains(&number)) => Ok(()),
        ended => ended,
    }
}

/// For a claim that has failed. The sync tries again and logs only the cause, so that has the remedy.
pub(super) fn explain(error: Error, claimant: &Claimant) -> Error {
    if error.sql_state() != Some(LOCK_TIMEOUT) {
        return error;
    }
    let cause = format!(
        "another session has locked the checkpoint in the target; KILL that of the program '{}', or let the sync \
         do so with GRANT VIEW SERVER STATE, ALTER ANY CONNECTION",
        program(claimant)
    );
    Error::new(ErrorKind::Busy, cause)
}
