//! Comparing source and target while writes go on.
//!
//! Both sides are read range by range, at different moments, so a row that is being written may differ
//! for no fault. The feed knows exactly which rows changed since the target's position at the start.
//! A running sync writes those anyway; any other that differs is wrong.

use std::time::Duration;

use rowtide_db::state::Lease;
use rowtide_db::{Connection, Engine, Error, ErrorKind, Result, Stop, Value};
use rowtide_model::TableName;
use rowtide_sqlserver::Url;

use crate::definition::{Definition, FeedKind, KnownTable, Mode};
use crate::extract::{Chunker, Extraction};
use crate::feed::{Position, Source};
use crate::mask::MaskKey;
use crate::registry::{self, Stored};
use crate::run::{self, Job, Until, lease_name, state};
use crate::target::readback::{Flaw, Readback};
use crate::target::{Address, Nature, checkpoints};
use crate::upstream::{Naming, Upstream, with_upstream};

/// What to compare. A table that a sync fills in this target is compared as that sync would write it.
#[derive(Clone)]
pub struct Verification {
    /// The SQL Server to read, in place of the database that keeps the syncs.
    pub from: Option<Url>,
    /// Tables and patterns. With none, all that the syncs have.
    pub tables: Vec<String>,
    pub exclude: Vec<String>,
    pub target: Address,
    /// Only this sync's tables.
    pub sync: Option<String>,
    pub mask_key: Option<MaskKey>,
}

#[derive(Clone, Debug)]
pub struct Difference {
    pub table: TableName,
    /// As the target names and holds it.
    pub key: Vec<(String, Value)>,
    pub flaw: Flaw,
}

#[derive(Clone, Debug)]
pub struct Verdict {
    pub table: TableName,
    pub sync: Option<String>,
    pub rows: u64,
    pub differing: u64,
    /// Rows that differed, but were being written meanwhile.
    pub in_flight: u64,
}

/// Hands each differing row to `visit`.
pub fn verify(
    db: &mut Connection,
    verification: &Verification,
    stop: &Stop,
    mut visit: impl FnMut(Difference) -> Result<()>,
) -> Result<Vec<Verdict>> {
    with_upstream!(db, &verification.from, &verification.target, |db| verify_all(
        db,
        verification,
        stop,
        &mut visit
    ))
}

fn verify_all(
    db: &mut impl Upstream,
    verification: &Verification,
    stop: &Stop,
    visit: &mut dyn FnMut(Difference) -> Result<()>,
) -> Result<Vec<Verdict>> {
    let mut verifier = Verifier { verification, target: verification.target.readback()?, stop, visit };
    let mut syncs = registry::all(db.home())?;
    syncs.retain(|sync| match &verification.sync {
        Some(name) => sync.name.eq_ignore_ascii_case(name),
        None => sync.goes_to(&verification.target) && sync.reads(verification.from.as_ref()),
    });
    let (tables, mut verdicts) = (choose_tables(db, verification, &syncs)?, Vec::new());
    for sync in &syncs {
        let own: Vec<_> =
            tables.iter().filter(|table| sync.definition.tables.contains_key(&table.to_string())).collect();
        if !own.is_empty() {
            verdicts.extend(verifier.synced(db, sync, &own)?);
        }
    }
    for table in &tables {
        if verdicts.iter().all(|verdict: &Verdict| verdict.table != *table) {
            verdicts.push(verifier.unsynced(db, table)?);
        }
    }
    Ok(verdicts)
}

/// Reloads each table that differs through its sync, which rewrites only the rows that are wrong.
pub fn repair(
    db: &mut Connection,
    verification: &Verification,
    verdicts: &[Verdict],
    stop: &Stop,
) -> Result<()> {
    let mut syncs = std::collections::BTreeMap::<_, Vec<_>>::new();
    for verdict in verdicts.iter().filter(|verdict| verdict.differing > 0) {
        let sync = verdict.sync.as_ref().ok_or_else(|| {
            Error::invalid(format!("no sync fills {} in this target, so none can repair it", verdict.table))
                .fix("run `rowtide sync TABLE --to URL --reload`")
        })?;
        let engine = if verification.from.is_some() { Engine::Postgres } else { db.engine() };
        syncs.entry(sync).or_default().push(engine.table(&verdict.table));
    }
    for (sync, tables) in syncs {
        registry::reload(db, sync, &tables)?;
        let job = Job {
            mask_key: verification.mask_key.clone(),
            server: verification.from.clone(),
            ..Job::stored(db, sync, Some(verification.target.clone()))?
        };
        run::run(&job, Until::CaughtUp, stop)?;
    }
    Ok(())
}

