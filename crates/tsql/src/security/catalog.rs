//! The functions, views and procedures that speak of principals and permissions.

use rowtide_db::{Engine, params};
use rowtide_model::tsql::SqlValue;

use super::logins::{Logins, VIEW_SERVER_STATE};
use super::policy::{DBO, FIXED_ROLES, OWNERS, PUBLIC, Policy, Scope};
use super::rights::standing;
use super::store::Document;
use super::{is_owner, is_sysadmin, postgres};
use crate::Session;
use crate::error::{Error, Result};
use crate::extension::{ProcedureCall, Rows};
use crate::syntax::{Security, same_name};
use crate::system::{
    EachRow, Function, Given, Listed, SystemProcedure, SystemView, objects, row, with_named,
};

pub const PROCEDURES: &[SystemProcedure] = &[
    SystemProcedure {
        name: "sp_addrolemember",
        parameters: "@rolename sysname, @membername sysname",
        run: |call| membership(call, false, true),
    },
    SystemProcedure {
        name: "sp_droprolemember",
        parameters: "@rolename sysname, @membername sysname",
        run: |call| membership(call, false, false),
    },
    SystemProcedure {
        name: "sp_addsrvrolemember",
        parameters: "@loginame sysname, @rolename sysname",
        run: |call| membership(call, true, true),
    },
];

pub const FUNCTIONS: &[Function] = &[
    Function::plain("suser_sname", "sysname", login_name),
    Function::plain("suser_name", "sysname", login_name),
    Function::plain("system_user", "sysname", login_name),
    Function::plain("original_login", "sysname", login_name),
    Function::plain("user_name", "sysname", user_name),
    Function::plain("current_user", "sysname", user_name),
    Function::plain("session_user", "sysname", user_name),
    Function::plain("user", "sysname", user_name),
    Function {
        name: "suser_id",
        parameters: "sysname?",
        returns: "int",
        evaluate: login_id,
        each_row: EachRow::Refused,
    },
    Function {
        name: "is_member",
        parameters: "sysname",
        returns: "int",
        evaluate: is_member,
        each_row: EachRow::Refused,
    },
    Function {
        name: "is_rolemember",
        parameters: "sysname, sysname?",
        returns: "int",
        evaluate: is_member,
        each_row: EachRow::Refused,
    },
    Function {
        name: "is_srvrolemember",
        parameters: "sysname",
        returns: "int",
        evaluate: |session, role| match role[0].name() {
            Some(role) if same_name(role, "sysadmin") => Ok(is_sysadmin(session)?.into()),
            Some(role) if same_name(role, PUBLIC) => Ok(true.into()),
            _ => Ok(SqlValue::Null),
        },
        each_row: EachRow::Refused,
    },
    Function {
        name: "has_perms_by_name",
        parameters: "nvarchar(776), nvarchar(60), nvarchar(128)",
        returns: "int",
        evaluate: has_permission,
        each_row: EachRow::Tsql(
            "(SELECT COUNT(*) FROM sys.rowtide_permitted(@1, @2) WHERE object_id = OBJECT_ID(@0))",
        ),
    },
];

pub const VIEWS: &[SystemView] = &[
    SystemView::new(
        "sys.server_principals",
        "name sysname, principal_id int, type char(1), type_desc nvarchar(60), is_disabled bit",
        logins,
    ),
    SystemView::new(
        "sys.sql_logins",
        "name sysname, principal_id int, type char(1), type_desc nvarchar(60), is_disabled bit",
        logins,
    ),
    SystemView::new(
        "sys.database_principals",
        "name sysname, principal_id int, type char(1), type_desc nvarchar(60), is_fixed_role bit",
        database_principals,
    ),
    SystemView::new(
        "sys.database_role_members",
        "role_principal_id int, member_principal_id int",
        role_members,
    ),
    SystemView {
        name: "sys.rowtide_permitted",
        parameters: "nvarchar(60), nvarchar(128)",
        columns: "object_id int",
        rows: permitted,
    },
];

fn membership(call: &mut ProcedureCall, is_server_role: bool, is_added: bool) -> Result<i32> {
    let [first, second] = call.given().map(|name| name.name().unwrap_or_default().to_owned());
    let (role, member) = if is_server_role { (second, first) } else { (first, second) };
    super::execute(call.session, &Security::Membership { role, is_server_role, member, is_added }).map(|()| 0)
}

