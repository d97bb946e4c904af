//! `WAITFOR (RECEIVE …)`.

use rowtide_testkit::{Database, TdsServer, on_both_engines, wait_until};

use crate::support::{BODY, SERVICES, Sql, logging_postgres, request};

on_both_engines!(a_waiter_gets_what_any_process_sends);

const LISTENERS: &str = "FROM pg_stat_activity WHERE query LIKE 'LISTEN%dialogs%'";

/// Runs `meanwhile` once a session waits in a transaction, and returns what that session gets.
fn waited(server: &TdsServer, meanwhile: impl FnOnce()) -> Result<String, i32> {
    let (mut waiter, mut sql) = (Sql::to(server), Sql::to(server));
    sql.ok("DROP TABLE IF EXISTS waiting");
    let wait =
        format!("CREATE TABLE waiting (a int); BEGIN TRAN; WAITFOR (RECEIVE {BODY} FROM requests); COMMIT");
    std::thread::scope(|scope| {
        let answer = scope.spawn(|| waiter.run(&wait));
        wait_until("it is about to wait", || sql.ok("SELECT OBJECT_ID('waiting')") != "NULL");
        meanwhile();
        let answer = answer.join().unwrap();
        answer.errors.first().map_or(Ok(answer.lines.join("\n")), |error| Err(error.number))
    })
}

fn a_waiter_gets_what_any_process_sends(db: &Database) {
    let server = TdsServer::start(db);
    let mut sql = Sql::to(&server);
    sql.ok(SERVICES);
    assert_eq!(sql.ok("WAITFOR (RECEIVE * FROM requests), TIMEOUT 50; SELECT @@ROWCOUNT"), "0");
    let handle = request(&mut sql, &[]);
    let send = |body: &str| format!("{handle} SEND ON CONVERSATION @h MESSAGE TYPE request ({body})");
    let large = send("REPLICATE(CAST('x' AS varchar(max)), 20000)");
    assert_eq!(waited(&server, || drop(sql.ok(&large))), Ok("x".repeat(20_000)));
    let from_outside = || drop(server.backend.rowtide(&["sql", "-d", "shop", "-q", &send("'outside'")]).ok());
    assert_eq!(waited(&server, from_outside), Ok("outside".into()));
    assert_eq!(waited(&server, || drop(sql.ok("ALTER QUEUE requests WITH STATUS = OFF"))), Err(9617));
}

#[test]
fn a_waiter_does_not_poll_and_a_sender_notifies_after_its_commit() {
    let db = logging_postgres();
    let server = TdsServer::start(&db);
    let mut sql = Sql::to(&server);
    sql.ok(SERVICES);
    let since = |start: usize| db.server().log()[start..].to_owned();
    let start = since(0).len();
    sql.ok("WAITFOR (RECEIVE * FROM requests), TIMEOUT 2000");
    // Before it listens, after that, when the listener has connected, and at the end; and one to spare.
    assert!(since(start).matches("FROM rowtide.dialog_oldest").count() <= 5, "{}", since(start));

    let start = since(0).len();
    sql.ok("BEGIN TRAN");
    request(&mut sql, &["a", "b", "c"]);
    let wake_ups = || since(start).matches("= 'rowtide_dialogs'").count();
    assert_eq!(wake_ups(), 0);
    sql.ok("COMMIT");
    assert_eq!(wake_ups(), 1);
    assert!(since(start).find("COMMIT") < since(start).find("= 'rowtide_dialogs'"));
}

#[test]
fn a_lost_wake_up_only_delays_a_message() {
    let db = Database::postgres();
    let server = TdsServer::start(&db);
    let mut sql = Sql::to(&server);
    sql.ok(SERVICES);
    let (handle, native) = (request(&mut sql, &["first"]), db.at(db.server().url("shop")));
    sql.ok("RECEIVE * FROM requests");
    let has_listener = || db.sql(&format!("SELECT count(*) {LISTENERS}")) == "1";
    // The message is stored with no wake-up at all.
    let handle = handle.split('\'').nth(1).unwrap();
    let store =
        format!("SELECT rowtide.dialog_deliver('client', '{handle}', false, 0, 1, 'request', 'quiet', 0)");
    for kills_listener in [true, false] {
        let received = waited(&server, || {
            wait_until("it listens", has_listener);
            if kills_listener {
                db.sql(&format!("SELECT pg_terminate_backend(pid, 60000) {LISTENERS}"));
            }
            native.sql(&store);
        });
        assert_eq!(received, Ok("quiet".into()));
    }
}
