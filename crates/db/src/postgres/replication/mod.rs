//! A logical replication connection, which the driver lacks.
//!
//! It lends each message from its read buffer and reads only when asked, so a slow consumer holds
//! the server back instead of growing a queue. The protocol is described in
//! <https://www.postgresql.org/docs/current/protocol-replication.html>.

mod socket;
mod wire;

use std::time::Duration;

use postgres_protocol::message::frontend;

use self::wire::Wire;
use super::{DISPLAY_SETTINGS, Session};
use crate::{Error, ErrorKind, Result};

/// Also how long the server waits for a sign of life. A server's own, shorter setting could end the
/// stream during every slow write.
const PATIENCE: Duration = Duration::from_secs(60);

pub enum Event<'a> {
    /// One message of the output plugin.
    Data(&'a [u8]),
    /// Every transaction that committed before this WAL position has been sent.
    Keepalive(u64),
}

/// A slot's stream.
pub struct Stream {
    wire: Wire,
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
        ];
        match Wire::log_in(session.settings(), own.into_iter().chain(DISPLAY_SETTINGS)) {
            Ok(wire) => Ok(Stream { wire }),
            Err(error) if error.sql_state() == Some("42501") => {
                Err(error.fix("ALTER ROLE … REPLICATION (on Amazon RDS: GRANT rds_replication TO …)"))
            }
            Err(error) if error.sql_state() == Some("53300") => {
                Err(error.fix("raise max_wal_senders and restart the server"))
            }
            Err(error) => Err(error.context("cannot open a replication connection")),
        }
    }

    /// Sends `START_REPLICATION`.
    pub fn start(&mut self, command: &str) -> Result<()> {
        self.wire.send(|out| frontend::query(command, out))?;
        self.wire.skip_to(b'W', PATIENCE).map(drop)
    }

    /// Reads what has arrived, waiting up to `patience` for it, and returns the number of bytes.
    pub fn fill(&mut self, patience: Duration) -> Result<usize> {
        self.wire.fill(patience)
    }

    /// The next event that has been read. `None` asks for [`Stream::fill`].
    #[inline]
    pub fn event(&mut self) -> Result<Option<Event<'_>>> {
        Ok(Some(match self.wire.next()? {
            None => return Ok(None),
            // Two positions and a clock come before the data.
            Some((b'd', [b'w', rest @ ..])) if rest.len() > 24 => Event::Data(&rest[24..]),
            Some((b'd', [b'k', rest @ ..])) => {
                Event::Keepalive(rest.first_chunk().map_or(0, |position| u64::from_be_bytes(*position)))
            }
            Some((b'c' | b'C', _)) => {
                return Err(Error::new(ErrorKind::Unreachable, "the server is shutting down"));
            }
            // Notices and changed settings.
            Some(_) => Event::Keepalive(0),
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
