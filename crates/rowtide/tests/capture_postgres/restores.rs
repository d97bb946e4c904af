//! Dumps, base backups, failover, and leaving no trace.

use rowtide_testkit::Database;

use crate::support::*;

fn with_history() -> Database {
    let db = captured(T);
    db.sql("INSERT INTO t VALUES (1)");
    db.capture();
    db
}

/// The copy takes writes, runs nothing until it is adopted, and then goes on after a gap.
fn assert_passive_until_adopted(copy: &Database) {
    copy.sql("INSERT INTO t VALUES (2); UPDATE t SET v = 'a'; ALTER TABLE t ADD n int; TRUNCATE t");
    copy.rowtide(&["capture", "--once"]).fails_with(&["runs nothing here", "rowtide adopt"]);
    assert!(copy.rowtide(&["status"]).ok().contains("passive"));
    assert_eq!(
        copy.line("SELECT count(*) FROM pg_replication_slots WHERE database = current_database()"),
        "0"
    );
    assert_eq!(copy.line(&format!("SELECT id FROM {}", whole_range("all", "all"))), "1");
    copy.rowtide(&["adopt"]).ok();
    copy.assert_gap_then_recovery("restored");
    assert_eq!(copy.stored("id, n"), "2|1| 2|99|");
}

#[test]
fn a_restored_dump_is_passive_until_adopted() {
    let db = with_history();
    for copy in [db.sibling("copy"), Database::postgres()] {
        copy.sql(&db.dump(&[]));
        assert_passive_until_adopted(&copy);
    }
    db.sql("INSERT INTO t VALUES (3)");
    assert_eq!(db.stored("id"), "2|1 2|3");
}

#[test]
fn a_role_that_is_no_superuser_can_dump_restore_and_adopt() {
    let server = Database::postgres();
    let (db, copy) = (server.limited_sibling("shop"), server.limited_sibling("staging"));
    db.sql(T);
    db.enable(&["t"]);
    db.sql("INSERT INTO t VALUES (1)");
    db.capture();
    copy.sql(&db.dump(&["--no-owner"]));
    assert_passive_until_adopted(&copy);
}

#[test]
fn a_dump_that_is_restored_over_its_original_is_passive_too() {
    let db = with_history();
    let dump = db.dump(&["--clean"]);
    db.sql("INSERT INTO t VALUES (2)");
    db.capture();
    db.sql(&dump);
    db.rowtide(&["capture", "--once"]).fails_with(&["restored", "rowtide adopt"]);
    db.rowtide(&["adopt"]).ok();
    db.assert_gap_then_recovery("restored");
    assert_eq!(db.stored("id"), "2|1 2|99");
}

#[test]
fn a_backup_role_that_bypasses_row_security_dumps_the_history() {
    let db = with_history();
    db.sql("CREATE ROLE backup LOGIN BYPASSRLS IN ROLE pg_read_all_data");
    let copy = db.sibling("copy");
    copy.sql(&db.as_role("backup").dump(&[]));
    assert_eq!(copy.line("SELECT id FROM cdc.public_t_CT"), "1");
}

#[test]
fn a_base_backup_is_passive_until_adopted() {
    assert_passive_until_adopted(&Database::on(with_history().server().base_backup(false)));
}

#[test]
fn a_base_backup_is_recognised_before_capture_has_run_on_it() {
    let copy = Database::on(with_history().server().base_backup(false));
    assert!(copy.rowtide(&["status"]).ok().contains("passive"));
    copy.rowtide(&["adopt"]).ok();
    copy.assert_gap_then_recovery("restored");
}

#[test]
fn a_standby_serves_reads_and_is_passive_once_promoted() {
    let primary = with_history();
    let standby = Database::on(primary.server().base_backup(true));
    assert_eq!(standby.changes(&["t"]), ["2|1|"]);
    assert!(standby.rowtide(&["status"]).ok().contains("standby"));
    for command in [&["capture", "--once"][..], &["enable", "t"], &["adopt"], &["disable", "t"]] {
        standby.rowtide(command).fails_with(&["standby", "primary"]);
    }
    standby.sql("SELECT pg_promote()");
    assert_passive_until_adopted(&standby);
}

