//! The tasks that a worker holds: waiting for a slot, running, or ended and not yet recorded.
//!
//! A worker claims ahead as many tasks as it has lately run in a moment. So quick tasks come in large
//! batches, and slow ones only when a slot is free.

use std::collections::{HashSet, VecDeque};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use crate::Attempt;
use crate::run::Interruption;
use crate::store::finish::{Ending, Token};
use crate::task::MAX_ARGUMENT_BYTES;

/// How long an interrupted task may go on before its slot is replaced.
pub const PATIENCE: Duration = Duration::from_secs(5);
/// How much work is claimed ahead.
const MOMENT: Duration = Duration::from_millis(100);
const MAX_AHEAD: usize = 4000;
const MAX_FOLLOWERS: usize = 15;
/// A task that has found no slot for this long goes back, for another worker to take.
const MAX_WAIT: Duration = Duration::from_secs(1);
/// While more tasks are at hand, endings gather for this long, or until there are this many.
const GATHER: (Duration, usize) = (Duration::from_millis(25), 1000);

pub(super) type Endings = Vec<(Token, Ending)>;

pub(super) struct Pool {
    state: Mutex<State>,
    for_slots: Condvar,
    for_claimer: Condvar,
    for_reporter: Condvar,
}

struct State {
    concurrency: usize,
    waiting: VecDeque<Arc<Attempt>>,
    waiting_bytes: usize,
    running: Vec<Running>,
    ended: Endings,
    /// The tasks whose endings the reporter has in hand.
    reporting: Vec<i64>,
    /// When this moment began, and how many tasks ended in it and in the one before.
    pace: (Instant, usize, usize),
    /// No task starts after it.
    lease_end: Instant,
    is_rung: bool,
    is_claimer_waiting: bool,
    is_stopping: bool,
    is_closed: bool,
}

struct Running {
    attempt: Arc<Attempt>,
    /// The rest of its convoy.
    followers: Vec<Arc<Attempt>>,
    since: Instant,
    /// An interruption may come just before the work that it was meant for, so it is repeated.
    interrupt_again: Instant,
}

impl Running {
    fn attempts(&self) -> impl Iterator<Item = &Arc<Attempt>> {
        [&self.attempt].into_iter().chain(&self.followers)
    }
}

pub(super) enum Next {
    Task(Arc<Attempt>),
    /// None has come for a while.
    Idle,
    Closed,
}

/// How many tasks may be claimed.
#[derive(Clone, Copy, Default)]
pub(super) struct Room {
    pub tasks: usize,
    pub for_suspect: bool,
}

impl Pool {
    pub fn new(concurrency: usize) -> Pool {
        let now = Instant::now();
        let state = State {
            concurrency,
            waiting: VecDeque::new(),
            waiting_bytes: 0,
            running: Vec::new(),
            ended: Vec::new(),
            reporting: Vec::new(),
            pace: (now, 0, 0),
            lease_end: now,
            is_rung: false,
            is_claimer_waiting: false,
            is_stopping: false,
            is_closed: false,
        };
        Pool {
            state: state.into(),
            for_slots: Condvar::new(),
            for_claimer: Condvar::new(),
            for_reporter: Condvar::new(),
        }
    }

    fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Tells the claimer that there may be something to claim.
    pub fn ring(&self) {
        self.lock().is_rung = true;
        self.for_claimer.notify_one();
    }

    /// Waits until there is room and a reason to claim, which is a ring or `claim_at`. Gives up at
    /// `deadline`, and when a worker that is stopping has nothing left.
    pub fn wait_to_claim(&self, claim_at: Option<Instant>, deadline: Instant) -> Option<Room> {
        let mut state = self.lock();
        loop {
            let now = Instant::now();
            let (room, has_reason) =
                (state.room(), state.is_rung || claim_at.is_some_and(|time| time <= now));
            if room.tasks > 0 && has_reason {
                state.is_rung = false;
                return Some(room);
            }
            if now >= deadline || state.is_closed || state.is_stopping && state.is_empty() {
                return None;
            }
            state.is_claimer_waiting = has_reason;
            let until = claim_at.filter(|_| !has_reason).map_or(deadline, |time| time.min(deadline));
            state = wait(&self.for_claimer, state, until - now);
        }
    }

    pub fn has_room(&self) -> bool {
        self.lock().room().tasks > 0
    }

    pub fn is_empty(&self) -> bool {
        self.lock().is_empty()
    }

    pub fn is_stopping(&self) -> bool {
        self.lock().is_stopping
    }

    pub fn held(&self) -> HashSet<i64> {
        let state = self.lock();
        let attempts = state.waiting.iter().chain(state.running.iter().flat_map(Running::attempts));
        let ended = state.ended.iter().map(|(token, _)| token.task).chain(state.reporting.iter().copied());
        attempts.map(|attempt| attempt.task.id).chain(ended).collect()
    }

    pub fn extend_lease(&self, end: Instant) {
        let mut state = self.lock();
        if std::mem::replace(&mut state.lease_end, end) <= Instant::now() {
            self.for_slots.notify_all();
        }
    }

