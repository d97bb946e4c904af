mod debezium;
mod faults;

use std::collections::{BTreeMap, HashSet};

use rowtide_testkit::{Database, Script, SqlServer};
use serde_json::{Value, json};

use super::cases::Trial;
use super::services::list;
use super::{Destination, Row, suite};
use crate::rig::TABLE;

suite!(Kafka<3>);

struct Kafka<const BROKERS: usize> {
    cluster: Script,
    brokers: String,
    schema: &'static str,
    options: String,
}

impl<const BROKERS: usize> Destination for Kafka<BROKERS> {
    fn start(source: &Database) -> Self {
        let cluster = Script::start("cluster.py");
        let brokers = cluster.call(json!(["start", BROKERS])).as_str().unwrap().into();
        Kafka {
            cluster,
            brokers,
            schema: source.engine().pick("public", "main"),
            options: "schemas=false".into(),
        }
    }

    fn arguments(&self) -> Vec<String> {
        vec![format!("--to=kafka://{}?{}", self.brokers, self.options)]
    }

    /// As a consumer has them that skips each id it knows.
    fn rows(&self, table: &str, _: &str) -> Vec<Row> {
        let (mut rows, mut ids) = (BTreeMap::new(), HashSet::new());
        for mut message in self.messages(table).into_iter().filter(|it| ids.insert(it["id"].to_string())) {
            let place = (message["partition"].as_i64(), message["key"].to_string());
            match message["value"]["after"].take() {
                Value::Object(row) => _ = rows.insert(place, row),
                _ if message["value"]["op"] == "t" => rows.retain(|(partition, _), _| *partition != place.0),
                _ => _ = rows.remove(&place),
            }
        }
        rows.into_values().collect()
    }
}

impl<const BROKERS: usize> Kafka<BROKERS> {
    fn messages(&self, table: &str) -> Vec<Value> {
        list(self.cluster.call(json!(["read", format!("rowtide.{}.{table}", self.schema)])))
    }

    /// Each message for this key, as its operation and its old and new `v`.
    fn story(&self, key: i64) -> Value {
        let own = self.messages("t").into_iter().filter(|message| message["key"]["id"] == key);
        let brief = |value: &Value| json!([value["op"], value["before"]["v"], value["after"]["v"]]);
        own.map(|message| message["value"].as_object().map(|_| brief(&message["value"]))).collect()
    }
}

#[test]
fn rows_enter_and_leave_a_filter_as_inserts_and_deletes() {
    let mut trial = Trial::<Kafka<3>>::new(Database::sqlite(), "cdc");
    trial.destination.options += "&tombstones=false";
    trial.source.sql(&format!("{TABLE} INSERT INTO t VALUES (1, 'in'), (2, 'out')"));
    trial.sync(&["t", "--where=v <> 'out'"]);
    trial.source.sql("UPDATE t SET v = iif(id = 1, 'out', 'in'); UPDATE t SET v = 'still' WHERE id = 2");
    trial.sync(&[]);
    assert_eq!(trial.destination.story(1), json!([["r", null, "in"], ["d", "in", null]]));
    assert_eq!(trial.destination.story(2), json!([["c", null, "in"], ["u", "in", "still"]]));
}

#[test]
fn what_a_topic_cannot_hold_is_refused() {
    let trial = Trial::<Kafka<1>>::new(Database::postgres(), "cdc");
    trial.source.sql(
        r#"CREATE TABLE t (id int PRIMARY KEY, n numeric); INSERT INTO t VALUES (7, 'NaN');
           CREATE TABLE "é" (id int PRIMARY KEY); CREATE TABLE "ü" (id int PRIMARY KEY);
           CREATE TABLE late (id int PRIMARY KEY DEFERRABLE)"#,
    );
    trial.try_sync(&["é", "ü"]).fails_with(&["would go to one"]);
    trial.try_sync(&["t"]).fails_with(&["public.t", "id = 7", "column n"]);
    trial.try_sync(&["late"]).fails_with(&["public.late is deferrable"]);
}

#[test]
fn events_from_sql_server_are_those_of_its_connector() {
    let server = SqlServer::start();
    let mut trial = Trial::<Kafka<1>>::new(server.through(&server.url()), "cdc");
    let database = server.sql("SELECT DB_NAME()");
    trial.destination.schema = format!("{database}.dbo").leak();
    trial.follow_sql_server(&server, &[]);
    let update = trial.destination.messages("t").into_iter().find(|it| it["value"]["op"] == "u").unwrap();
    let after = json!({
        "id": 1, "v": "c", "at": 1_735_689_600_123_456_700_i64, "zoned": "2025-01-01T00:00:00.5-07:00",
        "guid": "AABBCCDD-0011-2233-4455-66778899AABB",
    });
    assert_eq!(update["value"]["after"], after);
    let source = update["value"]["source"].as_object().unwrap();
    let mut members: Vec<_> = source.keys().map(String::as_str).collect();
    members.sort_unstable();
    let expected = "change_lsn commit_lsn connector db event_serial_no name schema sequence snapshot table \
        ts_ms ts_ns ts_us version";
    assert_eq!(members.join(" "), expected);
    let fixed = ["connector", "name", "db", "schema", "event_serial_no"].map(|name| &source[name]);
    assert_eq!(json!(fixed), json!(["sqlserver", "rowtide", database, "dbo", 2]));
    let lsn = server.sql("SELECT __$start_lsn FROM cdc.dbo_t_CT WHERE __$operation = 4").to_lowercase();
    assert_eq!(source["commit_lsn"], format!("{}:{}:{}", &lsn[2..10], &lsn[10..18], &lsn[18..]));

    server.sql("UPDATE t SET at = '9999-12-31 23:59:59.9999999' WHERE id = 3");
    trial.try_sync(&["t", "--state=state.db"]).fails_with(&["id = 3", "column at", "--times cut"]);
    trial.sync(&["t", "--state=state.db", "--times=cut"]);
    let cut = json!([[1_735_689_600_123_456_i64], [253_402_300_799_999_999_i64]]);
    assert_eq!(json!(trial.values("t", &["at"], "")), cut);
}
