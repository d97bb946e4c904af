//! Data types on the wire. A TYPE_INFO declares a type, and values follow in the form it implies.

mod decode;
mod encode;
mod scalar;

use rowtide_model::tsql::SqlType;

pub use decode::TypeInfo;
pub use encode::{CellFormat, put_column_type, put_type, put_value};

pub use rowtide_model::tsql::COLLATION;

/// In place of a two-byte length: `max` in a type, NULL in a value.
const NO_LENGTH: u16 = u16::MAX;
/// In place of a `max` value's total length.
const NULL_CHUNKS: u64 = u64::MAX;

/// The first byte of a TYPE_INFO. A type whose name ends in `_N` has a length, and so can be NULL.
mod id {
    pub const NULL: u8 = 0x1F;
    pub const IMAGE: u8 = 0x22;
    pub const TEXT: u8 = 0x23;
    pub const GUID: u8 = 0x24;
    pub const INT_N: u8 = 0x26;
    pub const DATE: u8 = 0x28;
    pub const TIME: u8 = 0x29;
    pub const DATETIME2: u8 = 0x2A;
    pub const DATETIMEOFFSET: u8 = 0x2B;
    pub const TINYINT: u8 = 0x30;
    pub const BIT: u8 = 0x32;
    pub const SMALLINT: u8 = 0x34;
    pub const INT: u8 = 0x38;
    pub const SMALLDATETIME: u8 = 0x3A;
    pub const REAL: u8 = 0x3B;
    pub const MONEY: u8 = 0x3C;
    pub const DATETIME: u8 = 0x3D;
    pub const FLOAT: u8 = 0x3E;
    pub const VARIANT: u8 = 0x62;
    pub const NTEXT: u8 = 0x63;
    pub const BIT_N: u8 = 0x68;
    pub const DECIMAL: u8 = 0x6A;
    pub const NUMERIC: u8 = 0x6C;
    pub const FLOAT_N: u8 = 0x6D;
    pub const MONEY_N: u8 = 0x6E;
    pub const DATETIME_N: u8 = 0x6F;
    pub const SMALLMONEY: u8 = 0x7A;
    pub const BIGINT: u8 = 0x7F;
    pub const VARBINARY: u8 = 0xA5;
    pub const VARCHAR: u8 = 0xA7;
    pub const BINARY: u8 = 0xAD;
    pub const CHAR: u8 = 0xAF;
    pub const NVARCHAR: u8 = 0xE7;
    pub const NCHAR: u8 = 0xEF;
    pub const USER_DEFINED: u8 = 0xF0;
    pub const XML: u8 = 0xF1;
    pub const TABLE: u8 = 0xF3;
}

/// The types of one size: each with its id when it cannot be NULL, its id when it can, and its size.
const FIXED: [(SqlType, u8, u8, u8); 12] = [
    (SqlType::Bit, id::BIT, id::BIT_N, 1),
    (SqlType::TinyInt, id::TINYINT, id::INT_N, 1),
    (SqlType::SmallInt, id::SMALLINT, id::INT_N, 2),
    (SqlType::Int, id::INT, id::INT_N, 4),
    (SqlType::BigInt, id::BIGINT, id::INT_N, 8),
    (SqlType::Real, id::REAL, id::FLOAT_N, 4),
    (SqlType::Float, id::FLOAT, id::FLOAT_N, 8),
    (SqlType::SmallMoney, id::SMALLMONEY, id::MONEY_N, 4),
    (SqlType::Money, id::MONEY, id::MONEY_N, 8),
    (SqlType::SmallDateTime, id::SMALLDATETIME, id::DATETIME_N, 4),
    (SqlType::DateTime, id::DATETIME, id::DATETIME_N, 8),
    (SqlType::UniqueIdentifier, id::GUID, id::GUID, 16),
];
