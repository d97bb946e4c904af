//! The checkpoint of a service that can neither keep one nor shut out a stale twin.
//!
//! A twin that froze in the middle of a delivery finishes it when it wakes, so old changes land after
//! newer ones. It then finds its claim lost, and sets the checkpoint back to where its delivery began.
//! Whoever runs the sync delivers everything from there again, and the newest change is the last.

use rowtide_db::{ErrorKind, Location, Result};

use super::{Checkpoint, Checkpoints, Claimant, Step};
use crate::run::state;
use crate::shape::Shape;
use crate::{Job, registry};

pub(super) struct Bookmark {
    checkpoints: Checkpoints,
    source: Location,
    claimant: Option<Claimant>,
    saved: Checkpoint,
}

impl Bookmark {
    pub fn open(job: &Job) -> Result<Bookmark> {
        let checkpoints = Checkpoints::open(job.state.connect()?)?;
        Ok(Bookmark { checkpoints, source: job.source.clone(), claimant: None, saved: Checkpoint::default() })
    }

    pub fn claim(&mut self, claimant: &Claimant) -> Result<Checkpoint> {
        self.saved = self.checkpoints.claim(claimant)?;
        self.claimant = Some(Claimant { replaces_source: false, ..claimant.clone() });
        Ok(self.saved.clone())
    }

    pub fn claimant(&self) -> &Claimant {
        self.claimant.as_ref().expect("a target is claimed before it is used")
    }

    pub fn saved(&self) -> &Checkpoint {
        &self.saved
    }

    /// Delivers the steps unless the claim is lost, and then saves.
    pub fn save_after(
        &mut self,
        steps: &[Step],
        checkpoint: &Checkpoint,
        deliver: impl FnOnce() -> Result<()>,
    ) -> Result<()> {
        let mut has_delivered = false;
        let outcome = self.checkpoints.save_after(checkpoint, || {
            has_delivered = !steps.is_empty();
            deliver()
        });
        if outcome.is_ok() {
            self.saved = checkpoint.clone();
        } else if has_delivered && self.is_lost() {
            self.set_back()?;
        }
        outcome
    }

    fn is_lost(&mut self) -> bool {
        self.checkpoints
            .save_after(&self.saved, || Ok(()))
            .is_err_and(|error| error.kind() == ErrorKind::Busy)
    }

    fn set_back(&mut self) -> Result<()> {
        let (claimant, mut db) = (self.claimant().clone(), self.source.connect()?);
        if registry::find(&mut db, &claimant.sync)?.is_none() {
            return Ok(());
        }
        if self.saved.position <= self.checkpoints.claim(&claimant)?.position {
            self.checkpoints.save_after(&self.saved, || Ok(()))?;
        }
        // A new revision makes even an idle successor commit, and so notice.
        registry::touch(&mut db, &claimant.sync)
    }
}

/// What tells the table's load that is under way from all others.
pub(super) fn load_number(checkpoint: &Checkpoint, shape: &Shape) -> Result<Option<i64>> {
    let states = state::read(checkpoint)?;
    Ok(states.get(&shape.source.to_string()).and_then(|table| Some(table.load.as_ref()?.number)))
}
