//! Choosing, hiding, filtering and renaming.

use crate::rig::{LAST_CHUNK, Rig, TABLE, on};

on!(every_feed: masks_hide_copies_and_changes_alike, a_new_column_stays_out_until_it_is_named);
on!(every_feed: masks_follow_renames, rows_enter_and_leave_a_filter, a_filter_goes_by_the_columns_collation);
on!([postgres_cdc sqlite_tracking]: a_hashed_key_reaches_the_target_in_no_form, a_later_mask_hides_old_rows);
on!([postgres_cdc sqlite_tracking]: a_pattern_takes_in_new_tables, a_masked_sync_takes_in_no_table_unasked);
on!([postgres_tracking]: tables_and_columns_get_other_names);
on!([sqlite_cdc]: another_mask_key_is_refused);

const PEOPLE: &str = "CREATE TABLE t (id integer PRIMARY KEY, email text, ssn text, note text);
                      INSERT INTO t VALUES (1, 'ann@example.com', '111', 'a'), (2, NULL, '222', 'b');";
/// From `printf ann@example.com | openssl dgst -sha256 -hmac 'a key for the tests alone'`.
const ANN: &str = "32ab1c812df8e99f54952ef8373cc30ea610f48fdbe6b784f1337737dc6a84e2";

fn masks_hide_copies_and_changes_alike(rig: &Rig) {
    rig.source.sql(PEOPLE);
    rig.sync(&["t", "--mask", "email=hash,t.ssn=NULL", "--exclude-columns", "note"]);
    rig.source.sql("INSERT INTO t VALUES (3, 'ann@example.com', '333', 'c')");
    // Leaving the options out lifts no mask.
    rig.sync(&["t"]);
    assert_eq!(rig.rows("SELECT * FROM t ORDER BY id"), format!("1|{ANN}| 2|| 3|{ANN}|"));
    assert!(rig.verify(&[]).ok().ends_with("3 rows, equal"));
}

fn a_new_column_stays_out_until_it_is_named(rig: &Rig) {
    rig.source.sql(PEOPLE);
    rig.sync(&["t", "--columns", "id,note"]);
    rig.source.sql("ALTER TABLE t ADD salary integer; UPDATE t SET salary = 9, note = 'n'");
    assert!(rig.sync(&["t"]).contains("salary stays out until --add-columns names it"));
    assert_eq!(rig.rows("SELECT * FROM t ORDER BY id"), "1|n 2|n");
    rig.sync(&["t", "--add-columns", "salary"]);
    assert_eq!(rig.rows("SELECT * FROM t ORDER BY id"), "1|n|9 2|n|9");
}

fn masks_follow_renames(rig: &Rig) {
    let arguments = ["t", "--mask", "email=hash", "--exclude-columns", "ssn"];
    rig.source.sql(PEOPLE);
    rig.sync(&arguments);
    rig.source.sql(
        "ALTER TABLE t RENAME email TO contact; ALTER TABLE t RENAME ssn TO code;
         INSERT INTO t VALUES (3, 'ann@example.com', '333', 'c')",
    );
    rig.sync(&arguments);
    assert_eq!(rig.columns("t"), "id contact note");
    assert_eq!(rig.rows("SELECT * FROM t ORDER BY id"), format!("1|{ANN}|a 2||b 3|{ANN}|c"));

    // The hidden column takes the name of one that is shown.
    rig.source.sql("ALTER TABLE t RENAME note TO x; ALTER TABLE t RENAME code TO note; UPDATE t SET x = 'x'");
    rig.sync(&[]);
    let rows = rig.rows("SELECT * FROM t");
    assert!(!rows.contains("|111") && !rows.contains("ann@"), "{rows}");
}

on!([postgres_cdc postgres_tracking sqlite_tracking]: a_hidden_column_stays_hidden_under_the_name_of_a_dropped_one);

