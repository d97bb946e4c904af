//! Linked servers: names for other servers, which tasks run on and queries read from.
//!
//! Only an administrator changes one. Every change moves its `modified_at` and wakes [`CHANNEL`],
//! which is how running processes know to drop their connections.

mod logins;
mod password;

use jiff::{SignedDuration, Timestamp};
use serde::Serialize;

pub use self::logins::{Mapping, RemoteLogin, Route, logins, remove_login, set_login};
pub use self::password::Password;
use super::{Format, Readers, binding, require_administrator, share_table};
use crate::{Connection, Error, ErrorKind, Remote, Result, params, record, remote};

/// Woken by every change to a server.
pub const CHANNEL: &str = "rowtide_servers";

const FORMAT: Format = Format { part: "linked servers", migrations: &[create] };
const MAX_NAME_CHARACTERS: usize = 128;

record! {
    /// Nothing in it is secret, and every role may read it.
    #[derive(Clone, Debug, PartialEq, Serialize)]
    pub struct LinkedServer {
        #[serde(skip)]
        pub id: i32,
        pub name: String,
        /// The name in lower case, by which other tables refer to it.
        #[serde(skip)]
        pub key: String,
        pub url: String,
        /// The most tasks that run on it at once, over all workers.
        pub max_tasks: Option<u32>,
        /// What only T-SQL knows of it, such as `sp_serveroption`'s settings, as a JSON object.
        #[serde(skip)]
        pub properties: String,
        pub modified_at: Timestamp,
        /// It came with a copy of another database, so it may well be that one's production server.
        pub is_inherited: bool,
    }
}

impl LinkedServer {
    pub fn is_named(&self, name: &str) -> bool {
        self.key == name.trim().to_lowercase()
    }

    /// Puts the server's name in front of an error.
    pub fn blame(&self, error: Error) -> Error {
        error.context(format!("linked server {}", self.name))
    }

    /// Fails if it is inherited.
    pub fn require_own(&self) -> Result<()> {
        if !self.is_inherited {
            return Ok(());
        }
        let cause = "it was added in the database that this one is a copy of";
        let fix = format!("say where it points from here: rowtide server add {} URL", self.name);
        Err(self.blame(Error::new(ErrorKind::Passive, cause).fix(fix)))
    }
}

fn create(db: &mut Connection) -> Result<()> {
    db.batch(
        "CREATE TABLE rowtide.servers (
             key text PRIMARY KEY, id int NOT NULL, name text NOT NULL, url text NOT NULL, max_tasks int,
             properties text NOT NULL, modified_at timestamptz NOT NULL, database_id text NOT NULL);
         CREATE TABLE rowtide.server_logins (
             server text NOT NULL, local_login text NOT NULL, uses_self boolean NOT NULL, remote_user text,
             password text, PRIMARY KEY (server, local_login))",
    )?;
    share_table(db, "rowtide.servers", Readers::Everyone)?;
    share_table(db, "rowtide.server_logins", Readers::Nobody)
}

pub fn install(db: &mut Connection) -> Result<()> {
    FORMAT.install(db)
}

pub fn uninstall(db: &mut Connection) -> Result<()> {
    FORMAT.uninstall(db, |db| {
        require_administrator(db)?;
        db.batch("DROP TABLE rowtide.server_logins; DROP TABLE rowtide.servers")
    })
}

pub fn list(db: &mut Connection) -> Result<Vec<LinkedServer>> {
    if !FORMAT.open(db)? {
        return Ok(Vec::new());
    }
    db.query(
        "SELECT id, name, key, url, max_tasks, properties, modified_at, s.database_id <> b.database_id
         FROM rowtide.servers s, rowtide.binding b ORDER BY key",
        &[],
    )
}

/// Letter case does not matter.
pub fn find(db: &mut Connection, name: &str) -> Result<Option<LinkedServer>> {
    Ok(list(db)?.into_iter().find(|server| server.is_named(name)))
}

