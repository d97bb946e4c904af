//! Draining a PostgreSQL backlog into change tables.

use std::time::Duration;

use rowtide_testkit::Database;

use crate::measure::{Settings, debezium, figure, in_new_database, peer, seconds, server};
use crate::orders::{Backlog, ORDERS, WIDE};
use crate::subscription::Subscription;

pub fn bulk(settings: &Settings) {
    against_peers(
        settings,
        &Backlog { shape: &ORDERS, transactions: settings.scaled(1000), rows_each: 1000 },
    );
}

pub fn small(settings: &Settings) {
    against_peers(
        settings,
        &Backlog { shape: &ORDERS, transactions: settings.scaled(200_000), rows_each: 1 },
    );
}

pub fn wide(settings: &Settings) {
    against_peers(settings, &Backlog { shape: &WIDE, transactions: settings.scaled(1000), rows_each: 100 });
}

fn against_peers(settings: &Settings, backlog: &Backlog) {
    let run = |db: &Database| {
        backlog.create_table(db, "orders");
        db.rowtide(&["enable", "orders"]).ok();
        let subscription = Subscription::prepare(db, backlog);
        db.sql("SELECT pg_create_logical_replication_slot('records', 'pgoutput')");
        backlog.write(db, &["orders".into()]);
        subscription.mark_end();
        let changes = backlog.changes() as f64;
        [
            drain(db, backlog),
            changes / subscription.drain(),
            if settings.quick { f64::NAN } else { debezium(db, "records", backlog.changes()) },
        ]
    };
    let server = server();
    let [ours, native, debezium] = settings.medians(|| in_new_database(&server, run));
    figure("rowtide, into change tables", ours, "changes/s");
    peer("PostgreSQL's subscription", native, "changes/s", ours);
    if !settings.quick {
        peer("Debezium, storing nothing", debezium, "changes/s", ours);
    }
}

/// Changes per second, over the whole life of the process.
fn drain(db: &Database, backlog: &Backlog) -> f64 {
    let mut report = String::new();
    let elapsed = seconds(|| report = db.rowtide(&["capture", "--once"]).ok());
    assert!(report.contains(&format!(" {} changes", backlog.changes())), "{report}");
    backlog.changes() as f64 / elapsed
}

pub fn many_tables(settings: &Settings) {
    for (kind, transactions, rows_each) in
        [("one-row transactions", 200_000, 1), ("1,000-row transactions", 500, 1000)]
    {
        let backlog = Backlog { shape: &ORDERS, transactions: settings.scaled(transactions), rows_each };
        let rate = |captured: usize, active: usize| {
            let (db, tables) =
                (server(), (0..captured).map(|number| format!("orders_{number}")).collect::<Vec<_>>());
            db.sql(
                &tables
                    .iter()
                    .map(|table| format!("CREATE TABLE {table} ({});", ORDERS.columns))
                    .collect::<String>(),
            );
            db.rowtide(&["enable", "orders_*"]).ok();
            db.rowtide(&["capture", "--once"]).ok();
            backlog.write(&db, &tables[..active]);
            drain(&db, &backlog)
        };
        let [one, many] = settings.medians(|| [rate(1, 1), rate(1000, 10)]);
        figure(&format!("10 of 1,000 tables, {kind}"), many, "changes/s");
        peer(&format!("one table, {kind}"), one, "changes/s", many);
    }
}

pub fn memory(settings: &Settings) {
    let (db, rows) = (server(), settings.scaled(10_000_000));
    // With no index, since making the source's takes longer than all the rest.
    db.sql(&format!("CREATE TABLE orders ({})", ORDERS.columns.replace(" PRIMARY KEY", "")));
    db.rowtide(&["enable", "orders"]).ok();
    db.sql(&format!("INSERT INTO orders SELECT {} FROM generate_series(1, {rows}) AS i", ORDERS.row));
    let (capture, mut probe) = (db.spawn(&["capture"]), db.connect());
    let is_stored = "SELECT EXISTS (SELECT FROM cdc.lsn_time_mapping WHERE length(tran_id) > 1)";
    let elapsed = seconds(|| {
        while !probe.query_one::<bool>(is_stored, &[]).unwrap() {
            std::thread::sleep(Duration::from_millis(100));
        }
    });
    assert_eq!(db.sql(r#"SELECT "__$command_id" FROM cdc.public_orders_ct ORDER BY "__$start_lsn" DESC, "__$seqval" DESC LIMIT 1"#), rows.to_string());
    figure(
        &format!("peak memory, one transaction of {rows} rows"),
        capture.peak_memory_bytes() as f64 / 1e6,
        "MB",
    );
    figure("its rate", rows as f64 / elapsed, "changes/s");
}
