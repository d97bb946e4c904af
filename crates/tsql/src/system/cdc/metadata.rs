//! The metadata tables in the schema `cdc`, and the views of scans.

use jiff::civil::DateTime;
use rowtide_capture::{self as capture, View};
use rowtide_db::Value;
use rowtide_model::Lsn;
use rowtide_model::tsql::{SqlColumn, SqlType, SqlValue};

use super::{Part, all, is_enabled, readable};
use crate::error::Result;
use crate::extension::Rows;
use crate::system::{Cell, Given, SystemView, columns, row};
use crate::{Session, security};

pub const VIEWS: &[SystemView] = &[
    SystemView::new(
        "cdc.change_tables",
        "object_id int, version int, source_object_id int, capture_instance sysname, start_lsn binary(10),
         end_lsn binary(10), supports_net_changes bit, has_drop_pending bit, role_name sysname,
         index_name sysname, filegroup_name sysname, create_date datetime, partition_switch bit",
        change_tables,
    ),
    SystemView::new(
        "cdc.captured_columns",
        "object_id int, column_name sysname, column_id int, column_type sysname, column_ordinal int,
         is_computed bit, masking_function nvarchar(4000)",
        captured_columns,
    ),
    SystemView::new(
        "cdc.index_columns",
        "object_id int, column_name sysname, index_ordinal tinyint, column_id int",
        index_columns,
    ),
    SystemView::new(
        "cdc.ddl_history",
        "source_object_id int, object_id int, required_column_update bit, ddl_command nvarchar(max),
         ddl_lsn binary(10), ddl_time datetime",
        ddl_history,
    ),
    SystemView::new(
        "cdc.gaps",
        "capture_instance sysname, after_lsn binary(10), until_lsn binary(10), cause nvarchar(max), found_at datetime",
        |session, _| stored_rows(session, "gaps"),
    ),
    SystemView::new(
        "sys.dm_cdc_log_scan_sessions",
        "session_id int, start_time datetime, end_time datetime, duration int, scan_phase nvarchar(200),
         error_count int, start_lsn nvarchar(23), current_lsn nvarchar(23), end_lsn nvarchar(23),
         tran_count bigint, last_commit_lsn nvarchar(23), last_commit_time datetime, log_record_count bigint,
         schema_change_count int, command_count bigint, first_begin_cdc_lsn nvarchar(23),
         last_commit_cdc_lsn nvarchar(23), last_commit_cdc_time datetime, latency int, empty_scan_count int,
         failed_sessions_count int, duration_ms bigint, latency_ms bigint",
        scan_sessions,
    ),
    SystemView::new(
        "sys.dm_cdc_errors",
        "session_id int, phase_number int, entry_time datetime, error_number int, error_severity int,
         error_state int, error_message nvarchar(1024), start_lsn nvarchar(23), begin_lsn nvarchar(23),
         sequence_value nvarchar(23)",
        |session, _| statistics(session, "dm_cdc_errors"),
    ),
    SystemView::new(
        "sys.rowtide_readable_instances",
        "capture_instance sysname, start_lsn binary(10)",
        |session, _| {
            Ok(readable(session)?.iter().map(|one| row![one.instance.name, one.instance.start_lsn]).collect())
        },
    ),
];

pub(super) fn stored_view(name: &str) -> View {
    View::ALL.into_iter().find(|view| view.name == name).expect("capture has this view")
}

fn declared_columns(name: &str) -> Vec<SqlColumn> {
    columns(VIEWS.iter().find(|view| view.name.ends_with(name)).expect("it is declared above").columns)
}

/// The rows of capture's view of this name, which has the columns of ours.
fn stored_rows(session: &mut Session, name: &str) -> Result<Rows> {
    let (declared, mut rows) = (declared_columns(name), Vec::new());
    let keep = |row| {
        rows.push(row);
        Ok(())
    };
    session.read(|db| Ok(stored_view(name).read(db, keep)?))?;
    // Times come as text, with more digits than the text of a `datetime` may have.
    let cell = |(value, column): (&Value, &SqlColumn)| match (value, column.sql_type) {
        (Value::Text(utc), SqlType::DateTime) => utc.parse::<DateTime>().ok().into(),
        _ => value.cell(),
    };
    Ok(rows.iter().map(|row| row.iter().zip(&declared).map(cell).collect()).collect())
}

