//! One instance, as the reader writes to it.

use postgres::Statement;
use rowtide_db::postgres::copy::{Format, Rows};
use rowtide_db::{Connection, Engine, Result};
use rowtide_model::{Lsn, Operation, UpdateMask};

use crate::postgres::pgoutput::Field;
use crate::postgres::shape::{Column, Shape};
use crate::storage::change_table::written_columns;
use crate::{CapturedColumn, Instance};

pub(super) fn can_be_binary(column: &CapturedColumn) -> bool {
    column.is_binary || column.fed_by().is_none()
}

/// For each captured column, the field of a source row that feeds it.
pub(super) type Route = Vec<Option<usize>>;

/// A source row: where each of its values lies in `data`.
#[derive(Clone, Copy)]
pub(super) struct Row<'a> {
    pub data: &'a [u8],
    pub fields: &'a [Field],
}

impl<'a> Row<'a> {
    #[inline]
    fn value(&self, field: Option<usize>) -> Option<&'a [u8]> {
        match self.fields.get(field?)? {
            Field::Value(range) => Some(&self.data[range.clone()]),
            Field::Null | Field::Unchanged => None,
        }
    }
}

/// Where a change lies in its transaction.
#[derive(Clone, Copy)]
pub(super) struct Place {
    pub lsn: Lsn,
    pub seqval: Lsn,
    pub command: i32,
}

/// How an update touched the captured columns.
#[derive(PartialEq)]
pub(super) enum Touch {
    Nothing,
    Values,
    Key,
}

pub(super) struct Target {
    pub instance: Instance,
    pub shape: Shape,
    every_column: UpdateMask,
    changed_columns: UpdateMask,
    /// Rows that wait, with their prepared `COPY`. Signalled rows are text even in a binary stream.
    pending: [(Rows, Option<Statement>); 2],
}

impl Target {
    pub fn new(instance: Instance) -> Result<Target> {
        let width = instance.columns.len();
        Ok(Target {
            shape: instance.shape()?,
            instance,
            every_column: UpdateMask::all(width),
            changed_columns: UpdateMask::none(width),
            pending: [Format::Text, Format::Binary].map(|format| (Rows::new(format), None)),
        })
    }

    /// The route for rows that have these columns.
    pub fn route<'a>(&self, sent: impl Iterator<Item = &'a Column>) -> Route {
        let ids: Vec<_> = sent.map(|column| column.id).collect();
        let field =
            |column: &CapturedColumn| column.fed_by().and_then(|_| ids.binary_search(&column.source_id).ok());
        self.instance.columns.iter().map(field).collect()
    }

    /// Compares an update's rows, and keeps the mask for writing them.
    #[inline]
    pub fn compare(&mut self, route: &Route, old: Row, new: Row) -> Touch {
        self.changed_columns.clear();
        let mut touch = Touch::Nothing;
        for (column, &field) in self.instance.columns.iter().zip(route) {
            if old.value(field) != new.value(field) {
                self.changed_columns.set(column.ordinal as usize);
                touch = if touch == Touch::Key || column.key_ordinal.is_some() {
                    Touch::Key
                } else {
                    Touch::Values
                };
            }
        }
        touch
    }

    /// Adds a change row, and returns its size.
    #[inline]
    pub fn write(
        &mut self,
        format: Format,
        place: Place,
        operation: Operation,
        route: &Route,
        row: Row,
    ) -> usize {
        let is_update = matches!(operation, Operation::BeforeUpdate | Operation::AfterUpdate);
        let rows = &mut self.pending[format as usize].0;
        let before = rows.len();
        rows.start_row(5 + route.len());
        rows.bytea(place.lsn.as_bytes());
        rows.bytea(place.seqval.as_bytes());
        rows.int4(operation as i32);
        rows.bytea(if is_update { &self.changed_columns } else { &self.every_column }.as_bytes());
        rows.int4(place.command);
        route.iter().for_each(|&field| rows.field(row.value(field)));
        rows.end_row();
        rows.len() - before
    }

    pub fn has_rows(&self) -> bool {
        self.pending.iter().any(|(rows, _)| !rows.is_empty())
    }

    /// Moves the rows that wait into `loads`.
    pub fn take_loads(&mut self, db: &mut Connection, loads: &mut Vec<Load>) -> Result<()> {
        for (rows, copy) in self.pending.iter_mut().filter(|(rows, _)| !rows.is_empty()) {
            let copy = match copy {
                Some(copy) => copy,
                None => {
                    let statement = rows.copy_statement(&written_columns(Engine::Postgres, &self.instance));
                    copy.insert(db.postgres().settled_client()?.prepare(&statement)?)
                }
            };
            loads.push(Load { rows: rows.take(), copy: copy.clone(), instance: self.instance.name.clone() });
        }
        Ok(())
    }
}

/// One `COPY`, ready to be sent.
pub(super) struct Load {
    pub rows: Rows,
    pub copy: Statement,
    pub instance: String,
}
