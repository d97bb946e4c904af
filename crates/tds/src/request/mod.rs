//! The messages that a client sends once it is logged in.

mod bulk;
pub mod rpc;
mod transaction;

pub use bulk::BulkLoad;
pub use rpc::Call;
pub use transaction::TransactionStep;

use crate::input::{Decoded, Input, malformed};

/// What follows the headers, which serve MARS, notifications and tracing.
pub fn body(message: &[u8]) -> Decoded<&[u8]> {
    let length = (&mut &*message).u32()? as usize;
    message.get(length..).filter(|_| length >= 4).ok_or_else(|| malformed("the headers have a wrong length"))
}
