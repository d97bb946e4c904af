//! What every benchmark needs: a server, a clock, and a way to print figures.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Instant;

use rowtide_testkit::{Database, Postgres, run};

#[derive(clap::Args)]
pub struct Settings {
    /// Each figure is the median of this many runs
    #[arg(long, default_value = "3")]
    runs: usize,
    /// Multiplies the size of each workload
    #[arg(long, default_value = "1")]
    scale: f64,
    /// Leave out the peers that are separate programs
    #[arg(long)]
    pub quick: bool,
}

impl Settings {
    pub fn scaled(&self, size: u64) -> u64 {
        ((size as f64 * self.scale) as u64).max(1)
    }

    /// The median of each figure that `run` returns.
    pub fn medians<const N: usize>(&self, mut run: impl FnMut() -> [f64; N]) -> [f64; N] {
        let runs: Vec<_> = (0..self.runs).map(|_| run()).collect();
        std::array::from_fn(|figure| percentile(runs.iter().map(|run| run[figure]).collect(), 50))
    }
}

pub fn percentile(mut values: Vec<f64>, percent: usize) -> f64 {
    values.sort_by(f64::total_cmp);
    values[values.len() * percent / 100]
}

/// A durable server with production-like memory, and no checkpoint in the middle of a run.
pub fn server() -> Database {
    Database::on(Postgres::start(&[
        "fsync = on",
        "shared_buffers = 1GB",
        "max_wal_size = 8GB",
        "min_wal_size = 2GB",
        "checkpoint_timeout = 1h",
        "max_connections = 200",
        "wal_retrieve_retry_interval = 100ms",
    ]))
}

/// Runs `work` in a new database of `server`. A server that has run before has touched its memory and
/// has WAL files to use again, as any in production has.
pub fn in_new_database<T>(server: &Database, work: impl FnOnce(&Database) -> T) -> T {
    let result = work(&server.sibling("run"));
    server.sql("DROP DATABASE run WITH (FORCE); DROP DATABASE IF EXISTS subscriber WITH (FORCE); CHECKPOINT");
    result
}

/// Captures the backlog, and then passes the WAL that doing so has written, as a running job would have.
pub fn capture_and_settle(db: &Database) {
    for _ in 0..3 {
        db.rowtide(&["capture", "--once"]).ok();
        db.sql("VACUUM ANALYZE; CHECKPOINT");
    }
}

pub fn seconds(work: impl FnOnce()) -> f64 {
    let start = Instant::now();
    work();
    start.elapsed().as_secs_f64()
}

/// Runs one `pgbench` script, and returns its transactions per second.
pub fn pgbench(db: &Database, script: &str, options: &[&str]) -> f64 {
    let mut command = Postgres::program("pgbench");
    let report =
        run(command.args(["-n", "-M", "prepared", "-f", "-"]).args(options).arg(db.url()), script).ok();
    let tps = report.lines().find_map(|line| line.strip_prefix("tps = ")?.split(' ').next());
    tps.expect("pgbench reports its rate").parse().unwrap()
}

/// Debezium's changes per second, from its first batch to its last. The `format` is `records` or `json`,
/// and names its slot too.
pub fn debezium(db: &Database, format: &str, changes: u64) -> f64 {
    let mut java = Command::new("java");
    java.args(["-Xmx1g", "-XX:+UseParallelGC", "-cp"]).arg(repository("target/tools/debezium/jars/*"));
    java.arg(repository("crates/bench/peers/CountChanges.java"));
    let report = run(java.args([&db.server().port().to_string(), &changes.to_string(), format]), "").ok();
    report.lines().last().unwrap().parse().unwrap()
}

/// A path in the repository, such as `target/tools`.
pub fn repository(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../..").join(path)
}

pub fn figure(what: &str, value: f64, unit: &str) {
    println!("  {what:<44} {value:>10.*} {unit}", if value < 100.0 { 2 } else { 0 });
}

/// A peer's figure, and ours as a multiple of it.
pub fn peer(what: &str, value: f64, unit: &str, ours: f64) {
    figure(what, value, &format!("{unit}  (rowtide: {:.2}×)", ours / value));
}
