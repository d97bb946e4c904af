//! The commands besides `sync`.

use rowtide_testkit::{SqlServer, wait_until};
use serde_json::{Value, json};

use super::rig::{Rig, TABLE};

fn json_of(server: &SqlServer, arguments: &[&str]) -> Value {
    serde_json::from_str(&server.rowtide(&[arguments, &["--format=json"]].concat()).ok()).unwrap()
}

#[test]
fn capture_is_enabled_read_and_disabled() {
    let rig = Rig::to_sqlite("cdc");
    let (server, source) = (&rig.server, &rig.source);
    server.sql(&format!("{TABLE} CREATE TABLE [Order Lines] (id int PRIMARY KEY, note nvarchar(max))"));
    assert!(server.rowtide(&["enable", "*", "--dry-run"]).ok().contains("Would capture dbo.t as dbo_t"));
    server.rowtide(&["changes"]).fails_with(&["no table of this database is captured"]);
    assert!(
        server.rowtide(&["enable", "[order lines]", "--instance=lines"]).ok().contains("max text repl size")
    );
    assert!(server.rowtide(&["enable", "*"]).ok().contains("Already capturing dbo.Order Lines as lines"));

    server.sql("INSERT t VALUES (1, 'a'), (2, 'b'); INSERT [Order Lines] VALUES (7, 'x'); UPDATE t SET v = 'c' WHERE id = 1");
    server.sql("DELETE t WHERE id = 2");
    assert_eq!(source.changes(&["t", "--old"]), ["2|1|a", "2|2|b", "3|1|a", "4|1|c", "1|2|b"]);
    assert_eq!(source.changes(&["T", "--net"]), ["2|1|c"]);
    assert_eq!(source.changes(&["t", "--key=2", "--since=1h"]), ["2|2|b", "1|2|b"]);
    assert!(server.rowtide(&["changes", "t"]).ok().contains("t 1: v a → c"));
    let all = server.rowtide(&["changes", "--format=jsonl"]).json_lines();
    let tables: Vec<_> = all.iter().map(|change| change["__$table"].as_str().unwrap()).collect();
    assert_eq!(tables, ["dbo.t", "dbo.t", "dbo.Order Lines", "dbo.t", "dbo.t"]);
    let update = all[3]["__$start_lsn"].as_str().unwrap();
    assert_eq!(source.changes(&["t", "--from", update, "--to", update]), ["4|1|c"]);

    assert_eq!(server.rowtide(&["disable", "lines"]).ok(), "Disabled dbo.Order Lines (lines).");
    server.rowtide(&["disable", "--all"]).ok();
    assert_eq!(server.sql("SELECT COUNT(*) FROM sys.tables WHERE is_tracked_by_cdc = 1"), "0");
}

#[test]
fn following_prints_each_change_once() {
    let server = SqlServer::start();
    server.sql(TABLE);
    server.rowtide(&["enable", "t"]).ok();
    let follower = server.spawn(&["changes", "t", "--follow", "--format=jsonl"]);
    for id in 1..=3 {
        server.sql(&format!("INSERT t VALUES ({id}, 'a')"));
        wait_until("the change is printed", || follower.stdout().lines().count() >= id);
    }
    let ids: Vec<_> = follower.terminate().json_lines().iter().map(|change| change["id"].clone()).collect();
    assert_eq!(json!(ids), json!([1, 2, 3]));
}

