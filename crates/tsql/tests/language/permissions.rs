//! Logins, and what each may read and do.

use rowtide_db::Engine;
use rowtide_model::tsql::Login;
use rowtide_testkit::{Database, on_both_engines};
use rowtide_tsql::{Backend, Server};

use crate::harness::{Client, server};

on_both_engines!(
    a_login_needs_its_password,
    change_data_follows_the_source_and_the_gating_role,
    tracked_changes_need_the_key,
    only_administrators_change_capture_and_rights,
    a_procedure_needs_execute,
);

const PASSWORD: &str = "it's pässword 1";

/// A server with a database `shop`, where `ann` is a user with no rights.
struct Shop {
    server: Server,
    admin: Client,
}

impl Shop {
    fn new(database: &Database) -> Shop {
        if database.engine() == Engine::Postgres {
            let rules = "host all postgres 127.0.0.1/32 trust\nhost replication postgres 127.0.0.1/32 trust
                host all all 127.0.0.1/32 scram-sha-256\n";
            database.server().write_file("pg_hba.conf", rules);
            database.server().restart();
        }
        let server = server(database);
        Client::new(&server, None).sql("CREATE DATABASE shop");
        let mut admin = Client::new(&server, Some("shop"));
        admin.sql(&format!(
            "CREATE LOGIN ann WITH PASSWORD = N'{}'
             CREATE USER ann FOR LOGIN ann
             CREATE TABLE Pay (Id int PRIMARY KEY, Name varchar(9), Salary int)",
            PASSWORD.replace('\'', "''")
        ));
        Shop { server, admin }
    }

    fn ann(&self) -> Client {
        log_in(&self.server, "ann", PASSWORD, "shop").unwrap()
    }
}

fn log_in(server: &Server, user: &str, password: &str, database: &str) -> Result<Client, i32> {
    let (user, password, database) = (user.into(), password.into(), Some(database.into()));
    server
        .login(&Login { user, password, database, ..Login::default() })
        .map(Client)
        .map_err(|error| error.number)
}

#[track_caller]
fn refuses(client: &mut Client, batch: &str, number: i32) {
    let transcript = client.run(batch);
    let numbers: Vec<_> = transcript.errors.iter().map(|error| error.number).collect();
    assert!(numbers == [number] && transcript.lines.len() == 1, "{batch}\n{}", transcript.lines.join("\n"));
}

fn a_login_needs_its_password(database: &Database) {
    let mut shop = Shop::new(database);
    let refusal = |user, password| log_in(&shop.server, user, password, "shop").err();
    assert_eq!(shop.ann().sql("SELECT SUSER_SNAME(), USER_NAME(), IS_MEMBER('db_owner')"), "ann | ann | 0");
    for (user, password) in [("ann", "wrong"), ("ann", ""), ("nobody", PASSWORD), ("sa", "")] {
        assert_eq!(refusal(user, password), Some(18456), "{user}");
    }
    shop.admin.sql("ALTER LOGIN ann DISABLE");
    assert_eq!(refusal("ann", PASSWORD), Some(18456));
    shop.admin.sql("ALTER LOGIN ann ENABLE ALTER LOGIN ann WITH PASSWORD = 'second'");
    assert_eq!(refusal("ann", PASSWORD), Some(18456));
    let mut ann = log_in(&shop.server, "ann", "second", "shop").unwrap();
    refuses(&mut ann, "ALTER LOGIN ann WITH PASSWORD = 'third' OLD_PASSWORD = 'guess'", 15247);
    ann.sql("ALTER LOGIN ann WITH PASSWORD = 'third' OLD_PASSWORD = 'second' USE master");
    assert_eq!((refusal("ann", "second"), refusal("ann", "third")), (Some(18456), None));
    drop(ann);
    refuses(&mut shop.admin, "CREATE LOGIN ANN WITH PASSWORD = 'again'", 15025);
    refuses(&mut shop.admin, "CREATE LOGIN bob WITH PASSWORD = ''", 15116);
    shop.admin.sql("DROP USER ann DROP LOGIN ann");
    assert_eq!(refusal("ann", "third"), Some(18456));
}

