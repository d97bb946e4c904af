//! `rowtide doctor`: what could stop changes from flowing, and the fix for each.

mod load;
mod postgres;

use std::time::Duration;

use rowtide_db::state::{installed_parts, may_administer, require_administrator};

use crate::health::{self, Finding, Level};
use crate::{Connection, Engine, ErrorKind, Location, Result, Status, capture};

/// How long a transaction may stay open, unless the caller says otherwise.
pub const LONG_TRANSACTION: Duration = Duration::from_secs(600);

/// One look at a database, and what it has found so far.
struct Visit {
    db: Connection,
    status: Status,
    findings: Vec<Finding>,
}

/// Runs every check, and changes nothing. A check that finds nothing wrong says so.
pub fn examine(location: &Location, long_transaction: Duration) -> Result<Vec<Finding>> {
    if let Some(pooler) = postgres::pooler(location)? {
        return Ok(vec![pooler]);
    }
    let mut db = location.connect()?;
    let status = match crate::status(&mut db) {
        Err(error) if error.kind() == ErrorKind::Denied => {
            return Ok(vec![Finding::of_error("rights", &error)]);
        }
        status => status?,
    };
    let mut visit = Visit { db, status, findings: Vec::new() };
    visit.check("flow", "nothing is stalled, stopped or failing", |visit| {
        Ok(health::findings(&visit.status))
    })?;
    visit.check("rights", "this role may run the jobs", rights)?;
    match visit.db.engine() {
        Engine::Postgres => postgres::examine(&mut visit, long_transaction)?,
        Engine::Sqlite => visit.check("settings", "the file is in WAL mode", journal_mode)?,
    }
    if visit.status.capture.is_some() {
        visit.check("triggers", "each captured table is set up as it was enabled", triggers)?;
        visit.check("job", "the capture job's settings leave room for the measured load", load::job)?;
    }
    if !visit.status.syncs.is_empty() {
        visit.check("retention", "each sync's lag is within the retention", |visit| {
            Ok(load::retention(&visit.status))
        })?;
    }
    Ok(visit.findings)
}

impl Visit {
    fn check(
        &mut self,
        topic: &str,
        if_sound: &str,
        look: impl FnOnce(&mut Visit) -> Result<Vec<Finding>>,
    ) -> Result<()> {
        let found = match look(self) {
            Ok(found) if found.is_empty() => vec![Finding::new(Level::Ok, topic, if_sound)],
            Ok(found) => found,
            Err(error) if error.kind() == ErrorKind::Denied => {
                let text = format!("it could not be checked: {}", error.cause());
                vec![
                    Finding::new(Level::Warning, topic, text)
                        .fix("run `rowtide doctor` as the role that runs the jobs"),
                ]
            }
            Err(error) => return Err(error),
        };
        self.findings.extend(found);
        Ok(())
    }

    /// What keeps capture from working is no problem for someone who only tracks.
    fn level_for_capture(&self) -> Level {
        let is_for_something_else = self.status.tracking.is_some() || self.status.queue.is_some();
        if self.status.capture.is_none() && is_for_something_else { Level::Warning } else { Level::Problem }
    }
}

fn rights(Visit { db, .. }: &mut Visit) -> Result<Vec<Finding>> {
    if db.engine() == Engine::Postgres && installed_parts(db)?.is_empty() {
        return postgres::right_to_install(db);
    }
    let refusal = if may_administer(db)? { None } else { require_administrator(db).err() };
    Ok(refusal.iter().map(|error| Finding::of_error("rights", error)).collect())
}

fn journal_mode(Visit { db, .. }: &mut Visit) -> Result<Vec<Finding>> {
    let mode: String = db.query_one("PRAGMA journal_mode", &[])?;
    let text = format!("the journal mode is {mode}, so the application's writes wait for every reader");
    let finding = Finding::new(Level::Warning, "settings", text).fix("PRAGMA journal_mode = WAL");
    Ok(Vec::from_iter((mode != "wal").then_some(finding)))
}

fn triggers(Visit { db, .. }: &mut Visit) -> Result<Vec<Finding>> {
    let fix = "run `rowtide capture --once`, which mends it and records a gap if changes were missed";
    Ok(capture::faults(db)?
        .iter()
        .map(|fault| Finding::new(Level::Problem, "triggers", fault).fix(fix))
        .collect())
}
