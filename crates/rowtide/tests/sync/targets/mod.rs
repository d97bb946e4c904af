//! What every target must do. A target brings a [`Destination`], and runs [`suite!`] on it.

pub mod cases;
mod databases;
#[cfg(feature = "delta")]
mod delta;
mod gate;
mod json_lines;
#[cfg(feature = "kafka")]
mod kafka;
mod meilisearch;
mod queue;
mod services;
mod sql_server;
mod webhook;

use std::collections::BTreeMap;
use std::process::Command;

use rowtide_testkit::Database;
use serde_json::Value;

/// A row or an event, by its columns' names.
pub type Row = serde_json::Map<String, Value>;

/// A target that one test has to itself.
pub trait Destination: Sized {
    /// Whether it holds tables, so that a renamed column is renamed in its old rows too.
    const HOLDS_TABLES: bool = false;

    fn start(source: &Database) -> Self;

    /// `--to` and whatever else `rowtide sync` needs.
    fn arguments(&self) -> Vec<String>;

    /// Adds environment variables.
    fn configure(&self, _sync: &mut Command) {}

    /// Whether it can be fed from Change Tracking. If not, the tests of that feed use capture.
    fn takes_tracking(&self) -> bool {
        true
    }

    /// The rows that a reader would take for the table's present ones, in any order, or none if the
    /// table is not there. Each has an integer `id`. `printed` is what all runs have printed.
    fn rows(&self, table: &str, printed: &str) -> Vec<Row>;
}

/// The rows that are left after these events, which have the columns of JSON lines.
pub fn fold_events(events: impl IntoIterator<Item = Row>) -> Vec<Row> {
    let mut rows = BTreeMap::new();
    for event in events {
        let id = event.get("id").and_then(Value::as_i64);
        match event["__$operation"].as_i64().unwrap() {
            0 => rows.clear(),
            1 | 3 => _ = rows.remove(&id),
            _ => _ = rows.insert(id, event),
        }
    }
    rows.into_values().collect()
}

/// Makes each test of the suite for a [`Destination`].
macro_rules! suite {
    ($destination:ty) => {
        crate::targets::suite!($destination:
            follows_capture,
            follows_tracking,
            follows_postgres,
            keeps_values_exact,
            takes_a_new_table_and_a_new_column,
            reloads_after_a_gap,
            survives_being_killed,
            shuts_out_a_stale_twin,
        );
    };
    ($destination:ty: $($test:ident,)*) => {$(
        #[test]
        fn $test() {
            crate::targets::cases::$test::<$destination>();
        }
    )*};
}
pub(crate) use suite;
