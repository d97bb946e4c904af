//! Enabling and disabling databases and tables.

use std::sync::Arc;

use rowtide_capture::{self as capture, EnableOptions, OWN_COLUMNS, OnTruncate};
use rowtide_db::catalog::POSTGRES_NAME_BYTES;
use rowtide_db::{Connection, Engine, params, quote};

use super::{failure, instances_of, is_enabled, name_list, named, require_control};
use crate::catalog::Table;
use crate::error::{Error, Result};
use crate::extension::ProcedureCall;
use crate::syntax::{ObjectKind, ObjectName, same_name};
use crate::system::catalog::indexes::{self, Index};
use crate::system::{Given, SystemProcedure};
use crate::{Session, security};

pub const PROCEDURES: &[SystemProcedure] = &[
    SystemProcedure { name: "sp_cdc_enable_db", parameters: "", run: enable_db },
    SystemProcedure { name: "sp_cdc_disable_db", parameters: "", run: disable_db },
    SystemProcedure {
        name: "sp_cdc_enable_table",
        parameters: "@source_schema sysname, @source_name sysname, @capture_instance sysname = NULL,
            @supports_net_changes bit = NULL, @role_name sysname, @index_name sysname = NULL,
            @captured_column_list nvarchar(max) = NULL, @filegroup_name sysname = NULL,
            @allow_partition_switch bit = 1",
        run: enable_table,
    },
    SystemProcedure {
        name: "sp_cdc_disable_table",
        parameters: "@source_schema sysname, @source_name sysname, @capture_instance sysname",
        run: disable_table,
    },
];

/// On PostgreSQL, which has no sysadmin, the engine decides.
fn require_sysadmin(session: &mut Session) -> Result<()> {
    if session.engine() == Engine::Postgres || security::is_sysadmin(session)? {
        return Ok(());
    }
    Err(Error::new(
        22902,
        "The caller is not authorized to initiate the requested action. It needs sysadmin.",
    ))
}

fn as_sysadmin(error: Error) -> Error {
    if error.sql.number == 22904 { Error::new(22902, error.sql.message) } else { error }
}

fn enable_db(call: &mut ProcedureCall) -> Result<i32> {
    let (database, session) = (call.session.database.clone(), &mut *call.session);
    require_sysadmin(session)?;
    if session.server.folder().is_some() && database == session.server.home() {
        let message =
            format!("Could not enable Change Data Capture for '{database}', which is a system database.");
        return Err(Error::new(22989, message));
    }
    if is_enabled(session)? {
        let message = format!("Database '{database}' is already enabled for Change Data Capture.");
        return call.notice(22905, message).map(|()| 0);
    }
    let name_taken = |error: rowtide_db::Error| {
        failure(if error.cause().contains("needs the schema name") { 22906 } else { 22830 })(error)
    };
    session.alone("sp_cdc_enable_db", |db| capture::install(db).map_err(name_taken)).map_err(as_sysadmin)?;
    session.catalog_changed();
    session.server.start_jobs(&database);
    Ok(0)
}

fn disable_db(call: &mut ProcedureCall) -> Result<i32> {
    let session = &mut *call.session;
    require_sysadmin(session)?;
    require_control(session).map_err(as_sysadmin)?;
    without_jobs(session, "sp_cdc_disable_db", |db| capture::uninstall(db).map_err(failure(22831)))
}

/// Removes what the jobs may be working with, so they rest meanwhile.
fn without_jobs(
    session: &mut Session,
    procedure: &str,
    remove: impl FnOnce(&mut Connection) -> Result<()>,
) -> Result<i32> {
    let (server, database) = (session.server.clone(), session.database.clone());
    let removed = session.alone(procedure, |db| {
        server.stop_jobs(&database);
        remove(db)
    });
    session.catalog_changed();
    server.start_jobs(&database);
    removed.map(|()| 0)
}

fn required<'a>(parameter: &str, name: Option<&'a str>) -> Result<&'a str> {
    let missing = || Error::new(22963, format!("Parameter '{parameter}' cannot be null or empty."));
    name.filter(|name| !name.is_empty()).ok_or_else(missing)
}

