//! Reading the slot into change tables.
//!
//! The server's decoding, ours and the server's inserts all overlap. The slot is told only of
//! positions that are stored: a slot that stands further on has been tampered with.

mod batch;
mod decoder;
mod feed;
mod recovery;
mod signals;
mod target;

use std::time::{Duration, Instant};

use rowtide_db::postgres::COMPRESS_QUICKLY;
use rowtide_db::postgres::copy::Format;
use rowtide_db::{Connection, Result, params};
use rowtide_model::Lsn;

use self::decoder::Decoder;
use self::feed::Feed;
use super::{checks, probe, signal_mark, slot};
use crate::jobs::{Pulse, ScanCounts, Turn};
use crate::source::Log;
use crate::storage::state;
use crate::{SCANNED, instances};

/// How long a scan waits for its first transaction, and for the rest of one that has begun.
const PATIENCE: Duration = Duration::from_millis(100);

/// How long a scan may wait for further transactions when the log is known to hold more. A job that is
/// limited to a few scans must not spend them on the pauses of a busy server.
const PATIENCE_BEFORE_MARK: Duration = Duration::from_secs(2);

const LONGEST_SHARED_COMMIT: Duration = Duration::from_millis(500);

/// Each scan costs the server a commit. So a busy log is left to fill for a moment, this long for
/// each transaction of the last scan: not at all at a thousand a second, and up to `LONGEST_PAUSE`.
const PAUSE_PER_TRANSACTION: Duration = Duration::from_micros(300);
const LONGEST_PAUSE: Duration = Duration::from_millis(40);

/// Storing a position writes WAL too, a little. Less than this is not worth passing, or we would
/// chase our own writes for ever.
const IDLE_STEP_BYTES: u64 = 4096;

pub(super) struct Reader {
    feed: Feed,
    decoder: Decoder,
    /// All below this is durable.
    stored: Lsn,
    took_idle_step: bool,
    next_scan: Instant,
    mark: Option<Mark>,
    catalog: String,
    next_probe: Instant,
}

/// A place in the log to be reached, and what will be known of the catalog there.
struct Mark {
    lsn: Lsn,
    verified: Option<(String, Lsn)>,
}

impl Reader {
    pub fn open(turn: &mut Turn) -> Result<Reader> {
        let db = &mut *turn.db;
        checks::not_a_synchronous_standby(db)?;
        let state = state::load(db)?;
        if let Some(cause) = slot::loss(db, state.position)? {
            return Err(recovery::start_over(turn, cause));
        }
        db.batch(COMPRESS_QUICKLY)?;
        let all = instances(db)?;
        let is_binary = !turn.fallbacks.text
            && all.iter().flat_map(|instance| &instance.columns).all(target::can_be_binary);
        let format = if is_binary { Format::Binary } else { Format::Text };
        Ok(Reader {
            feed: Feed::connect(db, format, !turn.fallbacks.stream_only)?,
            decoder: Decoder::new(db, all, format, &state)?,
            stored: state.position,
            took_idle_step: false,
            next_scan: Instant::now(),
            mark: None,
            catalog: state.catalog,
            next_probe: Instant::now(),
        })
    }

