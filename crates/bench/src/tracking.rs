//! What Change Tracking costs writers, and what reading costs as a table grows.

use std::ops::ControlFlow;

use rowtide::tracking::{self, Reader};
use rowtide_testkit::Database;

use crate::Benchmark;
use crate::measure::{Settings, figure, peer, percentile, pgbench, seconds, server};
use crate::orders::{AUDIT_TRIGGER, INSERT_ONE, UPDATE_ONE, create_for_pgbench};

pub const BENCHMARKS: &[Benchmark] = &[("tracking-overhead", overhead), ("tracking-read", read)];

/// The throughput of 100 clients. Short runs take turns, so that the machine's drift hits all alike.
fn overhead(settings: &Settings) {
    let each = settings.scaled(150).to_string();
    let plain = server();
    let [audited, tracked] = ["audited", "tracked"].map(|name| plain.sibling(name));
    [&plain, &audited, &tracked].into_iter().for_each(create_for_pgbench);
    audited.sql(AUDIT_TRIGGER);
    tracked.rowtide(&["track", "orders"]).ok();
    let mut transactions = 0;
    for (name, script) in [("inserts", INSERT_ONE), ("updates", UPDATE_ONE)] {
        let [base, audit, ours] = settings.medians(|| {
            transactions += 100 * settings.scaled(150) as i64;
            [&plain, &audited, &tracked].map(|db| pgbench(db, script, &["-c", "100", "-j", "2", "-t", &each]))
        });
        figure(&format!("{name}, tracked"), ours, "tx/s");
        peer(&format!("{name}, with an audit trigger"), audit, "tx/s", ours);
        peer(&format!("{name}, nothing attached"), base, "tx/s", ours);
    }
    assert_eq!(tracking::current_version(&mut tracked.connect()).unwrap(), Some(transactions));
}

/// A consumer's whole round for 100 changed keys: snapshot, version, check, and the current rows.
fn read(settings: &Settings) {
    let large = settings.scaled(10_000_000).max(10_000);
    for (engine, [small_db, large_db]) in
        [("PostgreSQL", postgres_pair()), ("SQLite", [Database::sqlite(), Database::sqlite()])]
    {
        let mut consumers = [(small_db, 10_000), (large_db, large)].map(|(db, rows)| consumer(db, rows));
        let [small_ms, large_ms] = settings.medians(|| {
            let rounds: Vec<_> = (0..100).map(|_| consumers.each_mut().map(|round| round())).collect();
            [0, 1].map(|side| percentile(rounds.iter().map(|round| round[side]).collect(), 50))
        });
        figure(&format!("{engine}, 100 keys of 10000 rows"), small_ms, "ms");
        figure(
            &format!("{engine}, 100 keys of {large} rows"),
            large_ms,
            &format!("ms  ({:.2}×)", large_ms / small_ms),
        );
    }
}

fn postgres_pair() -> [Database; 2] {
    let first = server();
    [first.sibling("second"), first]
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
