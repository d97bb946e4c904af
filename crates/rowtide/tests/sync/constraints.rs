//! Tables that the target has already: their constraints, and rows that the sync did not write.

use crate::rig::{Rig, TABLE, on};

on!(every_feed: unique_values_may_move_between_rows, parents_and_children_arrive_together);
on!([postgres_cdc sqlite_tracking]: others_rows_go_only_on_request, others_rows_outlast_a_gap);
on!([postgres_cdc sqlite_cdc]: an_existing_table_is_checked, a_dropped_table_is_made_again);
on!([postgres_cdc]: the_constraints_of_partitions_hold_too);

fn unique_values_may_move_between_rows(rig: &Rig) {
    let table = "CREATE TABLE t (id integer PRIMARY KEY, v text UNIQUE)";
    rig.source.sql(table);
    rig.target.sql(&format!("{table}; ALTER TABLE t ADD note text"));
    rig.fill("t", 4);
    rig.sync(&["t"]);
    rig.target.sql("UPDATE t SET note = 'n' || id");
    rig.source.sql(
        "DELETE FROM t WHERE id = 1; INSERT INTO t VALUES (5, 'v1');
         UPDATE t SET v = 'spare' WHERE id = 2; UPDATE t SET v = 'v2' WHERE id = 3; UPDATE t SET v = 'v3' WHERE id = 2;
         UPDATE t SET v = 'free' WHERE id = 4; INSERT INTO t VALUES (6, 'v4')",
    );
    rig.sync(&["t"]);
    assert_eq!(rig.rows("SELECT * FROM t ORDER BY id"), "2|v3|n2 3|v2|n3 4|free|n4 5|v1| 6|v4|");
}

fn parents_and_children_arrive_together(rig: &Rig) {
    let tables = "CREATE TABLE parent (id integer PRIMARY KEY, v text UNIQUE);
                  CREATE TABLE child (id integer PRIMARY KEY, parent integer REFERENCES parent);";
    rig.source.sql(&format!(
        "{tables} INSERT INTO parent VALUES (1, 'a'), (2, 'b'), (3, 'c'); INSERT INTO child VALUES (1, 1), (2, 2), (3, 3)"
    ));
    rig.target.sql(tables);
    rig.sync(&["child", "parent"]);
    rig.source.sql(
        "INSERT INTO parent VALUES (4, 'd'); INSERT INTO child VALUES (4, 4);
         UPDATE child SET parent = 4 WHERE id = 1; DELETE FROM parent WHERE id = 1;
         UPDATE parent SET v = 'x' WHERE id = 2; UPDATE parent SET v = 'b' WHERE id = 3; UPDATE parent SET v = 'c' WHERE id = 2",
    );
    rig.sync(&[]);
    rig.assert_equal("parent");
    rig.assert_equal("child");
    rig.source.sql("DELETE FROM child WHERE parent = 4; DELETE FROM parent WHERE id = 4");
    rig.sync(&["--reload"]);
    rig.assert_equal("parent");
    rig.assert_equal("child");
}

fn the_constraints_of_partitions_hold_too(rig: &Rig) {
    let tables = "CREATE TABLE parent (id integer PRIMARY KEY);
                  CREATE TABLE child (id integer PRIMARY KEY, parent integer, v text) PARTITION BY RANGE (id);
                  CREATE TABLE part PARTITION OF child (FOREIGN KEY (parent) REFERENCES parent, UNIQUE (v)) DEFAULT;";
    rig.source.sql(&format!(
        "{tables} INSERT INTO parent VALUES (1); INSERT INTO child VALUES (1, 1, 'a'), (2, 1, 'b')"
    ));
    rig.target.sql(tables);
    rig.sync(&["child", "parent"]);
    rig.source.sql(
        "INSERT INTO parent VALUES (2); UPDATE child SET v = 'x', parent = 2 WHERE id = 1;
         UPDATE child SET v = 'a' WHERE id = 2; UPDATE child SET v = 'b' WHERE id = 1",
    );
    rig.sync(&[]);
    rig.assert_equal("child");
}

fn others_rows_go_only_on_request(rig: &Rig) {
    rig.source.sql(TABLE);
    rig.fill("t", 2);
    rig.target.sql(&format!("{TABLE} INSERT INTO t VALUES (9, 'theirs')"));
    rig.try_sync(&["t"]).fails_with(&["holds rows that this sync did not write", "--reload"]);
    assert_eq!(rig.rows("SELECT * FROM t"), "9|theirs");
    rig.sync(&["t", "--reload"]);
    rig.assert_equal("t");
    rig.try_sync(&["t", "--name=second"]).fails_with(&["by the sync s", "--rename"]);
}

fn others_rows_outlast_a_gap(rig: &Rig) {
    rig.source.sql(TABLE);
    rig.fill("t", 2);
    rig.sync(&["t"]);
    rig.target.sql("INSERT INTO t VALUES (9, 'theirs')");
    rig.source.sql("INSERT INTO t VALUES (3, 'c')");
    rig.sync(&["t"]);
    rig.disable("t");
    rig.source.sql("DELETE FROM t WHERE id = 1");
    rig.try_sync(&["t"]).fails_with(&["holds 4 rows, but the sync wrote 3", "rowtide sync reload s"]);
    assert_eq!(rig.rows("SELECT id FROM t ORDER BY id"), "1 2 3 9");
    rig.manage(&["reload", "s"]);
    rig.sync(&[]);
    rig.assert_equal("t");
}

fn an_existing_table_is_checked(rig: &Rig) {
    rig.source.sql(TABLE);
    for (definition, phrases) in [
        ("TABLE t (id integer PRIMARY KEY)", ["has no column v", "ALTER TABLE"]),
        ("TABLE t (id integer, v text)", ["no unique index on (\"id\")", "CREATE UNIQUE INDEX"]),
        ("VIEW t AS SELECT 1 AS id, 'a' AS v", ["is no ordinary table", "--rename"]),
    ] {
        rig.target.sql(&format!("DROP TABLE IF EXISTS t; CREATE {definition}"));
        rig.try_sync(&["t", "--dry-run"]).fails_with(&phrases);
    }
    rig.try_sync(&["t"]).fails_with(&["is no ordinary table"]);
}

fn a_dropped_table_is_made_again(rig: &Rig) {
    rig.source.sql(TABLE);
    rig.fill("t", 2);
    rig.sync(&["t"]);
    rig.target.sql("DROP TABLE t");
    rig.sync(&["t"]);
    rig.assert_equal("t");
}
