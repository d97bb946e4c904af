//! Where a real SQL Server is less kind than our endpoint. A relay makes the endpoint answer as it would.

use rowtide_testkit::{Relay, SqlSession, wait_until};
use serde_json::json;

use super::rig::{Rig, TABLE, fill, forbid_snapshots};

/// In every batch that reads change rows.
const READ_OF_CHANGES: &str = "AS __$operation";

/// Has change rows read from this query on the change table, which has its own columns after the standard ones.
fn store_changes_as(relay: &Relay, standard: &str, own: &str) {
    let rows =
        format!("(SELECT __$start_lsn, __$update_mask, __$command_id, {standard}, {own} FROM cdc.dbo_t_CT)");
    for alias in ["c", "n"] {
        relay.replace(&format!("cdc.\"dbo_t_CT\" {alias} "), &format!("{rows} {alias} "));
    }
}

fn clean_up(session: &mut SqlSession) {
    session.sql(
        "DECLARE @mark binary(10) = sys.fn_cdc_get_max_lsn();
         EXEC sys.sp_cdc_cleanup_change_table @capture_instance = 'dbo_t', @low_water_mark = @mark",
    );
}

/// Returns the LSN before them. Cleanup keeps all commits of one instant, so these lie apart.
fn write_twice(rig: &Rig) -> String {
    let before = rig.capture();
    rig.server.sql("UPDATE t SET v = v + 'x' WHERE id = 1; WAITFOR DELAY '00:00:00.050'");
    rig.capture();
    rig.server.sql("UPDATE t SET v = v + 'y' WHERE id = 2");
    rig.capture();
    before
}

fn synced(feed: &'static str) -> (Rig, Relay) {
    let (rig, relay) = Rig::relayed(feed);
    rig.server.sql(&format!("{TABLE} INSERT t VALUES (1, 'a'), (2, 'b')"));
    rig.sync(&["t"]);
    (rig, relay)
}

#[test]
fn cleanup_before_a_read_is_a_gap() {
    let (rig, _relay) = synced("cdc");
    let old = write_twice(&rig);
    clean_up(&mut rig.server.session());
    rig.try_sync(&["t", "--on-gap=stop"])
        .fails_with(&["dbo.t has a gap", "older than its first kept change"]);
    assert_eq!(rig.rows("SELECT v FROM t"), "a b");
    let net = rig.source.rowtide(&["changes", "t", "--net", "--from", &old]);
    net.fails_with(&["are kept from", "is earlier"]);
    assert!(!net.stderr.contains("arguments"));
    rig.sync(&["t", "--on-gap=reload"]);
    rig.assert_equal("t");
}

#[test]
fn cleanup_during_a_read_is_a_gap() {
    let (rig, relay) = synced("cdc");
    write_twice(&rig);
    let mut session = rig.server.session();
    relay.before(READ_OF_CHANGES, move || clean_up(&mut session));
    rig.try_sync(&["t", "--on-gap=stop"]).fails_with(&["dbo.t has a gap"]);
    assert_eq!(rig.rows("SELECT v FROM t"), "a b");

    write_twice(&rig);
    let mut session = rig.server.session();
    relay.before(READ_OF_CHANGES, move || clean_up(&mut session));
    let changes = rig.source.rowtide(&["changes", "t"]);
    changes.fails_with(&["are kept from"]);
    assert_eq!(changes.stdout, "");
}

#[test]
fn an_idle_poll_asks_for_no_empty_range() {
    let (rig, relay) = synced("cdc");
    let next = rig.server.sql(&format!("SELECT sys.fn_cdc_increment_lsn({})", rig.capture()));
    relay.replace("fn_cdc_get_net_changes", "fails_with_313");
    assert_eq!(rig.source.rowtide(&["changes", "t", "--net", "--from", &next]).ok(), "");
}

#[test]
fn a_minimum_of_zeros_or_null_is_no_position() {
    let (rig, relay) = synced("cdc");
    relay.replace("sys.fn_cdc_get_min_lsn(capture_instance)", "CAST(0x00 AS binary(10))");
    rig.try_sync(&["t"]).fails_with(&["may not read the instance dbo_t", "GRANT SELECT"]);

    let (rig, relay) = synced("tracking");
    relay.replace("CHANGE_TRACKING_MIN_VALID_VERSION(", "NULLIF(0, 0 * ");
    rig.try_sync(&["t"]).fails_with(&["no minimum version of dbo.t", "VIEW CHANGE TRACKING"]);
    rig.source.rowtide(&["changes", "t", "--version=0"]).fails_with(&["no minimum version"]);
}

