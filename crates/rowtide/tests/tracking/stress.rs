//! Seeded writers, readers and cleanups at once. After every round a consumer's copy must equal the
//! table in that round's snapshot.

use std::collections::{BTreeMap, HashMap};
use std::ops::ControlFlow;
use std::sync::Mutex;

use fastrand::Rng;
use rowtide::{Engine, Operation, Stop};
use rowtide_db::state::consumers::{self, Position};
use rowtide_testkit::on_both_engines;

use crate::*;

const WRITERS: u64 = 6;
const TRANSACTIONS: usize = 250;
const KEYS: i64 = 60;

type Copy = BTreeMap<i64, String>;

on_both_engines!(every_copy_stays_equal);

fn every_copy_stays_equal(database: &Database) {
    database.sql("CREATE TABLE t (id int PRIMARY KEY, v text, n int UNIQUE)");
    database.sql(database.engine().pick("ALTER DATABASE postgres SET deadlock_timeout = '5ms'", ""));
    database.rowtide(&["track", "t", "--retention", "1m"]).ok();
    let names = ["first", "second", "recording", "read-only"];
    let names = &names[..database.engine().pick(4, 2)];
    let db = &mut database.connect();
    names.iter().for_each(|name| consumers::record(db, name, &[1], Position::Version(0)).unwrap());
    let (done, row_versions) = (&Stop::default(), &Mutex::new(HashMap::new()));
    std::thread::scope(|scope| {
        let writers: Vec<_> = (0..WRITERS).map(|seed| scope.spawn(move || write(database, seed))).collect();
        for name in names {
            scope.spawn(move || consume(database, name, done, row_versions));
        }
        scope.spawn(|| clean(database, done));
        let outcomes: Vec<_> = writers.into_iter().map(|writer| writer.join()).collect();
        done.request();
        assert!(outcomes.iter().all(|outcome| outcome.is_ok()));
    });
    assert!(version(database) > 500 && row_versions.lock().unwrap().len() > 50);
}

fn source(db: &Connection) -> &'static str {
    db.engine().pick("public.t", "t")
}

fn write(database: &Database, seed: u64) {
    let (db, mut rng) = (&mut database.connect(), Rng::with_seed(seed));
    for transaction in 0..TRANSACTIONS {
        let mut script = vec![db.engine().pick("BEGIN", "BEGIN IMMEDIATE").to_owned()];
        for step in 0..rng.usize(1..4) {
            let statement = statement(db, &mut rng, &format!("{seed}/{transaction}/{step}"));
            script.push(match rng.u8(..8) {
                0 => format!("SAVEPOINT s; {statement}; ROLLBACK TO s"),
                1 => format!("SAVEPOINT s; {statement}; RELEASE s"),
                2 if db.engine() == Engine::Postgres => {
                    format!("{statement}; SELECT pg_sleep(0.01), sys.change_tracking_current_version()")
                }
                _ => statement,
            });
        }
        script.push(if rng.u8(..10) == 0 { "ROLLBACK" } else { "COMMIT" }.into());
        if let Err(error) = db.batch(&script.join("; ")) {
            assert!(error.kind() == ErrorKind::Busy || error.sql_state() == Some("23505"), "{error}");
            let _ = db.batch("ROLLBACK");
        }
    }
}

/// Each write gives its rows a value that no other write does.
fn statement(db: &Connection, rng: &mut Rng, stamp: &str) -> String {
    let (t, id, other) = (source(db), rng.i64(0..KEYS), rng.i64(0..KEYS));
    let or_replace = db.engine().pick("", "OR REPLACE");
    match rng.u8(..7) {
        0 => format!("DELETE FROM {t} WHERE id = {id}"),
        1 => format!("UPDATE {or_replace} {t} SET id = {other}, v = '{stamp}' WHERE id = {id}"),
        2 => format!("UPDATE {t} SET v = '{stamp}' WHERE id BETWEEN {id} AND {id} + 3"),
        3 => format!("INSERT {or_replace} INTO {t} VALUES ({id}, '{stamp}', {other})"),
        4 => format!("INSERT INTO {t} VALUES ({id}, '{stamp}', {other}) ON CONFLICT DO NOTHING"),
        _ => format!(
            "INSERT INTO {t} VALUES ({id}, '{stamp}', NULL) ON CONFLICT (id) DO UPDATE SET v = '{stamp}'"
        ),
    }
}

fn consume(database: &Database, name: &str, done: &Stop, row_versions: &Mutex<HashMap<(i64, String), i64>>) {
    let (db, mut reader) = (&mut database.connect(), Reader::default());
    let (table, mut copy, mut last) = (table(db, "t"), Copy::new(), 0);
    let mut is_last_round = false;
    while !is_last_round {
        is_last_round = done.is_requested();
        let mut round = |db: &mut Connection, version: i64| {
            tracking::changes(db, &table, Some(last), &["v".into()], |change| {
                let Value::Int(id) = change.key[0] else { panic!("{change:?}") };
                let value = change.values[0].to_string();
                let before = match change.operation {
                    Operation::Delete => copy.remove(&id),
                    _ => copy.insert(id, value.clone()),
                };
                assert!(
                    last < change.version && change.version <= version,
                    "{name}: {change:?} in {last}..={version}"
                );
                if name != "read-only" && change.operation != Operation::Delete {
                    assert_eq!(before.is_none(), change.operation == Operation::Insert, "{name}: {change:?}");
                    assert_ne!(before.as_ref(), Some(&value), "{name}: {change:?} came twice");
                }
                if ["first", "second"].contains(&name) && change.operation != Operation::Delete {
                    let first_seen =
                        *row_versions.lock().unwrap().entry((id, value)).or_insert(change.version);
                    assert_eq!(first_seen, change.version, "{name}: {change:?}");
                }
                Ok(ControlFlow::Continue(()))
            })?;
            let rows: Vec<(i64, String)> = db.query(&format!("SELECT id, v FROM {}", source(db)), &[])?;
            assert_eq!(copy, rows.into_iter().collect(), "{name} from {last} to {version}");
            Ok(version)
        };
        last = match name {
            "first" | "second" => reader.snapshot(db, round),
            _ => db.snapshot(|db| {
                db.batch(if name == "read-only" {
                    "SET TRANSACTION READ ONLY"
                } else {
                    "SET TRANSACTION READ WRITE"
                })?;
                let version = tracking::current_version(db)?.unwrap();
                round(db, version)
            }),
        }
        .unwrap();
        consumers::record(db, name, &[table.id], Position::Version(last)).unwrap();
    }
}

/// Everything is past its retention at once, so only the consumers' positions hold cleanup back.
fn clean(database: &Database, done: &Stop) {
    let db = &mut database.connect();
    let age = db.engine().pick(
        "UPDATE rowtide.tracking_ticks SET at = now() - interval '1 hour' WHERE is_settled",
        "UPDATE rowtide_tracking_1 SET at = julianday('now', '-1 hour')
         WHERE version < (SELECT min(version) FROM rowtide_consumers) - 5",
    );
    let (mut removed, mut is_last_round) = (0, false);
    while !is_last_round {
        is_last_round = done.is_requested();
        done.sleep(std::time::Duration::from_millis(100));
        db.batch(age).unwrap();
        removed += tracking::cleanup(db, &Stop::default()).unwrap()[0].removed;
    }
    assert!(removed > 0);
}
