//! Partitioned tables, which are captured under their root's name.

use rowtide_testkit::Database;

use crate::support::*;

const PARTITIONED: &str = "CREATE TABLE t (id int PRIMARY KEY, v text) PARTITION BY RANGE (id);
    CREATE TABLE low PARTITION OF t FOR VALUES FROM (0) TO (10);
    CREATE TABLE high PARTITION OF t FOR VALUES FROM (90) TO (100) PARTITION BY RANGE (id);
    CREATE TABLE highest (gone int, v text, id int NOT NULL); ALTER TABLE highest DROP gone;
    ALTER TABLE high ATTACH PARTITION highest DEFAULT;";
const NEW: &str = "CREATE TABLE new PARTITION OF t FOR VALUES FROM (10) TO (20);";

#[test]
fn rows_of_every_partition_come_in_the_roots_columns() {
    in_every_setup(PARTITIONED, |db| {
        db.sql(
            "INSERT INTO low VALUES (1, 'a'); UPDATE t SET id = 91; UPDATE highest SET v = 'b';
             INSERT INTO t VALUES (2, 'c'); TRUNCATE highest; ALTER TABLE t ADD n int DEFAULT 4; TRUNCATE t",
        );
        assert_eq!(db.stored("id, v, n"), "2|1|a| 1|1|a| 2|91|a| 3|91|a| 4|91|b| 2|2|c| 1|91|b| 1|2|c|4");
        assert_eq!(db.gaps(), "");
    });
}

#[test]
fn a_default_that_filled_the_partitions_is_marked_even_once_it_is_dropped() {
    in_every_setup(PARTITIONED, |db| {
        db.sql("BEGIN; ALTER TABLE t ADD n int DEFAULT 1; ALTER TABLE t ALTER n DROP DEFAULT; COMMIT");
        db.capture();
        assert_eq!(db.line("SELECT bool_or(changes_values) FROM rowtide.ddl"), "t");
    });
}

#[test]
fn a_new_partition_has_whole_before_images_at_once_with_the_event_trigger() {
    let db = captured(PARTITIONED);
    db.sql(&format!("BEGIN; {NEW} INSERT INTO t VALUES (11, 'a'), (12, 'b'); DELETE FROM t WHERE id = 11; TRUNCATE new; COMMIT"));
    assert_eq!((db.stored("id, v"), db.gaps()), ("2|11|a 2|12|b 1|11|a 1|12|b".into(), "".into()));
}

#[test]
fn a_new_partition_that_only_gets_inserts_before_capture_sees_it_is_no_gap() {
    in_every_setup(PARTITIONED, |db| {
        db.sql(&format!("{NEW} INSERT INTO t VALUES (11, 'a')"));
        db.capture();
        db.sql("DELETE FROM t");
        assert_eq!((db.stored("id, v"), db.gaps()), ("2|11|a 1|11|a".into(), "".into()));
    });
}

#[test]
fn what_happens_in_a_partition_that_capture_has_not_seen_is_a_gap_and_never_a_false_null() {
    let db = Database::postgres();
    for (name, change) in [
        ("deleting", "DELETE FROM t"),
        ("updating", "UPDATE t SET v = 'b'"),
        ("truncating_leaf", "TRUNCATE new"),
        ("truncating_root", "TRUNCATE t"),
        ("dropping", "DROP TABLE new"),
    ] {
        let db = db.limited_sibling(name);
        db.sql(&format!(
            "{PARTITIONED} ALTER TABLE t ALTER v SET NOT NULL, ALTER v SET DEFAULT '', ADD UNIQUE (id, v)"
        ));
        db.enable(&["t"]);
        db.sql(&format!("{NEW} INSERT INTO t VALUES (11, 'a'); {change}"));
        println!("{change}");
        db.assert_gap_then_recovery("partition");
        assert_eq!(db.stored("id, v"), "2|11|a 2|99|");
    }
}

#[test]
fn attaching_rows_is_a_gap_and_attaching_none_is_not() {
    in_every_setup(
        &format!("{PARTITIONED} CREATE TABLE empty (LIKE t); CREATE TABLE filled (LIKE t)"),
        |db| {
            db.sql("ALTER TABLE t ATTACH PARTITION empty FOR VALUES FROM (10) TO (20)");
            assert_eq!((db.stored("id"), db.gaps()), ("".into(), "".into()));
            db.sql("INSERT INTO filled VALUES (21); ALTER TABLE t ATTACH PARTITION filled FOR VALUES FROM (20) TO (30)");
            db.assert_gap_then_recovery("attached with rows");
        },
    );
}

#[test]
fn a_detached_partition_is_a_gap_and_is_left_as_it_was() {
    in_every_setup(PARTITIONED, |db| {
        db.sql("INSERT INTO t VALUES (1); ALTER TABLE t DETACH PARTITION low CONCURRENTLY; TRUNCATE low");
        db.assert_gap_then_recovery("detached");
        assert_eq!(db.stored("id"), "2|1 2|99");
        assert_eq!(db.line("SELECT relreplident FROM pg_class WHERE relname = 'low'"), "d");
        assert_eq!(db.line("SELECT count(*) FROM pg_trigger WHERE tgrelid = 'low'::regclass"), "0");
    });
}

#[test]
fn a_partition_that_was_away_while_capture_was_stopped_is_a_gap() {
    in_every_setup(PARTITIONED, |db| {
        db.sql(
            "BEGIN; ALTER TABLE t DETACH PARTITION low; INSERT INTO low VALUES (1);
             ALTER TABLE t ATTACH PARTITION low FOR VALUES FROM (0) TO (10); COMMIT",
        );
        db.assert_gap_then_recovery("partition");
    });
}

#[test]
fn a_table_that_becomes_a_partition_of_its_successor_hands_over() {
    in_every_setup(T, |db| {
        db.sql(
            "INSERT INTO t VALUES (1, 'a'); BEGIN; ALTER TABLE t RENAME TO t_old;
             CREATE TABLE t (id int PRIMARY KEY, v text) PARTITION BY RANGE (id);
             ALTER TABLE t ATTACH PARTITION t_old DEFAULT; COMMIT",
        );
        db.assert_gap_then_recovery("");
        db.sql("DELETE FROM t WHERE id = 1");
        assert_eq!(db.stored("id, v"), "2|1|a 2|99| 1|1|a");
    });
}
