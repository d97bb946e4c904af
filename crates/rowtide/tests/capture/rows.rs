//! What a change row holds.

use rowtide_testkit::{Database, on_both_engines};

use crate::support::{Capture, NOTHING, texts};

on_both_engines!(
    each_write_gives_its_operations_and_whole_rows,
    the_change_table_has_sql_servers_columns,
    masks_count_from_the_last_byte,
    a_transaction_shares_one_lsn_and_keeps_its_order_across_tables,
    an_update_that_changes_nothing_gives_no_rows,
    a_new_key_is_a_delete_and_an_insert,
    only_committed_work_appears,
    a_generated_column_is_null,
    a_table_with_no_key_keeps_equal_rows_apart,
);

fn each_write_gives_its_operations_and_whole_rows(db: &Database) {
    db.sql("CREATE TABLE t (id integer PRIMARY KEY, v text); INSERT INTO t VALUES (9, 'earlier')");
    db.run("enable t");
    db.sql("INSERT INTO t VALUES (1, 'a'); UPDATE t SET v = NULL WHERE id = 1; DELETE FROM t WHERE id = 9");
    assert_eq!(db.changes(&["t"]), ["2|1|a", "4|1|", "1|9|earlier"]);
    assert_eq!(db.changes(&["t", "--old"]), ["2|1|a", "3|1|a", "4|1|", "1|9|earlier"]);
}

fn the_change_table_has_sql_servers_columns(db: &Database) {
    db.capture_plain_t();
    db.commit("INSERT INTO t VALUES (1, 'a')");
    let names = db.engine().pick(
        "SELECT column_name FROM information_schema.columns WHERE table_name = 'public_t_ct' ORDER BY ordinal_position",
        "SELECT name FROM pragma_table_info('cdc_main_t_CT')",
    );
    let expected = "__$start_lsn __$end_lsn __$seqval __$operation __$update_mask id v __$command_id";
    assert_eq!(db.sql(names).replace('\n', " "), expected);
    let own = "length(__$start_lsn), __$end_lsn, length(__$seqval), __$operation, __$command_id";
    assert_eq!(db.sql(&format!("SELECT {own} FROM {}", db.change_table())), "10||10|2|1");
}

fn masks_count_from_the_last_byte(db: &Database) {
    db.capture_t("id integer PRIMARY KEY, b int, c int, d int, e int, f int, g int, h int, i int");
    db.sql("INSERT INTO t (id) VALUES (1); UPDATE t SET b = 1, c = NULL; UPDATE t SET b = NULL, h = 1, i = 1; DELETE FROM t");
    let masks = texts(&db.json("t --old"), "__$update_mask");
    assert_eq!(masks, ["0x01FF", "0x0002", "0x0002", "0x0182", "0x0182", "0x01FF"]);
}

fn a_transaction_shares_one_lsn_and_keeps_its_order_across_tables(db: &Database) {
    db.sql(
        "CREATE TABLE u (id integer PRIMARY KEY, v text); CREATE TABLE t (id integer PRIMARY KEY, v text)",
    );
    db.run("enable t u");
    let first = db.commit(
        "INSERT INTO u VALUES (3, 'a'); INSERT INTO t VALUES (2, 'b'); UPDATE u SET v = 'c'; INSERT INTO t VALUES (1, 'd')",
    );
    let second = db.commit("DELETE FROM u");
    let changes = db.json("--old");
    assert_eq!(texts(&changes, "v"), ["a", "b", "a", "c", "d", "c"]);
    assert_eq!(
        texts(&changes, "__$start_lsn"),
        [first, first, first, first, first, second].map(|lsn| lsn.to_string())
    );
    let seqvals = texts(&changes, "__$seqval");
    assert!(seqvals[0] < seqvals[1] && seqvals[1] < seqvals[2] && seqvals[3] < seqvals[4], "{seqvals:?}");
    assert_eq!(seqvals[2], seqvals[3]);
    assert_eq!(db.sql(&format!("SELECT __$command_id FROM {} ORDER BY 1", db.change_table())), "2\n4");
}

fn an_update_that_changes_nothing_gives_no_rows(db: &Database) {
    db.sql("CREATE TABLE t (id integer PRIMARY KEY, v text, other text); INSERT INTO t VALUES (1, 'a', NULL), (2, NULL, NULL)");
    db.run("enable t --columns id,v");
    db.sql("UPDATE t SET v = v, id = id; UPDATE t SET other = 'x'");
    assert_eq!(db.changes(&["t", "--old"]), NOTHING);
    db.sql("UPDATE t SET v = 'A' WHERE id = 1");
    assert_eq!(db.changes(&["t"]), ["4|1|A"]);
}

fn a_new_key_is_a_delete_and_an_insert(db: &Database) {
    db.capture_t("a int NOT NULL, b text NOT NULL, v text, PRIMARY KEY (b, a)");
    db.commit("INSERT INTO t VALUES (1, 'x', 'old')");
    let lsn = db.commit("UPDATE t SET a = 9, v = 'new'");
    let changes = db.json(&format!("t --old --from {lsn}"));
    assert_eq!(db.between(lsn, lsn), ["1|1|x|old", "2|9|x|new"]);
    assert_eq!(changes[0]["__$seqval"], changes[1]["__$seqval"]);
    assert_eq!(texts(&changes, "__$update_mask"), ["0x07", "0x07"]);
    let commands =
        format!("SELECT __$command_id FROM {} ORDER BY __$start_lsn, __$operation", db.change_table());
    assert_eq!(db.sql(&commands), "1\n1\n2");
}

fn only_committed_work_appears(db: &Database) {
    db.capture_plain_t();
    db.sql(
        "BEGIN; INSERT INTO t VALUES (1, 'a'); ROLLBACK;
         BEGIN; INSERT INTO t VALUES (2, 'b'); SAVEPOINT s; INSERT INTO t VALUES (3, 'c'); ROLLBACK TO s; COMMIT",
    );
    let to = db.scan();
    let mut open = db.client();
    open.sql("BEGIN; INSERT INTO t VALUES (4, 'd')");
    assert_eq!(db.changes(&["t", "--to", &to.to_string()]), ["2|2|b"]);
    open.sql("COMMIT");
    assert_eq!(db.changes(&["t"]), ["2|2|b", "2|4|d"]);
}

fn a_generated_column_is_null(db: &Database) {
    db.capture_t("id integer PRIMARY KEY, twice int GENERATED ALWAYS AS (n * 2) STORED, n int");
    db.sql("INSERT INTO t (id, n) VALUES (1, 5); UPDATE t SET n = 6");
    assert_eq!(db.changes(&["t"]), ["2|1||5", "4|1||6"]);
}

fn a_table_with_no_key_keeps_equal_rows_apart(db: &Database) {
    db.sql("CREATE TABLE t (n int, v text)");
    assert!(db.run("enable t").contains("no net changes"));
    db.sql("INSERT INTO t VALUES (1, 'a'), (1, 'a'); UPDATE t SET n = 2; DELETE FROM t");
    assert_eq!(db.changes(&["t"]), ["2|1|a", "2|1|a", "4|2|a", "4|2|a", "1|2|a", "1|2|a"]);
    db.refuses("changes t --net", &["has no key", "--index"]);
    db.refuses("changes t --key 1", &["has no key", "--index"]);
}
