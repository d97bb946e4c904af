//! The socket under the driver, with TDS's TLS handshake.
//!
//! The driver's own TLS would bring a second cryptography library and its long C build. So the
//! PRELOGIN exchange and the handshake happen here, and the driver is told that all is in the clear.

use std::io::{self, Read, Write};
use std::net::{TcpStream, ToSocketAddrs};
use std::sync::Arc;
use std::time::Duration;

use rustls::{ClientConnection, StreamOwned};
use socket2::{SockRef, TcpKeepalive};

use super::Settings;
use crate::tls::SslMode;

const HEADER_SIZE: usize = 8;
const PRELOGIN: u8 = 0x12;
const RESPONSE: u8 = 0x04;

const ENCRYPTION: u8 = 1;
const END_OF_OPTIONS: u8 = 0xFF;
const ON: u8 = 1;
const NOT_SUPPORTED: u8 = 2;
const REQUIRED: u8 = 3;

trait Stream: Read + Write + Send {}
impl<T: Read + Write + Send> Stream for T {}

/// A connection on which the login message comes next.
pub struct Transport {
    stream: Box<dyn Stream>,
    /// The answer to the driver's PRELOGIN. Until that has been read, what it writes goes nowhere.
    answer: io::Cursor<Vec<u8>>,
}

impl Transport {
    /// Also returns a second handle on the socket, whose timeouts are those for connecting.
    pub(super) fn open(settings: &Settings) -> io::Result<(Transport, TcpStream)> {
        let mut socket = connect(settings)?;
        let handle = socket.try_clone()?;
        let encrypts = settings.tls.mode != SslMode::Disable;
        socket.write_all(&packet(PRELOGIN, &prelogin(if encrypts { ON } else { NOT_SUPPORTED })))?;
        let stream: Box<dyn Stream> = match (encrypts, answered_encryption(&read_packet(&mut socket)?)) {
            (true, Some(ON | REQUIRED)) => Box::new(shake_hands(socket, settings)?),
            (true, Some(_)) => return Err(refusal("the server does not encrypt; encrypt=false allows that")),
            (false, Some(ON | REQUIRED)) => return Err(refusal("the server demands encryption")),
            (false, Some(_)) => Box::new(socket),
            (_, None) => return Err(refusal("the server does not speak TDS")),
        };
        Ok((
            Transport { stream, answer: io::Cursor::new(packet(RESPONSE, &prelogin(NOT_SUPPORTED))) },
            handle,
        ))
    }

    fn has_answered(&self) -> bool {
        self.answer.position() as usize == self.answer.get_ref().len()
    }
}

impl Read for Transport {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.has_answered() { self.stream.read(buffer) } else { self.answer.read(buffer) }
    }
}

impl Write for Transport {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.has_answered() { self.stream.write(bytes) } else { Ok(bytes.len()) }
    }

    fn flush(&mut self) -> io::Result<()> {
        self.stream.flush()
    }
}

fn connect(settings: &Settings) -> io::Result<TcpStream> {
    let mut outcome = Err(io::ErrorKind::HostUnreachable.into());
    for address in (&*settings.host, settings.port).to_socket_addrs()? {
        outcome =
            outcome.or_else(|_: io::Error| TcpStream::connect_timeout(&address, settings.connect_timeout));
    }
    let socket = outcome?;
    socket.set_nodelay(true)?;
    socket.set_read_timeout(Some(settings.connect_timeout))?;
    socket.set_write_timeout(Some(settings.connect_timeout))?;
    let probes = TcpKeepalive::new().with_time(Duration::from_secs(15)).with_interval(Duration::from_secs(5));
    SockRef::from(&socket).set_tcp_keepalive(&probes)?;
    Ok(socket)
}

/// The handshake's records travel inside PRELOGIN packets. After it, packets travel inside records.
fn shake_hands(mut socket: TcpStream, settings: &Settings) -> io::Result<impl Stream + use<>> {
    let config =
        settings.tls.client_config_for(&[&rustls::version::TLS12]).map_err(|error| refusal(error.cause()))?;
    let name = settings.host.clone().try_into().map_err(|_| refusal("the host is no valid name"))?;
    let mut tls = ClientConnection::new(Arc::new(config), name).map_err(refusal)?;
    while tls.is_handshaking() || tls.wants_write() {
        let mut records = Vec::new();
        while tls.wants_write() {
            tls.write_tls(&mut records)?;
        }
        if !records.is_empty() {
            socket.write_all(&packet(PRELOGIN, &records))?;
            continue;
        }
        let mut received = &read_packet(&mut socket)?[..];
        while !received.is_empty() {
            tls.read_tls(&mut received)?;
            tls.process_new_packets().map_err(refusal)?;
        }
    }
    Ok(StreamOwned::new(tls, socket))
}

/// Two options, each a tag, an offset and a length; then their values: a version, and `encryption`.
fn prelogin(encryption: u8) -> Vec<u8> {
    vec![0, 0, 11, 0, 6, ENCRYPTION, 0, 17, 0, 1, END_OF_OPTIONS, 9, 0, 0, 0, 0, 0, encryption]
}

fn answered_encryption(answer: &[u8]) -> Option<u8> {
    let mut options = answer.chunks_exact(5).take_while(|option| option[0] != END_OF_OPTIONS);
    let option = options.find(|option| option[0] == ENCRYPTION)?;
    answer.get(usize::from(u16::from_be_bytes([option[1], option[2]]))).copied()
}

fn packet(kind: u8, payload: &[u8]) -> Vec<u8> {
    let [high, low] = ((HEADER_SIZE + payload.len()) as u16).to_be_bytes();
    [&[kind, 1, high, low, 0, 0, 1, 0], payload].concat()
}

fn read_packet(socket: &mut TcpStream) -> io::Result<Vec<u8>> {
    let mut header = [0; HEADER_SIZE];
    socket.read_exact(&mut header)?;
    let size = usize::from(u16::from_be_bytes([header[2], header[3]])).checked_sub(HEADER_SIZE);
    let size = size.filter(|_| [PRELOGIN, RESPONSE].contains(&header[0]));
    let mut payload = vec![0; size.ok_or_else(|| refusal("the server does not speak TDS"))?];
    socket.read_exact(&mut payload).map(|()| payload)
}

fn refusal(cause: impl ToString) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, cause.to_string())
}
