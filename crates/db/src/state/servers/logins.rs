//! As whom each local login reaches a linked server. Only rowtide's owner may read these.

use serde::Serialize;

use super::{LinkedServer, Password, change, password};
use crate::{Connection, Remote, Result, params, record};

/// What a local login becomes at the linked server.
#[derive(Clone, Default)]
pub struct RemoteLogin {
    /// It logs in with its own name and password.
    pub uses_self: bool,
    /// By default, the URL's.
    pub user: Option<String>,
    pub password: Option<Password>,
}

record! {
    /// A [`RemoteLogin`] as it may be shown.
    #[derive(Clone, Debug, Serialize)]
    pub struct Mapping {
        /// `None` stands for every login that has no mapping of its own, and for workers.
        pub local_login: Option<String>,
        pub uses_self: bool,
        pub user: Option<String>,
        /// `env:NAME`, `file:PATH` or `encrypted`.
        pub password: Option<String>,
    }
}

/// Adds or replaces the mapping of `local_login`, or that of everyone.
pub fn set_login(
    db: &mut Connection,
    server: &str,
    local_login: Option<&str>,
    login: &RemoteLogin,
) -> Result<()> {
    change(db, server, |db, server| {
        let password = login.password.as_ref().map(|password| password.seal(&server.url)).transpose()?;
        db.execute(
            "INSERT INTO rowtide.server_logins VALUES ($1, $2, $3, $4, $5)
             ON CONFLICT (server, local_login) DO UPDATE SET uses_self = $3, remote_user = $4, password = $5",
            params![&server.key, local_login.unwrap_or(""), login.uses_self, login.user.as_ref(), password],
        )
        .map(drop)
    })
}

/// Returns whether there was such a mapping.
pub fn remove_login(db: &mut Connection, server: &str, local_login: Option<&str>) -> Result<bool> {
    change(db, server, |db, server| {
        let remove = "DELETE FROM rowtide.server_logins WHERE server = $1 AND local_login = $2";
        Ok(db.execute(remove, params![&server.key, local_login.unwrap_or("")])? > 0)
    })
}

pub fn logins(db: &mut Connection, server: &LinkedServer) -> Result<Vec<Mapping>> {
    let hide = |mapping: Mapping| Mapping {
        password: mapping.password.as_deref().map(|stored| password::describe(stored).into()),
        ..mapping
    };
    Ok(stored(db, server)?.into_iter().map(hide).collect())
}

/// A server's mapping for one login. It needs no database to give a [`Remote`], so a changed
/// password file counts from the next connection.
#[derive(Clone)]
pub struct Route {
    server: LinkedServer,
    mapping: Mapping,
}

impl Route {
    /// The mapping of `local_login`, or else that of everyone.
    pub fn find(
        db: &mut Connection,
        server: &LinkedServer,
        local_login: Option<&str>,
    ) -> Result<Option<Route>> {
        let fits = |mapping: &Mapping| {
            mapping.local_login.is_none() || mapping.local_login.as_deref() == local_login
        };
        let mapping = stored(db, server)?.into_iter().rfind(fits);
        Ok(mapping.map(|mapping| Route { server: server.clone(), mapping }))
    }

    pub fn server(&self) -> &LinkedServer {
        &self.server
    }

    /// If so, give the caller's own name and password to [`Remote::with_login`].
    pub fn uses_self(&self) -> bool {
        self.mapping.uses_self
    }

    /// Whether it is the one that [`super::add`] made, which names neither a local nor a remote login.
    pub fn is_default(&self) -> bool {
        self.mapping.local_login.is_none() && self.mapping.user.is_none() && !self.mapping.uses_self
    }

    /// The mapping's own user and password, for an embedded server, whose path has no place for them.
    pub fn credentials(&self) -> Result<Option<(String, String)>> {
        let password = self.password()?.unwrap_or_default();
        Ok(self.mapping.user.clone().map(|user| (user, password)))
    }

    /// Where to connect, password included. Errors name the server.
    pub fn remote(&self) -> Result<Remote> {
        let Route { server, mapping } = self;
        server.require_own()?;
        let remote = Remote::parse(&server.url).map_err(|error| server.blame(error))?;
        Ok(remote.with_login(mapping.user.as_deref(), self.password()?))
    }

    fn password(&self) -> Result<Option<String>> {
        let revealed =
            self.mapping.password.as_ref().map(|stored| password::reveal(stored, &self.server.url));
        revealed.transpose().map_err(|error| self.server.blame(error))
    }
}

/// Everyone's comes first.
fn stored(db: &mut Connection, server: &LinkedServer) -> Result<Vec<Mapping>> {
    db.query(
        "SELECT nullif(local_login, ''), uses_self, remote_user, password FROM rowtide.server_logins
         WHERE server = $1 ORDER BY local_login",
        params![&server.key],
    )
}
