//! SQLite deletes the rows in a REPLACE's way without firing a trigger.

use crate::*;

fn with_unique_value() -> Database {
    let database = Database::sqlite();
    database.sql(
        "CREATE TABLE t (id integer PRIMARY KEY, v text UNIQUE, n int); CREATE UNIQUE INDEX by_n ON t (abs(n)) WHERE n <> 0;
         INSERT INTO t VALUES (1, 'a', 1), (3, 'c', 3)",
    );
    database.rowtide(&["track", "t"]).ok();
    database
}

#[test]
fn victims_are_deletes() {
    for recursive in ["off", "on"] {
        for (statement, expected) in [
            ("INSERT OR REPLACE INTO t VALUES (2, 'a', 0)", "D|1 I|2"),
            ("INSERT OR REPLACE INTO t VALUES (2, 'a', -3)", "D|1 I|2 D|3"),
            ("INSERT OR REPLACE INTO t VALUES (1, 'b', 0)", "U|1"),
            ("UPDATE OR REPLACE t SET v = 'a' WHERE id = 3", "D|1 U|3"),
            ("UPDATE OR REPLACE t SET id = 1 WHERE id = 3", "U|1 D|3"),
            ("INSERT INTO t VALUES (2, 'a', 0) ON CONFLICT (v) DO UPDATE SET n = 9", "U|1"),
            ("INSERT OR IGNORE INTO t VALUES (2, 'a', 0)", ""),
            ("DELETE FROM t", "D|1 D|3"),
        ] {
            let database = &with_unique_value();
            database.sql(&format!(
                "PRAGMA recursive_triggers = {recursive}; PRAGMA trusted_schema = off; {statement}"
            ));
            assert_eq!(changes(database, 0), expected, "{statement}");
            assert_eq!(changes(database, version(database)), "", "{statement}");
        }
    }
}

#[test]
fn an_applications_own_triggers_do_not_confuse_it() {
    let database = &with_unique_value();
    database.sql(
        "CREATE TRIGGER stamp AFTER INSERT ON t BEGIN UPDATE t SET v = 'stamped' || id WHERE id = NEW.id; END;
         CREATE TRIGGER undo AFTER INSERT ON t WHEN NEW.id = 6 BEGIN DELETE FROM t WHERE id = 6; END;
         INSERT INTO t (id) VALUES (5), (6)",
    );
    assert_eq!(changes(database, 0), "I|5 D|6");
}

#[test]
fn what_could_hide_a_change_is_a_gap() {
    for (ddl, cause) in [
        ("CREATE UNIQUE INDEX later ON t (n)", "new unique index"),
        ("CREATE TRIGGER quit AFTER INSERT ON t BEGIN SELECT RAISE(IGNORE); END", "the new trigger quit"),
        ("DROP TRIGGER rowtide_track_1_delete", "triggers were dropped"),
    ] {
        let database = &with_unique_value();
        database.sql(ddl);
        assert_void(database, 0, cause);
        refresh(database);
        assert_void(database, 0, cause);
        let fresh = version(database);
        database.sql("INSERT OR REPLACE INTO t VALUES (2, 'b', 1)");
        assert_eq!(changes(database, fresh), "D|1 I|2");
    }
}

#[test]
fn the_writers_own_counters_are_untouched() {
    let database = &with_unique_value();
    assert_eq!(
        database.sql("INSERT INTO t (v) VALUES ('d'), ('e'); SELECT last_insert_rowid(), changes()"),
        "5|2"
    );
}
