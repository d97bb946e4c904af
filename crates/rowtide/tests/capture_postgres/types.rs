//! Every type's values are kept exactly, by each way that they can travel.

use rowtide_testkit::Database;

use crate::support::*;

/// A type and its edge values, apart by ` ~ `. These have a binary form that change tables can read.
const BINARY: &[(&str, &str)] = &[
    ("bool", "t ~ f"),
    ("int2", "-32768 ~ 32767"),
    ("int4", "-2147483648 ~ 0"),
    ("int8", "-9223372036854775808 ~ 9007199254740993"),
    ("float4", "NaN ~ -0 ~ 1e-45 ~ 3.4028235e38 ~ -Infinity"),
    ("float8", "0.30000000000000004 ~ -0 ~ 5e-324 ~ 1.7976931348623157e308 ~ Infinity"),
    ("numeric", "NaN ~ 1e-40 ~ 12345678901234567890123456789012345678901234567890 ~ 1.500 ~ -Infinity"),
    ("numeric(6, 2)", "1.5 ~ -9999.99"),
    ("money", "-92233720368547758.08 ~ 1234.5"),
    ("text", " ~ \\N ~ a\tb\nc\rd\\e \"f\", (g) ~ é ü ~ \\."),
    ("varchar(5)", "a   ~ NULL"),
    ("char(4)", "a ~ "),
    ("\"char\"", "x ~ \\377 ~ "),
    ("name", "a name"),
    ("bytea", "\\x ~ \\x00ff5c0a"),
    ("date", "infinity ~ 0044-03-15 BC ~ 5874897-12-31 ~ 2026-02-03"),
    ("time", "24:00 ~ 00:00:00.000001"),
    ("timetz", "23:59:59.999999-15:59 ~ 01:02+05:45:30"),
    ("timestamp", "-infinity ~ 4713-11-24 00:00 BC ~ 294276-12-31 23:59:59.999999"),
    ("timestamptz", "infinity ~ 1883-11-18 12:00-07:52:58 ~ 2026-03-29 02:30+02"),
    ("timestamp(0)", "2026-02-03 04:05:06.7"),
    ("interval", "-178000000 years ~ 1 mon -1 day +00:00:00.000001 ~ -1 day -02:00 ~ 25 hours"),
    ("interval year", "3"),
    ("uuid", "a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11"),
    ("json", "{\"a\":  1, \"a\": 1.0e2} ~ null ~ \"\\u0000\""),
    ("jsonb", "{\"n\":9007199254740993} ~ [1.10, \"é\\n\"] ~ null"),
    ("jsonpath", "strict $.a[*] ? (@ > 1.0)"),
    ("bit(3)", "101"),
    ("varbit", " ~ 100000001"),
    ("inet", "127.0.0.1 ~ 127.0.0.1/8 ~ ::1"),
    ("cidr", "127/8"),
    ("macaddr", "08:00:2b:01:02:03"),
    ("macaddr8", "08:00:2b:01:02:03:04:05"),
    ("point", "(0.1,NaN)"),
    ("line", "{1,-1,0.1}"),
    ("lseg", "[(0,0),(1,1e-300)]"),
    ("box", "(1,1),(0,0)"),
    ("path", "[(0,0),(1,1)] ~ ((0,0),(1,1))"),
    ("polygon", "((0,0),(1,1),(1,0))"),
    ("circle", "<(0,0),0>"),
    ("tsvector", " ~ 'a b':1A,2 c"),
    ("oid", "4294967295"),
    ("tid", "(1,2)"),
    ("xid", "7"),
    ("xid8", "18446744073709551615"),
    ("cid", "7"),
    ("pg_lsn", "FFFFFFFF/FFFFFFFF"),
    ("pg_snapshot", "10:20:10,14"),
    ("txid_snapshot", "10:20:"),
    ("refcursor", "portal"),
    ("int4range", "empty ~ (,5]"),
    ("int8range", "[1,)"),
    ("numrange", "(1.50,2.5]"),
    ("daterange", "[2026-02-03,infinity)"),
    ("tsrange", "[2026-02-03 04:05,)"),
    ("tstzrange", "[2026-02-03 04:05+01,)"),
    ("int4multirange", "{} ~ {[1,2),[5,)}"),
    ("tstzmultirange", "{[2026-02-03 04:05+01,)}"),
    ("int[]", "{} ~ [-1:0][2:3]={{1,NULL},{3,4}}"),
    ("text[]", "{\"NULL\",NULL,\"\",\"a\\\\\\\"\"}"),
    ("mood", "it's \"é\""),
    ("price", "1.5"),
];

