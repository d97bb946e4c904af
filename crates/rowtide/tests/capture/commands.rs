//! The commands that only look, and the demo.

use std::process::Command;

use rowtide::Lsn;
use rowtide_testkit::{Background, Database, on_both_engines, rowtide, run, wait_until};

use crate::support::{Capture, redate, texts};

on_both_engines!(
    inspect_shows_the_metadata_tables,
    lsn_maps_between_positions_and_times,
    status_tells_whether_changes_flow,
);

fn inspect_shows_the_metadata_tables(db: &Database) {
    db.capture_t("v text, id integer PRIMARY KEY");
    let lsn = db.commit("INSERT INTO t VALUES ('a', 1)");
    let table = db.view("CHANGE_TABLES").remove(0);
    assert_eq!(table["capture_instance"], db.instance("t"));
    assert_eq!(table["start_lsn"], db.run("lsn min t"));
    let columns = db.view("captured_columns");
    assert_eq!(
        [texts(&columns, "column_name"), texts(&columns, "column_ordinal")],
        [["v", "id"], ["1", "2"]]
    );
    assert_eq!(columns[0]["object_id"], table["object_id"]);
    assert_eq!(texts(&db.view("index_columns"), "column_id"), ["2"]);
    let real: Vec<_> =
        db.view("lsn_time_mapping").into_iter().filter(|entry| entry["tran_id"] != "0x00").collect();
    assert_eq!(texts(&real, "start_lsn"), [lsn.to_string()]);
    db.sql("ALTER TABLE t ADD later int");
    db.scan();
    assert!(texts(&db.view("ddl_history"), "ddl_command").concat().contains("later"));
    for view in rowtide::capture::View::ALL {
        let (name, rows) = (view.name, db.view(view.name).len());
        assert_eq!(db.run(&format!("inspect {name} --format csv")).lines().count(), 1 + rows, "{name}");
        assert!(db.run(&format!("inspect {name}")).starts_with(view.column_names()[0]), "{name}");
    }
}

fn lsn_maps_between_positions_and_times(db: &Database) {
    db.capture_plain_t();
    let lsns = [1, 2, 3, 4].map(|id| db.commit(&format!("INSERT INTO t VALUES ({id}, 'a')")));
    for (first, time) in
        [(Lsn::ZERO, "2026-01-01T00:00"), (lsns[1], "2026-01-02T00:00"), (lsns[3], "2026-01-03T00:00")]
    {
        redate(db, first, time);
    }
    for (relation, expected) in [
        ("largest less than", 0),
        ("largest less than or equal", 2),
        ("smallest greater than or equal", 1),
        ("Smallest Greater Than", 3),
    ] {
        let found = db.rowtide(&["lsn", "at", "2026-01-02", "--relation", relation]).ok();
        assert_eq!(found, lsns[expected].to_string(), "{relation}");
    }
    assert_eq!(db.run(&format!("lsn time {}", lsns[3])), "2026-01-03T00:00:00Z");
    db.refuses("lsn at 2025-01-01", &["no captured transaction"]);
    db.refuses(&format!("lsn time {}", Lsn::MAX), &["no captured transaction"]);
    assert_eq!(db.run("lsn increment 0x0001FFFFFFFFFFFFFFFF"), "0x00020000000000000000");
    assert_eq!(db.run("lsn decrement 0x00020000000000000000"), "0x0001FFFFFFFFFFFFFFFF");
}

fn status_tells_whether_changes_flow(db: &Database) {
    assert!(db.run("status").contains("no table is captured"));
    db.capture_plain_t();
    db.sql("INSERT INTO t VALUES (1, 'a')");
    let status = db.status();
    assert_eq!(status["state"], "stalled");
    assert!(status[db.engine().pick("unread_wal_bytes", "unread_log_entries")].as_i64().unwrap() > 0);
    assert!(db.run("status").contains("problem: no process is capturing"));
    assert_eq!(db.stored_rows(), 0);

    let job = db.spawn(&["capture"]);
    wait_until("a scan is reported", || db.status()["latency_ms"].is_number());
    let status = db.status();
    assert_eq!((&status["state"], status["problems"].to_string()), (&"running".into(), "[]".into()));
    db.sql("DROP TABLE t");
    wait_until("the drop is reported", || db.run("status").contains("t is not captured at present"));
    db.run("job stop");
    assert_eq!(db.status()["state"], "stopped");
    job.terminate().ok();
}

#[test]
fn the_demo_shows_changes_and_prints_commands_that_work() {
    let folder = tempfile::TempDir::with_prefix("it's a folder").unwrap();
    let printed = run(rowtide().arg("demo").env("TMPDIR", folder.path()), "").ok();
    assert!(
        printed.contains("orders 7: status new → paid") && printed.contains("orders 8: deleted"),
        "{printed}"
    );
    let commands: Vec<_> = printed.split_once("Go on from here:\n\n").unwrap().1.lines().collect();
    let [export, finite @ .., follow] = &commands[..] else { panic!("{printed}") };
    let shell = |command: &str| {
        let mut shell = Command::new("sh");
        shell.args(["-c", &format!("{export}\nexec {command}")]);
        shell
    };
    let outputs: Vec<_> = finite.iter().map(|command| run(&mut shell(command), "").ok()).collect();
    assert_eq!(outputs.iter().map(|output| output.lines().count()).collect::<Vec<_>>()[..2], [1, 7]);
    assert!(outputs[2].contains("main_orders"));
    let follower = Background::start(&mut shell(follow));
    run(&mut shell(r#"sqlite3 -cmd '.timeout 30000' "$ROWTIDE_DB""#), "DELETE FROM orders").ok();
    wait_until("the delete is printed", || follower.stdout().contains("orders 7: deleted"));
}
