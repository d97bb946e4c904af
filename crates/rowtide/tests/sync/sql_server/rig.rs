//! A SQL Server, a target and a feed.

use std::ops::Deref;

use rowtide_testkit::{Database, Relay, SqlServer, TdsServer};

pub const TABLE: &str = "CREATE TABLE t (id int PRIMARY KEY, v nvarchar(50));";

pub struct Rig {
    pub server: SqlServer,
    /// Its source is what `rowtide` runs on: the server, or a relay to it.
    sync: crate::rig::Rig,
}

impl Deref for Rig {
    type Target = crate::rig::Rig;

    fn deref(&self) -> &crate::rig::Rig {
        &self.sync
    }
}

impl Rig {
    pub fn new(server: SqlServer, target: Database, feed: &'static str) -> Rig {
        Rig::through(&server.url(), server, target, feed)
    }

    pub fn through(url: &str, server: SqlServer, target: Database, feed: &'static str) -> Rig {
        Rig { sync: crate::rig::Rig::new(server.through(url), target, feed), server }
    }

    pub fn to_sqlite(feed: &'static str) -> Rig {
        Rig::new(SqlServer::start(), Database::sqlite(), feed)
    }

    /// Our endpoint behind a relay, with snapshot isolation off as in a new SQL Server database.
    pub fn relayed(feed: &'static str) -> (Rig, Relay) {
        let server = SqlServer::of(TdsServer::start(&Database::sqlite()));
        let relay = server.relay();
        forbid_snapshots(&relay);
        (Rig::through(&relay.url, server, Database::sqlite(), feed), relay)
    }

    /// Runs a sync to JSON lines once.
    pub fn events(&self, more: &[&str]) -> Vec<serde_json::Value> {
        let own = ["sync", "--name=out", "--to=-", "--state=state.db", "--once", "--enable", self.feed];
        self.source.rowtide(&[&own, more].concat()).json_lines()
    }

    #[track_caller]
    pub fn assert_equal(&self, table: &str) {
        self.assert_copied(table, |query| self.server.sql(query));
    }

    pub fn status(&self) -> serde_json::Value {
        let status = self.source.rowtide(&["status", "--format=json", "--state", self.target.url()]).ok();
        serde_json::from_str(&status).unwrap()
    }

    /// Waits for the capture job, and returns the maximum LSN.
    pub fn capture(&self) -> String {
        self.server.rowtide(&["changes", "--since=0s"]).ok();
        self.server.sql("SELECT sys.fn_cdc_get_max_lsn()")
    }
}

pub fn forbid_snapshots(relay: &Relay) {
    relay.replace("SELECT snapshot_isolation_state", "SELECT 0");
}

/// The statement that adds the rows `(1, 'v1')` and so on, up to 10,000.
pub fn fill(table: &str, rows: usize) -> String {
    format!(
        "WITH d (n) AS (SELECT n FROM (VALUES (0), (1), (2), (3), (4), (5), (6), (7), (8), (9)) digits (n)),
              i (n) AS (SELECT 1 + a.n + 10 * b.n + 100 * c.n + 1000 * e.n FROM d a, d b, d c, d e)
         INSERT INTO {table} (id, v) SELECT n, CONCAT('v', n) FROM i WHERE n <= {rows};"
    )
}
