//! Debezium's SQL Server connector, unmodified, reads from `rowtide serve`.

mod connector;

use rowtide_testkit::{Database, TdsServer, on_both_engines, wait_until};
use serde_json::json;

use crate::connector::{Connector, LOGIN, PASSWORD};

on_both_engines!(it_snapshots_streams_restarts_and_changes_instance);

const KINDS: &str =
    "(1, 200, -5, 9000000000, 0.5, 1.25, 12.345, 1.5, 'a', 'é', N'潮', 0x01, 0xCAFE, '2024-02-29',
    '01:02:03.456', '2024-01-01 10:11', '2024-01-01 10:11:12.997', '2024-01-01 10:11:12.123456',
    '2024-01-01 10:11:12.5 +02:00', '6F9619FF-8B86-D011-B42D-00C04FC964FF')";

fn set_up(server: &TdsServer) {
    server.sqlcmd(&format!(
        "CREATE SCHEMA sales
         GO
         CREATE TABLE Orders (Id int IDENTITY PRIMARY KEY, Status nvarchar(9) NOT NULL DEFAULT N'new', Rush bit DEFAULT 0)
         CREATE TABLE sales.Lines (OrderId int, Item varchar(9), Price decimal(6,2), PRIMARY KEY (OrderId, Item))
         CREATE TABLE Kinds (b bit, t tinyint, s smallint, l bigint, r real, f float, n decimal(5,3), m money, c char(2),
             v varchar(max), u nvarchar(5), x binary(2), y varbinary(max), d date, h time(3), sd smalldatetime,
             dt datetime DEFAULT '2020-01-02 03:04:05', d2 datetime2(6), o datetimeoffset(1), g uniqueidentifier)
         INSERT Orders (Status) VALUES ('paid')
         INSERT sales.Lines VALUES (1, 'tea', 3)
         INSERT Kinds VALUES {KINDS}
         EXEC sp_cdc_enable_db
         EXEC sp_cdc_enable_table 'dbo', 'Orders', @role_name = 'Readers'
         EXEC sp_cdc_enable_table 'sales', 'Lines', @role_name = 'Readers'
         EXEC sp_cdc_enable_table 'dbo', 'Kinds', @role_name = NULL
         INSERT Orders DEFAULT VALUES
         CREATE LOGIN {LOGIN} WITH PASSWORD = '{PASSWORD}'
         CREATE USER {LOGIN} FOR LOGIN {LOGIN}
         GRANT SELECT TO {LOGIN}
         ALTER ROLE Readers ADD MEMBER {LOGIN}"
    ))
    .ok();
    // A change that is captured only after the snapshot is rightly sent twice.
    let count = "SELECT COUNT(*) FROM cdc.dbo_Orders_CT";
    wait_until("capture is current", || server.sqlcmd(count).ok() == "1");
}

fn it_snapshots_streams_restarts_and_changes_instance(database: &Database) {
    let server = TdsServer::start(database);
    set_up(&server);
    let mut debezium = Connector::start(&server, &[]);
    snapshot_and_stream(&server, &mut debezium);
    debezium.stop();

    server.sqlcmd("UPDATE Orders SET Rush = 1 WHERE Id = 2 DELETE Orders WHERE Id = 1").ok();
    // Until version 3.4 it read through the query functions.
    let mut debezium = Connector::start(&server, &["data.query.mode=function"]);
    debezium.expect(&[
        "Orders u Id=2 Rush=false Status=sent → Id=2 Rush=true Status=sent",
        "Orders d Id=1 Rush=false Status=paid → nothing",
    ]);
    change_instance(&server, &mut debezium);
    debezium.stop();
}

fn snapshot_and_stream(server: &TdsServer, debezium: &mut Connector) {
    let kinds = json!({
        "b": true, "t": 200, "s": -5, "l": 9_000_000_000_i64, "r": 0.5, "f": 1.25, "n": "12.345", "m": "1.5000",
        "c": "a ", "v": "é", "u": "潮", "x": "AQA=", "y": "yv4=", "d": 19782, "h": 3_723_456,
        "sd": 1_704_103_860_000_i64, "dt": 1_704_103_872_997_i64, "d2": 1_704_103_872_123_456_i64,
        "o": "2024-01-01T10:11:12.5+02:00", "g": "6F9619FF-8B86-D011-B42D-00C04FC964FF",
    });
    let read = debezium.take(1).remove(0);
    assert_eq!((&read["op"], &read["after"]), (&json!("r"), &kinds));
    debezium.expect(&[
        "Orders r nothing → Id=1 Rush=false Status=paid",
        "Orders r nothing → Id=2 Rush=false Status=new",
        "Lines r nothing → Item=tea OrderId=1 Price=3.00",
    ]);

    server
        .sqlcmd(
            "BEGIN TRAN INSERT Orders (Status) VALUES ('undone') ROLLBACK
         BEGIN TRAN
         INSERT sales.Lines VALUES (2, 'jam', 4.5)
         UPDATE Orders SET Status = 'sent' WHERE Id = 2
         UPDATE sales.Lines SET Item = 'mate' WHERE Item = 'tea'
         COMMIT",
        )
        .ok();
    debezium.expect(&[
        "Lines c nothing → Item=jam OrderId=2 Price=4.50",
        "Orders u Id=2 Rush=false Status=new → Id=2 Rush=false Status=sent",
        "Lines d Item=tea OrderId=1 Price=3.00 → nothing",
        "Lines c nothing → Item=mate OrderId=1 Price=3.00",
    ]);
    server.sqlcmd(&format!("INSERT Kinds VALUES {KINDS}")).ok();
    let created = debezium.take(1).remove(0);
    assert_eq!((&created["op"], &created["after"]), (&json!("c"), &kinds));
}

/// Debezium's procedure for a new column: a second instance takes over, and then the first is dropped.
fn change_instance(server: &TdsServer, debezium: &mut Connector) {
    server
        .sqlcmd(
            "ALTER TABLE sales.Lines ADD Count int
         GO
         INSERT sales.Lines VALUES (3, 'old', 1, 7)
         EXEC sp_cdc_enable_table 'sales', 'Lines', 'Lines_v2', @role_name = 'Readers'
         INSERT sales.Lines VALUES (4, 'new', 2, 8)",
        )
        .ok();
    debezium.expect(&[
        "Lines c nothing → Item=old OrderId=3 Price=1.00",
        "Lines c nothing → Count=8 Item=new OrderId=4 Price=2.00",
    ]);
    server
        .sqlcmd(
            "EXEC sp_cdc_disable_table 'sales', 'Lines', 'sales_Lines' DELETE sales.Lines WHERE OrderId = 4",
        )
        .ok();
    debezium.expect(&["Lines d Count=8 Item=new OrderId=4 Price=2.00 → nothing"]);
}
