use std::collections::{HashMap, HashSet};
use std::process::Command;

use rowtide_testkit::{Database, Script, SqlServer, run, wait_until};
use serde_json::{Value, json};

use super::cases::Trial;
use super::gate::{Gate, is_http_write};
use super::services::{CHANGES_IN_A_ROUND, SECRET, certificate, list};
use super::{Destination, Row, fold_events, suite};
use crate::rig::{TABLE, fill};

suite!(Webhook);

struct Webhook {
    receiver: Script,
    gate: Gate,
    options: &'static str,
}

impl Destination for Webhook {
    fn start(_: &Database) -> Webhook {
        let receiver = Script::start("receiver.py");
        receiver.call(json!(["rules", { "secret": SECRET }]));
        let port = receiver.call(json!(["listen"])).as_u64().unwrap();
        Webhook { receiver, gate: Gate::start(port as u16, is_http_write), options: "attempts=3" }
    }

    fn arguments(&self) -> Vec<String> {
        vec![format!("--to=http://127.0.0.1:{}/hook?token=hush#{}", self.gate.port, self.options)]
    }

    fn configure(&self, sync: &mut Command) {
        sync.env("ROWTIDE_WEBHOOK_SECRET", SECRET);
    }

    /// As a receiver has them that skips each id it knows.
    fn rows(&self, table: &str, _: &str) -> Vec<Row> {
        fold_events(self.distinct_events(table))
    }
}

impl Webhook {
    fn requests(&self) -> Vec<Value> {
        list(self.receiver.call(json!(["requests"])))
    }

    /// Those that were taken.
    fn events(&self, table: &str) -> Vec<Row> {
        let taken = self.requests().into_iter().filter(|request| request["status"] == 200);
        let events =
            taken.flat_map(|mut it| serde_json::from_value::<Vec<Row>>(it["events"].take()).unwrap());
        events.filter(|event| event["__$table"].as_str().unwrap().ends_with(&format!(".{table}"))).collect()
    }

    fn distinct_events(&self, table: &str) -> Vec<Row> {
        let mut ids = HashSet::new();
        self.events(table).into_iter().filter(|event| ids.insert(event["__$id"].to_string())).collect()
    }
}

#[test]
fn a_kill_at_any_step_loses_nothing_and_repeats_ids() {
    let mut trial = Trial::<Webhook>::synced();
    trial.destination.options = "batch=3";
    let rounds = trial.survive_each_step(|step| trial.kill_at_gate(&trial.destination.gate, step));
    let (events, mut by_id) = (trial.destination.events("u"), HashMap::new());
    for event in &events {
        assert_eq!(*by_id.entry(event["__$id"].to_string()).or_insert(event), event);
    }
    assert_eq!(by_id.len(), rounds * CHANGES_IN_A_ROUND);
    assert!(events.len() > by_id.len());
}

#[test]
fn a_request_is_repeated_under_its_id_and_no_sooner_than_asked() {
    let mut trial = Trial::<Webhook>::synced();
    trial.destination.options = "timeout=1";
    let answers = json!([
        { "status": 200, "late": true }, { "status": 429, "retry_after": 1 }, { "status": 503, "retry_at": 2 },
        { "status": 500 },
    ]);
    trial.destination.receiver.call(json!(["plan", answers]));
    trial.source.sql("UPDATE t SET v = 'a' WHERE id = 1; UPDATE t SET v = 'b' WHERE id = 1");
    trial.sync(&[]);
    let requests = &trial.destination.requests()[1..];
    assert!(requests.len() >= 5);
    for request in requests {
        assert_eq!([&request["id"], &request["events"]], [&requests[0]["id"], &requests[0]["events"]]);
        assert_eq!(request["path"], "/hook?token=hush");
    }
    let times: Vec<_> = requests.iter().map(|request| request["time"].as_f64().unwrap()).collect();
    assert!(times[2] - times[1] >= 1.0 && times[3] - times[2] >= 1.0, "{times:?}");
    trial.assert_equal("t");
}

#[test]
fn a_row_that_always_fails_stops_the_sync_with_its_key() {
    let trial = Trial::<Webhook>::synced();
    trial.source.sql("INSERT INTO t VALUES (3, 'c'), (4, 'poison'), (5, 'e'); DELETE FROM t WHERE id = 4");
    for status in [500, 422] {
        trial.destination.receiver.call(json!(["rules", { "poison": status }]));
        trial.try_sync(&[]).fails_with(&["main.t", "id = 4", &status.to_string()]);
        assert_eq!(json!(trial.values("t", &["id"], "")), json!([[1], [2], [3]]));
    }
    trial.destination.receiver.call(json!(["rules", { "poison": 200 }]));
    trial.sync(&[]);
    assert_eq!(trial.destination.distinct_events("t").len(), 6);
}

