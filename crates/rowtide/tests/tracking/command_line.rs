//! `track`, `untrack`, `changes --version`, and what the other commands say of tracking.

use rowtide_testkit::on_both_engines;
use serde_json::json;

use crate::cleanup::age;
use crate::*;

on_both_engines!(
    changes_come_in_every_format,
    bad_input_is_named,
    status_and_cleanup_cover_tracking,
    an_open_writer_holds_up_no_reader,
    it_runs_beside_capture
);

fn changes_come_in_every_format(database: &Database) {
    tracked_table(database, "(1, 'a'), (2, 'b')");
    assert!(
        database.rowtide(&["track", "T", "--track-columns"]).ok().contains(".t is tracked from version 0.")
    );
    database.sql(
        "UPDATE t SET v = '=x' WHERE id = 1; DELETE FROM t WHERE id = 2; INSERT INTO t VALUES (3, 'c', 7)",
    );
    let read = |format| database.rowtide(&["changes", "t", "--version", "0", "--format", format]);
    let for_people = read("table");
    assert_eq!(for_people.ok(), "2  t 2: deleted\n1  t 1: updated, v =x\n3  t 3: inserted, v c, n 7");
    assert_eq!(for_people.stderr, "Current version: 3\n");
    let update = json!({
        "SYS_CHANGE_VERSION": 1, "SYS_CHANGE_CREATION_VERSION": null, "SYS_CHANGE_OPERATION": "U",
        "SYS_CHANGE_COLUMNS": "0x0000000002000000", "SYS_CHANGE_CONTEXT": null, "id": 1, "v": "=x", "n": null,
    });
    assert_eq!(read("jsonl").json_lines()[1], update);
    assert!(
        read("csv").ok().ends_with(
            "SYS_CHANGE_CONTEXT,id,v,n\n2,,D,,,2,,\n1,,U,0x0000000002000000,,1,'=x,\n3,3,I,,,3,c,7"
        )
    );
    assert_eq!(database.rowtide(&["changes", "t", "--version", "3"]).ok(), "");
}

fn bad_input_is_named(database: &Database) {
    database.sql(&format!("{TABLE}; CREATE TABLE keyless (id int); CREATE VIEW w AS SELECT * FROM t"));
    for (arguments, phrase) in [
        (&["track", "t", "keyless"][..], "keyless has no primary key"),
        (&["track", "w"], "is a view"),
        (&["track", "missing"], "there is no table missing"),
        (&["track", "missing*"], "no table matches"),
        (&["track", "t", "--retention", "0"], "retention is out of range"),
        (&["track", "t", "--retention", "99999999999"], "out of range"),
        (&["changes", "t", "--version", "0"], "t is not tracked"),
        (&["changes", "--version", "0"], "reads one table"),
    ] {
        database.rowtide(arguments).fails_with(&[phrase, "fix:"]);
    }
    assert_eq!(tracking::settings(&mut database.connect()).unwrap(), None);
    assert_eq!(database.rowtide(&["untrack", "t"]).ok(), "None of these tables is tracked.");
    database.rowtide(&["track", "t"]).ok();
    database
        .rowtide(&["changes", "t", "--version", "1"])
        .fails_with(&["above the current version", "reinitialize"]);
}

fn status_and_cleanup_cover_tracking(database: &Database) {
    tracked_table(database, "");
    let settings = ["track", "--retention", "90m", "--consumer-limit", "1d", "--auto-cleanup", "off"];
    assert_eq!(database.rowtide(&settings).ok(), "Changes are kept for 90 minutes.");
    database.sql("INSERT INTO t (id) VALUES (1)");
    age(database, 1);
    assert_eq!(database.rowtide(&["cleanup"]).ok(), "Deleted 1 change row.");
    let expected = json!({
        "version": 1, "retention_minutes": 90, "consumer_limit_minutes": 1440, "auto_cleanup": false,
        "patterns": [], "problems": [],
        "tables": [{"table": database.engine().pick("public.t", "main.t"), "key": ["id"], "tracks_columns": false, "min_valid_version": 1}],
    });
    let status: serde_json::Value =
        serde_json::from_str(&database.rowtide(&["status", "--format", "json"]).ok()).unwrap();
    assert_eq!(status["tracking"], expected);
}

fn an_open_writer_holds_up_no_reader(database: &Database) {
    tracked_table(database, "");
    database.sql("INSERT INTO t (id) VALUES (1)");
    let mut writer = database.client();
    writer.sql("BEGIN; INSERT INTO t (id) VALUES (2)");
    let read = database.rowtide(&["changes", "t", "--version", "0"]);
    assert_eq!((&*read.ok(), &*read.stderr), ("1  t 1: inserted, v NULL, n NULL", "Current version: 1\n"));
}

fn it_runs_beside_capture(database: &Database) {
    tracked_table(database, "(1, 'a')");
    database.rowtide(&["enable", "*"]).ok();
    database.sql("UPDATE t SET v = 'b'");
    database.rowtide(&["track", "t", "--track-columns"]).ok();
    database.sql("INSERT INTO t (id) VALUES (2)");
    assert_eq!(database.rowtide(&["changes", "--format", "jsonl"]).json_lines().len(), 2);
    assert_eq!(changes(database, 0), "U|1 I|2");
    database.rowtide(&["uninstall"]).ok();
}
