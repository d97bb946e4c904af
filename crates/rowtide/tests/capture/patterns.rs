//! Patterns, which also take in later tables.

use rowtide_testkit::{Database, on_both_engines, wait_until};

use crate::support::{Capture, texts};

on_both_engines!(
    a_later_table_is_taken_in_with_its_rows,
    a_running_job_takes_tables_in,
    a_disabled_table_stays_out_of_its_pattern,
    a_table_that_cannot_be_taken_in_is_reported_and_stops_nothing,
);

fn captured(db: &Database) -> Vec<String> {
    db.scan();
    let names = texts(&db.view("change_tables"), "capture_instance");
    names.iter().map(|name| name.split_once('_').unwrap().1.into()).collect()
}

fn a_later_table_is_taken_in_with_its_rows(db: &Database) {
    db.sql("CREATE TABLE s_a (id int); CREATE TABLE s_tmp1 (id int); CREATE TABLE other (id int); CREATE VIEW s_v AS SELECT 1 AS n");
    db.run("enable s_* --exclude s_tmp* --exclude s_log");
    assert_eq!(captured(db), ["s_a"]);
    db.sql("CREATE TABLE s_b (id integer PRIMARY KEY); INSERT INTO s_b VALUES (1); CREATE TABLE s_tmp2 (id int); CREATE TABLE s_log (id int)");
    assert_eq!(captured(db), ["s_a", "s_b"]);
    db.sql("INSERT INTO s_b VALUES (2)");
    assert_eq!(db.changes(&["s_b"]), ["2|1", "2|2"]);
    assert_eq!(db.status()["patterns"][0], "s_*");
}

fn a_running_job_takes_tables_in(db: &Database) {
    assert!(db.run("enable *").contains("No table matches yet"));
    let follower = db.spawn(&["changes", "--follow"]);
    db.sql("CREATE TABLE t (id integer PRIMARY KEY); INSERT INTO t VALUES (1)");
    wait_until("the first row is printed", || follower.stdout().contains("t 1: inserted"));
    db.sql("INSERT INTO t VALUES (2)");
    wait_until("the second row is printed", || follower.stdout().contains("t 2: inserted"));
    assert_eq!(follower.terminate().ok().lines().count(), 2);
}

fn a_disabled_table_stays_out_of_its_pattern(db: &Database) {
    db.sql("CREATE TABLE s_a (id int); CREATE TABLE s_b (id int); CREATE TABLE t (id int)");
    db.run("enable s_* t");
    db.run("disable s_a");
    db.sql("CREATE TABLE s_c (id int)");
    assert_eq!(captured(db), ["s_b", "s_c", "t"]);
    db.run("disable s_*");
    db.sql("CREATE TABLE s_d (id int)");
    assert_eq!(captured(db), ["t"]);
}

fn a_table_that_cannot_be_taken_in_is_reported_and_stops_nothing(db: &Database) {
    db.run("enable *");
    let long = "x".repeat(60);
    db.sql(&format!(
        r#"CREATE TABLE bad ("__$seqval" int); CREATE TABLE {long} (id int); INSERT INTO {long} VALUES (1)"#
    ));
    assert_eq!(db.changes(&[&long]), ["2|1"]);
    let problems = db.status()["problems"].to_string();
    assert!(problems.contains("bad matches * but is not captured"), "{problems}");
}