#[test]
fn no_row_is_blamed_for_a_receiver_that_takes_nothing() {
    let trial = Trial::<Webhook>::synced();
    let rules = |rules| trial.destination.receiver.call(json!(["rules", rules]));
    trial.source.sql("INSERT INTO t VALUES (3, 'c')");
    for (status, phrase) in [(307, "no redirect"), (401, "secret"), (404, "404")] {
        rules(json!({ "status": status }));
        let outcome = trial.try_sync(&[]);
        outcome.fails_with(&[phrase]);
        assert!(!outcome.stderr.contains("hush"));
    }
    rules(json!({ "status": 500, "secret": "whsec_b3RoZXI=" }));
    trial.try_sync(&[]).fails_with(&["even an empty batch", "secret"]);

    rules(json!({ "secret": SECRET }));
    let sync = trial.spawn();
    wait_until("the sync waits for the receiver", || sync.stderr().contains("will try again"));
    rules(json!({ "status": 200 }));
    trial.await_equal(&sync);
}

#[test]
fn batches_shrink_to_what_the_receiver_takes() {
    let trial = Trial::<Webhook>::new(Database::sqlite(), "cdc");
    trial.destination.receiver.call(json!(["rules", { "most": 100 }]));
    trial.source.sql(TABLE);
    fill(&trial.source, "t", 3000);
    trial.sync(&["t"]);
    assert_eq!(trial.destination.events("t").len(), 3000);
    assert!(trial.destination.requests().iter().filter(|request| request["status"] == 413).count() < 10);
}

#[test]
fn a_twins_late_request_is_followed_by_all_that_came_after_it() {
    let trial = Trial::<Webhook>::new(Database::postgres(), "tracking");
    trial.source.sql(&format!("{TABLE} INSERT INTO t VALUES (1, 'a')"));
    trial.sync(&["t"]);
    let receiver = &trial.destination.receiver;
    receiver.call(json!(["plan", [{ "status": 200, "held": true }]]));
    trial.source.sql("UPDATE t SET v = 'old'");
    let twin = trial.spawn();
    wait_until("the request is held", || trial.destination.requests().len() == 2);
    crate::rig::freeze(&twin, &trial.source);
    trial.source.sql("DELETE FROM t");
    trial.sync(&[]);

    receiver.call(json!(["release"]));
    let rows_without_regard_to_ids = || fold_events(trial.destination.events("t")).len();
    wait_until("the old update has landed", || rows_without_regard_to_ids() == 1);
    twin.signal("CONT");
    wait_until("the delete has followed it", || rows_without_regard_to_ids() == 0);
}

#[test]
fn tls_takes_only_a_trusted_certificate() {
    let trial = Trial::<Webhook>::new(Database::sqlite(), "cdc");
    let [own, public] = certificate(trial.source.folder());
    let url = format!(
        "https://127.0.0.1:{}#secret-env=ROWTIDE_WEBHOOK_SECRET_B",
        trial.destination.receiver.call(json!(["listen", own]))
    );
    trial.source.sql(&format!("{TABLE} INSERT INTO t VALUES (1, 'a')"));
    let mut command = trial.source.command(&["sync", "t", "--enable=cdc", "--once", "--to", &url]);
    run(command.env("ROWTIDE_WEBHOOK_SECRET_B", SECRET), "").fails_with(&["TLS", "SSL_CERT_FILE"]);
    run(command.env("SSL_CERT_FILE", public), "").ok();
    trial.assert_equal("t");
}

#[test]
fn a_dead_letter_makes_no_other_event_come_twice() {
    let mut trial = Trial::<Webhook>::synced();
    let poison = |trial: &Trial<Webhook>, status| {
        trial.destination.receiver.call(json!(["rules", { "poison": status }]))
    };
    poison(&trial, 422);
    trial.set_aside_and_replay("INSERT INTO t VALUES (8, 'poison')", |trial| drop(poison(trial, 200)));
    assert_eq!(trial.destination.events("t").len(), 5);
}

#[test]
fn an_old_and_a_new_secret_both_sign() {
    let trial = Trial::<Webhook>::synced();
    let new = "whsec_dGhlIG5leHQgc2VjcmV0IG9mIHRoZSB0ZXN0cw==";
    for (id, known) in [(3, SECRET), (4, new)] {
        trial.destination.receiver.call(json!(["rules", { "secret": known }]));
        trial.source.sql(&format!("INSERT INTO t VALUES ({id}, 'a')"));
        run(trial.command(&["--once"]).env("ROWTIDE_WEBHOOK_SECRET", format!("{new} {SECRET}")), "").ok();
    }
    trial.assert_equal("t");
}

#[test]
fn a_missing_receiver_is_waited_for_and_one_that_is_gone_is_not() {
    let trial = Trial::<Webhook>::synced();
    trial.destination.receiver.call(json!(["plan", [{ "status": 404 }, { "status": 410 }]]));
    trial.source.sql("INSERT INTO t VALUES (3, 'a')");
    trial.try_sync(&[]).fails_with(&["410 Gone", "remove the sync"]);
}

#[test]
fn events_come_from_sql_server() {
    let server = SqlServer::start();
    let trial = Trial::<Webhook>::new(server.through(&server.url()), "cdc");
    trial.follow_sql_server(&server, &[]);
    let times = json!(["2025-01-01 00:00:00.1234567", "2025-01-01 00:00:00.5-07:00"]);
    assert_eq!(json!(trial.values("t", &["at", "zoned"], "")), json!([times, times]));
}