#[test]
fn tracking_is_enabled_read_and_disabled() {
    let server = SqlServer::start();
    server.sql(&format!("{TABLE} CREATE TABLE heap (n int); INSERT t VALUES (1, 'a'), (2, 'b')"));
    server.rowtide(&["track", "heap"]).fails_with(&["dbo.heap has no primary key"]);
    assert!(server.rowtide(&["track", "*", "--retention=12h"]).ok().contains("kept for 12 hours"));
    let before = server.sql("SELECT CHANGE_TRACKING_CURRENT_VERSION()");
    server.sql("UPDATE t SET v = 'c' WHERE id = 1; DELETE t WHERE id = 2; INSERT t VALUES (3, 'd')");
    let changes = server.rowtide(&["changes", "t", "--version", &before, "--format=jsonl"]).json_lines();
    let brief: Vec<_> =
        changes.iter().map(|it| json!([it["SYS_CHANGE_OPERATION"], it["id"], it["v"]])).collect();
    assert_eq!(json!(brief), json!([["U", 1, "c"], ["D", 2, null], ["I", 3, "d"]]));
    server.rowtide(&["changes", "t", "--version=999"]).fails_with(&["999 is none of them", "reinitialize"]);
    assert_eq!(json_of(&server, &["status"])["tracking"]["tables"][0]["key"], json!(["id"]));
    assert_eq!(server.rowtide(&["untrack", "t"]).ok(), "dbo.t is no longer tracked.");
}

#[test]
fn status_gives_the_call_that_lifts_a_near_ceiling() {
    let rig = Rig::to_sqlite("cdc");
    let server = &rig.server;
    server.sql(TABLE);
    server.rowtide(&["enable", "t"]).ok();
    server.sql(&(1..=30).map(|id| format!("INSERT t VALUES ({id}, 'a');")).collect::<String>());
    rig.capture();
    server.rowtide(&["job", "set", "--maxtrans=500", "--maxscans=10", "--pollinginterval=5"]).ok();
    let capture = &json_of(server, &["status"])["capture"];
    assert_eq!(json!([capture["ceiling"], capture["load"], capture["problems"]]), json!([1000.0, 0.5, []]));

    server.rowtide(&["job", "set", "--maxtrans=1", "--maxscans=3"]).ok();
    let status = server.rowtide(&["status"]).ok();
    let fix = status.split_once("ceiling of 0.6; fix: ").unwrap_or_else(|| panic!("{status}")).1;
    server.sql(fix.split_inclusive(';').next().unwrap());
    assert_eq!(json_of(server, &["job", "show", "capture"])[0]["maxtrans"], 100);
    assert_eq!(json_of(server, &["status"])["capture"]["problems"], json!([]));

    for action in ["stop", "stop", "start", "start"] {
        server.rowtide(&["job", action]).ok();
    }
    assert!(server.rowtide(&["job", "set", "--retention=2d"]).ok().contains("retention 2880 min"));
}

#[test]
fn bad_input_is_refused_with_its_fix() {
    let server = SqlServer::start();
    server.sql(TABLE);
    server.rowtide(&["capture"]).fails_with(&["does not work on a SQL Server"]);
    server.rowtide(&["enable", "absent"]).fails_with(&["there is no table absent"]);
    server.rowtide(&["enable", "t", "--columns=id,x"]).fails_with(&["has no column x"]);
    server.rowtide(&["enable", "t", "--on-truncate=record"]).fails_with(&["refuses to truncate"]);
    server.rowtide(&["enable", "[t'; DROP TABLE t; --]"]).fails_with(&["there is no table"]);
    server
        .rowtide(&["sync", "t", "--to=-", "--once"])
        .fails_with(&["keeps nothing in SQL Server", "--state"]);
    server
        .rowtide(&["sync", "t", "--to=copy.db", "--once"])
        .fails_with(&["dbo.t is not captured", "--enable"]);
    for (filter, cause) in [("--where=id > RAND()", "it has RAND"), ("--where=absent = 1", "absent")] {
        let sync = ["sync", "t", "--to=copy.db", "--once", "--enable=cdc", filter];
        server.rowtide(&sync).fails_with(&["the row filter of dbo.t is refused", cause]);
    }
    assert!(
        server
            .rowtide(&["sync", "t", "--to=new.db", "--enable=cdc", "--dry-run"])
            .ok()
            .contains("would enable")
    );
    assert_eq!(json_of(&server, &["status"])["capture"], Value::Null);

    let wrong = server.through(&server.url().replace(server.password(), "hunter2")).rowtide(&["status"]);
    wrong.fails_with(&["cannot connect"]);
    assert!(!wrong.stderr.contains("hunter2"));
}
