//! Our messages beside those of real Debezium, for the same writes.

use std::path::Path;
use std::process::Command;

use rowtide_testkit::{Background, Database, wait_until};
use serde_json::{Value, json};

use super::Kafka;
use crate::targets::cases::Trial;

/// Each type with a common value, and one at its edge.
const COLUMNS: &[(&str, &str, &str)] = &[
    ("boolean", "true", "false"),
    ("smallint", "2", "-32768"),
    ("bigint", "3", "9223372036854775807"),
    ("oid", "7", "4294967295"),
    ("real", "1.1", "NaN"),
    ("double precision", "2.5e30", "-Infinity"),
    ("numeric(12,2)", "-123.40", "0"),
    ("numeric(50)", "128", "-12345678901234567890123456789012345678901234567890"),
    ("numeric", "1.23", "1e-40"),
    ("numeric", "1.230", "1200"),
    ("money", "12.34", "-1234567.89"),
    ("text", "é\"\\", ""),
    ("varchar(9)", "v", "\n"),
    ("char(3)", "c", ""),
    ("bytea", "\\x00ff", ""),
    ("date", "2024-03-01", "0044-03-15 BC"),
    ("time", "10:11:12.123456", "24:00"),
    ("time(3)", "10:11:12.123", "00:00"),
    ("timetz", "10:11:12.5+02", "23:30-05:30"),
    ("timestamp", "2024-03-01 10:11:12.123456", "infinity"),
    ("timestamp(3)", "1969-03-01 10:11:12.123", "-infinity"),
    ("timestamp", "9999-12-31 23:59:59.999999", "12000-01-01"),
    ("timestamptz", "2024-03-01 10:11:12.12+02", "infinity"),
    ("timestamptz(3)", "1969-03-01 10:11:12+02", "12000-01-01"),
    ("timestamptz(0)", "2024-03-01 10:11:12+02", "0044-03-15 BC"),
    ("interval", "1 year 2 mons 3 days 04:05:06.7", "-1 day -100:00:01"),
    ("uuid", "a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11", "00000000-0000-0000-0000-000000000000"),
    ("json", "{\"a\":1}", "null"),
    ("jsonb", "{\"a\":1}", "[9007199254740993]"),
    ("xml", "<a/>", "b"),
    ("inet", "10.0.0.1", "::1/64"),
    ("macaddr", "08:00:2b:01:02:03", "00:00:00:00:00:00"),
    ("bit(1)", "1", "0"),
    ("bit(12)", "101000000011", "000000000000"),
    ("varbit", "1010000000", "1"),
    ("point", "(1.5,2)", "(-0.1,1e300)"),
    ("tsvector", "a b", "c"),
    ("int4range", "[1,5)", "empty"),
    ("tstzrange", "[2024-01-01,2024-02-01)", "(,)"),
    ("int[]", "{1,NULL}", "{}"),
    ("text[]", "{\"a b\",c}", "{\"NULL\",\"\\\"\"}"),
    ("numeric(5,2)[]", "{1.5}", "{-0.01,0}"),
    ("date[]", "{2024-01-01}", "{}"),
    ("timestamptz[]", "{2024-03-01 10:11:12.12+02}", "{}"),
    ("boolean[]", "{t}", "{f,NULL}"),
    ("jsonb[]", "{\"{}\"}", "{1}"),
];

fn insert(id: i32, pick: fn(&(&str, &'static str, &'static str)) -> &'static str) -> String {
    let values: String = COLUMNS.iter().map(|column| format!(", '{}'", pick(column))).collect();
    format!("INSERT INTO t VALUES ({id}, 'k'{values});")
}

fn start_debezium(source: &Database) -> Background {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR"));
    let mut java = Command::new("java");
    java.args(["-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-Duser.timezone=UTC", "-cp"]);
    java.arg(rowtide_testkit::tool("debezium/jars").join("*"));
    java.arg(folder.join("tests/sync/targets/peers/PrintEvents.java"));
    Background::start(java.arg(source.server().port().to_string()))
}

fn printed(debezium: &Background) -> Vec<Value> {
    let is_of_table = |message: &Value| message["topic"] == "rowtide.public.t";
    debezium.stdout().lines().filter_map(|line| serde_json::from_str(line).ok()).filter(is_of_table).collect()
}

/// Blanks the fields that depend on who reads the log, and when.
fn comparable(message: &Value) -> Value {
    let mut value = message["value"].clone();
    if let Some(payload) = value.get_mut("payload") {
        for name in ["ts_ms", "ts_us", "ts_ns"] {
            assert!(payload[name].take().is_i64());
            if payload["op"] == "r" {
                assert!(payload["source"][name].take().is_i64());
            }
        }
        let source = &mut payload["source"];
        assert!(source["lsn"].take().is_i64() && source["sequence"].take().is_string());
        (source["version"], source["txId"]) = (Value::Null, Value::Null);
        source["snapshot"] = (source["snapshot"] != "false").into();
    }
    json!({ "key": message["key"], "value": value })
}

/// Says where they differ.
fn differences(path: &str, ours: &Value, theirs: &Value) -> Vec<String> {
    match (ours, theirs) {
        (Value::Object(a), Value::Object(b)) if a.keys().eq(b.keys()) => {
            a.keys().flat_map(|name| differences(&format!("{path}.{name}"), &a[name], &b[name])).collect()
        }
        (Value::Array(a), Value::Array(b)) if a.len() == b.len() => (0..a.len())
            .flat_map(|place| differences(&format!("{path}[{place}]"), &a[place], &b[place]))
            .collect(),
        // Java prints 0 as 0.0.
        (Value::Number(a), Value::Number(b)) if b.is_f64() && a.as_f64() == b.as_f64() => Vec::new(),
        _ if ours == theirs => Vec::new(),
        _ => vec![format!("{path}: ours {ours}, Debezium's {theirs}")],
    }
}

#[test]
fn every_field_is_debeziums() {
    let mut trial = Trial::<Kafka<1>>::new(Database::postgres(), "cdc");
    trial.destination.options.clear();
    let columns: String =
        COLUMNS.iter().enumerate().map(|(place, it)| format!(", c{place} {}", it.0)).collect();
    trial.source.sql(&format!("CREATE TABLE t (id int, part text{columns}, PRIMARY KEY (id, part))"));
    trial.source.sql(&insert(1, |column| column.1));
    trial.sync(&["t"]);
    let debezium = start_debezium(&trial.source);
    wait_until("Debezium has its snapshot", || !printed(&debezium).is_empty());
    trial.source.sql(&format!(
        "{} {} INSERT INTO t VALUES (4, 'k'); UPDATE t SET c1 = 5, c11 = NULL WHERE id = 2;
         BEGIN; UPDATE t SET id = 5 WHERE id = 1; DELETE FROM t WHERE id = 3; COMMIT",
        insert(2, |column| column.1),
        insert(3, |column| column.2),
    ));
    trial.sync(&[]);
    let is_last = |message: &Value| message["key"]["payload"]["id"] == 3 && message["value"].is_null();
    wait_until("Debezium has all changes", || printed(&debezium).iter().any(is_last));

    assert_eq!(printed(&debezium).len(), 10);
    let [ours, theirs] = [trial.destination.messages("t"), printed(&debezium)].map(|mut messages| {
        messages.sort_by_key(|message| message["key"]["payload"]["id"].as_i64());
        messages.iter().map(comparable).collect::<Value>()
    });
    let differences = differences("", &ours, &theirs);
    assert!(differences.is_empty(), "{}", differences.join("\n"));
}
