//! One table's `_delta_log`, as <https://github.com/delta-io/delta/blob/master/PROTOCOL.md> has it.

use std::collections::{BTreeMap, HashSet};

use jiff::{SignedDuration, Timestamp};
use rowtide_db::{Error, Result};
use serde_json::{Value as Json, json};

use super::checkpoint;
use super::definition::Definition;
use super::store::Store;

/// Unless the table's `delta.checkpointInterval` says otherwise.
const COMMITS_BETWEEN_CHECKPOINTS: u64 = 100;
/// How long Delta remembers a removed file by default.
const TOMBSTONE_LIFE: SignedDuration = SignedDuration::from_hours(7 * 24);

/// What the log says, apart from its files, which only a checkpoint needs.
#[derive(Default)]
pub(super) struct Log {
    folder: String,
    /// `None` if there is no table.
    pub version: Option<u64>,
    pub definition: Definition,
    /// The last `txn` of each application.
    transactions: BTreeMap<String, Json>,
    /// The last one's version and parts.
    checkpoint: Option<(u64, Vec<String>)>,
}

impl Log {
    pub fn new(table_folder: &str) -> Log {
        Log { folder: format!("{table_folder}/_delta_log"), ..Log::default() }
    }

    /// The last version that this application has committed.
    pub fn transaction(&self, application: &str) -> Option<i64> {
        self.transactions.get(application)?["version"].as_i64()
    }

    /// Reads what others have committed.
    pub fn refresh(&mut self, store: &Store) -> Result<()> {
        if let Some(version) = self.version {
            let names = self.list(store, version)?;
            if names.contains(&commit_name(version)) {
                return self.catch_up(store, &names);
            }
        }
        // The table is new to us, or what we knew has been cleaned up or deleted.
        *self = Log { folder: std::mem::take(&mut self.folder), ..Log::default() };
        let hint = store.read(&self.path("_last_checkpoint"))?.unwrap_or_default();
        let hint = serde_json::from_slice::<Json>(&hint).unwrap_or_default()["version"].as_u64();
        let mut names = self.list(store, hint.unwrap_or(0))?;
        if hint.is_some() && self.checkpoint.is_none() {
            names = self.list(store, 0)?;
        }
        if let Some((version, parts)) = self.checkpoint.clone() {
            for part in parts {
                let content = store.read_listed(&self.path(&part))?;
                checkpoint::read(content, &["protocol", "metaData", "txn"], |action| {
                    self.apply(&action);
                    Ok(())
                })?;
            }
            self.version = Some(version);
        }
        self.catch_up(store, &names)
    }

    /// Returns false if another writer has taken the next version.
    pub fn commit(&mut self, store: &Store, actions: &[Json]) -> Result<bool> {
        let (version, lines) = (self.next_version(), actions.iter().map(|action| format!("{action}\n")));
        let is_ours = store.create(&self.path(&commit_name(version)), lines.collect::<String>().into())?;
        if is_ours {
            actions.iter().for_each(|action| self.apply(action));
            self.version = Some(version);
        }
        Ok(is_ours)
    }

    pub fn checkpoint_if_due(&mut self, store: &Store) -> Result<()> {
        let interval =
            self.definition.property("delta.checkpointInterval").and_then(|text| text.parse().ok());
        let (version, last) = (self.version.unwrap_or(0), self.checkpoint.as_ref().map_or(0, |last| last.0));
        if version < last + interval.unwrap_or(COMMITS_BETWEEN_CHECKPOINTS).max(1) {
            return Ok(());
        }
        let mut writer = checkpoint::Writer::new()?;
        let transactions = self.transactions.values().map(|txn| json!({ "txn": txn }));
        self.definition
            .actions()
            .into_iter()
            .chain(transactions)
            .try_for_each(|action| writer.push(&action))?;
        self.for_each_file(store, |action| writer.push(&action))?;
        let (name, hint) = (
            format!("{version:020}.checkpoint.parquet"),
            json!({ "version": version, "size": writer.actions }),
        );
        if store.create(&self.path(&name), writer.finish()?)? {
            store.write(&self.path("_last_checkpoint"), hint.to_string().into())?;
        }
        self.checkpoint = Some((version, vec![name]));
        Ok(())
    }

