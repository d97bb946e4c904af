use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Deserializer, Serialize, Serializer};

/// A log sequence number: a 2-byte epoch, then an 8-byte position, both big-endian.
///
/// The epoch rises whenever the log starts over (a lost slot, a restore), so LSNs never repeat
/// and compare correctly as plain bytes in any database.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Lsn([u8; 10]);

impl Lsn {
    /// Below every real LSN.
    pub const ZERO: Lsn = Lsn([0; 10]);
    /// Above every real LSN.
    pub const MAX: Lsn = Lsn([0xFF; 10]);

    pub fn new(epoch: u16, position: u64) -> Lsn {
        Lsn::from_number(u128::from(epoch) << 64 | u128::from(position))
    }

    pub fn epoch(self) -> u16 {
        (self.number() >> 64) as u16
    }

    pub fn position(self) -> u64 {
        self.number() as u64
    }

    /// The adjacent value above, which need not belong to a transaction.
    pub fn increment(self) -> Lsn {
        Lsn::from_number(self.number().wrapping_add(1))
    }

    /// The adjacent value below, which need not belong to a transaction.
    pub fn decrement(self) -> Lsn {
        Lsn::from_number(self.number().wrapping_sub(1))
    }

    pub fn as_bytes(&self) -> &[u8; 10] {
        &self.0
    }

    /// `None` unless there are exactly ten bytes.
    pub fn from_bytes(bytes: &[u8]) -> Option<Lsn> {
        bytes.try_into().ok().map(Lsn)
    }

    fn number(self) -> u128 {
        let mut wide = [0; 16];
        wide[6..].copy_from_slice(&self.0);
        u128::from_be_bytes(wide)
    }

    fn from_number(number: u128) -> Lsn {
        let [_, _, _, _, _, _, bytes @ ..] = number.to_be_bytes();
        Lsn(bytes)
    }
}

impl fmt::Display for Lsn {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "0x{:020X}", self.number())
    }
}

impl fmt::Debug for Lsn {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

/// The text is not an LSN.
#[derive(Debug, PartialEq, Eq)]
pub struct ParseLsnError;

impl fmt::Display for ParseLsnError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an LSN is 20 hex digits, such as 0x00010000000001A2B3C8")
    }
}

impl std::error::Error for ParseLsnError {}

impl FromStr for Lsn {
    type Err = ParseLsnError;

    /// Takes `0x…` as rowtide prints it, `\x…` as psql does, and bare digits.
    fn from_str(text: &str) -> Result<Lsn, ParseLsnError> {
        let text = text.trim();
        let digits = ["0x", "0X", "\\x"].iter().find_map(|prefix| text.strip_prefix(prefix)).unwrap_or(text);
        let mut bytes = [0; 10];
        hex::decode_to_slice(digits, &mut bytes).map_err(|_| ParseLsnError)?;
        Ok(Lsn(bytes))
    }
}

impl Serialize for Lsn {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for Lsn {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Lsn, D::Error> {
        String::deserialize(deserializer)?.parse().map_err(serde::de::Error::custom)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn increment_carries_into_the_epoch() {
        assert_eq!(Lsn::new(1, u64::MAX).increment(), Lsn::new(2, 0));
        assert_eq!(Lsn::new(2, 0).decrement(), Lsn::new(1, u64::MAX));
    }

    #[test]
    fn every_usual_spelling_parses() {
        for text in ["0x000100000000000000FF", "\\x000100000000000000ff", " 000100000000000000fF\n"] {
            assert_eq!(text.parse(), Ok(Lsn::new(1, 255)));
        }
        assert_eq!("0xFF".parse::<Lsn>(), Err(ParseLsnError));
    }

    #[test]
    fn order_and_text_agree_with_the_parts() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..1000 {
            let [a, b] = [(); 2].map(|()| (random.u16(..3), random.u64(..)));
            let (x, y) = (Lsn::new(a.0, a.1), Lsn::new(b.0, b.1));
            assert_eq!(x.cmp(&y), a.cmp(&b));
            assert_eq!((x.epoch(), x.position()), a);
            assert_eq!(x.to_string().parse(), Ok(x));
        }
    }
}
