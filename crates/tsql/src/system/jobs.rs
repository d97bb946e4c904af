//! Running the background jobs of each of a server's databases.
//!
//! Jobs hold connections, so they run only where rowtide has installed something.

use std::collections::HashMap;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use rowtide_db::state::installed_parts;
use rowtide_db::{BackgroundThread, Location, Stop};

use crate::backend::lock;
use crate::error::Result;
use crate::{Server, Session};

/// What another process enables is found after this long at most.
const LOOK_EVERY: Duration = Duration::from_secs(5);

/// Runs all of one database's jobs until it is asked to stop.
type Run = fn(&Location, &Stop) -> rowtide_db::Result<()>;

#[derive(Default)]
pub struct Jobs(Mutex<State>);

#[derive(Default)]
struct State {
    /// `None` unless this process runs jobs.
    run: Option<Run>,
    running: HashMap<String, [BackgroundThread; 2]>,
    /// When each database's jobs were stopped for a statement that needs it to itself.
    stopped: HashMap<String, Instant>,
}

impl Server {
    /// Calls `run` on a thread of its own for each database that has jobs, until `stop`.
    pub fn run_jobs(&self, run: Run, stop: &Stop) {
        let jobs = &self.system().jobs.0;
        lock(jobs).run = Some(run);
        while !stop.is_requested() {
            // A server that is down is waited out.
            if let Ok(databases) = self.databases() {
                self.look_for_jobs(&databases, stop);
            }
            stop.sleep(LOOK_EVERY);
        }
        let state = std::mem::take(&mut *lock(jobs));
        state.running.values().flatten().for_each(BackgroundThread::request_stop);
    }

    fn look_for_jobs(&self, databases: &[(String, Location)], stop: &Stop) {
        let jobs = &self.system().jobs.0;
        lock(jobs).running.retain(|name, _| databases.iter().any(|(known, _)| known == name));
        lock(jobs).stopped.retain(|_, since| since.elapsed() < LOOK_EVERY);
        for (name, location) in databases.iter().take_while(|_| !stop.is_requested()) {
            let is_settled =
                |state: &State| state.running.contains_key(name) || state.stopped.contains_key(name);
            if is_settled(&lock(jobs)) {
                continue;
            }
            let parts = location.connect().and_then(|mut db| installed_parts(&mut db));
            let mut state = lock(jobs);
            if parts.is_ok_and(|parts| !parts.is_empty()) && !is_settled(&state) {
                state.start(self, name, location.clone());
            }
        }
    }

    pub(super) fn runs_jobs(&self) -> bool {
        lock(&self.system().jobs.0).run.is_some()
    }

    /// Starts a database's jobs now, if this process runs any.
    pub(crate) fn start_jobs(&self, database: &str) {
        lock(&self.system().jobs.0).start(self, database, self.locate(database, None));
    }

    /// Ends a database's jobs, and their connections, for a moment.
    pub(super) fn stop_jobs(&self, database: &str) {
        let mut state = lock(&self.system().jobs.0);
        state.stopped.insert(database.into(), Instant::now());
        let running = state.running.remove(database);
        // Waiting for them must not hold up other databases.
        drop(state);
        drop(running);
    }
}

impl State {
    fn start(&mut self, server: &Server, database: &str, location: Location) {
        let Some(run) = self.run else { return };
        let keep_running = move |stop: &Stop| {
            let mut last_cause = String::new();
            while !stop.is_requested() {
                if let Err(error) = run(&location, stop)
                    && last_cause != error.cause()
                {
                    tracing::warn!("the jobs of {location} do not run: {error}");
                    last_cause = error.cause().into();
                }
                stop.sleep(LOOK_EVERY);
            }
        };
        let (server, name) = (server.clone(), database.into());
        let activate = move |stop: &Stop| crate::broker::activation::run(&server, &name, stop);
        self.running
            .entry(database.into())
            .or_insert_with(|| [BackgroundThread::spawn(keep_running), BackgroundThread::spawn(activate)]);
    }
}

/// A database is about to be dropped. PostgreSQL then drops its slot, which is no longer in use.
pub fn dropping_database(session: &mut Session, name: &str) -> Result<()> {
    let may_drop =
        "SELECT EXISTS (SELECT FROM pg_database WHERE datname = $1 AND pg_has_role(datdba, 'USAGE'))";
    if session.server.folder().is_some()
        || session.look_up(|db| Ok(db.query_one(may_drop, &[name.into()])?))?
    {
        session.server.stop_jobs(name);
    }
    Ok(())
}

impl Session {
    /// Runs long work of capture or tracking, with a [`Stop`] that a cancel requests.
    pub(super) fn stoppable<T>(
        &mut self,
        what: &str,
        work: impl FnOnce(&mut rowtide_db::Connection, &Stop) -> Result<T>,
    ) -> Result<T> {
        let (stop, canceller) = (Stop::default(), self.canceller());
        let flag = stop.clone();
        let interrupt = std::sync::Arc::new(move || flag.request());
        self.alone(what, |db| canceller.interruptible(interrupt, || work(db, &stop)))
    }
}