fn change_data_follows_the_source_and_the_gating_role(database: &Database) {
    let mut shop = Shop::new(database);
    shop.admin.sql(
        "EXEC sp_cdc_enable_db
         EXEC sp_cdc_enable_table 'dbo', 'Pay', 'Whole', @role_name = 'Payroll'
         EXEC sp_cdc_enable_table 'dbo', 'Pay', 'Names', @role_name = NULL, @captured_column_list = 'Id, Name'
         INSERT Pay VALUES (1, 'Eve', 100)
         ALTER TABLE Pay ADD Bonus int
         EXEC sp_cdc_scan
         GRANT SELECT ON SCHEMA::cdc TO ann",
    );
    shop.admin.sql("CREATE VIEW Leak AS SELECT Salary FROM cdc.Whole_CT");
    shop.admin.sql("GRANT SELECT ON Leak TO ann");
    let mut ann = shop.ann();
    let reads = |ann: &mut Client, instance: &str, may: bool| {
        let range = "((SELECT MAX(start_lsn) FROM cdc.change_tables), sys.fn_cdc_get_max_lsn(), 'all')";
        let functions = ["all", "net"].map(|kind| format!("fn_cdc_get_{kind}_changes_{instance}{range}"));
        for source in functions.into_iter().chain([format!("{instance}_CT")]) {
            let query = format!("SELECT Name FROM cdc.{source}");
            if may { assert_eq!(ann.sql(&query), "Eve") } else { refuses(ann, &query, 229) }
        }
        let facts = ann.sql(&format!(
            "SELECT IIF(sys.fn_cdc_get_min_lsn('{instance}') > 0x00, 1, 0),
                    HAS_PERMS_BY_NAME('cdc.{instance}_CT', 'OBJECT', 'SELECT'), COUNT(*)
             FROM cdc.ddl_history h JOIN cdc.change_tables t ON t.object_id = h.object_id
             WHERE capture_instance = '{instance}'"
        ));
        assert_eq!(facts, if may { "1 | 1 | 1" } else { "0 | 0 | 0" });
        assert_eq!(ann.sql("EXEC sp_cdc_help_change_data_capture").contains(instance), may);
        assert_eq!(ann.run(&format!("EXEC sp_cdc_get_ddl_history '{instance}'")).errors.is_empty(), may);
    };
    for (statement, names, whole) in [
        ("", false, false),
        ("ALTER ROLE payroll ADD MEMBER ann", false, false),
        ("GRANT SELECT (Id, Name) ON Pay TO ann", true, false),
        ("GRANT SELECT ON Pay TO ann", true, true),
        ("EXEC sp_droprolemember 'Payroll', 'ann'", true, false),
        ("REVOKE SELECT ON Pay FROM ann", false, false),
    ] {
        shop.admin.sql(statement);
        reads(&mut ann, "Names", names);
        reads(&mut ann, "Whole", whole);
        assert_eq!(ann.run("SELECT * FROM Leak").rows() == "100", whole);
    }
    refuses(&mut shop.admin, "REVOKE SELECT ON cdc.Whole_CT FROM ann", 40514);
    refuses(&mut shop.admin, "DELETE cdc.Whole_CT", 259);
}

fn tracked_changes_need_the_key(database: &Database) {
    let mut shop = Shop::new(database);
    shop.admin.sql(
        "ALTER DATABASE shop SET CHANGE_TRACKING = ON
         ALTER TABLE Pay ENABLE CHANGE_TRACKING
         INSERT Pay VALUES (1, 'Eve', 100)
         GRANT VIEW CHANGE TRACKING, SELECT (Name) ON Pay TO ann",
    );
    let mut ann = shop.ann();
    let queries = [
        "SELECT Id FROM CHANGETABLE(CHANGES Pay, 0) c",
        "SELECT Id FROM CHANGETABLE(VERSION Pay, (Id), (1)) v",
    ];
    queries.iter().for_each(|query| refuses(&mut ann, query, 229));
    assert_eq!(ann.sql("SELECT CHANGE_TRACKING_MIN_VALID_VERSION(OBJECT_ID('Pay'))"), "NULL");
    shop.admin.sql("GRANT SELECT (Id) ON Pay TO ann");
    queries.iter().for_each(|query| assert_eq!(ann.sql(query), "1"));
}

