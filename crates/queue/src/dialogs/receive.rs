//! Taking messages, and the count of rollbacks that finds a poisonous one.

use rowtide_db::{Connection, Result, params, record};

use super::conversation::{Endpoint, find};
use super::operations::{self, COUNT_ROLLBACK, FORGET_ROLLBACKS, LOCK_GROUP, LOCK_NEXT, OLDEST, PEEK, TAKE};

record! {
    #[derive(Clone, Debug)]
    pub struct Message {
        pub id: i64,
        /// The receiver's.
        pub handle: String,
        pub due_at: i64,
        pub sequence: i64,
        pub kind: String,
        pub body: Option<Vec<u8>>,
        pub sent_at: i64,
    }
}

/// Which messages of a queue are wanted.
#[derive(Clone, Debug, PartialEq)]
pub enum Scope {
    Any,
    Group(String),
    Dialog(String),
}

type Received = Vec<(Endpoint, Vec<Message>)>;

/// Removes up to `limit` messages of one group, dialog by dialog. The group stays locked until the
/// transaction ends, and groups that others have locked are passed over.
pub fn receive(
    db: &mut Connection,
    services: &[&str],
    scope: &Scope,
    limit: i64,
    now: i64,
) -> Result<Received> {
    for service in by_oldest_message(db, services, now)?.into_iter().filter(|_| limit > 0) {
        let received = match scope {
            Scope::Any => from_next_group(db, service, limit, now)?,
            Scope::Group(group) => from_group(db, service, group, None, limit, now)?,
            Scope::Dialog(handle) => match find(db, handle)? {
                Some(endpoint) => from_group(db, service, &endpoint.group, Some(handle), limit, now)?,
                None => Vec::new(),
            },
        };
        if !received.is_empty() {
            return Ok(received);
        }
    }
    Ok(Vec::new())
}

/// Whether a message waits, also one in a locked group. It locks nothing.
pub fn has_waiting(db: &mut Connection, services: &[&str], now: i64) -> Result<bool> {
    Ok(!by_oldest_message(db, services, now)?.is_empty())
}

/// Those of the services that have a message.
fn by_oldest_message<'a>(db: &mut Connection, services: &[&'a str], now: i64) -> Result<Vec<&'a str>> {
    let mut oldest = Vec::new();
    for service in services {
        oldest.extend(OLDEST.run::<i64>(db, params![*service, now])?.pop().map(|id| (id, *service)));
    }
    oldest.sort();
    Ok(oldest.into_iter().map(|(_, service)| service).collect())
}

fn from_next_group(db: &mut Connection, service: &str, limit: i64, now: i64) -> Result<Received> {
    while let Some((handle, group)) =
        LOCK_NEXT.run::<(String, Option<String>)>(db, params![service, now])?.pop()
    {
        let Some(group) = group else {
            TAKE.run::<Message>(db, params![service, handle, i64::MAX, i64::MAX])?;
            continue;
        };
        // The transaction that held the lock until just now may have emptied the group.
        let received = from_group(db, service, &group, None, limit, now)?;
        if !received.is_empty() {
            return Ok(received);
        }
    }
    Ok(Vec::new())
}

fn from_group(
    db: &mut Connection,
    service: &str,
    group: &str,
    only: Option<&String>,
    mut limit: i64,
    now: i64,
) -> Result<Received> {
    let mut received = Vec::new();
    for handle in LOCK_GROUP.run::<String>(db, params![service, group, now])? {
        if limit == 0 || only.is_some_and(|only| *only != handle) {
            continue;
        }
        let mut messages: Vec<Message> = TAKE.run(db, params![service, &handle, now, limit])?;
        messages.sort_by_key(|message| (message.due_at, message.id));
        limit -= messages.len() as i64;
        received
            .extend(find(db, &handle)?.filter(|_| !messages.is_empty()).map(|endpoint| (endpoint, messages)));
    }
    Ok(received)
}

/// A service's messages, oldest first.
pub fn peek(db: &mut Connection, service: &str, now: i64) -> Result<Vec<Message>> {
    PEEK.run(db, params![service, now])
}

/// The same for an administrator, and for a service that need not exist.
pub fn waiting_for(db: &mut Connection, service: &str) -> Result<Vec<Message>> {
    let sql = "SELECT {message} FROM rowtide.dialog_messages WHERE service = $1 AND due_at = 0 ORDER BY id";
    db.query(&operations::fill(db.engine(), sql), params![service])
}

/// A transaction that had received for this service was rolled back. Returns whether its queue is now disabled.
pub fn count_rollback(db: &mut Connection, service: &str, now: i64) -> Result<bool> {
    Ok(COUNT_ROLLBACK.run(db, params![service, now])?.contains(&true))
}

/// One has committed.
pub fn forget_rollbacks(db: &mut Connection, service: &str) -> Result<()> {
    FORGET_ROLLBACKS.change(db, params![service]).map(drop)
}
