//! Logins, users, roles and permissions.
//!
//! On PostgreSQL a session is the role that logged in: the statements here become PostgreSQL's own,
//! and it enforces them. The embedded server keeps [`logins`] in `master` and each database's
//! [`policy`] in that database, and [`check`]s every statement.

mod catalog;
mod grants;
mod logins;
mod password;
mod policy;
mod postgres;
mod rights;
mod store;

use rowtide_db::Engine;

pub use self::catalog::{FUNCTIONS, PROCEDURES, VIEWS};
pub use self::grants::rename_column;
pub use self::grants::{create_gating_role, forget_columns};
pub use self::logins::{authenticate, init_sa_password};
pub use self::password::Passwords;
pub use self::postgres::require_proof;
pub use self::rights::{
    Caller, Remembered, check, confine_for_activation, find_principal, has_other_owner, is_owner,
    is_sysadmin, may_read_changes, may_read_tracking, require_owner, require_state_view, visible,
};
use crate::Session;
use crate::error::{Error, Result};
use crate::syntax::{Permission, PermissionVerb, Securable, Security, same_name};

pub fn execute(session: &mut Session, statement: &Security) -> Result<()> {
    match session.engine() {
        Engine::Postgres => postgres::execute(session, statement)?,
        Engine::Sqlite if session.server.folder().is_none() => {
            return Err(Error::unsupported(
                "logins and permissions on a single SQLite file; give a folder as the database",
            ));
        }
        Engine::Sqlite if logins::is_for_server(statement) => logins::execute(session, statement)?,
        Engine::Sqlite => grants::execute(session, statement)?,
    }
    session.catalog_changed();
    Ok(())
}

pub fn has_login(session: &mut Session, name: &str) -> Result<bool> {
    match session.engine() {
        Engine::Postgres => {
            Ok(session.look_up(|db| postgres::find_role(db, name))?.is_some_and(|role| role == name))
        }
        Engine::Sqlite => Ok(logins::Logins::of(session)?.named(name).is_ok()),
    }
}

pub fn not_allowed() -> Error {
    Error::new(15247, "User does not have permission to perform this action.")
}

pub fn not_found(kind: &str, name: impl std::fmt::Display) -> Error {
    Error::new(
        15151,
        format!("Cannot find the {kind} '{name}', because it does not exist or you do not have permission."),
    )
}

fn principal_exists(number: i32, name: &str) -> Error {
    Error::new(number, format!("The principal '{name}' already exists."))
}

fn needs_password() -> Error {
    Error::new(15116, "A login needs a password that is not empty.")
}

/// Connectors' guides grant `SELECT` on the schema `cdc`. That is taken, and changes nothing: change
/// data follows its source's rights. To revoke or deny there would only seem to work.
fn is_about_capture(permission: &Permission) -> Result<bool> {
    let is_ours = |schema: &str| ["cdc", "sys"].iter().any(|own| same_name(own, schema));
    let is_about = match &permission.on {
        Securable::Schema(name) => is_ours(name),
        Securable::Object(name) => is_ours(name.schema_or_dbo()),
        Securable::Database(_) => false,
    };
    let only_reads =
        permission.rights.iter().all(|(right, _)| ["SELECT", "EXECUTE"].contains(&right.as_str()));
    if is_about && !(permission.verb == PermissionVerb::Grant && only_reads) {
        let remedy = "change data follows the permissions on its source table, and the gating role";
        return Err(Error::unsupported(format_args!("permissions on the objects of cdc and sys: {remedy}")));
    }
    Ok(is_about)
}
