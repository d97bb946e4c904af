use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

/// Asks a long-running loop to finish. Clones share one flag.
#[derive(Clone, Debug, Default)]
pub struct Stop(Arc<AtomicBool>);

impl Stop {
    pub fn request(&self) {
        self.0.store(true, Ordering::Relaxed);
    }

    pub fn is_requested(&self) -> bool {
        self.0.load(Ordering::Relaxed)
    }

    /// The flag itself, for a signal handler to set.
    pub fn flag(&self) -> Arc<AtomicBool> {
        self.0.clone()
    }

    /// Returns soon after a request.
    pub fn wait(&self) {
        while !self.is_requested() {
            self.sleep(Duration::from_secs(3600));
        }
    }

    /// Sleeps, but returns soon after a request.
    pub fn sleep(&self, duration: Duration) {
        let end = Instant::now() + duration;
        // A signal handler can only set a flag, so there is nothing to block on.
        while let Some(left) = end.checked_duration_since(Instant::now())
            && !self.is_requested()
        {
            std::thread::sleep(left.min(Duration::from_millis(50)));
        }
    }
}

/// Pauses between retries that double, up to five seconds.
#[derive(Debug, Default)]
pub struct Backoff(Duration);

impl Backoff {
    pub fn pause(&mut self, stop: &Stop) {
        self.0 = (self.0 * 2).clamp(Duration::from_millis(100), Duration::from_secs(5));
        stop.sleep(self.0);
    }

    pub fn reset(&mut self) {
        self.0 = Duration::ZERO;
    }
}
