//! Reading tasks back.

use std::time::{Duration, Instant};

use rowtide_db::{Connection, Error, ErrorKind, Result, Stop, params};

use crate::{State, Task, store};

/// Which tasks to list.
#[derive(Clone, Debug, Default)]
pub struct Filter {
    pub server: Option<String>,
    pub state: Option<State>,
    /// Only those with a lower id, to go on from an earlier list.
    pub before: Option<i64>,
}

/// The newest `limit` tasks that fit, newest first.
pub fn list(db: &mut Connection, filter: &Filter, limit: u32) -> Result<Vec<Task>> {
    if !store::is_installed(db)? {
        return Ok(Vec::new());
    }
    let server = filter.server.as_ref().map(|name| name.trim().to_lowercase());
    db.query(
        "SELECT * FROM rowtide.tasks WHERE server = coalesce($1, server) AND state = coalesce($2, state) AND id < $3
         ORDER BY id DESC LIMIT $4",
        params![server, filter.state.map(State::name), filter.before.unwrap_or(i64::MAX), limit],
    )
    .map_err(explain_denial)
}

pub fn get(db: &mut Connection, id: i64) -> Result<Task> {
    let found = match store::is_installed(db)? {
        true => {
            db.query_opt("SELECT * FROM rowtide.tasks WHERE id = $1", params![id]).map_err(explain_denial)?
        }
        false => None,
    };
    found.ok_or_else(|| Error::invalid(format!("there is no task {id}")).fix("see `rowtide task list`"))
}

/// Returns the task once it has finished, or as it is when `stop` is requested.
pub fn wait(db: &mut Connection, id: i64, stop: &Stop) -> Result<Task> {
    let start = Instant::now();
    loop {
        let task = get(db, id)?;
        if task.state.is_finished() || stop.is_requested() {
            return Ok(task);
        }
        stop.sleep((start.elapsed() / 4).clamp(Duration::from_millis(2), Duration::from_secs(1)));
    }
}

fn explain_denial(error: Error) -> Error {
    match error.kind() {
        ErrorKind::Denied => error.fix("GRANT SELECT ON rowtide.tasks TO this role"),
        _ => error,
    }
}
