//! Accepting connections, each on its own thread, until asked to stop.

use std::io::{self, ErrorKind};
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener, TcpStream, ToSocketAddrs};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};
use std::thread::{self, Scope};
use std::time::Duration;

use socket2::{SockRef, TcpKeepalive};

use crate::watch::Client;
use crate::{Backend, Certificate, connection, lock};

/// The longest that a cancel goes unnoticed.
const WATCH_INTERVAL: Duration = Duration::from_millis(20);
/// Connections beyond the limit on sessions that are still served, if only to be told of it.
const SPARE_CONNECTIONS: usize = 256;

/// Which clients must encrypt their whole session. Any client may.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Encryption {
    /// Those that are not on this machine's loopback.
    Remote,
    Always,
    Optional,
}

#[derive(Clone)]
pub struct Settings {
    pub certificate: Certificate,
    pub encryption: Encryption,
    /// From the connection to the end of the login.
    pub login_timeout: Duration,
    /// In bytes, of a batch, a procedure call or one row of a bulk load.
    pub max_request_size: usize,
    pub max_sessions: usize,
}

impl Settings {
    pub fn new(certificate: Certificate) -> Settings {
        Settings {
            certificate,
            encryption: Encryption::Remote,
            login_timeout: Duration::from_secs(15),
            max_request_size: 64 * 1024 * 1024,
            max_sessions: 1000,
        }
    }

    pub(crate) fn must_encrypt(&self, peer: SocketAddr) -> bool {
        match self.encryption {
            Encryption::Remote => !peer.ip().to_canonical().is_loopback(),
            Encryption::Always => true,
            Encryption::Optional => false,
        }
    }
}

pub struct Listener {
    socket: TcpListener,
    address: SocketAddr,
    settings: Settings,
    clients: Mutex<Vec<Arc<Client>>>,
    sessions: AtomicUsize,
}

impl Listener {
    pub fn bind(address: impl ToSocketAddrs, settings: Settings) -> io::Result<Listener> {
        let socket = TcpListener::bind(address)?;
        // A pool that opens all its connections at once overflows the standard library's queue.
        SockRef::from(&socket).listen(1024)?;
        let address = socket.local_addr()?;
        Ok(Listener { socket, address, settings, clients: Mutex::default(), sessions: AtomicUsize::new(0) })
    }

    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// Serves until `stop` is set. Then cancels what is running, and waits for the sessions to end.
    pub fn serve(&self, backend: &impl Backend, stop: &AtomicBool) {
        thread::scope(|scope| {
            let acceptor = scope.spawn(|| self.accept(scope, backend, stop));
            loop {
                let is_stopping = stop.load(Ordering::Relaxed);
                let is_accepting = !acceptor.is_finished();
                let clients = lock(&self.clients).clone();
                if is_stopping && is_accepting {
                    self.wake_acceptor();
                } else if is_stopping && clients.is_empty() {
                    return;
                }
                for client in clients {
                    if is_stopping {
                        client.close();
                    }
                    client.look(is_stopping);
                }
                thread::sleep(WATCH_INTERVAL);
            }
        });
    }

    fn accept<'s, B: Backend>(&'s self, scope: &'s Scope<'s, '_>, backend: &'s B, stop: &AtomicBool) {
        while !stop.load(Ordering::Relaxed) {
            if let Err(error) =
                self.socket.accept().and_then(|(socket, _)| self.admit(socket, scope, backend))
            {
                tracing::warn!("cannot take a TDS connection: {error}");
                // The usual cause is a lack of file descriptors or threads, which takes time to pass.
                thread::sleep(WATCH_INTERVAL);
            }
        }
    }

    /// Nothing else interrupts `accept` on every system.
    fn wake_acceptor(&self) {
        let mut address = self.address;
        if address.ip().is_unspecified() {
            address.set_ip(if address.is_ipv4() {
                Ipv4Addr::LOCALHOST.into()
            } else {
                Ipv6Addr::LOCALHOST.into()
            });
        }
        let _ = TcpStream::connect_timeout(&address, WATCH_INTERVAL);
    }

    fn admit<'s, B: Backend>(
        &'s self,
        socket: TcpStream,
        scope: &'s Scope<'s, '_>,
        backend: &'s B,
    ) -> io::Result<()> {
        let peer = socket.peer_addr()?;
        socket.set_nodelay(true)?;
        // A client that vanishes must not hold its transaction's locks for ever.
        SockRef::from(&socket).set_tcp_keepalive(&TcpKeepalive::new().with_time(Duration::from_secs(30)))?;
        let mut clients = lock(&self.clients);
        if clients.len() >= self.settings.max_sessions + SPARE_CONNECTIONS {
            return Err(io::Error::other(format!("{} are open already", clients.len())));
        }
        let client = Arc::new(Client::new(socket, self.settings.login_timeout));
        let served = client.clone();
        thread::Builder::new().name(format!("tds {peer}")).stack_size(B::STACK_SIZE).spawn_scoped(
            scope,
            move || {
                self.run(&served, peer, backend);
                served.close();
                lock(&self.clients).retain(|other| !Arc::ptr_eq(other, &served));
            },
        )?;
        clients.push(client);
        Ok(())
    }

    fn run(&self, client: &Client, peer: SocketAddr, backend: &impl Backend) {
        let serve = || connection::serve(client, peer, &self.settings, &self.sessions, backend);
        // A client that merely hangs up is not worth a line.
        if let Ok(Err(error)) = catch_unwind(AssertUnwindSafe(serve))
            && matches!(error.kind(), ErrorKind::InvalidData | ErrorKind::PermissionDenied)
        {
            tracing::warn!("closed the TDS connection from {peer}: {}", error.to_string().escape_debug());
        }
    }
}
