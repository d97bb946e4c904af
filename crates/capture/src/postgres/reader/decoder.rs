//! From the stream's messages to change rows.

use foldhash::HashMap;
use rowtide_db::postgres::copy::Format;
use rowtide_db::{Connection, Error, Result};
use rowtide_model::{Lsn, Operation};

use super::batch::{Batch, Transaction};
use super::target::{Place, Route, Row, Target, Touch};
use crate::Instance;
use crate::evolve::Key;
use crate::jobs::ScanCounts;
use crate::postgres::align;
use crate::postgres::pgoutput::{self, Field, Message, Relation, RelationColumn, Tuples};
use crate::postgres::shape::{Column, Shape};
use crate::storage::state::State;

const WEAK_IMAGE: &str = "rows changed while it, or a new partition, lacked REPLICA IDENTITY FULL";

pub(super) struct Decoder {
    pub(super) batch: Batch,
    pub(super) transaction: Transaction,
    pub(super) tables: HashMap<u32, Table>,
    /// The targets that the rows after the last signal are for.
    pub(super) signalled_rows: Option<(Operation, Vec<(usize, Route)>)>,
    /// The tables whose coming truncation a trigger has dealt with.
    pub(super) truncating: Vec<u32>,
    pub(super) tuples: Tuples,
    pub(super) format: Format,
    /// The LSN at which every shape was last seen to be current.
    pub verified: Lsn,
    pub needs_text: bool,
    /// Set when rows come from a partition that no signal has told of.
    pub needs_probe: bool,
    prefix: Vec<u8>,
    sends_generated: bool,
    is_inside: bool,
    position: Lsn,
    /// The table that the last message described, if it was of that kind.
    just_described: Option<u32>,
}

/// A table as the stream last described it.
#[derive(Default)]
pub(super) struct Table {
    columns: Vec<RelationColumn>,
    /// Each target with its route. `None` after any change, until the next row.
    pub routes: Option<Vec<(usize, Route)>>,
    pub has_weak_partition: bool,
}

impl Decoder {
    pub fn new(
        db: &mut Connection,
        instances: Vec<Instance>,
        format: Format,
        state: &State,
    ) -> Result<Decoder> {
        Ok(Decoder {
            batch: Batch::new(db, instances.into_iter().map(Target::new).collect::<Result<_>>()?)?,
            transaction: Transaction::default(),
            tables: HashMap::default(),
            signalled_rows: None,
            truncating: Vec::new(),
            tuples: Tuples::default(),
            format,
            verified: state.verified_lsn,
            needs_text: false,
            needs_probe: false,
            prefix: db.query_one::<String>("SELECT prefix FROM rowtide.signal_prefix", &[])?.into_bytes(),
            sends_generated: db.postgres().version() >= 18,
            is_inside: false,
            position: state.position,
            just_described: None,
        })
    }

    pub fn is_inside_transaction(&self) -> bool {
        self.is_inside
    }

    /// Where reading would resume after the last whole transaction.
    pub fn position(&self) -> Lsn {
        self.position
    }

    pub fn batch(&self) -> &Batch {
        &self.batch
    }

    /// Sends what is left. Returns whether the maximum LSN now tells the position.
    pub fn finish_scan(&mut self, db: &mut Connection) -> Result<bool> {
        Ok(self.batch.finish(db)?.increment() == self.position)
    }

    pub fn take_counts(&mut self) -> ScanCounts {
        std::mem::take(&mut self.batch.counts)
    }

    /// Outside a transaction this touches no database.
    #[inline]
    pub fn take(&mut self, db: &mut Connection, data: &[u8]) -> Result<()> {
        let message = pgoutput::parse(data, &mut self.tuples)
            .ok_or_else(|| Error::failed("the server sent a malformed change"))?;
        self.batch.counts.log_records += 1;
        let described = self.just_described.take();
        match message {
            Message::Begin { commit_position, time, xid } => {
                let lsn = Lsn::new(self.position.epoch(), commit_position);
                (self.transaction, self.is_inside) =
                    (Transaction { lsn, time, xid, ..Transaction::default() }, true);
                return Ok(());
            }
            _ if !self.is_inside => return Ok(()),
            Message::Commit => {
                self.batch.commit(&self.transaction);
                self.truncating.clear();
                (self.position, self.is_inside) = (self.transaction.lsn.increment(), false);
            }
            Message::Relation(relation) => self.describe(db, relation, described)?,
            Message::Insert { table } => self.change(db, data, table, Operation::Insert, true)?,
            Message::Update { table, has_old_row } => {
                self.change(db, data, table, Operation::AfterUpdate, has_old_row)?
            }
            Message::Delete { table, has_old_row } => {
                self.change(db, data, table, Operation::Delete, has_old_row)?
            }
            Message::Truncate { tables } => {
                tables.into_iter().try_for_each(|table| self.truncate(db, table))?
            }
            Message::Logical { prefix, content } if prefix == self.prefix => self.signal(db, content)?,
            Message::Logical { .. } | Message::Other => self.just_described = described,
        }
        self.batch.flush_if_full(db)
    }

    /// A partition is described right after its root, and its rows then come as the root's.
    fn describe(&mut self, db: &mut Connection, relation: Relation, described: Option<u32>) -> Result<()> {
        if let Some(root) =
            described.filter(|root| *root != relation.id && self.targets_of(relation.id).is_empty())
        {
            self.meet_partition(db, root, &relation)?;
        }
        let table = self.tables.entry(relation.id).or_default();
        (table.columns, table.routes) = (relation.columns, None);
        self.just_described = Some(relation.id);
        Ok(())
    }

