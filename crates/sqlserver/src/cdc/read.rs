//! Reading a change table.
//!
//! It is read directly, since only `__$command_id` has the order within a transaction and the query
//! functions leave that out. A direct read checks no range: the caller must, after it.

use jiff::{SignedDuration, Timestamp};
use rowtide_db::{Result, quote};
use rowtide_model::Lsn;

use super::{Calendar, Captured, Instance};
use crate::{Server, sql};

/// The order in which the changes of a [`changes_query`] named `r` were made. It is that of the change
/// table's index. The query has literal bounds, so its plan is not worth keeping.
pub const ORDER: &str = r#"ORDER BY r."__$start_lsn", r."__$command_id", r."__$logged_seqval", r."__$logged_operation" OPTION (RECOMPILE)"#;

/// Which rows a reader gets besides the new ones.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Images {
    /// Of a deleted row only its key, for a table whose old values are not all captured.
    KeysOfOld,
    NewAndDeleted,
    /// Also the row before each update. A large value that it leaves unchanged comes from the new row.
    All,
}

/// A query for the changes from one LSN to another, both included, with these columns under their
/// quoted aliases. Before them it has `__$start_lsn`, `__$operation`, `__$update_mask`, the three
/// others of [`ORDER`], `__$commit_time` in UTC, and a `__$seqval` that sorts as the changes were made.
pub fn changes_query(
    instance: &Instance,
    (from, to): (Lsn, Lsn),
    columns: &[(&Captured, &str)],
    images: Images,
    calendar: &Calendar,
) -> String {
    let wants_old_images = images == Images::All;
    let is_key =
        |captured: &Captured| instance.key.iter().any(|&it| instance.columns[it].ordinal == captured.ordinal);
    let is_set =
        |captured: &Captured| format!("sys.fn_cdc_is_bit_set({}, c.__$update_mask) = 1", captured.ordinal);
    // To a case-blind index, a key that goes from 'a' to 'A' is updated. To others it is a new key.
    let spelled =
        instance.key.iter().map(|&place| &instance.columns[place]).filter(|it| it.column.has_spellings());
    let is_respelled = spelled.map(is_set).chain(["1 = 0".into()]).collect::<Vec<_>>().join(" OR ");
    let is_filled_in = |captured: &Captured| {
        wants_old_images && (captured.column.is_large() || captured.column.is_legacy_large())
    };
    let column = |(captured, alias): &(&Captured, &str)| match quote(&captured.column.name) {
        name if is_filled_in(captured) => {
            format!(
                "CASE WHEN c.__$operation <> 3 OR {} THEN c.{name} ELSE n.{name} END AS {alias}",
                is_set(captured)
            )
        }
        name if images == Images::KeysOfOld && !is_key(captured) => {
            format!("CASE WHEN c.__$operation IN (2, 4) THEN c.{name} END AS {alias}")
        }
        name => format!("c.{name} AS {alias}"),
    };
    let table = instance.change_table();
    let new_images = match columns.iter().any(|(captured, _)| is_filled_in(captured)) {
        false => String::new(),
        true => format!(
            "LEFT JOIN {table} n ON c.__$operation = 3 AND n.__$operation = 4 AND n.__$start_lsn = c.__$start_lsn
                 AND n.__$command_id = c.__$command_id AND n.__$seqval = c.__$seqval"
        ),
    };
    let is_wanted =
        if wants_old_images { "1 = 1".into() } else { format!("c.__$operation <> 3 OR {is_respelled}") };
    format!(
        "SELECT c.__$start_lsn, c.__$command_id, c.__$seqval AS __$logged_seqval, c.__$operation AS __$logged_operation,
                CAST(c.__$command_id AS binary(4)) + SUBSTRING(c.__$seqval, 5, 6) AS __$seqval,
                CASE WHEN c.__$operation > 2 AND ({is_respelled}) THEN c.__$operation - 2 ELSE c.__$operation END
                    AS __$operation,
                c.__$update_mask,
                (SELECT {} FROM cdc.lsn_time_mapping m
                 WHERE m.start_lsn = c.__$start_lsn) AS __$commit_time,
                {}
         FROM {table} c {new_images}
         WHERE c.__$start_lsn BETWEEN {from} AND {to} AND ({is_wanted})",
        calendar.commit_time(),
        columns.iter().map(column).collect::<Vec<_>>().join(", "),
    )
}

