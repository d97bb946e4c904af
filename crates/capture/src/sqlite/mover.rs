//! From log entries to change rows.

use std::ops::Range;
use std::time::Instant;

use foldhash::HashMap;
use rowtide_db::Result;
use rowtide_model::{Lsn, Operation, UpdateMask};
use rusqlite::Row;

use super::chain::{Chain, Trace, digest};
use super::image::{Image, exactly};
use super::log::{self, CANDIDATE, COMMIT, DEFINITION, THEN_REPLACED};
use super::replaced::EntrySet;
use super::triggers::Shape;
use super::writer::Writer;
use crate::Instance;

/// Where the identity slots start in a row of [`Mover::select`].
const FIRST_SLOT: usize = 4;

const OUT_OF_ORDER: &str = "a row's changes do not follow from one another; a TEMP trigger, a cascade to the same row, \
                            or a write with triggers turned off does that";

/// An instance, as the mover writes to it.
pub(super) struct Target {
    pub instance: Instance,
    shape: Shape,
    pub every_column: UpdateMask,
}

impl Target {
    pub fn new(instance: Instance) -> Result<Target> {
        Ok(Target {
            shape: instance.shape()?,
            every_column: UpdateMask::all(instance.columns.len()),
            instance,
        })
    }
}

/// What has been read of one transaction.
#[derive(Default)]
pub(super) struct Transaction {
    pub lsn: Lsn,
    pub julian_day: f64,
    pub entries: i64,
    pub changes: u64,
    pub commands: i64,
    /// For each instance, the row count that an entry gave, and the rows gained since.
    pub row_counts: HashMap<i32, (Option<i64>, i64)>,
    pub ddl: Vec<(i32, String, i64)>,
    pub misses: Vec<(i32, &'static str)>,
}

impl Transaction {
    pub fn at(lsn: Lsn) -> Transaction {
        Transaction { lsn, ..Transaction::default() }
    }

    pub fn miss(&mut self, instance: i32, cause: &'static str) {
        if !self.misses.contains(&(instance, cause)) {
            self.misses.push((instance, cause));
        }
    }
}

pub(super) struct Mover {
    pub targets: HashMap<i32, Target>,
    pub replaced: EntrySet,
    pub chain: Chain,
    /// The query for a range of entries.
    select: String,
    first_value: usize,
    /// The row before the update that is being read, and the row of the current entry.
    old: Image,
    new: Image,
    mask: UpdateMask,
}

impl Mover {
    pub fn new(targets: HashMap<i32, Target>, (keys, values): (usize, usize)) -> Mover {
        let slots = [log::slots('k', keys), log::slots('v', values)].concat().join(", ");
        Mover {
            targets,
            replaced: EntrySet::default(),
            chain: Chain::default(),
            select: format!(
                "SELECT seq, kind, instance, at, {slots} FROM rowtide_log WHERE seq >= ? AND seq < ?"
            ),
            first_value: FIRST_SLOT + keys,
            old: Image::default(),
            new: Image::default(),
            mask: UpdateMask::default(),
        }
    }

    /// Moves the entries of `range`, which all belong to `transaction`, until the deadline. Returns the
    /// number of the first that it did not move.
    pub fn run(
        &mut self,
        writer: &mut Writer,
        transaction: &mut Transaction,
        range: Range<i64>,
        deadline: Instant,
    ) -> Result<i64> {
        let mut select = writer.db.prepare_cached(&self.select)?;
        let mut rows = select.query([range.start, range.end])?;
        while let Some(row) = rows.next()? {
            let seq = row.get(0)?;
            if seq % 256 == 0 && seq > range.start && Instant::now() > deadline {
                return Ok(seq);
            }
            transaction.entries += 1;
            transaction.julian_day = row.get(3)?;
            match row.get(1)? {
                COMMIT => {}
                DEFINITION => self.take_definition(transaction, row)?,
                kind => self.take_image(writer, transaction, row, seq, kind)?,
            }
        }
        Ok(range.end)
    }

