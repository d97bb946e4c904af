//! One of the threads that run tasks.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::time::Duration;

use super::Shared;
use super::pool::Next;
use crate::run::{Interruption, Links, Outcome};
use crate::store::finish::Ending;
use crate::{Attempt, Failure};

/// Enough for a T-SQL session. Only what is used takes memory.
pub(super) const STACK_SIZE: usize = 128 << 20;
/// An idle slot gives up its connections after this long.
const IDLE: Duration = Duration::from_secs(60);

pub(super) fn run(shared: &Shared) {
    let mut links = Links::default();
    loop {
        let attempt = match shared.pool.next(IDLE) {
            Next::Task(attempt) => attempt,
            Next::Idle => {
                links.close();
                continue;
            }
            Next::Closed => return,
        };
        let outcome = catch_unwind(AssertUnwindSafe(|| perform(shared, &attempt, &mut links)))
            .unwrap_or_else(|panic| {
                let message = panic
                    .downcast_ref::<String>()
                    .map(|text| &**text)
                    .or(panic.downcast_ref::<&str>().copied());
                Err(Failure::new(format!("panicked: {}", message.unwrap_or("with no message"))))
            });
        if !shared.pool.end(&attempt, ending(&attempt, Some(outcome))) {
            return;
        }
    }
}

fn perform(shared: &Shared, attempt: &Arc<Attempt>, links: &mut Links) -> Outcome {
    if let Some(procedure) = &attempt.task.procedure {
        let outcome = links.takes_convoy(procedure, attempt).then(|| lead(shared, procedure, attempt, links));
        return outcome.flatten().unwrap_or_else(|| links.call(procedure, attempt, shared.worker.open_tsql));
    }
    let program = attempt.task.program.as_deref().unwrap_or_default();
    let unknown = || Failure::for_good(format!("the worker has no program {program}"));
    shared.worker.handlers.get(program).ok_or_else(unknown)?(attempt)
}

/// Runs the task with others like it, if many wait. `None` if it has yet to run.
fn lead(shared: &Shared, procedure: &str, leader: &Arc<Attempt>, links: &mut Links) -> Option<Outcome> {
    let followers = Some(shared.pool.take_followers(leader)).filter(|followers| !followers.is_empty())?;
    let convoy: Vec<&Attempt> = [leader].into_iter().chain(&followers).map(Arc::as_ref).collect();
    let mut outcomes = links.call_convoy(procedure, &convoy).into_iter();
    let own = outcomes.next().flatten();
    let end = |(follower, outcome): (&Arc<Attempt>, Option<Outcome>)| Some(ending(follower, Some(outcome?)));
    shared.pool.end_followers(leader, followers.iter().zip(outcomes).map(end).collect());
    own
}

/// Work that succeeds counts, even if it was interrupted. There is no outcome if it never ended.
pub(super) fn ending(attempt: &Attempt, outcome: Option<Outcome>) -> Ending {
    let server = &attempt.origin.server.name;
    let failure = match (outcome, attempt.interruption().map(|(reason, _)| reason)) {
        (Some(Ok(result)), _) => return Ending::Succeeded(result),
        (Some(Err(failure)), None) => failure,
        (_, Some(Interruption::Shutdown) | None) => return Ending::Returned,
        (_, Some(Interruption::Cancelled)) => Failure::new("cancelled while it ran"),
        (_, Some(Interruption::LeaseLost)) => Failure::new("its worker could not renew its lease"),
        (_, Some(Interruption::Timeout)) => {
            Failure::new(format!("timed out after {:?} on {server}", attempt.timeout()))
        }
    };
    tracing::warn!(
        "attempt {} of task {} failed: {:?}",
        attempt.number(),
        attempt.task_id(),
        failure.stored()
    );
    Ending::Failed(failure)
}
