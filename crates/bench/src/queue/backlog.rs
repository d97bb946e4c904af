//! Whether claims stay quick when many tasks wait, or cannot be vacuumed.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use rowtide::queue::NewTask;
use rowtide_db::params;
use rowtide_testkit::Database;

use super::{connect, drain, fill, link, no_op_task, worker};
use crate::measure::{Settings, figure, percentile, seconds, server};

fn for_tomorrow(db: &Database) -> NewTask {
    NewTask { run_at: Some(connect(db).now().unwrap() + Duration::from_secs(24 * 3600)), ..no_op_task() }
}

/// The median milliseconds of the statement with which a worker claims ten tasks.
fn claim_time(db: &Database) -> f64 {
    let mut db = connect(db);
    let register =
        "INSERT INTO rowtide.workers VALUES (DEFAULT, 'here', '', 0, '[]', now(), now()) RETURNING id";
    let worker: i64 = db.query_one(register, &[]).unwrap();
    let claim = "SELECT count(*) FROM rowtide.servers, rowtide.claim_tasks(key, $1, modified_at, false, 10, -32768, 0, false)";
    let time = |_| 1000.0 * seconds(|| assert_eq!(db.query_one::<i64>(claim, params![worker]).unwrap(), 10));
    percentile((0..200).map(time).collect(), 50)
}

pub fn waiting(settings: &Settings) {
    let (server, many) = (server(), settings.scaled(1_000_000));
    let [few, full] = ["few", "many"].map(|name| server.sibling(name));
    [&few, &full].into_iter().for_each(link);
    fill(&few, &no_op_task(), 2000);
    fill(&full, &no_op_task(), many);
    let (with_few, with_many) = (claim_time(&few), claim_time(&full));
    figure("claiming 10 of 2,000 waiting tasks", with_few, "ms");
    figure(&format!("claiming 10 of {many}"), with_many, &format!("ms  ({:.2}×)", with_many / with_few));
}

/// As many tasks wait for tomorrow as pass, and a snapshot from before keeps every dead row.
pub fn old_snapshot(settings: &Settings) {
    let (db, count) = (server(), settings.scaled(1_000_000));
    link(&db);
    let mut report = db.client();
    report.sql("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1");
    fill(&db, &for_tomorrow(&db), count);
    fill(&db, &no_op_task(), count);
    let starts = Arc::new(Mutex::new(Vec::new()));
    let noted = starts.clone();
    let worker = worker(&db).handler("noop", move |_| {
        noted.lock().unwrap().push(Instant::now());
        Ok(())
    });
    figure("behind an old snapshot", drain(&db, worker, count), "tasks/s");
    let starts = starts.lock().unwrap();
    let rate = |tenth: &[Instant]| tenth.len() as f64 / (tenth[tenth.len() - 1] - tenth[0]).as_secs_f64();
    let tenth = starts.len() / 10;
    figure("the first tenth", rate(&starts[..tenth]), "tasks/s");
    figure("the last tenth", rate(&starts[starts.len() - tenth..]), "tasks/s");
}
