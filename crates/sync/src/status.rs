//! How each sync stands, as far as its source knows.

use jiff::Timestamp;
use rowtide_db::state::Lease;
use rowtide_db::{Connection, Result};
use serde::{Deserialize, Serialize};

use crate::definition::{FeedKind, Mode};
use crate::feed::{self, Backlog, Position};
use crate::registry::{self, Stored};
use crate::run::lease_name;

/// What a sync has said of a source elsewhere counts for this long.
const REPORT_LASTS: jiff::SignedDuration = jiff::SignedDuration::from_secs(30);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum State {
    Running,
    /// A process runs it, but its feed is not moving, so the target may be behind by any amount.
    Stalled,
    Paused,
    /// No process runs it.
    Idle,
    /// An error has stopped it, or its process is trying again.
    Failing,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Phase {
    Copying,
    /// The target shows the old copy while a new one is made.
    Reloading,
    Following,
    /// The table is gone, or has no feed.
    Missing,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct TableProgress {
    pub table: String,
    /// The id of its capture instance, or as a tracked table.
    pub source_id: i32,
    pub phase: Phase,
    /// The last change that it no longer needs.
    pub position: Option<Position>,
    pub rows_copied: Option<u64>,
    pub note: Option<String>,
}

/// What a sync's target has committed.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Progress {
    /// That of the definition which it was following.
    pub revision: i64,
    pub tables: Vec<TableProgress>,
    /// Set if the source is not the sync's home.
    pub elsewhere: Option<Backlog>,
}

impl Progress {
    pub fn has_reached(&self, goal: Position, revision: i64) -> bool {
        let is_there = |table: &TableProgress| match table.phase {
            Phase::Following => table.position >= Some(goal),
            phase => phase == Phase::Missing,
        };
        self.revision >= revision && self.tables.iter().all(is_there)
    }
}

#[derive(Clone, Debug, Serialize)]
pub struct Status {
    pub name: String,
    /// The SQL Server that it reads, if it does not read the database that keeps it.
    pub from: Option<String>,
    /// With no password.
    pub target: String,
    pub mode: Mode,
    pub feed: FeedKind,
    pub state: State,
    /// That of the table which is furthest behind.
    pub position: Option<Position>,
    /// The age of the oldest change that it has yet to take. Unknown while the feed is stalled.
    pub lag_seconds: Option<f64>,
    /// Until cleanup may remove a change that it has yet to take.
    pub seconds_left: Option<i64>,
    pub reported_at: Option<Timestamp>,
    pub tables: Vec<TableProgress>,
    /// Rejected rows that the target lacks.
    pub dead_letters: i64,
    /// What needs attention.
    pub problems: Vec<String>,
}

/// Every sync of this source. It reaches no target, and runs nothing.
pub fn list(db: &mut Connection) -> Result<Vec<Status>> {
    registry::all(db)?.into_iter().map(|sync| status(db, sync)).collect()
}

fn status(db: &mut Connection, sync: Stored) -> Result<Status> {
    let Stored { name, definition, progress: Progress { tables, elsewhere, .. }, .. } = sync;
    let position = tables.iter().filter_map(|table| table.position).min();
    let (now, is_held) = (db.now()?, Lease::is_held(db, &lease_name(&name))?);
    let is_reported = is_held && sync.reported_at.is_some_and(|time| now.duration_since(time) < REPORT_LASTS);
    let (backlog, is_known) = match (elsewhere, position) {
        (Some(backlog), _) => (Backlog { stall: backlog.stall.filter(|_| is_held), ..backlog }, is_reported),
        (None, Some(position)) => (feed::open(definition.feed).backlog(db, position)?, true),
        (None, None) => (Backlog::default(), false),
    };
    let state = match is_held {
        _ if sync.is_paused => State::Paused,
        _ if sync.error.is_some() => State::Failing,
        true if backlog.stall.is_some() => State::Stalled,
        true => State::Running,
        false => State::Idle,
    };
    let lag = backlog.since.map_or(0.0, |since| now.duration_since(since).as_secs_f64().max(0.0));
    let missing = tables
        .iter()
        .filter_map(|table| Some(format!("{} is not synced: {}", table.table, table.note.as_ref()?)));
    let stall = backlog.stall.as_ref().map(|stall| format!("{stall}, so the lag is unknown"));
    let letters = (sync.dead_letters > 0).then(|| {
        format!(
            "the target has rejected rows ({}); fix: see `rowtide sync dead-letters {name}`",
            sync.dead_letters
        )
    });
    Ok(Status {
        name,
        from: definition.from,
        target: definition.url,
        mode: definition.mode,
        feed: definition.feed,
        state,
        position,
        lag_seconds: (is_known && position.is_some() && stall.is_none()).then_some(lag),
        seconds_left: backlog.expires.map(|time| time.duration_since(now).as_secs().max(0)),
        reported_at: sync.reported_at,
        problems: sync.error.into_iter().chain(stall).chain(missing).chain(letters).collect(),
        dead_letters: sync.dead_letters,
        tables,
    })
}
