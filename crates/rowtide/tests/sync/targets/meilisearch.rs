use std::collections::BTreeMap;
use std::process::Command;

use rowtide_testkit::{Database, Meilisearch, SqlServer, run, wait_until};
use serde_json::{Value, json};
use ureq::http::Request;

use super::cases::Trial;
use super::gate::{Gate, is_http_write};
use super::services::list;
use super::{Destination, Row, suite};
use crate::rig::{TABLE, fill};

suite!(Search);

struct Search {
    server: Meilisearch,
    gate: Gate,
    options: &'static str,
}

impl Destination for Search {
    const HOLDS_TABLES: bool = true;

    fn start(_: &Database) -> Search {
        let server = Meilisearch::start();
        Search { gate: Gate::start(server.port, is_http_write), server, options: "" }
    }

    fn arguments(&self) -> Vec<String> {
        vec![format!("--to=meilisearch+http://127.0.0.1:{}{}", self.gate.port, self.options)]
    }

    fn configure(&self, sync: &mut Command) {
        sync.env("ROWTIDE_MEILISEARCH_KEY", Meilisearch::KEY);
    }

    fn rows(&self, table: &str, _: &str) -> Vec<Row> {
        let documents = list(self.get(&format!("/indexes/{table}/documents?limit=100000"))["results"].take());
        serde_json::from_value(documents.into()).unwrap()
    }
}

impl Search {
    fn call(&self, method: &str, path: &str, body: String) -> Value {
        let request =
            Request::builder().method(method).uri(format!("http://127.0.0.1:{}{path}", self.server.port));
        let request = request.header("authorization", format!("Bearer {}", Meilisearch::KEY));
        let agent = ureq::Agent::config_builder().http_status_as_error(false).build().new_agent();
        let response = agent.run(request.header("content-type", "application/json").body(body).unwrap());
        serde_json::from_str(&response.unwrap().body_mut().read_to_string().unwrap()).unwrap()
    }

    fn get(&self, path: &str) -> Value {
        self.call("GET", path, String::new())
    }

    fn write(&self, method: &str, path: &str, body: Value) {
        let task = format!("/tasks/{}", self.call(method, path, body.to_string())["taskUid"]);
        wait_until("the task has succeeded", || self.get(&task)["status"] == "succeeded");
    }
}

#[test]
fn a_kill_at_any_step_leaves_no_document_behind() {
    let trial = Trial::<Search>::synced();
    trial.survive_each_step(|step| trial.kill_at_gate(&trial.destination.gate, step));
}

#[test]
fn the_checkpoint_waits_for_a_document_whose_task_fails() {
    let trial = Trial::<Search>::new(Database::postgres(), "cdc");
    trial.source.sql("CREATE TABLE t (id int PRIMARY KEY, v text, _geo jsonb)");
    trial.sync(&["t"]);
    trial.destination.write("PUT", "/indexes/t/settings/filterable-attributes", json!(["_geo"]));
    trial.source.sql(
        r#"INSERT INTO t SELECT i, 'v', '{"lat": 1, "lng": 2}' FROM generate_series(1, 8) i;
           UPDATE t SET _geo = '{"lat": "north"}' WHERE id = 6"#,
    );
    for _ in 0..2 {
        trial.try_sync(&[]).fails_with(&["public.t", "id = 6", "_geo"]);
    }
    trial.source.sql("DELETE FROM t WHERE id IN (1, 6)");
    trial.sync(&[]);
    trial.assert_equal("t");
}

