//! The steps that most tests share.

use rowtide::{Engine, Lsn};
use rowtide_db::Sql;
use rowtide_testkit::{Database, Postgres, run};
use serde_json::Value as Json;

pub const NOTHING: [&str; 0] = [];

pub trait Capture {
    /// Runs a command whose arguments have no spaces, and returns its output.
    fn run(&self, command: &str) -> String;

    /// Asserts that such a command fails with these phrases.
    fn refuses(&self, command: &str, phrases: &[&str]);

    /// Creates the table `t` with these columns, and enables it.
    fn capture_t(&self, columns: &str);

    /// The same with `id integer PRIMARY KEY, v text`.
    fn capture_plain_t(&self) {
        self.capture_t("id integer PRIMARY KEY, v text");
    }

    /// Captures what is in the log, and returns the maximum LSN.
    fn scan(&self) -> Lsn;

    /// Runs statements as one transaction with an LSN of its own, and returns that.
    fn commit(&self, statements: &str) -> Lsn;

    /// The changes of `t` in an inclusive range, with the rows before updates.
    fn between(&self, from: Lsn, to: Lsn) -> Vec<String>;

    /// What `changes` prints as JSON with these arguments.
    fn json(&self, arguments: &str) -> Vec<Json>;

    /// The rows of a metadata view.
    fn view(&self, name: &str) -> Vec<Json>;

    /// The causes of all gaps.
    fn gaps(&self) -> Vec<String> {
        texts(&self.view("gaps"), "cause")
    }

    /// Capture's part of `status`.
    fn status(&self) -> Json;

    /// Runs statements that name rowtide's tables as on PostgreSQL.
    fn own_sql(&self, script: &'static str) -> String;

    /// A table's default instance name.
    fn instance(&self, table: &str) -> String;

    /// The change table of `t`, as SQL.
    fn change_table(&self) -> String;

    /// The number of rows in it. Asking runs no job.
    fn stored_rows(&self) -> usize;

    /// Every definition in the database, as its own tool prints them.
    fn schema(&self) -> String;
}

impl Capture for Database {
    #[track_caller]
    fn run(&self, command: &str) -> String {
        self.rowtide(&words(command)).ok()
    }

    #[track_caller]
    fn refuses(&self, command: &str, phrases: &[&str]) {
        self.rowtide(&words(command)).fails_with(phrases);
    }

    #[track_caller]
    fn capture_t(&self, columns: &str) {
        self.sql(&format!("CREATE TABLE t ({columns})"));
        self.run("enable t");
    }

    #[track_caller]
    fn scan(&self) -> Lsn {
        self.run("capture --once");
        self.run("lsn max").parse().unwrap()
    }

    #[track_caller]
    fn commit(&self, statements: &str) -> Lsn {
        self.sql(&format!("BEGIN; {statements}; COMMIT"));
        self.run("capture --once");
        let newest =
            "SELECT start_lsn FROM rowtide.transactions WHERE length(tran_id) > 1 ORDER BY 1 DESC LIMIT 1";
        self.connect().query_opt(newest, &[]).unwrap().unwrap_or_default()
    }

    #[track_caller]
    fn between(&self, from: Lsn, to: Lsn) -> Vec<String> {
        self.changes(&words(&format!("t --old --from {from} --to {to}")))
    }

    #[track_caller]
    fn json(&self, arguments: &str) -> Vec<Json> {
        self.rowtide(&words(&format!("changes --format jsonl {arguments}"))).json_lines()
    }

    #[track_caller]
    fn view(&self, name: &str) -> Vec<Json> {
        self.rowtide(&["inspect", name, "--format", "jsonl"]).json_lines()
    }

    #[track_caller]
    fn status(&self) -> Json {
        serde_json::from_str::<Json>(&self.run("status --format json")).unwrap()["capture"].take()
    }

    #[track_caller]
    fn own_sql(&self, script: &'static str) -> String {
        self.sql(&Sql::Literal(script).text(self.engine()))
    }

    fn instance(&self, table: &str) -> String {
        format!("{}_{table}", self.engine().pick("public", "main"))
    }

    fn change_table(&self) -> String {
        self.engine().pick("cdc.public_t_CT", "cdc_main_t_CT").into()
    }

    #[track_caller]
    fn stored_rows(&self) -> usize {
        self.sql(&format!("SELECT count(*) FROM {}", self.change_table())).parse().unwrap()
    }

    fn schema(&self) -> String {
        if self.engine() == Engine::Sqlite {
            return self.sql(".schema");
        }
        let dump = run(Postgres::program("pg_dump").args(["--schema-only", self.url()]), "").ok();
        // Each dump has a random key on these lines.
        dump.lines().filter(|line| !line.starts_with('\\')).collect::<Vec<_>>().join("\n")
    }
}

pub fn words(command: &str) -> Vec<&str> {
    command.split_whitespace().collect()
}

/// One field of each row, with text unquoted.
pub fn texts(rows: &[Json], field: &str) -> Vec<String> {
    rows.iter().map(|row| row[field].as_str().map_or_else(|| row[field].to_string(), String::from)).collect()
}

/// A `FROM` item with the numbers `first` to `last` in the column `n`.
pub fn numbers(first: usize, last: usize) -> String {
    format!(
        "(WITH RECURSIVE s(n) AS (SELECT {first} UNION ALL SELECT n + 1 FROM s WHERE n < {last}) SELECT n FROM s) AS s"
    )
}

/// Writes this many transactions of one row to `t`, each with an LSN of its own, and runs no scan.
pub fn write_transactions(db: &Database, ids: std::ops::RangeInclusive<usize>) {
    let mut connection = db.connect();
    for id in ids {
        let write = |db: &mut rowtide::Connection| {
            db.batch(&format!("INSERT INTO {} VALUES ({id}, 'a')", db.engine().pick("public.t", "t")))?;
            if db.engine() == Engine::Sqlite { rowtide::capture::sqlite::mark_commit(db) } else { Ok(()) }
        };
        connection.transaction(write).unwrap();
    }
}

/// Gives every transaction from `first` on this commit time, in UTC.
pub fn redate(db: &Database, first: Lsn, time: &str) {
    let time: jiff::Timestamp = format!("{time}Z").parse().unwrap();
    let update = "UPDATE rowtide.transactions SET end_time = $1 WHERE start_lsn >= $2";
    db.connect().execute(update, rowtide_db::params![time, first]).unwrap();
}
