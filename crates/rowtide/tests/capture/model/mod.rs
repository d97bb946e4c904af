//! Random transactions, DDL and crashes, against a model of what must be captured.

mod workload;

use std::collections::BTreeSet;
use std::time::Duration;

use fastrand::Rng;
use rowtide::capture::sqlite::alter_table;
use rowtide::{Engine, TableName};
use rowtide_testkit::{Database, on_both_engines};
use serde_json::Value as Json;

use self::workload::{Model, Rows, TABLES};
use crate::support::{Capture, NOTHING};

on_both_engines!(the_change_tables_equal_the_model);

const ROUNDS: usize = 25;

/// `ROWTIDE_TEST_SEED` tries another run.
fn the_change_tables_equal_the_model(db: &Database) {
    let seed = std::env::var("ROWTIDE_TEST_SEED").map_or(1, |seed| seed.parse().unwrap());
    let (mut random, mut model) = (Rng::with_seed(seed), Model::new(db.engine(), seed));
    for table in TABLES {
        db.sql(&format!("CREATE TABLE {table} (id integer PRIMARY KEY, code int UNIQUE, n int)"));
    }
    db.run("enable t u");
    db.run("job set --maxtrans 7");
    let mut job = db.spawn(&["capture"]);
    for _ in 0..ROUNDS {
        db.sql(&(0..20).map(|_| model.transaction()).collect::<String>());
        std::thread::sleep(Duration::from_millis(random.u64(..20)));
        match random.u8(..6) {
            0 | 1 => drop(std::mem::replace(&mut job, db.spawn(&["capture"]))),
            2 => crash(db),
            3 | 4 => alter(db, &mut model),
            _ => _ = db.scan(),
        }
    }
    db.scan();
    assert_eq!(db.gaps(), NOTHING);
    let stored = db.json("--old");
    check_changes(db, &model, &stored);
    let ends = transaction_ends(db.engine(), &model, &stored);
    for _ in 0..15 {
        let first = random.usize(..ends.len() - 1);
        let last = (first + 1 + random.usize(..3).pow(5)).min(ends.len() - 1);
        check_net_changes(db, &model, &stored, ends[first]..ends[last]);
    }
}

/// Kills a writer in the middle of its transaction, and the server with it.
fn crash(db: &Database) {
    let mut writer = db.client();
    writer.sql("BEGIN; DELETE FROM t; INSERT INTO u (id) VALUES (-1)");
    if db.engine() == Engine::Postgres {
        db.server().kill();
        db.server().resume();
    }
}

fn alter(db: &Database, model: &mut Model) {
    let (table, ddl) = model.ddl();
    match db.engine() {
        Engine::Postgres => drop(db.sql(&ddl)),
        // Any other program's DDL is a gap.
        Engine::Sqlite => {
            alter_table(&mut db.connect(), &TableName::new("main", table), &ddl, |db| db.batch(&ddl)).unwrap()
        }
    }
}

fn check_changes(db: &Database, model: &Model, stored: &[Json]) {
    for (place, (expected, change)) in model.changes.iter().zip(stored).enumerate() {
        let context = format!("change {place} is {change}, and should be {expected:?}");
        assert_eq!(change["__$operation"], expected.operation, "{context}");
        assert!(change["__$table"].as_str().unwrap().ends_with(TABLES[expected.table]), "{context}");
        for (ordinal, column) in model.tables[expected.table].columns.iter().enumerate() {
            assert_eq!(
                change[&column.name].as_i64(),
                expected.row.get(ordinal).copied().flatten(),
                "{context}"
            );
        }
        if let Some(mask) = expected.mask {
            assert_eq!(
                u64::from_str_radix(&change["__$update_mask"].as_str().unwrap()[2..], 16),
                Ok(mask),
                "{context}"
            );
        }
    }
    assert_eq!(stored.len(), model.changes.len());
    assert_eq!(db.stored_rows(), model.changes.iter().filter(|change| change.table == 0).count());
}

/// The places in `stored` at which a new LSN begins, or all ends. None may split a transaction.
fn transaction_ends(engine: Engine, model: &Model, stored: &[Json]) -> Vec<usize> {
    let lsn = |place: usize| stored.get(place).map(|change| &change["__$start_lsn"]);
    let ends: Vec<_> =
        (0..=stored.len()).filter(|&place| place == 0 || lsn(place) != lsn(place - 1)).collect();
    assert!(ends.iter().all(|end| model.states.contains_key(end)));
    assert!(engine == Engine::Sqlite || ends.len() == model.states.len());
    ends
}

fn check_net_changes(db: &Database, model: &Model, stored: &[Json], range: std::ops::Range<usize>) {
    let lsn = |place: usize| stored[place]["__$start_lsn"].as_str().unwrap();
    for (table, name) in TABLES.iter().enumerate() {
        let (before, after): (&Rows, &Rows) =
            (&model.states[&range.start][table], &model.states[&range.end][table]);
        let changes = model.changes[range.clone()].iter().filter(|change| change.table == table);
        let touched: BTreeSet<_> = changes.map(|change| change.row[0].unwrap()).collect();
        let difference = touched.iter().filter_map(|id| match (before.get(id), after.get(id)) {
            (None, None) => None,
            (Some(_), None) => Some((*id, 1, None)),
            (before, Some(row)) => Some((*id, if before.is_some() { 4 } else { 2 }, Some([row[1], row[2]]))),
        });
        let net = |change: &Json| {
            let operation = change["__$operation"].as_i64().unwrap();
            (
                change["id"].as_i64().unwrap(),
                operation,
                (operation != 1).then(|| ["code", "n"].map(|column| change[column].as_i64())),
            )
        };
        let mut read: Vec<_> = db
            .json(&format!("{name} --net --from {} --to {}", lsn(range.start), lsn(range.end - 1)))
            .iter()
            .map(net)
            .collect();
        read.sort();
        assert_eq!(read, difference.collect::<Vec<_>>(), "{name} in {range:?}");
    }
}
