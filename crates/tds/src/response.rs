//! Turns a session's results into tokens, and sends them as they gather.

use std::io;
use std::sync::Mutex;

use rowtide_model::tsql::{Called, Done, SessionChange, Sink, SqlColumn, SqlError, SqlType, SqlValue};

use crate::token::{self, DoneToken};
use crate::types::CellFormat;
use crate::wire::{Wire, kind};

/// Results go out in writes of about this size, so a slow reader holds up the query and not memory.
const SEND_SIZE: usize = 64 * 1024;
const EXECUTE_COMMAND: u16 = 0xE0;

/// The responses of one connection, one after another.
pub struct Response<'a> {
    wire: &'a Mutex<Wire>,
    buffer: Vec<u8>,
    /// The latest DONE, held back until it is known whether anything follows it.
    held: Option<DoneToken>,
    columns: Vec<(SqlColumn, CellFormat)>,
    /// Whether an error has been sent that no DONE has yet reported.
    has_failed: bool,
    /// Set when a row could not be sent: the rest of that result is dropped.
    skips_rows: bool,
    /// Inside a remote procedure call, every statement counts as one of a procedure.
    is_in_call: bool,
    /// The open transaction, as the client was told.
    pub transaction: Option<u64>,
}

impl<'a> Response<'a> {
    pub fn new(wire: &'a Mutex<Wire>) -> Response<'a> {
        Response {
            wire,
            buffer: Vec::new(),
            held: None,
            columns: Vec::new(),
            has_failed: false,
            skips_rows: false,
            is_in_call: false,
            transaction: None,
        }
    }

    /// Where to write the next token.
    pub fn out(&mut self) -> &mut Vec<u8> {
        if let Some(done) = self.held.take() {
            DoneToken { status: done.status | DoneToken::MORE, ..done }.put(&mut self.buffer);
        }
        &mut self.buffer
    }

    pub fn start_call(&mut self) {
        self.is_in_call = true;
    }

    pub fn end_call(&mut self, called: &Called, more_follow: bool) -> io::Result<()> {
        called.status.into_iter().for_each(|status| token::put_status(self.out(), status));
        for output in &called.outputs {
            let start = self.out().len();
            if token::put_output(&mut self.buffer, output).is_none() {
                self.buffer.truncate(start);
                self.message(&unsendable(&output.name, output.sql_type))?;
            }
        }
        self.has_failed |= called.status.is_none();
        let status = if more_follow { DoneToken::MORE_CALLS } else { 0 };
        self.hold(token::DONE_PROCEDURE, status, EXECUTE_COMMAND, 0)
    }

    /// Ends the response with a DONE of this status, even if a statement's DONE could have served.
    pub fn finish_with(&mut self, status: u16) -> io::Result<()> {
        self.hold(token::DONE, status, 0, 0)?;
        self.finish()
    }

    pub fn finish(&mut self) -> io::Result<()> {
        let Some(done) = self.held.take_if(|done| done.token != token::DONE_IN_PROCEDURE) else {
            return self.finish_with(0);
        };
        done.put(&mut self.buffer);
        (self.is_in_call, self.skips_rows) = (false, false);
        let sent = crate::lock(self.wire).send(kind::RESPONSE, &self.buffer, true);
        self.buffer.clear();
        self.buffer.shrink_to(2 * SEND_SIZE);
        sent
    }

    fn hold(&mut self, token: u8, status: u16, command: u16, count: u64) -> io::Result<()> {
        self.out();
        let failed = if std::mem::take(&mut self.has_failed) { DoneToken::FAILED } else { 0 };
        self.held = Some(DoneToken { token, status: status | failed, command, count });
        self.send_if_full()
    }

    fn send_if_full(&mut self) -> io::Result<()> {
        if self.buffer.len() >= SEND_SIZE {
            let mut wire = crate::lock(self.wire);
            let whole_packets = self.buffer.len() - self.buffer.len() % wire.packet_capacity();
            wire.send(kind::RESPONSE, &self.buffer[..whole_packets], false)?;
            self.buffer.drain(..whole_packets);
        }
        Ok(())
    }
}

impl Sink for Response<'_> {
    fn columns(&mut self, columns: &[SqlColumn]) -> io::Result<()> {
        token::put_columns(self.out(), columns);
        self.columns = columns.iter().map(|column| (column.clone(), CellFormat::of(column))).collect();
        self.skips_rows = false;
        self.send_if_full()
    }

    fn row(&mut self, row: &[SqlValue]) -> io::Result<()> {
        if self.skips_rows {
            return Ok(());
        }
        let start = self.out().len();
        self.buffer.push(token::ROW);
        for ((column, format), value) in self.columns.iter().zip(row) {
            if format.put(&mut self.buffer, value).is_none() {
                self.buffer.truncate(start);
                self.skips_rows = true;
                return self.message(&unsendable(&column.name, column.sql_type));
            }
        }
        self.send_if_full()
    }

    fn done(&mut self, done: Done) -> io::Result<()> {
        let token = if done.in_procedure || self.is_in_call { token::DONE_IN_PROCEDURE } else { token::DONE };
        let command =
            crate::token::COMMANDS.iter().find(|(own, _)| *own == done.command).map_or(0, |(_, code)| *code);
        self.has_failed |= done.failed;
        let count = done.count.filter(|_| !self.has_failed);
        self.hold(token, count.map_or(0, |_| DoneToken::HAS_COUNT), command, count.unwrap_or(0))
    }

    fn procedure_done(&mut self, status: i32, failed: bool) -> io::Result<()> {
        self.has_failed |= failed;
        if self.is_in_call {
            return self.hold(token::DONE_IN_PROCEDURE, 0, EXECUTE_COMMAND, 0);
        }
        token::put_status(self.out(), status);
        self.hold(token::DONE_PROCEDURE, 0, EXECUTE_COMMAND, 0)
    }

    fn message(&mut self, message: &SqlError) -> io::Result<()> {
        token::put_message(self.out(), message);
        self.has_failed |= !message.is_notice();
        self.send_if_full()
    }

    fn change(&mut self, change: SessionChange) -> io::Result<()> {
        token::put_change(self.out(), &change);
        match change {
            SessionChange::Begin(id) => self.transaction = Some(id),
            SessionChange::Commit(_) | SessionChange::Rollback(_) => self.transaction = None,
            SessionChange::Database { .. } => {}
        }
        self.send_if_full()
    }

    fn flush(&mut self) -> io::Result<()> {
        self.out();
        crate::lock(self.wire).send(kind::RESPONSE, &self.buffer, false)?;
        self.buffer.clear();
        Ok(())
    }
}

/// Other programs write to the same tables, and may store what the T-SQL type cannot hold.
fn unsendable(name: &str, sql_type: SqlType) -> SqlError {
    let cause = format!("A value of '{name}' cannot be sent as {sql_type} without loss.");
    SqlError::new(8114, format!("{cause} Select it with CAST(... AS nvarchar(max))."))
}
