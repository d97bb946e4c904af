//! Reading a message's fields. No length that a client states is trusted with an allocation.

use std::io::{self, BufRead};

use rowtide_model::tsql::SqlError;

/// A request's fields, or the error that the client is told.
pub type Decoded<T> = Result<T, SqlError>;

/// SQL Server's error for a request that it cannot decode.
pub fn malformed(cause: impl std::fmt::Display) -> SqlError {
    SqlError::new(4002, format!("The incoming TDS stream is incorrect: {cause}."))
}

pub fn unsupported(what: &str) -> SqlError {
    SqlError::new(40517, format!("rowtide does not support {what}."))
}

#[cold]
fn truncated(_: io::Error) -> SqlError {
    malformed("it ends too early")
}

/// Numbers are little-endian.
pub trait Input: BufRead + Sized {
    fn peek(&mut self) -> Decoded<Option<u8>> {
        Ok(self.fill_buf().map_err(truncated)?.first().copied())
    }

    fn array<const N: usize>(&mut self) -> Decoded<[u8; N]> {
        let mut bytes = [0; N];
        self.read_exact(&mut bytes).map_err(truncated)?;
        Ok(bytes)
    }

    fn u8(&mut self) -> Decoded<u8> {
        self.array().map(u8::from_le_bytes)
    }

    fn u16(&mut self) -> Decoded<u16> {
        self.array().map(u16::from_le_bytes)
    }

    fn u32(&mut self) -> Decoded<u32> {
        self.array().map(u32::from_le_bytes)
    }

    #[inline]
    fn append(&mut self, length: u32, bytes: &mut Vec<u8>) -> Decoded<()> {
        let mut left = length as usize;
        while left > 0 {
            let ready = self.fill_buf().map_err(truncated)?;
            if ready.is_empty() {
                return Err(truncated(io::ErrorKind::UnexpectedEof.into()));
            }
            let count = ready.len().min(left);
            bytes.extend_from_slice(&ready[..count]);
            self.consume(count);
            left -= count;
        }
        Ok(())
    }

    fn vec(&mut self, length: impl Into<u32>) -> Decoded<Vec<u8>> {
        let mut bytes = Vec::new();
        self.append(length.into(), &mut bytes)?;
        Ok(bytes)
    }

    /// Text of this many UTF-16 units.
    fn text(&mut self, units: impl Into<u16>) -> Decoded<String> {
        utf16(&self.vec(u32::from(units.into()) * 2)?)
    }

    /// Text after a one-byte count of its units.
    fn short_text(&mut self) -> Decoded<String> {
        let units = self.u8()?;
        self.text(units)
    }
}

impl<T: BufRead> Input for T {}

pub fn utf16(bytes: &[u8]) -> Decoded<String> {
    let mut text = String::new();
    append_utf16(&mut text, bytes).map(|()| text)
}

pub fn append_utf16(text: &mut String, bytes: &[u8]) -> Decoded<()> {
    let mut decoder = encoding_rs::UTF_16LE.new_decoder_without_bom_handling();
    text.reserve(decoder.max_utf8_buffer_length_without_replacement(bytes.len()).unwrap_or(0));
    match decoder.decode_to_string_without_replacement(bytes, text, true) {
        (encoding_rs::DecoderResult::InputEmpty, _) => Ok(()),
        _ => Err(malformed("text is not valid UTF-16")),
    }
}
