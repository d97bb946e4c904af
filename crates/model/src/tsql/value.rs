use std::fmt;

use jiff::civil::{Date, DateTime, Time};

use super::{DateTimeOffset, Decimal, Guid, SqlType};

/// A value of some [`SqlType`]. Types that differ only in range share a variant.
///
/// `==` compares representations; T-SQL's comparison rules belong to the translator.
#[derive(Clone, Debug, Default, PartialEq)]
pub enum SqlValue {
    #[default]
    Null,
    Bit(bool),
    /// `tinyint` to `bigint`.
    Int(i64),
    /// `float` and `real`.
    Float(f64),
    /// `decimal`, and the money types at scale 4.
    Decimal(Decimal),
    Text(String),
    Bytes(Vec<u8>),
    Date(Date),
    Time(Time),
    /// `datetime2`, `smalldatetime` and `datetime`; the last ends in .000, .003 or .007.
    DateTime(DateTime),
    DateTimeOffset(DateTimeOffset),
    Guid(Guid),
}

impl SqlValue {
    pub fn is_null(&self) -> bool {
        matches!(self, SqlValue::Null)
    }

    /// The value as a query tool shows it in a column of this type. Unlike `CAST`, this loses nothing.
    pub fn display(&self, sql_type: SqlType) -> impl fmt::Display {
        fmt::from_fn(move |f| {
            let digits = usize::from(sql_type.second_digits().unwrap_or(7));
            match self {
                SqlValue::Null => f.write_str("NULL"),
                SqlValue::Bit(flag) => write!(f, "{}", u8::from(*flag)),
                SqlValue::Int(number) => write!(f, "{number}"),
                SqlValue::Float(number) if sql_type == SqlType::Real => write!(f, "{:?}", *number as f32),
                SqlValue::Float(number) => write!(f, "{number:?}"),
                SqlValue::Decimal(number) => write!(f, "{number}"),
                SqlValue::Text(text) => f.write_str(text),
                SqlValue::Bytes(bytes) => write!(f, "0x{}", hex::encode_upper(bytes)),
                SqlValue::Date(date) => write!(f, "{date}"),
                SqlValue::Time(time) => write!(f, "{time:.digits$}"),
                SqlValue::DateTime(moment) => write!(f, "{} {:.digits$}", moment.date(), moment.time()),
                SqlValue::DateTimeOffset(moment) => write!(f, "{moment:.digits$}"),
                SqlValue::Guid(guid) => write!(f, "{guid}"),
            }
        })
    }
}

macro_rules! value_from {
    ($($source:ty => $variant:ident,)*) => {$(
        impl From<$source> for SqlValue {
            fn from(value: $source) -> SqlValue {
                SqlValue::$variant(value.into())
            }
        }
    )*};
}

value_from! {
    bool => Bit,
    i32 => Int,
    i64 => Int,
    f64 => Float,
    Decimal => Decimal,
    &str => Text,
    String => Text,
    &[u8] => Bytes,
    Vec<u8> => Bytes,
    Date => Date,
    Time => Time,
    DateTime => DateTime,
    DateTimeOffset => DateTimeOffset,
    Guid => Guid,
}

impl<T: Into<SqlValue>> From<Option<T>> for SqlValue {
    fn from(value: Option<T>) -> SqlValue {
        value.map_or(SqlValue::Null, Into::into)
    }
}

#[cfg(test)]
mod tests {
    use jiff::civil::date;

    use super::*;

    #[test]
    fn the_type_decides_the_digits() {
        let local = date(1, 2, 3).at(4, 5, 6, 120_000_000);
        let zoned = DateTimeOffset { local, offset_minutes: -30 };
        for (value, sql_type, expected) in [
            (SqlValue::from(local), SqlType::DateTime, "0001-02-03 04:05:06.120"),
            (local.into(), SqlType::DateTime2(0), "0001-02-03 04:05:06"),
            (local.time().into(), SqlType::Time(7), "04:05:06.1200000"),
            (zoned.into(), SqlType::DateTimeOffset(2), "0001-02-03 04:05:06.12 -00:30"),
            (f64::from(0.1_f32).into(), SqlType::Real, "0.1"),
        ] {
            assert_eq!(value.display(sql_type).to_string(), expected);
        }
    }
}