fn a_hidden_column_stays_hidden_under_the_name_of_a_dropped_one(rig: &Rig) {
    for table in ["t", "u"] {
        rig.source.sql(&format!(
            "CREATE TABLE {table} (id integer PRIMARY KEY, note text, ssn text); INSERT INTO {table} VALUES (1, 'a', '111')"
        ));
    }
    rig.sync(&["t", "u", "--exclude-columns", "ssn"]);
    // With a third column, names and places alone would suggest that ssn was merely renamed.
    rig.source.sql(
        "ALTER TABLE t DROP note; ALTER TABLE t RENAME ssn TO note; INSERT INTO t VALUES (2, '222');
         ALTER TABLE u DROP note; ALTER TABLE u RENAME ssn TO note; ALTER TABLE u ADD third text;
         INSERT INTO u VALUES (2, '222', NULL)",
    );
    rig.sync(&[]);
    assert_eq!(rig.rows("SELECT id FROM t UNION ALL SELECT id FROM u ORDER BY 1"), "1 1 2 2");
    let rows = rig.rows("SELECT * FROM t; SELECT * FROM u");
    assert!(!rows.contains("111") && !rows.contains("222"), "{rows}");
}

/// Tracking's own upkeep may run between any two steps, and the sync only after all.
#[test]
fn on_sqlite_no_sequence_of_ddl_shows_a_hidden_column() {
    let (rig, mut random) = (Rig::sqlite_tracking(), fastrand::Rng::with_seed(4));
    let tables: Vec<_> = (0..30).map(|number| format!("t{number}")).collect();
    let create = |table| {
        format!(
            "CREATE TABLE {table} (id integer PRIMARY KEY, a, b, c, d);
             INSERT INTO {table} VALUES (1, 'shown', 'secret', 'shown', 'secret');"
        )
    };
    rig.source.sql(&tables.iter().map(create).collect::<String>());
    rig.sync(&["t*", "--exclude-columns", "b,d"]);
    let mut db = rig.source.connect();
    for _ in 0..40 {
        for table in &tables {
            let [one, other] = [(); 2].map(|()| random.char('a'..='e'));
            let steps = [format!("DROP {one}"), format!("ADD {one}"), format!("RENAME {one} TO {other}")];
            // Most steps name a column that is missing, or there already.
            let _ =
                random.bool().then(|| db.batch(&format!("ALTER TABLE {table} {}", steps[random.usize(..3)])));
        }
        if random.u8(..10) == 0 {
            rowtide::tracking::refresh(&mut db).unwrap();
        }
    }
    rig.sync(&[]);
    let rows = rig.rows(&tables.iter().map(|table| format!("SELECT * FROM {table};")).collect::<String>());
    assert!(rows.contains("shown") && !rows.contains("secret"), "{rows}");
}

fn rows_enter_and_leave_a_filter(rig: &Rig) {
    let arguments = ["t", "--where", "t: v LIKE 'v%' -- only these"];
    rig.source.sql(TABLE);
    rig.fill("t", 3);
    rig.source.sql("INSERT INTO t VALUES (4, 'out'), (5, NULL)");
    rig.sync(&arguments);
    assert_eq!(rig.rows("SELECT id FROM t ORDER BY id"), "1 2 3");
    rig.source.sql(
        "UPDATE t SET v = 'out' WHERE id = 1; UPDATE t SET v = NULL WHERE id = 2; UPDATE t SET v = 'v4' WHERE id = 4;
         INSERT INTO t VALUES (6, 'out'), (7, 'v7'), (8, 'v8'); UPDATE t SET v = 'out' WHERE id = 8;
         ALTER TABLE t RENAME v TO w",
    );
    rig.sync(&arguments);
    assert_eq!(rig.rows("SELECT id FROM t ORDER BY id"), "3 4 7");
    rig.verify(&[]).ok();
    rig.sync(&["t", "--where", "id < 4"]);
    assert_eq!(rig.rows("SELECT id FROM t ORDER BY id"), "1 2 3");
}

