//! From a table that is being written to a copy that follows it.

use rowtide_testkit::{Background, Database, Postgres, wait_until};

use crate::rig::{FIRST_CHUNK, LAST_CHUNK, Rig, TABLE, on};

on!(every_feed: resumes_where_it_stopped, a_row_that_leaves_the_filter_during_the_copy_goes);
on!(postgres: a_transaction_that_is_open_across_the_start_arrives, row_security_is_an_error);
on!(postgres: a_rewrite_during_the_copy_loses_nothing, a_slow_target_holds_no_source_transaction);
on!([postgres_cdc]: a_deferrable_key_that_comes_and_goes_during_the_copy_goes);
on!([postgres_cdc sqlite_tracking]: keys_of_several_columns_are_chunked_in_the_sources_order);

fn resumes_where_it_stopped(rig: &Rig) {
    rig.source.sql(TABLE);
    rig.fill("t", 6000);
    rig.crash_before(LAST_CHUNK, &["t"]);
    assert_eq!(rig.status()["tables"][0]["phase"], "copying");
    assert!(rig.manage(&["list"]).contains("t, 5000 rows so far"));
    rig.target.try_sql("SELECT * FROM t").fails_with(&[]);

    // On both sides of the chunks' border, and across it.
    rig.source.sql(
        "UPDATE t SET v = 'x' WHERE id IN (1, 5000, 5001); DELETE FROM t WHERE id IN (2, 5002);
         UPDATE t SET id = 7000 WHERE id = 3; UPDATE t SET id = 0 WHERE id = 5003",
    );
    let log = rig.sync(&["t"]);
    assert!(log.contains("copied") && !log.contains("copying"), "{log}");
    rig.assert_equal("t");
}

/// The copy holds a row that was inserted after its start, and `change` takes that row away again.
fn lose_a_copied_row(rig: &Rig, arguments: &[&str], change: &str) {
    rig.fill("t", 6000);
    rig.crash_before(FIRST_CHUNK, arguments);
    rig.source.sql("INSERT INTO t VALUES (0, 'v0')");
    rig.crash_before(LAST_CHUNK, arguments);
    rig.source.sql(change);
    rig.sync(arguments);
    assert_eq!(rig.rows("SELECT min(id), count(*) FROM t"), "1|6000");
}

fn a_row_that_leaves_the_filter_during_the_copy_goes(rig: &Rig) {
    rig.source.sql(TABLE);
    lose_a_copied_row(rig, &["t", "--where", "v <> 'out'"], "UPDATE t SET v = 'out' WHERE id = 0");
}

fn a_deferrable_key_that_comes_and_goes_during_the_copy_goes(rig: &Rig) {
    rig.source.sql("CREATE TABLE t (id integer PRIMARY KEY DEFERRABLE, v text)");
    lose_a_copied_row(rig, &["t"], "DELETE FROM t WHERE id = 0");
}

fn a_transaction_that_is_open_across_the_start_arrives(rig: &Rig) {
    rig.source.sql(TABLE);
    rig.fill("t", 2);
    rig.enable(&["t"]);
    let mut early = rig.source.client();
    early.sql("BEGIN; INSERT INTO t VALUES (3, 'early'); UPDATE t SET v = 'early' WHERE id = 1");
    rig.source.sql("INSERT INTO t VALUES (4, 'late')");
    rig.sync(&["t"]);
    rig.source.sql("INSERT INTO t VALUES (5, 'later')");
    rig.sync(&["t"]);
    assert_eq!(rig.rows("SELECT * FROM t ORDER BY id"), "1|v1 2|v2 4|late 5|later");
    early.sql("COMMIT");
    rig.sync(&["t"]);
    assert_eq!(rig.rows("SELECT * FROM t ORDER BY id"), "1|early 2|v2 3|early 4|late 5|later");
}

