//! The TDS endpoint, through which SQL Server's clients reach a T-SQL server.
//!
//! ```
//! use rowtide::endpoint::{Certificate, Endpoint, Settings};
//! use rowtide::tsql::{Backend, Server};
//!
//! # let folder = tempfile::tempdir()?;
//! let server = Server::open(Backend::Folder(folder.path().into()))?;
//! server.init_sa_password(Some("a long password"))?;
//! let endpoint = Endpoint::start(&server, "127.0.0.1:0".parse()?, Settings::new(Certificate::generate()?))?;
//! assert_ne!(endpoint.address().port(), 0);
//! # Ok::<(), Box<dyn std::error::Error + Send + Sync>>(())
//! ```

use std::net::SocketAddr;
use std::sync::Arc;

use rowtide_db::BackgroundThread;
use rowtide_model::tsql::{
    Argument, BulkRows, Called, Login, Outcome, Sink, SqlError, SqlType, TransactionRequest,
};
use rowtide_tds::{Cancel, Listener};
pub use rowtide_tds::{Certificate, Encryption, Settings};
use rowtide_tsql::{Server, Session};

use crate::{Error, Result, jobs};

/// Serves clients and runs the jobs of every database, on threads of its own. Dropping it cancels
/// what is running, rolls back what is uncommitted, and waits for both.
pub struct Endpoint {
    address: SocketAddr,
    _listener: BackgroundThread,
    _jobs: jobs::Background,
}

impl Endpoint {
    pub fn start(server: &Server, address: SocketAddr, settings: Settings) -> Result<Endpoint> {
        let listener = Listener::bind(address, settings).map_err(|error| {
            Error::invalid(format!("cannot listen on {address}: {error}"))
                .fix("choose another address with --tds")
        })?;
        let language = Language(server.clone());
        Ok(Endpoint {
            address: listener.address(),
            _jobs: jobs::Background::of_server(server),
            _listener: BackgroundThread::spawn(move |stop| listener.serve(&language, &stop.flag())),
        })
    }

    /// With the port that the system chose, if it was asked to.
    pub fn address(&self) -> SocketAddr {
        self.address
    }
}

/// Joins the protocol to the language. Neither crate knows the other.
struct Language(Server);

struct EndpointSession(Session);

impl rowtide_tds::Backend for Language {
    type Session = EndpointSession;

    const STACK_SIZE: usize = rowtide_tsql::STACK_SIZE;

    fn login(&self, login: &Login) -> Result<EndpointSession, SqlError> {
        self.0.login(login).map(EndpointSession)
    }
}

impl rowtide_tds::Session for EndpointSession {
    fn id(&self) -> u16 {
        self.0.id()
    }

    fn database(&self) -> &str {
        self.0.database()
    }

    fn start_request(&mut self) -> Cancel {
        let canceller = self.0.canceller();
        canceller.clear();
        Arc::new(move || canceller.cancel())
    }

    fn run_batch(&mut self, text: &str, sink: &mut dyn Sink) -> Outcome {
        self.0.run_batch(text, sink)
    }

    fn call(&mut self, procedure: &str, arguments: Vec<Argument>, sink: &mut dyn Sink) -> Called {
        self.0.call(procedure, arguments, sink)
    }

    fn transaction(&mut self, request: TransactionRequest, sink: &mut dyn Sink) -> Outcome {
        self.0.transaction(request, sink)
    }

    fn bulk_load(&mut self, rows: &mut BulkRows<'_>, types: &[SqlType], sink: &mut dyn Sink) -> Outcome {
        self.0.bulk_load(rows, types, sink)
    }

    fn reset(&mut self, keep_transaction: bool) -> Result<(), SqlError> {
        self.0.reset(keep_transaction)
    }
}
