//! From tables and times, as people give them, to ranges of instances.

use std::time::Duration;

use jiff::Timestamp;
use rowtide_db::catalog::Pattern;
use rowtide_db::{Connection, Error, ErrorKind, Result, Stop, params};
use rowtide_model::Lsn;

use super::{Selection, TimeRelation, map_time_to_lsn, max_lsn, may_read};
use crate::storage::{instance, require_installed};
use crate::{Gap, Instance, SCANNED, gaps, instances};

/// One end of a [`Window`], inclusive.
#[derive(Clone, Copy, Debug)]
pub enum Edge {
    Lsn(Lsn),
    Time(Timestamp),
}

/// Which changes to read.
#[derive(Clone, Debug, Default)]
pub struct Window {
    /// Tables, patterns or instance names. With none, every table that the role may read.
    pub tables: Vec<String>,
    /// By default, as far back as each table's history is unbroken.
    pub start: Option<Edge>,
    /// By default, the maximum LSN.
    pub end: Option<Edge>,
    /// See [`Selection::key`].
    pub key: Option<Vec<String>>,
}

#[derive(Clone, Debug)]
pub struct Selected {
    /// One for each table. Of several instances the oldest is read, unless another is named.
    pub selections: Vec<Selection>,
    /// The tables that have nothing in the window, and so no range.
    pub idle: Vec<Instance>,
    pub to: Lsn,
    /// What was left out, and why.
    pub notices: Vec<String>,
}

/// Works out the ranges. Reading them is what checks them.
pub fn select(db: &mut Connection, window: &Window) -> Result<Selected> {
    select_among(db, window, |db| choose(db, &window.tables))
}

/// The same for the instance with this id, whatever tables the window names.
pub fn select_instance(db: &mut Connection, id: i32, window: &Window) -> Result<Selected> {
    select_among(db, window, |db| {
        Ok(crate::instance(db, id)?.into_iter().map(|found| (found, true)).collect())
    })
}

fn select_among(
    db: &mut Connection,
    window: &Window,
    choose: impl FnOnce(&mut Connection) -> Result<Vec<(Instance, bool)>>,
) -> Result<Selected> {
    require_installed(db)?;
    // Before the instances are loaded, so that they have every column that the range has.
    let to = match window.end {
        None => max_lsn(db)?,
        Some(Edge::Lsn(lsn)) => lsn,
        Some(Edge::Time(time)) => {
            map_time_to_lsn(db, TimeRelation::LargestLessThanOrEqual, time)?.unwrap_or(Lsn::ZERO)
        }
    };
    let (chosen, all_gaps) = (choose(db)?, gaps(db)?);
    let mut selected = Selected { selections: Vec::new(), idle: Vec::new(), to, notices: Vec::new() };
    for (instance, is_named) in chosen {
        let own_gaps: Vec<_> =
            all_gaps.iter().filter(|gap| gap.instance_id == instance.id && gap.after_lsn < to).collect();
        let from = match window.start {
            None => after_last_gap(&instance, &own_gaps, &mut selected.notices),
            Some(Edge::Lsn(lsn)) if is_named || !instance.has_whole_history() => Some(lsn),
            Some(Edge::Lsn(lsn)) => {
                let is_later = lsn < instance.start_lsn && instance.start_lsn <= to;
                let notice =
                    || format!("{} is captured only from {} on.", instance.source, instance.start_lsn);
                selected.notices.extend(is_later.then(notice));
                Some(lsn.max(instance.start_lsn))
            }
            Some(Edge::Time(time)) => first_since(db, &instance, time)?,
        };
        // A table that went long ago is not what a range over many tables is about.
        let is_gone = |from: &Lsn| {
            !is_named
                && own_gaps.iter().any(|gap| gap.until_lsn.is_none() && gap.after_lsn.increment() < *from)
        };
        let is_exact = |from: &Lsn| matches!((window.start, window.end), (Some(Edge::Lsn(lsn)), None | Some(Edge::Lsn(_))) if lsn == *from);
        if let Some(from) = from.filter(|from| !is_gone(from) && (*from <= to || is_exact(from))) {
            selected.selections.push(Selection { instance, from, to, key: window.key.clone() });
        } else {
            selected.idle.push(instance);
        }
    }
    Ok(selected)
}