fn choose_tables<U: Upstream>(
    db: &mut U,
    verification: &Verification,
    syncs: &[Stored],
) -> Result<Vec<TableName>> {
    let synced: Vec<_> =
        syncs.iter().flat_map(|sync| sync.definition.tables.values()).map(|it| it.name.clone()).collect();
    let mut tables = if verification.tables.is_empty() { synced.clone() } else { Vec::new() };
    for text in &verification.tables {
        let selection = Naming::of::<U>().selection(db.home(), text, &verification.exclude)?;
        if !selection.pattern.has_wildcards() {
            tables.push(db.find(text)?);
            continue;
        }
        let matches = db.list()?.into_iter().filter(|(name, kind)| selection.takes(name, *kind));
        tables.extend(matches.map(|(name, _)| name).filter(|name| syncs.is_empty() || synced.contains(name)));
    }
    tables.sort();
    tables.dedup();
    if tables.is_empty() {
        return Err(Error::invalid("there is no table to verify").fix("name some, and check --to"));
    }
    Ok(tables)
}

struct Verifier<'a> {
    verification: &'a Verification,
    target: Box<dyn Readback>,
    stop: &'a Stop,
    visit: &'a mut dyn FnMut(Difference) -> Result<()>,
}

impl Verifier<'_> {
    fn synced<U: Upstream>(
        &mut self,
        db: &mut U,
        sync: &Stored,
        tables: &[&TableName],
    ) -> Result<Vec<Verdict>> {
        let is_running = self.await_sync(db, sync)?;
        let (source_id, checkpoint) = self.target.peek(&sync.name)?.unwrap_or_default();
        if !source_id.is_empty() && source_id != db.id()? {
            return Err(checkpoints::other_source(&sync.name));
        }
        let (states, mut definition) =
            (state::read(&checkpoint)?, registry::get(db.home(), &sync.name)?.definition);
        let held =
            |name: &TableName| Some((states.get(&name.to_string())?.seen.source_id, checkpoint.position?));
        let sources = U::feed(definition.feed).sources(db, &|name| tables.contains(&name), &held)?;
        definition.follow(&sources);
        let since = checkpoint.position.filter(|_| is_running);
        let mut compare = |source| {
            Ok(Verdict { sync: Some(sync.name.clone()), ..self.compare(db, &definition, source, since)? })
        };
        sources.into_iter().map(&mut compare).collect()
    }

    /// Lets a running sync catch up, so that few rows are in flight. Returns whether one is running.
    fn await_sync(&self, db: &mut impl Upstream, sync: &Stored) -> Result<bool> {
        let goal = run::present(db, sync.definition.feed, self.stop)?;
        while Lease::is_held(db.home(), &lease_name(&sync.name))? && !self.stop.is_requested() {
            let now = registry::get(db.home(), &sync.name)?;
            if now.progress.has_reached(goal, sync.revision) {
                return Ok(true);
            }
            self.stop.sleep(Duration::from_millis(50));
        }
        Ok(false)
    }

    fn unsynced(&mut self, db: &mut impl Upstream, name: &TableName) -> Result<Verdict> {
        let source = db
            .unfed(name, FeedKind::Tracking)?
            .ok_or_else(|| Error::invalid(format!("there is no table {name}")))?;
        let mut definition = Definition::new("", Mode::Mirror, FeedKind::Tracking);
        definition.tables.insert(name.to_string(), KnownTable::new(&source));
        self.compare(db, &definition, source, None)
    }

    fn compare<U: Upstream>(
        &mut self,
        db: &mut U,
        definition: &Definition,
        source: Source,
        since: Option<Position>,
    ) -> Result<Verdict> {
        let mut extraction = Extraction::new(db, definition, source, Nature::Tables)?;
        let shape = extraction.shape.clone();
        let mut comparison = self.target.compare(&shape)?;
        extraction.prepare(comparison.encoding(), self.verification.mask_key.as_ref())?;
        let mut verdict =
            Verdict { table: shape.source.clone(), sync: None, rows: 0, differing: 0, in_flight: 0 };
        let (mut chunker, mut after) = (Chunker::default(), None);
        loop {
            if self.stop.is_requested() {
                return Err(Error::new(ErrorKind::Interrupted, "the comparison was interrupted"));
            }
            let (rows, last) = chunker.next(db, &extraction, after.as_ref(), &[])?;
            verdict.rows += rows.len() as u64;
            comparison.add(&rows)?;
            let Some(last) = last else { break };
            after = Some(last);
        }
        comparison.end_ranges()?;
        if let Some(since) = since {
            let mut feed = U::feed(definition.feed);
            feed.present(db, self.stop)?;
            let keys = db.snapshot(|db| {
                let head = feed.pin(db, &[&extraction.source])?;
                extraction.changed_keys(db, &*feed, since, head)
            })?;
            verdict.in_flight = comparison.excuse(&keys)?;
        }
        comparison.flaws(&mut |key, flaw| {
            verdict.differing += 1;
            let key = shape.key_fields().map(|field| field.name.clone()).zip(key).collect();
            (self.visit)(Difference { table: shape.source.clone(), key, flaw })
        })?;
        Ok(verdict)
    }
}
