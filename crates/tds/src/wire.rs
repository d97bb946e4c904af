//! Packets. A message is a run of packets of one kind, the last of which is marked.

use std::io::{self, BufRead, BufReader, ErrorKind, Read};
use std::net::TcpStream;
use std::sync::Arc;

use rustls::ServerConnection;

use crate::stream::Stream;

/// The first byte of a packet.
pub mod kind {
    pub const BATCH: u8 = 0x01;
    pub const RPC: u8 = 0x03;
    pub const RESPONSE: u8 = 0x04;
    pub const ATTENTION: u8 = 0x06;
    pub const BULK_LOAD: u8 = 0x07;
    pub const TRANSACTION: u8 = 0x0E;
    pub const LOGIN: u8 = 0x10;
    pub const PRELOGIN: u8 = 0x12;
}

pub const HEADER_SIZE: usize = 8;
pub const DEFAULT_PACKET_SIZE: u16 = 4096;

pub const END_OF_MESSAGE: u8 = 0x01;
const IGNORE: u8 = 0x02;
pub const RESET: u8 = 0x08;
const RESET_BUT_KEEP_TRANSACTION: u8 = 0x10;

/// What the first packet says about a message.
#[derive(Clone, Copy)]
pub struct Message {
    pub kind: u8,
    pub resets: bool,
    pub keeps_transaction: bool,
}

/// One client's packets. Reading yields the payload of the current message, then ends.
pub struct Wire {
    stream: BufReader<Stream>,
    /// Of the packet being read: its kind, its status and how much of its payload is unread.
    kind: u8,
    status: u8,
    unread: usize,
    pub packet_size: u16,
    pub session_id: u16,
    packets_sent: u8,
    outgoing: Vec<u8>,
}

impl Wire {
    pub fn new(socket: Arc<TcpStream>) -> Wire {
        Wire {
            stream: BufReader::new(Stream { socket, tls: None }),
            kind: 0,
            status: END_OF_MESSAGE,
            unread: 0,
            packet_size: DEFAULT_PACKET_SIZE,
            session_id: 0,
            packets_sent: 0,
            outgoing: Vec::new(),
        }
    }

    /// Switches encryption on or off. Bytes read ahead under the old setting must not pass as new.
    pub fn set_tls(&mut self, tls: Option<ServerConnection>) -> io::Result<()> {
        self.stream.get_mut().tls = tls;
        match self.stream.buffer() {
            [] => Ok(()),
            _ => Err(violation("data arrived in the middle of a change of encryption")),
        }
    }

    /// Waits for a message to begin.
    pub fn next_message(&mut self) -> io::Result<Message> {
        self.read_header()?;
        Ok(Message {
            kind: self.kind,
            resets: self.status & (RESET | RESET_BUT_KEEP_TRANSACTION) != 0,
            keeps_transaction: self.status & RESET_BUT_KEEP_TRANSACTION != 0,
        })
    }

    /// The rest of the message, or `None` as soon as it passes `limit` bytes.
    pub fn payload(&mut self, limit: usize) -> io::Result<Option<Vec<u8>>> {
        let mut payload = Vec::with_capacity(self.unread + 1);
        self.take(limit as u64 + 1).read_to_end(&mut payload)?;
        Ok((payload.len() <= limit).then_some(payload))
    }

    pub fn skip_payload(&mut self) -> io::Result<()> {
        io::copy(self, &mut io::sink()).map(drop)
    }

    /// Whether the client gave up on the message while sending it.
    pub fn is_abandoned(&self) -> bool {
        self.status & IGNORE != 0
    }

    /// Whether the client has asked to cancel, or has gone. Does not wait, and consumes nothing.
    pub fn is_interrupted(&mut self) -> io::Result<bool> {
        if self.unread > 0 || self.status & END_OF_MESSAGE == 0 {
            return Ok(false);
        }
        self.stream.get_ref().socket.set_nonblocking(true)?;
        let next = self.stream.fill_buf().map(|bytes| bytes.first().copied());
        self.stream.get_ref().socket.set_nonblocking(false)?;
        Ok(match next {
            Ok(next) => next.is_none_or(|kind| kind == kind::ATTENTION),
            Err(error) => !matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted),
        })
    }

    /// The payload of a full packet.
    pub fn packet_capacity(&self) -> usize {
        usize::from(self.packet_size) - HEADER_SIZE
    }

    /// Sends part of a message, or with `is_last` its end.
    pub fn send(&mut self, kind: u8, payload: &[u8], is_last: bool) -> io::Result<()> {
        const PACKETS_PER_WRITE: usize = 32;
        let mut packets = payload.chunks(self.packet_capacity()).enumerate().peekable();
        while let Some((index, packet)) = packets.next() {
            let is_final = packets.peek().is_none();
            self.packets_sent = self.packets_sent.wrapping_add(1);
            self.outgoing.extend([kind, if is_last && is_final { END_OF_MESSAGE } else { 0 }]);
            self.outgoing.extend(((packet.len() + HEADER_SIZE) as u16).to_be_bytes());
            self.outgoing.extend(self.session_id.to_be_bytes());
            self.outgoing.extend([self.packets_sent, 0]);
            self.outgoing.extend_from_slice(packet);
            if is_final || (index + 1) % PACKETS_PER_WRITE == 0 {
                self.stream.get_mut().send(&self.outgoing)?;
                self.outgoing.clear();
            }
        }
        if is_last {
            self.packets_sent = 0;
        }
        Ok(())
    }

    fn read_header(&mut self) -> io::Result<()> {
        let mut header = [0; HEADER_SIZE];
        self.stream.read_exact(&mut header)?;
        let [kind, status, high, low, ..] = header;
        let length = usize::from(u16::from_be_bytes([high, low]));
        self.unread = length.checked_sub(HEADER_SIZE).ok_or_else(|| violation("a packet is too short"))?;
        (self.kind, self.status) = (kind, status);
        Ok(())
    }
}

impl Read for Wire {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.unread == 0 {
            if self.status & END_OF_MESSAGE != 0 {
                return Ok(0);
            }
            let kind = self.kind;
            self.read_header()?;
            if self.kind != kind {
                return Err(violation("a message began before the previous one ended"));
            }
        }
        let wanted = buffer.len().min(self.unread);
        match self.stream.read(&mut buffer[..wanted])? {
            0 if wanted > 0 => Err(ErrorKind::ConnectionAborted.into()),
            count => {
                self.unread -= count;
                Ok(count)
            }
        }
    }
}

/// The client broke the protocol so that nothing more can be read from it.
pub fn violation(cause: impl Into<Box<dyn std::error::Error + Send + Sync>>) -> io::Error {
    io::Error::new(ErrorKind::InvalidData, cause)
}
