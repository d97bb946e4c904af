//! A central queue under load, whose workers keep being killed.

use std::time::Duration;

use rowtide::queue::{self, NewTask, State, Work};
use rowtide_testkit::{Client, Database, wait_until};

use crate::support::*;

/// Runs `count` calls of `note` in the server's `databases`, and returns how many workers were killed.
/// `gate` holds a lock that the first call waits for, so that one kill is sure to hit a task.
pub fn run_while_killing_workers(db: &Database, databases: &[&str], count: i64, gate: Client) -> u32 {
    let tasks: Vec<_> = (0..count)
        .map(|number| NewTask {
            database: Some(databases[number as usize % databases.len()].into()),
            args: format!("[{number}]"),
            retry_delay: Duration::ZERO,
            // No task may be given up on because its workers happened to die.
            max_attempts: 1000,
            ..NewTask::new("here", Work::Procedure("note".into()))
        })
        .collect();
    let mut connection = queue::home(db.url().parse().unwrap()).connect().unwrap();
    let ids = queue::enqueue_all(&mut connection, &tasks).unwrap();
    let spawn = || db.spawn_worker(&["--lease", "2", "--concurrency", "3"]);
    let first = spawn();
    wait_until("a call waits at the gate", || queue::get(&mut connection, ids[0]).unwrap().attempts > 0);
    drop((first, gate));
    let (mut workers, mut random) = ([(); 3].map(|()| spawn()), fastrand::Rng::with_seed(42));
    let (mut kills, mut next_kill) = (0, 1);
    while next_kill < count {
        wait_until("more have run", || {
            let done = connection.query_one::<i64>("SELECT count(*) FROM rowtide.finished_tasks", &[]);
            done.unwrap() >= next_kill
        });
        workers[random.usize(..3)] = spawn();
        (kills, next_kill) = (kills + 1, next_kill + random.i64(1..count / 12));
    }
    db.drain(&["--concurrency", "3"]);
    assert_eq!(db.count(State::Succeeded), count);
    let repeated = "SELECT count(*) FROM rowtide.finished_tasks WHERE attempts > 1";
    assert!(connection.query_one::<i64>(repeated, &[]).unwrap() > 0, "no kill hit a task");
    kills
}

#[test]
fn each_of_100_000_procedures_on_three_databases_takes_effect_once() {
    let (db, remote, names) = (Database::postgres(), Database::postgres(), ["north", "south", "west"]);
    let databases = names.map(|name| remote.sibling(name));
    databases.iter().for_each(|database| drop(database.sql(EFFECTS)));
    db.rowtide(&["server", "add", "here", remote.url()]).ok();
    let mut gate = databases[0].client();
    gate.sql("BEGIN; LOCK effects");
    assert!(run_while_killing_workers(&db, &names, 100_000, gate) >= 12);
    for (place, database) in databases.iter().enumerate() {
        let expected = format!("SELECT array_agg(n::bigint) FROM generate_series({place}, 99999, 3) n");
        assert_eq!(database.sql(&format!("SELECT array_agg(n ORDER BY n) = ({expected}) FROM effects")), "t");
    }
}
