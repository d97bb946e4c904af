//! The counts in `status`, which are kept up and not counted.

use std::collections::BTreeMap;
use std::time::Duration;

use rowtide::queue::{self, Failure, NewTask, State};
use rowtide_testkit::{Database, on_both_engines, wait_until};

use crate::support::*;

on_both_engines!(counts_follow_every_way_into_and_out_of_the_finished_tasks);

fn counts(db: &Database) -> BTreeMap<State, i64> {
    queue::status(&mut db.connect()).unwrap().unwrap().servers.remove(0).tasks
}

fn counts_follow_every_way_into_and_out_of_the_finished_tasks(db: &Database) {
    db.link();
    let ids = ["good", "good", "bad", "bad", "good"]
        .map(|program| db.enqueue(NewTask { max_attempts: 1, ..task(program, "{}") }));
    queue::cancel(&mut db.connect(), ids[4]).unwrap();
    let worker = db.worker().handler("good", |_| Ok(())).handler("bad", |_| Err::<(), _>(Failure::new("no")));
    drain(worker.clone());
    assert_eq!(counts(db), [(State::Succeeded, 2), (State::Dead, 2), (State::Cancelled, 1)].into());

    queue::retry(&mut db.connect(), ids[4]).unwrap();
    drain(worker.clone());
    assert_eq!(counts(db), [(State::Succeeded, 3), (State::Dead, 2)].into());

    let mut forgetful = worker;
    forgetful.keep = Duration::ZERO;
    let _worker = start(forgetful);
    wait_until("the results are deleted", || db.count(State::Succeeded) == 0);
    assert_eq!(counts(db), [(State::Dead, 2)].into());
}

#[test]
fn counting_reads_no_finished_task_and_few_tallies() {
    let db = Database::postgres();
    db.link().enqueue(task("good", "{}"));
    drain(db.worker().handler("good", |_| Ok(())));
    db.sql(
        "DO $$ DECLARE task rowtide.finished_tasks; BEGIN
             SELECT * INTO task FROM rowtide.finished_tasks;
             FOR id IN 2..2500 LOOP task.id := id; INSERT INTO rowtide.finished_tasks SELECT task.*; END LOOP;
         END $$",
    );
    assert_eq!(counts(&db), [(State::Succeeded, 2500)].into());
    assert_eq!(db.sql("SELECT count(*) <= 1000 FROM rowtide.task_tallies"), "t");
    assert!(!db.sql("EXPLAIN TABLE rowtide.task_counts").contains("finished_tasks"));
}
