//! Loads: copy, replay, publish.

use std::time::{Duration, Instant};

use jiff::Timestamp;
use rowtide_db::{ErrorKind, Result};
use rowtide_model::Operation;

use super::session::{Lane, Session};
use super::state::{Live, Load, Stage};
use crate::definition::Mode;
use crate::feed::{Outlook, Position};
use crate::shape::{Form, meta};
use crate::target::{Action, Nature, Place, Step, Sweep};
use crate::upstream::Upstream;

const ANNOUNCE_EVERY: Duration = Duration::from_secs(2);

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
        let mut steps = Vec::new();
        for table in 0..self.tables.len() {
            let state = self.state(table);
            if state.load.is_none() && (state.owed.is_some() || state.live != Live::Following) {
                steps.extend(self.begin_load(table)?);
            }
        }
        self.send_with_states(steps)
    }

    fn begin_load(&mut self, table: usize) -> Result<Vec<Step>> {
        let (start, number) = (self.start_of_load(table)?, Timestamp::now().as_microsecond());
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
        let filled = if extraction.shape.form == Form::Events {
            self.feed.head(&mut self.db)?.max(start)
        } else {
            start
        };
        let outlook = self.feed.outlook(&mut self.db, &extraction.source, start, filled)?;
        tracing::info!("copying {}", self.tables[table].key);
        self.tables[table].load_horizon =
            if let Outlook::Clear { horizon } = outlook { horizon } else { None };
        Ok(steps)
    }

    /// Events go on from where they stopped if they can, and a history takes all that is kept.
    fn start_of_load(&mut self, table: usize) -> Result<Position> {
        let (source, state) = (&self.tables[table].extraction.source, &self.states[&self.tables[table].key]);
        let is_history =
            self.mode == Mode::History && (self.nature == Nature::Tables || state.live != Live::Absent);
        let start = self.feed.start(&mut self.db, source, is_history)?;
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
            _ => self.feed.start(&mut self.db, source, false),
        }
    }

    /// Takes the loads one step on. Returns whether there is more to do at once.
    pub fn load(&mut self) -> Result<bool> {
        let loads = self.loads();
        let is_copying =
            |load: &Load| matches!(load.stage, Stage::Copying { .. } | Stage::CopyingInSecret { .. });
        if let Some((table, load)) = loads.iter().find(|(_, load)| is_copying(load)) {
            return self.copy_chunk(*table, load.clone()).map(|()| true);
        }
        let mut end = None;
        for (table, mut load) in loads {
            if let Stage::Copied { mark } = load.stage {
                let Some(past) = self.feed.past(&mut self.db, mark, self.stop)? else { return Ok(false) };
                load.stage = Stage::Replaying { end: past.max(load.start) };
                self.state_mut(table).load = Some(load.clone());
            }
            if let Stage::Replaying { end: own } = load.stage {
                end = end.max(Some(own));
            }
        }
        end.map_or(Ok(false), |end| self.replay(end))
    }

    fn copy_chunk(&mut self, table: usize, mut load: Load) -> Result<()> {
        let planned = &mut self.tables[table];
        let lead = match planned.extraction.shape.form {
            Form::Events => {
                self.feed.load_event(&mut self.db, load.start, load.number, Operation::Insert as i64)?
            }
            _ => Vec::new(),
        };
        let after = match &load.stage {
            Stage::Copying { after } | Stage::CopyingInSecret { reached: after } => after,
            _ => unreachable!("only a load that is copying gets chunks"),
        };
        let chunk = planned.chunker.next(&mut self.db, &planned.extraction, after.as_ref(), &lead);
        if chunk.as_ref().is_err_and(|error| error.kind() == ErrorKind::Busy) {
            // The table may have had DDL that the feed has yet to see.
            self.feed.present(&mut self.db, self.stop)?;
        }
        let (rows, last) = chunk?;
        load.rows += rows.len() as u64;
        if last.is_none() || planned.announced.elapsed() >= ANNOUNCE_EVERY {
            let so_far = if last.is_some() { " so far" } else { "" };
            tracing::info!("copied {} rows of {}{so_far}", load.rows, planned.key);
            planned.announced = Instant::now();
        }
        load.stage = match last {
            None => Stage::Copied { mark: self.feed.mark(&mut self.db)? },
            reached if planned.extraction.hashes_key() => Stage::CopyingInSecret { reached },
            after => Stage::Copying { after },
        };
        let mut steps = vec![self.step_for(table, Action::Append(Place::Load, rows))];
        if matches!(load.stage, Stage::Copied { .. }) {
            steps.push(self.step_for(table, Action::Seal));
        }
        self.state_mut(table).load = Some(load);
        self.send(steps)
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
