//! Passwords of the embedded server, which are stored as salted PBKDF2-HMAC-SHA512.

use std::collections::HashMap;
use std::num::NonZeroU32;
use std::sync::Mutex;

use ring::{hmac, pbkdf2};
use rowtide_db::random;
use serde::{Deserialize, Serialize};

use crate::backend::lock;

const ITERATIONS: NonZeroU32 = NonZeroU32::new(100_000).unwrap();

#[derive(Clone, Serialize, Deserialize)]
pub struct Hash {
    iterations: NonZeroU32,
    salt: [u8; 16],
    key: [u8; 32],
}

impl Hash {
    pub fn of(password: &str) -> Hash {
        let mut hash = Hash::of_nothing();
        pbkdf2::derive(
            pbkdf2::PBKDF2_HMAC_SHA512,
            hash.iterations,
            &hash.salt,
            password.as_bytes(),
            &mut hash.key,
        );
        hash
    }

    /// No password matches it, and finding that out takes as long as for any other.
    pub fn of_nothing() -> Hash {
        Hash { iterations: ITERATIONS, salt: random::bytes(), key: random::bytes() }
    }

    fn matches(&self, password: &str) -> bool {
        pbkdf2::verify(
            pbkdf2::PBKDF2_HMAC_SHA512,
            self.iterations,
            &self.salt,
            password.as_bytes(),
            &self.key,
        )
        .is_ok()
    }
}

/// What this process knows of passwords, as tags under a key that dies with it.
pub struct Passwords {
    key: hmac::Key,
    /// The password of `sa` that was given at the start. It is never stored.
    given: Mutex<Option<hmac::Tag>>,
    /// By salt. A pool's further connections need not pay for the hash again.
    proven: Mutex<HashMap<[u8; 16], hmac::Tag>>,
}

impl Default for Passwords {
    fn default() -> Passwords {
        let key = hmac::Key::new(hmac::HMAC_SHA256, &random::bytes::<32>());
        Passwords { key, given: Mutex::default(), proven: Mutex::default() }
    }
}

impl Passwords {
    fn has_tag(&self, password: &str, tag: Option<&hmac::Tag>) -> bool {
        tag.is_some_and(|tag| hmac::verify(&self.key, password.as_bytes(), tag.as_ref()).is_ok())
    }

    pub(super) fn set_given(&self, password: Option<&str>) {
        *lock(&self.given) = password.map(|password| hmac::sign(&self.key, password.as_bytes()));
    }

    pub(super) fn is_given(&self, password: &str) -> bool {
        self.has_tag(password, lock(&self.given).as_ref())
    }

    pub(super) fn matches(&self, hash: &Hash, password: &str) -> bool {
        if self.has_tag(password, lock(&self.proven).get(&hash.salt)) {
            return true;
        }
        let matches = hash.matches(password);
        if matches {
            lock(&self.proven).insert(hash.salt, hmac::sign(&self.key, password.as_bytes()));
        }
        matches
    }
}