    /// Decodes what has arrived, up to the next start or end of a transaction. False if it ran out first.
    #[inline]
    fn decode(&mut self, db: &mut Connection) -> Result<bool> {
        let was_inside = self.decoder.is_inside_transaction();
        while self.feed.next(|message| self.decoder.take(db, message))? {
            if self.decoder.is_inside_transaction() != was_inside {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Whether a transaction begins within `patience`.
    fn await_transaction(&mut self, db: &mut Connection, patience: Duration) -> Result<bool> {
        Ok(self.decoder.is_inside_transaction()
            || self.decode(db)?
            || self.feed.fill(patience)? > 0 && self.decode(db)?)
    }

    /// Whether the scan that began at `started` has another transaction to read.
    fn has_more(&mut self, db: &mut Connection, pulse: &mut Pulse, started: Instant) -> Result<bool> {
        let mut patience = Duration::ZERO;
        while !self.await_transaction(db, patience)? {
            let is_expected = self.mark.is_some() && self.feed.is_streaming();
            if !is_expected || started.elapsed() > PATIENCE_BEFORE_MARK {
                return Ok(false);
            }
            pulse.beat(db)?;
            patience = PATIENCE;
        }
        Ok(true)
    }

    /// Decodes whole transactions for as long as they keep coming. Returns whether `maxtrans` ended that.
    fn read_transactions(&mut self, db: &mut Connection, pulse: &mut Pulse, maxtrans: u32) -> Result<bool> {
        let started = Instant::now();
        while self.has_more(db, pulse, started)? {
            while !self.decode(db)? {
                self.feed.fill(PATIENCE)?;
                pulse.beat(db)?;
                self.feed.keep_alive(self.stored)?;
            }
            if self.mark.as_ref().is_some_and(|mark| self.decoder.position() > mark.lsn) {
                break;
            }
            if self.decoder.batch().transactions() >= maxtrans {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Stores up to `scans` scans in the open transaction, and returns when each began and what it read.
    fn store_scans(
        &mut self,
        db: &mut Connection,
        pulse: &mut Pulse,
        maxtrans: u32,
        scans: u32,
    ) -> Result<Vec<(Instant, ScanCounts)>> {
        pulse.fence(db)?;
        let (mut done, mut is_full) = (Vec::new(), true);
        while is_full
            && done.len() < scans as usize
            && done
                .first()
                .is_none_or(|(started, _): &(Instant, _)| started.elapsed() < LONGEST_SHARED_COMMIT)
        {
            let started = Instant::now();
            is_full = self.read_transactions(db, pulse, maxtrans)?;
            done.push((started, self.decoder.take_counts()));
        }
        if let Some(Mark { verified: Some((catalog, lsn)), .. }) =
            self.mark.take_if(|mark| self.decoder.position() > mark.lsn)
        {
            (self.catalog, self.decoder.verified) = (catalog, lsn);
        }
        if !self.decoder.finish_scan(db)? {
            self.store_position(db, self.decoder.position())?;
        }
        db.wake(SCANNED).map(|()| done)
    }

    fn store_position(&self, db: &mut Connection, position: Lsn) -> Result<()> {
        let update = "UPDATE rowtide.capture_state SET position = $1, catalog = $2, verified_lsn = $3";
        db.execute(update, params![position, &self.catalog, self.decoder.verified]).map(drop)
    }

    fn try_scan(&mut self, turn: &mut Turn, maxtrans: u32, most_scans: u32) -> Result<u32> {
        std::thread::sleep(self.next_scan.saturating_duration_since(Instant::now()));
        self.feed.prepare(turn.db, self.stored)?;
        if !self.await_transaction(turn.db, PATIENCE)? {
            return Ok(0);
        }
        // The scans of a backlog would follow one another at once, so they may as well share a commit.
        let scans = if self.feed.is_streaming() { 1 } else { most_scans };
        let done = turn.db.transaction(|db| self.store_scans(db, &mut turn.pulse, maxtrans, scans))?;
        self.stored = self.decoder.position();
        done.iter().for_each(|(started, counts)| turn.statistics.add_scan(*started, counts));
        let count: u32 = done.iter().map(|(_, counts)| counts.stored.transactions as u32).sum();
        if count < maxtrans && self.mark.is_none() && self.feed.is_streaming() {
            self.next_scan =
                Instant::now() + (PAUSE_PER_TRANSACTION * count.saturating_sub(1)).min(LONGEST_PAUSE);
        }
        Ok(count)
    }

    /// Compares the catalog. Returns whether that put anything into the log, and what is known once that is read.
    fn probe(&mut self, turn: &mut Turn) -> Result<(bool, Option<(String, Lsn)>)> {
        let started = Instant::now();
        let end: i64 = turn.db.query_one("SELECT (pg_current_wal_insert_lsn() - '0/0')::int8", &[])?;
        let probe = probe::run(turn.db, &self.catalog)?;
        probe.failures.iter().try_for_each(|failure| turn.statistics.add_error(turn.db, failure))?;
        // However large the catalog, probing takes a small share of the time.
        self.next_probe = Instant::now() + (started.elapsed() * 20).min(Duration::from_secs(10));
        Ok((
            probe.has_findings,
            probe.settled.map(|catalog| (catalog, Lsn::new(self.stored.epoch(), end as u64 - 1))),
        ))
    }

    /// Moves the position past WAL that held nothing for us, so that the server can free it.
    fn step_over_idle_log(&mut self, turn: &mut Turn) -> Result<()> {
        let distance = self.feed.sent().saturating_sub(self.stored.position());
        // One more step after a real one takes in whatever was written beside it.
        let is_worth_it = distance >= IDLE_STEP_BYTES || self.took_idle_step && distance > 0;
        self.took_idle_step = distance >= IDLE_STEP_BYTES;
        if is_worth_it && !self.decoder.is_inside_transaction() {
            let position = Lsn::new(self.stored.epoch(), self.feed.sent());
            turn.db
                .transaction(|db| turn.pulse.fence(db).and_then(|()| self.store_position(db, position)))?;
            self.stored = position;
            self.feed.confirm(turn.db, position)?;
        }
        Ok(())
    }
}

impl Log for Reader {
    fn mark_end(&mut self, turn: &mut Turn, advance: bool) -> Result<()> {
        let (_, verified) = self.probe(turn)?;
        self.mark = Some(Mark { lsn: signal_mark(turn.db, advance)?, verified });
        Ok(())
    }

    fn is_at_mark(&self) -> bool {
        self.mark.is_none()
    }

    fn scan(&mut self, turn: &mut Turn, maxtrans: u32, most_scans: u32) -> Result<u32> {
        let count = self.try_scan(turn, maxtrans, most_scans).map_err(|error| {
            turn.fallbacks.text |= self.decoder.needs_text;
            // Such as no free slot to copy ours to, or temp_file_limit.
            if self.feed.has_refused_batches() && error.sql_state().is_some() {
                tracing::debug!("the backlog will be streamed: {}", error.cause());
                turn.fallbacks.stream_only = true;
                return state::interrupted();
            }
            recovery::after(turn, error)
        })?;
        if std::mem::take(&mut self.decoder.needs_probe) {
            self.mark_end(turn, false)?;
        }
        Ok(count)
    }

    fn tick(&mut self, turn: &mut Turn) -> Result<()> {
        checks::not_a_synchronous_standby(turn.db)?;
        if self.mark.is_none() && Instant::now() >= self.next_probe {
            match self.probe(turn)? {
                (true, verified) => self.mark = Some(Mark { lsn: signal_mark(turn.db, false)?, verified }),
                (false, Some(verified)) => (self.catalog, self.decoder.verified) = verified,
                (false, None) => {}
            }
        }
        self.step_over_idle_log(turn)
    }

    fn close(self: Box<Self>, db: &mut Connection) -> Result<()> {
        db.batch("RESET default_toast_compression")?;
        self.feed.close(db, self.stored)
    }
}
