//! Soft deletes, histories and JSON lines.

use serde_json::json;

use crate::rig::{FIRST_CHUNK, Rig, TABLE, on};

on!(every_feed: a_soft_delete_keeps_the_last_values);
on!(cdc: a_history_has_each_change_and_each_version, a_history_records_a_break);
on!(cdc: a_history_starts_with_the_table_as_it_was, json_lines_come_in_the_sources_order);
on!([postgres_to_sqlite sqlite_to_postgres]: a_history_crosses_engines);
on!([sqlite_tracking]: a_history_needs_capture, json_lines_may_keep_their_checkpoint_elsewhere);

const SOFT: [&str; 3] = ["t", "--mode", "soft-delete"];
const HISTORY: [&str; 3] = ["t", "--mode", "history"];

fn a_soft_delete_keeps_the_last_values(rig: &Rig) {
    let rows = || {
        rig.rows(r#"SELECT id, v, CASE WHEN "__$deleted_at" IS NOT NULL THEN 'gone' END FROM t ORDER BY id"#)
    };
    rig.source.sql(TABLE);
    rig.fill("t", 4);
    rig.sync(&SOFT);
    rig.source.sql(
        "DELETE FROM t WHERE id IN (1, 3); UPDATE t SET v = 'b' WHERE id = 2; DELETE FROM t WHERE id = 2",
    );
    rig.sync(&SOFT);
    // Change Tracking never sees the value that the row had last.
    let last = if rig.feed == "cdc" { "b" } else { "v2" };
    assert_eq!(rows(), format!("1|v1|gone 2|{last}|gone 3|v3|gone 4|v4|"));

    rig.source.sql("INSERT INTO t VALUES (3, 'back')");
    rig.sync(&SOFT);
    rig.disable("t");
    rig.source.sql("DELETE FROM t WHERE id = 4");
    rig.sync(&SOFT);
    assert_eq!(rows(), format!("1|v1|gone 2|{last}|gone 3|back| 4|v4|gone"));
    assert!(rig.verify(&[]).ok().ends_with("1 row, equal"));
}

/// Each version as `id|v|open`.
fn versions(rig: &Rig) -> String {
    rig.rows(
        r#"SELECT id, v, CASE WHEN "__$valid_to" IS NULL THEN 'open' END FROM t_versions
           ORDER BY id, "__$start_lsn", "__$seqval""#,
    )
}

fn a_history_has_each_change_and_each_version(rig: &Rig) {
    rig.source.sql(TABLE);
    rig.fill("t", 2);
    rig.sync(&HISTORY);
    for change in
        ["UPDATE t SET v = 'a' WHERE id = 1", "UPDATE t SET v = 'b' WHERE id = 1; DELETE FROM t WHERE id = 2"]
    {
        rig.source.sql(change);
        rig.sync(&HISTORY);
    }
    assert_eq!(rig.history(), "2|1|v1 2|2|v2 3|1|v1 4|1|a 3|1|a 4|1|b 1|2|v2");
    assert_eq!(versions(rig), "1|v1| 1|a| 1|b|open 2|v2|");
    let joins = r#"SELECT count(*) FROM t_versions a JOIN t_versions b
                   ON a.v = 'a' AND b.v = 'b' AND a."__$valid_to" = b."__$valid_from"
                   AND a."__$valid_from" <= a."__$valid_to""#;
    assert_eq!(rig.rows(joins), "1");
    assert!(rig.verify(&[]).ok().ends_with("1 row, equal"));
}

fn a_history_crosses_engines(rig: &Rig) {
    a_history_has_each_change_and_each_version(rig);
}

fn a_history_records_a_break(rig: &Rig) {
    rig.source.sql(TABLE);
    rig.fill("t", 2);
    rig.sync(&HISTORY);
    rig.source.sql("DELETE FROM t WHERE id = 1; UPDATE t SET v = 'unseen' WHERE id = 2");
    rig.age(15);
    rig.source.sql("INSERT INTO t VALUES (3, 'c')");
    rig.age(15);
    rig.sync(&HISTORY);
    rig.source.sql("UPDATE t SET v = 'd' WHERE id = 3");
    rig.sync(&HISTORY);
    assert_eq!(rig.rows(r#"SELECT count(*) FROM t WHERE "__$operation" = 0"#), "1");
    assert_eq!(versions(rig), "1|v1| 2|v2| 2|unseen|open 3|c| 3|d|open");
}

fn a_history_starts_with_the_table_as_it_was(rig: &Rig) {
    rig.source.sql(TABLE);
    rig.fill("t", 6000);
    rig.crash_before(FIRST_CHUNK, &HISTORY);
    rig.source.sql(
        "UPDATE t SET v = 'a' WHERE id = 1; DELETE FROM t WHERE id = 2; INSERT INTO t VALUES (0, 'new')",
    );
    rig.sync(&HISTORY);
    rig.target.sql("DELETE FROM t WHERE id > 2");
    assert_eq!(rig.history(), "2|1|v1 2|2|v2 3|1|v1 4|1|a 1|2|v2 2|0|new");
}

fn a_history_needs_capture(rig: &Rig) {
    rig.source.sql(TABLE);
    rig.try_sync(&HISTORY).fails_with(&["a history needs CDC", "--enable cdc"]);
}

fn json_lines_come_in_the_sources_order(rig: &Rig) {
    rig.source
        .sql(&format!("{TABLE} CREATE TABLE u (id integer PRIMARY KEY); INSERT INTO t VALUES (1, 'a')"));
    let print = || {
        let events = rig.source.rowtide(&["sync", "t", "u", "--to=-", "--enable=cdc", "--once"]).json_lines();
        let brief = |event: &serde_json::Value| {
            let table = event["__$table"].as_str().unwrap().rsplit('.').next().unwrap();
            assert!(event["__$start_lsn"].as_str().unwrap().starts_with("0x"));
            json!([table, event["__$operation"], event["id"]])
        };
        json!(events.iter().map(brief).collect::<Vec<_>>())
    };
    assert_eq!(print(), json!([["t", 2, 1]]));
    rig.source.sql("BEGIN; INSERT INTO u VALUES (7); UPDATE t SET v = 'b'; DELETE FROM u; COMMIT");
    assert_eq!(print(), json!([["u", 2, 7], ["t", 4, 1], ["u", 1, 7]]));
    assert_eq!(print(), json!([]));
}

fn json_lines_may_keep_their_checkpoint_elsewhere(rig: &Rig) {
    rig.source.sql(TABLE);
    rig.fill("t", 2);
    let print = ["sync", "t", "--to=-", "--enable=tracking", "--once", "--state", rig.target.url()];
    assert_eq!(rig.source.rowtide(&print).json_lines().len(), 2);
    assert_eq!(rig.source.rowtide(&print).json_lines().len(), 0);
    assert_eq!(rig.rows("SELECT count(*) FROM rowtide_checkpoints"), "1");
}
