//! No DDL fails because of tracking, no write fails after it, and no change goes missing in silence.

use rowtide::Engine;
use rowtide_testkit::on_both_engines;

use crate::*;

on_both_engines!(
    renames_and_other_columns_keep_the_history,
    masks_stay_true_when_columns_come_and_go,
    a_rebuilt_table_starts_afresh,
    a_dropped_table_is_forgotten,
    a_break_in_tracking_voids_even_the_current_version,
    patterns_take_in_later_tables,
    uninstalling_leaves_nothing,
);

fn renames_and_other_columns_keep_the_history(database: &Database) {
    database
        .sql("CREATE TABLE old (first int, k int PRIMARY KEY, v text); CREATE UNIQUE INDEX by_v ON old (v)");
    database.rowtide(&["track", "old", "--track-columns"]).ok();
    // One session, so that it has plans from before each change.
    database.sql(
        "INSERT INTO old (k) VALUES (1); UPDATE old SET v = 'a';
         ALTER TABLE old RENAME k TO id; ALTER TABLE old RENAME first TO w; INSERT INTO old (id) VALUES (2);
         ALTER TABLE old RENAME TO t; ALTER TABLE t ADD k text; INSERT INTO t (id, k) VALUES (3, 'not the key');
         DROP INDEX by_v; ALTER TABLE t DROP w; ALTER TABLE t DROP v;
         UPDATE t SET id = 4 WHERE id = 1; UPDATE t SET k = 'b'; VACUUM",
    );
    assert_eq!(changes(database, 0), "D|1 I|2 I|3 I|4");
    if database.engine() == Engine::Postgres {
        assert_eq!(database.sql("SELECT string_agg(k::text, '') FROM sys.changetable_public_old(0)"), "1234");
        refresh(database);
        assert_eq!(database.sql("SELECT string_agg(id::text, '') FROM sys.changetable_public_t(0)"), "1234");
        database.try_sql("SELECT sys.changetable_public_old(0)").fails_with(&["does not exist"]);
    }
    refresh(database);
    database.sql("DELETE FROM t WHERE id = 2");
    assert_eq!(changes(database, 0), "D|1 D|2 I|3 I|4");
}

fn masks_stay_true_when_columns_come_and_go(database: &Database) {
    database.sql(&format!("{TABLE}; INSERT INTO t (id) VALUES (1)"));
    database.rowtide(&["track", "t", "--track-columns"]).ok();
    database.sql("UPDATE t SET n = 1; ALTER TABLE t ADD extra int; UPDATE t SET extra = 1");
    let mask = |since: i64| try_select(database, "sys_change_columns", "t", &since.to_string()).unwrap();
    // On SQLite the mask is unknown, which stands for all columns.
    let expected = database.engine().pick("0x000000000300000004000000", "");
    assert_eq!(mask(0), expected);
    refresh(database);
    assert_eq!(mask(0), expected);
    let since = version(database);
    database.sql("UPDATE t SET extra = 2");
    assert_eq!(mask(since), "0x0000000004000000");
}

fn a_rebuilt_table_starts_afresh(database: &Database) {
    tracked_table(database, "(1, 'a')");
    database.sql(
        "BEGIN; CREATE TABLE new (id int PRIMARY KEY); INSERT INTO new VALUES (2);
         DROP TABLE t; ALTER TABLE new RENAME TO t; COMMIT",
    );
    assert_void(database, 0, "may have been missed");
    refresh(database);
    assert_void(database, 0, "starts afresh");
    let fresh = version(database);
    database.sql("INSERT INTO t VALUES (3)");
    assert_eq!(changes(database, fresh), "I|3");
}

fn a_dropped_table_is_forgotten(database: &Database) {
    tracked_table(database, "");
    database.sql("INSERT INTO t (id) VALUES (1); DROP TABLE t");
    let db = &mut database.connect();
    assert!(tracking::tables(db).unwrap().is_empty());
    tracking::cleanup(db, &Default::default()).unwrap();
    let left = "SELECT count(*) FROM rowtide.tracked_tables";
    assert_eq!(db.query_one::<i64>(left, &[]).unwrap(), 0);
    assert!(version(database) >= 1);
}

