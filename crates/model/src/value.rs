use std::fmt;
use std::io::{self, Write};

use jiff::Timestamp;

use crate::Lsn;

/// One value of a row, exact.
#[derive(Clone, Debug, Default, PartialEq)]
pub enum Value {
    #[default]
    Null,
    Bool(bool),
    Int(i64),
    /// A SQLite `REAL`.
    Float(f64),
    /// A PostgreSQL `numeric` or floating-point number as it prints, which may be `NaN` or `Infinity`.
    Number(String),
    /// Text, or the text form of a type that has no variant here, such as dates and arrays.
    Text(String),
    Bytes(Vec<u8>),
    /// A moment that rowtide itself recorded.
    Time(Timestamp),
}

impl Value {
    pub fn is_null(&self) -> bool {
        matches!(self, Value::Null)
    }

    /// About how much memory the value takes, for bounding batches.
    pub fn size(&self) -> usize {
        size_of::<Value>()
            + match self {
                Value::Number(text) | Value::Text(text) => text.len(),
                Value::Bytes(bytes) => bytes.len(),
                _ => 0,
            }
    }

    /// Writes numbers with every digit, and what JSON has no form for as strings: `"0x…"`, `"NaN"`.
    pub fn write_json(&self, out: &mut impl Write) -> io::Result<()> {
        match self {
            Value::Null => out.write_all(b"null"),
            Value::Bool(flag) => write!(out, "{flag}"),
            Value::Int(number) => out.write_all(itoa::Buffer::new().format(*number).as_bytes()),
            Value::Float(number) if number.is_finite() => write!(out, "{self}"),
            Value::Number(text) if text.ends_with(|last: char| last.is_ascii_digit()) => {
                out.write_all(text.as_bytes())
            }
            Value::Text(text) => Ok(serde_json::to_writer(out, text)?),
            Value::Float(_) | Value::Number(_) | Value::Bytes(_) | Value::Time(_) => {
                write!(out, "\"{self}\"")
            }
        }
    }
}

impl fmt::Display for Value {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Value::Null => f.write_str("NULL"),
            Value::Bool(flag) => flag.fmt(f),
            Value::Int(number) => number.fmt(f),
            Value::Float(f64::INFINITY) => f.write_str("Infinity"),
            Value::Float(f64::NEG_INFINITY) => f.write_str("-Infinity"),
            // Unlike `Display`, this keeps 1.0 apart from 1 and writes 1e300 in five characters.
            Value::Float(number) => write!(f, "{number:?}"),
            Value::Number(text) | Value::Text(text) => f.write_str(text),
            Value::Bytes(bytes) => write!(f, "0x{}", hex::encode_upper(bytes)),
            Value::Time(time) => time.fmt(f),
        }
    }
}

macro_rules! value_from {
    ($($source:ty => |$value:ident| $result:expr,)*) => {$(
        impl From<$source> for Value {
            fn from($value: $source) -> Value {
                $result
            }
        }
    )*};
}

value_from! {
    bool => |flag| Value::Bool(flag),
    i32 => |number| Value::Int(number.into()),
    u32 => |number| Value::Int(number.into()),
    i64 => |number| Value::Int(number),
    f64 => |number| Value::Float(number),
    &str => |text| Value::Text(text.to_owned()),
    &String => |text| Value::Text(text.clone()),
    String => |text| Value::Text(text),
    &[u8] => |bytes| Value::Bytes(bytes.to_vec()),
    Vec<u8> => |bytes| Value::Bytes(bytes),
    Lsn => |lsn| Value::Bytes(lsn.as_bytes().to_vec()),
    Timestamp => |time| Value::Time(time),
}

impl<T: Into<Value>> From<Option<T>> for Value {
    fn from(value: Option<T>) -> Value {
        value.map_or(Value::Null, Into::into)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn json_is_exact_and_always_valid() {
        for (value, expected) in [
            (Value::Int(i64::MAX), "9223372036854775807"),
            (Value::Float(1.0), "1.0"),
            (Value::Float(1e300), "1e300"),
            (Value::Float(f64::NEG_INFINITY), "\"-Infinity\""),
            (
                Value::Number("0.10000000000000000000000000000001".into()),
                "0.10000000000000000000000000000001",
            ),
            (Value::Number("NaN".into()), "\"NaN\""),
            (Value::Text("a\"\n".into()), r#""a\"\n""#),
            (Value::Bytes(vec![0, 0xAB]), "\"0x00AB\""),
        ] {
            let mut json = Vec::new();
            value.write_json(&mut json).unwrap();
            assert_eq!(String::from_utf8(json).unwrap(), expected);
        }
    }
}
