//! What Change Tracking leaves out: the old spelling of a key, and an early truncation.

use rowtide_testkit::{Database, Relay, SqlServer};
use serde_json::json;

use super::rig::{Rig, TABLE};

const WORDS: &str = "CREATE TABLE t (id nvarchar(9), part int, v int, PRIMARY KEY (id, part));";

/// A real server gives one row for all spellings of a key, and none of them need be the old one.
fn hide_old_spellings(relay: &Relay) {
    relay.replace("ISNULL(t.\"id\", c.\"id\")", "ISNULL(t.\"id\", UPPER(c.\"id\"))");
}

#[test]
fn a_respelled_key_leaves_no_old_row_behind() {
    let (rig, relay) = Rig::relayed("tracking");
    hide_old_spellings(&relay);
    // All keys share one checksum, so the server must tell which are equal.
    relay.replace("CHECKSUM(", "0 * LEN(");
    rig.server.sql(&format!(
        "{WORDS} INSERT t VALUES ('a', 1, 0), ('a', 2, 0), ('b', 1, 0), (N'é', 1, 0), ('e', 1, 0)"
    ));
    rig.sync(&["t"]);
    let all = "SELECT CONCAT(id, '.', part, '.', v) FROM t";
    let sorted = |rows: String| rows.lines().map(String::from).collect::<std::collections::BTreeSet<_>>();
    for change in [
        "UPDATE t SET id = 'A' WHERE id = 'a' AND part = 1",
        "UPDATE t SET id = 'b  ', v = 1 WHERE id = 'b'",
        "DELETE t WHERE id = N'é'; INSERT t VALUES (N'É', 1, 2)",
        "UPDATE t SET id = 'a' WHERE id = 'a'; UPDATE t SET id = 'B' WHERE id = 'b'; DELETE t WHERE id IN ('b', 'e')",
    ] {
        rig.server.sql(change);
        assert!(!rig.sync(&["t"]).contains("copying"));
        let copied = rig.target.sql("SELECT id || '.' || part || '.' || v FROM t");
        assert_eq!(sorted(copied), sorted(rig.server.sql(all)), "{change}");
    }
    rig.target.rowtide(&["sync", "remove", "s"]).ok();
    assert_eq!(rig.rows("SELECT count(*) FROM rowtide_spellings"), "0");
}

#[test]
fn the_delete_of_an_old_spelling_outlasts_a_failed_delivery() {
    let rig = Rig::new(SqlServer::start(), Database::postgres(), "tracking");
    rig.server.sql(&format!("{WORDS} INSERT t VALUES ('a', 1, 0)"));
    rig.sync(&["t"]);
    rig.events(&["t"]);
    rig.target.sql("ALTER TABLE t ADD CONSTRAINT small CHECK (v < 5)");
    rig.server.sql("UPDATE t SET id = 'A', v = 5");
    rig.try_sync(&["t"]).fails_with(&["small"]);
    rig.target.sql("ALTER TABLE t DROP CONSTRAINT small");
    rig.sync(&["t"]);
    assert_eq!(rig.rows("SELECT * FROM t"), "A|1|5");
    let events = rig.events(&["t"]);
    assert_eq!(json!([events[0]["__$operation"], events[0]["id"], events[1]["id"]]), json!([1, "a", "A"]));
    rig.try_sync(&["t", "--mask=id=hash"]).fails_with(&["dbo.t.id is hashed", "--enable cdc"]);
}

/// On a real server a truncation draws no version, so the first ones stay as they were. A hook that
/// `prepare` adds may truncate the table.
fn young_table(prepare: impl FnOnce(&Rig, &Relay)) -> (Rig, Relay) {
    let (rig, relay) = Rig::relayed("tracking");
    rig.server.sql(&format!("{TABLE} INSERT t VALUES (1, 'a'), (2, 'b')"));
    rig.enable(&["t"]);
    let begin = rig.server.sql("SELECT begin_version FROM sys.change_tracking_tables");
    rig.sync(&["t"]);
    prepare(&rig, &relay);
    relay.replace(
        "is_track_columns_updated_on, begin_version",
        &format!("is_track_columns_updated_on, {begin}"),
    );
    relay.replace("k.begin_version", &begin);
    relay.replace("CHANGE_TRACKING_MIN_VALID_VERSION(", &format!("ISNULL({begin}, "));
    // Our endpoint draws one, and refuses to read from before it.
    let truncated = begin.parse::<i64>().unwrap() + 1;
    let is_cut = format!("(SELECT MAX(begin_version) FROM sys.change_tracking_tables) = {truncated}");
    let mut session = rig.server.session();
    relay.hook(move |batch| {
        if session.sql(&format!("SELECT IIF({is_cut}, 1, 0)")) == "0" {
            return Some(batch);
        }
        let current = format!("ISNULL(NULLIF(CHANGE_TRACKING_CURRENT_VERSION(), {truncated}), {begin})");
        let batch = batch.replace(&format!("\"t\", {begin})"), &format!("\"t\", {truncated})"));
        let batch = batch.replace(&format!("bigint', {begin}"), &format!("bigint', {truncated}"));
        Some(batch.replace("CHANGE_TRACKING_CURRENT_VERSION()", &current))
    });
    (rig, relay)
}

#[test]
fn a_truncation_before_the_first_change_is_a_gap() {
    let (rig, _relay) = young_table(|_, _| {});
    rig.server.sql("TRUNCATE TABLE t; INSERT t VALUES (2, 'again'), (3, 'new')");
    rig.try_sync(&["t", "--on-gap=stop"]).fails_with(&["dbo.t has a gap: it has been truncated"]);
    rig.sync(&["t", "--on-gap=reload"]);
    rig.assert_equal("t");
}

#[test]
fn a_running_sync_sees_a_truncation_that_moves_no_version() {
    let (rig, _relay) = young_table(|rig, relay| {
        let (mut session, mut looks) = (rig.server.session(), 0);
        relay.hook(move |batch| {
            // By then the sync has planned, and is idle.
            looks += usize::from(batch.contains("SELECT TOP (1) 1 FROM"));
            if looks == 4 {
                session.sql("TRUNCATE TABLE t");
                looks += 1;
            }
            Some(batch)
        });
    });
    let sync = rig.spawn(&["t"]);
    rig.await_rows("SELECT count(*) FROM t", "0");
    assert!(sync.stderr().contains("it has been truncated"), "{}", sync.stderr());
}

#[test]
fn deleting_all_first_rows_is_no_truncation() {
    let (rig, _relay) = young_table(|_, _| {});
    rig.server.sql("DELETE t; INSERT t VALUES (3, 'new')");
    rig.sync(&["t", "--on-gap=stop"]);
    rig.assert_equal("t");
}
