//! The TDS endpoint, driven by tiberius: start-up, a point query, a large read, capture waits and many writers.

use std::hint::black_box;
use std::sync::Barrier;
use std::time::{Instant, SystemTime};

use postgres::fallible_iterator::FallibleIterator;
use rowtide_testkit::{Database, TdsClient, TdsServer};

use crate::Benchmark;
use crate::measure::{Settings, capture_and_settle, figure, peer, seconds, server};
use crate::orders::{self, ORDERS};

pub const BENCHMARKS: &[Benchmark] = &[
    ("tds-start", start),
    ("tds-point-query", point_query),
    ("tds-stream", stream),
    ("tds-capture-wait", capture_wait),
    ("tds-writers", writers),
];

const MEGABYTE: f64 = (1 << 20) as f64;

fn start(settings: &Settings) {
    for (engine, database) in [("embedded", Database::sqlite()), ("PostgreSQL", server())] {
        let backend = TdsServer::start(&database).backend;
        let [time, memory] = settings.medians(|| {
            let started = Instant::now();
            let endpoint = TdsServer::serve(backend.clone(), &[]);
            let mut client = endpoint.connect();
            let time = started.elapsed().as_secs_f64();
            assert_eq!(client.number("WAITFOR DELAY '0:0:0.5' SELECT 1"), 1);
            [time * 1e3, endpoint.process.peak_memory_bytes() as f64 / MEGABYTE]
        });
        figure(&format!("{engine}: start to first login"), time, "ms");
        figure(&format!("{engine}: most memory until idle"), memory, "MB");
    }
}

/// The endpoint, and the database that it serves as PostgreSQL's own clients reach it.
fn on_postgres() -> (TdsServer, Database) {
    let database = server();
    (TdsServer::start(&database), database.at(database.server().url(TdsServer::DATABASE)))
}

fn point_query(settings: &Settings) {
    const QUERY: &str = "SELECT id, customer, status, amount, note FROM";
    let (endpoint, database) = on_postgres();
    orders::create_for_pgbench(&database);
    let (mut client, mut direct) = (endpoint.connect(), database.connect());
    let direct = direct.postgres().client();
    let through_tds = format!("{QUERY} dbo.orders WHERE id = @P1");
    let prepared = direct.prepare(&format!("{QUERY} public.orders WHERE id = $1")).unwrap();
    let count = settings.scaled(20_000);
    let time_each = |query: &mut dyn FnMut(i64) -> usize| {
        seconds(|| (0..count as i64).for_each(|turn| assert_eq!(query(turn * 7919 % 100_000 + 1), 1))) * 1e6
            / count as f64
    };
    let [ours, theirs] = settings.medians(|| {
        [
            time_each(&mut |id| client.query(&through_tds, &[&id]).unwrap().len()),
            time_each(&mut |id| direct.query(&prepared, &[&id]).unwrap().len()),
        ]
    });
    figure("through TDS", ours, "µs");
    peer("prepared, straight to PostgreSQL", theirs, "µs", ours);
}

fn stream(settings: &Settings) {
    const QUERY: &str = "SELECT * FROM cdc.fn_cdc_get_all_changes_all_orders(
        sys.fn_cdc_get_min_lsn('all_orders'), sys.fn_cdc_get_max_lsn(), 'all')";
    let (endpoint, database) = on_postgres();
    let count = settings.scaled(1_000_000) as usize;
    database.sql(&format!("CREATE TABLE orders ({})", ORDERS.columns));
    database.rowtide(&["enable", "orders", "--instance", "all_orders"]).ok();
    database.sql(&format!("INSERT INTO orders SELECT {} FROM generate_series(1, {count}) AS i", ORDERS.row));
    capture_and_settle(&database);
    let endpoint = TdsServer::serve({ endpoint }.backend, &[]);
    let (mut client, mut direct) = (endpoint.connect(), database.connect());
    let direct = direct.postgres().client();
    let [own, tiberius, theirs] = settings.medians(|| {
        let rate = |read: &mut dyn FnMut() -> usize| count as f64 / seconds(|| assert_eq!(read(), count));
        let mut own_client = endpoint.connect().into_own_client();
        [
            rate(&mut || own_client.count_rows(QUERY)),
            rate(&mut || client.count_rows(QUERY).unwrap()),
            rate(&mut || read_directly(direct, QUERY)),
        ]
    });
    for (reader, ours) in [("rowtide's own client", own), ("tiberius", tiberius)] {
        figure(&format!("through TDS, to {reader}"), ours, "rows/s");
        peer("  straight from PostgreSQL", theirs, "rows/s", ours);
    }
    figure("the endpoint's most memory", endpoint.process.peak_memory_bytes() as f64 / MEGABYTE, "MB");
}

