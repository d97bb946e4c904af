//! PostgreSQL's transactions commit in another order than they write.

use rowtide_testkit::{Postgres, wait_until};

use crate::*;

const VERSION: &str = "SELECT sys.change_tracking_current_version()";

fn keys_since(version: &str) -> String {
    format!("SELECT string_agg(id::text, ' ') FROM sys.changetable_public_t({version})")
}

#[test]
fn a_late_commit_is_not_missed() {
    let database = &Database::postgres();
    tracked_table(database, "");
    for (round, begin) in
        ["BEGIN", "BEGIN READ ONLY", "BEGIN ISOLATION LEVEL SERIALIZABLE"].into_iter().enumerate()
    {
        let (early, late) = (round * 10 + 1, round * 10 + 2);
        let mut slow = database.client();
        slow.sql(&format!("BEGIN; INSERT INTO t VALUES ({late})"));
        database.sql(&format!("INSERT INTO t VALUES ({early})"));
        let checkpoint = database.sql(&format!("{begin}; {VERSION}; COMMIT"));
        slow.sql("COMMIT");
        assert_eq!(version(database), checkpoint.parse::<i64>().unwrap() + 1);
        // A version that could not be recorded may repeat a change.
        let expected = if round == 0 { late.to_string() } else { format!("{early} {late}") };
        assert_eq!(database.sql(&keys_since(&checkpoint)), expected, "{begin}");
    }
}

#[test]
fn a_prepared_transaction_counts_when_it_commits() {
    let database = &Database::postgres();
    tracked_table(database, "");
    database.sql("BEGIN; INSERT INTO t VALUES (1); PREPARE TRANSACTION 'p'; INSERT INTO t VALUES (2)");
    assert_eq!((version(database), changes(database, 0)), (1, "I|2".into()));
    database.sql("COMMIT PREPARED 'p'");
    assert_eq!((version(database), changes(database, 1)), (2, "I|1".into()));
}

#[test]
fn a_transaction_does_not_count_its_own_changes() {
    let database = &Database::postgres();
    tracked_table(database, "");
    let mut writer = database.client();
    writer.sql("BEGIN; INSERT INTO t VALUES (1)");
    database.sql("INSERT INTO t VALUES (2)");
    assert_eq!(writer.sql(&format!("{VERSION}; {}", keys_since("0"))), "1\n2");
    writer.sql("COMMIT");
    assert_eq!(database.sql(&keys_since("1")), "1");
}

#[test]
fn nobody_waits_for_an_open_reader_or_writer() {
    let database = &Database::postgres();
    tracked_table(database, "");
    let (mut reader, mut writer) = (database.client(), database.client());
    database.sql("INSERT INTO t VALUES (1)");
    writer.sql("BEGIN; INSERT INTO t VALUES (2)");
    reader.sql(&format!("BEGIN; {VERSION}; {}", keys_since("0")));
    Reader::default()
        .snapshot(&mut database.connect(), |_, pinned| {
            database.sql(&format!("SET lock_timeout = '1s'; INSERT INTO t VALUES (3); {VERSION}"));
            assert_eq!((pinned, version(database)), (1, 2));
            Ok(())
        })
        .unwrap();
}

#[test]
fn a_late_tick_moves_no_settled_row_version() {
    let database = &Database::postgres();
    tracked_table(database, "");
    let (mut slow, mut reader) = (database.client(), database.client());
    slow.sql("BEGIN; INSERT INTO t VALUES (2)");
    database.sql("INSERT INTO t VALUES (1)");
    assert_eq!(reader.sql(&format!("BEGIN; {VERSION}")), "1");
    slow.sql("COMMIT");
    let row_versions = || try_select(database, "sys_change_version", "t", "0").unwrap();
    assert_eq!(row_versions(), "2 2");
    reader.sql("COMMIT");
    assert_eq!(row_versions(), "2 2");
    assert_eq!(changes(database, 1), "I|2");
}

#[test]
fn one_statement_has_one_snapshot_for_version_and_changes() {
    let database = &Database::postgres();
    tracked_table(database, "");
    let mut gate = database.client();
    gate.sql("SELECT pg_advisory_lock(1)");
    std::thread::scope(|scope| {
        let query = format!("SELECT pg_advisory_lock(1), ({}), ({VERSION})", keys_since("0"));
        let read = scope.spawn(move || database.sql(&query));
        wait_until("the reader waits", || {
            database.sql("SELECT count(*) FROM pg_locks WHERE NOT granted") == "1"
        });
        gate.sql("INSERT INTO t VALUES (1); SELECT pg_advisory_unlock(1)");
        assert_eq!(read.join().unwrap(), "||0");
    });
}

#[test]
fn a_commit_that_waits_for_its_standby_has_no_version_yet() {
    let database = &Database::on(Postgres::start(&[
        "synchronous_standby_names = 'absent'",
        "synchronous_commit = local",
    ]));
    tracked_table(database, "");
    std::thread::scope(|scope| {
        scope.spawn(|| database.sql("SET synchronous_commit = on; INSERT INTO t VALUES (1)"));
        let waiting = "FROM pg_stat_activity WHERE wait_event = 'SyncRep'";
        wait_until("the commit waits", || database.sql(&format!("SELECT count(*) {waiting}")) == "1");
        database.sql("INSERT INTO t VALUES (2)");
        let seen = (version(database), changes(database, 0));
        database.sql(&format!("SELECT pg_cancel_backend(pid) {waiting}"));
        assert_eq!(seen, (1, "I|2".into()));
    });
    assert_eq!(changes(database, 1), "I|1");
}
