//! Reading a message's fields. No length that a client states is trusted with an allocation.

use std::io::{self, BufRead, Read};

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

    fn append(&mut self, length: u32, bytes: &mut Vec<u8>) -> Decoded<()> {
        bytes.reserve(length.min(8000) as usize);
        match self.by_ref().take(length.into()).read_to_end(bytes).map_err(truncated)? {
            count if count == length as usize => Ok(()),
            _ => Err(truncated(io::ErrorKind::UnexpectedEof.into())),
        }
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
    encoding_rs::UTF_16LE
        .decode_without_bom_handling_and_without_replacement(bytes)
        .map(Into::into)
        .ok_or_else(|| malformed("text is not valid UTF-16"))
}
