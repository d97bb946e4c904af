//! Whole protocol messages over a socket, and the login.

use std::collections::VecDeque;
use std::io::{self, Read, Write};
use std::ops::Range;
use std::time::Duration;

use bytes::BytesMut;
use postgres::config::ChannelBinding as Binding;
use postgres_protocol::authentication::md5_hash;
use postgres_protocol::authentication::sasl::{
    ChannelBinding, SCRAM_SHA_256, SCRAM_SHA_256_PLUS, ScramSha256,
};
use postgres_protocol::message::frontend;

use super::socket::{Socket, broken};
use crate::postgres::Settings;
use crate::{Error, ErrorKind, Result};

const BUFFER_BYTES: usize = 512 * 1024;
const HEADER_BYTES: usize = 5;

pub(super) struct Wire {
    socket: Socket,
    buffer: Vec<u8>,
    unread: Range<usize>,
    /// What has been read from the socket beyond the buffer.
    ahead: VecDeque<u8>,
}

impl Wire {
    pub fn log_in<'a>(
        settings: &'a Settings,
        parameters: impl Iterator<Item = (&'a str, &'a str)>,
    ) -> Result<Wire> {
        let socket = Socket::connect(settings)?;
        let mut wire = Wire { socket, buffer: vec![0; BUFFER_BYTES], unread: 0..0, ahead: VecDeque::new() };
        let identity = [
            ("user", settings.user.as_str()),
            ("database", &settings.database),
            ("application_name", &settings.application_name),
            ("options", settings.options.as_deref().unwrap_or("")),
        ];
        wire.send(|out| frontend::startup_message(identity.into_iter().chain(parameters), out))?;
        wire.authenticate(settings)?;
        wire.skip_to(b'Z', settings.connect_timeout)?;
        Ok(wire)
    }

    fn authenticate(&mut self, settings: &Settings) -> Result<()> {
        let denied = |cause: &str| Error::new(ErrorKind::Denied, cause);
        let password =
            || settings.password(&settings.hosts[0])?.ok_or_else(|| denied("the server wants a password"));
        let request = self.skip_to(b'R', settings.connect_timeout)?;
        let end_point = self.socket.end_point_hash().filter(|_| settings.channel_binding != Binding::Disable);
        let offers_binding =
            request.windows(SCRAM_SHA_256_PLUS.len()).any(|name| name == SCRAM_SHA_256_PLUS.as_bytes());
        if settings.channel_binding == Binding::Require && !(offers_binding && end_point.is_some()) {
            return Err(denied("the server does not offer channel binding"));
        }
        match request[..] {
            [0, 0, 0, 0] => Ok(()),
            [0, 0, 0, 3] => self.send_password(&password()?),
            [0, 0, 0, 5, a, b, c, d] => {
                self.send_password(&md5_hash(settings.user.as_bytes(), password()?.as_bytes(), [a, b, c, d]))
            }
            [0, 0, 0, 10, ..] => {
                let (mechanism, binding) = match end_point {
                    Some(hash) if offers_binding => {
                        (SCRAM_SHA_256_PLUS, ChannelBinding::tls_server_end_point(hash))
                    }
                    Some(_) => (SCRAM_SHA_256, ChannelBinding::unrequested()),
                    None => (SCRAM_SHA_256, ChannelBinding::unsupported()),
                };
                let mut scram = ScramSha256::new(password()?.as_bytes(), binding);
                self.send(|out| frontend::sasl_initial_response(mechanism, scram.message(), out))?;
                scram.update(self.skip_to(b'R', settings.connect_timeout)?.get(4..).unwrap_or_default())?;
                self.send(|out| frontend::sasl_response(scram.message(), out))?;
                Ok(scram
                    .finish(self.skip_to(b'R', settings.connect_timeout)?.get(4..).unwrap_or_default())?)
            }
            _ => Err(denied("the server wants a kind of login that rowtide lacks")
                .fix("allow scram-sha-256 or cert for this role in pg_hba.conf")),
        }
    }

    fn send_password(&mut self, password: &str) -> Result<()> {
        self.send(|out| frontend::password_message(password.as_bytes(), out))
    }

    pub fn send(&mut self, encode: impl FnOnce(&mut BytesMut) -> io::Result<()>) -> Result<()> {
        let mut message = BytesMut::new();
        encode(&mut message)?;
        self.socket.write_all(&message).and_then(|()| self.socket.flush()).map_err(broken)
    }

    /// The body of the next message with this tag.
    pub fn skip_to(&mut self, wanted: u8, patience: Duration) -> Result<Vec<u8>> {
        loop {
            match self.next()? {
                Some((tag, body)) if tag == wanted => return Ok(body.to_vec()),
                Some(_) => {}
                None => {
                    if self.fill(patience)? == 0 {
                        return Err(broken(io::ErrorKind::TimedOut.into()));
                    }
                }
            }
        }
    }

    /// The next message that has arrived whole. The server's errors become ours.
    #[inline]
    pub fn next(&mut self) -> Result<Option<(u8, &[u8])>> {
        let Some(size) = self.next_size().filter(|size| *size <= self.unread.len()) else { return Ok(None) };
        let message = &self.buffer[self.unread.start..][..size];
        self.unread.start += size;
        match message[0] {
            b'E' => Err(server_error(&message[HEADER_BYTES..])),
            tag => Ok(Some((tag, &message[HEADER_BYTES..]))),
        }
    }

    #[inline]
    fn next_size(&self) -> Option<usize> {
        let [_, length @ ..] = self.buffer[self.unread.clone()].first_chunk::<HEADER_BYTES>()?;
        Some((u32::from_be_bytes(*length) as usize + 1).max(HEADER_BYTES))
    }

    /// Reads once, waiting up to `patience`, and returns how many bytes came.
    pub fn fill(&mut self, patience: Duration) -> Result<usize> {
        if self.unread.start > 0 {
            self.buffer.copy_within(self.unread.clone(), 0);
            self.unread = 0..self.unread.len();
        }
        // The buffer grows for one large row, and shrinks after it.
        let size = self.next_size().unwrap_or(0).max(self.unread.end + 1).max(BUFFER_BYTES);
        self.buffer.resize(size, 0);
        self.buffer.shrink_to(size);
        let free = &mut self.buffer[self.unread.end..];
        let count = match self.ahead.is_empty() {
            true => receive(&mut self.socket, free, patience)?,
            false => self.ahead.read(free)?,
        };
        self.unread.end += count;
        Ok(count)
    }

    /// Takes all that has arrived, up to `limit` bytes beyond the buffer, so that the server can go on.
    pub fn read_ahead(&mut self, limit: usize) -> Result<()> {
        let mut block = [0; 64 * 1024];
        self.ahead.reserve_exact(limit.saturating_sub(self.ahead.len()));
        while self.ahead.len() + block.len() <= limit {
            match receive(&mut self.socket, &mut block, Duration::ZERO)? {
                0 => break,
                count => self.ahead.extend(&block[..count]),
            }
        }
        Ok(())
    }

    /// Gives back the memory of [`Wire::read_ahead`].
    pub fn stop_reading_ahead(&mut self) {
        self.ahead.shrink_to_fit();
    }
}

fn receive(socket: &mut Socket, buffer: &mut [u8], patience: Duration) -> Result<usize> {
    match socket.read_within(buffer, patience) {
        Ok(0) => Err(broken(io::ErrorKind::UnexpectedEof.into())),
        Err(error) if matches!(error.kind(), io::ErrorKind::WouldBlock | io::ErrorKind::Interrupted) => Ok(0),
        read => read.map_err(broken),
    }
}

fn server_error(body: &[u8]) -> Error {
    let field = |code: u8| {
        body.split(|&byte| byte == 0)
            .find_map(|field| field.strip_prefix(&[code]))
            .map(String::from_utf8_lossy)
    };
    let (code, message) = (field(b'C').unwrap_or_default(), field(b'M').unwrap_or_default());
    Error::from_server(&code, &message, field(b'D').as_deref(), field(b'H').as_deref())
}
