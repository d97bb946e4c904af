//! The examples of each guide, taken from the page and run.

use rowtide::Engine;
use rowtide_testkit::{Database, Postgres, on_both_engines, run};

use crate::reader::{ORDERS, Reader, assert_has};

on_both_engines!(capture, sync);

const PAY: &str = "UPDATE orders SET status = 'paid' WHERE id = 7";
const CUSTOMERS: &str = "CREATE SCHEMA sales; CREATE TABLE sales.orders (LIKE orders INCLUDING ALL);
    CREATE TABLE sales.customers (id int PRIMARY KEY, email text);
    INSERT INTO sales.customers VALUES (1, 'someone@example.com');
    INSERT INTO sales.orders VALUES (1, 'draft'), (2, 'new');";

fn billing(reader: &Reader) -> Database {
    let billing = reader.database("billing");
    billing.sql(
        "CREATE TABLE closed (day date);
        CREATE PROCEDURE close_day(day date) LANGUAGE sql AS 'INSERT INTO closed VALUES (day)'",
    );
    billing
}

#[test]
fn readme() {
    let mut reader = Reader::new("README.md", &Database::postgres());
    let (shop, mart, billing) = (reader.db.clone(), reader.database("mart"), billing(&reader));
    shop.sql(ORDERS);

    let demo = reader.take("-- demo").with("cargo run --release --", "rowtide").with("scripts/test", "");
    assert_has(&demo.shell(), &["orders 7: status new → paid"]);
    let follow = reader.take("--follow").with("cargo install --locked --path crates/rowtide", "");
    let follow = follow.with(" --follow", "");
    follow.shell();
    shop.sql(PAY);
    assert_has(&follow.shell(), &["orders 7: status new → paid"]);

    reader.take("rowtide verify").shell();
    assert_eq!(mart.sql("SELECT * FROM orders ORDER BY id"), "4|new\n7|paid");
    assert_eq!(reader.take("get_net_changes").sql(), "4|7|paid");
    assert_has(&reader.take("rowtide sql").shell(), &["__$operation", "paid"]);
    reader.take("rowtide worker").shell();
    assert_eq!(billing.sql("SELECT * FROM closed"), "2027-01-04");
}

#[test]
fn install() {
    let mut reader = Reader::new("docs/install.md", &Database::sqlite());
    // These build a release, or need root or Docker.
    for phrase in ["cargo install", "scripts/package-deb", "docker build"] {
        reader.pass_over(phrase);
    }
    reader.take("rowtide completions").shell();
    assert!(reader.db.folder().join(".local/share/man/man1/rowtide-serve.1").exists());
}

/// Compares all but the times of day.
#[test]
fn choosing() {
    let mut reader = Reader::new("docs/choosing.md", &Database::sqlite());
    let changes = |text: &str| -> Vec<String> {
        text.lines().filter_map(|line| Some(line.split_once("  orders ")?.1.into())).collect()
    };
    reader.take("CREATE TABLE").shell();
    let both_ways = reader.take("--version 0");
    assert_eq!(changes(&both_ways.shell()), changes(&both_ways.printed));
    reader.take("--mode history").shell();
    let archive = reader.db.at(reader.db.folder().join("archive.db").to_str().unwrap());
    assert_eq!(archive.sql("SELECT status FROM orders_versions ORDER BY 1 DESC LIMIT 1"), "paid");
}

