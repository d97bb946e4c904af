//! One change for each key.

use rowtide_testkit::{Database, on_both_engines};

use crate::support::{Capture, texts, words};

on_both_engines!(
    only_the_first_and_the_last_operation_count,
    a_new_key_nets_to_a_delete_and_an_insert,
    the_range_decides_what_is_first_and_last,
);

/// A key's steps, where `a` and `b` update that column, and its net operation and mask.
const TRUTH_TABLE: [(&str, Option<(u8, &str)>); 16] = [
    ("I", Some((2, "null"))),
    ("IDI", Some((2, "null"))),
    ("Ia", Some((2, "null"))),
    ("IDIb", Some((2, "null"))),
    ("ID", None),
    ("IaDID", None),
    ("aa", Some((4, "0x02"))),
    ("ab", Some((4, "0x06"))),
    ("aDIa", Some((4, "0x07"))),
    ("aDI", Some((4, "0x07"))),
    ("aD", Some((1, "null"))),
    ("aDID", Some((1, "null"))),
    ("DI", Some((4, "0x07"))),
    ("DIb", Some((4, "0x07"))),
    ("D", Some((1, "null"))),
    ("DIaD", Some((1, "null"))),
];

fn only_the_first_and_the_last_operation_count(db: &Database) {
    db.sql("CREATE TABLE t (id integer PRIMARY KEY, a int, b int)");
    let existing = TRUTH_TABLE.iter().enumerate().filter(|(_, (steps, _))| !steps.starts_with('I'));
    db.sql(&existing.map(|(id, _)| format!("INSERT INTO t VALUES ({id}, 0, 0);")).collect::<String>());
    db.run("enable t");
    for round in 0..5 {
        let step = |(id, (steps, _)): (usize, &(&str, _))| match steps.chars().nth(round)? {
            'I' => Some(format!("INSERT INTO t VALUES ({id}, 0, 0)")),
            'D' => Some(format!("DELETE FROM t WHERE id = {id}")),
            // Twice over, this is back where it began, and still an update.
            column => Some(format!("UPDATE t SET {column} = 1 - {column} WHERE id = {id}")),
        };
        db.commit(&TRUTH_TABLE.iter().enumerate().filter_map(step).collect::<Vec<_>>().join("; "));
    }
    let all = db.json("t");
    let [plain, masked, merged] =
        ["", "--mask", "--merge"].map(|filter| db.json(&format!("t --net {filter}")));
    for (id, (steps, expected)) in TRUTH_TABLE.into_iter().enumerate() {
        let of_key = |rows: &[serde_json::Value]| {
            rows.iter().filter(|row| row["id"] == id).cloned().collect::<Vec<_>>()
        };
        let summary = |rows: &[_]| {
            [texts(&of_key(rows), "__$operation"), texts(&of_key(rows), "__$update_mask")].concat()
        };
        let Some((operation, mask)) = expected else {
            assert!([&plain, &masked, &merged].iter().all(|rows| of_key(rows).is_empty()), "{steps}");
            continue;
        };
        assert_eq!(summary(&plain), [&operation.to_string(), "null"], "{steps}");
        assert_eq!(summary(&masked), [&operation.to_string(), mask], "{steps}");
        assert_eq!(summary(&merged), [if operation == 1 { "1" } else { "5" }, "null"], "{steps}");
        let (net, last) = (of_key(&plain).remove(0), of_key(&all).pop().unwrap());
        assert!(
            ["__$start_lsn", "a", "b"].iter().all(|field| net[field] == last[field]),
            "{steps}: {net} {last}"
        );
        assert!(net.get("__$seqval").is_none());
    }
}

fn a_new_key_nets_to_a_delete_and_an_insert(db: &Database) {
    db.sql(
        "CREATE TABLE t (id integer PRIMARY KEY, v text); INSERT INTO t VALUES (1, 'a'), (2, 'b'), (3, 'c')",
    );
    db.run("enable t");
    db.sql("UPDATE t SET id = 8 WHERE id = 3; UPDATE t SET id = 9 WHERE id = 1; UPDATE t SET id = 1 WHERE id = 2; UPDATE t SET id = 2 WHERE id = 9");
    assert_eq!(db.changes(&["t", "--net"]), ["1|3|c", "2|8|c", "4|1|b", "4|2|a"]);
}

fn the_range_decides_what_is_first_and_last(db: &Database) {
    db.capture_plain_t();
    let lsns =
        ["INSERT INTO t VALUES (1, 'a')", "UPDATE t SET v = 'b'", "DELETE FROM t"].map(|sql| db.commit(sql));
    let net = |from: usize, to: usize| {
        db.changes(&words(&format!("t --net --from {} --to {}", lsns[from], lsns[to]))).join(" ")
    };
    assert_eq!(
        [net(0, 0), net(0, 1), net(1, 1), net(1, 2), net(0, 2)],
        ["2|1|a", "2|1|b", "4|1|b", "1|1|b", ""]
    );
}
