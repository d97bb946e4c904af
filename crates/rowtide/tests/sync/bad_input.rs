//! What a sync refuses, and what it waits out.

use rowtide_testkit::{Database, wait_until};

use crate::rig::{Rig, TABLE, on};

on!(postgres: a_value_that_does_not_fit_stops_the_sync_at_its_checkpoint);
on!([sqlite_to_postgres]: sqlite_values_that_postgres_cannot_hold_are_named);
on!([postgres_to_sqlite]: a_number_that_sqlite_would_round_is_named);
on!([postgres_cdc sqlite_tracking]: a_row_that_breaks_a_constraint_is_named, bad_requests_name_their_cause);
on!([sqlite_to_postgres]: an_unreachable_target_is_retried);
on!([postgres_to_sqlite]: an_unreachable_source_is_retried);

fn a_value_that_does_not_fit_stops_the_sync_at_its_checkpoint(rig: &Rig) {
    rig.source.sql(TABLE);
    rig.target.sql("CREATE TABLE t (id integer PRIMARY KEY, v varchar(5))");
    rig.sync(&["t"]);
    let checkpoint = rig.rows("SELECT position FROM rowtide.checkpoints");
    rig.fill("t", 100);
    rig.source.sql("UPDATE t SET v = 'too long' WHERE id = 42");
    rig.try_sync(&["t"]).fails_with(&["public.t", "id = 42", "column v", "widen that column"]);
    assert_eq!(rig.rows("SELECT position FROM rowtide.checkpoints"), checkpoint);
    assert_eq!(rig.rows("SELECT count(*) FROM t"), "0");
    assert!(rig.source.rowtide(&["status"]).ok().contains("id = 42"));

    rig.target.sql("ALTER TABLE t ALTER v TYPE text");
    rig.sync(&["t"]);
    rig.assert_equal("t");
    assert_eq!(rig.status()["state"], "idle");
}

fn sqlite_values_that_postgres_cannot_hold_are_named(rig: &Rig) {
    rig.source.sql(
        "CREATE TABLE t (id integer PRIMARY KEY, v text, n integer, day date); INSERT INTO t (id) VALUES (7)",
    );
    rig.sync(&["t"]);
    for (column, value) in
        [("n", "'many'"), ("n", "1.5"), ("v", "'a' || char(0)"), ("v", "x'ff'"), ("day", "'01/02/2026'")]
    {
        rig.source.sql(&format!("UPDATE t SET {column} = {value}"));
        rig.try_sync(&["t"]).fails_with(&["main.t", "id = 7", &format!("column {column}"), "fix:"]);
        rig.source.sql(&format!("UPDATE t SET {column} = NULL"));
    }
    rig.sync(&["t"]);
}

#[test]
fn deleting_a_row_whose_key_does_not_fit_ends_the_trouble() {
    let rig = Rig::postgres_tracking();
    rig.source.sql("CREATE TABLE t (id bigint PRIMARY KEY, v text)");
    rig.target.sql(TABLE);
    rig.sync(&["t"]);
    rig.source.sql("INSERT INTO t VALUES (5000000000, 'far'), (1, 'near')");
    rig.try_sync(&["t"]).fails_with(&["id = 5000000000", "column id"]);
    rig.source.sql("DELETE FROM t WHERE v = 'far'");
    rig.sync(&["t"]);
    rig.assert_equal("t");
}

fn a_number_that_sqlite_would_round_is_named(rig: &Rig) {
    rig.source.sql("CREATE TABLE t (id integer PRIMARY KEY, n numeric); INSERT INTO t VALUES (3, 0.12345678901234567890123)");
    rig.target.sql("CREATE TABLE t (id integer PRIMARY KEY, n numeric)");
    rig.try_sync(&["t"]).fails_with(&["id = 3", "column n", "would round"]);
}

fn a_row_that_breaks_a_constraint_is_named(rig: &Rig) {
    rig.source.sql(TABLE);
    rig.fill("t", 9);
    rig.source.sql("UPDATE t SET v = NULL WHERE id = 4");
    rig.target.sql("CREATE TABLE t (id integer PRIMARY KEY, v text NOT NULL)");
    rig.try_sync(&["t"]).fails_with(&["id = 4", "column v"]);
    rig.source.sql("UPDATE t SET v = 'mended' WHERE id = 4; UPDATE t SET v = NULL WHERE id = 7");
    rig.try_sync(&["t"]).fails_with(&["id = 7", "column v"]);
    rig.source.sql("DELETE FROM t WHERE id = 7");
    rig.sync(&["t"]);
    rig.assert_equal("t");
}

fn bad_requests_name_their_cause(rig: &Rig) {
    rig.source
        .sql(&format!("{TABLE} CREATE TABLE u (id integer PRIMARY KEY); CREATE TABLE keyless (v text)"));
    for (arguments, phrase) in [
        (&["absent"][..], "there is no table absent"),
        (&["keyless"], "has no key"),
        (&["t", "--columns", "v"], "id is part of the key"),
        (&["t", "--mask", "id=null"], "id is part of the key"),
        (&["t", "--mask", "v"], "has no '='"),
        (&["t", "--mask", "v=rot13"], "none, hash, null"),
        (&["t", "--mask", "u.v=hash"], "u is none of the tables"),
        (&["t", "--where", "absent > 1"], "the row filter of"),
        (&["t", "--where", "id IN (SELECT id FROM u)"], "no subquery"),
        (&["t", "--where", "random() > 0"], "nothing like now()"),
        (&["t", "--where", "true); DROP TABLE u; SELECT (1"], "the row filter of"),
        (&["t", "u", "--rename", "u=t"], "would go to one table"),
        (&["t", "--rename-column", "v=id"], "the column name id is taken"),
        (&["t", "--name", "a b"], "cannot name a sync"),
    ] {
        rig.try_sync(arguments).fails_with(&[phrase]);
    }
    rig.source.sql("SELECT * FROM u");
    assert_eq!(rig.manage(&["list"]), "There are no syncs.");

    let to =
        |target: &str| rig.source.rowtide(&["sync", "t", "--enable", rig.feed, "--once", "--to", target]);
    to(rig.source.url()).fails_with(&["onto itself"]);
    to("absent/copy.db").fails_with(&["cannot create"]);
    let mistyped = to("postgers://u:hunter2@127.0.0.1/d");
    mistyped.fails_with(&["scheme"]);
    assert!(!mistyped.stderr.contains("hunter2"));
    rig.sync(&["t"]);
    rig.try_sync(&["t", "--mode", "soft-delete"]).fails_with(&["has the mode mirror", "another --name"]);
}

fn wait_out(rig: &Rig, down: &Database) {
    rig.source.sql(TABLE);
    rig.fill("t", 1);
    down.server().stop();
    let sync = rig.spawn(&["t"]);
    wait_until("the sync tries again", || sync.stderr().contains("will try again"));
    down.server().resume();
    rig.await_rows("SELECT * FROM t", "1|v1");
    down.server().restart();
    rig.source.sql("UPDATE t SET v = 'after'");
    rig.await_rows("SELECT * FROM t", "1|after");
    sync.terminate().ok();
}

fn an_unreachable_target_is_retried(rig: &Rig) {
    wait_out(rig, &rig.target);
}

fn an_unreachable_source_is_retried(rig: &Rig) {
    wait_out(rig, &rig.source);
}
