//! Users' views and sessions that hold on to change tables and query functions.

use crate::support::*;

#[test]
fn views_keep_working_and_never_stop_capture() {
    in_every_setup("CREATE TABLE t (id int PRIMARY KEY, v text, n int)", |db| {
        db.sql(&format!(
            "CREATE VIEW every AS SELECT * FROM {}; CREATE VIEW net AS SELECT * FROM {};
             CREATE VIEW direct AS SELECT * FROM cdc.public_t_CT;
             INSERT INTO t VALUES (1, 'a', 5); ALTER TABLE t ADD c int; INSERT INTO t VALUES (2, 'b', 6, 0);
             ALTER TABLE t RENAME v TO w; ALTER TABLE t ALTER n TYPE bigint; ALTER TABLE t ALTER n TYPE numeric; INSERT INTO t VALUES (3, 'c', 7, 0)",
            whole_range("all", "all"),
            whole_range("net", "all"),
        ));
        assert_eq!(db.stored("id, w, n"), "2|1|a|5 2|2|b|6 2|3|c|7");
        for view in ["every", "net", "direct"] {
            assert_eq!(
                db.line(&format!("SELECT id, v, n FROM {view} ORDER BY id")),
                "1|a|5 2|b|6 3|c|7",
                "{view}"
            );
        }
        db.sql("INSERT INTO t VALUES (4, 'd', 1.5, 0)");
        assert_eq!(db.stored("n"), "2|5 2|6 2|7 2|1.5");
        db.try_sql("SELECT n FROM every").fails_with(&["1.5"]);
        assert_eq!(db.line("SELECT v, n FROM direct WHERE id = 4"), "d|");
        db.rowtide(&["disable", "t"]).fails_with(&["depend", "fix: drop"]);
        db.sql("DROP VIEW every, net, direct");
        db.rowtide(&["uninstall"]).ok();
    });
}

#[test]
fn a_reader_that_holds_up_a_change_table_is_named_and_capture_goes_on_after_it() {
    let db = captured(T);
    let mut reader = db.client();
    let session = reader.sql("BEGIN; SELECT FROM cdc.public_t_CT; SELECT pg_backend_pid()");
    db.sql("ALTER TABLE t ADD n int; INSERT INTO t VALUES (1, 'a', 2)");
    for command in [&["capture", "--once"][..], &["disable", "t"]] {
        db.rowtide(command).fails_with(&[&format!("session {session}"), "fix:"]);
    }
    reader.sql("COMMIT");
    assert_eq!(db.stored("id, n"), "2|1|2");
}

#[test]
fn a_snapshot_from_before_a_rewrite_gets_an_error_and_no_empty_answer() {
    let db = captured(T);
    db.sql("INSERT INTO t VALUES (1)");
    db.capture();
    let mut reader = db.client();
    reader
        .sql("\\set VERBOSITY terse\n\\set ON_ERROR_STOP 0\nBEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1");
    db.sql("ALTER TABLE t ALTER id TYPE bigint");
    db.capture();
    let read = format!("SELECT count(*) FROM {};\n\\echo :SQLSTATE\nROLLBACK", whole_range("all", "all"));
    assert_eq!(reader.sql(&read), "40001");
}
