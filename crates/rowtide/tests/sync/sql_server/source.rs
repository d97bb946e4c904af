//! Syncs from SQL Server.

use rowtide_testkit::{Database, SqlServer, run, wait_until};
use serde_json::json;

use super::rig::{Rig, TABLE, fill};

macro_rules! on_both_feeds {
    ($($test:ident),* $(,)?) => {$(
        mod $test {
            #[test]
            fn cdc() {
                super::$test("cdc");
            }

            #[test]
            fn tracking() {
                super::$test("tracking");
            }
        }
    )*};
}

on_both_feeds!(
    a_target_follows_and_verifies,
    rules_apply_to_copy_and_changes,
    columns_may_come_and_go,
    a_killed_sync_loses_nothing,
    a_slow_target_holds_no_transaction_open,
    one_round_trip_finds_the_changed_table,
    times_and_guids_arrive_as_they_are,
);

fn a_target_follows_and_verifies(feed: &'static str) {
    let rig = Rig::to_sqlite(feed);
    rig.server.sql(&format!("{TABLE} {}", fill("t", 6000)));
    rig.sync(&["t"]);
    rig.assert_equal("t");
    rig.server.sql(
        "UPDATE t SET v = 'a' WHERE id = 1; UPDATE t SET v = NULL WHERE id = 2; DELETE t WHERE id = 3;
         INSERT t VALUES (3, 'back'), (7000, 'brief'); DELETE t WHERE id > 100; UPDATE t SET id = 7002 WHERE id = 4",
    );
    assert!(!rig.sync(&["t"]).contains("copying"));
    rig.assert_equal("t");
    let own = "SELECT name FROM sys.objects WHERE is_ms_shipped = 0 AND type = 'U' AND SCHEMA_NAME(schema_id) <> 'cdc'";
    assert_eq!(rig.server.sql(own), "t");
    assert!(!rig.rows("SELECT * FROM rowtide_syncs").contains(rig.server.password()));

    rig.target.sql("UPDATE t SET v = 'wrong' WHERE id = 5");
    let verify = ["verify", "--to", rig.target.url()];
    assert!(rig.source.rowtide(&verify).stdout.contains("dbo.t id = 5: differs in v"));
    rig.source.rowtide(&[&verify[..], &["--repair"]].concat()).ok();
    rig.assert_equal("t");

    // The target keeps the sync, so it can be run from there.
    rig.server.sql("UPDATE t SET v = 'later' WHERE id = 1");
    let mut stored = rig.target.command(&["sync", "--name=s", "--once"]);
    run(stored.env("ROWTIDE_SQLSERVER_PASSWORD", rig.server.password()), "").ok();
    rig.assert_equal("t");
    rig.source.rowtide(&["sync", "remove", "s", "--state", rig.target.url()]).ok();
    assert_eq!(rig.target.rowtide(&["sync", "list"]).ok(), "There are no syncs.");
}

fn rules_apply_to_copy_and_changes(feed: &'static str) {
    let rig = Rig::to_sqlite(feed);
    rig.server.sql(
        "CREATE TABLE People (Id int PRIMARY KEY, Mail varchar(50), Pin int, Shown bit);
         INSERT People VALUES (1, 'a@x', 11, 1), (2, 'b@x', 22, 1), (3, 'c@x', 33, 0)",
    );
    let rules = ["people", "--names=lower", "--mask=mail=hash,[PIN]=null", "--where=[Shown] = 1"];
    rig.sync(&rules);
    rig.server.sql("UPDATE People SET Shown = CASE Id WHEN 2 THEN 0 ELSE 1 END, Mail = 'a@x'");
    rig.sync(&rules);
    assert_eq!(rig.rows("SELECT name FROM pragma_table_info('people')"), "id mail pin shown");
    assert_eq!(rig.rows("SELECT id, length(mail), pin FROM people ORDER BY id"), "1|64| 3|64|");
    assert_eq!(rig.rows("SELECT count(DISTINCT mail) FROM people"), "1");
}

