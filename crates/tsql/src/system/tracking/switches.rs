//! Turning tracking on and off, and cleaning up.

use rowtide_db::Connection;
use rowtide_tracking::{self as tracking, Retention, Settings};

use crate::error::{Error, Result};
use crate::extension::{ProcedureCall, Right};
use crate::syntax::{AlterDatabase, DatabaseOption, ObjectKind, ObjectName, RetentionUnit};
use crate::system::SystemProcedure;
use crate::{Session, security};

/// One pass cleans every table, each by the retention.
pub const PROCEDURES: &[SystemProcedure] = &[
    SystemProcedure {
        name: "sp_flush_CT_internal_table_on_demand",
        parameters: "@TableToClean sysname",
        run: clean_up,
    },
    SystemProcedure {
        name: "sp_flush_commit_table_on_demand",
        parameters: "@numrows bigint = NULL",
        run: clean_up,
    },
];

fn clean_up(call: &mut ProcedureCall) -> Result<i32> {
    security::require_owner(call.session)?;
    call.session.stoppable("the cleanup of tracked changes", |db, stop| Ok(tracking::cleanup(db, stop)?))?;
    Ok(0)
}

pub fn alter_database(session: &mut Session, statement: &AlterDatabase) -> Result<()> {
    if session.transaction.count > 0 {
        return Err(Error::new(
            226,
            "ALTER DATABASE statement not allowed within multi-statement transaction.",
        ));
    }
    let name = statement.name.clone().unwrap_or_else(|| session.database.to_string());
    let refused = || {
        let message =
            format!("The database '{name}' does not exist, or you do not have permission to alter it.");
        Error::new(5011, message).severity(14)
    };
    let database = session.find_database(&name)?.ok_or_else(refused)?;
    session.within(&database, |session| {
        if session.server.folder().is_some() && !security::is_owner(session)? {
            return Err(refused());
        }
        statement.options.iter().try_for_each(|option| set_option(session, option))
    })
}

fn set_option(session: &mut Session, option: &DatabaseOption) -> Result<()> {
    let DatabaseOption::ChangeTracking { enable, retention, auto_cleanup } = *option else {
        return match option {
            DatabaseOption::AllowSnapshotIsolation(true) | DatabaseOption::ReadCommittedSnapshot(true) => {
                Ok(())
            }
            _ => Err(Error::unsupported("turning snapshots off: both engines always read from one")),
        };
    };
    let database = session.database.clone();
    if session.server.folder().is_some() && database == session.server.home() {
        return Err(Error::new(
            5090,
            format!("'{database}' is a system database, which cannot track changes."),
        ));
    }
    let retention = retention.map(checked_retention).transpose()?;
    session.alone("ALTER DATABASE", |db| {
        let settings = match (tracking::settings(db)?, enable) {
            (Some(_), Some(true)) => {
                return Err(Error::new(
                    5088,
                    format!("Change tracking is already enabled for database '{database}'."),
                ));
            }
            (None, None | Some(false)) => {
                return Err(Error::new(
                    5089,
                    format!("Change tracking is disabled for database '{database}'."),
                ));
            }
            (Some(_), Some(false)) => return turn_off(db),
            (present, _) => present.unwrap_or_default(),
        };
        let (retention, auto_cleanup) =
            (retention.unwrap_or(settings.retention), auto_cleanup.unwrap_or(settings.auto_cleanup));
        Ok(tracking::turn_on(db, &Settings { retention, auto_cleanup, ..settings })?)
    })?;
    session.catalog_changed();
    session.server.start_jobs(&database);
    Ok(())
}

fn turn_off(db: &mut Connection) -> Result<()> {
    match tracking::tables(db)?.first() {
        Some(table) => {
            let message = format!("Change tracking is still enabled on the table '{}'.", table.name.table);
            Err(Error::new(22115, message + " Disable it on every table first."))
        }
        None => Ok(tracking::turn_off(db)?),
    }
}

fn checked_retention((period, unit): (i64, RetentionUnit)) -> Result<Retention> {
    let unit = match unit {
        RetentionUnit::Minutes => tracking::RetentionUnit::Minutes,
        RetentionUnit::Hours => tracking::RetentionUnit::Hours,
        RetentionUnit::Days => tracking::RetentionUnit::Days,
    };
    let retention = period.try_into().ok().map(|period| Retention { period, unit });
    let message = format!("CHANGE_RETENTION must be from 1 to {} minutes.", i32::MAX);
    retention
        .filter(|retention| (1..=i32::MAX.into()).contains(&retention.minutes()))
        .ok_or(Error::new(5092, message))
}

pub fn track_table(
    session: &mut Session,
    name: &ObjectName,
    enable: bool,
    track_columns: bool,
) -> Result<()> {
    session.forget_catalog();
    let table =
        session.table(name)?.filter(|table| table.entry.kind == ObjectKind::Table && !table.is_temporary());
    let table = table.ok_or_else(|| Error::cannot_find(4902, name))?;
    session.within(&table.database, |session| {
        session.require(Right::Alter, &ObjectName::of(&table.entry))?;
        let database = session.database.clone();
        session.catalog_changed();
        session.write(|db| match (tracking::find(db, &table.entry.native)?, enable) {
            (Some(tracked), false) => Ok(tracking::untrack(db, &tracked)?),
            (Some(_), true) => {
                Err(Error::new(4996, format!("Change tracking is already enabled for table '{name}'.")))
            }
            (None, false) => {
                Err(Error::new(4998, format!("Change tracking is not enabled on table '{name}'.")))
            }
            (None, true) if tracking::settings(db)?.is_none() => {
                let message = format!(
                    "Change tracking must be enabled on database '{database}' before table '{name}'."
                );
                Err(Error::new(1718, message))
            }
            (None, true) => {
                let source = rowtide_db::catalog::describe(db, &table.entry.native)?;
                let keyless =
                    || Error::new(4997, format!("Change tracking needs a primary key on table '{name}'."));
                let source = source.filter(|source| source.primary_key().is_some()).ok_or_else(keyless)?;
                Ok(tracking::track(db, &source, Some(track_columns)).map(drop)?)
            }
        })
    })
}
