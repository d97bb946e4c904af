//! What the server says of itself, its databases and the session.

use rowtide_capture as capture;
use rowtide_db::Connection;
use rowtide_model::tsql::{SERVER_VERSION, SqlValue};

use super::tables::unknown_date;
use super::unknown_property;
use crate::Session;
use crate::error::Result;
use crate::extension::Rows;
use crate::syntax::same_name;
use crate::system::{EachRow, Function, Given, SystemView, row};
use crate::types::Collation;

pub const SERVER_NAME: &str = "rowtide";

/// A name, a type and a value.
type Property = (&'static str, &'static str, fn() -> SqlValue);

pub(super) const SERVER_PROPERTIES: &[Property] = &[
    ("ServerName", "sysname", || SERVER_NAME.into()),
    ("MachineName", "sysname", || SERVER_NAME.into()),
    ("ComputerNamePhysicalNetBIOS", "sysname", || SERVER_NAME.into()),
    ("InstanceName", "sysname", || SqlValue::Null),
    ("Edition", "sysname", || "Developer Edition (rowtide)".into()),
    ("EngineEdition", "int", || 3.into()),
    ("ProductVersion", "sysname", || product_version().into()),
    ("ProductMajorVersion", "sysname", || SERVER_VERSION[0].to_string().into()),
    ("ProductMinorVersion", "sysname", || SERVER_VERSION[1].to_string().into()),
    ("ProductLevel", "sysname", || "RTM".into()),
    ("ProductUpdateLevel", "sysname", || SqlValue::Null),
    ("Collation", "sysname", || Collation::Blind.name().into()),
    ("IsClustered", "int", || 0.into()),
    ("IsHadrEnabled", "int", || 0.into()),
    ("IsIntegratedSecurityOnly", "int", || 0.into()),
    ("IsFullTextInstalled", "int", || 0.into()),
    ("IsSingleUser", "int", || 0.into()),
];

pub(super) const DATABASE_PROPERTIES: &[Property] = &[
    ("Collation", "sysname", || Collation::Blind.name().into()),
    ("Status", "sysname", || "ONLINE".into()),
    ("Recovery", "sysname", || "FULL".into()),
    ("UserAccess", "sysname", || "MULTI_USER".into()),
    ("Updateability", "sysname", || "READ_WRITE".into()),
];

pub const FUNCTIONS: &[Function] = &[
    Function::plain("@@version", "nvarchar(300)", version),
    Function::plain("@@servername", "sysname", |_, _| Ok(SERVER_NAME.into())),
    Function::plain("@@servicename", "sysname", |_, _| Ok("MSSQLSERVER".into())),
    Function::plain("@@microsoftversion", "int", |_, _| Ok(i32::from_be_bytes(SERVER_VERSION).into())),
    Function::plain("app_name", "sysname", |session, _| Ok(session.login.application.as_str().into())),
    Function::plain("host_name", "sysname", |session, _| Ok(session.login.host.as_str().into())),
    Function {
        name: "serverproperty",
        parameters: "sysname",
        returns: "sysname",
        evaluate: |_, arguments| property(SERVER_PROPERTIES, &arguments[0]),
        each_row: EachRow::Refused,
    },
    Function {
        name: "databasepropertyex",
        parameters: "sysname, sysname",
        returns: "sysname",
        evaluate: database_property,
        each_row: EachRow::Tsql("CASE WHEN DB_ID(@0) IS NOT NULL THEN DATABASEPROPERTYEX(DB_NAME(), @1) END"),
    },
];

pub const VIEWS: &[SystemView] = &[
    SystemView::new(
        "sys.databases",
        "name sysname, database_id int, source_database_id int, create_date datetime, compatibility_level tinyint,
         collation_name sysname, user_access tinyint, user_access_desc nvarchar(60), is_read_only bit, state tinyint,
         state_desc nvarchar(60), snapshot_isolation_state tinyint, snapshot_isolation_state_desc nvarchar(60),
         is_read_committed_snapshot_on bit, recovery_model tinyint, recovery_model_desc nvarchar(60),
         is_published bit, is_cdc_enabled bit",
        databases,
    ),
    SystemView::new("sys.dm_server_services", "servicename nvarchar(256), status int, status_desc nvarchar(256)", services),
    SystemView::new(
        "sys.dm_exec_connections",
        "session_id int, net_transport nvarchar(40), protocol_type nvarchar(40), encrypt_option nvarchar(40),
         auth_scheme nvarchar(40)",
        |session, _| {
            let encrypts = if session.login.encrypted { "TRUE" } else { "FALSE" };
            Ok(vec![row![i32::from(session.id), "TCP", "TSQL", encrypts, "SQL"]])
        },
    ),
    // There are no availability groups.
    SystemView::new(
        "sys.dm_hadr_database_replica_states",
        "database_id int, is_local bit, is_primary_replica bit",
        |_, _| Ok(Rows::new()),
    ),
    SystemView::new(
        "sys.database_recovery_status",
        "database_id int, database_guid uniqueidentifier, recovery_fork_guid uniqueidentifier",
        recovery_status,
    ),
    // There is no CREATE SECURITY POLICY.
    SystemView::new("sys.security_predicates", "object_id int, target_object_id int, predicate_type int", |_, _| {
        Ok(Rows::new())
    }),
    SystemView::new("sys.fn_helpcollations", "name sysname, description nvarchar(1000)", |_, _| {
        Ok(vec![
            row![Collation::Blind.name(), "Latin1-General-100, case-insensitive, accent-sensitive, supplementary characters"],
            row![Collation::Exact.name(), "Latin1-General-100, binary code point comparison sort"],
        ])
    }),
];

