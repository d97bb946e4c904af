//! `rowtide sync` from one PostgreSQL database to another.

use std::collections::HashMap;
use std::process::Command;
use std::time::Duration;

use rowtide_testkit::{Background, Database, Postgres, run, wait_until};

use crate::Benchmark;
use crate::measure::{Settings, figure, in_new_database, peer, percentile, pgbench, seconds, server};
use crate::orders::{Backlog, INSERT_ONE, ORDERS, Shape, UPDATE_ONE, WIDE, create_for_pgbench};
use crate::subscription::Subscription;

pub const BENCHMARKS: &[Benchmark] = &[
    ("sync-backlog-bulk", |settings| backlog(settings, &ORDERS, 1000, 1000)),
    ("sync-backlog-small", |settings| backlog(settings, &ORDERS, 200_000, 1)),
    ("sync-backlog-wide", |settings| backlog(settings, &WIDE, 1000, 100)),
    ("sync-first-copy", first_copy),
    ("sync-latency-cdc", |settings| latency(settings, "cdc")),
    ("sync-latency-tracking", |settings| latency(settings, "tracking")),
    ("sync-memory", memory),
];

const SUMMARY: &str = "SELECT count(*), sum(id), count(*) FILTER (WHERE status = 'paid') FROM orders";

/// A new database that a sync of its own fills. It is dropped with this.
struct Mirror<'a> {
    source: &'a Database,
    target: Database,
    /// Another database of the target's server.
    host: &'a Database,
    name: &'static str,
}

impl<'a> Mirror<'a> {
    fn new(source: &'a Database, name: &'static str) -> Mirror<'a> {
        Mirror::on(source, source, name)
    }

    fn on(host: &'a Database, source: &'a Database, name: &'static str) -> Mirror<'a> {
        Mirror { source, target: host.sibling(name), host, name }
    }

    fn command(&self) -> Command {
        self.source.command(&["sync", "orders", "--to", self.target.url()])
    }

    /// The seconds that a process takes to catch up, from its start to its end.
    fn catch_up(&self) -> f64 {
        let elapsed = seconds(|| drop(run(self.command().arg("--once"), "").ok()));
        self.check();
        elapsed
    }

    fn check(&self) {
        assert_eq!(self.target.sql(SUMMARY), self.source.sql(SUMMARY));
    }

    fn await_rows(&self, query: &'static str) {
        let mut db = self.target.connect();
        while !db.query_one(query, &[]).unwrap_or(false) {
            std::thread::sleep(Duration::from_millis(100));
        }
    }
}

impl Drop for Mirror<'_> {
    fn drop(&mut self) {
        let _ = self.host.try_sql(&format!("DROP DATABASE {} WITH (FORCE)", self.name));
    }
}

fn backlog(settings: &Settings, shape: &'static Shape, transactions: u64, rows_each: u64) {
    let backlog = Backlog { shape, transactions: settings.scaled(transactions), rows_each };
    let run = |db: &Database| {
        backlog.create_table(db, "orders");
        db.rowtide(&["enable", "orders"]).ok();
        let [first, second] = ["first", "second"].map(|name| Mirror::new(db, name));
        first.catch_up();
        second.catch_up();
        let subscription = Subscription::prepare(db, &backlog);
        backlog.write(db, &["orders".into()]);
        subscription.mark_end();
        let together = first.catch_up();
        db.rowtide(&["job", "stop", "capture"]).ok();
        [second.catch_up(), together, subscription.drain()].map(|elapsed| backlog.changes() as f64 / elapsed)
    };
    let server = server();
    let [captured, together, native] = settings.medians(|| in_new_database(&server, run));
    figure("a captured backlog into a mirror", captured, "changes/s");
    peer("PostgreSQL's subscription", native, "changes/s", captured);
    figure("capture and sync together", together, "changes/s");
    peer("PostgreSQL's subscription", native, "changes/s", together);
}

fn create_orders(db: &Database, rows: u64) {
    db.sql(&format!(
        "CREATE TABLE orders ({}); INSERT INTO orders SELECT {} FROM generate_series(1, {rows}) AS i;
         VACUUM ANALYZE orders; CHECKPOINT",
        ORDERS.columns, ORDERS.row
    ));
    db.rowtide(&["enable", "orders"]).ok();
}

