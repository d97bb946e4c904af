//! What the tests of all targets that are no databases share.

use std::path::{Path, PathBuf};

use rowtide_testkit::{Background, Database, Outcome, S3, SqlServer, free_port, run, wait_until};
use serde_json::Value;

use super::Destination;
use super::cases::Trial;
use super::gate::Gate;
use crate::rig::{TABLE, fill};

pub const SECRET: &str = "whsec_YSBzZWNyZXQgZm9yIHRoZSB0ZXN0cyBhbG9uZQ==";

impl<D: Destination> Trial<D> {
    /// Its table `t` has two rows, and has been synced.
    pub fn synced() -> Trial<D> {
        let trial = Trial::new(Database::sqlite(), "cdc");
        trial.source.sql(TABLE);
        fill(&trial.source, "t", 2);
        trial.sync(&["t"]);
        trial
    }

    pub fn try_sync(&self, more: &[&str]) -> Outcome {
        run(self.command(more).arg("--once"), "")
    }

    /// Copies a table `t` of the server, which is the source, and then changes to it. The rows 1 and 3 are left.
    pub fn follow_sql_server(&self, server: &SqlServer, more: &[&str]) {
        let rest = "'2025-01-01 00:00:00.1234567', '2025-01-01 00:00:00.5 -07:00', 'AABBCCDD-0011-2233-4455-66778899AABB'";
        server.sql(&format!(
            "CREATE TABLE t (id int PRIMARY KEY, v nvarchar(9), at datetime2, zoned datetimeoffset, guid uniqueidentifier);
             INSERT t VALUES (1, 'a', {rest}), (2, 'b', {rest})"
        ));
        let arguments = [&["t", "--state=state.db"], more].concat();
        self.sync(&arguments);
        server.sql(&format!(
            "UPDATE t SET v = 'c' WHERE id = 1; DELETE t WHERE id = 2; INSERT t VALUES (3, 'd', {rest})"
        ));
        self.sync(&arguments);
        assert_eq!(
            serde_json::json!(self.values("t", &["id", "v"], "")),
            serde_json::json!([[1, "c"], [3, "d"]])
        );
    }

    /// Has the target reject the row 8, which `insert` writes between two others, until `relent`.
    pub fn set_aside_and_replay(&mut self, insert: &str, relent: impl FnOnce(&mut Self)) {
        self.source.sql(&format!("INSERT INTO t (id) VALUES (7); {insert}; INSERT INTO t (id) VALUES (9)"));
        assert!(self.sync(&["t", "--on-reject=dead-letter"]).contains("id = 8"));
        let ids = |trial: &Self| serde_json::json!(trial.values("t", &["id"], "").concat());
        assert_eq!(ids(self), serde_json::json!([1, 2, 7, 9]));
        let letters = |trial: &Self| trial.source.rowtide(&["sync", "dead-letters", "s"]).ok();
        assert!(letters(self).contains("id = 8"));
        relent(self);
        self.source.rowtide(&["sync", "replay", "s"]).ok();
        self.sync(&[]);
        self.assert_equal("t");
        assert!(!letters(self).contains("id = 8"));
    }

    /// Returns false if the sync ends before that step.
    pub fn kill_at_gate(&self, gate: &Gate, step: usize) -> bool {
        gate.shut_at(step);
        let mut sync = Background::start(&mut self.command(&["--once"]));
        wait_until("the sync has got to the gate", || gate.is_shut() || !sync.is_running());
        let is_caught = gate.is_shut();
        if is_caught {
            drop(sync);
        } else {
            sync.wait().ok();
        }
        gate.open();
        is_caught
    }

    /// Has `kill` end the sync at each step in turn, of a batch for two tables and then of a reload.
    /// Returns how many rounds of [`CHANGES_IN_A_ROUND`] changes each table had.
    pub fn survive_each_step(&self, kill: impl Fn(usize) -> bool) -> usize {
        self.survive(&[false, true], kill)
    }

    /// `passes` says of each pass through the steps whether it has a reload.
    pub fn survive(&self, passes: &[bool], kill: impl Fn(usize) -> bool) -> usize {
        self.source.sql("CREATE TABLE u (id integer PRIMARY KEY, v text)");
        self.sync(&["u"]);
        let write = |script: String| self.source.sql(&["t", "u"].map(|it| script.replace('@', it)).join(";"));
        let mut rounds = 0;
        for &is_reload in passes {
            for step in 1.. {
                rounds += 1;
                let key = 10 * rounds;
                write(format!("INSERT INTO @ VALUES ({key}, 'brief'), ({key} + 1, 'old')"));
                if is_reload {
                    self.source.rowtide(&["sync", "reload", "s", "t"]).ok();
                }
                let is_killed = kill(step);
                // The next batch is not the one that the target may have got.
                write(format!("DELETE FROM @ WHERE id = {key}; UPDATE @ SET v = 'new' WHERE id = {key} + 1"));
                self.sync(&[]);
                ["t", "u"].into_iter().for_each(|table| self.assert_equal(table));
                if !is_killed {
                    assert!(step > 2, "the sync was hardly ever killed");
                    break;
                }
            }
        }
        rounds
    }
}

