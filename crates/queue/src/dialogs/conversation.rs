//! Beginning a dialog, sending on it and ending it.

use rowtide_db::{Connection, Result, params, random, record};

use super::operations::{self, CLOSE, DELIVER, DISCARD, FIND, NUMBER, OPEN, OPEN_TARGET};

record! {
    /// One side of a dialog.
    #[derive(Clone, Debug)]
    pub struct Endpoint {
        pub handle: String,
        pub far_handle: String,
        pub group: String,
        pub is_initiator: bool,
        pub service: String,
        pub far_service: String,
        pub contract: String,
        /// How many messages it has sent.
        pub sent: i64,
        pub expires_at: Option<i64>,
        pub has_far_side: bool,
    }
}

impl Endpoint {
    /// Nothing has been sent yet, so the target knows nothing of it.
    pub fn is_new(&self) -> bool {
        self.is_initiator && self.sent == 0
    }

    pub fn is_open(&self, now: i64) -> bool {
        (self.has_far_side || self.is_new()) && self.expires_at.is_none_or(|end| now < end)
    }
}

pub struct NewDialog<'a> {
    pub service: &'a str,
    pub far_service: &'a str,
    pub contract: &'a str,
    pub group: String,
    pub expires_at: Option<i64>,
}

/// A random UUID in upper case.
pub fn new_id() -> String {
    random::uuid().to_string()
}

/// Returns the initiator's handle.
pub fn begin(db: &mut Connection, dialog: NewDialog) -> Result<String> {
    let (NewDialog { service, far_service, contract, group, expires_at }, handle) = (dialog, new_id());
    OPEN.change(db, params![service, &handle, new_id(), group, far_service, contract, expires_at])?;
    Ok(handle)
}

pub fn find(db: &mut Connection, handle: &str) -> Result<Option<Endpoint>> {
    Ok(FIND.run(db, params![handle])?.pop())
}

/// Only an administrator may list them.
pub fn all_endpoints(db: &mut Connection) -> Result<Vec<Endpoint>> {
    db.query(&operations::fill(db.engine(), "SELECT {endpoint} FROM rowtide.dialog_endpoints e"), &[])
}

/// Sends a message to the far side. With `due_at` it arrives then, and after all others. Returns false
/// if either side has ended.
pub fn send(
    db: &mut Connection,
    from: &Endpoint,
    kind: &str,
    body: Option<&[u8]>,
    now: i64,
    due_at: Option<i64>,
) -> Result<bool> {
    let Endpoint { service, handle, .. } = from;
    let sequence = match due_at {
        Some(_) => -1,
        None => match NUMBER.run::<i64>(db, params![service, handle])?.pop() {
            Some(sequence) => sequence,
            None => return Ok(false),
        },
    };
    if sequence == 0 && from.is_initiator {
        OPEN_TARGET.change(db, params![service, handle, new_id()])?;
    }
    DELIVER.change(db, params![service, handle, false, due_at.unwrap_or(0), sequence, kind, body, now])
}

/// Puts a message of the broker's own into an endpoint's queue, now or at `due_at`.
pub fn tell_itself(
    db: &mut Connection,
    to: &Endpoint,
    kind: &str,
    body: &[u8],
    now: i64,
    due_at: Option<i64>,
) -> Result<()> {
    DELIVER
        .change(db, params![&to.service, &to.handle, true, due_at.unwrap_or(0), -1, kind, body, now])
        .map(drop)
}

/// Removes one side, with the messages that it has not received.
pub fn end(db: &mut Connection, Endpoint { service, handle, .. }: &Endpoint) -> Result<()> {
    DISCARD.change(db, params![service, handle])?;
    CLOSE.change(db, params![service, handle]).map(drop)
}

/// Answers a dialog's first message with a message of the broker's own, and lets it send no more.
pub fn refuse(db: &mut Connection, from: &Endpoint, kind: &str, body: &[u8], now: i64) -> Result<()> {
    NUMBER.run::<i64>(db, params![&from.service, &from.handle])?;
    tell_itself(db, from, kind, body, now, None)
}
