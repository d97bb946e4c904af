//! One client's state.

use std::sync::Arc;
use std::time::{Duration, Instant};

use jiff::Timestamp;
use rowtide_db::{Connection, Engine, Location};
use rowtide_model::tsql::{Isolation, Login, SqlError, SqlValue};

use crate::backend::{Canceller, Intent, Link};
use crate::catalog::{self, Object, Table};
use crate::error::{Error, Result};
use crate::extension::{Access, Right};
use crate::functions::session::Random;
use crate::run::{Cursors, Frame, Plans, Prepared, Temporaries, Transaction};
use crate::syntax::{InsertBulk, ObjectName, same_name};
use crate::{Server, security, system};

/// A client's connection to a [`Server`]. It runs one request at a time.
pub struct Session {
    pub(crate) server: Server,
    pub(crate) id: u16,
    /// Its password is kept, since PostgreSQL needs it for each further database.
    pub(crate) login: Login,
    /// It came through [`Server::trusted_session`], and has every right that this process has.
    pub(crate) is_trusted: bool,
    pub(crate) database: Arc<str>,
    pub(crate) first_database: Arc<str>,
    /// One for each database that has been used.
    pub(crate) links: Vec<Link>,
    pub(crate) canceller: Canceller,
    pub(crate) options: Options,
    pub(crate) transaction: Transaction,
    pub(crate) temporaries: Temporaries,
    /// The running batch, and the procedures and strings that it has entered.
    pub(crate) frames: Vec<Frame>,
    pub(crate) plans: Plans,
    pub(crate) prepared: Prepared,
    pub(crate) pending_bulk: Option<InsertBulk>,
    pub(crate) last: Last,
    /// The errors that the running `CATCH` blocks have caught.
    pub(crate) caught: Vec<SqlError>,
    pub(crate) random: Random,
    pub(crate) cursors: Cursors,
    pub(crate) system: system::SessionState,
    pub(crate) broker: crate::broker::SessionState,
    pub(crate) linked: crate::linked::SessionState,
}

/// What `SET` changes. A procedure's changes end with it.
#[derive(Clone, Debug)]
pub(crate) struct Options {
    pub no_count: bool,
    pub xact_abort: bool,
    pub implicit_transactions: bool,
    pub format_only: bool,
    /// `STATISTICS PROFILE`
    pub shows_profile: bool,
    pub isolation: Isolation,
    pub lock_timeout: Option<Duration>,
    pub date_first: u8,
    pub text_size: i32,
    /// Zero for no limit.
    pub row_limit: u64,
    /// The database and id of the table that has `IDENTITY_INSERT` on.
    pub identity_insert: Option<(Arc<str>, i32)>,
}

impl Default for Options {
    fn default() -> Options {
        Options {
            no_count: false,
            xact_abort: false,
            implicit_transactions: false,
            format_only: false,
            shows_profile: false,
            isolation: Isolation::ReadCommitted,
            lock_timeout: None,
            date_first: 7,
            text_size: i32::MAX,
            row_limit: 0,
            identity_insert: None,
        }
    }
}

/// What earlier statements left behind.
#[derive(Default)]
pub(crate) struct Last {
    pub row_count: u64,
    pub error: i32,
    pub identity: SqlValue,
    /// `SCOPE_IDENTITY()` of the batches themselves.
    pub scope_identity: SqlValue,
    /// When the running statement first asked for the time.
    pub now: Option<Timestamp>,
}

impl Session {
    pub(crate) fn new(server: &Server, login: Login, is_trusted: bool) -> Result<Session> {
        Ok(Session {
            id: server.take_session_id()?,
            database: server.home(),
            first_database: server.home(),
            server: server.clone(),
            login,
            is_trusted,
            links: Vec::new(),
            canceller: Canceller::default(),
            options: Options::default(),
            transaction: Transaction::default(),
            temporaries: Temporaries::default(),
            frames: Vec::new(),
            plans: Plans::default(),
            prepared: Prepared::default(),
            pending_bulk: None,
            last: Last::default(),
            caught: Vec::new(),
            random: Random::default(),
            cursors: Cursors::default(),
            system: system::SessionState::default(),
            broker: Default::default(),
            linked: Default::default(),
        })
    }

