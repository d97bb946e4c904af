//! Restored copies, and leaving no trace.

use rowtide::queue::State;
use rowtide_testkit::{Database, Postgres, on_both_engines, run};

use crate::support::*;

on_both_engines!(uninstalling_removes_the_queue);

fn uninstalling_removes_the_queue(db: &Database) {
    db.link().add(&["--program", "any"]);
    db.rowtide(&["uninstall"]).ok();
    let left = db.engine().pick(
        "SELECT count(*) FROM pg_namespace WHERE nspname LIKE 'rowtide%'",
        "SELECT count(*) FROM sqlite_schema WHERE name LIKE 'rowtide%'",
    );
    assert_eq!(db.sql(left), "0");
}

#[test]
fn a_restored_copy_never_runs_a_task_on_the_originals_server() {
    let production = Database::postgres();
    production.sql(EFFECTS);
    let copied = production.link().add(&["--procedure", "note", "--args", "[1]"]);
    let staging = production.sibling("staging");
    staging.sql(&run(Postgres::program("pg_dump").arg(production.url()), "").ok());
    staging.spawn_worker(&[]).wait().fails_with(&["rowtide adopt"]);
    staging.rowtide(&["adopt"]).ok();
    staging.spawn_worker(&[]).wait().fails_with(&["copy", "rowtide server add here"]);
    staging.link().add(&["--procedure", "note", "--args", "[2]"]);
    staging.drain(&[]);
    assert_eq!(staging.task(copied).state, State::Cancelled);
    assert_eq!([production, staging].map(|db| db.sql("SELECT n FROM effects")), ["", "2"]);
}
