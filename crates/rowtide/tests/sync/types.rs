//! Values arrive exactly, in columns of fitting types.

use crate::rig::{Rig, on};

on!(postgres: edge_values_arrive_whatever_the_display_settings);
on!(sqlite: sqlite_values_keep_their_storage_class);
on!([postgres_to_sqlite]: postgres_types_map_to_sqlite);
on!([sqlite_to_postgres]: sqlite_types_map_to_postgres);

/// One row comes by the copy, and one as a change.
fn copy_and_change(rig: &Rig, columns: &str, values: &str) {
    rig.source.sql(&format!("CREATE TABLE t (id integer PRIMARY KEY, {columns})"));
    for id in [1, 2] {
        rig.source.sql(&format!("INSERT INTO t VALUES ({id}, {values})"));
        rig.sync(&["t"]);
    }
    assert!(rig.verify(&[]).ok().ends_with("2 rows, equal"));
}

fn edge_values_arrive_whatever_the_display_settings(rig: &Rig) {
    let settings =
        "ALTER ROLE postgres SET DateStyle = 'SQL,DMY'; ALTER ROLE postgres SET extra_float_digits = 0;
                    ALTER ROLE postgres SET bytea_output = escape";
    rig.source
        .sql(&format!("CREATE TYPE mood AS ENUM ('fine'); CREATE DOMAIN cents AS numeric(9,2); {settings}"));
    copy_and_change(
        rig,
        "a numeric, b numeric, c date, d date, e time, f jsonb, g float8, h bytea, i text[], j interval,
         k char(3), l timestamptz, m mood, n cents, o int4range, p bit(2), q mood[]",
        r#"'NaN', 1e-40, 'infinity', '0044-03-15 BC', '24:00', '{"n": 9007199254740993}', 0.1::float8 + 0.2, '\x00ff',
           '{"a,b",NULL}', '1 mon -2 days', 'x', '2026-03-04 05:06:07.000008+02', 'fine', 1.5, '[1,5)', B'10', '{fine}'"#,
    );
    rig.source.sql("ALTER ROLE postgres RESET ALL");
    rig.assert_equal("t");
}

fn sqlite_values_keep_their_storage_class(rig: &Rig) {
    copy_and_change(
        rig,
        "a, b, c, d, e integer, f real, g text",
        "'007', 1.0, x'00ff', 7, 'text', 9e999, 'a' || char(0) || 'b'",
    );
    let query = "SELECT quote(a), quote(b), quote(c), quote(d), quote(e), f, hex(g) FROM t";
    assert_eq!(rig.target.sql(query), rig.source.sql(query));
}

fn postgres_types_map_to_sqlite(rig: &Rig) {
    copy_and_change(
        rig,
        "a boolean, b numeric(12,2), c numeric, d float8, e bytea, f timestamptz, g jsonb",
        r#"true, 12.5, 0.12345678901234567890123, 'NaN', '\x00ff', '2026-01-02 03:04:05+01', '{"a": 1}'"#,
    );
    let types = rig.rows("SELECT type FROM pragma_table_info('t')");
    assert_eq!(types, "INTEGER BOOLEAN DECIMAL(12,2) TEXT REAL BLOB TEXT TEXT");
    let row = r#"1|12.5|0.12345678901234567890123|NaN|00FF|2026-01-02 02:04:05+00|{"a": 1}"#;
    assert_eq!(rig.rows("SELECT DISTINCT a, b, c, d, hex(e), f, g FROM t"), row);
}

fn sqlite_types_map_to_postgres(rig: &Rig) {
    copy_and_change(
        rig,
        "a boolean, b varchar(2), c real, d blob, e datetime, f",
        "1, 'too long', 0.1, x'00ff', '2026-01-02T03:04:05Z', 7",
    );
    let types = rig.rows("SELECT DISTINCT pg_typeof(id), pg_typeof(a), pg_typeof(d), pg_typeof(e) FROM t");
    assert_eq!(types, "bigint|boolean|bytea|timestamp without time zone");
    assert_eq!(
        rig.rows("SELECT DISTINCT a, b, c, d, e, f FROM t"),
        r"t|too long|0.1|\x00ff|2026-01-02 03:04:05|7"
    );
}
