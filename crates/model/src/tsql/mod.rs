//! SQL Server's data types and values, which the T-SQL translator and the TDS protocol exchange.

mod decimal;
mod exchange;
mod guid;
mod quote;
pub mod time;
mod types;
mod value;

pub use decimal::{Decimal, ParseDecimalError};
pub use exchange::*;
pub use guid::{Guid, ParseGuidError};
pub use quote::{bracketed, text_literal};
pub use time::DateTimeOffset;
pub use types::{Length, SqlColumn, SqlType};
pub use value::SqlValue;

/// 16.0.1000, which is SQL Server 2022. Drivers choose their catalog queries by it.
pub const SERVER_VERSION: [u8; 4] = [16, 0, 0x03, 0xE8];

/// `SQL_Latin1_General_CP1_CI_AS`, which tells drivers that `varchar` is Windows-1252.
pub const COLLATION: [u8; 5] = [0x09, 0x04, 0xD0, 0x00, 0x34];
