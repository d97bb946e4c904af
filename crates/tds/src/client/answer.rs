//! Reading the tokens of a response.

use rowtide_model::tsql::{
    Argument, Called, Command, Done, Outcome, Output, Sink, SqlColumn, SqlError, SqlValue,
};

use super::{CodePage, lost};
use crate::input::{Decoded, Input, malformed};
use crate::token::{self, COMMANDS, DoneToken, environment, flag};
use crate::types::TypeInfo;

/// A row that starts with a bit for each column, which is set for NULL.
const SPARSE_ROW: u8 = 0xD2;
/// Those that tell where columns come from, and how rows are sorted.
const IDLE_TOKENS: [u8; 3] = [0xA4, 0xA5, 0xA9];
/// In place of a count of columns.
const NO_COLUMNS: u16 = u16::MAX;

pub struct Answer<'a> {
    arguments: &'a [Argument],
    code_page: CodePage,
    transaction: &'a mut [u8; 8],
    /// Of the result set that is being read.
    types: Vec<TypeInfo>,
    row: Vec<SqlValue>,
    scratch: Vec<u8>,
    called: Called,
}

impl<'a> Answer<'a> {
    pub fn new(arguments: &'a [Argument], code_page: CodePage, transaction: &'a mut [u8; 8]) -> Answer<'a> {
        let called = Called { outcome: Outcome::Finished, status: None, outputs: Vec::new() };
        Answer {
            arguments,
            code_page,
            transaction,
            types: Vec::new(),
            row: Vec::new(),
            scratch: Vec::new(),
            called,
        }
    }

    pub fn read(mut self, input: &mut impl Input, sink: &mut dyn Sink) -> Decoded<Called> {
        while input.peek()?.is_some() {
            match input.u8()? {
                token::COLUMNS => self.columns(input, sink)?,
                token::ROW => sink.row(self.row(input, &[])?).map_err(lost)?,
                SPARSE_ROW => {
                    let nulls = input.vec(self.types.len().div_ceil(8) as u32)?;
                    sink.row(self.row(input, &nulls)?).map_err(lost)?;
                }
                token::DONE | token::DONE_IN_PROCEDURE | token::DONE_PROCEDURE => self.done(input, sink)?,
                token::RETURN_STATUS => self.called.status = Some(input.u32()? as i32),
                token::RETURN_VALUE => self.output(input)?,
                token::ERROR | token::INFO => {
                    sink.message(&message(&mut &sized(input)?[..])?).map_err(lost)?
                }
                token::ENVIRONMENT_CHANGE => self.change(&sized(input)?),
                other if IDLE_TOKENS.contains(&other) => drop(sized(input)?),
                other => return Err(malformed(format_args!("the token 0x{other:02X} is unknown"))),
            }
        }
        Ok(self.called)
    }

    /// The flags and the type of a column or an output value.
    fn declaration(&self, input: &mut impl Input) -> Decoded<(u16, TypeInfo)> {
        let _user_type = input.u32()?;
        Ok((input.u16()?, TypeInfo::read_result(input, self.code_page)?))
    }

    fn columns(&mut self, input: &mut impl Input, sink: &mut dyn Sink) -> Decoded<()> {
        let count = input.u16()?;
        if count == NO_COLUMNS {
            return Ok(());
        }
        let mut columns = Vec::new();
        self.types.clear();
        for _ in 0..count {
            let (flags, info) = self.declaration(input)?;
            self.types.push(info);
            columns.push(SqlColumn {
                name: input.short_text()?,
                sql_type: info.result_type(),
                nullable: flags & flag::NULLABLE != 0,
                identity: flags & flag::IDENTITY != 0,
                computed: flags & flag::COMPUTED != 0,
            });
        }
        sink.columns(&columns).map_err(lost)
    }

    fn row(&mut self, input: &mut impl Input, nulls: &[u8]) -> Decoded<&[SqlValue]> {
        self.row.resize(self.types.len(), SqlValue::Null);
        for (index, (info, value)) in self.types.iter().zip(&mut self.row).enumerate() {
            match nulls.get(index / 8).is_some_and(|bits| bits >> (index % 8) & 1 == 1) {
                true => *value = SqlValue::Null,
                false => info.read_into(value, input, &mut self.scratch)?,
            }
        }
        Ok(&self.row)
    }

    /// Only what ends a result set or has a count is passed on.
    fn done(&mut self, input: &mut impl Input, sink: &mut dyn Sink) -> Decoded<()> {
        let (status, code, count) = (input.u16()?, input.u16()?, u64::from_le_bytes(input.array()?));
        let count = (status & DoneToken::HAS_COUNT != 0).then_some(count);
        if std::mem::take(&mut self.types).is_empty() && count.is_none() {
            return Ok(());
        }
        let command =
            COMMANDS.iter().find(|(_, own)| *own == code).map_or(Command::Other, |(command, _)| *command);
        let failed = status & DoneToken::FAILED != 0;
        sink.done(Done { command, count, failed, in_procedure: true }).map_err(lost)
    }

    fn output(&mut self, input: &mut impl Input) -> Decoded<()> {
        let (ordinal, name, _status) = (input.u16()?, input.short_text()?, input.u8()?);
        let (_, info) = self.declaration(input)?;
        let value = info.read_value(input)?;
        if !self.arguments.get(usize::from(ordinal)).is_some_and(|argument| argument.is_output) {
            return Err(malformed("a value came back for what is no output argument"));
        }
        self.called.outputs.push(Output { ordinal, name, sql_type: info.result_type(), value });
        Ok(())
    }

    fn change(&mut self, change: &[u8]) {
        match change {
            [environment::BEGIN, 8, new @ ..] => {
                *self.transaction = new.first_chunk().copied().unwrap_or_default()
            }
            [environment::COMMIT | environment::ROLLBACK, ..] => *self.transaction = [0; 8],
            _ => {}
        }
    }
}

/// The body of a token that starts with its length.
fn sized(input: &mut impl Input) -> Decoded<Vec<u8>> {
    let length = input.u16()?;
    input.vec(length)
}

fn message(body: &mut &[u8]) -> Decoded<SqlError> {
    let (number, [state, severity], units) = (body.u32()? as i32, body.array()?, body.u16()?);
    let (message, _server, procedure) = (body.text(units)?, body.short_text()?, body.short_text()?);
    Ok(SqlError { number, severity, state, message, procedure, line: body.u32()? })
}