/// One of these makes the whole stream text.
const TEXT: &[(&str, &str)] = &[
    ("xml", "<a b='1'>é</a> ~ text<b/> ~ <!DOCTYPE a><a/>"),
    ("tsquery", " ~ a & !b:* <2> c"),
    ("int2vector", " ~ 1 2"),
    ("oidvector", "1 2"),
    ("aclitem", "=r/postgres"),
    ("regclass", "pg_class"),
    ("regtype", "int4"),
    ("regconfig", "english"),
    ("pair", "(,) ~ (0.1,\"2026-02-03 04:05+01\") ~ (,infinity)"),
    ("floats", "[0.30000000000000004,)"),
    ("floats_multirange", "{[1,2)}"),
    ("hstore", "a=>NULL, \"b c\"=>\"\\\"\""),
    ("citext", "MiXed"),
    ("ltree", "a.b.c"),
    ("cube", "(1,0.1),(2,3)"),
    ("isbn13", "978-0-393-04002-9"),
];

const USER_TYPES: &str = r#"CREATE TYPE mood AS ENUM ('it''s "é"'); CREATE DOMAIN cents AS numeric(6, 2) CHECK (VALUE > 0);
    CREATE DOMAIN price AS cents; CREATE TYPE pair AS (a float8, b timestamptz); CREATE TYPE floats AS RANGE (subtype = float8);
    CREATE EXTENSION hstore; CREATE EXTENSION citext; CREATE EXTENSION ltree; CREATE EXTENSION cube; CREATE EXTENSION isn;"#;

const ODD_DISPLAY: &str = "SELECT format('ALTER DATABASE %I SET %s', current_database(), unnest(ARRAY[
    'DateStyle = ''SQL,DMY''', 'extra_float_digits = 0', 'bytea_output = escape', 'IntervalStyle = sql_standard',
    'TimeZone = ''Asia/Kolkata''', 'xmloption = document', 'array_nulls = off'])) \\gexec\n";
const PLAIN_DISPLAY: &str = "SET DateStyle = 'ISO,MDY'; SET extra_float_digits = 3; SET bytea_output = hex;
    SET IntervalStyle = postgres; SET TimeZone = UTC; SET xmloption = content; SET array_nulls = on;";

/// Each column's type and values, as SQL. Each type also comes as an array.
fn columns(is_binary: bool) -> Vec<(String, Vec<String>)> {
    let mut columns = Vec::new();
    for (kind, values) in BINARY.iter().chain(if is_binary { &[] } else { TEXT }) {
        let values: Vec<_> =
            values.split(" ~ ").map(|text| format!("'{}'::{kind}", text.replace('\'', "''"))).collect();
        let is_user_type = ["mood", "price"].contains(kind);
        if !(kind.ends_with(']')
            || kind.ends_with("2vector")
            || *kind == "oidvector"
            || is_binary && is_user_type)
        {
            columns.push((format!("{kind}[]"), vec![format!("ARRAY[{}, NULL]", values.join(", "))]));
        }
        columns.push((kind.to_string(), values));
    }
    columns
}

