//! Reading and cleaning up a large change table, through each interface.

use std::process::Stdio;

use rowtide::Stop;
use rowtide::capture::read::{self, AllFilter, Selection};
use rowtide::capture::{instances, jobs};
use rowtide_db::Engine;
use rowtide_testkit::Database;

use crate::measure::{Settings, capture_and_settle, figure, seconds, server};

pub fn reading(settings: &Settings) {
    let rows = settings.scaled(500_000);
    for db in [server(), Database::sqlite()] {
        let (engine, series) = (db.engine(), db.engine().pick("AS g (value)", ""));
        db.sql(
            "CREATE TABLE orders (id integer PRIMARY KEY, customer int, status text, amount real, note text)",
        );
        db.rowtide(&["enable", "orders"]).ok();
        let fill = format!(
            "INSERT INTO orders SELECT value, value % 1000, 'new', value / 4.0, 'note ' || value FROM generate_series(1, {rows}) {series}"
        );
        for write in [&fill, "UPDATE orders SET status = 'paid' WHERE id <= 100"] {
            db.sql(write);
            db.rowtide(&["capture", "--once"]).ok();
        }
        match engine {
            Engine::Postgres => capture_and_settle(&db),
            Engine::Sqlite => drop(db.sql("PRAGMA optimize")),
        }
        let mut connection = db.connect();
        let (instance, last) =
            (instances(&mut connection).unwrap().remove(0), read::max_lsn(&mut connection).unwrap());
        let mut library = |from, expected| {
            let mut count = 0;
            let selection = [Selection::new(instance.clone(), from, last)];
            let elapsed = seconds(|| {
                read::all_changes(&mut connection, &selection, AllFilter::All, |_, _| {
                    count += 1;
                    Ok(())
                })
                .unwrap()
            });
            assert_eq!(count, expected);
            elapsed
        };
        let cli = |flags: &[&str]| {
            let mut command = db.command(&[&["changes", "orders"], flags].concat());
            seconds(|| assert!(command.stdout(Stdio::null()).status().unwrap().success()))
        };
        let [few, all, json, text, net] = settings.medians(|| {
            [
                library(last, 100),
                library(instance.start_lsn, rows + 100),
                cli(&["--format=jsonl"]),
                cli(&[]),
                cli(&["--net", "--format=jsonl"]),
            ]
        });
        figure(&format!("{engine:?}: library, the last 100 changes"), few * 1000.0, "ms");
        for (what, elapsed) in [
            ("library", all),
            ("changes as JSON", json),
            ("changes as text", text),
            ("net changes as JSON", net),
        ] {
            figure(&format!("{engine:?}: {what}"), rows as f64 / elapsed, "changes/s");
        }
        if engine == rowtide::Engine::Postgres {
            let function = "COPY (SELECT * FROM cdc.fn_cdc_get_all_changes_public_orders(
                sys.fn_cdc_get_min_lsn('public_orders'), sys.fn_cdc_get_max_lsn(), 'all')) TO '/dev/null'";
            figure(
                "Postgres: SQL function, within the server",
                rows as f64 / seconds(|| drop(db.sql(function))),
                "changes/s",
            );
        }
        let cleanup = seconds(|| {
            assert_eq!(
                jobs::clean_up_instance(&mut connection, &instance, Some(last), 5000, &Stop::default())
                    .unwrap(),
                rows
            )
        });
        figure(&format!("{engine:?}: cleanup"), rows as f64 / cleanup, "rows/s");
    }
}
