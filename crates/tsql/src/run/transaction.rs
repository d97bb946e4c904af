//! The session's transaction, and the statement as the unit that fails.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use rowtide_db::Engine;
use rowtide_model::tsql::{Isolation, SessionChange, Sink};

use crate::backend::{Intent, Link, Native};
use crate::error::{Error, Result};
use crate::syntax::TransactionAction;
use crate::{Session, system};

static NEXT_ID: AtomicU64 = AtomicU64::new(1);

#[derive(Default)]
pub struct Transaction {
    /// `@@TRANCOUNT`
    pub count: u32,
    id: u64,
    name: Option<String>,
    pub savepoints: Vec<String>,
    /// It can only be rolled back.
    pub is_doomed: bool,
    pub has_changed_catalog: bool,
    /// How many statements are running. A function's statements are part of the one that called it.
    statements: usize,
}

impl Transaction {
    /// `XACT_STATE()`
    pub fn state(&self) -> i32 {
        if self.is_doomed { -1 } else { i32::from(self.count > 0) }
    }

    /// Whether a statement that starts now is part of something larger.
    pub(super) fn is_under_way(&self) -> bool {
        self.count > 0 || self.statements > 0
    }
}

fn doomed() -> Error {
    Error::new(
        3930,
        "The current transaction cannot be committed and cannot support operations that write \
         to the log file. Roll back the transaction.",
    )
}

impl Session {
    /// Like [`Session::within`], for work whose rights have been checked.
    pub(crate) fn switched<T>(
        &mut self,
        database: &Arc<str>,
        work: impl FnOnce(&mut Session) -> Result<T>,
    ) -> Result<T> {
        let outer = std::mem::replace(&mut self.database, database.clone());
        let outcome = work(self);
        self.database = outer;
        outcome
    }

    /// Runs `work` as one statement, which happens whole or not at all.
    pub(crate) fn as_statement<T>(&mut self, work: impl FnOnce(&mut Session) -> Result<T>) -> Result<T> {
        if self.transaction.statements > 0 {
            return work(self);
        }
        (self.transaction.statements, self.last.now) = (1, None);
        let first_temporary = self.temporaries.next_id;
        let mut outcome = work(self);
        self.transaction.statements = 0;
        for link in &mut self.links {
            if let Err(error) = link.end_statement(outcome.is_ok()) {
                let error = outcome.err().unwrap_or(error);
                outcome = Err(if self.transaction.count > 0 { error.rolling_back() } else { error });
            }
        }
        if outcome.is_err() {
            self.forget_temporaries_since(first_temporary);
        }
        if self.transaction.count == 0 && self.transaction.has_changed_catalog {
            self.transaction_ended();
        }
        outcome
    }

    /// The current database's connection, in the transaction that `intent` needs.
    pub(crate) fn enter(&mut self, intent: Intent) -> Result<&mut Link> {
        let writes = matches!(intent, Intent::Temporary | Intent::WriteOnce | Intent::Write);
        if writes {
            self.check_writable(intent)?;
        }
        let (is_open, savepoints) = (self.transaction.count > 0, self.transaction.savepoints.len());
        let (is_postgres, lock_timeout) = (self.engine() == Engine::Postgres, self.options.lock_timeout);
        let snapshot = self.snapshot_level();
        let link = self.link()?;
        if intent != Intent::Catalog
            && is_open
            && link.native != Native::None
            && !link.is_for_statement
            && link.snapshot != snapshot
        {
            change_level(link, snapshot)?;
        }
        link.set_lock_timeout(lock_timeout)?;
        let wanted = needed(intent, is_open, snapshot, is_postgres);
        match (link.native, wanted) {
            (Native::None, Native::None) => {}
            (Native::None, _) => {
                (link.earlier_savepoints, link.is_for_statement) =
                    (savepoints, !is_open || (wanted == Native::Reading && snapshot.is_none()));
                link.begin(wanted, snapshot)
                    .inspect_err(|_| link.is_for_statement = link.native != Native::None)?;
            }
            (Native::Reading, Native::Writing) => {
                link.upgrade()?;
                link.is_for_statement = !is_open;
            }
            _ => {}
        }
        link.has_changes |= writes && intent != Intent::Temporary && link.native != Native::None;
        // Any error would end a PostgreSQL transaction.
        if link.native != Native::None
            && !link.is_for_statement
            && (is_postgres || writes || intent == Intent::Scratch)
        {
            link.guard_statement()?;
        }
        Ok(link)
    }

