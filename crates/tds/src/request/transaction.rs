use rowtide_model::tsql::{Isolation, TransactionRequest};

use crate::input::{Decoded, Input, malformed, unsupported, utf16};

const BEGIN: u16 = 5;
const COMMIT: u16 = 7;
const ROLLBACK: u16 = 8;
const SAVE: u16 = 9;
const BEGIN_NEXT: u8 = 0x01;

/// A transaction-manager request.
#[derive(Debug)]
pub struct TransactionStep {
    pub request: TransactionRequest,
    /// With autocommit off, a driver ends one transaction and begins the next in one message.
    pub next: Option<TransactionRequest>,
}

impl TransactionStep {
    pub fn read(input: &mut &[u8]) -> Decoded<TransactionStep> {
        let kind = input.u16()?;
        let request = match kind {
            BEGIN => read_begin(input)?,
            COMMIT => read_name(input).map(|_| TransactionRequest::Commit)?,
            ROLLBACK => TransactionRequest::Rollback { name: read_name(input)? },
            SAVE => TransactionRequest::Save {
                name: read_name(input)?.ok_or_else(|| malformed("a savepoint has no name"))?,
            },
            _ => return Err(unsupported("distributed transactions")),
        };
        let begins_next = matches!(kind, COMMIT | ROLLBACK) && input.u8()? & BEGIN_NEXT != 0;
        Ok(TransactionStep { request, next: begins_next.then(|| read_begin(input)).transpose()? })
    }
}

fn read_begin(input: &mut &[u8]) -> Decoded<TransactionRequest> {
    let isolation = match input.u8()? {
        0 => None,
        1 => Some(Isolation::ReadUncommitted),
        2 => Some(Isolation::ReadCommitted),
        3 => Some(Isolation::RepeatableRead),
        4 => Some(Isolation::Serializable),
        5 => Some(Isolation::Snapshot),
        level => return Err(malformed(format_args!("isolation level {level} is unknown"))),
    };
    Ok(TransactionRequest::Begin { name: read_name(input)?, isolation })
}

/// Unlike other names, this one's length counts bytes.
fn read_name(input: &mut &[u8]) -> Decoded<Option<String>> {
    let length = input.u8()?;
    Ok(Some(utf16(&input.vec(length)?)?).filter(|name| !name.is_empty()))
}