#[test]
fn a_commit_that_is_captured_but_not_yet_visible_arrives() {
    let settings = ["synchronous_standby_names = 'absent'", "synchronous_commit = local"];
    let rig = Rig::new(Database::on(Postgres::start(&settings)), Database::sqlite(), "cdc");
    rig.source.sql(TABLE);
    rig.enable(&["t"]);
    let insert = "SET synchronous_commit = on; INSERT INTO t VALUES (1, 'hidden')";
    let _writer = Background::start(Postgres::program("psql").args(["-Xc", insert, rig.source.url()]));
    wait_until("the commit is captured", || rig.source.changes(&["t"]).len() == 1);
    assert_eq!(rig.source.sql("SELECT count(*) FROM t"), "0");

    let sync = rig.spawn(&["t"]);
    wait_until("the sync waits", || sync.stderr().contains("waiting for a synchronous standby"));
    rig.source.sql("SELECT pg_cancel_backend(pid) FROM pg_stat_activity WHERE wait_event = 'SyncRep'");
    rig.await_rows("SELECT * FROM t", "1|hidden");
}

fn row_security_is_an_error(rig: &Rig) {
    rig.source.sql("CREATE ROLE app LOGIN REPLICATION; GRANT CREATE ON DATABASE postgres TO app; GRANT CREATE ON SCHEMA public TO app");
    let app = Rig::new(rig.source.as_role("app"), rig.target.clone(), rig.feed);
    app.source.sql(TABLE);
    app.fill("t", 10);
    app.sync(&["t"]);
    app.source.sql("ALTER TABLE t ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY; CREATE POLICY few ON t USING (id <= 3)");
    app.try_sync(&["t", "--reload"]).fails_with(&["row", "security"]);
    assert_eq!(rig.rows("SELECT count(*) FROM t"), "10");
}

fn a_rewrite_during_the_copy_loses_nothing(rig: &Rig) {
    rig.source.sql("CREATE TABLE t (id integer PRIMARY KEY, v text, n integer DEFAULT 1)");
    rig.fill("t", 6000);
    rig.crash_before(LAST_CHUNK, &["t"]);
    let mut migration = rig.source.client();
    migration.sql("BEGIN; ALTER TABLE t ALTER n TYPE integer USING n * 100");
    let sync = rig.spawn(&["t", "--once"]);
    let waiting = "SELECT count(*) > 0 FROM pg_locks WHERE NOT granted";
    wait_until("the sync waits for the rewrite", || rig.source.sql(waiting) == "t");
    migration.sql("COMMIT");
    sync.wait().ok();
    assert_eq!(rig.rows("SELECT n, count(*) FROM t GROUP BY n"), "100|6000");
}

fn a_slow_target_holds_no_source_transaction(rig: &Rig) {
    rig.source.sql(TABLE);
    rig.sync(&["t"]);
    let _sync = rig.spawn(&["t"]);
    let mut reader = rig.target.client();
    reader.sql("BEGIN; LOCK TABLE t IN SHARE MODE");
    rig.fill("t", 100);
    let is_stuck = "SELECT count(*) > 0 FROM pg_locks WHERE NOT granted AND relation = 't'::regclass";
    wait_until("the delivery waits", || rig.target.sql(is_stuck) == "t");
    rig.source.sql("UPDATE t SET v = 'next'");
    let open = "SELECT count(*) FROM pg_stat_activity
                WHERE datname = 'postgres' AND backend_type = 'client backend'
                  AND xact_start IS NOT NULL AND pid <> pg_backend_pid()";
    wait_until("the source has no open transaction", || rig.source.sql(open) == "0");
    rig.source.sql("SET lock_timeout = '60s'; BEGIN; LOCK TABLE t; COMMIT");
    reader.sql("COMMIT");
    rig.await_rows("SELECT v, count(*) FROM t GROUP BY v", "next|100");
}

fn keys_of_several_columns_are_chunked_in_the_sources_order(rig: &Rig) {
    let collation = if rig.is_postgres() { r#""en-x-icu""# } else { "NOCASE" };
    rig.source.sql(&format!(
        "CREATE TABLE t (id integer, v text COLLATE {collation}, PRIMARY KEY (v, id));
         WITH RECURSIVE n (i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 12000)
         INSERT INTO t SELECT i, substr('aB''c\\D', 1 + i % 6, 2) FROM n"
    ));
    rig.sync(&["t"]);
    rig.assert_equal("t");
    assert!(rig.verify(&[]).ok().ends_with("12000 rows, equal"));
}
