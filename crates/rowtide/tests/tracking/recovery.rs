//! A version that a restore or a failover has voided is an error, also once the count has passed it again.

use rowtide_testkit::{Postgres, run, wait_until};

use crate::*;

fn insert(database: &Database, ids: std::ops::RangeInclusive<i32>) {
    database.sql(&ids.map(|id| format!("INSERT INTO t (id) VALUES ({id});")).collect::<String>());
}

fn assert_copy_is_void_until_adopted(original: &Database, copy: &Database) {
    insert(original, 2..=3);
    let lost = version(original);
    insert(copy, 4..=9);
    copy.rowtide(&["track", "t"]).fails_with(&["rowtide adopt"]);
    assert_void(copy, 1, "restored or moved copy");
    assert!(copy.rowtide(&["status"]).ok().contains("run `rowtide adopt`"));
    copy.rowtide(&["adopt"]).ok();
    let fresh = version(copy);
    insert(copy, 10..=10);
    assert_void(copy, lost, "history of");
    assert_eq!(changes(copy, fresh), "I|10");
    assert_eq!(changes(original, 1), "I|2 I|3");
}

#[test]
fn a_restored_dump() {
    let original = &Database::postgres();
    original.sql("CREATE TABLE t (gone int, id int PRIMARY KEY); ALTER TABLE t DROP gone");
    original.rowtide(&["track", "t"]).ok();
    insert(original, 1..=1);
    let copy = &original.sibling("restored");
    copy.sql(&run(Postgres::program("pg_dump").arg(original.url()), "").ok());
    copy.try_sql("SELECT sys.change_tracking_current_version()").fails_with(&["rowtide adopt"]);
    assert_copy_is_void_until_adopted(original, copy);
}

#[test]
fn a_copied_file() {
    let original = &Database::sqlite();
    tracked_table(original, "");
    insert(original, 1..=1);
    let path = original.folder().join("copy.db").display().to_string();
    original.sql(&format!("VACUUM INTO '{path}'"));
    assert_copy_is_void_until_adopted(original, &original.at(path));
}

#[test]
fn a_file_restored_in_place() {
    // The count has not reached the lost version yet, or has passed it again.
    for later in [4..=4, 4..=9] {
        let database = &Database::sqlite();
        tracked_table(database, "");
        insert(database, 1..=1);
        let backup = database.folder().join("backup.db").display().to_string();
        database.sql(&format!(".backup {backup}"));
        insert(database, 2..=3);
        let lost = version(database);
        database.sql(&format!(".restore {backup}"));
        insert(database, later);
        assert_void(database, lost, "restored or moved copy");
        assert!(database.rowtide(&["adopt"]).ok().starts_with("Adopted"));
        assert_void(database, lost, "was restored");
        assert_eq!(changes(database, version(database)), "");
    }
}

#[test]
fn an_old_snapshot_or_a_rollback_is_no_restore() {
    let database = &Database::sqlite();
    tracked_table(database, "");
    let db = &mut database.connect();
    let table = table(db, "t");
    db.snapshot(|db| {
        tracking::check(db, &table, 0)?;
        insert(database, 1..=1);
        assert_eq!(version(database), 1);
        tracking::check(db, &table, 0)
    })
    .unwrap();
    let undone = db.transaction(|db| {
        db.batch("INSERT INTO t (id) VALUES (2)")?;
        assert_eq!(tracking::current_version(db)?, Some(2));
        db.batch("INSERT INTO t (id) VALUES (2)")
    });
    assert!(undone.is_err());
    assert_eq!(version(database), 1);
}

#[test]
fn a_restore_that_left_no_trace_can_be_declared() {
    let database = &Database::postgres();
    tracked_table(database, "");
    insert(database, 1..=1);
    database.rowtide(&["adopt", "--restored"]).ok();
    assert_void(database, 1, "older than the history");
    assert_eq!(changes(database, version(database)), "");
}

#[test]
fn a_failover_or_a_base_backup_voids_only_what_it_lost() {
    for is_standby in [true, false] {
        let original = &Database::postgres();
        tracked_table(original, "");
        insert(original, 1..=1);
        let shared = version(original);
        insert(original, 2..=2);
        let successor = &Database::on(original.server().base_backup(is_standby));
        if is_standby {
            successor.sql("SELECT pg_promote()");
        }
        insert(original, 3..=3);
        let lost = version(original);
        insert(successor, 4..=6);
        assert!(successor.try_sql(&format!("SELECT sys.changetable_public_t({lost})")).code != Some(0));
        assert_void(successor, lost, "is void");
        assert_eq!(changes(successor, shared), "I|2 I|4 I|5 I|6");
        assert_eq!(changes(successor, version(successor)), "");
    }
}

#[test]
fn a_crash_keeps_recorded_versions_and_reuses_none() {
    let database = &Database::on(Postgres::start(&["wal_writer_delay = 10s"]));
    tracked_table(database, "");
    insert(database, 1..=1);
    let recorded = version(database);
    let unrecorded = database.sql(
        "SET synchronous_commit = off; INSERT INTO t VALUES (2);
         BEGIN READ ONLY; SELECT sys.change_tracking_current_version(); COMMIT",
    );
    database.server().kill();
    database.server().resume();
    insert(database, 3..=4);
    assert_void(database, unrecorded.parse().unwrap(), "is void");
    assert!(changes(database, recorded).ends_with("I|3 I|4"));
    let before_restart = version(database);
    database.server().restart();
    insert(database, 5..=5);
    assert_eq!(version(database), before_restart + 1);
}

#[test]
fn a_standby_answers_from_the_last_recorded_version() {
    let primary = &Database::postgres();
    tracked_table(primary, "");
    let standby = &Database::on(primary.server().base_backup(true));
    insert(primary, 1..=1);
    version(primary);
    insert(primary, 2..=2);
    wait_until("the standby has both rows", || standby.sql("SELECT count(*) FROM t") == "2");
    assert_eq!(
        (version(standby), changes(standby, 0), changes(standby, 1)),
        (1, "I|1 I|2".into(), "I|2".into())
    );
}
