//! One login's connections to one linked server, and a session's use of one.

use std::collections::HashMap;
use std::sync::mpsc::{Receiver, RecvTimeoutError, Sender};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use rowtide_model::tsql::{Called, Outcome, SqlColumn, SqlError};

use super::peer::{Address, Request};
use super::worker::{self, Event, Job};
use super::{registry, shipment};
use crate::Session;
use crate::backend::{Canceller, Interrupt, lock};
use crate::error::{Error, Result};
use crate::extension::Rows;

const MAX_IDLE_CONNECTIONS: usize = 16;
/// A connection that has been idle for longer is checked first, since its server may have restarted.
const TRUSTED_FOR: Duration = Duration::from_millis(100);
/// How often a waiting session looks for a cancel.
const WAIT_STEP: Duration = Duration::from_millis(50);
const MAX_MESSAGE_BYTES: usize = 4000;

pub struct Pool {
    pub address: Address,
    idle: Mutex<Vec<(Connection, Instant)>>,
    /// The columns of queries, by their declarations and text, and when they were asked for.
    pub descriptions: Mutex<HashMap<String, (Vec<SqlColumn>, Instant)>>,
}

struct Connection {
    jobs: Sender<Job>,
    events: Receiver<Vec<Event>>,
    interrupt: Option<Interrupt>,
}

/// What a connection is for, which the server's options must allow.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Purpose {
    Data,
    Call,
    Test,
}

/// A connection that one statement has to itself.
pub struct Lease {
    pub pool: Arc<Pool>,
    /// `None` while it is busy, and once it has failed.
    connection: Option<Connection>,
    canceller: Canceller,
    pub profile: Option<Arc<Mutex<Rows>>>,
    /// What ran may have left something in the session.
    pub needs_reset: bool,
}

pub struct Answer {
    pub called: Called,
    /// Of the last statement that had one.
    pub count: u64,
    pub is_in_transaction: bool,
}

impl Pool {
    pub fn new(address: Address) -> Pool {
        Pool { address, idle: Mutex::default(), descriptions: Mutex::default() }
    }

    fn failure(&self, number: i32, cause: impl std::fmt::Display) -> Error {
        let cause = cause.to_string();
        Error::new(
            number,
            format!("Linked server \"{}\": {}.", self.address.name(), cause.trim_end_matches('.')),
        )
    }

    fn connection(&self, canceller: &Canceller) -> Result<Connection> {
        loop {
            let Some((connection, since)) = lock(&self.idle).pop() else { return self.connect(canceller) };
            if since.elapsed() < TRUSTED_FOR {
                return Ok(connection);
            }
            let _ = connection.jobs.send(Job::Check);
            if !self.receive(&connection, canceller, self.address.options.check_limit())?.is_empty() {
                return Ok(connection);
            }
        }
    }

    fn connect(&self, canceller: &Canceller) -> Result<Connection> {
        let (jobs, events) =
            worker::spawn(self.address.clone()).map_err(|error| self.failure(7303, error))?;
        let connection = Connection { jobs, events, interrupt: None };
        // The drivers have their own limit for connecting, and say more about it.
        let limit = self.address.options.query_limit() + self.address.options.check_limit();
        match self.receive(&connection, canceller, limit)?.pop() {
            Some(Event::Ready(interrupt)) => Ok(Connection { interrupt: Some(interrupt), ..connection }),
            Some(Event::Failed(cause)) => Err(self.failure(7303, cause)),
            _ => Err(self.failure(7303, "the connection was lost")),
        }
    }

    /// The next events, or none if the connection has ended.
    fn receive(&self, connection: &Connection, canceller: &Canceller, limit: Duration) -> Result<Vec<Event>> {
        let start = Instant::now();
        loop {
            canceller.check()?;
            match connection.events.recv_timeout(WAIT_STEP) {
                Ok(events) => return Ok(events),
                Err(RecvTimeoutError::Disconnected) => return Ok(Vec::new()),
                Err(RecvTimeoutError::Timeout) if start.elapsed() < limit => {}
                Err(RecvTimeoutError::Timeout) => {
                    return Err(self.failure(7399, format_args!("timed out after {} s", limit.as_secs())));
                }
            }
        }
    }

