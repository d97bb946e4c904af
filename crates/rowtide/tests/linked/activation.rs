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

#[test]
fn on_the_embedded_server_a_procedure_has_rights_in_its_own_database_only() {
    let (server, mut admin) = activated(&Database::sqlite(), "PRINT 1", 1);
    admin.ok("CREATE DATABASE other");
    admin.ok("USE other; CREATE TABLE secret (n int); INSERT secret VALUES (1); USE shop");
    let mut owner = Sql::guest(&server, "owner1");
    admin.ok("ALTER ROLE db_owner ADD MEMBER owner1");
    let attempts = [
        "ALTER SERVER ROLE sysadmin ADD MEMBER owner1",
        "SELECT * FROM other.dbo.secret",
        "CREATE DATABASE more",
    ]
    .map(|text| {
        format!(
            "BEGIN TRY EXEC ('{text}') END TRY BEGIN CATCH INSERT done VALUES (ERROR_NUMBER()) END CATCH;"
        )
    });
    owner.ok(&format!(
        "ALTER PROCEDURE work AS {} INSERT done VALUES (0); RECEIVE * FROM requests",
        attempts.concat()
    ));
    request(&mut admin, &["1"]);
    wait_until("it has run", || admin.ok("SELECT COUNT(*) FROM done WHERE n = 0") != "0");
    assert_eq!(admin.ok("SELECT COUNT(DISTINCT n) FROM done WHERE n IN (262, 916, 15247)"), "3");

    admin.ok("CREATE SCHEMA own AUTHORIZATION owner1");
    admin.ok("CREATE PROCEDURE own.work AS PRINT 1");
    let refusal = admin.fails("ALTER QUEUE requests WITH ACTIVATION (PROCEDURE_NAME = own.work)", 40514);
    assert!(refusal.contains("other than dbo"), "{refusal}");
}

#[test]
fn on_postgres_nothing_runs_that_a_lesser_role_could_have_written() {
    let (server, mut admin) = activated(&Database::postgres(), "EXEC helper", 1);
    admin.ok("CREATE PROCEDURE helper AS INSERT done VALUES (1)");
    let shop = server.backend.at(server.backend.server().url("shop"));
    shop.sql("CREATE ROLE clerk; ALTER PROCEDURE work OWNER TO clerk; ALTER PROCEDURE helper OWNER TO clerk");
    request(&mut admin, &["1"]);
    for procedure in ["work", "helper"] {
        let refusal = format!("does not run 'dbo.{procedure}', since its owner clerk");
        wait_until("it is refused", || server.process.stderr().contains(&refusal));
        assert_eq!(admin.ok("SELECT COUNT(*) FROM done"), "0");
        shop.sql(&format!("ALTER PROCEDURE {procedure} OWNER TO app"));
    }
    wait_until("it runs", || admin.ok("SELECT COUNT(*) FROM done") != "0");
}
