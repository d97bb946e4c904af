//! Reading a fast stream in bursts.
//!
//! A walsender sends each message by itself. To a reader that is always waiting, each becomes a packet
//! and a wake-up, which cost both ends more than decoding does. While the reader stays away and its
//! small window is full, the sender's kernel gathers messages instead.

use std::time::{Duration, Instant};

const NAP: Duration = Duration::from_millis(15);

/// A stream that brings less within one nap's time is read without delay.
const FAST_BYTES: usize = 256 * 1024;

/// A read that brings less has emptied the sender's buffer.
const SHORT_READ_BYTES: usize = 4096;

pub(super) struct Pace {
    bytes: usize,
    counting_since: Instant,
    drained_at: Option<Instant>,
}

impl Pace {
    pub fn new() -> Pace {
        Pace { bytes: 0, counting_since: Instant::now(), drained_at: None }
    }

    pub fn before_read(&mut self) {
        let Some(drained_at) = self.drained_at else { return };
        if self.bytes >= FAST_BYTES {
            std::thread::sleep(NAP.saturating_sub(drained_at.elapsed()));
        } else if self.counting_since.elapsed() < NAP {
            return;
        }
        (self.bytes, self.counting_since) = (0, Instant::now());
    }

    pub fn after_read(&mut self, bytes: usize) {
        self.bytes += bytes;
        self.drained_at = (bytes < SHORT_READ_BYTES).then(Instant::now);
    }
}
