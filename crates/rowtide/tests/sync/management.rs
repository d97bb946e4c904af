//! Listing, pausing, reloading, removing and finishing syncs, and what `status` says of them.

use rowtide_testkit::wait_until;

use crate::rig::{Rig, TABLE, on};

on!([postgres_cdc sqlite_tracking]: a_paused_sync_delivers_nothing_and_shows_its_lag, one_table_is_reloaded_or_removed_alone);
on!([postgres_cdc sqlite_tracking]: a_second_process_stands_by, a_single_run_cleans_up);
on!(every_feed: nothing_is_enabled_unasked);
on!(cdc: a_stalled_capture_shows_as_stalled, a_quiet_table_needs_no_reload);
on!([postgres_cdc]: finishing_verifies_and_advances_sequences, a_password_is_neither_stored_nor_shown);
on!([sqlite_cdc]: syncs_are_named_after_their_targets);

const TWO: &str =
    "CREATE TABLE t (id integer PRIMARY KEY, v text); CREATE TABLE u (id integer PRIMARY KEY, v text);
                   INSERT INTO t VALUES (1, 't'); INSERT INTO u VALUES (1, 'u');";

fn a_paused_sync_delivers_nothing_and_shows_its_lag(rig: &Rig) {
    rig.source.sql(TABLE);
    rig.sync(&["t"]);
    let sync = rig.spawn(&["t"]);
    let is_current = || rig.status()["state"] == "running" && rig.status()["lag_seconds"] == 0.0;
    wait_until("the sync is current", is_current);
    rig.manage(&["pause", "S"]);
    wait_until("the sync has paused", || sync.stderr().contains("is paused"));
    rig.source.sql("INSERT INTO t VALUES (1, 'a')");
    wait_until("it lags", || rig.status()["lag_seconds"].as_f64() > Some(0.5));
    assert_eq!(rig.rows("SELECT count(*) FROM t"), "0");
    let list = rig.manage(&["list"]);
    assert!(list.contains("paused") && list.contains("TIME LEFT"), "{list}");
    rig.try_sync(&["t"]).fails_with(&["paused", "rowtide sync resume s"]);

    rig.manage(&["resume", "s"]);
    rig.await_rows("SELECT * FROM t", "1|a");
    wait_until("the sync is current again", is_current);
    rig.manage(&["remove", "s"]);
    sync.wait().ok();
    assert_eq!(rig.manage(&["list"]), "There are no syncs.");
    let consumers = rig.source.engine().own_object("rowtide", "consumers");
    assert_eq!(rig.source.sql(&format!("SELECT count(*) FROM {consumers}")), "0");
    rig.source.rowtide(&["sync", "pause", "s"]).fails_with(&["there is no sync s"]);
}

fn one_table_is_reloaded_or_removed_alone(rig: &Rig) {
    rig.source.sql(TWO);
    let _sync = rig.spawn(&["t"]);
    rig.await_rows("SELECT v FROM t", "t");
    rig.target.sql("UPDATE t SET v = 'not copied again'");
    rig.sync(&["u"]);
    assert_eq!(rig.rows("SELECT v FROM t; SELECT v FROM u"), "not copied again u");

    rig.target.sql("UPDATE u SET v = 'wrong'; INSERT INTO u VALUES (9, 'extra')");
    rig.manage(&["reload", "s", "u"]);
    rig.await_rows("SELECT v FROM t; SELECT v FROM u", "not copied again u");

    rig.manage(&["remove", "s", "u"]);
    rig.sync(&[]);
    rig.source.sql("UPDATE u SET v = 'later'; UPDATE t SET v = 'later'");
    rig.await_rows("SELECT v FROM t; SELECT v FROM u", "later u");
    rig.sync(&["u"]);
    rig.assert_equal("u");
}

fn a_second_process_stands_by(rig: &Rig) {
    rig.source.sql(TWO);
    let first = rig.spawn(&["t"]);
    rig.await_rows("SELECT v FROM t", "t");
    let second = rig.spawn(&["t"]);
    wait_until("the second stands by", || second.stderr().contains("standing by"));
    drop(first);
    rig.source.sql("UPDATE t SET v = 'second'");
    rig.await_rows("SELECT v FROM t", "second");
    second.terminate().ok();
    assert_eq!(rig.status()["state"], "idle");
}

