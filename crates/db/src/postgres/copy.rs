//! Rows in the formats of `COPY`.

use std::borrow::Cow;
use std::io::Write;

use jiff::Timestamp;
use postgres::{Client, Statement};
use rowtide_model::Value;

use crate::Result;

/// Microseconds from 1970 to 2000, where PostgreSQL's clock starts.
pub const EPOCH_MICROSECONDS: i64 = 946_684_800_000_000;

pub(crate) const BINARY_HEADER: &[u8] = b"PGCOPY\n\xFF\r\n\0\0\0\0\0\0\0\0\0";
pub(crate) const BINARY_TRAILER: &[u8] = &(-1i16).to_be_bytes();

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Format {
    Text,
    Binary,
}

/// Rows that wait for one `COPY … FROM STDIN`.
pub struct Rows {
    format: Format,
    data: Vec<u8>,
}

impl Rows {
    pub fn new(format: Format) -> Rows {
        Rows { format, data: Vec::new() }
    }

    pub fn format(&self) -> Format {
        self.format
    }

    /// The size in bytes.
    pub fn len(&self) -> usize {
        self.data.len()
    }

    pub fn is_empty(&self) -> bool {
        self.data.is_empty()
    }

    /// Starts a row, which must get exactly `fields` fields and then [`Rows::end_row`].
    #[inline]
    pub fn start_row(&mut self, fields: usize) {
        if self.format == Format::Binary {
            self.data.extend_from_slice(&(fields as i16).to_be_bytes());
        }
    }

    #[inline]
    pub fn end_row(&mut self) {
        if self.format == Format::Text {
            self.data.pop();
            self.data.push(b'\n');
        }
    }

    /// A field that is already in its type's text or binary form, whichever these rows use.
    #[inline]
    pub fn field(&mut self, value: Option<&[u8]>) {
        match (self.format, value) {
            (Format::Binary, None) => self.data.extend_from_slice(&(-1i32).to_be_bytes()),
            (Format::Binary, Some(bytes)) => {
                self.data.extend_from_slice(&(bytes.len() as i32).to_be_bytes());
                self.data.extend_from_slice(bytes);
            }
            (Format::Text, None) => self.data.extend_from_slice(b"\\N\t"),
            (Format::Text, Some(text)) => {
                escape(text, &mut self.data);
                self.data.push(b'\t');
            }
        }
    }

    #[inline]
    pub fn bytea(&mut self, bytes: &[u8]) {
        match self.format {
            Format::Binary => self.field(Some(bytes)),
            Format::Text => {
                self.data.extend_from_slice(b"\\\\x");
                let start = self.data.len();
                self.data.resize(start + 2 * bytes.len(), 0);
                hex::encode_to_slice(bytes, &mut self.data[start..])
                    .expect("there are two digits for each byte");
                self.data.push(b'\t');
            }
        }
    }

    #[inline]
    pub fn int4(&mut self, number: i32) {
        match self.format {
            Format::Binary => self.field(Some(&number.to_be_bytes())),
            Format::Text => self.value(&number.into()),
        }
    }

    #[inline]
    pub fn timestamptz(&mut self, time: Timestamp) {
        match self.format {
            Format::Binary => self.field(Some(&(time.as_microsecond() - EPOCH_MICROSECONDS).to_be_bytes())),
            Format::Text => self.value(&time.into()),
        }
    }

    /// A field of any type, in text rows only.
    pub fn value(&mut self, value: &Value) {
        assert_eq!(self.format, Format::Text, "a value does not know its binary form");
        match value {
            Value::Null => self.field(None),
            Value::Bytes(bytes) => self.bytea(bytes),
            Value::Text(text) | Value::Number(text) => self.field(Some(text.as_bytes())),
            plain => write!(self.data, "{plain}\t").expect("memory takes any write"),
        }
    }

    /// The rows so far, leaving none.
    pub fn take(&mut self) -> Rows {
        Rows { format: self.format, data: std::mem::take(&mut self.data) }
    }

    /// The `COPY` that takes these rows, into a table with its column list.
    pub fn copy_statement(&self, destination: &str) -> String {
        format!(
            "COPY {destination} FROM STDIN{}",
            if self.format == Format::Binary { " (FORMAT binary)" } else { "" }
        )
    }

    /// The bytes so far; the rows start over.
    pub(crate) fn take_bytes(&mut self) -> Vec<u8> {
        std::mem::take(&mut self.data)
    }

    /// Sends the rows through a prepared `COPY` of their format, and starts over.
    pub fn send(&mut self, client: &mut Client, copy: &Statement) -> Result<()> {
        let mut writer = client.copy_in(copy)?;
        if self.format == Format::Binary {
            writer.write_all(BINARY_HEADER)?;
            self.data.extend_from_slice(BINARY_TRAILER);
        }
        // The driver copies each piece, and the server starts on the first while we send the next.
        for piece in self.take_bytes().chunks(128 * 1024) {
            writer.write_all(piece)?;
        }
        writer.finish()?;
        Ok(())
    }
}

fn escape(text: &[u8], out: &mut Vec<u8>) {
    for piece in text.split_inclusive(|byte| matches!(byte, b'\\' | b'\n' | b'\r' | b'\t')) {
        let (last, start) = piece.split_last().expect("pieces are never empty");
        out.extend_from_slice(start);
        match last {
            b'\\' => out.extend_from_slice(b"\\\\"),
            b'\n' => out.extend_from_slice(b"\\n"),
            b'\r' => out.extend_from_slice(b"\\r"),
            b'\t' => out.extend_from_slice(b"\\t"),
            plain => out.push(*plain),
        }
    }
}

/// One field of text `COPY TO`, or `None` for NULL. The server writes no octal or hex escapes.
pub(super) fn read_text_field(field: &[u8]) -> Option<Cow<'_, [u8]>> {
    if !field.contains(&b'\\') {
        return Some(field.into());
    }
    if field == b"\\N" {
        return None;
    }
    let mut text = Vec::with_capacity(field.len());
    let mut bytes = field.iter().copied();
    while let Some(byte) = bytes.next() {
        text.push(match (byte, if byte == b'\\' { bytes.next() } else { None }) {
            (_, Some(b'b')) => 8,
            (_, Some(b't')) => b'\t',
            (_, Some(b'n')) => b'\n',
            (_, Some(b'v')) => 11,
            (_, Some(b'f')) => 12,
            (_, Some(b'r')) => b'\r',
            (_, Some(itself)) | (itself, None) => itself,
        });
    }
    Some(text.into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_text_survives_escaping() {
        let mut random = fastrand::Rng::with_seed(2);
        for _ in 0..2000 {
            let text: Vec<u8> =
                (0..random.usize(..8)).map(|_| random.choice(*b"\\Nnt\t\n\r.a").unwrap()).collect();
            let mut escaped = Vec::new();
            escape(&text, &mut escaped);
            assert!(!escaped.iter().any(|byte| b"\t\n\r".contains(byte)));
            assert_eq!(read_text_field(&escaped).unwrap(), text);
        }
    }
}
