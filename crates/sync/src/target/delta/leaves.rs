//! A Parquet file in the making, filled value by value.

use std::sync::Arc;

use bytes::Bytes;
use parquet::basic::Compression;
use parquet::column::writer::ColumnWriter;
use parquet::data_type::ByteArray;
use parquet::errors::ParquetError;
use parquet::file::properties::{EnabledStatistics, WriterProperties};
use parquet::file::writer::SerializedFileWriter;
use parquet::schema::types::Type;
use rowtide_db::{Error, Result};

/// A column whose distinct values take more is not worth a dictionary.
const DICTIONARY_BYTES: usize = 128 << 10;

/// One value of a leaf column. Its leaf's physical type says how wide it is stored.
pub(super) enum Cell<'a> {
    Null,
    /// Booleans too.
    Int(i64),
    Float(f64),
    Bytes(&'a [u8]),
}

/// The values that one leaf column has in the present row group.
#[derive(Default)]
pub(super) struct Leaf {
    definitions: Vec<i16>,
    repetitions: Vec<i16>,
    ints: Vec<i64>,
    floats: Vec<f64>,
    bytes: Vec<u8>,
    lengths: Vec<usize>,
}

pub(super) struct ParquetFile {
    writer: SerializedFileWriter<Vec<u8>>,
    pub leaves: Vec<Leaf>,
}

impl Leaf {
    /// The levels are Parquet's: how much of the path is there, and where in it the last repetition is.
    #[inline]
    pub fn push(&mut self, cell: Cell, definition: i16, repetition: i16) {
        self.definitions.push(definition);
        self.repetitions.push(repetition);
        match cell {
            Cell::Null => {}
            Cell::Int(number) => self.ints.push(number),
            Cell::Float(number) => self.floats.push(number),
            Cell::Bytes(bytes) => {
                self.bytes.extend_from_slice(bytes);
                self.lengths.push(bytes.len());
            }
        }
    }

    fn write(self, writer: &mut ColumnWriter) -> Result<usize, ParquetError> {
        let (definitions, repetitions) = (Some(&self.definitions[..]), Some(&self.repetitions[..]));
        let mut bytes = Bytes::from(self.bytes);
        let arrays = self.lengths.iter().map(|&length| ByteArray::from(bytes.split_to(length)));
        let (ints, floats) = (self.ints.iter(), self.floats.iter());
        macro_rules! write_all {
            ($writer:ident, $values:expr) => {
                $writer.write_batch(&$values.collect::<Vec<_>>(), definitions, repetitions)
            };
        }
        match writer {
            ColumnWriter::BoolColumnWriter(writer) => write_all!(writer, ints.map(|&number| number != 0)),
            ColumnWriter::Int32ColumnWriter(writer) => write_all!(writer, ints.map(|&number| number as i32)),
            ColumnWriter::Int64ColumnWriter(writer) => write_all!(writer, ints.copied()),
            ColumnWriter::FloatColumnWriter(writer) => {
                write_all!(writer, floats.map(|&number| number as f32))
            }
            ColumnWriter::DoubleColumnWriter(writer) => write_all!(writer, floats.copied()),
            ColumnWriter::ByteArrayColumnWriter(writer) => write_all!(writer, arrays),
            ColumnWriter::FixedLenByteArrayColumnWriter(writer) => write_all!(writer, arrays.map(Into::into)),
            ColumnWriter::Int96ColumnWriter(_) => unreachable!("no schema of ours has this type"),
        }
    }
}

impl ParquetFile {
    pub fn new(schema: Arc<Type>) -> Result<ParquetFile> {
        let properties = WriterProperties::builder()
            .set_compression(Compression::SNAPPY)
            .set_dictionary_page_size_limit(DICTIONARY_BYTES)
            .set_statistics_enabled(EnabledStatistics::Chunk);
        let writer =
            SerializedFileWriter::new(Vec::new(), schema, properties.build().into()).map_err(failure)?;
        let leaves = writer.schema_descr().columns().iter().map(|_| Leaf::default()).collect();
        Ok(ParquetFile { writer, leaves })
    }

    /// Of the row groups that have ended.
    pub fn bytes(&self) -> usize {
        self.writer.bytes_written()
    }

    pub fn end_row_group(&mut self) -> Result<()> {
        if self.leaves[0].definitions.is_empty() {
            return Ok(());
        }
        let mut group = self.writer.next_row_group().map_err(failure)?;
        for leaf in &mut self.leaves {
            let mut column = group.next_column().map_err(failure)?.expect("each leaf has a column");
            std::mem::take(leaf).write(column.untyped()).and_then(|_| column.close()).map_err(failure)?;
        }
        group.close().map(drop).map_err(failure)
    }

    pub fn finish(mut self) -> Result<Vec<u8>> {
        self.end_row_group()?;
        self.writer.into_inner().map_err(failure)
    }
}

pub(super) fn failure(error: ParquetError) -> Error {
    Error::failed(error.to_string())
}
