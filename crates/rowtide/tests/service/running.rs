//! Several databases in one process.

use rowtide_testkit::{Database, TdsServer};

use crate::*;

#[test]
fn one_process_runs_every_part_of_several_databases_and_ends_cleanly() {
    let (shop, billing, copy) = (Database::postgres(), Database::sqlite(), Database::sqlite());
    let archive = shop.sibling("archive");
    shop.sql(ORDERS);
    billing.sql(ORDERS);
    billing.rowtide(&["server", "add", "here", billing.url()]).ok();
    let config = format!(
        "[sync.copy]\ntables = ['orders']\nto = '{}'\nenable = 'cdc'
         [tds]\nlisten = '127.0.0.1:0'
         [programs]\ngreet = ['echo', 'hello']
         [database.billing]\ndb = '{}'
         [database.billing.sync.archive]\ntables = ['orders']\nto = '{}'\nenable = 'tracking'\nschema = 'public'
         [database.billing.worker.here]",
        copy.url(),
        billing.url(),
        archive.url()
    );
    write_config(&shop, &config);
    let served = Served::start(&shop);
    shop.sql("INSERT INTO orders VALUES (1, 'new')");
    billing.sql("INSERT INTO orders VALUES (2, 'due')");
    wait_until("both syncs deliver", || rows(&copy) == "1|new" && rows(&archive) == "2|due");
    let task = billing.rowtide(&["task", "add", "--server", "here", "--program", "greet", "--wait"]).ok();
    assert!(task.contains("hello"), "{task}");
    served.await_health(200, "ok");
    let ended = TdsServer::of(served.process, shop.clone()).process.terminate();
    ended.ok();
    assert!(!ended.stderr.contains("ERROR"), "{}", ended.stderr);
    let locks = "SELECT count(*) FROM pg_locks WHERE locktype = 'advisory'";
    wait_until("its sessions have ended", || shop.sql(locks) == "0");
}

#[test]
fn a_failing_part_starts_again_alone() {
    let (db, copy, late) = (Database::sqlite(), Database::sqlite(), Database::postgres());
    shop(&db);
    late.server().stop();
    let config = format!(
        "[sync.copy]\ntables = ['orders']\nto = '{0}'
         [sync.early]\ntables = ['later']\nto = '{0}'\nenable = 'cdc'
         [database.late]\ndb = '{1}'\ntds.listen = '127.0.0.1:0'",
        copy.url(),
        late.url()
    );
    write_config(&db, &config);
    let served = Served::start(&db);
    db.sql("INSERT INTO orders VALUES (1, 'new')");
    wait_until("the sound sync delivers", || rows(&copy) == "1|new");
    served.await_health(503, "late: the database cannot be read");
    wait_until("the failure is shown", || served.page("overview?db=test").contains("sync early"));
    assert!(
        served
            .curl("metrics", &[])
            .1
            .contains(r#"rowtide_part_restarts_total{database="test",part="sync early"}"#)
    );

    late.server().resume();
    db.sql("CREATE TABLE later (id int PRIMARY KEY); INSERT INTO later VALUES (5)");
    wait_until("the other sync delivers", || copy.try_sql("SELECT * FROM later").stdout == "5\n");
    wait_until("the endpoint opens", || served.process.stderr().contains("Listening for TDS"));
    served.await_health(200, "ok");
    let metrics = served.curl("metrics", &[]).1;
    assert!(!metrics.contains("part=\"jobs\"") && !metrics.contains("part=\"sync copy\""), "{metrics}");
}

#[test]
fn sigterm_lets_a_running_task_finish() {
    let db = Database::sqlite();
    db.rowtide(&["server", "add", "here", db.url()]).ok();
    let started = db.folder().join("started");
    write_config(
        &db,
        &format!("[worker.here]\n[programs]\nslow = ['sh', '-c', 'touch {} && sleep 1']", started.display()),
    );
    let served = Served::start(&db);
    wait_until("the task is taken", || {
        db.rowtide(&["task", "add", "--server", "here", "--program", "slow"]).code == Some(0)
    });
    wait_until("the task runs", || started.exists());
    served.process.terminate().ok();
    assert_eq!(db.sql("SELECT state, attempts FROM rowtide_tasks"), "succeeded|1");
}

#[test]
fn each_database_of_the_embedded_server_is_watched() {
    let db = Database::sqlite().as_tsql_server();
    db.rowtide(&["sql", "-q", "CREATE DATABASE shop"]).ok();
    shop(&db.at(format!("{}/shop.db", db.url())));
    let served = Served::start(&db);
    wait_until("it is captured", || served.page("overview").contains("data/shop"));
    wait_until("changes flow", || served.page("overview?db=data/shop").contains("Changes are flowing"));
    assert!(db.rowtide(&["doctor"]).ok().contains("shop: triggers"));
}

#[test]
fn logs_are_json_on_request_and_no_name_forges_a_line() {
    let db = Database::sqlite();
    write_config(&db, "[sync.x]\ntables = [\"\\\"no\\nERROR forged\\\"\"]\nto = 'copy.db'");
    for format in ["json", "text"] {
        let served = Served::of(&mut db.command(&["serve", "--http", "127.0.0.1:0", "--log-format", format]));
        wait_until("the sync fails", || served.process.stderr().contains("forged"));
        for line in served.process.terminate().stderr.lines() {
            match format {
                "json" => {
                    assert!(serde_json::from_str::<serde_json::Value>(line).unwrap()["message"].is_string())
                }
                _ => assert!(line.starts_with("20"), "{line}"),
            }
        }
    }
    let failure = db.rowtide(&["changes", "--log-format", "json"]).stderr;
    assert_eq!(serde_json::from_str::<serde_json::Value>(&failure).unwrap()["level"], "ERROR");
}

#[test]
fn a_log_on_a_full_disk_stops_nothing() {
    let (db, copy) = (Database::sqlite(), Database::sqlite());
    db.sql(&format!("{ORDERS}; INSERT INTO orders VALUES (1, 'new')"));
    let exit_code = |table| {
        let mut sync = db.command(&["sync", table, "--to", copy.url(), "--enable", "cdc", "--once"]);
        sync.stderr(std::fs::File::create("/dev/full").unwrap()).status().unwrap().code()
    };
    assert_eq!((exit_code("orders"), exit_code("missing")), (Some(0), Some(1)));
    assert_eq!(rows(&copy), "1|new");
}
