//! What a range of changes to one key comes to.

use rowtide::Engine;
use rowtide_testkit::on_both_engines;

use crate::*;

on_both_engines!(
    follows_sql_servers_truth_table,
    versions_count_from_zero,
    a_changed_key_is_a_delete_and_an_insert,
    masks_list_the_updated_columns,
    the_context_is_that_of_the_last_change,
    row_versions_are_those_of_present_rows,
    a_transaction_can_take_one_version,
);

fn follows_sql_servers_truth_table(database: &Database) {
    // Keys 1 to 3 are there beforehand, and so are 7 and 8.
    let histories = ["UU", "D", "UD", "I", "IU", "ID", "DIU", "DID", "IDIU"];
    tracked_table(database, "(1, ''), (2, ''), (3, ''), (7, ''), (8, '')");
    let script = (1..).zip(histories).flat_map(|(id, history)| {
        history.chars().map(move |step| match step {
            'I' => format!("INSERT INTO t (id) VALUES ({id});"),
            'U' => format!("UPDATE t SET v = v WHERE id = {id};"),
            _ => format!("DELETE FROM t WHERE id = {id};"),
        })
    });
    database.sql(&script.collect::<String>());
    let columns = "id, sys_change_operation, sys_change_version, sys_change_creation_version";
    let expected = "1|U|2| 2|D|3| 3|D|5| 4|I|6|6 5|I|8|7 6|D|10|9 7|U|13|12 8|D|16|15 9|I|20|19";
    if database.engine() == Engine::Postgres {
        let unrecorded = database.sql(&format!("SELECT {columns} FROM sys.changetable_public_t(0)"));
        assert_eq!(unrecorded.replace('\n', " "), expected);
    }
    assert_eq!(try_select(database, columns, "t", "0").unwrap(), expected);
    assert_eq!(try_select(database, columns, "t", "NULL").unwrap(), expected);
    // Inserted at 7 and updated at 8.
    assert!(changes(database, 6).starts_with("I|5 ") && changes(database, 7).starts_with("U|5 "));
    assert_eq!(changes(database, 20), "");
}

fn versions_count_from_zero(database: &Database) {
    assert_eq!(tracking::current_version(&mut database.connect()).unwrap(), None);
    tracked_table(database, "");
    assert_eq!(version(database), 0);
    database.sql(
        "CREATE TABLE other (id int); INSERT INTO other VALUES (1); UPDATE t SET v = 'none';
         BEGIN; INSERT INTO t (id) VALUES (1); ROLLBACK;
         BEGIN; SAVEPOINT s; INSERT INTO t (id) VALUES (2); ROLLBACK TO s; COMMIT;",
    );
    assert_eq!(version(database), 0);
    database.sql("INSERT INTO t (id) VALUES (3)");
    assert_eq!((version(database), changes(database, 0)), (1, "I|3".into()));
    assert_void(database, 2, "above the current version 1");
    assert_void(database, -1, "older than the history");
}

fn a_changed_key_is_a_delete_and_an_insert(database: &Database) {
    tracked_table(database, "(1, 'a'), (2, 'b')");
    database.sql("UPDATE t SET id = 9 WHERE id = 2; UPDATE t SET id = 2 WHERE id = 1");
    assert_eq!(changes(database, 0), "D|1 U|2 I|9");
}

fn masks_list_the_updated_columns(database: &Database) {
    tracked_table(database, "(1, ''), (2, ''), (3, ''), (4, '')");
    database.sql("UPDATE t SET v = 'before' WHERE id = 4");
    database.rowtide(&["track", "t", "--track-columns"]).ok();
    database.sql(
        "UPDATE t SET n = 1 WHERE id <= 2; UPDATE t SET v = 'b' WHERE id >= 2;
         DELETE FROM t WHERE id = 3; INSERT INTO t (id) VALUES (3); UPDATE t SET n = 2 WHERE id = 3",
    );
    let masks = try_select(database, "id, sys_change_columns", "t", "0").unwrap();
    assert_eq!(masks, "1|0x0000000003000000 2|0x000000000200000003000000 3| 4|");
    let has_v = tracking::sql::column_in_mask(database.engine(), "2", "sys_change_columns");
    let answers = try_select(database, &format!("CASE WHEN {has_v} THEN 'yes' ELSE 'no' END"), "t", "0");
    assert_eq!(answers.unwrap(), "no yes yes yes");
}

fn the_context_is_that_of_the_last_change(database: &Database) {
    tracked_table(database, "(1, ''), (2, '')");
    let db = &mut database.connect();
    db.transaction(|db| {
        tracking::set_context(db, Some(b"\0job"))?;
        db.batch(&format!("UPDATE {} SET v = 'a'", db.engine().pick("public.t", "t")))?;
        tracking::set_context(db, None)
    })
    .unwrap();
    database.sql("UPDATE t SET v = 'b' WHERE id = 2");
    assert_eq!(try_select(database, "id, sys_change_context", "t", "0").unwrap(), "1|0x006A6F62 2|");
    assert!(tracking::set_context(db, Some(&[0; 129])).is_err());
}

