//! The views that describe instances, transactions, jobs and scans.

use rowtide_testkit::Database;

use crate::support::*;

#[test]
fn the_metadata_views_describe_an_instance() {
    let db = Database::postgres();
    db.sql("CREATE TABLE t (gone int, a int, hidden text, b varchar(9), PRIMARY KEY (b, a)); ALTER TABLE t DROP gone");
    db.enable(&["t", "--instance", "Orders", "--columns", "b,a", "--role", "gate"]);
    db.sql("ALTER TABLE t ALTER a TYPE bigint");
    db.capture();
    for (query, expected) in [
        (
            "object_id::regclass, source_object_id::regclass, capture_instance, start_lsn = sys.fn_cdc_get_min_lsn('orders'),
             end_lsn, supports_net_changes, role_name, index_name, create_date < now() FROM cdc.change_tables",
            "cdc.orders_ct|t|Orders|t||t|gate|t_pkey|t",
        ),
        (
            "column_name, column_id, column_type, column_ordinal, is_computed FROM cdc.captured_columns ORDER BY 4",
            "a|2|bigint|1|f b|4|character varying(9)|2|f",
        ),
        ("column_name, index_ordinal, column_id FROM cdc.index_columns ORDER BY 2", "b|1|4 a|2|2"),
        (
            "object_id::regclass, required_column_update, ddl_command, ddl_time = sys.fn_cdc_map_lsn_to_time(ddl_lsn)
             FROM cdc.ddl_history",
            "cdc.orders_ct|t|ALTER TABLE t ALTER a TYPE bigint|t",
        ),
        (
            "job_type, maxtrans > 0, retention, threshold FROM cdc.cdc_jobs ORDER BY 1",
            "capture|t|0|0 cleanup|f|4320|5000",
        ),
    ] {
        assert_eq!(db.line(&format!("SELECT {query}")), expected);
    }
}

#[test]
fn each_transaction_with_changes_has_one_mapping_row() {
    let db = captured(&format!("{T} CREATE TABLE other (id int)"));
    db.sql("INSERT INTO t VALUES (1), (2); INSERT INTO other VALUES (1); UPDATE t SET v = v; DELETE FROM t WHERE id = 1");
    db.capture();
    let mapped = r"SELECT count(__$start_lsn) FROM cdc.lsn_time_mapping LEFT JOIN cdc.public_t_CT ON __$start_lsn = start_lsn
                   WHERE tran_id <> '\x00' GROUP BY start_lsn ORDER BY start_lsn";
    assert_eq!(db.line(mapped), "2 1");
}

#[test]
fn scans_and_their_errors_are_on_view() {
    let db = captured(T);
    db.sql("INSERT INTO t VALUES (1), (2); DELETE FROM t WHERE id = 1");
    db.capture();
    let aggregate = "SELECT scan_phase, tran_count, command_count, error_count FROM sys.dm_cdc_log_scan_sessions WHERE session_id = 0";
    assert_eq!(db.line(aggregate), "Aggregate|2|3|0");
    db.sql("ALTER TABLE cdc.public_t_CT ADD CONSTRAINT in_the_way CHECK (id < 3); INSERT INTO t VALUES (3)");
    db.rowtide(&["capture", "--once"]).fails_with(&["public_t", "in_the_way"]);
    assert_eq!(db.line(aggregate), "Aggregate|2|3|1");
    assert_eq!(db.line("SELECT error_message LIKE '%in_the_way%' FROM sys.dm_cdc_errors"), "t");
    db.sql("ALTER TABLE cdc.public_t_CT DROP CONSTRAINT in_the_way");
    assert_eq!(db.stored("id"), "2|1 2|2 1|1 2|3");
}
