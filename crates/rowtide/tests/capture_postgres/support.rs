//! Short forms of what most tests do.

use rowtide_testkit::{Background, Database, Outcome, Postgres, run, wait_until};

pub const T: &str = "CREATE TABLE t (id int PRIMARY KEY, v text);";
pub const MAX: &str = "sys.fn_cdc_get_max_lsn()";
/// Whether a transaction that has written waits for a lock.
pub const SCAN_IS_HELD: &str =
    "SELECT count(*) > 0 FROM pg_stat_activity WHERE wait_event_type = 'Lock' AND backend_xid IS NOT NULL";
pub const ORDER: &str = "ORDER BY __$start_lsn, __$seqval, __$operation";

/// A new server on which `schema` has run, and `t` is captured.
pub fn captured(schema: &str) -> Database {
    captured_with(&[], schema)
}

pub fn captured_with(settings: &[&str], schema: &str) -> Database {
    let db = Database::on(Postgres::start(settings));
    db.sql(schema);
    db.enable(&["t"]);
    db
}

/// Runs `test` where `schema` has run and `t` is captured: with the event trigger and without, each
/// with capture stopped and running.
pub fn in_every_setup(schema: &str, test: impl Fn(&Database)) {
    let server = Database::postgres();
    for (name, is_limited, is_running) in [
        ("superuser_stopped", false, false),
        ("limited_stopped", true, false),
        ("superuser_running", false, true),
        ("limited_running", true, true),
    ] {
        println!("setup: {name}");
        let db = if is_limited { server.limited_sibling(name) } else { server.sibling(name) };
        db.sql(schema);
        db.enable(&["t"]);
        let _capture = is_running.then(|| db.start_capture());
        test(&db);
    }
}

/// A call of one of `t`'s query functions, over all that is kept.
pub fn whole_range(kind: &str, filter: &str) -> String {
    format!("cdc.fn_cdc_get_{kind}_changes_public_t(sys.fn_cdc_get_min_lsn('public_t'), {MAX}, '{filter}')")
}

pub trait Shorthand {
    fn db(&self) -> &Database;

    #[track_caller]
    fn enable(&self, arguments: &[&str]) -> String {
        self.db().rowtide(&[&["enable"], arguments].concat()).ok()
    }

    #[track_caller]
    fn capture(&self) {
        self.db().rowtide(&["capture", "--once"]).ok();
    }

    #[track_caller]
    fn start_capture(&self) -> Background {
        let process = self.db().spawn(&["capture"]);
        wait_until("capture runs", || process.stderr().contains("capturing"));
        process
    }

    /// A query's rows on one line.
    #[track_caller]
    fn line(&self, query: &str) -> String {
        self.db().sql(query).replace('\n', " ")
    }

    /// Captures, and returns the operation and `columns` of each of `t`'s change rows.
    #[track_caller]
    fn stored(&self, columns: &str) -> String {
        self.stored_in("public_t", columns)
    }

    #[track_caller]
    fn stored_in(&self, instance: &str, columns: &str) -> String {
        self.capture();
        self.line(&format!("SELECT __$operation, {columns} FROM cdc.{instance}_CT {ORDER}"))
    }

    #[track_caller]
    fn await_answer(&self, query: &str, answer: &str) {
        wait_until(&format!("{query} gives {answer}"), || self.line(query) == answer);
    }

    #[track_caller]
    fn gaps(&self) -> String {
        self.line("SELECT cause FROM cdc.gaps ORDER BY after_lsn, cause")
    }

    /// Asserts that the whole range of `t` is refused for this cause, and that capture goes on.
    #[track_caller]
    fn assert_gap_then_recovery(&self, cause: &str) {
        self.capture();
        assert!(self.gaps().contains(cause), "no {cause:?} in: {}", self.gaps());
        self.read_whole_range().fails_with(&["error 313", "gap", "reload"]);
        let checkpoint = self.line(&format!("SELECT {MAX}"));
        self.db().sql("INSERT INTO t (id) VALUES (99)");
        self.capture();
        let since = format!("sys.fn_cdc_increment_lsn('{checkpoint}')");
        let poll = format!("SELECT id FROM cdc.fn_cdc_get_all_changes_public_t({since}, {MAX}, 'all')");
        assert_eq!(self.line(&poll), "99");
    }

    fn read_whole_range(&self) -> Outcome {
        self.db().try_sql(&format!("SELECT * FROM {}", whole_range("all", "all")))
    }

    /// A new database, reached as its owner, who has `REPLICATION` and is no superuser.
    fn limited_sibling(&self, name: &str) -> Database {
        let db = self.db().sibling(name);
        db.sql(&format!("CREATE ROLE {name} LOGIN REPLICATION; ALTER DATABASE {name} OWNER TO {name}"));
        db.as_role(name)
    }

    fn version(&self) -> u32 {
        self.line("SELECT current_setting('server_version_num')::int / 10000").parse().unwrap()
    }

    fn dump(&self, options: &[&str]) -> String {
        run(Postgres::program("pg_dump").args(options).arg(self.db().url()), "").ok()
    }

    /// All that rowtide could have made: the schema, slots and roles.
    fn footprint(&self) -> String {
        let dump = self.dump(&["--schema-only"]);
        // These lines hold a random key.
        let schema: Vec<_> = dump.lines().filter(|line| !line.starts_with('\\')).collect();
        // A temporary slot goes with the session that is still reading from it.
        let outside = "SELECT slot_name FROM pg_replication_slots WHERE NOT temporary
                       UNION ALL SELECT rolname FROM pg_roles ORDER BY 1";
        schema.join("\n") + &self.line(outside)
    }
}

impl Shorthand for Database {
    fn db(&self) -> &Database {
        self
    }
}
