//! The replication slot and the publication: keeping them, and losing them.

use rowtide_testkit::{Database, Postgres, wait_until};

use crate::support::*;

const DROP_SLOT: &str = "SELECT pg_drop_replication_slot(rowtide.slot_name());";
const CREATE_SLOT: &str = "SELECT pg_create_logical_replication_slot(rowtide.slot_name(), 'pgoutput');";

fn with_history(settings: &[&str]) -> Database {
    let db = captured_with(settings, T);
    db.sql("INSERT INTO t VALUES (1)");
    db.capture();
    db.await_answer("SELECT active FROM pg_replication_slots", "f");
    db
}

#[test]
fn an_idle_database_frees_its_wal_and_does_not_chase_its_own_writes() {
    let db = captured_with(&["autovacuum = off"], T);
    let (other, _capture) = (db.sibling("other"), db.start_capture());
    for writer in [&other, &db] {
        let end = writer
            .line("CREATE TABLE noise AS SELECT generate_series(1, 50000); SELECT pg_current_wal_lsn()");
        let is_freed = format!("CHECKPOINT; SELECT restart_lsn >= '{end}' FROM pg_replication_slots");
        db.await_answer(&is_freed, "t");
    }
    let position = "SELECT position FROM rowtide.capture_state;";
    wait_until("the position comes to rest", || {
        let answers = db.sql(&format!("{position} DO 'BEGIN PERFORM pg_sleep(2.5); END'; {position}"));
        answers.split_once('\n').is_some_and(|(before, after)| before == after)
    });
}

#[test]
fn a_dropped_slot_is_a_gap_and_history_is_kept() {
    let db = with_history(&[]);
    db.sql(&format!("{DROP_SLOT} INSERT INTO t VALUES (2)"));
    assert!(db.rowtide(&["status"]).ok().contains("slot was dropped"));
    db.assert_gap_then_recovery("slot was dropped");
    assert_eq!(db.stored("id"), "2|1 2|99");
}

#[test]
fn a_recreated_slot_is_a_gap() {
    let db = with_history(&[]);
    db.sql(&format!("INSERT INTO t VALUES (2); {DROP_SLOT} {CREATE_SLOT}"));
    db.assert_gap_then_recovery("slot was recreated");
}

#[test]
fn a_slot_past_the_cap_on_wal_is_a_gap() {
    let db = with_history(&["max_slot_wal_keep_size = 1MB"]);
    for id in 2..5 {
        db.sql(&format!("INSERT INTO t VALUES ({id}); SELECT pg_switch_wal(); CHECKPOINT"));
    }
    db.assert_gap_then_recovery("max_slot_wal_keep_size");
}

#[test]
fn a_slot_that_is_older_than_its_publication_is_a_gap_and_no_dead_end() {
    let db = with_history(&[]);
    db.sql("DROP PUBLICATION rowtide; INSERT INTO t VALUES (2); CREATE PUBLICATION rowtide FOR TABLE t");
    db.assert_gap_then_recovery("publication");
}

#[test]
fn a_dropped_publication_is_a_gap() {
    in_every_setup(T, |db| {
        db.sql("DROP PUBLICATION rowtide; INSERT INTO t VALUES (2)");
        db.capture();
        db.assert_gap_then_recovery("publication");
    });
}

#[test]
fn a_publication_that_left_out_deletes_for_a_time_is_a_gap() {
    let db = with_history(&[]);
    db.sql("ALTER PUBLICATION rowtide SET (publish = 'insert'); DELETE FROM t");
    db.assert_gap_then_recovery("publication");
    db.sql("DELETE FROM t");
    assert_eq!(db.stored("id"), "2|1 2|99 1|99");
}

#[test]
fn an_open_transaction_that_holds_up_the_slot_is_named_and_nothing_stays() {
    let db = Database::postgres();
    db.sql(&format!("{T} CREATE TABLE other (id int)"));
    let (before, mut writer) = (db.footprint(), db.client());
    let session = writer.sql("BEGIN; INSERT INTO other VALUES (1); SELECT pg_backend_pid()");
    db.rowtide(&["enable", "t"]).fails_with(&[&format!("session {session}"), "fix:"]);
    assert_eq!(db.footprint(), before);
    writer.sql("COMMIT");
    db.enable(&["t"]);
}

#[test]
fn capture_refuses_to_become_a_synchronous_standby() {
    let db = captured_with(&["synchronous_commit = local"], T);
    let running = db.start_capture();
    db.sql("ALTER SYSTEM SET synchronous_standby_names = 'ANY 1 (*)'; SELECT pg_reload_conf()");
    let message = ["synchronous_standby_names", "by name"];
    running.wait().fails_with(&message);
    db.rowtide(&["capture", "--once"]).fails_with(&message);
    db.rowtide(&["enable", "t"]).fails_with(&message);
    db.sql("ALTER SYSTEM SET synchronous_standby_names = 'spare'; SELECT pg_reload_conf(); INSERT INTO t VALUES (1)");
    db.await_answer("SHOW synchronous_standby_names", "spare");
    assert_eq!(db.stored("id"), "2|1");
}

#[test]
fn enabling_says_that_wal_is_kept_and_how_to_cap_it() {
    let db = Database::on(Postgres::start(&[]));
    db.sql(T);
    let said = db.enable(&["t"]);
    assert!(said.contains("keeps its WAL") && said.contains("max_slot_wal_keep_size"), "{said}");
    db.rowtide(&["disable", "t"]).ok();
    assert_eq!(db.line("SELECT count(*) FROM pg_replication_slots"), "0");
}
