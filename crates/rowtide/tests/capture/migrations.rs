//! Real Django migrations, run while rowtide is not.

use std::path::Path;
use std::process::Command;

use rowtide::Engine;
use rowtide_testkit::{Database, on_both_engines, run};
use serde_json::{Value as Json, json};

use crate::support::{Capture, NOTHING, texts, words};

on_both_engines!(capture_goes_on_after_each_migration, capture_goes_on_after_many_migrations_in_a_row);

#[track_caller]
fn manage(db: &Database, command: &str) {
    let package = Path::new(env!("CARGO_MANIFEST_DIR"));
    // `scripts/install-django` puts it there.
    let mut python = Command::new(package.join("../../target/tools/django/bin/python"));
    python.arg("-B").arg(package.join("tests/capture/django/manage.py")).args(words(command));
    run(python.env("ROWTIDE_DB", db.url()), "").ok();
}

/// Scans, inserts a row, and asserts that exactly its values are captured.
#[track_caller]
fn assert_captures(db: &Database, row: &Json) {
    let from = db.scan().increment();
    let fields = row.as_object().unwrap();
    let columns = fields.keys().map(String::as_str).collect::<Vec<_>>().join(", ");
    let values =
        fields.values().map(|value| value.to_string().replace('"', "'")).collect::<Vec<_>>().join(", ");
    db.sql(&format!("INSERT INTO shop_order ({columns}) VALUES ({values})"));
    let mut changes = db.json(&format!("shop_order --from {from}"));
    changes.iter_mut().for_each(|change| {
        change.as_object_mut().unwrap().retain(|name, value| !name.starts_with("__$") && !value.is_null())
    });
    assert_eq!(changes, std::slice::from_ref(row));
}

fn capture_goes_on_after_each_migration(db: &Database) {
    manage(db, "migrate auth");
    manage(db, "migrate shop 0001");
    db.run("enable shop_order");
    assert_captures(db, &json!({"id": 1, "item": "a", "quantity": 1, "fax": "f"}));
    for (migration, row) in [
        ("0002", json!({"id": 2, "item": "b", "quantity": 2, "fax": "f", "colour": "red"})),
        ("0003", json!({"id": 3, "title": "c", "quantity": 3, "fax": "f"})),
        ("0004", json!({"id": 4, "title": "d", "quantity": 4})),
        ("0005", json!({"id": 5, "title": "e", "quantity": "many"})),
        ("0006", json!({"id": 6, "title": "f", "quantity": "few", "status": "paid"})),
    ] {
        manage(db, &format!("migrate shop {migration}"));
        assert_captures(db, &row);
    }
    let from = db.scan().increment();
    manage(db, "flush --no-input");
    assert_eq!(texts(&db.json(&format!("shop_order --from {from}")), "__$operation"), ["1"; 6]);
    assert_captures(db, &json!({"id": 1, "title": "g", "quantity": "1", "status": "new"}));
    assert_eq!(db.gaps().len(), db.engine().pick(0, 5));
    let history = format!(
        "SELECT title FROM {} WHERE __$operation = 2 ORDER BY 1",
        db.engine().pick("cdc.public_shop_order_CT", "cdc_main_shop_order_CT")
    );
    assert_eq!(db.sql(&history).replace('\n', ""), "abcdefg");
}

fn capture_goes_on_after_many_migrations_in_a_row(db: &Database) {
    manage(db, "migrate auth 0001");
    manage(db, "migrate shop 0001");
    db.run("enable * --exclude django_migrations");
    db.sql("INSERT INTO shop_order VALUES (1, 'a', 1, 'f')");
    manage(db, "migrate");
    db.sql("UPDATE shop_order SET quantity = 'some'");
    assert_captures(
        db,
        &json!({"id": 2, "title": "b", "quantity": "many", "colour": "red", "status": "paid"}),
    );
    if db.engine() == Engine::Postgres {
        assert_eq!(db.gaps(), NOTHING);
        assert_eq!(texts(&db.json("shop_order"), "quantity"), ["1", "some", "many"]);
    }

    manage(db, "flush --no-input");
    manage(db, "migrate shop 0001");
    // The history holds text by now, and so a PostgreSQL change table's column stays text.
    let quantity = db.engine().pick(json!("3"), json!(3));
    assert_captures(db, &json!({"id": 3, "item": "c", "quantity": quantity, "fax": "g"}));
    let status = db.status();
    assert!(
        status["instances"].as_array().unwrap().iter().all(|instance| instance["is_attached"] == true),
        "{status}"
    );
    assert!(db.view("dm_cdc_errors").is_empty());
}
