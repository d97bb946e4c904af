//! The task queue, beside graphile-worker.

mod backlog;
mod throughput;
mod waking;

use std::process::Command;

use rowtide::Stop;
use rowtide::queue::{self, NewTask, Work, Worker};
use rowtide_testkit::Database;

use crate::Benchmark;
use crate::measure::{repository, seconds};

pub const BENCHMARKS: &[Benchmark] = &[
    ("queue-noop", throughput::no_op),
    ("queue-procedures", throughput::procedures),
    ("queue-embedded", throughput::embedded),
    ("queue-enqueue", throughput::enqueue),
    ("queue-latency", waking::latency),
    ("queue-idle", waking::idle),
    ("queue-backlog", backlog::waiting),
    ("queue-bloat", backlog::old_snapshot),
];

/// Makes the database its own linked server, named `here`.
fn link(db: &Database) {
    db.rowtide(&["server", "add", "here", db.url()]).ok();
}

fn no_op_task() -> NewTask {
    NewTask::new("here", Work::Program("noop".into()))
}

fn connect(db: &Database) -> rowtide::Connection {
    queue::home(db.url().parse().unwrap()).connect().unwrap()
}

/// Adds tasks like this one, each with its number as the argument `n`.
fn fill(db: &Database, task: &NewTask, count: u64) {
    let tasks: Vec<_> =
        (0..count).map(|n| NewTask { args: format!(r#"{{"n": {n}}}"#), ..task.clone() }).collect();
    let mut db = connect(db);
    queue::enqueue_all(&mut db, &tasks).unwrap();
    db.batch(db.engine().pick("VACUUM ANALYZE", "")).unwrap();
}

/// With the default settings.
fn worker(db: &Database) -> Worker {
    queue::worker(db.url().parse().unwrap(), "here").handler("noop", |_| Ok(()))
}

/// Tasks a second, from before the worker starts until it has recorded all and left.
fn drain(db: &Database, mut worker: Worker, count: u64) -> f64 {
    worker.drains = true;
    let took = seconds(|| worker.run(&Stop::default()).unwrap());
    let succeeded = "SELECT count(*) FROM rowtide.finished_tasks WHERE state = 'succeeded'";
    assert_eq!(connect(db).query_one::<i64>(succeeded, &[]).unwrap(), count as i64);
    count as f64 / took
}

fn graphile(db: &Database, mode: &str, count: u64, batching: bool) -> Command {
    let mut command = Command::new("node");
    command
        .env("NODE_PATH", repository("target/tools/graphile-worker/node_modules"))
        .arg(repository("crates/bench/peers/graphile.cjs"))
        .args([db.url(), mode, &count.to_string(), if batching { "batching" } else { "plain" }]);
    command
}
