//! Starting a queue's procedure when messages wait. One process at a time does so for a database.

use std::collections::HashMap;
use std::io;
use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use jiff::Timestamp;
use rowtide_db::state::{Lease, binding};
use rowtide_db::{Connection, Engine, Error, Result, Stop};
use rowtide_model::tsql::{Done, Outcome, Sink, SqlColumn, SqlError, SqlValue};
use rowtide_queue::dialogs::{self, Catalog, Queue};

use super::bell::Bell;
use crate::{Canceller, STACK_SIZE, Server, security};

/// What another process defines is found after this long at most.
const LOOK_EVERY: Duration = Duration::from_secs(5);
const STEP: Duration = Duration::from_millis(100);
/// Messages that have waited for this long get one more reader.
const PATIENCE: Duration = Duration::from_secs(1);
/// A procedure that has received nothing would do so again at once.
const IDLE_PAUSE: Duration = Duration::from_secs(1);
/// How long procedures may go on after a stop, before they are cancelled.
const GRACE: Duration = Duration::from_secs(2);

/// Runs until `stop`.
pub fn run(server: &Server, database: &Arc<str>, stop: &Stop) {
    let mut last_cause = String::new();
    while !stop.is_requested() {
        let (version, start) = (server.catalog_version(), Instant::now());
        if let Err(error) = serve(server, database, stop)
            && last_cause != error.cause()
        {
            tracing::warn!("the queues of {database} are not activated: {error}");
            last_cause = error.cause().into();
        }
        while server.catalog_version() == version && start.elapsed() < LOOK_EVERY && !stop.is_requested() {
            stop.sleep(STEP);
        }
    }
}

fn is_activated(queue: &Queue) -> bool {
    queue.activation.is_enabled && queue.activation.max_readers > 0
}

/// Returns when there is nothing to do here.
fn serve(server: &Server, database: &Arc<str>, stop: &Stop) -> Result<()> {
    let mut db = server.locate(database, None).connect()?;
    if !Catalog::load(&mut db)?.queues.iter().any(is_activated)
        || !rowtide_db::state::may_administer(&mut db)?
    {
        return Ok(());
    }
    binding::require_original(&mut db)?;
    require_trusted_owner(&mut db)?;
    let Some(mut lease) = Lease::try_acquire(&mut db, "activation")? else { return Ok(()) };
    let bell = server.bells().listen(server, database)?;
    let mut monitor = Monitor { server, database, bell: bell.clone(), queues: HashMap::new() };
    let (mut seen, mut looks_again_at) = (None, None);
    while !stop.is_requested() {
        lease.renew(&mut db)?;
        let count = bell.count();
        if seen.replace(count) != Some(count) || looks_again_at.is_some_and(|time| time <= Instant::now()) {
            looks_again_at = monitor.look(&mut db)?.then(|| Instant::now() + STEP);
        }
        // Nothing cancels this wait.
        let _ = bell.wait(count, Some(Instant::now() + STEP), &Canceller::default());
    }
    Ok(())
}

/// Whoever owns the tables can name any procedure there, and must not gain this process's rights by that.
fn require_trusted_owner(db: &mut Connection) -> Result<()> {
    let has_our_rights =
        "SELECT pg_has_role(nspowner, current_user, 'USAGE') FROM pg_namespace WHERE nspname = 'rowtide'";
    match db.engine() == Engine::Sqlite || db.query_one(has_our_rights, &[])? {
        true => Ok(()),
        false => Err(Error::invalid("the schema rowtide belongs to a role that lacks this process's rights")
            .fix("run rowtide as the role that owns it")),
    }
}

struct Monitor<'a> {
    server: &'a Server,
    database: &'a Arc<str>,
    bell: Arc<Bell>,
    queues: HashMap<i32, Readers>,
}

#[derive(Default)]
struct Readers {
    running: Vec<Reader>,
    /// Since when messages have waited without a reader being added.
    waiting_since: Option<Instant>,
    paused_until: Option<Instant>,
}

