//! Each mistake gets one message with its cause and fix, shows no password, and makes nothing.

use rowtide_testkit::{Database, Postgres};

use crate::support::*;

const PASSWORD: &str = "hunter2";

#[track_caller]
fn assert_refused(db: &Database, command: &str, phrases: &[&str]) {
    let outcome = db.rowtide(&command.split(' ').collect::<Vec<_>>());
    outcome.fails_with(phrases);
    let lines: Vec<_> = outcome.stderr.lines().collect();
    assert!(matches!(lines[..], [_, fix] if fix.starts_with("fix: ")), "{command}: {}", outcome.stderr);
    assert!(!outcome.stderr.contains(PASSWORD) && outcome.stdout.is_empty(), "{outcome:?}");
}

#[test]
fn a_wrong_url_is_explained() {
    let db = Database::postgres();
    let server = format!("127.0.0.1:{}", db.server().port());
    let url = |rest: &str| db.at(format!("postgres://postgres:{PASSWORD}@{rest}"));
    assert_refused(&url(&format!("{server}/nowhere")), "enable t", &["nowhere", "database name"]);
    assert_refused(&url(&format!("{server}/postgres?sslmode=require")), "status", &["TLS"]);
    assert_refused(&url(&format!("{server}/postgres?sslmod=require")), "status", &["parameter", "sslmode"]);
    assert_refused(&url("127.0.0.1:port/postgres"), "status", &["port"]);
    assert_refused(&db.as_role(&format!("nobody:{PASSWORD}")), "status", &["nobody"]);
    assert_refused(
        &db.at(format!("postgress://postgres:{PASSWORD}@{server}/postgres")),
        "status",
        &["postgres://"],
    );
    db.server().stop();
    assert_refused(&url(&format!("{server}/postgres")), "capture", &["cannot connect", "running"]);
}

