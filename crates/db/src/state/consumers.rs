//! How far each known consumer has read, so that cleanup can wait for it.

use jiff::Timestamp;
use rowtide_model::Lsn;

use super::{Readers, share_table};
use crate::{Connection, Result, params, record};

/// The last thing that a consumer has safely taken.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, serde::Serialize, serde::Deserialize)]
#[serde(untagged)]
pub enum Position {
    /// In a capture instance.
    Lsn(Lsn),
    /// In a tracked table.
    Version(i64),
}

impl std::fmt::Display for Position {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Position::Lsn(lsn) => lsn.fmt(f),
            Position::Version(version) => write!(f, "version {version}"),
        }
    }
}

record! {
    /// One consumer's place in one source. Either `lsn` or `version` is set.
    #[derive(Clone, Debug)]
    pub struct Consumer {
        pub name: String,
        /// The id of the capture instance or tracked table.
        pub source_id: i32,
        pub lsn: Option<Lsn>,
        pub version: Option<i64>,
        pub updated_at: Timestamp,
    }
}

pub(super) fn create(db: &mut Connection) -> Result<()> {
    db.batch(
        "CREATE TABLE rowtide.consumers (
             name text NOT NULL, source_id int NOT NULL, lsn bytea, version bigint,
             updated_at timestamptz NOT NULL, PRIMARY KEY (name, source_id))",
    )?;
    share_table(db, "rowtide.consumers", Readers::Monitors)
}

pub fn list(db: &mut Connection) -> Result<Vec<Consumer>> {
    db.query(
        "SELECT name, source_id, lsn, version, updated_at FROM rowtide.consumers ORDER BY name, source_id",
        &[],
    )
}

/// Records where a consumer stands in these sources.
pub fn record(db: &mut Connection, name: &str, source_ids: &[i32], position: Position) -> Result<()> {
    let (lsn, version) = match position {
        Position::Lsn(lsn) => (Some(lsn), None),
        Position::Version(version) => (None, Some(version)),
    };
    let upsert = db.engine().pick(
        "INSERT INTO rowtide.consumers SELECT $1, value::int, $3, $4, $5 FROM json_array_elements_text($2)
         ON CONFLICT (name, source_id) DO UPDATE SET lsn = $3, version = $4, updated_at = $5",
        "INSERT OR REPLACE INTO rowtide.consumers SELECT $1, value, $3, $4, $5 FROM json_each($2)",
    );
    let now = db.now()?;
    db.execute(upsert, params![name, format!("{source_ids:?}"), lsn, version, now]).map(drop)
}

/// Lets cleanup stop waiting for a consumer.
pub fn forget(db: &mut Connection, name: &str) -> Result<()> {
    db.execute("DELETE FROM rowtide.consumers WHERE name = $1", params![name]).map(drop)
}
