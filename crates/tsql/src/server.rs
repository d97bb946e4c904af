//! The databases that sessions reach, and what those sessions share.

use std::collections::{BTreeSet, HashMap};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, Weak};

use rowtide_db::{Connection, Engine, Location};
use rowtide_model::tsql::{Login, SqlError};

use crate::backend::{SharedFile, lock};
use crate::error::{Ends, Error, Result};
use crate::extension::Right;
use crate::run::{GlobalNames, Programs};
use crate::syntax::{ObjectName, same_name};
use crate::{Session, security, system};

/// Clients take these for granted. Where one does not exist, it means the server's first database.
pub(crate) const SYSTEM_DATABASES: [&str; 3] = ["master", "msdb", "tempdb"];

/// SQL Server keeps lower session ids for itself.
const SESSION_IDS: std::ops::RangeInclusive<u16> = 51..=32767;
const FILE_EXTENSION: &str = "db";

/// Where a server's databases are.
#[derive(Clone, Debug)]
pub enum Backend {
    /// The embedded server: one SQLite file for each database. A missing folder is created.
    Folder(PathBuf),
    /// A PostgreSQL server, starting with the URL's database; or a single SQLite file.
    Database(Location),
}

impl From<Location> for Backend {
    /// A path that does not exist is a new folder, unless its extension makes it a mistyped file.
    fn from(location: Location) -> Backend {
        match location {
            Location::Sqlite(path) if path.is_dir() || (!path.exists() && path.extension().is_none()) => {
                Backend::Folder(path)
            }
            database => Backend::Database(database),
        }
    }
}

/// Makes sessions. Clones are the same server.
#[derive(Clone)]
pub struct Server(Arc<Shared>);

struct Shared {
    backend: Backend,
    home: Arc<str>,
    sessions: Mutex<BTreeSet<u16>>,
    files: Mutex<HashMap<Arc<str>, Weak<SharedFile>>>,
    catalog_version: AtomicU64,
    programs: Programs,
    global_names: GlobalNames,
    system: system::ServerState,
    linked: crate::linked::Registry,
    bells: crate::broker::Bells,
}

impl Server {
    pub fn open(backend: Backend) -> rowtide_db::Result<Server> {
        let home = match &backend {
            Backend::Folder(folder) => {
                create_folder(folder).map_err(|error| {
                    rowtide_db::Error::from(error).context(format!("cannot create {}", folder.display()))
                })?;
                if !file_of(folder, "master").exists() {
                    create_file(&file_of(folder, "master"))?;
                }
                "master".into()
            }
            Backend::Database(location) => {
                location.connect()?;
                match location {
                    Location::Postgres(settings) => settings.database().into(),
                    Location::Sqlite(path) => path.file_stem().unwrap_or_default().to_string_lossy().into(),
                }
            }
        };
        Ok(Server(Arc::new(Shared {
            backend,
            home,
            sessions: Mutex::default(),
            files: Mutex::default(),
            catalog_version: AtomicU64::new(0),
            programs: Programs::default(),
            global_names: GlobalNames::default(),
            system: system::ServerState::default(),
            linked: Default::default(),
            bells: Default::default(),
        })))
    }

    /// The databases as they are now, each with where this process reaches it.
    pub fn databases(&self) -> rowtide_db::Result<Vec<(String, Location)>> {
        let named = match self.engine() {
            Engine::Postgres => postgres_databases(&mut self.locate(&self.0.home, None).connect()?)?,
            Engine::Sqlite => self.sqlite_databases()?,
        };
        Ok(named.into_iter().map(|(_, name)| (name.clone(), self.locate(&name, None))).collect())
    }

    /// A session for a client that has given a password. On PostgreSQL it acts as that role.
    pub fn login(&self, login: &Login) -> Result<Session, SqlError> {
        let mut session = Session::new(self, login.clone(), false)?;
        let asked = login.database.clone().filter(|name| !name.is_empty());
        let default = match self.engine() {
            Engine::Postgres => log_in_to_postgres(&mut session, asked.as_deref()).map(|()| None)?,
            Engine::Sqlite => session.as_statement(|session| security::authenticate(session, login))?,
        };
        start_in(session, asked.or(default).as_deref())
    }

    /// A session with this process's own rights: the URL's role, or `sa`.
    pub fn trusted_session(&self, database: Option<&str>) -> Result<Session, SqlError> {
        let user = match &self.0.backend {
            Backend::Database(Location::Postgres(settings)) => settings.user().into(),
            _ => "sa".into(),
        };
        start_in(Session::new(self, Login { user, ..Login::default() }, true)?, database)
    }

    /// Gives the embedded server's `sa` this password or, if it has none, a random one, which is returned.
    pub fn init_sa_password(&self, password: Option<&str>) -> rowtide_db::Result<Option<String>> {
        security::init_sa_password(self, password)
    }

    pub(crate) fn engine(&self) -> Engine {
        match self.0.backend {
            Backend::Database(Location::Postgres(_)) => Engine::Postgres,
            _ => Engine::Sqlite,
        }
    }

    /// The database in which sessions start, and which `master` means.
    pub(crate) fn home(&self) -> Arc<str> {
        self.0.home.clone()
    }

    pub(crate) fn folder(&self) -> Option<&Path> {
        match &self.0.backend {
            Backend::Folder(folder) => Some(folder),
            Backend::Database(_) => None,
        }
    }

    pub(crate) fn system(&self) -> &system::ServerState {
        &self.0.system
    }

    pub(crate) fn linked(&self) -> &crate::linked::Registry {
        &self.0.linked
    }

