//! The tests that every target passes. They see it only as its users do.

use std::cell::RefCell;
use std::process::Command;

use rowtide_testkit::{Background, Database, run, wait_until};
use serde_json::{Value, json};

use super::Destination;
use crate::rig::{TABLE, Writers, fill, freeze};

pub(super) struct Trial<D> {
    pub destination: D,
    pub source: Database,
    feed: &'static str,
    /// By the runs that have ended.
    printed: RefCell<String>,
}

impl<D: Destination> Trial<D> {
    pub fn new(source: Database, feed: &'static str) -> Trial<D> {
        let destination = D::start(&source);
        let feed = if destination.takes_tracking() { feed } else { "cdc" };
        Trial { destination, source, feed, printed: RefCell::default() }
    }

    pub fn command(&self, more: &[&str]) -> Command {
        let mut command = self.source.command(&["sync", "--name", "s", "--enable", self.feed]);
        self.destination.configure(command.args(self.destination.arguments()).args(more));
        command
    }

    /// Runs the sync once, and returns its log.
    #[track_caller]
    pub fn sync(&self, tables: &[&str]) -> String {
        let outcome = run(self.command(tables).arg("--once"), "");
        outcome.ok();
        *self.printed.borrow_mut() += &outcome.stdout;
        outcome.stderr
    }

    pub fn spawn(&self) -> Background {
        Background::start(&mut self.command(&["t"]))
    }

    fn kill(&self, sync: Background) {
        sync.signal("KILL");
        *self.printed.borrow_mut() += whole_lines(&sync.wait().stdout);
    }

    /// These columns of each row, in the order of `id`. `running` is what running syncs have printed.
    pub fn values(&self, table: &str, columns: &[&str], running: &str) -> Vec<Vec<Value>> {
        let mut rows = self.destination.rows(table, &(self.printed.borrow().clone() + whole_lines(running)));
        rows.sort_by_key(|row| row["id"].as_i64());
        let values = |row: &super::Row| {
            columns.iter().map(|name| row.get(*name).cloned().unwrap_or_default()).collect()
        };
        rows.iter().map(values).collect()
    }

    /// The first row in which the target is not the source.
    fn difference(&self, table: &str, running: &str) -> Option<String> {
        let source = self.source.sql(&format!("SELECT id, v FROM {table} ORDER BY id"));
        let line = |row: &Vec<Value>| format!("{}|{}", row[0], row[1].as_str().unwrap_or_default());
        let target: Vec<_> = self.values(table, &["id", "v"], running).iter().map(line).collect();
        let (mut source, mut target) = (source.lines(), target.iter().map(String::as_str));
        loop {
            match (source.next(), target.next()) {
                (None, None) => return None,
                (source, target) if source == target => {}
                (source, target) => return Some(format!("source {source:?}, target {target:?}")),
            }
        }
    }

    #[track_caller]
    pub fn assert_equal(&self, table: &str) {
        assert_eq!(self.difference(table, ""), None);
    }

    #[track_caller]
    pub fn await_equal(&self, sync: &Background) {
        wait_until("the target equals the source", || self.difference("t", &sync.stdout()).is_none());
    }
}

fn whole_lines(text: &str) -> &str {
    &text[..text.rfind('\n').map_or(0, |end| end + 1)]
}

pub fn follows_capture<D: Destination>() {
    follows(&Trial::<D>::new(Database::sqlite(), "cdc"));
}

pub fn follows_tracking<D: Destination>() {
    follows(&Trial::<D>::new(Database::sqlite(), "tracking"));
}

pub fn follows_postgres<D: Destination>() {
    follows(&Trial::<D>::new(Database::postgres(), "cdc"));
}

fn follows(trial: &Trial<impl Destination>) {
    trial.source.sql(TABLE);
    fill(&trial.source, "t", 6000);
    trial.sync(&["t"]);
    trial.assert_equal("t");

    trial.source.sql(
        "UPDATE t SET v = 'a' WHERE id = 1; UPDATE t SET v = 'b' WHERE id = 1; UPDATE t SET v = NULL WHERE id = 2;
         DELETE FROM t WHERE id = 3; INSERT INTO t VALUES (3, 'back'); DELETE FROM t WHERE id > 100;
         INSERT INTO t VALUES (7000, 'brief'); DELETE FROM t WHERE id = 7000;
         INSERT INTO t VALUES (7001, 'new'); UPDATE t SET id = 7002 WHERE id = 4",
    );
    assert!(!trial.sync(&["t"]).contains("copying"));
    trial.assert_equal("t");
}

