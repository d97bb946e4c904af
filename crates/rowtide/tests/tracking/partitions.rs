//! A partitioned table is tracked as one. Rows that come or go with a partition void its history.

use crate::*;

const PARTITIONED: &str = "DROP TABLE IF EXISTS t, loose, high;
    CREATE TABLE t (id int PRIMARY KEY, v text) PARTITION BY RANGE (id);
    CREATE TABLE low PARTITION OF t FOR VALUES FROM (0) TO (10);
    CREATE TABLE high (gone int, v text, id int NOT NULL); ALTER TABLE high DROP gone;
    ALTER TABLE t ATTACH PARTITION high FOR VALUES FROM (10) TO (20);
    INSERT INTO t VALUES (1), (11)";

const ADD: &str = "CREATE TABLE later PARTITION OF t FOR VALUES FROM (20) TO (30)";

#[test]
fn rows_are_tracked_in_every_partition_old_or_new() {
    let database = &Database::postgres();
    database.sql(PARTITIONED);
    database.rowtide(&["track", "*", "--track-columns"]).ok();
    database.rowtide(&["track", "low"]).fails_with(&["is a partition"]);
    database.sql(&format!(
        "UPDATE t SET id = 12 WHERE id = 1; UPDATE high SET v = 'a' WHERE id = 11; {ADD}; INSERT INTO later VALUES (21)"
    ));
    let expected = "D|1| U|11|0x0000000002000000 I|12| I|21|";
    let read = || try_select(database, "sys_change_operation, id, sys_change_columns", "t", "0").unwrap();
    assert_eq!(read(), expected);
    refresh(database);
    assert_eq!(read(), expected);
    database.sql("TRUNCATE later");
    assert_void(database, 0, "it was truncated");
}

#[test]
fn rows_that_move_with_a_partition_are_a_gap() {
    let database = &Database::postgres();
    let attach = "ALTER TABLE t ATTACH PARTITION";
    for (ddl, cause) in [
        ("DROP TABLE high".into(), "detached or dropped"),
        (
            format!(
                "ALTER TABLE t DETACH PARTITION high; UPDATE high SET v = 'unseen'; {attach} high FOR VALUES FROM (10) TO (20)"
            ),
            "detached or dropped",
        ),
        (
            format!("CREATE TABLE loose (LIKE t); INSERT INTO loose VALUES (25); {attach} loose DEFAULT"),
            "attached with rows",
        ),
        (format!("{ADD}; INSERT INTO t VALUES (21); TRUNCATE later"), "changed without its trigger"),
        (format!("{ADD}; INSERT INTO t VALUES (21); DROP TABLE later"), "detached or dropped"),
        ("TRUNCATE low".into(), "it was truncated"),
    ] {
        database.sql(PARTITIONED);
        database.rowtide(&["track", "t"]).ok();
        let before = version(database);
        database.sql(&ddl);
        assert_void(database, before, cause);
        refresh(database);
        assert_void(database, before, cause);
        let fresh = version(database);
        database.sql("INSERT INTO t VALUES (2)");
        assert_eq!(changes(database, fresh), "I|2", "{ddl}");
    }
}
