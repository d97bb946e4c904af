//! `rowtide serve`: logins, TLS, cancels, jobs and stopping.

use std::fs;

use rowtide_testkit::{Background, Database, TdsServer, on_both_engines, run, wait_until};

use crate::drivers::server_with_tables;

on_both_engines!(
    refuses_bad_logins,
    a_cancel_stops_the_running_query,
    a_lost_client_is_rolled_back,
    stops_cleanly_with_work_under_way,
    runs_the_jobs_of_new_and_remade_databases,
    streams_a_large_result,
);

/// A query that keeps the database itself busy for hours.
const ENDLESS: &str = "SELECT COUNT_BIG(*) FROM items a, items b, items c, items d, items e WHERE a.id + b.id + c.id + d.id > e.id";
const FILL: &str = "WITH n AS (SELECT 1 AS i UNION ALL SELECT i + 1 FROM n WHERE i < 100)
    INSERT INTO items (id) SELECT i FROM n";

fn refuses_bad_logins(database: &Database) {
    let server = TdsServer::start(database);
    let refusal =
        |password, database| server.try_connect(server.user, password, database).err().unwrap().code();
    assert_eq!(refusal("not-the-password", TdsServer::DATABASE), Some(18456));
    assert_eq!(refusal("", TdsServer::DATABASE), Some(18456));
    assert_eq!(refusal(TdsServer::PASSWORD, "missing"), Some(4060));
    let is_known = "SELECT IIF(SUSER_ID() = SUSER_ID(SUSER_SNAME()) AND SUSER_ID('nobody') IS NULL, 1, 0)";
    assert_eq!(server.connect().number(is_known), 1);
    let said = server.process.terminate();
    assert!(said.stderr.contains("Login failed"));
    assert!(![said.ok(), said.stderr].concat().contains("not-the-password"));
}

fn a_cancel_stops_the_running_query(database: &Database) {
    let server = server_with_tables(database);
    server.sqlcmd(FILL).ok();
    let script = format!("BEGIN TRANSACTION DELETE FROM items WHERE id = 1\nGO\n{ENDLESS}\nGO\nCOMMIT\nGO\n");
    let said = run(server.sqlcmd_command().args(["-t", "2", "-i", "/dev/stdin"]), &script);
    assert!([said.stdout, said.stderr].concat().contains("Timeout expired"));
    assert_eq!(server.connect().number("SELECT COUNT(*) FROM items"), 99);
}

/// Leaves `sqlcmd` in an endless query, holding a lock on the row with id 1.
fn start_endless_writer(server: &TdsServer) -> Background {
    server.sqlcmd(FILL).ok();
    let script = server.backend.folder().join("endless.sql");
    let text = format!("BEGIN TRANSACTION UPDATE items SET name = 'lost' PRINT 'begun'\nGO\n{ENDLESS}\nGO\n");
    fs::write(&script, text).unwrap();
    let writer = Background::start(server.sqlcmd_command().arg("-i").arg(script));
    wait_until("the transaction has begun", || writer.stdout().contains("begun"));
    writer
}

const UNTOUCHED: &str = "UPDATE items SET name = name SELECT COUNT(*) FROM items WHERE name IS NULL";

fn a_lost_client_is_rolled_back(database: &Database) {
    let server = server_with_tables(database);
    drop(start_endless_writer(&server));
    assert_eq!(server.connect().number(UNTOUCHED), 100);
}

fn stops_cleanly_with_work_under_way(database: &Database) {
    let server = server_with_tables(database);
    let (_idle, _writer) = (server.connect(), start_endless_writer(&server));
    server.process.terminate().ok();
    assert_eq!(TdsServer::serve(server.backend, &[]).connect().number(UNTOUCHED), 100);
}

fn runs_the_jobs_of_new_and_remade_databases(database: &Database) {
    let server = TdsServer::start(database);
    let mut client = server.connect();
    for _ in 0..2 {
        for batch in [
            "CREATE DATABASE later",
            "USE later",
            "CREATE TABLE t (id int PRIMARY KEY)",
            "EXEC sys.sp_cdc_enable_db",
            "EXEC sys.sp_cdc_enable_table @source_schema = 'dbo', @source_name = 't', @role_name = NULL",
            "INSERT INTO t VALUES (1)",
        ] {
            client.batch(batch).unwrap();
        }
        wait_until("the insert is captured", || client.number("SELECT COUNT(*) FROM cdc.dbo_t_CT") == 1);
        client.batch("USE shop").unwrap();
        client.batch("DROP DATABASE later").unwrap();
    }
}

fn streams_a_large_result(database: &Database) {
    let server = server_with_tables(database);
    let mut client = server.connect();
    client.batch(FILL).unwrap();
    let before = server.process.peak_memory_bytes();
    let query = "SELECT CAST(a.id AS binary(8000)), CAST(b.id AS binary(8000)) FROM items a, items b";
    assert_eq!(client.into_own_client().count_rows(query), 10_000);
    let growth = server.process.peak_memory_bytes() - before;
    assert!(growth < 40 << 20, "160 MB of rows took {growth} bytes");
}

#[test]
fn each_way_to_encrypt_works_with_a_given_certificate() {
    let database = Database::sqlite();
    let [chain, key, other] = ["chain.pem", "key.pem", "other.pem"].map(|name| database.folder().join(name));
    let [ours, theirs] =
        [(); 2].map(|()| rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap());
    fs::write(&chain, ours.cert.pem()).unwrap();
    fs::write(&key, ours.signing_key.serialize_pem()).unwrap();
    fs::write(&other, theirs.cert.pem()).unwrap();
    let [chain, key, other] = [&chain, &key, &other].map(|path| path.to_str().unwrap());

    let server = TdsServer::start_with(&database, &["--tls-cert", chain, "--tls-key", key]);
    let connects = |server: &TdsServer, mode, trusted| {
        let options = ["-N", mode, "-Q", "PRINT 'connected'"];
        let said = run(server.sqlcmd_command().args(options).env("SSL_CERT_FILE", trusted), "");
        said.stdout.trim() == "connected"
    };
    for mode in ["disable", "false", "true", "strict"] {
        assert!(connects(&server, mode, chain), "{mode}");
    }
    assert!(!connects(&server, "strict", other));

    let server =
        TdsServer::serve(server.backend, &["--require-tls=all", "--tls-cert", chain, "--tls-key", key]);
    assert!(connects(&server, "false", chain));
    assert!(!connects(&server, "disable", chain));

    let mismatched = ["serve", "--tds", "0", "--tls-cert", other, "--tls-key", key];
    server.backend.rowtide(&mismatched).fails_with(&["cannot set up TLS", "--tls-key"]);
    server
        .backend
        .rowtide(&["serve", "--tds", &server.port.to_string()])
        .fails_with(&["cannot listen", "--tds"]);
}

#[test]
fn the_first_start_shows_a_password_that_works() {
    let backend = Database::sqlite().as_tsql_server();
    let start = || {
        let mut command = backend.command(&["serve", "--tds", "0"]);
        let process = Background::start(command.env_remove("ROWTIDE_SA_PASSWORD"));
        TdsServer::of(process, backend.clone())
    };
    let said = start().process.terminate().ok();
    let password = said.lines().find_map(|line| line.strip_prefix("The password of sa is ")).unwrap();
    let server = start();
    assert!(!server.process.stdout().contains("password"));
    assert_eq!(server.try_connect("sa", password, "master").unwrap().number("SELECT 1"), 1);
}
