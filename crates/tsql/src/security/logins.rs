//! The embedded server's logins.

use rowtide_db::{Connection, Engine, random};
use rowtide_model::tsql;
use serde::{Deserialize, Serialize};

use super::password::Hash;
use super::store::Document;
use super::{is_sysadmin, needs_password, not_allowed, not_found, principal_exists};
use crate::error::{Error, Result};
use crate::syntax::{
    LoginOptions, Permission, PermissionVerb, PrincipalKind, Securable, Security, same_name,
};
use crate::{Server, Session};

pub const SA: &str = "sa";
pub const SA_ID: u64 = 1;
pub const VIEW_SERVER_STATE: &str = "VIEW SERVER STATE";

#[derive(Clone, Serialize, Deserialize)]
pub struct Login {
    /// Random, so that a later login of the same name is not the same to any database.
    pub id: u64,
    pub name: String,
    hash: Option<Hash>,
    pub default_database: Option<String>,
    pub is_enabled: bool,
    pub is_sysadmin: bool,
    pub views_state: bool,
}

#[derive(Serialize, Deserialize)]
pub struct Logins(pub Vec<Login>);

impl Document for Logins {
    const NAME: &'static str = "logins";
}

impl Default for Logins {
    fn default() -> Logins {
        Logins(vec![Login { id: SA_ID, is_sysadmin: true, ..Login::new(SA) }])
    }
}

impl Login {
    fn new(name: &str) -> Login {
        Login {
            id: u64::from_le_bytes(random::bytes()),
            name: name.into(),
            hash: None,
            default_database: None,
            is_enabled: true,
            is_sysadmin: false,
            views_state: false,
        }
    }
}

impl Logins {
    /// A single SQLite file has only `sa`.
    pub fn of(session: &mut Session) -> Result<Logins> {
        if session.server.folder().is_none() {
            return Ok(Logins::default());
        }
        session.switched(&session.server.home(), |session| session.look_up(|db| Ok(Logins::load(db)?)))
    }

    pub fn named(&mut self, name: &str) -> Result<&mut Login> {
        self.0.iter_mut().find(|login| same_name(&login.name, name)).ok_or_else(|| not_found("login", name))
    }
}

/// Gives `sa` this password or, if it has none, a random one, which is returned.
pub fn init_sa_password(server: &Server, given: Option<&str>) -> rowtide_db::Result<Option<String>> {
    if server.engine() == Engine::Postgres {
        return Ok(None);
    }
    let (passwords, fresh) = (&server.system().passwords, hex::encode(random::bytes::<16>()));
    if server.folder().is_none() {
        passwords.set_given(given.or(Some(&fresh)));
        return Ok(given.is_none().then_some(fresh));
    }
    passwords.set_given(given);
    server.locate(&server.home(), None).connect()?.transaction(|db| {
        let mut logins = Logins::load(db)?;
        let sa = &mut logins.0[0];
        let is_fresh = match (given, &sa.hash) {
            (Some(_), None) | (None, Some(_)) => return Ok(None),
            (given, _) => given.is_none(),
        };
        // A given password also ends the stored one.
        sa.hash = is_fresh.then(|| Hash::of(&fresh));
        logins.save(db).map(|()| is_fresh.then_some(fresh))
    })
}

fn has_password(server: &Server, login: &Login, password: &str) -> bool {
    let passwords = &server.system().passwords;
    (login.id == SA_ID && passwords.is_given(password))
        || passwords.matches(&login.hash.clone().unwrap_or_else(Hash::of_nothing), password)
}

/// Checks a password on SQLite, with a session in `master`. Returns the login's default database.
pub fn authenticate(session: &mut Session, given: &tsql::Login) -> Result<Option<String>> {
    // An unknown name takes as long as a wrong password.
    let login =
        Logins::of(session)?.named(&given.user).map_or_else(|_| Login::new(""), |login| login.clone());
    if !has_password(&session.server, &login, &given.password) || !login.is_enabled {
        return Err(Error::new(18456, format!("Login failed for user '{}'.", given.user)).severity(14));
    }
    (session.login.user, session.system.rights.login_id) = (login.name, Some(login.id));
    Ok(login.default_database)
}

