//! A source, a target and a feed.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::thread::JoinHandle;

use rowtide::Engine;
use rowtide_testkit::{Background, Database, Outcome, wait_until};

/// Turns functions that take a `&Rig` into one test for each of these set-ups.
macro_rules! on {
    ($setups:tt: $($test:ident),* $(,)?) => { $(crate::rig::on!(@ $test $setups);)* };
    (@ $test:ident every_feed) => { crate::rig::on!(@ $test [postgres_cdc postgres_tracking sqlite_cdc sqlite_tracking]); };
    (@ $test:ident cdc) => { crate::rig::on!(@ $test [postgres_cdc sqlite_cdc]); };
    (@ $test:ident postgres) => { crate::rig::on!(@ $test [postgres_cdc postgres_tracking]); };
    (@ $test:ident sqlite) => { crate::rig::on!(@ $test [sqlite_cdc sqlite_tracking]); };
    (@ $test:ident [$($setup:ident)*]) => {
        mod $test {
            $(
                #[test]
                fn $setup() {
                    super::$test(&crate::rig::Rig::$setup());
                }
            )*
        }
    };
}
pub(crate) use on;

pub const TABLE: &str = "CREATE TABLE t (id integer PRIMARY KEY, v text);";

pub struct Rig {
    pub source: Database,
    pub target: Database,
    pub feed: &'static str,
}

impl Rig {
    pub fn new(source: Database, target: Database, feed: &'static str) -> Rig {
        Rig { source, target, feed }
    }

    fn within(source: Database, feed: &'static str) -> Rig {
        Rig { target: source.sibling("target"), source, feed }
    }

    pub fn postgres_cdc() -> Rig {
        Rig::within(Database::postgres(), "cdc")
    }

    pub fn postgres_tracking() -> Rig {
        Rig::within(Database::postgres(), "tracking")
    }

    pub fn sqlite_cdc() -> Rig {
        Rig::within(Database::sqlite(), "cdc")
    }

    pub fn sqlite_tracking() -> Rig {
        Rig::within(Database::sqlite(), "tracking")
    }

    pub fn postgres_to_sqlite() -> Rig {
        Rig::new(Database::postgres(), Database::sqlite(), "cdc")
    }

    pub fn sqlite_to_postgres() -> Rig {
        Rig::new(Database::sqlite(), Database::postgres(), "cdc")
    }

    pub fn is_postgres(&self) -> bool {
        self.source.engine() == Engine::Postgres
    }

