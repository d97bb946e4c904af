//! `CHANGETABLE`, and the functions and views of versions.

use std::sync::Arc;

use rowtide_db::Engine;
use rowtide_model::tsql::{SqlType, SqlValue};
use rowtide_tracking::{self as tracking, TrackedTable, sql};

use crate::backend::Native;
use crate::catalog::{self, Column, Entry, Generated, Storage, Table};
use crate::error::{Ends, Error, Result};
use crate::extension::{Host, Relation, RelationBody, Rows};
use crate::syntax::{ObjectKind, ObjectName, same_name};
use crate::system::catalog::server::in_each_database;
use crate::system::declare::computed_columns;
use crate::system::{EachRow, Function, Given, SystemView, row};
use crate::{Session, security};

pub const FUNCTIONS: &[Function] = &[
    Function::plain("change_tracking_current_version", "bigint", |session, _| {
        Ok(current_version(session)?.into())
    }),
    Function {
        name: "change_tracking_min_valid_version",
        parameters: "int",
        returns: "bigint",
        evaluate: min_valid_version,
        each_row: EachRow::Tsql(
            "(SELECT min_valid_version FROM sys.change_tracking_tables WHERE object_id = @0)",
        ),
    },
    Function {
        name: "change_tracking_is_column_in_mask",
        parameters: "int, varbinary(4100)",
        returns: "bit",
        evaluate: is_column_in_mask,
        each_row: EachRow::Native(|engine| sql::column_in_mask(engine, "{0}", "{1}")),
    },
];

pub const VIEWS: &[SystemView] = &[
    SystemView::new(
        "sys.change_tracking_databases",
        "database_id int, is_auto_cleanup_on bit, retention_period int, retention_period_units tinyint,
         retention_period_units_desc nvarchar(60), max_cleanup_version bigint",
        databases,
    ),
    SystemView::new(
        "sys.change_tracking_tables",
        "object_id int, is_track_columns_updated_on bit, min_valid_version bigint, begin_version bigint,
         cleanup_version bigint",
        tables,
    ),
];

/// In a SQLite transaction that has the write lock, the last committed version. Its own changes, which
/// have taken a version for each row, are first given the one that they will commit with.
fn settle_own_changes(session: &mut Session) -> Result<Option<i64>> {
    let is_sqlite = session.engine() == Engine::Sqlite;
    let link = session.link()?;
    if !is_sqlite || link.native != Native::Writing {
        return Ok(None);
    }
    let (hooks, db) = link.hooks();
    hooks.merge_versions(db)
}

fn current_version(session: &mut Session) -> Result<Option<i64>> {
    let version = session.read(|db| Ok(tracking::current_version(db)?))?;
    Ok(settle_own_changes(session)?.or(version))
}

fn may_read(session: &mut Session, entry: &Entry, tracked: &TrackedTable) -> Result<bool> {
    let key: Vec<_> = tracked.key.iter().map(|column| column.name.clone()).collect();
    security::may_read_tracking(session, entry, &key)
}

fn min_valid_version(session: &mut Session, arguments: &[SqlValue]) -> Result<SqlValue> {
    let entries = session.look_up(|db| catalog::list(db, None))?;
    let Some(entry) = entries.iter().find(|entry| Some(entry.id.into()) == arguments[0].int()) else {
        return Ok(SqlValue::Null);
    };
    settle_own_changes(session)?;
    match session.read(|db| Ok(tracking::find(db, &entry.native)?))? {
        Some(tracked) if may_read(session, entry, &tracked)? => {
            session.read(|db| Ok(tracking::min_valid_version(db, &tracked)?.into()))
        }
        _ => Ok(SqlValue::Null),
    }
}

fn is_column_in_mask(_: &mut Session, arguments: &[SqlValue]) -> Result<SqlValue> {
    match arguments[1].bytes() {
        None => Ok(true.into()),
        Some(mask) if mask.len() < 8 || mask.len() % 4 != 0 => {
            Err(Error::new(22101, "The mask is no value of the SYS_CHANGE_COLUMNS column of CHANGETABLE."))
        }
        Some(mask) => {
            Ok(arguments[0].int().is_some_and(|id| tracking::is_column_in_mask(id as i32, mask)).into())
        }
    }
}

fn databases(session: &mut Session, _: &[SqlValue]) -> Result<Rows> {
    let found = in_each_database(session, |db| {
        let Some(settings) = tracking::settings(db)? else { return Ok(None) };
        let cleaned: Option<i64> =
            db.query_one("SELECT max(cleanup_version) FROM rowtide.tracked_tables", &[])?;
        Ok(Some((settings, cleaned)))
    })?;
    let rows = found.into_iter().filter_map(|(id, _, found)| {
        let (settings, cleaned) = found??;
        let (period, unit) = (settings.retention.period, settings.retention.unit as usize);
        Some(row![id, settings.auto_cleanup, period, unit, ["MINUTES", "HOURS", "DAYS"][unit - 1], cleaned])
    });
    Ok(rows.collect())
}

fn tables(session: &mut Session, _: &[SqlValue]) -> Result<Rows> {
    settle_own_changes(session)?;
    let (entries, mut rows) = (session.look_up(|db| catalog::list(db, None))?, Rows::new());
    for status in session.read(|db| Ok(tracking::status(db)?))? {
        let Some(entry) = entries.iter().find(|entry| entry.native == status.table.name) else { continue };
        if may_read(session, entry, &status.table)? {
            let (minimum, begin) = (status.min_valid_version, status.begin_version);
            rows.push(row![entry.id, status.table.tracks_columns, minimum, begin, status.cleanup_version]);
        }
    }
    Ok(rows)
}

