//! Runs batches in a session, with the jobs beside it and Ctrl-C as a cancel.

use std::time::Duration;

use rowtide::{Error, Result, Stop};
use rowtide_model::tsql::{Outcome, Sink};
use rowtide_tsql::{Server, Session};

use super::printer::Printer;
use super::script::Batch;
use crate::cli::stop_on_signal;

pub struct Runner<'a> {
    pub session: Session,
    pub printer: Printer,
    /// Requested by a signal. A second one ends the process.
    pub interrupted: &'a Stop,
}

impl Runner<'_> {
    /// Gives `work` a runner, on a thread with the stack that T-SQL needs.
    pub fn with(
        server: &Server,
        database: Option<&str>,
        printer: Printer,
        work: impl FnOnce(&mut Runner) -> Result<()> + Send,
    ) -> Result<()> {
        let session = server.trusted_session(database).map_err(|error| Error::invalid(error.message))?;
        let (interrupted, canceller) = (stop_on_signal()?, session.canceller());
        let _jobs = rowtide::jobs::Background::of_server(server);
        let mut runner = Runner { session, printer, interrupted: &interrupted };
        std::thread::scope(|scope| {
            let thread = std::thread::Builder::new().stack_size(rowtide_tsql::STACK_SIZE);
            let worker = thread.spawn_scoped(scope, move || work(&mut runner))?;
            while !worker.is_finished() {
                if interrupted.is_requested() {
                    canceller.cancel();
                }
                std::thread::sleep(Duration::from_millis(10));
            }
            worker.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
        })
    }

    /// Runs a batch once. `false` if it was cancelled.
    pub fn run(&mut self, batch: &Batch) -> Result<bool> {
        self.printer.lines_before = batch.lines_before;
        let outcome = self.session.run_batch(&batch.text, &mut self.printer);
        let _ = self.printer.flush();
        match (self.printer.broken.take(), outcome) {
            (Some(error), _) => Err(error.into()),
            (_, Outcome::Closed) => Err(Error::failed("the session has ended")),
            _ => Ok(outcome == Outcome::Finished && !self.interrupted.is_requested()),
        }
    }

    /// Work that nobody committed is about to be lost, which must not pass for success.
    pub fn require_no_transaction(&self) -> Result<()> {
        match self.printer.in_transaction {
            true => {
                Err(Error::failed("a transaction was left open, and is rolled back")
                    .fix("end it with COMMIT"))
            }
            false => Ok(()),
        }
    }
}