    /// The remote's number is kept, for `CATCH`. So is the text of an error that a user has raised.
    fn remote_error(&self, error: SqlError) -> Error {
        const FIRST_USER_ERROR: i32 = 50_000;
        let is_users = error.number >= FIRST_USER_ERROR && !error.procedure.is_empty();
        let name = self.address.name();
        let message =
            if is_users { error.message } else { format!("Linked server \"{name}\": {}", error.message) };
        let mut ours = Error::new(error.number, message).severity(error.severity.min(16)).state(error.state);
        ours.sql.procedure = error.procedure;
        // As a deadlock here would.
        if error.number == 1205 { ours.rolling_back() } else { ours }
    }
}

pub fn find(session: &mut Session, server: &str, purpose: Purpose) -> Result<Arc<Pool>> {
    let pool = registry::pool(session, server)?;
    let refused = match purpose {
        Purpose::Data if pool.address.options.refuses_data_access => "DATA ACCESS",
        Purpose::Call if pool.address.options.refuses_calls => "RPC",
        _ => return Ok(pool),
    };
    Err(Error::new(7411, format!("Server '{server}' is not configured for {refused}.")))
}

impl Lease {
    pub fn take(session: &Session, pool: Arc<Pool>) -> Result<Lease> {
        Ok(Lease {
            connection: Some(pool.connection(&session.canceller)?),
            pool,
            canceller: session.canceller.clone(),
            profile: session.options.shows_profile.then(|| session.linked.profile.clone()),
            needs_reset: false,
        })
    }

    /// Runs a batch that has no result.
    pub fn batch(&mut self, text: &str) -> Result<()> {
        self.needs_reset = true;
        self.exchange(Request::Batch(text.into()), &mut |_| Ok(())).map(drop)
    }

    /// Hands results and notices to `visit`. If the server reports errors, the first is returned at the end.
    pub fn exchange(
        &mut self,
        request: Request,
        visit: &mut dyn FnMut(Event) -> Result<()>,
    ) -> Result<Answer> {
        let shown = self.profile.as_ref().map(|_| shipment::shown(&request));
        let connection =
            self.connection.take().ok_or_else(|| self.pool.failure(7399, "the connection was lost"))?;
        let _ = connection.jobs.send(Job::Run(request));
        let (answer, error) = self.listen(&connection, visit).inspect_err(|_| {
            // A cancel has to connect, which may hang as well.
            let interrupt = connection.interrupt.clone();
            let _ =
                std::thread::Builder::new().spawn(move || interrupt.iter().for_each(|interrupt| interrupt()));
        })?;
        self.connection = Some(connection);
        if let Some((profile, text)) = self.profile.as_ref().zip(shown) {
            lock(profile).push(vec![
                self.pool.address.name().into(),
                (answer.count as i64).into(),
                text.into(),
            ]);
        }
        error.map_or(Ok(answer), |error| Err(self.pool.remote_error(error)))
    }

    fn listen(
        &self,
        connection: &Connection,
        visit: &mut dyn FnMut(Event) -> Result<()>,
    ) -> Result<(Answer, Option<SqlError>)> {
        let (mut count, mut error) = (0, None::<SqlError>);
        let lost = |cause: &str| self.pool.failure(7399, format_args!("the request was cut off: {cause}"));
        loop {
            let events =
                self.pool.receive(connection, &self.canceller, self.pool.address.options.query_limit())?;
            if events.is_empty() {
                return Err(lost("the connection has closed"));
            }
            for event in events {
                match event {
                    Event::Finished(called, is_in_transaction) if called.outcome == Outcome::Finished => {
                        return Ok((Answer { called, count, is_in_transaction }, error));
                    }
                    Event::Finished(..) => {
                        return Err(lost(error.as_ref().map_or("cancelled", |own| &own.message)));
                    }
                    Event::Failed(cause) => return Err(lost(&cause)),
                    Event::Message(message) if !message.is_notice() => match &mut error {
                        None => error = Some(message),
                        Some(first) if first.message.len() > MAX_MESSAGE_BYTES => {}
                        Some(first) => first.message += &format!("\n{}", message.message),
                    },
                    Event::Done(done) => {
                        count = done.count.unwrap_or(count);
                        visit(event)?;
                    }
                    event => visit(event)?,
                }
            }
        }
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        let Some(connection) = self.connection.take() else { return };
        if self.needs_reset {
            let _ = connection.jobs.send(Job::Reset);
        }
        let mut idle = lock(&self.pool.idle);
        if idle.len() < MAX_IDLE_CONNECTIONS {
            idle.push((connection, Instant::now()));
        }
    }
}
