//! Loads: copy, replay, publish.

use std::time::{Duration, Instant};

use jiff::Timestamp;
use rowtide_db::{ErrorKind, Result};
use rowtide_model::Operation;

use super::session::{Lane, Session, tables_at_once};
use super::state::{Live, Load, Stage};
use crate::definition::Mode;
use crate::extract::Cursor;
use crate::feed::{Outlook, Position};
use crate::rows::Rows;
use crate::shape::{Form, meta};
use crate::target::{Action, Nature, Place, Step, Sweep};
use crate::upstream::Upstream;

const ANNOUNCE_EVERY: Duration = Duration::from_secs(2);
/// Small tables are copied in one commit, until they have this size together.
const SHARED_COMMIT_BYTES: usize = 4 << 20;

impl<U: Upstream> Session<'_, U> {
    pub fn loads(&self) -> Vec<(usize, Load)> {
        (0..self.tables.len()).filter_map(|table| Some((table, self.state(table).load.clone()?))).collect()
    }

    pub fn awaits_feed(&self) -> bool {
        self.loads().iter().any(|(_, load)| matches!(load.stage, Stage::Copied { .. }))
    }

    fn step_for(&self, table: usize, action: Action) -> Step {
        Step { shape: self.tables[table].extraction.shape.clone(), action }
    }

    /// Starts every load that is due, and saves the plan's states.
    pub fn begin_loads(&mut self) -> Result<()> {
        let is_due = |&table: &usize| {
            let state = self.state(table);
            state.load.is_none() && (state.owed.is_some() || state.live != Live::Following)
        };
        let due: Vec<_> = (0..self.tables.len()).filter(is_due).collect();
        if due.is_empty() {
            return self.send_with_states(Vec::new());
        }
        let tables = &self.tables;
        let sources: Vec<_> =
            due.iter().map(|&table| (&tables[table].extraction.source, self.takes_history(table))).collect();
        let starts: Vec<_> = due.iter().copied().zip(self.feed.starts(&mut self.db, &sources)?).collect();
        for group in starts.chunks(tables_at_once(self.tables.len())) {
            let (head, mut steps) = (self.feed.head(&mut self.db)?, Vec::new());
            for &(table, offered) in group {
                let start = self.start_of_load(table, offered)?;
                steps.extend(self.begin_load(table, start, head)?);
            }
            self.send_with_states(steps)?;
        }
        Ok(())
    }

    fn begin_load(&mut self, table: usize, start: Position, head: Position) -> Result<Vec<Step>> {
        let number = Timestamp::now().as_microsecond();
        let (position, nature) = (self.position, self.nature);
        let state = self.state_mut(table);
        let is_first = state.filled.replace(start).is_none();
        let sweep = *state.owed.get_or_insert(Sweep::OwnRows);
        state.load =
            Some(Load { number, start, position: start, rows: 0, stage: Stage::Copying { after: None } });
        if nature == Nature::Stream {
            state.stall(position);
            self.tables[table].live_horizon = None;
        }
        let mut steps = vec![self.step_for(table, Action::BeginLoad(sweep))];
        let extraction = &self.tables[table].extraction;
        // A load that the user has asked for may follow another source's events.
        let has_no_past = is_first && nature == Nature::Stream && sweep != Sweep::Everything;
        if extraction.shape.form == Form::Events && !has_no_past {
            let lead = self.feed.load_event(&mut self.db, start, number, meta::BREAK)?;
            let event = extraction.empty_event(&mut self.db, &lead)?;
            steps.push(self.step_for(table, Action::Append(Place::Load, event)));
        }
        let filled = if extraction.shape.form == Form::Events { head.max(start) } else { start };
        let outlook = self.feed.outlook(&mut self.db, &extraction.source, start, filled)?;
        tracing::info!("copying {}", self.tables[table].key);
        self.tables[table].load_horizon =
            if let Outlook::Clear { horizon } = outlook { horizon } else { None };
        Ok(steps)
    }

    /// Whether its load starts with all the changes that are kept.
    fn takes_history(&self, table: usize) -> bool {
        self.mode == Mode::History
            && (self.nature == Nature::Tables || self.state(table).live != Live::Absent)
    }

    /// Events go on from where they stopped if they can, and not from the `start` that the feed offers.
    fn start_of_load(&mut self, table: usize, start: Position) -> Result<Position> {
        let (source, state) = (&self.tables[table].extraction.source, &self.states[&self.tables[table].key]);
        let is_history = self.takes_history(table);
        let stopped = match state.live {
            Live::Following => self.position,
            Live::Stalled(position) => Some(position),
            Live::Absent => None,
        };
        let Some(stopped) = stopped.filter(|_| state.shape.form == Form::Events) else { return Ok(start) };
        match self.feed.outlook(&mut self.db, source, stopped, stopped)? {
            Outlook::Clear { .. } => Ok(stopped),
            _ if start >= stopped || !is_history => Ok(start),
            // The source was restored, and what it has kept is in the history already.
            _ => Ok(self.feed.starts(&mut self.db, &[(source, false)])?[0]),
        }
    }

    /// Takes the loads one step on. Returns whether there is more to do at once.
    pub fn load(&mut self) -> Result<bool> {
        if self.copy_chunks()? {
            return Ok(true);
        }
        let mark = |(_, load): &(usize, Load)| match load.stage {
            Stage::Copied { mark } => Some(mark),
            _ => None,
        };
        if let Some(last_mark) = self.loads().iter().filter_map(mark).max() {
            let Some(past) = self.feed.past(&mut self.db, last_mark, self.stop)? else { return Ok(false) };
            for (table, load) in self.loads().into_iter().filter(|load| mark(load).is_some()) {
                let stage = Stage::Replaying { end: past.max(load.start) };
                self.state_mut(table).load = Some(Load { stage, ..load });
            }
        }
        let end = |(_, load): (usize, Load)| match load.stage {
            Stage::Replaying { end } => Some(end),
            _ => None,
        };
        self.loads().into_iter().filter_map(end).max().map_or(Ok(false), |end| self.replay(end))
    }

    /// Delivers the next chunk of a large table, or several small tables. Returns whether any was left.
    /// No state changes until all is read, since the session may outlive a failed read.
    fn copy_chunks(&mut self) -> Result<bool> {
        let (mut chunks, mut bytes) = (Vec::new(), 0);
        for (table, load) in self.loads() {
            let (Stage::Copying { after } | Stage::CopyingInSecret { reached: after }) = &load.stage else {
                continue;
            };
            let (rows, last) = self.read_chunk(table, &load, after.as_ref())?;
            bytes += rows.bytes();
            let is_enough = last.is_some() || bytes >= SHARED_COMMIT_BYTES || self.stop.is_requested();
            chunks.push((table, load, rows, last));
            if is_enough || chunks.len() == tables_at_once(self.tables.len()) {
                break;
            }
        }
        if chunks.is_empty() {
            return Ok(false);
        }
        let ends_a_table = chunks.iter().any(|(.., last)| last.is_none());
        let mark = ends_a_table.then(|| self.feed.mark(&mut self.db)).transpose()?;
        let mut steps = Vec::new();
        for (table, mut load, rows, last) in chunks {
            load.rows += rows.len() as u64;
            self.announce(table, load.rows, last.is_none());
            steps.push(self.step_for(table, Action::Append(Place::Load, rows)));
            steps.extend(last.is_none().then(|| self.step_for(table, Action::Seal)));
            load.stage = match (last, mark) {
                (None, Some(mark)) => Stage::Copied { mark },
                (reached, _) if self.tables[table].extraction.hashes_key() => {
                    Stage::CopyingInSecret { reached }
                }
                (after, _) => Stage::Copying { after },
            };
            self.state_mut(table).load = Some(load);
        }
        self.send(steps).map(|()| true)
    }

    fn read_chunk(
        &mut self,
        table: usize,
        load: &Load,
        after: Option<&Cursor>,
    ) -> Result<(Rows, Option<Cursor>)> {
        let planned = &mut self.tables[table];
        let lead = match planned.extraction.shape.form {
            Form::Events => {
                self.feed.load_event(&mut self.db, load.start, load.number, Operation::Insert as i64)?
            }
            _ => Vec::new(),
        };
        let chunk = planned.chunker.next(&mut self.db, &planned.extraction, after, &lead);
        if chunk.as_ref().is_err_and(|error| error.kind() == ErrorKind::Busy) {
            // The table may have had DDL that the feed has yet to see.
            self.feed.present(&mut self.db, self.stop)?;
        }
        chunk
    }

    fn announce(&mut self, table: usize, rows: u64, is_whole: bool) {
        let planned = &mut self.tables[table];
        if is_whole || planned.announced.elapsed() >= ANNOUNCE_EVERY {
            tracing::info!("copied {rows} rows of {}{}", planned.key, if is_whole { "" } else { " so far" });
            planned.announced = Instant::now();
        }
    }

    /// Replays one batch over all loads, and publishes them if it takes them to `end` and to the followers.
    fn replay(&mut self, end: Position) -> Result<bool> {
        let lane =
            |(table, load): &(usize, Load)| Lane { table: *table, place: Place::Load, from: load.position };
        let lanes: Vec<_> = self.loads().iter().map(lane).collect();
        let horizon = lanes.iter().filter_map(|lane| self.tables[lane.table].load_horizon).min();
        let (followers, live_horizon) = (self.followers(), self.live_horizon());
        let least = lanes.iter().chain(&followers).map(|lane| lane.from).fold(end, Position::max);
        let join = |to| to >= least && live_horizon.is_none_or(|horizon| to <= horizon);
        let Some(mut round) = self.read(&lanes, horizon, &followers, join)? else { return Ok(true) };
        let has_moved = lanes.iter().any(|lane| lane.from < round.to);
        let is_stream = self.nature == Nature::Stream;
        for lane in &lanes {
            let state = self.state_mut(lane.table);
            if !round.is_joined {
                state.load.iter_mut().for_each(|load| load.position = load.position.max(round.to));
                // These events are out, so another load must not start before them.
                if let Live::Stalled(position) = &mut state.live
                    && is_stream
                {
                    *position = lane.from.max(round.to);
                }
                continue;
            }
            (state.live, state.load) = (Live::Following, None);
            let sweep = state.owed.take().unwrap_or(Sweep::OwnRows);
            round.steps.push(self.step_for(lane.table, Action::Publish(sweep)));
        }
        if round.is_joined {
            self.position = Some(round.to);
        }
        if round.is_joined || has_moved && horizon == Some(round.to) {
            self.stamp = None;
        }
        if round.is_joined || has_moved {
            self.send(round.steps)?;
        }
        Ok(has_moved || round.is_joined)
    }
}