pub fn keeps_values_exact<D: Destination>() {
    let trial = Trial::<D>::new(Database::sqlite(), "cdc");
    let insert = |id: i32| {
        trial.source.sql(&format!(
            "INSERT INTO t VALUES ({id}, 'a\"''\\' || char(10, 9) || 'ü→😀', 9007199254740993, 0.1),
                 ({id} + 1, '', -9223372036854775808, -2.5), ({id} + 2, NULL, NULL, NULL),
                 ({id} + 3, printf('%.100000c', 'x'), 0, 0.5)"
        ))
    };
    trial.source.sql("CREATE TABLE t (id integer PRIMARY KEY, v text, n integer, f real)");
    insert(1);
    trial.sync(&["t"]);
    insert(11);
    trial.sync(&["t"]);
    let rows = [
        json!(["a\"'\\\n\tü→😀", 9_007_199_254_740_993_i64, 0.1]),
        json!(["", i64::MIN, -2.5]),
        json!([null, null, null]),
        json!(["x".repeat(100_000), 0, 0.5]),
    ];
    assert_eq!(json!(trial.values("t", &["v", "n", "f"], "")), json!([&rows[..], &rows[..]].concat()));
}

pub fn takes_a_new_table_and_a_new_column<D: Destination>() {
    let trial = Trial::<D>::new(Database::sqlite(), "tracking");
    trial.source.sql(&format!("{TABLE} CREATE TABLE u (id integer PRIMARY KEY, v text)"));
    ["t", "u"].into_iter().for_each(|table| fill(&trial.source, table, 2));
    trial.sync(&["t"]);
    let log = trial.sync(&["u"]);
    assert!(log.contains("copying main.u") && !log.contains("copying main.t"), "{log}");
    trial.assert_equal("u");

    trial.source.sql("ALTER TABLE t ADD c integer DEFAULT 5; INSERT INTO t VALUES (3, 'c', 6)");
    trial.sync(&["t"]);
    assert_eq!(json!(trial.values("t", &["id", "c"], "")), json!([[1, 5], [2, 5], [3, 6]]));
    if D::HOLDS_TABLES {
        trial.source.sql("ALTER TABLE t RENAME c TO d");
        trial.sync(&["t"]);
        assert_eq!(json!(trial.values("t", &["c", "d"], "")), json!([[null, 5], [null, 5], [null, 6]]));
    }
}

pub fn reloads_after_a_gap<D: Destination>() {
    let trial = Trial::<D>::new(Database::sqlite(), "cdc");
    trial.source.sql(TABLE);
    fill(&trial.source, "t", 3);
    trial.sync(&["t"]);
    trial.source.rowtide(&["disable", "t"]).ok();
    trial
        .source
        .sql("DELETE FROM t WHERE id = 1; UPDATE t SET v = 'b' WHERE id = 2; INSERT INTO t VALUES (4, 'd')");
    assert!(trial.sync(&["t"]).contains("has a gap"));
    trial.assert_equal("t");
}

/// Few keys, so that most are inserted and deleted again within one batch.
fn churn(random: &mut fastrand::Rng) -> String {
    let [a, b, value] = [60, 60, 10_000].map(|end| random.u32(1..end));
    format!("INSERT OR REPLACE INTO t VALUES ({a}, 'w{value}'); DELETE FROM t WHERE id = {b}")
}

pub fn survives_being_killed<D: Destination>() {
    let trial = Trial::<D>::new(Database::sqlite(), "cdc");
    trial.source.sql(TABLE);
    fill(&trial.source, "t", 6000);
    let (writers, mut random) = (Writers::start(&trial.source, 1, churn), fastrand::Rng::with_seed(6));
    for round in 0..6 {
        let sync = trial.spawn();
        wait_until("the sync has started", || sync.stderr().contains("capturing"));
        writers.await_commits(random.usize(1..10 + 10 * round));
        trial.kill(sync);
    }
    drop(writers);
    trial.sync(&["t"]);
    trial.assert_equal("t");
}

pub fn shuts_out_a_stale_twin<D: Destination>() {
    let trial = Trial::<D>::new(Database::postgres(), "tracking");
    trial.source.sql(TABLE);
    fill(&trial.source, "t", 2);
    trial.sync(&["t"]);
    let twin = trial.spawn();
    trial.source.sql("UPDATE t SET v = 'old' WHERE id = 1");
    trial.await_equal(&twin);
    // This returns once the twin has stored its checkpoint.
    trial.sync(&["t"]);
    freeze(&twin, &trial.source);
    let before = twin.stdout();
    *trial.printed.borrow_mut() += whole_lines(&before);

    trial.source.sql("UPDATE t SET v = 'new' WHERE id = 1; DELETE FROM t WHERE id = 2");
    trial.sync(&["t"]);
    trial.assert_equal("t");
    twin.signal("CONT");
    trial.source.sql("INSERT INTO t VALUES (3, 'after')");
    let equals = || trial.difference("t", &twin.stdout()[whole_lines(&before).len()..]).is_none();
    wait_until("the twin has gone on from the other's checkpoint", equals);
}
