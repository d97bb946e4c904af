//! Changes that are no longer known, and sources that are not the target's own.

use rowtide_testkit::{Database, wait_until};

use crate::rig::{LAST_CHUNK, Rig, TABLE, on};

on!([postgres_cdc]: a_lost_slot_reloads_every_table_at_once, other_tables_wait_for_a_reload);
on!([postgres_cdc]: a_stream_that_reloads_gets_past_a_gap);
on!([postgres_cdc sqlite_tracking]: a_table_that_is_gone_is_reported_and_the_rest_go_on, a_target_refuses_another_source);
on!(sqlite: a_restored_copy_feeds_nothing);

const TWO: &str =
    "CREATE TABLE t (id integer PRIMARY KEY, v text); CREATE TABLE u (id integer PRIMARY KEY, v text);
                   INSERT INTO t VALUES (1, 'old'); INSERT INTO u VALUES (1, 'old');";
const BOTH: &str = "SELECT t.v, u.v FROM t, u";

fn drop_slot(rig: &Rig) {
    let drop = "SELECT pg_drop_replication_slot(slot_name) FROM pg_replication_slots";
    wait_until("the slot is dropped", || rig.source.try_sql(drop).code == Some(0));
}

fn a_lost_slot_reloads_every_table_at_once(rig: &Rig) {
    rig.source.sql(TWO);
    rig.sync(&["t", "u"]);
    drop_slot(rig);
    rig.source.sql("BEGIN; UPDATE t SET v = 'new'; UPDATE u SET v = 'new'; COMMIT");
    rig.crash_before("Copied%Copied", &[]);
    assert_eq!(rig.rows(BOTH), "old|old");
    assert_eq!(rig.status()["tables"][0]["phase"], "reloading");
    rig.sync(&[]);
    assert_eq!(rig.rows(BOTH), "new|new");
}

/// Also one that has DDL ahead of it, which it would otherwise run up to.
fn other_tables_wait_for_a_reload(rig: &Rig) {
    rig.source.sql(TWO);
    rig.sync(&["t", "u"]);
    rig.disable("t");
    rig.source.sql(
        "BEGIN; UPDATE t SET v = 'new'; UPDATE u SET v = 'new'; COMMIT;
         INSERT INTO t SELECT generate_series(2, 6000); ALTER TABLE u ADD n integer DEFAULT 5",
    );
    rig.crash_before(LAST_CHUNK, &["t"]);
    assert_eq!(rig.rows(BOTH), "old|old");
    rig.sync(&[]);
    rig.assert_equal("t");
    rig.assert_equal("u");
}

fn a_stream_that_reloads_gets_past_a_gap(rig: &Rig) {
    let print = ["sync", "t", "--to=-", "--name=s", "--enable=cdc", "--once"];
    rig.source.sql(TABLE);
    rig.source.rowtide(&print).ok();
    rig.source.sql("INSERT INTO t VALUES (1, 'seen')");
    rig.source.rowtide(&["capture", "--once"]).ok();
    drop_slot(rig);
    rig.source.sql("UPDATE t SET v = 'missed'");
    rig.manage(&["reload", "s"]);
    let events = rig.source.spawn(&print).wait().json_lines();
    assert_eq!(events.last().unwrap()["v"], "missed");
}

fn a_table_that_is_gone_is_reported_and_the_rest_go_on(rig: &Rig) {
    rig.source.sql(TWO);
    rig.sync(&["t", "u"]);
    rig.source.sql("DROP TABLE u; UPDATE t SET v = 'new'");
    rig.source.rowtide(&["sync", "--name=s", "--once"]).fails_with(&["u cannot be synced", "sync remove s"]);
    assert_eq!(rig.rows(BOTH), "new|old");
    assert!(rig.manage(&["list"]).contains("u is not synced"));
    rig.manage(&["remove", "s", "u"]);
    rig.manage(&["--name=s", "--once"]);
}

fn a_target_refuses_another_source(rig: &Rig) {
    rig.source.sql(TWO);
    rig.sync(&["t"]);
    let other = Rig::new(rig.source.sibling("other"), rig.target.clone(), rig.feed);
    other.source.sql(&format!("{TABLE} INSERT INTO t VALUES (7, 'other')"));
    other.try_sync(&["t"]).fails_with(&["belongs to another source", "--replace-source"]);
    assert_eq!(rig.rows("SELECT * FROM t"), "1|old");
    other.sync(&["t", "--replace-source"]);
    assert_eq!(rig.rows("SELECT * FROM t"), "7|other");
    rig.try_sync(&["t"]).fails_with(&["belongs to another source"]);
}

fn a_restored_copy_feeds_nothing(rig: &Rig) {
    rig.source.sql(TWO);
    rig.sync(&["t"]);
    let copy = Rig::new(Database::sqlite(), rig.target.clone(), rig.feed);
    rig.source.sql(&format!(".backup {}", copy.source.url()));
    copy.source.sql("UPDATE t SET v = 'staging'");
    copy.try_sync(&["t"]).fails_with(&["rowtide adopt"]);
    copy.source.rowtide(&["adopt"]).ok();
    copy.try_sync(&["t"]).fails_with(&["paused"]);
    copy.manage(&["resume", "s"]);
    copy.try_sync(&["t"]).fails_with(&["belongs to another source"]);
    assert_eq!(rig.rows("SELECT v FROM t"), "old");
}