fn a_single_run_cleans_up(rig: &Rig) {
    let log = if rig.feed == "cdc" { "cdc.public_t_ct" } else { "rowtide_tracking_1" };
    let kept = || rig.source.sql(&format!("SELECT count(*) FROM {log}")).parse::<u32>().unwrap();
    rig.source.sql(TABLE);
    rig.enable(&["t"]);
    rig.fill("t", 50);
    rig.pass_time(5);
    rig.source.sql("INSERT INTO t VALUES (0, 'later')");
    rig.pass_time(5);
    assert_eq!(kept(), 51);
    rig.sync(&["t"]);
    assert!(kept() <= 1);
}

fn nothing_is_enabled_unasked(rig: &Rig) {
    rig.source.sql(TWO);
    let plain = ["sync", "t", "--to", rig.target.url(), "--once"];
    rig.source.rowtide(&plain).fails_with(&["is not captured", "--enable cdc or --enable tracking"]);
    assert!(rig.try_sync(&["t", "--dry-run"]).ok().contains(&format!("id, v; would enable {}", rig.feed)));
    rig.try_sync(&["t", "--mask", "absent=hash"]).fails_with(&["has a column absent"]);
    rig.source.rowtide(&["adopt"]).fails_with(&["not installed"]);
    rig.target.try_sql("SELECT * FROM t").fails_with(&[]);

    rig.enable(&["t"]);
    rig.source.rowtide(&plain).ok();
    assert_eq!(rig.status()["feed"], rig.feed);
    rig.assert_equal("t");
}

fn a_stalled_capture_shows_as_stalled(rig: &Rig) {
    rig.source.sql(TWO);
    let _sync = rig.spawn(&["t"]);
    rig.await_rows("SELECT v FROM t", "t");
    rig.source.rowtide(&["job", "stop", "capture"]).ok();
    rig.source.sql("UPDATE t SET v = 'waits'");
    wait_until("the sync is stalled", || rig.status()["state"] == "stalled");
    assert!(rig.status()["lag_seconds"].is_null());
    assert!(rig.source.rowtide(&["status"]).ok().contains("capture is stopped, so the lag is unknown"));
    rig.source.rowtide(&["job", "start", "capture"]).ok();
    rig.await_rows("SELECT v FROM t", "waits");
}

fn a_quiet_table_needs_no_reload(rig: &Rig) {
    rig.source.sql(TWO);
    rig.enable(&["u"]);
    rig.sync(&["t"]);
    for round in 0..3 {
        rig.source.sql(&format!("UPDATE u SET v = '{round}'"));
        rig.age(10);
        assert!(!rig.sync(&["t"]).contains("gap"));
    }
}

fn finishing_verifies_and_advances_sequences(rig: &Rig) {
    let table = "CREATE TABLE t (id integer GENERATED ALWAYS AS IDENTITY PRIMARY KEY, v text);";
    rig.source.sql(&format!("{table} CREATE TABLE u (id integer); INSERT INTO t (v) VALUES ('a')"));
    rig.target.sql(table);
    rig.sync(&["t"]);
    rig.source.sql("INSERT INTO t (v) VALUES ('b')");
    rig.target.sql("UPDATE t SET v = 'wrong'");
    rig.source.rowtide(&["sync", "finish", "s"]).fails_with(&["differs in the target, so the sync stays"]);
    rig.source.sql("UPDATE t SET v = 'c' WHERE id = 1");
    assert!(rig.manage(&["finish", "s"]).contains("Not copied: public.u"));
    assert_eq!(rig.rows("INSERT INTO t (v) VALUES ('next') RETURNING id"), "3");
    assert!(rig.status().is_null());
}

fn a_password_is_neither_stored_nor_shown(rig: &Rig) {
    rig.source.sql(TWO);
    let with_password = Rig::new(rig.source.clone(), rig.target.as_role("postgres:hunter2"), rig.feed);
    let said = [with_password.sync(&["t"]), rig.manage(&["list"]), rig.source.sql("TABLE rowtide.syncs")];
    assert!(!said.concat().contains("hunter2"), "{said:?}");
}

fn syncs_are_named_after_their_targets(rig: &Rig) {
    rig.source.sql(TWO);
    std::fs::create_dir(rig.source.folder().join("other")).unwrap();
    for (table, target) in [("t", "copy.db"), ("u", "./copy.db"), ("t", "other/copy.db")] {
        rig.manage(&[table, "--to", target, "--enable=cdc", "--once"]);
    }
    let list: serde_json::Value = serde_json::from_str(&rig.manage(&["list", "--format=json"])).unwrap();
    let brief =
        |sync: &serde_json::Value| format!("{} {}", sync["name"], sync["tables"].as_array().unwrap().len());
    assert_eq!(
        list.as_array().unwrap().iter().map(brief).collect::<Vec<_>>(),
        ["\"copy\" 2", "\"copy-2\" 1"]
    );
}
