//! Procedures that start when messages arrive.

use rowtide_testkit::{Database, TdsServer, on_both_engines, wait_until};

use crate::support::{BODY, SERVICES, Sql, request};

on_both_engines!(a_procedure_drains_its_queue_until_a_message_poisons_it, readers_are_added_up_to_the_limit);

fn activated(db: &Database, body: &str, readers: u8) -> (TdsServer, Sql) {
    let server = TdsServer::start(db);
    let mut sql = Sql::to(&server);
    sql.ok(&format!("{SERVICES}; CREATE TABLE done (n int)"));
    sql.ok(&format!("CREATE PROCEDURE work AS DECLARE @body varchar(9); {body}"));
    sql.ok(&format!(
        "ALTER QUEUE requests WITH ACTIVATION (STATUS = ON, PROCEDURE_NAME = work, MAX_QUEUE_READERS = {readers}, EXECUTE AS OWNER)"
    ));
    (server, sql)
}

fn a_procedure_drains_its_queue_until_a_message_poisons_it(db: &Database) {
    let work = format!(
        "BEGIN TRAN; RECEIVE TOP (1) @body = {BODY} FROM requests; IF @@ROWCOUNT > 0 INSERT done VALUES (@body); COMMIT"
    );
    let (server, mut sql) = activated(db, &work, 1);
    request(&mut sql, &["1", "2", "3"]);
    wait_until("all are done", || sql.ok("SELECT SUM(n) FROM done") == "6");

    // What arrives while no server runs is found at the next start.
    let (handle, backend) = (request(&mut sql, &[]), server.backend.clone());
    drop(server.process.terminate());
    let send = format!("{handle} SEND ON CONVERSATION @h MESSAGE TYPE request ('4')");
    backend.rowtide(&["sql", "-d", "shop", "-q", &send]).ok();
    let server = TdsServer::serve(backend, &[]);
    let mut sql = Sql::to(&server);
    wait_until("the last is done", || sql.ok("SELECT SUM(n) FROM done") == "10");

    request(&mut sql, &["poison"]);
    let state = "SELECT is_receive_enabled FROM sys.service_queues WHERE name = 'requests'";
    wait_until("the queue is disabled", || sql.ok(state) == "0");
    assert_eq!(sql.ok(&format!("SELECT {BODY} FROM requests")), "poison");
    assert_eq!(server.process.stderr().matches("(error 245)").count(), 5, "{}", server.process.stderr());
}

fn readers_are_added_up_to_the_limit(db: &Database) {
    let work = format!(
        "RECEIVE TOP (1) @body = {BODY} FROM requests; INSERT done VALUES (@body); WAITFOR DELAY '01:00'"
    );
    let (server, mut sql) = activated(db, &work, 2);
    request(&mut sql, &["1", "2", "4"]);
    wait_until("two readers run", || sql.ok("SELECT SUM(n) FROM done") == "3");
    assert_eq!(sql.ok("WAITFOR DELAY '00:00:01.5'; SELECT SUM(n) FROM done"), "3");
    server.process.terminate().ok();
}

#[test]
fn only_an_administrator_chooses_the_procedure() {
    let (server, mut admin) = activated(&Database::sqlite(), "PRINT 1", 1);
    let mut owner = Sql::guest(&server, "owner1");
    admin.ok("ALTER ROLE db_owner ADD MEMBER owner1");
    owner.ok("CREATE QUEUE own");
    owner.fails("ALTER QUEUE own WITH ACTIVATION (PROCEDURE_NAME = work, MAX_QUEUE_READERS = 1)", 15247);
}
