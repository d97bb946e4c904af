//! One claim on the target, and the rounds that follow it until something fails or changes.

use std::sync::Arc;
use std::time::{Duration, Instant};

use rowtide_db::state::Lease;
use rowtide_db::{Error, ErrorKind, Result, Stop, Value};

use super::courier::Courier;
use super::goal::Goal;
use super::keeper::Keeper;
use super::state::{self, Live, States, TableState};
use super::{Job, lease_name};
use crate::definition::{Definition, Mode};
use crate::extract::{Chunker, Extraction, Portion};
use crate::feed::{Backlog, Feed, Position};
use crate::json;
use crate::rows::Spool;
use crate::status::{Phase, Progress, TableProgress};
use crate::target::{Checkpoint, Claimant, Habits, Nature, Place, Step};
use crate::upstream::Upstream;

const IDLE_WAIT: Duration = Duration::from_millis(200);
const GOAL_WAIT: Duration = Duration::from_millis(10);
/// A position that moves with no change for this sync is saved only this often.
const SAVE_EVERY: Duration = Duration::from_secs(1);
const LOOK_AT_BACKLOG_EVERY: Duration = Duration::from_secs(2);

/// How many of a sync's tables share a commit that alters them, or begins or fills their loads. Each such
/// commit stores the states of all, so there must be few; but PostgreSQL has only so many locks.
pub(super) fn tables_at_once(all: usize) -> usize {
    (all / 16).max(32)
}

pub(super) struct Session<'a, U> {
    pub job: Job,
    pub keeper: &'a Keeper,
    pub stop: &'a Stop,
    pub db: U,
    pub feed: Box<dyn Feed<U>>,
    pub courier: Courier,
    pub nature: Nature,
    pub habits: Habits,
    pub mode: Mode,

    /// The checkpoint, as it will be once the courier has delivered.
    pub position: Option<Position>,
    pub states: States,
    stored_states: Option<Arc<str>>,
    saved: (Option<Position>, Instant),
    /// Until then, changes gather for a target that wants few, large commits.
    next_round: Instant,
    batch: Portion,
    /// Whether the last step failed at a gap.
    has_met_gap: bool,
    /// As last seen, for a source that `status` cannot ask.
    backlog: Option<(Backlog, Instant)>,

    /// The plan, which holds while the stamp and the revision do.
    pub tables: Vec<Planned>,
    pub missing: Vec<(TableProgress, bool)>,
    pub stamp: Option<Vec<Vec<Value>>>,
    pub revision: i64,
    pub notices: Vec<String>,
}

pub(super) struct Planned {
    pub key: String,
    pub extraction: Extraction,
    pub live_horizon: Option<Position>,
    pub load_horizon: Option<Position>,
    pub chunker: Chunker,
    pub announced: Instant,
}

/// One table's changes on their way to one place.
#[derive(Clone, Copy)]
pub(super) struct Lane {
    pub table: usize,
    pub place: Place,
    pub from: Position,
}

/// What a round read.
pub(super) struct Round {
    pub to: Position,
    pub steps: Vec<Step>,
    /// Whether there is more to read at once.
    pub has_more: bool,
    /// Whether the followers came along.
    pub is_joined: bool,
}

