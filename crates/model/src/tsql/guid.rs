use std::cmp::Ordering;
use std::fmt;
use std::str::FromStr;

/// A `uniqueidentifier`, with its bytes in the order of its text.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Guid(pub [u8; 16]);

/// SQL Server stores the first three groups little-endian. The swap is its own inverse.
const STORED_ORDER: [usize; 16] = [3, 2, 1, 0, 5, 4, 7, 6, 8, 9, 10, 11, 12, 13, 14, 15];
/// SQL Server compares the groups from last to first, each as it is stored.
const SORT_ORDER: [usize; 16] = [10, 11, 12, 13, 14, 15, 8, 9, 7, 6, 5, 4, 3, 2, 1, 0];

impl Guid {
    /// The bytes that TDS carries and a cast to `binary(16)` gives.
    pub fn to_stored(self) -> [u8; 16] {
        STORED_ORDER.map(|index| self.0[index])
    }

    pub fn from_stored(bytes: [u8; 16]) -> Guid {
        Guid(Guid(bytes).to_stored())
    }

    /// Bytes that sort as SQL Server sorts the value.
    pub fn sort_key(self) -> [u8; 16] {
        SORT_ORDER.map(|index| self.0[index])
    }
}

impl Ord for Guid {
    fn cmp(&self, other: &Guid) -> Ordering {
        self.sort_key().cmp(&other.sort_key())
    }
}

impl PartialOrd for Guid {
    fn partial_cmp(&self, other: &Guid) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl fmt::Display for Guid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let hex = hex::encode_upper(self.0);
        write!(f, "{}-{}-{}-{}-{}", &hex[..8], &hex[8..12], &hex[12..16], &hex[16..20], &hex[20..])
    }
}

/// The text is not a `uniqueidentifier`.
#[derive(Debug, PartialEq, Eq)]
pub struct ParseGuidError;

impl FromStr for Guid {
    type Err = ParseGuidError;

    /// Like SQL Server, allows braces and ignores what follows the 36 characters.
    fn from_str(text: &str) -> Result<Guid, ParseGuidError> {
        let text = text.strip_prefix('{').unwrap_or(text).get(..36).ok_or(ParseGuidError)?;
        if !text.split('-').map(str::len).eq([8, 4, 4, 4, 12]) {
            return Err(ParseGuidError);
        }
        let mut bytes = [0; 16];
        hex::decode_to_slice(text.replace('-', ""), &mut bytes).map_err(|_| ParseGuidError)?;
        Ok(Guid(bytes))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_storage_and_order() {
        let guid: Guid = "{00112233-4455-6677-8899-aabbccddeeff}".parse().unwrap();
        assert_eq!(guid.to_string(), "00112233-4455-6677-8899-AABBCCDDEEFF");
        assert_eq!(hex::encode(guid.to_stored()), "33221100554477668899aabbccddeeff");
        assert_eq!(Guid::from_stored(guid.to_stored()), guid);
        assert!(guid > "FFFFFFFF-FFFF-FFFF-FFFF-000000000000".parse().unwrap());
        assert_eq!("00112233445566778899aabbccddeeff0000".parse::<Guid>(), Err(ParseGuidError));
    }
}
