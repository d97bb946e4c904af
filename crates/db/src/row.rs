use jiff::Timestamp;
use jiff::tz::TimeZone;
use rowtide_model::{Lsn, Value};

use crate::{Error, Result};

/// A Rust type that one column can be read as, on either engine.
pub trait FromValue: Sized {
    fn from_value(value: Value) -> Result<Self>;
}

/// A Rust type that a result row can be read as: one value, a tuple, or `Vec<Value>`.
pub trait FromRow: Sized {
    fn from_row(row: Vec<Value>) -> Result<Self>;
}

macro_rules! from_value {
    ($($target:ty { $($pattern:pat => $result:expr,)* })*) => {$(
        impl FromValue for $target {
            fn from_value(value: Value) -> Result<$target> {
                let converted = match value {
                    $($pattern => $result,)*
                    _ => None,
                };
                converted.ok_or_else(|| Error::failed(concat!("a stored value is no ", stringify!($target))))
            }
        }
    )*};
}

from_value! {
    bool {
        Value::Bool(flag) => Some(flag),
        Value::Int(number) => Some(number != 0),
    }
    i32 { Value::Int(number) => number.try_into().ok(), }
    u32 { Value::Int(number) => number.try_into().ok(), }
    i64 { Value::Int(number) => Some(number), }
    f64 { Value::Float(number) => Some(number), }
    String {
        Value::Text(text) => Some(text),
        // The catalog of a SQLite file, or of a PostgreSQL database with no encoding, may hold any bytes.
        Value::Bytes(bytes) => Some(String::from_utf8_lossy(&bytes).into()),
    }
    Vec<u8> { Value::Bytes(bytes) => Some(bytes), }
    Lsn { Value::Bytes(bytes) => Lsn::from_bytes(&bytes), }
    Timestamp {
        Value::Time(time) => Some(time),
        Value::Text(utc) => utc.parse().ok().and_then(|civil| TimeZone::UTC.to_timestamp(civil).ok()),
    }
}

impl FromValue for Value {
    fn from_value(value: Value) -> Result<Value> {
        Ok(value)
    }
}

impl<T: FromValue> FromValue for Option<T> {
    fn from_value(value: Value) -> Result<Option<T>> {
        if value.is_null() { Ok(None) } else { T::from_value(value).map(Some) }
    }
}

impl FromRow for Vec<Value> {
    fn from_row(row: Vec<Value>) -> Result<Vec<Value>> {
        Ok(row)
    }
}

impl<T: FromValue> FromRow for T {
    fn from_row(row: Vec<Value>) -> Result<T> {
        <(T,)>::from_row(row).map(|(value,)| value)
    }
}

macro_rules! tuple_from_row {
    () => {};
    ($first:ident $($rest:ident)*) => {
        impl<$first: FromValue, $($rest: FromValue),*> FromRow for ($first, $($rest),*) {
            fn from_row(row: Vec<Value>) -> Result<Self> {
                let mut values = row.into_iter();
                let mut next = || values.next().ok_or_else(|| Error::failed("a row has too few columns"));
                Ok(($first::from_value(next()?)?, $($rest::from_value(next()?)?),*))
            }
        }
        tuple_from_row!($($rest)*);
    };
}

tuple_from_row!(A B C D E F G H I J K L);

/// Defines a struct that a query's rows are read into, one field a column, in order.
#[macro_export]
macro_rules! record {
    (
        $(#[$meta:meta])* $visibility:vis struct $name:ident {
            $($(#[$field_meta:meta])* $field_visibility:vis $field:ident: $type:ty,)*
        }
    ) => {
        $(#[$meta])* $visibility struct $name {
            $($(#[$field_meta])* $field_visibility $field: $type,)*
        }

        impl $crate::FromRow for $name {
            fn from_row(row: Vec<$crate::Value>) -> $crate::Result<$name> {
                let mut values = row.into_iter();
                let mut next = || values.next().ok_or_else(|| $crate::Error::failed("a row has too few columns"));
                Ok($name { $($field: $crate::FromValue::from_value(next()?)?,)* })
            }
        }
    };
}
