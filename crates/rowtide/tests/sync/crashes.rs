//! `kill -9` of the sync, the source and the target, while several writers move money between two tables.

use rowtide::Engine;
use rowtide_testkit::{Background, Database, wait_until};

use crate::rig::{Rig, TABLE, Writers, freeze, on};

on!([postgres_to_sqlite]: a_twin_that_wakes_up_delivers_nothing_twice);
on!([postgres_cdc]: a_twin_that_froze_in_its_transaction_is_thrown_out);

const ACCOUNTS: &str = "
    CREATE TABLE debit (id integer PRIMARY KEY, amount integer);
    CREATE TABLE credit (id integer PRIMARY KEY, amount integer);
    WITH RECURSIVE n (i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 7000) INSERT INTO debit SELECT i, 0 FROM n;";
const BALANCE: &str =
    "SELECT (SELECT sum(amount) FROM debit) + (SELECT coalesce(sum(amount), 0) FROM credit)";

/// Keeps the sum over both tables at 0. The first update makes writers of one account take turns.
fn transfer(random: &mut fastrand::Rng) -> String {
    let (id, amount) = (random.u32(1..70) * 100, random.u32(1..100));
    let debit = format!("UPDATE debit SET amount = amount - {amount} WHERE id = {id};");
    match random.u8(..3) {
        0 => {
            format!("{debit} UPDATE debit SET amount = 0 WHERE id = {id}; DELETE FROM credit WHERE id = {id}")
        }
        _ => format!(
            "{debit} INSERT INTO credit VALUES ({id}, {amount})
             ON CONFLICT (id) DO UPDATE SET amount = credit.amount + {amount}"
        ),
    }
}

#[test]
fn postgres_from_capture() {
    storm(&Rig::new(Database::postgres(), Database::postgres(), "cdc"));
}

#[test]
fn postgres_from_tracking() {
    storm(&Rig::new(Database::postgres(), Database::postgres(), "tracking"));
}

#[test]
fn sqlite_from_capture() {
    storm(&Rig::sqlite_cdc());
}

#[test]
fn sqlite_from_tracking() {
    storm(&Rig::sqlite_tracking());
}

/// `ROWTIDE_TEST_SEED` picks other kills.
fn storm(rig: &Rig) {
    let seed = std::env::var("ROWTIDE_TEST_SEED").map_or(1, |seed| seed.parse().unwrap());
    let mut random = fastrand::Rng::with_seed(seed);
    rig.source.sql(ACCOUNTS);
    rig.enable(&["debit", "credit"]);
    write_config(rig);
    let writers = Writers::start(&rig.source, 3, transfer);
    let mut sync = rig.source.spawn(&["sync"]);
    let mut victims = [[0, 0, 1, 2]; 3].concat();
    random.shuffle(&mut victims);
    for (round, victim) in victims.into_iter().enumerate() {
        // The first kills hit the first copy, and the later ones a sync that delivers.
        if round >= 4 && round % 2 == 0 {
            await_delivery(rig, &mut sync);
        }
        writers.await_commits(random.usize(1..60));
        match [None, Some(&rig.source), Some(&rig.target)][victim] {
            Some(db) if db.engine() == Engine::Postgres => {
                db.server().kill();
                db.server().resume();
            }
            _ => {
                assert!(sync.is_running() && !sync.stderr().contains("has stopped"), "{}", sync.stderr());
                drop(sync);
                sync = rig.source.spawn(&["sync"]);
            }
        }
    }
    await_delivery(rig, &mut sync);
    drop((writers, sync));
    rig.manage(&["--once"]);
    for table in ["debit", "credit"] {
        rig.assert_equal(table);
        if rig.feed == "cdc" {
            assert_history_is_whole(rig, table);
        }
    }
    rig.verify(&[]).ok();
}

fn write_config(rig: &Rig) {
    let common = format!("tables = ['debit', 'credit']\nto = '{}'\n", rig.target.url());
    let mut file = format!("[sync.mirror]\n{common}");
    if rig.feed == "cdc" {
        file += &format!(
            "[sync.history]\n{common}mode = 'history'\non_gap = 'stop'
             rename = {{ debit = 'debit_history', credit = 'credit_history' }}"
        );
    }
    std::fs::write(rig.source.folder().join("rowtide.toml"), file).unwrap();
}

/// Waits until the mirror has moved, and checks at each look that it shows no half transaction.
fn await_delivery(rig: &Rig, sync: &mut Background) {
    let mut first = None;
    wait_until("the mirror moves", || {
        assert!(sync.is_running());
        let look = rig.target.try_sql(&format!("{BALANCE}, (SELECT sum(amount) FROM debit)"));
        let Some((balance, debit)) = look.stdout.split_once('|') else { return false };
        assert_eq!(balance, "0", "the mirror shows half a transaction");
        first.get_or_insert(debit.to_owned()) != debit
    });
}