    /// What `@@SPID` gives.
    pub fn id(&self) -> u16 {
        self.id
    }

    /// The name of the current database.
    pub fn database(&self) -> &str {
        &self.database
    }

    pub fn canceller(&self) -> Canceller {
        self.canceller.clone()
    }

    pub(crate) fn engine(&self) -> Engine {
        self.server.engine()
    }

    /// Where another connection, with this session's role, finds the current database.
    pub(crate) fn location(&self) -> Location {
        self.server.locate(&self.database, (!self.is_trusted).then_some(&self.login))
    }

    /// The connection to the current database.
    pub(crate) fn link(&mut self) -> Result<&mut Link> {
        if let Some(index) = self.links.iter().position(|link| link.database == self.database) {
            return Ok(&mut self.links[index]);
        }
        let link = Link::open(&self.server, self.database.clone(), &self.location(), &self.canceller)?;
        self.links.push(link);
        Ok(self.links.last_mut().expect("one has just been added"))
    }

    /// Reads the current database as the running statement sees it.
    pub(crate) fn read<T>(&mut self, work: impl FnOnce(&mut Connection) -> Result<T>) -> Result<T> {
        work(self.enter(Intent::Read)?.connection())
    }

    /// Writes to the current database as part of the running statement, and of the open transaction.
    pub(crate) fn write<T>(&mut self, work: impl FnOnce(&mut Connection) -> Result<T>) -> Result<T> {
        let link = self.enter(Intent::Write)?;
        link.with_own_search_path(work)
    }

    /// For work that makes its own transactions, such as enabling capture. It takes effect at once, so
    /// `what` is refused while the session's transaction has written something.
    pub(crate) fn alone<T>(
        &mut self,
        what: &str,
        work: impl FnOnce(&mut Connection) -> Result<T>,
    ) -> Result<T> {
        let link = self.link()?;
        if !link.leave_snapshot()? {
            let message = format!(
                "The procedure '{what}' cannot be executed within a transaction that has made changes."
            );
            return Err(Error::new(15002, message));
        }
        link.with_own_search_path(work)
    }

    /// The names of all databases, each with what `DB_ID` gives.
    pub(crate) fn databases(&mut self) -> Result<Vec<(i32, String)>> {
        match self.engine() {
            Engine::Postgres => self.look_up(|db| Ok(crate::server::postgres_databases(db)?)),
            Engine::Sqlite => Ok(self.server.sqlite_databases()?),
        }
    }

    /// The exact name of the database that `name` means. `master`, `msdb` and `tempdb` always mean one.
    pub(crate) fn find_database(&mut self, name: &str) -> Result<Option<Arc<str>>> {
        if let Some(link) = self.links.iter().find(|link| *link.database == *name) {
            return Ok(Some(link.database.clone()));
        }
        let found =
            self.databases()?.into_iter().map(|(_, known)| known).filter(|known| same_name(known, name));
        let is_system = || crate::server::SYSTEM_DATABASES.iter().any(|system| same_name(system, name));
        Ok(found
            .min_by_key(|known| known != name)
            .map(Arc::from)
            .or_else(|| is_system().then(|| self.server.home())))
    }

    /// The database that an object's name gives, or else the current one.
    pub(crate) fn database_of(&mut self, name: &ObjectName) -> Result<Option<Arc<str>>> {
        match &name.database {
            Some(database) if !name.is_temporary() => self.find_database(database),
            _ => Ok(Some(self.database.clone())),
        }
    }

