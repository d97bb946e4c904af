//! Files, log checkpoints, and another engine's maintenance.

use rowtide_testkit::{Database, wait_until};
use serde_json::json;

use super::{Bucket, Folder};
use crate::rig::{TABLE, Writers, fill};
use crate::targets::cases::Trial;

#[test]
fn a_trickle_makes_no_file_for_each_change() {
    let mut trial = Trial::<Folder>::synced();
    trial.destination.options = "interval=3600";
    trial.source.sql("INSERT INTO t VALUES (3, 'c')");
    let sync = trial.spawn();
    trial.await_equal(&sync);
    let before = trial.destination.call("describe", "t", &[]);
    for id in 4..24 {
        trial.source.sql(&format!("INSERT INTO t VALUES ({id}, 'd')"));
        trial.source.rowtide(&["changes", "t"]).ok();
    }
    sync.terminate().ok();
    trial.sync(&[]);
    trial.assert_equal("t");
    assert!(
        trial.destination.call("describe", "t", &[])["files"].as_u64()
            <= before["files"].as_u64().map(|n| n + 2)
    );
}

#[test]
fn a_copy_fills_files_to_their_size() {
    let mut trial = Trial::<Bucket>::new(Database::sqlite(), "cdc");
    trial.destination.options = "interval=3600&file-size=2";
    trial.source.sql(&format!("{TABLE} CREATE TABLE wide (id integer PRIMARY KEY, v text)"));
    fill(&trial.source, "t", 30_000);
    fill(&trial.source, "wide", 300);
    trial.source.sql("UPDATE wide SET v = hex(randomblob(15000))");
    trial.sync(&["t", "wide"]);
    let files = |table| trial.destination.call("describe", table, &[])["files"].as_u64().unwrap();
    assert_eq!((files("t"), trial.destination.count("t")), (1, 30_000.into()));
    assert!((3..=5).contains(&files("wide")), "{}", files("wide"));
    trial.assert_equal("wide");
}

/// Deletes all that the last checkpoint stands for, as a cleanup of the log does.
fn clean_log(lake: &Folder) {
    let log = lake.path("t").join("_delta_log");
    let hint: serde_json::Value =
        serde_json::from_slice(&std::fs::read(log.join("_last_checkpoint")).unwrap()).unwrap();
    let first_kept = format!("{:020}", hint["version"].as_u64().unwrap());
    let names = std::fs::read_dir(&log).unwrap().map(|entry| entry.unwrap().file_name());
    let old: Vec<_> = names.filter(|name| name.to_str().unwrap() < first_kept.as_str()).collect();
    assert!(!old.is_empty());
    old.iter().for_each(|name| std::fs::remove_file(log.join(name)).unwrap());
}

#[test]
fn each_reads_the_others_log_checkpoints() {
    let trial = Trial::<Folder>::synced();
    let (lake, mut rows) = (&trial.destination, 2);
    lake.call("set", "t", &[json!({ "delta.checkpointInterval": "3" })]);
    trial.source.sql("ALTER TABLE t ADD at datetime");
    for is_ours in [true, false, true] {
        for _ in 0..4 {
            rows += 1;
            trial.source.sql(&format!("INSERT INTO t (id, v) VALUES ({rows}, 'v')"));
            trial.sync(&[]);
            if rows % 5 == 0 {
                lake.call("compact", "t", &[]);
            }
        }
        if !is_ours {
            lake.call("compact", "t", &[]);
            lake.call("checkpoint", "t", &[]);
        }
        clean_log(lake);
        trial.assert_equal("t");
        assert_eq!(lake.query("t", "SELECT id FROM orders WHERE id > 3").len(), rows - 3);
    }
    assert!(std::fs::read_dir(lake.root.join("_rowtide/sync-s")).unwrap().count() <= 20);
}

/// Spark takes a `txn` with no time for expired, in a table that lets them expire.
#[test]
fn a_transaction_identifier_has_its_commits_time() {
    let trial = Trial::<Folder>::synced();
    let commit = trial.destination.path("t").join(format!("_delta_log/{:020}.json", 0));
    let text = std::fs::read_to_string(commit).unwrap();
    let actions: Vec<serde_json::Value> = text.lines().map(|line| line.parse().unwrap()).collect();
    let number = |pointer| actions.iter().find_map(|action| action.pointer(pointer)?.as_i64()).unwrap();
    assert_eq!(number("/txn/lastUpdated"), number("/commitInfo/timestamp"));
}

#[test]
fn optimize_runs_beside_the_sync() {
    let trial = Trial::<Folder>::synced();
    let insert = |_: &mut fastrand::Rng| "INSERT INTO t (v) VALUES ('w')".into();
    let (sync, writers) = (trial.spawn(), Writers::start(&trial.source, 1, insert));
    for _ in 0..5 {
        let files = || trial.destination.call("describe", "t", &[])["files"].as_u64();
        wait_until("there are files to compact", || files() > Some(3));
        trial.destination.call("optimize", "t", &[]);
    }
    drop(writers);
    trial.await_equal(&sync);
    trial.destination.call("compact", "t", &[]);
    trial.source.sql("INSERT INTO t (v) VALUES ('after the vacuum')");
    trial.await_equal(&sync);
    assert_eq!(trial.destination.count("t").to_string(), trial.source.sql("SELECT count(*) FROM t"));
    assert!(!sync.stderr().contains("try again"), "{}", sync.stderr());
}