fn source(session: &mut Session, schema: Option<&str>, name: Option<&str>) -> Result<Arc<Table>> {
    let (schema, name) = (required("@source_schema", schema)?, required("@source_name", name)?);
    if same_name(schema, "cdc") {
        return Err(Error::new(22974, "Tables in the cdc schema cannot be enabled for Change Data Capture."));
    }
    session.forget_catalog();
    let name = ObjectName { schema: Some(schema.into()), name: name.into(), ..ObjectName::default() };
    let table =
        session.table(&name)?.filter(|table| table.entry.kind == ObjectKind::Table && !table.is_temporary());
    table.ok_or_else(|| {
        Error::new(22931, format!("Source table '{name}' does not exist in the current database."))
    })
}

fn enable_table(call: &mut ProcedureCall) -> Result<i32> {
    let [schema, name, instance, net_changes, role, index, columns, filegroup, switch] = call.given();
    let session = &mut *call.session;
    require_control(session)?;
    let table = source(session, schema.name(), name.name())?;
    let (key, columns) = (key(&table, index.name())?, captured_columns(&table, columns.text())?);
    check_key(&table, key.as_ref(), columns.as_deref(), net_changes.flag())?;
    let options = EnableOptions {
        instance: Some(instance_name(session, &table, instance.name())?),
        columns,
        fixes_columns: true,
        index: key.filter(|key| !key.is_primary).and_then(|key| key.native),
        net_changes: net_changes.flag(),
        role: role.name().map(|role| gating_role(session, role)).transpose()?,
        caller_enforces_role: true,
        // A new log has no readers, and the earliest time should map to an LSN that the instance has.
        starts_above_maximum: session.look_up(|db| Ok(capture::is_logging(db)?))?,
        tablespace: tablespace(session, filegroup.name())?,
        on_truncate: Some(OnTruncate::Refuse),
        ..EnableOptions::default()
    };
    let notices = enable(session, &table, &options)?;
    notices.into_iter().try_for_each(|notice| call.notice(0, notice))?;
    if switch.flag() == Some(false) {
        call.notice(22857, "@allow_partition_switch is ignored, since rowtide has no ALTER TABLE SWITCH.")?;
    }
    Ok(0)
}

/// Returns what the user should know.
fn enable(session: &mut Session, table: &Table, options: &EnableOptions) -> Result<Vec<String>> {
    let native = format!("{}.{}", quote(&table.entry.native.schema), quote(&table.entry.native.table));
    let enabled = session.stoppable("sp_cdc_enable_table", |db, stop| {
        let enabled = match db.engine() {
            Engine::Postgres => capture::enable(db, &[native], options).map_err(failure(22832))?,
            Engine::Sqlite => db
                .transaction(|db| {
                    options.role.iter().try_for_each(|role| security::create_gating_role(db, role))?;
                    capture::enable(db, &[native], options)
                })
                .map_err(failure(22832))?,
        };
        // Debezium needs the maximum LSN to have reached the new instance.
        if let Err(error) = capture::jobs::catch_up(db, stop) {
            return Ok(vec![format!("The table is enabled, but capture is behind: {error}")]);
        }
        // T-SQL has no incremental blob writes to be warned of.
        Ok(db.engine().pick(enabled.notices, Vec::new()))
    });
    session.catalog_changed();
    session.server.start_jobs(&session.database);
    enabled
}

fn instance_name(session: &mut Session, table: &Table, given: Option<&str>) -> Result<String> {
    let name = given.map_or_else(|| format!("{}_{}", table.entry.schema, table.entry.name), Into::into);
    let longest = capture::longest_name(session.engine());
    if name.len() > longest {
        let message = format!("The capture instance name '{name}' is longer than {longest} bytes.");
        return Err(Error::new(22927, message + " Give a shorter @capture_instance."));
    }
    if name.trim().is_empty() || name.contains(char::is_control) || same_name(&name, "all") {
        return Err(Error::new(22932, format!("The capture instance name '{name}' is invalid.")));
    }
    if named(session, &name)?.is_some() {
        let message = format!("The capture instance name '{name}' already exists in the current database.");
        return Err(Error::new(22926, message + " Give another @capture_instance."));
    }
    Ok(name)
}

/// The role's exact name, if it exists.
fn gating_role(session: &mut Session, name: &str) -> Result<String> {
    if name.is_empty() {
        return Err(Error::new(
            22907,
            "Parameter @role_name cannot be empty. Give a name, or NULL for no role.",
        ));
    }
    let is_too_long = session.engine() == Engine::Postgres && name.len() > POSTGRES_NAME_BYTES;
    match security::find_principal(session, name)? {
        Some((exact, true)) if exact != "public" => Ok(exact),
        None if !is_too_long && !name.contains('\\') => Ok(name.into()),
        _ => Err(Error::new(22938, format!("The role name '{name}' is invalid."))),
    }
}

