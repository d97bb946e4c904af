//! The rows that a REPLACE deletes without firing a trigger.

use std::collections::BTreeMap;

use fastrand::Rng;
use rowtide_testkit::Database;
use rusqlite::StatementStatus;

use super::{WRITERS, captured, changes_of};
use crate::support::{Capture, NOTHING, numbers, words};

#[test]
fn a_replaced_row_is_deleted_before_its_successor_comes() {
    let db = captured(
        "CREATE TABLE t (id integer PRIMARY KEY, v text UNIQUE); INSERT INTO t VALUES (1, 'a'), (5, 'e')",
    );
    assert_eq!(changes_of(&db, "INSERT OR REPLACE INTO t VALUES (2, 'a')"), ["1|1|a", "2|2|a"]);
    assert_eq!(changes_of(&db, "INSERT OR IGNORE INTO t VALUES (3, 'a')"), NOTHING);
    assert_eq!(changes_of(&db, "REPLACE INTO t VALUES (5, 'a')"), ["1|5|e", "1|2|a", "2|5|a"]);
    assert_eq!(
        changes_of(&db, "INSERT INTO t VALUES (6, 'f'); UPDATE OR REPLACE t SET v = 'f' WHERE id = 5")[1..],
        ["1|6|f", "3|5|a", "4|5|f"]
    );
}

#[test]
fn the_rowid_can_collide_in_a_table_with_no_key() {
    let db = captured("CREATE TABLE t (v); INSERT INTO t VALUES ('a'), ('b')");
    assert_eq!(changes_of(&db, "REPLACE INTO t (oid, v) VALUES (1, 'c')"), ["1|a", "2|c"]);
    assert_eq!(changes_of(&db, "UPDATE OR REPLACE t SET rowid = 2 WHERE v = 'c'"), ["1|b"]);
}

#[test]
fn a_table_may_be_named_like_a_triggers_rows() {
    let db = Database::sqlite();
    for table in ["old", "new"] {
        db.sql(&format!("CREATE TABLE {table} (id integer PRIMARY KEY, v UNIQUE); INSERT INTO {table} VALUES (1, 'a'), (2, 'b')"));
        db.run(&format!("enable {table}"));
        db.sql(&format!("UPDATE OR REPLACE {table} SET v = 'a' WHERE id = 2"));
        assert_eq!(db.changes(&[table]), ["1|1|a", "4|2|a"]);
    }
}

#[test]
fn looking_for_collisions_scans_no_table() {
    for table in TABLES {
        let db = captured(&format!("CREATE TABLE parent (id integer PRIMARY KEY); CREATE TABLE t {table}"));
        db.sql(&format!(
            "INSERT INTO t (id, a, b, c) SELECT n, 'a' || n, n, 10 * n FROM {}",
            numbers(10, 300)
        ));
        let write = "INSERT OR REPLACE INTO t (id, a, b, c) VALUES (1, 'x', 2, 3)";
        let system = db.sql(&format!(".stats stmt\n{write};"));
        assert!(system.lines().any(|line| words(line) == ["Fullscan", "Steps:", "0"]), "{table}: {system}");
        let mut connection = db.connect();
        connection.batch("PRAGMA foreign_keys = OFF").unwrap();
        let mut bundled = connection.sqlite().raw().prepare(write).unwrap();
        bundled.raw_execute().unwrap();
        assert_eq!(bundled.get_status(StatementStatus::FullscanStep), 0, "{table}");
    }
}

#[test]
fn an_index_that_a_trigger_cannot_compute_is_refused() {
    let db = Database::sqlite();
    db.sql("CREATE TABLE t (id integer PRIMARY KEY, a int)");
    for (expression, cause) in [("id % 10", "computes from the rowid"), ("a > '3'", "compares values")] {
        db.sql(&format!("DROP INDEX IF EXISTS odd; CREATE UNIQUE INDEX odd ON t ({expression})"));
        db.refuses("enable t", &["the unique index odd", cause, "fix:"]);
    }
    assert!(!db.schema().contains("rowtide"));
}

/// Each has the columns `id`, `a`, `b` and `c`, and no two rows share an `id`.
const TABLES: [&str; 16] = [
    "(id integer PRIMARY KEY, a text COLLATE NOCASE, b text, c); CREATE UNIQUE INDEX i ON t (max(a, b))",
    "(id integer PRIMARY KEY, a, b, c, g int AS (a), h real AS (b)); CREATE UNIQUE INDEX i ON t (quote(g)); CREATE UNIQUE INDEX j ON t (quote(h))",
    "(id integer PRIMARY KEY, a text NOT NULL DEFAULT 1, b, c, g text AS (c)); CREATE UNIQUE INDEX i ON t (quote(a)); CREATE UNIQUE INDEX j ON t (quote(g))",
    "(id integer PRIMARY KEY, a any, b any, c any, g any AS (a)) STRICT; CREATE UNIQUE INDEX i ON t (quote(g))",
    "(id integer PRIMARY KEY, a text UNIQUE COLLATE NOCASE, b int UNIQUE, c real)",
    "(id integer PRIMARY KEY, a text, b, c); CREATE UNIQUE INDEX i ON t (a COLLATE RTRIM DESC, b)",
    "(id integer PRIMARY KEY, a, b numeric, c int); CREATE UNIQUE INDEX i ON t (b) WHERE c > 1 AND rowid > 1; CREATE UNIQUE INDEX j ON t (a)",
    r#"(id integer PRIMARY KEY, a text, b, c); CREATE UNIQUE INDEX i ON t (b) WHERE t.a <> "x""#,
    "(id integer PRIMARY KEY, a text, b int, c int); CREATE UNIQUE INDEX i ON t (lower(a)); CREATE UNIQUE INDEX j ON t (b + c)",
    "(id integer PRIMARY KEY, a, b text, c); CREATE UNIQUE INDEX i ON t (typeof(a), typeof(b), coalesce(c, 0))",
    "(id integer PRIMARY KEY, a text, g AS (upper(a)) UNIQUE, b int, c int, h text AS (b * 2) STORED, k AS (h || c)); CREATE UNIQUE INDEX i ON t (k)",
    "(id PRIMARY KEY COLLATE NOCASE, a UNIQUE, b, c) WITHOUT ROWID",
    "(id text NOT NULL UNIQUE, a text, b int, c, PRIMARY KEY (b, a DESC)) WITHOUT ROWID",
    "(id text NOT NULL PRIMARY KEY ON CONFLICT REPLACE, a UNIQUE ON CONFLICT REPLACE, b, c, UNIQUE (b, c) ON CONFLICT IGNORE)",
    "(id integer PRIMARY KEY AUTOINCREMENT, a text NOT NULL DEFAULT x UNIQUE, b int NOT NULL ON CONFLICT REPLACE DEFAULT '2' UNIQUE, c)",
    "(id integer PRIMARY KEY, a UNIQUE, b int REFERENCES parent ON DELETE CASCADE ON UPDATE CASCADE, c int REFERENCES parent ON DELETE SET NULL)",
];