    /// The open transaction's level, if what it reads must stay as it is.
    pub(super) fn snapshot_level(&self) -> Option<Isolation> {
        let is_weak = matches!(self.options.isolation, Isolation::ReadCommitted | Isolation::ReadUncommitted);
        (self.transaction.count > 0 && !is_weak).then_some(self.options.isolation)
    }

    fn check_writable(&mut self, intent: Intent) -> Result<()> {
        if self.transaction.is_doomed {
            return Err(doomed());
        }
        if self.frames.last().is_some_and(|frame| frame.is_in_function) {
            return Err(Error::side_effect_in_function());
        }
        match self.links.iter().find(|link| link.has_changes && link.database != self.database) {
            Some(_) if intent != Intent::Temporary => {
                Err(Error::unsupported("changing two databases in one transaction"))
            }
            _ => Ok(()),
        }
    }

    /// Under `IMPLICIT_TRANSACTIONS`, a statement that uses a table starts a transaction.
    pub(crate) fn begin_implicitly(&mut self, sink: &mut dyn Sink) -> Result<()> {
        let is_due =
            self.options.implicit_transactions && self.transaction.count == 0 && !self.frame().is_in_function;
        if is_due { self.begin(None, sink) } else { Ok(()) }
    }

    pub(super) fn control_transaction(
        &mut self,
        action: TransactionAction,
        name: Option<String>,
        sink: &mut dyn Sink,
    ) -> Result<()> {
        if self.transaction.statements > 0 {
            return Err(Error::side_effect_in_function());
        }
        if action == TransactionAction::Begin {
            self.begin_implicitly(sink)?;
            return self.begin(name, sink);
        }
        match (action, self.transaction.count) {
            (TransactionAction::Commit, 0) => Err(Error::new(
                3902,
                "The COMMIT TRANSACTION request has no corresponding BEGIN TRANSACTION.",
            )),
            (TransactionAction::Rollback, 0) => Err(Error::new(
                3903,
                "The ROLLBACK TRANSACTION request has no corresponding BEGIN TRANSACTION.",
            )),
            (_, 0) => {
                Err(Error::new(628, "Cannot issue SAVE TRANSACTION when there is no active transaction."))
            }
            (TransactionAction::Rollback, _) => self.roll_back_to(name, sink),
            _ if self.transaction.is_doomed => Err(doomed()),
            (TransactionAction::Commit, 1) => self.commit(sink),
            (TransactionAction::Commit, _) => {
                self.transaction.count -= 1;
                Ok(())
            }
            _ => {
                let index = self.transaction.savepoints.len();
                self.links.iter_mut().try_for_each(|link| link.save(index))?;
                self.transaction.savepoints.push(name.unwrap_or_default());
                Ok(())
            }
        }
    }

    pub(super) fn begin(&mut self, name: Option<String>, sink: &mut dyn Sink) -> Result<()> {
        self.transaction.count += 1;
        if self.transaction.count == 1 {
            (self.transaction.id, self.transaction.name) = (NEXT_ID.fetch_add(1, Ordering::Relaxed), name);
            sink.change(SessionChange::Begin(self.transaction.id))?;
        }
        Ok(())
    }

    /// Only one database has changes, and it goes first: if it fails, nothing has been committed.
    fn commit(&mut self, sink: &mut dyn Sink) -> Result<()> {
        self.links.sort_by_key(|link| !link.has_changes);
        self.links.iter_mut().try_for_each(|link| link.end(true)).map_err(Error::rolling_back)?;
        self.temporaries.settle();
        self.broker.has_committed = true;
        let id = self.transaction.id;
        self.transaction_ended();
        Ok(sink.change(SessionChange::Commit(id))?)
    }

