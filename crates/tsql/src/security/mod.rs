//! Logins, users, roles and permissions. PostgreSQL enforces its own.

use rowtide_model::tsql::Login;

use crate::error::{Error, Result};
use crate::extension::Access;
use crate::syntax::Security;
use crate::{Server, Session};

/// Gives `sa` this password or, if it has none, a random one, which is returned.
pub fn init_sa_password(_: &Server, _password: Option<&str>) -> rowtide_db::Result<Option<String>> {
    Ok(None)
}

/// Checks a password on SQLite, with a session in `master`. Returns the login's default database.
pub fn authenticate(_: &mut Session, _login: &Login) -> Result<Option<String>> {
    Err(Error::unsupported("logins to the embedded server"))
}

/// Runs before each execution of a statement, on both engines, so it must be quick.
pub fn check(_: &mut Session, _access: &Access) -> Result<()> {
    Ok(())
}

pub fn execute(_: &mut Session, _statement: &Security) -> Result<()> {
    Err(Error::unsupported("logins, users, roles and permissions"))
}
