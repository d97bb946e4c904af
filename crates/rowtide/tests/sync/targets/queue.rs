//! The calls that a `queue:` target leaves for the workers. The suite `queue` runs them.

use rowtide_testkit::Database;

use super::{Destination, Row, fold_events, suite};

suite!(Tasks);

struct Tasks {
    source: Database,
    _server: Database,
}

impl Destination for Tasks {
    fn start(source: &Database) -> Tasks {
        let server = Database::sqlite();
        server.rowtide(&["sql", "-q", "CREATE PROCEDURE apply @change nvarchar(max) AS PRINT @change"]).ok();
        source.rowtide(&["server", "add", "far", server.url()]).ok();
        Tasks { source: source.clone(), _server: server }
    }

    fn arguments(&self) -> Vec<String> {
        vec!["--to=queue:far/apply".into()]
    }

    fn rows(&self, table: &str, _: &str) -> Vec<Row> {
        let calls = "SELECT args FROM rowtide.tasks ORDER BY id";
        let calls: Vec<String> = self.source.connect().query(calls, &[]).unwrap();
        let events = calls.iter().flat_map(|args| serde_json::from_str::<[Row; 1]>(args).unwrap());
        let suffix = format!(".{table}");
        fold_events(events.filter(|event| event["__$table"].as_str().unwrap().ends_with(&suffix)))
    }
}
