//! Every value stays as it was.

use rowtide_testkit::Database;

use super::{captured, changes_of};
use crate::support::{Capture, texts};

const VALUES: [&str; 19] = [
    "NULL",
    "0",
    "0.0",
    "-0.0",
    "1",
    "1.0",
    "'1'",
    "x'31'",
    "''",
    "x''",
    "9223372036854775807",
    "-9223372036854775808",
    "0.1 + 0.2",
    "5e-324",
    "-9e999",
    "' 007 '",
    "'é😀'",
    "'a' || char(0) || 'b'",
    "zeroblob(300000)",
];

/// Inserts, updates, replaces and deletes each value in each column, and compares with what the table held.
fn check_exact(db: &Database, columns: &[&str], values: &[&str]) {
    let exact = |column: &&str| {
        format!(
            "typeof({column}), CASE typeof({column}) WHEN 'real' THEN hex(ieee754_to_blob({column})) ELSE hex(sha3({column})) END"
        )
    };
    let row = columns.iter().map(exact).collect::<Vec<_>>().join(", ");
    let show = |operation| format!("SELECT {operation}, {row} FROM t;\n");
    let mut script = String::new();
    for value in values {
        let (names, all) = (columns.join(", "), vec![*value; columns.len()].join(", "));
        let insert = format!("INTO t (id, n, {names}) VALUES (1, 0, {all});");
        script +=
            &format!("INSERT {insert} {} {} REPLACE {insert} {} {}", show(2), show(1), show(2), show(3));
        script += &format!("UPDATE t SET n = 1, ({names}) = ({all}); {} {} DELETE FROM t;", show(4), show(1));
    }
    let held = db.sql(&script);
    db.scan();
    let stored = db.sql(&format!("SELECT __$operation, {row} FROM cdc_main_t_CT"));
    assert_eq!(stored.lines().count(), 6 * values.len());
    held.lines().zip(stored.lines()).for_each(|(held, stored)| assert_eq!(stored, held));
    assert!(db.gaps().is_empty());
}

const AFFINITIES: &str = "id integer PRIMARY KEY, n, a, b text, c real, d numeric, e int";

#[test]
fn values_of_every_affinity_are_exact() {
    let db = captured(&format!("CREATE TABLE t ({AFFINITIES})"));
    check_exact(&db, &["a", "b", "c", "d", "e"], &[&VALUES[..], &["CAST(x'FF80C3' AS text)"]].concat());
}

#[test]
fn a_utf16_file_is_exact() {
    for encoding in ["UTF-16le", "UTF-16be"] {
        let folder = Database::sqlite();
        let db = folder.at(folder.folder().join("wide.db").to_str().unwrap());
        db.sql(&format!("PRAGMA encoding = '{encoding}'; CREATE TABLE t ({AFFINITIES})"));
        db.run("enable t");
        check_exact(&db, &["a", "b", "c"], &VALUES);
        assert_eq!(db.sql("PRAGMA encoding"), encoding);
        db.sql("INSERT INTO t (id, b) VALUES (2, 'é😀')");
        assert_eq!(texts(&db.json("t --net --key 2"), "b"), ["é😀"]);
    }
}

#[test]
fn a_strict_table_is_exact() {
    let db = captured("CREATE TABLE t (id integer PRIMARY KEY, n int, a any, r real, b blob) STRICT");
    check_exact(&db, &["a"], &VALUES);
    assert_eq!(changes_of(&db, "INSERT INTO t VALUES ('1', '2', '3', '4', x'05')"), ["2|1|2|3|4.0|0x05"]);
}

#[test]
fn a_value_that_only_compares_equal_is_a_change() {
    let db =
        captured("CREATE TABLE t (id text PRIMARY KEY COLLATE NOCASE, v); INSERT INTO t VALUES ('k', 0)");
    let changes = changes_of(&db, "UPDATE t SET v = 0.0; UPDATE t SET v = -0.0; UPDATE t SET id = 'K'");
    assert_eq!(changes, ["3|k|0", "4|k|0.0", "3|k|0.0", "4|k|-0.0", "1|k|-0.0", "2|K|-0.0"]);
}

#[test]
fn json_keeps_each_values_type() {
    let db = captured("CREATE TABLE t (v)");
    db.sql("INSERT INTO t VALUES (1), (1.0), ('1'), (x'31'), (9e999), (CAST(x'FF' AS text))");
    let printed = db.run("changes t --format jsonl");
    let values: Vec<_> =
        printed.lines().map(|line| line.rsplit_once(':').unwrap().1.trim_end_matches('}')).collect();
    assert_eq!(values, ["1", "1.0", r#""1""#, r#""0x31""#, r#""Infinity""#, r#""0xFF""#]);
}

#[test]
fn the_widest_table_that_is_taken_can_still_be_written() {
    let columns = |count: usize| (2..=count).map(|number| format!(", c{number}")).collect::<String>();
    let db = captured(&format!("CREATE TABLE t (id integer PRIMARY KEY{}, UNIQUE (c900))", columns(900)));
    db.sql("INSERT INTO t (id, c900) VALUES (1, 'a'); REPLACE INTO t (id, c900) VALUES (2, 'a'); UPDATE t SET c900 = 'b'");
    assert_eq!(texts(&db.json("t"), "c900"), ["a", "a", "a", "b"]);
    db.sql(&format!("CREATE TABLE u (id{})", columns(901)));
    db.refuses("enable u", &["more than 900 columns"]);
}
