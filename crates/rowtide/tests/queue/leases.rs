//! Workers that are slow, frozen, killed or asked to stop.

use rowtide::queue::{NewTask, State};
use rowtide_testkit::{Database, on_both_engines, wait_until};

use crate::support::*;

on_both_engines!(
    heartbeats_keep_a_task_for_longer_than_the_lease,
    a_worker_that_stalled_cannot_report_its_task,
    a_task_that_kills_its_workers_dies_alone,
    a_stopping_worker_finishes_what_runs_and_leaves_the_rest,
    a_task_that_outlasts_the_grace_goes_back_with_its_attempt,
);

/// It goes on until a file is named after its attempt.
const GATED: &str = "echo $ROWTIDE_TASK_ATTEMPT >> started
    until [ -e go$ROWTIDE_TASK_ATTEMPT ] || [ ! -e started ]; do sleep 0.05; done
    echo $ROWTIDE_TASK_ATTEMPT; echo $ROWTIDE_TASK_ATTEMPT >> ended";

/// No pause of the machine ends it: only [`end_leases`] does.
const LONG_LEASE: &str = "--lease=3600";

fn end_leases(db: &Database) {
    if db.engine() == rowtide_db::Engine::Postgres {
        // A renewal may still be on its way.
        db.sql(
            "SELECT pg_terminate_backend(pid, 60000) FROM pg_stat_activity WHERE application_name = 'rowtide'",
        );
    }
    db.connect().batch("UPDATE rowtide.workers SET expires_at = started_at").unwrap();
}

fn heartbeats_keep_a_task_for_longer_than_the_lease(db: &Database) {
    let options = ["--lease", "3", "--program", &db.link().script("slow", "sleep 5")];
    let _workers = [(); 2].map(|()| db.spawn_worker(&options));
    // A machine that stalls for a whole lease rightly costs an attempt.
    wait_until("a task runs in one attempt", || {
        db.await_state(db.enqueue(task("slow", "{}")), State::Succeeded).attempts == 1
    });
}

fn a_worker_that_stalled_cannot_report_its_task(db: &Database) {
    let (id, gated) = (db.link().enqueue(task("gated", "{}")), db.script("gated", GATED));
    let stalled = db.spawn_worker(&[LONG_LEASE, "--program", &gated]);
    wait_until("it has started", || db.file("started") == "1");
    db.freeze(&stalled);
    db.touch("go1");
    wait_until("the first attempt has succeeded unseen", || db.file("ended") == "1");
    end_leases(db);
    let _other = db.spawn_worker(&[LONG_LEASE, "--program", &gated]);
    wait_until("the other worker has it", || db.file("started") == "1\n2");
    stalled.signal("CONT");
    wait_until("the report is rejected", || stalled.stderr().contains("rejected"));
    assert_eq!(db.task(id).state, State::Running);
    db.touch("go2");
    assert_eq!(result(&db.await_state(id, State::Succeeded)), "2");
}

fn a_task_that_kills_its_workers_dies_alone(db: &Database) {
    db.rowtide(&["server", "add", "here", db.url(), "--max-tasks", "2"]).ok();
    let of_key = |task| NewTask { order_key: Some("k".into()), ..task };
    let poison = db.enqueue(NewTask { max_attempts: 2, ..of_key(task("poison", "{}")) });
    let bystander = db.enqueue(NewTask { max_attempts: 1, ..task("slow", "{}") });
    let next_of_key = db.enqueue(of_key(task("slow", "{}")));
    let programs = [db.script("poison", "echo >> kills; kill -9 $PPID"), db.script("slow", "sleep 0.5")];
    let options = ["--drain", LONG_LEASE, "--program", &programs[0], "--program", &programs[1]];
    wait_until("a worker survives", || {
        end_leases(db);
        db.spawn_worker(&options).wait().code == Some(0)
    });
    let dead = db.task(poison);
    assert_eq!((dead.state, dead.attempts), (State::Dead, 2));
    assert_error(&dead, &["died or stalled"]);
    assert_eq!([bystander, next_of_key].map(|id| db.task(id).state), [State::Succeeded; 2]);
}

fn a_stopping_worker_finishes_what_runs_and_leaves_the_rest(db: &Database) {
    db.link();
    let [first, second] = [(); 2].map(|()| db.enqueue(task("gated", "{}")));
    let worker = db.spawn_worker(&["--concurrency", "1", "--program", &db.script("gated", GATED)]);
    wait_until("it has started", || db.file("started") == "1");
    worker.signal("TERM");
    wait_until("it is stopping", || worker.stderr().contains("stopping"));
    db.touch("go1");
    worker.wait().ok();
    assert_eq!(db.task(first).state, State::Succeeded);
    assert_eq!((db.task(second).state, db.task(second).attempts), (State::Ready, 0));
    assert!(db.rowtide(&["status"]).ok().contains("0 workers"));
}

fn a_task_that_outlasts_the_grace_goes_back_with_its_attempt(db: &Database) {
    let id = db.link().enqueue(task("gated", "{}"));
    let worker = db.spawn_worker(&["--grace", "0", "--program", &db.script("gated", GATED)]);
    wait_until("it has started", || db.file("started") == "1");
    worker.terminate().ok();
    assert_eq!((db.task(id).state, db.task(id).attempts), (State::Ready, 0));
}