#[test]
fn a_quiet_table_follows_the_maximum_lsn() {
    let (rig, _relay) = synced("cdc");
    rig.server.sql("CREATE TABLE busy (id int PRIMARY KEY)");
    rig.server.rowtide(&["enable", "busy"]).ok();
    for id in 0..3 {
        rig.server.sql(&format!("WAITFOR DELAY '00:00:00.020'; INSERT busy VALUES ({id})"));
        assert!(!rig.sync(&["t"]).contains("gap"));
        clean_up(&mut rig.server.session());
    }
}

#[test]
fn a_stopped_job_is_a_stall_and_no_zero_lag() {
    let (rig, relay) = synced("cdc");
    let _sync = rig.spawn(&["t"]);
    wait_until("the sync has reported", || rig.status()["syncs"][0]["lag_seconds"] == 0.0);
    rig.source.rowtide(&["job", "stop"]).ok();
    rig.server.sql("WAITFOR DELAY '00:00:01.500'; UPDATE t SET v = 'waits'");
    let later = "SELECT DATEADD(minute, 2, SYSUTCDATETIME()), DATEADD(minute, 2, SYSDATETIME())";
    relay.replace("SELECT SYSUTCDATETIME(), SYSDATETIME()", later);
    wait_until("the sync is stalled", || rig.status()["syncs"][0]["state"] == "stalled");
    let status = rig.status();
    assert_eq!(
        json!([status["capture"]["state"], status["syncs"][0]["lag_seconds"]]),
        json!(["stalled", null])
    );
    assert!(rig.source.rowtide(&["changes"]).stderr.contains("capture is stalled"));
    rig.source.rowtide(&["job", "start"]).ok();
    rig.await_rows("SELECT v FROM t", "waits waits");
}

#[test]
fn a_single_run_waits_for_a_job_that_polls() {
    let (rig, _relay) = synced("cdc");
    rig.source.rowtide(&["job", "set", "--pollinginterval=1", "--maxtrans=2", "--maxscans=1"]).ok();
    rig.server.sql("WAITFOR DELAY '00:00:01.100'; INSERT t VALUES (3, 'c'); INSERT t VALUES (4, 'd'); INSERT t VALUES (5, 'e')");
    rig.sync(&["t"]);
    rig.assert_equal("t");
}

#[test]
fn the_agent_may_refuse_a_start_or_a_stop() {
    let (rig, relay) = synced("cdc");
    let refuse = |cause: &'static str| {
        relay.remove_hooks();
        let raise = format!("RAISERROR('SQLServerAgent Error: {cause}', 16, 1)");
        relay.hook(move |batch| Some(if batch.contains("_job @job_type") { raise.clone() } else { batch }));
    };
    refuse("Request to stop job cdc.shop_capture refused because the job is not currently running.");
    rig.source.rowtide(&["job", "stop"]).ok();
    refuse("SQLServerAgent is not currently running so it cannot be notified of this action.");
    rig.source.rowtide(&["job", "stop"]).fails_with(&["cannot be notified"]);
}

#[test]
fn only_the_command_id_orders_a_transaction() {
    let (rig, relay) = Rig::relayed("cdc");
    rig.server.sql(&format!("{TABLE} {}", fill("t", 3000)));
    rig.sync(&["t"]);
    let deferred = "CASE WHEN __$operation > 2 THEN __$operation - 2 ELSE __$operation END AS __$operation";
    store_changes_as(&relay, &format!("{deferred}, CAST(0x01 AS binary(10)) AS __$seqval"), "id, v");
    rig.server.sql(
        "BEGIN TRANSACTION; UPDATE t SET v = CONCAT('v', id + 1);
         INSERT t VALUES (9000, 'brief'); DELETE t WHERE id = 9000; COMMIT",
    );
    rig.sync(&["t"]);
    rig.assert_equal("t");
    // That is more than one page, so the read resumes within the transaction.
    let changes = rig.source.changes(&["t"]);
    assert_eq!(
        (changes.len(), &changes[6000..]),
        (6002, &["2|9000|brief".to_owned(), "1|9000|brief".into()][..])
    );
}

