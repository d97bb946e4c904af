//! The source's DDL reaches the target.

use crate::rig::{Rig, TABLE, on};

on!(every_feed: added_dropped_and_renamed_columns_arrive, a_running_sync_follows_ddl);
on!(every_feed: a_sync_that_is_made_again_finds_its_columns, a_swapped_table_is_reloaded);
on!(postgres: a_wider_type_arrives_with_rewritten_values, an_empty_new_column_costs_no_copy);
on!(postgres: columns_may_swap_their_names, generated_columns_agree_in_copy_and_changes);
on!(cdc: a_new_instance_takes_over);
on!([postgres_cdc]: a_history_keeps_dropped_columns);

fn added_dropped_and_renamed_columns_arrive(rig: &Rig) {
    rig.source.sql(TABLE);
    rig.fill("t", 2);
    rig.sync(&["t"]);
    for (change, columns) in [
        (
            "INSERT INTO t VALUES (3, 'c'); ALTER TABLE t ADD n integer DEFAULT 5; INSERT INTO t VALUES (4, 'd', 6)",
            "id v n",
        ),
        ("ALTER TABLE t RENAME n TO m; UPDATE t SET m = 7 WHERE id = 1", "id v m"),
        ("ALTER TABLE t RENAME id TO code; DELETE FROM t WHERE code = 2", "code v m"),
    ] {
        rig.source.sql(change);
        rig.sync(&["t"]);
        assert_eq!(rig.columns("t"), columns);
        rig.assert_equal("t");
    }
    drop_column(rig, "v");
    rig.sync(&["t"]);
    assert_eq!(rig.columns("t"), "code m");
    rig.assert_equal("t");
}

/// SQLite refuses to drop a column that capture's triggers name.
fn drop_column(rig: &Rig, column: &str) {
    if !rig.is_postgres() && rig.feed == "cdc" {
        rig.disable("t");
    }
    rig.source.sql(&format!("ALTER TABLE t DROP {column}"));
}

fn a_running_sync_follows_ddl(rig: &Rig) {
    rig.source.sql(TABLE);
    rig.fill("t", 1);
    let _sync = rig.spawn(&["t"]);
    rig.await_rows("SELECT * FROM t", "1|v1");
    rig.source.sql("ALTER TABLE t ADD n integer DEFAULT 5");
    rig.await_rows("SELECT * FROM t", "1|v1|5");
    rig.source.sql("ALTER TABLE t RENAME v TO w; INSERT INTO t VALUES (2, 'b', 6)");
    rig.await_rows("SELECT id, w, n FROM t ORDER BY id", "1|v1|5 2|b|6");
}

fn a_sync_that_is_made_again_finds_its_columns(rig: &Rig) {
    rig.source.sql("CREATE TABLE t (id integer PRIMARY KEY, a text, b text, c text); INSERT INTO t VALUES (1, 'a', 'b', 'c')");
    rig.sync(&["t"]);
    drop_column(rig, "a");
    rig.sync(&["t"]);
    rig.target.sql("CREATE VIEW depends AS SELECT b, c FROM t");
    rig.manage(&["remove", "s"]);
    rig.sync(&["t"]);
    assert_eq!(rig.rows("SELECT id, b, c FROM t; SELECT * FROM depends"), "1|b|c b|c");
}

fn a_swapped_table_is_reloaded(rig: &Rig) {
    rig.source.sql(TABLE);
    rig.fill("t", 2);
    rig.sync(&["t"]);
    rig.source.sql(
        "CREATE TABLE next (id integer PRIMARY KEY, v text); INSERT INTO next VALUES (7, 'next');
         DROP TABLE t; ALTER TABLE next RENAME TO t",
    );
    assert!(rig.sync(&[]).contains("has a gap"));
    assert_eq!(rig.rows("SELECT * FROM t"), "7|next");
}

