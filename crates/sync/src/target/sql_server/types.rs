//! The column that a field gets in a table that the sync makes.

use rowtide_db::{Engine, catalog};
use rowtide_model::ColumnType;
use rowtide_sqlserver::Column;

use crate::shape::{Form, Shape, meta};

/// It tells apart all that the source does, but for spaces at the end.
pub(super) const EXACT: &str = "Latin1_General_100_BIN2";
/// The most in a clustered index's key.
const KEY_BYTES: i32 = 900;
/// About the most that a key's other columns take, each.
const FIXED_BYTES: i32 = 18;
const LONGEST_LIMIT: i32 = 8000;
/// A bit for each column that a SQLite table may have, which is the most.
const MASK_BYTES: i32 = 250;
/// For a number with no declared size.
const ANY_DECIMAL: (u32, i32) = (38, 10);

pub(super) fn new_column(shape: &Shape, place: usize) -> Column {
    let (field, is_key) = (&shape.columns[place], shape.key.contains(&place));
    if field.id == 0 {
        return event_column(&field.name);
    }
    let kind = catalog::column_type(shape.engine, &field.type_name);
    // A break in a history has no key.
    let is_nullable = !is_key || shape.form == Form::Events;
    let mut column = Column { name: field.name.clone(), is_nullable, ..of_kind(kind) };
    match kind {
        // A character may take two UTF-16 units. SQLite enforces no length.
        ColumnType::Char(length) | ColumnType::Text(Some(length)) if shape.engine == Engine::Postgres => {
            column.max_length =
                i32::try_from(4 * u64::from(length)).ok().filter(|it| *it <= LONGEST_LIMIT).unwrap_or(-1)
        }
        ColumnType::Time | ColumnType::Timestamp | ColumnType::TimestampTz => {
            column.scale = catalog::second_digits(&field.type_name).min(7) as i32
        }
        _ => {}
    }
    if is_key && matches!(&*column.base_type, "nvarchar" | "varbinary") {
        let room = key_room(shape);
        column.max_length = if column.max_length < 0 { room } else { column.max_length.min(room) };
        column.collation = column.is_text().then(|| EXACT.into());
    }
    column
}

pub(super) fn deleted_at() -> Column {
    event_column(meta::DELETED_AT)
}

/// One of the columns that rowtide adds.
fn event_column(name: &str) -> Column {
    let binary =
        |base_type: &str, max_length| Column { base_type: base_type.into(), max_length, ..Column::default() };
    let column = match name {
        meta::LSN | meta::SEQVAL => binary("binary", 10),
        meta::MASK => binary("varbinary", MASK_BYTES),
        meta::OPERATION => of_kind(ColumnType::Int),
        _ => Column { scale: 6, ..of_kind(ColumnType::TimestampTz) },
    };
    Column { name: name.into(), is_nullable: true, ..column }
}

/// The bytes for each of the key's columns of text or binary.
fn key_room(shape: &Shape) -> i32 {
    let columns =
        shape.key_fields().map(|field| of_kind(catalog::column_type(shape.engine, &field.type_name)));
    let varying = columns.filter(Column::is_large).count() as i32;
    (KEY_BYTES - FIXED_BYTES * (shape.key.len() as i32 - varying)) / varying.max(1) / 2 * 2
}

fn of_kind(kind: ColumnType) -> Column {
    let plain = |base_type: &str| Column { base_type: base_type.into(), ..Column::default() };
    match kind {
        ColumnType::Bool => plain("bit"),
        ColumnType::SmallInt => plain("smallint"),
        ColumnType::Int => plain("int"),
        ColumnType::BigInt => plain("bigint"),
        ColumnType::Real => plain("real"),
        ColumnType::Double => plain("float"),
        ColumnType::Decimal(size) => {
            let fits =
                |&(precision, scale): &(u32, i32)| precision <= 38 && (0..=precision as i32).contains(&scale);
            let (precision, scale) = size.filter(fits).unwrap_or(ANY_DECIMAL);
            Column { precision: precision as i32, scale, ..plain("decimal") }
        }
        ColumnType::Date => plain("date"),
        ColumnType::Time => plain("time"),
        ColumnType::Timestamp => plain("datetime2"),
        ColumnType::TimestampTz => plain("datetimeoffset"),
        ColumnType::Uuid => plain("uniqueidentifier"),
        ColumnType::Bytes => Column { max_length: -1, ..plain("varbinary") },
        _ => Column { max_length: -1, ..plain("nvarchar") },
    }
}
