//! The life of a task, with Rust handlers.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use rowtide::Stop;
use rowtide::queue::{self, Failure, NewTask, State};
use rowtide_testkit::{Database, on_both_engines, wait_until};

use crate::support::*;

on_both_engines!(
    higher_priorities_run_first_and_then_the_oldest,
    a_task_is_retried_until_it_is_a_dead_letter,
    a_retry_waits_for_its_pause,
    a_panic_or_bad_arguments_fail_that_task_alone,
    a_timeout_ends_even_a_handler_that_ignores_it,
    tasks_can_be_cancelled_before_and_while_they_run,
    a_server_limit_holds_over_all_workers,
    results_go_when_their_time_is_up,
    a_task_goes_to_a_worker_that_has_its_program,
    enqueuing_is_part_of_the_open_transaction,
    list_and_status_show_what_there_is,
);

fn higher_priorities_run_first_and_then_the_oldest(db: &Database) {
    db.link();
    for (number, priority) in [(4, 0), (6, i16::MIN), (2, 5), (5, 0), (1, i16::MAX), (3, 5)] {
        db.enqueue(NewTask { priority, ..task("note", &format!("[{number}]")) });
    }
    let seen = Seen::default();
    let mut worker = db.worker().handler("note", seen.handler());
    worker.concurrency = 1;
    drain(worker);
    assert_eq!(seen.all(), [1, 2, 3, 4, 5, 6]);
    assert_eq!(result(&db.task(1)), "4");
}

fn a_task_is_retried_until_it_is_a_dead_letter(db: &Database) {
    let id = db.link().enqueue(NewTask { max_attempts: 3, ..task("flaky", "{}") });
    let worker = db.worker().handler("flaky", |attempt| match attempt.number() {
        number @ ..5 => Err(Failure::new(format!("failure {number}\0"))),
        number => Ok(number),
    });
    drain(worker.clone());
    let dead = db.task(id);
    assert_eq!((dead.state, dead.attempts), (State::Dead, 3));
    assert_error(&dead, &["failure 3"]);
    assert!(db.rowtide(&["status"]).ok().contains("dead letters"));

    assert_eq!(db.rowtide(&["task", "retry", "--dead"]).ok(), "Retrying 1 task.");
    drain(worker);
    assert_eq!(result(&db.await_state(id, State::Succeeded)), "5");
    db.rowtide(&["task", "retry", &id.to_string()]).fails_with(&["succeeded"]);
}

fn a_retry_waits_for_its_pause(db: &Database) {
    let id = db.link().enqueue(NewTask { retry_delay: Duration::from_secs(600), ..task("once", "{}") });
    let _worker = start(db.worker().handler("once", |attempt| match attempt.number() {
        1 => Err(Failure::new("not yet")),
        _ => Ok(()),
    }));
    let waiting = db.await_state(id, State::Scheduled);
    assert!(waiting.run_at >= waiting.started_at.unwrap() + Duration::from_secs(600));
    db.rowtide(&["task", "retry", &id.to_string()]).ok();
    assert_eq!(db.await_state(id, State::Succeeded).attempts, 2);
}

