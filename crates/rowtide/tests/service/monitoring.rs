//! `/healthz` and `/metrics`.

use rowtide_testkit::{Database, free_port, tool};

use crate::*;

#[test]
fn health_fails_while_capture_waits_for_a_lock_or_the_server_is_down() {
    let db = Database::postgres();
    shop(&db);
    let served = Served::start(&db);
    served.await_health(200, "ok");
    let mut holder = db.client();
    holder.sql("BEGIN; LOCK cdc.public_orders_ct");
    db.sql("INSERT INTO orders VALUES (1, 'new')");
    served.await_health(503, "postgres: capture is stalled");
    wait_until("the blocker is named", || served.page("overview").contains("waits for a lock that session"));
    drop(holder);
    served.await_health(200, "ok");
    db.server().stop();
    served.await_health(503, "cannot be read");
    assert!(served.curl("metrics", &[]).1.contains("rowtide_up{database=\"postgres\"} 0"));
    db.server().resume();
    served.await_health(200, "ok");
    assert_eq!(db.changes(&["orders"]), ["2|1|new"]);
}

#[test]
fn prometheus_scrapes_the_metrics_and_raises_the_example_alerts() {
    const NAME: &str = "odd \"name\"\\\n";
    let (db, copy) = (Database::postgres(), Database::sqlite());
    shop(&db);
    db.sql("CREATE TABLE gone (id int PRIMARY KEY); CREATE TABLE watched (id int PRIMARY KEY)");
    for command in [&["enable", "gone"][..], &["track", "watched"], &["server", "add", "here", db.url()]] {
        db.rowtide(command).ok();
    }
    db.rowtide(&["task", "add", "--server", "here", "--program", "later"]).ok();
    db.sql("INSERT INTO orders VALUES (1, 'new'), (2, 'new'); DROP TABLE gone");
    let table = format!(
        "[database.{NAME:?}]\ndb = '{}'\nsync.copy = {{ tables = ['orders'], to = '{}' }}",
        db.url(),
        copy.url()
    );
    write_config(&db, &table);
    let served = Served::start(&db);

    let rules = concat!(env!("CARGO_MANIFEST_DIR"), "/../../packaging/prometheus-alerts.yml");
    let settings = serde_json::json!({
        "global": { "scrape_interval": "500ms", "evaluation_interval": "500ms" },
        "rule_files": [rules],
        "scrape_configs": [{ "job_name": "rowtide", "static_configs": [{ "targets": [served.url.split('/').nth(2)] }] }],
    });
    std::fs::write(db.folder().join("prometheus.yml"), settings.to_string()).unwrap();
    let address = format!("127.0.0.1:{}", free_port());
    let mut command = Command::new(tool("browser/conda/bin/prometheus"));
    let _prometheus =
        Background::start(command.arg(format!("--web.listen-address={address}")).current_dir(db.folder()));
    let query = |expression: &str| {
        let mut curl = Command::new("curl");
        curl.args(["--silent", "--noproxy", "*", "--data-urlencode", &format!("query={expression}")]);
        let answer = run(curl.arg(format!("http://{address}/api/v1/query")), "").stdout;
        serde_json::from_str(&answer)
            .map_or(serde_json::Value::Null, |json: serde_json::Value| json["data"]["result"][0].clone())
    };
    wait_until("the gap raises its alert", || {
        query("ALERTS{alertname='RowtideGap'}")["metric"]["database"] == NAME
    });
    wait_until("the changes are counted", || query("rowtide_capture_changes_total")["value"][1] == "2");
    assert_eq!(query("rowtide_queue_tasks{server='here', state=~'ready|scheduled'} > 0")["value"][1], "1");
    let text = std::fs::read_to_string(rules).unwrap();
    for metric in text.split([' ', '{']).filter(|word| word.starts_with("rowtide_")) {
        wait_until(&format!("{metric} is scraped"), || !query(metric).is_null());
    }
}