fn first_copy(settings: &Settings) {
    let (db, host, rows) = (server(), server(), settings.scaled(2_000_000));
    create_orders(&db, rows);
    let [ours, piped] = settings.medians(|| {
        let piped = copy_through_pipe(&Mirror::on(&host, &db, "piped"));
        let ours = Mirror::on(&host, &db, "copied").catch_up();
        db.rowtide(&["sync", "remove", "copied"]).ok();
        [ours, piped].map(|elapsed| rows as f64 / elapsed)
    });
    figure("first copy", ours, "rows/s");
    peer("binary COPY pipe, then the primary key", piped, "rows/s", ours);
}

fn copy_through_pipe(mirror: &Mirror) -> f64 {
    mirror.target.sql(&format!("CREATE TABLE orders ({})", ORDERS.columns.replace(" PRIMARY KEY", "")));
    let script = r#""$0" -Xc 'COPY orders TO STDOUT (FORMAT binary)' "$1" |
                    "$0" -X -c 'COPY orders FROM STDIN (FORMAT binary)' -c 'ALTER TABLE orders ADD PRIMARY KEY (id)' "$2""#;
    let mut pipe = Command::new("sh");
    pipe.args(["-c", script]).arg(Postgres::program("psql").get_program());
    let elapsed = seconds(|| drop(run(pipe.args([mirror.source.url(), mirror.target.url()]), "").ok()));
    mirror.check();
    elapsed
}

/// From each row's commit in the source to its commit in the target, by the server's own stamps.
fn latency(settings: &Settings, feed: &str) {
    let (server, each) = (server(), settings.scaled(5000) / 4);
    server.server().configure(&["track_commit_timestamp = on"]);
    server.server().restart();
    let commits = |db: &Database| -> HashMap<i64, f64> {
        let times = "SELECT id, 1000 * date_part('epoch', pg_xact_commit_timestamp(xmin))
                     FROM public.orders WHERE id > 100000";
        db.connect().query(times, &[]).unwrap().into_iter().collect()
    };
    let run = |db: &Database| {
        create_for_pgbench(db);
        let mirror = Mirror::new(db, "mirror");
        let _sync = Background::start(mirror.command().args(["--enable", feed]));
        mirror.await_rows("SELECT count(*) > 0 FROM public.orders");
        // Each transaction inserts a row and updates an older one.
        let insert = INSERT_ONE.trim_end_matches(';');
        let script = UPDATE_ONE.replace("UPDATE", &format!("WITH new AS ({insert}) UPDATE"));
        pgbench(db, &script, &["-c", "4", "-R", "1000", "-t", &each.to_string()]);
        let written = commits(db);
        wait_until("the mirror has every row", || commits(&mirror.target).len() == written.len());
        let delivered = commits(&mirror.target);
        let latencies: Vec<_> = written.iter().map(|(id, time)| delivered[id] - time).collect();
        [percentile(latencies.clone(), 50), percentile(latencies, 99)]
    };
    let [p50, p99] = settings.medians(|| in_new_database(&server, run));
    figure("commit to target at 1,000 tx/s, p50", p50, "ms");
    figure("commit to target at 1,000 tx/s, p99", p99, "ms");
}

/// One process copies a table, and then captures and delivers one transaction that updates all of it.
fn memory(settings: &Settings) {
    let (db, rows) = (server(), settings.scaled(3_000_000));
    create_orders(&db, rows);
    let mirror = Mirror::new(&db, "mirror");
    let sync = Background::start(&mut mirror.command());
    mirror.await_rows("SELECT status = 'new' FROM public.orders WHERE id = 1");
    figure(&format!("peak memory, copying {rows} rows"), sync.peak_memory_bytes() as f64 / 1e6, "MB");
    db.sql(&format!("UPDATE orders SET {}", ORDERS.update));
    mirror.await_rows("SELECT status = 'paid' FROM public.orders WHERE id = 1");
    figure("peak memory, one transaction that updates them", sync.peak_memory_bytes() as f64 / 1e6, "MB");
    mirror.check();
}
