//! What the sessions of one SQLite file share.

use std::collections::HashMap;
use std::path::Path;
use std::sync::{Condvar, Mutex, PoisonError};
use std::time::{Duration, Instant};

use super::{Canceller, lock};
use crate::error::Result;

/// How often a waiting session looks for a cancel or its lock timeout.
const WAIT_STEP: Duration = Duration::from_millis(50);

#[derive(Default)]
pub struct SharedFile {
    /// SQLite's own lock can only be polled for, so our sessions queue here first.
    is_locked: Mutex<bool>,
    unlocked: Condvar,
    /// The last identity value that each table has handed out, by its note's id and revision. Unlike
    /// the stored one, it outlasts a rollback.
    pub identities: Mutex<HashMap<(i32, i64), i64>>,
}

impl SharedFile {
    pub fn new(_path: &Path) -> SharedFile {
        SharedFile::default()
    }

    pub(super) fn acquire(&self, canceller: &Canceller) -> Result<()> {
        let (start, mut is_locked) = (Instant::now(), lock(&self.is_locked));
        while *is_locked {
            canceller.check_wait(start.elapsed())?;
            is_locked =
                self.unlocked.wait_timeout(is_locked, WAIT_STEP).unwrap_or_else(PoisonError::into_inner).0;
        }
        *is_locked = true;
        Ok(())
    }

    pub(super) fn release(&self) {
        *lock(&self.is_locked) = false;
        self.unlocked.notify_one();
    }
}