fn product_version() -> String {
    let [major, minor, build @ ..] = SERVER_VERSION;
    format!("{major}.{minor}.{}.0", u16::from_be_bytes(build))
}

/// Clients look for the year and the number of the version whose behaviour they can expect.
/// SQLAlchemy finds the version only in a text that starts as SQL Server's does.
fn version(session: &mut Session, _: &[SqlValue]) -> Result<SqlValue> {
    let (own, engine) = (env!("CARGO_PKG_VERSION"), session.engine().pick("PostgreSQL", "SQLite"));
    Ok(format!("Microsoft SQL Server 2022 interface of rowtide {own} on {engine} - {}", product_version())
        .into())
}

fn property(known: &[Property], asked: &SqlValue) -> Result<SqlValue> {
    let Some(asked) = asked.name() else { return Ok(SqlValue::Null) };
    known
        .iter()
        .find(|(name, ..)| same_name(name, asked))
        .map(|(.., value)| value())
        .ok_or_else(|| unknown_property(asked))
}

fn is_read_only(db: &mut Connection) -> rowtide_db::Result<bool> {
    match db.engine() {
        rowtide_db::Engine::Postgres => db.query_one("SELECT pg_is_in_recovery()", &[]),
        rowtide_db::Engine::Sqlite => rowtide_db::state::may_administer(db).map(|may_write| !may_write),
    }
}

fn database_property(session: &mut Session, arguments: &[SqlValue]) -> Result<SqlValue> {
    let value = property(DATABASE_PROPERTIES, &arguments[1])?;
    if session.find_database(arguments[0].name().unwrap_or_default())?.is_none() {
        return Ok(SqlValue::Null);
    }
    let is_read_only = value.text() == Some("READ_WRITE") && session.look_up(|db| Ok(is_read_only(db)?))?;
    Ok(if is_read_only { "READ_ONLY".into() } else { value })
}

/// Each database's id and name, and what `ask` finds there, unless the caller cannot look. The session
/// keeps no connection to the others, which would stand in the way of dropping them.
pub fn in_each_database<T>(
    session: &mut Session,
    ask: impl Fn(&mut Connection) -> rowtide_db::Result<T>,
) -> Result<Vec<(i32, String, Option<T>)>> {
    let mut answers = Vec::new();
    for (id, name) in session.databases()? {
        session.canceller.check()?;
        let answer = match *name == *session.database {
            true => Some(session.look_up(|db| Ok(ask(db)?))?),
            false => {
                let location = session.server.locate(&name, (!session.is_trusted).then_some(&session.login));
                location.connect().and_then(|mut db| ask(&mut db)).ok()
            }
        };
        answers.push((id, name, answer));
    }
    Ok(answers)
}

fn databases(session: &mut Session, _: &[SqlValue]) -> Result<Rows> {
    let found = in_each_database(session, |db| Ok((is_read_only(db)?, capture::is_installed(db)?)))?;
    let row = |(id, name, found): (i32, String, Option<(bool, bool)>)| {
        let (is_read_only, is_captured) = found.unzip();
        let parts = [
            row![name, id, (), unknown_date(), 160, Collation::Blind.name(), 0, "MULTI_USER", is_read_only],
            row![0, "ONLINE", 1, "ON", true, 1, "FULL", false, is_captured],
        ];
        parts.concat()
    };
    Ok(found.into_iter().map(row).collect())
}

/// Both GUIDs are the id by which targets know the database. It has one once anything is captured or tracked.
fn recovery_status(session: &mut Session, _: &[SqlValue]) -> Result<Rows> {
    let found = in_each_database(session, |db| match rowtide_db::state::installed_parts(db)?.is_empty() {
        true => Ok(None),
        false => rowtide_db::state::binding::database_id(db).map(Some),
    })?;
    let row = |(id, _, found): (i32, String, Option<Option<String>>)| {
        let bytes =
            found.flatten().and_then(|text| u128::from_str_radix(&text, 16).ok()).map(u128::to_be_bytes);
        let guid = SqlValue::from(bytes.map(rowtide_model::tsql::Guid));
        vec![id.into(), guid.clone(), guid]
    };
    Ok(found.into_iter().map(row).collect())
}

/// The Agent stands for this process's jobs.
fn services(session: &mut Session, _: &[SqlValue]) -> Result<Rows> {
    let (status, description) = if session.server.runs_jobs() { (4, "Running") } else { (1, "Stopped") };
    Ok(vec![
        row!["SQL Server (MSSQLSERVER)", 4, "Running"],
        row!["SQL Server Agent (MSSQLSERVER)", status, description],
    ])
}