fn only_administrators_change_capture_and_rights(database: &Database) {
    let mut shop = Shop::new(database);
    let mut ann = shop.ann();
    refuses(&mut ann, "EXEC sp_cdc_enable_db", 22902);
    shop.admin.sql(
        "EXEC sp_cdc_enable_db EXEC sp_cdc_enable_table 'dbo', 'Pay', @role_name = 'Payroll'
         GRANT SELECT, INSERT ON Pay TO ann",
    );
    refuses(&mut ann, "EXEC sp_cdc_disable_db", 22902);
    for call in [
        "enable_table 'dbo', 'Pay', 'Mine', @role_name = NULL",
        "disable_table 'dbo', 'Pay', 'all'",
        "cleanup_change_table 'dbo_Pay', NULL",
        "stop_job",
        "help_jobs",
        "scan",
    ] {
        refuses(&mut ann, &format!("EXEC sp_cdc_{call}"), 22904);
    }
    for batch in [
        "ALTER ROLE Payroll ADD MEMBER ann",
        "ALTER SERVER ROLE sysadmin ADD MEMBER ann",
        "GRANT DELETE ON Pay TO ann",
        "REVOKE INSERT ON SCHEMA::dbo FROM ann",
        "CREATE LOGIN bob WITH PASSWORD = 'secret'",
        "CREATE ROLE mine",
        "ALTER AUTHORIZATION ON DATABASE::shop TO ann",
        "ALTER DATABASE shop SET CHANGE_TRACKING = ON",
        "CREATE DATABASE mine",
        "CREATE TABLE Mine (a int)",
        "ALTER TABLE Pay ADD Mine int",
        "DROP TABLE Pay",
        "DELETE Pay",
        "UPDATE Pay SET Salary = 1",
        "SELECT * FROM sys.dm_cdc_log_scan_sessions",
    ] {
        assert_eq!(ann.run(batch).errors.len(), 1, "{batch}");
    }
    assert_eq!(ann.sql("INSERT Pay VALUES (1, 'Ann', 1) SELECT COUNT(*) FROM msdb.dbo.cdc_jobs"), "0");
    assert_eq!(shop.admin.sql("SELECT capture_instance FROM cdc.change_tables"), "dbo_Pay");
    shop.admin.sql("GRANT VIEW SERVER STATE TO ann");
    assert_eq!(ann.sql("SELECT COUNT(*) FROM sys.dm_cdc_errors"), "0");
}

fn a_procedure_needs_execute(database: &Database) {
    let mut shop = Shop::new(database);
    shop.admin.sql("CREATE SCHEMA hr");
    shop.admin.sql("CREATE PROCEDURE hr.Hello AS PRINT 'hello'");
    shop.admin
        .sql("CREATE LOGIN bob WITH PASSWORD = 'secret' CREATE USER robert FOR LOGIN bob CREATE ROLE staff");
    let mut bob = log_in(&shop.server, "bob", "secret", "shop").unwrap();
    refuses(&mut bob, "EXEC hr.Hello", 229);
    shop.admin.sql("GRANT EXECUTE, SELECT ON SCHEMA::hr TO staff ALTER ROLE staff ADD MEMBER robert");
    shop.admin.sql("CREATE TABLE hr.Later (a int)");
    assert_eq!(
        bob.sql("EXEC hr.Hello SELECT COUNT(*), IS_ROLEMEMBER('staff') FROM hr.Later"),
        "print: hello\n0 | 1"
    );
    refuses(&mut shop.admin, "DROP ROLE staff", 15144);
    shop.admin.sql("ALTER ROLE staff DROP MEMBER robert DROP ROLE staff");
    refuses(&mut bob, "EXEC hr.Hello", 229);
}

