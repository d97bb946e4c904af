//! What the sessions of one SQLite file share.

use std::collections::HashMap;
use std::sync::{Condvar, Mutex, PoisonError};
use std::time::{Duration, Instant};

use super::group::Writer;
use super::{Canceller, lock};
use crate::error::Result;

/// How often a waiting session looks for a cancel or its lock timeout.
const WAIT_STEP: Duration = Duration::from_millis(50);

#[derive(Default)]
pub struct SharedFile {
    /// SQLite's own lock can only be polled for, so our sessions queue here first.
    queue: Mutex<Queue>,
    unlocked: Condvar,
    pub(super) writer: Mutex<Option<Writer>>,
    /// The last identity value that each table has handed out, by its note's id and revision. Unlike
    /// the stored one, it outlasts a rollback.
    pub identities: Mutex<HashMap<(i32, i64), i64>>,
}

#[derive(Default)]
struct Queue {
    is_locked: bool,
    waiting: usize,
}

impl SharedFile {
    pub(super) fn acquire(&self, canceller: &Canceller) -> Result<()> {
        let (start, mut queue) = (Instant::now(), lock(&self.queue));
        while queue.is_locked {
            canceller.check_wait(start.elapsed())?;
            queue.waiting += 1;
            queue = self.unlocked.wait_timeout(queue, WAIT_STEP).unwrap_or_else(PoisonError::into_inner).0;
            queue.waiting -= 1;
        }
        queue.is_locked = true;
        Ok(())
    }

    pub(super) fn try_acquire(&self) -> bool {
        !std::mem::replace(&mut lock(&self.queue).is_locked, true)
    }

    pub(super) fn release(&self) {
        lock(&self.queue).is_locked = false;
        self.unlocked.notify_one();
    }

    /// Whether any session waits for the lock.
    pub(super) fn has_queue(&self) -> bool {
        lock(&self.queue).waiting > 0
    }

    /// Whether any session has the lock, or waits for it.
    pub(super) fn is_wanted(&self) -> bool {
        let queue = lock(&self.queue);
        queue.is_locked || queue.waiting > 0
    }
}
