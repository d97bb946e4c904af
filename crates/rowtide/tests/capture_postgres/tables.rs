//! Which tables are captured: names, instances, patterns, and tables that move or go.

use rowtide_testkit::Database;

use crate::support::*;

#[test]
fn a_renamed_or_moved_table_keeps_its_instance() {
    in_every_setup(T, |db| {
        db.sql(
            "INSERT INTO t VALUES (1); ALTER TABLE t RENAME TO u; CREATE SCHEMA s; ALTER TABLE u SET SCHEMA s;
             ALTER SCHEMA s RENAME TO archive; INSERT INTO archive.u VALUES (2)",
        );
        assert_eq!(db.changes(&["archive.u"]), ["2|1|", "2|2|"]);
        assert_eq!(db.gaps(), "");
    });
}

#[test]
fn a_swapped_table_is_a_gap_even_with_no_further_traffic() {
    let replacement =
        "CREATE TABLE t_new (id bigint PRIMARY KEY, extra int, v text); INSERT INTO t_new VALUES (5);";
    for removal in ["DROP TABLE t", "ALTER TABLE t RENAME TO t_old"] {
        in_every_setup(T, |db| {
            db.sql(&format!(
                "INSERT INTO t VALUES (1); {replacement} BEGIN; {removal}; ALTER TABLE t_new RENAME TO t; COMMIT"
            ));
            db.assert_gap_then_recovery("");
            assert_eq!(db.stored("id, extra"), "2|1| 2|99|");
        });
    }
}

#[test]
fn a_dropped_table_is_an_open_gap_until_its_name_returns() {
    in_every_setup(T, |db| {
        db.sql("INSERT INTO t VALUES (1); DROP TABLE t");
        assert_eq!(db.stored("id"), "2|1");
        assert!(db.rowtide(&["status"]).ok().contains("public.t is not captured at present"));
        db.sql(T);
        db.assert_gap_then_recovery("dropped");
    });
}

#[test]
fn a_time_out_of_the_publication_is_a_gap() {
    in_every_setup(T, |db| {
        db.sql(
            "BEGIN; ALTER PUBLICATION rowtide DROP TABLE t; INSERT INTO t VALUES (1);
             ALTER PUBLICATION rowtide ADD TABLE t; COMMIT",
        );
        db.assert_gap_then_recovery("publication");
    });
}

#[test]
fn rows_that_change_without_their_before_image_are_a_gap() {
    let db = Database::postgres().limited_sibling("shop");
    db.sql(&format!("{T} INSERT INTO t VALUES (1, 'a')"));
    db.enable(&["t"]);
    db.sql("ALTER TABLE t REPLICA IDENTITY DEFAULT; UPDATE t SET v = 'b'");
    db.assert_gap_then_recovery("REPLICA IDENTITY FULL");
    db.sql("DELETE FROM t WHERE id = 1");
    assert_eq!(db.stored("id, v"), "2|99| 1|1|b");
}

#[test]
fn several_instances_of_a_table_each_have_their_own_columns_and_key() {
    let db = captured("CREATE TABLE t (id int PRIMARY KEY, code text NOT NULL UNIQUE, v text)");
    db.sql("INSERT INTO t VALUES (1, 'a', 'x')");
    db.enable(&["t", "--instance", "by_code", "--index", "t_code_key"]);
    db.enable(&["t", "--instance", "narrow", "--columns", "v,id"]);
    db.sql("UPDATE t SET code = 'b'");
    assert_eq!(db.stored("code"), "2|a 3|a 4|b");
    assert_eq!(db.stored_in("by_code", "code"), "1|a 2|b");
    db.rowtide(&["disable", "by_code"]).ok();
    db.sql("UPDATE t SET v = 'y'");
    assert_eq!(db.stored_in("narrow", "v, __$update_mask"), r"3|x|\x02 4|y|\x02");
}

#[test]
fn a_change_table_and_its_index_go_into_the_tablespace() {
    let db = Database::postgres();
    db.sql(&format!("{T} SET allow_in_place_tablespaces = on; CREATE TABLESPACE cold LOCATION ''"));
    db.enable(&["t", "--tablespace", "cold"]);
    let placed = "SELECT relname FROM pg_class JOIN pg_tablespace s ON s.oid = reltablespace
                  WHERE spcname = 'cold' AND relnamespace = 'cdc'::regnamespace ORDER BY 1";
    assert_eq!(db.line(placed), "public_t_ct public_t_ct_pkey");
    assert_eq!(db.line("SELECT filegroup_name FROM cdc.change_tables"), "cold");
}

