//! The tokens of which a response is made.

use rowtide_model::tsql::{Command, Output, SessionChange, SqlColumn, SqlError};

use crate::login::LoginRequest;
use crate::types::{COLLATION, put_column_type, put_type, put_value};

pub use rowtide_model::tsql::SERVER_VERSION;
const SERVER_NAME: &str = "rowtide";

pub const RETURN_STATUS: u8 = 0x79;
pub const COLUMNS: u8 = 0x81;
pub const ERROR: u8 = 0xAA;
pub const INFO: u8 = 0xAB;
pub const RETURN_VALUE: u8 = 0xAC;
const LOGIN_ACK: u8 = 0xAD;
pub const ROW: u8 = 0xD1;
pub const ENVIRONMENT_CHANGE: u8 = 0xE3;
pub const DONE: u8 = 0xFD;
pub const DONE_PROCEDURE: u8 = 0xFE;
pub const DONE_IN_PROCEDURE: u8 = 0xFF;

/// How a done token names the statement that it ends. Any other is 0.
pub const COMMANDS: [(Command, u16); 5] = [
    (Command::Select, 0xC1),
    (Command::Insert, 0xC3),
    (Command::Delete, 0xC4),
    (Command::Update, 0xC5),
    (Command::Merge, 0x117),
];

/// What an environment change is about.
pub mod environment {
    pub const DATABASE: u8 = 1;
    pub const LANGUAGE: u8 = 2;
    pub const PACKET_SIZE: u8 = 4;
    pub const COLLATION: u8 = 7;
    pub const BEGIN: u8 = 8;
    pub const COMMIT: u8 = 9;
    pub const ROLLBACK: u8 = 10;
    pub const RESET: u8 = 18;
}

/// The flags of a column or an output value.
pub mod flag {
    pub const NULLABLE: u16 = 0x01;
    pub const MAYBE_UPDATABLE: u16 = 0x08;
    pub const IDENTITY: u16 = 0x10;
    pub const COMPUTED: u16 = 0x20;
}

/// One of the three tokens that end a statement or a procedure.
#[derive(Clone, Copy)]
pub struct DoneToken {
    pub token: u8,
    pub status: u16,
    pub command: u16,
    pub count: u64,
}

impl DoneToken {
    pub const MORE: u16 = 0x01;
    pub const FAILED: u16 = 0x02;
    pub const HAS_COUNT: u16 = 0x10;
    pub const CANCELLED: u16 = 0x20;
    pub const MORE_CALLS: u16 = 0x80;

    pub fn put(self, out: &mut Vec<u8>) {
        out.push(self.token);
        out.extend(self.status.to_le_bytes());
        out.extend(self.command.to_le_bytes());
        out.extend(self.count.to_le_bytes());
    }
}

pub fn put_columns(out: &mut Vec<u8>, columns: &[SqlColumn]) {
    out.push(COLUMNS);
    out.extend((columns.len() as u16).to_le_bytes());
    for column in columns {
        let origin = match column {
            SqlColumn { identity: true, .. } => flag::IDENTITY,
            SqlColumn { computed: true, .. } => flag::COMPUTED,
            _ => flag::MAYBE_UPDATABLE,
        };
        put_flags(out, origin | if column.nullable { flag::NULLABLE } else { 0 });
        put_column_type(out, column);
        put_name(out, &column.name);
    }
}

/// `None`, with part of the token written, if the value does not fit its type.
pub fn put_output(out: &mut Vec<u8>, output: &Output) -> Option<()> {
    const OF_A_PARAMETER: u8 = 1;
    out.push(RETURN_VALUE);
    out.extend(output.ordinal.to_le_bytes());
    put_name(out, &output.name);
    out.push(OF_A_PARAMETER);
    put_flags(out, 0);
    put_type(out, output.sql_type);
    put_value(out, output.sql_type, &output.value)
}

fn put_flags(out: &mut Vec<u8>, flags: u16) {
    const NO_USER_TYPE: [u8; 4] = [0; 4];
    out.extend(NO_USER_TYPE);
    out.extend(flags.to_le_bytes());
}

pub fn put_status(out: &mut Vec<u8>, status: i32) {
    out.push(RETURN_STATUS);
    out.extend(status.to_le_bytes());
}

