//! Append-only histories as Delta tables, with each change exactly once.
//!
//! A sync's tables advance together, but Delta commits one table at a time. So a batch takes three steps:
//!
//! 1. Its data files are stored. No reader sees them, and after a crash they are only litter.
//! 2. The next [`journal`] entry names them, with the checkpoint. This decides the batch, and shuts out
//!    any twin.
//! 3. Each table's log gets its files, with the entry's number as the version of a Delta transaction.
//!    After a crash the next claimant finishes this step, and that version tells it what is done.

mod checkpoint;
mod columns;
mod definition;
mod files;
mod journal;
mod leaves;
mod log;
mod s3;
mod settings;
mod store;
mod tables;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Instant;

use rowtide_db::{Error, ErrorKind, Result};

use self::files::Files;
use self::journal::{Entry, Journal, Pending};
pub(super) use self::settings::Settings;
use self::store::Store;
use self::tables::{Found, Tables};
use super::checkpoints::other_source;
use super::rejected::Rejected;
use super::service::Service;
use super::{Action, Checkpoint, Claimant, Habits, Inspection, Place, Rejection, Step, Target};
use crate::rows::Encoding;
use crate::run::state::{self, Stage};
use crate::shape::{Field, Shape};

struct Delta {
    settings: Settings,
    tables: Tables,
    journal: Journal,
    /// A copy's last chunks, which wait to share a file with the next. They hold back no cleanup, and a
    /// crash only has them copied again.
    gathering: Option<Batch>,
    rejected: Rejected,
}

struct Batch {
    began: Instant,
    checkpoint: Checkpoint,
    /// By their tables' folders.
    outputs: BTreeMap<String, Output>,
}

struct Output {
    files: Files,
    previous: Option<i64>,
    needs_refill: bool,
}

impl Target for Delta {
    fn habits(&self) -> Habits {
        Habits { interval: self.settings.interval, ..Habits::default() }
    }

    fn claim(&mut self, claimant: &Claimant) -> Result<Checkpoint> {
        self.journal.load(&self.tables.store)?;
        let mut entry = self.journal.entry.clone();
        if self.journal.number > 0 && entry.source_id != claimant.source_id {
            if !claimant.replaces_source {
                return Err(other_source(&claimant.sync));
            }
            entry = Entry { tables: entry.tables, ..Entry::default() };
        }
        entry.source_id.clone_from(&claimant.source_id);
        self.journal.append(&self.tables.store, entry)?;
        let entry = &mut self.journal.entry;
        self.tables.publish(entry, true)?;
        Ok(Checkpoint { position: entry.position, tables: entry.states.as_str().into() })
    }

    fn inspect(&mut self, shape: &Arc<Shape>) -> Result<Inspection> {
        self.end_gathering()?;
        let (found, is_whole) = self.find(&self.settings.name_of(&shape.name))?;
        columns::resolve(shape, &found.columns)?;
        Ok(Inspection { encoding: Encoding::Values, has_table: is_whole, has_load: is_whole })
    }

    fn needs_refill(&mut self, shape: &Shape) -> Result<bool> {
        let table = self.journal.entry.tables.get(&self.settings.name_of(&shape.name));
        Ok(table.is_some_and(|table| table.needs_refill))
    }

    fn commit(&mut self, steps: &[Step], checkpoint: &Checkpoint) -> Result<()> {
        if !self.continues_gathering(steps) {
            self.end_gathering()?;
        }
        // A row that does not fit must not spoil what has gathered.
        if let Some(batch) = &self.gathering {
            find_misfits(&self.settings, batch, steps, &mut self.rejected)?;
        }
        let new =
            || Batch { began: Instant::now(), checkpoint: checkpoint.clone(), outputs: BTreeMap::new() };
        let mut batch = Batch { checkpoint: checkpoint.clone(), ..self.gathering.take().unwrap_or_else(new) };
        let is_unfinished_copy = is_unfinished_copy(steps, checkpoint)?;
        if let Err(error) = steps.iter().try_for_each(|step| self.take(&mut batch, step, is_unfinished_copy))
        {
            return find_misfits(&self.settings, &batch, steps, &mut self.rejected).and(Err(error));
        }
        let has_room = batch.outputs.values().all(|output| output.files.stored.is_empty());
        if is_unfinished_copy && has_room && batch.began.elapsed() < self.settings.interval {
            self.gathering = Some(batch);
            return Ok(());
        }
        self.finish(batch)
    }

    fn rejections(&mut self, _: &[Step]) -> Result<Vec<Rejection>> {
        Ok(self.rejected.take())
    }
}

