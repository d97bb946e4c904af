//! The client's side of a session that has logged in, for passing another server's answers on.
//!
//! A general driver will not do for that: it drops declared lengths and scales, reads `money` as a
//! float, and keeps notices and row counts to itself.

mod answer;

use std::io::{self, BufReader, Read, Write};

use encoding_rs::Encoding;
use rowtide_model::tsql::{Argument, Called, Sink, SqlError};

use self::answer::Answer;
use crate::input::malformed;
use crate::request::rpc::{DEFAULT, OUTPUT};
use crate::token::{put_name, put_utf16};
use crate::types::{put_type, put_value};
use crate::wire::{DEFAULT_PACKET_SIZE, END_OF_MESSAGE, HEADER_SIZE, RESET, kind};

const READ_SIZE: usize = 64 * 1024;

/// The encoding of the `varchar` values that have a collation.
pub type CodePage = fn([u8; 5]) -> Option<&'static Encoding>;

/// One session. After an `Err` it is of no more use; the server's own errors go to the sink.
pub struct Client<S> {
    stream: BufReader<S>,
    code_page: CodePage,
    /// The server's number for the open transaction, or zeros.
    transaction: [u8; 8],
    resets: bool,
}

impl<S: Read + Write> Client<S> {
    /// `stream` has logged in with the default packet size.
    pub fn new(stream: S, code_page: CodePage) -> Client<S> {
        Client {
            stream: BufReader::with_capacity(READ_SIZE, stream),
            code_page,
            transaction: [0; 8],
            resets: false,
        }
    }

    pub fn is_in_transaction(&self) -> bool {
        self.transaction != [0; 8]
    }

    /// Has the session made as it was at login, before the next request.
    pub fn reset(&mut self) {
        self.resets = true;
    }

    pub fn batch(&mut self, text: &str, sink: &mut dyn Sink) -> Result<Called, SqlError> {
        let mut request = self.headers();
        put_utf16(&mut request, text);
        self.exchange(kind::BATCH, &request, &[], sink)
    }

    pub fn call(
        &mut self,
        procedure: &str,
        arguments: &[Argument],
        sink: &mut dyn Sink,
    ) -> Result<Called, SqlError> {
        const NO_OPTIONS: [u8; 2] = [0; 2];
        let mut request = self.headers();
        request.extend((procedure.encode_utf16().count() as u16).to_le_bytes());
        put_utf16(&mut request, procedure);
        request.extend(NO_OPTIONS);
        for argument in arguments {
            put_name(&mut request, argument.name.as_deref().unwrap_or_default());
            let flag = |is_set, flag| if is_set { flag } else { 0 };
            request.push(flag(argument.is_output, OUTPUT) | flag(argument.is_default, DEFAULT));
            put_type(&mut request, argument.sql_type);
            put_value(&mut request, argument.sql_type, &argument.value)
                .ok_or_else(|| malformed(format_args!("an argument is no valid {}", argument.sql_type)))?;
        }
        self.exchange(kind::RPC, &request, arguments, sink)
    }

    /// Their total length, and one header: its length, its kind, the transaction, and one request.
    fn headers(&self) -> Vec<u8> {
        [&[22, 0, 0, 0, 18, 0, 0, 0, 2, 0], &self.transaction[..], &[1, 0, 0, 0]].concat()
    }

    fn exchange(
        &mut self,
        kind: u8,
        request: &[u8],
        arguments: &[Argument],
        sink: &mut dyn Sink,
    ) -> Result<Called, SqlError> {
        self.send(kind, request).map_err(lost)?;
        let mut payload = BufReader::new(Payload { stream: &mut self.stream, unread: 0, is_last: false });
        Answer::new(arguments, self.code_page, &mut self.transaction).read(&mut payload, sink)
    }

    fn send(&mut self, kind: u8, request: &[u8]) -> io::Result<()> {
        let payloads = request.chunks(usize::from(DEFAULT_PACKET_SIZE) - HEADER_SIZE);
        let (count, mut packets) = (payloads.len(), Vec::new());
        for (number, payload) in (1..).zip(payloads) {
            let resets = if std::mem::take(&mut self.resets) { RESET } else { 0 };
            packets.extend([kind, resets | if number == count { END_OF_MESSAGE } else { 0 }]);
            packets.extend(((HEADER_SIZE + payload.len()) as u16).to_be_bytes());
            packets.extend([0, 0, number as u8, 0]);
            packets.extend(payload);
        }
        self.stream.get_mut().write_all(&packets)?;
        self.stream.get_mut().flush()
    }
}

fn lost(cause: io::Error) -> SqlError {
    SqlError::new(233, cause.to_string())
}

/// The payload of one message.
struct Payload<'a, S> {
    stream: &'a mut S,
    /// Of the current packet.
    unread: usize,
    is_last: bool,
}

impl<S: Read> Read for Payload<'_, S> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.unread == 0 && !self.is_last {
            let mut header = [0; HEADER_SIZE];
            self.stream.read_exact(&mut header)?;
            self.unread = usize::from(u16::from_be_bytes([header[2], header[3]])).saturating_sub(HEADER_SIZE);
            self.is_last = header[1] & END_OF_MESSAGE != 0;
        }
        let count = buffer.len().min(self.unread);
        self.stream.read_exact(&mut buffer[..count])?;
        self.unread -= count;
        Ok(count)
    }
}
