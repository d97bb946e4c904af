//! Tables that other programs made.

use rowtide_db::Engine;
use rowtide_testkit::{Database, on_both_engines, wait_until};
use rowtide_tsql::{Backend, Server};

use crate::harness::Client;

on_both_engines!(
    they_keep_their_keys_defaults_and_collation,
    another_programs_ddl_is_followed,
    other_programs_use_the_tables_that_tsql_made
);

fn client(database: &Database) -> Client {
    Client::new(&Server::open(Backend::Database(database.url().parse().unwrap())).unwrap(), None)
}

/// Each case is a type of the engine's, a value of it, and both as T-SQL shows them.
fn shows(database: &Database, cases: &[(&str, &str, &str, &str)]) {
    let mut client = client(database);
    for (index, (native, value, sql_type, shown)) in cases.iter().enumerate() {
        let table = format!("t{index}");
        database.sql(&format!("CREATE TABLE {table} (v {native}); INSERT INTO {table} VALUES ({value})"));
        let lines = client.run(&format!("SELECT * FROM {table}")).lines;
        assert_eq!(lines, [format!("types: v {sql_type}"), shown.to_string()], "{native}");
        let copied = client.sql(&format!(
            "DECLARE @v {sql_type} = (SELECT v FROM {table})
             INSERT {table} VALUES (@v), (@v)
             INSERT {table} SELECT v FROM {table}
             UPDATE TOP (2) {table} SET v = v WHERE v = @v
             SELECT v, COUNT(*) FROM {table} WHERE v = @v GROUP BY v ORDER BY v"
        ));
        assert_eq!(copied, format!("{shown} | 6"), "{native}");
    }
}

#[test]
fn postgres_types_appear_as_fitting_ones() {
    let database = Database::postgres();
    database.sql("CREATE TYPE mood AS ENUM ('ok'); CREATE DOMAIN positive AS int CHECK (VALUE > 0)");
    let guid = "6F9619FF-8B86-D011-B42D-00C04FC964FF";
    shows(
        &database,
        &[
            ("boolean", "true", "bit", "1"),
            ("smallint", "-3", "smallint", "-3"),
            ("positive", "3", "int", "3"),
            ("real", "0.1", "real", "0.1"),
            ("numeric(6,2)", "-1.5", "decimal(6,2)", "-1.50"),
            ("numeric", "1e40", "nvarchar(max)", "10000000000000000000000000000000000000000"),
            ("varchar(5)", "'中 '", "nvarchar(5)", "'中 '"),
            ("char(3)", "'a'", "nchar(3)", "'a  '"),
            ("text", "'a\\b'", "nvarchar(max)", "a\\b"),
            ("bytea", "'\\x0100'", "varbinary(max)", "0x0100"),
            ("date", "'0001-01-01'", "date", "0001-01-01"),
            ("time", "'01:02:03.4'", "time(6)", "01:02:03.400000"),
            ("timestamp", "'2024-01-02 03:04'", "datetime2(6)", "2024-01-02 03:04:00.000000"),
            (
                "timestamptz",
                "'2024-01-02 03:04+02'",
                "datetimeoffset(6)",
                "2024-01-02 01:04:00.000000 +00:00",
            ),
            ("uuid", &format!("'{guid}'"), "uniqueidentifier", guid),
            ("json", "'{\"a\": 1}'", "nvarchar(max)", "{\"a\": 1}"),
            ("int[]", "'{1,2}'", "nvarchar(max)", "{1,2}"),
            ("interval", "'1 day'", "nvarchar(max)", "1 day"),
            ("point", "'(1,2)'", "nvarchar(max)", "(1,2)"),
            ("mood", "'ok'", "nvarchar(max)", "ok"),
        ],
    );
    database.sql("CREATE TABLE odd (f float8, d date); INSERT INTO odd VALUES ('NaN', 'infinity')");
    assert_eq!(client(&database).run("SELECT f FROM odd").numbers(), [8114]);
    assert_eq!(client(&database).run("SELECT d FROM odd").numbers(), [8114]);
}

#[test]
fn sqlite_types_appear_as_fitting_ones() {
    let database = Database::sqlite();
    shows(
        &database,
        &[
            ("integer", "5000000000", "bigint", "5000000000"),
            ("boolean", "1", "bit", "1"),
            ("real", "0.1", "float", "0.1"),
            ("decimal(6,2)", "-1.5", "decimal(6,2)", "-1.50"),
            ("varchar(2)", "'longer'", "nvarchar(max)", "longer"),
            ("blob", "x'0100'", "varbinary(max)", "0x0100"),
            ("date", "'2024-01-02'", "date", "2024-01-02"),
            ("datetime", "'2024-01-02T03:04:05.5'", "datetime2(6)", "2024-01-02 03:04:05.500000"),
            ("", "12", "nvarchar(max)", "12"),
        ],
    );
    database.sql("CREATE TABLE odd (n integer, d date); INSERT INTO odd VALUES ('many', 'soon')");
    assert_eq!(client(&database).run("SELECT n FROM odd").numbers(), [8114]);
    assert_eq!(client(&database).run("SELECT d FROM odd").numbers(), [8114]);
}