    /// An unknown partition is stored with the shape, so that a probe misses it if it has gone since.
    fn meet_partition(&mut self, db: &mut Connection, root: u32, partition: &Relation) -> Result<()> {
        for index in self.targets_of(root) {
            let has_begun = self.has_begun(index);
            let Target { instance, shape, .. } = &mut self.batch.targets[index];
            if shape.leaves == [root] {
                continue;
            }
            self.tables.entry(root).or_default().has_weak_partition |= !partition.has_full_identity;
            if has_begun && !shape.leaves.contains(&partition.id) {
                shape.leaves.push(partition.id);
                instance.set_shape(shape);
                instance.save(db)?;
                self.needs_probe = true;
            }
        }
        Ok(())
    }

    /// The targets that capture this table at this point of the log.
    pub(super) fn targets_of(&self, table: u32) -> Vec<usize> {
        let is_on_table =
            |target: &Target| target.instance.is_attached && target.instance.source_id == Some(table);
        (0..self.batch.targets.len()).filter(|&target| is_on_table(&self.batch.targets[target])).collect()
    }

    pub(super) fn has_begun(&self, target: usize) -> bool {
        self.transaction.lsn >= self.batch.targets[target].instance.capture_from
    }

    /// Matches the table's columns to each target's. Returns false too if a target has yet to begin,
    /// so that this is done again for the next row.
    fn routes(&mut self, db: &mut Connection, id: u32) -> Result<(Vec<(usize, Route)>, bool)> {
        let sends_generated = self.sends_generated;
        let is_sent = move |column: &&Column| sends_generated || !column.is_generated;
        let (begun, waiting): (Vec<_>, Vec<_>) =
            self.targets_of(id).into_iter().partition(|&target| self.has_begun(target));
        let mut routes = Vec::new();
        for target in begun {
            let (known, sent) =
                (&self.batch.targets[target].shape, &self.tables.entry(id).or_default().columns);
            let expected = known
                .columns
                .iter()
                .filter(is_sent)
                .map(|column| (&column.name, column.type_id, column.modifier));
            if !expected.eq(sent.iter().map(|column| (&column.name, column.type_id, column.modifier))) {
                let (shape, is_certain) =
                    align::infer(known, Shape::read(db, id)?.as_ref(), sent, sends_generated);
                if !is_certain {
                    self.batch.miss(
                        target,
                        &mut self.transaction,
                        "its columns changed in a way that the log does not tell",
                    );
                }
                self.reshape(db, target, None, false, |change| change.alter(&shape))?;
            }
            let current = &self.batch.targets[target];
            routes.push((target, current.route(current.shape.columns.iter().filter(is_sent))));
        }
        Ok((routes, waiting.is_empty()))
    }

    #[inline]
    fn change(
        &mut self,
        db: &mut Connection,
        data: &[u8],
        id: u32,
        operation: Operation,
        has_old_row: bool,
    ) -> Result<()> {
        let table = self.tables.entry(id).or_default();
        let has_weak_partition = table.has_weak_partition;
        let (routes, is_lasting) = match table.routes.take() {
            Some(routes) => (routes, true),
            None => self.routes(db, id)?,
        };
        let Tuples { old, new } = &mut self.tuples;
        if operation == Operation::AfterUpdate {
            new.iter_mut()
                .zip(&*old)
                .filter(|(new, _)| **new == Field::Unchanged)
                .for_each(|(new, old)| *new = old.clone());
        }
        let (old, new) = (Row { data, fields: old }, Row { data, fields: new });
        let (place, mut commands) = (self.transaction.next_place(), 0);
        for (target, route) in &routes {
            let is_weak = !has_old_row
                || has_weak_partition
                    && operation != Operation::Insert
                    && may_be_key_only(&self.batch.targets[*target], old);
            if is_weak {
                self.batch.miss(*target, &mut self.transaction, WEAK_IMAGE);
                continue;
            }
            let touch = (operation == Operation::AfterUpdate)
                .then(|| self.batch.targets[*target].compare(route, old, new));
            let second = Place { command: place.command.saturating_add(1), ..place };
            let (rows, used): (&[_], _) = match touch {
                None => (&[(place, operation, if operation == Operation::Insert { new } else { old })], 1),
                Some(Touch::Nothing) => (&[], 0),
                Some(Touch::Values) => {
                    (&[(place, Operation::BeforeUpdate, old), (place, Operation::AfterUpdate, new)], 1)
                }
                Some(Touch::Key) => (&[(place, Operation::Delete, old), (second, Operation::Insert, new)], 2),
            };
            rows.iter().for_each(|&(place, operation, row)| {
                self.batch.write(*target, self.format, place, operation, route, row)
            });
            commands = commands.max(used);
        }
        if commands > 0 {
            self.transaction.count_change(commands);
        }
        self.tables.entry(id).or_default().routes = is_lasting.then_some(routes);
        Ok(())
    }
}

/// A partition without FULL sends its key alone, labelled as a whole row of NULLs otherwise. Only a
/// value outside that key proves that this row is not one of those, and we do not know which key it is.
fn may_be_key_only(target: &Target, old: Row) -> bool {
    let (columns, keys) = (&target.shape.columns, target.shape.usable_keys());
    let is_sent = |column: &&Column| !column.is_generated || old.fields.len() == columns.len();
    let has_only = |key: &Key| {
        let sent = columns.iter().filter(is_sent).zip(old.fields);
        let mut others = sent.filter(|(column, _)| !key.columns.contains(&column.name.as_str()));
        others.all(|(_, field)| *field == Field::Null)
    };
    old.fields.contains(&Field::Null) && (keys.is_empty() || keys.iter().any(has_only))
}