#[test]
fn a_key_that_changes_its_case_is_a_new_key() {
    let (rig, relay) = Rig::relayed("cdc");
    rig.server.sql("CREATE TABLE t (id varchar(9) PRIMARY KEY, v int); INSERT t VALUES ('a', 1)");
    rig.sync(&["t"]);
    store_changes_as(
        &relay,
        "CASE WHEN __$operation < 3 THEN __$operation + 2 ELSE __$operation END AS __$operation, __$seqval",
        "id, v",
    );
    rig.server.sql("UPDATE t SET id = 'A'");
    rig.sync(&["t"]);
    assert_eq!(rig.rows("SELECT * FROM t"), "A|1");
}

#[test]
fn nulls_that_stand_for_unknown_values_are_not_delivered() {
    let (rig, relay) = Rig::relayed("cdc");
    let fillers = (1..=7).map(|n| format!("c{n}")).collect::<Vec<_>>();
    rig.server.sql(&format!(
        "CREATE TABLE t (id int PRIMARY KEY, body nvarchar(max), {} int, v int, legacy nvarchar(9), derived int);
         INSERT t (id, body, v, legacy, derived) VALUES (1, 'whole', 1, 'kept', 2), (2, 'before', 1, 'kept', 2)",
        fillers.join(" int, ")
    ));
    let base_type = "COALESCE(TYPE_NAME(system_type_id), TYPE_NAME(user_type_id))";
    relay.replace(base_type, &format!("CASE name WHEN 'legacy' THEN 'ntext' ELSE {base_type} END"));
    relay.replace("is_computed, is_masked", "CASE name WHEN 'derived' THEN 1 ELSE 0 END, is_masked");
    let body = "CASE WHEN __$operation = 3 AND sys.fn_cdc_is_bit_set(2, __$update_mask) = 0 THEN NULL ELSE body END AS body";
    let legacy = "CASE WHEN __$operation IN (2, 4) THEN legacy END AS legacy";
    let own = format!("id, v, {body}, {legacy}, CAST(NULL AS int) AS derived, {}", fillers.join(", "));
    store_changes_as(&relay, "__$operation, __$seqval", &own);

    rig.try_sync(&["t", "--mode=history"]).fails_with(&["dbo.t.legacy is ntext", "--exclude-columns"]);
    let history = ["t", "--mode=history", "--exclude-columns=legacy"];
    rig.sync(&["t", "--mode=soft-delete"]);
    rig.events(&history);
    rig.server
        .sql("UPDATE t SET v = 5 WHERE id = 1; UPDATE t SET body = NULL WHERE id = 2; DELETE t WHERE id = 2");
    let events = rig.events(&history);
    let brief: Vec<_> =
        events.iter().map(|it| json!([it["__$operation"], it["body"], it["__$update_mask"]])).collect();
    let expected =
        json!([[3, "whole", "0x0200"], [4, "whole", "0x0200"], [3, "before", "0x0002"], [4, null, "0x0002"]]);
    assert_eq!(json!(brief[..4]), expected);
    assert!(events[0].get("derived").is_none());
    rig.sync(&["t", "--mode=soft-delete"]);
    assert_eq!(rig.rows(r#"SELECT id, v, legacy, "__$deleted_at" IS NULL FROM t"#), "1|5|kept|1 2|1|kept|0");
}

#[test]
fn a_new_instance_is_waited_for_with_one_copy() {
    let (rig, relay) = Rig::relayed("cdc");
    rig.server.sql(&format!("{TABLE} INSERT t VALUES (1, 'a')"));
    let no_maximum = || relay.replace("SELECT sys.fn_cdc_get_max_lsn()", "SELECT CAST(NULL AS binary(10))");
    no_maximum();
    relay.replace("sys.fn_cdc_get_min_lsn(capture_instance)", "CAST(NULL AS binary(10))");
    let sync = rig.spawn(&["t"]);
    wait_until("the sync waits for the first scan", || sync.stderr().contains("has yet to come to dbo.t"));

    relay.remove_hooks();
    no_maximum();
    wait_until("the copy is made", || sync.stderr().contains("copied 1 rows"));
    rig.server.sql("INSERT t VALUES (2, 'b')");
    relay.remove_hooks();
    rig.await_rows("SELECT v FROM t", "a b");
    let log = sync.terminate().stderr;
    assert_eq!((log.matches("copying").count(), log.contains("gap")), (1, false), "{log}");
}

#[test]
fn tracking_with_no_snapshot_takes_writes_during_a_read() {
    let (rig, relay) = Rig::relayed("tracking");
    rig.server.sql(&format!("{TABLE} INSERT t VALUES (1, 'a')"));
    let filtered = ["t", "--where=v <> 'out'"];
    rig.sync(&filtered);
    rig.server.sql("UPDATE t SET v = 'b'");
    let mut session = rig.server.session();
    relay.before(READ_OF_CHANGES, move || drop(session.sql("INSERT t VALUES (2, 'early'), (3, 'early')")));
    rig.sync(&filtered);
    rig.server.sql("UPDATE t SET v = 'out' WHERE id = 2");
    rig.sync(&filtered);
    assert_eq!(rig.rows("SELECT * FROM t"), "1|b 3|early");
    assert!(relay.take_batches().iter().all(|batch| !batch.contains("BEGIN TRANSACTION")));
    assert!(rig.source.rowtide(&["status"]).ok().contains("ALLOW_SNAPSHOT_ISOLATION ON"));
}

#[test]
fn a_version_that_is_purged_during_a_read_is_a_gap() {
    let (rig, relay) = synced("tracking");
    rig.server.sql("DELETE t WHERE id = 1");
    let current = rig.server.sql("SELECT CHANGE_TRACKING_CURRENT_VERSION()");
    let mut is_purged = false;
    // From then on the server gives no changes, and no error.
    relay.hook(move |batch| {
        is_purged |= batch.contains(READ_OF_CHANGES);
        let purged = batch
            .replace("CHANGE_TRACKING_MIN_VALID_VERSION(", &format!("ISNULL({current}, "))
            .replace(") r WHERE 1 = 1 OPTION", ") r WHERE 1 = 0 OPTION");
        Some(if is_purged { purged } else { batch })
    });
    rig.try_sync(&["t", "--on-gap=stop"]).fails_with(&["dbo.t has a gap", "is none of them"]);
}

#[test]
fn a_truncation_shows_to_a_reader_who_is_up_to_date() {
    let (rig, relay) = synced("tracking");
    rig.server.sql("UPDATE t SET v = 'c'");
    rig.sync(&["t"]);
    let reached = rig.server.sql("SELECT CHANGE_TRACKING_CURRENT_VERSION()");
    rig.server.sql("TRUNCATE TABLE t");
    relay.remove_hooks();
    forbid_snapshots(&relay);
    relay.replace("CHANGE_TRACKING_MIN_VALID_VERSION(", &format!("ISNULL({reached}, "));
    assert!(rig.sync(&["t"]).contains("has a gap"));
    assert_eq!(rig.rows("SELECT count(*) FROM t"), "0");
}

#[test]
fn a_copy_that_would_be_masked_or_filtered_is_refused() {
    let (rig, relay) = Rig::relayed("cdc");
    rig.server.sql(&format!("{TABLE} INSERT t VALUES (1, 'a')"));
    relay.replace("is_computed, is_masked", "is_computed, CASE name WHEN 'v' THEN 1 ELSE 0 END");
    relay.hook(|batch| Some(if batch.contains("'UNMASK'") { "SELECT 0".into() } else { batch }));
    rig.try_sync(&["t"]).fails_with(&["dbo.t.v is masked", "GRANT UNMASK"]);
    relay.replace("encryption_type IS NULL", "name <> 'v'");
    rig.try_sync(&["t"]).fails_with(&["dbo.t.v is Always Encrypted", "--exclude-columns"]);
    relay.remove_hooks();
    relay.replace(
        "IF EXISTS (SELECT 1 FROM sys.security_predicates",
        "IF NOT EXISTS (SELECT 1 FROM sys.security_predicates",
    );
    relay.replace("SUM(p.rows)", "CAST(10 AS bigint) + 0 * COUNT(*)");
    rig.try_sync(&["t"]).fails_with(&["row-level security shows this login 1 of the 10 rows"]);
}

#[test]
fn text_that_capture_would_garble_is_refused() {
    let (rig, relay) = Rig::relayed("cdc");
    rig.server.sql("CREATE TABLE t (id int PRIMARY KEY, v varchar(9) COLLATE Latin1_General_100_BIN2)");
    rig.sync(&["t"]);
    relay.replace("COLLATIONPROPERTY(N'Latin1_General_100_BIN2', 'CodePage')", "936");
    rig.try_sync(&["t"]).fails_with(&["dbo.t.v has a code page other than the database's", "nvarchar"]);
}
