//! Sharing the file's one write lock with the application.

use rowtide_testkit::{Database, wait_until};

use super::captured;
use crate::support::{Capture, NOTHING, numbers, words};

const TABLE: &str = "CREATE TABLE t (id integer PRIMARY KEY, v text); CREATE TABLE live (n)";
const BACKLOG: usize = 200_000;

/// Runs a command while an application with the usual busy timeout writes. Returns the values that
/// it saw `progress` take. Any failure ends its client, and so the test.
fn write_during(db: &Database, command: &str, progress: &str) -> Vec<usize> {
    let (mut application, mut seen) = (db.client(), Vec::new());
    let mut program = db.spawn(&words(command));
    while program.is_running() {
        let write =
            format!(".timeout 5000\nBEGIN IMMEDIATE; INSERT INTO live VALUES (1); {progress}; COMMIT");
        seen.push(application.sql(&write).parse().unwrap());
        std::thread::sleep(std::time::Duration::from_millis(20));
    }
    program.wait().ok();
    seen.dedup();
    seen
}

#[test]
fn the_application_keeps_writing_while_a_backlog_is_drained_and_cleaned_up() {
    for mode in ["WAL", "DELETE"] {
        let db = captured(&format!("PRAGMA journal_mode = {mode}; {TABLE}"));
        db.run("enable live");
        db.sql(&format!("INSERT INTO t SELECT n, 'a' FROM {}", numbers(1, BACKLOG)));
        let is_midway = |rows: &usize| (1..BACKLOG).contains(rows);
        let end = |order| {
            format!(
                "SELECT coalesce((SELECT id FROM cdc_main_t_CT ORDER BY __$start_lsn {order}, __$seqval {order} LIMIT 1), 0)"
            )
        };
        assert!(write_during(&db, "capture --once", &end("DESC")).iter().any(is_midway), "{mode}");
        assert_eq!(db.stored_rows(), BACKLOG);
        let mark = db.commit("INSERT INTO t VALUES (0, 'a')");
        let seen = write_during(&db, &format!("cleanup t --low-water-mark {mark}"), &end("ASC"));
        assert!(seen.iter().filter(|rows| is_midway(rows)).count() > 1, "{mode}: {seen:?}");
        assert_eq!(db.changes(&["t"]), ["2|0|a"]);
        assert_eq!(db.changes(&["live"]).len().to_string(), db.sql("SELECT count(*) FROM live"));
        assert_eq!(db.sql("PRAGMA journal_mode"), mode.to_lowercase());
    }
}

#[test]
fn a_scan_that_is_killed_halfway_shows_nothing_and_repeats_nothing() {
    let db = captured(TABLE);
    // The step that comes to the last row never ends.
    db.sql(&format!(
        "CREATE TRIGGER endless BEFORE INSERT ON cdc_main_t_CT WHEN NEW.id = {BACKLOG}
         BEGIN SELECT max(a.id + b.id + c.id) FROM t a, t b, t c; END"
    ));
    let before = db.scan();
    db.sql(&format!("INSERT INTO t SELECT n, 'a' FROM {}", numbers(1, BACKLOG)));
    let job = db.spawn(&["capture"]);
    wait_until("a step has committed", || db.stored_rows() > 0);
    drop(job);
    db.sql("UPDATE t SET v = 'b' WHERE id = 1");
    assert!(db.stored_rows() < BACKLOG);
    assert_eq!(db.run("lsn max"), before.to_string());
    assert_eq!(db.changes(&words(&format!("t --to {before}"))), NOTHING);
    db.sql("DROP TRIGGER endless");
    db.scan();
    let summary = "SELECT count(*), count(DISTINCT id), count(DISTINCT __$start_lsn) FROM cdc_main_t_CT";
    assert_eq!(db.sql(summary), format!("{}|{BACKLOG}|1", BACKLOG + 2));
    assert_eq!(db.sql("SELECT count(*) FROM rowtide_log"), "0");
}

#[test]
fn the_job_outlasts_a_long_transaction() {
    let db = captured(&format!("PRAGMA journal_mode = DELETE; {TABLE}"));
    let (job, mut application) = (db.spawn(&["capture"]), db.client());
    wait_until("the job runs", || job.stderr().contains("capturing"));
    application.sql("BEGIN EXCLUSIVE; INSERT INTO t VALUES (1, 'a')");
    wait_until("the job has given up waiting", || job.stderr().contains("holds the SQLite file's lock"));
    application.sql("COMMIT");
    wait_until("the change is captured", || db.stored_rows() == 1);
    job.terminate().ok();
}
