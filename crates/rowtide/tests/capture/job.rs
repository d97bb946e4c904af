//! The capture job.

use rowtide_testkit::{Database, on_both_engines, wait_until};
use serde_json::Value as Json;

use crate::support::{Capture, NOTHING, texts, words, write_transactions};

on_both_engines!(
    a_round_takes_maxtrans_times_maxscans_transactions,
    a_polling_job_pauses_even_with_a_backlog,
    a_scheduled_job_waits_for_its_time,
    a_stopped_job_loses_nothing,
    settings_have_sql_servers_defaults_and_limits,
    statistics_count_scans_and_keep_the_last_32,
    a_failing_scan_is_reported_and_loses_nothing,
    an_idle_database_moves_its_maximum_lsn_on,
    a_second_process_takes_over,
    a_frozen_process_is_replaced_and_repeats_nothing,
);

fn inserts(count: usize) -> Vec<String> {
    (1..=count).map(|id| format!("2|{id}|a")).collect()
}

/// The sessions that stored something, without the aggregate.
fn scans(db: &Database) -> Vec<Json> {
    let sessions = db.view("dm_cdc_log_scan_sessions").into_iter();
    sessions.filter(|session| session["session_id"] != 0 && session["tran_count"] != 0).collect()
}

fn a_round_takes_maxtrans_times_maxscans_transactions(db: &Database) {
    db.capture_plain_t();
    db.run("job set --maxtrans 2 --maxscans 3 --continuous false");
    write_transactions(db, 1..=9);
    assert_eq!(db.run("capture"), "Captured 6 changes in 6 transactions.");
    assert_eq!(db.changes(&["t"]), inserts(6));
    assert_eq!(db.run("capture"), "Captured 3 changes in 3 transactions.");
    assert_eq!(texts(&scans(db), "tran_count"), ["2", "2", "2", "2", "1"]);
    assert_eq!(db.changes(&["t"]), inserts(9));
}

fn a_polling_job_pauses_even_with_a_backlog(db: &Database) {
    db.capture_plain_t();
    db.run("job set --maxtrans 2 --maxscans 1 --pollinginterval 1h");
    write_transactions(db, 1..=7);
    let job = db.spawn(&["capture"]);
    wait_until("the round is over", || db.status()["state"] == "waiting");
    assert_eq!(db.stored_rows(), 2);
    db.run("job set --pollinginterval 1");
    wait_until("further rounds have run", || db.stored_rows() == 7);
    job.terminate().ok();
}

fn a_scheduled_job_waits_for_its_time(db: &Database) {
    db.capture_plain_t();
    db.rowtide(&["job", "set", "--maxtrans", "1", "--schedule", "0 0 29 2 * Europe/Berlin"]).ok();
    let job = db.spawn(&["capture"]);
    write_transactions(db, 1..=12);
    let read = db.rowtide(&["changes", "t"]);
    assert!(read.ok().is_empty() && read.stderr.contains("stopped or scheduled"), "{read:?}");
    assert_eq!(db.status()["state"], "waiting");
    db.rowtide(&["job", "set", "--schedule", "* * * * * *"]).ok();
    wait_until("the job has run", || db.stored_rows() == 12);
    assert!(!db.run("job set --schedule none").contains("schedule"));
    wait_until("the job follows the log", || db.status()["state"] == "running");
    job.terminate().ok();
}

fn a_stopped_job_loses_nothing(db: &Database) {
    db.capture_plain_t();
    let job = db.spawn(&["capture"]);
    wait_until("the job runs", || db.status()["state"] == "running");
    assert_eq!(db.run("job stop"), db.run("job stop capture"));
    write_transactions(db, 1..=2);
    assert_eq!(db.changes(&["t"]), NOTHING);
    db.scan();
    write_transactions(db, 3..=3);
    assert_eq!(db.changes(&["t"]), inserts(2));
    assert_eq!(db.run("job start"), db.run("job start capture"));
    wait_until("the job has caught up", || db.stored_rows() == 3);
    job.terminate().ok();
}

fn settings_have_sql_servers_defaults_and_limits(db: &Database) {
    db.capture_plain_t();
    let defaults = "capture job: started, maxtrans 500, maxscans 10, continuous true, pollinginterval 0 s\n\
                    cleanup job: started, retention 4320 min, threshold 5000, consumer-limit 20160 min";
    for (settings, phrase) in [
        ("--maxtrans 0", "maxtrans cannot be 0"),
        ("--maxtrans 7 --maxscans -1", "maxscans cannot be -1"),
        ("--pollinginterval 86401", "0 to 86400"),
        ("--continuous false --pollinginterval 5", "not continuous"),
        ("--retention 52594801", "1 to 52594800"),
        ("--retention 90s", "no whole number of minutes"),
        ("--threshold 0", "threshold cannot be 0"),
        ("capture --retention 5", "no setting of the capture job"),
        ("cleanup --maxtrans 5", "no setting of the cleanup job"),
        ("--schedule often", "is no schedule"),
    ] {
        db.refuses(&format!("job set {settings}"), &[phrase, "fix:"]);
    }
    db.rowtide(&["job", "set", "--schedule", "0 0 30 2 *"]).fails_with(&["never due"]);
    assert_eq!(db.run("job show"), defaults);
    db.run("job set --pollinginterval 5");
    assert!(db.run("job set --continuous false").ends_with("continuous false, pollinginterval 0 s"));
    assert!(db.run("job set --pollinginterval 2m").ends_with("continuous true, pollinginterval 120 s"));
    db.run("job set --retention 2d");
    let shown: Vec<Json> = serde_json::from_str(&db.run("job show --format json")).unwrap();
    assert_eq!([texts(&shown, "retention"), texts(&db.view("cdc_jobs"), "retention")], [["0", "2880"]; 2]);
}

