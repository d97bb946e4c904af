//! Signed batches of events, posted one at a time and at least once.

mod endpoint;
mod settings;

use rowtide_db::{Error, ErrorKind, Result, Stop, Value};
use rowtide_model::JsonLines;

use self::endpoint::{Answer, Endpoint};
pub(super) use self::settings::Settings;
use super::bookmark::Bookmark;
use super::event::{Ids, for_each_event};
use super::rejected::{Rejected, refusal};
use super::{Checkpoint, Claimant, Habits, Rejection, Step, Target};
use crate::Job;

/// A batch ends before the event that would take it past this.
const BATCH_BYTES: usize = 1_000_000;

struct Webhook {
    bookmark: Bookmark,
    sender: Sender,
}

struct Sender {
    endpoint: Endpoint,
    batch_events: usize,
    /// How many events of the present commit have been taken. If the sync leaves a rejected one out
    /// and commits again, they are not repeated.
    taken: usize,
    rejected: Rejected,
}

struct Event {
    id: String,
    json: Vec<u8>,
    step: usize,
    row: Vec<Value>,
}

impl Webhook {
    fn open(settings: &Settings, job: &Job, stop: &Stop) -> Result<Webhook> {
        let endpoint = Endpoint::new(settings, stop)?;
        let sender =
            Sender { endpoint, batch_events: settings.batch, taken: 0, rejected: Rejected::default() };
        Ok(Webhook { bookmark: Bookmark::open(job)?, sender })
    }
}

impl Target for Webhook {
    fn habits(&self) -> Habits {
        Habits { may_be_ahead: true, ..Habits::default() }
    }

    fn claim(&mut self, claimant: &Claimant) -> Result<Checkpoint> {
        self.bookmark.claim(claimant)
    }

    fn commit(&mut self, steps: &[Step], checkpoint: &Checkpoint) -> Result<()> {
        let ids = steps.iter().map(|step| Ids::new(self.bookmark.claimant(), step, checkpoint));
        let ids = ids.collect::<Result<_>>()?;
        self.bookmark.save_after(steps, checkpoint, || self.sender.send_all(steps, ids))
    }

    fn rejections(&mut self, _: &[Step]) -> Result<Vec<Rejection>> {
        Ok(self.sender.rejected.take())
    }
}

impl Sender {
    fn send_all(&mut self, steps: &[Step], mut ids: Vec<Ids>) -> Result<()> {
        let format =
            |step: &Step| JsonLines::new(["__$id", "__$table"].into_iter().chain(step.shape.names()));
        let formats: Vec<_> = steps.iter().map(format).collect();
        let (mut batch, mut bytes, mut to_skip) = (Vec::new(), 0, self.taken);
        for_each_event(steps, |step, row| {
            if to_skip > 0 {
                to_skip -= 1;
                return Ok(());
            }
            let (id, mut json) = (ids[step].of(row), Vec::new());
            let lead = [id.as_str().into(), steps[step].shape.name.to_string().into()];
            formats[step].write(&mut json, lead.iter().chain(row))?;
            if batch.len() >= self.batch_events || bytes + json.len() > BATCH_BYTES {
                self.send(steps, &std::mem::take(&mut batch), true)?;
                bytes = 0;
            }
            bytes += json.len();
            batch.push(Event { id, json, step, row: row.into() });
            Ok(())
        })?;
        self.send(steps, &batch, true)?;
        self.taken = 0;
        Ok(())
    }

    /// A batch that is refused is sent in halves, to find the event at fault.
    fn send(&mut self, steps: &[Step], batch: &[Event], is_whole: bool) -> Result<()> {
        if batch.is_empty() {
            return Ok(());
        }
        let answer = match self.endpoint.post(batch, is_whole || batch.len() == 1)? {
            Answer::Taken => {
                self.taken += batch.len();
                return Ok(());
            }
            Answer::TooLarge(answer) => {
                self.batch_events = self.batch_events.min(batch.len().div_ceil(2).max(2));
                answer
            }
            Answer::Refused(answer) | Answer::Failed(answer) => {
                self.require_health()?;
                answer
            }
        };
        if let [Event { step, row, .. }] = batch {
            let cause = format!("it answers {answer}");
            let error = refusal("the webhook", &steps[*step].shape, row, &cause, "mend the receiver");
            self.rejected.add(*step, row.clone(), error)?;
            return self.rejected.outcome();
        }
        let (first, second) = batch.split_at(batch.len() / 2);
        self.send(steps, first, false).and_then(|()| self.send(steps, second, false))
    }

    /// No row is to blame if the receiver does not take an empty batch either.
    fn require_health(&mut self) -> Result<()> {
        let cause = |answer| format!("the webhook answers even an empty batch with {answer}");
        match self.endpoint.post(&[], false)? {
            Answer::Taken => Ok(()),
            Answer::Failed(answer) => Err(Error::new(ErrorKind::Unreachable, cause(answer))),
            Answer::Refused(answer) | Answer::TooLarge(answer) => {
                Err(Error::invalid(cause(answer)).fix("check that the receiver has the same secret"))
            }
        }
    }
}
