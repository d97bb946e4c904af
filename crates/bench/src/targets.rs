//! `rowtide sync` from change tables into Delta, Kafka and JSON lines.

use std::process::Command;

use rowtide_testkit::{Background, Database, Script};
use serde_json::json;

use crate::Benchmark;
use crate::measure::{
    Settings, capture_and_settle, debezium, figure, in_new_database, peer, seconds, server,
};
use crate::orders::{Backlog, ORDERS, Shape, WIDE};

pub const BENCHMARKS: &[Benchmark] = &[
    ("targets-bulk", |settings| against_debezium(settings, &ORDERS, 1000, 1000)),
    ("targets-small", |settings| against_debezium(settings, &ORDERS, 200_000, 1)),
    ("targets-wide", |settings| against_debezium(settings, &WIDE, 1000, 100)),
];

const TARGETS: [&str; 4] = ["Delta", "Kafka", "Kafka with schemas", "JSON lines"];

fn against_debezium(settings: &Settings, shape: &'static Shape, transactions: u64, rows_each: u64) {
    let backlog = Backlog { shape, transactions: settings.scaled(transactions), rows_each };
    let server = server();
    let [ours @ .., records, json] =
        settings.medians(|| in_new_database(&server, |db| run(settings, db, &backlog)));
    for (target, figures) in TARGETS.into_iter().zip(ours.chunks(2)) {
        figure(&format!("rowtide, into {target}"), figures[0], "changes/s");
        figure("  its peak memory", figures[1], "MB");
        if !settings.quick {
            let (what, rate) = if target == "Delta" { ("records", records) } else { ("JSON", json) };
            peer(&format!("  Debezium's {what}, storing nothing"), rate, "changes/s", figures[0]);
        }
    }
}

/// Each target's rate and memory, and then Debezium's two rates.
fn run(settings: &Settings, db: &Database, backlog: &Backlog) -> [f64; 10] {
    let (cluster, lake) = (Script::start("cluster.py"), tempfile::tempdir().unwrap());
    let brokers = cluster.call(json!(["start", 1]));
    let kafka = |rest: &str| format!("kafka://{}/{rest}", brokers.as_str().unwrap());
    let delta = format!("delta+file://{}", lake.path().display());
    let urls = [delta, kafka("plain?schemas=false&tombstones=false"), kafka("full"), "-".into()];
    let mut syncs = urls.map(|url| db.command(&["sync", "orders", "--enable=cdc", "--once", "--to", &url]));
    backlog.create_table(db, "orders");
    syncs.iter_mut().for_each(|sync| drop(rowtide_testkit::run(sync, "").ok()));
    db.sql(
        "CREATE PUBLICATION peers FOR TABLE orders;
         SELECT pg_create_logical_replication_slot(name, 'pgoutput') FROM unnest('{records,json}'::name[]) name",
    );
    backlog.write(db, &["orders".into()]);
    capture_and_settle(db);

    let changes = backlog.changes();
    let figures = syncs.map(|sync| drain(sync, changes));
    let delivered = [
        Script::start("lake.py").call(json!(["count", lake.path().join("public/orders"), {}])),
        cluster.call(json!(["count", "plain.public.orders"])),
        cluster.call(json!(["count", "full.public.orders"])),
        figures[3].1.into(),
    ];
    // A tenth are deletes, which have tombstones.
    assert_eq!(delivered, [changes, changes, changes + changes / 10, changes]);
    let peers =
        ["records", "json"].map(|it| if settings.quick { f64::NAN } else { debezium(db, it, changes) });
    figures.iter().flat_map(|(figures, _)| *figures).chain(peers).collect::<Vec<_>>().try_into().unwrap()
}

/// Changes per second over the whole life of the process, its peak memory, and how many lines it printed.
fn drain(mut sync: Command, changes: u64) -> ([f64; 2], usize) {
    let (mut running, mut memory) = (None, 0);
    let elapsed = seconds(|| memory = running.insert(Background::start(&mut sync)).watch_memory());
    let lines = running.map_or(0, |sync| sync.wait().ok().lines().count());
    ([changes as f64 / elapsed, memory as f64 / 1e6], lines)
}
