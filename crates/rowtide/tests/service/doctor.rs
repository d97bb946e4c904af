//! Each fault is found, and the fix that is printed mends it.

use rowtide_testkit::{Database, Postgres, on_both_engines};

use crate::*;

on_both_engines!(a_broken_trigger, a_job_too_slow_for_its_load, a_sync_that_nears_the_end_of_history);

/// Only a superuser gets event triggers.
fn shop_of_a_superuser(db: &Database) {
    db.sql(ORDERS);
    db.rowtide(&["enable", "orders", "--db", db.url()]).ok();
}

/// What is not `ok`, as (level, text, fix).
fn complaints(db: &Database, topic: &str) -> Vec<[String; 3]> {
    let outcome = db.rowtide(&["doctor", "--format", "json", "--long-transaction", "0"]);
    let all: Vec<serde_json::Value> = serde_json::from_str(&outcome.stdout).expect(&outcome.stderr);
    assert_eq!(outcome.code == Some(0), all.iter().all(|finding| finding["level"] != "problem"));
    let wanted = all.iter().filter(|finding| finding["topic"] == topic && finding["level"] != "ok");
    wanted
        .map(|finding| ["level", "text", "fix"].map(|key| finding[key].as_str().unwrap_or_default().into()))
        .collect()
}

#[track_caller]
fn complaint(db: &Database, topic: &str, phrase: &str) -> [String; 3] {
    let all = complaints(db, topic);
    all.iter()
        .find(|[_, text, _]| text.contains(phrase))
        .unwrap_or_else(|| panic!("no {phrase:?} in {all:?}"))
        .clone()
}

/// Runs the fix's last command, or else the SQL that it ends in.
#[track_caller]
fn assert_mends(db: &Database, topic: &str, phrase: &str) {
    let [_, _, fix] = complaint(db, topic, phrase);
    match fix.rsplit_once("`rowtide ") {
        Some((_, command)) => {
            db.rowtide(&command.split('`').next().unwrap().split(' ').collect::<Vec<_>>()).ok()
        }
        None => db.sql(fix.rsplit(": ").next().unwrap()),
    };
    wait_until("the fix works", || complaints(db, topic).iter().all(|[_, text, _]| !text.contains(phrase)));
}

#[test]
fn a_sound_database_gets_a_clean_bill() {
    for db in
        [Database::on(Postgres::start(&["fsync = on", "max_slot_wal_keep_size = 1GB"])), Database::sqlite()]
    {
        shop(&db);
        let _served = Served::start(&db);
        wait_until("capture runs, and all is well", || {
            let report = db.rowtide(&["doctor"]);
            let lines: Vec<_> = report.stdout.lines().collect();
            report.code == Some(0) && lines.len() >= 5 && lines.iter().all(|line| line.starts_with("ok "))
        });
    }
}

#[test]
fn settings_slots_and_transactions() {
    let db = Database::on(Postgres::start(&[
        "fsync = off",
        "max_replication_slots = 2",
        "max_prepared_transactions = 1",
    ]));
    shop_of_a_superuser(&db);
    assert_eq!(complaint(&db, "capture", "no process is capturing")[0], "problem");
    assert_mends(&db, "slots", "max_slot_wal_keep_size is not set");
    db.sql("SELECT pg_create_physical_replication_slot('forgotten', true); ALTER EVENT TRIGGER rowtide_ddl DISABLE");
    complaint(&db, "slots", "all 2 replication slots are taken");
    assert_mends(&db, "settings", "rowtide_ddl is disabled");

    db.server().configure(&["max_wal_size = 32MB", "min_wal_size = 32MB"]);
    db.sql("ALTER SYSTEM SET max_slot_wal_keep_size = '1MB'; ALTER SYSTEM SET max_wal_size = '1GB'; SELECT pg_reload_conf()");
    db.sql("SELECT pg_logical_emit_message(true, 'filler', repeat('x', 40000000))");
    assert_eq!(complaint(&db, "slots", "is lost after")[0], "problem");
    db.sql("ALTER SYSTEM RESET ALL; SELECT pg_reload_conf()");
    assert_mends(&db, "slots", "nothing reads the slot forgotten");
    assert_mends(&db, "settings", "fsync is off");

    let mut idler = db.client();
    idler.sql("BEGIN; INSERT INTO orders VALUES (1, 'secret-word')");
    assert_mends(&db, "transactions", "idle in transaction");
    db.sql("BEGIN; INSERT INTO orders VALUES (2, 'new'); PREPARE TRANSACTION 'it''s left'");
    assert_mends(&db, "transactions", "a prepared transaction");
}

