//! T-SQL procedures as tasks, and enqueuing from T-SQL.

use rowtide::queue::State;
use rowtide_testkit::{Client, Database, Outcome, TdsServer, on_both_engines, run};

use crate::stress::run_while_killing_workers;
use crate::support::*;

on_both_engines!(
    procedures_run_in_the_workers_process,
    procedures_run_over_tds,
    enqueuing_is_part_of_the_transaction,
    enqueuing_refuses_what_it_can_know,
    enqueuing_takes_a_right,
);

const NOTE: &str = "CREATE TABLE effects (n bigint)\nGO\nCREATE PROCEDURE note @n bigint AS INSERT effects VALUES (@n)\nGO\n";

const OTHERS: &str = "CREATE PROCEDURE echo @text nvarchar(max), @exact decimal(30, 2) = 0, @flag bit = 0
    AS SELECT @text AS t, @exact AS e, @flag AS f\nGO
    CREATE PROCEDURE seven AS RETURN 7\nGO
    CREATE PROCEDURE fails AS EXEC note 100 RAISERROR('no luck', 16, 1) EXEC note 101\nGO
    CREATE PROCEDURE undoes AS ROLLBACK BEGIN TRANSACTION EXEC note 102\nGO
    CREATE PROCEDURE overruns AS EXEC note 103 WAITFOR DELAY '00:10'\nGO\n";

fn tsql(server: &Database, script: &str) -> Outcome {
    std::fs::write(server.folder().join("script.sql"), script).unwrap();
    server.rowtide(&["sql", "-f", "script.sql"])
}

#[track_caller]
fn assert_holds(server: &Database, database: &str, condition: &str) {
    tsql(server, &format!("USE {database}\nIF NOT ({condition}) THROW 50000, 'it does not hold', 1")).ok();
}

#[track_caller]
fn assert_effects(server: &Database, database: &str, count: i64) {
    let [all, distinct] =
        ["n", "DISTINCT n"].map(|what| format!("(SELECT count({what}) FROM effects) = {count}"));
    assert_holds(server, database, &format!("{all} AND {distinct}"));
}

fn create(server: &Database, database: &str) {
    tsql(server, &format!("CREATE DATABASE {database}\nGO\nUSE {database}\n{NOTE}")).ok();
}

/// Keeps writers out of one database of an embedded server.
fn lock(server: &Database, database: &str) -> Client {
    let mut client = server.at(format!("{}/{database}.db", server.url())).client();
    client.sql("BEGIN IMMEDIATE");
    client
}

/// Links a TDS endpoint as `here`. The password is in a file, so that no key is needed.
fn link_over_tds(db: &Database, endpoint: &TdsServer) {
    std::fs::write(db.folder().join("password"), TdsServer::PASSWORD).unwrap();
    let url =
        format!("sqlserver://{}@127.0.0.1:{}?trustServerCertificate=true", endpoint.user, endpoint.port);
    db.rowtide(&["server", "add", "here", &url, "--password-file", "password"]).ok();
}

fn procedures_run_in_the_workers_process(db: &Database) {
    let server = db.as_tsql_server();
    create(&server, "shop");
    run_procedures(server.link(), &server);
}

fn procedures_run_over_tds(db: &Database) {
    let (endpoint, queue) = (TdsServer::start(db), Database::sqlite());
    tsql(&endpoint.backend, &format!("USE shop\n{NOTE}")).ok();
    link_over_tds(&queue, &endpoint);
    run_procedures(&queue, &endpoint.backend);
}

