//! Kills, failing brokers, limits and logins.

use std::collections::HashMap;

use rowtide_testkit::{Database, run, wait_until};
use serde_json::json;

use super::Kafka;
use crate::rig::TABLE;
use crate::targets::cases::Trial;
use crate::targets::gate::Gate;
use crate::targets::services::{CHANGES_IN_A_ROUND, certificate};

const NOT_LEADER: i32 = 6;
const REQUEST_TIMED_OUT: i32 = 7;
const MESSAGE_TOO_LARGE: i32 = 10;
const NOT_ENOUGH_REPLICAS: i32 = 19;
const TOPIC_AUTHORIZATION_FAILED: i32 = 29;

const SASL_HANDSHAKE: i32 = 17;
const SASL_AUTHENTICATE: i32 = 36;

impl Kafka<1> {
    fn port(&self) -> u16 {
        self.brokers.rsplit_once(':').unwrap().1.parse().unwrap()
    }

    /// Has the broker send its clients to this port.
    fn advertise(&self, port: u16) {
        self.cluster.call(json!(["control", "broker_set_host_port", 1, "127.0.0.1", port]));
    }
}

#[test]
fn a_kill_at_any_step_loses_nothing_and_repeats_ids() {
    let trial = Trial::<Kafka<1>>::synced();
    let kafka = &trial.destination;
    let is_produce = |request: &[u8]| request.get(4..6) == Some(&[0, 0]);
    let gate = Gate::start(kafka.port(), is_produce);
    let rounds = trial.survive_each_step(|step| {
        kafka.advertise(gate.port);
        let is_killed = trial.kill_at_gate(&gate, step);
        kafka.advertise(kafka.port());
        is_killed
    });
    let (messages, mut by_id) = (kafka.messages("u"), HashMap::new());
    for message in messages.iter().filter(|message| !message["value"].is_null()) {
        let content = ["op", "before", "after", "source"].map(|name| &message["value"][name]);
        assert_eq!(*by_id.entry(message["id"].to_string()).or_insert(content), content);
        assert_eq!(message["partition"], message["java_partition"]);
    }
    assert_eq!(by_id.len(), rounds * CHANGES_IN_A_ROUND);
    assert!(messages.len() > by_id.len() + rounds, "no message was repeated");
}

#[test]
fn passing_faults_neither_repeat_nor_reorder() {
    let trial = Trial::<Kafka<3>>::synced();
    let cluster = &trial.destination.cluster;
    cluster.call(json!(["fail_produce", [NOT_LEADER, REQUEST_TIMED_OUT, NOT_ENOUGH_REPLICAS]]));
    let updates = (1..=3000).map(|number| format!("UPDATE t SET v = '{number}' WHERE id = 1;"));
    trial.source.sql(&format!("BEGIN; {} COMMIT", updates.collect::<String>()));
    trial.sync(&[]);
    let story = trial.destination.story(1);
    let values = story.as_array().unwrap()[1..].iter().map(|step| step[2].as_str().unwrap().parse().ok());
    assert!(values.eq((1..=3000).map(Some)));
}

#[test]
fn a_cluster_that_is_down_is_waited_for() {
    let trial = Trial::<Kafka<1>>::synced();
    trial.destination.cluster.call(json!(["control", "broker_set_down", 1]));
    trial.source.sql("INSERT INTO t VALUES (3, 'c')");
    let sync = trial.spawn();
    wait_until("the sync has failed", || sync.stderr().contains("cannot reach kafka://"));
    trial.destination.cluster.call(json!(["control", "broker_set_up", 1]));
    trial.await_equal(&sync);
}

#[test]
fn a_row_over_the_limit_stops_the_sync_with_its_key() {
    let mut trial = Trial::<Kafka<1>>::synced();
    trial
        .source
        .sql("INSERT INTO t VALUES (3, printf('%.1000000c', 'x')); UPDATE t SET v = 'small' WHERE id = 3");
    trial.try_sync(&[]).fails_with(&["main.t", "id = 3", "message.max.bytes"]);
    assert_eq!(trial.destination.story(3), json!([]));

    trial.destination.options += "&message.max.bytes=2000000";
    let fail = |code| trial.destination.cluster.call(json!(["fail_produce", [code]]));
    fail(MESSAGE_TOO_LARGE);
    trial.try_sync(&[]).fails_with(&["rowtide.main.t", r#"{"id":3}"#, "max.message.bytes"]);
    fail(TOPIC_AUTHORIZATION_FAILED);
    trial.try_sync(&[]).fails_with(&["rowtide.main.t", "grant"]);
    trial.sync(&[]);
    trial.assert_equal("t");
}

#[test]
fn it_logs_in_over_tls() {
    let trial = Trial::<Kafka<1>>::new(Database::sqlite(), "cdc");
    let (kafka, [own, public]) = (&trial.destination, certificate(trial.source.folder()));
    let port = kafka.cluster.call(json!(["guard", kafka.port(), own, "bo", "p@ss"])).as_u64().unwrap() as u16;
    kafka.advertise(port);
    trial.source.sql(TABLE);
    let sync = |login: &str, options: &str| {
        let url = format!("kafka://{login}@127.0.0.1:{port}?schemas=false&{options}");
        let mut command = trial.source.command(&["sync", "t", "--enable=cdc", "--once", "--to", &url]);
        run(command.env("ROWTIDE_KAFKA_PASSWORD", "p@ss"), "")
    };
    sync("bo", "").fails_with(&["certificate verify failed", "ssl.ca.location"]);
    for (id, mechanism) in ["PLAIN", "scram-sha-256", "SCRAM-SHA-512"].into_iter().enumerate() {
        trial.source.sql(&format!("INSERT INTO t VALUES ({id}, 'v')"));
        let options = format!("ssl.ca.location={}&sasl.mechanism={mechanism}", public.display());
        sync("bo:wrong", &options).fails_with(&["check the user, the password"]);
        sync(if id == 0 { "bo" } else { "bo:p%40ss" }, &options).ok();
    }
    assert!(!trial.source.sql("SELECT definition FROM rowtide_syncs").contains("p%40ss"));
    kafka.advertise(kafka.port());
    trial.assert_equal("t");
}

#[test]
fn a_broker_that_goes_down_during_the_login_has_not_refused_it() {
    let trial = Trial::<Kafka<1>>::new(Database::sqlite(), "cdc");
    let (kafka, [own, public]) = (&trial.destination, certificate(trial.source.folder()));
    let guard = json!(["guard", kafka.port(), own, "bo", "pw", SASL_HANDSHAKE, SASL_AUTHENTICATE]);
    let port = kafka.cluster.call(guard).as_u64().unwrap() as u16;
    kafka.advertise(port);
    trial.source.sql(&format!("{TABLE} INSERT INTO t VALUES (1, 'v')"));
    let url = format!("kafka://bo:pw@127.0.0.1:{port}?schemas=false&ssl.ca.location={}", public.display());
    trial.source.rowtide(&["sync", "t", "--enable=cdc", "--once", "--to", &url]).ok();
    kafka.advertise(kafka.port());
    trial.assert_equal("t");
}

#[test]
fn a_row_over_the_limit_becomes_a_dead_letter_by_choice() {
    let large = "INSERT INTO t VALUES (8, 'small'); DELETE FROM t WHERE id = 8; INSERT INTO t VALUES (8, hex(zeroblob(500000)))";
    Trial::<Kafka<1>>::synced()
        .set_aside_and_replay(large, |trial| trial.destination.options += "&message.max.bytes=2000000");
}
