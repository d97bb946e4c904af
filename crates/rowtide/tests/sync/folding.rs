//! Many changes in one batch have the effect that they had one by one.

use crate::rig::{Rig, TABLE, on};

on!(every_feed: a_large_value_outlasts_an_update_of_another_column, a_key_may_change_its_spelling);
on!(sqlite: replace_deletes_the_row_in_its_way);
on!(postgres: keys_may_be_swapped, truncate_takes_its_place_among_the_changes, partitions_arrive_as_one_table);

fn a_large_value_outlasts_an_update_of_another_column(rig: &Rig) {
    rig.source.sql("CREATE TABLE t (id integer PRIMARY KEY, v text, body text)");
    rig.sync(&["t"]);
    let mut random = fastrand::Rng::with_seed(1);
    let body: String = std::iter::repeat_with(|| random.alphanumeric()).take(100_000).collect();
    rig.source.sql(&format!("INSERT INTO t VALUES (1, 'a', '{body}'); UPDATE t SET v = 'b'"));
    rig.sync(&["t"]);
    assert!(rig.rows("SELECT * FROM t") == format!("1|b|{body}"));
    rig.source.sql("UPDATE t SET v = 'c'");
    rig.sync(&["t"]);
    assert!(rig.rows("SELECT * FROM t") == format!("1|c|{body}"));
}

fn a_key_may_change_its_spelling(rig: &Rig) {
    let (kind, old, new) =
        if rig.is_postgres() { ("numeric", "1.0", "1.00") } else { ("text COLLATE NOCASE", "'a'", "'A'") };
    rig.source
        .sql(&format!("CREATE TABLE t (id {kind} PRIMARY KEY, v text); INSERT INTO t VALUES ({old}, 'x')"));
    rig.sync(&["t"]);
    rig.sync(&["t", "--name=soft", "--rename=t=soft", "--mode=soft-delete"]);
    rig.source.sql(&format!("UPDATE t SET id = {new}, v = 'y'"));
    rig.sync(&["t"]);
    rig.assert_equal("t");
    rig.sync(&["--name=soft"]);
    assert_eq!(
        rig.rows(r#"SELECT id, v FROM soft WHERE "__$deleted_at" IS NULL"#),
        rig.rows("SELECT * FROM t")
    );
}

fn replace_deletes_the_row_in_its_way(rig: &Rig) {
    rig.source.sql("CREATE TABLE t (id integer PRIMARY KEY, v text UNIQUE); INSERT INTO t VALUES (1, 'a')");
    rig.sync(&["t"]);
    rig.source.sql("INSERT OR REPLACE INTO t VALUES (2, 'a')");
    rig.sync(&["t"]);
    assert_eq!(rig.rows("SELECT * FROM t"), "2|a");
}

fn keys_may_be_swapped(rig: &Rig) {
    rig.source.sql(
        "CREATE TABLE t (id integer PRIMARY KEY DEFERRABLE, v text); INSERT INTO t VALUES (1, 'a'), (2, 'b')",
    );
    rig.sync(&["t"]);
    let print = ["sync", "t", "--to=-", "--once", "--enable", rig.feed];
    let mut events = rig.source.rowtide(&print).json_lines();
    rig.source.sql("UPDATE t SET id = 3 - id");
    rig.sync(&["t"]);
    assert_eq!(rig.rows("SELECT * FROM t ORDER BY id"), "1|b 2|a");

    events.extend(rig.source.rowtide(&print).json_lines());
    let rows = crate::targets::fold_events(events.iter().map(|event| event.as_object().unwrap().clone()));
    assert_eq!(rows.iter().map(|row| row["v"].clone()).collect::<Vec<_>>(), ["b", "a"]);
}

fn truncate_takes_its_place_among_the_changes(rig: &Rig) {
    rig.source.sql(TABLE);
    rig.fill("t", 1);
    rig.sync(&["t"]);
    rig.source.sql("INSERT INTO t VALUES (2, 'b'); TRUNCATE t; INSERT INTO t VALUES (3, 'c')");
    rig.sync(&["t"]);
    assert_eq!(rig.rows("SELECT * FROM t"), "3|c");
}

fn partitions_arrive_as_one_table(rig: &Rig) {
    rig.source.sql(
        "CREATE TABLE t (id integer PRIMARY KEY, v text) PARTITION BY RANGE (id);
         CREATE TABLE low PARTITION OF t FOR VALUES FROM (0) TO (10);
         CREATE TABLE high PARTITION OF t FOR VALUES FROM (10) TO (20)",
    );
    rig.fill("t", 12);
    rig.sync(&["t"]);
    rig.source.sql("UPDATE t SET id = 15 WHERE id = 1; DELETE FROM high WHERE id = 10");
    rig.sync(&["t"]);
    rig.assert_equal("t");
    rig.source.sql("ALTER TABLE t DETACH PARTITION low");
    rig.sync(&["t"]);
    assert_eq!(rig.rows("SELECT id FROM t ORDER BY id"), "11 12 15");
}
