//! Workers are woken, and get by if they are not.

use rowtide::queue::State;
use rowtide_testkit::{Database, Postgres, on_both_engines, run, wait_until};

use crate::support::*;

const ENQUEUE: &str = "SELECT rowtide.enqueue('here', program => 'fine')";
const LISTENERS: &str = "FROM pg_stat_activity WHERE query LIKE 'LISTEN%'";

on_both_engines!(a_sleeping_worker_is_woken_for_every_task);

fn never_polling(db: &Database) -> Running {
    let mut worker = db.worker().handler("fine", |_| Ok(()));
    worker.lease = NO_POLL;
    start(worker)
}

fn await_sleep(db: &Database) {
    let sleeping = "SELECT count(*) FROM pg_locks WHERE classid = hashtext('rowtide sleeping')::oid";
    wait_until("the worker sleeps", || db.sql(sleeping) == "1");
    wait_until("the worker listens", || db.sql(&format!("SELECT count(*) {LISTENERS}")) == "1");
}

/// The pauses make tasks come at every stage of falling asleep.
fn a_sleeping_worker_is_woken_for_every_task(db: &Database) {
    let _worker = never_polling(db.link());
    let (mut connection, mut random) = (db.connect(), fastrand::Rng::with_seed(3));
    for _ in 0..80 {
        let id = rowtide::queue::enqueue(&mut connection, &task("fine", "{}")).unwrap();
        wait_until("it has run", || {
            rowtide::queue::get(&mut connection, id).unwrap().state == State::Succeeded
        });
        std::thread::sleep(std::time::Duration::from_micros(random.u64(..8000)));
    }
}

#[test]
fn a_transaction_that_enqueued_before_the_worker_slept_is_noticed() {
    let db = Database::postgres();
    let mut application = db.link().client();
    let id = application.sql(&format!("BEGIN; {ENQUEUE}")).parse().unwrap();
    let _worker = never_polling(&db);
    await_sleep(&db);
    assert_eq!(db.count(State::Succeeded), 0);
    application.sql("COMMIT");
    db.await_state(id, State::Succeeded);
}

#[test]
fn enqueuers_do_not_notify_a_busy_worker_and_never_send_task_data() {
    let db = Database::postgres();
    let mut listener = db.link().client();
    listener.sql("LISTEN rowtide_tasks");
    let mut worker = db.worker().handler("fine", |_| Ok(())).handler("hang", hang);
    (worker.concurrency, worker.lease) = (1, NO_POLL);
    let _worker = start(worker);
    await_sleep(&db);
    let large =
        "SELECT rowtide.enqueue('here', program => 'hang', args => to_jsonb(ARRAY[repeat('x', 100000)]))";
    let busy = db.await_state(db.sql(large).parse().unwrap(), State::Running).id;
    assert!(listener.sql("SELECT").contains(r#"with payload "here""#));

    let mut enqueued = 0;
    // Sessions ring needlessly while another has lost the processor in its test for a sleeper.
    wait_until("most commits of a burst do not notify", || {
        let mut sessions = Postgres::program("pgbench");
        run(sessions.args(["-n", "-c", "64", "-t", "30", "-f", "-", db.url()]), ENQUEUE).ok();
        enqueued += 64 * 30;
        listener.sql("SELECT").matches("notification").count() < 64 * 30 / 2
    });
    db.rowtide(&["task", "cancel", &busy.to_string()]).ok();
    wait_until("all have run", || db.count(State::Succeeded) == enqueued);
}

#[test]
fn a_worker_listens_again_after_losing_its_connections() {
    let db = Database::postgres();
    let _worker = never_polling(db.link());
    await_sleep(&db);
    let id = db
        .sql(&format!("SELECT FROM (SELECT pg_terminate_backend(pid, 60000) {LISTENERS}) ended; {ENQUEUE}"));
    db.await_state(id.trim().parse().unwrap(), State::Succeeded);
    db.server().restart();
    await_sleep(&db);
    db.await_state(db.sql(ENQUEUE).parse().unwrap(), State::Succeeded);
}

#[test]
fn an_idle_worker_sends_nothing_between_its_polls() {
    let db = Database::on(Postgres::start(&["log_statement = all"]));
    let _worker = never_polling(db.link());
    await_sleep(&db);
    wait_until("the server's log stays the same for two seconds", || {
        let before = db.server().log();
        std::thread::sleep(std::time::Duration::from_secs(2));
        before == db.server().log()
    });
}

#[test]
fn everything_works_through_pgbouncer_in_transaction_mode() {
    let db = Database::postgres();
    db.sql(EFFECTS);
    let (_pooler, pooled) = rowtide_testkit::pgbouncer(&db);
    let worker = pooled.link().spawn_worker(&["--lease", "3"]);
    for number in 1..=3 {
        let id = pooled.add(&["--procedure", "note", "--args", &format!("[{number}]"), "--key", "k"]);
        db.await_state(id, State::Succeeded);
    }
    worker.terminate().ok();
    assert_eq!(db.sql("SELECT n FROM effects"), "1\n2\n3");
    assert_eq!(pooled.sql("SHOW search_path"), r#""$user", public"#);
}
