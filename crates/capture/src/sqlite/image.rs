//! One log entry's values, in memory that is used again for the next.

use std::ops::Range;

use rusqlite::types::ValueRef;

#[derive(Clone)]
enum Cell {
    Null,
    Integer(i64),
    Real(f64),
    Text(Range<usize>),
    Blob(Range<usize>),
}

#[derive(Clone, Default)]
pub(super) struct Image {
    cells: Vec<Cell>,
    bytes: Vec<u8>,
}

impl Image {
    #[inline]
    pub fn load(&mut self, row: &rusqlite::Row, columns: Range<usize>) {
        self.cells.clear();
        self.bytes.clear();
        for column in columns {
            let mut keep = |value: &[u8]| {
                self.bytes.extend_from_slice(value);
                self.bytes.len() - value.len()..self.bytes.len()
            };
            self.cells.push(match row.get_ref_unwrap(column) {
                ValueRef::Null => Cell::Null,
                ValueRef::Integer(number) => Cell::Integer(number),
                ValueRef::Real(number) => Cell::Real(number),
                ValueRef::Text(text) => Cell::Text(keep(text)),
                ValueRef::Blob(blob) => Cell::Blob(keep(blob)),
            });
        }
    }

    /// The bytes of its text and blobs.
    pub fn size(&self) -> usize {
        self.bytes.len()
    }

    #[inline]
    pub fn values(&self) -> impl Iterator<Item = ValueRef<'_>> {
        self.cells.iter().map(|cell| match cell {
            Cell::Null => ValueRef::Null,
            Cell::Integer(number) => ValueRef::Integer(*number),
            Cell::Real(number) => ValueRef::Real(*number),
            Cell::Text(range) => ValueRef::Text(&self.bytes[range.clone()]),
            Cell::Blob(range) => ValueRef::Blob(&self.bytes[range.clone()]),
        })
    }
}

/// A value's type and exact content: 1 is not 1.0, and 0.0 is not -0.0.
#[inline]
pub(super) fn exactly(value: ValueRef<'_>) -> (u8, u64, &[u8]) {
    match value {
        ValueRef::Null => (0, 0, &[]),
        ValueRef::Integer(number) => (1, number as u64, &[]),
        ValueRef::Real(number) => (2, number.to_bits(), &[]),
        ValueRef::Text(text) => (3, 0, text),
        ValueRef::Blob(blob) => (4, 0, blob),
    }
}
