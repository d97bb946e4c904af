//! The bytes of a row, and of a [`Value`] as a field: a tag, then the content.

use jiff::Timestamp;
use rowtide_db::{Error, Result, Value};

const COUNT_BYTES: usize = 2;
const NULL: i32 = -1;

/// One framed row.
#[derive(Clone, Copy)]
pub struct Row<'a>(&'a [u8]);

impl<'a> Row<'a> {
    /// The rows that lie one after the other in `bytes`.
    pub fn split(mut bytes: &'a [u8]) -> impl Iterator<Item = Row<'a>> {
        std::iter::from_fn(move || {
            let (count, mut rest) = bytes.split_first_chunk()?;
            for _ in 0..u16::from_be_bytes(*count) {
                take_field(&mut rest)?;
            }
            bytes.split_off(..bytes.len() - rest.len()).map(Row)
        })
    }

    /// The bytes of a row of values.
    pub fn encode(values: &[Value]) -> Vec<u8> {
        let mut bytes = Vec::new();
        write_values(&mut bytes, values);
        bytes
    }

    /// Undoes [`Row::encode`].
    pub fn decode(bytes: &[u8]) -> Result<Vec<Value>> {
        Row::split(bytes).next().ok_or_else(|| Error::failed("a stored row is damaged"))?.values()
    }

    pub fn bytes(self) -> &'a [u8] {
        self.0
    }

    /// Each field, or `None` for NULL.
    pub fn fields(self) -> impl Iterator<Item = Option<&'a [u8]>> {
        let mut rest = &self.0[COUNT_BYTES..];
        std::iter::from_fn(move || take_field(&mut rest))
    }

    pub fn field(self, place: usize) -> Option<&'a [u8]> {
        self.fields().nth(place).flatten()
    }

    pub fn values(self) -> Result<Vec<Value>> {
        let mut values = Vec::new();
        self.read_into(&mut values).map(|()| values)
    }

    /// Reuses the memory of the values that are there.
    pub(super) fn read_into(self, values: &mut Vec<Value>) -> Result<()> {
        values.resize(u16::from_be_bytes([self.0[0], self.0[1]]).into(), Value::Null);
        for (field, value) in self.fields().zip(values) {
            let read = field.map_or(Some(Value::Null), |field| read_value(field, std::mem::take(value)));
            *value = read.ok_or_else(|| Error::failed("a spooled row is damaged"))?;
        }
        Ok(())
    }
}

#[inline]
fn take_field<'a>(bytes: &mut &'a [u8]) -> Option<Option<&'a [u8]>> {
    let (length, rest) = bytes.split_first_chunk()?;
    *bytes = rest;
    match i32::from_be_bytes(*length) {
        NULL => Some(None),
        length => bytes.split_off(..length as usize).map(Some),
    }
}

pub(super) fn write_fields<'a>(out: &mut Vec<u8>, fields: impl IntoIterator<Item = Option<&'a [u8]>>) {
    let start = out.len();
    out.extend([0; COUNT_BYTES]);
    let mut count = 0u16;
    for field in fields {
        out.extend(field.map_or(NULL, |bytes| bytes.len() as i32).to_be_bytes());
        out.extend_from_slice(field.unwrap_or_default());
        count += 1;
    }
    out[start..][..COUNT_BYTES].copy_from_slice(&count.to_be_bytes());
}

pub(super) fn write_without_first_field(out: &mut Vec<u8>, row: Row) {
    let (count, mut rest) = row.0.split_first_chunk().expect("a row starts with its count");
    take_field(&mut rest);
    out.extend((u16::from_be_bytes(*count) - 1).to_be_bytes());
    out.extend_from_slice(rest);
}

pub(super) fn write_values(out: &mut Vec<u8>, values: &[Value]) {
    out.extend((values.len() as u16).to_be_bytes());
    for value in values {
        match value {
            Value::Null => out.extend(NULL.to_be_bytes()),
            Value::Bool(flag) => write_tagged(out, b'?', &[u8::from(*flag)]),
            Value::Int(number) => write_tagged(out, b'i', &number.to_be_bytes()),
            Value::Float(number) => write_tagged(out, b'f', &number.to_be_bytes()),
            Value::Number(text) => write_tagged(out, b'n', text.as_bytes()),
            Value::Text(text) => write_tagged(out, b's', text.as_bytes()),
            Value::Bytes(bytes) => write_tagged(out, b'x', bytes),
            Value::Time(time) => write_tagged(out, b't', &time.as_microsecond().to_be_bytes()),
        }
    }
}

fn write_tagged(out: &mut Vec<u8>, tag: u8, content: &[u8]) {
    out.extend((content.len() as i32 + 1).to_be_bytes());
    out.push(tag);
    out.extend_from_slice(content);
}

#[inline]
fn read_value(field: &[u8], spent: Value) -> Option<Value> {
    let (tag, content) = field.split_first()?;
    let bytes = || {
        let mut bytes = match spent {
            Value::Number(text) | Value::Text(text) => text.into_bytes(),
            Value::Bytes(bytes) => bytes,
            _ => Vec::new(),
        };
        content.clone_into(&mut bytes);
        bytes
    };
    let word = || content.try_into().ok();
    Some(match tag {
        b'?' => Value::Bool(content == [1]),
        b'i' => Value::Int(i64::from_be_bytes(word()?)),
        b'f' => Value::Float(f64::from_be_bytes(word()?)),
        b'n' => Value::Number(String::from_utf8(bytes()).ok()?),
        b's' => Value::Text(String::from_utf8(bytes()).ok()?),
        b'x' => Value::Bytes(bytes()),
        b't' => Value::Time(Timestamp::from_microsecond(i64::from_be_bytes(word()?)).ok()?),
        _ => return None,
    })
}
