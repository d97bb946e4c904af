//! The server's certificate, and the two ways in which TDS starts TLS.

use std::error::Error;
use std::io;
use std::path::Path;
use std::sync::Arc;

use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::server::NoServerSessionStorage;
use rustls::version::{TLS12, TLS13};
use rustls::{ServerConfig, ServerConnection};

use crate::handshake::read_message;
use crate::wire::{Wire, kind, violation};

type Failure = Box<dyn Error + Send + Sync>;

/// A certificate chain and its key.
#[derive(Clone)]
pub struct Certificate {
    /// For a handshake inside PRELOGIN packets. Drivers frame only TLS 1.2 correctly there.
    wrapped: Arc<ServerConfig>,
    /// For TDS 8, where TLS comes first.
    strict: Arc<ServerConfig>,
}

impl Certificate {
    /// A self-signed certificate for `localhost`, whose key is never stored.
    pub fn generate() -> Result<Certificate, Failure> {
        let made = rcgen::generate_simple_self_signed(["localhost", "127.0.0.1", "::1"].map(String::from))?;
        Certificate::new(vec![made.cert.into()], made.signing_key.into())
    }

    /// Reads two PEM files.
    pub fn load(chain: &Path, key: &Path) -> Result<Certificate, Failure> {
        let certificates = CertificateDer::pem_file_iter(chain)
            .and_then(Iterator::collect)
            .map_err(|error| format!("{}: {error}", chain.display()))?;
        let key = PrivateKeyDer::from_pem_file(key).map_err(|error| format!("{}: {error}", key.display()))?;
        Certificate::new(certificates, key)
    }

    fn new(chain: Vec<CertificateDer<'static>>, key: PrivateKeyDer<'static>) -> Result<Certificate, Failure> {
        #[allow(deprecated, reason = "it lacks only post-quantum key exchange, and builds far quicker")]
        let provider = Arc::new(rustls::crypto::ring::default_provider());
        let configure = |versions, protocols| {
            let mut config = ServerConfig::builder_with_provider(provider.clone())
                .with_protocol_versions(versions)?
                .with_no_client_auth()
                .with_single_cert(chain.clone(), key.clone_key())?;
            // A resumed handshake ends with the client's turn, which drivers do not frame.
            config.session_storage = Arc::new(NoServerSessionStorage {});
            config.send_tls13_tickets = 0;
            config.alpn_protocols = protocols;
            Ok::<_, rustls::Error>(Arc::new(config))
        };
        let versions = [&TLS13, &TLS12];
        Ok(Certificate {
            wrapped: configure(&versions[1..], vec![])?,
            strict: configure(&versions, vec![b"tds/8.0".to_vec()])?,
        })
    }

    /// Starts TDS 8's TLS. The handshake runs with the first read.
    pub(crate) fn start_strict(&self, wire: &mut Wire) -> io::Result<()> {
        wire.set_tls(Some(ServerConnection::new(self.strict.clone()).map_err(violation)?))
    }

    /// Runs a handshake whose records travel as PRELOGIN messages.
    pub(crate) fn start_wrapped(&self, wire: &mut Wire) -> io::Result<()> {
        let mut tls = ServerConnection::new(self.wrapped.clone()).map_err(violation)?;
        while tls.is_handshaking() {
            let records = read_message(wire, kind::PRELOGIN)?;
            let accepted = accept(&mut tls, &records);
            // After a failure this is the alert that tells the client why.
            let mut reply = Vec::new();
            while tls.wants_write() {
                tls.write_tls(&mut reply)?;
            }
            wire.send(kind::PRELOGIN, &reply, true)?;
            accepted?;
        }
        wire.set_tls(Some(tls))
    }
}

fn accept(tls: &mut ServerConnection, mut records: &[u8]) -> io::Result<()> {
    while !records.is_empty() && tls.read_tls(&mut records)? > 0 {
        tls.process_new_packets().map_err(violation)?;
    }
    Ok(())
}
