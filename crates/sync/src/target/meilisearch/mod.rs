//! One index for each table, with one document for each row.
//!
//! Every write replaces or deletes whole documents and waits for its task, so repeating a batch is
//! harmless and the checkpoint never passes a change that the index lacks. A load writes into the
//! index itself, which keeps its settings and embeddings, and marks each document with its number.
//! Publishing deletes the documents with another.

mod client;
mod documents;
mod index;
mod settings;
mod view;
mod writer;

use std::collections::HashMap;
use std::sync::Arc;

use rowtide_db::{Error, ErrorKind, Result, Stop};
use rowtide_model::TableName;

use self::client::Client;
use self::documents::{Format, KEY, LOAD};
use self::index::{Index, Record};
pub(super) use self::settings::Settings;
use self::view::{View, Viewer};
use self::writer::Writer;
use super::bookmark::{Bookmark, load_number};
use super::event::digest;
use super::rejected::Rejected;
use super::service::Service;
use super::{Action, Checkpoint, Claimant, Habits, Inspection, Rejection, Step, Sweep, Target};
use crate::rows::Encoding;
use crate::shape::Shape;
use crate::{Job, json};

struct Meilisearch {
    bookmark: Bookmark,
    indexes: Indexes,
}

struct Indexes {
    settings: Settings,
    client: Client,
    source: Viewer,
    /// By their tables.
    views: HashMap<TableName, View>,
    rejected: Rejected,
}

impl Meilisearch {
    fn open(settings: &Settings, job: &Job, stop: &Stop) -> Result<Meilisearch> {
        let indexes = Indexes {
            settings: settings.clone(),
            client: Client::new(settings, stop),
            source: Viewer::connect(job)?,
            views: HashMap::new(),
            rejected: Rejected::default(),
        };
        Ok(Meilisearch { bookmark: Bookmark::open(job)?, indexes })
    }
}

impl Target for Meilisearch {
    fn habits(&self) -> Habits {
        Habits { may_be_ahead: true, ..Habits::default() }
    }

    fn claim(&mut self, claimant: &Claimant) -> Result<Checkpoint> {
        self.bookmark.claim(claimant)
    }

    fn inspect(&mut self, shape: &Arc<Shape>) -> Result<Inspection> {
        let indexes = &mut self.indexes;
        if let Some(name) = indexes.settings.view_of(&shape.source) {
            indexes.views.insert(shape.source.clone(), View::find(&mut indexes.source, name, shape)?);
        }
        if let Some((name, _)) = indexes.columns(shape).iter().find(|(name, _)| name == KEY || name == LOAD) {
            return Err(Error::invalid(format!(
                "in the documents of {}, the name {name} is taken",
                shape.source
            ))
            .fix("give the column another with --rename-column"));
        }
        let load = indexes.own(self.bookmark.claimant(), shape)?.map(|(_, record)| record.load);
        let has_load = load.is_some() && load == load_number(self.bookmark.saved(), shape)?;
        Ok(Inspection { encoding: Encoding::Values, has_table: load.is_some(), has_load })
    }

    fn needs_refill(&mut self, shape: &Shape) -> Result<bool> {
        let own = self.indexes.own(self.bookmark.claimant(), shape)?;
        Ok(own.is_some_and(|(_, record)| record.layout != self.indexes.layout(shape)))
    }

    fn commit(&mut self, steps: &[Step], checkpoint: &Checkpoint) -> Result<()> {
        let claimant = self.bookmark.claimant().clone();
        self.bookmark.save_after(steps, checkpoint, || {
            steps.iter().enumerate().try_for_each(|(place, step)| match step.action {
                Action::Reshape(_) | Action::Seal => Ok(()),
                Action::BeginLoad(sweep) => {
                    let load = load_number(checkpoint, &step.shape)?.unwrap_or_default();
                    self.indexes.begin_load(&claimant, &step.shape, load, sweep)
                }
                _ => self.indexes.write(&claimant, place, step),
            })
        })
    }