    fn roll_back_to(&mut self, name: Option<String>, sink: &mut dyn Sink) -> Result<()> {
        let savepoint = name
            .as_ref()
            .and_then(|name| self.transaction.savepoints.iter().rposition(|saved| saved == name));
        match (savepoint, name) {
            (Some(_), _) if self.transaction.is_doomed => Err(Error::new(
                3931,
                "The current transaction cannot be committed and cannot be rolled back to a \
                 savepoint. Roll back the entire transaction.",
            )),
            (Some(index), _) => {
                self.transaction.savepoints.truncate(index + 1);
                self.undo(Some(index)).map_err(Error::rolling_back)
            }
            (None, Some(name)) if self.transaction.name.as_ref() != Some(&name) => Err(Error::new(
                6401,
                format!("Cannot roll back {name}. No transaction or savepoint of that name was found."),
            )),
            (None, _) => self.roll_back(sink),
        }
    }

    pub(super) fn roll_back(&mut self, sink: &mut dyn Sink) -> Result<()> {
        if self.transaction.count == 0 {
            return Ok(());
        }
        let (id, undone) = (self.transaction.id, self.undo(None));
        self.transaction_ended();
        sink.change(SessionChange::Rollback(id))?;
        undone
    }

    /// Undoes the engines' work since a savepoint, or all of it. Table variables keep their rows.
    pub(super) fn undo(&mut self, savepoint: Option<usize>) -> Result<()> {
        let variables = self.save_table_variables();
        for link in &mut self.links {
            if let Some(index) = savepoint { link.restore(index) } else { link.end(false) }?;
        }
        self.temporaries.undo(savepoint);
        if self.transaction.has_changed_catalog {
            self.forget_catalog();
        }
        self.restore_table_variables(variables)
    }

    pub(crate) fn abandon_transaction(&mut self) {
        self.links.iter_mut().for_each(|link| drop(link.end(false)));
        self.temporaries.undo(None);
        self.transaction_ended();
    }

    fn transaction_ended(&mut self) {
        if std::mem::take(&mut self.transaction).has_changed_catalog {
            self.server.raise_catalog_version();
        }
        system::release(self, false);
        crate::broker::transaction_ended(self);
    }

    /// Closes the connections to other databases that hold nothing.
    pub(crate) fn close_idle_links(&mut self) {
        let (current, temporaries, locks) = (&self.database, &self.temporaries, &self.system.locks);
        self.links.retain(|link| {
            link.database == *current
                || link.native != Native::None
                || temporaries.has_any_in(&link.database)
                || locks.has_any_in(&link.database)
        });
    }
}

/// The engine's transaction that `intent` needs.
fn needed(intent: Intent, is_open: bool, snapshot: Option<Isolation>, is_postgres: bool) -> Native {
    match intent {
        Intent::Catalog => Native::None,
        Intent::Read if snapshot.is_none() => Native::None,
        // Else a later write would fail after any other session's, to whatever table.
        Intent::Read if snapshot == Some(Isolation::Serializable) && !is_postgres => Native::Writing,
        Intent::WriteOnce if is_postgres && !is_open => Native::None,
        Intent::Temporary if !is_open => Native::Reading,
        Intent::Read | Intent::Scratch => Native::Reading,
        _ => Native::Writing,
    }
}

/// Neither engine changes level inside a transaction. One that has only read can start again. One that
/// has written keeps its level, and where that is the weaker, it locks what it reads.
fn change_level(link: &mut Link, snapshot: Option<Isolation>) -> Result<()> {
    if link.leave_snapshot()? || snapshot != Some(Isolation::Snapshot) {
        return Ok(());
    }
    let message = "The statement was run under snapshot isolation but the transaction \
        did not start in snapshot isolation.";
    Err(Error::new(3951, message).rolling_back())
}
