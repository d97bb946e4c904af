//! Where a sync delivers.
//!
//! A new target implements [`Target`], gets a scheme in [`Address`], and passes the suite in
//! `crates/rowtide/tests/sync/targets`.

mod address;
mod arrays;
mod bookmark;
pub(crate) mod checkpoints;
pub(crate) mod database;
#[cfg(feature = "delta")]
mod delta;
pub(crate) mod event;
mod http;
mod json_lines;
#[cfg(feature = "kafka")]
mod kafka;
mod meilisearch;
mod ownership;
#[cfg(any(feature = "delta", feature = "kafka"))]
mod parsing;
pub mod queue;
pub(crate) mod readback;
mod rejected;
mod service;
mod sql_server;
mod url;
mod webhook;

use std::sync::Arc;
use std::time::Duration;

use rowtide_db::state::consumers::Position;
use rowtide_db::{Error, Result, Value};
use serde::{Deserialize, Serialize};

pub use self::address::{Address, create_if_missing};
pub use self::checkpoints::Checkpoints;
use crate::rows::{Encoding, Net, Rows};
use crate::shape::Shape;

/// One sync's way into one target.
///
/// After any error the sync opens a new one, claims it, and goes on from the checkpoint it finds.
pub trait Target: Send {
    fn habits(&self) -> Habits {
        Habits::default()
    }

    /// Returns the last checkpoint, and makes all later commits of earlier claimants fail. Refuses a
    /// source other than the one that the checkpoint came from.
    fn claim(&mut self, claimant: &Claimant) -> Result<Checkpoint>;

    /// Says what is there of a table, and fails if that cannot take the shape's rows.
    fn inspect(&mut self, _shape: &Arc<Shape>) -> Result<Inspection> {
        Ok(Inspection::STREAM)
    }

    /// Whether the rows that it has do not follow the shape's last change, until a load is published.
    fn needs_refill(&mut self, _shape: &Shape) -> Result<bool> {
        Ok(false)
    }

    /// Takes the steps in order and stores the checkpoint, durably. A target with transactions does
    /// all or nothing. Any other stores the checkpoint last, so after a crash it gets changes again.
    /// An error for a value names its table, key and column.
    fn commit(&mut self, steps: &[Step], checkpoint: &Checkpoint) -> Result<()>;

    /// After a commit of these steps has failed: rows that the target will not take, if that was the
    /// cause. A sync that keeps dead letters then commits again without them.
    fn rejections(&mut self, _steps: &[Step]) -> Result<Vec<Rejection>> {
        Ok(Vec::new())
    }
}

fn onto_itself(shape: &Shape) -> Error {
    Error::invalid(format!("{} would be synced onto itself", shape.source))
        .fix("give another --to, --schema or --rename")
}

/// A row that a target refuses for what it holds.
#[derive(Clone, Debug)]
pub struct Rejection {
    /// The place of its step.
    pub step: usize,
    /// Just as the step has it.
    pub row: Vec<Value>,
    pub error: Error,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Nature {
    /// Holds tables. A load fills a copy that readers do not see until it is published.
    Tables,
    /// Passes events on, whatever the sync's mode, so all it needs are [`Action::Append`]s. A load's
    /// rows go out as they come, and no other change of that table goes out in between.
    Stream,
}

/// Where a target wants other treatment than a database.
#[derive(Clone, Copy, Debug, Default)]
pub struct Habits {
    /// After a crash it may have changes from past its checkpoint. So it needs the delete of a row
    /// even if the same batch inserts that row.
    pub may_be_ahead: bool,
    /// Whether each update is to come with its old row, if the feed has that.
    pub wants_old_images: bool,
    /// How long changes gather in the source once the sync has caught up.
    pub interval: Duration,
}

#[derive(Clone, Debug)]
pub struct Claimant {
    pub sync: String,
    /// The source's [`database_id`](rowtide_db::state::binding::database_id).
    pub source_id: String,
    /// Whether the user has asked to start over with this source, whatever fed the target before.
    pub replaces_source: bool,
}

/// How far a sync has come. A target keeps it and need not understand it.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Checkpoint {
    /// Changes with nearly every commit.
    pub position: Option<Position>,
    /// JSON that changes seldom. It is empty before the first commit.
    pub tables: Arc<str>,
}

#[derive(Clone, Copy, Debug)]
pub struct Inspection {
    /// How the target wants the rows, if the source can.
    pub encoding: Encoding,
    pub has_table: bool,
    /// Whether a load that was begun can go on.
    pub has_load: bool,
}

impl Inspection {
    /// A stream has no table that could be missing.
    pub const STREAM: Inspection = Inspection { encoding: Encoding::Values, has_table: true, has_load: true };
}

#[derive(Clone)]
pub struct Step {
    pub shape: Arc<Shape>,
    pub action: Action,
}

#[derive(Clone)]
pub enum Action {
    /// Brings the table from an earlier shape to this one.
    Reshape(Arc<Shape>),
    /// Starts an empty copy in place of any unfinished one. Refuses a table that holds others' rows,
    /// unless the user has asked for the load.
    BeginLoad(Sweep),
    /// Adds copied rows or events.
    Append(Place, Rows),
    /// The copy has its last chunk. Only changes follow.
    Seal,
    Merge(Place, Net),
    /// The copy becomes the table's content.
    Publish(Sweep),
}

impl Action {
    /// The whole rows that it writes.
    pub fn rows(&self) -> Vec<&Rows> {
        match self {
            Action::Append(_, rows) => vec![rows],
            Action::Merge(_, net) => vec![&net.changed, &net.new],
            _ => Vec::new(),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Place {
    /// What readers see.
    Table,
    /// The copy in the making.
    Load,
}

/// Which of the table's rows a load may remove, if the source does not have them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Sweep {
    /// The sync has missed no delete, so such rows are someone else's.
    Nothing,
    /// Those that the sync wrote.
    OwnRows,
    /// The user has asked for the load.
    Everything,
}
