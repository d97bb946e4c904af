//! Queries on a linked PostgreSQL server, against `postgres_fdw` on the same one.

use postgres::fallible_iterator::FallibleIterator;
use rowtide_db::params;
use rowtide_testkit::{Database, TdsServer};

use crate::Benchmark;
use crate::measure::{Settings, figure, peer, seconds, server};
use crate::orders;

pub const BENCHMARKS: &[Benchmark] = &[("linked-queries", queries)];

const ROWS: i64 = 100_000;
/// The contestants take turns this often in a run, so that all meet the same machine.
const TURNS: u64 = 10;
const COLUMNS: &str = "id, customer, status, amount, note";
const LINKED: &str = "far.far.dbo.orders";

/// The endpoint, the database that it serves, and the one that both reach as `far`.
fn linked() -> (TdsServer, Database, Database) {
    let cluster = server();
    let (endpoint, far) = (TdsServer::start(&cluster), cluster.sibling("far"));
    orders::create_for_pgbench(&far);
    cluster.rowtide(&["server", "add", "far", far.url()]).ok();
    let near = cluster.at(cluster.server().url(TdsServer::DATABASE));
    near.sql(&format!(
        "CREATE EXTENSION postgres_fdw;
         CREATE SERVER far FOREIGN DATA WRAPPER postgres_fdw OPTIONS (host '127.0.0.1', port '{}', dbname 'far');
         CREATE USER MAPPING FOR postgres SERVER far OPTIONS (user 'postgres');
         IMPORT FOREIGN SCHEMA public LIMIT TO (orders) FROM SERVER far INTO public;
         CREATE TABLE wanted AS SELECT 1 AS factor",
        cluster.server().port()
    ));
    (endpoint, near, far)
}

/// Microseconds for each query of each contestant. A query gives its count of rows.
fn race<const N: usize>(count: u64, contestants: &mut [&mut dyn FnMut(i64) -> usize; N]) -> [f64; N] {
    let (mut totals, each_turn) = ([0.0; N], count.div_ceil(TURNS));
    for turn in 0..TURNS {
        let ids = (turn * each_turn..(turn + 1) * each_turn).map(|step| step as i64 * 7919 % ROWS + 1);
        for (total, query) in totals.iter_mut().zip(contestants.iter_mut()) {
            *total += seconds(|| ids.clone().for_each(|id| assert_eq!(query(id), 1)));
        }
    }
    totals.map(|total| total * 1e6 / (each_turn * TURNS) as f64)
}

fn queries(settings: &Settings) {
    let (endpoint, near, far) = linked();
    let (mut client, mut foreign, mut direct) = (endpoint.connect(), near.connect(), far.connect());
    let count = settings.scaled(5000);

    const POINT: &str = "SELECT id, customer, status, amount::text, note FROM public.orders WHERE id = $1";
    let point = format!("SELECT {COLUMNS} FROM {LINKED} WHERE id = @P1");
    let [ours, theirs, floor] = settings.medians(|| {
        race(
            count,
            &mut [
                &mut |id| client.query(&point, &[&id]).unwrap().len(),
                &mut |id| foreign.execute(POINT, params![id]).unwrap() as usize,
                &mut |id| direct.execute(POINT, params![id]).unwrap() as usize,
            ],
        )
    });
    figure("point query", ours, "µs");
    peer("postgres_fdw", theirs, "µs", ours);
    peer("on the remote itself", floor, "µs", ours);

    const JOIN: &str = "SELECT customer * factor FROM public.orders, public.wanted WHERE id = $1";
    let join = format!("SELECT customer * factor FROM {LINKED}, wanted WHERE id = @P1");
    let [ours, theirs] = settings.medians(|| {
        race(
            count / 2,
            &mut [&mut |id| client.query(&join, &[&id]).unwrap().len(), &mut |id| {
                foreign.execute(JOIN, params![id]).unwrap() as usize
            }],
        )
    });
    figure("point query joined with a local table", ours, "µs");
    peer("postgres_fdw", theirs, "µs", ours);

    let [ours, theirs] = settings.medians(|| {
        let ours = || client.count_rows(&format!("SELECT {COLUMNS} FROM {LINKED}")).unwrap();
        let theirs = || {
            let all = format!("SELECT {COLUMNS} FROM public.orders");
            foreign.postgres().client().query_raw(&all, [0; 0]).unwrap().count().unwrap()
        };
        [read_all(ours), read_all(theirs)]
    });
    figure("all 100,000 rows", ours, "ms");
    peer("postgres_fdw", theirs, "ms", ours);
}

fn read_all(read: impl FnOnce() -> usize) -> f64 {
    seconds(|| assert_eq!(read(), ROWS as usize)) * 1e3
}
