//! The data files that one batch adds to one table. Nobody sees them until the table's log names them.

use jiff::Timestamp;
use rowtide_db::{Error, Result, Value, random};
use serde_json::{Map, Value as Json, json};

use super::columns::{self, Column, Kind};
use super::leaves::{Leaf, ParquetFile};
use super::store::Store;
use crate::rows::Rows;
use crate::shape::Shape;
use crate::target::rejected::{Rejected, refusal};

/// By [`Value::size`], which is more than a value takes while it waits.
const ROW_GROUP_BYTES: usize = 8 << 20;

pub(super) struct Files {
    folder: String,
    batch: i64,
    file_bytes: usize,
    pub columns: Vec<Column>,
    open: Option<OpenFile>,
    /// The `add` actions of those that are stored.
    pub stored: Vec<Json>,
}

struct OpenFile {
    parquet: ParquetFile,
    rows: usize,
    waiting_bytes: usize,
    /// The least and the greatest value of each integer column, so that queries can skip the file.
    ranges: Vec<Option<(i64, i64)>>,
}

impl Files {
    pub fn new(folder: &str, batch: i64, file_bytes: usize, columns: Vec<Column>) -> Files {
        Files { folder: folder.into(), batch, file_bytes, columns, open: None, stored: Vec::new() }
    }

    /// Finds the rows that do not fit.
    pub fn check(&self, shape: &Shape, step: usize, rows: &Rows, rejected: &mut Rejected) -> Result<()> {
        for row in rows.values() {
            let (row, mut scratch) = (row?, Leaf::default());
            let fits = |(column, value): (&Column, &Value)| column.kind.push(value, &mut scratch).is_some();
            if let Some(place) = self.columns.iter().zip(&row).map(fits).position(|fits| !fits) {
                let Column { name, kind } = &self.columns[place];
                let cause = format!("column {name}: the type {} cannot hold the value exactly", kind.name());
                let remedy =
                    "leave the column out with --exclude-columns, or start a new one with --rename-column";
                let error = refusal("Delta", shape, &row, &cause, remedy);
                rejected.add(step, row, error)?;
            }
        }
        Ok(())
    }

    /// If a row does not fit, this fails and the files are of no more use.
    pub fn append(&mut self, store: &Store, rows: &Rows) -> Result<()> {
        let batch = Value::Int(self.batch);
        let mut reader = rows.reader();
        while reader.advance()? {
            let file = match &mut self.open {
                Some(file) => file,
                none => none.insert(OpenFile::new(&self.columns)?),
            };
            file.push(&self.columns, reader.row.iter().chain([&batch]))?;
            if file.waiting_bytes >= ROW_GROUP_BYTES.min(self.file_bytes / 2) {
                file.waiting_bytes = 0;
                file.parquet.end_row_group()?;
            }
            if file.parquet.bytes() >= self.file_bytes {
                self.close(store)?;
            }
        }
        Ok(())
    }

    pub fn close(&mut self, store: &Store) -> Result<()> {
        let Some(file) = self.open.take() else { return Ok(()) };
        let (statistics, content) = (file.statistics(&self.columns), file.parquet.finish()?);
        let name = format!("part-{:010}-{}.snappy.parquet", self.batch, random_id());
        self.stored.push(json!({
            "path": name, "partitionValues": {}, "size": content.len(), "dataChange": true,
            "modificationTime": Timestamp::now().as_millisecond(), "stats": statistics.to_string(),
        }));
        store.write(&format!("{}/{name}", self.folder), content)
    }
}

impl OpenFile {
    fn new(columns: &[Column]) -> Result<OpenFile> {
        let parquet = ParquetFile::new(columns::parquet_schema(columns)?)?;
        Ok(OpenFile { parquet, rows: 0, waiting_bytes: 0, ranges: vec![None; columns.len()] })
    }

    fn push<'a>(&mut self, columns: &[Column], row: impl Iterator<Item = &'a Value>) -> Result<()> {
        for (place, value) in row.enumerate() {
            let kind = columns[place].kind;
            kind.push(value, &mut self.parquet.leaves[place])
                .ok_or_else(|| Error::invalid("a value does not fit"))?;
            if let (Kind::Long, &Value::Int(number)) = (kind, value) {
                let (least, greatest) = self.ranges[place].unwrap_or((number, number));
                self.ranges[place] = Some((least.min(number), greatest.max(number)));
            }
            self.waiting_bytes += value.size();
        }
        self.rows += 1;
        Ok(())
    }

    fn statistics(&self, columns: &[Column]) -> Json {
        let ranges =
            || columns.iter().zip(&self.ranges).filter_map(|(column, range)| Some((&column.name, (*range)?)));
        let least: Map<_, _> = ranges().map(|(name, range)| (name.clone(), range.0.into())).collect();
        let greatest: Map<_, _> = ranges().map(|(name, range)| (name.clone(), range.1.into())).collect();
        json!({ "numRecords": self.rows, "minValues": least, "maxValues": greatest })
    }
}

pub(super) fn random_id() -> String {
    random::uuid().to_string().to_lowercase()
}
