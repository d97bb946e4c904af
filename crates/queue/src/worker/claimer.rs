//! The thread that claims tasks, keeps the lease, and takes in what is due.
//!
//! While tasks keep coming it claims again at once, and enqueuers need not ring. When none has come
//! for a few milliseconds it goes to sleep: it asks to be rung, and sends one statement each half lease.

use std::sync::Arc;
use std::time::{Duration, Instant};

use jiff::Timestamp;
use rowtide_db::state::binding;
use rowtide_db::state::servers::{self, LinkedServer, Route};
use rowtide_db::{Connection, Error, Result};

use super::Shared;
use super::cursor::Cursor;
use super::pool::Room;
use crate::Attempt;
use crate::run::{Interruption, Origin};
use crate::store::claim::{self, Request, START};
use crate::store::leases::{self, Findings, Look};
use crate::store::{self, admit};

/// How long it keeps polling after its last task.
const LINGER: Duration = Duration::from_millis(4);
const SHORTEST_POLL: Duration = Duration::from_millis(1);
const LONGEST_POLL: Duration = Duration::from_millis(500);
/// How often it looks for due tasks while it is busy claiming.
const BUSY_LOOK: Duration = Duration::from_millis(100);

pub(super) struct Claimer {
    shared: Arc<Shared>,
    origin: Arc<Origin>,
    cursor: Cursor,
    /// When to claim with no ring. `None` while a ring can be relied on.
    claim_at: Option<Instant>,
    look_at: Instant,
    renewed_at: Instant,
    found_work_at: Instant,
    is_sleeping: bool,
    /// Since the last look, no task can have arrived without a ring.
    is_watched: bool,
    has_suspects: bool,
    is_server_usable: bool,
}

/// What a step's claim came to.
#[derive(Clone, Copy, PartialEq)]
enum Claim {
    NotTried,
    Found,
    Empty { from_start: bool },
}

impl Claimer {
    pub fn register(db: &mut Connection, shared: Arc<Shared>, server: LinkedServer) -> Result<Claimer> {
        let now = Instant::now();
        let programs: Vec<_> = shared.worker.handlers.keys().cloned().collect();
        let route = Route::find(db, &server, None)?;
        let worker = leases::register(db, &server.key, &programs, shared.worker.lease)?;
        shared.pool.extend_lease(now + shared.worker.lease);
        Ok(Claimer {
            shared,
            origin: Arc::new(Origin { worker, server, route }),
            cursor: Cursor::new(),
            claim_at: None,
            look_at: now,
            renewed_at: now,
            found_work_at: now,
            is_sleeping: false,
            is_watched: false,
            has_suspects: false,
            is_server_usable: true,
        })
    }

    pub fn run(mut self, db: Connection) -> Result<()> {
        let shared = self.shared.clone();
        shared.persist(Some(db), |db| {
            self.resume(db)?;
            while !self.step(db)? {}
            leases::reap(db, &shared.worker.server, Some(self.origin.worker)).map(drop)
        })
    }

    /// Starts on a new connection. The old one may have broken with the answer to a claim on its way.
    fn resume(&mut self, db: &mut Connection) -> Result<()> {
        if !store::is_installed(db)? {
            return Err(Error::invalid("the queue has been uninstalled"));
        }
        binding::require_original(db)?;
        (self.is_sleeping, self.is_watched, self.claim_at, self.look_at) =
            (false, false, None, Instant::now());
        let known = self.shared.pool.held();
        let lost =
            leases::held(db, self.origin.worker)?.into_iter().filter(|token| !known.contains(&token.task));
        self.shared.pool.give_back(lost);
        // Tasks that are due must be ready before the first claim, or their priorities would not count.
        self.look(db, Claim::NotTried)
    }

    /// Returns whether the worker is done.
    fn step(&mut self, db: &mut Connection) -> Result<bool> {
        let shared = self.shared.clone();
        let room = shared.pool.wait_to_claim(self.claim_at, self.look_at);
        if shared.end.is_requested() || shared.pool.is_stopping() && shared.pool.is_empty() {
            return Ok(true);
        }
        let claim = room.map_or(Ok(Claim::NotTried), |room| self.claim(db, room))?;
        let is_empty = matches!(claim, Claim::Empty { .. });
        if is_empty || self.look_at <= Instant::now() {
            self.look(db, claim)?;
        }
        Ok(shared.worker.drains
            && is_empty
            && shared.pool.is_empty()
            && leases::is_drained(db, &shared.worker.server)?)
    }

    fn claim(&mut self, db: &mut Connection, room: Room) -> Result<Claim> {
        if !self.is_server_usable {
            return Ok(Claim::Empty { from_start: true });
        }
        let (suspects, start) = (self.has_suspects && room.for_suspect, Instant::now());
        let (wanted, after) = if suspects { (1, START) } else { (room.tasks, self.cursor.place()) };
        let Origin { worker, server, .. } = &*self.origin;
        let claimed = claim::claim(
            db,
            Request { server, worker: *worker, wanted, suspects, after, is_sleeping: self.is_sleeping },
        )?;
        match suspects {
            true => self.has_suspects = !claimed.is_empty(),
            false => self.cursor.advance(after, &claimed, wanted, start.elapsed()),
        }
        if claimed.is_empty() {
            return Ok(Claim::Empty { from_start: after == START && !suspects });
        }
        let (now, is_full) = (Instant::now(), claimed.len() == wanted);
        self.shared.pool.add(
            claimed
                .into_iter()
                .map(|task| Attempt::new(task, self.origin.clone(), suspects).into())
                .collect(),
        );
        (self.is_sleeping, self.is_watched, self.found_work_at) = (false, false, now);
        self.claim_at = Some(if is_full { now } else { now + SHORTEST_POLL });
        self.look_at = self.look_at.min(now + BUSY_LOOK).min(self.renewed_at + self.heartbeat());
        Ok(Claim::Found)
    }

