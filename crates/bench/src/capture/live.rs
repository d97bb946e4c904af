//! Capture beside a live PostgreSQL workload.

use std::time::Duration;

use rowtide::capture::{SCANNED, read};
use rowtide_db::params;
use rowtide_testkit::{Background, Database, wait_until};

use crate::measure::{Settings, figure, percentile, pgbench, seconds, server};
use crate::orders::{AUDIT_TRIGGER, INSERT_ONE, UPDATE_ONE, create_for_pgbench};

fn start_capture(db: &Database) -> Background {
    db.rowtide(&["enable", "orders"]).ok();
    let capture = db.spawn(&["capture"]);
    wait_until("capture runs", || capture.stderr().contains("capturing"));
    capture
}

/// From each commit's own timestamp until another session has read its row from the change table.
pub fn latency(settings: &Settings) {
    let count = settings.scaled(5000) as usize;
    let [p50, p99] = settings.medians(|| {
        let db = server();
        create_for_pgbench(&db);
        let (_capture, mut reader) = (start_capture(&db), db.connect());
        let (mut last, mut latencies) = (read::max_lsn(&mut reader).unwrap(), Vec::new());
        std::thread::scope(|scope| {
            scope.spawn(|| {
                pgbench(&db, INSERT_ONE, &["-c", "4", "-R", "1000", "-t", &(count / 4).to_string()])
            });
            while latencies.len() < count / 4 * 4 {
                reader.wait(SCANNED, Duration::from_secs(1)).unwrap();
                let new = r#"SELECT start_lsn, 1000 * date_part('epoch', clock_timestamp() - tran_end_time)
                             FROM cdc.lsn_time_mapping JOIN cdc.public_orders_ct ON "__$start_lsn" = start_lsn
                             WHERE start_lsn > $1 AND "__$start_lsn" > $1 ORDER BY 1"#;
                for (lsn, latency) in reader.query(new, params![last]).unwrap() {
                    last = lsn;
                    latencies.push(latency);
                }
            }
        });
        [percentile(latencies.clone(), 50), percentile(latencies, 99)]
    });
    figure("commit to readable at 1,000 tx/s, p50", p50, "ms");
    figure("commit to readable at 1,000 tx/s, p99", p99, "ms");
}

/// The throughput that 100 clients lose. Short runs take turns, so that the machine's drift hits all alike.
pub fn overhead(settings: &Settings) {
    let duration = settings.scaled(3).to_string();
    let plain = server();
    let [audited, captured] = ["audited", "captured"].map(|name| plain.sibling(name));
    [&plain, &audited, &captured].into_iter().for_each(create_for_pgbench);
    audited.sql(AUDIT_TRIGGER);
    for (name, script) in [("inserts", INSERT_ONE), ("updates", UPDATE_ONE)] {
        let [base, audit, ours, behind] = settings.medians(|| {
            let tps = |db: &Database| pgbench(db, script, &["-c", "100", "-j", "2", "-T", &duration]);
            let (base, audit) = (tps(&plain), tps(&audited));
            let capture = start_capture(&captured);
            let ours = tps(&captured);
            let behind = seconds(|| drop(captured.rowtide(&["capture", "--once"]).ok()));
            capture.terminate().ok();
            captured.rowtide(&["disable", "--all"]).ok();
            [base, 100.0 * (1.0 - audit / base), 100.0 * (1.0 - ours / base), behind]
        });
        figure(&format!("{name}, nothing attached"), base, "tx/s");
        figure(&format!("{name}, lost to an audit trigger"), audit, "%");
        figure(&format!("{name}, lost to rowtide"), ours, "%");
        figure(&format!("{name}, rowtide caught up after the run in"), behind * 1000.0, "ms");
    }
}