fn statistics(session: &mut Session, name: &str) -> Result<Rows> {
    security::require_state_view(session)?;
    if is_enabled(session)? { stored_rows(session, name) } else { Ok(Rows::new()) }
}

/// An idle job stores its empty scans seldom, but clients tell from them that it has caught up. So while it
/// waits at the log's end, the newest empty scan is one of this moment.
fn scan_sessions(session: &mut Session, _: &[SqlValue]) -> Result<Rows> {
    const VIEW: &str = "dm_cdc_log_scan_sessions";
    security::require_state_view(session)?;
    let at_end = session.look_up(|db| Ok(capture::jobs::confirm_current(db)?))?;
    let mut rows = statistics(session, VIEW)?;
    let (Some(now), Some(last)) = (at_end, rows.last()) else { return Ok(rows) };
    let declared = declared_columns(VIEW);
    let place = |name| declared.iter().position(|column| column.name == name).expect("it is declared above");
    let (id, empty_scans) = (last[place("session_id")].int().unwrap_or(0), place("empty_scan_count"));
    if id == 0 || last[empty_scans].int() == Some(0) {
        let zero = |column: &SqlColumn| {
            matches!(column.sql_type, SqlType::Int | SqlType::BigInt).then_some(0).into()
        };
        let mut empty: Vec<SqlValue> = declared.iter().map(zero).collect();
        (empty[place("session_id")], empty[empty_scans]) = ((id + 1).into(), 1.into());
        empty[place("scan_phase")] = "Done".into();
        rows.push(empty);
    }
    let empty = rows.last_mut().expect("there is an empty scan");
    (empty[place("start_time")], empty[place("end_time")]) = (now.cell(), now.cell());
    Ok(rows)
}

fn change_tables(session: &mut Session, _: &[SqlValue]) -> Result<Rows> {
    let mut rows = Rows::new();
    for captured in all(session)? {
        let instance = &captured.instance;
        rows.push(row![
            Part::ChangeTable.id(instance),
            0,
            captured.source.as_ref().map(|entry| entry.id),
            instance.name,
            instance.start_lsn,
            (),
            instance.supports_net_changes(),
            (),
            instance.role,
            captured.index_name(session)?,
            instance.tablespace,
            instance.created_at,
            true,
        ]);
    }
    Ok(rows)
}

fn captured_columns(session: &mut Session, _: &[SqlValue]) -> Result<Rows> {
    let mut rows = Rows::new();
    for captured in all(session)? {
        let id = Part::ChangeTable.id(&captured.instance);
        for (column, typed) in captured.instance.columns.iter().zip(captured.columns(session)?) {
            let type_name = typed.sql_type.name();
            rows.push(row![
                id,
                column.name,
                column.source_id,
                type_name,
                column.ordinal,
                column.is_generated,
                ()
            ]);
        }
    }
    Ok(rows)
}

fn index_columns(session: &mut Session, _: &[SqlValue]) -> Result<Rows> {
    let mut rows = Rows::new();
    for instance in session.read(|db| Ok(capture::instances(db)?))? {
        let id = Part::ChangeTable.id(&instance);
        rows.extend(
            instance.key().iter().map(|column| row![id, column.name, column.key_ordinal, column.source_id]),
        );
    }
    Ok(rows)
}

/// A statement may hold values, so only an instance's readers see it.
fn ddl_history(session: &mut Session, _: &[SqlValue]) -> Result<Rows> {
    let readable = readable(session)?;
    let events = session.read(|db| Ok(capture::ddl_history(db, Lsn::ZERO, Lsn::MAX)?))?;
    let rows = events.iter().filter_map(|event| {
        let captured = readable.iter().find(|captured| captured.instance.id == event.instance_id)?;
        let (source, id) =
            (captured.source.as_ref().map(|entry| entry.id), Part::ChangeTable.id(&captured.instance));
        Some(row![source, id, event.changes_type, event.command, event.lsn, event.time])
    });
    Ok(rows.collect())
}
