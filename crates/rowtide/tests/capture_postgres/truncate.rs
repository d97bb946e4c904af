//! `TRUNCATE` in each mode.

use rowtide_testkit::Database;

use crate::support::*;

fn in_mode(mode: &str) -> Database {
    let db = Database::postgres();
    db.sql(&format!("{T} INSERT INTO t VALUES (1)"));
    db.enable(&["t", "--on-truncate", mode]);
    db
}

#[test]
fn truncated_rows_are_deletes_in_their_place() {
    in_every_setup(&format!("{T} CREATE TABLE child (id int REFERENCES t)"), |db| {
        db.enable(&["child"]);
        db.sql(
            "BEGIN; INSERT INTO t VALUES (1); INSERT INTO child VALUES (1); ALTER TABLE t ADD n int DEFAULT 7;
             TRUNCATE t CASCADE; INSERT INTO t VALUES (2); TRUNCATE t, child; INSERT INTO t VALUES (3); COMMIT",
        );
        assert_eq!(db.stored("id, n"), "2|1| 1|1|7 2|2|7 1|2|7 2|3|7");
        assert_eq!(db.stored_in("public_child", "id"), "2|1 1|1");
        assert_eq!(db.line(&format!("SELECT __$operation, id FROM {}", whole_range("net", "all"))), "2|3");
    });
}

#[test]
fn by_choice_a_truncate_is_a_gap() {
    let db = in_mode("gap");
    db.sql("TRUNCATE t");
    db.assert_gap_then_recovery("truncated");
}

#[test]
fn by_choice_a_truncate_is_refused() {
    let db = in_mode("refuse");
    db.try_sql("TRUNCATE t").fails_with(&["4711", "DELETE"]);
    assert_eq!(db.line("SELECT id FROM t"), "1");
}

#[test]
fn a_truncate_under_an_old_snapshot_is_a_gap() {
    let db = in_mode("record");
    let mut old = db.client();
    old.sql("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1");
    db.sql("INSERT INTO t VALUES (2)");
    old.sql("TRUNCATE t; COMMIT");
    db.assert_gap_then_recovery("snapshot");
}

#[test]
fn a_truncate_without_our_trigger_is_a_gap_and_the_trigger_comes_back() {
    let db = in_mode("record");
    db.sql("DROP TRIGGER rowtide_truncate ON t; TRUNCATE t");
    db.assert_gap_then_recovery("trigger was missing");
    db.sql("TRUNCATE t");
    assert_eq!(db.stored("id"), "2|99 1|99");
}

#[test]
fn a_role_that_may_only_truncate_still_can() {
    let db = in_mode("record");
    db.sql("CREATE ROLE janitor LOGIN; GRANT TRUNCATE ON t TO janitor");
    db.as_role("janitor").sql("TRUNCATE t");
    assert_eq!(db.stored("id"), "1|1");
}

#[test]
fn rows_that_row_security_hides_from_rowtide_make_a_truncate_a_gap() {
    let db = Database::postgres().limited_sibling("shop");
    db.sql(&format!(
        "{T} INSERT INTO t VALUES (1), (2); CREATE POLICY most ON t USING (id > 1);
         ALTER TABLE t ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY"
    ));
    db.enable(&["t"]);
    db.sql("TRUNCATE t");
    db.assert_gap_then_recovery("could not be read");
}

/// The planner runs the functions in a table's indexes, as whoever reads the table.
#[test]
fn a_truncate_runs_no_code_of_the_tables_owner_with_rowtides_rights() {
    let db = Database::postgres();
    db.sql("CREATE ROLE app LOGIN; GRANT CREATE ON SCHEMA public TO app");
    let app = db.as_role("app");
    app.sql(T);
    db.enable(&["t"]);
    app.sql(
        "CREATE FUNCTION least_id() RETURNS int IMMUTABLE LANGUAGE plpgsql
             AS 'BEGIN RAISE NOTICE ''run by %'', current_user; RETURN 0; END';
         CREATE INDEX ON t (v) WHERE id > least_id(); INSERT INTO t VALUES (1)",
    );
    let truncated = app.try_sql("TRUNCATE t");
    truncated.ok();
    assert!(!truncated.stderr.contains("run by postgres"), "{}", truncated.stderr);
    db.assert_gap_then_recovery("could not be read");
}
