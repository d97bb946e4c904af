//! Debezium's messages in Kafka, at least once and in order for each key.
//!
//! The checkpoint is saved once every message is acknowledged. No Kafka transaction is used, so a
//! crash repeats messages, each with the id that it had before.

mod conversions;
mod delivery;
mod envelope;
mod fields;
mod producer;
mod settings;
mod sql_server;

use std::sync::Arc;

use rowtide_db::{Error, Result, Stop};

use self::delivery::Delivery;
use self::envelope::Envelope;
use self::producer::Producer;
pub(super) use self::settings::Settings;
use super::bookmark::Bookmark;
use super::event::Ids;
use super::rejected::Rejected;
use super::service::Service;
use super::{Checkpoint, Claimant, Habits, Inspection, Rejection, Step, Target};
use crate::Job;
use crate::shape::Shape;

struct Kafka {
    settings: Settings,
    /// The source's name.
    database: String,
    producer: Producer,
    bookmark: Bookmark,
    rejected: Rejected,
}

impl Kafka {
    fn open(settings: &Settings, job: &Job, stop: &Stop) -> Result<Kafka> {
        let database =
            job.server.as_ref().map_or_else(|| job.source.label(), |server| server.database().into());
        Ok(Kafka {
            settings: settings.reading(job.server.as_ref()),
            database,
            producer: Producer::open(settings, stop)?,
            bookmark: Bookmark::open(job)?,
            rejected: Rejected::default(),
        })
    }
}

impl Target for Kafka {
    fn habits(&self) -> Habits {
        Habits { may_be_ahead: true, wants_old_images: true, ..Habits::default() }
    }

    fn claim(&mut self, claimant: &Claimant) -> Result<Checkpoint> {
        self.bookmark.claim(claimant)
    }

    fn inspect(&mut self, shape: &Arc<Shape>) -> Result<Inspection> {
        if shape.key_is_deferrable {
            let cause = "so two rows may share it for a moment, and one's delete would remove the other";
            return Err(Error::invalid(format!("the key of {} is deferrable, {cause}", shape.source))
                .fix("make the key NOT DEFERRABLE, or capture the table with `rowtide enable --index`"));
        }
        self.producer.partitions(&self.settings.name_of(&shape.name))?;
        Ok(Inspection::STREAM)
    }

    fn commit(&mut self, steps: &[Step], checkpoint: &Checkpoint) -> Result<()> {
        let ids = steps.iter().map(|step| Ids::new(self.bookmark.claimant(), step, checkpoint));
        let delivery = Delivery {
            settings: &self.settings,
            producer: &mut self.producer,
            rejected: &mut self.rejected,
            steps,
            envelopes: steps
                .iter()
                .map(|step| Envelope::new(&self.settings, &self.database, &step.shape))
                .collect(),
            ids: ids.collect::<Result<_>>()?,
            buffers: Default::default(),
        };
        self.bookmark.save_after(steps, checkpoint, || delivery.run())
    }

    fn rejections(&mut self, _: &[Step]) -> Result<Vec<Rejection>> {
        Ok(self.rejected.take())
    }
}
