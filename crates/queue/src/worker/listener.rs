//! The thread that hears wake-ups. It sends nothing while it waits.

use std::time::{Duration, Instant};

use postgres::fallible_iterator::FallibleIterator;
use rowtide_db::state::servers;
use rowtide_db::{Connection, Engine, Result};

use super::Shared;
use crate::store::CHANNEL;

/// How soon it notices that the worker has ended.
const PAUSE: Duration = Duration::from_millis(500);

pub(super) fn run(shared: &Shared) {
    shared.persist_quietly(|db| match db.engine() {
        Engine::Postgres => listen(db, shared),
        Engine::Sqlite => watch_commits(db, shared),
    });
}

fn listen(db: &mut Connection, shared: &Shared) -> Result<()> {
    db.batch(&format!("LISTEN {CHANNEL}; LISTEN {}", servers::CHANNEL))?;
    // For what came while nobody listened.
    shared.pool.ring();
    let client = db.postgres().client();
    while !shared.end.is_requested() {
        let heard = client.notifications().timeout_iter(PAUSE).next()?;
        if heard.is_some_and(|heard| heard.channel() != CHANNEL || heard.payload() == shared.worker.server) {
            shared.pool.ring();
        } else if client.is_closed() {
            // This fails, and says why.
            client.batch_execute("")?;
        }
    }
    Ok(())
}

fn watch_commits(db: &mut Connection, shared: &Shared) -> Result<()> {
    while !shared.end.is_requested() {
        let start = Instant::now();
        db.wait(CHANNEL, PAUSE)?;
        // A commit just at the timeout looks like the timeout, so that rings too. It costs one read.
        shared.pool.ring();
        if start.elapsed() < Duration::from_millis(1) {
            // A file that is written without a break must not keep the claimer busy.
            std::thread::sleep(Duration::from_millis(1));
        }
    }
    Ok(())
}
