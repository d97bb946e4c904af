//! Copied, dumped and restored files.

use std::fs;

use rowtide::Lsn;
use rowtide_testkit::{Database, wait_until};

use super::{assert_gap, assert_goes_on, captured};
use crate::support::{Capture, NOTHING};

/// A file with one captured change, and its LSN.
fn original() -> (Database, Lsn) {
    let db = captured("CREATE TABLE t (id integer PRIMARY KEY, v text)");
    let lsn = db.commit("INSERT INTO t VALUES (1, 'a')");
    (db, lsn)
}

fn beside(db: &Database, name: &str) -> Database {
    db.at(db.folder().join(name).to_str().unwrap())
}

#[track_caller]
fn assert_passive_until_adopted(copy: &Database, checkpoint: Lsn) {
    copy.sql("INSERT INTO t VALUES (8, 'on the copy')");
    for command in ["capture --once", "capture", "enable t"] {
        copy.refuses(command, &["copy", "rowtide adopt"]);
    }
    assert_eq!(copy.status()["state"], "passive");
    let read = copy.rowtide(&["changes", "t"]);
    assert!(read.ok().lines().count() == 1 && read.stderr.contains("rowtide adopt"), "{read:?}");
    assert!(copy.run("adopt").starts_with("Adopted"));
    assert_gap(copy, checkpoint, "restored");
    assert_goes_on(copy, "REPLACE INTO t VALUES (8, 'adopted')", &["1|8|on the copy", "2|8|adopted"]);
    assert!(copy.scan().epoch() > checkpoint.epoch());
    assert_eq!(copy.between(checkpoint, checkpoint), ["2|1|a"]);
    assert!(copy.view("ddl_history").is_empty());
}

#[test]
fn every_kind_of_copy_is_passive_until_it_is_adopted() {
    let (db, checkpoint) = original();
    db.sql("INSERT INTO t VALUES (2, 'unread')");
    let copies = ["cp.db", "backup.db", "vacuum.db", "dump.db"].map(|name| beside(&db, name));
    fs::copy(db.url(), copies[0].url()).unwrap();
    db.sql(&format!(".backup {}\nVACUUM INTO '{}'", copies[1].url(), copies[2].url()));
    copies[3].sql(&db.sql(".dump"));
    copies.iter().for_each(|copy| assert_passive_until_adopted(copy, checkpoint));
    assert_eq!(db.changes(&["t"]), ["2|1|a", "2|2|unread"]);
}

#[test]
fn a_backup_restored_over_its_original_is_passive_too() {
    let restores: [fn(&Database, &str); 2] = [
        |db, backup| drop(db.sql(&format!(".restore {backup}"))),
        |db, backup| _ = fs::copy(backup, db.url()).unwrap(),
    ];
    for restore in restores {
        let (db, _) = original();
        let (backup, checkpoint) = (beside(&db, "backup.db"), db.view("lsn_time_mapping").pop().unwrap());
        db.sql(&format!(".backup {}", backup.url()));
        db.commit("INSERT INTO t VALUES (2, 'undone')");
        restore(&db, backup.url());
        assert_passive_until_adopted(&db, checkpoint["start_lsn"].as_str().unwrap().parse().unwrap());
    }
}

#[test]
fn a_running_job_stops_when_its_file_is_restored() {
    let (db, _) = original();
    let (job, backup) = (db.spawn(&["capture"]), beside(&db, "backup.db"));
    wait_until("the job runs", || job.stderr().contains("capturing"));
    db.sql(&format!(".backup {}", backup.url()));
    db.sql("INSERT INTO t VALUES (2, 'undone')");
    wait_until("the change is captured", || db.stored_rows() == 2);
    db.sql(&format!(".restore {}\nINSERT INTO t VALUES (3, 'later')", backup.url()));
    job.wait().fails_with(&["rowtide adopt"]);
    assert_eq!(db.stored_rows(), 1);
}

#[test]
fn a_renamed_or_linked_file_is_still_the_original() {
    let (db, _) = original();
    let (moved, link) = (beside(&db, "moved.db"), beside(&db, "link.db"));
    fs::rename(db.url(), moved.url()).unwrap();
    std::os::unix::fs::symlink(moved.url(), link.url()).unwrap();
    assert_goes_on(&link, "DELETE FROM t", &["1|1|a"]);
    assert_eq!(moved.gaps(), NOTHING);
}

#[test]
fn a_copy_can_be_rid_of_rowtide_without_being_adopted() {
    let (db, _) = original();
    let copy = beside(&db, "copy.db");
    fs::copy(db.url(), copy.url()).unwrap();
    copy.run("uninstall");
    assert_eq!(copy.schema(), "CREATE TABLE t (id integer PRIMARY KEY, v text);");
}