fn capture(server: &Database) {
    let mut reader = Reader::new("docs/capture.md", server);
    let shop = reader.db.clone();
    shop.sql(ORDERS);
    let start = reader.take("--since 15m");
    start.shell();
    shop.sql(PAY);
    assert_has(&start.shell(), &["orders 7: status new → paid"]);

    assert_has(&reader.take("rowtide job show").shell(), &["maxtrans"]);
    assert_has(&shop.rowtide(&["job", "show"]).ok(), &["1000", "Europe/Berlin"]);

    if server.engine() == Engine::Sqlite {
        // SQLite has no schemas or roles.
        return reader.pass_over("--role");
    }
    shop.sql(
        r#"CREATE SCHEMA sales; CREATE TABLE sales.items (id int PRIMARY KEY);
        CREATE TABLE sales.tmp_1 (id int); CREATE TABLE "Order Lines" (id int PRIMARY KEY)"#,
    );
    reader.take("--role").shell();
    let instances = shop.sql("SELECT capture_instance FROM cdc.change_tables");
    assert!(instances.contains("sales_items") && !instances.contains("tmp"), "{instances}");
}

/// From a server with no logical decoding, as a role that is no superuser.
#[test]
fn postgresql() {
    let server = Database::on(Postgres::start(&["wal_level = replica"]));
    let mut reader = Reader::without_roles("docs/postgresql.md", &server);
    let shop = reader.db.clone();
    shop.sql(&format!("CREATE ROLE app; {ORDERS} ALTER TABLE orders OWNER TO app"));
    reader.take("CREATE ROLE").sql();
    server.server().restart();

    let start = reader.take("--dry-run").with("shop capture", "shop capture --once");
    start.shell();
    shop.sql(PAY);
    start.shell();
    assert_eq!(shop.sql("SELECT status FROM cdc.public_orders_CT ORDER BY __$operation"), "new\npaid");
    reader.take("max_slot_wal_keep_size").sql();
}

#[test]
fn sqlite() {
    let mut reader = Reader::new("docs/sqlite.md", &Database::sqlite());
    reader.db.sql(ORDERS);
    assert_has(&reader.take("enable orders").shell(), &["orders 7: status new → paid"]);
    assert_has(&reader.take("cdc_main_orders_CT").sql(), &["7|new", "7|paid"]);
    reader.take("DROP TRIGGER").shell();
    assert_eq!(reader.db.sql("SELECT count(*) FROM sqlite_schema WHERE type = 'trigger'"), "0");
}

#[test]
fn reading_in_sql_and_the_architecture_tour() {
    let mut reader = Reader::new("docs/sql.md", &Database::postgres());
    reader.db.sql(ORDERS);
    reader.db.rowtide(&["enable", "orders"]).ok();
    Reader::new("docs/architecture.md", &Database::sqlite()).take("UPDATE").on(&reader.db).sql();
    reader.db.rowtide(&["capture", "--once"]).ok();
    assert_eq!(reader.take("get_all_changes").sql(), "4|7|paid");
}

#[test]
fn change_tracking() {
    let mut reader = Reader::new("docs/change-tracking.md", &Database::postgres());
    reader.db.sql(&format!("{ORDERS} DELETE FROM orders WHERE id = 7"));
    let writes = r#"psql -Xq "$ROWTIDE_DB" -c "INSERT INTO orders VALUES (7, 'new')" \
        -c "DELETE FROM orders WHERE id = 4"; rowtide changes"#;
    let transcript =
        reader.take("rowtide track").with("rowtide changes", writes).with("rowtide ", "2>&1 rowtide ");
    let shown: Vec<_> = transcript.printed.lines().filter(|line| !line.starts_with("$ ")).collect();
    assert_eq!(transcript.shell(), shown.join("\n"));
    assert_eq!(reader.take("REPEATABLE READ").with("(41)", "(1)").sql(), "2\nD|4|");
}

