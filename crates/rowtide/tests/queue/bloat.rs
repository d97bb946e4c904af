//! A snapshot that keeps finished tasks from being vacuumed, while many others wait for tomorrow.

use rowtide::queue::State;
use rowtide_testkit::{Database, Postgres, wait_until};

use crate::support::*;

const ROUND: i64 = 15_000;

fn enqueue(db: &Database, count: i64, run_at: &str) {
    db.sql(&format!(
        "SELECT count(rowtide.enqueue('here', program => 'fine', run_at => {run_at})) FROM generate_series(1, {count})"
    ));
}

fn run_round(db: &Database) {
    enqueue(db, ROUND, "now()");
    drain(db.worker().handler("fine", |_| Ok(())));
}

/// How many rows have been read from the table of live tasks, by sessions that have ended.
fn rows_read(db: &Database) -> i64 {
    let others = "SELECT count(*) FROM pg_stat_activity WHERE application_name = 'rowtide'";
    wait_until("the worker's sessions have ended", || db.sql(others) == "0");
    let read = "SELECT seq_tup_read + idx_tup_fetch FROM pg_stat_user_tables WHERE relname = 'live_tasks'";
    db.sql(read).parse().unwrap()
}

#[test]
fn claims_pass_over_no_waiting_task_and_the_blocker_is_named_and_space_is_reused() {
    let db = Database::on(Postgres::start(&["autovacuum = off"]));
    enqueue(db.link(), 4 * ROUND, "now() + interval '1 day'");
    let mut report = db.client();
    let blocker = report.sql("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT pg_backend_pid()");
    let before = rows_read(&db);
    run_round(&db);
    run_round(&db);
    let read = rows_read(&db) - before;
    assert!((2 * ROUND..10 * ROUND).contains(&read), "{read} rows were read");
    let status = db.rowtide(&["status"]).ok();
    assert!(status.contains(&blocker) && status.contains("from being vacuumed"), "{status}");

    report.sql("COMMIT");
    assert!(!db.rowtide(&["status"]).ok().contains("vacuumed"));
    let size = || db.sql("SELECT pg_relation_size('rowtide.live_tasks')");
    let bloated = size();
    db.sql("VACUUM rowtide.live_tasks");
    run_round(&db);
    assert_eq!((size(), db.count(State::Succeeded)), (bloated, 3 * ROUND));
}