pub const CHANGES_IN_A_ROUND: usize = 4;

pub fn list(value: Value) -> Vec<Value> {
    serde_json::from_value::<Option<_>>(value).unwrap().unwrap_or_default()
}

/// Writes a certificate for the loopback address. Returns the file with its key too, and the one without.
pub fn certificate(folder: &Path) -> [PathBuf; 2] {
    let made = rcgen::generate_simple_self_signed(["127.0.0.1".into()]).unwrap();
    let [own, public] = ["own.pem", "public.pem"].map(|name| folder.join(name));
    std::fs::write(&own, made.cert.pem() + &made.signing_key.serialize_pem()).unwrap();
    std::fs::write(&public, made.cert.pem()).unwrap();
    [own, public]
}

#[test]
fn a_bad_url_is_refused_before_anything_is_enabled() {
    let source = Database::sqlite();
    source.sql(TABLE);
    let lacks = |feature: &'static str, is_built, phrase| if is_built { phrase } else { feature };
    let kafka = |phrase| lacks("--features kafka", cfg!(feature = "kafka"), phrase);
    let delta = |phrase| lacks("--features delta", cfg!(feature = "delta"), phrase);
    for (url, phrase) in [
        ("http://127.0.0.1:1/hook", "ROWTIDE_WEBHOOK_SECRET must hold"),
        ("https://bo:hush@127.0.0.1:1/", "may hold no login"),
        ("http://127.0.0.1:99999/", "malformed"),
        ("http://127.0.0.1:1/#batch=0", "from 1 to 100000"),
        ("http://127.0.0.1:1/#bach=1", "choose among batch"),
        ("http://127.0.0.1:1/#secret-env=ROWTIDE_DB", "starts with ROWTIDE_WEBHOOK_SECRET"),
        ("meilisearch://127.0.0.1:1", "meilisearch+http://"),
        ("meilisearch+http://hush@127.0.0.1:1", "ROWTIDE_MEILISEARCH_KEY"),
        ("meilisearch+http://:hush@127.0.0.1:1?view.x=y", "none of the tables"),
        ("kafka://", kafka("lacks a broker")),
        ("kafka://bo@127.0.0.1:1", kafka("ROWTIDE_KAFKA_PASSWORD")),
        ("kafka://bo:hush@127.0.0.1:1?acks=0", kafka("no option acks")),
        ("kafka://bo:p?hush@127.0.0.1:1", kafka("%3F")),
        ("kafka://bo:hush@127.0.0.1:1?compression.type=rar", kafka("rar")),
        ("kafka://127.0.0.1:1/a b", kafka("topic prefix")),
        ("delta://lake", delta("delta+file://")),
        ("delta+file://lake?interval=soon", delta("whole number")),
        ("delta+s3://bo:hush@lake", delta("keys in the environment")),
    ] {
        let outcome = source.rowtide(&["sync", "t", "--to", url, "--enable", "cdc", "--once"]);
        outcome.fails_with(&[phrase]);
        assert!(!outcome.stderr.contains("hush"), "{}", outcome.stderr);
    }
    assert_eq!(source.sql("SELECT name FROM sqlite_schema"), "t");
}

#[test]
fn dead_targets_hold_up_neither_another_sync_nor_the_log() {
    let (source, copy) = (Database::postgres(), Database::sqlite());
    source.sql(TABLE);
    source.rowtide(&["enable", "t"]).ok();
    let nobody = format!("127.0.0.1:{}", free_port());
    let mut urls = vec![format!("http://{nobody}"), format!("meilisearch+http://{nobody}")];
    urls.extend(cfg!(feature = "kafka").then(|| format!("kafka://{nobody}")));
    urls.extend(cfg!(feature = "delta").then(|| format!("delta+s3://lake?endpoint=http://{nobody}")));
    let section = |(number, url)| format!("[sync.s{number}]\ntables = ['t']\nto = '{url}'\n");
    let sections: String =
        urls.iter().map(String::as_str).chain([copy.url()]).enumerate().map(section).collect();
    std::fs::write(source.folder().join("rowtide.toml"), sections).unwrap();
    fill(&source, "t", 1);
    let mut command = source.command(&["sync"]);
    let mut syncs = Background::start(S3::log_in(&mut command).env("ROWTIDE_WEBHOOK_SECRET", SECRET));
    for number in 0..urls.len() {
        wait_until("the sync has failed", || syncs.stderr().contains(&format!("s{number} will try again")));
    }

    source.sql("INSERT INTO t SELECT i, 'v' FROM generate_series(2, 1000) i");
    let end = source.sql("SELECT pg_current_wal_lsn()");
    wait_until("the live target follows", || copy.try_sql("SELECT count(*) FROM t").stdout.trim() == "1000");
    let is_released = format!("SELECT confirmed_flush_lsn >= '{end}' FROM pg_replication_slots");
    wait_until("the log is released", || source.sql(&is_released) == "t");
    assert!(syncs.is_running());
    syncs.terminate().ok();
}
