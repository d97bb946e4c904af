//! `rowtide serve`: how soon a second copy takes over, and what the dashboard's pages cost.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::process::Command;

use rowtide::Stop;
use rowtide_testkit::{Background, Database, run, wait_until};

use crate::Benchmark;
use crate::measure::{Settings, figure, seconds, server};
use crate::orders::INSERT_ONE;

pub const BENCHMARKS: &[Benchmark] = &[("service-takeover", takeover), ("service-dashboard", dashboard)];

const TOKEN: &str = "a-token-for-the-benchmark";

/// From the failure, in the middle of a workload, until a row written after it is in the target.
fn takeover(settings: &Settings) {
    let db = server();
    let target = db.sibling("target");
    db.sql(&format!("CREATE TABLE orders ({}); CREATE SEQUENCE ids", crate::orders::ORDERS.columns));
    let serve = |port: u16, phrase: &str| {
        let url = |name: &str| format!("postgres://postgres@127.0.0.1:{port}/{name}");
        let config = format!("[sync.copy]\ntables = ['orders']\nto = '{}'\nenable = 'cdc'", url("target"));
        std::fs::write(db.folder().join("rowtide.toml"), config).unwrap();
        let process = db.at(url("postgres")).spawn(&["serve", "--http", "off"]);
        wait_until(phrase, || process.stderr().contains(phrase));
        process
    };
    let deliver = || {
        let id = db.sql(&INSERT_ONE.replace(';', " RETURNING id"));
        wait_until("the row arrives", || {
            target.try_sql(&format!("SELECT 1 FROM orders WHERE id = {id}")).stdout == "1\n"
        });
    };
    let script = db.folder().join("insert.sql");
    std::fs::write(&script, INSERT_ONE).unwrap();
    let mut pgbench = rowtide_testkit::Postgres::program("pgbench");
    let _load =
        Background::start(pgbench.args(["-n", "-R", "500", "-T", "3600", "-f"]).arg(script).arg(db.url()));
    for (failure, signal) in [("killed", Some("KILL")), ("frozen", Some("STOP")), ("cut off", None)] {
        let [elapsed] = settings.medians(|| {
            let cut = Stop::default();
            let first = serve(relay(db.server().port(), cut.clone()), "capturing");
            deliver();
            let second = serve(db.server().port(), "standing by");
            let elapsed = seconds(|| {
                signal.map_or_else(|| cut.request(), |signal| first.signal(signal));
                deliver();
            });
            second.terminate().ok();
            [elapsed]
        });
        figure(&format!("changes flow again after the first is {failure}"), elapsed, "s");
    }
}

/// Passes connections on to a loopback port. After the `cut` nothing passes, not even their end.
fn relay(port: u16, cut: Stop) -> u16 {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let own_port = listener.local_addr().unwrap().port();
    let pump = move |mut from: TcpStream, mut to: TcpStream, cut: Stop| {
        let mut buffer = [0; 65_536];
        to.set_nodelay(true).unwrap();
        while let Ok(length @ 1..) = from.read(&mut buffer)
            && !cut.is_requested()
            && to.write_all(&buffer[..length]).is_ok()
        {}
        match cut.is_requested() {
            true => std::mem::forget((from, to)),
            false => drop(to.shutdown(std::net::Shutdown::Both)),
        }
    };
    std::thread::spawn(move || {
        for client in listener.incoming().flatten() {
            let server = TcpStream::connect(("127.0.0.1", port)).unwrap();
            for (from, to) in [(&client, &server), (&server, &client)] {
                let (from, to, cut) = (from.try_clone().unwrap(), to.try_clone().unwrap(), cut.clone());
                std::thread::spawn(move || pump(from, to, cut));
            }
        }
    });
    own_port
}

/// The slowest page should cost the same with ten times the changes.
fn dashboard(settings: &Settings) {
    for db in [server(), Database::sqlite()] {
        db.sql("CREATE TABLE orders (id integer PRIMARY KEY, status text)");
        db.rowtide(&["enable", "orders"]).ok();
        let process = Background::start(
            db.command(&["serve", "--http", "127.0.0.1:0"]).env("ROWTIDE_HTTP_TOKEN", TOKEN),
        );
        wait_until("the dashboard listens", || process.stdout().ends_with("/\n"));
        let (url, mut stored) = (process.stdout().trim().rsplit(' ').next().unwrap().to_owned(), 0);
        for rows in [250_000, 2_500_000].map(|rows| settings.scaled(rows)) {
            let series =
                format!("generate_series({} + 1, {rows}) {}", stored, db.engine().pick("AS g (value)", ""));
            db.sql(&format!("INSERT INTO orders SELECT value, 'new' FROM {series}"));
            db.rowtide(&["capture", "--once"]).ok();
            stored = rows;
            for page in ["overview", "changes", "changes?key=1"] {
                let [elapsed] = settings.medians(|| [fetch(&format!("{url}pages/{page}"))]);
                figure(&format!("{:?}, {rows} changes: {page}", db.engine()), elapsed * 1000.0, "ms");
            }
        }
    }
}

fn fetch(url: &str) -> f64 {
    let mut curl = Command::new("curl");
    curl.args([
        "--silent",
        "--fail",
        "--noproxy",
        "*",
        "--oauth2-bearer",
        TOKEN,
        "--write-out",
        "\n%{time_total}",
        url,
    ]);
    let answer = run(&mut curl, "").ok();
    assert!(!answer.contains("dot problem"), "{answer}");
    answer.lines().last().unwrap().parse().unwrap()
}
