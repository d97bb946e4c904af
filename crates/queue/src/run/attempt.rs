//! One run of a task, and the ways in which it can go wrong.

use std::fmt::Display;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, OnceLock, PoisonError};
use std::time::{Duration, Instant};

use rowtide_db::state::servers::{LinkedServer, Route};
use rowtide_db::{Error, ErrorKind, Stop};
use serde::de::DeserializeOwned;

use super::Receipt;
use crate::store::claim::Claimed;
use crate::store::finish::Token;

const MAX_ERROR_BYTES: usize = 8 << 10;

/// Ends work that is under way, from another thread. It must not block, and may be called again.
pub type Interrupter = Arc<dyn Fn() + Send + Sync>;

/// Who claimed a task, and where its server pointed then.
pub(crate) struct Origin {
    pub worker: i64,
    pub server: LinkedServer,
    /// `None` if no login is mapped for workers.
    pub route: Option<Route>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Interruption {
    Timeout,
    Cancelled,
    LeaseLost,
    Shutdown,
}

/// What a handler is given.
pub struct Attempt {
    pub(crate) task: Claimed,
    pub(crate) origin: Arc<Origin>,
    pub(crate) claimed_at: Instant,
    pub(crate) is_suspect: bool,
    /// It has held up a convoy, and joins no other.
    pub(crate) goes_alone: AtomicBool,
    interruption: OnceLock<(Interruption, Instant)>,
    interrupter: Mutex<Option<Interrupter>>,
    stop: Stop,
}

impl Attempt {
    pub(crate) fn new(task: Claimed, origin: Arc<Origin>, is_suspect: bool) -> Attempt {
        let (goes_alone, interruption, interrupter, stop) = Default::default();
        Attempt {
            task,
            origin,
            claimed_at: Instant::now(),
            is_suspect,
            goes_alone,
            interruption,
            interrupter,
            stop,
        }
    }

    /// The same in every attempt, so it can make the work idempotent.
    pub fn task_id(&self) -> i64 {
        self.task.id
    }

    /// Counted from 1.
    pub fn number(&self) -> u32 {
        self.task.attempt
    }

    pub fn database(&self) -> Option<&str> {
        self.task.database.as_deref()
    }

    /// The arguments as JSON text.
    pub fn raw_args(&self) -> &str {
        &self.task.args
    }

    /// Arguments that do not fit `T` fail the task for good.
    pub fn args<T: DeserializeOwned>(&self) -> Result<T, Failure> {
        serde_json::from_str(&self.task.args)
            .map_err(|error| Failure::for_good(format!("bad arguments: {error}")))
    }

    /// Requested on a timeout, a cancellation, a lost lease or a shutdown. A handler that goes on for
    /// five seconds more is left behind, and its result is ignored.
    pub fn stop(&self) -> &Stop {
        &self.stop
    }

    pub(crate) fn token(&self) -> Token {
        Token { task: self.task.id, worker: self.origin.worker, attempt: self.task.attempt }
    }

    pub(crate) fn receipt(&self) -> Receipt {
        (self.task.id, self.task.nonce)
    }

    /// Whether one connection can run both, and neither has a better claim to be first.
    pub(crate) fn can_follow(&self, leader: &Attempt) -> bool {
        let (task, first) = (&self.task, &leader.task);
        (&task.procedure, &task.database, task.priority)
            == (&first.procedure, &first.database, first.priority)
            && Arc::ptr_eq(&self.origin, &leader.origin)
            && !self.is_suspect
            && !self.goes_alone.load(Ordering::Relaxed)
    }

    pub(crate) fn timeout(&self) -> Duration {
        Duration::from_millis(self.task.timeout_ms as u64)
    }

    /// The first reason given, and when.
    pub(crate) fn interruption(&self) -> Option<(Interruption, Instant)> {
        self.interruption.get().copied()
    }

    pub(crate) fn interrupt(&self, reason: Interruption) {
        self.interruption.get_or_init(|| (reason, Instant::now()));
        self.stop.request();
        self.interrupter
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .iter()
            .for_each(|interrupt| interrupt());
    }

    /// Runs `work`, during which an interruption calls `interrupter`.
    pub(crate) fn interruptibly<T>(&self, interrupter: Interrupter, work: impl FnOnce() -> T) -> T {
        let set =
            |interrupter| *self.interrupter.lock().unwrap_or_else(PoisonError::into_inner) = interrupter;
        set(Some(interrupter));
        let outcome = work();
        set(None);
        outcome
    }

    /// Fails once it is interrupted.
    pub(crate) fn go_on(&self) -> Result<(), Error> {
        if self.stop.is_requested() { Err(Error::new(ErrorKind::Interrupted, "interrupted")) } else { Ok(()) }
    }
}

/// Why an attempt failed. `?` makes one from any error, and the task is then tried again.
#[derive(Clone, Debug)]
pub struct Failure {
    pub(crate) message: String,
    pub(crate) is_final: bool,
}

impl Failure {
    /// The task is tried again while it has attempts left.
    pub fn new(message: impl Display) -> Failure {
        Failure { message: message.to_string(), is_final: false }
    }

    /// The task becomes a dead letter at once.
    pub fn for_good(message: impl Display) -> Failure {
        Failure { is_final: true, ..Failure::new(message) }
    }

    /// The message, fit for a text column.
    pub(crate) fn stored(&self) -> String {
        self.message[..self.message.floor_char_boundary(MAX_ERROR_BYTES)].replace('\0', "\u{fffd}")
    }
}

impl<E: std::error::Error> From<E> for Failure {
    fn from(error: E) -> Failure {
        Failure::new(error)
    }
}
