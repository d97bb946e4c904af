//! Checking that each row's entries follow from one another.
//!
//! A trigger that fires ahead of ours, such as a TEMP one that no other connection can see, puts a
//! row's entries out of order. That happens within one statement, so remembering recent rows is enough.

use std::hash::{BuildHasher, Hasher};

use foldhash::HashMap;
use foldhash::quality::FixedState;
use rusqlite::types::ValueRef;

use super::image::exactly;

/// At least this many rows are remembered, and at most twice as many.
const RECENT_ROWS: usize = 16_384;

/// What the last entry left of a row.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Trace {
    Absent,
    Present { content: u64, seq: i64 },
}

#[derive(Default)]
pub(super) struct Chain {
    newer: HashMap<u64, Trace>,
    older: HashMap<u64, Trace>,
}

#[inline]
pub(super) fn digest<'a>(seed: i32, values: impl Iterator<Item = ValueRef<'a>>) -> u64 {
    let mut hasher = FixedState::with_seed(seed as u64).build_hasher();
    for (kind, number, bytes) in values.map(exactly) {
        hasher.write_u128(u128::from(kind) << 64 | u128::from(number + bytes.len() as u64));
        if !bytes.is_empty() {
            hasher.write(bytes);
        }
    }
    hasher.finish()
}

impl Chain {
    /// Notes what an entry leaves of a row, and returns what the one before it left.
    #[inline]
    pub fn step(&mut self, row: u64, trace: Trace) -> Option<Trace> {
        if self.newer.len() >= RECENT_ROWS {
            std::mem::swap(&mut self.newer, &mut self.older);
            self.newer.clear();
        }
        self.newer.insert(row, trace).or_else(|| self.older.get(&row).copied())
    }

    pub fn clear(&mut self) {
        for rows in [&mut self.newer, &mut self.older].into_iter().filter(|rows| !rows.is_empty()) {
            rows.clear();
            rows.shrink_to(64);
        }
    }
}