fn run_procedures(db: &Database, server: &Database) {
    tsql(server, &format!("USE shop\nGO\n{OTHERS}")).ok();
    let add = |options: &[&str]| db.add(&[&["--database", "shop", "--procedure"], options].concat());
    let once = |options: &[&str]| add(&[options, &["--max-attempts", "1"]].concat());
    let results = [
        (add(&["dbo.Note", "--args", r#"{"n": 1}"#]), ""),
        (add(&["seven"]), "7"),
        (
            add(&["echo", "--args", r#"["it's é\\\n--", 12345678901234567890.10, true]"#]),
            r#"[{"t":"it's é\\\n--","e":12345678901234567890.10,"f":true}]"#,
        ),
    ];
    let failures = [
        (once(&["fails"]), "no luck"),
        (once(&["undoes"]), "rolled back"),
        (add(&["note"]), "expects parameter '@n'"),
        (add(&["note", "--args", r#"["seven"]"#]), "converting"),
    ];
    db.drain(&[]);
    let overrun = once(&["overruns", "--timeout", "1"]);
    db.drain(&[]);
    for (id, expected) in results {
        assert_eq!(result(&db.await_state(id, State::Succeeded)), expected);
    }
    for (id, cause) in failures.into_iter().chain([(overrun, "timed out")]) {
        assert_eq!(db.await_state(id, State::Dead).attempts, 1);
        assert_error(&db.task(id), &[cause]);
    }
    assert_effects(server, "shop", 1);

    let refused = |options: &[&str]| db.rowtide(&[&["task", "add", "--server", "here"], options].concat());
    refused(&["--database", "shop", "--procedure", "nope"]).fails_with(&["no procedure", "nope"]);
    refused(&["--database", "shop", "--procedure", "sys.sp_executesql"]).fails_with(&["no procedure"]);
    refused(&["--database", "nowhere", "--procedure", "note"]).fails_with(&["nowhere"]);
}

#[test]
fn killed_workers_repeat_no_effect_on_the_embedded_server() {
    let (server, names) = (Database::sqlite().as_tsql_server(), ["north", "south", "west"]);
    names.iter().for_each(|name| create(&server, name));
    run_while_killing_workers(server.link(), &names, 900, lock(&server, names[0]));
    names.iter().for_each(|name| assert_effects(&server, name, 300));
}

#[test]
fn killed_workers_repeat_no_effect_over_tds() {
    let (db, endpoint) = (Database::postgres(), TdsServer::start(&Database::sqlite()));
    tsql(&endpoint.backend, &format!("USE shop\n{NOTE}")).ok();
    link_over_tds(&db, &endpoint);
    run_while_killing_workers(&db, &["shop"], 480, lock(&endpoint.backend, "shop"));
    assert_effects(&endpoint.backend, "shop", 480);
}

fn enqueuing_is_part_of_the_transaction(db: &Database) {
    let server = db.as_tsql_server();
    create(&server, "shop");
    let script = "USE shop
        BEGIN TRANSACTION; EXEC rowtide.enqueue 'here', 'note', '[1]', 'shop'; ROLLBACK
        DECLARE @id bigint
        EXEC rowtide.enqueue 'here', @program = 'later', @run_at = '2090-01-01 03:00 +02:00', @priority = 5,
             @key = 'k', @max_attempts = 2, @timeout = 0.5, @id = @id OUTPUT
        DECLARE @args nvarchar(50) = CONCAT('[', @id, ']')
        BEGIN TRANSACTION; EXEC rowtide.enqueue 'here', 'note', @args, 'shop'; COMMIT";
    tsql(server.link(), script).ok();
    server.drain(&[]);
    let listed = server.rowtide(&["task", "list", "--format", "jsonl"]).json_lines();
    let later = server.task(listed[1]["id"].as_i64().unwrap());
    assert_eq!((listed.len(), later.priority, later.max_attempts), (2, 5, 2));
    assert_eq!(later.run_at.to_string(), "2090-01-01T01:00:00Z");
    assert_holds(&server, "shop", &format!("(SELECT sum(n) FROM effects) = {}", later.id));

    let shop = match db.engine() {
        rowtide_db::Engine::Postgres => db.at(db.server().url("shop")),
        rowtide_db::Engine::Sqlite => db.at(format!("{}/shop.db", server.url())),
    };
    let with_a_write = "USE shop SET XACT_ABORT ON
        BEGIN TRANSACTION; EXEC note 50; EXEC rowtide.enqueue 'here', 'note', '[51]'; COMMIT";
    tsql(&server, with_a_write).fails_with(&["two databases"]);
    shop.link();
    tsql(&server, with_a_write).ok();
    shop.drain(&[]);
    assert_effects(&server, "shop", 3);
}

fn enqueuing_refuses_what_it_can_know(db: &Database) {
    db.link();
    for (arguments, cause) in [
        ("'nowhere', 'note'", "no linked server nowhere"),
        ("'here'", "either a procedure or a program"),
        ("'here', 'note', '{'", "not JSON"),
        ("'here', 'note', @timeout = -1", "@timeout is out of range"),
        ("'here', 'note', @cron = 'often'", "no schedule"),
    ] {
        let statement = format!("EXEC rowtide.enqueue {arguments}");
        run(&mut db.command(&["sql", "-q", &statement]), "").fails_with(&[cause]);
    }
}

fn enqueuing_takes_a_right(db: &Database) {
    let mut endpoint = TdsServer::start(db);
    let server = endpoint.backend.link().clone();
    let login = format!("CREATE LOGIN clerk WITH PASSWORD = '{}'", TdsServer::PASSWORD);
    tsql(&server, &format!("{login}\nGO\nUSE shop\nCREATE USER clerk FOR LOGIN clerk")).ok();
    let enqueue = "EXEC rowtide.enqueue 'here', @program = 'any'";
    endpoint.sqlcmd(enqueue).ok();
    endpoint.user = "clerk";
    endpoint.sqlcmd(enqueue).fails_with(&["permission"]);
    assert_eq!(server.count(State::Ready), 1);
}
