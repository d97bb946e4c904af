//! Events, as streams get them: their order, their first columns and their ids.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use rowtide_db::{Result, Value};
use rowtide_model::Lsn;
use sha2::{Digest, Sha256};

use super::bookmark::load_number;
use super::{Action, Checkpoint, Claimant, Place, Step};
use crate::json;
use crate::shape::meta;

/// Visits the appended events of all tables in the source's order, each with its step's place.
pub(super) fn for_each_event(
    steps: &[Step],
    mut visit: impl FnMut(usize, &[Value]) -> Result<()>,
) -> Result<()> {
    let (mut readers, mut order) = (Vec::new(), BinaryHeap::new());
    for (place, step) in steps.iter().enumerate() {
        let Action::Append(_, rows) = &step.action else { continue };
        let mut reader = rows.reader();
        if reader.advance()? {
            order.push(Reverse((place_in_log(&reader.row), readers.len())));
            readers.push((place, reader));
        }
    }
    while let Some(Reverse((_, first))) = order.pop() {
        let (step, reader) = &mut readers[first];
        visit(*step, &reader.row)?;
        if reader.advance()? {
            order.push(Reverse((place_in_log(&reader.row), first)));
        }
    }
    Ok(())
}

/// The LSN and the seqval. Change Tracking has neither, so its events come table by table.
pub(super) fn place_in_log(event: &[Value]) -> [Option<Lsn>; 2] {
    [0, 1].map(|place| match &event[place] {
        Value::Bytes(bytes) => Lsn::from_bytes(bytes),
        _ => None,
    })
}

/// Gives each event of one step an id that it has again whenever it is repeated, and no other has.
pub(super) struct Ids {
    /// A digest of the source, the sync and the table.
    scope: [u8; 16],
    /// For Change Tracking, whose events do not say which load they belong to.
    load: Option<i64>,
    places: Vec<usize>,
    bytes: Vec<u8>,
}

impl Ids {
    pub fn new(claimant: &Claimant, step: &Step, checkpoint: &Checkpoint) -> Result<Ids> {
        let names = step.shape.names();
        let place = |name| names.iter().position(|other| *other == name);
        let is_tracking = place(meta::VERSION).is_some();
        // A tracked change can be an insert in one batch and an update in its repetition.
        let leads =
            if is_tracking { &[meta::VERSION][..] } else { &[meta::LSN, meta::SEQVAL, meta::OPERATION] };
        let is_load = is_tracking && matches!(step.action, Action::Append(Place::Load, _));
        let load = if is_load { load_number(checkpoint, &step.shape)? } else { None };
        let scope = json::write(&(&claimant.source_id, &claimant.sync, &step.shape.source));
        let places = leads.iter().copied().filter_map(place).chain(step.shape.key.iter().copied());
        Ok(Ids { scope: digest(scope.as_bytes()), places: places.collect(), bytes: Vec::new(), load })
    }

    pub fn of(&mut self, event: &[Value]) -> String {
        self.bytes.clear();
        self.bytes.extend(self.scope);
        // A copied row has no version.
        if let Some(load) = self.load.filter(|_| event[0].is_null()) {
            self.bytes.extend(load.to_be_bytes());
        }
        for &place in &self.places {
            match &event[place] {
                Value::Bytes(bytes) => {
                    self.bytes.extend((bytes.len() as u32).to_be_bytes());
                    self.bytes.extend(bytes);
                }
                other => other.write_json(&mut self.bytes).expect("memory takes any write"),
            }
            self.bytes.push(b',');
        }
        let mut digits = vec![0; 32];
        hex::encode_to_slice(digest(&self.bytes), &mut digits).expect("there are two digits for each byte");
        String::from_utf8(digits).expect("digits are ASCII")
    }
}

pub(crate) fn digest(bytes: &[u8]) -> [u8; 16] {
    *Sha256::digest(bytes).first_chunk().expect("SHA-256 has 32 bytes")
}
