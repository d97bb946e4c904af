//! From one commit's events to Debezium's messages.

use jiff::Timestamp;
use rowtide_db::{Result, Value};
use rowtide_model::Operation;

use super::Settings;
use super::envelope::{Change, Envelope, times};
use super::producer::{Message, Producer};
use crate::shape::meta;
use crate::target::event::{Ids, for_each_event, place_in_log};
use crate::target::rejected::{Rejected, refusal};
use crate::target::{Action, Step, Sweep};

/// More than the header and the framing of a message take.
const OVERHEAD_BYTES: usize = 200;

pub(super) struct Delivery<'a> {
    pub settings: &'a Settings,
    pub producer: &'a mut Producer,
    pub rejected: &'a mut Rejected,
    pub steps: &'a [Step],
    /// One for each step.
    pub envelopes: Vec<Envelope<'a>>,
    pub ids: Vec<Ids>,
    pub buffers: Buffers,
}

#[derive(Default)]
pub(super) struct Buffers {
    key: Vec<u8>,
    value: Vec<u8>,
    /// The present millisecond, and its [`times`].
    sent: (i64, String),
}

impl Delivery<'_> {
    pub fn run(mut self) -> Result<()> {
        let operation = |step: &Step| step.shape.names().iter().position(|name| *name == meta::OPERATION);
        let operations: Vec<_> = self.steps.iter().map(|step| operation(step).unwrap_or_default()).collect();
        let mut old_image: Option<(usize, Vec<Value>)> = None;
        for_each_event(self.steps, |step, event| {
            let Value::Int(code) = event[operations[step]] else { unreachable!("an operation is a number") };
            let operation = Operation::from_code(code);
            let is_its_own = |(_, old): &mut (usize, Vec<Value>)| place_in_log(old) == place_in_log(event);
            let before = old_image.take_if(is_its_own).map(|(_, old)| old);
            self.send_leaver(old_image.take())?;
            match operation {
                None => self.send_break(step, event),
                Some(Operation::BeforeUpdate) => {
                    old_image = Some((step, event.into()));
                    Ok(())
                }
                Some(Operation::Delete) => self.send_delete(step, event),
                Some(operation) => {
                    let operation = letter(operation, event, before.is_some());
                    self.send(
                        step,
                        &Change { operation, event, before: before.as_deref(), after: Some(event) },
                    )
                }
            }
        })?;
        self.send_leaver(old_image)?;
        self.producer.flush()?;
        self.rejected.outcome()
    }

    /// An old image stands alone if the update took its row out of the sync's filter.
    fn send_leaver(&mut self, old_image: Option<(usize, Vec<Value>)>) -> Result<()> {
        old_image.map_or(Ok(()), |(step, event)| self.send_delete(step, &event))
    }

    fn send_delete(&mut self, step: usize, event: &[Value]) -> Result<()> {
        self.send(step, &Change { operation: 'd', event, before: Some(event), after: None })
    }

    fn send(&mut self, step: usize, change: &Change) -> Result<()> {
        if let Err(error) = self.encode(step, change) {
            let mut rows = change.before.into_iter().chain(change.after);
            return rows.try_for_each(|row| self.rejected.add(step, row.to_vec(), error.clone()));
        }
        // Nothing overtakes a rejected row. We only go on to find the others.
        if self.rejected.outcome().is_err() {
            return Ok(());
        }
        let (id, Buffers { key, value, .. }) = (self.ids[step].of(change.event), &self.buffers);
        let message =
            Message { topic: &self.envelopes[step].topic, partition: None, id: &id, key, value: Some(value) };
        self.producer.send(&message)?;
        if change.operation == 'd' && self.settings.has_tombstones {
            self.producer.send(&Message { id: &format!("{id}-tombstone"), value: None, ..message })?;
        }
        Ok(())
    }

    fn encode(&mut self, step: usize, change: &Change) -> Result<()> {
        self.encode_value(step, change)?;
        let Buffers { key, value, .. } = &mut self.buffers;
        key.clear();
        self.envelopes[step].write_key(key, change.event)?;
        let (size, limit) = (key.len() + value.len() + OVERHEAD_BYTES, self.settings.message_bytes);
        if size as u64 > limit {
            let cause = format!("its message has {size} bytes, and the limit is {limit}");
            let remedy = "raise the topic's max.message.bytes, and message.max.bytes in the URL";
            return Err(refusal("Kafka", &self.steps[step].shape, change.event, &cause, remedy));
        }
        Ok(())
    }

    fn encode_value(&mut self, step: usize, change: &Change) -> Result<()> {
        let (Buffers { value, sent, .. }, now) = (&mut self.buffers, Timestamp::now());
        if sent.0 != now.as_millisecond() {
            *sent = (now.as_millisecond(), times(now));
        }
        value.clear();
        self.envelopes[step].write_value(value, change, &sent.1)
    }

    /// Order holds only within a partition, so each is told that its earlier rows are void. That is not
    /// needed if the new copy only fills in values.
    fn send_break(&mut self, step: usize, event: &[Value]) -> Result<()> {
        let shape = &self.steps[step].shape;
        let only_refills =
            |other: &Step| other.shape == *shape && matches!(other.action, Action::BeginLoad(Sweep::Nothing));
        if self.steps.iter().any(only_refills) {
            return Ok(());
        }
        self.encode_value(step, &Change { operation: 't', event, before: None, after: None })?;
        let (id, envelope) = (self.ids[step].of(event), &self.envelopes[step]);
        for partition in 0..self.producer.partitions(&envelope.topic)? {
            self.producer.send(&Message {
                topic: &envelope.topic,
                partition: Some(partition),
                id: &format!("{id}-{partition}"),
                key: envelope.null_key(),
                value: Some(&self.buffers.value),
            })?;
        }
        Ok(())
    }
}

/// Debezium's letter for an event that gives a row its values.
fn letter(operation: Operation, event: &[Value], has_old_image: bool) -> char {
    let [_, seqval] = place_in_log(event);
    let is_copied = seqval.map_or(event[0].is_null(), |seqval| seqval.epoch() == u16::MAX);
    match operation {
        _ if is_copied => 'r',
        Operation::Insert => 'c',
        // Capture gives no old image if the update brought the row into the sync's filter.
        _ if seqval.is_some() && !has_old_image => 'c',
        _ => 'u',
    }
}
