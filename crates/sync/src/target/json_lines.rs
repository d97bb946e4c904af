//! One JSON object for each change, at least once.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::io::Write;
use std::sync::Arc;

use rowtide_db::{Result, Value};

use super::{Action, Checkpoint, Checkpoints, Claimant, Inspection, Nature, Step, Target};
use crate::rows::Encoding;
use crate::shape::Shape;

pub struct JsonLines<W> {
    output: W,
    checkpoints: Checkpoints,
}

impl<W> JsonLines<W> {
    pub fn new(output: W, checkpoints: Checkpoints) -> JsonLines<W> {
        JsonLines { output, checkpoints }
    }
}

impl<W: Write + Send> Target for JsonLines<W> {
    fn nature(&self) -> Nature {
        Nature::Stream
    }

    fn claim(&mut self, claimant: &Claimant) -> Result<Checkpoint> {
        self.checkpoints.claim(claimant)
    }

    fn inspect(&mut self, _: &Arc<Shape>) -> Result<Inspection> {
        Ok(Inspection { encoding: Encoding::Values, has_table: true, has_load: true })
    }

    fn commit(&mut self, steps: &[Step], checkpoint: &Checkpoint) -> Result<()> {
        self.checkpoints.save_after(checkpoint, || {
            let formats: Vec<_> = steps.iter().map(|step| format(&step.shape)).collect();
            for_each_event(steps, |step, event| {
                let (table, format) = &formats[step];
                Ok(format.write(&mut self.output, [table].into_iter().chain(event))?)
            })?;
            Ok(self.output.flush()?)
        })
    }
}

pub(super) fn format(shape: &Shape) -> (Value, rowtide_model::JsonLines) {
    let columns = ["__$table"].into_iter().chain(shape.names());
    (shape.name.to_string().into(), rowtide_model::JsonLines::new(columns))
}

/// Visits the appended events of all tables in the source's order, each with its step's place.
pub fn for_each_event(steps: &[Step], mut visit: impl FnMut(usize, &[Value]) -> Result<()>) -> Result<()> {
    let mut queues: Vec<_> = steps
        .iter()
        .map(|step| match &step.action {
            Action::Append(_, rows) => Some(rows.values()),
            _ => None,
        })
        .collect();
    let mut heads = vec![Vec::new(); steps.len()];
    let mut order = BinaryHeap::new();
    let mut to_refill: Vec<_> = (0..steps.len()).collect();
    loop {
        for step in to_refill.drain(..) {
            if let Some(event) = queues[step].as_mut().and_then(Iterator::next) {
                heads[step] = event?;
                order.push(Reverse((place_in_log(&heads[step]), step)));
            }
        }
        let Some(Reverse((_, step))) = order.pop() else { return Ok(()) };
        visit(step, &heads[step])?;
        to_refill.push(step);
    }
}

/// Change Tracking has no order, so its events come table by table.
fn place_in_log(event: &[Value]) -> [Option<rowtide_model::Lsn>; 2] {
    [0, 1].map(|place| match &event[place] {
        Value::Bytes(bytes) => rowtide_model::Lsn::from_bytes(bytes),
        _ => None,
    })
}
