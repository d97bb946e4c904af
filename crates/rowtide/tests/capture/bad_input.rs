//! Each mistake gets its cause and its fix, and leaves nothing half made.

use rowtide_testkit::{Database, on_both_engines, rowtide, run};

use crate::support::Capture;

on_both_engines!(
    a_refused_enable_makes_nothing,
    commands_say_when_nothing_is_captured,
    our_own_tables_cannot_be_captured
);

fn a_refused_enable_makes_nothing(db: &Database) {
    db.sql(
        r#"CREATE TABLE t (id integer PRIMARY KEY, v text); CREATE TABLE u (id int); CREATE VIEW w AS SELECT * FROM t;
           CREATE TABLE z ("__$operation" int, n int)"#,
    );
    let before = db.schema();
    for (arguments, phrase) in [
        ("t missing", "there is no table missing"),
        ("t w", "is a view"),
        ("t z", "a name that change tables use"),
        ("a.b.c", "too many parts"),
        ("\"t", "not closed"),
        ("t --columns id,nope", "choose from id, v"),
        ("t --columns v", "leaves out part of the key"),
        ("t --columns id,,v", "empty part"),
        ("t u --instance both", "for a single table"),
        ("* --columns id", "for a single table"),
        ("t u --exclude u", "--exclude is for patterns"),
        (&format!("t --instance {}", "x".repeat(101)), "too long"),
    ] {
        db.refuses(&format!("enable {arguments}"), &[phrase, "fix:"]);
    }
    assert_eq!(db.schema(), before);
    db.run("enable t --instance taken");
    db.refuses("enable u --instance TAKEN", &["cannot have the instance name", "--instance"]);
    db.run("enable z --columns n");
}

fn commands_say_when_nothing_is_captured(db: &Database) {
    db.sql("CREATE TABLE t (id int); CREATE TABLE u (id int)");
    for command in [
        "changes",
        "changes t",
        "capture",
        "capture --once",
        "cleanup",
        "job show",
        "lsn max",
        "lsn min t",
        "inspect gaps",
        "disable t",
    ] {
        db.refuses(command, &["no table of this database is captured", "rowtide enable"]);
    }
    db.refuses("adopt", &["not installed"]);
    db.run("enable t");
    db.refuses("changes u", &["u is not captured", "rowtide enable"]);
    db.refuses("changes nope", &["there is no table nope"]);
    db.refuses("changes t --from 0x12", &["20 hex digits"]);
    assert!(db.run("adopt").contains("nothing to adopt"));
}

fn our_own_tables_cannot_be_captured(db: &Database) {
    db.capture_plain_t();
    for table in [db.change_table().as_str(), db.engine().pick("rowtide.instances", "ROWTIDE_LOG")] {
        db.refuses(&format!("enable {table}"), &["belongs to rowtide"]);
    }
    db.run("enable *.*");
    db.scan();
    assert_eq!(db.view("change_tables").len(), 1);
}

#[test]
fn a_wrong_database_is_named_without_its_password() {
    let folder = tempfile::TempDir::new().unwrap();
    std::fs::write(
        folder.path().join("notes.txt"),
        "This is no database, though it is long enough for a header.",
    )
    .unwrap();
    for (location, phrase) in [
        ("missing.db", "cannot open missing.db"),
        ("notes.txt", "not a database"),
        (".", "folder"),
        ("mysql://me:hunter2@127.0.0.1/shop", "scheme"),
        ("postgres:/me:hunter2@127.0.0.1/shop", "neither a URL nor an existing file"),
        ("host=127.0.0.1 password=hunter2", "neither a URL nor an existing file"),
    ] {
        let outcome = run(rowtide().args(["enable", "t", "--db", location]).current_dir(&folder), "");
        outcome.fails_with(&[phrase, "fix:"]);
        assert!(!outcome.stderr.contains("hunter2"), "{outcome:?}");
    }
    run(rowtide().arg("changes"), "").fails_with(&["no database was given", "ROWTIDE_DB"]);
    assert_eq!(folder.path().read_dir().unwrap().count(), 1);
}