fn row_versions_are_those_of_present_rows(database: &Database) {
    tracked_table(database, "(1, ''), (2, ''), (3, '')");
    database.sql(
        "UPDATE t SET v = 'a' WHERE id = 2; DELETE FROM t WHERE id = 3; INSERT INTO t (id) VALUES (4);
         BEGIN; SAVEPOINT s; UPDATE t SET v = 'b' WHERE id = 2; RELEASE s; COMMIT;",
    );
    let db = &mut database.connect();
    let table = table(db, "t");
    let found = (1..=5).map(|id| {
        let query = tracking::sql::version(db, &table, &[id.to_string()]).unwrap();
        rows(db, &query).unwrap()
    });
    assert_eq!(found.collect::<Vec<_>>(), ["||1", "4||2", "", "3||4", ""]);
}

fn a_transaction_can_take_one_version(database: &Database) {
    tracked_table(database, "");
    let db = &mut database.connect();
    db.transaction(|db| {
        db.batch(&format!("INSERT INTO {} (id) VALUES (1), (2), (3)", db.engine().pick("public.t", "t")))?;
        tracking::merge_versions(db, 0)
    })
    .unwrap();
    assert_eq!(try_select(database, "sys_change_version", "t", "0").unwrap(), "1 1 1");
    assert_eq!(version(database), 1);
}

#[test]
fn any_postgres_client_has_the_whole_interface() {
    let database = &Database::postgres();
    database.sql(
        r#"CREATE TABLE "Order Lines" (id int PRIMARY KEY, v text, n int); CREATE TABLE untracked (id int)"#,
    );
    database.sql(TABLE);
    database.rowtide(&["track", "t", r#""Order Lines""#, "--track-columns", "--retention", "36h"]).ok();
    database.sql(
        r"INSERT INTO t VALUES (1), (2);
          BEGIN; SELECT sys.change_tracking_context('\x01ff'); UPDATE t SET n = 1 WHERE id = 1; COMMIT;
          SET rowtide.change_context = 'hi'; UPDATE t SET v = 'a' WHERE id = 2;",
    );
    for (query, expected) in [
        ("SELECT sys.change_tracking_current_version()", "3"),
        (
            "SELECT sys.change_tracking_min_valid_version('t'), sys.change_tracking_min_valid_version('untracked')",
            "0|",
        ),
        (
            r"SELECT * FROM sys.changetable_public_t(1)",
            "2||U|\\x0000000003000000|\\x01ff|1\n3||U|\\x0000000002000000|\\x6869|2",
        ),
        (
            "SELECT sys.change_tracking_is_column_in_mask(3, sys_change_columns) FROM sys.changetable_public_t(1)",
            "t\nf",
        ),
        (
            "SELECT v.* FROM t, sys.changetable_version_public_t(t.id) v ORDER BY id",
            "2|\\x01ff|1\n3|\\x6869|2",
        ),
        (r#"SELECT count(*) FROM sys."changetable_public_order lines"(NULL)"#, "0"),
        (
            "SELECT is_auto_cleanup_on, retention_period, retention_period_units, retention_period_units_desc
             FROM sys.change_tracking_databases",
            "t|36|2|HOURS",
        ),
        (
            "SELECT is_track_columns_updated_on, min_valid_version, begin_version, cleanup_version
             FROM sys.change_tracking_tables WHERE object_id = 't'::regclass",
            "t|0|0|",
        ),
    ] {
        assert_eq!(database.sql(query), expected, "{query}");
    }
    database
        .try_sql("SELECT * FROM sys.changetable_public_t(4)")
        .fails_with(&["above the current version 3"]);
}

#[test]
fn row_versions_that_nobody_has_recorded_cost_one_pass_over_the_log() {
    let database = Database::postgres();
    database.sql("CREATE TABLE t (id int PRIMARY KEY)");
    database.rowtide(&["track", "t"]).ok();
    for first in [100, 200, 300] {
        database.sql(&format!("INSERT INTO t SELECT generate_series({first}, {first} + 99)"));
    }
    let mut client = database.client();
    client.sql("BEGIN");
    let versions = "SELECT sys_change_version, min(t.id), count(*)
                    FROM t, sys.changetable_version_public_t(t.id) GROUP BY 1 ORDER BY 1";
    assert_eq!(client.sql(versions), "1|100|100\n2|200|100\n3|300|100");
    let reads = client.sql(
        "SELECT pg_stat_get_xact_tuples_fetched(indexrelid) FROM pg_index
                            WHERE indrelid = 'rowtide.tracking_log'::regclass",
    );
    assert!((300..2000).contains(&reads.parse::<u32>().unwrap()), "{reads}");
}