#[test]
fn any_key_names_a_document_and_json_and_arrays_keep_their_structure() {
    let trial = Trial::<Search>::new(Database::postgres(), "cdc");
    trial.source.sql(
        r#"CREATE SCHEMA shop; CREATE TABLE shop.t (a text, b date, id int, doc jsonb, tags text[], PRIMARY KEY (a, b));
           INSERT INTO shop.t VALUES ('é/ ?', '2024-01-01', 1, '{"n": [1]}', '{red,"a b",NULL}'),
               ('', '2024-01-01', 2, NULL, '{{a}}'), (repeat('x', 600), '2024-01-01', 3, NULL, NULL)"#,
    );
    trial.sync(&["shop.t"]);
    let expected = json!([[{ "n": [1] }, ["red", "a b", null]], [null, "{{a}}"], [null, null]]);
    assert_eq!(json!(trial.values("shop_t", &["doc", "tags"], "")), expected);
    let found = trial.destination.get("/indexes/shop_t/search?q=red");
    assert_eq!(found["hits"][0]["id"], 1);
    trial.source.sql("DELETE FROM shop.t");
    trial.sync(&[]);
    assert_eq!(trial.destination.rows("shop_t", ""), []);
}

#[test]
fn documents_come_from_a_view() {
    for source in [Database::sqlite(), Database::postgres()] {
        let mut trial = Trial::<Search>::new(source, "tracking");
        trial.source.sql(
            "CREATE TABLE t (id int, part text, v text, maker int, PRIMARY KEY (id, part));
             CREATE TABLE makers (id int, name text); INSERT INTO makers VALUES (1, 'Acme'), (2, 'Twin'), (2, 'Twin');
             CREATE VIEW docs AS SELECT part, t.id, name FROM t JOIN makers m ON m.id = maker WHERE v <> 'hidden';
             INSERT INTO t VALUES (1, 'a', 'a', 1), (2, 'it''s', 'b', 1), (3, 'a', 'hidden', 1)",
        );
        trial.sync(&["t"]);
        trial.destination.options = "?view=docs";
        trial.sync(&["t"]);
        let documents = || json!(trial.values("t", &["id", "name", "v"], ""));
        assert_eq!(documents(), json!([[1, "Acme", null], [2, "Acme", null]]));

        trial
            .source
            .sql("UPDATE t SET v = CASE id WHEN 2 THEN 'hidden' ELSE 'c' END; DELETE FROM t WHERE id = 1");
        trial.sync(&[]);
        assert_eq!(documents(), json!([[3, "Acme", null]]));
        trial.try_sync(&["t", "--mask=v=null"]).fails_with(&["in the view itself"]);
        trial.source.sql("UPDATE t SET maker = 2");
        trial.try_sync(&[]).fails_with(&["several rows", "group the view"]);
    }
}

#[test]
fn documents_come_from_sql_server_and_its_views() {
    let server = SqlServer::start();
    let mut trial = Trial::<Search>::new(server.through(&server.url()), "tracking");
    trial.follow_sql_server(&server, &[]);
    server.sql("CREATE VIEW docs AS SELECT id AS ID, UPPER(v) AS loud FROM t WHERE v <> 'hidden'");
    trial.destination.options = "?view=DOCS";
    let documents = || {
        trial.sync(&["t", "--state=state.db"]);
        let loud = |row: &Row| (row["ID"].as_i64().unwrap(), row["loud"].clone());
        json!(trial.destination.rows("t", "").iter().map(loud).collect::<BTreeMap<_, _>>())
    };
    assert_eq!(documents(), json!({ "1": "C", "3": "D" }));
    server.sql("UPDATE t SET v = IIF(id = 1, 'hidden', 'e')");
    assert_eq!(documents(), json!({ "3": "E" }));
}

#[test]
fn a_decimal_that_a_double_would_round_is_a_string() {
    let trial = Trial::<Search>::new(Database::postgres(), "tracking");
    trial.source.sql(
        "CREATE TABLE t (id int PRIMARY KEY, n numeric);
         INSERT INTO t VALUES (1, 19.90), (2, 9007199254740993), (3, 9007199254740993.0), (4, 0.12345678901234567891)",
    );
    trial.sync(&["t"]);
    let expected = json!([19.9, 9_007_199_254_740_993_i64, "9007199254740993.0", "0.12345678901234567891"]);
    assert_eq!(json!(trial.values("t", &["n"], "").concat()), expected);
}

