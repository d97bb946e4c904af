//! The thread that deletes finished tasks when their time is up, and their receipts with them.

use std::collections::BTreeMap;
use std::time::Duration;

use jiff::Timestamp;
use rowtide_db::state::binding;
use rowtide_db::state::servers::{self, Route};
use rowtide_db::{Connection, ErrorKind, Result, params, record};

use super::{Shared, Worker};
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

record! {
    struct Finished {
        id: i64,
        nonce: i64,
        server: String,
        state: State,
        enqueued_at: Timestamp,
        finished_at: Timestamp,
        may_have_receipt: bool,
        database: Option<String>,
    }
}

impl Finished {
    fn is_expired(&self, worker: &Worker, now: Timestamp) -> bool {
        let keep = if self.state == State::Dead { worker.keep_dead } else { worker.keep };
        let keep = if self.may_have_receipt { keep.max(SHORTEST_RECEIPT_LIFE) } else { keep };
        self.server == worker.server && is_older(self.finished_at, keep, now)
    }
}

fn is_older(time: Timestamp, age: Duration, now: Timestamp) -> bool {
    Duration::try_from(now.duration_since(time)).is_ok_and(|passed| passed > age)
}

/// Ids rise with time, so it reads from the lowest until tasks are too young to have expired.
fn clean(db: &mut Connection, shared: &Shared) -> Result<()> {
    let worker = &shared.worker;
    binding::require_original(db)?;
    let Some(server) = servers::find(db, &worker.server)? else { return Ok(()) };
    let (origin, now) = (Origin { worker: 0, route: Route::find(db, &server, None)?, server }, db.now()?);
    let mut after = Some(0_i64);
    while let Some(id) = after.filter(|_| !shared.end.is_requested()) {
        let mut tasks: Vec<Finished> = db.query(
            r#"SELECT id, nonce, server, state, enqueued_at, finished_at, "procedure" IS NOT NULL AND attempts > 0, "database"
               FROM rowtide.finished_tasks WHERE id > $1 ORDER BY id LIMIT $2 + 0"#,
            params![id, BATCH],
        )?;
        let is_old = |task: &&Finished| is_older(task.enqueued_at, worker.keep.min(worker.keep_dead), now);
        after = tasks.last().filter(is_old).map(|task| task.id);
        tasks.retain(|task| task.is_expired(worker, now));
        if !tasks.is_empty() {
            delete(db, shared, &origin, &tasks)?;
        }
    }
    Ok(())
}

/// The rows go first: a receipt that outlives its task does no harm, but a task that is retried with
/// no receipt could take effect twice. The server is reached before that, so that few are left over.
fn delete(db: &mut Connection, shared: &Shared, origin: &Origin, tasks: &[Finished]) -> Result<()> {
    let mut receipts = BTreeMap::<_, Vec<Receipt>>::new();
    for task in tasks.iter().filter(|task| task.may_have_receipt) {
        receipts.entry(task.database.as_deref()).or_default().push((task.id, task.nonce));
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
    let mut deleted: Vec<i64> = db.query(&delete, params![list(tasks.iter().map(|task| task.id))])?;
    deleted.sort_unstable();
    for (mut link, mut receipts) in links {
        receipts.retain(|(id, _)| deleted.binary_search(id).is_ok());
        if !receipts.is_empty() {
            link.forget(&receipts).map_err(|error| origin.server.blame(error))?;
        }
    }
    Ok(())
}