pub fn put_message(out: &mut Vec<u8>, message: &SqlError) {
    /// What `PRINT` can give.
    const MAX_UNITS: usize = 8000;
    put_sized(out, if message.is_notice() { INFO } else { ERROR }, |out| {
        out.extend(message.number.to_le_bytes());
        out.extend([message.state, message.severity]);
        let (text, units) = clip(&message.message, MAX_UNITS);
        out.extend((units as u16).to_le_bytes());
        put_utf16(out, text);
        put_name(out, SERVER_NAME);
        put_name(out, &message.procedure);
        out.extend(message.line.to_le_bytes());
    });
}

pub fn put_change(out: &mut Vec<u8>, change: &SessionChange) {
    match change {
        SessionChange::Database { old, new } => put_text_change(out, environment::DATABASE, new, old),
        SessionChange::Begin(id) => put_byte_change(out, environment::BEGIN, &id.to_le_bytes(), &[]),
        SessionChange::Commit(id) => put_byte_change(out, environment::COMMIT, &[], &id.to_le_bytes()),
        SessionChange::Rollback(id) => put_byte_change(out, environment::ROLLBACK, &[], &id.to_le_bytes()),
    }
}

pub fn put_reset(out: &mut Vec<u8>) {
    put_byte_change(out, environment::RESET, &[], &[]);
}

/// Accepts a login. No optional feature is acknowledged, which drivers take as a refusal of each.
pub fn put_welcome(out: &mut Vec<u8>, request: &LoginRequest, database: &str) {
    const SPEAKS_TSQL: u8 = 1;
    put_text_change(out, environment::DATABASE, database, "master");
    put_byte_change(out, environment::COLLATION, &COLLATION, &[]);
    put_text_change(out, environment::LANGUAGE, "us_english", "");
    put_sized(out, LOGIN_ACK, |out| {
        out.push(SPEAKS_TSQL);
        out.extend(request.version.to_be_bytes());
        put_name(out, SERVER_NAME);
        out.extend(SERVER_VERSION);
    });
    put_text_change(out, environment::PACKET_SIZE, &request.packet_size.to_string(), "4096");
}

fn put_text_change(out: &mut Vec<u8>, subject: u8, new: &str, old: &str) {
    put_sized(out, ENVIRONMENT_CHANGE, |out| {
        out.push(subject);
        put_name(out, new);
        put_name(out, old);
    });
}

fn put_byte_change(out: &mut Vec<u8>, subject: u8, new: &[u8], old: &[u8]) {
    put_sized(out, ENVIRONMENT_CHANGE, |out| {
        out.push(subject);
        for bytes in [new, old] {
            out.push(bytes.len() as u8);
            out.extend(bytes);
        }
    });
}

/// A token whose body follows its own length.
fn put_sized(out: &mut Vec<u8>, token: u8, put_body: impl FnOnce(&mut Vec<u8>)) {
    out.extend([token, 0, 0]);
    let start = out.len();
    put_body(out);
    let length = (out.len() - start) as u16;
    out[start - 2..start].copy_from_slice(&length.to_le_bytes());
}

pub fn put_name(out: &mut Vec<u8>, name: &str) {
    let (name, units) = clip(name, u8::MAX.into());
    out.push(units as u8);
    put_utf16(out, name);
}

/// The longest start of `text` with at most `limit` UTF-16 units, and how many it has.
fn clip(text: &str, limit: usize) -> (&str, usize) {
    let mut units = 0;
    for (offset, character) in text.char_indices() {
        if units + character.len_utf16() > limit {
            return (&text[..offset], units);
        }
        units += character.len_utf16();
    }
    (text, units)
}

pub fn put_utf16(out: &mut Vec<u8>, text: &str) {
    if !text.is_ascii() {
        return out.extend(text.encode_utf16().flat_map(u16::to_le_bytes));
    }
    // Most of a large result is such text, and this loop compiles to vector instructions.
    let start = out.len();
    out.resize(start + text.len() * 2, 0);
    for (unit, byte) in out[start..].as_chunks_mut().0.iter_mut().zip(text.bytes()) {
        *unit = [byte, 0];
    }
}