#[test]
fn an_index_keeps_its_settings_and_others_documents() {
    let trial = Trial::<Search>::new(Database::sqlite(), "cdc");
    let search = &trial.destination;
    trial.source.sql(TABLE);
    fill(&trial.source, "t", 3);
    search.write("POST", "/indexes/t/documents?primaryKey=id", json!([{ "id": 50 }]));
    search.write("PUT", "/indexes/t/settings/sortable-attributes", json!(["v"]));
    trial.try_sync(&["t"]).fails_with(&["documents that no sync wrote", "--reload"]);
    trial.sync(&["t", "--reload"]);
    trial.assert_equal("t");

    search.write("POST", "/indexes/t/documents", json!([{ "id": 60 }]));
    trial.source.rowtide(&["disable", "t"]).ok();
    trial.source.sql("DELETE FROM t WHERE id = 1");
    trial.sync(&["t"]);
    trial.source.sql("DELETE FROM t WHERE id = 2");
    trial.sync(&["t"]);
    assert_eq!(json!(trial.values("t", &["id"], "")), json!([[3], [60]]));
    assert_eq!(search.get("/indexes/t/settings/sortable-attributes"), json!(["v"]));
}

#[test]
fn a_reload_sweeps_every_page() {
    let trial = Trial::<Search>::new(Database::sqlite(), "cdc");
    trial.source.sql(TABLE);
    fill(&trial.source, "t", 10_100);
    trial.sync(&["t"]);
    trial.source.rowtide(&["disable", "t"]).ok();
    trial.source.sql("DELETE FROM t WHERE id % 100 <> 0");
    trial.sync(&["t"]);
    trial.assert_equal("t");
}

#[test]
fn an_index_that_is_deleted_is_filled_again() {
    let trial = Trial::<Search>::synced();
    let sync = trial.spawn();
    trial.source.sql("INSERT INTO t VALUES (3, 'c')");
    trial.await_equal(&sync);
    trial.destination.write("DELETE", "/indexes/t", Value::Null);
    trial.source.sql("INSERT INTO t VALUES (4, 'd')");
    trial.await_equal(&sync);
}

#[test]
fn an_index_refuses_another_source_and_a_wrong_key() {
    let mut trial = Trial::<Search>::synced();
    run(trial.command(&["--once"]).env("ROWTIDE_MEILISEARCH_KEY", "wrong"), "")
        .fails_with(&["403", "ROWTIDE_MEILISEARCH_KEY"]);
    trial.source = Database::sqlite();
    trial.source.sql(TABLE);
    trial.try_sync(&["t"]).fails_with(&["another source database"]);
    assert_eq!(trial.destination.rows("t", "").len(), 2);
}

#[test]
fn a_document_that_fails_becomes_a_dead_letter_by_choice() {
    let mut trial = Trial::<Search>::synced();
    trial.source.sql("ALTER TABLE t ADD _geo json");
    let filter = |trial: &Trial<Search>, fields| {
        trial.destination.write("PUT", "/indexes/t/settings/filterable-attributes", fields)
    };
    filter(&trial, json!(["_geo"]));
    trial.set_aside_and_replay("INSERT INTO t VALUES (8, 'v', '{}')", |trial| filter(trial, json!([])));
}

#[test]
fn a_later_table_cannot_take_anothers_index() {
    let trial = Trial::<Search>::new(Database::sqlite(), "cdc");
    trial.source.sql(r#"CREATE TABLE "té" (id integer PRIMARY KEY); INSERT INTO "té" VALUES (1)"#);
    trial.sync(&["té"]);
    trial.source.sql(r#"CREATE TABLE "tü" (id integer PRIMARY KEY)"#);
    trial.try_sync(&["tü"]).fails_with(&["would go to one"]);
    assert_eq!(trial.destination.rows("t_", "").len(), 1);
}
