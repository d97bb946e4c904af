//! Types, and changes of columns.

use rowtide_testkit::Database;
use serde_json::json;

use super::Folder;
use crate::targets::cases::Trial;

#[test]
fn values_arrive_typed_and_exact() {
    let nines = format!("-{}.9999999999", "9".repeat(28));
    let columns = [
        ("boolean", "true", "boolean", "true"),
        ("smallint", "-32768", "long", "-32768"),
        ("real", "1.1", "float", "1.1"),
        ("double precision", "NaN", "double", "NaN"),
        ("numeric(5,2)", "-123.4", "decimal(5,2)", "-123.40"),
        ("numeric(38,10)", &nines, "decimal(38,10)", &nines),
        ("numeric", "1e-20", "string", "0.00000000000000000001"),
        ("bytea", "abc", "binary", "abc"),
        ("date", "0001-01-01", "date", "0001-01-01"),
        ("timestamp", "9999-12-31 23:59:59.999999", "timestamp_ntz", "9999-12-31T23:59:59.999999"),
        ("timestamptz", "2025-01-01 00:00-07", "timestamp", "2025-01-01T07:00:00Z"),
        ("time", "24:00", "string", "24:00:00"),
        ("jsonb", r#"{"n":9007199254740993}"#, "string", r#"{"n": 9007199254740993}"#),
        ("int[]", "{1,NULL}", "string", "{1,NULL}"),
    ];
    let trial = Trial::<Folder>::new(Database::postgres(), "cdc");
    let each = |part: &dyn Fn(usize) -> String| (0..columns.len()).map(part).collect::<Vec<_>>().join(", ");
    let values = each(&|place| format!("'{}'", columns[place].1));
    let definitions = each(&|place| format!("c{place} {}", columns[place].0));
    trial.source.sql(&format!(
        "CREATE TABLE t (id int PRIMARY KEY, {definitions}); INSERT INTO t VALUES (1, {values})"
    ));
    trial.sync(&["t", "--mode=history"]);
    trial.source.sql(&format!(
        "INSERT INTO t VALUES (2, {values}); INSERT INTO t VALUES (3); UPDATE t SET c0 = false WHERE id = 3"
    ));
    trial.sync(&[]);

    let texts = each(&|place| format!("CAST(c{place} AS text) AS c{place}"));
    let rows = trial
        .destination
        .query("t", &format!(r#"SELECT "__$operation", {texts} FROM orders ORDER BY id, 1"#));
    assert_eq!(
        json!(rows.iter().map(|row| &row["__$operation"]).collect::<Vec<_>>()),
        json!([2, 2, 2, 3, 4])
    );
    let types = &trial.destination.call("describe", "t", &[])["types"];
    for (place, (_, _, type_name, text)) in columns.into_iter().enumerate() {
        let name = format!("c{place}");
        assert_eq!(
            json!([types[&name], rows[0][&name], rows[1][&name], rows[2][&name]]),
            json!([type_name, text, text, null])
        );
    }
    assert_eq!(types["__$commit_time"], "timestamp");
}

#[test]
fn a_value_that_does_not_fit_stops_the_sync() {
    let trial = Trial::<Folder>::new(Database::postgres(), "cdc");
    trial.source.sql("CREATE TABLE t (id int PRIMARY KEY, v text, day date, n numeric(5,2))");
    trial.sync(&["t"]);
    trial
        .source
        .sql("INSERT INTO t VALUES (1, 'a', NULL, 1), (2, 'b', 'infinity', 1), (3, 'c', NULL, 'NaN')");
    trial.try_sync(&[]).fails_with(&["public.t", "id = 2", "column day"]);
    trial.try_sync(&["t", "--exclude-columns=day"]).fails_with(&["id = 3", "column n"]);
    assert_eq!(trial.destination.count("t"), 0);
    trial.sync(&["t", "--exclude-columns=n"]);
    trial.assert_equal("t");
}

#[test]
fn columns_are_added_renamed_and_widened() {
    let trial = Trial::<Folder>::new(Database::postgres(), "cdc");
    let change = |script: &str| {
        trial.source.sql(script);
        trial.try_sync(&["t"])
    };
    change("CREATE TABLE t (id int PRIMARY KEY, a int, b text); INSERT INTO t VALUES (1, 1, 'b')").ok();
    change("ALTER TABLE t ADD c text; INSERT INTO t VALUES (2, 2, 'b', 'c')").ok();
    assert_eq!(trial.destination.count("t"), 2);
    change(
        "ALTER TABLE t RENAME b TO d; ALTER TABLE t ALTER a TYPE bigint; UPDATE t SET a = 5e9 WHERE id = 2",
    )
    .ok();
    let values = |columns| json!(trial.values("t", columns, ""));
    assert_eq!(
        values(&["a", "b", "c", "d"]),
        json!([[1, null, null, "b"], [5_000_000_000_i64, null, "c", "b"]])
    );

    change("ALTER TABLE t DROP c").ok();
    change("ALTER TABLE t ADD c text").ok();
    assert_eq!(values(&["c"]), json!([[null], [null]]));

    change("ALTER TABLE t ALTER a TYPE text").fails_with(&["column a", "has long", "--rename-column"]);
    trial.sync(&["t", "--rename-column=a=a_text"]);
    assert_eq!(values(&["a_text"]), json!([["1"], ["5000000000"]]));
    change(r#"ALTER TABLE t ADD "x y" int"#).fails_with(&["x y", "--rename-column"]);
}

#[test]
fn a_value_that_does_not_fit_becomes_a_dead_letter_by_choice() {
    let mut trial = Trial::<Folder>::synced();
    trial.source.sql("ALTER TABLE t ADD day date");
    let correct = |trial: &mut Trial<Folder>| drop(trial.source.sql("UPDATE t SET day = NULL WHERE id = 8"));
    trial.set_aside_and_replay("INSERT INTO t VALUES (8, 'v', 'soon')", correct);
}

#[test]
fn a_dead_letter_in_a_copy_costs_no_other_row() {
    let mut trial = Trial::<Folder>::new(Database::sqlite(), "cdc");
    trial.destination.options = "interval=3600";
    trial.source.sql("CREATE TABLE t (id integer PRIMARY KEY, v text, day date)");
    crate::rig::fill(&trial.source, "t", 6000);
    trial.source.sql("UPDATE t SET day = 'soon' WHERE id IN (10, 5900)");
    trial.sync(&["t", "--on-reject=dead-letter"]);
    assert_eq!(trial.destination.count("t"), 5998);
}