/// Hands `read` the window's ranges, and then those of each later scan, until `stop`.
pub fn follow(
    db: &mut Connection,
    window: &Window,
    stop: &Stop,
    mut read: impl FnMut(&mut Connection, &Selected) -> Result<()>,
) -> Result<()> {
    let mut window = window.clone();
    while !stop.is_requested() {
        let selected = select(db, &window)?;
        read(db, &selected)?;
        window.start = Some(Edge::Lsn(selected.to.increment()));
        while max_lsn(db)? == selected.to && !stop.is_requested() {
            db.wait(SCANNED, Duration::from_millis(200))?;
        }
    }
    Ok(())
}

/// Each instance, and whether it was named by itself.
fn choose(db: &mut Connection, texts: &[String]) -> Result<Vec<(Instance, bool)>> {
    let (all, mut chosen) = (instances(db)?, Vec::new());
    if texts.is_empty() {
        chosen.extend(oldest_of_each_table(all.clone()).map(|instance| (instance, false)));
    }
    for text in texts {
        let is_named = !Pattern::parse(db, text)?.has_wildcards();
        let found = instance::select_some(db, &all, text)?;
        chosen.extend(oldest_of_each_table(found).map(|instance| (instance, is_named)));
    }
    chosen.sort_by_key(|(instance, is_named)| (instance.id, !is_named));
    chosen.dedup_by_key(|(instance, _)| instance.id);
    let mut readable = Vec::new();
    for (instance, is_named) in chosen {
        if is_named || may_read(db, &instance)? {
            readable.push((instance, is_named));
        }
    }
    Ok(readable)
}

fn oldest_of_each_table(instances: Vec<Instance>) -> impl Iterator<Item = Instance> {
    let mut seen = std::collections::HashSet::new();
    instances.into_iter().filter(move |instance| seen.insert(instance.source.clone()))
}

fn after_last_gap(instance: &Instance, own_gaps: &[&Gap], notices: &mut Vec<String>) -> Option<Lsn> {
    let Some(gap) = own_gaps.iter().max_by_key(|gap| gap.until_lsn.unwrap_or(Lsn::MAX)) else {
        return Some(instance.start_lsn);
    };
    let shown = if gap.until_lsn.is_some() {
        "Only later changes are shown"
    } else {
        "It is not captured at present"
    };
    notices.push(format!(
        "{} has a gap: {}. {shown}; for earlier ones, add --to {}.",
        instance.source, gap.cause, gap.after_lsn
    ));
    gap.until_lsn.map(|until| until.increment().max(instance.start_lsn))
}

fn first_since(db: &mut Connection, instance: &Instance, time: Timestamp) -> Result<Option<Lsn>> {
    // The mark need not be a transaction's LSN: a consumer may have held it back.
    let first_kept =
        "SELECT end_time FROM rowtide.transactions WHERE start_lsn >= $1 ORDER BY start_lsn LIMIT 1";
    let kept_since: Option<Timestamp> = db.query_opt(first_kept, params![instance.start_lsn])?;
    if let Some(kept) = kept_since.filter(|kept| time < *kept && !instance.has_whole_history()) {
        let cause = format!("the changes of {} before {kept} have been cleaned up", instance.source);
        return Err(
            Error::new(ErrorKind::OutOfRange, cause).fix("give a later time, or none for all that is kept")
        );
    }
    Ok(map_time_to_lsn(db, TimeRelation::SmallestGreaterThanOrEqual, time)?
        .map(|lsn| lsn.max(instance.start_lsn)))
}
