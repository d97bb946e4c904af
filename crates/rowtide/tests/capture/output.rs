//! How changes are printed.

use std::io::{BufRead, BufReader};
use std::process::Stdio;

use rowtide_testkit::{Database, on_both_engines};

use crate::support::{Capture, numbers};

on_both_engines!(
    the_table_format_tells_what_happened,
    json_is_flat_and_exact,
    csv_keeps_formulas_from_running_and_null_apart_from_empty,
    csv_has_its_header_even_with_no_changes,
    a_value_cannot_forge_a_line_or_move_the_cursor,
    a_closed_pipe_is_no_error,
);

/// The table format without its times.
fn sentences(db: &Database, command: &str) -> Vec<String> {
    db.run(command).lines().map(|line| line.split_once("  ").unwrap().1.into()).collect()
}

fn the_table_format_tells_what_happened(db: &Database) {
    db.sql("CREATE TABLE orders (id integer PRIMARY KEY, status text, note text); INSERT INTO orders VALUES (7, 'new', NULL)");
    db.run("enable orders");
    db.sql("UPDATE orders SET status = 'paid'; INSERT INTO orders VALUES (8, '', 'NULL'), (9, NULL, NULL); DELETE FROM orders WHERE id = 8");
    let expected = [
        "orders 7: status new → paid",
        "orders 8: inserted (status '', note 'NULL')",
        "orders 9: inserted",
        "orders 8: deleted (status '', note 'NULL')",
    ];
    assert_eq!(sentences(db, "changes"), expected);
    assert_eq!(sentences(db, "changes --net"), ["orders 7: updated (status paid)", "orders 9: inserted"]);
}

fn json_is_flat_and_exact(db: &Database) {
    let engine = db.engine();
    db.capture_t(&format!("id bigint PRIMARY KEY, v text, b {}, n int", engine.pick("bytea", "blob")));
    let lsn = db.commit(&format!(
        "INSERT INTO t VALUES (9007199254740993, 'ü\"\n', {}, NULL)",
        engine.bytes(&[0, 255])
    ));
    let expected = format!(
        r#"{{"__$start_lsn":"{lsn}","__$seqval":"0x00000000000000000001","__$operation":2,"__$update_mask":"0x0F","id":9007199254740993,"v":"ü\"\n","b":"0x00FF","n":null}}"#
    );
    assert_eq!(db.run("changes t --format jsonl"), expected);
}

fn csv_keeps_formulas_from_running_and_null_apart_from_empty(db: &Database) {
    db.capture_t(r#"id integer PRIMARY KEY, "=v" text"#);
    db.sql("INSERT INTO t VALUES (-1, '=1+1'), (2, '\t@SUM(A1)'), (3, '-2,\"3\"'), (4, ''), (5, NULL), (6, 'a=b')");
    let values = |format: &str| {
        let csv = db.run(&format!("changes t --format {format}"));
        csv.lines().map(|line| line.splitn(5, ',').last().unwrap().to_owned()).collect::<Vec<_>>()
    };
    assert_eq!(
        values("csv"),
        ["id,'=v", "-1,'=1+1", "2,\"'\t@SUM(A1)\"", r#"3,"'-2,""3""""#, "4,\"\"", "5,", "6,a=b"]
    );
    assert_eq!(values("csv-raw")[..3], ["id,=v", "-1,=1+1", "2,\"\t@SUM(A1)\""]);
}

fn csv_has_its_header_even_with_no_changes(db: &Database) {
    db.capture_plain_t();
    for window in ["", "--since 2099-01-01", "--until 2001-01-01"] {
        let csv = db.run(&format!("changes t --format csv {window}"));
        assert_eq!(csv, "__$start_lsn,__$seqval,__$operation,__$update_mask,id,v");
    }
}

fn a_value_cannot_forge_a_line_or_move_the_cursor(db: &Database) {
    db.capture_plain_t();
    db.sql(&format!("INSERT INTO t VALUES (1, 'a\nb\u{1b}[2J\u{9b}'), (2, '{}')", "é".repeat(100)));
    let shortened = format!("t 2: inserted (v {}…)", "é".repeat(60));
    assert_eq!(sentences(db, "changes"), [r"t 1: inserted (v a\nb\u{1b}[2J\u{9b})", &shortened]);
    db.rowtide(&["enable", "no\u{1b}[2J"]).fails_with(&[r"no\u{1b}[2J"]);
    db.rowtide(&["enable", "no\nfix: rm"]).fails_with(&["no\n  fix: rm\nfix: check"]);
}

fn a_closed_pipe_is_no_error(db: &Database) {
    db.capture_plain_t();
    db.commit(&format!("INSERT INTO t SELECT n, 'a' FROM {}", numbers(1, 5000)));
    for arguments in [&["changes", "--format", "jsonl"][..], &["changes", "--net"], &["changes", "--follow"]]
    {
        let mut child = db.command(arguments).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        BufReader::new(child.stdout.take().unwrap()).lines().next().unwrap().unwrap();
        let output = child.wait_with_output().unwrap();
        let said = String::from_utf8_lossy(&output.stderr);
        assert!(output.status.success() && !said.contains("error"), "{arguments:?}: {said}");
    }
}
