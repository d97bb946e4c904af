//! Delivers one batch while the next is read.

use std::thread::JoinHandle;

use rowtide_db::Result;

use super::keeper::Outbox;
use crate::dead_letters::Sorter;
use crate::status::Progress;
use crate::target::{Checkpoint, Step, Target};

/// What a delivery needs.
pub(super) struct Route {
    pub target: Box<dyn Target>,
    /// Only for a sync that keeps dead letters, or still has some.
    pub sorter: Option<Sorter>,
}

/// Has either the route, or the delivery that has it.
pub(super) struct Courier {
    route: Option<Route>,
    delivery: Option<JoinHandle<(Route, Result<()>)>>,
    outbox: Outbox,
    has_failed: bool,
}

impl Courier {
    pub fn new(target: Box<dyn Target>, outbox: Outbox) -> Courier {
        Courier { route: Some(Route { target, sorter: None }), delivery: None, outbox, has_failed: false }
    }

    /// Waits for the delivery that is under way, and fails if that did.
    pub fn settle(&mut self) -> Result<&mut Route> {
        if let Some(delivery) = self.delivery.take() {
            let (route, outcome) = delivery.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic));
            self.route = Some(route);
            self.has_failed |= outcome.is_err();
            outcome?;
        }
        Ok(self.route.as_mut().expect("the route is back"))
    }

    /// Fails if a delivery has, and waits for none.
    pub fn poll(&mut self) -> Result<()> {
        if self.delivery.as_ref().is_some_and(JoinHandle::is_finished) {
            self.settle()?;
        }
        Ok(())
    }

    /// If so, the session is ahead of the target, and must end.
    pub fn has_failed(&self) -> bool {
        self.has_failed
    }

    pub fn send(&mut self, steps: Vec<Step>, checkpoint: Checkpoint, progress: Progress) -> Result<()> {
        self.settle()?;
        let (mut route, outbox) = (self.route.take().expect("the route is back"), self.outbox.clone());
        self.delivery = Some(std::thread::spawn(move || {
            let outcome = match &mut route.sorter {
                Some(sorter) => sorter.deliver(&mut *route.target, steps, &checkpoint),
                None => route.target.commit(&steps, &checkpoint),
            };
            if outcome.is_ok() {
                *outbox.lock().expect("no holder panics") = Some(progress);
            }
            (route, outcome)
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
