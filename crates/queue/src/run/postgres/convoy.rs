//! Many quick calls in one round trip, each in a transaction of its own.
//!
//! Only the last commit waits for the disk. The log is written in order, so that covers the others,
//! and none is reported before. The server stops at the first error, and the receipts then say how
//! far it came. A call that turns out slow is cut short, so that it holds up no other, and runs alone.

use std::sync::atomic::Ordering;

use rowtide_db::{Error, Result};

use super::{Call, Postgres, Results, Returns, with_receipt};
use crate::Attempt;

const LIMIT: &str = "SET LOCAL statement_timeout = '200ms';";

/// A call was cut short; or the key that is taken may be a receipt's; or the database's encoding lacks
/// a character somewhere in the script.
const INCONCLUSIVE: [&str; 3] = ["57014", "23505", "22P05"];

type Outcomes = Vec<Option<Result<Option<String>>>>;

impl Postgres {
    pub fn takes_convoy(&self, procedure: &str) -> bool {
        let known = self.signatures.get(procedure).filter(|_| self.has_receipts);
        known.is_some_and(|(_, signatures)| {
            signatures.iter().all(|signature| signature.needs_one_round_trip())
        })
    }

    /// Each task's outcome, or `None` if it has yet to run. An error means that the connection is lost.
    pub fn call_convoy(&mut self, procedure: &str, convoy: &[&Attempt]) -> Result<Outcomes> {
        let (mut members, mut transactions, mut has_results) = (Vec::new(), Vec::new(), false);
        for &attempt in convoy {
            match self.bind(procedure, attempt.raw_args()) {
                Ok(Call::Native { statement, returns }) if returns != Returns::Outputs => {
                    has_results |= returns == Returns::Json;
                    transactions.push(with_receipt(&statement, returns, attempt));
                    members.push(attempt);
                }
                _ => attempt.goes_alone.store(true, Ordering::Relaxed),
            }
        }
        let script = self.script(transactions);
        let (mut results, error) =
            match convoy[0].interruptibly(self.interrupter.clone(), || self.run(&script)) {
                Ok(_) if has_results => (self.results(&members)?, None),
                Ok(_) => (members.iter().map(|attempt| (attempt.task.id, None)).collect(), None),
                Err(error) => (self.recover(&members)?, Some(error)),
            };
        let mut failure = error.and_then(|error| blame(&members, &results, error, self.has_receipts));
        let outcome = |attempt: &&Attempt| {
            let failed = failure.take_if(|(task, _)| *task == attempt.task.id).map(|(_, error)| Err(error));
            failed.or_else(|| results.remove(&attempt.task.id).map(Ok))
        };
        Ok(convoy.iter().map(outcome).collect())
    }

    fn script(&self, mut transactions: Vec<String>) -> String {
        let last = transactions.pop().map(|work| format!("{}{LIMIT}{work}", self.durably()));
        let lazily = |work| format!("BEGIN;SET LOCAL synchronous_commit = off;{LIMIT}{work};COMMIT;");
        transactions.into_iter().map(lazily).chain(last).collect()
    }
}

/// The error is that of the first call with no receipt. If there is any doubt, that call runs alone.
fn blame(members: &[&Attempt], results: &Results, error: Error, are_known: bool) -> Option<(i64, Error)> {
    let first = members.iter().find(|attempt| !results.contains_key(&attempt.task.id))?;
    first.goes_alone.store(true, Ordering::Relaxed);
    let is_certain = are_known && error.sql_state().is_some_and(|code| !INCONCLUSIVE.contains(&code));
    is_certain.then_some((first.task.id, error))
}