    fn heartbeat(&self) -> Duration {
        (self.shared.worker.lease / 5).min(Duration::from_secs(1))
    }

    fn look(&mut self, db: &mut Connection, claim: Claim) -> Result<()> {
        let (shared, start) = (self.shared.clone(), Instant::now());
        let is_idle = claim != Claim::Found && shared.pool.has_room();
        let look = Look {
            renew_for: (start - self.renewed_at >= self.heartbeat()).then_some(shared.worker.lease),
            falls_asleep: is_idle && !self.is_sleeping && start - self.found_work_at >= LINGER,
            wants_ready: is_idle && self.cursor.is_start_cheap(),
        };
        let (renews, has_checked) = (look.renew_for.is_some(), look.wants_ready);
        let found = leases::look(db, &shared.worker.server, self.origin.worker, look)?;
        self.is_sleeping |= found.fell_asleep;
        if !found.has_lease {
            return self.start_over(db);
        }
        if renews {
            self.renewed_at = start;
            shared.pool.extend_lease(start + shared.worker.lease);
        }
        let is_known_empty = if has_checked {
            !found.has_ready
        } else {
            self.is_watched && claim == Claim::Empty { from_start: true }
        };
        self.is_watched = self.is_sleeping && !found.is_enqueuing;
        self.has_suspects = found.has_suspects;
        let has_changed = self.act_on(db, &found)?;
        self.plan(&found, has_changed, is_known_empty && !found.has_suspects, claim);
        Ok(())
    }

    /// Returns whether there may be more to claim for it.
    fn act_on(&mut self, db: &mut Connection, found: &Findings) -> Result<bool> {
        let shared = self.shared.clone();
        let (server, mut has_changed) = (&shared.worker.server, false);
        if found.server_modified_at != self.is_server_usable.then_some(self.origin.server.modified_at) {
            has_changed |= self.reload_server(db)?;
        }
        if found.has_cancelled {
            let cancelled = leases::cancelled(db, self.origin.worker)?;
            shared.pool.interrupt(Interruption::Cancelled, |attempt| cancelled.contains(&attempt.task.id));
        }
        if found.next_expiry.is_some_and(|expiry| expiry <= found.now) {
            has_changed |= leases::reap(db, server, None)?;
        }
        if found.has_turns || found.next_due.is_some_and(|due| due <= found.now) {
            has_changed |= admit::admit(db, server)?;
        }
        Ok(has_changed)
    }

    /// Settles when to claim and when to look next.
    fn plan(&mut self, found: &Findings, has_changed: bool, is_known_empty: bool, claim: Claim) {
        let (Shared { worker, pool, .. }, now) = (&*self.shared, Instant::now());
        if has_changed {
            (self.claim_at, self.look_at) = (Some(now), now);
            return;
        }
        let poll = ((now - self.found_work_at) / 2).clamp(SHORTEST_POLL, LONGEST_POLL);
        self.claim_at = match claim {
            Claim::Found => self.claim_at,
            _ if is_known_empty && self.is_watched && !worker.drains => None,
            Claim::NotTried => Some(now),
            Claim::Empty { .. } => Some(now + poll),
        };
        // What is overdue even now is locked by someone else.
        let until = |time: Timestamp| Duration::try_from(time.duration_since(found.now)).unwrap_or(poll);
        let events =
            [found.next_due.map(until), found.next_expiry.map(until), found.has_turns.then_some(poll)];
        // Just under half, so that another's lease never ends between two of this one's polls.
        let renewal = if pool.is_empty() { worker.lease * 7 / 15 } else { self.heartbeat() };
        let soonest = events.into_iter().flatten().fold(worker.lease, Duration::min);
        self.look_at = (now + soonest).min(self.renewed_at + renewal);
    }

    fn reload_server(&mut self, db: &mut Connection) -> Result<bool> {
        let server = servers::find(db, &self.shared.worker.server)?.filter(|server| !server.is_inherited);
        if std::mem::replace(&mut self.is_server_usable, server.is_some()) && server.is_none() {
            tracing::warn!(
                "the linked server {} is gone; waiting for it to be added again",
                self.origin.server.name
            );
        }
        let Some(server) = server else { return Ok(false) };
        let route = Route::find(db, &server, None)?;
        self.origin = Arc::new(Origin { worker: self.origin.worker, server, route });
        Ok(true)
    }

    /// Others have taken back this worker's tasks, so it drops them and goes on under a new id.
    fn start_over(&mut self, db: &mut Connection) -> Result<()> {
        tracing::warn!("this worker was silent for longer than its lease, and has lost its tasks");
        self.shared.pool.interrupt(Interruption::LeaseLost, |_| true);
        let fresh = Claimer::register(db, self.shared.clone(), self.origin.server.clone())?;
        *self = Claimer { is_sleeping: self.is_sleeping, ..fresh };
        Ok(())
    }
}