fn statistics_count_scans_and_keep_the_last_32(db: &Database) {
    db.capture_plain_t();
    db.run("job set --maxtrans 1");
    write_transactions(db, 1..=40);
    let last = db.commit("UPDATE t SET v = 'b' WHERE id <= 3").to_string();
    db.scan();
    db.scan();
    let sessions = db.view("dm_cdc_log_scan_sessions");
    let [aggregate, .., newest, empty] = &sessions[..] else { panic!("{sessions:?}") };
    let fields = |session: &Json, names: &str| {
        words(names).iter().map(|name| session[name].to_string()).collect::<Vec<_>>()
    };
    assert_eq!(sessions.len(), 33);
    assert_eq!(fields(aggregate, "scan_phase tran_count command_count"), ["\"Aggregate\"", "41", "43"]);
    assert_eq!(fields(newest, "scan_phase tran_count command_count"), ["\"Done\"", "1", "3"]);
    assert_eq!(newest["last_commit_cdc_lsn"], format!("{}:{}:{}", &last[2..10], &last[10..18], &last[18..]));
    assert_eq!(fields(empty, "empty_scan_count duration latency"), ["3", "0", "0"]);
}

fn a_failing_scan_is_reported_and_loses_nothing(db: &Database) {
    db.capture_plain_t();
    let hide = format!("ALTER TABLE {} RENAME v TO hidden", db.change_table());
    let restore = format!("ALTER TABLE {} RENAME hidden TO v", db.change_table());
    db.sql(&hide);
    write_transactions(db, 1..=1);
    db.refuses("capture --once", &["column"]);
    let job = db.spawn(&["capture"]);
    wait_until("the job has failed", || job.stderr().contains("will try again"));
    assert_eq!(db.view("dm_cdc_errors").len(), 1);
    assert!(db.run("status").contains("problem: recent error"));
    db.sql(&restore);
    wait_until("the job has recovered", || db.status()["state"] == "running");

    // The same failure after a success is a new one.
    db.sql(&hide);
    write_transactions(db, 2..=2);
    wait_until("the job has failed again", || db.view("dm_cdc_errors").len() == 2);
    assert_eq!(db.status()["state"], "stalled");
    db.sql(&restore);
    assert_eq!(db.changes(&["t"]), inserts(2));
}

fn an_idle_database_moves_its_maximum_lsn_on(db: &Database) {
    db.capture_plain_t();
    db.sql("INSERT INTO t VALUES (1, 'a')");
    let before = db.scan();
    crate::support::redate(db, rowtide::Lsn::ZERO, "2026-01-01T00:00");
    assert!(db.scan() > before);
    assert_eq!(db.view("lsn_time_mapping").pop().unwrap()["tran_id"], "0x00");
}

fn a_second_process_takes_over(db: &Database) {
    db.capture_plain_t();
    let first = db.spawn(&["capture"]);
    wait_until("the first works", || first.stderr().contains("capturing"));
    let second = db.spawn(&["capture"]);
    write_transactions(db, 1..=20);
    assert!(db.run("capture --once").contains("The process that is capturing"));
    assert_eq!((db.stored_rows(), second.stderr()), (20, String::new()));
    write_transactions(db, 21..=30);
    drop(first);
    write_transactions(db, 31..=40);
    wait_until("the second has caught up", || db.stored_rows() >= 40);
    assert_eq!(db.changes(&["t"]), inserts(40));
    second.terminate().ok();
}

fn a_frozen_process_is_replaced_and_repeats_nothing(db: &Database) {
    db.capture_plain_t();
    let first = db.spawn(&["capture"]);
    wait_until("the first is idle", || db.view("dm_cdc_log_scan_sessions").len() > 1);
    db.freeze(&first);
    write_transactions(db, 1..=5);
    let second = db.spawn(&["capture"]);
    wait_until("the second has taken over", || db.stored_rows() == 5);
    first.signal("CONT");
    write_transactions(db, 6..=10);
    second.terminate().ok();
    write_transactions(db, 11..=15);
    wait_until("the first works again", || db.stored_rows() >= 15);
    assert_eq!(db.changes(&["t"]), inserts(15));
}