pub fn is_for_server(statement: &Security) -> bool {
    match statement {
        Security::CreateLogin { .. } | Security::AlterLogin { .. } => true,
        Security::Drop { kind, .. } => *kind == PrincipalKind::Login,
        Security::Membership { is_server_role, .. } => *is_server_role,
        Security::Permission(Permission { rights, on: Securable::Database(None), .. }) => {
            matches!(&rights[..], [(right, _)] if right == VIEW_SERVER_STATE)
        }
        _ => false,
    }
}

pub fn execute(session: &mut Session, statement: &Security) -> Result<()> {
    if !is_sysadmin(session)? && !is_own_new_password(session, statement)? {
        return Err(not_allowed());
    }
    // Hashing is slow, so it is done before the write lock is taken.
    let hash = match statement {
        Security::CreateLogin { options, .. } | Security::AlterLogin { options, .. } => {
            checked_hash(session, options)?
        }
        _ => None,
    };
    let (server, own_id) = (session.server.clone(), session.system.rights.login_id);
    let change = |db: &mut Connection| {
        let mut logins = Logins::load(db)?;
        apply(&mut logins, statement, hash, own_id)?;
        Ok(logins.save(db)?)
    };
    session.switched(&server.home(), |session| session.write(change))?;
    if matches!(statement, Security::AlterLogin { name, options } if same_name(name, SA) && options.password.is_some())
    {
        server.system().passwords.set_given(None);
    }
    Ok(())
}

/// Anyone may replace a password that they know.
fn is_own_new_password(session: &mut Session, statement: &Security) -> Result<bool> {
    let Security::AlterLogin { name, options } = statement else { return Ok(false) };
    let LoginOptions { old_password: Some(old), default_database: None, is_enabled: None, .. } = options
    else {
        return Ok(false);
    };
    let own =
        Logins::of(session)?.0.into_iter().find(|login| Some(login.id) == session.system.rights.login_id);
    Ok(own.is_some_and(|own| same_name(&own.name, name) && has_password(&session.server, &own, old)))
}

fn checked_hash(session: &mut Session, options: &LoginOptions) -> Result<Option<Hash>> {
    if let Some(name) = &options.default_database
        && session.find_database(name)?.is_none()
    {
        return Err(Error::new(15010, format!("The database '{name}' does not exist.")));
    }
    match options.password.as_deref() {
        Some("") => Err(needs_password()),
        password => Ok(password.map(Hash::of)),
    }
}

fn apply(logins: &mut Logins, statement: &Security, hash: Option<Hash>, own_id: Option<u64>) -> Result<()> {
    let special = || Error::new(15405, "Cannot use the special principal 'sa'.");
    match statement {
        Security::CreateLogin { name, .. } if logins.named(name).is_ok() => {
            return Err(principal_exists(15025, name));
        }
        Security::CreateLogin { name, options } => {
            let (hash, default_database) =
                (Some(hash.ok_or_else(needs_password)?), options.default_database.clone());
            logins.0.push(Login { hash, default_database, ..Login::new(name) });
        }
        Security::AlterLogin { name, options } => {
            let login = logins.named(name)?;
            login.hash = hash.or(login.hash.take());
            login.default_database = options.default_database.clone().or(login.default_database.take());
            login.is_enabled = options.is_enabled.unwrap_or(login.is_enabled);
        }
        Security::Drop { name, if_exists: true, .. } if logins.named(name).is_err() => {}
        Security::Drop { name, .. } => match logins.named(name)?.id {
            SA_ID => return Err(special()),
            id if Some(id) == own_id => {
                return Err(Error::new(15434, format!("The login '{name}' is logged in.")));
            }
            id => logins.0.retain(|login| login.id != id),
        },
        Security::Membership { member, .. } if same_name(member, SA) => return Err(special()),
        Security::Membership { role, member, is_added, .. } if same_name(role, "sysadmin") => {
            logins.named(member)?.is_sysadmin = *is_added;
        }
        Security::Membership { role, .. } => {
            return Err(Error::unsupported(format_args!("the server role {role}")));
        }
        Security::Permission(permission) => {
            for name in &permission.principals {
                logins.named(name)?.views_state = permission.verb == PermissionVerb::Grant;
            }
        }
        _ => unreachable!("the rest are a database's"),
    }
    Ok(())
}
