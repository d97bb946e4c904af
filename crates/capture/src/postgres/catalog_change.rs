//! What it means for an instance when its source takes a new shape.

use jiff::Timestamp;
use rowtide_db::{Connection, Engine, Result};
use rowtide_model::Lsn;

use super::shape::{Column, Shape};
use crate::evolve::{self, Evolution};
use crate::storage::gaps;
use crate::{DdlEvent, Instance};

/// Where in the log a new shape was met.
pub(super) struct Moment<'a> {
    pub lsn: Lsn,
    pub time: Timestamp,
    /// When the old shape was last seen to hold.
    pub verified: Lsn,
    /// Set if the DDL is in this very transaction, and empty if its text is not known.
    pub command: Option<&'a str>,
    pub has_strays: bool,
}

pub(super) struct Change<'a> {
    pub db: &'a mut Connection,
    pub instance: &'a mut Instance,
    pub shape: &'a mut Shape,
    pub moment: &'a Moment<'a>,
}

impl Change<'_> {
    pub fn drop_table(mut self) -> Result<()> {
        let since = self.since(true);
        gaps::open(self.db, self.instance, since, "the table was dropped")?;
        self.record(
            format!("DROP TABLE {}", Engine::Postgres.table(&self.instance.source)),
            &Evolution::default(),
            false,
        )?;
        self.instance.source_id = None;
        self.instance.save(self.db)
    }

    /// Goes on with a table that has nothing in common with the old one but names.
    pub fn attach(mut self, new: &Shape) -> Result<()> {
        let since = self.since(false);
        gaps::open(self.db, self.instance, since, "another table took its name")?;
        let (before, columns) = (self.instance.clone(), new.source_columns(self.db)?);
        let evolution = evolve::follow(self.db, self.instance, &columns, &new.usable_keys(), |captured| {
            columns.iter().find(|column| Some(&column.name) == captured.source_name.as_ref())
        })?;
        self.take(new);
        if let Some(description) = evolution.describe(Engine::Postgres, &before, self.instance) {
            self.record(description, &evolution, true)?;
        }
        gaps::close(self.db, self.instance, self.moment.lsn)?;
        self.instance.save(self.db)
    }

    /// Follows the same table into a new shape.
    pub fn alter(mut self, new: &Shape) -> Result<()> {
        if let Some(obstacle) = new.obstacle() {
            let since = self.since(new.problem.is_some());
            gaps::open(self.db, self.instance, since, obstacle)?;
            return self.instance.save(self.db);
        }
        let (before, old) = (self.instance.clone(), self.shape.clone());
        let mut columns = new.source_columns(self.db)?;
        // The catalog may since have lost a type that is still this column's. What we know of it stands.
        for column in columns.iter_mut().filter(|column| !is_retyped(&old, new, column.id)) {
            if let Some(known) = before
                .columns
                .iter()
                .find(|known| known.source_name.is_some() && known.source_id == column.id)
            {
                (column.declared_type, column.portable_type) =
                    (known.declared_type.clone(), known.portable_type.clone());
                (column.storage_type, column.is_binary) = (known.storage_type.clone(), known.is_binary);
            }
        }
        let mut evolution =
            evolve::follow(self.db, self.instance, &columns, &new.usable_keys(), |captured| {
                columns.iter().find(|column| column.id == captured.source_id)
            })?;
        self.take(new);
        let is_captured = |column: &&Column| {
            self.instance.columns.iter().any(|it| it.fed_by().is_some() && it.source_id == column.id)
        };
        let has_new_values: Vec<_> = new
            .columns
            .iter()
            .filter(is_captured)
            .filter(|column| got_new_values(&old, new, column))
            .collect();
        if evolution.actions.is_empty() {
            evolution.actions.extend(
                has_new_values
                    .iter()
                    .map(|column| format!("ALTER COLUMN {}", rowtide_db::quote(&column.name))),
            );
        }
        let description = evolution.describe(Engine::Postgres, &before, self.instance);
        if description.is_some() || self.moment.command.is_some_and(|command| !command.is_empty()) {
            self.record(description.unwrap_or_default(), &evolution, !has_new_values.is_empty())?;
        }
        if let Some((cause, is_exact)) = self.hazard(&old, new).or(evolution.gap.map(|cause| (cause, false)))
        {
            let since = self.since(is_exact);
            gaps::record(self.db, self.instance, since, Some(self.moment.lsn), &cause)?;
        }
        self.instance.save(self.db)
    }

    /// A way in which rows came or went unseen, and whether DDL that is reported at once explains it.
    fn hazard(&self, old: &Shape, new: &Shape) -> Option<(String, bool)> {
        let is_namesake = |column: &&Column| {
            old.columns.iter().any(|was| was.name == column.name && new.column(was.id).is_none())
        };
        // Rows name their columns, so without the DDL's own place a namesake cannot be told apart.
        let namesake = new.columns.iter().find(is_namesake).filter(|_| self.moment.command.is_none());
        Some(match namesake {
            _ if old.membership != new.membership => {
                ("it was out of the publication for a time".into(), false)
            }
            _ if old.leaves.iter().any(|leaf| !new.leaves.contains(leaf)) => {
                ("a partition was detached or dropped".into(), true)
            }
            _ if old
                .attachments
                .iter()
                .any(|(part, by)| new.attachments.get(part).is_some_and(|now| now != by)) =>
            {
                ("a partition was detached for a time".into(), false)
            }
            _ if self.moment.has_strays => {
                ("a partition was attached with rows, or was truncated unseen".into(), true)
            }
            Some(column) => {
                (format!("the column {} was replaced by another of that name", column.name), false)
            }
            None => return None,
        })
    }

    /// The last LSN that is known to be whole.
    fn since(&self, if_reported: bool) -> Lsn {
        let just_before = self.moment.lsn.decrement();
        match if_reported && self.moment.command.is_some() {
            true => just_before,
            false => self.moment.verified.max(self.instance.capture_from.decrement()).min(just_before),
        }
    }

    fn take(&mut self, new: &Shape) {
        (self.instance.source, self.instance.source_id) = (new.table_name(), Some(new.id));
        self.instance.set_shape(new);
        *self.shape = new.clone();
    }

    fn record(&mut self, description: String, evolution: &Evolution, changes_values: bool) -> Result<()> {
        let command =
            self.moment.command.filter(|command| !command.is_empty()).map_or(description, String::from);
        let Moment { lsn, time, .. } = *self.moment;
        DdlEvent {
            instance_id: self.instance.id,
            lsn,
            time,
            command,
            changes_type: evolution.changes_type,
            changes_values,
        }
        .record(self.db)
    }
}

fn is_retyped(old: &Shape, new: &Shape, id: i32) -> bool {
    let kind = |shape: &Shape| shape.column(id).map(|column| (column.type_id, column.modifier));
    kind(old) != kind(new)
}

/// Whether the DDL may have given the column's existing rows other values.
fn got_new_values(old: &Shape, new: &Shape, column: &Column) -> bool {
    let was_rewritten = old.files != new.files;
    match old.column(column.id) {
        None => column.is_filled || was_rewritten,
        Some(was) => {
            was.type_id != column.type_id
                || was.is_generated
                || was_rewritten && was.version != column.version
                || !column.labels.starts_with(&was.labels)
        }
    }
}
