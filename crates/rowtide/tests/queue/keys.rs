//! Deduplication, and order per key.

use std::collections::HashSet;
use std::sync::Mutex;
use std::time::Duration;

use rowtide::Stop;
use rowtide::queue::{self, Failure, NewTask, State};
use rowtide_testkit::{Database, on_both_engines, wait_until};

use crate::support::*;

on_both_engines!(
    a_key_that_is_running_runs_once_more_with_the_last_arguments,
    tasks_of_one_order_key_run_in_turn_despite_failures,
    cancelling_the_first_of_a_key_frees_the_next,
);

fn keyed(number: i64) -> NewTask {
    NewTask { key: Some("k".into()), ..task("note", &format!("[{number}]")) }
}

fn a_key_that_is_running_runs_once_more_with_the_last_arguments(db: &Database) {
    let first = db.link().enqueue(keyed(0));
    assert_eq!(db.enqueue(keyed(1)), first);
    let (seen, release) = (Seen::default(), Stop::default());
    let (note, held) = (seen.handler(), release.clone());
    let _worker =
        start(db.worker().handler("note", move |attempt| note(attempt).inspect(|_| held.sleep(NO_POLL))));
    db.await_state(first, State::Running);
    let later = [2, 3, 4].map(|number| db.enqueue(keyed(number)));
    assert_eq!(later, [later[0]; 3]);
    db.await_state(later[0], State::Blocked);
    release.request();
    db.await_state(later[0], State::Succeeded);
    assert_eq!((seen.all(), db.count(State::Succeeded)), (vec![1, 4], 2));
}

fn tasks_of_one_order_key_run_in_turn_despite_failures(db: &Database) {
    const KEYS: i64 = 12;
    let seen = Seen::default();
    let (done, busy) = (seen.clone(), Mutex::new(HashSet::new()));
    let worker = db.link().worker().handler("note", move |attempt| {
        let key = attempt.args::<[i64; 1]>()?[0] % KEYS;
        if !busy.lock().unwrap().insert(key) {
            return Err(Failure::for_good("two of one key run at once"));
        }
        std::thread::sleep(Duration::from_micros(200));
        let fails = attempt.task_id() % 7 == 0 && attempt.number() < 3;
        let outcome = if fails { Err(Failure::new("by design")) } else { done.note(attempt) };
        busy.lock().unwrap().remove(&key);
        outcome
    });
    let _workers = [(); 3].map(|()| start(worker.clone()));
    let (mut random, mut connection) = (fastrand::Rng::with_seed(5), db.connect());
    let mut ordered = |number: i64| NewTask {
        order_key: Some((number % KEYS).to_string()),
        priority: random.i16(..),
        ..task("note", &format!("[{number}]"))
    };
    for tasks in (0..300).map(&mut ordered).collect::<Vec<_>>().chunks(17) {
        queue::enqueue_all(&mut connection, tasks).unwrap();
    }
    wait_until("all have run", || db.count(State::Succeeded) + db.count(State::Dead) == 300);
    for key in 0..KEYS {
        let of_key: Vec<_> = seen.all().into_iter().filter(|number| number % KEYS == key).collect();
        assert_eq!(of_key, (key..300).step_by(KEYS as usize).collect::<Vec<_>>());
    }
}

fn cancelling_the_first_of_a_key_frees_the_next(db: &Database) {
    let first = db.link().add(&["--program", "fine", "--order-key", "k", "--run-at", "1d"]);
    let second = db.add(&["--program", "fine", "--order-key", "k"]);
    let _worker = start(db.worker().handler("fine", |_| Ok(())));
    db.await_state(second, State::Blocked);
    db.rowtide(&["task", "cancel", &first.to_string()]).ok();
    db.await_state(second, State::Succeeded);
}

#[test]
fn a_task_that_an_open_transaction_replaces_runs_after_its_commit() {
    let db = Database::postgres();
    let (seen, release) = (Seen::default(), Stop::default());
    let (note, held) = (seen.handler(), release.clone());
    let mut worker =
        db.link().worker().handler("note", move |attempt| note(attempt).inspect(|_| held.sleep(NO_POLL)));
    worker.lease = NO_POLL;
    let _worker = start(worker);
    let first = db.await_state(db.enqueue(keyed(1)), State::Running).id;
    let second = db.await_state(db.enqueue(keyed(2)), State::Blocked).id;
    let mut application = db.client();
    application.sql("BEGIN; SELECT rowtide.enqueue('here', program => 'note', args => '[3]', key => 'k')");
    release.request();
    db.await_state(first, State::Succeeded);
    db.await_state(db.enqueue(task("note", "[9]")), State::Succeeded);
    application.sql("COMMIT");
    db.await_state(second, State::Succeeded);
    assert_eq!(seen.all(), [1, 9, 3]);
}
