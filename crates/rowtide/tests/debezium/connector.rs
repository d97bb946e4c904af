//! Debezium's SQL Server connector, in a JVM of its own.

use std::path::Path;
use std::process::Command;

use rowtide_testkit::{Background, TdsServer, run, wait_until};
use serde_json::Value;

pub const LOGIN: &str = "debezium";
pub const PASSWORD: &str = "Read-only-1";

/// Offsets and the schema history are in files, so each start goes on from the last stop.
pub struct Connector {
    process: Background,
    /// How many events have been looked at.
    seen: usize,
}

impl Connector {
    pub fn start(server: &TdsServer, more_settings: &[&str]) -> Connector {
        let (root, folder) = (Path::new(env!("CARGO_MANIFEST_DIR")), server.backend.folder());
        let jars = root.join("../../target/tools/debezium/jars");
        assert!(jars.exists(), "Debezium is missing: run scripts/install-debezium");
        let classes = format!("{}:{}/*", folder.display(), jars.display());
        if !folder.join("PrintEvents.class").exists() {
            let source = root.join("tests/debezium/PrintEvents.java");
            run(
                Command::new("javac").args(["-proc:none", "-cp", &classes, "-d"]).arg(folder).arg(source),
                "",
            )
            .ok();
        }
        let mut java = Command::new("java");
        java.args([
            "-XX:TieredStopAtLevel=1",
            "-XX:+UseSerialGC",
            "-Dfile.encoding=UTF-8",
            "-Dstdout.encoding=UTF-8",
        ]);
        java.args(["-cp", &classes, "PrintEvents"]).current_dir(folder);
        java.args([
            "name=test",
            "topic.prefix=test",
            "connector.class=io.debezium.connector.sqlserver.SqlServerConnector",
            "database.hostname=127.0.0.1",
            &format!("database.port={}", server.port),
            &format!("database.user={LOGIN}"),
            &format!("database.password={PASSWORD}"),
            &format!("database.names={}", TdsServer::DATABASE),
            "driver.trustServerCertificate=true",
            "offset.storage=org.apache.kafka.connect.storage.FileOffsetBackingStore",
            "offset.storage.file.filename=offsets",
            "offset.flush.interval.ms=0",
            "schema.history.internal=io.debezium.storage.file.history.FileSchemaHistory",
            "schema.history.internal.file.filename=history",
            "include.schema.changes=false",
            "tombstones.on.delete=false",
            "converter.schemas.enable=false",
            "decimal.handling.mode=string",
            "poll.interval.ms=50",
            // A failure must show, and not be retried away.
            "errors.max.retries=0",
        ]);
        Connector { process: Background::start(java.args(more_settings)), seen: 0 }
    }

    fn events(&self) -> Vec<Value> {
        let printed = self.process.stdout();
        let lines = printed.split_inclusive('\n').filter(|line| line.ends_with('\n'));
        lines.map(|line| serde_json::from_str(line).unwrap()).collect()
    }

    /// Waits for this many further events.
    #[track_caller]
    pub fn take(&mut self, count: usize) -> Vec<Value> {
        wait_until("Debezium has sent its events", || {
            assert!(self.process.is_running(), "Debezium has ended");
            self.events().len() >= self.seen + count
        });
        self.seen += count;
        self.events()[self.seen - count..self.seen].into()
    }

    /// Asserts that the next events are these, each as `table operation before → after`.
    #[track_caller]
    pub fn expect(&mut self, expected: &[&str]) {
        assert_eq!(self.take(expected.len()).iter().map(summary).collect::<Vec<_>>(), expected);
    }

    /// Stops it, and asserts that it has sent nothing more.
    #[track_caller]
    pub fn stop(self) {
        let printed = self.process.terminate().stdout;
        assert_eq!(printed.lines().skip(self.seen).collect::<Vec<_>>(), [""; 0]);
    }
}

/// A row's columns are in the order of their names.
fn summary(event: &Value) -> String {
    let row = |row: &Value| match row.as_object() {
        Some(columns) => {
            let mut columns: Vec<_> = columns.iter().map(|(name, value)| format!("{name}={value}")).collect();
            columns.sort();
            columns.join(" ").replace('"', "")
        }
        None => "nothing".into(),
    };
    let (table, operation) = (event["source"]["table"].as_str().unwrap(), event["op"].as_str().unwrap());
    format!("{table} {operation} {} → {}", row(&event["before"]), row(&event["after"]))
}