fn assert_history_is_whole(rig: &Rig, table: &str) {
    let changes = |db: &Database, table: &str| {
        let hex = |column| db.engine().pick(format!("encode({column}, 'hex')"), format!("hex({column})"));
        let (lsn, seqval) = (hex(r#""__$start_lsn""#), hex(r#""__$seqval""#));
        db.sql(&format!(
            r#"SELECT {lsn}, {seqval}, "__$operation", id, amount FROM {table}
               WHERE "__$update_mask" IS NOT NULL ORDER BY 1, 2, 3"#
        ))
    };
    let stored = rig.source.engine().pick(format!("cdc.public_{table}_ct"), format!("cdc_main_{table}_CT"));
    let (expected, history) =
        (changes(&rig.source, &stored), changes(&rig.target, &format!("{table}_history")));
    assert!(expected.lines().count() > 100);
    assert!(history == expected, "the history of {table} does not hold each change once");
    let copied =
        format!(r#"SELECT count(*), sum(amount) FROM {table}_history WHERE "__$update_mask" IS NULL"#);
    assert_eq!(rig.rows(&copied), if table == "debit" { "7000|0" } else { "0|" });
}

fn a_twin_that_wakes_up_delivers_nothing_twice(rig: &Rig) {
    let history = ["t", "--mode=history"];
    rig.source.sql(TABLE);
    rig.sync(&history);
    let twin = rig.spawn(&history);
    wait_until("the twin runs", || rig.status()["state"] == "running");

    // The twin has read the change, and waits to deliver it.
    let mut writer = rig.target.client();
    rig.source.sql("INSERT INTO t VALUES (1, 'a')");
    rig.await_rows("SELECT v FROM t", "a");
    writer.sql("BEGIN IMMEDIATE");
    rig.source.sql("INSERT INTO t VALUES (2, 'b')");
    let has_read = "SELECT count(*) > 0 FROM pg_stat_activity, cdc.lsn_time_mapping
                    WHERE query = 'COMMIT' AND state_change > tran_end_time + interval '1 ms'
                      AND start_lsn = (SELECT \"__$start_lsn\" FROM cdc.public_t_ct WHERE id = 2)";
    wait_until("the change is read", || rig.source.sql(has_read) == "t");
    freeze(&twin, &rig.source);
    writer.sql("COMMIT");

    rig.sync(&history);
    twin.signal("CONT");
    wait_until("the twin has noticed", || twin.stderr().contains("the sync s will try again"));
    rig.source.sql("INSERT INTO t VALUES (3, 'c')");
    rig.await_rows("SELECT v FROM t WHERE id = 3", "c");
    assert_eq!(rig.history(), "2|1|a 2|2|b 2|3|c");
}

fn a_twin_that_froze_in_its_transaction_is_thrown_out(rig: &Rig) {
    let history = ["t", "--mode=history"];
    rig.source.sql(TABLE);
    rig.sync(&history);
    let twin = rig.spawn(&history);
    let mut reader = rig.target.client();
    reader.sql("BEGIN; LOCK TABLE t IN SHARE MODE");
    rig.source.sql("INSERT INTO t VALUES (1, 'a')");
    let is_stuck = "SELECT count(*) > 0 FROM pg_locks WHERE NOT granted AND relation = 't'::regclass";
    wait_until("the delivery waits", || rig.target.sql(is_stuck) == "t");
    twin.signal("STOP");
    reader.sql("COMMIT");

    // This waits for the twin's leases to run out.
    rig.sync(&history);
    twin.signal("CONT");
    rig.source.sql("INSERT INTO t VALUES (2, 'b')");
    rig.await_rows("SELECT v FROM t WHERE id = 2", "b");
    assert_eq!(rig.history(), "2|1|a 2|2|b");
}

#[test]
fn a_frozen_sync_loses_its_table_locks_to_the_one_that_takes_over() {
    let rig = Rig::postgres_tracking();
    rig.source.sql(&format!("{TABLE} CREATE TABLE u (id integer PRIMARY KEY)"));
    rig.sync(&["t", "u"]);
    let frozen = rig.spawn(&[]);
    rig.source.sql("INSERT INTO t VALUES (1, 'a')");
    rig.await_rows("SELECT id FROM t", "1");

    let mut holder = rig.source.client();
    holder.sql("BEGIN; LOCK t");
    let waiting = "SELECT count(*) FROM pg_locks WHERE relation = 't'::regclass AND NOT granted";
    rig.source.sql("INSERT INTO u VALUES (1)");
    wait_until("the sync waits for the table", || rig.source.sql(waiting) != "0");
    frozen.signal("STOP");
    holder.sql("COMMIT");

    let _heir = rig.spawn(&[]);
    rig.await_rows("SELECT id FROM u", "1");
    rig.source.sql("SET lock_timeout = '90s'; ALTER TABLE t ADD n int");
}

#[test]
fn a_sync_that_freezes_while_it_stores_its_definition_holds_up_no_other() {
    let rig = Rig::postgres_tracking();
    rig.source.sql(TABLE);
    let frozen = rig.spawn(&["t"]);
    rig.source.sql("INSERT INTO t VALUES (1, 'a')");
    rig.await_rows("SELECT id FROM t", "1");

    let mut holder = rig.source.client();
    holder.sql("BEGIN; LOCK rowtide.syncs IN SHARE MODE");
    rig.source.sql("ALTER TABLE t ADD n int");
    let waiting = "SELECT count(*) FROM pg_locks WHERE mode = 'ShareRowExclusiveLock' AND NOT granted";
    wait_until("the sync waits for its registry", || rig.source.sql(waiting) != "0");
    frozen.signal("STOP");
    holder.sql("COMMIT");

    let _heir = rig.spawn(&["t"]);
    rig.source.sql("INSERT INTO t VALUES (2, 'b', 0)");
    rig.await_rows("SELECT id FROM t ORDER BY id", "1 2");
}
