//! Nobody sees in change data what the source hides from them.

use rowtide_testkit::Database;

use crate::support::*;

/// A captured change and a DDL statement, and the role `ann`, who has no rights yet.
fn with_ann(options: &[&str]) -> (Database, Database) {
    let db = Database::postgres();
    db.sql(
        "CREATE TABLE t (id int PRIMARY KEY, v text, salary int); CREATE ROLE ann LOGIN;
         ALTER DEFAULT PRIVILEGES GRANT ALL ON TABLES TO ann; ALTER DEFAULT PRIVILEGES GRANT ALL ON FUNCTIONS TO ann;
         ALTER DEFAULT PRIVILEGES GRANT ALL ON SCHEMAS TO ann",
    );
    db.enable(&[&["t"], options].concat());
    db.sql("INSERT INTO t VALUES (1, 'a', 5); ALTER TABLE t SET (fillfactor = 90)");
    db.capture();
    (db.clone(), db.as_role("ann"))
}

const VISIBLE: &str = r"SELECT (SELECT count(*) FROM cdc.public_t_CT), EXISTS (SELECT FROM cdc.ddl_history),
    sys.fn_cdc_get_min_lsn('public_t') > '\x00000000000000000000'";

#[track_caller]
fn assert_reads(role: &Database) {
    assert_eq!(role.line(VISIBLE), "1|t|t");
    assert_eq!(role.line(&format!("SELECT id FROM {}", whole_range("net", "all"))), "1");
    assert_eq!(role.changes(&["t"]).len(), 1);
}

#[track_caller]
fn assert_denied(role: &Database) {
    assert_eq!(role.line(VISIBLE), "0|f|f");
    role.read_whole_range().fails_with(&["permission denied"]);
    role.rowtide(&["changes", "t"]).fails_with(&["permission denied", "fix:"]);
    assert!(role.changes(&[]).is_empty());
}

#[test]
fn grants_on_the_source_count_from_the_moment_that_they_change() {
    let (db, ann) = with_ann(&[]);
    assert_denied(&ann);
    db.sql("GRANT SELECT ON t TO ann");
    assert_reads(&ann);
    db.sql("REVOKE USAGE ON SCHEMA public FROM PUBLIC");
    assert_eq!(ann.line(VISIBLE), "0|f|f");
    db.sql("GRANT USAGE ON SCHEMA public TO PUBLIC; REVOKE SELECT ON t FROM ann");
    assert_denied(&ann);
}

#[test]
fn column_grants_must_cover_every_captured_column() {
    let (db, ann) = with_ann(&[]);
    db.sql("GRANT SELECT (id, v) ON t TO ann");
    assert_denied(&ann);
    db.sql("GRANT SELECT (salary) ON t TO ann");
    assert_reads(&ann);
    db.sql("ALTER TABLE t ADD secret text");
    db.capture();
    assert_denied(&ann);
    db.sql("ALTER TABLE t DROP secret");
    db.capture();
    assert_denied(&ann);
}

#[test]
fn a_column_list_opens_an_instance_to_those_who_may_read_its_columns() {
    let (db, ann) = with_ann(&["--columns", "id,v"]);
    db.sql("GRANT SELECT (id, v) ON t TO ann");
    assert_reads(&ann);
}

#[test]
fn a_gating_role_is_needed_besides_the_grant() {
    let (db, ann) = with_ann(&["--role", "gate"]);
    db.sql("GRANT SELECT ON t TO ann");
    assert_denied(&ann);
    db.sql("GRANT gate TO ann");
    assert_reads(&ann);
    db.sql("DROP ROLE gate");
    assert_denied(&ann);
}

#[test]
fn row_security_on_the_source_closes_its_changes() {
    let (db, ann) = with_ann(&[]);
    db.sql("GRANT SELECT ON t TO ann; ALTER TABLE t ENABLE ROW LEVEL SECURITY; CREATE POLICY few ON t USING (id > 1)");
    assert_denied(&ann);
    db.sql("ALTER ROLE ann BYPASSRLS");
    assert_reads(&ann);
}

#[test]
fn reading_all_data_passes_no_gate_and_shows_no_secret() {
    let (db, ann) = with_ann(&["--role", "gate"]);
    db.sql("GRANT pg_read_all_data TO ann; ANALYZE");
    assert_denied(&ann);
    assert_eq!(ann.line("SELECT count(*) FROM rowtide.signal_prefix"), "0");
    assert_eq!(
        ann.line("SELECT count(*) FROM pg_stats WHERE tablename IN ('public_t_ct', 'signal_prefix')"),
        "0"
    );
    db.sql("GRANT gate TO ann");
    assert_reads(&ann);
}

