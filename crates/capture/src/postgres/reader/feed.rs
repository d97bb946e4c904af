//! The slot's messages, by whichever way is quicker.
//!
//! A stream has the least delay, but its server makes system calls for every WAL record. SQL functions
//! decode the same messages nearly three times as fast. So a backlog is read in batches, from a
//! temporary copy of the slot: that may run ahead of what is stored, and the slot itself never does.
//!
//! Each batch reads the WAL again from the copy's restart point, which an open transaction holds back.
//! Batches go on only while that is cheaper than what they save. WAL that holds nothing for us, such as
//! that of our own last scans, is crossed in one leap that ends with the first changes after it.

use std::time::{Duration, Instant};

use rowtide_db::postgres::copy::Format;
use rowtide_db::postgres::replication::{Event, Stream};
use rowtide_db::{Connection, Error, Result, params};
use rowtide_model::Lsn;

use crate::postgres::slot;
use crate::storage::state;

/// In bytes of WAL. Batches start small and grow, so that writing starts early and never runs dry.
const LEAST_BACKLOG: u64 = 8 << 20;
const FIRST_BATCH: u64 = 2 << 20;
const LARGEST_BATCH: u64 = 48 << 20;
const MOST_READ_AGAIN: u64 = 8 * LARGEST_BATCH;

/// A leap ends with the transaction in which it has found this many messages.
const LEAP_MESSAGES: u32 = 20_000;

const CONFIRM_STREAM_EVERY: Duration = Duration::from_millis(500);
/// Without a stream, moving the slot means that the server reads the WAL once more.
const CONFIRM_BATCHES_EVERY: Duration = Duration::from_secs(15);

