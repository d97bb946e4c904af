//! `task add --jsonl`.

use rowtide::queue::State;
use rowtide_testkit::{Database, Outcome, on_both_engines};

use crate::support::*;

on_both_engines!(a_bad_line_is_named_and_nothing_is_added);

const CLEAN: &str = r#"{"server": "here", "program": "é", "args": {"n": 1.10}, "priority": 3}
{"server": "Here", "program": "b", "key": 7, "run-at": "2090-01-02 03:04", "max_attempts": 2, "timeout": 30}
"#;

fn add_file(db: &Database, content: &[u8]) -> Outcome {
    std::fs::write(db.folder().join("tasks.jsonl"), content).unwrap();
    db.rowtide(&["task", "add", "--jsonl", "tasks.jsonl"])
}

#[test]
fn files_as_windows_and_editors_save_them_give_the_same_tasks() {
    let db = Database::sqlite();
    db.link();
    let windows = format!("\u{feff}{}", CLEAN.replace('\n', "\r\n"));
    let variants = [
        CLEAN.into(),
        CLEAN.trim_end().into(),
        CLEAN.replace('\n', "\r").into(),
        format!("\n \t{}", CLEAN.replace('\n', " \n\n")).into(),
        windows.clone().into_bytes(),
        windows.replace("\n{", "\n\u{feff}{").into_bytes(),
        windows.encode_utf16().flat_map(u16::to_le_bytes).collect(),
        windows.encode_utf16().flat_map(u16::to_be_bytes).collect(),
    ];
    for content in variants {
        assert_eq!(add_file(&db, &content).ok(), "Added 2 tasks.");
        let listed = db.rowtide(&["task", "list", "--format", "jsonl", "--limit", "2"]).json_lines();
        let [keyed, plain] = [0, 1].map(|place| db.task(listed[place]["id"].as_i64().unwrap()));
        assert_eq!(
            (plain.program.as_deref(), plain.args.text(), plain.priority),
            (Some("é"), r#"{"n": 1.10}"#, 3)
        );
        assert_eq!((keyed.key.as_deref(), keyed.max_attempts), (Some("7"), 2));
        assert_eq!(keyed.run_at.to_string(), "2090-01-02T03:04:00Z");
        db.rowtide(&["task", "cancel", &keyed.id.to_string()]).ok();
    }
}

fn a_bad_line_is_named_and_nothing_is_added(db: &Database) {
    db.link();
    for (line, cause) in [
        (&br#"{"server": "here", "program": "a""#[..], "EOF"),
        (br#"{"server": "here", "programme": "a"}"#, "unknown field `programme`"),
        (br#"{"server": "gone", "program": "a"}"#, "no linked server gone"),
        (br#"{"program": "a"}"#, "names no server"),
        (br#"{"server": "here", "program": "a", "run_at": "01/02/2090"}"#, "01/02/2090"),
        (b"{\"server\": \"here\", \"program\": \"\xe9\"}", "UTF-8"),
        (b"[1]", "no JSON object"),
    ] {
        add_file(db, &[CLEAN.as_bytes(), line].concat()).fails_with(&["line 3", cause]);
    }
    add_file(db, &[CLEAN.repeat(8000).as_bytes(), b"}"].concat()).fails_with(&["line 16001"]);
    assert_eq!(db.count(State::Ready), 0);
}
