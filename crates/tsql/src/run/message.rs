//! `PRINT`, `THROW` and `RAISERROR`.

use rowtide_model::tsql::{Sink, SqlError, SqlType, SqlValue};

use crate::Session;
use crate::error::{Ends, Error, Result};
use crate::syntax::{Expr, Statement};
use crate::types::{self, NVARCHAR_MAX};

const AD_HOC: i32 = 50_000;
const MAX_MESSAGE_CHARACTERS: usize = 2047;

fn text(value: &SqlValue) -> String {
    if value.is_null() { String::new() } else { value.display(NVARCHAR_MAX).to_string() }
}

fn int(value: &SqlValue) -> i64 {
    if let SqlValue::Int(number) = value { *number } else { 0 }
}

impl Session {
    pub(super) fn print(&mut self, statement: &Statement, value: &Expr, sink: &mut dyn Sink) -> Result<()> {
        let (value, sql_type) = self.operands(statement.id, &[(value, None)])?.remove(0);
        let style = matches!(value, SqlValue::Bytes(_)).then_some(1);
        let longest =
            types::varying(if types::is_text(sql_type) { sql_type } else { types::VARCHAR_MAX }, Some(8000));
        let message = text(&types::convert(value, sql_type, longest, style)?);
        Ok(sink.message(&SqlError { line: statement.at.line, ..SqlError::new(0, message).severity(0) })?)
    }

    /// The error to throw.
    pub(super) fn throw(&mut self, id: u64, arguments: &[Expr]) -> Result<Error> {
        let types = [SqlType::Int, types::text_type(true, Some(2048)), SqlType::TinyInt].map(Some);
        let values = self.operands(id, &arguments.iter().zip(types).collect::<Vec<_>>())?;
        let error = match &values[..] {
            [(number, _), (message, _), (state, _)] if int(number) >= AD_HOC.into() => {
                Error::new(int(number) as i32, text(message)).state(int(state) as u8)
            }
            [(number, _), ..] => Error::new(
                35100,
                format!(
                    "Error number {} in the THROW statement is outside the valid range. \
                     Specify an error number in the valid range of 50000 to 2147483647.",
                    int(number)
                ),
            ),
            [] => self.caught.last().cloned().expect("the parser allows it only in a CATCH").into(),
        };
        Ok(error.ends(Ends::Batch))
    }

    pub(super) fn raise_error(
        &mut self,
        statement: &Statement,
        arguments: &[Expr],
        (no_wait, sets_error): (bool, bool),
        sink: &mut dyn Sink,
    ) -> Result<()> {
        let types = [None, Some(SqlType::Int), Some(SqlType::Int)].into_iter().chain(std::iter::repeat(None));
        let values: Vec<_> = self
            .operands(statement.id, &arguments.iter().zip(types).collect::<Vec<_>>())?
            .into_iter()
            .map(|(value, _)| value)
            .collect();
        if let SqlValue::Int(_) = values[0] {
            return Err(Error::unsupported("RAISERROR with a message number"));
        }
        let (severity, state) = (int(&values[1]).max(0), u8::try_from(int(&values[2]).min(255)).unwrap_or(1));
        if severity > 18 {
            return Err(Error::new(
                2754,
                "Error severity levels greater than 18 can only be specified by members of \
                 the sysadmin role, using the WITH LOG option.",
            ));
        }
        let error = Error::new(AD_HOC, format_message(&text(&values[0]), &values[3..])?)
            .severity(severity as u8)
            .state(state);
        if severity > 10 {
            return Err(error);
        }
        sink.message(&error.at(statement.at).sql)?;
        (self.last.error, self.last.row_count) = (if sets_error { AD_HOC } else { 0 }, 0);
        if no_wait { Ok(sink.flush()?) } else { Ok(()) }
    }
}

/// Fills in `%s`, `%d` and their kin, as C's `printf` does.
pub fn format_message(template: &str, arguments: &[SqlValue]) -> Result<String> {
    let (mut message, mut rest, mut arguments) = (String::new(), template, arguments.iter());
    while let Some((before, after)) =
        rest.split_once('%').filter(|_| message.len() < 4 * MAX_MESSAGE_CHARACTERS)
    {
        message.push_str(before);
        let length =
            after.find(['%', 's', 'd', 'i', 'u', 'o', 'x', 'X']).ok_or_else(|| invalid_format(after))?;
        let specification = &after[..=length];
        message.push_str(&if specification == "%" {
            "%".into()
        } else {
            format_argument(specification, arguments.next().unwrap_or(&SqlValue::Null))?
        });
        rest = &after[length + 1..];
    }
    message.push_str(rest);
    match message.char_indices().nth(MAX_MESSAGE_CHARACTERS) {
        Some(_) => Ok(message.chars().take(MAX_MESSAGE_CHARACTERS - 3).collect::<String>() + "..."),
        None => Ok(message),
    }
}

fn invalid_format(specification: &str) -> Error {
    Error::new(
        2787,
        format!("Invalid format specification: '%{}'.", specification.chars().take(20).collect::<String>()),
    )
}

fn format_argument(specification: &str, value: &SqlValue) -> Result<String> {
    let (modifiers, kind) = specification.split_at(specification.len() - 1);
    let modifiers = modifiers.trim_end_matches("I64").trim_end_matches(['h', 'l']);
    let sizes = modifiers.trim_start_matches(['-', '+', '0']);
    let flags = &modifiers[..modifiers.len() - sizes.len()];
    let size = |digits: &str| {
        (!digits.is_empty())
            .then(|| digits.parse::<u8>().map(usize::from))
            .transpose()
            .map_err(|_| invalid_format(specification))
    };
    let (width, precision) = sizes.split_once('.').unwrap_or((sizes, ""));
    let (width, precision) = (size(width)?.unwrap_or(0), size(precision)?);
    let digits = precision.unwrap_or(if flags.contains('0') && !flags.contains('-') { width } else { 0 });
    let text = match (value, kind) {
        (SqlValue::Null, _) => "(null)".into(),
        (SqlValue::Text(text), "s") => text.chars().take(precision.unwrap_or(usize::MAX)).collect(),
        (SqlValue::Int(number), "d" | "i") if flags.contains('+') => format!("{number:+0digits$}"),
        (SqlValue::Int(number), "d" | "i") => format!("{number:0digits$}"),
        (SqlValue::Int(number), "u") => format!("{:0digits$}", *number as u32),
        (SqlValue::Int(number), "o") => format!("{:0digits$o}", *number as u32),
        (SqlValue::Int(number), "x") => format!("{:0digits$x}", *number as u32),
        (SqlValue::Int(number), "X") => format!("{:0digits$X}", *number as u32),
        _ => {
            return Err(Error::new(
                2786,
                "The data type of a substitution parameter does not match the \
                 expected type of the format specification.",
            ));
        }
    };
    Ok(if flags.contains('-') { format!("{text:<width$}") } else { format!("{text:>width$}") })
}
