//! A second copy of the service stands by. How soon it takes over is a benchmark.

use rowtide_testkit::{Database, on_both_engines};

use crate::*;

on_both_engines!(a_second_copy_takes_over_from_one_that_is_killed_or_frozen);

fn a_second_copy_takes_over_from_one_that_is_killed_or_frozen(db: &Database) {
    let copy = db.sibling("copy");
    shop(db);
    write_config(db, &format!("[sync.copy]\ntables = ['orders']\nto = '{}'", copy.url()));
    let deliver = |id: usize| {
        db.sql(&format!("INSERT INTO orders VALUES ({id}, 'new')"));
        wait_until("the row arrives", || rows(&copy) == rows(db));
    };
    let standby = || {
        let standby = Served::start(db);
        wait_until("it stands by", || standby.process.stderr().contains("standing by"));
        standby
    };
    let first = Served::start(db);
    deliver(1);
    let second = standby();
    drop(first);
    deliver(2);

    let third = standby();
    freeze_between_transactions(db, &second, &copy);
    deliver(3);
    third.await_health(200, "ok");
    second.process.signal("CONT");
    deliver(4);
    third.process.terminate().ok();
    deliver(5);
    assert_eq!(db.changes(&["orders"]), (1..=5).map(|id| format!("2|{id}|new")).collect::<Vec<_>>());
}

/// Nothing can take SQLite's write lock from a process that is frozen with it.
fn freeze_between_transactions(db: &Database, served: &Served, copy: &Database) {
    let mut clients = [db, copy].map(Database::client);
    clients.iter_mut().for_each(|client| drop(client.sql(db.engine().pick("BEGIN", "BEGIN IMMEDIATE"))));
    served.process.signal("STOP");
}
