//! What the decoder does with signals and truncations.

use rowtide_db::postgres::copy::Format;
use rowtide_db::{Connection, Engine, Result};
use rowtide_model::Operation;

use super::decoder::Decoder;
use super::target::{Row, Target, can_be_binary};
use crate::postgres::catalog_change::{Change, Moment};
use crate::postgres::pgoutput::parse_record;
use crate::postgres::shape::{Shape, Signal, from_json};
use crate::storage::state;
use crate::{DdlEvent, OnTruncate};

impl Decoder {
    pub(super) fn signal(&mut self, db: &mut Connection, content: &[u8]) -> Result<()> {
        if content.starts_with(b"(") {
            self.signalled_row(content);
            return Ok(());
        }
        match from_json(content)? {
            Signal::Mark { advance } => self.transaction.needs_entry |= advance,
            Signal::Shape { table, shape, command, attach, has_strays } => {
                self.new_shape(db, table, shape.as_ref(), command.as_deref(), has_strays)?;
                if let Some(shape) = shape.filter(|shape| shape.obstacle().is_none()) {
                    self.attach(db, &shape, attach)?;
                }
            }
            Signal::Rows { shape, are_inserted } => self.rows_follow(db, &shape, are_inserted)?,
            Signal::Truncated { table, cause } => {
                for target in self.note_truncation(db, table)? {
                    self.batch.miss(target, &mut self.transaction, &cause);
                }
            }
        }
        Ok(())
    }

    /// The server's own word of a truncation, which comes after our trigger's unless that is missing.
    pub(super) fn truncate(&mut self, db: &mut Connection, table: u32) -> Result<()> {
        if !self.truncating.contains(&table) {
            for target in self.note_truncation(db, table)? {
                self.batch.miss(
                    target,
                    &mut self.transaction,
                    "it was truncated while rowtide's trigger was missing",
                );
            }
        }
        self.truncating.retain(|other| *other != table);
        Ok(())
    }

    fn active_targets(&self, table: u32) -> Vec<usize> {
        self.targets_of(table).into_iter().filter(|&target| self.has_begun(target)).collect()
    }

    fn new_shape(
        &mut self,
        db: &mut Connection,
        table: u32,
        shape: Option<&Shape>,
        command: Option<&str>,
        has_strays: bool,
    ) -> Result<()> {
        for target in self.active_targets(table) {
            let is_news = shape != Some(&self.batch.targets[target].shape)
                || has_strays
                || command.is_some_and(|text| !text.is_empty());
            if is_news {
                self.reshape(db, target, command, has_strays, |change| match shape {
                    Some(shape) => change.alter(shape),
                    None => change.drop_table(),
                })?;
            }
        }
        if let Some(table) =
            self.tables.get_mut(&table).filter(|_| shape.is_some_and(|shape| shape.is_watched))
        {
            table.has_weak_partition = false;
        }
        Ok(())
    }

    fn attach(&mut self, db: &mut Connection, shape: &Shape, instance: Option<i32>) -> Result<()> {
        let needs_it = |target: &Target| {
            Some(target.instance.id) == instance
                && !(target.instance.is_attached && target.instance.source_id == Some(shape.id))
        };
        match self.batch.targets.iter().position(needs_it) {
            Some(target) => self.reshape(db, target, None, false, |change| change.attach(shape)),
            None => Ok(()),
        }
    }

    /// Lets `apply` alter a target, between the rows that came before and those that come after.
    pub(super) fn reshape(
        &mut self,
        db: &mut Connection,
        target: usize,
        command: Option<&str>,
        has_strays: bool,
        apply: impl FnOnce(Change) -> Result<()>,
    ) -> Result<()> {
        self.batch.flush(db)?;
        let moment = Moment {
            lsn: self.transaction.lsn,
            time: self.transaction.time,
            verified: self.verified,
            command,
            has_strays,
        };
        let Target { instance, shape, .. } = &mut self.batch.targets[target];
        apply(Change { db, instance, shape, moment: &moment })?;
        if self.format == Format::Binary && !instance.columns.iter().all(can_be_binary) {
            self.needs_text = true;
            return Err(state::interrupted());
        }
        self.batch.targets[target] = Target::new(instance.clone())?;
        self.tables.values_mut().for_each(|table| table.routes = None);
        self.batch.counts.schema_changes += 1;
        self.transaction.needs_entry = true;
        Ok(())
    }

    fn rows_follow(&mut self, db: &mut Connection, shape: &Shape, are_inserted: bool) -> Result<()> {
        // No row may have told of the latest columns yet.
        self.new_shape(db, shape.id, Some(shape), None, false)?;
        let targets =
            if are_inserted { self.active_targets(shape.id) } else { self.note_truncation(db, shape.id)? };
        let mut routes = Vec::new();
        for index in targets {
            let target = &self.batch.targets[index];
            if are_inserted || target.instance.on_truncate != OnTruncate::Gap {
                routes
                    .push((index, target.route(shape.columns.iter().filter(|column| !column.is_generated))));
            } else {
                self.batch.miss(index, &mut self.transaction, "it was truncated");
            }
        }
        self.signalled_rows =
            Some((if are_inserted { Operation::Insert } else { Operation::Delete }, routes));
        Ok(())
    }

    fn signalled_row(&mut self, record: &[u8]) {
        let Some((operation, routes)) = self.signalled_rows.as_ref().filter(|(_, routes)| !routes.is_empty())
        else {
            return;
        };
        let mut data = Vec::with_capacity(record.len());
        parse_record(record, &mut data, &mut self.tuples.new);
        let row = Row { data: &data, fields: &self.tuples.new };
        for (target, route) in routes {
            self.batch.write(*target, Format::Text, self.transaction.next_place(), *operation, route, row);
        }
        self.transaction.count_change(1);
    }

    /// Records a truncation in the DDL history, once for all partitions. Returns the targets that it affects.
    fn note_truncation(&mut self, db: &mut Connection, table: u32) -> Result<Vec<usize>> {
        let targets = self.active_targets(table);
        if !self.truncating.contains(&table) {
            self.truncating.push(table);
            for instance in targets.iter().map(|&target| &self.batch.targets[target].instance) {
                let command = format!("TRUNCATE TABLE {}", Engine::Postgres.table(&instance.source));
                let (lsn, time) = (self.transaction.lsn, self.transaction.time);
                DdlEvent {
                    instance_id: instance.id,
                    lsn,
                    time,
                    command,
                    changes_type: false,
                    changes_values: false,
                }
                .record(db)?;
                self.transaction.needs_entry = true;
            }
        }
        Ok(targets)
    }
}
