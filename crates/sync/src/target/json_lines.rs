//! One JSON object for each change, at least once.

use std::io::Write;

use rowtide_db::{Result, Value};

use super::event::for_each_event;
use super::{Checkpoint, Checkpoints, Claimant, Step, Target};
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
    fn claim(&mut self, claimant: &Claimant) -> Result<Checkpoint> {
        self.checkpoints.claim(claimant)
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
