//! The sync target `queue:`.

use rowtide::queue::State;
use rowtide_testkit::{Database, on_both_engines, wait_until};

use crate::support::*;

on_both_engines!(
    each_change_is_one_call_although_the_sync_is_killed,
    a_reload_runs_between_the_tasks_before_and_after_it,
    what_cannot_work_is_refused,
    a_rows_changes_stay_in_order_through_a_long_outage,
);

const SYNC: [&str; 8] = ["sync", "t", "--name", "s", "--enable", "cdc", "--to", "queue:here/postgres/apply"];

/// A source with the table `t`, and a server whose procedure keeps a copy of it and notes each call.
fn set_up(db: &Database) -> Database {
    db.sql("CREATE TABLE t (id int PRIMARY KEY, v text)");
    let remote = Database::postgres();
    remote.sql(
        "CREATE TABLE t (id int PRIMARY KEY, v text); CREATE TABLE calls (change jsonb);
         CREATE PROCEDURE apply(change jsonb) LANGUAGE plpgsql AS $$
         DECLARE operation int := change -> '__$operation';
         BEGIN
             INSERT INTO calls VALUES (change);
             IF operation = 0 THEN PERFORM pg_sleep(0.3); DELETE FROM t; END IF;
             DELETE FROM t WHERE id = (change ->> 'id')::int;
             INSERT INTO t SELECT * FROM jsonb_populate_record(NULL::t, change) WHERE operation IN (2, 4);
         END $$",
    );
    db.rowtide(&["server", "add", "here", remote.url()]).ok();
    remote
}

fn insert(db: &Database, first: i64, last: i64) {
    db.sql(&format!(
        "WITH RECURSIVE n(id) AS (SELECT {first} UNION ALL SELECT id + 1 FROM n WHERE id < {last})
         INSERT INTO t SELECT id, 'new' FROM n"
    ));
}

fn sync_once(db: &Database, more: &[&str]) {
    db.rowtide(&[&SYNC[..], &["--once"], more].concat()).ok();
}

#[track_caller]
fn assert_equal_once_drained(db: &Database, remote: &Database) {
    db.drain(&[]);
    assert_eq!(db.count(State::Dead), 0);
    assert_eq!(remote.sql("SELECT * FROM t ORDER BY id"), db.sql("SELECT * FROM t ORDER BY id"));
}

fn each_change_is_one_call_although_the_sync_is_killed(db: &Database) {
    let remote = set_up(db);
    insert(db, 1, 200);
    sync_once(db, &[]);
    let (_worker, mut random) = (db.spawn_worker(&[]), fastrand::Rng::with_seed(9));
    for round in 0..6 {
        let (_sync, before) = (db.spawn(&SYNC), db.count(State::Succeeded));
        db.sql(&format!(
            "UPDATE t SET v = 'a{round}'; UPDATE t SET v = 'b{round}'; DELETE FROM t WHERE id = {round} + 1"
        ));
        wait_until("more have run", || db.count(State::Succeeded) > before);
        db.sql(&format!("UPDATE t SET v = 'c{round}'"));
        std::thread::sleep(std::time::Duration::from_millis(random.u64(..30)));
    }
    sync_once(db, &[]);
    assert_equal_once_drained(db, &remote);
    let updates: i64 = (0..6).map(|round| 3 * (200 - round) - 1).sum();
    let calls = "SELECT change -> '__$operation', count(*), count(DISTINCT change) FROM calls
                 WHERE change -> '__$operation' <> '3' GROUP BY 1 ORDER BY 1";
    assert_eq!(remote.sql(calls), format!("1|6|6\n2|200|200\n4|{updates}|{updates}"));
}

fn a_reload_runs_between_the_tasks_before_and_after_it(db: &Database) {
    let remote = set_up(db);
    insert(db, 1, 50);
    sync_once(db, &[]);
    db.sql("UPDATE t SET v = 'before'");
    sync_once(db, &[]);
    sync_once(db, &["--reload"]);
    db.sql("UPDATE t SET v = 'after' WHERE id <= 25");
    sync_once(db, &[]);
    assert_equal_once_drained(db, &remote);
    assert_eq!(remote.sql("SELECT count(*) FROM calls WHERE change -> '__$operation' = '0'"), "1");

    insert(db, 51, 53);
    sync_once(db, &[]);
    let keys = "SELECT count(DISTINCT order_key) FROM rowtide.live_tasks";
    assert_eq!(db.connect().query_one::<i64>(keys, &[]).unwrap(), 3, "rows run side by side again");
}

fn a_rows_changes_stay_in_order_through_a_long_outage(db: &Database) {
    let remote = set_up(db);
    insert(db, 1, 1);
    sync_once(db, &[]);
    db.sql("UPDATE t SET v = 'last'");
    sync_once(db, &[]);
    // As if it had failed for an hour.
    db.connect().batch("UPDATE rowtide.live_tasks SET attempts = 11 WHERE id = 1").unwrap();
    remote.sql("ALTER TABLE calls RENAME TO away");
    let worker = db.spawn_worker(&[]);
    wait_until("it fails again", || db.task(1).error.is_some());
    worker.terminate().ok();
    assert!(db.rowtide(&["status"]).ok().contains("keep failing (1)"));
    remote.sql("ALTER TABLE away RENAME TO calls");
    db.rowtide(&["task", "retry", "1"]).ok();
    assert_equal_once_drained(db, &remote);
}

fn what_cannot_work_is_refused(db: &Database) {
    let remote = set_up(db);
    for (target, cause) in [
        ("queue:here", "queue:SERVER/PROCEDURE"),
        ("queue:nowhere/apply", "no linked server nowhere"),
        ("queue:here/nope", "no procedure"),
    ] {
        db.rowtide(&["sync", "t", "--enable", "cdc", "--once", "--to", target]).fails_with(&[cause]);
    }
    assert!(db.rowtide(&["status"]).ok().contains("no table is captured"));

    let large = db.engine().pick("repeat('x', 9000000)", "hex(zeroblob(4500000))");
    db.sql(&format!("INSERT INTO t VALUES (1, 'small'), (2, {large})"));
    db.rowtide(&[&SYNC[..], &["--once"]].concat()).fails_with(&["key id = 2", "--exclude-columns"]);
    sync_once(db, &["--on-reject", "dead-letter"]);
    db.drain(&[]);
    assert_eq!(remote.sql("SELECT id FROM t"), "1");
}