fn a_break_in_tracking_voids_even_the_current_version(database: &Database) {
    tracked_table(database, "");
    database.sql("INSERT INTO t (id) VALUES (1)");
    let caught_up = version(database);
    database.rowtide(&["untrack", "t"]).ok();
    database.sql("INSERT INTO t (id) VALUES (2)");
    let db = &mut database.connect();
    tracking::turn_off(db).unwrap();
    assert_eq!(tracking::current_version(db).unwrap(), None);
    database.rowtide(&["track", "t"]).ok();
    assert_void(database, caught_up, "history of");
    assert_eq!(changes(database, version(database)), "");
    assert!(tracking::turn_off(db).unwrap_err().cause().contains("still tracked"));
}

fn patterns_take_in_later_tables(database: &Database) {
    let create = |names: &[&str]| {
        names
            .iter()
            .for_each(|name| drop(database.sql(&format!("CREATE TABLE {name} (id int PRIMARY KEY)"))));
    };
    let tracked = || {
        refresh(database);
        tracking::tables(&mut database.connect())
            .unwrap()
            .iter()
            .map(|table| table.name.table.clone())
            .collect::<Vec<_>>()
    };
    create(&["a_one", "a_tmp", "b_one"]);
    database.sql("CREATE TABLE a_keyless (id int)");
    let outcome = database.rowtide(&["track", "a_*", "--exclude", "*tmp*"]);
    assert!(
        outcome.ok().contains("a_one is tracked") && outcome.stderr.contains("a_keyless has no primary key")
    );
    create(&["a_two", "a_tmp2"]);
    assert_eq!(tracked(), ["a_one", "a_two"]);
    database.rowtide(&["untrack", "a_one"]).ok();
    assert_eq!(tracked(), ["a_two"]);
    database.rowtide(&["untrack", "a_*"]).ok();
    create(&["a_three"]);
    assert!(tracked().is_empty());
}

fn uninstalling_leaves_nothing(database: &Database) {
    let objects = database.engine().pick(
        "SELECT (SELECT count(*) FROM pg_class), (SELECT count(*) FROM pg_proc), (SELECT count(*) FROM pg_trigger),
                (SELECT count(*) FROM pg_namespace)",
        "SELECT group_concat(name) FROM sqlite_schema",
    );
    database.sql(TABLE);
    let before = database.sql(objects);
    database.sql("CREATE TABLE gone (id int PRIMARY KEY)");
    database.rowtide(&["track", "*", "--track-columns"]).ok();
    database.sql("INSERT INTO t (id) VALUES (1); DROP TABLE gone");
    database.rowtide(&["uninstall"]).ok();
    assert_eq!(database.sql(objects), before);
    database.sql("UPDATE t SET v = 'still works'");
}

#[test]
fn truncate_voids_even_the_current_version() {
    let database = &Database::postgres();
    tracked_table(database, "");
    database.sql("INSERT INTO t VALUES (1)");
    let caught_up = version(database);
    database.sql("TRUNCATE t; INSERT INTO t VALUES (2)");
    assert_void(database, caught_up, "it was truncated");
    assert_eq!(
        database.sql("SELECT min_valid_version, begin_version FROM sys.change_tracking_tables"),
        "2|2"
    );
    assert_eq!(changes(database, 2), "I|2");
    assert_eq!(database.sql("SELECT id FROM sys.changetable_public_t(NULL)"), "2");
}