/// Reads changes of `orders` with PostgreSQL's Rust driver, and decodes them as tiberius does. The
/// driver has no type for `amount`.
fn read_directly(client: &mut postgres::Client, query: &str) -> usize {
    let decode = |row: postgres::Row| {
        let binaries = [0, 1, 3].map(|place| row.get::<_, Vec<u8>>(place));
        let numbers: (i32, i64, i32) = (row.get(2), row.get(4), row.get(5));
        let rest: (String, String, SystemTime) = (row.get(6), row.get(8), row.get(9));
        black_box((binaries, numbers, rest));
        Ok(())
    };
    client.query_raw(query, [0; 0]).unwrap().map(decode).count().unwrap()
}

const INSERT: &str = "INSERT INTO members (name) VALUES (LEFT(CAST(NEWID() AS varchar(36)), 20))";

/// Makes the table `members`, with this many capture instances named `members_1` and so on.
fn create_members(client: &mut TdsClient, instances: usize) {
    client.batch("CREATE TABLE members (id int IDENTITY PRIMARY KEY, name nvarchar(20))").unwrap();
    for instance in 1..=instances {
        let enable = format!(
            "EXEC sys.sp_cdc_enable_db
            EXEC sys.sp_cdc_enable_table @source_schema = 'dbo', @source_name = 'members', @role_name = NULL,
                @capture_instance = 'members_{instance}'"
        );
        client.batch(&enable).unwrap();
    }
}

fn wait_for_capture(client: &mut TdsClient, instance: usize, rows: u64) {
    let count = format!("SELECT COUNT(*) FROM cdc.members_{instance}_CT");
    let found = client.number(&format!("WHILE ({count}) < {rows} WAITFOR DELAY '0:0:0.01' {count}"));
    assert_eq!(found as u64, rows);
}

/// From the end of a write until a poll every 10 ms finds all its changes.
fn capture_wait(settings: &Settings) {
    let rows = settings.scaled(10_000);
    let inserts =
        format!("SET NOCOUNT ON DECLARE @i int = 0 WHILE @i < {rows} BEGIN {INSERT} SET @i += 1 END");
    let steps = [
        ("single inserts", inserts.as_str(), rows),
        ("one update", "UPDATE members SET name = LEFT(name, 9) + '_changed'", 3 * rows),
        ("one delete", "DELETE FROM members", 4 * rows),
    ];
    for (engine, database) in [("embedded", Database::sqlite as fn() -> Database), ("PostgreSQL", server)] {
        let waits = settings.medians(|| {
            let endpoint = TdsServer::start(&database());
            let mut client = endpoint.connect();
            create_members(&mut client, 1);
            steps.map(|(_, write, total)| {
                client.batch(write).unwrap();
                seconds(|| wait_for_capture(&mut client, 1, total)) * 1e3
            })
        });
        for ((step, ..), wait) in steps.iter().zip(waits) {
            figure(&format!("{engine}: {rows} rows by {step}"), wait, "ms");
        }
    }
}

/// Each statement commits by itself, on the embedded server. Capture runs meanwhile.
fn writers(settings: &Settings) {
    let total = settings.scaled(100) * 100;
    let some_row = format!("id = CAST(CEILING(RAND() * {total}) AS int)");
    let statements = [
        ("insert", INSERT.to_owned()),
        ("update", format!("UPDATE members SET name = 'changed' WHERE {some_row}")),
        ("select", format!("SELECT TOP 50 * FROM members WHERE {some_row}")),
        ("delete", format!("DELETE FROM members WHERE {some_row}")),
    ];
    let rates = |connections, instances| {
        let endpoint = TdsServer::start(&Database::sqlite());
        let mut clients: Vec<_> = (0..connections).map(|_| endpoint.connect()).collect();
        create_members(&mut clients[0], instances);
        statements.each_ref().map(|(kind, statement)| {
            let time = run_together(&mut clients, statement, total / connections);
            if *kind == "insert" {
                assert_eq!(clients[0].number("SELECT COUNT(*) FROM members") as u64, total);
                (1..=instances).for_each(|instance| wait_for_capture(&mut clients[0], instance, total));
            }
            total as f64 / time
        })
    };
    // The variants take turns, so that a slow spell of the disk falls on all alike.
    let medians: [f64; 16] = settings.medians(|| {
        [rates(100, 0), rates(1, 0), rates(100, 1), rates(100, 2)].as_flattened().try_into().unwrap()
    });
    for (place, (kind, _)) in statements.iter().enumerate() {
        let base = medians[place];
        figure(&format!("{kind}: 100 connections"), base, "/s");
        for (variant, name) in (1..).zip(["1 connection", "100, one instance", "100, two instances"]) {
            let rate = medians[variant * 4 + place];
            figure(&format!("{kind}: {name}"), rate, &format!("/s  ({:+.0}%)", (rate / base - 1.0) * 100.0));
        }
    }
}

fn run_together(clients: &mut [TdsClient], statement: &str, times_each: u64) -> f64 {
    let ready = &Barrier::new(clients.len() + 1);
    let started = std::thread::scope(|scope| {
        for client in clients {
            scope.spawn(move || {
                ready.wait();
                (0..times_each).for_each(|_| drop(client.batch(statement).unwrap()));
            });
        }
        ready.wait();
        Instant::now()
    });
    started.elapsed().as_secs_f64()
}
