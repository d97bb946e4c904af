//! What the application notices, and the writes that fire no trigger.

use rowtide_testkit::Database;

use super::{assert_gap, assert_goes_on, captured, changes_of, python};
use crate::support::{Capture, NOTHING, texts};

const TABLE: &str = "CREATE TABLE t (id integer PRIMARY KEY, v); INSERT INTO t VALUES (1, x'0000');";

#[test]
fn the_application_gets_its_own_rowid_count_and_rows() {
    let db = captured(TABLE);
    let script = "PRAGMA trusted_schema = OFF; INSERT INTO t VALUES (70, 'a'), (80, 'b') RETURNING id; SELECT last_insert_rowid(), changes()";
    assert_eq!(db.sql(script), "70\n80\n80|2");
}

#[test]
fn the_shortcuts_for_whole_tables_fire_triggers_too() {
    let db = captured(&format!(
        "{TABLE} CREATE TABLE twin (id integer PRIMARY KEY, v); INSERT INTO twin VALUES (2, 'b')"
    ));
    assert_eq!(changes_of(&db, "DELETE FROM t; INSERT INTO t SELECT * FROM twin"), ["1|1|0x0000", "2|2|b"]);
}

#[test]
fn a_write_through_attach_is_captured() {
    let (db, other) = (captured(TABLE), Database::sqlite());
    other.sql(&format!(
        "CREATE TABLE t (n); ATTACH '{}' AS shop; REPLACE INTO shop.t VALUES (1, 'a')",
        db.url()
    ));
    assert_eq!(db.changes(&["t"]), ["1|1|0x0000", "2|1|a"]);
}

#[test]
fn the_applications_own_collations_and_functions_are_no_obstacle() {
    let db = Database::sqlite();
    let extensions = "db.create_collation('by_length', lambda a, b: len(a) - len(b))
db.create_function('fold', 1, str.casefold, deterministic=True)\n";
    let run = |script: &str| python(&db, &format!("{extensions}db.executescript('''{script}''')")).ok();
    run(
        "CREATE TABLE t (id integer PRIMARY KEY, a varchar(5) UNIQUE COLLATE by_length, b text); CREATE UNIQUE INDEX i ON t (fold(b))",
    );
    run("CREATE INDEX small ON t (a); CREATE TABLE u (id text PRIMARY KEY COLLATE by_length) WITHOUT ROWID");
    db.refuses("enable u", &["the application's own collations", "fix:"]);
    db.run("enable t");
    run(
        "INSERT INTO t VALUES (1, 'a', 'x'), (2, 'bb', 'y'); REPLACE INTO t VALUES (3, 'c', 'z'); REPLACE INTO t VALUES (4, '', 'Y');",
    );
    assert_eq!(db.changes(&["t"])[2..], ["1|1|a|x", "2|3|c|z", "1|2|bb|y", "2|4|\"\"|Y"]);
}

#[test]
fn a_blob_can_be_read_in_pieces_but_not_written_unseen() {
    let db = captured(TABLE);
    assert_eq!(python(&db, "print(db.blobopen('t', 'v', 1, readonly=True).read().hex())").ok(), "0000");
    python(&db, "db.blobopen('t', 'v', 1).write(b'x')")
        .fails_with(&["cannot open indexed column for writing"]);
    db.sql("CREATE TABLE files (content blob)");
    assert!(db.run("enable files").contains("blob writes"));
}

#[test]
fn a_write_with_triggers_off_is_found_by_the_next_entry_or_the_next_count() {
    let db = captured(TABLE);
    let checkpoint = db.scan();
    db.sql("UPDATE t SET v = 1;\n.dbconfig enable_trigger off\nUPDATE t SET v = 2;\n.dbconfig enable_trigger on\nUPDATE t SET v = 3");
    assert_gap(&db, checkpoint, "triggers turned off");
    db.sql(".dbconfig enable_trigger off\nINSERT INTO t VALUES (2, 'unseen')");
    let checkpoint = db.scan();
    db.sql("VACUUM");
    assert_gap(&db, checkpoint, "rows came or went unseen");
    assert_goes_on(&db, "DELETE FROM t WHERE id = 2", &["1|2|unseen"]);
}

#[test]
fn vacuum_keeps_the_rows_of_a_table_with_no_key_apart() {
    let db = captured("CREATE TABLE t (v); INSERT INTO t VALUES ('a'), ('b'), ('c')");
    let changes = changes_of(
        &db,
        "UPDATE t SET v = 'B' WHERE v = 'b'; DELETE FROM t WHERE v = 'a'; VACUUM; DELETE FROM t WHERE v = 'c'",
    );
    assert_eq!(changes, ["3|b", "4|B", "1|a", "1|c"]);
}

#[test]
fn null_in_a_primary_key_is_a_gap() {
    let db = captured("CREATE TABLE t (id text PRIMARY KEY)");
    let checkpoint = db.scan();
    db.sql("INSERT INTO t VALUES (NULL), (NULL)");
    assert_gap(&db, checkpoint, "NULL in its key");
}

#[test]
fn virtual_tables_and_roles_are_refused() {
    let db = Database::sqlite();
    db.sql("CREATE VIRTUAL TABLE search USING fts5(v); CREATE TABLE t (v)");
    for table in ["search", "search_data"] {
        db.refuses(&format!("enable {table}"), &["virtual table", "fix:"]);
    }
    db.refuses("enable t --role readers", &["neither roles nor tablespaces"]);
    db.run("enable *");
    assert_eq!(texts(&db.view("change_tables"), "capture_instance"), ["main_t"]);
}

#[test]
fn writes_keep_their_time_however_late_they_are_captured() {
    let db = Database::sqlite();
    db.capture_plain_t();
    crate::support::redate(&db, rowtide::Lsn::ZERO, "2026-01-01T00:00");
    db.sql("INSERT INTO t VALUES (1, 'a'); UPDATE rowtide_log SET at = julianday('2026-01-02 10:00'); CREATE TABLE u (n)");
    db.run("enable u");
    assert_eq!(db.run("changes t --until 2026-01-03"), "2026-01-02 10:00:00  t 1: inserted (v a)");
    assert_eq!(db.changes(&["t", "--since", "15m"]), NOTHING);
}
