//! What is particular to SQL Server as a target. The suite that all targets pass is among the sync's tests.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};

use rowtide_testkit::{Database, Outcome, SqlServer, TdsServer, wait_until};

use super::rig::TABLE;

pub fn sync(source: &Database, url: &str, more: &[&str]) -> Outcome {
    source.rowtide(&[&["sync", "--name=s", "--to", url, "--enable=cdc", "--once"], more].concat())
}

#[test]
fn a_kill_at_any_step_of_a_commit_applies_each_change_once() {
    let (source, server) = (Database::sqlite(), SqlServer::start());
    let relay = server.relay();
    source.sql("CREATE TABLE t (id integer PRIMARY KEY, v text); INSERT INTO t VALUES (0, 'a')");
    sync(&source, &relay.url, &["t"]).ok();
    let all = "SELECT * FROM t ORDER BY id";
    for step in 1.. {
        let before = source.sql(all);
        source.sql(&format!("INSERT INTO t VALUES ({step}, 'n'); UPDATE t SET v = v || 'u'; DELETE FROM t WHERE id = {step} - 2"));
        let (is_held, is_at_commit) = (Arc::<AtomicBool>::default(), Arc::<AtomicBool>::default());
        let (held, at_commit, mut steps) = (is_held.clone(), is_at_commit.clone(), 0);
        relay.hook(move |batch| {
            // The checkpoint is written by then, and not yet committed.
            steps += i32::from(steps > 0 || batch.contains("CREATE TABLE #rows"));
            at_commit.store(steps == step && batch == "COMMIT", Ordering::SeqCst);
            held.store(steps == step, Ordering::SeqCst);
            (steps != step).then_some(batch)
        });
        let victim = source.spawn(&["sync", "--name=s", "--to", &relay.url]);
        wait_until("the sync has come to the step", || is_held.load(Ordering::SeqCst));
        victim.signal("KILL");
        drop(victim);
        relay.remove_hooks();
        assert_eq!(server.sql(all), before, "step {step}");
        sync(&source, &relay.url, &["t"]).ok();
        assert_eq!(server.sql(all), source.sql(all), "step {step}");
        if is_at_commit.load(Ordering::SeqCst) {
            break;
        }
    }
    assert_eq!(server.sql("SELECT own_rows FROM __rowtide_tables"), "2");
}

#[test]
fn the_tables_own_constraints_hold_however_a_batch_is_folded() {
    let (source, server) = (Database::sqlite(), SqlServer::start());
    server.sql(
        "CREATE TABLE z_parent (id int IDENTITY PRIMARY KEY, mail varchar(9) UNIQUE, added int DEFAULT 5);
         CREATE TABLE child (id int PRIMARY KEY, parent int REFERENCES z_parent ON DELETE CASCADE);
         CREATE TABLE leaf (id int PRIMARY KEY, child int REFERENCES child ON DELETE CASCADE)",
    );
    source.sql(
        "CREATE TABLE z_parent (id integer PRIMARY KEY, mail text); CREATE TABLE child (id integer PRIMARY KEY, parent integer);
         CREATE TABLE leaf (id integer PRIMARY KEY, child integer);
         INSERT INTO z_parent VALUES (1, 'a'), (2, 'b'); INSERT INTO child VALUES (1, 1); INSERT INTO leaf VALUES (1, 1)",
    );
    sync(&source, &server.url(), &["*"]).ok();
    source.sql("INSERT INTO z_parent VALUES (3, 'c'); UPDATE child SET parent = 3; DELETE FROM z_parent WHERE id = 1");
    sync(&source, &server.url(), &["*"]).ok();
    source.sql("DELETE FROM z_parent WHERE id = 2; INSERT INTO z_parent VALUES (4, 'b')");
    sync(&source, &server.url(), &["*"]).ok();
    assert_eq!(
        server.sql("SELECT * FROM z_parent ORDER BY id; SELECT * FROM child; SELECT * FROM leaf"),
        "3|c|5\n4|b|5\n1|3\n1|1"
    );
    assert_eq!(server.sql("INSERT z_parent (mail) OUTPUT inserted.id VALUES ('next')"), "5");
}