fn columns_may_come_and_go(feed: &'static str) {
    let rig = Rig::to_sqlite(feed);
    rig.server
        .sql("CREATE TABLE t (id int PRIMARY KEY, gone int, v nvarchar(9)); INSERT t VALUES (1, 5, 'a')");
    let _sync = rig.spawn(&["t"]);
    rig.await_rows("SELECT * FROM t", "1|5|a");
    rig.server.sql("ALTER TABLE t DROP COLUMN gone");
    rig.server.sql("INSERT t VALUES (2, 'b')");
    rig.await_rows("SELECT * FROM t", "1|a 2|b");
    rig.server.sql("ALTER TABLE t ADD c int NOT NULL DEFAULT 7");
    rig.server.sql("INSERT t VALUES (3, 'c', 8)");
    // An instance keeps its columns.
    rig.await_rows("SELECT * FROM t", if feed == "cdc" { "1|a 2|b 3|c" } else { "1|a|7 2|b|7 3|c|8" });
}

fn a_killed_sync_loses_nothing(feed: &'static str) {
    let rig = Rig::to_sqlite(feed);
    rig.server.sql(&format!("{TABLE} {}", fill("t", 6000)));
    let (mut random, mut writer) = (fastrand::Rng::with_seed(9), rig.server.session());
    for round in 0..6 {
        let sync = rig.spawn(&["t"]);
        if round == 0 {
            wait_until("the copy has begun", || sync.stderr().contains("copying"));
        }
        for _ in 0..random.usize(1..15 + 10 * round) {
            let [a, b, c] = [(); 3].map(|()| random.u32(1..6100));
            writer.sql(&format!("DELETE t WHERE id IN ({a}, {b}); INSERT t VALUES ({a}, 'i{c}'); UPDATE t SET v = 'u{a}' WHERE id = {c}"));
        }
        sync.signal("KILL");
    }
    rig.sync(&["t"]);
    rig.assert_equal("t");
}

fn a_slow_target_holds_no_transaction_open(feed: &'static str) {
    let server = SqlServer::start();
    let (relay, target) = (server.relay(), Database::sqlite());
    let rig = Rig::through(&relay.url, server, target, feed);
    rig.server.sql(&format!("{TABLE} INSERT t VALUES (1, 'a')"));
    let _sync = rig.spawn(&["t", "--state=state.db"]);
    rig.await_rows("SELECT v FROM t", "a");
    // The commits that follow a copy are over once a change has arrived.
    rig.server.sql("UPDATE t SET v = 'settled'");
    rig.await_rows("SELECT v FROM t", "settled");
    let mut blocker = rig.target.client();
    blocker.sql("BEGIN IMMEDIATE");
    relay.take_batches();
    rig.server.sql("UPDATE t SET v = 'b'");
    let mut batches = Vec::new();
    wait_until("the change is read, and its snapshot has ended", || {
        batches.extend(relay.take_batches());
        batches
            .iter()
            .skip_while(|batch| !batch.contains("AS __$operation"))
            .any(|batch| batch.contains("ROLLBACK"))
    });
    assert_eq!(blocker.sql("SELECT v FROM t"), "settled");
    drop(blocker);
    rig.await_rows("SELECT v FROM t", "b");
}

fn one_round_trip_finds_the_changed_table(feed: &'static str) {
    let (rig, relay) = Rig::relayed(feed);
    rig.server.sql(
        &(0..12)
            .map(|n| format!("CREATE TABLE t{n} (id int PRIMARY KEY, v nvarchar(9));"))
            .collect::<String>(),
    );
    rig.sync(&["*"]);
    // Until its first change, a tracked table is also searched for signs of a truncation.
    rig.server.sql("INSERT t0 VALUES (1, 'a')");
    rig.sync(&["*"]);
    rig.server.sql("INSERT t7 VALUES (1, 'a')");
    relay.take_batches();
    rig.sync(&["*"]);
    rig.assert_equal("t7");
    let reads_changes = |batch: &String| batch.contains("CHANGETABLE") || batch.contains("_CT\"");
    let batches: Vec<_> = relay.take_batches().into_iter().filter(reads_changes).collect();
    let [probe, read] = &batches[..] else { panic!("{batches:#?}") };
    assert!((0..12).all(|n| probe.contains(&format!("t{n}"))) && read.contains("t7"), "{batches:#?}");
}

