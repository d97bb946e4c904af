//! The seventh digit of a second, and offsets.

use rowtide_testkit::{Database, SqlServer};

use super::rig::Rig;

const TIMES: &str = "CREATE TABLE t (id int PRIMARY KEY, at datetime2, clock time, zoned datetimeoffset(0));
    INSERT t VALUES (1, '2025-01-01 00:00:00.123456', '10:00:00.000001', '2025-01-01 00:00 +00:00');";

#[test]
fn what_postgres_cannot_hold_stops_the_sync_until_a_choice_is_made() {
    let rig = Rig::new(SqlServer::start(), Database::postgres(), "tracking");
    rig.server.sql(TIMES);
    let last = || rig.rows("SET TimeZone = 'UTC'; SELECT * FROM t ORDER BY id DESC LIMIT 1");
    rig.sync(&["t"]);
    for (change, cause) in [
        ("INSERT t (id, zoned) VALUES (2, '2025-01-01 00:00 -07:00')", "column zoned: it has an offset"),
        ("UPDATE t SET clock = '23:59:59.9999999' WHERE id = 2", "column clock: it has a seventh digit"),
        ("UPDATE t SET at = '2025-01-01 00:00:00.0000009' WHERE id = 2", "column at: it has a seventh digit"),
    ] {
        rig.server.sql(change);
        rig.try_sync(&["t"]).fails_with(&["dbo.t: key id = 2", cause, "--times cut", "--times text"]);
    }
    assert_eq!(last(), "1|2025-01-01 00:00:00.123456|10:00:00.000001|2025-01-01 00:00:00+00");

    assert!(!rig.sync(&["t", "--times=cut"]).contains("copying"));
    assert_eq!(last(), "2|2025-01-01 00:00:00|23:59:59.999999|2025-01-01 07:00:00+00");
    rig.verify(&[]).ok();
    rig.sync(&["t", "--times=text"]);
    assert_eq!(last(), "2|2025-01-01 00:00:00.0000009|23:59:59.9999999|2025-01-01 00:00:00-07:00");
    rig.verify(&[]).ok();
}

#[test]
fn keys_that_differ_in_the_seventh_digit_never_merge() {
    let rig = Rig::new(SqlServer::start(), Database::postgres(), "cdc");
    rig.server.sql(
        "CREATE TABLE t (at datetime2 PRIMARY KEY); CREATE TABLE own (at datetime2 PRIMARY KEY);
         INSERT t VALUES ('2025-01-01 00:00:00.000001')",
    );
    rig.sync(&["t"]);
    rig.server.sql("INSERT t VALUES ('2025-01-01 00:00:00.0000011'); INSERT own SELECT * FROM t");
    rig.try_sync(&["t"]).fails_with(&["seventh digit"]);
    rig.sync(&["t", "--times=cut"]);
    assert_eq!(
        rig.rows("SELECT * FROM t ORDER BY 1"),
        "2025-01-01 00:00:00.000001 2025-01-01 00:00:00.0000011"
    );
    rig.target.sql("CREATE TABLE own (at timestamp PRIMARY KEY)");
    rig.try_sync(&["own"]).fails_with(&["00:00:00.0000011"]);
}

#[test]
fn another_sql_server_gets_every_digit_and_the_offset() {
    let (source, target) = (SqlServer::start(), SqlServer::start());
    source.sql(&format!(
        "{TIMES} UPDATE t SET at = '2025-01-01 00:00:00.1234567', zoned = '2025-01-01 05:30 +05:30'"
    ));
    let to = ["--to", &target.url(), "--state=s.db"];
    source.rowtide(&[&["sync", "t", "--enable=tracking", "--once"], &to[..]].concat()).ok();
    assert_eq!(target.sql("SELECT * FROM t"), source.sql("SELECT * FROM t"));
    target.sql("UPDATE t SET zoned = SWITCHOFFSET(zoned, 0)");
    assert!(source.rowtide(&[&["verify"], &to[..]].concat()).stdout.contains("differs in zoned"));
}
