//! DDL on the columns and keys of a captured table.

use crate::support::*;

const HISTORY: &str = "SELECT ddl_command FROM cdc.ddl_history";

fn changes_values(db: &rowtide_testkit::Database) -> bool {
    db.capture();
    db.line("SELECT bool_or(changes_values) FROM rowtide.ddl") == "t"
}

#[test]
fn each_row_is_read_by_the_columns_of_its_moment() {
    in_every_setup(T, |db| {
        db.enable(&["t", "--instance", "fixed", "--columns", "id,v"]);
        db.sql(
            "BEGIN; INSERT INTO t VALUES (1, 'a'); ALTER TABLE t ADD c int; INSERT INTO t VALUES (2, 'b', 3);
             ALTER TABLE t DROP v; INSERT INTO t VALUES (3, 4); COMMIT",
        );
        assert_eq!(db.stored("id, v, c"), "2|1|a| 2|2|b|3 2|3||4");
        assert_eq!(db.stored_in("fixed", "id, v"), "2|1|a 2|2|b 2|3|");
        db.try_sql("SELECT c FROM cdc.fixed_CT").fails_with(&["does not exist"]);
        let history = db.line(HISTORY);
        assert!(history.contains("ADD") && history.contains("DROP"), "{history}");
        assert_eq!(db.gaps(), "");
    });
}

#[test]
fn a_renamed_column_keeps_its_history() {
    in_every_setup("CREATE TABLE t (id int PRIMARY KEY, a text, b int)", |db| {
        db.sql(
            "INSERT INTO t VALUES (1, 'x', 5); ALTER TABLE t RENAME id TO key;
             BEGIN; ALTER TABLE t RENAME a TO c; ALTER TABLE t RENAME b TO a; ALTER TABLE t RENAME c TO b; COMMIT;
             UPDATE t SET a = 6",
        );
        assert_eq!(db.stored("key, a, b"), "2|1|5|x 3|1|5|x 4|1|6|x");
        assert_eq!(db.line(&format!("SELECT key, a, b FROM {}", whole_range("net", "all"))), "1|6|x");
    });
}

#[test]
fn a_column_that_is_dropped_and_added_again_is_another_column() {
    in_every_setup(T, |db| {
        db.sql("INSERT INTO t VALUES (1, 'old'); ALTER TABLE t DROP v");
        db.capture();
        db.sql("ALTER TABLE t ADD v int; INSERT INTO t VALUES (2, 5)");
        assert_eq!(db.stored("id, v__2, v"), "2|1|old| 2|2||5");
        assert_eq!(db.gaps(), "");
    });
}

#[test]
fn a_column_that_is_replaced_unseen_is_a_gap() {
    let db = rowtide_testkit::Database::postgres().limited_sibling("shop");
    db.sql(T);
    db.enable(&["t"]);
    db.sql(
        "INSERT INTO t VALUES (1, 'old'); ALTER TABLE t DROP v, ADD v text; INSERT INTO t VALUES (2, 'new')",
    );
    db.assert_gap_then_recovery("replaced by another of that name");
}

#[test]
fn a_retyped_column_keeps_every_stored_value() {
    in_every_setup("CREATE TABLE t (id int PRIMARY KEY, n int, v text)", |db| {
        db.sql(
            "INSERT INTO t VALUES (1, 5, 'no number'); DELETE FROM t;
             ALTER TABLE t ALTER id TYPE bigint, ALTER n TYPE numeric(4, 1), ALTER v TYPE int USING 0;
             INSERT INTO t VALUES (5000000000, 1.5, 7)",
        );
        assert_eq!(db.stored("id, n, v"), "2|1|5|no number 1|1|5|no number 2|5000000000|1.5|7");
        let types = format!(
            "SELECT DISTINCT pg_typeof(id), pg_typeof(n), pg_typeof(v) FROM {}",
            whole_range("all", "all")
        );
        assert_eq!(db.line(&types), "bigint|numeric|text");
        assert_eq!(db.line("SELECT bool_or(required_column_update) FROM cdc.ddl_history"), "t");
    });
}

#[test]
fn ddl_that_gives_rows_new_values_is_marked() {
    let schema =
        "CREATE TYPE mood AS ENUM ('sad'); CREATE TABLE t (id int PRIMARY KEY, n int, m mood, v varchar(5));
                  INSERT INTO t VALUES (1, 1, 'sad')";
    in_every_setup(schema, |db| {
        db.sql(
            "ALTER TABLE t ADD plain int, ALTER v TYPE varchar(9); CREATE INDEX ON t (n); ALTER TYPE mood ADD VALUE 'glad';
             UPDATE t SET n = n",
        );
        assert!(!changes_values(db));
        db.sql("VACUUM FULL t; CLUSTER t USING t_pkey");
        assert!(!changes_values(db));
        for ddl in [
            "ALTER TABLE t ADD c int DEFAULT 5",
            "ALTER TABLE t ADD r float8 DEFAULT random()",
            "ALTER TABLE t ALTER n TYPE bigint USING n * 100",
            "ALTER TABLE t ALTER n TYPE bigint USING n + 1",
            "ALTER TYPE mood RENAME VALUE 'sad' TO 'blue'",
        ] {
            db.sql(&format!("DELETE FROM rowtide.ddl; {ddl}"));
            assert!(changes_values(db), "{ddl}");
        }
        assert_eq!((db.stored("id"), db.gaps()), ("".into(), "".into()));
    });
}