fn times_and_guids_arrive_as_they_are(feed: &'static str) {
    let rig = Rig::new(SqlServer::start(), Database::postgres(), feed);
    rig.server.sql(
        "CREATE TABLE t (id int PRIMARY KEY, zoned datetimeoffset, last datetime2, first date, tiny tinyint,
             cash money, exact decimal(38,10), single real, old datetime, guid uniqueidentifier, raw varbinary(4),
             flag bit, clock time(3), western varchar(9))",
    );
    let insert = |id: i32| {
        rig.server.sql(&format!(
            "INSERT t VALUES ({id}, '2025-01-01 00:00 -07:00', '9999-12-31 23:59:59.9999999', '0001-01-01', 255,
                 922337203685477.5807, 1234567890123456789012345678.0123456789, 0.1, '2025-03-01T10:00:00.997',
                 '00112233-4455-6677-8899-AABBCCDDEEFF', 0x00FF, 1, '23:59:59.999', N'Größe')"
        ))
    };
    insert(1);
    rig.sync(&["t", "--times=cut"]);
    let exact = rig.events(&["t"]);
    insert(2);
    rig.sync(&["t"]);
    let row = "2025-01-01 07:00:00+00|9999-12-31 23:59:59.999999|0001-01-01|255|922337203685477.5807|\
        1234567890123456789012345678.0123456789|0.1|2025-03-01 10:00:00.997|00112233-4455-6677-8899-aabbccddeeff|\
        \\x00ff|t|23:59:59.999|Größe";
    assert_eq!(
        rig.rows("SET TimeZone = 'UTC'; SELECT * FROM public.t ORDER BY id"),
        format!("1|{row} 2|{row}")
    );
    rig.source.rowtide(&["verify", "--to", rig.target.url()]).ok();
    let whole = json!(["9999-12-31 23:59:59.9999999", "2025-01-01 00:00:00-07:00"]);
    assert_eq!(json!([exact[0]["last"], exact[0]["zoned"]]), whole);
}

#[test]
fn the_server_orders_the_keys_of_a_copy() {
    let rig = Rig::new(SqlServer::start(), Database::postgres(), "tracking");
    rig.server.sql(&format!(
        "{TABLE} {} CREATE TABLE guids (id uniqueidentifier PRIMARY KEY);
         CREATE TABLE pairs (word varchar(9), at datetime2, PRIMARY KEY (word, at))",
        fill("t", 5500)
    ));
    rig.server.sql(
        "INSERT guids SELECT NEWID() FROM t;
         INSERT pairs SELECT CASE id % 3 WHEN 0 THEN 'a' WHEN 1 THEN 'B' ELSE 'c-d' END,
             CAST(CONCAT('2025-01-01 00:00:00.', RIGHT(CONCAT('0000000', id), 7)) AS datetime2) FROM t",
    );
    rig.sync(&["guids", "pairs", "--times=cut"]);
    assert_eq!(rig.rows("SELECT count(*) FROM guids UNION ALL SELECT count(*) FROM pairs"), "5500 5500");
    assert_eq!(rig.rows("SELECT min(at) FROM pairs"), "2025-01-01 00:00:00.0000001");
}

#[test]
fn an_endpoint_over_postgres_is_a_source_too() {
    let server = SqlServer::start_or(Database::postgres);
    server.sql(
        "CREATE TABLE t (id varchar(9) PRIMARY KEY, v nvarchar(max)); INSERT t VALUES ('a', 'x'), ('b', 'y')",
    );
    let rigs = ["cdc", "tracking"].map(|feed| (feed, Database::sqlite()));
    for change in [
        "SELECT 1",
        "UPDATE t SET v = 'z' WHERE id = 'a'; DELETE t WHERE id = 'b'; INSERT t VALUES ('c', 'w')",
    ] {
        server.sql(change);
        for (feed, target) in &rigs {
            server
                .rowtide(&["sync", "t", "--to", target.url(), "--enable", feed, "--once", "--where=v <> ''"])
                .ok();
            assert_eq!(
                target.sql("SELECT * FROM t ORDER BY 1"),
                server.sql("SELECT * FROM t ORDER BY 1"),
                "{feed}"
            );
        }
    }
}