struct Reader {
    /// It gives whether it has received anything.
    thread: JoinHandle<bool>,
    canceller: Canceller,
}

impl Monitor<'_> {
    /// Starts the readers that are due. Returns whether any message waits.
    fn look(&mut self, db: &mut Connection) -> Result<bool> {
        let (catalog, mut has_backlog) = (Catalog::load(db)?, false);
        for queue in catalog.queues.iter().filter(|queue| is_activated(queue) && queue.disabled_at.is_none())
        {
            let has_waiting =
                dialogs::has_waiting(db, &catalog.services_on(queue), Timestamp::now().as_millisecond())?;
            has_backlog |= has_waiting;
            let readers = self.queues.entry(queue.id).or_default();
            if readers.wants_another(has_waiting, queue.activation.max_readers.into()) {
                readers.running.push(start(self.server, self.database, queue, self.bell.clone())?);
            }
        }
        Ok(has_backlog)
    }
}

impl Readers {
    fn wants_another(&mut self, has_waiting: bool, most: usize) -> bool {
        let now = Instant::now();
        for reader in self.running.extract_if(.., |reader| reader.thread.is_finished()) {
            let has_received = reader.thread.join().unwrap_or(false);
            self.paused_until = (has_waiting && !has_received).then(|| now + IDLE_PAUSE);
        }
        self.waiting_since = self.waiting_since.or(Some(now)).filter(|_| has_waiting);
        let Some(since) = self.waiting_since else { return false };
        let is_due = self.running.is_empty() || now - since >= PATIENCE;
        let is_wanted = is_due && self.running.len() < most && self.paused_until.is_none_or(|end| end <= now);
        if is_wanted {
            self.waiting_since = Some(now);
        }
        is_wanted
    }
}

impl Drop for Monitor<'_> {
    fn drop(&mut self) {
        let readers: Vec<_> = self.queues.drain().flat_map(|(_, readers)| readers.running).collect();
        let start = Instant::now();
        while start.elapsed() < GRACE && !readers.iter().all(|reader| reader.thread.is_finished()) {
            std::thread::sleep(STEP / 10);
        }
        readers.iter().for_each(|reader| reader.canceller.cancel());
        readers.into_iter().for_each(|reader| drop(reader.thread.join()));
    }
}

fn start(server: &Server, database: &str, queue: &Queue, bell: Arc<Bell>) -> Result<Reader> {
    let mut session = server.trusted_session(Some(database))?;
    security::confine_for_activation(&mut session);
    let (canceller, procedure) =
        (session.canceller(), queue.activation.procedure.clone().unwrap_or_default());
    let mut log =
        Log(format!("{procedure}, activated for the queue {database}.{}.{}", queue.schema, queue.name));
    let read = move || {
        if session.call(&procedure, Vec::new(), &mut log).outcome == Outcome::Cancelled {
            // A shutdown is not the message's fault.
            session.broker.queues.clear();
        }
        let has_received = session.broker.has_received;
        drop(session);
        bell.ring();
        has_received
    };
    Ok(Reader { thread: std::thread::Builder::new().stack_size(STACK_SIZE).spawn(read)?, canceller })
}

/// Writes a procedure's errors and notices to the log, after its name.
struct Log(String);

impl Sink for Log {
    fn message(&mut self, message: &SqlError) -> io::Result<()> {
        match message.is_notice() {
            true => tracing::info!("{}: {}", self.0, message.message),
            false => tracing::warn!("{}: {} (error {})", self.0, message.message, message.number),
        }
        Ok(())
    }

    fn columns(&mut self, _: &[SqlColumn]) -> io::Result<()> {
        Ok(())
    }

    fn row(&mut self, _: &[SqlValue]) -> io::Result<()> {
        Ok(())
    }

    fn done(&mut self, _: Done) -> io::Result<()> {
        Ok(())
    }
}
