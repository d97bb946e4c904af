//! Application locks on SQLite.
//!
//! The sessions of one process share a table. Processes take turns with a whole database's locks,
//! by locking a file beside it, which the system frees if one dies.

use std::collections::HashMap;
use std::fs::{File, TryLockError};
use std::io;
use std::path::Path;
use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::time::{Duration, Instant};

use super::{Key, Status};
use crate::Session;
use crate::backend::lock;
use crate::error::Result;

/// How often a waiter looks for a cancel, and at the file.
const WAIT_STEP: Duration = Duration::from_millis(20);

#[derive(Default)]
pub struct Table {
    databases: Mutex<HashMap<Arc<str>, Locks>>,
    freed: Condvar,
}

/// One database's keys, each with the session that has or wants it.
#[derive(Default)]
struct Locks {
    held: Vec<(u16, Key)>,
    wanted: HashMap<u16, Key>,
    /// Locked while any key is held.
    file: Option<File>,
}

impl Locks {
    fn blockers(&self, session: u16, key: Key) -> impl Iterator<Item = u16> {
        let conflicts =
            move |held: &Key| held.number == key.number && (held.is_exclusive || key.is_exclusive);
        self.held
            .iter()
            .filter(move |(holder, held)| *holder != session && conflicts(held))
            .map(|(holder, _)| *holder)
    }

    fn would_deadlock(&self, session: u16, key: Key) -> bool {
        let (mut reached, mut next): (Vec<_>, _) = (self.blockers(session, key).collect(), 0);
        while let Some(holder) = reached.get(next).copied() {
            let further = self.wanted.get(&holder).into_iter().flat_map(|key| self.blockers(holder, *key));
            let further: Vec<_> = further.filter(|other| !reached.contains(other)).collect();
            reached.extend(further);
            next += 1;
        }
        reached.contains(&session)
    }

    fn try_take(&mut self, path: &Path, session: u16, key: Key) -> io::Result<bool> {
        if self.blockers(session, key).next().is_some() {
            return Ok(false);
        }
        if self.file.is_none() {
            let file = File::options().create(true).append(true).open(path)?;
            match file.try_lock() {
                Ok(()) => self.file = Some(file),
                Err(TryLockError::WouldBlock) => return Ok(false),
                Err(TryLockError::Error(error)) => return Err(error),
            }
        }
        self.held.push((session, key));
        Ok(true)
    }
}

pub(super) fn lock_key(session: &mut Session, key: Key, timeout: Option<Duration>) -> Result<Status> {
    let path = session.link()?.connection().sqlite().beside("locks");
    let (table, start, mut status) = (&session.server.system().locks, Instant::now(), Status::Granted);
    let mut databases = lock(&table.databases);
    loop {
        let locks = databases.entry(session.database.clone()).or_default();
        locks.wanted.remove(&session.id);
        session.canceller.check()?;
        if locks.try_take(&path, session.id, key).map_err(rowtide_db::Error::from)? {
            return Ok(status);
        }
        let left = timeout.map_or(WAIT_STEP, |timeout| timeout.saturating_sub(start.elapsed()));
        if left.is_zero() {
            return Ok(Status::TimedOut);
        }
        if locks.would_deadlock(session.id, key) {
            return Ok(Status::Deadlock);
        }
        locks.wanted.insert(session.id, key);
        status = Status::GrantedAfterWait;
        databases = table
            .freed
            .wait_timeout(databases, left.min(WAIT_STEP))
            .unwrap_or_else(PoisonError::into_inner)
            .0;
    }
}

impl Table {
    pub(super) fn unlock(&self, database: &str, session: u16, key: Key) {
        if let Some(locks) = lock(&self.databases).get_mut(database)
            && let Some(place) = locks.held.iter().position(|held| *held == (session, key))
        {
            locks.held.swap_remove(place);
            locks.file.take_if(|_| locks.held.is_empty());
        }
        self.freed.notify_all();
    }
}
