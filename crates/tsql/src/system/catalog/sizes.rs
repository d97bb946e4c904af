//! The numbers with which the catalog describes a type.

use rowtide_model::tsql::SqlType;

use crate::types::{self, Family, family};

pub struct Sizes {
    sql_type: SqlType,
    /// -1 for `max`.
    pub bytes: i64,
    /// Of text and binary types. -1 for `max`.
    pub characters: Option<i64>,
    /// For a date or a time, the length of its text.
    pub precision: u8,
    pub scale: u8,
    /// Of numbers.
    pub radix: Option<i32>,
}

impl Sizes {
    pub fn of(sql_type: SqlType) -> Sizes {
        let characters = sql_type.length().map(|_| types::limit(sql_type).map_or(-1, |limit| limit as i64));
        let bytes = match characters {
            Some(count @ 0..) if types::is_national(sql_type) => 2 * count,
            Some(count) => count,
            None => types::byte_size(sql_type) as i64,
        };
        let digits = sql_type.second_digits().unwrap_or(0);
        let fraction = digits + u8::from(digits > 0);
        let (precision, scale) = types::digits(sql_type).unwrap_or(match (family(sql_type), sql_type) {
            (_, SqlType::Real) => (24, 0),
            (_, SqlType::Float) => (53, 0),
            (_, SqlType::SmallDateTime) => (16, 0),
            (Family::Date, _) => (10, 0),
            (Family::Time, _) => (8 + fraction, digits),
            (Family::DateTime, _) => (19 + fraction, digits),
            (Family::Offset, _) => (26 + fraction, digits),
            _ => (0, 0),
        });
        let radix = match family(sql_type) {
            Family::Integer | Family::Exact => Some(10),
            Family::Float => Some(2),
            _ => None,
        };
        Sizes { sql_type, bytes, characters, precision, scale, radix }
    }

    pub fn numeric_precision(&self) -> Option<u8> {
        self.radix.map(|_| self.precision)
    }

    pub fn numeric_scale(&self) -> Option<u8> {
        (self.radix == Some(10)).then_some(self.scale)
    }

    pub fn second_digits(&self) -> Option<u8> {
        types::is_temporal(self.sql_type).then_some(self.scale)
    }
}

/// Each type, at its largest.
pub fn all_types() -> impl Iterator<Item = SqlType> {
    let names = "datetimeoffset time uniqueidentifier nvarchar(4000) nchar(4000) bit tinyint bigint varbinary(8000) \
        binary(8000) char(8000) decimal(38,38) money smallmoney int smallint float real varchar(8000) date datetime2 \
        datetime smalldatetime";
    names.split(' ').map(crate::system::declare::sql_type)
}
