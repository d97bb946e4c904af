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
    /// The last request for dead letters that has been delivered.
    pub replayed: i64,
    pub seen: Seen,
}

/// The source and the definition as the sync last saw them, to notice what has changed.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Seen {
    pub source_id: i32,
    pub lineage: String,
    pub known_since: i64,
    pub column_ids: Vec<u32>,
    pub rewrite_marks: [String; 2],
    pub began_with_rows: Option<bool>,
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
    /// A hashed key must not reach the target as a cursor, so only this session can go on with such a copy.
    CopyingInSecret {
        #[serde(skip)]
        reached: Option<Cursor>,
    },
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
    /// Gives the stored columns the ids of their namesakes in a definition that is new.
    pub fn renumber(&mut self, new: &Shape) {
        for field in Arc::make_mut(&mut self.shape).columns.iter_mut().filter(|field| field.id != 0) {
            let namesake = new.data().find(|other| other.name == field.name);
            field.id = namesake.map_or(u32::MAX - field.id, |other| other.id);
        }
    }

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
