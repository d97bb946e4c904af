//! One index, and the record of whose it is.

use rowtide_db::{Error, Result};
use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use super::client::Client;
use super::documents::LOAD;
use crate::json;
use crate::target::{Claimant, Sweep};

/// The index with a [`Record`] for each index that a sync feeds.
const RECORDS: &str = "rowtide";
const PAGE: usize = 10_000;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Index {
    pub uid: String,
    pub primary_key: Option<String>,
    /// Tells it from an earlier one of its name.
    pub created_at: String,
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Record {
    pub index: String,
    pub index_created_at: String,
    pub sync: String,
    pub source_id: String,
    /// The last load that has begun.
    pub load: i64,
    /// A digest of the fields that the last whole load wrote.
    pub layout: String,
}

#[derive(Deserialize)]
struct Page<T> {
    results: Vec<T>,
}

impl Index {
    pub fn find(client: &Client, uid: &str) -> Result<Option<Index>> {
        if uid == RECORDS {
            return Err(Error::invalid(format!("the index {RECORDS} is rowtide's own"))
                .fix("give the table another name with --rename"));
        }
        client.get(&format!("/indexes/{uid}"))
    }

    pub fn create(client: &Client, uid: &str) -> Result<Index> {
        match client.write("/indexes", json!({ "uid": uid }).to_string().as_bytes())? {
            // The task of a process that was killed may have been waiting.
            Err(failure) if failure.code == "index_already_exists" => {}
            outcome => outcome?,
        }
        Index::find(client, uid)?.ok_or_else(|| Error::failed(format!("the new index {uid} has vanished")))
    }

    /// `None` if no sync has loaded it.
    pub fn record(&self, client: &Client) -> Result<Option<Record>> {
        let record: Option<Record> = client.get(&format!("/indexes/{RECORDS}/documents/{}", self.uid))?;
        Ok(record.filter(|record| record.index_created_at == self.created_at))
    }

    pub fn is_empty(&self, client: &Client) -> Result<bool> {
        let page: Option<Page<IgnoredAny>> =
            client.get(&format!("/indexes/{}/documents?limit=1&fields={LOAD}", self.uid))?;
        Ok(page.is_none_or(|page| page.results.is_empty()))
    }
}

impl Record {
    pub fn is_of(&self, claimant: &Claimant) -> bool {
        self.sync == claimant.sync && self.source_id == claimant.source_id
    }

    pub fn save(&self, client: &Client) -> Result<()> {
        let path = format!("/indexes/{RECORDS}/documents?primaryKey=index");
        Ok(client.write(&path, json::write(&[self]).as_bytes())??)
    }

    pub fn delete_documents(&self, client: &Client, ids: &[impl Serialize]) -> Result<()> {
        if ids.is_empty() {
            return Ok(());
        }
        let path = format!("/indexes/{}/documents/delete-batch", self.index);
        Ok(client.write(&path, json::write(&ids).as_bytes())??)
    }

    /// Deletes the documents that the load has not written, as far as it may.
    pub fn sweep(&self, client: &Client, primary_key: &str, sweep: Sweep) -> Result<()> {
        let field = percent_encoding::utf8_percent_encode(primary_key, percent_encoding::NON_ALPHANUMERIC);
        let is_stale = |document: &&Map<String, Value>| match document.get(LOAD) {
            Some(load) => load.as_i64() != Some(self.load),
            None => sweep == Sweep::Everything,
        };
        let mut kept = 0;
        loop {
            let path =
                format!("/indexes/{}/documents?fields={field},{LOAD}&offset={kept}&limit={PAGE}", self.index);
            let page = client.get::<Page<_>>(&path)?.map(|page| page.results).unwrap_or_default();
            let stale: Vec<_> =
                page.iter().filter(is_stale).map(|document| document.get(primary_key)).collect();
            self.delete_documents(client, &stale)?;
            kept += page.len() - stale.len();
            if page.len() < PAGE {
                return Ok(());
            }
        }
    }
}