fn a_wider_type_arrives_with_rewritten_values(rig: &Rig) {
    rig.source.sql("CREATE TABLE t (id integer PRIMARY KEY, v varchar(2), n integer DEFAULT 30000000)");
    rig.fill("t", 2);
    rig.sync(&["t"]);
    rig.source.sql(
        "ALTER TABLE t ALTER v TYPE varchar(9); UPDATE t SET v = 'longer' WHERE id = 1;
         ALTER TABLE t ALTER n TYPE bigint USING n * 100::bigint",
    );
    rig.sync(&["t"]);
    rig.assert_equal("t");
    rig.source.sql("ALTER TABLE t ALTER id TYPE bigint USING id + 5000000000");
    rig.sync(&["t"]);
    rig.assert_equal("t");
    let types = "SELECT format_type(atttypid, atttypmod) FROM pg_attribute WHERE attrelid = 't'::regclass AND attnum > 0";
    assert_eq!(rig.rows(&format!("{types} ORDER BY attnum")), "bigint character varying(9) bigint");
}

fn an_empty_new_column_costs_no_copy(rig: &Rig) {
    rig.source.sql(TABLE);
    rig.fill("t", 2);
    rig.sync(&["t"]);
    rig.source
        .sql("ALTER TABLE t ADD n integer; UPDATE t SET n = 1 WHERE id = 1; ALTER TABLE t RENAME v TO w");
    let log = rig.sync(&["t"]);
    assert!(!log.contains("copying"), "{log}");
    rig.assert_equal("t");
}

fn columns_may_swap_their_names(rig: &Rig) {
    rig.source.sql("CREATE TABLE t (id integer PRIMARY KEY, a text, b text, c text); INSERT INTO t VALUES (1, 'a', 'b', 'c')");
    rig.sync(&["t"]);
    rig.source.sql(
        "ALTER TABLE t RENAME a TO x; ALTER TABLE t RENAME b TO a; ALTER TABLE t RENAME x TO b;
         ALTER TABLE t DROP c; ALTER TABLE t ADD c integer",
    );
    rig.sync(&["t"]);
    assert_eq!(rig.rows("SELECT a, b, c FROM t"), "b|a|");
}

fn generated_columns_agree_in_copy_and_changes(rig: &Rig) {
    rig.source.sql("CREATE TABLE t (id integer PRIMARY KEY, g integer GENERATED ALWAYS AS (id * 2) STORED)");
    for id in [1, 2] {
        rig.source.sql(&format!("INSERT INTO t VALUES ({id})"));
        rig.sync(&["t"]);
    }
    assert_eq!(rig.rows("SELECT * FROM t ORDER BY id"), if rig.feed == "cdc" { "1 2" } else { "1|2 2|4" });
}

fn a_new_instance_takes_over(rig: &Rig) {
    let history = ["t", "--mode", "history"];
    rig.source.sql("CREATE TABLE t (id integer PRIMARY KEY, v text, n integer DEFAULT 5)");
    rig.enable(&["t", "--instance", "old", "--columns", "id,v"]);
    rig.sync(&history);
    rig.source.sql("INSERT INTO t (id, v) VALUES (1, 'only old')");
    rig.enable(&["t", "--instance", "new"]);
    rig.source.sql("INSERT INTO t (id, v) VALUES (2, 'both')");
    assert!(!rig.sync(&history).contains("gap"));
    rig.source.rowtide(&["disable", "old"]).ok();
    rig.source.sql("INSERT INTO t (id, v) VALUES (3, 'only new')");
    assert!(!rig.sync(&history).contains("copying"));

    let changes =
        r#"SELECT v FROM t WHERE "__$update_mask" IS NOT NULL ORDER BY "__$start_lsn", "__$seqval""#;
    assert_eq!(rig.target.sql(changes), "only old\nboth\nonly new");
    assert_eq!(
        rig.rows(r#"SELECT id, n FROM t_versions WHERE "__$valid_to" IS NULL ORDER BY id"#),
        "1|5 2|5 3|5"
    );
}

fn a_history_keeps_dropped_columns(rig: &Rig) {
    let history = ["t", "--mode", "history"];
    rig.source.sql("CREATE TABLE t (id integer PRIMARY KEY, v text, n integer DEFAULT 1)");
    rig.fill("t", 1);
    rig.sync(&history);
    rig.source.sql("ALTER TABLE t DROP v; ALTER TABLE t RENAME n TO m; UPDATE t SET m = 2");
    rig.sync(&history);
    rig.source.sql("ALTER TABLE t ALTER m TYPE bigint USING m * 100");
    rig.sync(&history);
    let versions = r#"SELECT v, m FROM t_versions ORDER BY "__$start_lsn", "__$seqval""#;
    assert_eq!(rig.rows(versions), "v1|1 |2 |200");
    rig.verify(&[]).ok();
}
