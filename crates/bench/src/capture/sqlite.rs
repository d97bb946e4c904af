//! Capture on SQLite.

use rowtide_testkit::Database;

use crate::measure::{Settings, figure, peer, seconds};

const TABLE: &str = "CREATE TABLE orders (id integer PRIMARY KEY, customer int, status text, amount real, note text, updated text)";

/// 60% inserts, 30% updates and 10% deletes, written by the `sqlite3` program.
fn write(db: &Database, changes: u64) -> f64 {
    let script = format!(
        "INSERT INTO orders SELECT value, value % 10000, 'new', value / 100.0, hex(randomblob(20)), datetime() FROM generate_series(1, {});
         UPDATE orders SET status = 'paid' WHERE id % 2 = 0;
         DELETE FROM orders WHERE id % 6 = 1",
        changes / 10 * 6
    );
    seconds(|| drop(db.sql(&script)))
}

pub fn backlog(settings: &Settings) {
    let changes = settings.scaled(1_000_000) / 10 * 10;
    let [ours, plain, captured_writes, plain_writes] = settings.medians(|| {
        let (db, uncaptured) = (Database::sqlite(), Database::sqlite());
        db.sql(TABLE);
        uncaptured.sql(TABLE);
        db.rowtide(&["enable", "orders"]).ok();
        let (captured_writes, plain_writes) = (write(&db, changes), write(&uncaptured, changes));
        let mut report = String::new();
        let ours = seconds(|| report = db.rowtide(&["capture", "--once"]).ok());
        assert!(report.contains(&format!(" {changes} changes")), "{report}");
        // Into a table like the change table. The extra term keeps SQLite from copying whole pages.
        let like_change_table = db
            .sql("SELECT sql FROM sqlite_schema WHERE name = 'cdc_main_orders_CT'")
            .replace("cdc_main_orders_CT", "copy");
        let mut connection = db.connect();
        connection.batch(&like_change_table).unwrap();
        let plain = seconds(|| {
            connection.batch("INSERT INTO copy SELECT * FROM cdc_main_orders_CT WHERE true").unwrap()
        });
        [ours, plain, captured_writes, plain_writes].map(|elapsed| changes as f64 / elapsed)
    });
    figure("rowtide, into the change table", ours, "changes/s");
    peer("INSERT … SELECT of the same rows", plain, "changes/s", ours);
    figure("the application's bulk writes, captured", captured_writes, "changes/s");
    peer("the same, not captured", plain_writes, "changes/s", captured_writes);
}