impl<'a, U: Upstream> Session<'a, U> {
    pub fn open(
        job: &mut Job,
        definition: &Definition,
        keeper: &'a Keeper,
        stop: &'a Stop,
    ) -> Result<Session<'a, U>> {
        let mut db = U::connect(job)?;
        if U::IS_HOME {
            Lease::succeed_in(db.home(), &lease_name(&job.name))?;
        }
        let mut target = job.target.open(job, stop)?;
        let source_id = db.id()?;
        let checkpoint = target.claim(&Claimant {
            sync: job.name.clone(),
            source_id,
            replaces_source: job.replaces_source,
        })?;
        job.replaces_source = false;
        Ok(Session {
            job: job.clone(),
            keeper,
            stop,
            db,
            feed: U::feed(definition.feed),
            nature: job.target.nature(),
            habits: target.habits(),
            courier: Courier::new(target, keeper.outbox.clone()),
            mode: definition.mode,
            position: checkpoint.position,
            states: state::read(&checkpoint)?,
            stored_states: None,
            saved: (checkpoint.position, Instant::now()),
            next_round: Instant::now(),
            batch: Portion::BATCH,
            has_met_gap: false,
            backlog: None,
            tables: Vec::new(),
            missing: Vec::new(),
            stamp: None,
            revision: 0,
            notices: Vec::new(),
        })
    }

    /// Returns whether the goal is reached. If not, the sync is paused, removed or asked to stop.
    pub fn run(&mut self, mut goal: Option<&mut Goal>) -> Result<bool> {
        while !self.stop.is_requested() && !self.keeper.has_failed() {
            self.courier.poll()?;
            let end = goal.as_deref_mut().map_or(Ok(None), Goal::position)?;
            if (self.stamp.is_none() || self.keeper.revision() > self.revision) && !self.plan()? {
                break;
            }
            if self.backlog.as_ref().is_none_or(|(_, seen)| seen.elapsed() >= LOOK_AT_BACKLOG_EVERY) {
                self.report_backlog()?;
            }
            if goal.is_none() && Instant::now() < self.next_round {
                self.stop.sleep(IDLE_WAIT.min(self.habits.interval));
                continue;
            }
            let has_more = self.step_or_drop_plan()?;
            if self.stamp.is_some() && self.has_reached(end) {
                return self.close().and_then(|()| self.require_named_tables()).map(|()| true);
            }
            if self.stamp.is_some() && !has_more {
                self.rest(goal.is_some())?;
            }
        }
        self.close().map(|()| false)
    }

    /// Waits for the feed. A single run has no job beside it, so it moves the feed on itself.
    fn rest(&mut self, is_single_run: bool) -> Result<()> {
        if is_single_run
            && !self.loads().is_empty()
            && self.feed.present(&mut self.db, self.stop)?.is_none()
            && self.awaits_feed()
        {
            self.courier.settle()?;
            return Err(Error::invalid(
                "its copy is made, but counts only once capture has caught up with it",
            )
            .fix("run `rowtide capture --once` or `rowtide job start`, and then the sync again"));
        }
        self.feed.wait(&mut self.db, if is_single_run { GOAL_WAIT } else { IDLE_WAIT })
    }

    fn has_reached(&self, goal: Option<Position>) -> bool {
        let is_there = |goal| self.followers().is_empty() || self.position >= Some(goal);
        goal.is_some_and(is_there) && self.loads().is_empty()
    }

    fn close(&mut self) -> Result<()> {
        if self.saved.0 != self.position {
            self.send(Vec::new())?;
        }
        self.courier.settle()?;
        self.report_backlog()
    }

    /// The home has no password for a source elsewhere, so it is told how the sync stands there.
    fn report_backlog(&mut self) -> Result<()> {
        let needs = self.states.values().filter_map(|state| state.needs(self.position));
        let Some(position) = needs.min().filter(|_| !U::IS_HOME) else { return Ok(()) };
        self.courier.settle()?;
        self.backlog = Some((self.feed.backlog(&mut self.db, position)?, Instant::now()));
        *self.keeper.outbox.lock().expect("no holder panics") = Some(self.progress());
        Ok(())
    }

    fn require_named_tables(&self) -> Result<()> {
        let Some((table, _)) = self.missing.iter().find(|(_, is_named)| *is_named) else { return Ok(()) };
        let (name, cause) = (&table.table, table.note.as_deref().unwrap_or_default());
        Err(Error::new(ErrorKind::Gap, format!("{name} cannot be synced: {cause}"))
            .fix(format!("run the sync with --enable, or `rowtide sync remove {} {name}`", self.job.name)))
    }

    /// A failed step calls for a new plan if what the old one reads may be gone, or if it has met a gap
    /// that the stamp does not show, such as a disabled trigger.
    fn step_or_drop_plan(&mut self) -> Result<bool> {
        let outcome = self.step();
        let is_gap = outcome.as_ref().is_err_and(|error| error.kind() == ErrorKind::Gap);
        let is_new_gap = !std::mem::replace(&mut self.has_met_gap, is_gap) && is_gap;
        if outcome.is_err() && !self.courier.has_failed() && (is_new_gap || self.is_stale().unwrap_or(false))
        {
            self.stamp = None;
            return Ok(true);
        }
        outcome
    }

    /// Returns whether there is more to do at once.
    fn step(&mut self) -> Result<bool> {
        let is_loading = self.load()?;
        Ok(self.stamp.is_some() && self.follow()? || is_loading)
    }

    /// While a table waits for its load, the others wait with it: else the target would show half of
    /// each transaction.
    pub fn is_held(&self) -> bool {
        let is_waiting = |table| matches!(self.state(table).live, Live::Stalled(_));
        self.nature == Nature::Tables && (0..self.tables.len()).any(is_waiting)
    }

    fn follow(&mut self) -> Result<bool> {
        let (lanes, horizon) = (self.followers(), self.live_horizon());
        // Only a history has a horizon while it is held: it must get the changes up to there.
        let is_held = self.is_held() && horizon.is_none();
        if lanes.is_empty() || is_held || Some(self.feed.head(&mut self.db)?) <= self.position {
            if self.saved.0 != self.position && self.saved.1.elapsed() >= SAVE_EVERY {
                self.send(Vec::new())?;
            }
            return self.is_stale();
        }
        let Some(round) = self.read(&lanes, horizon, &[], |_| false)? else { return Ok(true) };
        self.position = Some(round.to);
        if horizon == self.position {
            self.stamp = None;
        }
        if !round.has_more && self.loads().is_empty() {
            self.next_round = Instant::now() + self.habits.interval;
        }
        if !round.steps.is_empty() || self.saved.1.elapsed() >= SAVE_EVERY {
            self.send(round.steps)?;
        }
        Ok(round.has_more)
    }

    /// Drops the plan if the source has changed.
    pub fn is_stale(&mut self) -> Result<bool> {
        let stamp = self.feed.stamp(&mut self.db)?;
        self.stamp.take_if(|planned| *planned != stamp);
        Ok(self.stamp.is_none())
    }

    /// Reads one batch of `lanes`, and of `others` too if they are to `join` at its end. `None` if the
    /// plan is stale.
    pub fn read(
        &mut self,
        lanes: &[Lane],
        horizon: Option<Position>,
        others: &[Lane],
        join: impl Fn(Position) -> bool,
    ) -> Result<Option<Round>> {
        let (tables, feed, planned) = (&self.tables, &mut self.feed, &self.stamp);
        let source = |lane: &Lane| &tables[lane.table].extraction.source;
        let (spool, rows) = (Spool::default(), self.batch.rows);
        let outcome = self.db.snapshot(|db| {
            let head = feed.pin(db, &lanes.iter().chain(others).map(source).collect::<Vec<_>>())?;
            if Some(feed.stamp(db)?) != *planned {
                return Ok(None);
            }
            let starts: Vec<_> = lanes.iter().map(|lane| (source(lane), lane.from)).collect();
            let window = feed.window(db, &starts, horizon.map_or(head, |horizon| horizon.min(head)), rows)?;
            let (to, is_joined) = (window.to, join(window.to));
            let changed = lanes.iter().zip(window.has_changes).filter_map(|(lane, has)| has.then_some(lane));
            let mut read = Vec::new();
            for lane in changed.chain(others.iter().filter(|lane| is_joined && lane.from < to)) {
                let extraction = &tables[lane.table].extraction;
                read.push((*lane, extraction.changes(db, &**feed, (lane.from, to), lane.place, &spool)?));
            }
            // A source elsewhere may have no snapshot, and its cleanup does not wait.
            if !U::IS_HOME && Some(feed.stamp(db)?) != *planned {
                return Ok(None);
            }
            Ok(Some((Round { to, steps: Vec::new(), has_more: to < head, is_joined }, read)))
        })?;
        let Some((mut round, read)) = outcome else {
            self.stamp = None;
            return Ok(None);
        };
        self.batch.adapt(read.iter().map(|(_, changed)| changed.bytes()).sum(), round.has_more);
        let spool = Spool::default();
        for (lane, mut changed) in read {
            let extraction = &tables[lane.table].extraction;
            changed.rows = self.db.complete(extraction, changed.rows, (lane.from, round.to))?;
            let action = extraction.action(changed, &spool)?;
            round.steps.extend(action.map(|action| Step { shape: extraction.shape.clone(), action }));
        }
        Ok(Some(round))
    }

    pub fn state(&self, table: usize) -> &TableState {
        &self.states[&self.tables[table].key]
    }

    pub fn state_mut(&mut self, table: usize) -> &mut TableState {
        self.stored_states = None;
        self.states.get_mut(&self.tables[table].key).expect("a planned table has a state")
    }

    pub fn followers(&self) -> Vec<Lane> {
        let following = (0..self.tables.len()).filter(|&table| self.state(table).live == Live::Following);
        following
            .filter_map(|table| Some(Lane { table, place: Place::Table, from: self.position? }))
            .collect()
    }

    pub fn live_horizon(&self) -> Option<Position> {
        self.tables.iter().filter_map(|table| table.live_horizon).min()
    }

    /// Sends the steps with states that have changed in any way.
    pub fn send_with_states(&mut self, steps: Vec<Step>) -> Result<()> {
        self.stored_states = None;
        self.send(steps)
    }

    pub fn send(&mut self, steps: Vec<Step>) -> Result<()> {
        let checkpoint = self.checkpoint();
        self.saved = (self.position, Instant::now());
        self.courier.send(steps, checkpoint, self.progress())
    }

    pub fn checkpoint(&mut self) -> Checkpoint {
        let tables = self.stored_states.get_or_insert_with(|| json::write(&self.states).into()).clone();
        Checkpoint { position: self.position, tables }
    }

    fn progress(&self) -> Progress {
        let table = |planned: &Planned| {
            let state = &self.states[&planned.key];
            TableProgress {
                table: planned.key.clone(),
                source_id: planned.extraction.source.id,
                phase: match (&state.load, state.live) {
                    (None, _) => Phase::Following,
                    (Some(_), Live::Absent) => Phase::Copying,
                    (Some(_), _) => Phase::Reloading,
                },
                position: state.needs(self.position),
                rows_copied: state.load.as_ref().map(|load| load.rows),
                note: None,
            }
        };
        let tables = self.tables.iter().map(table).chain(self.missing.iter().map(|(table, _)| table.clone()));
        let backlog = self.backlog.as_ref().map(|(backlog, _)| backlog.clone());
        let elsewhere = (!U::IS_HOME).then(|| backlog.unwrap_or_default());
        Progress { revision: self.revision, tables: tables.collect(), elsewhere }
    }
}