/// Inserts, updates, deletes and truncates rows of edge values, and compares each image with the source.
fn assert_exact(db: &Database, is_binary: bool) {
    let columns = columns(is_binary);
    let list = |item: &dyn Fn(usize) -> String| (0..columns.len()).map(item).collect::<Vec<_>>().join(", ");
    let row =
        |id: usize| list(&|at| columns[at].1.get(id).cloned().unwrap_or(format!("NULL::{}", columns[at].0)));
    let rows: Vec<_> = (0..6).map(|id| format!("({id}, 0, {})", row(id))).collect();
    db.sql(&format!(
        "{USER_TYPES} CREATE TABLE t (id int PRIMARY KEY, n int, {}); CREATE TABLE original (LIKE t);
         INSERT INTO original VALUES {}; {ODD_DISPLAY}",
        list(&|at| format!("c{at} {}", columns[at].0)),
        rows.join(", "),
    ));
    db.enable(&["t"]);
    db.sql("INSERT INTO t TABLE original; UPDATE t SET n = 1; DELETE FROM t; INSERT INTO t TABLE original; TRUNCATE t");
    db.capture();
    let printed = list(&|at| format!("(c{at} IS NOT DISTINCT FROM NULL)::int || concat(c{at})"));
    let differences = format!(
        "{PLAIN_DISPLAY}
         SELECT __$operation, place - 1, stored, source
         FROM (SELECT __$operation, id, ARRAY[{printed}] AS a FROM cdc.public_t_CT) AS c
         JOIN (SELECT id, ARRAY[{printed}] AS b FROM original) AS o USING (id),
         unnest(a, b) WITH ORDINALITY AS value (stored, source, place) WHERE stored <> source"
    );
    assert_eq!(db.sql(&differences), "");
    let counts = "SELECT __$operation, count(*) FROM cdc.public_t_CT GROUP BY 1 ORDER BY 1";
    assert_eq!((db.line(counts), db.gaps()), ("1|12 2|12 3|6 4|6".into(), "".into()));
    assert_eq!(db.line("SELECT bool_and(is_binary) FROM rowtide.instance_columns") == "t", is_binary);
    assert_eq!(db.rowtide(&["changes", "t", "--format", "jsonl"]).json_lines().len(), 30);

    db.sql("DROP TABLE t, original; DROP TYPE mood, pair, floats, price, cents; DROP EXTENSION hstore, citext, ltree, cube, isn");
    assert_eq!(db.line(counts), "1|12 2|12 3|6 4|6");
}

fn in_encoding(server: &Database, name: &str, encoding: &str) -> Database {
    server.sql(&format!("CREATE DATABASE {name} TEMPLATE template0 ENCODING '{encoding}'"));
    server.at(server.server().url(name))
}

fn assert_exact_in(encoding: &str) {
    let server = Database::postgres();
    assert_exact(&in_encoding(&server, "in_binary", encoding), true);
    assert_exact(&in_encoding(&server, "in_text", encoding), false);
}

#[test]
fn every_type_is_exact_whatever_the_display_settings() {
    assert_exact_in("UTF8");
}

#[test]
fn every_type_is_exact_in_latin1() {
    assert_exact_in("LATIN1");
}

#[test]
fn every_type_is_exact_in_sql_ascii() {
    assert_exact_in("SQL_ASCII");
}

#[test]
fn bytes_that_are_no_utf8_survive_in_a_database_with_no_encoding() {
    let db = in_encoding(&Database::postgres(), "legacy", "SQL_ASCII");
    db.sql(r"CREATE TYPE mood AS ENUM (E'caf\xe9'); CREATE TABLE t (id int PRIMARY KEY, v text, m mood)");
    db.enable(&["t"]);
    db.sql(r"INSERT INTO t VALUES (1, E'\xff\xfe', E'caf\xe9'); TRUNCATE t");
    let bytes = "convert_to(v || m, 'SQL_ASCII')";
    assert_eq!(db.stored(bytes), r"2|\xfffe636166e9 1|\xfffe636166e9");
}

#[test]
fn a_character_that_utf8_lacks_stops_capture_with_its_cause_and_a_way_on() {
    let db = in_encoding(&Database::postgres(), "legacy", "WIN1252");
    db.sql(T);
    db.enable(&["t"]);
    db.sql(r"INSERT INTO t VALUES (1, E'\x81')");
    db.rowtide(&["capture", "--once"]).fails_with(&["0x81", "pg_drop_replication_slot"]);
    db.await_answer("SELECT active FROM pg_replication_slots", "f");
    db.sql("SELECT pg_drop_replication_slot(rowtide.slot_name())");
    db.assert_gap_then_recovery("slot");
}
