//! Capture through T-SQL, with the jobs running and other programs at work.

use rowtide_capture::jobs;
use rowtide_db::{BackgroundThread, Engine};
use rowtide_testkit::{Database, Postgres, on_both_engines, wait_until};
use rowtide_tsql::{Backend, Server};

use crate::harness::{Client, server};

on_both_engines!(
    a_new_database_is_captured_and_can_be_dropped,
    another_programs_table_has_fitting_types,
    an_instance_that_another_process_replaces_is_noticed,
);

fn with_jobs(server: &Server) -> BackgroundThread {
    let server = server.clone();
    BackgroundThread::spawn(move |stop| server.run_jobs(jobs::run, stop))
}

/// The very database that the engine's own client reaches.
fn single(database: &Database) -> Client {
    Client::new(&Server::open(Backend::Database(database.url().parse().unwrap())).unwrap(), None)
}

fn a_new_database_is_captured_and_can_be_dropped(database: &Database) {
    let server = server(database);
    let (_jobs, mut client) = (with_jobs(&server), Client::new(&server, None));
    let count = "SELECT COUNT(*) FROM cdc.dbo_t_CT";
    for _ in 0..2 {
        client.sql("CREATE DATABASE shop");
        client.sql(
            "USE shop CREATE TABLE t (a int PRIMARY KEY)
             EXEC sp_cdc_enable_db EXEC sp_cdc_enable_table 'dbo', 't', @role_name = NULL",
        );
        assert_eq!(client.sql(count), "0");
        client.sql("INSERT t VALUES (1)");
        wait_until("the job has captured the row", || client.sql(count) == "1");
        assert_eq!(client.run("EXEC sp_cdc_scan").errors[0].number, 22903);
        assert_eq!(
            client.sql("SELECT status FROM sys.dm_server_services WHERE servicename LIKE '%Agent (%'"),
            "4"
        );

        client.sql("EXEC sp_cdc_stop_job INSERT t VALUES (2)");
        assert_eq!(client.sql(&format!("{count} EXEC sp_cdc_scan {count}")), "1\n2");
        client.sql("EXEC sp_cdc_start_job INSERT t VALUES (3)");
        wait_until("the job goes on", || client.sql(count) == "3");
        client.sql("USE master DROP DATABASE shop");
    }
    match database.engine() {
        Engine::Postgres => assert_eq!(database.sql("SELECT count(*) FROM pg_replication_slots"), "0"),
        Engine::Sqlite => {
            let mut names =
                std::fs::read_dir(database.folder()).unwrap().map(|file| file.unwrap().file_name());
            assert_eq!(names.find(|name| name.to_str().unwrap().starts_with("shop")), None);
        }
    }
}

fn another_programs_table_has_fitting_types(database: &Database) {
    database.sql(
        "CREATE TABLE trips (id bigint PRIMARY KEY, fare numeric(6,2), at timestamptz, paid boolean, stops json);
         CREATE INDEX by_fare ON trips (fare DESC)",
    );
    single(database).sql(
        "EXEC sp_cdc_enable_db EXEC sp_cdc_enable_table 'dbo', 'TRIPS', @role_name = NULL
         ALTER DATABASE CURRENT SET CHANGE_TRACKING = ON ALTER TABLE trips ENABLE CHANGE_TRACKING",
    );
    database.sql("INSERT INTO trips VALUES (1, 2.5, '2024-05-06 07:08:09+00:00', true, '[1]')");
    // No job runs, so the session's first read is what captures the row.
    let mut client = single(database);
    assert_eq!(
        client
            .run("SELECT id, fare, at, paid, stops FROM cdc.dbo_trips_CT WHERE fare > 2 AND at < '2025'")
            .lines,
        [
            "types: id bigint, fare decimal(6,2), at datetimeoffset(6), paid bit, stops nvarchar(max)",
            "1 | 2.50 | 2024-05-06 07:08:09.000000 +00:00 | 1 | [1]"
        ]
    );
    assert_eq!(client.sql("SELECT SYS_CHANGE_OPERATION, id FROM CHANGETABLE(CHANGES trips, 0) c"), "I | 1");
    assert_eq!(client.sql("SELECT name FROM sys.objects WHERE is_ms_shipped = 0"), "trips");
    let keys =
        "SELECT COL_NAME(object_id, column_id), is_descending_key FROM sys.index_columns ORDER BY index_id";
    assert_eq!(client.sql(keys), "id | 0\nfare | 1");
}

