//! From the first byte to the login message: PRELOGIN, and the choice of encryption.

use std::io;
use std::net::TcpStream;

use crate::Certificate;
use crate::token::SERVER_VERSION;
use crate::wire::{Wire, kind, violation};

/// The specification's limit for a login, which is also the most that a stranger can make us hold.
const MAX_MESSAGE_SIZE: usize = 128 * 1024;
const TLS_HANDSHAKE_RECORD: u8 = 0x16;

const VERSION: u8 = 0;
const ENCRYPTION: u8 = 1;
const INSTANCE: u8 = 2;
const THREAD: u8 = 3;
const MARS: u8 = 4;
const END_OF_OPTIONS: u8 = 0xFF;
const OPTION_SIZE: usize = 5;

const LOGIN_ONLY: u8 = 0;
const ON: u8 = 1;
const NOT_SUPPORTED: u8 = 2;
const REQUIRED: u8 = 3;

pub struct Greeted {
    /// The LOGIN7 message.
    pub login: Vec<u8>,
    pub is_encrypted: bool,
}

pub fn greet(
    wire: &mut Wire,
    socket: &TcpStream,
    certificate: &Certificate,
    must_encrypt: bool,
) -> io::Result<Greeted> {
    let mut first = [0];
    socket.peek(&mut first)?;
    // TDS 7.0 has no PRELOGIN. Its login is read only to be refused in words.
    if first == [kind::LOGIN] && !must_encrypt {
        return Ok(Greeted { login: read_message(wire, kind::LOGIN)?, is_encrypted: false });
    }
    let is_strict = first == [TLS_HANDSHAKE_RECORD];
    if is_strict {
        certificate.start_strict(wire)?;
    }
    let offer = offered_encryption(&read_message(wire, kind::PRELOGIN)?)
        .ok_or_else(|| violation("the PRELOGIN message is malformed"))?;
    let answer = match offer {
        _ if is_strict => NOT_SUPPORTED,
        LOGIN_ONLY | NOT_SUPPORTED if must_encrypt => REQUIRED,
        LOGIN_ONLY | NOT_SUPPORTED => offer,
        _ => ON,
    };
    wire.send(kind::RESPONSE, &reply(answer), true)?;
    match (offer, answer) {
        (NOT_SUPPORTED, REQUIRED) => return Err(violation("the client does not encrypt, and it must")),
        (_, NOT_SUPPORTED) => {}
        _ => certificate.start_wrapped(wire)?,
    }
    let login = read_message(wire, kind::LOGIN)?;
    if answer == LOGIN_ONLY {
        wire.set_tls(None)?;
    }
    Ok(Greeted { login, is_encrypted: is_strict || matches!(answer, ON | REQUIRED) })
}

pub fn read_message(wire: &mut Wire, kind: u8) -> io::Result<Vec<u8>> {
    if wire.next_message()?.kind != kind {
        return Err(violation("the client does not speak TDS, or skipped a step of the login"));
    }
    wire.payload(MAX_MESSAGE_SIZE)?.ok_or_else(|| violation("a login message is larger than 128 KiB"))
}

/// PRELOGIN is a list of (option, offset, length), then the data that they point to.
pub fn offered_encryption(message: &[u8]) -> Option<u8> {
    for entry in message.chunks(OPTION_SIZE) {
        match *entry {
            [END_OF_OPTIONS, ..] => return Some(NOT_SUPPORTED),
            [ENCRYPTION, high, low, 0, 1] => {
                // The upper bits offer a client certificate.
                return message.get(usize::from(u16::from_be_bytes([high, low]))).map(|offer| offer & 0x03);
            }
            _ => {}
        }
    }
    None
}

fn reply(encryption: u8) -> Vec<u8> {
    let version = [&SERVER_VERSION[..], &[0, 0]].concat();
    let options: [(u8, &[u8]); 5] =
        [(VERSION, &version), (ENCRYPTION, &[encryption]), (INSTANCE, &[0]), (THREAD, &[]), (MARS, &[0])];
    let (mut list, mut data) = (Vec::new(), Vec::new());
    for (option, value) in options {
        list.push(option);
        list.extend(((options.len() * OPTION_SIZE + 1 + data.len()) as u16).to_be_bytes());
        list.extend((value.len() as u16).to_be_bytes());
        data.extend_from_slice(value);
    }
    [list, vec![END_OF_OPTIONS], data].concat()
}