/// Like [`find`], for a server that must exist.
pub fn get(db: &mut Connection, name: &str) -> Result<LinkedServer> {
    find(db, name)?.ok_or_else(|| unknown(name))
}

pub fn unknown(name: &str) -> Error {
    Error::invalid(format!("there is no linked server {name}"))
        .fix("see `rowtide server list`, or add it with `rowtide server add NAME URL`")
}

/// Adds a server, or repoints it. Either way it has one mapping afterwards: everyone logs in as the
/// URL's user, with `password` or the URL's. Nothing connects to it here.
pub fn add(db: &mut Connection, name: &str, url: &str, password: Option<Password>) -> Result<LinkedServer> {
    let name = name.trim();
    if name.is_empty()
        || name.chars().count() > MAX_NAME_CHARACTERS
        || name.contains(char::is_control)
        || name.contains('/')
    {
        return Err(Error::invalid(format!(
            "a server's name has 1 to {MAX_NAME_CHARACTERS} characters, and no /"
        ))
        .fix("give the name first, and then the URL"));
    }
    let remote = Remote::parse(url)?;
    let url = remote.path().map_or_else(|| remote::without_password(url), |path| path.display().to_string());
    let password = match (password, remote.password()) {
        (Some(_), Some(_)) => {
            return Err(Error::invalid("the password is given twice").fix("take it out of the URL"));
        }
        (given, in_url) => given.or(in_url.map(|text| Password::Text(text.into()))),
    };
    db.transaction(|db| {
        install(db)?;
        require_administrator(db)?;
        let (key, now, database_id) = (name.to_lowercase(), db.now()?, binding::database_id(db)?);
        db.execute(
            "INSERT INTO rowtide.servers SELECT $1, coalesce(max(id), 0) + 1, $2, $3, NULL, '{}', $4, $5
             FROM rowtide.servers WHERE true ON CONFLICT (key) DO UPDATE SET name = $2, url = $3, database_id = $5",
            params![&key, name, url, now, database_id],
        )?;
        db.execute("DELETE FROM rowtide.server_logins WHERE server = $1", params![key])?;
        set_login(db, name, None, &RemoteLogin { password, ..RemoteLogin::default() })?;
        get(db, name)
    })
}

/// Limits how many tasks run on the server at once.
pub fn set_max_tasks(db: &mut Connection, name: &str, max_tasks: Option<u32>) -> Result<()> {
    change(db, name, |db, server| {
        db.execute(
            "UPDATE rowtide.servers SET max_tasks = $2 WHERE key = $1",
            params![&server.key, max_tasks],
        )
        .map(drop)
    })
}

/// Replaces [`LinkedServer::properties`], which must hold nothing secret.
pub fn set_properties(db: &mut Connection, name: &str, properties: &str) -> Result<()> {
    change(db, name, |db, server| {
        db.execute(
            "UPDATE rowtide.servers SET properties = $2 WHERE key = $1",
            params![&server.key, properties],
        )
        .map(drop)
    })
}

/// Removes a server and its logins. Its tasks wait until one of that name is added again.
pub fn remove(db: &mut Connection, name: &str) -> Result<()> {
    change(db, name, |db, server| {
        db.execute("DELETE FROM rowtide.server_logins WHERE server = $1", params![&server.key])?;
        db.execute("DELETE FROM rowtide.servers WHERE key = $1", params![&server.key]).map(drop)
    })
}

fn change<T>(
    db: &mut Connection,
    name: &str,
    work: impl FnOnce(&mut Connection, &LinkedServer) -> Result<T>,
) -> Result<T> {
    db.transaction(|db| {
        let server = get(db, name)?;
        require_administrator(db)?;
        let time = db.now()?.max(server.modified_at + SignedDuration::from_micros(1));
        db.execute("UPDATE rowtide.servers SET modified_at = $2 WHERE key = $1", params![&server.key, time])?;
        db.wake(CHANNEL)?;
        work(db, &server)
    })
}