    /// The command line with these tables and options. The sync is `s`, unless they name another.
    pub fn arguments<'a>(&'a self, more: &[&'a str]) -> Vec<&'a str> {
        let is_named = more.iter().any(|argument| argument.split('=').next() == Some("--name"));
        let name = if is_named { &[][..] } else { &["--name", "s"] };
        [&["sync", "--to", self.target.url(), "--enable", self.feed], name, more].concat()
    }

    pub fn try_sync(&self, more: &[&str]) -> Outcome {
        let mut command = self.source.command(&self.arguments(&[more, &["--once"]].concat()));
        rowtide_testkit::run(command.env("ROWTIDE_MASK_KEY", MASK_KEY), "")
    }

    /// Runs the sync once, and returns its log.
    #[track_caller]
    pub fn sync(&self, more: &[&str]) -> String {
        let outcome = self.try_sync(more);
        outcome.ok();
        outcome.stderr
    }

    pub fn spawn(&self, more: &[&str]) -> Background {
        self.source.spawn(&self.arguments(more))
    }

    /// Runs the sync until it would store a checkpoint that has `text`. The target refuses that commit,
    /// so the sync is left as after a crash at a known step.
    #[track_caller]
    pub fn crash_before(&self, text: &str, more: &[&str]) {
        self.source.sql("CREATE TABLE IF NOT EXISTS first (id integer PRIMARY KEY)");
        self.source
            .rowtide(&[
                "sync",
                "first",
                "--name=first",
                "--to",
                self.target.url(),
                "--once",
                "--enable",
                self.feed,
            ])
            .ok();
        let condition = format!("NEW.tables LIKE '%{text}%'");
        self.target.sql(&self.target.engine().pick(
            format!(
                "CREATE FUNCTION crash() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN RAISE 'crash'; END $$;
                 CREATE TRIGGER crash BEFORE UPDATE ON rowtide.checkpoints
                 FOR EACH ROW WHEN ({condition}) EXECUTE FUNCTION crash()"
            ),
            format!(
                "CREATE TRIGGER crash BEFORE UPDATE ON rowtide_checkpoints WHEN {condition}
                 BEGIN SELECT RAISE(ABORT, 'crash'); END"
            ),
        ));
        self.try_sync(more).fails_with(&["crash"]);
        self.target.sql(self.target.engine().pick("DROP FUNCTION crash CASCADE", "DROP TRIGGER crash"));
        self.manage(&["remove", "first"]);
    }

    /// Runs a subcommand of `rowtide sync`.
    #[track_caller]
    pub fn manage(&self, arguments: &[&str]) -> String {
        self.source.rowtide(&[&["sync"], arguments].concat()).ok()
    }

    pub fn enable(&self, tables: &[&str]) {
        self.source.rowtide(&[&[if self.feed == "cdc" { "enable" } else { "track" }], tables].concat()).ok();
    }

    pub fn disable(&self, table: &str) {
        self.source.rowtide(&[if self.feed == "cdc" { "disable" } else { "untrack" }, table]).ok();
    }

    /// The names of a target table's columns.
    pub fn columns(&self, table: &str) -> String {
        self.rows(&self.target.engine().pick(
            format!(
                "SELECT attname FROM pg_attribute
                 WHERE attrelid = '{table}'::regclass AND attnum > 0 AND NOT attisdropped ORDER BY attnum"
            ),
            format!("SELECT name FROM pragma_table_info('{table}')"),
        ))
    }

    /// A history's rows as `operation|id|v`, in order.
    pub fn history(&self) -> String {
        self.rows(
            r#"SELECT "__$operation", id, v FROM t ORDER BY "__$start_lsn", "__$seqval", "__$operation", id"#,
        )
    }

    pub fn verify(&self, more: &[&str]) -> Outcome {
        let mut command = self.source.command(&[&["verify", "--to", self.target.url()], more].concat());
        rowtide_testkit::run(command.env("ROWTIDE_MASK_KEY", MASK_KEY), "")
    }

    /// The target's rows, with a space between them.
    #[track_caller]
    pub fn rows(&self, query: &str) -> String {
        self.target.sql(query).replace('\n', " ")
    }

    #[track_caller]
    pub fn assert_equal(&self, table: &str) {
        self.assert_copied(table, |query| self.source.sql(query));
    }

    /// `ask` runs a query in the source.
    #[track_caller]
    pub fn assert_copied(&self, table: &str, ask: impl FnOnce(&str) -> String) {
        let query = format!("SELECT * FROM {table} ORDER BY 1");
        let (source, target) = (ask(&query), self.target.sql(&query));
        let first = source.lines().zip(target.lines()).find(|(source, target)| source != target);
        assert_eq!((first, source.lines().count()), (None, target.lines().count()), "{table} differs");
    }

    #[track_caller]
    pub fn await_rows(&self, query: &str, expected: &str) {
        let what = format!("{query} gives {expected}");
        wait_until(&what, || self.target.try_sql(query).stdout.trim_end().replace('\n', " ") == expected);
    }

    /// The first sync, as `status` has it.
    pub fn status(&self) -> serde_json::Value {
        let status: serde_json::Value =
            serde_json::from_str(&self.source.rowtide(&["status", "--format", "json"]).ok()).unwrap();
        status["syncs"][0].clone()
    }

    pub fn fill(&self, table: &str, rows: usize) {
        fill(&self.source, table, rows);
    }

    /// Lets `days` pass, and then cleanup run.
    pub fn age(&self, days: i64) {
        self.pass_time(days);
        self.source.rowtide(&["cleanup"]).ok();
    }

    pub fn pass_time(&self, days: i64) {
        let (mut db, engine) = (self.source.connect(), self.source.engine());
        let earlier = |column: &str| {
            engine.pick(
                format!("{column} - interval '{days} days'"),
                format!("datetime({column}, '-{days} days')"),
            )
        };
        if self.feed == "cdc" {
            self.source.rowtide(&["capture", "--once"]).ok();
            let transactions = engine.own_object("rowtide", "transactions");
            db.batch(&format!("UPDATE {transactions} SET end_time = {}", earlier("end_time"))).unwrap();
            // The newest transaction is cleanup's clock, and an idle job adds one.
            self.source.rowtide(&["capture", "--once"]).ok();
        } else {
            rowtide::tracking::current_version(&mut db).unwrap();
            db.batch(&engine.pick(
                format!("UPDATE rowtide.tracking_ticks SET at = {}", earlier("at")),
                format!("UPDATE rowtide_tracking_1 SET at = at - {days}"),
            ))
            .unwrap();
            // To SQLite's readers, rewritten entries would look like a restore.
            let _ = std::fs::remove_file(self.source.folder().join("test.db-rowtide-version"));
        }
    }
}

/// What a checkpoint holds once the first chunk is stored, and once the last is.
pub const FIRST_CHUNK: &str = r#""after":""#;
pub const LAST_CHUNK: &str = "Copied";

/// Adds the rows `(1, 'v1')` and so on.
pub fn fill(db: &Database, table: &str, rows: usize) {
    db.sql(&format!(
        "WITH RECURSIVE n (i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < {rows})
         INSERT INTO {table} (id, v) SELECT i, 'v' || i FROM n"
    ));
}

/// Freezes a sync of a PostgreSQL source, and ends its leases as the server would some seconds later.
pub fn freeze(sync: &Background, source: &Database) {
    sync.signal("STOP");
    source.sql("SELECT pg_terminate_backend(pid) FROM pg_locks WHERE locktype = 'advisory'");
}

pub const MASK_KEY: &str = "a key for the tests alone";

/// Seeded writers that go on until they are told to stop, also while the server is down.
pub struct Writers {
    is_over: Arc<AtomicBool>,
    commits: Arc<AtomicUsize>,
    threads: Vec<JoinHandle<()>>,
}

impl Writers {
    pub fn start(source: &Database, count: u64, script: fn(&mut fastrand::Rng) -> String) -> Writers {
        let (is_over, commits) = (Arc::<AtomicBool>::default(), Arc::<AtomicUsize>::default());
        let writer = |seed| {
            let (location, is_over, commits) =
                (source.url().parse::<rowtide::Location>().unwrap(), is_over.clone(), commits.clone());
            std::thread::spawn(move || {
                let (mut random, mut db) = (fastrand::Rng::with_seed(seed), None);
                while !is_over.load(Ordering::Relaxed) {
                    db = db.or_else(|| connect(&location));
                    let script = script(&mut random);
                    match db.as_mut().map(|db| db.transaction(|db| db.batch(&script))) {
                        Some(Ok(())) => _ = commits.fetch_add(1, Ordering::Relaxed),
                        Some(Err(error)) if !error.is_transient() && error.sql_state().is_some() => {
                            panic!("{error}")
                        }
                        _ => db = None,
                    }
                    std::thread::sleep(std::time::Duration::from_millis(4));
                }
            })
        };
        Writers { threads: (1..=count).map(writer).collect(), is_over, commits }
    }

