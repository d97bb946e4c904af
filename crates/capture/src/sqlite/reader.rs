//! Reading the log table into change tables.
//!
//! SQLite has one writer at a time, so a long backlog is moved in several SQLite transactions, with
//! pauses for the application. A source transaction is published, as the new maximum LSN, only with
//! its last row. Rows above the maximum LSN are nobody's, and the next scan deletes them.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use rowtide_db::state::binding;
use rowtide_db::{Connection, Engine, Result, Sql, Value, params};

use super::census::Census;
use super::log::{self, COMMIT, Span};
use super::mover::{Mover, Target, Transaction};
use super::writer::Writer;
use super::{replaced, upkeep};
use crate::jobs::{ScanCounts, Turn};
use crate::source::Log;
use crate::storage::change_table::KEY;
use crate::storage::gaps;
use crate::storage::state::{self, CommitClock, NO_TRANSACTION};
use crate::{DdlEvent, SCANNED, instances, read};

const PATIENCE: Duration = Duration::from_millis(100);

/// How long to hold the write lock once a pause has shown no other writer, and otherwise.
const LONG_HOLD: Duration = Duration::from_secs(1);
const SHORT_HOLD: Duration = Duration::from_millis(25);

/// SQLite's busy handler sleeps about as long as it has waited, and at most this long.
const LONGEST_BUSY_SLEEP: Duration = Duration::from_millis(105);

/// Writers that commit this often with no break would wait for each scan, and much of a scan's cost is
/// the same for any size. So their changes gather until they pause, but no longer than `LONGEST_GATHERING`.
const BUSY_TRANSACTIONS: i64 = 8;
const BUSY_ENTRIES: i64 = 16;
const BUSY_WITHIN: Duration = Duration::from_millis(10);
const LONGEST_GATHERING: Duration = Duration::from_millis(250);

const DELETED_AT_ONCE: i64 = 20_000;

pub(super) struct Reader {
    mover: Mover,
    clock: CommitClock,
    /// It ends where a snapshot of the log did, which is always between two transactions.
    span: Span,
    /// After DDL: the row counts at the span's end.
    census: Option<Census>,
    hold: Duration,
    has_seen_writers: bool,
}

/// One scan, over as many SQLite transactions as it needs.
struct Scan {
    started: Instant,
    maxtrans: u32,
    counts: ScanCounts,
    /// The transaction in progress, with its next entry and its last.
    open: Option<(Transaction, i64, i64)>,
}

impl Scan {
    fn new(maxtrans: u32) -> Scan {
        Scan { started: Instant::now(), maxtrans, counts: ScanCounts::default(), open: None }
    }
}

impl Reader {
    pub fn open(turn: &mut Turn) -> Result<Reader> {
        let mut reader = Reader {
            mover: load_mover(turn.db)?,
            clock: CommitClock::load(turn.db)?,
            span: Span::load(turn.db)?.emptied(),
            census: None,
            hold: SHORT_HOLD,
            has_seen_writers: false,
        };
        reader.discard_unpublished(turn).map(|()| reader)
    }

    /// Extends the span to the log's present end.
    fn look(&mut self, turn: &mut Turn) -> Result<()> {
        while !turn.db.snapshot(|db| self.look_if_current(db))? {
            let failures = turn.db.transaction(|db| {
                turn.pulse.fence(db)?;
                let failures = upkeep::mend(db)?;
                log::mark(db)?;
                // Taking in a table has moved the generation on, and this reader knows of it.
                turn.pulse.follow_own_change(db).map(|()| failures)
            })?;
            failures.iter().try_for_each(|failure| turn.statistics.add_error(turn.db, failure))?;
            self.mover = load_mover(turn.db)?;
        }
        Ok(())
    }

    fn look_if_current(&mut self, db: &mut Connection) -> Result<bool> {
        if !upkeep::is_current(db)? {
            return Ok(false);
        }
        self.span = Span::load(db)?;
        // What a census finds needs an LSN.
        if self.is_at_mark() && Census::is_due(db)? {
            return Ok(false);
        }
        let targets = &self.mover.targets;
        if self.span.end > self.span.read {
            self.mover.replaced =
                replaced::find(db, self.span, |id| targets.get(&id).map(|target| &target.instance))?;
        }
        self.census = Census::take(db, targets.values().map(|target| &target.instance))?;
        Ok(true)
    }

