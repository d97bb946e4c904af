//! Change Tracking.

mod configure;

use rowtide_db::{Error, ErrorKind, Result, Value, quote, record};
use rowtide_model::TableName;
use serde::Serialize;

pub use self::configure::{TrackOptions, Tracking, track, untrack};
use crate::catalog::{self, Table};
use crate::{Column, Server, sql};

/// What to tell a user whose database does not allow snapshots.
pub const ALLOW_SNAPSHOTS: &str = "ALTER DATABASE CURRENT SET ALLOW_SNAPSHOT_ISOLATION ON";

record! {
    #[derive(Clone, Debug, Serialize)]
    pub struct Settings {
        pub retention_minutes: i64,
        pub auto_cleanup: bool,
    }
}

#[derive(Clone, Debug)]
pub struct Tracked {
    pub table: Table,
    pub tracks_columns: bool,
    /// It moves to the current version when the table is truncated or tracked anew. The minimum may not
    /// show that to a reader who was up to date.
    pub begin_version: i64,
    /// `None` is no version 0: the login may not read the changes.
    pub min_valid_version: Option<i64>,
}

impl Tracked {
    /// Why the login gets no version of it.
    pub fn denial(&self) -> String {
        let name = &self.table.name;
        format!(
            "SQL Server gives no minimum version of {name}; fix: GRANT SELECT, VIEW CHANGE TRACKING on it"
        )
    }

    /// Fails unless the changes after `since` are all there now. SQL Server would give some and no error.
    pub fn require_kept(&self, server: &mut Server, since: i64) -> Result<()> {
        let (name, id) = (&self.table.name, self.table.id);
        let bounds: (Option<i64>, Option<i64>) = server.query_one(&format!(
            "SELECT CHANGE_TRACKING_MIN_VALID_VERSION({id}), CHANGE_TRACKING_CURRENT_VERSION()"
        ))?;
        let (Some(min), Some(current)) = bounds else {
            return Err(Error::new(ErrorKind::Denied, self.denial()));
        };
        if (min..=current).contains(&since) {
            return Ok(());
        }
        let cause = format!("{name} has the versions from {min} to {current}, and {since} is none of them");
        Err(Error::new(ErrorKind::OutOfRange, cause)
            .fix("reinitialize: take the current version, then read the table"))
    }

    /// Whether the table had rows at its `begin_version`, as far as those or their deletes are there. So
    /// only a truncation changes the answer, until cleanup passes that version.
    pub fn began_with_rows(&self, server: &mut Server) -> Result<bool> {
        let (table, begin) = (sql::table(&self.table.name), self.begin_version);
        let key: Vec<_> =
            self.table.primary_key().iter().filter_map(|name| self.table.column(name)).collect();
        let changes = format!("SELECT 1 FROM CHANGETABLE(CHANGES {table}, {begin}) AS c WHERE");
        let is_inserted = |value: &dyn Fn(usize) -> String| {
            let same =
                |(place, column): (usize, &&Column)| format!("c.{} = {}", quote(&column.name), value(place));
            let same_key: Vec<_> = key.iter().enumerate().map(same).collect();
            format!("EXISTS ({changes} c.SYS_CHANGE_OPERATION = N'I' AND {})", same_key.join(" AND "))
        };
        let own = |place: usize| format!("t.{}", quote(&key[place].name));
        let values: Vec<_> = (0..key.len()).map(|place| key[place].select(&own(place))).collect();
        let old_row: Option<Vec<Value>> = server.query_opt(&format!(
            "SELECT TOP (1) {} FROM {table} AS t WHERE NOT {}",
            values.join(", "),
            is_inserted(&own)
        ))?;
        // With no snapshot, that scan may have met a row whose insert it had not listed.
        let is_new =
            old_row.map_or("1 = 1".into(), |row| is_inserted(&|place| key[place].literal(&row[place])));
        let is_deleted =
            format!("c.SYS_CHANGE_OPERATION = N'D' AND ISNULL(c.SYS_CHANGE_CREATION_VERSION, 0) <= {begin}");
        server.query_one(&format!("SELECT IIF(NOT ({is_new}) OR EXISTS ({changes} {is_deleted}), 1, 0)"))
    }

    /// The `FROM` clause of the keys `c` that changed after a version, each with its row `t` if it has one.
    pub fn changes(&self, since: i64) -> String {
        let same_key = self.table.primary_key().iter().map(|name| format!("t.{0} = c.{0}", quote(name)));
        let (table, same_key) = (sql::table(&self.table.name), same_key.collect::<Vec<_>>().join(" AND "));
        format!("FROM CHANGETABLE(CHANGES {table}, {since}) AS c LEFT OUTER JOIN {table} AS t ON {same_key}")
    }

