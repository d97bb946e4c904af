//! The procedures that run text: `sp_executesql`, and those that drivers prepare statements with.

use std::collections::HashMap;
use std::sync::Arc;

use rowtide_model::tsql::{Argument, Output, Sink, SqlType, SqlValue};

use super::Frame;
use super::procedure::{Matched, Returned, at_caller};
use crate::Session;
use crate::error::{Error, Result};
use crate::syntax::{ObjectName, Program};

const NAMES: [&str; 7] = [
    "sp_executesql",
    "sp_prepare",
    "sp_execute",
    "sp_prepexec",
    "sp_unprepare",
    "sp_reset_connection",
    "sp_describe_undeclared_parameters",
];

/// The most text that one session's prepared statements may have.
const MAX_PREPARED_BYTES: usize = 64 << 20;

/// Statements by their handles, each with the size of its text.
#[derive(Default)]
pub struct Prepared {
    programs: HashMap<i64, (Arc<Program>, usize)>,
    last_handle: i64,
    bytes: usize,
}

pub(super) fn is_ours(name: &ObjectName) -> bool {
    (name.schema.is_none() || name.is_in("sys") || name.is_in("dbo"))
        && NAMES.iter().any(|ours| ours.eq_ignore_ascii_case(&name.name))
}

fn text<'a>(arguments: &'a [Argument], index: usize, parameter: &str) -> Result<&'a str> {
    match arguments.get(index).map(|argument| &argument.value) {
        Some(SqlValue::Text(text)) => Ok(text),
        None | Some(SqlValue::Null) => Ok(""),
        _ => Err(Error::new(
            214,
            format!("Procedure expects parameter '{parameter}' of type 'ntext/nchar/nvarchar'."),
        )),
    }
}

impl Session {
    pub(super) fn call_dynamic(
        &mut self,
        name: &str,
        arguments: &[Argument],
        sink: &mut dyn Sink,
    ) -> Result<Returned> {
        match name {
            "sp_executesql" => self.run_text(
                text(arguments, 1, "@params")?,
                text(arguments, 0, "@statement")?,
                arguments,
                2,
                sink,
            ),
            "sp_prepare" => Ok((0, vec![self.prepare(arguments)?.1])),
            "sp_prepexec" => {
                let (program, handle) = self.prepare(arguments)?;
                let (status, mut outputs) = self.run_program(program, arguments, 3, sink)?;
                outputs.insert(0, handle);
                Ok((status, outputs))
            }
            "sp_execute" => {
                let program = self.prepared.programs[&self.handle(arguments)?].0.clone();
                self.run_program(program, arguments, 1, sink)
            }
            "sp_unprepare" => {
                let removed = self.prepared.programs.remove(&self.handle(arguments)?);
                self.prepared.bytes -= removed.map_or(0, |(_, size)| size);
                Ok((0, Vec::new()))
            }
            "sp_reset_connection" => {
                Err(Error::new(208, "sp_reset_connection can be called only as a request of its own."))
            }
            _ => self.describe_parameters(text(arguments, 0, "@tsql")?, sink).map(|()| (0, Vec::new())),
        }
    }

    fn handle(&self, arguments: &[Argument]) -> Result<i64> {
        let handle = if let Some(SqlValue::Int(handle)) = arguments.first().map(|argument| &argument.value) {
            *handle
        } else {
            0
        };
        let unknown = || Error::new(8179, format!("Could not find prepared statement with handle {handle}."));
        self.prepared.programs.contains_key(&handle).then_some(handle).ok_or_else(unknown)
    }

    /// Returns the handle as the first argument's output.
    fn prepare(&mut self, arguments: &[Argument]) -> Result<(Arc<Program>, Output)> {
        let (parameters, statement) = (text(arguments, 1, "@params")?, text(arguments, 2, "@stmt")?);
        let program = self.server.programs().parse(parameters, statement).map_err(at_caller)?;
        let (prepared, size) = (&mut self.prepared, 256 + parameters.len() + statement.len());
        if arguments.is_empty() || prepared.bytes + size > MAX_PREPARED_BYTES {
            return Err(Error::new(
                8180,
                "Statement(s) could not be prepared. A session may hold 64 MB of prepared text.",
            ));
        }
        (prepared.last_handle, prepared.bytes) = (prepared.last_handle + 1, prepared.bytes + size);
        prepared.programs.insert(prepared.last_handle, (program.clone(), size));
        let name = arguments[0].name.clone().unwrap_or_default();
        Ok((program, Output { ordinal: 0, name, sql_type: SqlType::Int, value: prepared.last_handle.into() }))
    }

    /// The first `skipped` arguments are not for the text's parameters.
    pub(super) fn run_text(
        &mut self,
        parameters: &str,
        text: &str,
        arguments: &[Argument],
        skipped: usize,
        sink: &mut dyn Sink,
    ) -> Result<Returned> {
        let program = self.server.programs().parse(parameters, text).map_err(at_caller)?;
        self.run_program(program, arguments, skipped, sink)
    }

    fn run_program(
        &mut self,
        program: Arc<Program>,
        arguments: &[Argument],
        skipped: usize,
        sink: &mut dyn Sink,
    ) -> Result<Returned> {
        let parameters =
            if program.module_body().is_some() { Vec::new() } else { self.parameters(&program)? };
        let mut matched = Matched::new("sp_executesql", &parameters, arguments, skipped)?;
        let frame = Frame::new(program.clone(), std::mem::take(&mut matched.values), None);
        let (_, values) = self
            .in_frame(frame, |session| session.statements(&program.statements, sink))
            .map_err(at_caller)?;
        Ok((self.last.error, matched.outputs(&parameters, &values)?))
    }
}
