//! The thread that deletes finished tasks when their time is up, and their receipts with them.

use std::collections::BTreeMap;
use std::time::Duration;

use jiff::Timestamp;
use rowtide_db::state::binding;
use rowtide_db::state::servers::{self, Route};
use rowtide_db::{Connection, ErrorKind, Result, params};

use super::Shared;
use crate::State;
use crate::run::{Link, Origin, Receipt};
use crate::store::{list, sql};

const PAUSE: Duration = Duration::from_secs(600);
const BATCH: i64 = 2000;
/// A worker that froze just before it sent a call may yet send it, and must find the receipt.
const SHORTEST_RECEIPT_LIFE: Duration = Duration::from_secs(3600);

pub(super) fn run(shared: &Shared) {
    while !shared.end.is_requested() {
        if let Err(error) = shared.worker.location.connect().and_then(|mut db| clean(&mut db, shared)) {
            tracing::warn!("old tasks are kept for now: {}", error.cause());
        }
        shared.end.sleep(PAUSE);
    }
}

fn clean(db: &mut Connection, shared: &Shared) -> Result<()> {
    let worker = &shared.worker;
    binding::require_original(db)?;
    let Some(server) = servers::find(db, &worker.server)? else { return Ok(()) };
    let (origin, now) = (Origin { worker: 0, route: Route::find(db, &server, None)?, server }, db.now()?);
    let ago =
        |age: Duration| now.checked_sub(age).unwrap_or(Timestamp::UNIX_EPOCH).max(Timestamp::UNIX_EPOCH);
    let expired = r#"SELECT id, nonce, "procedure" IS NOT NULL AND attempts > 0, "database" FROM rowtide.finished_tasks
        WHERE server = $1 AND state = $2 AND finished_at < $3 AND ("procedure" IS NULL OR finished_at < $4)
        ORDER BY finished_at LIMIT $5"#;
    for (state, keep) in
        [(State::Succeeded, worker.keep), (State::Cancelled, worker.keep), (State::Dead, worker.keep_dead)]
    {
        let limits = params![&worker.server, state.name(), ago(keep), ago(SHORTEST_RECEIPT_LIFE), BATCH];
        while !shared.end.is_requested() {
            let tasks = db.query(expired, limits)?;
            if tasks.is_empty() {
                break;
            }
            delete(db, shared, &origin, tasks)?;
        }
    }
    Ok(())
}

/// The rows go first: a receipt that outlives its task does no harm, but a task that is retried with
/// no receipt could take effect twice. The server is reached before that, so that few are left over.
fn delete(
    db: &mut Connection,
    shared: &Shared,
    origin: &Origin,
    tasks: Vec<(i64, i64, bool, Option<String>)>,
) -> Result<()> {
    let mut receipts = BTreeMap::<_, Vec<Receipt>>::new();
    for (id, nonce, _, database) in tasks.iter().filter(|task| task.2) {
        receipts.entry(database.as_deref()).or_default().push((*id, *nonce));
    }
    let mut links = Vec::new();
    for (database, receipts) in receipts {
        match origin.remote().and_then(|remote| Link::open(remote, database, shared.worker.open_tsql)) {
            Ok(link) => links.push((link, receipts)),
            Err(error) if error.kind() == ErrorKind::Unreachable => return Err(origin.server.blame(error)),
            // The database is gone or closed to us, and so are its receipts.
            Err(_) => {}
        }
    }
    let delete = sql(db, "DELETE FROM rowtide.finished_tasks WHERE id {in $1} RETURNING id");
    let mut deleted: Vec<i64> = db.query(&delete, params![list(tasks.iter().map(|task| task.0))])?;
    deleted.sort_unstable();
    for (mut link, mut receipts) in links {
        receipts.retain(|(id, _)| deleted.binary_search(id).is_ok());
        if !receipts.is_empty() {
            link.forget(&receipts).map_err(|error| origin.server.blame(error))?;
        }
    }
    Ok(())
}
