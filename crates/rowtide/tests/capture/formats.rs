//! Format versions of what is stored.

use rowtide::{Connection, Error, Result};
use rowtide_db::state::{Format, installed_parts};
use rowtide_testkit::{Database, on_both_engines};

use crate::support::Capture;

on_both_engines!(a_newer_format_is_refused_and_left_alone, migrations_run_once_and_all_or_not_at_all);

fn a_newer_format_is_refused_and_left_alone(db: &Database) {
    db.capture_plain_t();
    db.own_sql("UPDATE rowtide.formats SET version = version + 100 WHERE part = 'capture'");
    db.sql("INSERT INTO t VALUES (1, 'a')");
    for command in [
        "enable t",
        "disable t",
        "disable --all",
        "capture",
        "changes",
        "status",
        "cleanup",
        "job stop",
        "lsn max",
        "uninstall",
    ] {
        db.refuses(command, &["a newer rowtide", "upgrade rowtide"]);
    }
    db.own_sql("UPDATE rowtide.formats SET version = version - 100 WHERE part = 'capture'");
    assert_eq!(db.changes(&["t"]), ["2|1|a"]);
}

fn migrations_run_once_and_all_or_not_at_all(db: &Database) {
    fn create(db: &mut Connection) -> Result<()> {
        db.batch("CREATE TABLE rowtide.steps (n int); INSERT INTO rowtide.steps VALUES (1)")
    }
    fn add(db: &mut Connection) -> Result<()> {
        db.batch("INSERT INTO rowtide.steps SELECT max(n) + 1 FROM rowtide.steps")
    }
    fn fail(_: &mut Connection) -> Result<()> {
        Err(Error::failed("out of luck"))
    }
    let format = |migrations| Format { part: "example", migrations };
    let (connection, steps) = (&mut db.connect(), || db.own_sql("SELECT count(*) FROM rowtide.steps"));
    assert!(!format(&[create]).open(connection).unwrap());
    format(&[create]).install(connection).unwrap();

    let error = format(&[create, add, fail]).open(connection).unwrap_err();
    assert_eq!((error.cause(), steps()), ("cannot upgrade the stored example: out of luck", "1".into()));
    for _ in 0..2 {
        assert!(format(&[create, add, add]).open(connection).unwrap());
        assert_eq!(steps(), "3");
    }
    assert!(format(&[create]).open(connection).unwrap_err().cause().contains("format 3"));
    db.refuses("uninstall", &["a newer rowtide has installed example"]);
    format(&[create, add, add]).uninstall(connection, |db| db.batch("DROP TABLE rowtide.steps")).unwrap();
    assert!(installed_parts(connection).unwrap().is_empty());
}
