//! The application's own triggers and cascades, which can fire before or after ours.

use super::{assert_gap, assert_goes_on, captured, changes_of};
use crate::support::Capture;

const TABLE: &str =
    "CREATE TABLE t (id integer PRIMARY KEY, v text, edits int); INSERT INTO t VALUES (1, 'a', 0);";
const COUNT_EDIT: &str = "UPDATE OF v ON t BEGIN UPDATE t SET edits = edits + 1 WHERE id = NEW.id; END;";

#[test]
fn an_older_after_trigger_is_captured_in_order() {
    let db = captured(&format!("{TABLE} CREATE TRIGGER edit AFTER {COUNT_EDIT}"));
    assert_eq!(changes_of(&db, "UPDATE t SET v = 'b'"), ["3|1|a|0", "4|1|b|0", "3|1|b|0", "4|1|b|1"]);
}

#[test]
fn a_newer_after_trigger_is_one_gap_and_then_an_older_one() {
    for (body, expected) in [
        ("UPDATE t SET edits = 1 WHERE id = NEW.id", &["2|3|c|0", "3|3|c|0", "4|3|c|1"][..]),
        ("DELETE FROM t WHERE id = NEW.id", &["2|3|c|0", "1|3|c|0"]),
        ("SELECT RAISE(IGNORE)", &["2|3|c|0"]),
    ] {
        let db = captured(TABLE);
        let checkpoint = db.scan();
        db.sql(&format!(
            "CREATE TRIGGER late AFTER INSERT ON t BEGIN {body}; END; INSERT INTO t VALUES (2, 'b', 0)"
        ));
        assert_gap(&db, checkpoint, "the new trigger late");
        assert_goes_on(&db, "INSERT INTO t VALUES (3, 'c', 0)", expected);
        assert_eq!(db.gaps().len(), 1);
    }
}

#[test]
fn a_temp_trigger_that_writes_the_same_row_is_a_gap() {
    let db = captured(TABLE);
    let checkpoint = db.scan();
    db.sql(&format!("CREATE TEMP TRIGGER edit AFTER {COUNT_EDIT} UPDATE t SET v = 'b'"));
    assert_gap(&db, checkpoint, "a TEMP trigger");
    assert_goes_on(&db, "DELETE FROM t", &["1|1|b|1"]);
}

#[test]
fn a_before_trigger_on_the_same_row_leaves_true_images_whenever_it_was_made() {
    let trigger = format!("CREATE TRIGGER edit BEFORE {COUNT_EDIT}");
    for (earlier, later) in [(&*trigger, ""), ("", &trigger)] {
        let db = captured(&format!("{TABLE} {earlier}"));
        let changes = changes_of(&db, &format!("{later} UPDATE t SET v = 'b'"));
        assert_eq!(changes, ["3|1|a|0", "4|1|a|1", "3|1|a|1", "4|1|b|1"]);
    }
}

#[test]
fn a_row_that_its_own_replace_sets_to_null_keeps_true_images() {
    let db = captured(
        "CREATE TABLE t (id integer PRIMARY KEY, v UNIQUE, parent REFERENCES t ON DELETE SET NULL);
         INSERT INTO t VALUES (1, 'a', NULL), (2, 'b', 1)",
    );
    let changes = changes_of(
        &db,
        "PRAGMA foreign_keys = ON; UPDATE OR REPLACE t SET v = 'a', parent = NULL WHERE id = 2",
    );
    assert_eq!(changes, ["1|1|a|", "3|2|b|1", "4|2|b|", "3|2|b|", "4|2|a|"]);
}

#[test]
fn a_cascade_to_other_rows_is_captured_and_one_to_the_row_itself_is_a_gap() {
    let db = captured(
        "CREATE TABLE t (id integer PRIMARY KEY, parent REFERENCES t ON UPDATE CASCADE ON DELETE CASCADE);
         INSERT INTO t VALUES (1, NULL), (2, 1), (3, 3)",
    );
    assert_eq!(changes_of(&db, "PRAGMA foreign_keys = ON; DELETE FROM t WHERE id = 1"), ["1|2|1", "1|1|"]);
    let checkpoint = db.scan();
    db.sql("PRAGMA foreign_keys = ON; UPDATE t SET id = 4");
    assert_gap(&db, checkpoint, "a cascade to the same row");
}
