//! tiberius, whose values are the protocol's own numbers, so they check the encodings exactly.

use rowtide_testkit::{Database, on_both_engines};
use tiberius::numeric::Numeric;
use tiberius::time::{Date, DateTime, DateTime2, DateTimeOffset, SmallDateTime, Time};
use tiberius::{ColumnData, IntoRow, ToSql, Uuid};

use crate::drivers::{assert_every_type_is_stored, server_with_tables};

on_both_engines!(binds_every_type, uses_transactions_and_bulk_load, shares_connections_between_threads);

fn values() -> Vec<ColumnData<'static>> {
    let text = |text: &str| ColumnData::String(Some(text.to_owned().into()));
    let bytes = |bytes: &[u8]| ColumnData::Binary(Some(bytes.to_vec().into()));
    let decimal = |units, scale| ColumnData::Numeric(Some(Numeric::new_with_scale(units, scale)));
    // 2024-02-29 13:14:15.123
    let (date, days_since_1900, seconds) = (Date::new(738_944), 45_349, 47_655);
    let time = |seconds: u64| Time::new(seconds * 10_000_000 + 1_230_000, 7);
    let utc = DateTime2::new(date, time(seconds - 330 * 60));
    vec![
        ColumnData::Bit(Some(true)),
        ColumnData::U8(Some(u8::MAX)),
        ColumnData::I16(Some(i16::MIN)),
        ColumnData::I32(Some(i32::MAX)),
        ColumnData::I64(Some(-i64::MAX)),
        ColumnData::F32(Some(1.5)),
        ColumnData::F64(Some(0.1)),
        decimal(-123_456_789, 3),
        decimal(12_345_678_901_234_567_890_123_456_780_123_456_789, 10),
        ColumnData::F64(Some(-1.5)),
        ColumnData::F64(Some(5_000_000.123_4)),
        text("ab  "),
        text("café €"),
        text(&"x".repeat(9000)),
        text("中  "),
        text("it's 😀"),
        text(&"é中".repeat(5000)),
        bytes(&[1, 0xFE, 0]),
        bytes(&[0, 0xFF]),
        bytes(&[0xAB; 9000]),
        ColumnData::Date(Some(date)),
        ColumnData::Time(Some(time(seconds))),
        ColumnData::SmallDateTime(Some(SmallDateTime::new(days_since_1900, 13 * 60 + 14))),
        ColumnData::DateTime(Some(DateTime::new(days_since_1900.into(), seconds as u32 * 300 + 37))),
        ColumnData::DateTime2(Some(DateTime2::new(date, time(seconds)))),
        ColumnData::DateTimeOffset(Some(DateTimeOffset::new(utc, 330))),
        ColumnData::Guid(Some(Uuid::from_u128(0x00112233_4455_6677_8899_aabbccddeeff))),
    ]
}

fn binds_every_type(database: &Database) {
    let server = server_with_tables(database);
    let mut client = server.connect();
    client.batch("INSERT INTO every_type (id) VALUES (0)").unwrap();
    let nulls = client.batch("SELECT * FROM every_type DELETE FROM every_type").unwrap().remove(0);
    for (id, values) in [(1, values()), (2, nulls.into_iter().skip(1).collect())] {
        let markers = Vec::from_iter((1..=values.len()).map(|place| format!("@P{place}"))).join(", ");
        let insert = format!("INSERT INTO every_type VALUES ({id}, {markers})");
        client.query(&insert, &Vec::from_iter(values.iter().map(|value| value as &dyn ToSql))).unwrap();
        let row = client.query("SELECT * FROM every_type WHERE id = @P1", &[&id]).unwrap().remove(0);
        assert_eq!(Vec::from_iter(row.into_iter().skip(1)), values);
    }
    assert_every_type_is_stored(&server);
}

fn uses_transactions_and_bulk_load(database: &Database) {
    let server = server_with_tables(database);
    let (mut client, mut other) = (server.connect(), server.connect());
    let load = client.with(async |client| {
        client.begin_transaction().await?;
        client.execute("INSERT INTO items VALUES (@P1, @P2)", &[&1, &"rolled back"]).await?;
        client.rollback_transaction().await?;
        client.begin_transaction().await?;
        let mut load = client.bulk_insert("items").await?;
        for id in 1..=5000 {
            load.send((id, format!("é{id}")).into_row()).await?;
        }
        load.finalize().await
    });
    assert_eq!(load.unwrap().total(), 5000);
    assert_eq!(client.batch("INSERT INTO items VALUES (1, 'again')").unwrap_err().code(), Some(2627));
    assert_eq!(other.number("SELECT COUNT(*) FROM items"), 0);
    client.with(async |client| client.commit_transaction().await).unwrap();
    assert_eq!(other.number("SELECT COUNT(*) FROM items WHERE name = CONCAT(N'é', id)"), 5000);
}

/// The driver has no pool of its own. Those built on it lend out connections as this does.
fn shares_connections_between_threads(database: &Database) {
    let server = server_with_tables(database);
    let pool = [(); 4].map(|()| std::sync::Mutex::new(server.connect()));
    std::thread::scope(|scope| {
        for (id, lent) in (0..100).zip(pool.iter().cycle()) {
            let insert = "BEGIN TRANSACTION INSERT INTO items (id) VALUES (@P1) COMMIT";
            scope.spawn(move || lent.lock().unwrap().query(insert, &[&id]).unwrap());
        }
    });
    assert_eq!(server.connect().number("SELECT SUM(id) FROM items"), 4950);
}
