//! Text and values for a linked server.

use rowtide_model::tsql::{Argument, SqlType, SqlValue, bracketed};

use super::peer::Request;
use crate::Session;
use crate::error::{Error, Result};
use crate::syntax::ObjectName;
use crate::tree::Expr;
use crate::types::NVARCHAR_MAX;

/// SQL Server takes 2,100 arguments in a call.
pub const MAX_PARAMETERS: usize = 2000;
const EXECUTE: &str = "sp_executesql";

#[derive(Clone)]
pub struct Shipment {
    pub server: String,
    pub text: String,
    /// In the text they are `@P1`, `@P2`, ….
    pub parameters: Vec<Expr>,
}

impl Shipment {
    /// Returns the parameter's name.
    pub fn add(&mut self, parameter: Expr) -> String {
        self.parameters.push(parameter);
        parameter_name(self.parameters.len() - 1)
    }

    /// Adds text so that it cannot run into the word before it.
    pub fn append(&mut self, text: &str) {
        let is_of_word = |character: char| character.is_alphanumeric() || "_@#$".contains(character);
        if self.text.ends_with(is_of_word) && text.starts_with(is_of_word) {
            self.text.push(' ');
        }
        self.text += text;
    }

    pub(super) fn arguments(&self, session: &mut Session) -> Result<Vec<Argument>> {
        let value = |parameter: &Expr| Ok(argument(session.evaluate(parameter, &[])?, parameter.ty));
        self.parameters.iter().map(value).collect()
    }
}

pub(super) fn parameter_name(index: usize) -> String {
    format!("@P{}", index + 1)
}

pub(super) fn argument(value: SqlValue, sql_type: SqlType) -> Argument {
    Argument { name: None, sql_type, value, is_output: false, is_default: false }
}

/// The declarations of the parameters that these arguments are for.
pub(super) fn declarations(arguments: &[Argument]) -> String {
    let declaration = |(index, argument): (usize, &Argument)| {
        let mode = if argument.is_output { " OUTPUT" } else { "" };
        format!("{} {}{mode}", parameter_name(index), argument.sql_type)
    };
    arguments.iter().enumerate().map(declaration).collect::<Vec<_>>().join(", ")
}

/// A call of `sp_executesql`, whose plan the server keeps. The arguments follow two of its own.
pub(super) fn prepared(text: String, arguments: Vec<Argument>) -> Request {
    let own = [text, declarations(&arguments)].map(|text| argument(text.into(), NVARCHAR_MAX));
    Request::Call(EXECUTE.into(), own.into_iter().chain(arguments).collect())
}

/// A request as a profile shows it: with no argument, since any may be a secret.
pub(super) fn shown(request: &Request) -> String {
    match request {
        Request::Batch(text) => text.clone(),
        Request::Call(name, arguments) => match arguments.first().map(|first| &first.value) {
            Some(SqlValue::Text(text)) if name.to_lowercase().contains(EXECUTE) => text.clone(),
            _ => format!("EXEC {name}"),
        },
    }
}

/// The statement that gives a remote session the one setting that changes the value of an expression.
pub(super) fn settings(session: &Session) -> String {
    match session.options.date_first {
        7 => String::new(),
        day => format!("SET DATEFIRST {day}; "),
    }
}

/// A four-part name without its server.
pub fn name_there(name: &ObjectName) -> String {
    let parts = name.database.as_deref().into_iter().chain([name.schema_or_dbo(), &name.name]);
    parts.map(bracketed).collect::<Vec<_>>().join(".")
}

/// SQL Server has a number of its own for a table that a linked server lacks.
pub(super) fn about_data(mut error: Error) -> Error {
    if error.sql.number == 208 {
        error.sql.number = 7314;
    }
    error
}

/// Roughly how much memory a row takes.
pub(super) fn weight(row: &[SqlValue]) -> usize {
    let content = |value: &SqlValue| match value {
        SqlValue::Text(text) => text.len(),
        SqlValue::Bytes(bytes) => bytes.len(),
        _ => 0,
    };
    size_of_val(row) + row.iter().map(content).sum::<usize>()
}