fn an_instance_that_another_process_replaces_is_noticed(database: &Database) {
    let (mut reader, mut other) = (single(database), single(database));
    let enable = "EXEC sp_cdc_enable_table 'dbo', 't', 'x', @role_name = NULL, @captured_column_list =";
    other.sql(&format!("CREATE TABLE t (a int, b int) EXEC sp_cdc_enable_db {enable} 'a'"));
    let read = "SELECT * FROM cdc.fn_cdc_get_all_changes_x(sys.fn_cdc_get_min_lsn('x'), sys.fn_cdc_get_max_lsn(), 'all')";
    assert!(reader.run(read).lines[0].ends_with("a int"));
    other.sql(&format!("EXEC sp_cdc_disable_table 'dbo', 't', 'x' {enable} 'b'"));
    assert!(reader.run(read).lines[0].ends_with("b int"));
    other.sql("EXEC sp_cdc_disable_table 'dbo', 't', 'x'");
    assert_eq!(reader.run(read).rows(), "error 208: Invalid object name 'cdc.fn_cdc_get_all_changes_x'.");
}

/// Debezium takes the maximum LSN, copies the tables, and streams only what lies above.
#[test]
fn the_maximum_lsn_stays_below_a_commit_that_waits_for_a_standby() {
    let settings = ["synchronous_standby_names = 'absent'", "synchronous_commit = local"];
    let database = Database::on(Postgres::start(&settings));
    let mut client = single(&database);
    client.sql(
        "CREATE TABLE t (a int) EXEC sp_cdc_enable_db EXEC sp_cdc_enable_table 'dbo', 't', @role_name = NULL",
    );
    let covered = "SELECT COUNT(*), (SELECT COUNT(*) FROM t) FROM cdc.dbo_t_CT WHERE __$start_lsn <= sys.fn_cdc_get_max_lsn()";
    std::thread::scope(|scope| {
        scope.spawn(|| database.sql("SET synchronous_commit = on; INSERT INTO t VALUES (1)"));
        wait_until("the hidden row is captured", || {
            client.sql("EXEC sp_cdc_scan SELECT COUNT(*) FROM cdc.dbo_t_CT") == "1"
        });
        let while_hidden = client.run(covered).rows();
        database.sql("ALTER SYSTEM SET synchronous_standby_names = ''; SELECT pg_reload_conf()");
        assert_eq!(while_hidden, "0 | 0");
    });
    assert_eq!(client.sql(covered), "1 | 1");
}

/// A snapshot lists no running transaction that is newer than the newest one that has ended.
#[test]
fn the_maximum_lsn_stays_below_a_hidden_commit_that_began_after_its_scan() {
    let database = Database::postgres();
    let mut client = single(&database);
    client.sql(
        "CREATE TABLE t (a int) EXEC sp_cdc_enable_db EXEC sp_cdc_enable_table 'dbo', 't', @role_name = NULL
         INSERT t VALUES (1) EXEC sp_cdc_scan",
    );
    let held_back = "SELECT COUNT(*) FROM cdc.lsn_time_mapping WHERE start_lsn > sys.fn_cdc_get_max_lsn()";
    assert_eq!(client.sql(held_back), "0");
    let (mut scan, mut writer) = (database.client(), database.client());
    scan.sql("BEGIN; SELECT pg_current_xact_id()");
    let id = writer.sql("BEGIN; SELECT pg_current_xact_id()");
    scan.sql(&format!(
        "UPDATE rowtide.transactions SET tran_id = substr(int8send({id}), 5)
         WHERE start_lsn = sys.fn_cdc_get_max_lsn(); COMMIT"
    ));
    assert_eq!(client.sql(held_back), "1");
    writer.sql("COMMIT");
    assert_eq!(client.sql(held_back), "0");
}
