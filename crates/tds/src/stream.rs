use std::io::{self, Read, Write};
use std::net::TcpStream;
use std::sync::Arc;

use rustls::ServerConnection;

/// A socket on which TLS can start and, when only the login is encrypted, stop again.
pub struct Stream {
    pub socket: Arc<TcpStream>,
    pub tls: Option<ServerConnection>,
}

impl Stream {
    pub fn send(&mut self, bytes: &[u8]) -> io::Result<()> {
        let mut socket = &*self.socket;
        let Some(tls) = &mut self.tls else { return socket.write_all(bytes) };
        let mut stream = rustls::Stream::new(tls, &mut socket);
        stream.write_all(bytes)?;
        stream.flush()
    }
}

impl Read for Stream {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let mut socket = &*self.socket;
        match &mut self.tls {
            Some(tls) => rustls::Stream::new(tls, &mut socket).read(buffer),
            None => socket.read(buffer),
        }
    }
}
