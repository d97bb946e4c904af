//! From a table's changes in order to one outcome for each key, so that a target applies them as sets.

use std::hash::{BuildHasher, RandomState};

use foldhash::HashMap;
use rowtide_db::Result;
use rowtide_model::Operation;

use super::{Row, Rows, Spool, Writer};

/// The most memory for keys. A larger transaction is dealt into parts by key, which fold one by one.
const KEY_BYTES: usize = 32 << 20;
/// About what a map entry takes besides its key.
const ENTRY_BYTES: usize = 80;
const PARTS: usize = 16;

/// What a batch does to a table. No key is both `new` and `changed`.
#[derive(Clone, Default)]
pub struct Net {
    /// Rows that the table should not have yet. If it has, they count as changed.
    pub new: Rows,
    /// Rows to update or insert.
    pub changed: Rows,
    /// Keys alone. With soft deletes, their last values may be among the changed rows.
    pub deleted: Rows,
}

/// How to fold rows whose first field is an [`Operation`].
pub struct Folding<'a> {
    /// The key's places among the other fields.
    pub key: &'a [usize],
    /// Whether the table is just as it was before the first change. A copy in the making may be ahead.
    pub is_exact: bool,
    pub keeps_deleted_values: bool,
}

/// What happened to a key.
#[derive(Clone, Copy)]
struct Story {
    began_with_insert: bool,
    last_row: usize,
}

struct Outputs<'a> {
    new: Writer<'a>,
    changed: Writer<'a>,
    deleted: Writer<'a>,
}

impl Folding<'_> {
    pub fn fold(&self, changes: &Rows, spool: &Spool) -> Result<Net> {
        self.fold_within(changes, spool, KEY_BYTES)
    }

    fn fold_within(&self, changes: &Rows, spool: &Spool, memory: usize) -> Result<Net> {
        let writer = || Writer::new(spool, changes.encoding);
        let mut out = Outputs { new: writer(), changed: writer(), deleted: writer() };
        self.fold_into(changes, &mut out, memory)?;
        Ok(Net { new: out.new.finish()?, changed: out.changed.finish()?, deleted: out.deleted.finish()? })
    }

    fn fold_into(&self, changes: &Rows, out: &mut Outputs, memory: usize) -> Result<()> {
        let Some(mut stories) = self.stories(changes, memory)? else {
            return self.deal(changes)?.iter().try_for_each(|part| self.fold_into(part, out, memory));
        };
        // The source's order is usually that of the key, which the target's index likes.
        stories.sort_unstable_by_key(|story| story.last_row);
        let mut stories = stories.into_iter().peekable();
        let mut place = 0;
        changes.for_each(|row| {
            place += 1;
            let story = stories.next_if(|story| story.last_row == place);
            story.map_or(Ok(()), |story| self.emit(row, story, out))
        })
    }

    /// `None` if the keys need more memory.
    fn stories(&self, changes: &Rows, memory: usize) -> Result<Option<Vec<Story>>> {
        let mut stories = HashMap::<Box<[u8]>, Story>::default();
        let (mut key, mut used, mut place) = (Vec::new(), 0, 0);
        let mut fits = true;
        changes.for_each(|row| {
            place += 1;
            if !fits {
                return Ok(());
            }
            self.read_key(row, &mut key);
            if let Some(story) = stories.get_mut(&key[..]) {
                story.last_row = place;
                return Ok(());
            }
            used += key.len() + ENTRY_BYTES;
            fits = used <= memory || stories.is_empty();
            let began_with_insert = operation(row) == Operation::Insert as u8;
            stories.insert(key[..].into(), Story { began_with_insert, last_row: place });
            Ok(())
        })?;
        Ok(fits.then(|| stories.into_values().collect()))
    }

    fn deal(&self, changes: &Rows) -> Result<Vec<Rows>> {
        let (spool, hasher, mut key) = (Spool::default(), RandomState::new(), Vec::new());
        let mut parts: Vec<_> = (0..PARTS).map(|_| Writer::new(&spool, changes.encoding)).collect();
        changes.for_each(|row| {
            self.read_key(row, &mut key);
            parts[hasher.hash_one(&key) as usize % PARTS].row(row.bytes())
        })?;
        parts.into_iter().map(Writer::finish).collect()
    }

    fn emit(&self, row: Row, story: Story, out: &mut Outputs) -> Result<()> {
        let is_new = story.began_with_insert && self.is_exact;
        // An old image comes last if the update took the row out of the sync's filter.
        if ![Operation::Delete as u8, Operation::BeforeUpdate as u8].contains(&operation(row)) {
            return if is_new { &mut out.new } else { &mut out.changed }.row_without_first_field(row);
        }
        if self.keeps_deleted_values {
            out.changed.row_without_first_field(row)?;
        } else if is_new {
            return Ok(());
        }
        out.deleted.fields(self.key_fields(row))
    }

    fn key_fields<'r>(&self, row: Row<'r>) -> impl Iterator<Item = Option<&'r [u8]>> {
        self.key.iter().map(move |place| row.field(place + 1))
    }

    fn read_key(&self, row: Row, key: &mut Vec<u8>) {
        key.clear();
        super::codec::write_fields(key, self.key_fields(row));
    }
}

/// In both encodings an integer ends with its lowest byte.
fn operation(row: Row) -> u8 {
    *row.field(0).and_then(<[u8]>::last).expect("a change starts with its operation")
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use rowtide_db::Value;

    use super::*;

    #[test]
    fn folded_changes_do_what_the_changes_did() {
        let mut random = fastrand::Rng::with_seed(3);
        for round in 0..200 {
            let start: BTreeMap<i64, i64> = (0..40).filter(|_| random.bool()).map(|key| (key, -1)).collect();
            let (mut table, mut changes) = (start.clone(), Vec::new());
            for value in 0..random.i64(..).rem_euclid(150) {
                let key = random.i64(0..40);
                let operation = match table.insert(key, value) {
                    None => Operation::Insert,
                    Some(_) if random.bool() => Operation::AfterUpdate,
                    Some(_) => table.remove(&key).map_or(Operation::Merge, |_| Operation::Delete),
                };
                changes.push(vec![Value::Int(operation as i64), value.into(), key.into()]);
            }
            let folding = Folding { key: &[1], is_exact: true, keeps_deleted_values: false };
            let memory = if round % 2 == 0 { KEY_BYTES } else { 200 };
            let net = folding.fold_within(&Rows::of(&changes).unwrap(), &Spool::default(), memory).unwrap();

            let numbers = |rows: &Rows| -> Vec<Vec<i64>> {
                let number = |value: &Value| value.to_string().parse().unwrap();
                rows.values().map(|row| row.unwrap().iter().map(number).collect()).collect()
            };
            let mut copy = start;
            numbers(&net.deleted).iter().for_each(|key| assert!(copy.remove(&key[0]).is_some()));
            numbers(&net.changed).iter().for_each(|row| assert!(copy.insert(row[1], row[0]).is_some()));
            numbers(&net.new).iter().for_each(|row| assert!(copy.insert(row[1], row[0]).is_none()));
            assert_eq!(copy, table);
        }
    }
}