#[test]
fn a_row_that_does_not_fit_is_named_or_set_aside() {
    let (source, server) = (Database::sqlite(), SqlServer::start());
    server.sql("CREATE TABLE t (id int PRIMARY KEY, v varchar(3), price decimal(5,2) CHECK (price >= 0))");
    source.sql(
        "CREATE TABLE t (id integer PRIMARY KEY, v text, price real); INSERT INTO t VALUES (1, 'ok', 1.5)",
    );
    let url = server.url();
    sync(&source, &url, &["t"]).ok();
    source.sql("INSERT INTO t VALUES (2, 'ok', -1), (3, 'ok', 3)");
    sync(&source, &url, &["t"]).fails_with(&["key id = 2", "CHECK"]);
    source.sql("INSERT INTO t VALUES (4, 'ok', 1.005), (5, 'ł', 1), (6, 'long', 1)");
    sync(&source, &url, &["t"]).fails_with(&["key id = 4, column price (decimal(5,2))", "would round it"]);
    sync(&source, &url, &["t", "--on-reject=dead-letter"]).ok();
    assert_eq!(server.sql("SELECT id FROM t ORDER BY id"), "1\n3");
    assert_eq!(source.rowtide(&["sync", "dead-letters", "s"]).ok().lines().count(), 4);
    sync(&source, &url, &["t", "--mode=history"]).fails_with(&["has the mode mirror"]);
}

#[test]
fn keys_that_only_the_target_confuses_stop_the_sync() {
    let (source, server) = (Database::sqlite(), SqlServer::start());
    server.sql("CREATE TABLE blind (id nvarchar(9) PRIMARY KEY, v int)");
    source.sql(
        "CREATE TABLE blind (id text PRIMARY KEY, v integer); INSERT INTO blind VALUES ('a', 1);
         CREATE TABLE made (id text PRIMARY KEY); INSERT INTO made VALUES ('a'), ('A')",
    );
    sync(&source, &server.url(), &["*"]).ok();
    assert_eq!(server.sql("SELECT COUNT(*) FROM made"), "2");
    source.sql("INSERT INTO blind VALUES ('A', 2)");
    sync(&source, &server.url(), &["*"]).fails_with(&["binary collation"]);
    assert_eq!(server.sql("SELECT * FROM blind"), "a|1");
}

#[test]
fn postgres_types_are_kept_and_verified() {
    let (source, server) = (Database::postgres(), SqlServer::start());
    source.sql(
        r"CREATE TABLE t (id uuid PRIMARY KEY, flag boolean, exact numeric(20,4), single real, day date, clock time,
             at timestamp, zoned timestamptz, raw bytea, v varchar(2), doc jsonb);
          INSERT INTO t VALUES ('00112233-4455-6677-8899-aabbccddeeff', true, 1234567890123456.7891, 0.1, '0001-01-01',
             '23:59:59.999999', '9999-12-31 23:59:59.999999', '2025-01-01 00:00-07', '\x00ff', '😀😀', '[1]');
          INSERT INTO t (id) VALUES ('00000000-0000-0000-0000-000000000001')",
    );
    let url = server.url();
    sync(&source, &url, &["t", "--mode=soft-delete"]).ok();
    source.sql("DELETE FROM t WHERE flag IS NULL");
    sync(&source, &url, &["t"]).ok();
    let expected = "1|1234567890123456.7891|0001-01-01|23:59:59.9999990|9999-12-31 23:59:59.9999990|\
        2025-01-01 07:00:00.0000000 +00:00|0x00FF|😀😀|[1]";
    let columns = "flag, exact, day, clock, at, zoned, raw, v, doc";
    assert_eq!(server.sql(&format!("SELECT {columns} FROM t WHERE __$deleted_at IS NULL")), expected);
    assert_eq!(server.sql("SELECT COUNT(*) FROM t"), "2");

    source.rowtide(&["verify", "--to", &url]).ok();
    server.sql("UPDATE t SET doc = '[1] ', single = 1; INSERT t (id) VALUES ('00000000-0000-0000-0000-000000000002')");
    let report = source.rowtide(&["verify", "--to", &url]).stdout;
    assert!(
        report.contains("eeff: differs in single, doc") && report.contains("0002: only in the target"),
        "{report}"
    );
    source.rowtide(&["verify", "--to", &url, "--repair"]).ok();
}

