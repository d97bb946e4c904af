//! A SQL Server, a target and a feed.

use rowtide_testkit::{Background, Database, Outcome, Relay, SqlServer, TdsServer, wait_until};

pub const TABLE: &str = "CREATE TABLE t (id int PRIMARY KEY, v nvarchar(50));";

pub struct Rig {
    pub server: SqlServer,
    /// What `rowtide` runs on: the server, or a relay to it.
    pub source: Database,
    pub target: Database,
    pub feed: &'static str,
}

impl Rig {
    pub fn new(server: SqlServer, target: Database, feed: &'static str) -> Rig {
        Rig { source: server.through(&server.url()), server, target, feed }
    }

    pub fn to_sqlite(feed: &'static str) -> Rig {
        Rig::new(SqlServer::start(), Database::sqlite(), feed)
    }

    /// Our endpoint behind a relay, with snapshot isolation off as in a new SQL Server database.
    pub fn relayed(feed: &'static str) -> (Rig, Relay) {
        let server = SqlServer::of(TdsServer::start(&Database::sqlite()));
        let relay = server.relay();
        forbid_snapshots(&relay);
        (Rig { source: server.through(&relay.url), server, target: Database::sqlite(), feed }, relay)
    }

    fn arguments<'a>(&'a self, more: &[&'a str]) -> Vec<&'a str> {
        [&["sync", "--name=s", "--to", self.target.url(), "--enable", self.feed], more].concat()
    }

    pub fn try_sync(&self, more: &[&str]) -> Outcome {
        let mut command = self.source.command(&self.arguments(&[more, &["--once"]].concat()));
        rowtide_testkit::run(command.env("ROWTIDE_MASK_KEY", "a key for the tests alone"), "")
    }

    /// Runs the sync once, and returns its log.
    #[track_caller]
    pub fn sync(&self, more: &[&str]) -> String {
        let outcome = self.try_sync(more);
        outcome.ok();
        outcome.stderr
    }

    pub fn spawn(&self, more: &[&str]) -> Background {
        self.source.spawn(&self.arguments(more))
    }

    /// Runs a sync to JSON lines once.
    pub fn events(&self, more: &[&str]) -> Vec<serde_json::Value> {
        let own = ["sync", "--name=out", "--to=-", "--state=state.db", "--once", "--enable", self.feed];
        self.source.rowtide(&[&own, more].concat()).json_lines()
    }

    /// The target's rows, with a space between them.
    #[track_caller]
    pub fn rows(&self, query: &str) -> String {
        self.target.sql(query).replace('\n', " ")
    }

    #[track_caller]
    pub fn assert_equal(&self, table: &str) {
        let query = format!("SELECT * FROM {table} ORDER BY 1");
        let (source, target) = (self.server.sql(&query), self.target.sql(&query));
        let first = source.lines().zip(target.lines()).find(|(source, target)| source != target);
        assert_eq!((first, source.lines().count()), (None, target.lines().count()), "{table} differs");
    }

    #[track_caller]
    pub fn await_rows(&self, query: &str, expected: &str) {
        let what = format!("{query} gives {expected}");
        wait_until(&what, || self.target.try_sql(query).stdout.trim_end().replace('\n', " ") == expected);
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