    /// Moves entries until the deadline. Returns whether the scan is complete.
    fn work(&mut self, db: &mut Connection, scan: &mut Scan, deadline: Instant) -> Result<bool> {
        let (was_open, mut finished) = (scan.open.is_some(), Vec::new());
        let raw = db.sqlite().raw();
        let mut writer = Writer::new(raw);
        let mut next_commit =
            raw.prepare_cached("SELECT min(seq) FROM rowtide_log WHERE kind > 4 AND kind = ? AND seq > ?")?;
        let mut count = scan.counts.stored.transactions;
        while self.span.read < self.span.end
            && count < scan.maxtrans.into()
            && (finished.is_empty() || Instant::now() < deadline)
        {
            let (mut transaction, next, last) = match scan.open.take() {
                Some(open) => open,
                None => {
                    let marked: Option<i64> =
                        next_commit.query_row([COMMIT, self.span.read], |row| row.get(0))?;
                    let last = marked.unwrap_or(i64::MAX).min(self.span.end);
                    self.mover.chain.clear();
                    (Transaction::at(self.span.lsn(last)), self.span.read + 1, last)
                }
            };
            let next = self.mover.run(&mut writer, &mut transaction, next..last + 1, deadline)?;
            if next <= last {
                scan.open = Some((transaction, next, last));
                break;
            }
            self.span.read = last;
            count += i64::from(transaction.changes > 0);
            finished.push(transaction);
        }
        drop(next_commit);
        writer.finish()?;
        store_row_counts(db, &finished)?;
        finished.into_iter().try_for_each(|transaction| self.publish(db, transaction, &mut scan.counts))?;
        if was_open != scan.open.is_some() {
            note_unpublished_rows(db, !was_open)?;
        }
        if let Some(census) = self.census.take_if(|_| self.span.read == self.span.end) {
            census.compare(db, self.span.lsn(self.span.end))?;
        }
        Ok(self.span.read == self.span.end || count >= scan.maxtrans.into())
    }

    fn publish(
        &mut self,
        db: &mut Connection,
        transaction: Transaction,
        counts: &mut ScanCounts,
    ) -> Result<()> {
        let (lsn, time) = (transaction.lsn, self.clock.next(log::time(transaction.julian_day)));
        let id = lsn.position().to_be_bytes();
        state::add_transaction(db, lsn, time, if transaction.changes > 0 { &id } else { NO_TRANSACTION })?;
        if transaction.changes > 0 {
            counts.add_transaction(lsn, time, transaction.changes);
        }
        counts.log_records += transaction.entries;
        for (instance_id, command, flags) in
            transaction.ddl.into_iter().filter(|ddl| self.mover.targets.contains_key(&ddl.0))
        {
            counts.schema_changes += 1;
            DdlEvent {
                instance_id,
                lsn,
                time,
                command,
                changes_type: flags & 1 != 0,
                changes_values: flags & 2 != 0,
            }
            .record(db)?;
        }
        for (id, cause) in transaction.misses {
            // Entries from around another program's DDL are in a gap already, and often look wrong.
            let is_covered = "SELECT EXISTS (SELECT 1 FROM rowtide.gaps WHERE instance_id = $1 AND after_lsn < $2 AND coalesce(until_lsn, $2) >= $2)";
            if !db.query_one(is_covered, params![id, lsn])? {
                gaps::record(db, &self.mover.targets[&id].instance, lsn.decrement(), Some(lsn), cause)?;
            }
        }
        Ok(())
    }

    /// Deletes the change rows of a transaction that an earlier scan left unfinished.
    fn discard_unpublished(&mut self, turn: &mut Turn) -> Result<()> {
        if !turn.db.query_one("SELECT has_unpublished_rows FROM rowtide.log_state", &[])? {
            return Ok(());
        }
        let max_lsn = read::stored_max_lsn(turn.db)?;
        for instance in instances(turn.db)? {
            let table = instance.change_table(Engine::Sqlite);
            let some = format!(
                r#"DELETE FROM {table} WHERE ({KEY}) IN (SELECT {KEY} FROM {table} WHERE "__$start_lsn" > $1 LIMIT $2)"#
            );
            self.in_steps(turn, |_, db, deadline| delete_until(db, &some, max_lsn.into(), deadline))?;
        }
        self.in_steps(turn, |_, db, _| note_unpublished_rows(db, false).map(|()| true))
    }

    /// Repeats `step`, each time in a short transaction, until it says that it is done.
    fn in_steps(
        &mut self,
        turn: &mut Turn,
        mut step: impl FnMut(&mut Reader, &mut Connection, Instant) -> Result<bool>,
    ) -> Result<()> {
        while !binding::witnessed(turn.db, |db| {
            turn.pulse.fence(db)?;
            step(self, db, Instant::now() + self.hold)
        })? {
            self.give_way(turn.db)?;
            turn.pulse.beat(turn.db)?;
        }
        Ok(())
    }

    /// Deletes the entries that are stored, until the deadline. Returns whether all are gone.
    fn trim(&mut self, db: &mut Connection, deadline: Instant) -> Result<bool> {
        if Span::load(db)?.end == self.span.read {
            db.batch("DELETE FROM rowtide.log")?;
            log::rebase(db, self.span.lsn(self.span.read).increment())?;
            self.span = Span::load(db)?;
            return Ok(true);
        }
        let some = "DELETE FROM rowtide.log WHERE seq <= min($1, (SELECT min(seq) FROM rowtide.log) + $2)";
        delete_until(db, some, self.span.read.into(), deadline)
    }

