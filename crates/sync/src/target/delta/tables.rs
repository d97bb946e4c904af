//! The tables under one root, and the way of a journal entry into their logs.

use std::collections::HashMap;

use jiff::Timestamp;
use rowtide_db::state::consumers::Position;
use rowtide_db::{Error, ErrorKind, Result};
use serde_json::json;

use super::journal::{Entry, Pending};
use super::log::Log;
use super::store::Store;

/// Each lost race means that another writer has got on.
const RACES: usize = 100;

pub(super) struct Tables {
    pub store: Store,
    /// The `appId` of our transactions.
    application: String,
    logs: HashMap<String, Log>,
}

/// A table as its log has it now.
pub(super) struct Found {
    /// The last one of ours.
    pub batch: Option<i64>,
    /// Each one's name and type.
    pub columns: Vec<(String, String)>,
}

impl Tables {
    pub fn new(store: Store, sync: &str) -> Tables {
        Tables { store, application: format!("rowtide-{sync}"), logs: HashMap::new() }
    }

    /// Refuses a table that we cannot write, or that the journal, with its batch `known`, has not led to.
    pub fn find(&mut self, folder: &str, known: Option<i64>) -> Result<Found> {
        let log = refreshed(&mut self.logs, &self.store, folder)?;
        let batch = log.transaction(&self.application);
        if log.version.is_some() && (batch.is_none() || batch > known) {
            // A twin that has taken over would explain it, and the next claim finds out.
            let kind = if known.is_some() && batch.is_some() { ErrorKind::Busy } else { ErrorKind::Invalid };
            return Err(Error::new(
                kind,
                format!("the Delta table {folder} has commits that this sync did not make"),
            )
            .fix("delete that table, or choose another folder, --schema or --rename"));
        }
        Ok(Found { batch, columns: log.definition.columns() })
    }

    /// Commits what the entry has for each table, unless that has been done. After a crash, files may
    /// have been vacuumed meanwhile. Their table then stays behind the journal, and so gets a new load.
    pub fn publish(&mut self, entry: &mut Entry, is_recovery: bool) -> Result<()> {
        for (folder, table) in &mut entry.tables {
            let Some(pending) = table.pending.take() else { continue };
            if !is_recovery || self.has_files(folder, &pending)? {
                self.commit(folder, table.batch, &pending, entry.position)?;
            }
        }
        Ok(())
    }

    fn has_files(&self, folder: &str, pending: &Pending) -> Result<bool> {
        let mut names = pending.files.iter().filter_map(|file| file["path"].as_str());
        names.try_fold(true, |has_all, name| Ok(has_all && self.store.has(&format!("{folder}/{name}"))?))
    }

    /// We only append, so a commit that loses a race is as valid at the next version.
    fn commit(
        &mut self,
        folder: &str,
        batch: i64,
        pending: &Pending,
        position: Option<Position>,
    ) -> Result<()> {
        for _ in 0..RACES {
            let log = refreshed(&mut self.logs, &self.store, folder)?;
            if log.transaction(&self.application) != pending.previous {
                return Ok(());
            }
            let now = Timestamp::now().as_millisecond();
            let mut actions = vec![
                json!({ "commitInfo": {
                    "timestamp": now, "operation": "STREAMING UPDATE", "isBlindAppend": true,
                    "operationParameters": { "outputMode": "Append" }, "rowtidePosition": position,
                    "engineInfo": concat!("rowtide/", env!("CARGO_PKG_VERSION")),
                } }),
                json!({ "txn": { "appId": self.application, "version": batch, "lastUpdated": now } }),
            ];
            actions.extend(log.definition.extend(&pending.columns)?);
            actions.extend(pending.files.iter().map(|file| json!({ "add": file })));
            if log.commit(&self.store, &actions)? {
                return log.checkpoint_if_due(&self.store);
            }
        }
        Err(Error::new(
            ErrorKind::Busy,
            format!("other writers keep getting ahead in the Delta table {folder}"),
        ))
    }
}

fn refreshed<'a>(logs: &'a mut HashMap<String, Log>, store: &Store, folder: &str) -> Result<&'a mut Log> {
    let log = logs.entry(folder.into()).or_insert_with(|| Log::new(folder));
    log.refresh(store)?;
    match log.definition.obstacle() {
        None => Ok(log),
        Some(obstacle) => Err(Error::invalid(format!(
            "the Delta table {folder} has {obstacle}, which rowtide does not write"
        ))
        .fix("take that off the table, or sync to another folder")),
    }
}