#[test]
fn a_history_starts_at_the_oldest_kept_change() {
    let rig = Rig::to_sqlite("cdc");
    rig.server.sql(&format!("{TABLE} INSERT t VALUES (1, 'a'), (2, 'b')"));
    rig.server.rowtide(&["enable", "t"]).ok();
    rig.server.sql("UPDATE t SET v = 'c' WHERE id = 1; DELETE t WHERE id = 2");
    rig.sync(&["t", "--mode=history"]);
    let history = r#"SELECT "__$operation", id, v FROM t WHERE "__$commit_time" IS NOT NULL
        ORDER BY "__$start_lsn", "__$seqval", "__$operation", id"#;
    assert_eq!(rig.rows(history), "2|1|a 2|2|b 3|1|a 4|1|c 1|2|b");
}

#[test]
fn a_second_instance_takes_over_with_no_gap_or_repeat() {
    let rig = Rig::to_sqlite("cdc");
    rig.server.sql(&format!("{TABLE} INSERT t VALUES (1, 'a')"));
    rig.sync(&["t"]);
    rig.events(&["t"]);
    rig.server.sql("INSERT t VALUES (2, 'old')");
    rig.server.sql("ALTER TABLE t ADD c int NOT NULL DEFAULT 7");
    rig.server.rowtide(&["enable", "t", "--instance=t_v2"]).ok();
    rig.server.sql("INSERT t VALUES (3, 'both', 8)");
    assert!(!rig.sync(&["t"]).contains("gap"));
    rig.assert_equal("t");
    let events = rig.events(&["t"]);
    let changes = events.iter().filter(|event| !event["__$update_mask"].is_null());
    assert_eq!(json!(changes.map(|event| &event["id"]).collect::<Vec<_>>()), json!([2, 3]));

    rig.server.rowtide(&["disable", "dbo_t"]).ok();
    rig.server.sql("UPDATE t SET c = 9");
    assert!(!rig.sync(&["t"]).contains("copying"));
    rig.assert_equal("t");

    rig.server.rowtide(&["disable", "t_v2"]).ok();
    rig.server.sql("DELETE t WHERE id = 1");
    rig.server.rowtide(&["enable", "t", "--instance=t_v2"]).ok();
    assert!(rig.sync(&["t"]).contains("has a gap"));
    rig.assert_equal("t");
}

#[test]
fn a_target_refuses_another_server() {
    let rig = Rig::to_sqlite("tracking");
    rig.server.sql(&format!("{TABLE} INSERT t VALUES (1, 'production')"));
    rig.sync(&["t"]);
    let staging = Rig::new(SqlServer::start(), rig.target.clone(), "tracking");
    staging.server.sql(&format!("{TABLE} INSERT t VALUES (1, 'staging')"));
    staging.try_sync(&["t"]).fails_with(&["belongs to another source database"]);
    rig.assert_equal("t");
}

#[test]
fn the_service_runs_a_sync_from_sql_server() {
    let rig = Rig::to_sqlite("cdc");
    rig.server.sql(&format!("{TABLE} INSERT t VALUES (1, 'a')"));
    let (db, to, file) = (rig.server.url(), rig.target.url(), rig.target.folder().join("shop.toml"));
    std::fs::write(&file, format!("db = '{db}'\n[sync.s]\ntables = ['t']\nto = '{to}'\nenable = 'cdc'"))
        .unwrap();
    let serve = |option| {
        let mut command = rowtide_testkit::rowtide();
        command.args(["serve", option, "--config"]).arg(&file);
        command
    };
    assert!(run(&mut serve("--check"), "").ok().contains("mirror of dbo.t"));
    let service = rowtide_testkit::Background::start(&mut serve("--http=off"));
    rig.await_rows("SELECT v FROM t", "a");
    rig.server.sql("UPDATE t SET v = 'b'");
    rig.await_rows("SELECT v FROM t", "b");
    assert_eq!(rig.status()["syncs"][0]["state"], "running");
    service.terminate().ok();
}
