//! What waiting costs: the time until a task starts, and the queries while there is none.

use std::sync::mpsc;
use std::thread::sleep;
use std::time::{Duration, Instant};

use rowtide::{Stop, queue};
use rowtide_testkit::{Background, Database, Postgres, run, wait_until};

use super::{connect, graphile, link, no_op_task, worker};
use crate::measure::{Settings, figure, in_new_database, peer, percentile, server};

const WARM_UP: usize = 20;

pub(super) fn start_graphile(db: &Database, batching: bool) -> Background {
    let worker = Background::start(&mut graphile(db, "idle", 0, batching));
    let listening = "SELECT count(*) > 0 FROM pg_stat_activity WHERE query LIKE 'LISTEN%'";
    wait_until("graphile-worker listens", || db.sql(listening) == "t");
    worker
}

/// From before the call that enqueues until the handler's first line, in milliseconds.
fn latencies(db: &Database, count: u64) -> Vec<f64> {
    link(db);
    let ((sender, starts), stop, mut connection) = (mpsc::channel(), Stop::default(), connect(db));
    let worker = worker(db).handler("noop", move |_| Ok(sender.send(Instant::now())?));
    std::thread::scope(|scope| {
        scope.spawn(|| worker.run(&stop).unwrap());
        let measure = |number| {
            sleep(Duration::from_millis(10 + number % 21));
            let sent = Instant::now();
            queue::enqueue(&mut connection, &no_op_task()).unwrap();
            (starts.recv().unwrap() - sent).as_secs_f64() * 1000.0
        };
        let latencies = (0..count).map(measure).collect();
        stop.request();
        latencies
    })
}

pub fn latency(settings: &Settings) {
    let (server, count) = (server(), settings.scaled(200) + WARM_UP as u64);
    let percentiles = |all: Vec<f64>| [50, 99].map(|percent| percentile(all[WARM_UP..].into(), percent));
    let of_graphile = |db: &Database| {
        run(&mut graphile(db, "latency", count, false), "")
            .ok()
            .lines()
            .map(|line| line.parse().unwrap())
            .collect()
    };
    let [p50, p99, their_p50, their_p99, sqlite_p50, sqlite_p99] = settings.medians(|| {
        let ours = percentiles(in_new_database(&server, |db| latencies(db, count)));
        let theirs =
            if settings.quick { [f64::NAN; 2] } else { percentiles(in_new_database(&server, of_graphile)) };
        let sqlite = percentiles(latencies(&Database::sqlite(), count));
        [ours, theirs, sqlite].concat().try_into().unwrap()
    });
    figure("enqueue to start, p50", p50, "ms");
    peer("graphile-worker, p50", their_p50, "ms", p50);
    figure("enqueue to start, p99", p99, "ms");
    peer("graphile-worker, p99", their_p99, "ms", p99);
    figure("on SQLite, p50", sqlite_p50, "ms");
    figure("on SQLite, p99", sqlite_p99, "ms");
}

/// The statements in each server's log, over the same minute.
pub fn idle(settings: &Settings) {
    let servers = [(); 2].map(|()| Database::on(Postgres::start(&["log_statement = all"])));
    link(&servers[0]);
    let _workers = [servers[0].spawn(&["worker", "--server", "here"]), start_graphile(&servers[1], false)];
    let logged = |db: &Database| {
        let log = db.server().log();
        log.matches("LOG:  statement").count() + log.matches("LOG:  execute").count()
    };
    sleep(Duration::from_secs(3));
    let (before, seconds) = (servers.each_ref().map(logged), settings.scaled(60));
    sleep(Duration::from_secs(seconds));
    let [ours, theirs] =
        [0, 1].map(|place| (logged(&servers[place]) - before[place]) as f64 / seconds as f64);
    figure("an idle worker", ours, "queries/s");
    peer("graphile-worker", theirs, "queries/s", ours);
}