    pub fn add(&self, attempts: Vec<Arc<Attempt>>) {
        let count = attempts.len();
        let mut state = self.lock();
        state.waiting_bytes += bytes(&attempts);
        state.waiting.extend(attempts);
        let wakes_all = count >= state.concurrency;
        drop(state);
        if wakes_all {
            self.for_slots.notify_all()
        } else {
            (0..count).for_each(|_| self.for_slots.notify_one())
        }
    }

    /// Waits up to `patience` for a task to run.
    pub fn next(&self, patience: Duration) -> Next {
        let (mut state, asked_at) = (self.lock(), Instant::now());
        loop {
            let now = Instant::now();
            if state.is_closed {
                return Next::Closed;
            }
            if now < state.lease_end
                && !state.is_stopping
                && let Some(attempt) = state.waiting.pop_front()
            {
                state.waiting_bytes -= attempt.task.args.len();
                let running = Running {
                    attempt: attempt.clone(),
                    followers: Vec::new(),
                    since: now,
                    interrupt_again: now,
                };
                state.running.push(running);
                return Next::Task(attempt);
            }
            let Some(left) = patience.checked_sub(now - asked_at) else { return Next::Idle };
            state = wait(&self.for_slots, state, left);
        }
    }

    /// Takes waiting tasks that can go to the server with `leader`: none unless many wait for each slot,
    /// which they do only while tasks are quick.
    pub fn take_followers(&self, leader: &Arc<Attempt>) -> Vec<Arc<Attempt>> {
        let mut state = self.lock();
        let Some(place) = state.place_of(leader) else { return Vec::new() };
        let wanted = (state.waiting.len() / (2 * state.concurrency)).min(MAX_FOLLOWERS);
        let (mut followers, mut next) = (Vec::new(), 0);
        while followers.len() < wanted && next < state.waiting.len().min(8 * wanted) {
            match state.waiting[next].can_follow(leader) {
                true => followers.extend(state.waiting.remove(next)),
                false => next += 1,
            }
        }
        state.waiting_bytes -= bytes(&followers);
        state.running[place].followers.clone_from(&followers);
        followers
    }

    /// Takes each follower's ending, in order. One that has none waits for a slot again.
    pub fn end_followers(&self, leader: &Arc<Attempt>, endings: Vec<Option<Ending>>) {
        let mut state = self.lock();
        let Some(place) = state.place_of(leader) else { return };
        for (follower, ending) in
            std::mem::take(&mut state.running[place].followers).into_iter().zip(endings).rev()
        {
            match ending {
                Some(ending) => self.note_ending(&mut state, &follower, ending),
                None => {
                    state.waiting_bytes += follower.task.args.len();
                    state.waiting.push_front(follower);
                    self.for_slots.notify_one();
                }
            }
        }
    }

    /// Returns false if the attempt had been left behind, and another slot has taken its slot's place.
    pub fn end(&self, attempt: &Arc<Attempt>, ending: Ending) -> bool {
        let mut state = self.lock();
        let Some(place) = state.place_of(attempt) else { return false };
        state.remove_running(place);
        self.note_ending(&mut state, attempt, ending);
        true
    }

    fn note_ending(&self, state: &mut State, attempt: &Attempt, ending: Ending) {
        state.ended.push((attempt.token(), ending));
        state.advance_pace();
        state.pace.1 += 1;
        if [1, GATHER.1].contains(&state.ended.len()) || state.waiting.is_empty() {
            self.for_reporter.notify_one();
        }
        if state.is_claimer_waiting && state.room().tasks > 0 {
            state.is_claimer_waiting = false;
            self.for_claimer.notify_one();
        }
    }

    /// Gives back tasks that the database says are this worker's, but that never arrived.
    pub fn give_back(&self, tokens: impl Iterator<Item = Token>) {
        self.lock().ended.extend(tokens.map(|token| (token, Ending::Returned)));
        self.for_reporter.notify_one();
    }

    /// Waits for endings to record. `None` once the pool is closed.
    pub fn take_endings(&self) -> Option<Endings> {
        let mut state = self.lock();
        while state.ended.is_empty() && !state.is_closed {
            state = wait(&self.for_reporter, state, PATIENCE);
        }
        let since = Instant::now();
        while !state.waiting.is_empty()
            && state.ended.len() < GATHER.1
            && let Some(left) = GATHER.0.checked_sub(since.elapsed())
        {
            state = wait(&self.for_reporter, state, left);
        }
        let count = state.ended.len().min(2 * GATHER.1);
        let endings: Endings = state.ended.drain(..count).collect();
        state.reporting = endings.iter().map(|(token, _)| token.task).collect();
        (!state.is_closed).then_some(endings)
    }

    pub fn endings_recorded(&self) {
        self.lock().reporting.clear();
        self.ring();
    }

    /// Interrupts the chosen tasks that run, and gives back those that wait.
    pub fn interrupt(&self, reason: Interruption, is_chosen: impl Fn(&Attempt) -> bool) {
        let mut state = self.lock();
        let chosen =
            state.running.iter().map(|running| &running.attempt).filter(|attempt| is_chosen(attempt));
        chosen
            .filter(|attempt| attempt.interruption().is_none())
            .for_each(|attempt| attempt.interrupt(reason));
        self.return_waiting(&mut state, is_chosen);
    }

