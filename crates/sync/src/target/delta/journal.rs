//! A sync's numbered entries beside its tables. Each is created only if absent, so one writer wins.

use std::collections::BTreeMap;

use rowtide_db::state::consumers::Position;
use rowtide_db::{Error, ErrorKind, Result};
use serde::{Deserialize, Serialize};
use serde_json::Value as Json;

use super::columns::Column;
use super::store::Store;
use crate::json;

/// Older ones are deleted once there are twice as many.
const KEPT_ENTRIES: usize = 10;

#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct Entry {
    pub source_id: String,
    pub position: Option<Position>,
    /// The checkpoint's `tables`.
    pub states: String,
    /// By their folders.
    pub tables: BTreeMap<String, Table>,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct Table {
    /// The number of the last entry that had something for it.
    pub batch: i64,
    /// What that was, until it is known to be in the table's log.
    pub pending: Option<Pending>,
    pub needs_refill: bool,
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Pending {
    /// The last batch that the table had before.
    pub previous: Option<i64>,
    pub columns: Vec<Column>,
    pub files: Vec<Json>,
}

pub(super) struct Journal {
    sync: String,
    /// Of the last entry.
    pub number: i64,
    pub entry: Entry,
}

impl Journal {
    pub fn new(sync: &str) -> Journal {
        Journal { sync: sync.into(), number: 0, entry: Entry::default() }
    }

    /// Reads the last entry.
    pub fn load(&mut self, store: &Store) -> Result<()> {
        let probe = "_rowtide/README.txt";
        let create =
            || store.create(probe, b"rowtide keeps its syncs' positions here. Do not delete them.\n".into());
        if create()? && create()? {
            store.delete(probe)?;
            return Err(Error::invalid(
                "the server ignores If-None-Match, so writers would undo each other's commits",
            )
            .fix("use a server that has conditional writes"));
        }
        if let Some(&number) = self.numbers(store)?.last() {
            let content = store.read_listed(&self.path(number))?;
            (self.number, self.entry) = (number, json::read(&String::from_utf8_lossy(&content))?);
        }
        Ok(())
    }

    /// Fails if another process has written since.
    pub fn append(&mut self, store: &Store, entry: Entry) -> Result<()> {
        let number = self.number + 1;
        let is_created = store.create(&self.path(number), json::write(&entry).into())?;
        // A stale twin may have been given a number whose entry was deleted long ago.
        let numbers = self.numbers(store)?;
        if !is_created || numbers.last() != Some(&number) {
            return Err(Error::new(
                ErrorKind::Busy,
                format!("another process has taken over the sync {}", self.sync),
            ));
        }
        (self.number, self.entry) = (number, entry);
        if numbers.len() < 2 * KEPT_ENTRIES {
            return Ok(());
        }
        numbers[..numbers.len() - KEPT_ENTRIES].iter().try_for_each(|&old| store.delete(&self.path(old)))
    }

    fn numbers(&self, store: &Store) -> Result<Vec<i64>> {
        let names = store.list(&format!("_rowtide/sync-{}", self.sync), "0")?;
        Ok(names.iter().filter_map(|name| name.strip_suffix(".json")?.parse().ok()).collect())
    }

    fn path(&self, number: i64) -> String {
        format!("_rowtide/sync-{}/{number:020}.json", self.sync)
    }
}
