//! A backlog that is large enough to be read in batches.

use rowtide_testkit::{Database, wait_until};

use crate::support::{Shorthand, T, captured_with};

/// What the server logs when it decodes from the slot's temporary copy.
const IN_BATCHES: &str = "starting logical decoding for slot \"rowtide_reading_";

/// 3,000 transactions of ten rows, about 17 MB of WAL, with a column added halfway.
fn write_backlog(db: &Database) {
    db.sql(
        "DO $$ BEGIN FOR n IN 0..2999 LOOP
             IF n = 1500 THEN ALTER TABLE t ADD c int DEFAULT 7; END IF;
             INSERT INTO t SELECT i, repeat('x', 400) FROM generate_series(n * 10 + 1, n * 10 + 10) AS i; COMMIT;
         END LOOP; END $$",
    );
}

#[track_caller]
fn assert_each_change_is_stored_once(db: &Database) {
    let stored = "SELECT count(*), count(DISTINCT id), count(DISTINCT __$start_lsn), sum(c) FROM cdc.public_t_ct WHERE id > 0";
    assert_eq!(db.sql(stored), "30000|30000|3000|105000");
    assert_eq!(db.sql("SELECT count(*) FROM cdc.gaps"), "0");
}

#[test]
fn batches_store_each_change_once_and_free_the_log() {
    let db = captured_with(&[], T);
    write_backlog(&db);
    let end = db.sql("SELECT pg_current_wal_lsn()");
    db.capture();
    assert!(db.server().log().contains(IN_BATCHES));
    assert_each_change_is_stored_once(&db);
    assert_eq!(
        db.sql("SELECT max(tran_count) FROM sys.dm_cdc_log_scan_sessions WHERE session_id > 0"),
        "500"
    );
    let slots = format!("SELECT confirmed_flush_lsn >= '{end}' FROM pg_replication_slots");
    wait_until("only the slot itself is left, past the backlog", || db.sql(&slots) == "t");
}

#[test]
fn a_leap_over_other_tables_writes_ends_inside_the_backlog_and_loses_nothing() {
    let db = captured_with(&[], T);
    db.sql("CREATE TABLE other AS SELECT repeat('x', 1000) FROM generate_series(1, 30000)");
    write_backlog(&db);
    db.sql("ALTER SYSTEM SET log_statement = 'all'");
    db.sql("SELECT pg_reload_conf()");
    wait_until("statements are logged", || db.sql("SHOW log_statement") == "all");
    db.capture();
    let log = db.server().log();
    let is_leap = |batch: &str| !batch.contains("', NULL, 'proto_version'");
    let leaps: Vec<_> = log.lines().filter(|line| line.contains("get_binary_changes")).map(is_leap).collect();
    assert!(leaps.windows(2).any(|pair| pair == [true, false]), "{leaps:?}");
    assert_each_change_is_stored_once(&db);
}

#[test]
fn a_round_ends_inside_a_batch_and_the_next_goes_on_from_there() {
    let db = captured_with(&[], T);
    write_backlog(&db);
    db.rowtide(&["job", "set", "--maxtrans", "70", "--maxscans", "3", "--continuous", "false"]).ok();
    for expected in ["2100", "4200"] {
        db.rowtide(&["capture"]).ok();
        assert_eq!(db.sql("SELECT count(*) FROM cdc.public_t_ct"), expected);
    }
    db.capture();
    assert_each_change_is_stored_once(&db);
}

#[test]
fn the_stream_takes_over_from_batches_with_a_transaction_open_across_both() {
    let db = captured_with(&[], T);
    let mut straggler = db.client();
    db.sql("CREATE TABLE late (id int PRIMARY KEY)");
    db.enable(&["late"]);
    straggler.sql("BEGIN; INSERT INTO late VALUES (1)");
    write_backlog(&db);
    let _capture = db.start_capture();
    let streaming = "SELECT bool_and(active AND NOT temporary) FROM pg_replication_slots";
    wait_until("the backlog is stored and the copy is gone", || {
        db.sql("SELECT count(*) FROM cdc.public_t_ct") == "30000" && db.sql(streaming) == "t"
    });
    straggler.sql("INSERT INTO late VALUES (2); COMMIT");
    assert_eq!(db.changes(&["late"]), ["2|1", "2|2"]);
    assert!(db.server().log().contains(IN_BATCHES));
    assert_each_change_is_stored_once(&db);
}

#[test]
fn with_no_slot_to_spare_the_backlog_is_streamed() {
    let db = captured_with(&["max_replication_slots = 1"], T);
    write_backlog(&db);
    db.capture();
    assert!(!db.server().log().contains(IN_BATCHES));
    assert_each_change_is_stored_once(&db);
}

#[test]
fn a_failed_write_in_the_background_stores_nothing_of_its_scan() {
    let db = captured_with(&[], T);
    write_backlog(&db);
    db.sql("ALTER TABLE cdc.public_t_ct ADD CONSTRAINT in_the_way CHECK (id <> 5)");
    db.rowtide(&["capture", "--once"]).fails_with(&["cannot write public_t", "in_the_way"]);
    assert_eq!(db.sql("SELECT count(*) FROM cdc.public_t_ct"), "0");
    db.sql("ALTER TABLE cdc.public_t_ct DROP CONSTRAINT in_the_way");
    db.capture();
    assert_each_change_is_stored_once(&db);
}