#[test]
fn a_wrong_table_or_option_makes_nothing() {
    let db = Database::postgres().as_role(&format!("postgres:{PASSWORD}"));
    db.sql(&format!(
        r#"{T} CREATE TABLE "Orders" (id int); CREATE VIEW seen AS TABLE t; CREATE UNLOGGED TABLE cache (id int);
           CREATE UNIQUE INDEX nullable ON t (v); CREATE TABLE clash ("__$operation" int); CREATE TABLE bare ();
           CREATE TABLE p (id int) PARTITION BY LIST (id); CREATE TABLE p1 PARTITION OF p DEFAULT;
           CREATE SCHEMA a; CREATE SCHEMA a_b; CREATE TABLE a.b_c (id int); CREATE TABLE a_b.c (id int);
           CREATE TABLE a_name_that_is_far_too_long_for_an_instance (id int)"#
    ));
    let before = db.footprint();
    for (command, cause) in [
        ("enable t missing", "no table missing"),
        ("enable orders", r#""Orders""#),
        ("enable seen", "view"),
        ("enable t cache", "unlogged"),
        ("enable p1", "partition"),
        ("enable pg_catalog.pg_class", "database itself"),
        ("enable clash", "__$operation"),
        ("enable bare", "0 columns"),
        ("enable t --columns id,nope", "no column nope"),
        ("enable t --columns v", "key"),
        ("enable t --index nope", "no unique index"),
        ("enable t --index nullable", "does not identify"),
        ("enable t --tablespace nope", "no tablespace"),
        ("enable t --tablespace pg_global", "pg_global"),
        ("enable t --role pg_gate", "pg_gate"),
        ("enable t p --instance both", "single table"),
        ("enable a.b_c a_b.c", "a_b_c"),
        ("enable a_name_that_is_far_too_long_for_an_instance", "too long"),
        ("disable t", "captured"),
        ("changes t", "captured"),
        ("capture --once", "captured"),
        ("adopt", "not installed"),
    ] {
        assert_refused(&db, command, &[cause]);
    }
    db.enable(&["t", "--role", "gate", "--dry-run"]);
    assert_eq!(db.footprint(), before);
}

#[test]
fn each_missing_right_is_named_with_its_fix() {
    let db = Database::postgres();
    db.sql(&format!("{T} CREATE ROLE app LOGIN"));
    let app = db.as_role(&format!("app:{PASSWORD}"));
    for (command, phrase, fix) in [
        ("enable t", "REPLICATION", "ALTER ROLE app REPLICATION"),
        ("enable t", "only the owner", "ALTER TABLE t OWNER TO app"),
        ("enable t", "GRANT CREATE ON DATABASE", "GRANT CREATE ON DATABASE postgres TO app"),
        ("enable t --role gate", "cannot create the role gate", "CREATE ROLE gate"),
    ] {
        let before = db.footprint();
        assert_refused(&app, command, &[phrase]);
        assert_eq!(db.footprint(), before);
        db.sql(fix);
    }
    app.enable(&["t", "--role", "gate"]);
    db.sql("ALTER ROLE app NOREPLICATION");
    assert_refused(&app, "capture --once", &["REPLICATION"]);
}

#[test]
fn a_server_that_is_not_set_up_for_capture_says_how_to() {
    for (setting, phrase) in [
        ("wal_level = replica", "wal_level = logical"),
        ("max_replication_slots = 0", "raise max_replication_slots"),
        ("max_wal_senders = 0", "raise max_wal_senders"),
    ] {
        let db = Database::on(Postgres::start(&[setting]));
        db.sql(T);
        let before = db.footprint();
        assert_refused(&db, "enable t", &[phrase]);
        assert_eq!(db.footprint(), before);
    }
}

#[test]
fn a_name_that_rowtide_needs_and_someone_has_is_left_alone() {
    let db = Database::postgres();
    db.sql(T);
    for object in ["SCHEMA cdc", "SCHEMA sys", "SCHEMA rowtide", "PUBLICATION rowtide"] {
        db.sql(&format!("CREATE {object}"));
        let before = db.footprint();
        assert_refused(&db, "enable t", &["taken"]);
        assert_eq!(db.footprint(), before);
        db.sql(&format!("DROP {object}"));
    }
}

#[test]
fn a_table_in_use_names_its_user_and_undoes_the_tables_before_it() {
    let db = captured(&format!("{T} CREATE TABLE a (id int); CREATE TABLE b (id int)"));
    let (before, mut reader) = (db.footprint(), db.client());
    let session = reader.sql("BEGIN; TABLE b; SELECT pg_backend_pid()");
    assert_refused(&db, "enable a b", &[&format!("session {session}")]);
    assert_eq!(db.footprint(), before);
}

#[test]
fn a_range_out_of_bounds_names_the_bound() {
    let db = captured(T);
    assert_refused(&db, "changes t --from 0x00000000000000000001", &["below the minimum"]);
    assert_refused(&db, "changes t --to 0xFFFF0000000000000000", &["above the maximum"]);
    assert_refused(&db, "changes t --key abc", &["abc"]);
}

#[test]
fn a_newer_format_is_refused_by_every_command() {
    let db = captured(T);
    db.sql("UPDATE rowtide.formats SET version = version + 1 WHERE part = 'capture'");
    let before = db.footprint();
    for command in
        ["enable t", "disable t", "capture", "changes", "status", "cleanup", "job show", "uninstall"]
    {
        assert_refused(&db, command, &["newer rowtide", "upgrade"]);
    }
    assert_eq!(db.footprint(), before);
}

/// A change row is longer than its source's, and must also fit in a page.
#[test]
fn a_row_that_outgrows_a_page_as_a_change_is_explained() {
    let columns: String = (1..=1010).map(|number| format!(", c{number} bigint DEFAULT 0")).collect();
    let db = captured(&format!("CREATE TABLE t (id int PRIMARY KEY{columns})"));
    db.sql("INSERT INTO t (id) VALUES (1)");
    db.rowtide(&["capture", "--once"]).fails_with(&["row is too big", "--columns"]);
    db.rowtide(&["disable", "t"]).ok();
    db.enable(&["t", "--columns", "id,c1"]);
    db.sql("INSERT INTO t (id) VALUES (2)");
    assert_eq!(db.changes(&["t"]).len(), 1);
}
