//! A history in a SQL Server target.

use rowtide_testkit::{Database, SqlServer};

use super::target::sync;

const CHANGES: &str = "SELECT __$operation, id, v FROM t ORDER BY __$start_lsn, __$seqval, __$operation, id";
const PRESENT: &str = "SELECT id, v FROM t_versions WHERE __$valid_to IS NULL ORDER BY id";

#[test]
fn a_history_has_each_change_once_and_a_view_of_versions() {
    let (source, server) = (Database::sqlite(), SqlServer::start());
    let (url, rows) = (server.url(), |query| server.sql(query).replace('\n', " "));
    let history = || sync(&source, &url, &["t", "--mode=history"]).ok();
    source.sql("CREATE TABLE t (id text PRIMARY KEY, v text); INSERT INTO t VALUES ('a', '1'), ('a ', '2'), ('b', '3')");
    source.rowtide(&["enable", "t"]).ok();
    source.sql("UPDATE t SET v = '4' WHERE id = 'a'; DELETE FROM t WHERE id = 'b'");
    history();
    source.sql("INSERT INTO t VALUES ('A', '5')");
    history();
    let changes = "SELECT __$operation, v FROM t ORDER BY __$start_lsn, __$seqval, __$operation, v";
    assert_eq!(rows(changes), "2|1 2|2 2|3 3|1 4|4 1|3 2|5");
    let versions = "SELECT v, IIF(__$valid_to IS NULL, 'now', 'over') FROM t_versions ORDER BY v";
    assert_eq!(rows(versions), "1|over 2|now 3|over 4|now 5|now");

    source.rowtide(&["verify", "--to", &url]).ok();
    server.sql("UPDATE t SET v = 'wrong' WHERE v = '4'");
    assert!(source.rowtide(&["verify", "--to", &url]).stdout.contains("id = a: differs in v"));
}

#[test]
fn a_history_outlasts_a_gap_and_a_dropped_column() {
    let (source, server) = (Database::postgres(), SqlServer::start());
    let (url, rows) = (server.url(), |query| server.sql(query).replace('\n', " "));
    let history = || sync(&source, &url, &["t", "--mode=history"]).ok();
    source.sql("CREATE TABLE t (id int PRIMARY KEY, v text); INSERT INTO t VALUES (1, 'a'), (2, 'b')");
    history();
    source.rowtide(&["disable", "t"]).ok();
    source.sql("DELETE FROM t WHERE id = 1");
    history();
    assert_eq!((rows(CHANGES), rows(PRESENT)), ("2|1|a 2|2|b 0|| 2|2|b".into(), "2|b".into()));

    source.sql("ALTER TABLE t DROP v; ALTER TABLE t ADD v int; INSERT INTO t VALUES (3, 7)");
    history();
    assert_eq!(rows(PRESENT), "2| 3|7");
    assert_eq!(rows("SELECT MIN(replaced_3_v) FROM t"), "a");
}

#[test]
fn a_history_names_the_row_that_it_cannot_hold() {
    let (source, server) = (Database::postgres(), SqlServer::start());
    source.sql(
        "CREATE TABLE t (id int PRIMARY KEY, v numeric); CREATE TABLE late (id int PRIMARY KEY DEFERRABLE)",
    );
    sync(&source, &server.url(), &["t", "--mode=history"]).ok();
    server.sql("ALTER TABLE t ADD CHECK (v < 5)");
    source.sql("INSERT INTO t VALUES (1, 1), (2, 7), (3, 3)");
    sync(&source, &server.url(), &["t"]).fails_with(&["key id = 2", "CHECK"]);
    sync(&source, &server.url(), &["late"]).fails_with(&["public.late is deferrable"]);
}
