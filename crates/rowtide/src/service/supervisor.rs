//! Running parts side by side. One that fails or panics starts again, alone.

use std::collections::BTreeMap;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, Mutex, PoisonError};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use rowtide_db::Backoff;

use crate::{Error, Result, Stop};

/// A part that has run this long since its last failure has recovered. It exceeds the longest backoff.
const RECOVERED_AFTER: Duration = Duration::from_secs(8);

#[derive(Default)]
pub(super) struct Supervisor {
    stop: Stop,
    threads: Vec<JoinHandle<()>>,
    failures: Failures,
}

/// Each part's last failure, by database and part.
#[derive(Clone, Default)]
pub struct Failures(Arc<Mutex<BTreeMap<(String, String), Failure>>>);

#[derive(Clone)]
pub struct Failure {
    pub database: String,
    pub part: String,
    pub error: Error,
    pub restarts: u64,
    at: Instant,
}

impl Supervisor {
    /// Runs `work` until it returns `Ok`.
    pub fn start(&mut self, database: &str, part: &str, work: impl Fn(&Stop) -> Result<()> + Send + 'static) {
        let (stop, failures) = (self.stop.clone(), self.failures.clone());
        let (database, part) = (database.to_owned(), part.to_owned());
        self.threads.push(std::thread::spawn(move || {
            let _span = tracing::info_span!("part", database, part).entered();
            let mut backoff = Backoff::default();
            while !stop.is_requested() {
                let outcome = catch_unwind(AssertUnwindSafe(|| work(&stop)));
                let Err(error) = outcome.unwrap_or_else(|_| Err(Error::failed("it has panicked"))) else {
                    return;
                };
                if failures.note(&database, &part, &error) {
                    tracing::error!("it will start again: {}", error.on_one_line());
                    backoff.reset();
                }
                backoff.pause(&stop);
            }
        }));
    }

    pub fn failures(&self) -> Failures {
        self.failures.clone()
    }
}

impl Drop for Supervisor {
    fn drop(&mut self) {
        self.stop.request();
        self.threads.drain(..).for_each(|thread| drop(thread.join()));
    }
}

impl Failures {
    pub fn all(&self) -> Vec<Failure> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner).values().cloned().collect()
    }

    /// Returns whether it is news.
    fn note(&self, database: &str, part: &str, error: &Error) -> bool {
        let mut all = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let key = (database.to_owned(), part.to_owned());
        let last = all.get(&key);
        let is_news = last.is_none_or(|last| !last.is_current() || last.error.cause() != error.cause());
        let restarts = last.map_or(0, |last| last.restarts) + 1;
        let (database, part) = key.clone();
        all.insert(key, Failure { database, part, error: error.clone(), restarts, at: Instant::now() });
        is_news
    }
}

impl Failure {
    pub fn is_current(&self) -> bool {
        self.at.elapsed() < RECOVERED_AFTER
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicU32, Ordering};
    use std::sync::mpsc;

    use super::*;

    #[test]
    fn a_part_that_panics_and_then_fails_starts_again_while_another_runs_on() {
        let (mut supervisor, (started, starts)) = (Supervisor::default(), mpsc::channel());
        let (tries, steady) = (AtomicU32::new(0), started.clone());
        supervisor.start("shop", "steady", move |stop| {
            steady.send("steady").unwrap();
            stop.sleep(Duration::from_secs(600));
            Ok(())
        });
        supervisor.start("shop", "shaky", move |_| match tries.fetch_add(1, Ordering::Relaxed) {
            0 => panic!("on purpose"),
            1 => Err(Error::failed("down")),
            _ => started.send("shaky").map_err(|_| Error::failed("unheard")),
        });
        let mut heard: Vec<_> = starts.iter().take(2).collect();
        let failures = supervisor.failures().all();
        drop(supervisor);
        heard.extend(starts);
        heard.sort();
        assert_eq!(heard, ["shaky", "steady"]);
        assert_eq!(
            failures.iter().map(|failure| (&*failure.part, failure.restarts)).collect::<Vec<_>>(),
            [("shaky", 2)]
        );
    }
}
