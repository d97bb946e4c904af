//! What the WAL holds, and what change tables make of it.

use rowtide_testkit::Database;

use crate::support::*;

#[test]
fn a_large_value_that_an_update_leaves_alone_is_in_both_images() {
    let db = captured("CREATE TABLE t (id int PRIMARY KEY, v text, body text)");
    db.sql(
        "INSERT INTO t SELECT 1, 'a', string_agg(md5(n::text), '') FROM generate_series(1, 3200) n;
         UPDATE t SET v = 'b'; UPDATE t SET id = 2",
    );
    assert_eq!(
        db.stored("__$update_mask, body = (SELECT body FROM t)"),
        r"2|\x07|t 3|\x02|t 4|\x02|t 1|\x07|t 2|\x07|t"
    );
}

#[test]
fn a_generated_column_is_null_and_does_not_stop_updates() {
    let db = captured("CREATE TABLE t (id int PRIMARY KEY, g int GENERATED ALWAYS AS (n * 2) STORED, n int)");
    db.sql("INSERT INTO t (id, n) VALUES (1, 5); UPDATE t SET n = 6; TRUNCATE t");
    assert_eq!(db.stored("id, g, n, __$update_mask"), r"2|1||5|\x07 3|1||5|\x04 4|1||6|\x04 1|1||6|\x07");
    assert_eq!(db.line("SELECT column_name FROM cdc.captured_columns WHERE is_computed"), "g");
}

#[test]
fn work_that_was_rolled_back_leaves_no_rows() {
    let db = captured_with(&["logical_decoding_work_mem = 64kB"], T);
    db.sql(
        "BEGIN; INSERT INTO t SELECT generate_series(1, 5000);
         SAVEPOINT s; INSERT INTO t SELECT generate_series(5001, 10000); TRUNCATE t; ALTER TABLE t DROP v;
         ROLLBACK TO s; INSERT INTO t VALUES (0); COMMIT;
         BEGIN; DELETE FROM t; ROLLBACK",
    );
    db.capture();
    let summary = "SELECT count(*), max(id), count(DISTINCT __$start_lsn) FROM cdc.public_t_CT";
    assert_eq!(db.line(summary), "5001|5000|1");
    assert_eq!(db.line("SELECT count(*) FROM cdc.ddl_history"), "0");
}

#[test]
fn a_prepared_transaction_counts_when_it_commits() {
    let db = captured(T);
    db.sql(
        "BEGIN; INSERT INTO t VALUES (1); PREPARE TRANSACTION 'kept';
         BEGIN; INSERT INTO t VALUES (2); PREPARE TRANSACTION 'undone'; INSERT INTO t VALUES (3)",
    );
    assert_eq!(db.stored("id"), "2|3");
    db.sql("ROLLBACK PREPARED 'undone'; COMMIT PREPARED 'kept'");
    assert_eq!(db.stored("id"), "2|3 2|1");
}

#[test]
fn changes_come_in_commit_order_and_once_across_a_kill() {
    let db = captured(T);
    let (mut first, mut blocker) = (db.client(), db.client());
    first.sql("BEGIN; INSERT INTO t VALUES (-1)");
    db.sql("INSERT INTO t VALUES (-2)");
    first.sql("COMMIT");
    let rows: String = (1..=1000).map(|id| format!("{id}\n")).collect();
    db.sql(&format!("COPY t (id) FROM STDIN;\n{rows}\\.\n"));
    // The scan has then written its change rows, and not yet their transactions.
    blocker.sql("BEGIN; LOCK rowtide.transactions IN SHARE MODE");
    let capture = db.spawn(&["capture"]);
    db.await_answer(SCAN_IS_HELD, "t");
    drop((capture, blocker));
    let expected: Vec<_> = [-2, -1].into_iter().chain(1..=1000).map(|id| format!("2|{id}")).collect();
    assert_eq!(db.stored("id"), expected.join(" "));
}

#[test]
fn a_new_key_is_a_delete_and_an_insert() {
    let db = captured(T);
    db.sql("INSERT INTO t VALUES (1, 'a'); UPDATE t SET v = v; UPDATE t SET id = 9");
    assert_eq!(db.stored("id, v, __$command_id"), "2|1|a|1 1|1|a|1 2|9|a|2");
}

#[test]
fn rows_that_swap_a_deferrable_key_both_survive_in_net_changes() {
    let db = captured(
        "CREATE TABLE t (id int PRIMARY KEY DEFERRABLE, v text); INSERT INTO t VALUES (1, 'a'), (2, 'b')",
    );
    db.sql("UPDATE t SET id = 3 - id");
    db.capture();
    let net = format!("SELECT __$operation, id, v FROM {} ORDER BY id", whole_range("net", "all"));
    assert_eq!(db.line(&net), "4|1|b 4|2|a");
}

#[test]
fn a_huge_transaction_takes_little_memory_and_appears_at_once() {
    const ROWS: &str = "100000";
    let rows = format!("INSERT INTO t SELECT n, repeat('x', 800) FROM generate_series(1, {ROWS}) n");
    let db = captured_with(&["wal_sender_timeout = 1s"], &format!("{T} {rows}"));
    let (capture, mut slow_storage) = (db.start_capture(), db.client());
    slow_storage.sql("BEGIN; LOCK cdc.public_t_CT IN SHARE MODE");
    db.sql("DELETE FROM t");
    db.await_answer(SCAN_IS_HELD, "t");
    slow_storage.sql("SELECT pg_sleep(2); COMMIT");
    rowtide_testkit::wait_until("the transaction is stored", || {
        let count = db.line("SELECT count(*) FROM cdc.public_t_CT");
        assert!(count == "0" || count == ROWS, "a reader saw {count} rows");
        count == ROWS
    });
    assert!(capture.peak_memory_bytes() < 64 << 20, "{} bytes", capture.peak_memory_bytes());
    assert!(!capture.stderr().contains("try again"), "{}", capture.stderr());
}

#[test]
fn rows_that_a_replica_session_writes_are_captured() {
    let db = captured(T);
    db.sql(
        "SELECT pg_replication_origin_create('elsewhere'); SELECT pg_replication_origin_session_setup('elsewhere');
         SET session_replication_role = replica; INSERT INTO t VALUES (1); TRUNCATE t",
    );
    assert_eq!(db.stored("id"), "2|1 1|1");
}

#[test]
fn limits_that_are_meant_for_the_application_do_not_stop_capture() {
    let db = Database::postgres();
    db.sql(T);
    db.sql("ALTER ROLE postgres SET default_transaction_isolation = serializable; ALTER ROLE postgres SET row_security = off;
            ALTER ROLE postgres SET synchronous_commit = off; ALTER ROLE postgres SET standard_conforming_strings = off;
            ALTER ROLE postgres SET quote_all_identifiers = on");
    db.enable(&["t"]);
    db.sql("INSERT INTO t VALUES (1, 'a'); ALTER TABLE t ADD n numeric(4, 1); UPDATE t SET n = 1");
    assert_eq!(db.stored("id, v, n"), "2|1|a| 3|1|a| 4|1|a|1.0");
    assert_eq!(
        db.line("SELECT column_type FROM cdc.captured_columns ORDER BY column_ordinal"),
        "integer text numeric(4,1)"
    );
    assert_eq!(db.line("SELECT ddl_command FROM cdc.ddl_history"), "ALTER TABLE t ADD n numeric(4, 1)");
}
