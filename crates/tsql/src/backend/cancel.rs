//! Stopping a request from another thread.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::time::{Duration, Instant};

use super::lock;
use crate::error::{Error, Result};

const INTERRUPT_AGAIN: Duration = Duration::from_millis(100);

/// Stops what the engine is running.
pub type Interrupt = Arc<dyn Fn() + Send + Sync>;

/// Cancels a session's running request. Clones share one state.
#[derive(Clone, Default)]
pub struct Canceller(Arc<State>);

#[derive(Default)]
struct State {
    is_cancelled: AtomicBool,
    /// Set only while a user's statement runs, so that a late cancel cannot hit a commit.
    interrupt: Mutex<Option<Interrupt>>,
    woken: Condvar,
    /// In milliseconds, plus one. Zero stands for none.
    lock_timeout: AtomicU64,
}

impl Canceller {
    pub fn cancel(&self) {
        self.0.is_cancelled.store(true, Ordering::SeqCst);
        if self.interrupt() {
            // Both engines ignore an interrupt that comes just before their statement starts.
            let canceller = self.clone();
            let _ = std::thread::Builder::new().spawn(move || {
                std::thread::sleep(INTERRUPT_AGAIN);
                while canceller.interrupt() {
                    std::thread::sleep(INTERRUPT_AGAIN);
                }
            });
        }
        self.0.woken.notify_all();
    }

    /// False if no cancelled statement is running.
    fn interrupt(&self) -> bool {
        let interrupt = lock(&self.0.interrupt);
        interrupt.as_ref().filter(|_| self.check().is_err()).map(|interrupt| interrupt()).is_some()
    }

    /// Forgets a cancel, before the next request.
    pub fn clear(&self) {
        self.0.is_cancelled.store(false, Ordering::SeqCst);
    }

    pub(crate) fn check(&self) -> Result<()> {
        if self.0.is_cancelled.load(Ordering::SeqCst) { Err(Error::cancelled()) } else { Ok(()) }
    }

    /// After a cancel, that is the cause of whatever failed.
    pub(crate) fn explain(&self, error: Error) -> Error {
        self.check().err().unwrap_or(error)
    }

    pub(crate) fn interruptible<T>(
        &self,
        interrupt: Interrupt,
        work: impl FnOnce() -> Result<T>,
    ) -> Result<T> {
        *lock(&self.0.interrupt) = Some(interrupt);
        let outcome = self.check().and_then(|()| work());
        *lock(&self.0.interrupt) = None;
        outcome.map_err(|error| self.explain(error))
    }

    pub(crate) fn sleep_until(&self, end: Instant) -> Result<()> {
        let left = end.saturating_duration_since(Instant::now());
        let waited = self.0.woken.wait_timeout_while(lock(&self.0.interrupt), left, |_| self.check().is_ok());
        drop(waited.unwrap_or_else(PoisonError::into_inner));
        self.check()
    }

    pub(crate) fn set_lock_timeout(&self, timeout: Option<Duration>) {
        self.0
            .lock_timeout
            .store(timeout.map_or(0, |timeout| timeout.as_millis() as u64 + 1), Ordering::Relaxed);
    }

    /// Fails if a wait for a lock that has lasted this long is to be given up.
    pub(crate) fn check_wait(&self, waited: Duration) -> Result<()> {
        match self.0.lock_timeout.load(Ordering::Relaxed).checked_sub(1) {
            Some(timeout) if waited >= Duration::from_millis(timeout) => Err(Error::lock_timeout()),
            _ => self.check(),
        }
    }
}
