//! PostgreSQL's own procedures and functions.

use std::net::TcpListener;

use rowtide::queue::State;
use rowtide_testkit::{Database, on_both_engines, wait_until};

use crate::support::*;

on_both_engines!(
    an_effect_whose_report_was_lost_is_not_repeated,
    a_repointed_server_takes_effect_in_a_running_worker,
    a_dead_server_times_out_by_name_and_holds_up_no_other,
);

fn with_effects() -> Database {
    let db = Database::postgres();
    db.sql(EFFECTS);
    db
}

fn an_effect_whose_report_was_lost_is_not_repeated(db: &Database) {
    let remote = with_effects();
    remote.sql(
        "CREATE FUNCTION gated() RETURNS uuid LANGUAGE sql AS
         'INSERT INTO effects SELECT 1 FROM pg_advisory_xact_lock(1); SELECT gen_random_uuid()'",
    );
    db.rowtide(&["server", "add", "here", remote.url()]).ok();
    let (id, mut gate) = (db.add(&["--procedure", "gated"]), remote.client());
    gate.sql("SELECT pg_advisory_lock(1)");
    let worker = db.spawn_worker(&["--lease", "2"]);
    wait_until("the call waits", || remote.sql("SELECT count(*) FROM pg_locks WHERE NOT granted") == "1");
    let block_reports = |connection: &mut rowtide::Connection| {
        connection.batch(db.engine().pick("LOCK rowtide.finished_tasks", ""))?;
        drop(gate);
        wait_until("the effect is committed", || remote.sql("SELECT count(*) FROM effects") == "1");
        drop(worker);
        Ok(())
    };
    db.connect().transaction(block_reports).unwrap();
    db.drain(&[]);
    let done = db.await_state(id, State::Succeeded);
    assert_eq!((done.attempts, &*remote.sql("SELECT count(*) FROM effects")), (2, "1"));
    assert_eq!(result(&done), remote.sql("SELECT result FROM rowtide_worker.receipts"));
}

fn a_repointed_server_takes_effect_in_a_running_worker(db: &Database) {
    let first = with_effects();
    let second = first.sibling("second");
    second.sql(EFFECTS);
    db.rowtide(&["server", "add", "here", first.url()]).ok();
    let _worker = db.spawn_worker(&[]);
    db.add(&["--procedure", "note", "--args", "[1]"]);
    wait_until("it has run", || db.count(State::Succeeded) == 1);
    db.rowtide(&["server", "add", "here", second.url()]).ok();
    db.await_state(db.add(&["--procedure", "note", "--args", "[2]"]), State::Succeeded);
    db.await_state(
        db.add(&["--procedure", "note", "--args", "[3]", "--database", "postgres"]),
        State::Succeeded,
    );
    assert_eq!([first, second].map(|remote| remote.sql("SELECT n FROM effects")), ["1\n3", "2"]);
}

fn a_dead_server_times_out_by_name_and_holds_up_no_other(db: &Database) {
    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    db.link();
    let address = silent.local_addr().unwrap();
    let stuck = [("frozen_pg", "postgres"), ("frozen_tds", "sqlserver")].map(|(name, scheme)| {
        db.rowtide(&["server", "add", name, &format!("{scheme}://me@{address}/db?connect_timeout=2")]).ok();
        let add = ["task", "add", "--server", name, "--procedure", "p", "--max-attempts", "1"];
        (name, db.rowtide(&add).ok().parse().unwrap(), db.spawn(&["worker", "--server", name]))
    });
    let other = db.add(&["--program", "fine"]);
    db.drain(&["--program", "fine=true"]);
    assert_eq!(db.task(other).state, State::Succeeded);
    for (name, id, _worker) in stuck {
        assert_error(&db.await_state(id, State::Dead), &[&format!("linked server {name}"), "timed out"]);
    }
}

