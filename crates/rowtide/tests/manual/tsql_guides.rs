//! The examples of the guides to T-SQL, taken from the page and run.

use rowtide_testkit::{Database, on_both_engines};

use crate::reader::{ORDERS, Reader, assert_has};

on_both_engines!(service_broker, linked_servers);

fn tsql(db: &Database, text: &str) -> String {
    db.rowtide(&["sql", "--format", "csv-raw", "-b", "-q", text]).ok()
}

/// A reader whose `shop` is the database `master` of an embedded server.
fn on_embedded_server(page: &str) -> Reader {
    let mut reader = Reader::new(page, &Database::sqlite());
    reader.db = reader.db.at(reader.db.folder().join("data").to_str().unwrap());
    tsql(&reader.db, "CREATE DATABASE shop");
    tsql(&reader.db, &format!("USE shop; {}", ORDERS.replace("text", "varchar(20)")));
    reader
}

fn service_broker(server: &Database) {
    let mut reader = Reader::new("docs/service-broker.md", server);
    let shop = reader.db.clone();
    tsql(&shop, "CREATE TABLE jobs (id int PRIMARY KEY, state int); INSERT jobs VALUES (1, 1), (2, 0)");
    assert_eq!(reader.take("READPAST").tsql(), "id\n2");
    assert_has(&reader.take("BEGIN DIALOG").tsql(), &["resize 7"]);
    tsql(&shop, "CREATE PROCEDURE work AS RECEIVE * FROM requests");
    reader.take("ACTIVATION").tsql();
}

fn linked_servers(server: &Database) {
    let mut reader = Reader::new("docs/linked-servers.md", server);
    let stock = reader.database("stock");
    stock.sql("CREATE TABLE parts (id int PRIMARY KEY, name text); INSERT INTO parts VALUES (3, 'hinge')");
    assert_eq!(reader.take("sp_addlinkedserver").tsql(), "name\nhinge");
    let declared = "DECLARE @server sysname = 'depot', @id int = 3; SELECT * FROM OPENQUERY";
    assert_eq!(reader.take("OPENQUERY").with("SELECT * FROM OPENQUERY", declared).tsql(), "id,name\n3,hinge");
}

#[test]
fn capture_in_tsql() {
    let mut reader = on_embedded_server("docs/tsql-changes.md");
    let start = reader
        .take("sp_cdc_enable_db")
        .with("EXEC sys.sp_cdc_enable_db", "USE shop EXEC sys.sp_cdc_enable_db");
    // A loaded machine may need longer than the page waits.
    let patient = "WHILE NOT EXISTS (SELECT * FROM cdc.dbo_orders_CT) WAITFOR DELAY";
    assert_has(&start.with("WAITFOR DELAY", patient).tsql(), &["7,new", "7,paid"]);
    let in_shop = "USE shop CREATE ROLE cdc_readers CREATE LOGIN";
    reader.take("debezium").with("CREATE LOGIN", in_shop).tsql();
}

#[test]
fn logins() {
    let mut reader = on_embedded_server("docs/tsql-security.md");
    reader.take("CREATE LOGIN").with("CREATE LOGIN", "USE shop CREATE LOGIN").tsql();
    assert_has(&tsql(&reader.db, "USE shop SELECT name FROM sys.database_principals"), &["reports"]);
}

#[test]
fn scripts() {
    let mut reader = on_embedded_server("docs/sql-command.md");
    for (file, text) in [
        ("schema.sql", "CREATE TABLE t (id int)"),
        ("data.sql", "INSERT t VALUES (1)"),
        ("from-sql-server.sql", "SELECT TOP (1) id FROM t"),
    ] {
        std::fs::write(reader.db.folder().join(file), text).unwrap();
    }
    assert_has(&reader.take("--check").shell(), &["id,status", "7,new"]);
    assert_eq!(tsql(&reader.db, "SELECT id FROM t"), "id\n1");
}
