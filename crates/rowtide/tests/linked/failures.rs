//! Linked servers that are down, frozen or restarted.

use std::net::TcpListener;
use std::process::Command;

use rowtide_testkit::{run, wait_until};

use crate::support::Rig;

const COUNT: &str = "SELECT COUNT(*) FROM far.shop.dbo.parts";
const LIMITS: &str =
    "EXEC sp_serveroption '{}', 'connect timeout', 1; EXEC sp_serveroption '{}', 'query timeout', 1";

#[test]
fn a_silent_server_times_out_with_its_name_and_holds_up_no_other() {
    let (rig, silent) = (Rig::tds(), TcpListener::bind("127.0.0.1:0").unwrap());
    let (mut sql, address) = (rig.sql(), silent.local_addr().unwrap());
    for (name, scheme) in [("mute1", "postgres"), ("mute2", "sqlserver")] {
        sql.ok(&format!(
            "EXEC sp_addlinkedserver '{name}', @datasrc = '{scheme}://u@{address}/d?connect_timeout=600'"
        ));
        let mut waiter = rig.sql();
        let hang_up = waiter.closer();
        std::thread::scope(|scope| {
            scope.spawn(|| waiter.run(&format!("SELECT * FROM {name}.d.dbo.t")));
            let _connection = silent.accept().unwrap();
            assert_eq!(sql.ok(COUNT), "20");
            hang_up();
        });
        sql.ok(&format!("EXEC sp_serveroption '{name}', 'connect timeout', 1"));
        let message = sql.fails(&format!("SELECT * FROM {name}.d.dbo.t"), 7303);
        assert!(message.contains(name) && message.contains("timed out"), "{message}");
        drop(silent.accept().unwrap());
    }
}

#[test]
fn a_frozen_postgres_times_out_and_a_restarted_one_is_reached_again() {
    let rig = Rig::postgres();
    let mut sql = rig.sql();
    assert_eq!(sql.ok(COUNT), "20");
    rig.far.server().stop();
    let message = sql.run(COUNT).errors.remove(0).message;
    assert!(message.contains("\"far\""), "{message}");
    rig.far.server().resume();
    assert_eq!(sql.ok(&format!("DELETE far.shop.dbo.bins; {COUNT}")), "20");

    let backends =
        "SELECT pid FROM pg_stat_activity WHERE datname = 'shop' AND backend_type = 'client backend'";
    sql.ok(&LIMITS.replace("{}", "far"));
    wait_until("it has connected anew", || sql.run(COUNT).lines == ["20"]);
    let frozen = rig.far.sql(backends).replace('\n', " ");
    let signal =
        |name| run(Command::new("sh").args(["-c", &format!("kill -s {name} {frozen}; true")]), "").ok();
    signal("STOP");
    let errors = sql.run(COUNT).errors;
    signal("CONT");
    assert!(errors[0].number == 7399 && errors[0].message.contains("\"far\": timed out"), "{errors:?}");
    wait_until("it answers again", || sql.run(COUNT).lines == ["20"]);
}

#[test]
fn a_request_that_times_out_is_stopped_there() {
    let rig = Rig::tds();
    let mut sql = rig.sql();
    sql.ok("EXEC sp_serveroption 'far', 'query timeout', 1");
    let message = sql.fails("EXEC ('BEGIN TRAN; DELETE parts; WAITFOR DELAY ''01:00''') AT far", 7399);
    assert!(message.contains("\"far\": timed out"), "{message}");
    let mut there = crate::support::Sql::to(rig.far_server.as_ref().unwrap());
    assert_eq!(there.ok("UPDATE parts SET note = ''; SELECT @@ROWCOUNT"), "20");
}
