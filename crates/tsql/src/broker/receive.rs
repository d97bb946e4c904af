//! `RECEIVE`, and waiting for it.

use std::sync::Arc;
use std::time::{Duration, Instant};

use rowtide_db::Engine;
use rowtide_model::tsql::{Sink, SqlType};
use rowtide_queue::dialogs::{self, Queue, Scope};

use super::bell::Bell;
use super::catalog::{Objects, require_receive};
use super::dialog::{id_of, no_dialog, operands};
use super::{changing, now, views};
use crate::Session;
use crate::backend::Native;
use crate::error::{Error, Result};
use crate::extension::Rows;
use crate::syntax::{Receive, StatementKind};
use crate::system::Given;

struct Wish {
    scope: Scope,
    limit: i64,
    /// `None` for never.
    gives_up_at: Option<Instant>,
}

pub fn run(session: &mut Session, id: u64, receive: &Receive, sink: &mut dyn Sink) -> Result<()> {
    let wish = wish(session, id, receive)?;
    let database = session.as_statement(|session| session.database_of(&receive.queue))?;
    let database = database.ok_or_else(|| Error::invalid_object(&receive.queue))?;
    let mut bell = None;
    loop {
        let rung = bell.as_ref().map(|bell: &Arc<Bell>| bell.count());
        let is_last = wish.gives_up_at.is_some_and(|end| end <= Instant::now());
        let attempt = |session: &mut Session| {
            let rows = session.within(&database, |session| take(session, receive, &wish, is_last))?;
            if rows.is_empty() && !is_last {
                return Ok(false);
            }
            session.broker.received = rows;
            deliver(session, receive, sink).map(|()| true)
        };
        if session.as_statement(attempt)? {
            return Ok(());
        }
        match bell.as_ref().zip(rung) {
            Some((bell, rung)) => {
                sink.flush()?;
                bell.wait(rung, wish.gives_up_at, &session.canceller)?;
            }
            // A message may have come before anyone listened, so the queue is looked at once more.
            None => bell = Some(session.server.bells().listen(&session.server, &database)?),
        }
    }
}

/// Runs the statement's own list over what has been received.
pub fn deliver(session: &mut Session, receive: &Receive, sink: &mut dyn Sink) -> Result<()> {
    let StatementKind::Data(statement) = &receive.delivery.kind else {
        unreachable!("the parser has made it")
    };
    let row_limit = std::mem::take(&mut session.options.row_limit);
    let outcome = session.data_statement(receive.delivery.id, statement, sink);
    (session.options.row_limit, session.broker.received) = (row_limit, Rows::new());
    outcome
}

fn wish(session: &mut Session, id: u64, receive: &Receive) -> Result<Wish> {
    let only = (receive.only.as_ref().map(|only| &only.id), SqlType::UniqueIdentifier);
    let given = [(receive.top.as_ref(), SqlType::BigInt), only, (receive.timeout.as_ref(), SqlType::Int)];
    let [top, only, timeout] = operands(session, id, given)?;
    let limit = match top.int() {
        Some(count @ 0..) => count,
        _ if receive.top.is_none() => i64::MAX,
        _ => return Err(Error::new(1014, "A TOP clause contains an invalid value.").severity(15)),
    };
    let scope = match &receive.only {
        None => Scope::Any,
        Some(related) if related.is_group => Scope::Group(id_of(&only)?),
        Some(_) => Scope::Dialog(id_of(&only)?),
    };
    let wait = match timeout.int() {
        _ if !receive.waits || limit == 0 => Some(0),
        None if receive.timeout.is_none() => None,
        Some(-1) => None,
        Some(milliseconds @ 0..) => Some(milliseconds as u64),
        _ => return Err(Error::new(8419, "TIMEOUT is a number of milliseconds, or -1.")),
    };
    let row_limit = i64::try_from(session.options.row_limit).ok().filter(|limit| *limit > 0);
    let gives_up_at = wait.map(|wait| Instant::now() + Duration::from_millis(wait));
    Ok(Wish { scope, limit: limit.min(row_limit.unwrap_or(limit)), gives_up_at })
}

fn take(session: &mut Session, receive: &Receive, wish: &Wish, is_last: bool) -> Result<Rows> {
    let (objects, now) = (Objects::load(session)?, now(session));
    let queue =
        objects.queue(session, &receive.queue)?.ok_or_else(|| Error::invalid_object(&receive.queue))?;
    require_receive(session, queue)?;
    if queue.disabled_at.is_some() {
        return Err(Error::new(9617, format!("The service queue \"{}\" is currently disabled.", queue.name)));
    }
    let services = objects.0.services_on(queue);
    if let Scope::Dialog(handle) = &wish.scope {
        let found = session.look_up(|db| Ok(dialogs::find(db, handle)?))?;
        found.filter(|own| services.contains(&own.service.as_str())).ok_or_else(|| no_dialog(handle))?;
    }
    let had_begun = session.link()?.native != Native::None;
    let mut received = Vec::new();
    if session.look_up(|db| Ok(dialogs::has_waiting(db, &services, now)?))? {
        received = dialogs::receive(changing(session)?, &services, &wish.scope, wish.limit, now)?;
    }
    match received.first() {
        Some((endpoint, _)) => note_receipt(session, queue, &endpoint.service),
        None if had_begun => refuse_hopeless_wait(session, wish, is_last)?,
        // A transaction that has done nothing must hold no lock while it waits.
        None if !is_last => session.link()?.end(true)?,
        None => {}
    }
    let rows = received
        .iter()
        .flat_map(|(endpoint, messages)| messages.iter().map(move |message| (endpoint, message)));
    Ok(rows.map(|(endpoint, message)| views::message_row(&objects, endpoint, message)).collect())
}

fn note_receipt(session: &mut Session, queue: &Queue, service: &str) {
    let state = &mut session.broker;
    (state.touched, state.has_received) = (Some(session.database.clone()), true);
    if !state.queues.iter().any(|(id, ..)| *id == queue.id) {
        state.queues.push((queue.id, service.into(), queue.rollbacks > 0));
    }
}

/// Nobody can send while this transaction holds SQLite's write lock, and a snapshot would not show it.
fn refuse_hopeless_wait(session: &mut Session, wish: &Wish, is_last: bool) -> Result<()> {
    let is_sqlite = session.engine() == Engine::Sqlite;
    let link = session.link()?;
    let is_blind = link.snapshot.is_some() || (is_sqlite && link.native == Native::Writing);
    match is_blind && !is_last && wish.gives_up_at.is_none() {
        true => Err(Error::unsupported(
            "WAITFOR (RECEIVE …) with no TIMEOUT in a transaction that reads a snapshot, or has written on SQLite",
        )),
        false => Ok(()),
    }
}