#[test]
fn postgres_refuses_what_it_cannot_enforce() {
    let database = Database::postgres();
    let mut shop = Shop::new(&database);
    for batch in ["DENY SELECT ON Pay TO ann", "ALTER ROLE db_owner ADD MEMBER ann", "GRANT CONTROL TO ann"] {
        refuses(&mut shop.admin, batch, 40514);
    }
    shop.admin.sql("GRANT SELECT ON Pay TO ann");
    refuses(&mut shop.admin, "REVOKE SELECT (Salary) ON Pay FROM ann", 40514);
}

#[test]
fn postgres_trust_in_this_host_does_not_reach_remote_clients() {
    let database = Database::postgres();
    let shop = Shop::new(&database);
    let refusal = |user: &str, password: &str, is_remote| {
        let login = Login { user: user.into(), password: password.into(), is_remote, ..Login::default() };
        shop.server.login(&login).err().map(|error| error.message)
    };
    assert!(refusal("postgres", "a guess", true).unwrap().contains("pg_hba.conf"));
    assert_eq!((refusal("postgres", "a guess", false), refusal("ann", PASSWORD, true)), (None, None));
}

#[test]
fn a_denial_wins_and_outlasts_its_column() {
    let database = Database::sqlite();
    let mut shop = Shop::new(&database);
    shop.admin.sql(
        "EXEC sp_cdc_enable_db EXEC sp_cdc_enable_table 'dbo', 'Pay', @role_name = NULL
         INSERT Pay VALUES (1, 'Eve', 100) EXEC sp_cdc_scan
         ALTER ROLE db_datareader ADD MEMBER ann ALTER ROLE db_datawriter ADD MEMBER ann
         DENY SELECT (Salary) ON Pay TO public",
    );
    let mut ann = shop.ann();
    assert_eq!(ann.sql("SELECT Name FROM Pay"), "Eve");
    for batch in [
        "SELECT * FROM Pay",
        "SELECT Name FROM Pay WHERE Salary > 50",
        "SELECT Name FROM Pay ORDER BY Salary",
        "SELECT Name FROM Pay p WHERE EXISTS (SELECT 1 WHERE p.Salary > 50)",
        "WITH c AS (SELECT Salary AS s FROM Pay) SELECT s FROM c",
        "SELECT Salary INTO #copy FROM Pay",
        "UPDATE Pay SET Id = Salary",
        "UPDATE Pay SET Name = Name OUTPUT deleted.Salary",
        "DELETE Pay OUTPUT deleted.*",
        "MERGE Pay USING (SELECT 1 AS n) s ON Id = n WHEN MATCHED THEN DELETE OUTPUT deleted.Salary;",
        "DECLARE @s int = (SELECT MAX(Salary) FROM Pay)",
        "USE master SELECT Salary FROM shop.dbo.Pay",
    ] {
        refuses(&mut shop.ann(), batch, 230);
    }
    shop.admin.sql("ALTER TABLE Pay DROP COLUMN Salary");
    refuses(&mut ann, "SELECT Salary FROM cdc.dbo_Pay_CT", 229);
    for own in [
        "cdc_dbo_Pay_CT",
        "CDC_DBO_PAY_ct",
        "cdc_ddl_history",
        "rowtide_log",
        "master..rowtide_security",
        "sqlite_schema",
    ] {
        refuses(&mut ann, &format!("SELECT * FROM {own}"), 208);
    }
}