/// For any number of instances, in one round trip: the LSN of the first change row after a position, and
/// that of the row after `most_rows`.
pub fn edges(
    server: &mut Server,
    lanes: &[(&Instance, Lsn)],
    most_rows: usize,
) -> Result<Vec<[Option<Lsn>; 2]>> {
    let batch = sql::for_each_lane(lanes, "binary(10)", |instance, after| {
        let later = format!(
            "SELECT __$start_lsn FROM {} WHERE __$start_lsn > {after} ORDER BY __$start_lsn",
            instance.change_table()
        );
        format!(
            "SELECT ({later} OFFSET 0 ROWS FETCH NEXT 1 ROW ONLY), ({later} OFFSET {most_rows} ROWS FETCH NEXT 1 ROW ONLY)"
        )
    });
    Ok(server.query(&batch)?.into_iter().map(|(first, full)| [first, full]).collect())
}

/// Whether the database has been at this LSN, as far as cleanup has left a trace.
pub fn is_in_log(server: &mut Server, lsn: Lsn) -> Result<bool> {
    server.query_one(&format!(
        "SELECT CASE WHEN EXISTS (SELECT 1 FROM cdc.lsn_time_mapping WHERE start_lsn = {lsn})
                       OR EXISTS (SELECT 1 FROM cdc.change_tables WHERE start_lsn = sys.fn_cdc_increment_lsn({lsn}))
                       OR {lsn} < (SELECT TOP (1) start_lsn FROM cdc.lsn_time_mapping ORDER BY start_lsn)
                     THEN 1 ELSE 0 END"
    ))
}

/// When the last transaction up to this LSN committed, or else the first that is kept.
pub fn time_of(server: &mut Server, lsn: Lsn) -> Result<Option<Timestamp>> {
    match first_time(server, &format!("WHERE start_lsn <= {lsn} ORDER BY start_lsn DESC"))? {
        None => first_time(server, "ORDER BY start_lsn"),
        time => Ok(time),
    }
}

/// When the first transaction after this LSN committed. The entries of an idle job do not count.
pub fn first_time_after(server: &mut Server, lsn: Lsn) -> Result<Option<Timestamp>> {
    first_time(server, &format!("WHERE start_lsn > {lsn} AND tran_id <> 0x00 ORDER BY start_lsn"))
}

/// The time of the first entry of `cdc.lsn_time_mapping` under these clauses.
pub(super) fn first_time(server: &mut Server, clauses: &str) -> Result<Option<Timestamp>> {
    let query = format!("SELECT TOP (1) start_lsn, tran_end_time FROM cdc.lsn_time_mapping {clauses}");
    let Some((lsn, local)) = server.query_opt(&query)? else { return Ok(None) };
    Ok(Some(Calendar::read(server)?.of_commit(lsn, local)))
}

#[derive(Clone, Copy, Debug)]
pub enum Relation {
    FirstSince,
    LastUntil,
}

pub fn lsn_at(server: &mut Server, relation: Relation, time: Timestamp) -> Result<Option<Lsn>> {
    let (words, sign, order) = match relation {
        Relation::FirstSince => ("smallest greater than or equal", ">=", "ASC"),
        Relation::LastUntil => ("largest less than or equal", "<=", "DESC"),
    };
    let calendar = Calendar::read(server)?;
    if calendar.is_steady() {
        let local = sql::datetime(time + SignedDuration::from_mins(calendar.clock.offset_minutes));
        return server.query_one(&format!("SELECT sys.fn_cdc_map_time_to_lsn(N'{words}', {local})"));
    }
    server.query_opt(&format!(
        "SELECT TOP (1) m.start_lsn FROM cdc.lsn_time_mapping m WHERE {} {sign} {} ORDER BY m.start_lsn {order}",
        calendar.commit_time(),
        sql::datetime(time),
    ))
}
