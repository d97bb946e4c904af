//! A stretch of capturing under one set of settings.

use rowtide_db::state::Lease;
use rowtide_db::{Connection, Result, Stop};

use super::statistics::Statistics;
use crate::storage::state;

pub(crate) const LEASE: &str = "capture";

/// What the holder of the capture lease works with. Any change of settings interrupts the turn, and
/// the next one starts from what is stored.
pub(crate) struct Turn<'a> {
    pub db: &'a mut Connection,
    pub pulse: Pulse<'a>,
    pub statistics: &'a mut Statistics,
    pub fallbacks: &'a mut Fallbacks,
}

/// What an earlier turn found out the hard way.
#[derive(Default)]
pub(crate) struct Fallbacks {
    /// A column has turned up whose values only text can carry.
    pub text: bool,
    /// The server cannot read a backlog in batches.
    pub stream_only: bool,
}

/// The part of a turn that is also needed inside its transactions.
pub(crate) struct Pulse<'a> {
    pub(super) lease: &'a mut Lease,
    pub(super) stop: &'a Stop,
    pub(super) generation: i64,
}

impl Pulse<'_> {
    /// Keeps the lease, and ends the turn if a stop was requested. Call it often.
    pub fn beat(&mut self, db: &mut Connection) -> Result<()> {
        if self.stop.is_requested() { Err(state::interrupted()) } else { self.lease.renew(db) }
    }

    /// Ends the turn unless it is still the current one. Every transaction that writes starts with this.
    pub fn fence(&self, db: &mut Connection) -> Result<()> {
        state::fence(db, self.generation)
    }

    /// Lets the turn go on after a change that it made itself, in the open, fenced transaction.
    pub fn follow_own_change(&mut self, db: &mut Connection) -> Result<()> {
        self.generation = state::load(db)?.generation;
        Ok(())
    }
}
