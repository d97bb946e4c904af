//! The dashboard, in Chromium and over plain HTTP.

use std::io::{Read, Write};

use rowtide_testkit::{Database, on_both_engines, tool};

use crate::*;

on_both_engines!(someone_on_call_finds_their_way_in_a_browser);

fn someone_on_call_finds_their_way_in_a_browser(db: &Database) {
    let copy = Database::sqlite();
    shop(db);
    db.sql("INSERT INTO orders VALUES (7, 'new'), (8, 'new')");
    db.sql("UPDATE orders SET status = '<img src=x onerror=alert(1)>' WHERE id = 7; DELETE FROM orders WHERE id = 8");
    db.rowtide(&["capture", "--once"]).ok();
    db.rowtide(&["sql", "-q", "ALTER TABLE orders ADD [<b>note] int"]).ok();
    db.rowtide(&["server", "add", "here", db.url()]).ok();
    let add = ["task", "add", "--server", "here", "--program", "fail", "--max-attempts", "1"];
    db.rowtide(&add).ok();
    db.rowtide(&[&add[..], &["--run-at", "2d"]].concat()).ok();
    let config = "[worker.here]\n[programs]\nfail = ['sh', '-c', 'echo \"<script>oops\" >&2; exit 3']";
    write_config(db, &format!("{config}\n[sync.warehouse]\ntables = ['orders']\nto = '{}'", copy.url()));
    let served = Served::start(db);
    let mut node = Command::new("node");
    node.arg(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/service/on_call.cjs")).args([&served.url, TOKEN]);
    run(node.arg(served.process.id().to_string()).env("NODE_PATH", tool("browser/node_modules")), "").ok();
}

#[test]
fn no_data_and_no_action_without_the_token() {
    let db = Database::sqlite();
    shop(&db);
    db.sql("INSERT INTO orders VALUES (1, 'secret-word')");
    let served = Served::of(db.command(&["serve", "--http", "127.0.0.1:0"]).env_remove("ROWTIDE_HTTP_TOKEN"));
    let token = served.url.split_once("?token=").unwrap().1;
    let with_token = ["--oauth2-bearer", token];
    wait_until("the row is shown", || served.curl("pages/changes", &with_token).1.contains("secret-word"));
    for options in [&[][..], &["--oauth2-bearer", &token[1..]], &["--header", "Authorization: Bearer "]] {
        for (method, path) in
            [("GET", ""), ("GET", "pages/changes"), ("GET", "pages/tasks"), ("POST", "actions/cancel?task=1")]
        {
            assert_eq!(served.curl(path, &[options, &["--request", method]].concat()).0, 401, "{path}");
        }
    }
    assert_eq!(served.curl(&format!("?token={token}"), &[]).0, 200);
    assert_eq!(served.curl("actions/cancel?task=1", &with_token).0, 405);
    assert!(!served.curl("metrics", &[]).1.contains("secret-word"));
    assert!(served.curl("", &["--include"]).1.contains("content-security-policy: default-src 'none'"));
    assert!(!Served::start(&db).process.stdout().contains(TOKEN));
}

#[test]
fn bad_requests_end_only_themselves() {
    let db = Database::sqlite();
    shop(&db);
    let served = Served::start(&db);
    let address = served.url.split('/').nth(2).unwrap();
    let _silent = std::net::TcpStream::connect(address).unwrap();
    let (mut garbled, mut answer) = (std::net::TcpStream::connect(address).unwrap(), String::new());
    garbled.write_all(b"\x16\x03\x01 no HTTP\r\n\r\n").unwrap();
    garbled.read_to_string(&mut answer).unwrap();
    assert!(answer.starts_with("HTTP/1.1 400"), "{answer}");
    for path in ["pages/nothing", "pages/overview?db=nothing", "pages/tasks?task=x"] {
        assert_eq!(served.curl(path, &["--oauth2-bearer", TOKEN]).0, 400, "{path}");
    }
    for (path, phrase) in [
        ("changes?since=whenever", "whenever"),
        ("changes?before=1", "damaged"),
        ("changes?table=%3Cb%3E", "no such table"),
        ("changes?key=%27%3Cb%3E", "value=\"'&lt;b&gt;\""),
        ("tasks?state=%3Cb%3E", "&lt;b&gt;"),
    ] {
        assert!(served.page(path).contains(phrase), "{path}: {}", served.page(path));
    }
}

#[test]
fn the_live_demo_shows_a_running_workload_and_leaves_nothing() {
    let db = Database::sqlite();
    let mut command = db.command(&["demo", "--live", "--http", "127.0.0.1:0"]);
    let served = Served::of(command.env("ROWTIDE_HTTP_TOKEN", TOKEN).env("TMPDIR", db.folder()));
    for (page, phrase) in [
        ("overview", "running"),
        ("changes", "paid"),
        ("schema", "note"),
        ("tasks?state=succeeded", "send-receipt"),
    ] {
        wait_until(&format!("{page} shows {phrase}"), || served.page(page).contains(phrase));
    }
    served.process.terminate().ok();
    assert!(db.folder().read_dir().unwrap().all(|entry| !entry.unwrap().path().is_dir()));
}