    fn take_definition(&mut self, transaction: &mut Transaction, row: &Row) -> Result<()> {
        let id = row.get(2)?;
        self.chain.clear();
        if let count @ Some(_) = row.get(self.first_value)? {
            transaction.row_counts.insert(id, (count, 0));
        }
        if let Some(command) = row.get(self.first_value + 1)? {
            transaction.ddl.push((id, command, row.get(self.first_value + 2)?));
        }
        Ok(())
    }

    #[inline]
    fn take_image(
        &mut self,
        writer: &mut Writer,
        transaction: &mut Transaction,
        row: &Row,
        seq: i64,
        kind: i64,
    ) -> Result<()> {
        let id = row.get(2)?;
        // An instance that has been disabled.
        let Some(target) = self.targets.get(&id) else { return Ok(()) };
        let (is_replaced, kind) =
            (kind >= THEN_REPLACED || self.replaced.contains(seq), kind % THEN_REPLACED);
        let values = self.first_value..self.first_value + target.instance.columns.len();
        self.new.load(row, values.clone());
        let identity = digest(
            id,
            (FIRST_SLOT..FIRST_SLOT + target.shape.identity.len()).map(|slot| row.get_ref_unwrap(slot)),
        );
        let (content, operation) =
            (digest(0, self.new.values()), Operation::from_code(kind).filter(|_| kind != CANDIDATE));
        let arrives = matches!(operation, Some(Operation::Insert | Operation::AfterUpdate));
        let stays = (arrives || operation.is_none()) && !is_replaced;
        match self.chain.step(identity, if stays { Trace::Present { content, seq } } else { Trace::Absent }) {
            None => {}
            Some(Trace::Absent) if arrives => {}
            Some(Trace::Present { content: known, .. }) if !arrives && known == content => {}
            Some(Trace::Present { seq: last, .. }) if !arrives && target.shape.has_stale_old_rows => {
                writer.db.prepare_cached(&self.select)?.query_row([last, last + 1], |row| {
                    self.new.load(row, values);
                    Ok(())
                })?;
            }
            Some(_) => transaction.miss(id, OUT_OF_ORDER),
        }
        match operation {
            Some(Operation::BeforeUpdate) => std::mem::swap(&mut self.old, &mut self.new),
            Some(Operation::AfterUpdate) => {
                write_update(writer, target, transaction, &mut self.mask, &self.old, &self.new)?
            }
            Some(operation) => {
                writer.write(target, transaction, None, &[(operation, &self.new)])?;
                transaction.row_counts.entry(id).or_default().1 += if arrives { 1 } else { -1 };
            }
            None => {}
        }
        if is_replaced {
            writer.write(target, transaction, None, &[(Operation::Delete, &self.new)])?;
            transaction.row_counts.entry(id).or_default().1 -= 1;
        }
        Ok(())
    }
}

#[inline]
fn write_update(
    writer: &mut Writer,
    target: &Target,
    transaction: &mut Transaction,
    mask: &mut UpdateMask,
    old: &Image,
    new: &Image,
) -> Result<()> {
    mask.clone_from(&target.every_column);
    mask.clear();
    let mut changes_key = false;
    for ((old, new), column) in old.values().zip(new.values()).zip(&target.instance.columns) {
        if exactly(old) != exactly(new) {
            mask.set(column.ordinal as usize);
            changes_key |= column.key_ordinal.is_some();
        }
    }
    match () {
        () if changes_key => {
            writer.write(target, transaction, None, &[(Operation::Delete, old), (Operation::Insert, new)])
        }
        () if mask.is_empty() => Ok(()),
        () => writer.write(
            target,
            transaction,
            Some(mask),
            &[(Operation::BeforeUpdate, old), (Operation::AfterUpdate, new)],
        ),
    }
}
