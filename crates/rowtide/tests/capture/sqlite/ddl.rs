//! Other programs' DDL: it works, it leaves a gap, and capture goes on.

use super::{WRITERS, assert_gap, assert_goes_on, captured, changes_of, python};
use crate::support::{Capture, texts};

const TABLE: &str =
    "CREATE TABLE t (id integer PRIMARY KEY, a text, b text); INSERT INTO t VALUES (1, 'a', 'b');";

/// Runs `ddl` and a write, with no scan in between. Then a delete must give `expected`.
#[track_caller]
fn check(ddl: &str, cause: &str, header: &str, expected: &str) {
    for write in WRITERS {
        let db = captured(TABLE);
        let checkpoint = db.commit("INSERT INTO t (id) VALUES (2)");
        let script = format!(
            "{ddl}; REPLACE INTO t (id) VALUES (2); UPDATE t SET id = 3 WHERE id = 2; DELETE FROM t WHERE id = 3"
        );
        assert_eq!(write(&db, &script), "");
        assert_gap(&db, checkpoint, cause);
        assert_goes_on(&db, "DELETE FROM t", &[expected]);
        let read = db.rowtide(&["changes", "t", "--format", "csv"]);
        assert!(
            read.ok().lines().next().unwrap().ends_with(header) && read.stderr.contains(cause),
            "{read:?}"
        );
        assert!(db.between(checkpoint, checkpoint)[0].starts_with("2|2|"));
        assert_eq!((db.gaps().len(), db.view("ddl_history").len()), (1, 1));
    }
}

#[test]
fn an_added_column_is_captured() {
    check("ALTER TABLE t ADD c DEFAULT 5", "altered the table", "id,a,b,c", "1|1|a|b|5");
}

#[test]
fn a_dropped_column_stays_as_null() {
    check("ALTER TABLE t DROP a", "altered the table", "id,a,b", "1|1||b");
    check("PRAGMA legacy_alter_table = ON; ALTER TABLE t DROP b", "altered the table", "id,a,b", "1|1|a|");
}

#[test]
fn a_renamed_column_keeps_its_place() {
    check("ALTER TABLE t RENAME a TO z", "altered the table", "id,z,b", "1|1|a|b");
    let swap = "ALTER TABLE t RENAME a TO z; ALTER TABLE t RENAME b TO a; ALTER TABLE t RENAME z TO b";
    check(swap, "altered the table", "id,b,a", "1|1|a|b");
    check("ALTER TABLE t DROP a; ALTER TABLE t RENAME b TO a", "altered the table", "id,a__2,a", "1|1||b");
}

#[test]
fn a_column_of_a_key_or_a_unique_index_can_be_renamed_and_dropped() {
    for write in WRITERS {
        let db = captured(&format!(
            "{TABLE} CREATE UNIQUE INDEX i ON t (lower(a)); CREATE UNIQUE INDEX j ON t (b) WHERE a > ''"
        ));
        let ddl =
            "ALTER TABLE t RENAME id TO n; ALTER TABLE t RENAME a TO z; DROP INDEX j; ALTER TABLE t DROP b;";
        assert_eq!(
            write(&db, &format!("{ddl} INSERT INTO t VALUES (2, 'x'); UPDATE t SET z = 'y' WHERE n = 2;")),
            ""
        );
        assert_goes_on(&db, "REPLACE INTO t VALUES (3, 'Y')", &["1|2|y|", "2|3|Y|"]);
    }
}

#[test]
fn a_rebuilt_table_is_found_by_its_name() {
    let columns = "(b int, id int PRIMARY KEY, c) WITHOUT ROWID";
    let modern = format!(
        "CREATE TABLE new_t {columns}; INSERT INTO new_t SELECT 7, id, a FROM t; DROP TABLE t; ALTER TABLE new_t RENAME TO t"
    );
    check(&modern, "rebuilt", "id,a,b,c", "1|1||7|a");
    let aside = format!(
        "ALTER TABLE t RENAME TO old_t; CREATE TABLE t {columns}; INSERT INTO t SELECT 7, id, a FROM old_t"
    );
    check(&aside, "rebuilt", "id,a,b,c", "1|1||7|a");
    check(
        &format!("PRAGMA legacy_alter_table = ON; {aside}; DROP TABLE old_t"),
        "rebuilt",
        "id,a,b,c",
        "1|1||7|a",
    );
}

#[test]
fn dropped_triggers_come_back() {
    check("DROP TRIGGER rowtide_cdc_1_delete", "triggers were dropped", "id,a,b", "1|1|a|b");
}

