//! Where the next claim starts.
//!
//! Each claimed task leaves a dead entry at the front of PostgreSQL's index, and while an old snapshot
//! is open no vacuum removes those. A claim from the start steps over them all, so a million tasks
//! would take quadratic time. Once that shows, claims go on from the last task instead, and only a
//! tenth of the time is spent on going back for tasks that came late or have a higher priority.

use std::time::{Duration, Instant};

use crate::store::claim::{Claimed, Place, START};

/// What a claim may take before it counts as slow: this much, and so much for each task.
const ALLOWANCE: (Duration, Duration) = (Duration::from_millis(2), Duration::from_micros(15));
const LONGEST_PAUSE: Duration = Duration::from_secs(5);

pub(super) struct Cursor {
    last: Place,
    /// What the last two claims from the start wasted. One slow claim may be chance.
    waste: [Duration; 2],
    go_back_at: Instant,
}

impl Cursor {
    pub fn new() -> Cursor {
        Cursor { last: START, waste: Default::default(), go_back_at: Instant::now() }
    }

    /// Whether reading from the start costs next to nothing.
    pub fn is_start_cheap(&self) -> bool {
        self.waste.contains(&Duration::ZERO)
    }

    pub fn place(&self) -> Place {
        if self.go_back_at <= Instant::now() { START } else { self.last }
    }

    /// Takes note of a claim after `place`, which asked for `wanted` tasks.
    pub fn advance(&mut self, place: Place, claimed: &[Claimed], wanted: usize, took: Duration) {
        let reached = claimed.last().map_or(START, |task| (-task.priority, task.id));
        self.last = if claimed.len() == wanted { reached } else { reached.max(self.last) };
        if place == START {
            self.waste =
                [self.waste[1], took.saturating_sub(ALLOWANCE.0 + ALLOWANCE.1 * claimed.len() as u32)];
            self.go_back_at = Instant::now() + (10 * self.waste[0].min(self.waste[1])).min(LONGEST_PAUSE);
        }
    }
}
