//! A worker is a few threads around one [`pool::Pool`] of claimed tasks:
//!
//! - the listener hears wake-ups;
//! - the claimer fills the pool, keeps the lease and takes in what is due;
//! - each slot runs one task at a time;
//! - the reporter records how they ended, many in one transaction;
//! - the cleaner deletes old results;
//! - the caller's thread keeps the time, and so never touches a database.

mod claimer;
mod cleaner;
mod cursor;
mod listener;
mod pool;
mod reporter;
mod slot;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::thread;
use std::time::{Duration, Instant};

use rowtide_db::state::{binding, require_administrator, servers};
use rowtide_db::{Connection, Error, ErrorKind, Location, Result, Retries, Stop};

use self::claimer::Claimer;
use self::pool::{PATIENCE, Pool};
use crate::run::{Interruption, Outcome, bounded};
use crate::{Attempt, Failure, OpenTsql, Program, store};

/// How exact timeouts are.
const TICK: Duration = Duration::from_millis(50);

type Handler = Arc<dyn Fn(&Attempt) -> Outcome + Send + Sync>;

/// Runs the tasks of one linked server. Any number may, on any number of hosts.
#[derive(Clone)]
pub struct Worker {
    location: Location,
    server: String,
    handlers: BTreeMap<String, Handler>,
    /// How many tasks it runs at once.
    pub concurrency: usize,
    /// Returns once nothing is left but schedules and tasks for later.
    pub drains: bool,
    /// How long it may be silent before its tasks go to others. It also polls about twice in that time.
    pub lease: Duration,
    /// How long running tasks may go on after a stop is requested.
    pub grace: Duration,
    /// How long succeeded and cancelled tasks are kept.
    pub keep: Duration,
    /// How long dead letters are kept.
    pub keep_dead: Duration,
    /// What runs T-SQL procedures in SQLite and PostgreSQL databases.
    pub open_tsql: Option<OpenTsql>,
}

/// What a worker's threads share.
struct Shared {
    worker: Worker,
    pool: Pool,
    /// Ends the threads that are still there.
    end: Stop,
}

impl Worker {
    /// `location` is the queue's database.
    pub fn new(location: Location, server: impl Into<String>) -> Worker {
        const DAY: Duration = Duration::from_secs(24 * 3600);
        Worker {
            location: location.stateless(),
            server: server.into(),
            handlers: BTreeMap::new(),
            concurrency: 8,
            drains: false,
            lease: Duration::from_secs(15),
            grace: Duration::from_secs(30),
            keep: 7 * DAY,
            keep_dead: 30 * DAY,
            open_tsql: None,
        }
    }

    /// Runs the tasks whose program is `name`, at least once each. A panic fails only its attempt.
    pub fn handler<T: serde::Serialize>(
        mut self,
        name: impl Into<String>,
        handler: impl Fn(&Attempt) -> Result<T, Failure> + Send + Sync + 'static,
    ) -> Worker {
        let run = move |attempt: &Attempt| Ok(bounded(serde_json::to_string(&handler(attempt)?)?));
        self.handlers.insert(name.into(), Arc::new(run));
        self
    }

    pub fn program(mut self, name: impl Into<String>, program: Program) -> Worker {
        self.handlers.insert(name.into(), Arc::new(move |attempt| program.run(attempt)));
        self
    }

    /// Works until `stop`. Once started, it waits out a database that is down, and returns an error
    /// only where a person must act.
    pub fn run(mut self, stop: &Stop) -> Result<()> {
        self.validate()?;
        let mut db = self.location.connect()?;
        let server = servers::get(&mut db, &self.server)?;
        require_administrator(&mut db)?;
        binding::require_original(&mut db)?;
        server.require_own()?;
        store::install(&mut db)?;
        self.server = server.key.clone();
        let shared =
            Arc::new(Shared { pool: Pool::new(self.concurrency), worker: self, end: Stop::default() });
        let claimer = Claimer::register(&mut db, shared.clone(), server)?;
        let (sender, left) = mpsc::channel();
        thread::Builder::new().spawn(move || sender.send(claimer.run(db)))?;
        let outcome = shared.supervise(stop, &left);
        shared.end.request();
        shared.pool.close();
        outcome
    }

    /// Fails if a setting is out of range.
    pub fn validate(&self) -> Result<()> {
        if !(1..=1000).contains(&self.concurrency) {
            return Err(Error::invalid("a worker runs 1 to 1000 tasks at once"));
        }
        if !(1..=3600).contains(&self.lease.as_secs()) {
            return Err(Error::invalid("a lease lasts from a second to an hour"));
        }
        Ok(())
    }
}

impl Shared {
    fn spawn(self: &Arc<Shared>, work: fn(&Shared)) -> Result<()> {
        let shared = self.clone();
        Ok(thread::Builder::new().stack_size(slot::STACK_SIZE).spawn(move || work(&shared)).map(drop)?)
    }

    /// Starts the other threads, and interrupts what is overdue, until the claimer has left.
    fn supervise(self: &Arc<Shared>, stop: &Stop, left: &Receiver<Result<()>>) -> Result<()> {
        [listener::run, reporter::run, cleaner::run]
            .into_iter()
            .try_for_each(|work: fn(&Shared)| self.spawn(work))?;
        (0..self.worker.concurrency).try_for_each(|_| self.spawn(slot::run))?;
        let mut stopped_at = None;
        loop {
            match left.recv_timeout(TICK) {
                Ok(outcome) => return outcome,
                Err(RecvTimeoutError::Disconnected) => return Err(Error::failed("the worker has panicked")),
                Err(RecvTimeoutError::Timeout) => {}
            }
            if stop.is_requested() && stopped_at.is_none() {
                self.pool.stop_claiming();
                tracing::info!("stopping; running tasks have {:?} to end", self.worker.grace);
                stopped_at = Some(Instant::now());
            }
            match stopped_at.and_then(|time| time.elapsed().checked_sub(self.worker.grace)) {
                Some(overdue) if overdue > 2 * PATIENCE => {
                    return Err(Error::new(ErrorKind::Unreachable, "the queue's database does not answer")
                        .fix("nothing is lost: the tasks that this worker held go to another when its lease ends"));
                }
                Some(_) => self.pool.interrupt(Interruption::Shutdown, |_| true),
                None => {}
            }
            (0..self.pool.enforce_time()).try_for_each(|_| self.spawn(slot::run))?;
        }
    }

    /// Runs `work` until it succeeds, with a new connection after each failure.
    fn persist(
        &self,
        mut first: Option<Connection>,
        mut work: impl FnMut(&mut Connection) -> Result<()>,
    ) -> Result<()> {
        let mut retries = Retries::default();
        while !self.end.is_requested() {
            let connected = first.take().map_or_else(|| self.worker.location.connect(), Ok);
            let Err(error) = connected.and_then(|mut db| work(&mut db)) else { break };
            if matches!(error.kind(), ErrorKind::Invalid | ErrorKind::Denied | ErrorKind::Passive) {
                return Err(error);
            }
            retries.pause("the worker", &error, &self.end);
        }
        Ok(())
    }

    /// [`Shared::persist`], for a thread whose failure the claimer meets too, and reports.
    fn persist_quietly(&self, mut work: impl FnMut(&mut Connection) -> Result<()>) {
        while self.persist(None, &mut work).is_err() {
            self.end.sleep(PATIENCE);
        }
    }
}