#[test]
fn a_module_lends_its_owners_rights_and_no_more() {
    let database = Database::sqlite();
    let mut shop = Shop::new(&database);
    shop.admin.sql("INSERT Pay VALUES (1, 'Eve', 100)");
    shop.admin.sql("CREATE PROCEDURE Total AS SELECT SUM(Salary) FROM Pay");
    shop.admin.sql("CREATE PROCEDURE Anything @text nvarchar(99) AS EXEC (@text)");
    shop.admin.sql("CREATE SCHEMA own AUTHORIZATION ann");
    shop.admin.sql("GRANT EXECUTE ON SCHEMA::dbo TO ann GRANT CREATE VIEW TO ann");
    let mut ann = shop.ann();
    assert_eq!(ann.sql("EXEC Total"), "100");
    refuses(&mut ann, "EXEC Anything 'SELECT Salary FROM Pay'", 229);
    ann.sql("CREATE VIEW own.Peek AS SELECT Salary FROM dbo.Pay");
    refuses(&mut ann, "SELECT * FROM own.Peek", 229);
    refuses(&mut ann, "CREATE VIEW dbo.Peek AS SELECT Salary FROM dbo.Pay", 262);
    ann.sql("EXEC Anything 'USE master'");
    shop.admin.sql("CREATE PROCEDURE Wander AS USE master");
    refuses(&mut ann, "EXEC Wander", 154);
    refuses(&mut ann, "ALTER PROCEDURE Total AS SELECT * FROM Pay", 229);
}

#[test]
fn a_login_sees_only_its_databases_and_objects() {
    let database = Database::sqlite();
    let mut shop = Shop::new(&database);
    shop.admin
        .sql("CREATE DATABASE other CREATE TABLE other.dbo.Secret (a int) CREATE TABLE Public_ (a int)");
    shop.admin.sql("GRANT SELECT ON Public_ TO public");
    let mut ann = shop.ann();
    assert_eq!(
        ann.sql("SELECT name, OBJECT_ID('Pay'), OBJECT_ID('other..Secret') FROM sys.tables"),
        "Public_ | NULL | NULL"
    );
    for batch in [
        "USE other",
        "SELECT * FROM other.dbo.Secret",
        "SELECT * FROM other.sys.tables",
        "EXEC other..sp_tables",
    ] {
        refuses(&mut ann, batch, 916);
    }
    assert_eq!(log_in(&shop.server, "ann", PASSWORD, "other").err(), Some(4060));
    shop.admin.sql("DROP TABLE Public_ CREATE TABLE Public_ (a int)");
    refuses(&mut ann, "SELECT * FROM Public_", 229);
    shop.admin.sql("DROP LOGIN ann CREATE LOGIN ann WITH PASSWORD = 'another person'");
    assert_eq!(log_in(&shop.server, "ann", "another person", "shop").err(), Some(4060));
}

#[test]
fn no_password_is_stored_and_no_file_is_outside_the_folder() {
    let database = Database::sqlite();
    let folder = database.folder().join("data");
    let start = |given| {
        let server = Server::open(Backend::Folder(folder.clone())).unwrap();
        (server.init_sa_password(given).unwrap(), server)
    };
    let is_accepted = |server: &Server, password: &str| log_in(server, "SA", password, "master").is_ok();
    let first = start(None).0.unwrap();
    let (again, server) = start(None);
    assert!(again.is_none() && is_accepted(&server, &first));
    let (_, server) = start(Some("given-password"));
    assert!(is_accepted(&server, "given-password") && !is_accepted(&server, &first));

    let mut sa = Client::new(&server, None);
    sa.sql("CREATE LOGIN ann WITH PASSWORD = 'ann-password'");
    for name in ["../outside", "..", "/outside", "a/b"] {
        refuses(&mut sa, &format!("CREATE DATABASE [{name}]"), 5105);
    }
    refuses(&mut sa, "USE [../test]", 911);
    for file in std::fs::read_dir(&folder).unwrap() {
        let text = String::from_utf8_lossy(&std::fs::read(file.unwrap().path()).unwrap()).into_owned();
        assert!(![&first, "given-password", "ann-password"].iter().any(|password| text.contains(password)));
    }
}