    /// Visits each file's last `add` or `remove`, newest first, so only recent paths are held in memory.
    fn for_each_file(&self, store: &Store, mut visit: impl FnMut(Json) -> Result<()>) -> Result<()> {
        let keeps_all = self.definition.property("delta.deletedFileRetentionDuration").is_some();
        let expired = (Timestamp::now() - TOMBSTONE_LIFE).as_millisecond();
        let mut visit = |mut action: Json, kind: &str| {
            action[kind]["dataChange"] = false.into();
            let has_expired = action[kind]["deletionTimestamp"].as_i64().is_some_and(|time| time < expired);
            if has_expired && !keeps_all { Ok(()) } else { visit(action) }
        };
        let (first, parts) =
            self.checkpoint.clone().map_or((0, Vec::new()), |(last, parts)| (last + 1, parts));
        let mut seen = HashSet::new();
        for version in (first..self.next_version()).rev() {
            for action in self.read_commit(store, version)?.into_iter().rev() {
                if let Some((kind, _)) = file_of(&action).filter(|(_, path)| seen.insert(path.clone())) {
                    visit(action, kind)?;
                }
            }
        }
        parts.iter().try_for_each(|part| {
            checkpoint::read(store.read_listed(&self.path(part))?, &["add", "remove"], |action| {
                let file = file_of(&action).filter(|(_, path)| !seen.contains(path));
                file.map_or(Ok(()), |(kind, _)| visit(action, kind))
            })
        })
    }

    /// The names from this version on. Notes the last checkpoint among them that has all its parts.
    fn list(&mut self, store: &Store, from: u64) -> Result<Vec<String>> {
        let names = store.list(&self.folder, &format!("{from:020}"))?;
        let mut parts = BTreeMap::<_, Vec<_>>::new();
        for name in &names {
            let (version, count) = match name.split('.').collect::<Vec<_>>()[..] {
                [version, "checkpoint", "parquet"] => (version, "1"),
                [version, "checkpoint", _, count, "parquet"] => (version, count),
                _ => continue,
            };
            if let (Ok(version), Ok(count)) = (version.parse::<u64>(), count.parse::<usize>()) {
                parts.entry((version, count)).or_default().push(name.clone());
            }
        }
        let whole = parts.into_iter().rfind(|((_, count), names)| names.len() == *count);
        self.checkpoint = whole.map(|((version, _), names)| (version, names)).max(self.checkpoint.take());
        Ok(names)
    }

    fn catch_up(&mut self, store: &Store, names: &[String]) -> Result<()> {
        let last = names.iter().filter_map(|name| name.strip_suffix(".json")?.parse::<u64>().ok()).max();
        if self.version.is_none() && last.is_some() && !names.contains(&commit_name(0)) {
            return Err(
                self.unreadable("it has neither its first commit nor a checkpoint that rowtide reads")
            );
        }
        while Some(self.next_version()) <= last {
            let version = self.next_version();
            self.read_commit(store, version)?.iter().for_each(|action| self.apply(action));
            self.version = Some(version);
        }
        Ok(())
    }

    fn read_commit(&self, store: &Store, version: u64) -> Result<Vec<Json>> {
        let content = store.read_listed(&self.path(&commit_name(version)))?;
        let actions = serde_json::Deserializer::from_slice(&content).into_iter().collect::<Result<_, _>>();
        actions.map_err(|error| self.unreadable(&format!("commit {version}: {error}")))
    }

    fn apply(&mut self, action: &Json) {
        self.definition.apply(action);
        if let Some(application) = action["txn"]["appId"].as_str() {
            self.transactions.insert(application.into(), action["txn"].clone());
        }
    }

    fn next_version(&self) -> u64 {
        self.version.map_or(0, |version| version + 1)
    }

    fn path(&self, name: &str) -> String {
        format!("{}/{name}", self.folder)
    }

    fn unreadable(&self, cause: &str) -> Error {
        Error::failed(format!("cannot read {}: {cause}", self.folder))
    }
}

fn commit_name(version: u64) -> String {
    format!("{version:020}.json")
}

/// The action's kind and path, if it adds or removes a file.
fn file_of(action: &Json) -> Option<(&'static str, String)> {
    ["add", "remove"].into_iter().find_map(|kind| Some((kind, action[kind]["path"].as_str()?.to_owned())))
}
