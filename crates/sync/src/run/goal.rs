//! Where a single run ends.

use std::thread::JoinHandle;

use rowtide_db::{Connection, Result, Stop};

use super::Job;
use crate::definition::FeedKind;
use crate::feed::Position;
use crate::registry::Stored;
use crate::status::Phase;
use crate::upstream::{SqlServer, Upstream};

/// The position past all that had committed when the run began. It is known only once the feed has caught up.
pub(super) struct Goal {
    position: Option<Position>,
    search: Option<JoinHandle<Result<Position>>>,
    /// Ends the search.
    abandon: Stop,
}

impl Goal {
    /// A sync that only has to follow delivers a backlog while that is being captured. Any other
    /// waits, so that it starts no copy of columns that the backlog changes.
    pub fn set(db: &mut Connection, job: &Job, sync: &Stored, stop: &Stop) -> Result<Goal> {
        let (feed, abandon) = (sync.definition.feed, Stop::default());
        let only_follows = sync.progress.revision == sync.revision
            && sync.progress.tables.iter().all(|table| table.phase == Phase::Following);
        if job.server.is_some() {
            let position = Some(present(&mut SqlServer::connect(job)?, feed, stop)?);
            return Ok(Goal { position, search: None, abandon });
        }
        if feed != FeedKind::Cdc || !only_follows {
            return Ok(Goal { position: Some(present(db, feed, stop)?), search: None, abandon });
        }
        let (mut own, own_stop) = (db.location().connect()?, abandon.clone());
        let search = std::thread::spawn(move || present(&mut own, feed, &own_stop));
        Ok(Goal { position: None, search: Some(search), abandon })
    }

    pub fn position(&mut self) -> Result<Option<Position>> {
        if let Some(search) = self.search.take_if(|search| search.is_finished()) {
            self.position = Some(search.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))?);
        }
        Ok(self.position)
    }
}

impl Drop for Goal {
    fn drop(&mut self) {
        self.abandon.request();
        // The run has failed or been stopped already.
        let _ = self.search.take().map(JoinHandle::join);
    }
}

/// The position to reach for all that has committed, or else for all that is captured.
pub(crate) fn present<U: Upstream>(db: &mut U, feed: FeedKind, stop: &Stop) -> Result<Position> {
    let mut feed = U::feed(feed);
    if let Some(position) = feed.present(db, stop)? {
        return Ok(position);
    }
    tracing::warn!("the capture job is stopped or scheduled, so the sync gets only what it has captured");
    feed.head(db)
}