impl Delta {
    fn open(settings: &Settings, sync: &str) -> Result<Delta> {
        Ok(Delta {
            settings: settings.clone(),
            tables: Tables::new(Store::open(settings)?, sync),
            journal: Journal::new(sync),
            gathering: None,
            rejected: Rejected::default(),
        })
    }

    /// Also tells whether the table has all that the journal gave it.
    fn find(&mut self, folder: &str) -> Result<(Found, bool)> {
        let known = self.journal.entry.tables.get(folder).map(|table| table.batch);
        let found = self.tables.find(folder, known)?;
        let is_whole = known.is_some() && found.batch == known;
        Ok((found, is_whole))
    }

    fn continues_gathering(&self, steps: &[Step]) -> bool {
        let (Some(batch), [first, ..]) = (&self.gathering, steps) else { return false };
        matches!(first.action, Action::Append(Place::Load, _))
            && batch.outputs.contains_key(&self.settings.name_of(&first.shape.name))
    }

    fn end_gathering(&mut self) -> Result<()> {
        self.gathering.take().map_or(Ok(()), |batch| self.finish(batch))
    }

    fn take(&mut self, batch: &mut Batch, step: &Step, stays_open: bool) -> Result<()> {
        if matches!(step.action, Action::Seal | Action::Publish(_)) {
            return Ok(());
        }
        let folder = self.settings.name_of(&step.shape.name);
        if !batch.outputs.contains_key(&folder) {
            let Some(output) = self.begin_output(&folder, step)? else { return Ok(()) };
            batch.outputs.insert(folder.clone(), output);
        }
        let (Action::Append(_, rows), Some(output)) = (&step.action, batch.outputs.get_mut(&folder)) else {
            return Ok(());
        };
        output.files.append(&self.tables.store, rows)?;
        if stays_open { Ok(()) } else { output.files.close(&self.tables.store) }
    }

    /// `None` if there is nothing to do until the table is loaded anew.
    fn begin_output(&mut self, folder: &str, step: &Step) -> Result<Option<Output>> {
        let (found, is_whole) = self.find(folder)?;
        let needs_refill = match &step.action {
            Action::BeginLoad(_) => false,
            Action::Reshape(_) if !is_whole => return Ok(None),
            Action::Reshape(old) if moves_values(old, &step.shape, &found) => true,
            _ if is_whole => self.needs_refill(&step.shape)?,
            _ => {
                return Err(Error::new(
                    ErrorKind::Busy,
                    format!("the Delta table {folder} has lost commits"),
                ));
            }
        };
        let columns = columns::resolve(&step.shape, &found.columns)?;
        let files = Files::new(folder, self.journal.number + 1, self.settings.file_bytes, columns);
        Ok(Some(Output { files, previous: found.batch, needs_refill }))
    }

    fn finish(&mut self, batch: Batch) -> Result<()> {
        let Checkpoint { position, tables: states } = batch.checkpoint;
        let mut entry = Entry { position, states: states.to_string(), ..self.journal.entry.clone() };
        for (folder, Output { mut files, previous, needs_refill }) in batch.outputs {
            files.close(&self.tables.store)?;
            let pending = Some(Pending { previous, columns: files.columns, files: files.stored });
            entry
                .tables
                .insert(folder, journal::Table { batch: self.journal.number + 1, pending, needs_refill });
        }
        self.journal.append(&self.tables.store, entry)?;
        self.tables.publish(&mut self.journal.entry, false)
    }
}

fn find_misfits(settings: &Settings, batch: &Batch, steps: &[Step], rejected: &mut Rejected) -> Result<()> {
    for (place, step) in steps.iter().enumerate() {
        if let (Action::Append(_, rows), Some(output)) =
            (&step.action, batch.outputs.get(&settings.name_of(&step.shape.name)))
        {
            output.files.check(&step.shape, place, rows, rejected)?;
        }
    }
    rejected.outcome()
}

fn is_unfinished_copy(steps: &[Step], checkpoint: &Checkpoint) -> Result<bool> {
    let [Step { shape, action: Action::Append(Place::Load, _) }] = steps else { return Ok(false) };
    let load = state::read(checkpoint)?.remove(&shape.source.to_string()).and_then(|table| table.load);
    Ok(load.is_some_and(|load| matches!(load.stage, Stage::Copying { .. } | Stage::CopyingInSecret { .. })))
}

/// Whether old rows now have a column's values under another name, or another column's under its own.
fn moves_values(old: &Shape, new: &Shape, table: &Found) -> bool {
    let is_taken =
        |field: &Field| table.columns.iter().any(|(name, _)| name.eq_ignore_ascii_case(&field.name));
    new.data().any(|field| old.field(field.id).map_or(is_taken(field), |was| was.name != field.name))
}
