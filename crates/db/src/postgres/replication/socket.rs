//! A socket to a server, with TLS if the settings ask for it.

use std::io::{self, Read, Write};
use std::net::{TcpStream, ToSocketAddrs};
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::BytesMut;
use postgres_protocol::message::frontend;
use rustls::pki_types::ServerName;
use sha2::{Digest, Sha256, Sha384, Sha512};
use socket2::{Domain, SockAddr, TcpKeepalive, Type};
use x509_cert::der::Decode;
use x509_cert::der::oid::db::rfc5912;

use crate::postgres::Settings;
use crate::tls::SslMode;
use crate::{Error, ErrorKind, Result};

/// See [`super::pace`]. Over a slow link so small a window would cap throughput.
const NEARBY_WINDOW: usize = 128 * 1024;
const NEARBY: Duration = Duration::from_micros(500);

pub(super) struct Socket {
    raw: socket2::Socket,
    tls: Option<rustls::ClientConnection>,
    /// The read timeout that is set.
    patience: Duration,
}

pub(super) fn broken(error: io::Error) -> Error {
    Error::new(ErrorKind::Unreachable, format!("the replication connection failed: {error}"))
}

impl Socket {
    /// Connects to the settings' first host.
    pub fn connect(settings: &Settings) -> Result<Socket> {
        let raw = open(settings).map_err(broken)?;
        raw.set_read_timeout(Some(settings.connect_timeout)).map_err(broken)?;
        let mut socket = Socket { raw, tls: None, patience: settings.connect_timeout };
        if settings.tls.mode == SslMode::Disable {
            return Ok(socket);
        }
        let (mut request, mut answer) = (BytesMut::new(), [0]);
        frontend::ssl_request(&mut request);
        socket.write_all(&request).and_then(|()| socket.read_exact(&mut answer)).map_err(broken)?;
        if answer == *b"S" {
            let name = ServerName::try_from(settings.hosts[0].name.clone()).map_err(io::Error::other)?;
            let tls = rustls::ClientConnection::new(Arc::new(settings.tls.client_config()?), name);
            socket.tls = Some(tls.map_err(io::Error::other)?);
        } else if settings.tls.mode != SslMode::Prefer {
            return Err(Error::failed("the server does not offer TLS"));
        }
        Ok(socket)
    }

    /// Fails with `WouldBlock` if nothing comes in time.
    pub fn read_within(&mut self, buffer: &mut [u8], patience: Duration) -> io::Result<usize> {
        if patience.is_zero() {
            self.raw.set_nonblocking(true)?;
            let read = self.read(buffer);
            return self.raw.set_nonblocking(false).and(read);
        }
        if std::mem::replace(&mut self.patience, patience) != patience {
            self.raw.set_read_timeout(Some(patience))?;
        }
        self.read(buffer)
    }

    /// The `tls-server-end-point` of RFC 5929, which ties a SCRAM login to this TLS session.
    pub fn end_point_hash(&self) -> Option<Vec<u8>> {
        let certificate = self.tls.as_ref()?.peer_certificates()?.first()?;
        match x509_cert::Certificate::from_der(certificate).ok()?.signature_algorithm.oid {
            rfc5912::SHA_1_WITH_RSA_ENCRYPTION
            | rfc5912::SHA_256_WITH_RSA_ENCRYPTION
            | rfc5912::ECDSA_WITH_SHA_256 => Some(Sha256::digest(certificate).to_vec()),
            rfc5912::SHA_384_WITH_RSA_ENCRYPTION | rfc5912::ECDSA_WITH_SHA_384 => {
                Some(Sha384::digest(certificate).to_vec())
            }
            rfc5912::SHA_512_WITH_RSA_ENCRYPTION | rfc5912::ECDSA_WITH_SHA_512 => {
                Some(Sha512::digest(certificate).to_vec())
            }
            _ => None,
        }
    }
}

fn open(settings: &Settings) -> io::Result<socket2::Socket> {
    let host = &settings.hosts[0];
    if host.is_socket() {
        let socket = socket2::Socket::new(Domain::UNIX, Type::STREAM, None)?;
        socket.connect(&SockAddr::unix(format!("{}/.s.PGSQL.{}", host.name, host.port))?)?;
        return Ok(socket);
    }
    let mut failure = io::ErrorKind::NotFound.into();
    for address in (host.name.as_str(), host.port).to_socket_addrs()? {
        let start = Instant::now();
        match TcpStream::connect_timeout(&address, settings.connect_timeout) {
            Err(error) => failure = error,
            Ok(stream) => {
                let socket = socket2::Socket::from(stream);
                if address.ip().is_loopback() || start.elapsed() < NEARBY {
                    socket.set_recv_buffer_size(NEARBY_WINDOW)?;
                }
                socket.set_tcp_nodelay(true)?;
                socket.set_tcp_keepalive(&TcpKeepalive::new().with_time(Duration::from_secs(15)))?;
                return Ok(socket);
            }
        }
    }
    Err(failure)
}

impl Read for Socket {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        match &mut self.tls {
            Some(tls) => rustls::Stream::new(tls, &mut self.raw).read(buffer),
            None => self.raw.read(buffer),
        }
    }
}

impl Write for Socket {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        match &mut self.tls {
            Some(tls) => rustls::Stream::new(tls, &mut self.raw).write(bytes),
            None => self.raw.write(bytes),
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        self.tls.as_mut().map_or(Ok(()), |tls| rustls::Stream::new(tls, &mut self.raw).flush())
    }
}