fn statement(random: &mut Rng) -> String {
    let mut pick = |choices: &[&'static str]| choices[random.usize(..choices.len())];
    let values = ["NULL", "1", "1.0", "'1'", "2", "2.5", "3", "'x'", "'X'", "'x '", "x'78'"];
    let ids = ["1", "2", "3", "4", "5", "'6'", "7.0", "NULL"];
    let (id, other, a, b, c) = (pick(&ids), pick(&ids), pick(&values), pick(&values), pick(&values));
    let or = pick(&["OR REPLACE", "OR REPLACE", "OR REPLACE", "OR IGNORE", "OR FAIL", ""]);
    let template = pick(&[
        "INSERT {or} INTO t (id, a, b, c) VALUES ({id}, {a}, {b}, {c})",
        "INSERT {or} INTO t (id, a, b, c) VALUES ({id}, {a}, {b}, {c}), ({other}, {b}, {c}, {a})",
        "INSERT {or} INTO t (id, c) VALUES ({id}, {c})",
        "INSERT {or} INTO t (id, a, b, c) VALUES ({id}, {a}, {b}, {c}) ON CONFLICT (id) DO UPDATE SET a = excluded.b",
        "INSERT {or} INTO t (id, a, b, c) VALUES ({id}, {a}, {b}, {c}) ON CONFLICT DO NOTHING",
        "UPDATE {or} t SET a = {a} WHERE id = {id}",
        "UPDATE {or} t SET b = {b} WHERE id <= {id}",
        "UPDATE {or} t SET c = {c}",
        "UPDATE {or} t SET id = {other}, b = {b} WHERE id = {id}",
        "DELETE FROM t WHERE id = {id}",
        "REPLACE INTO parent VALUES (1 + {id} % 3)",
        "UPDATE {or} parent SET id = {other} WHERE id = {id}",
        "BEGIN; REPLACE INTO t (id, a, b) VALUES ({id}, {a}, {b});\nROLLBACK",
    ]);
    let places = [("{or}", or), ("{id}", id), ("{other}", other), ("{a}", a), ("{b}", b), ("{c}", c)];
    places.iter().fold(format!("{template};\n"), |text, (place, value)| text.replace(place, value))
}

/// Applies change rows one by one. Each must fit the rows that those before it left.
fn replay(changes: &str) -> Vec<&str> {
    let mut rows = BTreeMap::new();
    for change in changes.lines() {
        let (operation, row) = change.split_once('|').unwrap();
        let id = row.split('|').next().unwrap();
        match operation {
            "1" | "3" => assert_eq!(rows.remove(id), Some(row), "at {change}"),
            _ => assert_eq!(rows.insert(id, row), None, "at {change}"),
        }
    }
    let mut rows: Vec<_> = rows.into_values().collect();
    rows.sort();
    rows
}

#[test]
fn random_conflicts_replay_to_the_table() {
    const ROW: &str = "quote(id) || '|' || quote(a) || '|' || quote(b) || '|' || quote(c)";
    for (seed, table) in TABLES.iter().enumerate() {
        let db = captured(&format!(
            "CREATE TABLE parent (id integer PRIMARY KEY); INSERT INTO parent VALUES (1), (2), (3); CREATE TABLE t {table}"
        ));
        let mut random = Rng::with_seed(seed as u64);
        for round in 0..8 {
            let statements: String = (0..120).map(|_| statement(&mut random)).collect();
            let settings =
                format!("PRAGMA foreign_keys = ON; PRAGMA recursive_triggers = {};", round / 2 % 2);
            let errors =
                WRITERS[round % 2](&db, &format!("{settings} PRAGMA synchronous = OFF;\n{statements}"));
            assert!(
                errors.lines().all(|line| line.contains("constraint failed") || line.contains("mismatch")),
                "{table}: {errors}"
            );
            db.run("capture --once");
            let changes = db.sql(&format!("SELECT __$operation, {ROW} FROM cdc_main_t_CT"));
            println!("round {round} of {table}");
            assert_eq!(replay(&changes).join("\n"), db.sql(&format!("SELECT {ROW} FROM t ORDER BY 1")));
        }
        assert!(db.stored_rows() > 100, "{table}");
        assert_eq!(db.gaps(), NOTHING, "{table}");
    }
}
