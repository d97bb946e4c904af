//! Values that nobody can guess.

use ring::rand::{SecureRandom, SystemRandom};
use rowtide_model::tsql::Guid;

pub fn bytes<const N: usize>() -> [u8; N] {
    let mut bytes = [0; N];
    SystemRandom::new().fill(&mut bytes).expect("the system has random numbers");
    bytes
}

/// A UUID of version 4.
pub fn uuid() -> Guid {
    let mut bytes = bytes::<16>();
    bytes[6] = bytes[6] & 0x0f | 0x40;
    bytes[8] = bytes[8] & 0x3f | 0x80;
    Guid(bytes)
}