    /// A query for the five columns of `CHANGETABLE`, and then these.
    pub fn rows_query(&self, since: i64, columns: &[&Column]) -> String {
        let values: Vec<_> = columns.iter().map(|column| column.select(&self.value(column))).collect();
        format!(
            "SELECT c.SYS_CHANGE_VERSION, c.SYS_CHANGE_CREATION_VERSION,
                    CASE WHEN {} THEN N'D' WHEN c.SYS_CHANGE_OPERATION = N'I' THEN N'I' ELSE N'U' END,
                    c.SYS_CHANGE_COLUMNS, c.SYS_CHANGE_CONTEXT, {} {} ORDER BY c.SYS_CHANGE_VERSION",
            self.is_deleted(),
            values.join(", "),
            self.changes(since),
        )
    }

    /// The condition, on [`Tracked::changes`], that the row is gone. With no snapshot it may have gone
    /// since its key was listed.
    pub fn is_deleted(&self) -> String {
        format!("t.{} IS NULL", quote(&self.table.primary_key()[0]))
    }

    /// A column of [`Tracked::changes`]. A key is spelled as its row has it, if there is one.
    pub fn value(&self, column: &Column) -> String {
        match quote(&column.name) {
            name if self.table.primary_key().contains(&column.name) => format!("ISNULL(t.{name}, c.{name})"),
            name => format!("t.{name}"),
        }
    }
}

/// `None` unless the database tracks changes.
pub fn settings(server: &mut Server) -> Result<Option<Settings>> {
    server.query_opt(
        "SELECT CAST(retention_period AS bigint) * CASE retention_period_units WHEN 1 THEN 1 WHEN 2 THEN 60 ELSE 1440 END,
                is_auto_cleanup_on
         FROM sys.change_tracking_databases WHERE database_id = DB_ID()",
    )
}

pub fn current_version(server: &mut Server) -> Result<i64> {
    let off = || Error::invalid("no table of this database is tracked").fix("run `rowtide track TABLE`");
    server.query_one::<Option<i64>>("SELECT CHANGE_TRACKING_CURRENT_VERSION()")?.ok_or_else(off)
}

/// Differs whenever [`tables`] may, and once the version has passed a table's `begin_version`. Until then
/// a truncation moves no version, so it also differs when one of the `watched` tables gets empty.
pub fn stamp(server: &mut Server, watched: &[TableName]) -> Result<Vec<Vec<Value>>> {
    let has_rows = |name: &TableName| {
        let table = sql::table(name);
        format!("; IF OBJECT_ID({}) IS NOT NULL SELECT TOP (1) 1 FROM {table}", sql::text(&table))
    };
    server.query(&format!(
        "SELECT k.object_id, k.begin_version, CHANGE_TRACKING_MIN_VALID_VERSION(k.object_id),
                IIF(k.begin_version = CHANGE_TRACKING_CURRENT_VERSION(), 1, 0),
                t.schema_id, t.name, t.modify_date, (SELECT COUNT(*) FROM sys.columns c WHERE c.object_id = k.object_id)
         FROM sys.change_tracking_tables k JOIN sys.tables t ON t.object_id = k.object_id ORDER BY k.object_id{}",
        watched.iter().map(has_rows).collect::<String>()
    ))
}

/// Those of the wanted tables that are tracked, in name order.
pub fn tables(server: &mut Server, wanted: &dyn Fn(&TableName) -> bool) -> Result<Vec<Tracked>> {
    let rows: Vec<(i32, bool, Option<i64>, Option<i64>)> = server.query(
        "SELECT object_id, is_track_columns_updated_on, begin_version, CHANGE_TRACKING_MIN_VALID_VERSION(object_id)
         FROM sys.change_tracking_tables",
    )?;
    let rows: std::collections::HashMap<_, _> = rows.into_iter().map(|row| (row.0, row)).collect();
    let mut listed = catalog::list(server)?;
    listed.retain(|(name, id)| rows.contains_key(id) && wanted(name));
    let tracked = |table: Table| {
        let (_, tracks_columns, begin_version, min_valid_version) = rows[&table.id];
        Tracked { table, tracks_columns, begin_version: begin_version.unwrap_or(0), min_valid_version }
    };
    Ok(catalog::describe_all(server, &listed)?.into_iter().map(tracked).collect())
}

/// Which of any number of tables have changed after their versions, in one round trip.
pub fn have_changed(server: &mut Server, lanes: &[(&TableName, i64)]) -> Result<Vec<bool>> {
    server.query(&sql::for_each_lane(lanes, "bigint", |name, since| {
        let changes = format!("SELECT 1 FROM CHANGETABLE(CHANGES {}, {since}) AS c", sql::table(name));
        format!("SELECT CASE WHEN EXISTS ({changes}) THEN 1 ELSE 0 END")
    }))
}