    fn rejections(&mut self, _: &[Step]) -> Result<Vec<Rejection>> {
        Ok(self.indexes.rejected.take())
    }
}

impl Indexes {
    /// The table's index, if this sync has loaded it.
    fn own(&self, claimant: &Claimant, shape: &Shape) -> Result<Option<(Index, Record)>> {
        let Some(index) = Index::find(&self.client, &self.settings.name_of(&shape.name))? else {
            return Ok(None);
        };
        Ok(index.record(&self.client)?.filter(|record| record.is_of(claimant)).map(|record| (index, record)))
    }

    /// The name and type of each field that a row gives.
    fn columns(&self, shape: &Shape) -> Vec<(String, String)> {
        match self.views.get(&shape.source) {
            Some(view) => view.columns.clone(),
            None => shape.data().map(|field| (field.name.clone(), field.type_name.clone())).collect(),
        }
    }

    fn layout(&self, shape: &Shape) -> String {
        let layout = json::write(&(self.settings.view_of(&shape.source), self.columns(shape)));
        hex::encode(digest(layout.as_bytes()))
    }

    fn begin_load(&self, claimant: &Claimant, shape: &Shape, load: i64, sweep: Sweep) -> Result<()> {
        let (client, uid) = (&self.client, self.settings.name_of(&shape.name));
        let index = Index::find(client, &uid)?.map_or_else(|| Index::create(client, &uid), Ok)?;
        primary_key(&index, shape)?;
        let obstacle = match index.record(client)? {
            Some(record) if record.is_of(claimant) => None,
            Some(record) if record.sync == claimant.sync => Some("belongs to another source database".into()),
            Some(record) => Some(format!("belongs to the sync {}", record.sync)),
            None => (!index.is_empty(client)?).then(|| "has documents that no sync wrote".to_owned()),
        };
        if let Some(obstacle) = obstacle.filter(|_| sweep != Sweep::Everything) {
            return Err(Error::invalid(format!("the index {uid} {obstacle}"))
                .fix("choose another with --rename; or add --reload, which replaces all its documents"));
        }
        let Claimant { sync, source_id, .. } = claimant.clone();
        let layout = String::new();
        Record { index: uid, index_created_at: index.created_at, sync, source_id, load, layout }.save(client)
    }

    fn write(&mut self, claimant: &Claimant, place: usize, step: &Step) -> Result<()> {
        let shape = &*step.shape;
        // A write would make a deleted index anew, with some of the rows.
        let (index, record) = self.own(claimant, shape)?.ok_or_else(|| {
            Error::new(
                ErrorKind::Busy,
                format!("the index of {} has been deleted or taken over", shape.source),
            )
        })?;
        let primary_key = primary_key(&index, shape)?;
        if let Action::Publish(sweep) = step.action {
            record.sweep(&self.client, primary_key, sweep)?;
            return Record { layout: self.layout(shape), ..record }.save(&self.client);
        }
        let mut writer = Writer {
            client: &self.client,
            record: &record,
            shape,
            step: place,
            primary_key,
            format: Format::new(shape.engine, &self.columns(shape)),
            view: self.views.get(&shape.source).map(|view| (view, &mut self.source)),
            rejected: &mut self.rejected,
        };
        match &step.action {
            Action::Append(_, rows) => writer.put(&[rows]),
            Action::Merge(_, net) => {
                writer.delete(&net.deleted).and_then(|()| writer.put(&[&net.changed, &net.new]))
            }
            _ => Ok(()),
        }
    }
}

/// An index that was made beforehand may have the table's key as its own.
fn primary_key<'a>(index: &'a Index, shape: &Shape) -> Result<&'a str> {
    match index.primary_key.as_deref() {
        None | Some(KEY) => Ok(KEY),
        Some(own) if shape.key_fields().map(|field| &field.name).eq([own]) => Ok(own),
        Some(own) => Err(Error::invalid(format!(
            "the index {} has the primary key {own}, which is not the key of {}",
            index.uid, shape.source
        ))
        .fix("delete the index, or choose another with --rename")),
    }
}
