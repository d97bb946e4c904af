//! Keys of every kind come back exactly, whatever the writer's settings.

use std::ops::ControlFlow;

use rowtide::Engine;
use rowtide_testkit::on_both_engines;

use crate::*;

on_both_engines!(odd_names_stay_names, a_respelled_key_is_one_key_in_sql_and_two_for_a_sync);

fn odd_names_stay_names(database: &Database) {
    let name = r#""it's 100% $$ ""odd"" :pinned""#;
    database.sql(&format!(
        r#"CREATE TABLE {name} (op text, "version" int, "k1%s'" text, changed text, PRIMARY KEY ("k1%s'", "version"))"#
    ));
    database.rowtide(&["track", name, "--track-columns"]).ok();
    database.sql(&format!(r#"INSERT INTO {name} VALUES ('x', 1, '{{a,"b"}}', ''), ('x', 2, 'NULL', '')"#));
    let since = version(database);
    database.sql(&format!("UPDATE {name} SET changed = 'y'"));
    let columns = r#"sys_change_columns, "k1%s'", "version""#;
    let expected = r#"0x0000000004000000|NULL|2 0x0000000004000000|{a,"b"}|1"#;
    assert_eq!(try_select(database, columns, name, &since.to_string()).unwrap(), expected);
    assert_eq!(
        for_a_sync(database, name, since, "op"),
        [r#"AfterUpdate NULL x"#, r#"AfterUpdate {a,"b"} x"#]
    );
    if let Some(function) = &tracking::status(&mut database.connect()).unwrap()[0].function {
        assert_eq!(database.sql(&format!("SELECT count(*) FROM {function}(0)")), "2");
    }
}

fn a_respelled_key_is_one_key_in_sql_and_two_for_a_sync(database: &Database) {
    database.sql(match database.engine() {
        Engine::Postgres => "CREATE EXTENSION citext; CREATE TABLE t (id citext PRIMARY KEY, v text)",
        Engine::Sqlite => "CREATE TABLE t (id text COLLATE NOCASE PRIMARY KEY, v text)",
    });
    database.sql("INSERT INTO t VALUES ('a', 'kept')");
    database.rowtide(&["track", "t"]).ok();
    database.sql("UPDATE t SET id = 'A'");
    assert_eq!(changes(database, 0), "U|A");
    assert_eq!(for_a_sync(database, "t", 0, "v"), ["Delete a NULL", "Insert A kept"]);
    let db = &mut database.connect();
    let table = table(db, "t");
    let query = tracking::sql::version(db, &table, &["'a'".into()]).unwrap();
    assert_eq!(rows(db, &query).unwrap(), "1||A");
}

fn for_a_sync(database: &Database, name: &str, since: i64, column: &str) -> Vec<String> {
    let (db, mut seen) = (&mut database.connect(), Vec::new());
    let table = table(db, name);
    tracking::changes(db, &table, Some(since), &[column.into()], |change| {
        seen.push(format!("{:?} {} {}", change.operation, change.key[0], change.values[0]));
        Ok(ControlFlow::Continue(()))
    })
    .unwrap();
    seen
}

#[test]
fn display_settings_do_not_change_a_key() {
    let database = &Database::postgres();
    database.sql(
        "CREATE TYPE mood AS ENUM ('ok'); CREATE DOMAIN small AS int CHECK (VALUE < 10);
         CREATE TABLE t (a timestamptz, b date, c float8, d bytea, e interval, f mood, g small, h char(3), i int[],
                         j numeric(5, 2), v text, PRIMARY KEY (a, b, c, d, e, f, g, h, i, j))",
    );
    database.rowtide(&["track", "t"]).ok();
    let odd = "SET DateStyle = 'SQL,DMY'; SET TimeZone = 'Asia/Kolkata'; SET extra_float_digits = -3;
               SET bytea_output = escape; SET IntervalStyle = sql_standard;";
    database.sql(&format!(
        r"{odd} INSERT INTO t VALUES ('2025-02-01 00:00Z', '0044-03-02 BC', 0.1::float8 + 0.2, '\x005c',
                                     '-1 day +2 hours', 'ok', 7, 'x', '{{1,NULL}}', 1.5);
          RESET ALL; UPDATE t SET v = 'same key'"
    ));
    let joined = "SELECT sys_change_operation, t.v FROM sys.changetable_public_t(0) c
                  LEFT JOIN t ON (t.a, t.b, t.c, t.d, t.e, t.f::text, t.g, t.h, t.i, t.j)
                               = (c.a, c.b, c.c, c.d, c.e, c.f, c.g, c.h, c.i, c.j)";
    assert_eq!(database.sql(&format!("{odd} {joined}")), "I|same key");
    let by_key = "SELECT sys_change_version FROM t, sys.changetable_version_public_t(a, b, c, d, e, f::text, g, h, i, j)";
    assert_eq!(database.sql(&format!("{odd} {by_key}")), "2");
    // Nothing of ours depends on the table or its types.
    database.sql("DROP TABLE t; DROP TYPE mood; DROP DOMAIN small");
}

#[test]
fn a_deferrable_key_may_be_swapped() {
    let database = &Database::postgres();
    database.sql("CREATE TABLE t (id int PRIMARY KEY DEFERRABLE); INSERT INTO t VALUES (1), (2), (5), (6)");
    database.rowtide(&["track", "t"]).ok();
    database.sql("UPDATE t SET id = CASE WHEN id < 3 THEN 3 - id ELSE id + 1 END");
    assert_eq!(changes(database, 0), "U|1 U|2 D|5 U|6 I|7");
}

#[test]
fn sqlite_keys_keep_their_storage_class() {
    let database = &Database::sqlite();
    database.sql("CREATE TABLE t (id PRIMARY KEY, v) WITHOUT ROWID");
    database.rowtide(&["track", "t"]).ok();
    database.sql("INSERT INTO t (id) VALUES (1), ('1'), (x'31'), (1.5); DELETE FROM t WHERE id = '1'");
    let kinds = try_select(database, "sys_change_operation, typeof(id)", "t", "0").unwrap();
    assert_eq!(kinds, "I|integer I|real D|text I|blob");
}
