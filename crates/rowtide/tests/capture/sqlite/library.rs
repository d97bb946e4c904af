//! What a writer that links rowtide can do better: mark its commits, and alter with no gap.

use rowtide::capture::ddl_history;
use rowtide::capture::sqlite::{alter_table, mark_commit};
use rowtide::{Lsn, Result, TableName};
use rowtide_testkit::Database;

use super::{assert_gap, captured};
use crate::support::{Capture, NOTHING, texts, write_transactions};

const TABLE: &str = "CREATE TABLE t (id integer PRIMARY KEY, v text)";

fn alter(db: &Database, ddl: &str) -> Result<()> {
    alter_table(&mut db.connect(), &TableName::new("main", "t"), ddl, |db| db.batch(&ddl.to_owned()))
}

#[test]
fn marked_commits_have_their_own_lsns_and_others_share_one() {
    let db = captured(TABLE);
    write_transactions(&db, 1..=2);
    db.connect().transaction(mark_commit).unwrap();
    db.sql("INSERT INTO t VALUES (3, 'a'); INSERT INTO t VALUES (4, 'a')");
    assert_eq!(db.run("capture --once"), "Captured 4 changes in 3 transactions.");
    let lsns = texts(&db.json("t"), "__$start_lsn");
    assert!(lsns[0] < lsns[1] && lsns[1] < lsns[2] && lsns[2] == lsns[3], "{lsns:?}");
}

#[test]
fn altering_through_the_library_leaves_no_gap() {
    let db = captured(TABLE);
    let steps = [
        ("ALTER TABLE t ADD w", "REPLACE INTO t VALUES (1, 'b', 'x')"),
        ("ALTER TABLE t RENAME v TO z", "UPDATE t SET z = 'c'"),
        ("ALTER TABLE t DROP z", "UPDATE t SET w = 'y'"),
        ("CREATE UNIQUE INDEX i ON t (w)", "REPLACE INTO t VALUES (2, 'y')"),
        (
            "CREATE TABLE u (id int PRIMARY KEY, w text) WITHOUT ROWID; INSERT INTO u SELECT * FROM t; DROP TABLE t; ALTER TABLE u RENAME TO t",
            "REPLACE INTO t VALUES (2, 'z')",
        ),
        ("ALTER TABLE t ADD n DEFAULT 5", "DELETE FROM t"),
    ];
    db.sql("INSERT INTO t VALUES (1, 'a')");
    for (ddl, write) in steps {
        alter(&db, ddl).unwrap();
        db.sql(write);
    }
    let expected = "2|1|a|| 1|1|a|| 2|1|b|x| 4|1|c|x| 4|1||y| 1|1||y| 2|2||y| 1|2||y| 2|2||z| 1|2||z|5";
    assert_eq!(db.changes(&["t"]).join(" "), expected);
    db.sql("VACUUM");
    db.scan();
    assert_eq!(db.gaps(), NOTHING);
    let history = ddl_history(&mut db.connect(), Lsn::ZERO, Lsn::MAX).unwrap();
    assert!(history.iter().map(|event| &event.command).eq(steps.map(|(ddl, _)| ddl)));
    assert!(history.iter().map(|event| event.changes_values).eq([false, false, false, false, true, true]));
}

#[test]
fn ddl_that_fails_or_cannot_be_watched_is_undone() {
    let db = captured(TABLE);
    let before = db.schema();
    assert!(alter(&db, "ALTER TABLE t ADD w; ALTER TABLE t DROP nope").is_err());
    assert!(
        alter(&db, "CREATE UNIQUE INDEX odd ON t (id % 10)")
            .unwrap_err()
            .cause()
            .contains("the unique index odd")
    );
    assert_eq!(db.schema(), before);
}

#[test]
fn the_library_does_not_cover_up_another_programs_ddl() {
    let db = captured(TABLE);
    let checkpoint = db.commit("INSERT INTO t VALUES (1, 'a')");
    db.sql(
        "CREATE UNIQUE INDEX i ON t (v); REPLACE INTO t VALUES (2, 'a'); DROP INDEX i; CREATE TABLE u (n)",
    );
    alter_table(&mut db.connect(), &TableName::new("main", "u"), "", |db| db.batch("ALTER TABLE u ADD m"))
        .unwrap();
    assert_gap(&db, checkpoint, "rows came or went unseen");

    let checkpoint = db.commit("INSERT INTO t VALUES (3, 'c')");
    db.sql("CREATE UNIQUE INDEX i ON t (v); REPLACE INTO t VALUES (4, 'c'); DROP INDEX i");
    alter(&db, "ALTER TABLE t ADD w").unwrap();
    assert_gap(&db, checkpoint, "rows came or went unseen");
}

#[test]
fn a_dropped_table_keeps_its_last_changes() {
    let db = captured(TABLE);
    let from = db.scan().increment();
    write_transactions(&db, 1..=1);
    alter(&db, "DROP TABLE t").unwrap();
    db.scan();
    let gap = db.view("gaps").remove(0);
    assert_eq!(db.between(from, gap["after_lsn"].as_str().unwrap().parse().unwrap()), ["2|1|a"]);
    assert_gap(&db, from, "the table was dropped");
}