fn login_name(session: &mut Session, _: &[SqlValue]) -> Result<SqlValue> {
    Ok(session.login.user.as_str().into())
}

/// NULL for a login that does not exist, or that the caller may not see.
fn login_id(session: &mut Session, arguments: &[SqlValue]) -> Result<SqlValue> {
    let own = session.login.user.clone();
    let Some(name) = arguments.first().map_or(Some(own.as_str()), |name| name.name()) else {
        return Ok(SqlValue::Null);
    };
    let is_named = |login: &Vec<SqlValue>| login[0].name().is_some_and(|known| same_name(known, name));
    Ok(logins(session, &[])?.into_iter().find(is_named).map_or(SqlValue::Null, |login| login[1].clone()))
}

fn user_name(session: &mut Session, _: &[SqlValue]) -> Result<SqlValue> {
    match session.engine() {
        Engine::Postgres if is_owner(session)? => Ok(DBO.into()),
        Engine::Postgres => login_name(session, &[]),
        Engine::Sqlite => Ok(standing(session)?.rights.user.as_deref().unwrap_or("guest").into()),
    }
}

/// The arguments are a role and perhaps a member, in place of the caller. NULL if either is unknown.
fn is_member(session: &mut Session, arguments: &[SqlValue]) -> Result<SqlValue> {
    let Some(role) = arguments[0].name() else { return Ok(SqlValue::Null) };
    let member = arguments.get(1).map(|member| member.name().unwrap_or_default());
    if session.engine() == Engine::Postgres {
        return is_postgres_member(session, role, member).map(Into::into);
    }
    let policy = session.look_up(|db| Ok(Policy::load(db)?))?;
    let Some((role, true)) = policy.find(role) else { return Ok(SqlValue::Null) };
    Ok(match member {
        None => standing(session)?.rights.is_in(&role).into(),
        Some(member) => {
            let is_in = |(member, _): (String, bool)| {
                (member == DBO && role == OWNERS) || policy.with_roles(&member).contains(&role)
            };
            policy.find(member).map(is_in).into()
        }
    })
}

fn is_postgres_member(session: &mut Session, role: &str, member: Option<&str>) -> Result<Option<bool>> {
    let own = session.login.user.clone();
    session.look_up(|db| {
        let Some(member) = postgres::find_role(db, member.unwrap_or(&own))? else { return Ok(None) };
        let owns =
            "SELECT pg_has_role($1, datdba, 'USAGE') FROM pg_database WHERE datname = current_database()";
        Ok(match postgres::find_role(db, role)? {
            Some(role) => {
                Some(db.query_one("SELECT pg_has_role($1::name, $2::name, 'MEMBER')", params![member, role])?)
            }
            None if same_name(role, OWNERS) => Some(db.query_one(owns, params![member])?),
            None => FIXED_ROLES
                .iter()
                .find(|(fixed, ..)| same_name(fixed, role))
                .map(|(fixed, ..)| *fixed == PUBLIC),
        })
    })
}

fn holds(session: &mut Session, object: &Listed, right: &str) -> Result<bool> {
    match (object.entry(), session.engine()) {
        (Some(entry), Engine::Postgres) => session.look_up(|db| postgres::holds(db, right, entry)),
        (Some(entry), Engine::Sqlite) => {
            standing(session).map(|own| own.rights.holds(right, &own.path(entry), None))
        }
        (None, _) => Ok(right == "SELECT" && object.may_be_read(session)?),
    }
}