#[test]
fn odd_names_work_throughout() {
    let db = Database::postgres();
    let table = r#""Sa les"."it's ""é"" $$ \ %s""#;
    db.sql(&format!(
        r#"CREATE SCHEMA "Sa les";
           CREATE TABLE {table} ("select" int PRIMARY KEY, "A b" text, "a b" text, from_lsn text, "$1 ""q"" \" text, steps int)"#
    ));
    db.enable(&[table]);
    db.sql(&format!(
        r#"INSERT INTO {table} VALUES (1, 'a', 'b', 'c', 'd', 5); ALTER TABLE {table} ADD "__$seqval" int DEFAULT 6;
           TRUNCATE {table}; INSERT INTO {table} VALUES (2, 'a', 'b', 'c', 'd', 5)"#
    ));
    db.capture();
    for (kind, rows) in [("all", "1|a|b|c 1|a|b|c 2|a|b|c"), ("net", "2|a|b|c")] {
        let query = format!(
            r#"SELECT format('SELECT "select", "A b", "a b", from_lsn FROM cdc.%I(%L, %L, ''all'')',
                             'fn_cdc_get_{kind}_changes_' || lower(capture_instance), start_lsn, {MAX})
               FROM cdc.change_tables \gexec"#
        );
        assert_eq!(db.line(&query), rows);
    }
    assert_eq!(db.rowtide(&["changes", table, "--format", "jsonl"]).json_lines().len(), 3);
    db.rowtide(&["uninstall"]).ok();
}

#[test]
fn a_pattern_takes_in_later_tables_with_the_rows_that_they_have() {
    in_every_setup(&format!("{T} CREATE SCHEMA sales"), |db| {
        db.enable(&["sales.*", "--exclude", "sales.scratch*"]);
        db.sql(
            "BEGIN; CREATE TABLE sales.orders (id int PRIMARY KEY); INSERT INTO sales.orders VALUES (1);
             CREATE TABLE sales.scratch_1 (id int); CREATE VIEW sales.seen AS SELECT 1;
             CREATE UNLOGGED TABLE sales.cache (id int); COMMIT",
        );
        db.capture();
        db.sql("INSERT INTO sales.orders VALUES (2)");
        assert_eq!(db.stored_in("sales_orders", "id"), "2|1 2|2");
        assert_eq!(
            db.line("SELECT capture_instance FROM cdc.change_tables ORDER BY 1"),
            "public_t sales_orders"
        );
        db.await_answer(
            "SELECT bool_or(error_message LIKE 'sales.cache%unlogged%') FROM sys.dm_cdc_errors",
            "t",
        );
        db.rowtide(&["disable", "sales.orders"]).ok();
        db.capture();
        assert_eq!(db.line("SELECT capture_instance FROM cdc.change_tables"), "public_t");
    });
}

#[test]
fn a_later_table_whose_rows_cannot_all_be_logged_starts_with_a_gap() {
    let db = Database::postgres().limited_sibling("shop");
    db.enable(&["public.*"]);
    db.sql(&format!(
        "{T} INSERT INTO t VALUES (1); CREATE POLICY most ON t USING (id > 1);
         ALTER TABLE t ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY"
    ));
    db.assert_gap_then_recovery("could not be read");
}

#[test]
fn a_table_that_inherits_is_captured_by_itself() {
    let db = Database::postgres();
    db.sql(&format!("{T} CREATE TABLE child () INHERITS (t)"));
    assert!(db.enable(&["t"]).contains("inherit"));
    db.sql("INSERT INTO child VALUES (1); UPDATE t SET v = 'a'");
    db.enable(&["child"]);
    db.sql("INSERT INTO t VALUES (2); ALTER TABLE t ADD n int DEFAULT 3; TRUNCATE t");
    assert_eq!(db.stored("id, n"), "2|2| 1|2|3");
    assert_eq!(db.stored_in("public_child", "id, n"), "1|1|3");
}