/// `CHANGETABLE(CHANGES table, version)` or, with `key`, `CHANGETABLE(VERSION table, (key), (values))`.
/// The relation's parameters are the version, or the key's values in the order of `key`.
pub fn change_table(session: &mut Session, name: &ObjectName, key: Option<&[String]>) -> Result<Relation> {
    let refused = |number, cause: &str| {
        Error::new(number, format!("CHANGETABLE cannot read '{name}': {cause}.")).ends(Ends::Scope)
    };
    let table = session.object(name)?.ok_or_else(|| Error::invalid_object(name))?;
    let table = match table {
        catalog::Object::Table(table) if table.entry.kind == ObjectKind::Table && !table.is_temporary() => {
            table
        }
        _ => return Err(refused(22107, "it is not a user table")),
    };
    let tracked = session.look_up(|db| Ok(tracking::find(db, &table.entry.native)?))?;
    let tracked = tracked.ok_or_else(|| refused(22105, "change tracking is not enabled on it"))?;
    check_reader(session, &table.entry, &tracked, None)?;
    match key {
        Some(listed) => row_version(session, &table, &tracked, listed),
        None => changes(session, &table, tracked),
    }
}

/// PostgreSQL's queries check rights and versions themselves.
fn check_reader(
    session: &mut Session,
    entry: &Entry,
    tracked: &TrackedTable,
    since: Option<i64>,
) -> Result<()> {
    if session.engine() == Engine::Postgres {
        return Ok(());
    }
    if !may_read(session, entry, tracked)? {
        let message = format!(
            "The VIEW CHANGE TRACKING permission, or SELECT on the key, was denied on '{}'.",
            entry.name
        );
        return Err(Error::new(229, message).severity(14).state(5));
    }
    settle_own_changes(session)?;
    session.look_up(|db| Ok(tracking::check(db, tracked, since)?))
}

fn key_columns(table: &Table, tracked: &TrackedTable) -> Vec<Column> {
    let key = tracked.key.iter().filter_map(|column| table.position(&column.name));
    key.map(|position| Column { generated: Generated::Nothing, ..table.columns[position].clone() }).collect()
}

/// The queries name their own columns in lower case.
fn own_columns(list: &str) -> Vec<Column> {
    computed_columns(list)
        .into_iter()
        .map(|column| Column { sql: column.name.to_ascii_lowercase(), ..column })
        .collect()
}

fn changes(session: &mut Session, table: &Table, tracked: TrackedTable) -> Result<Relation> {
    let mut columns = own_columns(
        "SYS_CHANGE_VERSION bigint, SYS_CHANGE_CREATION_VERSION bigint, SYS_CHANGE_OPERATION nchar(1),
         SYS_CHANGE_COLUMNS varbinary(4100), SYS_CHANGE_CONTEXT varbinary(128)",
    );
    columns.extend(key_columns(table, &tracked));
    let sql = format!("({})", session.look_up(|db| Ok(sql::changes(db, &tracked, "{0}")?))?);
    let entry = table.entry.clone();
    let check: Host<Vec<SqlValue>> = Arc::new(move |session, since| {
        check_reader(session, &entry, &tracked, since[0].int()).map(|()| Vec::new())
    });
    let body = RelationBody::Native { sql, prepare: Some((Vec::new(), check)) };
    Ok(Relation { columns, parameters: vec![SqlType::BigInt], body })
}

fn row_version(
    session: &mut Session,
    table: &Table,
    tracked: &TrackedTable,
    listed: &[String],
) -> Result<Relation> {
    let key = key_columns(table, tracked);
    let refused = |number, cause: String| {
        Error::new(number, format!("CHANGETABLE(VERSION) {cause}.")).ends(Ends::Scope)
    };
    let mut parameters = Vec::new();
    for (place, name) in listed.iter().enumerate() {
        let column = key.iter().find(|column| same_name(&column.name, name));
        parameters.push(
            column.ok_or_else(|| refused(22111, format!("lists '{name}', which is no key column")))?.sql_type,
        );
        if listed[..place].iter().any(|earlier| same_name(earlier, name)) {
            return Err(refused(22112, format!("lists '{name}' twice")));
        }
    }
    let engine = session.engine();
    let value = |column: &Column| {
        let place = listed.iter().position(|name| same_name(name, &column.name));
        let hole = format!("{{{}}}", place.ok_or_else(|| refused(22110, "needs every key column".into()))?);
        Ok(match (engine, &column.storage) {
            (Engine::Postgres, Storage::Instant) => format!("{hole}::timestamptz"),
            (Engine::Postgres, Storage::Padded) => format!("{hole}::bpchar"),
            _ => hole,
        })
    };
    let values = key.iter().map(value).collect::<Result<Vec<_>>>()?;
    let sql = format!("({})", session.look_up(|db| Ok(sql::version(db, tracked, &values)?))?);
    let columns = [own_columns("SYS_CHANGE_VERSION bigint, SYS_CHANGE_CONTEXT varbinary(128)"), key].concat();
    Ok(Relation { columns, parameters, body: RelationBody::Native { sql, prepare: None } })
}