fn they_keep_their_keys_defaults_and_collation(database: &Database) {
    let key = if database.engine() == Engine::Postgres { "serial" } else { "integer" };
    database.sql(&format!(
        r#"CREATE TABLE "People" (id {key} PRIMARY KEY, name text NOT NULL UNIQUE, age int DEFAULT 30,
               months int GENERATED ALWAYS AS (age * 12) STORED);
           CREATE VIEW adults AS SELECT name FROM "People" WHERE age >= 18"#
    ));
    let mut client = client(database);
    assert_eq!(
        client.sql("INSERT people (NAME) OUTPUT inserted.* VALUES ('Ann') SELECT SCOPE_IDENTITY()"),
        "1 | Ann | 30 | 360\n1"
    );
    client.sql("INSERT dbo.PEOPLE (name, age) VALUES ('ann', 3)");
    assert_eq!(client.sql("SELECT id FROM people WHERE name = 'ann'"), "2");
    assert_eq!(client.sql("SELECT COUNT(*) FROM people WHERE name = 'ANN' COLLATE DATABASE_DEFAULT"), "2");
    assert_eq!(client.sql("SELECT * FROM adults"), "Ann");
    assert_eq!(
        client
            .run("INSERT people (name) VALUES ('Ann') INSERT people (id, name) VALUES (NULL, 'x')")
            .numbers(),
        [2627, 515]
    );
    assert_eq!(client.run("UPDATE people SET months = 1").numbers(), [271]);
    client.sql("ALTER TABLE people ADD nick varchar(3) CREATE INDEX by_age ON people (age)");
    client.sql("UPDATE people SET nick = 'A' WHERE id = 1");
    assert_eq!(database.sql(r#"SELECT name, nick FROM "People" ORDER BY id"#), "Ann|A\nann|");
}

fn another_programs_ddl_is_followed(database: &Database) {
    database.sql("CREATE TABLE t (a int, b int); INSERT INTO t VALUES (1, 2)");
    let mut client = client(database);
    assert_eq!(client.sql("SELECT * FROM t"), "1 | 2");
    database.sql("ALTER TABLE t DROP COLUMN b");
    assert_eq!(client.sql("SELECT * FROM t"), "1");
    database.sql("ALTER TABLE t ADD c int DEFAULT 3");
    assert_eq!(client.sql("SELECT c FROM t"), "3");
    database.sql("ALTER TABLE t ADD d int DEFAULT 4");
    wait_until("the column appears", || client.sql("SELECT * FROM t") == "1 | 3 | 4");
}

fn other_programs_use_the_tables_that_tsql_made(database: &Database) {
    let mut client = client(database);
    client.sql("CREATE TABLE plain (id int PRIMARY KEY, name varchar(9) DEFAULT 'none', price decimal(9,2))");
    client.sql("CREATE TABLE keyed (name varchar(9) PRIMARY KEY) INSERT keyed VALUES ('a')");
    client.sql("INSERT plain VALUES (1, 'Tea', 3.5)");
    database.sql("INSERT INTO plain (id, price) VALUES (2, 10)");
    assert_eq!(
        database.sql("SELECT name, price FROM plain WHERE id = 1; SELECT name FROM keyed"),
        "Tea|3.50\na"
    );
    assert_eq!(client.sql("SELECT name, price FROM plain WHERE price = 10"), "none | 10.00");
}

#[test]
fn what_postgres_cannot_hold_is_refused() {
    let database = Database::postgres();
    let mut client = client(&database);
    client.sql("CREATE TABLE t (fine datetime2, coarse datetime2(6), note varchar(9))");
    for (batch, cause) in [
        ("INSERT t (fine) VALUES ('2024-01-01 00:00:00.1234567')", "seventh digit"),
        ("INSERT t (note) VALUES (CHAR(0))", "NUL"),
        (&format!("CREATE TABLE {} (x int)", "n".repeat(64)), "63 bytes"),
        ("SELECT 1 FROM t WHERE FORMAT(fine, 'yyyy') = '2024'", "FORMAT"),
    ] {
        let transcript = client.run(batch);
        assert!(transcript.numbers() == [40514] && transcript.rows().contains(cause), "{batch}");
    }
    let rounded = "INSERT t (coarse) OUTPUT inserted.coarse VALUES ('2024-01-01 00:00:00.1234567')";
    assert_eq!(client.sql(rounded), "2024-01-01 00:00:00.123457");
}
