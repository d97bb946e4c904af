//! SQL Server's own feeds.
//!
//! Its cleanup waits for nobody, and a read past it gives fewer rows and no error. So each feed's stamp
//! has the low ends of its tables: a plan checks the positions against those, and a read counts only
//! if the stamp is the same after it.

mod capture;
mod tracking;

use std::sync::Arc;
use std::time::{Duration, Instant};

use rowtide_model::TableName;
use rowtide_sqlserver::Column;
use rowtide_sqlserver::catalog::Table;

use super::{Feed, Source, SourceColumn};
use crate::definition::FeedKind;
use crate::upstream::SqlServer;

/// The server is polled: often after a change, and less when idle.
const POLL: [Duration; 2] = [Duration::from_millis(10), Duration::from_millis(500)];

pub(crate) fn open(kind: FeedKind) -> Box<dyn Feed<SqlServer>> {
    match kind {
        FeedKind::Cdc => Box::<capture::Capture>::default(),
        FeedKind::Tracking => Box::<tracking::Tracking>::default(),
    }
}

/// The table as a feed would have it.
pub(crate) fn unfed(table: &Table, kind: FeedKind) -> Source {
    let is_offered = |column: &&Column| kind == FeedKind::Tracking || !column.is_computed;
    let columns: Vec<_> = table.columns.iter().filter(is_offered).collect();
    let key = table.primary_key().iter().map(|name| columns.iter().position(|column| column.name == *name));
    source(&table.name, &columns, key.collect::<Option<_>>().unwrap_or_default())
}

fn source(name: &TableName, columns: &[&Column], key: Vec<usize>) -> Source {
    let column = |column: &&Column| SourceColumn {
        id: column.id,
        name: column.name.clone(),
        declared_type: column.declared_type(),
        type_name: column.portable_type().unwrap_or_else(|| "text".into()),
        may_hide_values: true,
        serial: None,
        collation: None,
        native: Some((*column).clone()),
    };
    // DDL makes no change rows. Of all changes to a column, only a new length surely keeps its values.
    let mark = |column: &&Column| match &*column.base_type {
        "varchar" | "nvarchar" | "varbinary" => format!("{} {} {}", column.id, column.name, column.base_type),
        _ => format!("{} {} {}", column.id, column.name, column.declared_type()),
    };
    let marks = columns.iter().map(mark).collect::<Vec<_>>().join(",");
    Source {
        id: 0,
        name: name.clone(),
        table_id: 0,
        lineage: String::new(),
        origin: None,
        columns: columns.iter().map(column).collect(),
        key,
        key_is_deferrable: false,
        rewrite_marks: [marks.clone(), marks],
        began_with_rows: None,
        detail: Arc::new(()),
    }
}

fn rest(last_read: Option<Instant>) {
    let idle = last_read.map_or(Duration::MAX, |time| time.elapsed());
    std::thread::sleep((idle / 10).clamp(POLL[0], POLL[1]));
}