#[test]
fn writes_go_on_whatever_happens_to_the_key() {
    let database = &Database::postgres();
    for (ddl, cause) in [
        ("ALTER TABLE t ALTER id TYPE bigint USING id * 100", "its primary key changed"),
        ("ALTER TABLE t ALTER id TYPE text USING 'no number ' || id", "its primary key changed"),
        ("ALTER TABLE t DROP CONSTRAINT t_pkey, ADD PRIMARY KEY (n)", "its primary key changed"),
        (
            "ALTER TABLE t DROP id; ALTER TABLE t ADD id text DEFAULT 'x', ADD PRIMARY KEY (n)",
            "its primary key changed",
        ),
        ("ALTER TABLE t DISABLE TRIGGER ALL; ALTER TABLE t ENABLE TRIGGER ALL", "triggers were disabled"),
    ] {
        database.sql(&format!("DROP TABLE IF EXISTS t; {TABLE}"));
        database.rowtide(&["track", "t", "--track-columns"]).ok();
        let writes = |n| {
            format!(
                "INSERT INTO t (id, n) VALUES ('{n}', {n}); UPDATE t SET v = '{n}'; DELETE FROM t WHERE n = {n} - 1"
            )
        };
        database.sql(&format!("{}; {ddl}; {}", writes(1), writes(2)));
        let caught_up = version(database);
        assert_void(database, caught_up, cause);
        assert_eq!(database.sql("SELECT sys.change_tracking_min_valid_version('t')"), "");
        database.rowtide(&["track", "t"]).ok();
        assert_void(database, caught_up, cause);
        database.sql("UPDATE t SET v = 'after'");
        let query = format!("SELECT sys_change_operation FROM sys.changetable_public_t({})", caught_up + 1);
        assert_eq!(database.sql(&query), "U", "{ddl}");
    }
}

#[test]
fn a_type_change_reaches_sessions_that_are_open() {
    let database = &Database::postgres();
    database.sql("CREATE TABLE t (id int PRIMARY KEY, v json, n int); INSERT INTO t VALUES (1)");
    database.rowtide(&["track", "t", "--track-columns"]).ok();
    let (mut open, mut old_snapshot) = (database.client(), database.client());
    open.sql(r#"UPDATE t SET n = 1, v = '"\u0000"'"#);
    database.sql("ALTER TABLE t ALTER n TYPE text");
    open.sql("UPDATE t SET n = 'two'");
    old_snapshot.sql("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1");
    database.sql("ALTER TABLE t RENAME id TO key");
    old_snapshot.sql("INSERT INTO t VALUES (2); COMMIT");
    assert_eq!(try_select(database, "key, sys_change_columns", "t", "1").unwrap(), "1|0x0000000003000000 2|");
}

#[test]
fn row_versions_hold_for_the_extreme_integers_before_and_after_a_rename() {
    let database = &Database::postgres();
    database.sql("CREATE TABLE t (id bigint PRIMARY KEY)");
    database.rowtide(&["track", "t"]).ok();
    let (least, most) = (i64::MIN, i64::MAX);
    database.sql(&format!(
        "INSERT INTO t VALUES ({least}); ALTER TABLE t RENAME id TO k; INSERT INTO t VALUES ({most})"
    ));
    let query = "SELECT v.* FROM t, sys.changetable_version_public_t(k) v ORDER BY k";
    assert_eq!(database.sql(query), format!("1||{least}\n2||{most}"));
}

#[test]
fn a_snapshot_from_before_a_rewrite_is_refused() {
    let database = &Database::postgres();
    tracked_table(database, "");
    database.sql("INSERT INTO t VALUES (1)");
    let db = &mut database.connect();
    let table = table(db, "t");
    let outcome = Reader::default().snapshot(db, |db, _| {
        database.sql("ALTER TABLE t ALTER n TYPE bigint");
        tracking::check(db, &table, 0)
    });
    assert_eq!(outcome.unwrap_err().kind(), ErrorKind::Busy);
    assert_eq!(changes(database, 0), "I|1");
}

#[test]
fn replicated_and_copied_rows_are_tracked() {
    let database = &Database::postgres();
    tracked_table(database, "");
    database.sql(
        "SET session_replication_role = replica; INSERT INTO t VALUES (1); COPY t (id) FROM STDIN;\n2\n\\.\n",
    );
    assert_eq!(changes(database, 0), "I|1 I|2");
}