/// Before version 17 no slot can be synchronised, and a failover is a gap.
#[test]
fn a_failover_needs_no_reload_where_the_slot_was_synchronised() {
    let primary = with_history();
    let standby = Database::on(primary.server().base_backup(true));
    let (can_synchronise, copy) = (primary.version() >= 17, Database::sqlite());
    let sync = ["sync", "t", "--to", copy.url(), "--once"];
    primary.rowtide(&sync).ok();
    if can_synchronise {
        primary.sql("SELECT pg_create_physical_replication_slot('standby')");
        standby.sql(
            "ALTER SYSTEM SET primary_slot_name = standby; ALTER SYSTEM SET hot_standby_feedback = on;
             ALTER SYSTEM SET sync_replication_slots = on; SELECT pg_reload_conf()",
        );
        rowtide_testkit::wait_until("the slot is on the standby", || {
            primary.sql("SELECT pg_log_standby_snapshot()");
            primary.capture();
            standby.line("SELECT synced AND NOT temporary FROM pg_replication_slots") == "t"
        });
    }
    primary.sql("INSERT INTO t VALUES (2)");
    standby.await_answer("SELECT max(id) FROM t", "2");
    primary.server().kill();
    standby.sql("SELECT pg_promote(); INSERT INTO t VALUES (3)");
    if can_synchronise {
        assert_eq!(standby.stored("id"), "2|1 2|2 2|3");
        assert_eq!(standby.gaps(), "");
    } else {
        standby.rowtide(&["capture", "--once"]).fails_with(&["promoted", "--replaces-original"]);
        standby.rowtide(&["adopt", "--replaces-original"]).ok();
        standby.assert_gap_then_recovery("promoted");
    }
    let synced = standby.rowtide(&sync);
    synced.ok();
    assert_eq!(synced.stderr.contains("copied"), !can_synchronise, "{}", synced.stderr);
    assert_eq!(copy.sql("SELECT * FROM t ORDER BY id"), standby.sql("SELECT * FROM t ORDER BY id"));
}

#[test]
fn after_uninstall_the_schema_is_as_it_was() {
    let server = Database::postgres();
    for db in [server.limited_sibling("limited"), server.clone()] {
        db.sql(
            "CREATE TABLE t (id int PRIMARY KEY, v text); CREATE TABLE keyless (id int);
             CREATE TABLE by_index (id int NOT NULL UNIQUE); ALTER TABLE by_index REPLICA IDENTITY USING INDEX by_index_id_key;
             CREATE TABLE whole (id int); ALTER TABLE whole REPLICA IDENTITY FULL;
             CREATE TABLE nothing (id int); ALTER TABLE nothing REPLICA IDENTITY NOTHING;
             CREATE TABLE p (id int PRIMARY KEY) PARTITION BY LIST (id); CREATE TABLE p1 PARTITION OF p DEFAULT",
        );
        let before = db.footprint();
        db.enable(&["public.*"]);
        db.enable(&["t", "--instance", "second"]);
        db.sql("INSERT INTO t VALUES (1); INSERT INTO p VALUES (1); TRUNCATE p");
        let _capture = db.start_capture();
        db.rowtide(&["uninstall"]).ok();
        assert_eq!(db.footprint(), before);
    }
}

#[test]
fn a_late_look_at_the_catalog_brings_no_publication_back() {
    let db = captured(T);
    db.rowtide(&["disable", "--all"]).ok();
    rowtide::capture::jobs::log_end(&mut db.connect()).unwrap();
    assert_eq!(db.line("SELECT count(*) FROM pg_publication"), "0");
}

#[test]
fn a_copy_can_be_uninstalled_without_harm_to_its_original() {
    let db = with_history();
    let copy = db.sibling("copy");
    copy.sql(&db.dump(&[]));
    copy.rowtide(&["uninstall"]).ok();
    assert!(!copy.dump(&[]).contains("rowtide"));
    db.sql("INSERT INTO t VALUES (2)");
    assert_eq!((db.stored("id"), db.gaps()), ("2|1 2|2".into(), "".into()));
}
