//! What is particular to SQLite, where triggers write the log.

mod copies;
mod ddl;
mod library;
mod locking;
mod other_triggers;
mod replace;
mod values;
mod writers;

use std::process::Command;

use rowtide::Lsn;
use rowtide_testkit::{Database, Outcome, run};

use crate::support::{Capture, NOTHING};

/// A file with these definitions, in which `t` is captured and nothing waits in the log.
#[track_caller]
fn captured(definitions: &str) -> Database {
    let db = Database::sqlite();
    db.sql(definitions);
    db.run("enable t");
    db.scan();
    db
}

/// Runs statements, and returns the changes of `t` that they made. They must leave no gap.
#[track_caller]
fn changes_of(db: &Database, statements: &str) -> Vec<String> {
    let from = db.scan().increment();
    db.sql(statements);
    let changes = db.between(from, db.scan());
    assert_eq!(db.gaps(), NOTHING);
    changes
}

/// Asserts that a consumer at `checkpoint` learns of a gap with this cause.
#[track_caller]
fn assert_gap(db: &Database, checkpoint: Lsn, cause: &str) {
    db.refuses(&format!("changes t --from {}", checkpoint.increment()), &["crosses a gap", cause, "reload"]);
}

/// Asserts that `t` is captured from here on: the statement gives exactly these changes.
#[track_caller]
fn assert_goes_on(db: &Database, statement: &str, expected: &[&str]) {
    let from = db.scan().increment();
    let to = db.commit(statement);
    assert_eq!(db.between(from, to), expected);
}

/// Runs a script, one statement or more a line, and returns its errors. Lines after an error still run.
type Writer = fn(&Database, &str) -> String;

/// The system's SQLite, and the recent one that rowtide is built with.
const WRITERS: [Writer; 2] = [
    |db, script| db.try_sql(&format!(".bail off\n.dbconfig dqs_dml off\n{script}")).stderr,
    |db, script| {
        let mut connection = db.connect();
        let errors = script.lines().filter_map(|line| connection.batch(&line.to_owned()).err());
        errors.map(|error| format!("{error}\n")).collect()
    },
];

/// Runs a Python script in which `db` is a connection that commits each statement.
fn python(db: &Database, script: &str) -> Outcome {
    let connect = "import sqlite3, sys\ndb = sqlite3.connect(sys.argv[1], isolation_level=None)\n";
    run(Command::new("python3").args(["-", db.url()]), &format!("{connect}{script}"))
}
