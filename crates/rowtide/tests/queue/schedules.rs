//! Tasks for later, and cron schedules.

use std::collections::HashSet;

use jiff::Timestamp;
use rowtide::queue::{self, Filter, State};
use rowtide_testkit::{Database, on_both_engines, wait_until};

use crate::support::*;

on_both_engines!(
    a_task_runs_no_earlier_than_its_time,
    two_workers_and_restarts_make_one_task_for_each_due_time,
    missed_times_make_one_task_even_if_the_schedule_is_added_again,
    a_schedule_follows_its_zone_across_a_change_of_the_clocks,
);

fn due_times(db: &Database) -> Vec<Timestamp> {
    let filter = Filter { state: Some(State::Succeeded), ..Filter::default() };
    queue::list(&mut db.connect(), &filter, 1000).unwrap().iter().map(|task| task.run_at).collect()
}

fn set_due_time(db: &Database, id: i64, time: &str) {
    let values = [id.into(), time.parse::<Timestamp>().unwrap().into()];
    db.connect().execute("UPDATE rowtide.live_tasks SET run_at = $2 WHERE id = $1", &values).unwrap();
}

fn a_task_runs_no_earlier_than_its_time(db: &Database) {
    let mut worker = db.link().worker().handler("fine", |_| Ok(()));
    worker.lease = NO_POLL;
    let _worker = start(worker);
    let [tomorrow, soon] = ["1d", "1s"].map(|time| db.add(&["--program", "fine", "--run-at", time]));
    let done = db.await_state(soon, State::Succeeded);
    assert!(done.started_at.unwrap() >= done.run_at);
    assert_eq!(db.task(tomorrow).state, State::Scheduled);
}

fn two_workers_and_restarts_make_one_task_for_each_due_time(db: &Database) {
    let schedule = db.link().add(&["--program", "fine", "--cron", "* * * * * *"]);
    let worker = db.worker().handler("fine", |_| Ok(()));
    let _steady = start(worker.clone());
    for round in 1..=3 {
        let _restarted = start(worker.clone());
        wait_until("another has run", || db.count(State::Succeeded) >= round);
    }
    db.rowtide(&["task", "cancel", &schedule.to_string()]).ok();
    let times = due_times(db);
    assert_eq!(times.iter().collect::<HashSet<_>>().len(), times.len(), "{times:?}");
    assert!(times.iter().all(|time| time.subsec_nanosecond() == 0));
    assert_eq!(db.count(State::Recurring), 0);
}

fn missed_times_make_one_task_even_if_the_schedule_is_added_again(db: &Database) {
    let options = ["--program", "fine", "--cron", "0 0 1 1 *", "--key", "yearly"];
    let schedule = db.link().add(&options);
    set_due_time(db, schedule, "2020-01-01T00:00:00Z");
    assert_eq!(db.add(&options), schedule);
    drain(db.worker().handler("fine", |_| Ok(())));
    assert_eq!(due_times(db), ["2020-01-01T00:00:00Z".parse().unwrap()]);
    assert!(db.task(schedule).run_at > Timestamp::now());
}

fn a_schedule_follows_its_zone_across_a_change_of_the_clocks(db: &Database) {
    db.link();
    let first_after = |start| {
        let id = db.add(&["--program", "fine", "--cron", "30 2 * * * Europe/Berlin", "--run-at", start]);
        db.task(id).run_at.to_string()
    };
    assert_eq!(first_after("2090-03-25T12:00:00Z"), "2090-03-26T01:00:00Z", "02:30 is skipped");
    assert_eq!(first_after("2090-10-28T12:00:00Z"), "2090-10-29T00:30:00Z", "02:30 comes twice");
    assert_eq!(first_after("2090-10-29T00:30:00Z"), "2090-10-30T01:30:00Z");
}
