//! Each program under `clients` binds every type, reads it back, uses transactions and pools.

use std::process::Command;

use rowtide_testkit::{Database, TdsServer, on_both_engines, run, tds_tool};

on_both_engines!(pymssql, mssql_python, tedious, sqlclient, sqlcmd);

const CLIENTS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/tds/clients");

pub fn server_with_tables(database: &Database) -> TdsServer {
    let server = TdsServer::start(database);
    server.sqlcmd(include_str!("clients/tables.sql")).ok();
    server
}

/// A driver that reads back what it wrote could be wrong both ways, so this looks without TDS.
pub fn assert_every_type_is_stored(server: &TdsServer) {
    let query = "SELECT * FROM every_type ORDER BY id";
    let stored =
        server.backend.rowtide(&["sql", "-d", TdsServer::DATABASE, "--format=csv-raw", "-q", query]).ok();
    let expected = [
        "1,1,255,-32768,2147483647,-9223372036854775807,1.5,0.1,-123456.789",
        "1234567890123456789012345678.0123456789,-1.5000,5000000.1234",
        &format!("ab  ,café €,{},中  ,it's 😀,{}", "x".repeat(9000), "é中".repeat(5000)),
        &format!("0x01FE00,0x00FF,0x{}", "AB".repeat(9000)),
        "2024-02-29,13:14:15.1230000,2024-02-29 13:14:00,2024-02-29 13:14:15.123,2024-02-29 13:14:15.1230000",
        "2024-02-29 13:14:15.1230000 +05:30,00112233-4455-6677-8899-AABBCCDDEEFF",
    ];
    let rows: Vec<_> = stored.lines().skip(1).collect();
    for (found, expected) in rows[0].split(',').zip(expected.iter().flat_map(|part| part.split(','))) {
        assert_eq!(found, expected);
    }
    assert_eq!(rows, [expected.join(","), format!("2{}", ",".repeat(27))]);
}

fn assert_passes(database: &Database, command: &mut Command) {
    let server = server_with_tables(database);
    assert_eq!(run(server.describe_to(command).current_dir(CLIENTS), "").ok(), "passed");
    assert_every_type_is_stored(&server);
}

fn python(program: &str) -> Command {
    let mut command = Command::new(tds_tool("python/bin/python"));
    command.args(["-B", program]);
    command
}

fn pymssql(database: &Database) {
    assert_passes(database, &mut python("with_pymssql.py"));
}

fn mssql_python(database: &Database) {
    assert_passes(database, python("with_mssql_python.py").env("LD_LIBRARY_PATH", tds_tool("conda/lib")));
}

fn tedious(database: &Database) {
    let mut node = Command::new("node");
    node.arg("with_tedious.cjs").env("NODE_PATH", tds_tool("node/node_modules")).env("TZ", "Asia/Kolkata");
    assert_passes(database, &mut node);
}

fn sqlclient(database: &Database) {
    let mut powershell = Command::new(tds_tool("conda/bin/pwsh"));
    powershell.args(["-NoProfile", "-NonInteractive", "-File", "with_sqlclient.ps1"]);
    powershell.env("POWERSHELL_TELEMETRY_OPTOUT", "1").env("POWERSHELL_UPDATECHECK", "Off");
    assert_passes(database, &mut powershell);
}

/// It has no parameters and no pool, so its values are literals.
fn sqlcmd(database: &Database) {
    let server = server_with_tables(database);
    let script = format!(
        "BEGIN TRANSACTION
        INSERT INTO every_type (id) VALUES (1)
        GO
        ROLLBACK
        BEGIN TRANSACTION
        INSERT INTO every_type (id) VALUES (2)
        INSERT INTO every_type VALUES (1, 1, 255, -32768, 2147483647, -9223372036854775807, 1.5, 0.1,
            -123456.789, 1234567890123456789012345678.0123456789, -1.5, 5000000.1234, 'ab', 'café €', '{}',
            N'中', N'it''s 😀', N'{}', 0x01FE, 0x00FF, 0x{}, '20240229', '13:14:15.123', '2024-02-29 13:14',
            '2024-02-29T13:14:15.123', '2024-02-29 13:14:15.123', '2024-02-29 13:14:15.123 +05:30',
            '00112233-4455-6677-8899-aabbccddeeff')
        GO
        COMMIT",
        "x".repeat(9000),
        "é中".repeat(5000),
        "AB".repeat(9000),
    );
    server.sqlcmd(&script).ok();
    assert_every_type_is_stored(&server);
    let shown = server.sqlcmd("SELECT * FROM every_type WHERE id = 1").ok();
    let short: Vec<_> = shown.split('|').filter(|value| value.len() < 100).map(str::trim_end).collect();
    assert_eq!(
        short.join("|"),
        "1|1|255|-32768|2147483647|-9223372036854775807|1.5|0.1|-123456.789|\
        1234567890123456789012345678.0123456789|-1.5000|5000000.1234|ab|café €|中|it's 😀|0x01FE00|0x00FF|\
        2024-02-29|13:14:15.1230000|2024-02-29 13:14:00|2024-02-29 13:14:15.123|2024-02-29 13:14:15.1230000|\
        2024-02-29 13:14:15.1230000 +05:30|00112233-4455-6677-8899-aabbccddeeff"
    );
}
