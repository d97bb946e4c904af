use rowtide_model::tsql::SqlValue;
use rowtide_testkit::{Database, SqlServer};
use serde_json::Value;

use super::{Destination, Row, suite};

suite!(SqlServer);

impl Destination for SqlServer {
    const HOLDS_TABLES: bool = true;

    fn start(_: &Database) -> SqlServer {
        SqlServer::start()
    }

    fn arguments(&self) -> Vec<String> {
        vec!["--to".into(), self.url()]
    }

    fn rows(&self, table: &str, _: &str) -> Vec<Row> {
        let query = format!("IF OBJECT_ID('{table}') IS NOT NULL EXEC ('SELECT * FROM {table}')");
        let (names, rows) = self.session().rows(&query).unwrap();
        let json = |value| match value {
            SqlValue::Null => Value::Null,
            SqlValue::Int(number) => number.into(),
            SqlValue::Float(number) => number.into(),
            SqlValue::Text(text) => text.into(),
            other => panic!("the suite has no {other:?}"),
        };
        rows.into_iter().map(|row| names.iter().cloned().zip(row.into_iter().map(json)).collect()).collect()
    }
}
