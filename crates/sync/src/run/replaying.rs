//! Delivering dead letters again, on request.

use rowtide_db::Result;

use super::courier::Route;
use super::session::Session;
use crate::dead_letters::Sorter;
use crate::definition::OnReject;
use crate::registry::Stored;
use crate::upstream::Upstream;

impl<U: Upstream> Session<'_, U> {
    /// Gives the courier a sorter if the sync needs one.
    pub fn appoint_sorter(&mut self, sync: &Stored) -> Result<()> {
        let is_needed = sync.definition.on_reject == OnReject::DeadLetter || sync.dead_letters > 0;
        let open = || Sorter::open(self.job.source.connect()?, &sync.name, &sync.definition);
        self.courier.settle()?.sorter = is_needed.then(open).transpose()?;
        Ok(())
    }

    /// The checkpoint says which request was the last, so no letter is delivered twice.
    pub fn replay_dead_letters(&mut self) -> Result<()> {
        for table in self.followers().iter().map(|lane| lane.table) {
            let (shape, state) = (self.tables[table].extraction.shape.clone(), self.state(table).clone());
            let Some(sorter) = &mut self.courier.settle()?.sorter else { break };
            if state.load.is_some() {
                continue;
            }
            let Some((step, request)) = sorter.requested(&shape, state.replayed)? else { continue };
            self.state_mut(table).replayed = request;
            let checkpoint = self.checkpoint();
            let Route { target, sorter: Some(sorter) } = self.courier.settle()? else { break };
            sorter.sort(&mut **target, vec![step], &checkpoint)?;
            sorter.requested(&shape, request)?;
        }
        Ok(())
    }
}
