//! Finding a linked server, and as whom a session reaches it.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use rowtide_db::state::servers::{self, LinkedServer, Route};
use rowtide_db::{Connection, Location};

use super::options::Options;
use super::peer::Address;
use super::pool::Pool;
use crate::backend::lock;
use crate::error::{Error, Result};
use crate::{Server, Session, security};

/// Another process's change to a server counts after this long at most.
const FRESH_FOR: Duration = Duration::from_millis(20);

/// A server's view of its linked servers. It reads them with this process's own rights, since no
/// login may read their passwords.
#[derive(Default)]
pub struct Registry(Mutex<State>);

#[derive(Default)]
struct State {
    db: Option<Connection>,
    read_at: Option<Instant>,
    known: Vec<Known>,
}

struct Known {
    server: LinkedServer,
    /// By the local login's name, and whether the session is trusted.
    pools: HashMap<(String, bool), Arc<Pool>>,
}

impl State {
    fn connection(&mut self, server: &Server) -> rowtide_db::Result<&mut Connection> {
        if self.db.is_none() {
            self.db = Some(server.locate(&server.home(), None).connect()?);
        }
        Ok(self.db.as_mut().expect("it has just been opened"))
    }

    /// A server that has changed loses its pools, and their connections close as they fall idle.
    fn refresh(&mut self, server: &Server) -> rowtide_db::Result<()> {
        let started = Instant::now();
        let listed = servers::list(self.connection(server)?).or_else(|_| {
            // The database may have restarted.
            self.db = None;
            servers::list(self.connection(server)?)
        })?;
        let mut old = std::mem::take(&mut self.known);
        for server in listed {
            let kept =
                old.iter().position(|known| known.server == server).map(|place| old.swap_remove(place));
            self.known.push(kept.unwrap_or(Known { server, pools: HashMap::new() }));
        }
        self.read_at = Some(started);
        Ok(())
    }

    fn position(&self, name: &str) -> Option<usize> {
        let key = name.trim().to_lowercase();
        self.known.iter().position(|known| known.server.key == key)
    }
}

/// Runs `work` on the database that holds the linked servers. Its changes count from the next statement.
pub(super) fn with_home<T>(session: &Session, work: impl FnOnce(&mut Connection) -> Result<T>) -> Result<T> {
    let mut state = lock(&session.server.linked().0);
    state.refresh(&session.server)?;
    state.read_at = None;
    work(state.connection(&session.server)?)
}

/// A remote database's own list of servers must not make this process read its secrets, or open its files.
fn refuse_second_hop(session: &Session) -> Result<()> {
    match session.linked.is_peer {
        true => {
            Err(Error::unsupported("the linked servers of a linked server, unless it is reached over TDS"))
        }
        false => Ok(()),
    }
}

/// The name under which a login's mapping is stored. Only PostgreSQL tells roles apart by letter case.
pub(super) fn login_key(session: &Session, login: &str) -> String {
    session.engine().pick(login.to_owned(), login.to_lowercase())
}

/// The connections of the session's login to a server.
pub(super) fn pool(session: &mut Session, name: &str) -> Result<Arc<Pool>> {
    refuse_second_hop(session)?;
    let pool = find_pool(session, name)?;
    if pool.address.is_for_administrators() && !is_administrator(session)? {
        return Err(no_mapping(name));
    }
    Ok(pool)
}

/// On PostgreSQL that is a superuser, or the role that this process runs as.
fn is_administrator(session: &mut Session) -> Result<bool> {
    if session.is_trusted || session.linked.administrator_at.is_some_and(|time| time.elapsed() < FRESH_FOR) {
        return Ok(true);
    }
    let own = session.server.locate(&session.database, None);
    let is_own_role = matches!(own, Location::Postgres(settings) if settings.user() == session.login.user);
    let is_administrator = is_own_role || security::is_sysadmin(session)?;
    session.linked.administrator_at = is_administrator.then(Instant::now);
    Ok(is_administrator)
}

pub fn require_administrator(session: &mut Session) -> Result<()> {
    refuse_second_hop(session)?;
    if is_administrator(session)? { Ok(()) } else { Err(security::not_allowed()) }
}

fn find_pool(session: &Session, name: &str) -> Result<Arc<Pool>> {
    let mut state = lock(&session.server.linked().0);
    if state.read_at.is_none_or(|time| time.elapsed() > FRESH_FOR) || state.position(name).is_none() {
        state.refresh(&session.server)?;
    }
    let place = state.position(name).ok_or_else(|| unknown(name))?;
    let key = (login_key(session, &session.login.user), session.is_trusted);
    if let Some(pool) = state.known[place].pools.get(&key).filter(|pool| pool.address.serves(&session.login))
    {
        return Ok(pool.clone());
    }
    let server = state.known[place].server.clone();
    let route = Route::find(state.connection(&session.server)?, &server, Some(&key.0))?;
    let address = Address {
        route: route.ok_or_else(|| no_mapping(name))?,
        options: Options::of(&server),
        login: session.login.clone(),
        is_trusted: session.is_trusted,
    };
    let pool = Arc::new(Pool::new(address));
    state.known[place].pools.insert(key, pool.clone());
    Ok(pool)
}

fn unknown(name: &str) -> Error {
    let message = format!(
        "Could not find server '{name}' in sys.servers. Verify that the correct server name was specified, or \
         add it with sp_addlinkedserver."
    );
    Error::new(7202, message).severity(11)
}

fn no_mapping(name: &str) -> Error {
    let message = format!(
        "Access to the remote server '{name}' is denied because no login-mapping exists. An administrator adds \
         one with sp_addlinkedsrvlogin."
    );
    Error::new(7416, message)
}
