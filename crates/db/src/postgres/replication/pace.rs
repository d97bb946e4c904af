//! Reading a fast stream in bursts.
//!
//! A walsender sends each message by itself. To a reader that is always waiting, each becomes a packet
//! and a wake-up, which cost both ends more than decoding does. While the reader stays away and its
//! small window is full, the sender's kernel gathers messages instead.

use std::time::{Duration, Instant};

const NAP: Duration = Duration::from_millis(15);

/// A nap delays the end of a burst, so it lasts only this fraction of the time that the burst has taken.
const BURST_PER_NAP: u32 = 16;

/// A stream that brings less within one nap's time is read without delay.
const FAST_BYTES: usize = 256 * 1024;

/// A burst is over when a nap's time brings less.
const LULL_BYTES: usize = FAST_BYTES / 8;

/// A read that brings less has emptied the sender's buffer.
const SHORT_READ_BYTES: usize = 4096;

pub(super) struct Pace {
    bytes: usize,
    counting_since: Instant,
    drained_at: Option<Instant>,
    fast_since: Option<Instant>,
}

impl Pace {
    pub fn new() -> Pace {
        Pace { bytes: 0, counting_since: Instant::now(), drained_at: None, fast_since: None }
    }

    pub fn before_read(&mut self) {
        let Some(drained_at) = self.drained_at else { return };
        if self.bytes >= FAST_BYTES {
            let burst = self.fast_since.get_or_insert_with(Instant::now).elapsed();
            std::thread::sleep(NAP.min(burst / BURST_PER_NAP).saturating_sub(drained_at.elapsed()));
        } else if self.counting_since.elapsed() < NAP {
            return;
        } else if self.bytes < LULL_BYTES {
            self.fast_since = None;
        }
        (self.bytes, self.counting_since) = (0, Instant::now());
    }

    pub fn after_read(&mut self, bytes: usize) {
        self.bytes += bytes;
        self.drained_at = (bytes < SHORT_READ_BYTES).then(Instant::now);
    }
}
