//! What Change Tracking costs writers, and what reading costs as a table grows.

use std::ops::ControlFlow;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU64, AtomicUsize};
use std::time::Duration;

use rowtide::Stop;
use rowtide::tracking::{self, Reader};
use rowtide_testkit::Database;

use crate::Benchmark;
use crate::measure::{Settings, figure, peer, percentile, seconds, server};
use crate::orders::{AUDIT_TRIGGER, INSERT_ONE, create_for_pgbench};

pub const BENCHMARKS: &[Benchmark] = &[
    ("tracking-overhead", overhead),
    ("tracking-read-postgres", |settings| read(settings, server())),
    ("tracking-read-sqlite", |settings| read(settings, Database::sqlite())),
];

const WRITERS: u64 = 100;
const TURN: Duration = Duration::from_millis(200);

/// The throughput of 100 writers. The differences are smaller than a machine's drift within seconds, so
/// the same connections switch between three tables five times a second.
fn overhead(settings: &Settings) {
    let db = server();
    for schema in ["plain", "audited", "tracked"] {
        create_for_pgbench(&db);
        if schema == "audited" {
            db.sql(AUDIT_TRIGGER);
        }
        db.sql(&format!("CREATE SCHEMA {schema}; ALTER TABLE orders SET SCHEMA {schema}; DROP SEQUENCE ids"));
    }
    db.sql("CREATE SEQUENCE ids START 100001");
    db.rowtide(&["track", "tracked.orders"]).ok();
    let update = "UPDATE orders SET amount = amount + 1, updated = now() WHERE id = (SELECT 1 + (random() * 99999)::int)";
    let mut tracked_commits = 0;
    for (name, statement) in [("inserts", INSERT_ONE), ("updates", update)] {
        let statements = ["plain.orders", "audited.orders", "tracked.orders"]
            .map(|table| &*statement.replace("orders", table).leak());
        let [base, audit, ours] = settings.medians(|| {
            let (rates, commits) = take_turns(&db, statements, settings.scaled(30));
            tracked_commits += commits[2] as i64;
            rates
        });
        figure(&format!("{name}, tracked"), ours, "tx/s");
        peer(&format!("{name}, with an audit trigger"), audit, "tx/s", ours);
        peer(&format!("{name}, nothing attached"), base, "tx/s", ours);
    }
    assert_eq!(tracking::current_version(&mut db.connect()).unwrap(), Some(tracked_commits));
}

/// Each statement's commits a second, and in all.
fn take_turns(database: &Database, statements: [&'static str; 3], rounds: u64) -> ([f64; 3], [u64; 3]) {
    let (turn, stop, commits) = (AtomicUsize::new(0), Stop::default(), <[AtomicU64; 3]>::default());
    let (mut timed, mut elapsed) = ([0; 3], [0.0; 3]);
    std::thread::scope(|scope| {
        for mut db in (0..WRITERS).map(|_| database.connect()).collect::<Vec<_>>() {
            let (turn, stop, commits) = (&turn, &stop, &commits);
            scope.spawn(move || {
                db.batch("RESET search_path").unwrap();
                while !stop.is_requested() {
                    let side = turn.load(Relaxed);
                    db.execute(statements[side], &[]).unwrap();
                    commits[side].fetch_add(1, Relaxed);
                }
            });
        }
        // The first two rounds only warm the sessions up.
        for (round, side) in (0..rounds + 2).flat_map(|round| [0, 1, 2].map(|side| (round, side))) {
            let before = commits[side].load(Relaxed);
            turn.store(side, Relaxed);
            let taken = seconds(|| std::thread::sleep(TURN));
            if round >= 2 {
                timed[side] += commits[side].load(Relaxed) - before;
                elapsed[side] += taken;
            }
        }
        stop.request();
    });
    ([0, 1, 2].map(|side| timed[side] as f64 / elapsed[side]), commits.map(AtomicU64::into_inner))
}

/// A consumer's whole round for 100 changed keys: snapshot, version, check, and the current rows.
fn read(settings: &Settings, small_db: Database) {
    let (large, large_db) = (settings.scaled(10_000_000).max(10_000), small_db.sibling("large"));
    let mut consumers = [(small_db, 10_000), (large_db, large)].map(|(db, rows)| consumer(db, rows));
    let [small_ms, large_ms] = settings.medians(|| {
        let rounds: Vec<_> = (0..100).map(|_| consumers.each_mut().map(|round| round())).collect();
        [0, 1].map(|side| percentile(rounds.iter().map(|round| round[side]).collect(), 50))
    });
    figure("100 changed keys of 10000 rows", small_ms, "ms");
    figure(
        &format!("100 changed keys of {large} rows"),
        large_ms,
        &format!("ms  ({:.2}×)", large_ms / small_ms),
    );
}

/// Fills a table, a tenth of it while it is tracked. Each call of the result then updates 100 scattered
/// rows, and returns the milliseconds that reading them took.
fn consumer(database: Database, rows: u64) -> impl FnMut() -> f64 {
    let fill = |from: u64, to: u64| {
        database
            .sql(&format!("INSERT INTO items SELECT value, 0 FROM generate_series({from}, {to}) AS value"))
    };
    database.sql("CREATE TABLE items (id integer PRIMARY KEY, n int)");
    fill(1, rows - rows / 10);
    database.rowtide(&["track", "items"]).ok();
    fill(rows - rows / 10 + 1, rows);
    database.sql("ANALYZE");
    let (mut db, mut reader) = (database.connect(), Reader::default());
    let table = tracking::tables(&mut db).unwrap().remove(0);
    let mut last = reader.snapshot(&mut db, |_, version| Ok(version)).unwrap();
    move || {
        let keys: Vec<_> = (0..100)
            .map(|key| (1 + key * (rows / 100) + last as u64 * 7919 % (rows / 100)).to_string())
            .collect();
        let items = database.engine().table(&table.name);
        db.batch(&format!("UPDATE {items} SET n = n + 1 WHERE id IN ({})", keys.join(", "))).unwrap();
        let mut count = 0;
        let taken = seconds(|| {
            let round = reader.snapshot(&mut db, |db, version| {
                tracking::changes(db, &table, Some(last), &["n".into()], |_| {
                    count += 1;
                    Ok(ControlFlow::Continue(()))
                })?;
                Ok(version)
            });
            last = round.unwrap();
        });
        assert_eq!(count, 100);
        taken * 1000.0
    }
}
