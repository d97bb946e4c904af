//! SQL Server's data types and values, which the T-SQL translator and the TDS protocol exchange.

mod decimal;
mod exchange;
mod guid;
pub mod time;
mod types;
mod value;

pub use decimal::{Decimal, ParseDecimalError};
pub use exchange::*;
pub use guid::{Guid, ParseGuidError};
pub use time::DateTimeOffset;
pub use types::{Length, SqlColumn, SqlType};
pub use value::SqlValue;
