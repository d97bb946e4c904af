//! Hiding a column's values behind a keyed hash. The key reaches neither database.

use hmac::{Hmac, KeyInit, Mac};
use rowtide_db::{Error, Result, Value};
use sha2::Sha256;

/// Anyone who holds one value and its hash can try keys until one fits.
const SHORTEST_KEY: usize = 16;

/// The secret of `hash` masks.
#[derive(Clone)]
pub struct MaskKey(Hmac<Sha256>);

impl MaskKey {
    pub const VARIABLE: &str = "ROWTIDE_MASK_KEY";

    /// Space around the secret, such as a file's last line end, is no part of it.
    pub fn new(secret: &str) -> Result<MaskKey> {
        let secret = secret.trim();
        if secret.len() < SHORTEST_KEY {
            return Err(Error::invalid(format!(
                "a hash mask needs a key of at least {SHORTEST_KEY} characters"
            ))
            .fix(format!("set {} to a secret, such as one from `openssl rand -hex 32`", MaskKey::VARIABLE)));
        }
        Ok(MaskKey(Hmac::new_from_slice(secret.as_bytes()).expect("HMAC takes keys of any length")))
    }

    pub fn from_environment() -> Result<MaskKey> {
        MaskKey::new(&std::env::var(MaskKey::VARIABLE).unwrap_or_default())
    }

    /// HMAC-SHA-256, as 64 hex digits.
    pub(crate) fn hash(&self, bytes: &[u8]) -> String {
        hex::encode(self.0.clone().chain_update(bytes).finalize().into_bytes())
    }

    pub(crate) fn hide(&self, value: &mut Value) {
        *value = match &*value {
            Value::Null => return,
            Value::Bytes(bytes) => self.hash(format!("\\x{}", hex::encode(bytes)).as_bytes()),
            Value::Text(text) => self.hash(text.as_bytes()),
            other => self.hash(other.to_string().as_bytes()),
        }
        .into();
    }

    /// Tells keys apart, and shows nothing of them.
    pub(crate) fn fingerprint(&self) -> String {
        self.hash(b"\0fingerprint")[..16].into()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_hash_is_that_of_rfc_4231() {
        let key = MaskKey::new(&"\x0e".repeat(20)).unwrap();
        assert_ne!(key.hash(b"Hi There"), key.hash(b"Hi there"));
        let key = MaskKey(Hmac::new_from_slice(&[0x0b; 20]).unwrap());
        assert_eq!(key.hash(b"Hi There"), "b0344c61d8db38535ca8afceaf0bf12b881dc200c9833da726e9376c2e32cff7");
    }
}
