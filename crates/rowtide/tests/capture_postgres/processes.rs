//! Capture processes and servers that die, freeze and come back.

use crate::support::*;

const IDS: &str = "SELECT id FROM cdc.public_t_CT ORDER BY __$start_lsn";

#[test]
fn a_second_process_takes_over_from_a_killed_one() {
    let db = captured(T);
    let (first, _second) = (db.start_capture(), db.spawn(&["capture"]));
    db.sql("INSERT INTO t VALUES (1)");
    db.await_answer(IDS, "1");
    drop(first);
    db.sql("INSERT INTO t VALUES (2)");
    db.await_answer(IDS, "1 2");
    assert_eq!(db.gaps(), "");
}

#[test]
fn a_process_that_froze_in_a_scan_is_replaced_and_stores_nothing_twice() {
    let db = captured(T);
    let (first, second, mut blocker) = (db.start_capture(), db.spawn(&["capture"]), db.client());
    blocker.sql("BEGIN; LOCK rowtide.transactions IN SHARE MODE");
    db.sql("INSERT INTO t VALUES (1)");
    db.await_answer(SCAN_IS_HELD, "t");
    first.signal("STOP");
    drop(blocker);
    db.sql("INSERT INTO t VALUES (2)");
    db.await_answer(IDS, "1 2");
    first.signal("CONT");
    second.terminate().ok();
    db.sql("INSERT INTO t VALUES (3)");
    db.await_answer(IDS, "1 2 3");
    assert_eq!(db.gaps(), "");
}

#[test]
fn capture_lets_the_server_shut_down_and_goes_on_after_a_restart_or_a_crash() {
    let db = captured(T);
    let capture = db.start_capture();
    db.sql("INSERT INTO t VALUES (1)");
    db.server().restart();
    db.sql("INSERT INTO t VALUES (2)");
    db.await_answer(IDS, "1 2");
    db.server().kill();
    db.server().resume();
    db.sql("INSERT INTO t VALUES (3)");
    db.await_answer(IDS, "1 2 3");
    assert_eq!(db.gaps(), "");
    capture.terminate().ok();
}

#[test]
fn tables_can_be_enabled_and_disabled_under_a_running_capture() {
    let db = captured(&format!("{T} CREATE TABLE u (id int)"));
    let mut capture = db.start_capture();
    db.enable(&["u"]);
    db.sql("INSERT INTO u VALUES (1)");
    db.await_answer("SELECT id FROM cdc.public_u_CT", "1");
    db.rowtide(&["disable", "--all"]).ok();
    assert_eq!(db.line("SELECT count(*) FROM pg_replication_slots"), "0");
    db.enable(&["t"]);
    db.sql("INSERT INTO t VALUES (2)");
    db.await_answer(IDS, "2");
    assert!(capture.is_running());
}
