//! Servers of either engine, and sessions whose results read as lines of text.

use std::io;

use rowtide_db::Engine;
use rowtide_model::tsql::{Done, Sink, SqlColumn, SqlError, SqlValue};
use rowtide_testkit::Database;
use rowtide_tsql::{Backend, STACK_SIZE, Server, Session};

/// The PostgreSQL server of `database`, or an embedded one in its folder.
pub fn server(database: &Database) -> Server {
    let backend = match database.engine() {
        Engine::Postgres => Backend::Database(database.url().parse().unwrap()),
        Engine::Sqlite => Backend::Folder(database.folder().to_owned()),
    };
    Server::open(backend).unwrap()
}

/// Runs `work` with as much stack as sessions are promised.
pub fn with_stack<T: Send>(work: impl FnOnce() -> T + Send) -> T {
    std::thread::scope(|scope| {
        let thread = std::thread::Builder::new().stack_size(STACK_SIZE).spawn_scoped(scope, work);
        thread.unwrap().join().unwrap()
    })
}

pub struct Client(pub Session);

impl Client {
    pub fn new(server: &Server, database: Option<&str>) -> Client {
        Client(server.trusted_session(database).unwrap())
    }

    pub fn run(&mut self, batch: &str) -> Transcript {
        let mut transcript = Transcript::default();
        self.0.run_batch(batch, &mut transcript);
        transcript
    }

    /// The rows of a batch that must not fail.
    #[track_caller]
    pub fn sql(&mut self, batch: &str) -> String {
        let transcript = self.run(batch);
        assert!(transcript.errors.is_empty(), "{batch}\n{}", transcript.lines.join("\n"));
        transcript.rows()
    }
}

/// A line for each result set (`types: …`), row (`a | b`), notice (`print: …`) and error (`error N: …`).
#[derive(Default)]
pub struct Transcript {
    pub lines: Vec<String>,
    pub errors: Vec<SqlError>,
    columns: Vec<SqlColumn>,
}

impl Transcript {
    pub fn numbers(&self) -> Vec<i32> {
        self.errors.iter().map(|error| error.number).collect()
    }

    /// Whether the engine rejected our SQL, in words of its own.
    pub fn has_engine_error(&self) -> bool {
        self.numbers().contains(&50000)
    }

    pub fn rows(&self) -> String {
        let rows = self.lines.iter().filter(|line| !line.starts_with("types: "));
        rows.cloned().collect::<Vec<_>>().join("\n")
    }
}

impl Sink for Transcript {
    fn columns(&mut self, columns: &[SqlColumn]) -> io::Result<()> {
        let shown = |column: &SqlColumn| format!("{} {}", column.name, column.sql_type).trim().to_owned();
        self.lines.push(format!("types: {}", columns.iter().map(shown).collect::<Vec<_>>().join(", ")));
        self.columns = columns.to_vec();
        Ok(())
    }

    fn row(&mut self, row: &[SqlValue]) -> io::Result<()> {
        let shown = |(value, column): (&SqlValue, &SqlColumn)| {
            assert!(column.nullable || !value.is_null(), "NULL in a column that was said to have none");
            match value {
                SqlValue::Text(text) if text.is_empty() || text.trim() != text => format!("'{text}'"),
                _ => value.display(column.sql_type).to_string(),
            }
        };
        self.lines.push(row.iter().zip(&self.columns).map(shown).collect::<Vec<_>>().join(" | "));
        Ok(())
    }

    fn message(&mut self, message: &SqlError) -> io::Result<()> {
        const DATABASE_CHANGED: i32 = 5701;
        if !message.is_notice() {
            self.lines.push(format!("error {}: {}", message.number, message.message));
            self.errors.push(message.clone());
        } else if message.number != DATABASE_CHANGED {
            self.lines.push(format!("print: {}", message.message));
        }
        Ok(())
    }

    fn done(&mut self, _: Done) -> io::Result<()> {
        Ok(())
    }
}

/// The same in every run, unless `ROWTIDE_TEST_SEED` gives another.
pub fn seed() -> u64 {
    std::env::var("ROWTIDE_TEST_SEED").map_or(1, |seed| seed.parse().unwrap())
}
