//! Rows between the source's transaction and the target's.
//!
//! A row is framed as in PostgreSQL's binary `COPY`: a field count, then each field after its length.
//! So rows from one PostgreSQL database reach another as they came, and folding works on bytes.

mod codec;
mod fold;
mod spool;

use std::borrow::Cow;
use std::collections::HashSet;

use rowtide_db::{Result, Value};

pub use self::codec::Row;
pub use self::fold::{Folding, Net};
use self::spool::Block;
pub use self::spool::Spool;

/// Blocks end with the first row past this size.
const BLOCK_BYTES: usize = 128 * 1024;

/// What a row's fields hold.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Encoding {
    /// [`Value`]s.
    #[default]
    Values,
    /// The binary form of each column's PostgreSQL type.
    PostgresBinary,
}

/// Any number of rows, in bounded memory. Clones share them.
#[derive(Clone, Default)]
pub struct Rows {
    encoding: Encoding,
    blocks: Vec<Block>,
    count: usize,
    bytes: usize,
}

impl Rows {
    /// Rows that the caller has in memory.
    pub fn of(rows: &[Vec<Value>]) -> Result<Rows> {
        let spool = Spool::default();
        let mut writer = Writer::new(&spool, Encoding::Values);
        rows.iter().try_for_each(|row| writer.values(row))?;
        writer.finish()
    }

    pub fn encoding(&self) -> Encoding {
        self.encoding
    }

    pub fn len(&self) -> usize {
        self.count
    }

    pub fn is_empty(&self) -> bool {
        self.count == 0
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// Visits runs of whole rows.
    pub fn for_each_block(&self, mut visit: impl FnMut(&[u8]) -> Result<()>) -> Result<()> {
        self.blocks.iter().try_for_each(|block| visit(&block.read()?))
    }

    pub fn for_each(&self, mut visit: impl FnMut(Row) -> Result<()>) -> Result<()> {
        self.for_each_block(|block| Row::split(block).try_for_each(&mut visit))
    }

    /// Each row's values, if the encoding is [`Encoding::Values`].
    pub fn values(&self) -> impl Iterator<Item = Result<Vec<Value>>> {
        let mut reader = self.reader();
        std::iter::from_fn(move || {
            let has_row = reader.advance();
            has_row.map(|has_row| has_row.then(|| std::mem::take(&mut reader.row))).transpose()
        })
    }

    /// The same, with no allocation for each row.
    pub fn reader(&self) -> Reader<'_> {
        assert_eq!(self.encoding, Encoding::Values, "only PostgreSQL reads its binary forms");
        Reader { blocks: self.blocks.iter(), block: Cow::default(), offset: 0, row: Vec::new() }
    }

    pub(crate) fn to_bytes(&self) -> Result<Vec<u8>> {
        Ok(self.blocks.iter().map(Block::read).collect::<Result<Vec<_>>>()?.concat())
    }

    /// All rows but those with these bytes.
    pub(crate) fn without(&self, unwanted: &HashSet<Vec<u8>>) -> Result<Rows> {
        let spool = Spool::default();
        let mut writer = Writer::new(&spool, self.encoding);
        self.for_each(|row| if unwanted.contains(row.bytes()) { Ok(()) } else { writer.row(row.bytes()) })?;
        writer.finish()
    }

    /// The rows at these places, cut down to these columns if any are given.
    pub(crate) fn pick(&self, places: std::ops::Range<usize>, columns: Option<&[usize]>) -> Result<Rows> {
        let spool = Spool::default();
        let mut writer = Writer::new(&spool, self.encoding);
        let mut place = 0;
        self.for_each(|row| {
            place += 1;
            match columns {
                _ if !places.contains(&(place - 1)) => Ok(()),
                Some(columns) => writer.fields(columns.iter().map(|&column| row.field(column))),
                None => writer.row(row.bytes()),
            }
        })?;
        writer.finish()
    }
}

/// Has one of the [`Rows`] at a time.
pub struct Reader<'a> {
    blocks: std::slice::Iter<'a, Block>,
    block: Cow<'a, [u8]>,
    offset: usize,
    pub row: Vec<Value>,
}

impl Reader<'_> {
    /// Returns false after the last row.
    pub fn advance(&mut self) -> Result<bool> {
        loop {
            if let Some(row) = Row::split(&self.block[self.offset..]).next() {
                self.offset += row.bytes().len();
                return row.read_into(&mut self.row).map(|()| true);
            }
            let Some(block) = self.blocks.next() else { return Ok(false) };
            (self.block, self.offset) = (block.read()?, 0);
        }
    }
}

/// Collects [`Rows`].
pub struct Writer<'a> {
    spool: &'a Spool,
    rows: Rows,
    block: Vec<u8>,
}

impl<'a> Writer<'a> {
    pub fn new(spool: &'a Spool, encoding: Encoding) -> Writer<'a> {
        Writer { spool, rows: Rows { encoding, ..Rows::default() }, block: Vec::new() }
    }

    /// Adds a row that is framed already.
    pub fn row(&mut self, row: &[u8]) -> Result<()> {
        self.block.extend_from_slice(row);
        self.end_row()
    }

    pub fn values(&mut self, values: &[Value]) -> Result<()> {
        codec::write_values(&mut self.block, values);
        self.end_row()
    }

    pub fn fields<'f>(&mut self, fields: impl IntoIterator<Item = Option<&'f [u8]>>) -> Result<()> {
        codec::write_fields(&mut self.block, fields);
        self.end_row()
    }

    fn row_without_first_field(&mut self, row: Row) -> Result<()> {
        codec::write_without_first_field(&mut self.block, row);
        self.end_row()
    }

    pub fn finish(mut self) -> Result<Rows> {
        self.end_block()?;
        Ok(self.rows)
    }

    fn end_row(&mut self) -> Result<()> {
        self.rows.count += 1;
        if self.block.len() >= BLOCK_BYTES { self.end_block() } else { Ok(()) }
    }

    fn end_block(&mut self) -> Result<()> {
        if !self.block.is_empty() {
            self.rows.bytes += self.block.len();
            self.rows.blocks.push(self.spool.keep(&self.block)?);
            self.block.clear();
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn values_come_back_from_memory_and_from_disk() {
        let row = |number: i64| {
            let time = jiff::Timestamp::from_microsecond(number).unwrap();
            let large = Value::Bytes(vec![number as u8; 10_000]);
            let exact = Value::Number(format!("{number}.50"));
            vec![number.into(), Value::Null, true.into(), (-0.5).into(), "".into(), exact, time.into(), large]
        };
        let given: Vec<_> = (-1000..1000).map(row).collect();
        let rows = Rows::of(&given).unwrap();
        assert!(rows.blocks.iter().any(|block| matches!(block, Block::File { .. })));
        assert!(rows.values().map(Result::unwrap).eq(given));
        let picked = rows.pick(1001..1002, Some(&[5, 0])).unwrap();
        assert_eq!(picked.values().next().unwrap().unwrap(), [Value::Number("1.50".into()), 1.into()]);
    }
}
