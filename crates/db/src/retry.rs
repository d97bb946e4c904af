use std::fmt::Display;
use std::time::{Duration, Instant};

use crate::{Error, Stop};

const LONGEST_PAUSE: Duration = Duration::from_secs(5);

/// Pauses between retries that double, up to five seconds.
#[derive(Debug, Default)]
pub struct Backoff(Duration);

impl Backoff {
    pub fn pause(&mut self, stop: &Stop) {
        self.0 = (self.0 * 2).clamp(Duration::from_millis(100), LONGEST_PAUSE);
        stop.sleep(self.0);
    }

    pub fn reset(&mut self) {
        self.0 = Duration::ZERO;
    }
}

/// What a loop does between a failure and its next try.
#[derive(Debug, Default)]
pub struct Retries {
    backoff: Backoff,
    last_cause: String,
    resumed_at: Option<Instant>,
}

impl Retries {
    /// Logs the cause, unless it is the one just logged, and pauses. A failure that ends a longer run
    /// starts a new outage.
    pub fn pause(&mut self, who: impl Display, error: &Error, stop: &Stop) {
        if self.resumed_at.is_some_and(|time| time.elapsed() > LONGEST_PAUSE) {
            *self = Retries::default();
        }
        if self.last_cause != error.cause() {
            self.last_cause = error.cause().into();
            tracing::warn!("{who} will try again: {}", self.last_cause);
        }
        self.backoff.pause(stop);
        self.resumed_at = Some(Instant::now());
    }
}
