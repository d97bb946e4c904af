//! What a client can ask of a session.

use std::sync::Arc;

use rowtide_model::tsql::{Argument, BulkRows, Called, Outcome, Sink, SqlError, SqlType, TransactionRequest};

use super::{Frame, Prepared};
use crate::error::{Ends, Error, Result};
use crate::session::{Last, Options};
use crate::syntax::{Position, Program, TransactionAction};
use crate::{Session, system};

impl Session {
    /// Runs one batch. Its results and errors go to `sink`.
    pub fn run_batch(&mut self, text: &str, sink: &mut dyn Sink) -> Outcome {
        match self.server.programs().parse("", text) {
            Ok(program) => self.request(program.clone(), sink, |session, sink| {
                session.statements(&program.statements, sink).map(drop)
            }),
            Err(error) => self.request(Arc::default(), sink, |_, _| Err(error)),
        }
    }

    /// Calls a procedure by name.
    pub fn call(&mut self, procedure: &str, arguments: Vec<Argument>, sink: &mut dyn Sink) -> Called {
        let mut returned = None;
        let is_reset = procedure.eq_ignore_ascii_case("sp_reset_connection");
        let outcome = self.request(Arc::default(), sink, |session, sink| {
            returned = Some(match is_reset {
                true => session
                    .roll_back(sink)
                    .and_then(|()| Ok(session.reset(false)?))
                    .map(|()| (0, Vec::new()))?,
                false => session.call_named(procedure, &arguments, sink)?,
            });
            Ok(())
        });
        Called {
            outcome,
            status: returned.as_ref().map(|(status, _)| *status),
            outputs: returned.unwrap_or_default().1,
        }
    }

    /// Begins, ends or marks a transaction for a driver that does not do so in T-SQL.
    pub fn transaction(&mut self, request: TransactionRequest, sink: &mut dyn Sink) -> Outcome {
        self.request(Arc::default(), sink, |session, sink| match request {
            TransactionRequest::Begin { name, isolation } => {
                session.options.isolation = isolation.unwrap_or(session.options.isolation);
                session.begin(name, sink)
            }
            TransactionRequest::Commit => session.control_transaction(TransactionAction::Commit, None, sink),
            TransactionRequest::Rollback { name } => {
                session.control_transaction(TransactionAction::Rollback, name, sink)
            }
            TransactionRequest::Save { name } => {
                session.control_transaction(TransactionAction::Save, Some(name), sink)
            }
        })
    }

    /// Takes the rows that the last batch's `INSERT BULK` announced. They are stored all or none.
    pub fn bulk_load(
        &mut self,
        rows: &mut BulkRows,
        column_types: &[SqlType],
        sink: &mut dyn Sink,
    ) -> Outcome {
        let bulk = self.pending_bulk.take();
        self.request(Arc::default(), sink, |session, sink| {
            let unannounced =
                || Error::new(4002, "Bulk load data was not preceded by an INSERT BULK statement.");
            session.load(bulk.ok_or_else(unannounced)?, rows, column_types, sink)
        })
    }

    /// Makes the session as it was at login, for a pool's next user. As in SQL Server, the isolation
    /// level stays.
    pub fn reset(&mut self, keeps_transaction: bool) -> Result<(), SqlError> {
        if !keeps_transaction && self.transaction.count > 0 {
            self.abandon_transaction();
        }
        self.drop_temporaries(0);
        self.cursors = super::Cursors::default();
        system::release(self, true);
        self.options = Options { isolation: self.options.isolation, ..Options::default() };
        (self.last, self.prepared, self.pending_bulk) = (Last::default(), Prepared::default(), None);
        self.database = self.first_database.clone();
        Ok(())
    }

    fn request(
        &mut self,
        program: Arc<Program>,
        sink: &mut dyn Sink,
        work: impl FnOnce(&mut Session, &mut dyn Sink) -> Result<()>,
    ) -> Outcome {
        let outcome = self.in_frame(Frame::new(program, Vec::new(), None), |session| {
            session.frame().identity = session.last.scope_identity.clone();
            let outcome = work(session, sink);
            session.last.scope_identity = session.frame().identity.clone();
            outcome
        });
        self.conclude(outcome.err(), sink).unwrap_or(Outcome::Closed)
    }

    fn conclude(&mut self, error: Option<Error>, sink: &mut dyn Sink) -> Result<Outcome> {
        let ends = error.as_ref().map(|error| error.ends);
        if let Some(error) = error {
            if error.rolls_back
                || (self.options.xact_abort && error.ends == Ends::Scope && error.sql.severity > 15)
            {
                self.roll_back(sink)?;
            }
            if error.ends != Ends::Request {
                self.last.error = error.sql.number;
                self.report_error(&error.at(Position { line: 1, column: 1 }).sql, sink)?;
            }
        }
        if self.transaction.is_doomed {
            self.roll_back(sink)?;
            let message = "Uncommittable transaction is detected at the end of the batch. \
                The transaction is rolled back.";
            self.report_error(&SqlError { line: 1, ..SqlError::new(3998, message) }, sink)?;
        }
        Ok(match ends {
            Some(Ends::Session) => Outcome::Closed,
            Some(Ends::Request) => Outcome::Cancelled,
            _ => Outcome::Finished,
        })
    }
}
