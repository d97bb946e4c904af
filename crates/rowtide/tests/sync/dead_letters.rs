//! Rows that the target rejects, set aside by choice.

use serde_json::Value;

use crate::rig::{Rig, TABLE, on};

on!([postgres_cdc sqlite_tracking sqlite_to_postgres]: rejected_rows_wait_and_are_replayed);
on!([postgres_tracking sqlite_cdc]: a_later_change_replaces_a_dead_letter);
on!(cdc: a_history_gets_each_dead_letter_once);
on!([sqlite_to_postgres]: values_of_another_type_are_set_aside_and_may_be_discarded);
on!([sqlite_cdc]: too_many_dead_letters_stop_the_sync);

const KEEP: [&str; 3] = ["t", "--on-reject", "dead-letter"];

/// The target refuses each row whose `v` starts with `bad`, until [`relent`].
fn refuse(rig: &Rig) {
    let condition = "WHEN (NEW.v LIKE 'bad%')";
    let trigger = |event| {
        format!(
            "CREATE TRIGGER {event}_check BEFORE {event} ON t {condition} BEGIN SELECT RAISE(ABORT, 'too bad'); END;"
        )
    };
    let check = "ALTER TABLE t ADD CONSTRAINT good CHECK (v NOT LIKE 'bad%')".to_owned();
    rig.target.sql(&rig.target.engine().pick(check, ["INSERT", "UPDATE"].map(trigger).concat()));
}

fn relent(rig: &Rig) {
    let engine = rig.target.engine();
    rig.target.sql(
        engine.pick(
            "ALTER TABLE t DROP CONSTRAINT good",
            "DROP TRIGGER insert_check; DROP TRIGGER update_check",
        ),
    );
}

/// Each letter's `id` and `v`.
fn letters(rig: &Rig) -> String {
    let letters: Vec<Value> =
        serde_json::from_str(&rig.manage(&["dead-letters", "s", "--format=json"])).unwrap();
    let brief = |letter: &Value| format!("{}|{}", letter["row"]["id"], letter["row"]["v"].as_str().unwrap());
    let mut briefs: Vec<_> = letters.iter().map(brief).collect();
    briefs.sort();
    briefs.join(" ")
}

fn rejected_rows_wait_and_are_replayed(rig: &Rig) {
    rig.source.sql(&format!("{TABLE} INSERT INTO t VALUES (1, 'a'), (2, 'bad copy'), (3, 'c')"));
    rig.target.sql(TABLE);
    refuse(rig);
    rig.sync(&KEEP);
    rig.source
        .sql("UPDATE t SET v = 'bad update' WHERE id = 3; INSERT INTO t VALUES (4, 'bad insert'), (5, 'e')");
    assert!(rig.sync(&[]).contains("id = 4"));
    assert_eq!(rig.rows("SELECT * FROM t ORDER BY id"), "1|a 3|c 5|e");
    assert_eq!(letters(rig), "2|bad copy 3|bad update 4|bad insert");
    assert_eq!(rig.status()["dead_letters"], 3);
    assert!(rig.manage(&["list"]).contains("rowtide sync dead-letters s"));
    assert!(rig.manage(&["dead-letters", "s"]).contains("id = 3"));

    rig.manage(&["replay", "s"]);
    rig.sync(&[]);
    assert_eq!(letters(rig), "2|bad copy 3|bad update 4|bad insert");

    relent(rig);
    let _sync = rig.spawn(&[]);
    rig.manage(&["replay", "s"]);
    rig.await_rows("SELECT count(*) FROM t WHERE v LIKE 'bad%'", "3");
    rowtide_testkit::wait_until("the letters are gone", || letters(rig).is_empty());
    rig.assert_equal("t");
}

fn a_later_change_replaces_a_dead_letter(rig: &Rig) {
    rig.source.sql(TABLE);
    rig.sync(&KEEP);
    refuse(rig);
    rig.source.sql("INSERT INTO t VALUES (1, 'bad'), (2, 'bad'), (3, 'bad'), (4, 'bad')");
    rig.sync(&[]);
    rig.source.sql("UPDATE t SET v = 'good' WHERE id = 1; DELETE FROM t WHERE id = 2; UPDATE t SET v = 'bad again' WHERE id = 3");
    rig.sync(&[]);
    assert_eq!(letters(rig), "3|bad again 4|bad");

    // Also once the sync sets no more rows aside.
    rig.source.sql("DELETE FROM t WHERE id = 4; ALTER TABLE t RENAME v TO w");
    relent(rig);
    rig.sync(&["--on-reject", "stop"]);
    rig.manage(&["replay", "s"]);
    rig.sync(&[]);
    assert_eq!(rig.rows("SELECT id, w FROM t ORDER BY id"), "1|good 3|bad again");
}

fn a_history_gets_each_dead_letter_once(rig: &Rig) {
    rig.source.sql(TABLE);
    rig.sync(&[&KEEP[..], &["--mode=history"]].concat());
    refuse(rig);
    rig.source.sql("INSERT INTO t VALUES (1, 'bad'); UPDATE t SET v = 'good'");
    rig.sync(&[]);
    assert_eq!((rig.history(), letters(rig)), ("4|1|good".into(), "1|bad 1|bad".into()));

    relent(rig);
    rig.manage(&["replay", "s"]);
    let table = rig.source.engine().own_object("rowtide", "dead_letters");
    rig.source.sql(&format!("CREATE TABLE kept AS SELECT * FROM {table}"));
    rig.sync(&[]);
    // As if the sync had died between the target's commit and the source's.
    rig.source.sql(&format!("INSERT INTO {table} SELECT * FROM kept"));
    rig.sync(&[]);
    assert_eq!((rig.history(), letters(rig)), ("2|1|bad 3|1|bad 4|1|good".into(), String::new()));
}

fn values_of_another_type_are_set_aside_and_may_be_discarded(rig: &Rig) {
    rig.source.sql(
        "CREATE TABLE t (id integer PRIMARY KEY, v text, n integer, day date);
         INSERT INTO t VALUES (1, 'a', 'many', NULL), (2, 'b', 2, NULL), (3, 'c', 3, 'today')",
    );
    rig.sync(&KEEP);
    assert_eq!((rig.rows("SELECT id FROM t"), letters(rig)), ("2".into(), "1|a 3|c".into()));
    assert!(rig.manage(&["dead-letters", "s", "--discard"]).contains("2 dead letters"));
    assert_eq!(letters(rig), "");
}

fn too_many_dead_letters_stop_the_sync(rig: &Rig) {
    rig.source.sql(TABLE);
    rig.sync(&KEEP);
    refuse(rig);
    rig.source.sql("INSERT INTO t SELECT value, 'bad' FROM generate_series(1, 1001)");
    rig.try_sync(&[]).fails_with(&["more than 1000 dead letters", "rowtide sync replay s"]);
    relent(rig);
    rig.sync(&[]);
    rig.assert_equal("t");
    assert_eq!(letters(rig), "");
}
