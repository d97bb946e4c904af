//! What one scan has decoded and not yet sent to the server.

use jiff::Timestamp;
use postgres::{Client, Statement};
use rowtide_db::postgres::copy::{Format, Rows};
use rowtide_db::{Connection, Result};
use rowtide_model::{Lsn, Operation};

use super::target::{Load, Place, Route, Row, Target};
use crate::jobs::ScanCounts;
use crate::storage::gaps;
use crate::storage::state::{CommitClock, NO_TRANSACTION};

/// Small enough that a stream's send buffer covers the time that writing it takes.
const FLUSH_BYTES: usize = 2 << 20;

/// A server that has nothing to insert is sent this much for each table, so that a large transaction is
/// nearly stored when its last row arrives.
const EARLY_FLUSH_BYTES: usize = 128 << 10;

/// The transaction that is being decoded.
#[derive(Default)]
pub(super) struct Transaction {
    pub lsn: Lsn,
    pub time: Timestamp,
    pub xid: u32,
    /// The source rows changed so far, in all tables.
    pub changes: u64,
    pub commands: i32,
    /// Whether the maximum LSN must reach it even if it has no change rows.
    pub needs_entry: bool,
}

impl Transaction {
    /// The place of the next changed row.
    #[inline]
    pub fn next_place(&self) -> Place {
        Place {
            lsn: self.lsn,
            seqval: Lsn::new(0, self.changes + 1),
            command: self.commands.saturating_add(1),
        }
    }

    #[inline]
    pub fn count_change(&mut self, commands: i32) {
        self.changes += 1;
        self.commands = self.commands.saturating_add(commands);
    }
}

pub(super) struct Batch {
    pub targets: Vec<Target>,
    pub counts: ScanCounts,
    with_rows: Vec<usize>,
    bytes: usize,
    entries: Rows,
    copy_entries: Statement,
    clock: CommitClock,
    last_entry: Lsn,
    /// For a target and a cause, the first and last transaction with rows that could not be stored.
    misses: Vec<(usize, String, Lsn, Lsn)>,
}

impl Batch {
    pub fn new(db: &mut Connection, targets: Vec<Target>) -> Result<Batch> {
        let entries = Rows::new(Format::Binary);
        Ok(Batch {
            targets,
            counts: ScanCounts::default(),
            with_rows: Vec::new(),
            bytes: 0,
            copy_entries: db.postgres().client().prepare(&entries.copy_statement("rowtide.transactions"))?,
            entries,
            clock: CommitClock::load(db)?,
            last_entry: Lsn::ZERO,
            misses: Vec::new(),
        })
    }

    /// The transactions that count towards `maxtrans`.
    pub fn transactions(&self) -> u32 {
        self.counts.stored.transactions as u32
    }

    #[inline]
    pub fn write(
        &mut self,
        target: usize,
        format: Format,
        place: Place,
        operation: Operation,
        route: &Route,
        row: Row,
    ) {
        if !self.targets[target].has_rows() {
            self.with_rows.push(target);
        }
        self.bytes += self.targets[target].write(format, place, operation, route, row);
    }

    /// Notes a gap at this transaction.
    pub fn miss(&mut self, target: usize, transaction: &mut Transaction, cause: &str) {
        transaction.needs_entry = true;
        match self.misses.iter_mut().find(|miss| miss.0 == target && miss.1 == cause) {
            Some(miss) => miss.3 = transaction.lsn,
            None => self.misses.push((target, cause.into(), transaction.lsn, transaction.lsn)),
        }
    }

    pub fn commit(&mut self, transaction: &Transaction) {
        if transaction.changes == 0 && !transaction.needs_entry {
            return;
        }
        let (time, xid) = (self.clock.next(transaction.time), transaction.xid.to_be_bytes());
        self.entries.start_row(3);
        self.entries.timestamptz(time);
        self.entries.bytea(transaction.lsn.as_bytes());
        self.entries.bytea(if transaction.changes > 0 { &xid } else { NO_TRANSACTION });
        self.entries.end_row();
        self.last_entry = transaction.lsn;
        if transaction.changes > 0 {
            self.counts.add_transaction(transaction.lsn, time, transaction.changes);
        }
    }

    #[inline]
    pub fn flush_if_full(&mut self, db: &mut Connection) -> Result<()> {
        let is_early = self.bytes > EARLY_FLUSH_BYTES * self.with_rows.len() && !db.postgres().is_busy();
        if !is_early && self.bytes + self.entries.len() < FLUSH_BYTES {
            return Ok(());
        }
        // The server's inserts are the slowest step, so decoding goes on meanwhile.
        let loads = self.take_loads(db)?;
        db.postgres().in_background(|client| send(client, loads))
    }

    pub fn flush(&mut self, db: &mut Connection) -> Result<()> {
        let loads = self.take_loads(db)?;
        send(db.postgres().settled_client()?, loads)
    }

    fn take_loads(&mut self, db: &mut Connection) -> Result<Vec<Load>> {
        let mut loads = Vec::new();
        self.bytes = 0;
        self.with_rows.drain(..).try_for_each(|target| self.targets[target].take_loads(db, &mut loads))?;
        if !self.entries.is_empty() {
            let instance = "the time mapping".into();
            loads.push(Load { rows: self.entries.take(), copy: self.copy_entries.clone(), instance });
        }
        Ok(loads)
    }

    /// Sends the rest, and returns the maximum LSN that this reader has stored.
    pub fn finish(&mut self, db: &mut Connection) -> Result<Lsn> {
        self.flush(db)?;
        for (target, cause, first, last) in self.misses.drain(..) {
            gaps::record(db, &self.targets[target].instance, first.decrement(), Some(last), &cause)?;
        }
        Ok(self.last_entry)
    }
}

fn send(client: &mut Client, loads: Vec<Load>) -> Result<()> {
    loads.into_iter().try_for_each(|Load { mut rows, copy, instance }| {
        rows.send(client, &copy).map_err(|error| error.context(format!("cannot write {instance}")))
    })
}
