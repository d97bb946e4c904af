//! One session on a linked server.

use std::io::ErrorKind;
use std::net::TcpStream;
use std::sync::Arc;

use rowtide_db::state::servers::Route;
use rowtide_db::tds::{self, Transport};
use rowtide_db::{Engine, Location, Remote};
use rowtide_model::tsql::{Argument, Called, Login, Sink};

use super::options::Options;
use crate::backend::Interrupt;
use crate::run::Collector;
use crate::{Backend, Server, Session};

/// A server, and who asks for it.
#[derive(Clone)]
pub struct Address {
    pub route: Route,
    pub options: Options,
    pub login: Login,
    pub is_trusted: bool,
}

pub enum Request {
    Batch(String),
    Call(String, Vec<Argument>),
}

pub enum Peer {
    /// T-SQL is translated in this process, for the remote PostgreSQL or SQLite database.
    Translated(Box<Session>),
    Tds(rowtide_tds::Client<Transport>, Arc<TcpStream>),
}

impl Address {
    pub fn name(&self) -> &str {
        &self.route.server().name
    }

    /// Whether it would lend rights that nobody has chosen to give to this login: those of the URL's
    /// user, or all rights to a file.
    pub fn is_for_administrators(&self) -> bool {
        self.route.is_default() || (self.route.uses_self() && !self.route.server().url.contains("://"))
    }

    /// A login's password may have changed since the connections were made.
    pub fn serves(&self, login: &Login) -> bool {
        !self.route.uses_self() || self.login.password == login.password
    }

    fn remote(&self) -> rowtide_db::Result<Remote> {
        let Login { user, password, .. } = &self.login;
        let mut remote = match self.route.remote()? {
            remote if !self.route.uses_self() => remote,
            remote if self.is_trusted => remote.with_login(Some(user), None),
            Remote::Database(Location::Postgres(settings)) => {
                Remote::Database(Location::Postgres(settings.as_role(user, password).into()))
            }
            remote => remote.with_login(Some(user), Some(password.clone())),
        };
        if let Some(limit) = self.options.own_connect_limit() {
            remote = remote.within(limit);
        }
        Ok(self.options.origin.catalog.iter().fold(remote, |remote, catalog| remote.in_database(catalog)))
    }

    pub fn connect(&self) -> rowtide_db::Result<Peer> {
        let database = self.options.origin.catalog.clone();
        let mut session = match self.remote()? {
            Remote::Tds(settings) => {
                let (transport, socket) = tds::log_in(&settings)?;
                return Ok(Peer::Tds(rowtide_tds::Client::new(transport, tds::code_page), socket.into()));
            }
            Remote::Database(location) => Server::open(Backend::Database(location))?.trusted_session(None)?,
            Remote::Folder(folder) => {
                let server = Server::open(Backend::Folder(folder))?;
                match self.route.credentials()? {
                    Some((user, password)) => {
                        server.login(&Login { user, password, database, ..Login::default() })?
                    }
                    None => server.trusted_session(database.as_deref())?,
                }
            }
        };
        session.linked.is_peer = true;
        Ok(Peer::Translated(session.into()))
    }
}

impl Peer {
    /// Stops what it is running, from another thread. It is of no more use after that.
    pub fn interrupt(&self) -> Interrupt {
        match self {
            Peer::Translated(session) => {
                let canceller = session.canceller();
                Arc::new(move || canceller.cancel())
            }
            Peer::Tds(_, socket) => {
                let socket = socket.clone();
                Arc::new(move || drop(socket.shutdown(std::net::Shutdown::Both)))
            }
        }
    }

    /// An `Err` is why the connection has failed.
    pub fn run(&mut self, request: Request, sink: &mut dyn Sink) -> Result<Called, String> {
        match (self, request) {
            (Peer::Translated(session), Request::Batch(text)) => {
                Ok(Called { outcome: session.run_batch(&text, sink), status: None, outputs: Vec::new() })
            }
            (Peer::Translated(session), Request::Call(name, arguments)) => {
                Ok(session.call(&name, arguments, sink))
            }
            (Peer::Tds(client, _), Request::Batch(text)) => client.batch(&text, sink),
            (Peer::Tds(client, _), Request::Call(name, arguments)) => client.call(&name, &arguments, sink),
        }
        .map_err(|error| error.message)
    }

    pub fn is_in_transaction(&self) -> bool {
        match self {
            Peer::Translated(session) => session.transaction.count > 0,
            Peer::Tds(client, _) => client.is_in_transaction(),
        }
    }

    /// Finds out without running a statement.
    pub fn is_alive(&mut self) -> bool {
        match self {
            Peer::Translated(session) => session.links.iter_mut().all(|link| {
                let db = link.connection();
                db.engine() == Engine::Sqlite || db.postgres().client().check_connection().is_ok()
            }),
            Peer::Tds(_, socket) => {
                let peeked = socket.set_nonblocking(true).and_then(|()| socket.peek(&mut [0]));
                let is_silent = peeked.is_err_and(|error| error.kind() == ErrorKind::WouldBlock);
                socket.set_nonblocking(false).is_ok() && is_silent
            }
        }
    }

    /// Makes it as it was at login. False if that has failed.
    pub fn reset(&mut self) -> bool {
        match self {
            Peer::Translated(session) => session.reset(false).is_ok(),
            Peer::Tds(client, _) => {
                // The reset itself waits for the next request, and locks must not.
                let mut sink = Collector { results: Vec::new(), outer: None };
                let is_settled = !client.is_in_transaction() || client.batch("ROLLBACK", &mut sink).is_ok();
                client.reset();
                is_settled
            }
        }
    }
}
