//! Each feature whose time must follow its job, at one size and at ten times that.

use rowtide_testkit::Database;

use crate::Benchmark;
use crate::measure::{Settings, seconds, server};

pub const BENCHMARKS: &[Benchmark] = &[("growth", growth)];

const COLUMNS: &str = "(id text PRIMARY KEY, customer int, status text, note text)";

/// A feature's seconds, and those of the database's own client for a like job.
type Timing = (&'static str, f64, Option<f64>);

/// Fills a source and its target to a size, and times their features.
type Workload = fn(&Database, &Database, u64) -> Vec<Timing>;

fn growth(settings: &Settings) {
    for host in [server(), Database::sqlite()] {
        for (unit, size, workload) in [("rows", 30_000, many_rows as Workload), ("tables", 50, many_tables)] {
            let size = settings.scaled(size);
            let [small, large] = [size, 10 * size].map(|size| {
                let [source, target] =
                    ["source", "target"].map(|role| host.sibling(&format!("{role}_{size}_{unit}")));
                workload(&source, &target, size)
            });
            println!("  {:?}: seconds for {size} and for {} {unit}", host.engine(), 10 * size);
            for ((what, small, _), (_, large, raw)) in small.into_iter().zip(large) {
                let raw = raw.map(|raw| format!("  raw {raw:>6.2} (rowtide: {:.1}×)", large / raw));
                let growth = large / small;
                println!(
                    "    {what:<28} {small:>6.2} {large:>6.2} {growth:>5.1}×{}",
                    raw.unwrap_or_default()
                );
            }
        }
    }
}

fn rowtide(db: &Database, arguments: &[&str]) -> f64 {
    seconds(|| drop(db.rowtide(arguments).ok()))
}

fn raw(db: &Database, script: &str) -> Option<f64> {
    Some(seconds(|| drop(db.sql(script))))
}

/// One table with text keys in no order. One transaction inserts its rows, and one updates half of them.
fn many_rows(db: &Database, target: &Database, rows: u64) -> Vec<Timing> {
    let (engine, to) = (db.engine(), target.url());
    db.sql(&format!("CREATE TABLE t {COLUMNS}"));
    rowtide(db, &["enable", "t"]);
    let fill = format!(
        "INSERT INTO t SELECT 'key ' || (value * 2654435761 % 4294967296), value, 'new', 'note ' || value
         FROM generate_series(1, {rows}) {}",
        engine.pick("AS value", "")
    );
    for write in [&fill, "UPDATE t SET status = 'paid' WHERE customer % 2 = 0"] {
        db.sql(write);
        rowtide(db, &["capture", "--once"]);
    }
    let (change_table, mark) =
        (engine.pick("cdc.public_t_CT", "cdc_main_t_CT"), db.rowtide(&["lsn", "max"]).ok());
    let last_of_each_key = format!(
        "SELECT * FROM (
             SELECT *, row_number() OVER (PARTITION BY id ORDER BY __$start_lsn DESC, __$seqval DESC) AS age
             FROM {change_table} WHERE __$operation <> 3) AS changes WHERE age = 1"
    );
    let net = || {
        assert_eq!(db.rowtide(&["changes", "--net", "--format=csv"]).ok().lines().count() as u64, rows + 1)
    };
    let copy = format!("CREATE TABLE twin {COLUMNS}; INSERT INTO twin SELECT * FROM t");
    let compare = "SELECT * FROM t EXCEPT SELECT * FROM twin";
    let raw_cleanup = raw(db, &format!("BEGIN; DELETE FROM {change_table} WHERE __$operation = 2; ROLLBACK"));
    let timings = vec![
        ("net changes", seconds(net), raw(db, &last_of_each_key)),
        ("first copy", rowtide(db, &["sync", "t", "--once", "--to", to]), raw(db, &copy)),
        ("verify", rowtide(db, &["verify", "--to", to]), raw(db, compare)),
        ("status", rowtide(db, &["status"]), None),
        ("cleanup", rowtide(db, &["cleanup", "t", "--low-water-mark", &mark]), raw_cleanup),
    ];
    assert_eq!(db.sql(&format!("SELECT count(*) FROM {change_table} WHERE __$operation = 2")), "0");
    rowtide(db, &["uninstall"]);
    timings
}

/// Tables of two rows. `verify` checks the syncs.
fn many_tables(db: &Database, target: &Database, tables: u64) -> Vec<Timing> {
    let for_each = |script: &str| {
        let scripts: String = (0..tables).map(|number| script.replace('@', &format!("t{number}"))).collect();
        raw(db, &format!("BEGIN; {scripts} COMMIT"))
    };
    let sync = || rowtide(db, &["sync", "t*", "--once", "--to", target.url()]);
    let raw_copy = for_each(&format!("CREATE TABLE @ {COLUMNS}; INSERT INTO @ (id) VALUES ('a'), ('b');"));
    let mut timings =
        vec![("enable", rowtide(db, &["enable", "t*"]), None), ("first copy", sync(), raw_copy)];
    let raw_change = for_each("UPDATE @ SET status = 'paid' WHERE id = 'a';");
    timings.extend([
        ("sync of a change in each", sync(), raw_change),
        ("verify", rowtide(db, &["verify", "--to", target.url()]), None),
        ("status", rowtide(db, &["status"]), None),
        ("disable", rowtide(db, &["disable", "--all"]), None),
        ("track", rowtide(db, &["track", "t*"]), None),
    ]);
    timings
}