pub(super) struct Feed {
    stream: Stream,
    way: Way,
    options: [(&'static str, String); 4],
    may_batch: bool,
    /// The name of the slot's copy, once there is one.
    copy: Option<String>,
    /// The server has sent all below this WAL position.
    sent: u64,
    confirmed_at: Instant,
    has_refused_batches: bool,
}

enum Way {
    /// Nothing has been asked for. This is always between two transactions.
    Undecided,
    Batches(Batches),
    Stream,
}

struct Batches {
    asked_up_to: u64,
    end: u64,
    size: u64,
    unanswered: u32,
    /// Whether the batch that is arriving has brought anything yet.
    has_data: bool,
    should_leap: bool,
}

/// In bytes of WAL, from the position that has been reached.
struct Backlog {
    end: u64,
    waiting: u64,
    read_again: u64,
    /// Whether a slot may be moved without decoding.
    can_advance: bool,
}

impl Backlog {
    fn is_quicker_in_batches(&self) -> bool {
        self.can_advance
            && self.waiting >= LEAST_BACKLOG
            && self.read_again <= MOST_READ_AGAIN.min(8 * self.waiting)
    }
}

impl Feed {
    pub fn connect(db: &mut Connection, format: Format, may_batch: bool) -> Result<Feed> {
        let options = [("proto_version", "1"), ("publication_names", "rowtide"), ("messages", "true")];
        let [version, publication, messages] = options.map(|(name, value)| (name, value.to_owned()));
        Ok(Feed {
            stream: Stream::connect(db.postgres())?,
            way: Way::Undecided,
            options: [version, publication, messages, ("binary", (format == Format::Binary).to_string())],
            may_batch,
            copy: None,
            sent: 0,
            confirmed_at: Instant::now(),
            has_refused_batches: false,
        })
    }

    pub fn sent(&self) -> u64 {
        self.sent
    }

    pub fn is_streaming(&self) -> bool {
        matches!(self.way, Way::Stream)
    }

    /// Whether the last error was the server's answer to a batch.
    pub fn has_refused_batches(&self) -> bool {
        self.has_refused_batches
    }

    /// Asks for what follows `stored`, unless that has been done. Call it before each scan.
    pub fn prepare(&mut self, db: &mut Connection, stored: Lsn) -> Result<()> {
        match self.way {
            Way::Undecided => {
                let backlog = self.backlog(db, stored)?;
                match self.may_batch && backlog.is_quicker_in_batches() {
                    true => self.start_batches(stored, backlog.end),
                    false => self.start_stream(db, stored),
                }
            }
            Way::Batches(_) if self.confirmed_at.elapsed() >= CONFIRM_BATCHES_EVERY => {
                self.confirm(db, stored)
            }
            _ => self.keep_alive(stored),
        }
    }

    /// Hands the next message that has arrived, if it is one, to `take`. False if nothing has.
    #[inline]
    pub fn next(&mut self, take: impl FnOnce(&[u8]) -> Result<()>) -> Result<bool> {
        let is_streaming = self.is_streaming();
        match self.stream.event().inspect_err(|_| self.has_refused_batches = !is_streaming)? {
            None => return Ok(false),
            Some(Event::Data(message)) => {
                if let Way::Batches(batches) = &mut self.way {
                    batches.has_data = true;
                }
                take(message)?
            }
            Some(Event::Keepalive(position)) => self.sent = self.sent.max(position),
            Some(Event::Answer(text)) => {
                let mut numbers = str::from_utf8(text).unwrap_or("").split(' ').map(str::parse);
                let (Some(Ok(sent)), Some(Ok(restart))) = (numbers.next(), numbers.next()) else {
                    return Err(Error::failed("the copy of the replication slot has no position"));
                };
                self.end_batch(sent, restart)?;
            }
            Some(Event::Other) => {}
        }
        Ok(true)
    }

    /// Reads what has arrived, waiting up to `patience` for it, and returns the number of bytes.
    pub fn fill(&mut self, patience: Duration) -> Result<usize> {
        if matches!(self.way, Way::Undecided) { Ok(0) } else { self.stream.fill(patience) }
    }

    pub fn keep_alive(&mut self, stored: Lsn) -> Result<()> {
        if !self.is_streaming() || self.confirmed_at.elapsed() < CONFIRM_STREAM_EVERY {
            return Ok(());
        }
        self.confirmed_at = Instant::now();
        self.stream.confirm(stored.position())
    }

    /// Lets the server free the WAL below `stored`.
    pub fn confirm(&mut self, db: &mut Connection, stored: Lsn) -> Result<()> {
        self.confirmed_at = Instant::now();
        if self.is_streaming() {
            return self.stream.confirm(stored.position());
        }
        advance_slot(db, stored, "confirmed_flush_lsn < $2::pg_lsn")
    }

    pub fn close(mut self, db: &mut Connection, stored: Lsn) -> Result<()> {
        match self.way {
            Way::Stream => self.confirm(db, stored).and_then(|()| self.stream.finish()),
            _ if self.copy.is_some() => self.confirm(db, stored),
            _ => Ok(()),
        }
    }

    fn backlog(&self, db: &mut Connection, stored: Lsn) -> Result<Backlog> {
        // Before the releases of May 2025, moving a slot without decoding let vacuum remove catalog rows
        // that decoding still needed.
        let (end, restart, can_advance): (i64, Option<i64>, bool) = db.query_one(
            "SELECT (pg_current_wal_flush_lsn() - '0/0')::int8,
                    (SELECT (max(restart_lsn) - '0/0')::int8 FROM pg_replication_slots WHERE slot_name IN (rowtide.slot_name(), $1)),
                    version >= 170005 OR version BETWEEN 160009 AND 169999 OR version BETWEEN 150013 AND 159999
             FROM CAST(current_setting('server_version_num') AS int) AS version",
            params![self.copy.clone()],
        )?;
        let (end, from) = (end as u64, stored.position().max(self.sent));
        let (waiting, read_again) =
            (end.saturating_sub(from), from.saturating_sub(restart.unwrap_or(0) as u64));
        Ok(Backlog { end, waiting, read_again, can_advance })
    }

    fn start_batches(&mut self, stored: Lsn, end: u64) -> Result<()> {
        let start = stored.position().max(self.sent);
        if self.copy.is_none() {
            let copy =
                self.copy.insert(format!("rowtide_reading_{:x}", jiff::Timestamp::now().as_nanosecond()));
            // Moving the copy fails if the slot stood further on than we do.
            self.stream.query(&format!(
                "DO $$ BEGIN PERFORM pg_copy_logical_replication_slot(rowtide.slot_name(), '{copy}', true);
                             PERFORM pg_replication_slot_advance('{copy}', '{}'); END $$",
                wal_text(start)
            ))?;
        }
        self.way = Way::Batches(Batches {
            asked_up_to: start,
            end,
            size: FIRST_BATCH,
            unanswered: 0,
            has_data: false,
            should_leap: false,
        });
        self.ask_for_batches()
    }

    /// Keeps two batches asked for, so that the server starts on one as soon as it has sent the other.
    /// A leap goes alone, since only its answer tells where it has ended.
    fn ask_for_batches(&mut self) -> Result<()> {
        let (Way::Batches(batches), Some(copy)) = (&mut self.way, &self.copy) else { return Ok(()) };
        let options: String =
            self.options.iter().map(|(name, value)| format!(", '{name}', '{value}'")).collect();
        let (most_unanswered, most_messages) =
            if batches.should_leap { (1, LEAP_MESSAGES.to_string()) } else { (2, "NULL".into()) };
        while self.may_batch && batches.unanswered < most_unanswered && batches.asked_up_to < batches.end {
            let size = if batches.should_leap { MOST_READ_AGAIN } else { batches.size };
            batches.asked_up_to = batches.end.min(batches.asked_up_to + size);
            batches.size = LARGEST_BATCH.min(2 * batches.size);
            batches.unanswered += 1;
            self.stream.query(&format!(
                "SET LOCAL work_mem = '64MB';
                 COPY (SELECT data FROM pg_logical_slot_get_binary_changes('{copy}', '{}', {most_messages}{options}))
                     TO STDOUT (FORMAT binary);
                 SELECT concat_ws(' ', confirmed_flush_lsn - '0/0', restart_lsn - '0/0') FROM pg_replication_slots WHERE slot_name = '{copy}'",
                wal_text(batches.asked_up_to)
            ))?;
        }
        if batches.unanswered == 0 {
            self.way = Way::Undecided;
        }
        Ok(())
    }

    fn end_batch(&mut self, sent: u64, restart: u64) -> Result<()> {
        let Way::Batches(batches) = &mut self.way else { return Ok(()) };
        // It may lie inside one huge transaction, which each batch would have to gather anew.
        self.may_batch &= sent - restart <= MOST_READ_AGAIN;
        let had_data = std::mem::take(&mut batches.has_data);
        (batches.should_leap, self.sent) = (!had_data, sent);
        batches.unanswered -= 1;
        // A leap may have ended early.
        if batches.unanswered == 0 && had_data {
            batches.asked_up_to = batches.asked_up_to.min(sent);
        }
        self.ask_for_batches()
    }

    fn start_stream(&mut self, db: &mut Connection, stored: Lsn) -> Result<()> {
        if let Some(copy) = self.copy.take() {
            self.stream.query(&format!("SELECT pg_drop_replication_slot('{copy}')"))?;
            self.confirm(db, stored)?;
        }
        // One move takes the restart point only a step along, and a stream is the slowest way to read
        // the rest again. A second move to the same place takes it as far as it can go.
        let backlog = self.backlog(db, stored)?;
        if backlog.can_advance && backlog.read_again >= LEAST_BACKLOG {
            advance_slot(db, stored, "confirmed_flush_lsn <= $2::pg_lsn")?;
        }
        let options = self
            .options
            .iter()
            .map(|(name, value)| format!("{name} '{value}'"))
            .collect::<Vec<_>>()
            .join(", ");
        let start = wal_text(stored.position());
        slot::with_free_slot(db, |_, slot| {
            self.stream.start(&format!("START_REPLICATION SLOT {} LOGICAL {start} ({options})", slot.name))
        })?;
        self.way = Way::Stream;
        // Only now that the slot is ours can it no longer move. The next turn deals with a loss.
        slot::loss(db, stored)?.map_or(Ok(()), |_| Err(state::interrupted()))
    }
}

/// Moves the slot without decoding, if it meets the condition.
fn advance_slot(db: &mut Connection, to: Lsn, condition: &str) -> Result<()> {
    let advance = format!(
        "SELECT FROM pg_replication_slots s, pg_replication_slot_advance(s.slot_name, $2::pg_lsn)
         WHERE s.slot_name = $1 AND {condition}"
    );
    slot::with_free_slot(db, |db, slot| db.execute(&advance, params![&slot.name, wal_text(to.position())]))
        .map(drop)
}

fn wal_text(position: u64) -> String {
    format!("{:X}/{:X}", position >> 32, position as u32)
}
