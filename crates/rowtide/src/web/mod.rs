//! The HTTP listener: the dashboard, `/metrics` and `/healthz`.
//!
//! Pages are rendered here, with every value escaped. A small script fetches them with the token in a
//! header, so there is no cookie for another site, or another port, to make use of.

mod chart;
mod metrics;
mod pages;
mod routes;

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use tokio::time::timeout;

use crate::service::monitor::Monitor;
use crate::{Error, Result, Stop};

const MOST_CONNECTIONS: usize = 256;

/// Each may hold a connection to a database.
const MOST_PAGES_AT_ONCE: usize = 4;

const LONGEST_HEADER: usize = 16 * 1024;
const HEADER_PATIENCE: Duration = Duration::from_secs(10);
const LOOK_FOR_STOP: Duration = Duration::from_millis(100);

pub(crate) struct Listener {
    socket: std::net::TcpListener,
    address: SocketAddr,
}

impl Listener {
    pub fn bind(address: SocketAddr) -> Result<Listener> {
        let socket = std::net::TcpListener::bind(address).map_err(|error| {
            Error::invalid(format!("cannot listen on {address}: {error}"))
                .fix("choose another address with --http, or `--http off`")
        })?;
        socket.set_nonblocking(true)?;
        Ok(Listener { address: socket.local_addr()?, socket })
    }

    pub fn address(&self) -> SocketAddr {
        self.address
    }

    pub fn serve(&self, monitor: Arc<Monitor>, token: &str, stop: &Stop) -> Result<()> {
        let mut builder = tokio::runtime::Builder::new_current_thread();
        let runtime = builder.enable_all().max_blocking_threads(MOST_PAGES_AT_ONCE).build()?;
        let outcome = runtime.block_on(self.accept(routes::router(monitor, token), stop));
        // A page that waits for its database must not hold up the exit.
        runtime.shutdown_background();
        outcome
    }

    async fn accept(&self, router: axum::Router, stop: &Stop) -> Result<()> {
        let (socket, open) = (tokio::net::TcpListener::from_std(self.socket.try_clone()?)?, Arc::new(()));
        let mut http = http1::Builder::new();
        http.timer(TokioTimer::new()).header_read_timeout(HEADER_PATIENCE).max_buf_size(LONGEST_HEADER);
        while !stop.is_requested() {
            let Ok(accepted) = timeout(LOOK_FOR_STOP, socket.accept()).await else { continue };
            let (stream, _) = accepted?;
            if Arc::strong_count(&open) > MOST_CONNECTIONS {
                continue;
            }
            let service = TowerToHyperService::new(router.clone());
            let (connection, counted) = (http.serve_connection(TokioIo::new(stream), service), open.clone());
            tokio::spawn(async move {
                // A broken connection is the client's concern.
                let _ = connection.await;
                drop(counted);
            });
        }
        Ok(())
    }
}