    /// Acts on timeouts and on the end of the lease. Returns how many slots it has left behind.
    pub fn enforce_time(&self) -> usize {
        let (mut state, now) = (self.lock(), Instant::now());
        let (has_lease, is_stopping) = (now < state.lease_end, state.is_stopping);
        for running in state.running.iter_mut().filter(|running| running.interrupt_again <= now) {
            let reason = match running.attempt.interruption() {
                Some((reason, _)) => reason,
                None if now - running.since > running.attempt.timeout() => Interruption::Timeout,
                // A procedure may go on, since its receipt keeps any other attempt waiting.
                None if !has_lease && running.attempt.task.procedure.is_none() => Interruption::LeaseLost,
                None => continue,
            };
            running.attempt.interrupt(reason);
            running.interrupt_again = now + PATIENCE / 2;
        }
        let is_stuck =
            |running: &Running| running.attempt.interruption().is_some_and(|(_, at)| now - at > PATIENCE);
        let mut stuck = 0;
        while let Some(place) = state.running.iter().position(is_stuck) {
            let attempt = state.remove_running(place);
            state.ended.push((attempt.token(), super::slot::ending(&attempt, None)));
            stuck += 1;
        }
        self.return_waiting(&mut state, |attempt| is_stopping || now - attempt.claimed_at > MAX_WAIT);
        if state.is_claimer_waiting && state.room().tasks > 0 {
            self.for_claimer.notify_one();
        }
        stuck
    }

    fn return_waiting(&self, state: &mut State, is_chosen: impl Fn(&Attempt) -> bool) {
        let State { waiting, waiting_bytes, ended, .. } = state;
        waiting.retain(|attempt| {
            let goes = is_chosen(attempt);
            if goes {
                *waiting_bytes -= attempt.task.args.len();
                ended.push((attempt.token(), Ending::Returned));
            }
            !goes
        });
        if !ended.is_empty() {
            self.for_reporter.notify_one();
        }
    }

    pub fn stop_claiming(&self) {
        self.lock().is_stopping = true;
        self.for_claimer.notify_one();
    }

    pub fn close(&self) {
        self.interrupt(Interruption::Shutdown, |_| true);
        self.lock().is_closed = true;
        [&self.for_slots, &self.for_claimer, &self.for_reporter].into_iter().for_each(Condvar::notify_all);
    }
}

impl State {
    fn is_empty(&self) -> bool {
        self.waiting.is_empty()
            && self.running.is_empty()
            && self.ended.is_empty()
            && self.reporting.is_empty()
    }

    fn place_of(&self, attempt: &Arc<Attempt>) -> Option<usize> {
        self.running.iter().position(|running| Arc::ptr_eq(&running.attempt, attempt))
    }

    /// Followers that it still has go back to the queue.
    fn remove_running(&mut self, place: usize) -> Arc<Attempt> {
        let Running { attempt, followers, .. } = self.running.swap_remove(place);
        self.ended.extend(followers.iter().map(|follower| (follower.token(), Ending::Returned)));
        attempt
    }

    fn advance_pace(&mut self) {
        let (began, count, _) = self.pace;
        if began.elapsed() > MOMENT {
            self.pace = (Instant::now(), 0, if began.elapsed() < 2 * MOMENT { count } else { 0 });
        }
    }

    fn room(&mut self) -> Room {
        self.advance_pace();
        // A few endings prove nothing: slow tasks that began together also end together.
        let ahead = self.pace.1.max(self.pace.2).saturating_sub(self.concurrency).min(MAX_AHEAD);
        let in_hand =
            self.waiting.front().into_iter().chain(self.running.iter().map(|running| &running.attempt));
        let suspect = in_hand.filter(|attempt| attempt.is_suspect).map(|attempt| attempt.claimed_at).next();
        let is_full = self.is_stopping
            || self.waiting.len() > ahead / 2
            || self.waiting_bytes > MAX_ARGUMENT_BYTES
            || self.ended.len() > MAX_AHEAD
            // No newcomer may take the worker down while a suspect would get the blame.
            || suspect.is_some_and(|since| since.elapsed() < MAX_WAIT);
        let in_hand = self.waiting.len() + self.running.len();
        Room {
            tasks: if is_full { 0 } else { (self.concurrency + ahead).saturating_sub(in_hand) },
            for_suspect: suspect.is_none() && self.waiting.is_empty() && in_hand < self.concurrency,
        }
    }
}

fn bytes(attempts: &[Arc<Attempt>]) -> usize {
    attempts.iter().map(|attempt| attempt.task.args.len()).sum()
}

fn wait<'a>(condition: &Condvar, state: MutexGuard<'a, State>, timeout: Duration) -> MutexGuard<'a, State> {
    condition.wait_timeout(state, timeout).unwrap_or_else(PoisonError::into_inner).0
}