#[test]
fn a_renamed_table_keeps_its_instance() {
    let db = captured(TABLE);
    db.sql("ALTER TABLE t RENAME TO u; REPLACE INTO u VALUES (1, 'c', 'd')");
    db.scan();
    db.sql("DELETE FROM u");
    assert_eq!([db.changes(&["u"]), db.changes(&["main_t"])], [["1|1|c|d"]; 2]);
    assert_eq!(texts(&db.view("ddl_history"), "ddl_command"), [r#"ALTER TABLE "t" RENAME TO "u""#]);
}

#[test]
fn a_legacy_rename_holds_inserts_up_until_the_next_scan() {
    let db = captured(TABLE);
    db.sql("PRAGMA legacy_alter_table = ON; ALTER TABLE t RENAME TO u");
    db.try_sql("INSERT INTO u (id) VALUES (2)").fails_with(&["no such table: main.t"]);
    db.scan();
    db.sql("INSERT INTO u (id) VALUES (2)");
    assert_eq!(db.changes(&["u"]), ["2|2||"]);
}

#[test]
fn dropping_a_column_that_was_just_renamed_needs_a_scan_or_no_triggers() {
    let db = captured(TABLE);
    db.sql("ALTER TABLE t RENAME a TO z");
    db.try_sql("ALTER TABLE t DROP z").fails_with(&["error in trigger rowtide_"]);
    db.scan();
    db.sql("ALTER TABLE t DROP z");
    db.scan();
    let migration = r#"db.execute("BEGIN")
ours = "SELECT name FROM sqlite_schema WHERE type = 'trigger' AND tbl_name = 't' AND name GLOB 'rowtide_*'"
for (name,) in db.execute(ours).fetchall():
    db.execute(f"DROP TRIGGER {name}")
db.execute("ALTER TABLE t RENAME b TO y")
db.execute("ALTER TABLE t DROP y")
db.execute("COMMIT")"#;
    python(&db, migration).ok();
    assert_goes_on(&db, "DELETE FROM t", &["1|1||"]);
}

#[test]
fn a_dropped_table_is_a_gap_until_it_comes_back() {
    let db = captured(TABLE);
    let checkpoint = db.scan();
    db.sql("DROP TABLE t");
    assert_gap(&db, checkpoint, "the table was dropped");
    db.sql("CREATE TABLE t (id integer PRIMARY KEY, a text, b text)");
    assert_goes_on(&db, "INSERT INTO t (id) VALUES (5)", &["2|5||"]);
    assert_eq!(db.gaps().len(), 1);
}

#[test]
fn a_new_unique_index_is_a_gap_and_then_watched() {
    let db = captured(TABLE);
    let checkpoint = db.scan();
    db.sql("CREATE UNIQUE INDEX i ON t (a); REPLACE INTO t VALUES (2, 'a', 'c')");
    assert_gap(&db, checkpoint, "unique indexes");
    assert_goes_on(&db, "REPLACE INTO t VALUES (3, 'a', 'd')", &["1|2|a|c", "2|3|a|d"]);
}

#[test]
fn a_unique_index_that_is_gone_again_shows_in_the_row_count_even_after_a_restart() {
    let db = captured(TABLE);
    let checkpoint = db.scan();
    db.run("job set --maxtrans 1 --maxscans 1 --continuous false");
    db.sql("CREATE UNIQUE INDEX i ON t (a); REPLACE INTO t VALUES (2, 'a', 'c'); DROP INDEX i");
    rowtide::capture::sqlite::mark_commit(&mut db.connect()).unwrap();
    // This process ends before it has read to the end of the log.
    assert_eq!(db.run("capture"), "Captured 1 change in 1 transaction.");
    db.scan();
    assert_gap(&db, checkpoint, "rows came or went unseen");
}

#[test]
fn an_index_that_cannot_be_watched_suspends_only_its_table() {
    let db = captured(&format!("{TABLE} CREATE TABLE u (n)"));
    db.run("enable u");
    db.sql("CREATE UNIQUE INDEX odd ON t (id % 10); INSERT INTO u VALUES (1)");
    assert_eq!(db.changes(&["u"]), ["2|1"]);
    assert!(db.run("status").contains("the unique index odd"));
    db.sql("INSERT INTO t (id) VALUES (2); DROP INDEX odd");
    assert_goes_on(&db, "DELETE FROM t WHERE id = 2", &["1|2||"]);
}

#[test]
fn ddl_that_hides_no_change_is_no_gap() {
    let db = captured(
        "CREATE TABLE p (id integer PRIMARY KEY); CREATE TABLE t (id integer PRIMARY KEY, p REFERENCES p (id))",
    );
    let changes = changes_of(
        &db,
        "INSERT INTO t VALUES (1, NULL); CREATE INDEX i ON t (p); CREATE VIEW w AS SELECT * FROM t; ANALYZE; VACUUM; REINDEX;
         ALTER TABLE p RENAME id TO n; ALTER TABLE p RENAME TO q; DROP INDEX i; INSERT INTO t VALUES (2, NULL)",
    );
    assert_eq!(changes, ["2|1|", "2|2|"]);
}

#[test]
fn the_rest_of_the_schema_may_be_broken_or_in_another_encoding() {
    let db = captured(TABLE);
    let script = db.folder().join("latin1.sql");
    std::fs::write(&script, b"ALTER TABLE t ADD c DEFAULT 'caf\xE9'; CREATE TABLE u (gr\xF6sse);").unwrap();
    db.sql(&format!(
        "ALTER TABLE t RENAME a TO z; CREATE VIEW broken AS SELECT * FROM gone;\n.read {}",
        script.display()
    ));
    assert_goes_on(&db, "DELETE FROM t", &["1|1|a|b|0x636166E9"]);
    db.refuses("enable u", &["not in UTF-8"]);
}

#[test]
fn a_dropped_log_holds_writes_up_until_the_next_scan() {
    let db = captured(TABLE);
    let checkpoint = db.scan();
    db.sql("UPDATE t SET a = 'lost'; DROP TABLE rowtide_log");
    db.try_sql("DELETE FROM t").fails_with(&["no such table: main.rowtide_log"]);
    assert_eq!(db.status()["state"], "stalled");
    assert_gap(&db, checkpoint, "rowtide_log was dropped");
    assert_goes_on(&db, "DELETE FROM t", &["1|1|lost|b"]);
    db.sql("DROP TABLE rowtide_log");
    db.run("uninstall");
    assert!(!db.schema().contains("rowtide"));
}
