//! A small shop that keeps writing, with a sync, a worker and the dashboard.

use std::io::IsTerminal;
use std::path::Path;
use std::time::{Duration, Instant};

use rowtide::capture::{self, EnableOptions};
use rowtide::config::Config;
use rowtide::queue::{self, NewTask, Work};
use rowtide::service::Service;
use rowtide::sync::Request;
use rowtide::{Connection, Location, Result, Stop, TableName, Value, servers};

use crate::cli::output::say;
use crate::cli::stop_on_signal;

const TABLES: &str = "
    CREATE TABLE orders (id integer PRIMARY KEY, customer int, item text, status text, amount real);
    CREATE TABLE stock (item text PRIMARY KEY, price real, on_hand int);
    INSERT INTO stock VALUES
        ('kettle', 39.9, 9000), ('lamp', 24.5, 9000), ('desk', 189, 9000), ('rug', 74, 9000), ('clock', 18.5, 9000)";

const MIGRATION: &str = "ALTER TABLE orders ADD COLUMN note text";

const ORDER: &str = "INSERT INTO orders (customer, item, status, amount)
                     SELECT $1, item, 'new', price FROM stock ORDER BY random() LIMIT 1 RETURNING id";

/// What follows from the order `$1`.
const AFTER_ORDER: [&str; 4] = [
    "UPDATE stock SET on_hand = on_hand - 1 WHERE item = (SELECT item FROM orders WHERE id = $1)",
    "UPDATE orders SET status = 'paid' WHERE id = $1 - 3",
    "UPDATE orders SET status = 'shipped' WHERE id = $1 - 20",
    "DELETE FROM orders WHERE id = $1 - 2 AND id % 17 = 0",
];

const SERVER: &str = "shop";
const RECEIPT: &str = "send-receipt";

pub fn run(http: Option<String>) -> Result<()> {
    let (folder, stop) = (tempfile::TempDir::with_prefix("rowtide-demo-")?, stop_on_signal()?);
    let location = super::new_shop(folder.path(), TABLES)?;
    let mut db = location.connect()?;
    capture::enable(&mut db, &["orders", "stock"], &EnableOptions::default())?;
    capture::sqlite::alter_table(&mut db, &TableName::new("main", "orders"), MIGRATION, |db| {
        db.batch(MIGRATION)
    })?;
    servers::add(&mut db, SERVER, &location.to_string(), None)?;
    let service = Service::start(&config(&location, folder.path(), http))?;
    service.announcements.iter().try_for_each(|line| say!("{line}"))?;
    say!("A shop is writing to {location}. Ctrl-C ends it, and removes the files.")?;
    if let Some(url) = service.dashboard_url.as_ref().filter(|_| std::io::stdout().is_terminal()) {
        // With no browser here, the address is on the screen.
        let _ = open::that_detached(url);
    }
    let worker =
        queue::worker(location, SERVER).handler(RECEIPT, |attempt| attempt.args::<serde_json::Value>());
    std::thread::scope(|scope| {
        scope.spawn(|| worker.run(&stop).inspect_err(|error| tracing::error!("{error}")));
        trade(&mut db, &stop).inspect_err(|_| stop.request())
    })
}

fn config(shop: &Location, folder: &Path, http: Option<String>) -> Config {
    let mut config = Config::default();
    (config.main.db, config.http.listen) = (Some(shop.to_string()), http);
    let (name, to) = ("warehouse".to_owned(), folder.join("warehouse.db").display().to_string());
    let request = Request {
        name: Some(name.clone()),
        tables: vec!["orders".into(), "stock".into()],
        to: Some(to),
        ..Request::default()
    };
    config.main.sync.insert(name, request);
    config
}

/// Orders come in waves.
fn trade(db: &mut Connection, stop: &Stop) -> Result<()> {
    let start = Instant::now();
    while !stop.is_requested() {
        let tide = 1.2 + (start.elapsed().as_secs_f64() / 6.0).sin();
        db.transaction(|db| (0..=fastrand::u32(..=(tide * 6.0) as u32)).try_for_each(|_| place_order(db)))?;
        stop.sleep(Duration::from_millis(80));
    }
    Ok(())
}

fn place_order(db: &mut Connection) -> Result<()> {
    let id: i64 = db.query_one(ORDER, &[Value::Int(fastrand::i64(1..500))])?;
    AFTER_ORDER.into_iter().try_for_each(|write| db.execute(write, &[id.into()]).map(drop))?;
    if id % 40 == 0 {
        let task = NewTask::new(SERVER, Work::Program(RECEIPT.into()));
        queue::enqueue(db, &NewTask { args: format!(r#"{{"order": {id}}}"#), ..task })?;
    }
    Ok(())
}
