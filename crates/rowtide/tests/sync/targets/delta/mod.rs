mod columns;
mod faults;
mod upkeep;

use std::path::PathBuf;
use std::process::Command;
use std::sync::LazyLock;

use rowtide_testkit::{Database, S3, Script, SqlServer};
use serde_json::{Value, json};

use super::cases::Trial;
use super::gate::{Gate, is_http_write};
use super::services::list;
use super::{Destination, Row};

mod folder {
    crate::targets::suite!(super::Folder);
}

mod bucket {
    crate::targets::suite!(super::Bucket);
}

static READER: LazyLock<Script> = LazyLock::new(|| Script::start("lake.py"));
static SERVER: LazyLock<S3> = LazyLock::new(S3::start);

type Folder = Lake<false>;
type Bucket = Lake<true>;

struct Lake<const IS_REMOTE: bool> {
    root: PathBuf,
    schema: &'static str,
    /// The way to S3.
    gate: Option<Gate>,
    options: &'static str,
}

impl<const IS_REMOTE: bool> Destination for Lake<IS_REMOTE> {
    fn start(source: &Database) -> Self {
        let prefix = source.folder().file_name().unwrap().to_str().unwrap().trim_start_matches('.');
        Lake {
            root: if IS_REMOTE {
                format!("{}/{prefix}", S3::BUCKET).into()
            } else {
                source.folder().join("lake")
            },
            schema: source.engine().pick("public", "main"),
            gate: IS_REMOTE.then(|| Gate::start(SERVER.port, is_http_write)),
            options: "interval=0",
        }
    }

    fn arguments(&self) -> Vec<String> {
        let (root, options) = (self.root.display(), self.options);
        vec![match &self.gate {
            Some(gate) => format!("--to=delta+s3://{root}?{options}&endpoint=http://127.0.0.1:{}", gate.port),
            None => format!("--to=delta+file://{root}?{options}"),
        }]
    }

    fn configure(&self, sync: &mut Command) {
        S3::log_in(sync);
    }

    /// By the manual's query.
    fn rows(&self, table: &str, _: &str) -> Vec<Row> {
        let manual = include_str!("../../../../../../docs/targets.md");
        let query = manual.split("```sql\n").find(|block| block.contains("row_number()")).unwrap();
        let mut query = query.split("```").next().unwrap().to_owned();
        if self.call("describe", table, &[])["types"].get("__$version").is_some() {
            query = query.replace(r#""__$start_lsn" DESC, "__$seqval" DESC"#, r#""__$batch" DESC"#);
        }
        serde_json::from_value(self.query(table, &query).into()).unwrap()
    }
}

impl<const IS_REMOTE: bool> Lake<IS_REMOTE> {
    fn path(&self, table: &str) -> PathBuf {
        self.root.join(self.schema).join(table)
    }

    /// Returns null if there is no such table.
    #[track_caller]
    fn call(&self, function: &str, table: &str, arguments: &[Value]) -> Value {
        let path = self.path(table).display().to_string();
        let lead = if IS_REMOTE {
            let endpoint = format!("http://127.0.0.1:{}", SERVER.port);
            let options = json!({ "endpoint": endpoint, "allow_http": "true" });
            [function.into(), format!("s3://{path}").into(), options]
        } else {
            [function.into(), path.into(), json!({})]
        };
        READER.call([&lead, arguments].concat().into())
    }

    /// The query calls the table `orders`.
    #[track_caller]
    fn query(&self, table: &str, query: &str) -> Vec<Value> {
        list(self.call("query", table, &[query.into()]))
    }

    #[track_caller]
    fn count(&self, table: &str) -> Value {
        self.call("count", table, &[])
    }
}

#[test]
fn a_history_comes_from_sql_server() {
    let server = SqlServer::start();
    let mut trial = Trial::<Folder>::new(server.through(&server.url()), "cdc");
    trial.destination.schema = "dbo";
    trial.follow_sql_server(&server, &["--times=cut"]);
    server.sql("UPDATE t SET v = 'e' WHERE id = 3");
    let exact = trial.try_sync(&["t", "--state=state.db", "--times=exact"]);
    exact.fails_with(&["key id = 3, column at", "seventh digit"]);
}
