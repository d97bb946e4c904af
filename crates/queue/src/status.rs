//! Whether tasks flow, and what to do if not.

use std::collections::BTreeMap;

use jiff::Timestamp;
use rowtide_db::postgres::describe_sessions;
use rowtide_db::state::{binding, servers};
use rowtide_db::{Connection, Engine, ErrorKind, Result, params, record};
use serde::Serialize;

use crate::{State, store};

/// This many tasks leave enough dead rows behind to be worth a word.
const TASKS_THAT_BLOAT: i64 = 10_000;

#[derive(Clone, Debug, Default, Serialize)]
pub struct Status {
    pub servers: Vec<ServerStatus>,
    /// Each with its remedy.
    pub problems: Vec<String>,
}

#[derive(Clone, Debug, Default, Serialize)]
pub struct ServerStatus {
    pub name: String,
    /// States with no task are left out.
    pub tasks: BTreeMap<State, i64>,
    /// When the task that has waited longest for a worker became due.
    pub waiting_since: Option<Timestamp>,
    /// Tasks that wait for a retry after five attempts or more.
    pub failing: i64,
    pub workers: Vec<WorkerStatus>,
}

record! {
    #[derive(Clone, Debug, Serialize)]
    pub struct WorkerStatus {
        pub host: String,
        pub process: i64,
        pub started_at: Timestamp,
    }
}

/// `None` if the database has no queue.
pub fn status(db: &mut Connection) -> Result<Option<Status>> {
    if !store::is_installed(db)? {
        return Ok(None);
    }
    match db.attempt(look)? {
        Err(error) if error.kind() == ErrorKind::Denied => {
            let problem = "this role may not see the queue; GRANT pg_monitor TO it".into();
            Ok(Some(Status { servers: Vec::new(), problems: vec![problem] }))
        }
        status => status.map(Some),
    }
}

fn look(db: &mut Connection) -> Result<Status> {
    let (linked, now) = (servers::list(db)?, db.now()?);
    let mut by_key: BTreeMap<_, _> =
        linked.iter().map(|server| (server.key.clone(), ServerStatus::default())).collect();
    let counts: Vec<(String, State, i64, Option<Timestamp>, i64)> =
        db.query("SELECT server, state, tasks, oldest, failing FROM rowtide.task_counts", &[])?;
    for (key, state, count, oldest, failing) in counts {
        let server = by_key.entry(key).or_default();
        server.tasks.insert(state, count);
        server.failing += failing;
        if matches!(state, State::Ready | State::Scheduled | State::Recurring)
            && let Some(oldest) = oldest.filter(|oldest| *oldest <= now)
        {
            server.waiting_since = Some(server.waiting_since.map_or(oldest, |other| other.min(oldest)));
        }
    }
    let mut status = Status::default();
    status.problems.extend(binding::require_original(db).err().map(|error| error.on_one_line()));
    for (key, mut server) in by_key {
        let link = linked.iter().find(|server| server.key == key);
        server.workers = db.query(
            "SELECT host, process, started_at FROM rowtide.workers WHERE server = $1 AND expires_at > $2 ORDER BY id",
            params![&key, now],
        )?;
        server.name = link.map_or(key, |link| link.name.clone());
        status.problems.extend(problems(&server, link.is_some_and(|link| !link.is_inherited)));
        status.servers.push(server);
    }
    if db.engine() == Engine::Postgres {
        // It reads tasks, which a mere monitor may not.
        status.problems.extend(db.attempt(vacuum_blocker)?.unwrap_or_default());
    }
    Ok(status)
}

fn problems(server: &ServerStatus, is_usable: bool) -> Vec<String> {
    let (name, mut problems) = (&server.name, Vec::new());
    let is_waiting = server.waiting_since.is_some() || server.tasks.contains_key(&State::Running);
    if is_waiting && !is_usable {
        problems.push(format!(
            "tasks wait for {name}, which is removed or inherited; run `rowtide server add {name} URL`"
        ));
    } else if is_waiting && server.workers.is_empty() {
        problems.push(format!(
            "tasks wait for {name}, which has no worker; run `rowtide worker --server {name}`"
        ));
    }
    if server.failing > 0 {
        problems.push(format!(
            "{name} has tasks that keep failing ({}); see `rowtide task list --state scheduled`",
            server.failing
        ));
    }
    if let Some(dead) = server.tasks.get(&State::Dead) {
        problems.push(format!("{name} has dead letters ({dead}); see `rowtide task list --state dead`"));
    }
    problems
}

/// The oldest open transaction, if many tasks have passed since it began: their rows cannot be vacuumed.
fn vacuum_blocker(db: &mut Connection) -> Result<Option<String>> {
    let blocker = db.query_opt(
        "SELECT pid FROM (
             SELECT pid, xact_start FROM pg_stat_activity
             WHERE datname = current_database() AND pid <> pg_backend_pid() AND backend_type = 'client backend'
               AND coalesce(backend_xmin, backend_xid) IS NOT NULL AND xact_start IS NOT NULL
             ORDER BY xact_start LIMIT 1) oldest
         WHERE xact_start < (SELECT finished_at FROM rowtide.finished_tasks ORDER BY id DESC OFFSET $1 LIMIT 1)",
        params![TASKS_THAT_BLOAT],
    )?;
    let describe = |pid| {
        let session = describe_sessions(db, &[Some(pid)])?;
        Ok(format!("{session} keeps the rows of finished tasks from being vacuumed; end its transaction"))
    };
    blocker.map(describe).transpose()
}
