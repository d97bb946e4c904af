//! `rowtide sql`: scripts, output formats, errors and the prompt.

use std::fs;
use std::process::Command;

use rowtide::Engine;
use rowtide_testkit::{Database, Outcome, on_both_engines, rowtide, run, tds_tool, wait_until};

on_both_engines!(runs_batches_and_reports_errors_by_line, captures_while_it_runs);

fn embedded() -> Database {
    Database::sqlite().as_tsql_server()
}

fn run_file(database: &Database, bytes: &[u8], options: &[&str]) -> Outcome {
    fs::write(database.folder().join("script.sql"), bytes).unwrap();
    database.rowtide(&[&["sql", "-f", "script.sql"], options].concat())
}

fn runs_batches_and_reports_errors_by_line(database: &Database) {
    let database = database.as_tsql_server();
    let script = "CREATE TABLE t (id int IDENTITY, name varchar(5))
        GO
        INSERT INTO t (name) VALUES ('a')
        GO 2
        PRINT 'between'
        SELECT * FROM missing
        GO
        SELECT id, name FROM t ORDER BY id";
    let said = run_file(&database, script.as_bytes(), &[]);
    said.fails_with(&["Msg 208, Level 16, State 1, Line 6\nInvalid object name 'missing'.", "1 error"]);
    let counts = "(1 row affected)\n(1 row affected)\nbetween\n";
    assert_eq!(said.stdout, format!("{counts}id  name\n1   a\n2   a\n\n(2 rows affected)\n"));

    let stopped = database.rowtide(&["sql", "--stop-on-error", "-q", "SELECT 1 / 0\nGO\nDELETE FROM t"]);
    stopped.fails_with(&["Msg 8134"]);
    database
        .rowtide(&["sql", "-q", "BEGIN TRANSACTION DELETE FROM t"])
        .fails_with(&["rolled back", "COMMIT"]);
    let piped = run(&mut database.command(&["sql", "--format=csv"]), "SELECT COUNT(*) AS n FROM t");
    assert_eq!(piped.ok(), "n\n2");
}

fn captures_while_it_runs(database: &Database) {
    let script = "CREATE TABLE t (id int PRIMARY KEY)
        EXEC sys.sp_cdc_enable_db
        EXEC sys.sp_cdc_enable_table @source_schema = 'dbo', @source_name = 't', @role_name = NULL
        GO
        INSERT INTO t VALUES (7)
        WHILE NOT EXISTS (SELECT * FROM cdc.dbo_t_CT) WAITFOR DELAY '0:0:0.01'
        SELECT id FROM cdc.dbo_t_CT";
    let database = database.as_tsql_server();
    database.rowtide(&["sql", "-q", "CREATE DATABASE shop"]).ok();
    assert_eq!(database.spawn(&["sql", "-d", "shop", "--format=csv", "-q", script]).wait().ok(), "id\n7");

    let shop = match database.engine() {
        Engine::Postgres => database.at(database.server().url("shop")),
        Engine::Sqlite => database.at(format!("{}/shop.db", database.url())),
    };
    shop.sql("INSERT INTO t VALUES (8)");
    let at_once = ["sql", "-d", "shop", "--format=csv", "-q", "SELECT MAX(id) AS id FROM cdc.dbo_t_CT"];
    assert_eq!(database.rowtide(&at_once).ok(), "id\n8");
}

#[test]
fn a_script_reads_the_same_however_it_was_saved() {
    let database = embedded();
    let script = "-- café\r\nSELECT N'é€' AS x\r\ngo\r\n";
    let utf16 = |order: fn(u16) -> [u8; 2]| {
        Vec::from_iter(format!("\u{FEFF}{script}").encode_utf16().flat_map(order))
    };
    let latin = encoding_rs::WINDOWS_1252.encode(script).0;
    for (bytes, option) in [
        (format!("\u{FEFF}{script}").into_bytes(), None),
        (script.replace('\n', "").into_bytes(), None),
        (format!("\u{FEFF}GO\r\n\u{FEFF}{script}\u{1a}").into_bytes(), None),
        (utf16(u16::to_le_bytes), None),
        (utf16(u16::to_be_bytes), None),
        (latin.to_vec(), Some("--encoding=windows-1252")),
    ] {
        assert_eq!(
            run_file(&database, &bytes, &[&["--format=csv"], option.as_slice()].concat()).ok(),
            "x\né€"
        );
    }
    run_file(&database, &latin, &[]).fails_with(&["script.sql", "not UTF-8", "--encoding"]);
}

#[test]
fn csv_and_json_are_exact_and_hold_only_rows() {
    let database = embedded();
    let query = "PRINT 'aside' SELECT 12345678901234567890.50 AS a, '=1+1' AS a, NULL, CAST(1 AS bit) AS b, 0x0A AS c";
    let output = |format| database.rowtide(&["sql", "--format", format, "-q", query]).ok();
    assert_eq!(output("csv"), "a,a_2,column3,b,c\n12345678901234567890.50,'=1+1,,1,0x0A");
    assert_eq!(
        output("json"),
        r#"{"a":12345678901234567890.50,"a_2":"=1+1","column3":null,"b":true,"c":"0x0A"}"#
    );
}

#[test]
fn check_lists_every_problem_and_touches_nothing() {
    let folder = tempfile::tempdir().unwrap();
    let sql = |options: &[&str]| run(rowtide().current_dir(&folder).arg("sql").args(options), "");
    let script = "BACKUP DATABASE a TO DISK = 'a'\nGO\nSELECT 1\nSELECT id FROM t FOR XML AUTO";
    sql(&["--check", "-q", script]).fails_with(&["BACKUP", "Line 1\n", "XML", "Line 4\n", "2 errors"]);
    sql(&["--check", "-q", "SELECT id FROM t"]).ok();
    assert_eq!(fs::read_dir(&folder).unwrap().count(), 0);
    sql(&["-q", "SELECT 1"]).ok();
    assert!(folder.path().join("rowtide-data").is_dir());
}

#[test]
fn a_signal_cancels_the_script() {
    let database = embedded();
    let running = database.spawn(&["sql", "-q", "PRINT 'begun' WAITFOR DELAY '01:00'\nGO\nPRINT 'next'"]);
    wait_until("the script has begun", || running.stdout().contains("begun"));
    let said = running.terminate();
    said.fails_with(&["cancelled"]);
    assert_eq!(said.stdout, "begun\n");
}

#[test]
fn the_prompt_runs_cancels_and_remembers() {
    let database = embedded();
    let mut typist = Command::new(tds_tool("python/bin/python"));
    typist.arg(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/tds/clients/at_the_prompt.py"));
    typist.arg(rowtide().get_program()).env("ROWTIDE_DB", database.url()).env("HOME", database.folder());
    run(typist.env("TERM", "xterm"), "").ok();
    let history = fs::read_to_string(database.folder().join(".rowtide_history")).unwrap();
    assert!(history.contains("6 * 7") && !history.contains("hidden"), "{history}");
}