#[test]
fn a_server_or_role_that_is_not_ready() {
    let db = Database::on(Postgres::start(&["wal_level = replica"]));
    assert!(
        complaint(&db, "replication", "wal_level is replica")[2]
            .contains("ALTER SYSTEM SET wal_level = logical")
    );
    db.sql("CREATE ROLE ann LOGIN; ALTER SYSTEM SET wal_level = logical");
    db.server().restart();
    let ann = db.as_role("ann");
    assert!(complaints(&ann, "replication")[0][2].contains("REPLICATION"));
    db.sql(&complaint(&ann, "rights", "may not create")[2]);
    assert!(complaints(&ann, "rights").is_empty());
    shop_of_a_superuser(&db);
    assert!(complaints(&ann, "rights")[0][2].contains("pg_monitor"));
    db.sql("GRANT pg_monitor TO ann");
    assert!(complaint(&ann, "rights", "belong to the role postgres")[2].contains("GRANT postgres"));
}

#[test]
fn a_pooler_in_the_way() {
    let db = Database::postgres();
    assert!(complaints(&db, "pooler").is_empty());
    let (_pooler, pooled) = rowtide_testkit::pgbouncer(&db);
    assert_eq!(complaint(&pooled, "pooler", "go through a pooler")[0], "problem");
}

#[test]
fn a_sqlite_file_that_is_not_in_wal_mode_and_a_stopped_job() {
    let db = Database::sqlite();
    shop(&db);
    db.sql("PRAGMA journal_mode = DELETE");
    assert_mends(&db, "settings", "the journal mode is delete");
    db.rowtide(&["job", "stop", "cleanup"]).ok();
    assert_mends(&db, "cleanup", "the job is stopped");
}

fn a_broken_trigger(db: &Database) {
    shop(db);
    db.sql("CREATE TABLE watched (id int PRIMARY KEY)");
    db.rowtide(&["track", "watched"]).ok();
    db.rowtide(&["capture", "--once"]).ok();
    assert!(complaints(db, "triggers").is_empty() && complaints(db, "tracking").is_empty());
    db.sql(&db.sql(db.engine().pick(
        "SELECT 'SET session_replication_role = replica; DROP EVENT TRIGGER IF EXISTS rowtide_ddl;
                 ALTER TABLE orders DISABLE TRIGGER ALL; ALTER TABLE watched DISABLE TRIGGER ALL'",
        "SELECT 'DROP TRIGGER \"' || name || '\";' FROM sqlite_schema WHERE type = 'trigger' AND tbl_name IN ('orders', 'watched')",
    )));
    complaint(db, "tracking", "rowtide track");
    assert_mends(db, "triggers", "orders");
}

fn a_job_too_slow_for_its_load(db: &Database) {
    shop(db);
    db.rowtide(&["job", "set", "capture", "--maxtrans", "1", "--maxscans", "1", "--pollinginterval", "10"])
        .ok();
    assert!(complaints(db, "job").is_empty());
    for id in 0..8 {
        db.sql(&format!("INSERT INTO orders VALUES ({id}, 'new')"));
        db.rowtide(&["capture", "--once"]).ok();
    }
    assert_mends(db, "job", "at most 0.1 transactions a second");
}

fn a_sync_that_nears_the_end_of_history(db: &Database) {
    let copy = Database::sqlite();
    shop(db);
    db.rowtide(&["sync", "orders", "--to", copy.url(), "--name", "copy", "--once"]).ok();
    db.sql("INSERT INTO orders VALUES (1, 'new')");
    db.rowtide(&["capture", "--once"]).ok();
    assert!(complaints(db, "retention").is_empty());
    db.sql(db.engine().pick(
        "UPDATE rowtide.transactions SET end_time = end_time - interval '13 days 12 hours'",
        "UPDATE rowtide_transactions SET end_time = strftime('%Y-%m-%d %H:%M:%f000', end_time, '-324 hours')",
    ));
    let _jobs = db.spawn(&["capture"]);
    wait_until("the lag is known", || !complaints(db, "retention").is_empty());
    assert_mends(db, "sync copy", "cleanup removes what it has yet to read");
    assert_mends(db, "retention", "the sync copy is 13 d 12 h behind");
}
