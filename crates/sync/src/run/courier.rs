//! Delivers one batch while the next is read.

use std::thread::JoinHandle;

use rowtide_db::Result;

use super::keeper::Outbox;
use crate::status::Progress;
use crate::target::{Checkpoint, Step, Target};

type Delivery = JoinHandle<(Box<dyn Target>, Result<()>)>;

/// Has either the target, or the delivery that has it.
pub(super) struct Courier {
    target: Option<Box<dyn Target>>,
    delivery: Option<Delivery>,
    outbox: Outbox,
    has_failed: bool,
}

impl Courier {
    pub fn new(target: Box<dyn Target>, outbox: Outbox) -> Courier {
        Courier { target: Some(target), delivery: None, outbox, has_failed: false }
    }

    /// Waits for the delivery that is under way, and fails if that did.
    pub fn settle(&mut self) -> Result<&mut dyn Target> {
        if let Some(delivery) = self.delivery.take() {
            let (target, outcome) = delivery.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic));
            self.target = Some(target);
            self.has_failed |= outcome.is_err();
            outcome?;
        }
        Ok(self.target.as_deref_mut().expect("the target is back"))
    }

    /// If so, the session is ahead of the target, and must end.
    pub fn has_failed(&self) -> bool {
        self.has_failed
    }

    pub fn send(&mut self, steps: Vec<Step>, checkpoint: Checkpoint, progress: Progress) -> Result<()> {
        self.settle()?;
        let (mut target, outbox) = (self.target.take().expect("the target is back"), self.outbox.clone());
        self.delivery = Some(std::thread::spawn(move || {
            let outcome = target.commit(&steps, &checkpoint);
            if outcome.is_ok() {
                *outbox.lock().expect("no holder panics") = Some(progress);
            }
            (target, outcome)
        }));
        Ok(())
    }
}

impl Drop for Courier {
    fn drop(&mut self) {
        // The session has failed already, and the next one starts from what the target has.
        let _ = self.settle();
    }
}
