//! Who may add and use a linked server, and where its passwords go.

use rowtide_testkit::{Database, TdsServer, on_both_engines, wait_until};

use crate::support::{PARTS, Rig, Sql, with_key};

on_both_engines!(servers_and_logins_are_the_administrators);

const COUNT: &str = "SELECT COUNT(*) FROM far.shop.dbo.parts";

fn servers_and_logins_are_the_administrators(db: &Database) {
    let (near, far) = (with_key(TdsServer::start(db)), TdsServer::start(&Database::sqlite()));
    Sql::to(&far).ok(&format!(
        "{PARTS}; CREATE LOGIN reader WITH PASSWORD = 'Hidden-9'; CREATE USER reader; GRANT SELECT ON parts TO reader"
    ));
    let (mut admin, mut guest) = (Sql::to(&near), Sql::guest(&near, "guest1"));
    let add = format!(
        "EXEC sp_addlinkedserver 'far', '', 'MSOLEDBSQL', '127.0.0.1,{}', @catalog = 'shop'",
        far.port
    );
    guest.fails(&add, 15247);
    admin.fails(&format!("BEGIN TRAN; {add}; ROLLBACK"), 15002);
    admin.ok(&add);
    admin.fails(&add, 15028);
    for change in
        ["sp_dropserver 'far'", "sp_addlinkedsrvlogin 'far'", "sp_serveroption 'far', 'rpc out', 'on'"]
    {
        guest.fails(&format!("EXEC {change}"), 15247);
    }

    // Each login is itself there, until it is mapped.
    assert!(guest.fails(COUNT, 7303).contains("Login failed"));
    admin.fails("EXEC sp_addlinkedsrvlogin 'far', 'false', 'nobody', 'reader', 'Hidden-9'", 15007);
    admin.ok("EXEC sp_addlinkedsrvlogin 'far', 'false', 'guest1', 'reader', 'Hidden-9'");
    assert_eq!(guest.ok(COUNT), "20");
    guest.fails("DELETE far.shop.dbo.parts", 229);
    guest.fails("EXEC ('SELECT 1') AT far", 7411);
    admin.ok(
        "EXEC sp_serveroption 'far', 'rpc out', 'true'; EXEC sp_serveroption 'far', 'data access', 'false'",
    );
    assert_eq!(guest.ok("EXEC ('SELECT SUSER_NAME()') AT far"), "reader");
    guest.fails(COUNT, 7411);
    admin.fails("EXEC sp_serveroption 'far', 'colour', 'true'", 15600);

    let listed = admin.ok("SELECT * FROM sys.servers; EXEC sp_linkedservers; EXEC sp_helplinkedsrvlogin");
    assert!(listed.contains("far|guest1|0|reader") && listed.starts_with("0|rowtide|SQL Server"), "{listed}");
    let home = if db.url().contains("://") {
        db.clone()
    } else {
        db.at(format!("{}/master.db", near.backend.url()))
    };
    let stored =
        home.sql(db.engine().pick("TABLE rowtide.server_logins", "SELECT * FROM rowtide_server_logins"));
    let refusal =
        admin.fails("EXEC sp_addlinkedserver 'x', '', 'SQLNCLI', 'localhost', NULL, 'PWD=Hidden-9'", 15600);
    for text in [listed, stored, refusal, near.process.stdout(), near.process.stderr()] {
        assert!(!text.contains("Hidden-9"), "{text}");
    }

    admin.fails("EXEC sp_dropserver 'far'", 15190);
    admin.ok("EXEC sp_dropserver 'far', 'droplogins'");
    guest.fails("EXEC ('SELECT 1') AT far", 7202);
    admin.fails("EXEC sp_dropserver 'far'", 15015);
}

#[test]
fn the_urls_own_user_is_lent_to_nobody_by_default() {
    let rig = Rig::tds();
    let mut guest = Sql::guest(&rig.near, "guest1");
    assert_eq!(rig.sql().ok(COUNT), "20");
    guest.fails(COUNT, 7416);
    guest.fails("EXEC ('SELECT 1') AT far", 7416);
}

#[test]
fn a_running_server_follows_a_repointing() {
    let (rig, other) = (Rig::postgres(), Database::sqlite());
    other.sql("CREATE TABLE parts (id text); INSERT INTO parts VALUES ('other')");
    let (mut sql, first) = (rig.sql(), "SELECT MIN(p.id) FROM far..dbo.parts p, sys.servers");
    assert_eq!(sql.ok(first), "1");
    rig.near.backend.rowtide(&["server", "add", "far", other.url()]).ok();
    wait_until("the new server answers", || sql.ok(first) == "other");
    // A file or database that is reached directly cannot send this process on to a third.
    sql.fails("EXEC ('EXEC sp_addlinkedserver ''next'', @datasrc = ''./next.db''') AT far", 40514);
}
