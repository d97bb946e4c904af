//! Throwaway databases, written by their own clients and read through the real `rowtide` binary.
//!
//! Everything here panics on failure, and a missing program is a failure.

mod database;
mod pooler;
mod postgres;
mod process;
mod relay;
mod services;
mod sql_server;
mod tds;
mod tds_client;

use std::time::{Duration, Instant};

pub use database::{Client, Database};
pub use pooler::pgbouncer;
pub use postgres::Postgres;
pub use process::{Background, Outcome, rowtide, run, tool};
pub use relay::Relay;
pub use services::{Meilisearch, S3, Script, free_port};
pub use sql_server::{SqlServer, SqlSession};
pub use tds::{TdsServer, tds_tool};
pub use tds_client::TdsClient;

/// Polls until `condition` holds. The deadline is long, since it only ends a test that has failed.
#[track_caller]
pub fn wait_until(what: &str, mut condition: impl FnMut() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(90);
    let mut pause = Duration::from_millis(5);
    while !condition() {
        assert!(Instant::now() < deadline, "gave up waiting until {what}");
        std::thread::sleep(pause);
        pause = (pause * 2).min(Duration::from_millis(200));
    }
}

/// Turns functions that take a `&Database` into one test for each engine.
#[macro_export]
macro_rules! on_both_engines {
    ($($test:ident),* $(,)?) => {$(
        mod $test {
            #[test]
            fn postgres() {
                super::$test(&$crate::Database::postgres());
            }

            #[test]
            fn sqlite() {
                super::$test(&$crate::Database::sqlite());
            }
        }
    )*};
}