    #[track_caller]
    pub fn await_commits(&self, more: usize) {
        let goal = self.commits.load(Ordering::Relaxed) + more;
        wait_until("the writers have written", || self.commits.load(Ordering::Relaxed) >= goal);
    }
}

fn connect(location: &rowtide::Location) -> Option<rowtide::Connection> {
    let mut db = location.connect().ok()?;
    db.batch(db.engine().pick("SET search_path = public", "PRAGMA synchronous = OFF")).ok().map(|()| db)
}

impl Drop for Writers {
    fn drop(&mut self) {
        self.is_over.store(true, Ordering::Relaxed);
        let has_failed = self.threads.drain(..).filter_map(|thread| thread.join().err()).count() > 0;
        assert!(!has_failed || std::thread::panicking(), "a writer failed");
    }
}

/// Inserts, updates and deletes all over the first 30,000 keys of `t`.
pub fn churn(random: &mut fastrand::Rng) -> String {
    let [a, b, c, value] = [(); 4].map(|()| random.u32(1..30_000));
    format!(
        "INSERT INTO t VALUES ({a}, 'i{value}') ON CONFLICT (id) DO UPDATE SET v = 'r{value}';
         UPDATE t SET v = 'u{value}' WHERE id = {b}; DELETE FROM t WHERE id = {c}"
    )
}