fn key(table: &Table, name: Option<&str>) -> Result<Option<Index>> {
    let mut unique = indexes::unique(table).into_iter();
    let Some(name) = name else { return Ok(unique.find(|index| index.is_primary)) };
    let refused = |number, cause: &str| {
        Error::new(number, format!("The index '{name}' of table '{}' {cause}.", table.entry.name))
    };
    let Some(index) = unique.find(|index| same_name(&index.name, name)) else {
        let mut declared = table.definition.iter().flat_map(|definition| &definition.indexes);
        return Err(match declared.any(|index| same_name(&index.name, name)) {
            true => refused(22929, "is not unique"),
            false => refused(22928, "does not exist, or is not unique"),
        });
    };
    if index.is_filtered {
        return Err(refused(22929, "is not unique across all rows"));
    }
    if !index.is_primary && index.key.iter().any(|part| table.columns[part.position].is_nullable) {
        return Err(refused(22838, "has a column that allows NULL"));
    }
    Ok(Some(index))
}

/// The exact names of the listed columns.
fn captured_columns(table: &Table, list: Option<&str>) -> Result<Option<Vec<String>>> {
    let exact = |name: String| match table.position(&name) {
        Some(position) => Ok(table.columns[position].name.clone()),
        None => {
            Err(Error::new(22942, format!("'{name}' in the captured column list is no column of the table.")))
        }
    };
    let listed = list.map(|list| {
        let malformed = || Error::new(22965, "The captured column list has an open quote or an empty name.");
        name_list(list).ok_or_else(malformed)?.into_iter().map(exact).collect::<Result<Vec<_>>>()
    });
    let (listed, all) =
        (listed.transpose()?, table.columns.iter().map(|column| column.name.clone()).collect());
    let is_reserved = |name: &&String| OWN_COLUMNS.iter().any(|own| same_name(own, name));
    match listed.as_ref().unwrap_or(&all).iter().find(is_reserved) {
        Some(name) => {
            Err(Error::new(22975, format!("The column '{name}' has a name that change tables use.")))
        }
        None => Ok(listed),
    }
}

fn check_key(table: &Table, key: Option<&Index>, listed: Option<&[String]>, net: Option<bool>) -> Result<()> {
    let is_captured =
        |position: usize| listed.is_none_or(|names| names.contains(&table.columns[position].name));
    match (key, net) {
        (None, Some(true)) => {
            Err(Error::new(22939, "Net changes need a primary key, or a unique @index_name."))
        }
        (Some(key), None | Some(true)) if !key.key.iter().all(|part| is_captured(part.position)) => {
            Err(Error::new(22943, "The columns that identify a row for net changes must be captured."))
        }
        _ => Ok(()),
    }
}

/// A filegroup is a PostgreSQL tablespace. `PRIMARY` is the database's own.
fn tablespace(session: &mut Session, filegroup: Option<&str>) -> Result<Option<String>> {
    let Some(name) = filegroup.filter(|name| !same_name(name, "primary")) else { return Ok(None) };
    let find = "SELECT spcname FROM pg_tablespace WHERE lower(spcname) = lower($1) ORDER BY spcname <> $1";
    let found = match session.engine() {
        Engine::Postgres => session.look_up(|db| Ok(db.query_opt(find, params![name])?))?,
        Engine::Sqlite => None,
    };
    found.map(Some).ok_or_else(|| Error::new(22973, format!("The filegroup '{name}' does not exist.")))
}

fn disable_table(call: &mut ProcedureCall) -> Result<i32> {
    let [schema, name, instance] = call.given();
    let session = &mut *call.session;
    require_control(session)?;
    let table = source(session, schema.name(), name.name())?;
    let wanted = required("@capture_instance", instance.name())?;
    let mut instances = session.look_up(|db| instances_of(db, &table.entry))?;
    let name = ObjectName::of(&table.entry);
    if instances.is_empty() {
        return Err(Error::new(22985, format!("Change Data Capture is not enabled for the table '{name}'.")));
    }
    instances.retain(|instance| same_name(wanted, "all") || instance.name.eq_ignore_ascii_case(wanted));
    if instances.is_empty() {
        return Err(Error::new(22960, format!("The table '{name}' has no capture instance '{wanted}'.")));
    }
    let disable = |db: &mut _| capture::disable_instances(db, &instances).map_err(failure(22833));
    without_jobs(session, "sp_cdc_disable_table", disable)
}
