//! Tables as people name them. A pattern is kept, and takes in tables that are made later.

use std::collections::HashSet;

use rowtide_db::catalog::{self, Pattern, Selection, Table, TableKind};
use rowtide_db::{Connection, Error, Result, params};
use rowtide_model::TableName;
use serde::{Deserialize, Serialize};

use crate::configure::{check_trackable, track_each, try_aside};
use crate::store::{FORMAT, exclusively};
use crate::{Settings, TrackedTable, find, settings, tables, track, turn_on, untrack};

#[derive(Serialize, Deserialize)]
struct Rule {
    selection: Selection,
    tracks_columns: Option<bool>,
}

/// What [`track_all`] did.
#[derive(Debug, Default)]
pub struct Tracked {
    pub tables: Vec<TrackedTable>,
    /// Tables that match a pattern but have no primary key. They are taken in once they get one.
    pub skipped: Vec<TableName>,
}

/// Tracks tables by name or pattern, all or none.
pub fn track_all(
    db: &mut Connection,
    texts: &[String],
    exclude: &[String],
    tracks_columns: Option<bool>,
) -> Result<Tracked> {
    db.transaction(|db| {
        if settings(db)?.is_none() {
            turn_on(db, &Settings::default())?;
        }
        let mut outcome = Tracked::default();
        let mut sources = Vec::new();
        for text in texts {
            let selection = Selection::parse(db, text, exclude)?;
            if !selection.pattern.has_wildcards() {
                sources.push(catalog::find(db, text)?);
                continue;
            }
            let matched = matching(db, &selection, &[])?;
            if matched.is_empty() {
                return Err(Error::invalid(format!("no table matches {text}"))
                    .fix("check the pattern and its schema"));
            }
            for source in matched {
                match check_trackable(&source) {
                    Ok(()) => sources.push(source),
                    Err(_) => outcome.skipped.push(source.name),
                }
            }
            exclusively(db, |db| save(db, &Rule { selection, tracks_columns }))?;
        }
        sources.sort_by(|a, b| a.name.cmp(&b.name));
        sources.dedup_by(|a, b| a.name == b.name);
        outcome.tables = track_each(db, &sources, tracks_columns)?;
        Ok(outcome)
    })
}

/// Ends the tracking of tables by name or pattern, forgets those patterns, and returns the tables
/// that were tracked.
pub fn untrack_all(db: &mut Connection, texts: &[String]) -> Result<Vec<TableName>> {
    let (mut patterns, mut ended) = (Vec::new(), Vec::new());
    for text in texts {
        let pattern = Pattern::parse(db, text)?;
        if pattern.has_wildcards() {
            ended.extend(tables(db)?.into_iter().filter(|table| pattern.matches(&table.name)));
            patterns.push(pattern);
        } else {
            let name = catalog::find(db, text)?.name;
            ended.extend(find(db, &name)?);
        }
    }
    if FORMAT.open(db)? {
        let forget = "DELETE FROM rowtide.tracking_patterns WHERE pattern = $1";
        for pattern in &patterns {
            exclusively(db, |db| db.execute(forget, params![json(pattern)]))?;
        }
    }
    ended.sort_by(|a, b| a.name.cmp(&b.name));
    ended.dedup_by_key(|table| table.id);
    // One at a time, since each keeps even its readers waiting until the commit.
    ended.into_iter().map(|table| untrack(db, &table).map(|()| table.name)).collect()
}

pub(crate) fn leave_out(db: &mut Connection, name: &TableName) -> Result<()> {
    for mut rule in load(db)?.into_iter().filter(|rule| rule.selection.takes(name, TableKind::Ordinary)) {
        rule.selection.leave_out(db.engine(), name);
        save(db, &rule)?;
    }
    Ok(())
}

pub(crate) fn take_in_new_tables(db: &mut Connection, tracked: &[TrackedTable]) -> Result<()> {
    for rule in load(db)? {
        for source in
            matching(db, &rule.selection, tracked)?.iter().filter(|source| check_trackable(source).is_ok())
        {
            try_aside(db, |db| {
                // It may have been untracked since the rule was read, or taken in by another rule.
                let is_wanted = load(db)?.iter().any(|rule| rule.selection.takes(&source.name, source.kind));
                if is_wanted && find(db, &source.name)?.is_none() {
                    track(db, source, rule.tracks_columns)
                        .map_err(|error| error.context(format!("cannot track {}", source.name)))?;
                    tracing::info!("{} matches {}, and is now tracked.", source.name, rule.selection.text);
                }
                Ok(())
            })?;
        }
    }
    Ok(())
}

fn matching(db: &mut Connection, selection: &Selection, except: &[TrackedTable]) -> Result<Vec<Table>> {
    let except: HashSet<_> = except.iter().map(|table| &table.name).collect();
    let mut matched = Vec::new();
    for (name, kind) in catalog::list(db)? {
        if selection.takes(&name, kind) && !except.contains(&name) {
            matched.extend(catalog::describe(db, &name)?);
        }
    }
    Ok(matched)
}

/// The kept patterns, as they were typed.
pub(crate) fn texts(db: &mut Connection) -> Result<Vec<String>> {
    Ok(load(db)?.into_iter().map(|rule| rule.selection.text).collect())
}

fn load(db: &mut Connection) -> Result<Vec<Rule>> {
    let stored: Vec<String> = db.query("SELECT rule FROM rowtide.tracking_patterns ORDER BY pattern", &[])?;
    let damaged = |error| Error::failed(format!("a pattern of tracked tables is damaged: {error}"));
    stored.iter().map(|rule| serde_json::from_str(rule).map_err(damaged)).collect()
}

fn save(db: &mut Connection, rule: &Rule) -> Result<()> {
    let upsert =
        "INSERT INTO rowtide.tracking_patterns VALUES ($1, $2) ON CONFLICT (pattern) DO UPDATE SET rule = $2";
    db.execute(upsert, params![json(&rule.selection.pattern), json(rule)]).map(drop)
}

fn json(value: &impl Serialize) -> String {
    serde_json::json!(value).to_string()
}
