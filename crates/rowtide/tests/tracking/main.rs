//! Change Tracking, written by each database's own client and read through SQL, the library and the binary.

mod cleanup;
mod command_line;
mod commit_order;
mod folding;
mod keys;
mod migrations;
mod partitions;
mod recovery;
mod replace;
mod rights;
mod stress;

use rowtide::tracking::{self, Reader, TrackedTable};
use rowtide::{Connection, ErrorKind, Result, Value};
use rowtide_db::catalog;
use rowtide_testkit::Database;

const TABLE: &str = "CREATE TABLE t (id int PRIMARY KEY, v text, n int)";

/// Creates `t` with these rows, and tracks it.
fn tracked_table(database: &Database, rows: &str) {
    database.sql(TABLE);
    if !rows.is_empty() {
        database.sql(&format!("INSERT INTO t (id, v) VALUES {rows}"));
    }
    database.rowtide(&["track", "t"]).ok();
}

fn table(db: &mut Connection, text: &str) -> TrackedTable {
    let name = catalog::find(db, text).unwrap().name;
    tracking::find(db, &name).unwrap().expect("the table is tracked")
}

/// The current version, as a consumer would take it.
fn version(database: &Database) -> i64 {
    Reader::default().snapshot(&mut database.connect(), |_, version| Ok(version)).unwrap()
}

/// Some columns of `CHANGETABLE(CHANGES …)`, as `a|b` rows with spaces between them.
fn try_select(database: &Database, columns: &str, text: &str, since: &str) -> Result<String> {
    let db = &mut database.connect();
    let table = table(db, text);
    Reader::default().snapshot(db, |db, _| {
        tracking::check(db, &table, since.parse().ok())?;
        let changes = tracking::sql::changes(db, &table, since)?;
        rows(db, &format!("SELECT {columns} FROM ({changes}) AS changes"))
    })
}

fn rows(db: &mut Connection, query: &str) -> Result<String> {
    let mut rows = Vec::new();
    db.stream(query, |row| {
        let shown = |value: &Value| if value.is_null() { String::new() } else { value.to_string() };
        rows.push(row.iter().map(shown).collect::<Vec<_>>().join("|"));
        Ok(std::ops::ControlFlow::Continue(()))
    })?;
    Ok(rows.join(" "))
}

/// The changes of `t`, such as `I|1 D|2`.
#[track_caller]
fn changes(database: &Database, since: i64) -> String {
    try_select(database, "sys_change_operation, id", "t", &since.to_string()).unwrap()
}

/// Asserts that `t` cannot be read from this version, and why.
#[track_caller]
fn assert_void(database: &Database, since: i64, phrase: &str) {
    let error = try_select(database, "id", "t", &since.to_string()).unwrap_err();
    assert!(matches!(error.kind(), ErrorKind::Gap | ErrorKind::OutOfRange | ErrorKind::Passive), "{error:?}");
    assert!(error.cause().contains(phrase) && error.to_string().contains("fix:"), "{error}");
}

fn refresh(database: &Database) {
    tracking::refresh(&mut database.connect()).unwrap();
}