    pub(crate) fn bells(&self) -> &crate::broker::Bells {
        &self.0.bells
    }

    pub(crate) fn programs(&self) -> &Programs {
        &self.0.programs
    }

    pub(crate) fn global_names(&self) -> &GlobalNames {
        &self.0.global_names
    }

    /// Where a database is. With a `login`, PostgreSQL is reached as that role alone.
    pub(crate) fn locate(&self, database: &str, login: Option<&Login>) -> Location {
        match &self.0.backend {
            Backend::Folder(folder) => Location::Sqlite(file_of(folder, database)),
            Backend::Database(Location::Postgres(settings)) => {
                let settings = settings.with_database(database);
                Location::Postgres(Box::new(match login {
                    Some(login) => settings.as_role(&login.user, &login.password),
                    None => settings,
                }))
            }
            Backend::Database(file) => file.clone(),
        }
    }

    pub(crate) fn sqlite_databases(&self) -> rowtide_db::Result<Vec<(i32, String)>> {
        let Some(folder) = self.folder() else {
            return Ok(vec![(database_id(&self.0.home), self.0.home.to_string())]);
        };
        let mut databases = Vec::new();
        for entry in std::fs::read_dir(folder)? {
            let path = entry?.path();
            if let Some(name) = path.file_stem().and_then(|name| name.to_str())
                && path.extension().is_some_and(|extension| extension == FILE_EXTENSION)
            {
                databases.push((database_id(name), name.to_owned()));
            }
        }
        databases.sort();
        Ok(databases)
    }

    /// What the sessions that have a SQLite database open share.
    pub(crate) fn shared_file(&self, database: &Arc<str>) -> Arc<SharedFile> {
        let mut files = lock(&self.0.files);
        files.get(database).and_then(Weak::upgrade).unwrap_or_else(|| {
            let file = Arc::new(SharedFile::default());
            files.insert(database.clone(), Arc::downgrade(&file));
            file
        })
    }

    pub(crate) fn is_in_use(&self, database: &str) -> bool {
        lock(&self.0.files).get(database).is_some_and(|file| file.strong_count() > 0)
    }

    pub(crate) fn catalog_version(&self) -> u64 {
        self.0.catalog_version.load(Ordering::Acquire)
    }

    pub(crate) fn raise_catalog_version(&self) {
        self.0.catalog_version.fetch_add(1, Ordering::Release);
    }

    pub(crate) fn take_session_id(&self) -> Result<u16> {
        let mut taken = lock(&self.0.sessions);
        let free = SESSION_IDS.into_iter().find(|id| taken.insert(*id));
        free.ok_or_else(|| {
            Error::new(17809, "The maximum number of user connections has been reached.").severity(20)
        })
    }

    pub(crate) fn free_session_id(&self, id: u16) {
        lock(&self.0.sessions).remove(&id);
    }
}

/// A role may lack the right to connect to the first database, so the one it asks for is tried first.
fn log_in_to_postgres(session: &mut Session, asked: Option<&str>) -> Result<()> {
    let home = session.server.home();
    let asked = asked.filter(|name| !SYSTEM_DATABASES.iter().any(|system| same_name(system, name)));
    let mut failure = None;
    for database in asked.map(Arc::from).into_iter().chain([home]) {
        session.database = database;
        match session.link() {
            Ok(_) => return security::require_proof(session),
            Err(error) => failure = Some(error),
        }
    }
    // Why a login failed is not for the client to know, unless the server is down.
    let refused =
        || Error::new(18456, format!("Login failed for user '{}'.", session.login.user)).severity(14);
    Err(failure.filter(|error| error.ends == Ends::Session).unwrap_or_else(refused))
}

fn start_in(mut session: Session, database: Option<&str>) -> Result<Session, SqlError> {
    let name = database.map_or_else(|| session.database.to_string(), Into::into);
    let entered = session.as_statement(|session| {
        session.database = session.find_database(&name)?.ok_or_else(|| Error::no_database(&name))?;
        session.link()?;
        session.require(Right::Connect, &ObjectName::default())
    });
    entered.map_err(|error| {
        let cause = error.sql.message;
        SqlError::new(
            4060,
            format!("Cannot open database \"{name}\" requested by the login. The login failed. {cause}"),
        )
        .severity(11)
    })?;
    session.first_database = session.database.clone();
    session.close_idle_links();
    Ok(session)
}

pub(crate) fn postgres_databases(db: &mut Connection) -> rowtide_db::Result<Vec<(i32, String)>> {
    db.query(
        "SELECT oid::int, datname FROM pg_database WHERE datallowconn AND NOT datistemplate ORDER BY oid",
        &[],
    )
}

/// A file has no number of its own. SQL Server's first four databases are its system ones.
fn database_id(name: &str) -> i32 {
    if name == "master" { 1 } else { crate::catalog::sqlite::id_of_name(name) }
}

pub(crate) fn file_of(folder: &Path, database: &str) -> PathBuf {
    folder.join(format!("{database}.{FILE_EXTENSION}"))
}

/// It holds password hashes, so it is its owner's alone.
fn create_folder(folder: &Path) -> std::io::Result<()> {
    let mut builder = std::fs::DirBuilder::new();
    #[cfg(unix)]
    std::os::unix::fs::DirBuilderExt::mode(&mut builder, 0o700);
    builder.recursive(true).create(folder)
}

pub(crate) fn create_file(path: &Path) -> rowtide_db::Result<()> {
    Ok(rusqlite::Connection::open(path)?.execute_batch("PRAGMA journal_mode = WAL")?)
}
