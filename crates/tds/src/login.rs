//! The LOGIN7 message.

use rowtide_model::tsql::{Login, SqlError};

use crate::input::{Decoded, Input, malformed, utf16};
use crate::wire::DEFAULT_PACKET_SIZE;

/// The first version with `date` and `datetime2`.
const TDS_7_3: u32 = 0x730A_0003;
const TDS_7_4: u32 = 0x7400_0004;
const TDS_8: u32 = 0x0800_0000;

// Where the fixed part keeps each field. For text, that is an offset and a count of UTF-16 units.
const VERSION: usize = 4;
const PACKET_SIZE: usize = 8;
const SECOND_FLAGS: usize = 25;
const HOST: usize = 36;
const USER: usize = 40;
const PASSWORD: usize = 44;
const APPLICATION: usize = 48;
const DATABASE: usize = 68;
const NEW_PASSWORD: usize = 86;

const INTEGRATED_SECURITY: u8 = 0x80;

pub struct LoginRequest {
    pub login: Login,
    /// The protocol version and packet size that the server grants.
    pub version: u32,
    pub packet_size: u16,
}

impl LoginRequest {
    pub fn decode(message: &[u8], encrypted: bool) -> Decoded<LoginRequest> {
        let at = |offset: usize| message.get(offset..).unwrap_or_default();
        let field = |offset| {
            let (start, units) = (at(offset).u16()?, at(offset + 2).u16()?);
            at(start.into()).vec(u32::from(units) * 2)
        };
        let text = |offset| utf16(&field(offset)?);

        let version = match at(VERSION).u32()? {
            TDS_8 => TDS_8,
            version if version >= TDS_7_3 => version.min(TDS_7_4),
            _ => return Err(refused("rowtide needs TDS 7.3 or later. Set the driver's TDS version to 7.4.")),
        };
        if at(SECOND_FLAGS).u8()? & INTEGRATED_SECURITY != 0 {
            return Err(refused("rowtide does not support Windows logins. Give a user and a password."));
        }
        if !field(NEW_PASSWORD)?.is_empty() {
            return Err(refused("rowtide does not change a password at login. Use ALTER LOGIN."));
        }
        let packet_size = match at(PACKET_SIZE).u32()? {
            0 => DEFAULT_PACKET_SIZE,
            size => size.clamp(512, 32767) as u16,
        };
        let password: Vec<u8> = field(PASSWORD)?.iter().map(|byte| (byte ^ 0xA5).rotate_left(4)).collect();
        let login = Login {
            user: text(USER)?,
            password: utf16(&password)?,
            database: Some(text(DATABASE)?).filter(|name| !name.is_empty()),
            application: text(APPLICATION)?,
            host: text(HOST)?,
            encrypted,
            ..Login::default()
        };
        if login.user.contains('\0') || login.database.as_ref().is_some_and(|name| name.contains('\0')) {
            return Err(malformed("a name holds a NUL character"));
        }
        Ok(LoginRequest { login, version, packet_size })
    }
}

fn refused(cause: &str) -> SqlError {
    SqlError::new(18456, format!("Login failed. {cause}")).severity(14)
}
