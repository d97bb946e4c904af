//! Connections to a linked server, on which procedures run.
//!
//! A procedure's transaction first inserts a receipt for its task. An attempt that finds the receipt
//! taken reports the stored result and runs nothing; one that overlaps another waits for it on the
//! receipt's key. So the effect happens once, whatever becomes of the workers or their reports.

use std::collections::HashMap;
use std::sync::Arc;

use rowtide_db::{Backoff, Error, ErrorKind, Location, Remote, Result};

use super::postgres::{Call, Postgres};
use super::tsql::{OpenTsql, Tsql};
use super::{Attempt, Failure, Origin, Outcome};

/// How many databases one slot stays connected to.
const MAX_LINKS: usize = 4;

/// A task's id and nonce.
pub(crate) type Receipt = (i64, i64);

/// One database of a linked server. An error of kind `Invalid` means that trying again is no use.
pub(crate) struct Link {
    remote: Remote,
    database: Option<String>,
    open_tsql: Option<OpenTsql>,
    /// A PostgreSQL database has procedures of its own, and may have T-SQL ones too.
    postgres: Option<Postgres>,
    tsql: Option<Tsql>,
}

impl Link {
    pub fn open(remote: Remote, database: Option<&str>, open_tsql: Option<OpenTsql>) -> Result<Link> {
        let remote = match database {
            Some(database) => remote.in_database(database),
            None => remote,
        };
        let mut link =
            Link { remote, database: database.map(Into::into), open_tsql, postgres: None, tsql: None };
        match &link.remote {
            Remote::Database(location @ Location::Postgres(_)) => {
                link.postgres = Some(Postgres::open(location)?)
            }
            _ => drop(link.tsql()?),
        }
        Ok(link)
    }

    fn tsql(&mut self) -> Result<&mut Tsql> {
        let tsql = self
            .tsql
            .take()
            .map_or_else(|| Tsql::open(&self.remote, self.database.as_deref(), self.open_tsql), Ok)?;
        Ok(self.tsql.insert(tsql))
    }

    /// Fails if the procedure does not exist or, as far as can be told, does not take these arguments.
    pub fn check(&mut self, procedure: &str, args: &str) -> Result<()> {
        match self.postgres.as_mut().map(|postgres| postgres.bind(procedure, args)).transpose()? {
            Some(Call::Native { .. }) => Ok(()),
            Some(Call::Tsql) | None => self.tsql()?.bind(procedure, args).map(drop),
        }
    }

    fn call(&mut self, procedure: &str, attempt: &Attempt) -> Result<Option<String>> {
        if let Some(postgres) = &mut self.postgres
            && let Call::Native { statement, returns } = postgres.bind(procedure, attempt.raw_args())?
        {
            return postgres.call(&statement, returns, attempt);
        }
        self.tsql()?.call(procedure, attempt)
    }

    /// Removes the receipts of tasks that can never run again.
    pub fn forget(&mut self, receipts: &[Receipt]) -> Result<()> {
        let has_tsql = self.postgres.as_mut().map_or(Ok(true), |postgres| postgres.forget(receipts))?;
        if has_tsql { self.tsql()?.forget(receipts) } else { Ok(()) }
    }
}

/// The connections of one of a worker's slots.
#[derive(Default)]
pub(crate) struct Links {
    origin: Option<Arc<Origin>>,
    open: HashMap<Option<String>, Link>,
    /// Set while the server is down. Else every waiting task would use up an attempt in seconds.
    outage: Option<Backoff>,
}

impl Links {
    pub fn close(&mut self) {
        self.open.clear();
    }

    pub fn call(&mut self, procedure: &str, attempt: &Attempt, open_tsql: Option<OpenTsql>) -> Outcome {
        if !self.lead_to(attempt) {
            *self = Links { origin: Some(attempt.origin.clone()), ..Links::default() };
        }
        let was_open = self.open.contains_key(&attempt.task.database);
        let outcome = self.call_once(procedure, attempt, open_tsql).or_else(|error| match error.kind() {
            // The connection may have died long ago, and the receipt makes another try safe.
            ErrorKind::Unreachable if was_open => self.call_once(procedure, attempt, open_tsql),
            _ => Err(error),
        });
        outcome.map_err(|error| attempt.origin.failure(error))
    }

    /// Whether they were opened for the server as it was when the task was claimed.
    fn lead_to(&self, attempt: &Attempt) -> bool {
        self.origin.as_ref().is_some_and(|origin| Arc::ptr_eq(origin, &attempt.origin))
    }

    fn postgres(&mut self, attempt: &Attempt) -> Option<&mut Postgres> {
        self.open.get_mut(&attempt.task.database)?.postgres.as_mut()
    }

    /// Whether a connection is open on which this task could lead a convoy.
    pub fn takes_convoy(&mut self, procedure: &str, leader: &Attempt) -> bool {
        self.lead_to(leader)
            && leader.can_follow(leader)
            && self.postgres(leader).is_some_and(|postgres| postgres.takes_convoy(procedure))
    }

    /// Each task's outcome, or `None` if it has yet to run.
    pub fn call_convoy(&mut self, procedure: &str, convoy: &[&Attempt]) -> Vec<Option<Outcome>> {
        let leader = convoy[0];
        let called = self.postgres(leader).and_then(|postgres| postgres.call_convoy(procedure, convoy).ok());
        if called.is_none() || leader.interruption().is_some() {
            self.open.remove(&leader.task.database);
        }
        let outcomes = called.unwrap_or_else(|| vec![None; convoy.len()]).into_iter();
        outcomes.map(|outcome| Some(outcome?.map_err(|error| leader.origin.failure(error)))).collect()
    }

    fn call_once(
        &mut self,
        procedure: &str,
        attempt: &Attempt,
        open_tsql: Option<OpenTsql>,
    ) -> Result<Option<String>> {
        let database = &attempt.task.database;
        let mut link = self.open.remove(database).map_or_else(|| self.connect(attempt, open_tsql), Ok)?;
        let outcome = attempt.go_on().and_then(|()| link.call(procedure, attempt));
        // An interruption may be still on its way to the server, where it would hit the next task.
        if attempt.interruption().is_none()
            && !outcome.as_ref().is_err_and(|error| error.kind() == ErrorKind::Unreachable)
        {
            if self.open.len() >= MAX_LINKS {
                self.open.extract_if(|_, _| true).next();
            }
            self.open.insert(database.clone(), link);
        }
        outcome
    }

    fn connect(&mut self, attempt: &Attempt, open_tsql: Option<OpenTsql>) -> Result<Link> {
        self.outage.iter_mut().for_each(|backoff| backoff.pause(attempt.stop()));
        attempt.go_on()?;
        let link =
            attempt.origin.remote().and_then(|remote| Link::open(remote, attempt.database(), open_tsql));
        let is_down = link.as_ref().is_err_and(|error| error.kind() != ErrorKind::Invalid);
        self.outage = is_down.then(|| self.outage.take().unwrap_or_default());
        link
    }
}

impl Origin {
    fn failure(&self, error: Error) -> Failure {
        Failure {
            is_final: error.kind() == ErrorKind::Invalid,
            message: self.server.blame(error).to_string(),
        }
    }

    pub fn remote(&self) -> Result<Remote> {
        let unmapped = || Error::new(ErrorKind::Denied, "no login is mapped for everyone, which workers use");
        self.route.as_ref().ok_or_else(unmapped)?.remote()
    }
}