#[test]
fn a_type_can_be_dropped_with_its_rows_still_in_the_log() {
    in_every_setup(T, |db| {
        db.sql(
            "CREATE TYPE mood AS ENUM ('sad'); CREATE TYPE pair AS (a int, b int); CREATE DOMAIN small AS int;
             ALTER TABLE t ADD m mood, ADD p pair, ADD s small; INSERT INTO t VALUES (1, 'a', 'sad', (1, 2), 3);
             DROP TYPE mood, pair, small CASCADE; INSERT INTO t VALUES (2)",
        );
        assert_eq!(db.stored("id, m, p, s"), "2|1|sad|(1,2)|3 2|2|||");
    });
}

#[test]
fn a_column_whose_type_cannot_be_sent_in_binary_does_not_stop_capture() {
    in_every_setup(&format!("{T} CREATE TABLE u (id int, secret aclitem[])"), |db| {
        db.sql("ALTER TABLE t ADD rights aclitem[]; INSERT INTO t VALUES (1, 'a', '{=r/postgres}')");
        assert_eq!(db.stored("rights"), "2|{=r/postgres}");
        db.enable(&["u", "--columns", "id"]);
        db.rowtide(&["disable", "t"]).ok();
        db.sql("INSERT INTO u VALUES (1, '{=r/postgres}')");
        assert_eq!(db.stored_in("public_u", "id"), "2|1");
    });
}

#[test]
fn a_key_over_the_same_columns_is_no_gap_and_another_key_is_one() {
    in_every_setup("CREATE TABLE t (id int PRIMARY KEY, code serial)", |db| {
        db.sql("ALTER TABLE t DROP CONSTRAINT t_pkey, ADD CONSTRAINT again PRIMARY KEY (id); INSERT INTO t VALUES (1)");
        assert_eq!((db.stored("id"), db.gaps()), ("2|1".into(), "".into()));
        db.sql("ALTER TABLE t DROP CONSTRAINT again, ADD PRIMARY KEY (code)");
        db.assert_gap_then_recovery("its key became (code)");
        assert_eq!(db.line("SELECT column_name FROM cdc.index_columns"), "code");
    });
}

#[test]
fn a_table_that_loses_its_key_loses_its_net_changes() {
    in_every_setup(T, |db| {
        db.sql("ALTER TABLE t DROP CONSTRAINT t_pkey; INSERT INTO t VALUES (1), (1); UPDATE t SET v = 'a'");
        db.assert_gap_then_recovery("its key was dropped");
        assert_eq!(db.line("SELECT supports_net_changes FROM cdc.change_tables"), "f");
    });
}

#[test]
fn a_generated_column_that_becomes_plain_is_captured_from_then_on() {
    in_every_setup(
        "CREATE TABLE t (id int PRIMARY KEY, g int GENERATED ALWAYS AS (id * 2) STORED, v text)",
        |db| {
            db.sql("ALTER TABLE t ALTER g DROP EXPRESSION");
            db.capture();
            db.sql(
            "INSERT INTO t VALUES (1, 7, 'a'); ALTER TABLE t ADD h int GENERATED ALWAYS AS (g + 1) STORED, ADD n int;
             UPDATE t SET n = 3",
        );
            assert_eq!(db.stored("id, g, v, h, n"), "2|1|7|a|| 3|1|7|a|| 4|1|7|a||3");
        },
    );
}

#[test]
fn history_holds_the_statement_and_nothing_else_of_its_query() {
    let db = captured(&format!("{T} CREATE TABLE other (secret text)"));
    db.sql(r"INSERT INTO other VALUES ('a;b') \; /* migration 7 */ ALTER TABLE t ADD c text DEFAULT ';' \; SELECT 'hidden';");
    db.sql("ALTER TABLE t RENAME TO \"my t\"; ALTER TABLE \"my t\" ADD d int");
    db.capture();
    assert_eq!(
        db.sql(HISTORY),
        "ALTER TABLE t ADD c text DEFAULT ';'\nALTER TABLE t RENAME TO \"my t\"\nALTER TABLE \"my t\" ADD d int"
    );
}
