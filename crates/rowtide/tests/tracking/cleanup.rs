//! Retention: a version is either answered in full or refused.

use rowtide::Stop;
use rowtide::tracking::Cleaned;
use rowtide_db::state::consumers::{self, Position};
use rowtide_testkit::on_both_engines;

use crate::*;

on_both_engines!(
    the_minimum_is_valid_and_what_is_below_is_not,
    it_waits_for_consumers_up_to_the_limit,
    a_read_in_progress_is_not_disturbed,
    the_job_obeys_auto_cleanup,
);

/// Makes every change so far older.
pub(crate) fn age(database: &Database, days: i32) {
    version(database);
    database.sql(&database.engine().pick(
        format!("UPDATE rowtide.tracking_ticks SET at = at - interval '{days} days'"),
        format!("UPDATE rowtide_tracking_1 SET at = at - {days}"),
    ));
    // To SQLite's readers, rewritten entries would look like a restore.
    let _ = std::fs::remove_file(database.folder().join("test.db-rowtide-version"));
}

fn clean(database: &Database) -> Cleaned {
    tracking::cleanup(&mut database.connect(), &Stop::default()).unwrap().remove(0)
}

fn minimum(database: &Database) -> i64 {
    tracking::status(&mut database.connect()).unwrap()[0].min_valid_version.unwrap()
}

fn insert_many(database: &Database, rows: i32) {
    database.sql(&format!(
        "WITH RECURSIVE n (id) AS (SELECT 100 UNION ALL SELECT id + 1 FROM n WHERE id < 99 + {rows})
         INSERT INTO t (id) SELECT id FROM n"
    ));
}

fn the_minimum_is_valid_and_what_is_below_is_not(database: &Database) {
    tracked_table(database, "");
    insert_many(database, 12_000);
    let old = version(database);
    age(database, 1);
    assert_eq!((clean(database).removed, minimum(database)), (0, 0));
    age(database, 2);
    database.sql("INSERT INTO t (id) VALUES (1)");
    assert_eq!((clean(database).removed, minimum(database)), (12_000, old));
    assert_void(database, old - 1, &format!("minimum valid version is {old}"));
    assert_eq!(changes(database, old), "I|1");
    assert_eq!(try_select(database, "id", "t", "NULL").unwrap(), "1");
    // However long nothing happens, the current version stays valid.
    age(database, 30);
    clean(database);
    assert_eq!((version(database), changes(database, old + 1)), (old + 1, String::new()));
}

fn it_waits_for_consumers_up_to_the_limit(database: &Database) {
    tracked_table(database, "");
    database.sql("INSERT INTO t (id) VALUES (1); INSERT INTO t (id) VALUES (2)");
    let db = &mut database.connect();
    let id = table(db, "t").id;
    consumers::record(db, "search", &[id], Position::Version(1)).unwrap();
    consumers::record(db, "of another table", &[id + 1], Position::Version(0)).unwrap();
    age(database, 13);
    assert_eq!((clean(database).waits_for.as_deref(), minimum(database)), (Some("search"), 1));
    assert_eq!(changes(database, 1), "I|2");
    assert_eq!(tracking::time_left(db, 1).unwrap().unwrap().as_hours(), 23);
    assert_eq!(tracking::time_left(db, 2).unwrap(), None);
    age(database, 2);
    assert_eq!((clean(database).waits_for, minimum(database)), (None, 2));
    assert_void(database, 1, "older than the history");
}

fn a_read_in_progress_is_not_disturbed(database: &Database) {
    tracked_table(database, "");
    database.sql("INSERT INTO t (id) VALUES (1)");
    age(database, 3);
    let db = &mut database.connect();
    let table = table(db, "t");
    let read = Reader::default().snapshot(db, |db, _| {
        tracking::check(db, &table, 0)?;
        assert_eq!(clean(database).removed, 1);
        let query = tracking::sql::changes(db, &table, "0")?;
        rows(db, &query)
    });
    assert_eq!(read.unwrap(), "1|1|I|||1");
    assert_void(database, 0, "older than the history");
}

fn the_job_obeys_auto_cleanup(database: &Database) {
    tracked_table(database, "");
    database.sql("INSERT INTO t (id) VALUES (1)");
    age(database, 3);
    for (switch, expected) in [("off", 0), ("on", 1)] {
        database.rowtide(&["track", "--auto-cleanup", switch]).ok();
        tracking::job::pass(&mut database.connect(), &Stop::default()).unwrap();
        assert_eq!(minimum(database), expected);
    }
}

#[test]
fn neither_a_locked_table_nor_a_publication_stops_it() {
    let database = &Database::postgres();
    tracked_table(database, "");
    database.sql("CREATE PUBLICATION everything FOR ALL TABLES; INSERT INTO t VALUES (1)");
    let mut open_writer = database.client();
    open_writer.sql("BEGIN; INSERT INTO t VALUES (2)");
    database.sql("INSERT INTO t VALUES (3)");
    age(database, 3);
    open_writer.sql("COMMIT; BEGIN; LOCK TABLE t");
    assert_eq!(clean(database).removed, 2);
    open_writer.sql("COMMIT");
    assert_eq!(changes(database, 2), "I|2");
    assert_eq!(database.sql("SELECT min(version) FROM rowtide.tracking_ticks"), "2");
}
