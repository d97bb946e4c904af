//! Deciding what each table needs, at the start and whenever the source or the definition has changed.
//!
//! Whatever calls for a load is stored as a debt, in the commit that notes the change. So a crash
//! cannot lose it.

use std::collections::HashSet;
use std::time::Instant;

use rowtide_db::{Error, ErrorKind, Result};
use rowtide_model::TableName;

use super::courier::Route;
use super::session::{Planned, Session, tables_at_once};
use super::state::{Live, Load, Seen, Stage, TableState};
use crate::definition::{Definition, Mode, OnGap};
use crate::extract::Extraction;
use crate::feed::{Outlook, Position, Source};
use crate::json;
use crate::registry;
use crate::rows::Encoding;
use crate::shape::{Form, Shape, name_clash};
use crate::status::{Phase, TableProgress};
use crate::target::{Action, Habits, Step, Sweep};
use crate::upstream::Upstream;

impl<U: Upstream> Session<'_, U> {
    /// Returns false if the sync is paused, removed, or now has another target.
    pub fn plan(&mut self) -> Result<bool> {
        self.courier.settle()?;
        let stamp = self.feed.stamp(&mut self.db)?;
        let Some(mut sync) = registry::find(self.db.home(), &self.job.name)?.filter(|sync| !sync.is_paused)
        else {
            return Ok(false);
        };
        if !sync.goes_to(&self.job.target) {
            return Err(Error::invalid(format!("it has been pointed at {}", sync.definition.url))
                .fix("start it again with that target"));
        }
        let held = |name: &TableName| {
            let state = self.states.get(&name.to_string())?;
            Some((state.seen.source_id, state.needs(self.position)?))
        };
        let sources = self.feed.sources(&mut self.db, &|name| sync.definition.wants(name), &held)?;
        let before = json::write(&sync.definition);
        sync.definition.follow(&sources).into_iter().for_each(|notice| self.notice(notice));
        if json::write(&sync.definition) != before {
            sync = registry::update(self.db.home(), &sync.name, |_, definition| {
                definition.follow(&sources);
                Ok(())
            })?;
        }
        (self.tables, self.missing, self.revision) = (Vec::new(), Vec::new(), sync.revision);
        self.appoint_sorter(&sync)?;
        self.plan_tables(&sync.definition, sources)?;
        self.hold_together(sync.definition.on_gap)?;
        self.begin_loads()?;
        self.replay_dead_letters()?;
        self.stamp = Some(stamp);
        Ok(true)
    }

    fn plan_tables(&mut self, definition: &Definition, mut sources: Vec<Source>) -> Result<()> {
        let fed: HashSet<_> = sources.iter().map(|source| &source.name).collect();
        for (key, _) in definition.tables.iter().filter(|(_, known)| !fed.contains(&known.name)) {
            self.miss(definition, key, &format!("it has no {} feed, or is gone", definition.feed.name()));
        }
        sources.retain(|source| definition.tables.contains_key(&source.name.to_string()));
        for group in sources.chunks(tables_at_once(sources.len())) {
            self.plan_group(definition, group)?;
        }
        let planned: HashSet<_> = self.tables.iter().map(|table| &table.key).collect();
        // A table that drops out falls behind, so it needs a load if it comes back.
        for (key, state) in &mut self.states {
            if !planned.contains(key) {
                state.stall(self.position);
                state.load = None;
            }
        }
        Ok(())
    }

    /// Plans tables that take their new shapes in one commit.
    fn plan_group(&mut self, definition: &Definition, sources: &[Source]) -> Result<()> {
        let (first, head) = (self.tables.len(), self.feed.head(&mut self.db)?);
        let mut steps = Vec::new();
        for source in sources {
            steps.extend(self.plan_table(definition, source.clone(), head)?);
        }
        if !steps.is_empty() {
            self.send_with_states(steps)?;
        }
        (first..self.tables.len()).try_for_each(|table| self.consult_target(table))
    }

    /// A table that is held cannot run up to its horizon and look again, so it is reloaded too.
    fn hold_together(&mut self, on_gap: OnGap) -> Result<()> {
        if !self.is_held() || self.mode == Mode::History {
            return Ok(());
        }
        for table in 0..self.tables.len() {
            let Some(horizon) = self.tables[table].live_horizon.take() else { continue };
            let (mut state, source) = (self.state(table).clone(), &self.tables[table].extraction.source);
            if let Outlook::Gap(cause) = self.feed.outlook(&mut self.db, source, horizon, horizon)? {
                self.fall_behind(&mut state, &cause, on_gap)?;
            }
            state.stall(self.position);
            state.owe(Sweep::OwnRows);
            *self.state_mut(table) = state;
        }
        Ok(())
    }

    fn miss(&mut self, definition: &Definition, key: &str, cause: &str) {
        self.notice(format!("{key} is not synced at present: {cause}"));
        let (table, note) = (key.into(), Some(cause.into()));
        let progress = TableProgress {
            table,
            source_id: 0,
            phase: Phase::Missing,
            position: None,
            rows_copied: None,
            note,
        };
        self.missing.push((progress, definition.tables[key].is_named));
    }

    fn notice(&mut self, notice: String) {
        if !self.notices.contains(&notice) {
            tracing::warn!("{notice}");
            self.notices.push(notice);
        }
    }

    /// Returns the step that its new shape needs, if it has one.
    fn plan_table(
        &mut self,
        definition: &Definition,
        source: Source,
        head: Position,
    ) -> Result<Option<Step>> {
        let key = source.name.to_string();
        let mut extraction = Extraction::new(&mut self.db, definition, source, self.nature)?;
        self.require_own_name(&extraction.shape)?;
        extraction.prepare(Default::default(), self.job.mask_key.as_ref())?;
        extraction.note_spellings(self.db.home(), &definition.tables[&key])?;
        let (source, shape) = (&extraction.source, extraction.shape.clone());
        let seen = Seen {
            source_id: source.id,
            lineage: source.lineage.clone(),
            known_since: definition.tables[&key].known_since,
            column_ids: extraction.column_ids(),
            rewrite_marks: source.rewrite_marks.clone(),
            began_with_rows: source.began_with_rows,
            recipe: extraction.recipe(),
            key_fingerprint: extraction.key_fingerprint(),
            reload: definition.tables[&key].reload,
        };
        let stored = self
            .states
            .get(&key)
            .filter(|old| (&old.shape.name, old.shape.form) == (&shape.name, shape.form));
        let mut state = stored.cloned().unwrap_or_else(|| TableState {
            shape: shape.clone(),
            live: Live::Absent,
            load: None,
            owed: None,
            filled: None,
            replayed: 0,
            seen: Seen { reload: None, ..seen.clone() },
        });
        self.note_changes(&mut state, &extraction, seen, definition.on_gap)?;
        let mut planned = Planned {
            key,
            extraction,
            live_horizon: None,
            load_horizon: None,
            chunker: Default::default(),
            announced: Instant::now(),
        };
        if let Some(cause) = self.look_ahead(&mut state, &mut planned, head, definition.on_gap)? {
            self.miss(definition, &planned.key, &cause);
            return Ok(None);
        }
        let old_shape = std::mem::replace(&mut state.shape, shape.clone());
        self.states.insert(planned.key.clone(), state);
        self.tables.push(planned);
        Ok((old_shape != shape).then_some(Step { shape, action: Action::Reshape(old_shape) }))
    }

    /// Finds the debts that follow from what the target has, and how it wants its rows.
    fn consult_target(&mut self, table: usize) -> Result<()> {
        let Route { target, sorter } = self.courier.settle()?;
        let planned = &mut self.tables[table];
        let state = self.states.get_mut(&planned.key).expect("a planned table has a state");
        let inspection = target.inspect(&state.shape)?;
        if state.owed.is_none() && target.needs_refill(&state.shape)? {
            state.owe(Sweep::Nothing);
        }
        // A dead letter is stored as values, and must be replaced even by a row that comes and goes.
        let encoding = if sorter.is_some() { Encoding::Values } else { inspection.encoding };
        let may_be_ahead = self.habits.may_be_ahead || sorter.is_some() || self.feed.reads_ahead(&self.db);
        planned.extraction.habits = Habits { may_be_ahead, ..self.habits };
        planned.extraction.prepare(encoding, self.job.mask_key.as_ref())?;
        if !inspection.has_table && state.live != Live::Absent {
            (state.live, state.load, planned.live_horizon) = (Live::Absent, None, None);
        }
        let is_lost = |load: &mut Load| load.stage == Stage::CopyingInSecret { reached: None };
        state.load.take_if(|load| !inspection.has_load || is_lost(load));
        Ok(())
    }

    /// A table that joins later must not take the place of one that is there.
    fn require_own_name(&self, shape: &Shape) -> Result<()> {
        let mut others = self.tables.iter().map(|planned| &planned.extraction.shape);
        let clash = others.find(|other| self.job.target.confuses(&other.name, &shape.name));
        clash.map_or(Ok(()), |other| Err(name_clash(&other.source, &shape.source)))
    }

    /// Finds the debts that follow from a new definition or new columns.
    fn note_changes(
        &mut self,
        state: &mut TableState,
        extraction: &Extraction,
        seen: Seen,
        on_gap: OnGap,
    ) -> Result<()> {
        let (old, shape) = (std::mem::replace(&mut state.seen, seen.clone()), &extraction.shape);
        if old.known_since != seen.known_since {
            state.renumber(shape);
            state.owe(Sweep::OwnRows);
        }
        if seen.reload.is_some() && seen.reload != old.reload {
            state.owe(Sweep::Everything);
        } else if old.key_fingerprint.zip(seen.key_fingerprint).is_some_and(|(old, new)| old != new) {
            return Err(Error::invalid(format!("{} was hashed with another key", shape.source)).fix(
                format!("set the old key again, or hash anew with `rowtide sync reload {}`", self.job.name),
            ));
        }
        if old.lineage != seen.lineage && state.live != Live::Absent {
            self.fall_behind(state, "another table or feed has taken its place", on_gap)?;
        }
        if old.lineage == seen.lineage
            && (old.began_with_rows, seen.began_with_rows) == (Some(true), Some(false))
        {
            self.fall_behind(state, "it has been truncated", on_gap)?;
        }
        let is_rewritten = old.rewrite_marks.iter().zip(&seen.rewrite_marks).all(|(old, new)| old != new);
        if old.recipe != seen.recipe || is_rewritten || old.lineage != seen.lineage {
            state.owe(Sweep::OwnRows);
        }
        // The feed tells of a column's values only if it saw the column being added.
        let is_unfilled = |id: u32| {
            old.column_ids.contains(&id) || old.source_id != seen.source_id || extraction.may_hide_values(id)
        };
        if shape.data().any(|field| state.shape.field(field.id).is_none() && is_unfilled(field.id)) {
            state.owe(Sweep::Nothing);
        }
        if state.shape != *shape {
            state.load = None;
        }
        Ok(())
    }

    /// Finds the debts that follow from the feed. Returns why the table has no feed, if it has none.
    fn look_ahead(
        &mut self,
        state: &mut TableState,
        planned: &mut Planned,
        head: Position,
        on_gap: OnGap,
    ) -> Result<Option<String>> {
        let source = &planned.extraction.source;
        if let Some(load) = &state.load {
            // A history's load keeps each change as it was, and is refilled afterwards.
            let filled = if state.shape.form == Form::Events { head.max(load.start) } else { load.start };
            match self.feed.outlook(&mut self.db, source, load.position, filled)? {
                Outlook::Clear { horizon } => planned.load_horizon = horizon,
                Outlook::Refill(sweep) => state.owe(sweep),
                Outlook::Gap(_) | Outlook::Missing(_) => state.load = None,
            }
        }
        let follows = self.position.filter(|_| state.live == Live::Following);
        let from = follows.unwrap_or(head);
        match self.feed.outlook(&mut self.db, source, from, state.filled.unwrap_or(from))? {
            Outlook::Missing(cause) => return Ok(Some(cause)),
            _ if follows.is_none() => {}
            Outlook::Clear { horizon } => planned.live_horizon = horizon,
            Outlook::Refill(sweep) => state.owe(sweep),
            Outlook::Gap(cause) => self.fall_behind(state, &cause, on_gap)?,
        }
        if matches!(state.live, Live::Stalled(_)) && state.owed.is_none() {
            self.fall_behind(state, "it was not synced for a while", on_gap)?;
        }
        Ok(None)
    }

    fn fall_behind(&mut self, state: &mut TableState, cause: &str, on_gap: OnGap) -> Result<()> {
        let table = &state.shape.source;
        if on_gap == OnGap::Stop && state.owed != Some(Sweep::Everything) {
            return Err(Error::new(ErrorKind::Gap, format!("{table} has a gap: {cause}")).fix(format!(
                "run `rowtide sync reload {} {table}`, and then the sync again",
                self.job.name
            )));
        }
        tracing::warn!("{table} has a gap, and will be reloaded: {cause}");
        state.stall(self.position);
        state.owe(Sweep::OwnRows);
        Ok(())
    }
}
