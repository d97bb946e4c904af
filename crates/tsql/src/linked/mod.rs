//! Linked servers: running a statement where its data is.
//!
//! Every linked server is something that runs T-SQL: SQL Server over TDS, or one of our own sessions
//! on the remote PostgreSQL or SQLite database. So only T-SQL text and typed values are ever sent.
//!
//! - The parser keeps a template of each query that names only remote tables, and `bind` fills it in.
//!   That gives a [`RemotePlan`] for a whole statement, or a [`Fetch`] for a part of one.
//! - `registry` finds the server and the login, `pool` has connections to it, and `peer` is one of those.

mod calls;
mod fetch;
mod options;
mod peer;
mod pool;
pub mod procedures;
mod registry;
mod shipment;
mod statement;
pub mod views;
mod worker;

use std::sync::{Arc, Mutex};

use rowtide_model::tsql::{Sink, SqlColumn, SqlType};

pub use self::calls::{call, execute_at};
pub use self::fetch::{Fetch, describe};
pub use self::registry::{Registry, require_administrator};
pub use self::shipment::{MAX_PARAMETERS, Shipment, name_there};
pub use self::statement::{LocalRows, RemoteAction, RemotePlan, copy_name, run};
use crate::Session;
use crate::backend::lock;
use crate::error::{Error, Result};
use crate::extension::Rows;
use crate::types::NVARCHAR_MAX;

#[derive(Default)]
pub struct SessionState {
    /// It stands for a linked server of another session's.
    is_peer: bool,
    /// When it was last found to be an administrator's.
    administrator_at: Option<std::time::Instant>,
    /// Under `SET STATISTICS PROFILE ON`, a row for each request of the running statement.
    profile: Arc<Mutex<Rows>>,
}

/// Returns what has been sent since the last call, as a result set.
pub fn show_profile(session: &mut Session, sink: &mut dyn Sink) -> Result<()> {
    if !session.options.shows_profile || session.frame().is_in_function {
        return Ok(());
    }
    let rows = std::mem::take(&mut *lock(&session.linked.profile));
    if rows.is_empty() {
        return Ok(());
    }
    let columns = [("Server", SqlType::SYSNAME), ("Rows", SqlType::BigInt), ("StmtText", NVARCHAR_MAX)];
    let count = session.last.row_count;
    session.send_rows(&columns.map(|(name, sql_type)| SqlColumn::new(name, sql_type)), rows, sink)?;
    session.last.row_count = count;
    Ok(())
}

/// A rollback here could not undo what a linked server has committed.
pub fn refuse_in_transaction(session: &Session, server: &str) -> Result<()> {
    if session.transaction.count == 0 && !session.options.implicit_transactions {
        return Ok(());
    }
    let message = format!(
        "The operation could not be performed because linked server \"{server}\" was unable to begin a \
         distributed transaction. rowtide has no coordinator: run it outside the transaction."
    );
    Err(Error::new(7391, message))
}

fn refuse_in_function(session: &mut Session) -> Result<()> {
    match session.frame().is_in_function {
        true => Err(Error::side_effect_in_function()),
        false => Ok(()),
    }
}
