//! Commit times on a server whose clocks change. A relay gives the endpoint such a time zone.

use jiff::{RoundMode, SignedDuration, Timestamp, TimestampRound, Unit};
use rowtide_testkit::Relay;

use super::rig::{Rig, TABLE};

/// When each transaction commits, in minutes after the clocks change.
const COMMITS: [i64; 4] = [-90, -20, 10, 80];

/// The zone `Fixture` went from one offset to another at `change`, and the server is in it.
fn set_zone(rig: &Rig, relay: &Relay, change: Timestamp, [before, after]: [i64; 2]) {
    let lsns = rig.server.sql("SELECT __$start_lsn FROM cdc.dbo_t_CT ORDER BY 1");
    let stamp = |(lsn, minutes): (&str, i64)| {
        let local = change + SignedDuration::from_mins(minutes + if minutes < 0 { before } else { after });
        format!("WHEN start_lsn <= {lsn} THEN CAST('{}' AS datetime) ", local.strftime("%Y-%m-%dT%H:%M:%S"))
    };
    let stamps: String = lsns.lines().zip(COMMITS).map(stamp).collect();
    let local = |column| format!("DATEADD(minute, {after}, {column})");
    rig.server.sql(&format!(
        "CREATE VIEW local_mapping AS SELECT start_lsn, tran_id, CASE {stamps} ELSE {} END AS tran_end_time
         FROM cdc.lsn_time_mapping",
        local("tran_end_time")
    ));
    rig.server.sql(&format!(
        "CREATE VIEW local_scans AS SELECT session_id, tran_count, error_count, {} AS start_time, {} AS end_time
         FROM sys.dm_cdc_log_scan_sessions",
        local("start_time"),
        local("end_time")
    ));
    relay.replace(
        "sys.fn_cdc_map_time_to_lsn(N'smallest greater than or equal', ",
        "MIN(start_lsn) FROM cdc.lsn_time_mapping WHERE tran_end_time >= (",
    );
    relay.replace("cdc.lsn_time_mapping", "local_mapping");
    relay.replace("sys.dm_cdc_log_scan_sessions", "local_scans");
    relay.replace(", SYSDATETIME()", &format!(", {}", local("SYSDATETIME()")));
    relay.replace("CURRENT_TIMEZONE_ID()", "'Fixture'");
    relay.replace("DATEPART(TZOFFSET, ", "IIF(");
    relay.replace("AT TIME ZONE N'Fixture')", &format!("< '{change}', {before}, {after})"));
}

fn times_are_right_across(offsets: [i64; 2]) {
    let (rig, relay) = Rig::relayed("cdc");
    rig.server.sql(TABLE);
    rig.events(&["t"]);
    (0..COMMITS.len()).for_each(|id| drop(rig.server.sql(&format!("INSERT t VALUES ({id}, 'a')"))));
    rig.capture();
    let hour =
        Timestamp::now().round(TimestampRound::new().smallest(Unit::Hour).mode(RoundMode::Trunc)).unwrap();
    let change = hour - SignedDuration::from_hours(5);
    set_zone(&rig, &relay, change, offsets);

    let at = |minutes| change + SignedDuration::from_mins(minutes);
    let time = |event: &serde_json::Value| event["__$commit_time"].as_str().unwrap().parse().unwrap();
    assert_eq!(rig.events(&["t"]).iter().map(time).collect::<Vec<Timestamp>>(), COMMITS.map(at));
    let (since, until) = (format!("--since={}", at(-30)), format!("--until={}", at(20)));
    assert_eq!(rig.source.changes(&["t", &since, &until]), ["2|1|a", "2|2|a"]);
}

#[test]
fn commit_times_are_right_where_the_clocks_went_forward() {
    times_are_right_across([-480, -420]);
}

#[test]
fn commit_times_are_right_in_the_hour_that_came_twice() {
    times_are_right_across([120, 60]);
}

#[test]
fn a_server_that_tells_no_time_zone_needs_one_for_events() {
    let (rig, relay) = Rig::relayed("cdc");
    rig.server.sql(&format!("{TABLE} INSERT t VALUES (1, 'a')"));
    relay.replace("CURRENT_TIMEZONE_ID()", "NO_SUCH_FUNCTION()");
    rig.sync(&["t"]);
    let history = ["sync", "t", "--to=history.db", "--mode=history", "--once"];
    rig.source.rowtide(&history).fails_with(&["does not tell its time zone", "timezone=NAME"]);
    let in_zone = |zone| rig.server.through(&format!("{}&timezone={zone}", relay.url));
    relay.replace("AT TIME ZONE N'Tokyo Standard Time'", "");
    relay.replace("SELECT DATEPART(TZOFFSET", "SELECT 540 + DATEPART(TZOFFSET");
    in_zone("Tokyo%20Standard%20Time")
        .rowtide(&history)
        .fails_with(&["540 minutes ahead", "correct timezone="]);
    in_zone("UTC").rowtide(&history).ok();

    relay.hook(|batch| Some(if batch.contains("sys.time_zone_info") { "SELECT 1".into() } else { batch }));
    rig.source.rowtide(&["changes", "--since=1h"]).fails_with(&["its clocks may have changed"]);
}