fn has_permission(session: &mut Session, arguments: &[SqlValue]) -> Result<SqlValue> {
    let [class, right] =
        [&arguments[1], &arguments[2]].map(|text| text.name().unwrap_or("SERVER").to_uppercase());
    let is_here = arguments[0].name().is_none_or(|name| same_name(name, &session.database));
    let is_postgres = session.engine() == Engine::Postgres;
    let monitors = "SELECT pg_has_role('pg_monitor', 'USAGE')";
    let held = match (class.as_str(), right.as_str()) {
        ("OBJECT", _) => {
            with_named(session, &arguments[0], |session, object| holds(session, &object, &right))?
        }
        _ if is_sysadmin(session)? => true,
        (_, VIEW_SERVER_STATE | "VIEW DATABASE STATE") if is_postgres => {
            session.look_up(|db| Ok(db.query_one(monitors, &[])?))?
        }
        ("SERVER", VIEW_SERVER_STATE) => {
            standing(session)?.login.as_ref().is_some_and(|login| login.views_state)
        }
        ("SERVER", _) => right == "CONNECT SQL",
        ("DATABASE", _) if is_here && is_postgres => right == "CONNECT" || is_owner(session)?,
        ("DATABASE", _) if is_here => standing(session)?.rights.holds(&right, &[Scope::Database], None),
        _ => return Err(Error::unsupported(format_args!("HAS_PERMS_BY_NAME for this {class}"))),
    };
    Ok(held.into())
}

/// The objects on which the caller holds a right.
fn permitted(session: &mut Session, arguments: &[SqlValue]) -> Result<Rows> {
    if !arguments[0].name().is_some_and(|class| same_name(class, "OBJECT")) {
        return Err(Error::unsupported("HAS_PERMS_BY_NAME for each row, unless the class is OBJECT"));
    }
    let (right, mut rows) = (arguments[1].name().unwrap_or_default().to_uppercase(), Rows::new());
    for object in objects::all(session)? {
        rows.extend(holds(session, &object, &right)?.then(|| row![object.id]));
    }
    Ok(rows)
}

/// A principal has no number of its own.
fn id_of(name: &str) -> i32 {
    crate::catalog::sqlite::id_of_name(name)
}

/// PostgreSQL's roles, each with whether it can log in.
fn postgres_roles(session: &mut Session) -> Result<Vec<(String, bool)>> {
    session.look_up(|db| {
        Ok(db.query("SELECT rolname, rolcanlogin FROM pg_roles WHERE rolname !~ '^pg_' ORDER BY 1", &[])?)
    })
}

/// Only a sysadmin sees the embedded server's other logins.
fn logins(session: &mut Session, _: &[SqlValue]) -> Result<Rows> {
    let row = |name: &str, is_disabled: bool| row![name, id_of(name), "S", "SQL_LOGIN", is_disabled];
    if session.engine() == Engine::Postgres {
        return Ok(postgres_roles(session)?
            .iter()
            .filter(|(_, logs_in)| *logs_in)
            .map(|(name, _)| row(name, false))
            .collect());
    }
    let (sees_all, all) = (is_sysadmin(session)?, Logins::of(session)?.0);
    let visible = all.iter().filter(|login| sees_all || Some(login.id) == session.system.rights.login_id);
    Ok(visible.map(|login| row(&login.name, !login.is_enabled)).collect())
}

fn database_principals(session: &mut Session, _: &[SqlValue]) -> Result<Rows> {
    let all: Vec<(String, bool)> = match session.engine() {
        Engine::Postgres => {
            postgres_roles(session)?.into_iter().map(|(name, logs_in)| (name, !logs_in)).collect()
        }
        Engine::Sqlite => {
            let own = session
                .look_up(|db| Ok(Policy::load(db)?))?
                .principals
                .into_iter()
                .map(|one| (one.name, one.is_role));
            FIXED_ROLES
                .iter()
                .map(|(role, ..)| ((*role).into(), true))
                .chain([(DBO.into(), false)])
                .chain(own)
                .collect()
        }
    };
    let row = |(name, is_role): &(String, bool)| {
        let (code, kind) = if *is_role { ("R", "DATABASE_ROLE") } else { ("S", "SQL_USER") };
        row![name, id_of(name), code, kind, FIXED_ROLES[1..].iter().any(|(role, ..)| role == name)]
    };
    Ok(all.iter().map(row).collect())
}

fn role_members(session: &mut Session, _: &[SqlValue]) -> Result<Rows> {
    let pairs: Vec<(String, String)> = session.look_up(|db| match db.engine() {
        Engine::Postgres => {
            Ok(db
                .query("SELECT pg_get_userbyid(roleid), pg_get_userbyid(member) FROM pg_auth_members", &[])?)
        }
        Engine::Sqlite => Ok(Policy::load(db)?.members),
    })?;
    Ok(pairs.iter().map(|(role, member)| row![id_of(role), id_of(member)]).collect())
}
