//! Kills, strangers and lost tables.

use std::process::Command;

use rowtide_testkit::{Database, run};
use serde_json::json;

use super::{Bucket, Folder, Lake};
use crate::rig::TABLE;
use crate::targets::cases::Trial;
use crate::targets::services::CHANGES_IN_A_ROUND;

fn assert_each_change_once<const IS_REMOTE: bool>(lake: &Lake<IS_REMOTE>, rounds: usize) {
    assert_eq!(lake.count("u"), rounds * CHANGES_IN_A_ROUND);
    let table = lake.call("describe", "u", &[]);
    let last =
        &lake.query("u", r#"SELECT max("__$batch") AS batch, max("__$start_lsn") AS lsn FROM orders"#)[0];
    assert_eq!(table["transaction"], last["batch"]);
    assert!(table["position"].as_str() >= Some(last["lsn"].as_str().unwrap()));
}

#[test]
fn a_kill_after_any_write_to_s3_leaves_each_change_once() {
    let trial = Trial::<Bucket>::synced();
    let gate = trial.destination.gate.as_ref().unwrap();
    // The writes come one at a time, so a kill after one is also a kill before the next.
    let rounds = trial.survive(&[false], |write| trial.kill_at_gate(gate, 2 * write));
    assert_each_change_once(&trial.destination, rounds);
}

/// Each journal entry and each commit comes into being by a hard link. strace counts each thread's calls,
/// and one thread makes them all.
fn kill_before_link(trial: &Trial<Folder>, step: usize) -> bool {
    let (sync, mut strace) = (trial.command(&["--once"]), Command::new("strace"));
    strace.args(["-f", "-o/dev/null", "-etrace=linkat", &format!("-einject=linkat:signal=KILL:when={step}")]);
    strace.arg(sync.get_program()).args(sync.get_args()).args(["--db", trial.source.url()]);
    let outcome = run(&mut strace, "");
    outcome.code.inspect(|_| drop(outcome.ok())).is_none()
}

#[test]
fn a_kill_before_any_file_is_linked_leaves_each_change_once() {
    let trial = Trial::<Folder>::synced();
    let rounds = trial.survive_each_step(|step| kill_before_link(&trial, step));
    assert_each_change_once(&trial.destination, rounds);
    let files = std::fs::read_dir(trial.destination.path("u")).unwrap().count() - 1;
    let named = trial.destination.call("describe", "u", &[])["files"].as_u64().unwrap();
    assert!(files as u64 > named, "no kill fell between a file and its commit");
}

#[test]
fn a_table_that_is_deleted_is_copied_again() {
    let trial = Trial::<Folder>::synced();
    let sync = trial.spawn();
    trial.source.sql("INSERT INTO t VALUES (3, 'c')");
    trial.await_equal(&sync);
    std::fs::rename(trial.destination.path("t"), trial.source.folder().join("gone")).unwrap();
    trial.source.sql("INSERT INTO t VALUES (4, 'd')");
    trial.await_equal(&sync);
}

#[test]
fn only_its_own_tables_and_source_are_written() {
    let mut trial = Trial::<Folder>::synced();
    trial.destination.call("create", "u", &[]);
    trial.source.sql("CREATE TABLE u (id integer PRIMARY KEY)");
    trial.try_sync(&["u"]).fails_with(&["main/u", "this sync did not make"]);

    let _first = std::mem::replace(&mut trial.source, Database::sqlite());
    trial.source.sql(&format!("{TABLE} INSERT INTO t VALUES (9, 'other')"));
    trial.try_sync(&["t"]).fails_with(&["another source database"]);
    trial.sync(&["t", "--replace-source"]);
    trial.assert_equal("t");

    trial.destination.call("constrain", "t", &[json!({ "positive": "id IS NULL OR id > 0" })]);
    trial.try_sync(&["t"]).fails_with(&["main/t has a constraint"]);
}

#[test]
fn wrong_keys_are_named() {
    let trial = Trial::<Bucket>::synced();
    let mut command = trial.command(&["--once"]);
    run(command.env("AWS_SECRET_ACCESS_KEY", "wrong"), "").fails_with(&["403", "credentials"]);
}