#[test]
fn arguments_arrive_exactly_and_results_are_kept() {
    let db = Database::postgres();
    db.link().sql(
        r#"CREATE SCHEMA "Odd";
        CREATE FUNCTION "Odd"."it's"(t text, n numeric = 1, b bytea = '', a int[] = NULL, j jsonb = NULL)
            RETURNS text LANGUAGE sql AS $$ SELECT concat_ws('|', t, n, b, a, j) $$;
        CREATE PROCEDURE double(n int, OUT twice int) LANGUAGE sql AS 'SELECT 2 * n';
        CREATE FUNCTION upto(n int) RETURNS TABLE (i int, even bool) LANGUAGE sql
            AS 'SELECT i, i % 2 = 0 FROM generate_series(1, n) i'"#,
    );
    let odd = r#""Odd"."it's""#;
    let cases = [
        (odd, r#"["'); DROP TABLE x; --\\ é"]"#, r#""'); DROP TABLE x; --\\ é|1|\\x""#),
        (odd, r#"{"N": 12345678901234567890.10, "@t": null}"#, r#""12345678901234567890.10|\\x""#),
        (odd, r#"{"t": 1, "b": "0xff", "a": [[1], [null]], "j": "x"}"#, r#""1|1|\\xff|{{1},{NULL}}|\"x\"""#),
        ("Public.DOUBLE", "[21]", r#"{"twice":"42"}"#),
        ("upto", "[2]", r#"[{"i": 1, "even": false}, {"i": 2, "even": true}]"#),
    ];
    let ids = cases.map(|(procedure, args, _)| db.add(&["--procedure", procedure, "--args", args]));
    db.drain(&[]);
    for (id, (.., expected)) in ids.into_iter().zip(cases) {
        assert_eq!(result(&db.await_state(id, State::Succeeded)), expected);
    }
}

#[test]
fn a_procedure_that_fails_commits_or_overruns_leaves_no_effect() {
    let db = with_effects();
    db.link();
    let cases = [
        ("fails", "RAISE 'no luck'", "no luck"),
        ("commits", "COMMIT", "invalid transaction termination"),
        ("overruns", "PERFORM pg_sleep(600)", "timed out"),
    ];
    let ids = cases.map(|(name, statement, _)| {
        db.sql(&format!(
            "CREATE PROCEDURE {name}() LANGUAGE plpgsql AS $$ BEGIN CALL note(1); {statement}; END $$"
        ));
        let timeout = if name == "overruns" { "1" } else { "600" };
        db.add(&["--procedure", name, "--timeout", timeout, "--max-attempts", "2", "--retry-delay", "0"])
    });
    db.drain(&[]);
    for (id, (.., cause)) in ids.into_iter().zip(cases) {
        assert_error(&db.await_state(id, State::Dead), &["here", cause]);
    }
    assert_eq!(db.sql("SELECT count(*) FROM effects"), "0");
    let sleepers = "SELECT count(*) FROM pg_stat_activity WHERE wait_event = 'PgSleep'";
    wait_until("the server has ended the overrun", || db.sql(sleepers) == "0");
}

#[test]
fn a_crash_of_the_remote_neither_loses_nor_repeats_an_effect() {
    let (db, remote) = (Database::sqlite(), with_effects());
    // Commits that do not wait are lost in a crash.
    remote.sql("ALTER DATABASE postgres SET synchronous_commit = off");
    db.rowtide(&["server", "add", "here", remote.url()]).ok();
    let lines: String = (0..3000).map(|number| format!("{{\"args\": [{number}]}}\n")).collect();
    let options = ["--server", "here", "--procedure", "note", "--retry-delay", "0", "--max-attempts", "100"];
    rowtide_testkit::run(db.command(&["task", "add", "--jsonl", "-"]).args(options), &lines).ok();
    let worker = db.spawn_worker(&["--drain"]);
    wait_until("some have run", || db.count(State::Succeeded) > 0);
    remote.server().kill();
    remote.server().resume();
    worker.wait().ok();
    assert_eq!(remote.sql("SELECT count(*), count(DISTINCT n) FROM effects"), "3000|3000");
}

/// Quick calls go to the server many at a time, and so meet each of these in company.
#[test]
fn among_many_quick_calls_each_has_its_own_outcome_and_transaction() {
    let db = Database::postgres();
    db.link().sql(
        "CREATE TABLE effects (n int PRIMARY KEY, xid xid8 UNIQUE, is_in_convoy bool);
         CREATE FUNCTION work(n int) RETURNS int LANGUAGE plpgsql AS $$ BEGIN
             INSERT INTO effects VALUES (n, pg_current_xact_id(), current_query() LIKE '%COMMIT%');
             IF n % 97 = 0 THEN RAISE 'no luck with %.', n; END IF;
             IF n % 89 = 0 THEN INSERT INTO effects VALUES (n); END IF;
             IF n % 1500 = 0 THEN PERFORM pg_sleep(0.5); END IF;
             RETURN -n;
         END $$;
         SELECT count(rowtide.enqueue('here', 'work', max_attempts => 1, args => CASE
             WHEN n % 83 = 0 THEN '[\"x\"]' WHEN n % 79 = 0 THEN '[]' ELSE jsonb_build_array(n) END))
         FROM generate_series(1, 4000) n",
    );
    db.drain(&["--concurrency", "2"]);
    let wrong = "SELECT t.*, n FROM rowtide.tasks t LEFT JOIN effects ON n = id WHERE attempts <> 1 OR (CASE
        WHEN id % 83 = 0 OR id % 79 = 0 THEN state = 'dead' AND n IS NULL AND error LIKE '%bad arguments%'
        WHEN id % 97 = 0 THEN state = 'dead' AND n IS NULL AND error LIKE '%no luck with ' || id || '.%'
        WHEN id % 89 = 0 THEN state = 'dead' AND n IS NULL AND error LIKE '%(n)=(' || id || ')%'
        ELSE state = 'succeeded' AND result = (-n)::text END) IS NOT TRUE";
    assert_eq!(db.sql(wrong), "");
    assert_eq!(db.sql("SELECT bool_or(is_in_convoy) FROM effects"), "t");
}

#[test]
fn receipts_go_with_their_tasks() {
    let db = with_effects();
    let [old, _] = ["[1]", "[2]"].map(|args| db.link().add(&["--procedure", "note", "--args", args]));
    db.drain(&[]);
    db.sql(&format!(
        "UPDATE rowtide.finished_tasks SET finished_at = now() - interval '8 days' WHERE id = {old}"
    ));
    let _worker = db.spawn_worker(&[]);
    wait_until("one receipt is left", || db.sql("SELECT task FROM rowtide_worker.receipts") == "2");
    assert_eq!(db.count(State::Succeeded), 1);
}