fn a_filter_goes_by_the_columns_collation(rig: &Rig) {
    let collation = if rig.is_postgres() { r#""en-x-icu""# } else { "NOCASE" };
    rig.source.sql(&format!("CREATE TABLE t (id integer PRIMARY KEY, v text COLLATE {collation})"));
    for id in [1, 3] {
        rig.source.sql(&format!("INSERT INTO t VALUES ({id}, 'a'), ({id} + 1, 'Z')"));
        rig.sync(&["t", "--where", "v > 'm'"]);
    }
    assert_eq!(rig.rows("SELECT id FROM t ORDER BY id"), "2 4");
}

fn a_hashed_key_reaches_the_target_in_no_form(rig: &Rig) {
    let arguments = ["t", "--mask", "v=hash"];
    rig.source.sql("CREATE TABLE t (id integer, v text PRIMARY KEY)");
    rig.fill("t", 6000);
    rig.crash_before(LAST_CHUNK, &arguments);
    let checkpoints = rig.target.engine().own_object("rowtide", "checkpoints");
    assert!(!rig.rows(&format!("SELECT tables FROM {checkpoints}")).contains("after"));
    rig.sync(&arguments);
    rig.source.sql("DELETE FROM t WHERE id > 2; UPDATE t SET v = 'ann@example.com' WHERE id = 1");
    rig.sync(&arguments);
    assert_eq!(rig.rows("SELECT count(*) FROM t; SELECT v FROM t WHERE id = 1"), format!("2 {ANN}"));
}

fn a_later_mask_hides_old_rows(rig: &Rig) {
    rig.source.sql(PEOPLE);
    rig.sync(&["t"]);
    rig.sync(&["t", "--mask", "email=hash,ssn=null", "--exclude-columns", "note"]);
    assert_eq!(rig.rows("SELECT * FROM t ORDER BY id"), format!("1|{ANN}| 2||"));
}

fn another_mask_key_is_refused(rig: &Rig) {
    rig.source.sql(PEOPLE);
    let arguments = rig.arguments(&["t", "--mask", "email=hash", "--once"]);
    let with_key =
        |key| rowtide_testkit::run(rig.source.command(&arguments).env("ROWTIDE_MASK_KEY", key), "");
    with_key("").fails_with(&["needs a key", "ROWTIDE_MASK_KEY"]);
    with_key("a key for the tests alone\r\n").ok();
    assert_eq!(rig.rows("SELECT email FROM t WHERE id = 1"), ANN);
    with_key("some other key that is long").fails_with(&["hashed with another key", "sync reload s"]);
}

fn a_pattern_takes_in_new_tables(rig: &Rig) {
    rig.source
        .sql("CREATE TABLE t1 (id integer PRIMARY KEY, v text); CREATE TABLE t_tmp (id integer PRIMARY KEY)");
    rig.sync(&["t*", "--exclude", "t_tmp"]);
    rig.source.sql("CREATE TABLE t2 (id integer PRIMARY KEY, v text); INSERT INTO t2 VALUES (1, 'a')");
    rig.sync(&[]);
    rig.assert_equal("t2");
    rig.target.try_sql("SELECT * FROM t_tmp").fails_with(&[]);
}

fn a_masked_sync_takes_in_no_table_unasked(rig: &Rig) {
    let arguments = ["t*", "--mask", "email=hash"];
    rig.source.sql(PEOPLE);
    rig.sync(&arguments);
    rig.source.sql("CREATE TABLE t2 (id integer PRIMARY KEY, secret text); INSERT INTO t2 VALUES (1, 'a')");
    assert!(rig.sync(&arguments).contains("t2 stays out"));
    rig.target.try_sql("SELECT * FROM t2").fails_with(&[]);
}

fn tables_and_columns_get_other_names(rig: &Rig) {
    rig.source.sql(r#"CREATE TABLE "Order ""Lines" ("a;b" integer PRIMARY KEY, v text); INSERT INTO "Order ""Lines" VALUES (1, 'a')"#);
    let table = r#""Order ""Lines""#;
    rig.sync(&[
        table,
        "--schema",
        "Mart",
        "--rename",
        &format!("{table}=lines"),
        "--rename-column",
        r#"v="x'y""#,
    ]);
    rig.source.sql(&format!("ALTER TABLE {table} RENAME v TO w; UPDATE {table} SET w = 'b'"));
    rig.sync(&[]);
    assert_eq!(rig.rows(r#"SELECT "a;b", "x'y" FROM mart.lines"#), "1|b");
}
