//! Service Broker within one database. `rowtide_queue::dialogs` stores the dialogs; here are T-SQL's
//! rules and errors for them.
//!
//! A queue is a T-SQL view over its messages. That gives it a name among the other objects, `SELECT`,
//! and permissions on both engines, where `RECEIVE` is kept as `DELETE`.

pub mod activation;
mod bell;
mod catalog;
mod define;
mod dialog;
mod queue;
mod receive;
pub mod views;

use std::sync::Arc;

use rowtide_db::Connection;
use rowtide_model::tsql::Sink;
use rowtide_queue::dialogs;

pub use self::bell::Bells;
pub use self::catalog::DEFAULT;
pub use self::queue::{is_queue, protect_queues};
pub use self::views::RECEIVED;
use crate::Session;
use crate::backend::Intent;
use crate::error::{Error, Result};
use crate::extension::Rows;
use crate::syntax::Broker;

#[derive(Default)]
pub struct SessionState {
    /// What the running `RECEIVE` has taken.
    received: Rows,
    /// The database in which the open transaction has sent, received or defined something.
    touched: Option<Arc<str>>,
    /// For each queue that it has received from: a service of it, and whether rollbacks had been counted.
    queues: Vec<(i32, String, bool)>,
    /// The transaction that is ending has committed.
    pub has_committed: bool,
    /// It has ever received a message.
    has_received: bool,
}

pub fn execute(session: &mut Session, id: u64, statement: &Broker, sink: &mut dyn Sink) -> Result<()> {
    if session.frame().is_in_function {
        return Err(Error::side_effect_in_function());
    }
    if session.options.format_only {
        return if let Broker::Receive(receive) = statement {
            receive::deliver(session, receive, sink)
        } else {
            Ok(())
        };
    }
    session.begin_implicitly(sink)?;
    let outcome = match statement {
        Broker::Receive(receive) => receive::run(session, id, receive, sink),
        _ => session.as_statement(|session| {
            match statement {
                Broker::Define(definition) => define::run(session, definition),
                Broker::BeginDialog(dialog) => dialog::begin(session, id, dialog),
                Broker::Send { handles, message_type, body } => {
                    dialog::send(session, id, handles, message_type, body.as_ref())
                }
                Broker::EndConversation(handle, ending) => dialog::end(session, id, handle, ending),
                Broker::Receive(_) => unreachable!("it was matched above"),
            }?;
            (session.broker.touched, session.last.row_count) = (Some(session.database.clone()), 0);
            Ok(())
        }),
    };
    if session.transaction.count == 0 {
        session.broker.has_committed = outcome.is_ok();
        transaction_ended(session);
    }
    outcome
}

/// Applies the poison rule, and wakes those who wait. Transactions that notify commit one at a time on
/// PostgreSQL, so this is not part of the user's.
pub fn transaction_ended(session: &mut Session) {
    let state = &mut session.broker;
    let (has_committed, queues) =
        (std::mem::take(&mut state.has_committed), std::mem::take(&mut state.queues));
    let Some(database) = state.touched.take() else { return };
    let settle = |session: &mut Session| {
        for (_, service, had_rollbacks) in &queues {
            if !has_committed {
                let now = now(session);
                if dialogs::count_rollback(changing(session)?, service, now)? {
                    tracing::warn!(
                        "the queue of service {service} in {database} is disabled after five rollbacks"
                    );
                }
            } else if *had_rollbacks {
                dialogs::forget_rollbacks(changing(session)?, service)?;
            }
        }
        Ok(())
    };
    let settled = session.switched(&database, |session| {
        session.as_statement(settle)?;
        Ok(session.link()?.connection().wake(dialogs::CHANNEL)?)
    });
    if let Err(error) = settled {
        tracing::warn!(
            "the queues of {database} have missed the end of a transaction: {}",
            error.sql.message
        );
    }
    session.server.bells().ring(&database);
}

/// The connection, in the statement's transaction.
fn changing(session: &mut Session) -> Result<&mut Connection> {
    Ok(session.enter(Intent::Write)?.connection())
}

fn now(session: &mut Session) -> i64 {
    session.now().as_millisecond()
}
