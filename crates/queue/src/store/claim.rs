//! Ready tasks become a worker's. The attempt counts from here, so a task that kills its worker runs
//! out of attempts too.

use std::cmp::Reverse;

use rowtide_db::state::servers::LinkedServer;
use rowtide_db::{Connection, Engine, Result, params, record};

use super::{as_worker, list, sql};
use crate::task::MAX_ARGUMENT_BYTES;

pub(super) const COLUMNS: &str =
    r#"id, nonce, attempts, priority, timeout_ms, "database", "procedure", program, args"#;

/// Leaves out the programs that another worker of server `$1` has, and worker `$2` lacks. So a task
/// fails for an unknown program only if nobody has it, even in the middle of a deployment.
pub(super) const IS_FOR_THIS_WORKER: &str = "(program IS NULL OR program NOT IN (
    SELECT p.value FROM rowtide.workers w, {each of w.programs} p WHERE w.server = $1
    EXCEPT SELECT p.value FROM rowtide.workers w, {each of w.programs} p WHERE w.id = $2))";

record! {
    pub struct Claimed {
        pub id: i64,
        pub nonce: i64,
        pub attempt: u32,
        pub priority: i32,
        pub timeout_ms: i64,
        pub database: Option<String>,
        pub procedure: Option<String>,
        pub program: Option<String>,
        pub args: String,
    }
}

/// A place in the order of claims: the negated priority, and the id.
pub type Place = (i32, i64);
pub const START: Place = (i32::MIN, 0);

#[derive(Clone, Copy)]
pub struct Request<'a> {
    /// Nothing is claimed if it has changed since it was read.
    pub server: &'a LinkedServer,
    pub worker: i64,
    pub wanted: usize,
    /// Claims those, and not the others.
    pub suspects: bool,
    pub after: Place,
    /// The worker holds the lock that makes enqueuers ring. A claim that finds tasks lets go of it.
    pub is_sleeping: bool,
}

/// Returns them in the order in which they should start.
pub fn claim(db: &mut Connection, request: Request) -> Result<Vec<Claimed>> {
    let mut claimed = match (db.engine(), request.server.max_tasks) {
        (Engine::Postgres, None) => claim_on_postgres(db, request)?,
        (Engine::Sqlite, _) if !is_any_ready(db, &request.server.key)? => Vec::new(),
        (engine, _) => as_worker(db, &request.server.key, |db, _| {
            let request = Request { wanted: request.wanted.min(free_places(db, request.server)?), ..request };
            if engine == Engine::Postgres {
                claim_on_postgres(db, request)
            } else {
                claim_on_sqlite(db, request)
            }
        })?,
    };
    claimed.sort_by_key(|task| (Reverse(task.priority), task.id));
    Ok(claimed)
}

pub fn is_any_ready(db: &mut Connection, server: &str) -> Result<bool> {
    db.query_one(
        "SELECT EXISTS (SELECT 1 FROM rowtide.live_tasks WHERE server = $1 AND state = 'ready')",
        params![server],
    )
}

pub fn count_running(db: &mut Connection, server: &str) -> Result<i64> {
    db.query_one(
        "SELECT CAST(coalesce(sum((SELECT count(*) FROM rowtide.live_tasks WHERE worker = w.id AND state = 'running')), 0) AS bigint)
         FROM rowtide.workers w WHERE server = $1",
        params![server],
    )
}

fn free_places(db: &mut Connection, server: &LinkedServer) -> Result<usize> {
    let Some(limit) = server.max_tasks else { return Ok(usize::MAX) };
    Ok((limit as usize).saturating_sub(count_running(db, &server.key)? as usize))
}

fn claim_on_postgres(db: &mut Connection, request: Request) -> Result<Vec<Claimed>> {
    let Request { server, worker, wanted, suspects, after, is_sleeping } = request;
    db.query(
        "SELECT * FROM rowtide.claim_tasks($1, $2, $3, $4, $5, $6, $7, $8)",
        params![
            &server.key,
            worker,
            server.modified_at,
            suspects,
            wanted as i64,
            after.0,
            after.1,
            is_sleeping
        ],
    )
}

fn claim_on_sqlite(db: &mut Connection, request: Request) -> Result<Vec<Claimed>> {
    let Request { server, worker, wanted, suspects, .. } = request;
    let ready = "SELECT id, octet_length(args) FROM rowtide.live_tasks
        WHERE server = $1 AND state = 'ready' AND is_suspect = $4 AND {is for this worker}
          AND EXISTS (SELECT 1 FROM rowtide.workers w, rowtide.servers s
                      WHERE w.id = $2 AND s.key = $1 AND s.modified_at = $3)
        ORDER BY -priority, id LIMIT $5 + 0";
    let ready: Vec<(i64, i64)> =
        db.query(&sql(db, ready), params![&server.key, worker, server.modified_at, suspects, wanted as i64])?;
    let mut bytes = 0;
    let ids = ready.into_iter().map_while(|(id, size)| {
        let fits = bytes < MAX_ARGUMENT_BYTES;
        bytes += size as usize;
        fits.then_some(id)
    });
    let claim = "UPDATE rowtide.live_tasks SET state = 'running', worker = $2, attempts = attempts + 1, started_at = $3
                 WHERE id {in $1} RETURNING {claimed columns}";
    let now = db.now()?;
    db.query(&sql(db, claim), params![list(ids), worker, now])
}
