use rowtide_model::tsql::{Argument, SqlError};

use crate::input::{Decoded, Input, malformed, unsupported};
use crate::types::TypeInfo;

/// SQL Server's limit.
const MAX_ARGUMENTS: usize = 2100;

/// In place of the name's length, when a number follows.
const BY_NUMBER: u16 = u16::MAX;
const NEXT_CALL: u8 = 0xFF;

pub const OUTPUT: u8 = 0x01;
pub const DEFAULT: u8 = 0x02;
const ENCRYPTED: u8 = 0x08;

/// A remote procedure call. One message may hold several.
#[derive(Debug)]
pub struct Call {
    pub procedure: String,
    pub arguments: Vec<Argument>,
}

impl Call {
    /// Leaves `input` at the next call, or empty.
    pub fn read(input: &mut &[u8]) -> Decoded<Call> {
        let procedure = match input.u16()? {
            BY_NUMBER => numbered(input.u16()?)?.to_owned(),
            units => input.text(units)?,
        };
        let _options = input.u16()?;
        let mut arguments = Vec::new();
        while input.peek()?.is_some_and(|next| next != NEXT_CALL) {
            if arguments.len() == MAX_ARGUMENTS {
                let cause = format!("The request has too many parameters. The most is {MAX_ARGUMENTS}.");
                return Err(SqlError::new(8003, cause));
            }
            arguments.push(read_argument(input)?);
        }
        input.split_off_first();
        Ok(Call { procedure, arguments })
    }
}

fn numbered(number: u16) -> Decoded<&'static str> {
    Ok(match number {
        1..=9 => return Err(unsupported("server-side cursors")),
        10 => "sp_executesql",
        11 => "sp_prepare",
        12 => "sp_execute",
        13 => "sp_prepexec",
        14 => "sp_prepexecrpc",
        15 => "sp_unprepare",
        _ => return Err(malformed(format_args!("no procedure has the number {number}"))),
    })
}

fn read_argument(input: &mut &[u8]) -> Decoded<Argument> {
    let name = Some(input.short_text()?).filter(|name| !name.is_empty());
    let status = input.u8()?;
    if status & ENCRYPTED != 0 {
        return Err(unsupported("Always Encrypted"));
    }
    let info = TypeInfo::read(input)?;
    Ok(Argument {
        name,
        sql_type: info.sql_type,
        value: info.read_value(input)?,
        is_output: status & OUTPUT != 0,
        is_default: status & DEFAULT != 0,
    })
}
