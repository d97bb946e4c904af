//! Waking the sessions that wait for a message. They send nothing to the database meanwhile.
//!
//! A session of this process rings directly. One thread for each database hears other processes, and
//! also rings now and then, since a wake-up is lost with a connection or behind a pooler.

use std::collections::HashMap;
use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::time::{Duration, Instant};

use rowtide_db::Location;
use rowtide_queue::dialogs::CHANNEL;

use crate::Server;
use crate::backend::{Canceller, lock};
use crate::error::Result;

const FALLBACK: Duration = Duration::from_secs(5);
/// How soon the thread notices that nobody waits, and how soon it connects again.
const PAUSE: Duration = Duration::from_millis(500);

#[derive(Clone, Default)]
pub struct Bells(Arc<Mutex<HashMap<Arc<str>, Arc<Bell>>>>);

#[derive(Default)]
pub struct Bell {
    count: Mutex<u64>,
    rung: Condvar,
}

impl Bell {
    /// How often it has rung. Ask before looking for work.
    pub fn count(&self) -> u64 {
        *lock(&self.count)
    }

    pub fn ring(&self) {
        *lock(&self.count) += 1;
        self.rung.notify_all();
    }

    /// Returns once it has rung more than `count` times, or at `end`.
    pub fn wait(self: &Arc<Bell>, count: u64, end: Option<Instant>, canceller: &Canceller) -> Result<()> {
        let bell = self.clone();
        canceller.interruptible(Arc::new(move || bell.ring()), || {
            let left = end.map_or(Duration::MAX, |end| end.saturating_duration_since(Instant::now()));
            let waited = self.rung.wait_timeout_while(lock(&self.count), left, |own| *own == count);
            drop(waited.unwrap_or_else(PoisonError::into_inner));
            canceller.check()
        })
    }
}

impl Bells {
    pub fn ring(&self, database: &str) {
        lock(&self.0).get(database).inspect(|bell| bell.ring());
    }

    /// A database's bell, which hears other processes for as long as it is held.
    pub fn listen(&self, server: &Server, database: &Arc<str>) -> rowtide_db::Result<Arc<Bell>> {
        let mut bells = lock(&self.0);
        if let Some(bell) = bells.get(database) {
            return Ok(bell.clone());
        }
        let bell = Arc::new(Bell::default());
        let (all, name, location, own) =
            (self.clone(), database.clone(), server.locate(database, None), bell.clone());
        std::thread::Builder::new()
            .name("queue listener".into())
            .spawn(move || all.hear(&name, &location, &own))?;
        bells.insert(database.clone(), bell.clone());
        Ok(bell)
    }

    fn hear(&self, database: &str, location: &Location, bell: &Arc<Bell>) {
        let (mut db, mut last_rung) = (None, Instant::now());
        while self.is_wanted(database, bell) {
            db = db.or_else(|| location.connect().ok());
            let is_woken = match db.as_mut().map(|db| db.is_woken(CHANNEL, PAUSE)) {
                Some(Ok(is_woken)) => is_woken,
                _ => {
                    db = None;
                    std::thread::sleep(PAUSE);
                    false
                }
            };
            if is_woken || last_rung.elapsed() >= FALLBACK {
                last_rung = Instant::now();
                bell.ring();
            }
        }
    }

    /// Removes a bell that only this list and its thread still hold.
    fn is_wanted(&self, database: &str, bell: &Arc<Bell>) -> bool {
        let mut bells = lock(&self.0);
        let is_held = Arc::strong_count(bell) > 2;
        if !is_held {
            bells.remove(database);
        }
        is_held
    }
}