fn sync(server: &Database) {
    let mut reader = Reader::new("docs/sync.md", server);
    let (shop, mart) = (reader.db.clone(), reader.database("mart"));
    shop.sql(&format!("{ORDERS} CREATE TABLE items (id int PRIMARY KEY)"));
    reader.take("--enable cdc").with("--enable cdc", "--enable cdc --once").shell();
    assert_eq!(mart.sql("SELECT * FROM orders ORDER BY id"), "4|new\n7|new");
    reader.take("dead-letters").shell();

    let file = Database::sqlite();
    shop.rowtide(&["sync", "orders", "--to", file.url(), "--once"]).ok();
    file.sql(&format!("{PAY}; INSERT INTO orders VALUES (9, 'new')"));
    let verified = reader.take("$ rowtide verify").with("mart.db", file.url()).try_shell();
    assert_has(&verified.stdout, &["orders id = 7: differs in status", "orders id = 9: only in the target"]);
    assert_eq!(verified.code, Some(1));

    let history = reader.database("history");
    shop.rowtide(&["sync", "orders", "--to", history.url(), "--mode", "history", "--once"]).ok();
    let as_of = reader.take("orders_versions").with("2027-01-02", "2999-01-02").on(&history);
    assert_eq!(as_of.sql().lines().count(), 2);

    if server.engine() == Engine::Sqlite {
        // It names schemas.
        return reader.pass_over("[sync.mart]");
    }
    shop.sql(CUSTOMERS);
    shop.rowtide(&["sync", "remove", "mart"]).ok();
    reader.take("[sync.mart]").save_as("rowtide.toml");
    let mut all = shop.command(&["sync", "--once"]);
    all.env("SHOP_PASSWORD", "unused").env("ROWTIDE_MASK_KEY", "a key for the manual");
    run(&mut all, "").ok();
    assert_eq!(mart.sql("SELECT length(email) FROM sales.customers; SELECT id FROM sales.orders"), "64\n2");
}

#[test]
fn queue() {
    let mut reader = Reader::new("docs/queue.md", &Database::postgres());
    let (shop, billing) = (reader.db.clone(), billing(&reader));
    shop.sql(&format!("CREATE ROLE app; {ORDERS}"));
    billing.sql("CREATE PROCEDURE on_change(change jsonb) LANGUAGE sql AS ''");
    let start = reader.take("--wait").with("central/tasks", "central/shop BILLING_PASSWORD=unused");
    start.shell();
    assert_eq!(billing.sql("SELECT * FROM closed"), "2027-01-04");

    reader.take("GRANT EXECUTE").sql();
    reader.take("EXEC rowtide.enqueue").tsql();
    reader.take("queue:billing").with("on_change", "on_change --once").shell();
    let waiting = "SELECT procedure, count(*) FROM rowtide.tasks WHERE id > 1 GROUP BY 1 ORDER BY 1";
    assert_eq!(shop.sql(waiting), "on_change|2\nsend_invoice|2");

    reader.take("[programs]").save_as("programs.toml");
    let config = rowtide::config::Config::read(&shop.folder().join("programs.toml")).unwrap();
    assert_eq!(config.programs["report"].words(), ["/opt/reports/make", "--pdf"]);
}

#[test]
fn operations() {
    let mut reader = Reader::new("docs/operations.md", &Database::sqlite());
    let until_it_listens = "rowtide serve --http 0 > said &
        until grep dashboard said; do kill -0 $!; sleep 0.05; done\n";
    let start = reader.take("rowtide init").with("--check", "--check --http 0");
    assert_has(&start.with("rowtide serve\n", until_it_listens).shell(), &["The dashboard is at"]);
}

#[test]
fn configuration() {
    let mut reader = Reader::new("docs/configuration.md", &Database::postgres());
    let (shop, warehouse) = (reader.db.clone(), reader.database("dw"));
    shop.sql(&format!("{ORDERS} {CUSTOMERS}"));
    std::fs::write(shop.folder().join("etl"), "unused\n").unwrap();
    let example = reader.take("[sync.warehouse]").with("/run/secrets/", "").with("/var/lib/kiosk/", "");
    example.save_as("rowtide.toml");
    run(shop.command(&["sync", "--once"]).env("PGPASSWORD", "unused"), "").ok();
    assert_eq!(warehouse.sql("SELECT count(*) FROM orders, sales.orders AS more"), "4");
}