    /// Lets the application write, and holds the lock more briefly from now on if it does.
    fn give_way(&mut self, db: &mut Connection) -> Result<()> {
        let before: i64 = db.query_one("PRAGMA data_version", &[])?;
        std::thread::sleep(self.hold.min(LONGEST_BUSY_SLEEP));
        self.has_seen_writers |= db.query_one::<i64>("PRAGMA data_version", &[])? != before;
        self.hold = if self.has_seen_writers { SHORT_HOLD } else { LONG_HOLD };
        Ok(())
    }
}

fn store_row_counts(db: &mut Connection, transactions: &[Transaction]) -> Result<()> {
    let mut totals: BTreeMap<i32, (Option<i64>, i64)> = BTreeMap::new();
    for (id, &(given, gained)) in transactions.iter().flat_map(|transaction| &transaction.row_counts) {
        let total = totals.entry(*id).or_default();
        *total = if given.is_some() { (given, gained) } else { (total.0, total.1 + gained) };
    }
    for (id, (given, gained)) in totals.into_iter().filter(|(_, total)| *total != (None, 0)) {
        let update = "UPDATE rowtide.instances SET row_count = coalesce($2, row_count) + $3 WHERE id = $1";
        db.execute(update, params![id, given, gained])?;
    }
    Ok(())
}

/// Waits while the log grows quickly.
fn let_changes_gather(db: &mut Connection) -> Result<()> {
    let (start, mut end) = (Instant::now(), Span::load(db)?.end);
    while start.elapsed() < LONGEST_GATHERING {
        std::thread::sleep(BUSY_WITHIN);
        let before = std::mem::replace(&mut end, Span::load(db)?.end);
        if end - before < BUSY_ENTRIES {
            break;
        }
    }
    Ok(())
}

/// Repeats a statement that deletes at most about `$2` rows. Returns whether it found none in time.
fn delete_until<'a>(
    db: &mut Connection,
    delete: impl Into<Sql<'a>> + Copy,
    bound: Value,
    deadline: Instant,
) -> Result<bool> {
    let arguments = [bound, DELETED_AT_ONCE.into()];
    while db.execute(delete, &arguments)? > 0 {
        if Instant::now() > deadline {
            return Ok(false);
        }
    }
    Ok(true)
}

fn note_unpublished_rows(db: &mut Connection, exist: bool) -> Result<()> {
    db.execute("UPDATE rowtide.log_state SET has_unpublished_rows = $1", params![exist]).map(drop)
}

fn load_mover(db: &mut Connection) -> Result<Mover> {
    let targets = instances(db)?.into_iter().map(|instance| Ok((instance.id, Target::new(instance)?)));
    Ok(Mover::new(targets.collect::<Result<_>>()?, log::width(db)?))
}

impl Log for Reader {
    fn mark_end(&mut self, turn: &mut Turn, advance: bool) -> Result<()> {
        if advance {
            turn.db.transaction(log::mark)?;
        }
        self.look(turn)
    }

    fn is_at_mark(&self) -> bool {
        self.span.read == self.span.end
    }

    fn scan(&mut self, turn: &mut Turn, maxtrans: u32, most_scans: u32) -> Result<u32> {
        if self.is_at_mark() {
            turn.db.wait(SCANNED, PATIENCE)?;
            self.look(turn)?;
            if self.is_at_mark() {
                return Ok(0);
            }
        }
        let (started, mut is_stored) = (Instant::now(), false);
        let (mut scan, mut done) = (Scan::new(maxtrans), Vec::new());
        self.in_steps(turn, |reader, db, deadline| {
            // Scans that would follow one another at once may as well share a commit.
            while !is_stored && reader.work(db, &mut scan, deadline)? {
                done.push(std::mem::replace(&mut scan, Scan::new(maxtrans)));
                is_stored =
                    reader.is_at_mark() || done.len() >= most_scans as usize || Instant::now() >= deadline;
            }
            Ok(is_stored && reader.trim(db, deadline)?)
        })?;
        done.iter().for_each(|scan| turn.statistics.add_scan(scan.started, &scan.counts));
        let count: i64 = done.iter().map(|scan| scan.counts.stored.transactions).sum();
        // Scans in a row must leave the application room too.
        if self.has_seen_writers && self.is_at_mark() && count >= BUSY_TRANSACTIONS {
            let_changes_gather(turn.db)?;
        } else if self.has_seen_writers || !self.is_at_mark() {
            std::thread::sleep(started.elapsed().min(SHORT_HOLD) / 4);
        }
        Ok(count as u32)
    }

    fn tick(&mut self, turn: &mut Turn) -> Result<()> {
        // A job that follows the log runs beside a live application.
        (self.hold, self.has_seen_writers) = (SHORT_HOLD, true);
        if self.is_at_mark() { self.look(turn) } else { Ok(()) }
    }

    fn close(self: Box<Self>, _: &mut Connection) -> Result<()> {
        Ok(())
    }
}
