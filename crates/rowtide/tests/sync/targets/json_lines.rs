use rowtide_testkit::Database;

use super::{Destination, Row, fold_events, suite};

suite!(JsonLines);

struct JsonLines;

impl Destination for JsonLines {
    fn start(_: &Database) -> JsonLines {
        JsonLines
    }

    fn arguments(&self) -> Vec<String> {
        vec!["--to=-".into()]
    }

    fn rows(&self, table: &str, printed: &str) -> Vec<Row> {
        let events = printed.lines().map(|line| serde_json::from_str::<Row>(line).unwrap());
        let suffix = format!(".{table}");
        fold_events(events.filter(|event| event["__$table"].as_str().unwrap().ends_with(&suffix)))
    }
}