#[test]
fn one_sql_server_feeds_another_but_not_itself() {
    let (source, target) = (SqlServer::start(), SqlServer::start());
    source.sql(&format!("{TABLE} ALTER TABLE t ADD at datetime2"));
    source.sql("INSERT t VALUES (1, 'a', '2025-01-01 00:00:00.1234567')");
    let to = |url: &str, name| {
        source.rowtide(&["sync", "t", "--to", url, name, "--state=s.db", "--enable=tracking", "--once"])
    };
    to(&target.url(), "--name=a").ok();
    assert_eq!(target.sql("SELECT * FROM t"), "1|a|2025-01-01 00:00:00.1234567");
    to(&source.url(), "--name=b").fails_with(&["would be synced onto itself"]);
}

#[test]
fn a_successor_ends_the_session_of_a_sync_that_froze_in_its_commit() {
    let (source, server) = (Database::postgres(), SqlServer::of(TdsServer::start(&Database::sqlite())));
    let relay = server.relay();
    source.sql("CREATE TABLE t (id integer PRIMARY KEY, v text); INSERT INTO t VALUES (1, 'a')");
    sync(&source, &relay.url, &["t"]).ok();
    source.sql("UPDATE t SET v = 'b'");
    let is_held = Arc::<AtomicBool>::default();
    let held = is_held.clone();
    relay.hook(move |batch| {
        let is_writing = batch.starts_with("UPDATE t SET");
        held.fetch_or(is_writing, Ordering::SeqCst);
        (!is_writing).then_some(batch)
    });
    let twin = source.spawn(&["sync", "--name=s", "--to", &relay.url]);
    wait_until("the twin has locked the checkpoint", || is_held.load(Ordering::SeqCst));
    source.freeze(&twin);
    relay.remove_hooks();

    // Our endpoint lists and kills no sessions, so the relay does.
    let twin = Arc::new(Mutex::new(Some(twin)));
    let doomed = twin.clone();
    relay.hook(move |batch| match &*batch {
        "KILL 77" => doomed.lock().unwrap().take().map(|_| "PRINT 'killed'".into()),
        _ if batch.contains("sys.dm_exec_sessions") && doomed.lock().unwrap().is_some() => {
            Some("SELECT 77".into())
        }
        _ => Some(batch),
    });
    sync(&source, &relay.url, &["t"]).ok();
    assert!(twin.lock().unwrap().is_none());
    assert_eq!(server.sql("SELECT * FROM t"), "1|b");
}

#[test]
fn what_would_lose_rows_or_block_is_named() {
    let (source, server) = (Database::sqlite(), SqlServer::of(TdsServer::start(&Database::sqlite())));
    let relay = server.relay();
    source.sql("CREATE TABLE t (id integer PRIMARY KEY, v text)");
    server.sql("CREATE TABLE t (id int CONSTRAINT lax PRIMARY KEY, v nvarchar(9))");
    relay.replace("ignore_dup_key = 1", "ignore_dup_key = 0");
    sync(&source, &relay.url, &["t"]).fails_with(&["the index lax", "without IGNORE_DUP_KEY"]);

    let mut blocker = server.session();
    blocker.sql("BEGIN TRANSACTION; UPDATE __rowtide_checkpoints SET fence = fence");
    relay.replace("LOCK_TIMEOUT 30000", "LOCK_TIMEOUT 10");
    let waiting = source.spawn(&["sync", "--name=s", "--to", &relay.url]);
    wait_until("the sync names the remedy", || waiting.stderr().contains("ALTER ANY CONNECTION"));
}
