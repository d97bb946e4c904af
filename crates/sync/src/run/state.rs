//! What a checkpoint says of each table.

use std::collections::BTreeMap;
use std::sync::Arc;

use rowtide_db::Result;
use serde::{Deserialize, Serialize};

use crate::extract::Cursor;
use crate::feed::Position;
use crate::json;
use crate::shape::Shape;
use crate::target::{Checkpoint, Sweep};

/// By the source's name.
pub(crate) type States = BTreeMap<String, TableState>;

pub(crate) fn read(checkpoint: &Checkpoint) -> Result<States> {
    if checkpoint.tables.is_empty() { Ok(States::new()) } else { json::read(&checkpoint.tables) }
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct TableState {
    /// What the target's table looks like.
    pub shape: Arc<Shape>,
    pub live: Live,
    pub load: Option<Load>,
    /// A load that is due, or under way.
    pub owed: Option<Sweep>,
    /// Where the last load started. Values that DDL changed later are not in the target.
    pub filled: Option<Position>,
    pub seen: Seen,
}

/// The source and the definition as the sync last saw them, to notice what has changed.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Seen {
    pub source_id: i32,
    pub lineage: String,
    pub column_ids: Vec<u32>,
    pub rewrite_marks: [String; 2],
    pub recipe: String,
    pub key_fingerprint: Option<String>,
    pub reload: Option<i64>,
}

/// How the table that readers see stands.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum Live {
    /// It has had no load yet.
    Absent,
    /// It is at the checkpoint's position.
    Following,
    /// It stays at this position until a load replaces it.
    Stalled(Position),
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Load {
    /// When it began, in microseconds.
    pub number: i64,
    pub start: Position,
    /// How far changes have been replayed over it.
    pub position: Position,
    pub rows: u64,
    pub stage: Stage,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(crate) enum Stage {
    Copying {
        after: Option<Cursor>,
    },
    /// A hashed key must not reach the target as a cursor, so such a copy cannot be resumed.
    CopyingUnresumably,
    /// Its last chunk was read before this mark.
    Copied {
        mark: Position,
    },
    /// It is whole once its position has reached the end.
    Replaying {
        end: Position,
    },
}

impl TableState {
    pub fn owe(&mut self, sweep: Sweep) {
        self.owed = self.owed.max(Some(sweep));
        self.load = None;
    }

    pub fn stall(&mut self, position: Option<Position>) {
        if self.live == Live::Following {
            self.live = position.map_or(Live::Absent, Live::Stalled);
        }
    }

    /// The oldest position from which it needs changes.
    pub fn needs(&self, position: Option<Position>) -> Option<Position> {
        let live = position.filter(|_| self.live == Live::Following);
        live.into_iter().chain(self.load.as_ref().map(|load| load.position)).min()
    }
}