#[test]
fn a_role_that_bypasses_row_security_is_held_to_its_grants_all_the_same() {
    let (db, ann) = with_ann(&[]);
    db.sql("CREATE ROLE staff; GRANT SELECT ON t TO staff; CREATE ROLE bob LOGIN IN ROLE staff");
    db.sql("ALTER ROLE ann BYPASSRLS");
    ann.read_whole_range().fails_with(&["permission denied"]);
    assert_eq!(ann.line("SELECT count(*) FROM cdc.ddl_history"), "0");
    ann.try_sql("TABLE rowtide.ddl").fails_with(&["permission denied"]);
    db.capture();
    ann.try_sql("TABLE cdc.public_t_CT").fails_with(&["permission denied"]);
    assert_reads(&db.as_role("bob"));

    db.sql("DROP ROLE bob; GRANT staff TO ann");
    assert_reads(&ann);
    db.enable(&["t", "--instance", "gated", "--role", "gate"]);
    ann.try_sql("TABLE cdc.gated_CT").fails_with(&["permission denied"]);
    db.sql("GRANT gate TO ann");
    ann.sql("TABLE cdc.gated_CT");

    db.capture();
    db.sql("REVOKE SELECT ON t FROM staff; DROP ROLE staff, gate");
}

#[test]
fn a_reader_can_change_nothing_whatever_the_default_privileges() {
    let (db, ann) = with_ann(&[]);
    db.sql("GRANT ALL ON t TO ann");
    for statement in [
        "DELETE FROM cdc.public_t_CT",
        "TRUNCATE rowtide.transactions",
        "UPDATE rowtide.instances SET role_name = NULL",
        "UPDATE cdc.cdc_jobs SET retention = 1",
        "SELECT * FROM cdc.cdc_jobs",
        "SELECT * FROM sys.dm_cdc_errors",
        "SELECT * FROM sys.dm_cdc_log_scan_sessions",
        "SELECT * FROM rowtide.signal_prefix",
        "SELECT rowtide.signal('{}')",
        "SELECT rowtide.alter_quietly('SELECT')",
        "CREATE TABLE cdc.mine ()",
    ] {
        ann.try_sql(statement).fails_with(&["permission denied"]);
    }
    for command in
        ["capture --once", "capture", "cleanup", "job stop capture", "disable t", "enable t", "uninstall"]
    {
        ann.rowtide(&command.split(' ').collect::<Vec<_>>()).fails_with(&["the role postgres", "fix:"]);
    }
    assert_eq!(db.stored("id"), "2|1");
}

#[test]
fn a_monitor_sees_status_and_jobs_and_no_changes() {
    let (db, ann) = with_ann(&[]);
    ann.rowtide(&["status"]).fails_with(&["pg_monitor"]);
    db.sql("GRANT pg_monitor TO ann");
    assert_eq!(ann.line("SELECT count(*) FROM cdc.cdc_jobs"), "2");
    assert!(ann.rowtide(&["status"]).ok().contains("public_t"));
    assert_denied(&ann);
}

#[test]
fn logical_messages_from_others_are_ignored() {
    let (db, ann) = with_ann(&[]);
    ann.sql(
        r#"SELECT pg_logical_emit_message(is_transactional, prefix, content)
           FROM unnest(ARRAY[true, false]) is_transactional, unnest(ARRAY['', 'rowtide', 'rowtide_']) prefix,
                unnest(ARRAY['junk', '(2,b,6)', format('{"kind":"truncated","table":%s,"cause":"x"}', 't'::regclass::oid)]) content"#,
    );
    assert_eq!((db.stored("id"), db.gaps()), ("2|1".into(), "".into()));
}

#[test]
fn a_strangers_table_does_not_inherit_the_history_of_a_dropped_name() {
    let (db, ann) = with_ann(&[]);
    db.sql("GRANT CREATE ON SCHEMA public TO ann; DROP TABLE t");
    ann.sql(&format!("{T} INSERT INTO t VALUES (2)"));
    assert_eq!(db.stored("id"), "2|1");
    assert_eq!(ann.line(VISIBLE), "0|f|f");
    db.rowtide(&["enable", "t"]).fails_with(&["another owner", "disable"]);
    db.rowtide(&["disable", "t"]).ok();
    db.enable(&["t"]);
    ann.sql("INSERT INTO t VALUES (3)");
    db.capture();
    assert_eq!(ann.changes(&["t"]), ["2|3|"]);
}

#[test]
fn what_a_superuser_adds_belongs_to_the_role_that_installed() {
    let server = Database::postgres();
    let db = server.limited_sibling("shop");
    db.sql(&format!("{T} CREATE TABLE u (id int)"));
    db.enable(&["t"]);
    db.as_role("postgres").enable(&["u"]);
    db.sql("ALTER TABLE u ADD n int; INSERT INTO u VALUES (1, 2); TRUNCATE u");
    assert_eq!(db.stored_in("public_u", "n"), "2|2 1|2");
    db.rowtide(&["uninstall"]).ok();
}
