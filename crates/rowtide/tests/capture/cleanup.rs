//! The cleanup job.

use rowtide::capture::read::{self, AllFilter, Window};
use rowtide::{ErrorKind, Lsn};
use rowtide_db::state::consumers::{self, Position};
use rowtide_testkit::{Database, on_both_engines, wait_until};

use crate::support::{Capture, numbers, redate, texts, words};

on_both_engines!(
    retention_counts_back_from_the_newest_transaction,
    transactions_of_one_time_go_together,
    a_low_water_mark_moves_one_instance,
    a_consumer_is_waited_for_up_to_the_limit,
    a_read_that_cleanup_overtakes_fails,
    the_job_runs_beside_capture_unless_it_is_stopped,
);

/// Five transactions of three rows, on the 1st, 11th, 21st, 29th and 31st of a month.
fn a_month_of_changes(db: &Database) -> [Lsn; 5] {
    db.capture_plain_t();
    let days = [1, 11, 21, 29, 31];
    let lsns = days.map(|day| {
        db.commit(&format!("INSERT INTO t SELECT {day} * 10 + n, '{day}' FROM {}", numbers(1, 3)))
    });
    redate(db, Lsn::ZERO, "2025-12-31T00:00");
    for (lsn, day) in lsns.iter().zip(days) {
        redate(db, *lsn, &format!("2026-01-{day:02}T00:00"));
    }
    lsns
}

/// The days whose changes are stored. Asking runs no job.
fn days_kept(db: &Database) -> String {
    db.sql(&format!("SELECT v FROM {} WHERE id % 10 = 1 ORDER BY id", db.change_table())).replace('\n', " ")
}

fn retention_counts_back_from_the_newest_transaction(db: &Database) {
    let lsns = a_month_of_changes(db);
    db.run("job set --threshold 2");
    assert_eq!(db.run("cleanup"), "Deleted 6 change rows.");
    assert_eq!((days_kept(db), db.run("lsn min t")), ("21 29 31".into(), lsns[2].to_string()));
    assert_eq!(texts(&db.view("lsn_time_mapping"), "start_lsn")[0], lsns[2].to_string());
    assert_eq!(db.run("cleanup"), "Deleted 0 change rows.");
    db.refuses(&format!("changes t --from {}", lsns[1]), &["below the minimum", "reload"]);
    db.refuses(&format!("changes --from {}", lsns[1]), &["below the minimum"]);
    db.refuses("changes t --since 2026-01-15", &["have been cleaned up"]);
    assert_eq!(db.changes(&words("t --since 2026-01-21")).len(), 9);
}

fn transactions_of_one_time_go_together(db: &Database) {
    let lsns = a_month_of_changes(db);
    redate(db, lsns[1], "2026-01-11T00:00");
    redate(db, lsns[4], "2026-01-31T00:00");
    db.run("cleanup");
    assert_eq!(days_kept(db), "11 21 29 31");
    assert_eq!(db.run(&format!("cleanup t --low-water-mark {}", lsns[3])), "Deleted 0 change rows.");
}

fn a_low_water_mark_moves_one_instance(db: &Database) {
    db.sql("CREATE TABLE u (id int)");
    db.run("enable u");
    db.commit("INSERT INTO u VALUES (1)");
    let lsns = a_month_of_changes(db);
    assert_eq!(db.run(&format!("cleanup t --low-water-mark {}", lsns[3])), "Deleted 9 change rows.");
    db.refuses(&format!("cleanup t --low-water-mark {}", lsns[0]), &["below the minimum", "fix:"]);
    db.refuses(&format!("cleanup t --low-water-mark {}", Lsn::MAX), &["no transaction has the LSN"]);
    assert_eq!(days_kept(db), "29 31");
    assert_eq!(db.changes(&["u"]), ["2|1"]);
}

fn a_consumer_is_waited_for_up_to_the_limit(db: &Database) {
    let lsns = a_month_of_changes(db);
    let mut connection = db.connect();
    let id = rowtide::capture::instances(&mut connection).unwrap()[0].id;
    let mut stands_at =
        |lsn| consumers::record(&mut connection, "mirror", &[id], Position::Lsn(lsn)).unwrap();
    db.run("job set --retention 1d --consumer-limit 60d");
    stands_at(lsns[0].increment());
    assert!(db.run("cleanup").ends_with("Kept older changes for mirror, which has not read them."));
    assert_eq!(days_kept(db), "11 21 29 31");
    db.run("job stop");
    db.refuses("changes t --since 2025-12-31", &["have been cleaned up"]);

    db.run("job set --consumer-limit 10d");
    db.run("cleanup");
    assert_eq!(days_kept(db), "21 29 31");
    // It must reload by now, so nothing is kept for it.
    assert_eq!(db.run("cleanup"), "Deleted 3 change rows.");
}

fn a_read_that_cleanup_overtakes_fails(db: &Database) {
    db.capture_plain_t();
    db.commit(&format!("INSERT INTO t SELECT n, 'a' FROM {}", numbers(1, 1000)));
    let last = db.commit("INSERT INTO t VALUES (0, 'a')");
    let (mut connection, mut seen) = (db.connect(), 0);
    let selected = read::select(&mut connection, &Window::default()).unwrap();
    let outcome = read::all_changes(&mut connection, &selected.selections, AllFilter::All, |_, _| {
        if seen == 0 {
            assert_eq!(db.run(&format!("cleanup t --low-water-mark {last}")), "Deleted 1000 change rows.");
        }
        seen += 1;
        Ok(())
    });
    assert_eq!(outcome.unwrap_err().kind(), ErrorKind::OutOfRange, "after {seen} changes");
}

fn the_job_runs_beside_capture_unless_it_is_stopped(db: &Database) {
    a_month_of_changes(db);
    db.run("job stop cleanup");
    let job = db.spawn(&["capture"]);
    db.sql("INSERT INTO t VALUES (1001, 'today')");
    wait_until("capture has run", || days_kept(db) == "1 11 21 29 31 today");
    db.run("job start cleanup");
    wait_until("cleanup has run", || days_kept(db) == "31 today");
    job.terminate().ok();
}