fn a_panic_or_bad_arguments_fail_that_task_alone(db: &Database) {
    db.link();
    let [panics, misfits, unknown, fine] =
        [("div", "[0]"), ("div", r#"["x"]"#), ("nope", "{}"), ("div", "[2]")]
            .map(|(program, args)| db.enqueue(task(program, args)));
    drain(db.worker().handler("div", |attempt| Ok(10 / attempt.args::<[i64; 1]>()?[0])));
    let ended = |id| (db.task(id).state, db.task(id).attempts);
    assert_eq!([panics, misfits, unknown].map(ended), [(State::Dead, 5), (State::Dead, 1), (State::Dead, 1)]);
    assert_error(&db.task(panics), &["panicked", "divide by zero"]);
    assert_error(&db.task(misfits), &["bad arguments"]);
    assert_error(&db.task(unknown), &["no program nope"]);
    assert_eq!(result(&db.task(fine)), "5");
}

fn a_timeout_ends_even_a_handler_that_ignores_it(db: &Database) {
    db.link();
    let brief =
        |program| NewTask { timeout: Duration::from_millis(100), max_attempts: 1, ..task(program, "{}") };
    let [heeds, ignores] = ["heeds", "ignores"].map(|program| db.enqueue(brief(program)));
    let after = db.enqueue(task("fine", "{}"));
    let release = Stop::default();
    let held = release.clone();
    let mut worker =
        db.worker().handler("heeds", hang).handler("fine", |_| Ok(())).handler("ignores", move |_| {
            held.sleep(NO_POLL);
            Ok(())
        });
    worker.concurrency = 1;
    drain(worker);
    release.request();
    for id in [heeds, ignores] {
        assert_error(&db.await_state(id, State::Dead), &["timed out after 100ms on here"]);
    }
    assert_eq!(db.task(after).state, State::Succeeded);
}

fn tasks_can_be_cancelled_before_and_while_they_run(db: &Database) {
    let waiting = db.link().enqueue(task("hang", "{}"));
    assert_eq!(db.rowtide(&["task", "cancel", &waiting.to_string()]).ok(), "Cancelled task 1.");
    let running = db.enqueue(task("hang", "{}"));
    let _worker = start(db.worker().handler("hang", hang));
    db.await_state(running, State::Running);
    db.rowtide(&["task", "cancel", &running.to_string()]).ok();
    db.await_state(running, State::Cancelled);
    assert_eq!((db.task(waiting).state, db.task(waiting).attempts), (State::Cancelled, 0));

    db.rowtide(&["task", "retry", &waiting.to_string()]).ok();
    db.await_state(waiting, State::Running);
}

fn a_server_limit_holds_over_all_workers(db: &Database) {
    db.rowtide(&["server", "add", "here", db.url(), "--max-tasks", "3"]).ok();
    queue::enqueue_all(&mut db.connect(), &vec![task("busy", "{}"); 60]).unwrap();
    let (at_once, most) = (Arc::new(AtomicUsize::new(0)), Arc::new(AtomicUsize::new(0)));
    let highest = most.clone();
    let worker = db.worker().handler("busy", move |_| {
        highest.fetch_max(at_once.fetch_add(1, SeqCst) + 1, SeqCst);
        wait_until("the limit is used up", || highest.load(SeqCst) >= 3);
        std::thread::sleep(Duration::from_millis(10));
        Ok(at_once.fetch_sub(1, SeqCst))
    });
    let _workers = [(); 3].map(|()| start(worker.clone()));
    wait_until("all have run", || db.count(State::Succeeded) == 60);
    assert_eq!(most.load(SeqCst), 3);
}

fn results_go_when_their_time_is_up(db: &Database) {
    db.link().enqueue(task("fine", "{}"));
    let dead = db.enqueue(task("unknown", "{}"));
    let mut worker = db.worker().handler("fine", |_| Ok(()));
    drain(worker.clone());
    assert_eq!(db.count(State::Succeeded), 1);
    worker.keep = Duration::ZERO;
    let cleaning = start(worker.clone());
    wait_until("the result has gone", || db.count(State::Succeeded) == 0);
    drop(cleaning);
    assert_eq!(db.task(dead).state, State::Dead);
    worker.keep_dead = Duration::ZERO;
    let _cleaning = start(worker);
    wait_until("the dead letter has gone", || db.count(State::Dead) == 0);
}

fn a_task_goes_to_a_worker_that_has_its_program(db: &Database) {
    db.link();
    let _workers = ["old", "new"].map(|name| start(db.worker().handler(name, move |_| Ok(name))));
    wait_until("both are there", || db.rowtide(&["status"]).ok().contains("2 workers"));
    let tasks: Vec<_> = ["old", "new"].repeat(50).into_iter().map(|name| task(name, "{}")).collect();
    for (id, task) in
        queue::enqueue_all(&mut db.connect(), &tasks).unwrap().into_iter().zip(&tasks).step_by(7)
    {
        assert!(result(&db.await_state(id, State::Succeeded)).contains(task.work.program().unwrap()));
    }
    wait_until("all have run", || db.count(State::Succeeded) == 100);
    db.rowtide(&["task", "add", "--server", "here", "--program", "other"])
        .fails_with(&["no worker", "other"]);
}

fn enqueuing_is_part_of_the_open_transaction(db: &Database) {
    let undone = db.link().connect().transaction(|db| {
        queue::enqueue(db, &task("any", "{}"))?;
        Err::<(), _>(rowtide::Error::failed("the application changes its mind"))
    });
    assert!(undone.is_err());
    assert_eq!(db.count(State::Ready), 0);
}

fn list_and_status_show_what_there_is(db: &Database) {
    assert_eq!(db.rowtide(&["task", "list", "--format", "json"]).ok(), "[]");
    queue::enqueue_all(&mut db.link().connect(), &vec![task("a", "{}"); 1200]).unwrap();
    let later = db.add(&["--program", "b", "--run-at", "2h", "--args", r#"{"n": 12345678901234567890.10}"#]);
    let listed = |options: &[&str]| db.rowtide(&[&["task", "list", "--format", "jsonl"], options].concat());
    let ids: Vec<_> =
        listed(&["--limit", "0"]).json_lines().iter().map(|task| task["id"].as_i64().unwrap()).collect();
    assert!(ids.into_iter().eq((1..=later).rev()));
    assert_eq!(listed(&["--state", "Scheduled", "--server", "HERE"]).json_lines().len(), 1);
    assert!(db.rowtide(&["task", "show", &later.to_string()]).ok().contains("12345678901234567890.10"));
    let status = db.rowtide(&["status"]).ok();
    assert!(status.contains("queue here: 0 workers, 1 scheduled, 1200 ready"), "{status}");
    assert!(status.contains("run `rowtide worker --server here`"));
}