    /// Runs `work` with another current database.
    pub(crate) fn within<T>(
        &mut self,
        database: &Arc<str>,
        work: impl FnOnce(&mut Session) -> Result<T>,
    ) -> Result<T> {
        if *database == self.database {
            return work(self);
        }
        let outer = std::mem::replace(&mut self.database, database.clone());
        let outcome = self.require(Right::Connect, &ObjectName::default()).and_then(|()| work(self));
        self.database = outer;
        outcome
    }

    pub(crate) fn require(&mut self, right: Right, object: &ObjectName) -> Result<()> {
        let object = ObjectName { schema: Some(object.schema_or_dbo().into()), ..object.clone() };
        security::check(self, &Access { right, object, columns: Vec::new(), module: self.running_module() })
    }

    /// Reads the catalog, which starts no snapshot.
    pub(crate) fn look_up<T>(&mut self, work: impl FnOnce(&mut Connection) -> Result<T>) -> Result<T> {
        work(self.enter(Intent::Catalog)?.connection())
    }

    /// A user's object or a temporary table. One that is found is remembered until it changes.
    pub(crate) fn object(&mut self, name: &ObjectName) -> Result<Option<Object>> {
        if name.is_temporary() {
            return Ok(self.temporary(&name.name)?.map(Object::Table));
        }
        let Some(database) = self.database_of(name)? else { return Ok(None) };
        // Inside a procedure, a name with no schema is first looked for beside the procedure.
        let own_schema =
            self.frames.last().and_then(|frame| frame.module.as_ref()).map(|module| module.schema.clone());
        let own_schema = own_schema.filter(|schema| name.schema.is_none() && schema != "dbo");
        self.within(&database, |session| {
            for schema in own_schema.as_deref().into_iter().chain([name.schema_or_dbo()]) {
                if let Some(object) = session.cached_object(schema, &name.name)? {
                    return Ok(Some(object));
                }
            }
            Ok(None)
        })
    }

    fn cached_object(&mut self, schema: &str, name: &str) -> Result<Option<Object>> {
        let (key, database) = ((schema.to_owned(), name.to_owned()), self.database.clone());
        if let Some(object) = self.link()?.objects.get(&key) {
            return Ok(Some(object.clone()));
        }
        let loaded = self.look_up(|db| {
            let Some(entry) = catalog::find(db, schema, name)? else { return Ok(None) };
            let stamp = (entry.id, catalog::stamp(db, &[entry.id])?[0]);
            Ok(catalog::load(db, &database, entry)?.map(|object| (object, stamp)))
        })?;
        let Some((object, stamp)) = loaded else { return Ok(None) };
        let link = self.link()?;
        link.stamps.push(stamp);
        link.objects.insert(key, object.clone());
        Ok(Some(object))
    }

    /// The table of this name, if there is one.
    pub(crate) fn table(&mut self, name: &ObjectName) -> Result<Option<Arc<Table>>> {
        Ok(match self.object(name)? {
            Some(Object::Table(table)) => Some(table),
            _ => None,
        })
    }

    /// Makes every session of this process plan its statements anew, now and when the open transaction ends.
    pub(crate) fn catalog_changed(&mut self) {
        self.server.raise_catalog_version();
        self.transaction.has_changed_catalog = true;
        self.forget_catalog();
    }

    /// Sleeps, unless the request is cancelled.
    pub(crate) fn pause(&self, duration: Duration) -> Result<()> {
        self.canceller.sleep_until(Instant::now() + duration)
    }

    /// The time, which stays the same throughout a statement. Microseconds are what PostgreSQL keeps.
    pub(crate) fn now(&mut self) -> Timestamp {
        *self.last.now.get_or_insert_with(|| {
            let now = Timestamp::now();
            Timestamp::from_microsecond(now.as_microsecond()).unwrap_or(now)
        })
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        self.abandon_transaction();
        system::release(self, true);
        self.server.free_session_id(self.id);
    }
}
