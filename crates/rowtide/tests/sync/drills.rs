//! The five things to try before trusting a consumer, for both feeds on both engines.

use rowtide_testkit::wait_until;

use crate::rig::{Rig, TABLE, Writers, churn, on};

on!(every_feed: first_load_under_writes, deletes, repeated_changes, crash_after_the_targets_commit, outage_past_retention);
on!([postgres_to_sqlite sqlite_to_postgres]: first_load_across_engines);

fn first_load_under_writes(rig: &Rig) {
    rig.source.sql(TABLE);
    rig.fill("t", 30_000);
    let writers = Writers::start(&rig.source, 2, churn);
    writers.await_commits(5);
    assert!(rig.sync(&["t"]).contains("copied"));
    writers.await_commits(20);
    drop(writers);
    assert!(!rig.sync(&["t"]).contains("copied"));
    rig.assert_equal("t");
    assert!(rig.verify(&[]).ok().ends_with("equal"));
}

fn first_load_across_engines(rig: &Rig) {
    first_load_under_writes(rig);
}

fn deletes(rig: &Rig) {
    rig.source.sql(TABLE);
    rig.fill("t", 4);
    rig.sync(&["t"]);
    rig.source.sql(
        "DELETE FROM t WHERE id = 1; UPDATE t SET v = 'x' WHERE id = 2; DELETE FROM t WHERE id = 2;
         INSERT INTO t VALUES (5, 'brief'); DELETE FROM t WHERE id = 5;
         DELETE FROM t WHERE id = 3; INSERT INTO t VALUES (3, 'back'); UPDATE t SET id = 9 WHERE id = 4",
    );
    rig.sync(&["t"]);
    assert_eq!(rig.rows("SELECT * FROM t ORDER BY id"), "3|back 9|v4");
}

fn repeated_changes(rig: &Rig) {
    rig.source.sql(TABLE);
    rig.fill("t", 2);
    let _sync = rig.spawn(&["t"]);
    rig.await_rows("SELECT count(*) FROM t", "2");
    rig.source.sql(
        "UPDATE t SET v = 'a' WHERE id = 1; UPDATE t SET v = 'b' WHERE id = 1; UPDATE t SET v = NULL WHERE id = 1;
         UPDATE t SET v = 'x' WHERE id = 2; UPDATE t SET v = 'v2' WHERE id = 2;
         INSERT INTO t VALUES (3, 'a'); UPDATE t SET v = 'last' WHERE id = 3",
    );
    rig.await_rows("SELECT * FROM t ORDER BY id", "1| 2|v2 3|last");
}

/// The source is left as if the sync had died before telling it anything.
fn crash_after_the_targets_commit(rig: &Rig) {
    rig.source.sql(TABLE);
    rig.sync(&["t"]);
    let own = |table| rig.source.engine().own_object("rowtide", table);
    let (syncs, consumers) = (own("syncs"), own("consumers"));
    rig.source.sql(&format!(
        "CREATE TABLE told AS SELECT * FROM {syncs}; CREATE TABLE held AS SELECT * FROM {consumers}"
    ));
    let sync = rig.spawn(&["t"]);
    rig.source.sql("INSERT INTO t VALUES (1, 'a')");
    rig.await_rows("SELECT * FROM t", "1|a");
    drop(sync);
    rig.source.sql(&format!(
        "DELETE FROM {syncs}; INSERT INTO {syncs} SELECT * FROM told;
         DELETE FROM {consumers}; INSERT INTO {consumers} SELECT * FROM held; INSERT INTO t VALUES (2, 'b')"
    ));
    // A second delivery would undo this.
    rig.target.sql("UPDATE t SET v = 'delivered once'");
    rig.sync(&["t"]);
    assert_eq!(rig.rows("SELECT * FROM t ORDER BY id"), "1|delivered once 2|b");
}

fn outage_past_retention(rig: &Rig) {
    rig.source.sql(TABLE);
    rig.fill("t", 3);
    rig.sync(&["t"]);

    // Past the retention, cleanup still waits for a sync that it knows.
    rig.source.sql("DELETE FROM t WHERE id = 1; UPDATE t SET v = 'b' WHERE id = 2");
    rig.age(5);
    let days_left = rig.status()["seconds_left"].as_i64().unwrap() / 86_400;
    assert_eq!(days_left, 8, "{}", rig.status());
    assert!(!rig.sync(&["t"]).contains("gap"));
    rig.assert_equal("t");

    rig.source.sql("DELETE FROM t WHERE id = 2; INSERT INTO t VALUES (4, 'd')");
    rig.age(15);
    rig.source.sql("INSERT INTO t VALUES (5, 'e')");
    rig.age(15);
    rig.try_sync(&["t", "--on-gap", "stop"]).fails_with(&["t has a gap", "rowtide sync reload s"]);
    assert_eq!(rig.rows("SELECT * FROM t ORDER BY id"), "2|b 3|v3");
    assert_eq!(rig.status()["state"], "failing");

    let sync = rig.spawn(&["t", "--on-gap", "reload"]);
    wait_until("the reload is published", || {
        let rows = rig.rows("SELECT * FROM t ORDER BY id");
        assert!(["2|b 3|v3", "3|v3 4|d 5|e"].contains(&&*rows), "readers saw {rows}");
        rows.starts_with('3')
    });
    assert!(sync.stderr().contains("will be reloaded"));
}
