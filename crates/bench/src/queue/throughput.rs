//! How fast one worker empties a full queue, and how fast the queue fills.

use rowtide::queue::{NewTask, Work};
use rowtide_testkit::{Database, run};

use super::{drain, fill, graphile, link, no_op_task, worker};
use crate::measure::{Settings, figure, in_new_database, peer, pgbench, seconds, server};

fn graphile_rate(server: &Database, count: u64, batching: bool) -> f64 {
    in_new_database(server, |db| run(&mut graphile(db, "drain", count, batching), "").ok().parse().unwrap())
}

fn rate(db: &Database, task: &NewTask, count: u64) -> f64 {
    link(db);
    fill(db, task, count);
    drain(db, worker(db), count)
}

fn procedure_task() -> NewTask {
    NewTask::new("here", Work::Procedure("note".into()))
}

pub fn no_op(settings: &Settings) {
    let (server, count) = (server(), settings.scaled(100_000));
    let [ours, theirs] = settings.medians(|| {
        let ours = in_new_database(&server, |db| rate(db, &no_op_task(), count));
        [ours, if settings.quick { f64::NAN } else { graphile_rate(&server, count, true) }]
    });
    figure("rowtide, Rust handlers", ours, "tasks/s");
    peer("graphile-worker, with batching", theirs, "tasks/s", ours);
}

/// Each of ours inserts a row, exactly once. The peer's do nothing, and are fewer since it is slow.
pub fn procedures(settings: &Settings) {
    let (server, count) = (server(), settings.scaled(50_000));
    let [ours, theirs] = settings.medians(|| {
        let ours = in_new_database(&server, |db| {
            db.sql(
                "CREATE TABLE effects (n bigint);
                 CREATE PROCEDURE note(n bigint) LANGUAGE plpgsql AS 'BEGIN INSERT INTO effects VALUES (n); END'",
            );
            let rate = rate(db, &procedure_task(), count);
            assert_eq!(db.sql("SELECT count(*) FROM effects"), count.to_string());
            rate
        });
        [ours, if settings.quick { f64::NAN } else { graphile_rate(&server, count / 5, false) }]
    });
    figure("rowtide, procedures", ours, "tasks/s");
    peer("graphile-worker, without batching", theirs, "tasks/s", ours);
}

pub fn embedded(settings: &Settings) {
    let [no_ops, procedures] = settings.medians(|| {
        let folder = Database::sqlite().as_tsql_server();
        let script = "CREATE DATABASE shop\nGO\nUSE shop\nCREATE TABLE effects (n bigint)\nGO
                      CREATE PROCEDURE note @n bigint AS INSERT effects VALUES (@n)";
        folder.rowtide(&["sql", "-q", script]).ok();
        let procedure = NewTask { database: Some("shop".into()), ..procedure_task() };
        [
            rate(&Database::sqlite(), &no_op_task(), settings.scaled(100_000)),
            rate(&folder, &procedure, settings.scaled(5000)),
        ]
    });
    figure("SQLite, Rust handlers", no_ops, "tasks/s");
    figure("SQLite, T-SQL procedures", procedures, "tasks/s");
}

/// A worker runs beside the 64 sessions, since it decides whether they notify.
pub fn enqueue(settings: &Settings) {
    let (server, count) = (server(), settings.scaled(100_000));
    let lines = "{\"server\": \"here\", \"program\": \"noop\", \"args\": [1]}\n".repeat(count as usize);
    let sessions = ["-c", "64", "-j", "2", "-T", "3"];
    let [file, ours, theirs] = settings.medians(|| {
        let [file, ours] = in_new_database(&server, |db| {
            link(db);
            let stop = rowtide::Stop::default();
            let ours = std::thread::scope(|scope| {
                scope.spawn(|| worker(db).run(&stop).unwrap());
                let rate = pgbench(db, "SELECT rowtide.enqueue('here', program => 'noop')", &sessions);
                stop.request();
                rate
            });
            let took = seconds(|| drop(run(&mut db.command(&["task", "add", "--jsonl", "-"]), &lines).ok()));
            [count as f64 / took, ours]
        });
        let theirs = |db: &Database| {
            let _worker = super::waking::start_graphile(db, true);
            pgbench(db, "SELECT graphile_worker.add_job('noop')", &sessions)
        };
        [file, ours, if settings.quick { f64::NAN } else { in_new_database(&server, theirs) }]
    });
    figure("rowtide, from a file", file, "tasks/s");
    figure("rowtide, 64 sessions", ours, "tasks/s");
    peer("graphile-worker, 64 sessions", theirs, "tasks/s", ours);
}
