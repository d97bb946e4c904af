//! A logical replication connection, which the driver lacks.
//!
//! It lends each message from its read buffer and reads only when asked, so a slow consumer holds
//! the server back instead of growing a queue. The protocol is described in
//! <https://www.postgresql.org/docs/current/protocol-replication.html>.

mod pace;
mod socket;
mod wire;

use std::time::Duration;

use postgres_protocol::message::frontend;

use self::pace::Pace;
use self::wire::Wire;
use super::{DISPLAY_SETTINGS, Session};
use crate::{Error, ErrorKind, Result};

/// Also how long the server waits for a sign of life. A server's own, shorter setting could end the
/// stream during every slow write.
const PATIENCE: Duration = Duration::from_secs(60);

/// A query's whole result is made before any is sent. Holding this much of one lets the server make the next.
const READ_AHEAD_BYTES: usize = 24 << 20;

const COPY_HEADER_BYTES: usize = 19;

pub enum Event<'a> {
    /// One message of the output plugin.
    Data(&'a [u8]),
    /// Every transaction that committed before this WAL position has been sent.
    Keepalive(u64),
    /// A row's only value, as text, from a statement of [`Stream::query`].
    Answer(&'a [u8]),
    /// Notices, and the protocol's own talk.
    Other,
}

/// Reads a slot: first through SQL functions, if that is wanted, and then as a stream.
pub struct Stream {
    wire: Wire,
    /// Set once streaming has started.
    pace: Option<Pace>,
}

impl Stream {
    /// Logs in to the server of `session`, which shows that the role may replicate.
    pub fn connect(session: &Session) -> Result<Stream> {
        let timeout = PATIENCE.as_millis().to_string();
        let own = [
            ("replication", "database"),
            ("client_encoding", session.client_encoding()),
            ("search_path", "pg_catalog"),
            ("wal_sender_timeout", &timeout),
            ("statement_timeout", "0"),
            ("idle_session_timeout", "0"),
        ];
        match Wire::log_in(session.settings(), own.into_iter().chain(DISPLAY_SETTINGS)) {
            Ok(wire) => Ok(Stream { wire, pace: None }),
            Err(error) if error.sql_state() == Some("42501") => {
                Err(error.fix("ALTER ROLE … REPLICATION (on Amazon RDS: GRANT rds_replication TO …)"))
            }
            Err(error) if error.sql_state() == Some("53300") => {
                Err(error.fix("raise max_wal_senders and restart the server"))
            }
            Err(error) => Err(error.context("cannot open a replication connection")),
        }
    }

    /// Sends SQL, without waiting for earlier SQL to end. The rows of a binary `COPY … TO STDOUT` of one
    /// column come as [`Event::Data`].
    pub fn query(&mut self, sql: &str) -> Result<()> {
        self.wire.send(|out| frontend::query(sql, out))
    }

    /// Sends `START_REPLICATION`, and drops what is left of earlier results.
    pub fn start(&mut self, command: &str) -> Result<()> {
        self.query(command)?;
        self.wire.skip_to(b'W', PATIENCE)?;
        self.wire.stop_reading_ahead();
        self.pace = Some(Pace::new());
        Ok(())
    }

    /// Reads what has arrived, waiting up to `patience` for it, and returns the number of bytes.
    pub fn fill(&mut self, patience: Duration) -> Result<usize> {
        let Some(pace) = &mut self.pace else {
            self.wire.read_ahead(READ_AHEAD_BYTES)?;
            return self.wire.fill(patience);
        };
        pace.before_read();
        self.wire.fill(patience).inspect(|&bytes| pace.after_read(bytes))
    }

    /// The next event that has been read. `None` asks for [`Stream::fill`].
    #[inline]
    pub fn event(&mut self) -> Result<Option<Event<'_>>> {
        let Some(message) = self.wire.next()? else { return Ok(None) };
        Ok(Some(match (message, self.pace.is_some()) {
            // Two positions and a clock come before the data.
            ((b'd', [b'w', rest @ ..]), true) => rest.get(24..).map_or(Event::Other, Event::Data),
            ((b'd', [b'k', rest @ ..]), true) => rest
                .first_chunk()
                .map_or(Event::Other, |position| Event::Keepalive(u64::from_be_bytes(*position))),
            ((b'c' | b'C', _), true) => {
                return Err(Error::new(ErrorKind::Unreachable, "the server is shutting down"));
            }
            // A column count and a length come before a value. A trailer has no value.
            ((b'd', row), false) => {
                let header = if row.starts_with(b"PGCOPY") { COPY_HEADER_BYTES } else { 0 };
                row.get(header + 6..).map_or(Event::Other, Event::Data)
            }
            ((b'D', row), false) => row.get(6..).map_or(Event::Other, Event::Answer),
            _ => Event::Other,
        }))
    }

    /// Lets the server drop the WAL before `durable`. It is also the sign of life, and is answered
    /// with a keepalive.
    pub fn confirm(&mut self, durable: u64) -> Result<()> {
        let position = durable.to_be_bytes();
        let status = [b"r".as_slice(), &position, &position, &position, &[0; 8], &[1]].concat();
        self.wire.send(|out| frontend::CopyData::new(status.as_slice()).map(|data| data.write(out)))
    }

    /// Ends the stream once the server has taken in the last confirmation. A socket that is closed with
    /// data unread is reset, and the server would never see it.
    pub fn finish(mut self) -> Result<()> {
        self.wire.send(|out| {
            frontend::copy_done(out);
            Ok(())
        })?;
        self.wire.skip_to(b'c', PATIENCE).map(drop)
    }
}
