//! The values that rowtide's parts exchange. Nothing here does I/O.

mod change;
mod column_type;
mod job;
mod json;
mod lsn;
mod mask;
mod name;
pub mod tsql;
mod value;

pub use change::{Change, Operation};
pub use column_type::ColumnType;
pub use job::JobChange;
pub use json::JsonLines;
pub use lsn::{Lsn, ParseLsnError};
pub use mask::UpdateMask;
pub use name::TableName;
pub use value::Value;
