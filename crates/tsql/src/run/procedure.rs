//! `EXECUTE`, and calls of users' functions.

use std::sync::Arc;

use rowtide_model::tsql::{Argument, Output, Sink, SqlType, SqlValue};

use super::bulk::Collector;
use super::flow::Flow;
use super::{Frame, constant, dynamic};
use crate::bind::{Binder, coerce};
use crate::catalog::{Entry, Object};
use crate::error::{Ends, Error, Result};
use crate::extension::{Procedure, ProcedureCall, ProcedureParameter, Right, Rows};
use crate::syntax::{self, Callee, Execute, ExprKind, ModuleBody, ObjectName, Program, same_name};
use crate::types::{self, NVARCHAR_MAX};
use crate::{Session, system};

/// The status, and the values of the output arguments.
pub(super) type Returned = (i32, Vec<Output>);

pub fn is_built_in_procedure(name: &ObjectName) -> bool {
    dynamic::is_ours(name) || system::procedure(name).is_some()
}

/// A call's arguments in the order of the parameters.
pub(super) struct Matched<'a> {
    pub values: Vec<SqlValue>,
    /// Each output argument, with its place in the call and its parameter's.
    outputs: Vec<(&'a Argument, usize, usize)>,
}

impl<'a> Matched<'a> {
    /// The first `skipped` arguments are not for these parameters.
    pub fn new(
        procedure: &str,
        parameters: &[ProcedureParameter],
        arguments: &'a [Argument],
        skipped: usize,
    ) -> Result<Matched<'a>> {
        let (mut values, mut outputs, mut has_names) = (vec![None; parameters.len()], Vec::new(), false);
        for (ordinal, argument) in arguments.iter().enumerate().skip(skipped) {
            let place = place_of(procedure, parameters, argument, (!has_names).then_some(ordinal - skipped))?;
            has_names |= argument.name.is_some();
            let parameter = &parameters[place];
            if argument.is_output && !parameter.is_output {
                return Err(Error::new(
                    8162,
                    format!(
                        "The formal parameter \"{}\" was not declared as an OUTPUT parameter, \
                         but the actual parameter passed in requested output.",
                        parameter.name
                    ),
                ));
            }
            outputs.extend(argument.is_output.then_some((argument, ordinal, place)));
            if !argument.is_default
                && values[place]
                    .replace(passed(&argument.value, argument.sql_type, parameter.sql_type)?)
                    .is_some()
            {
                return Err(Error::new(
                    8143,
                    format!("Parameter '{}' was supplied multiple times.", parameter.name),
                ));
            }
        }
        let complete = |(value, parameter): (Option<SqlValue>, &ProcedureParameter)| {
            let missing = || {
                Error::new(
                    201,
                    format!(
                        "Procedure or function '{procedure}' expects parameter '{}', which was not supplied.",
                        parameter.name
                    ),
                )
            };
            value.or_else(|| parameter.default.clone()).ok_or_else(missing)
        };
        Ok(Matched {
            values: values.into_iter().zip(parameters).map(complete).collect::<Result<_>>()?,
            outputs,
        })
    }

    /// `values` are what the parameters hold at the end.
    pub fn outputs(&self, parameters: &[ProcedureParameter], values: &[SqlValue]) -> Result<Vec<Output>> {
        let output = |(argument, ordinal, place): &(&Argument, usize, usize)| {
            let ProcedureParameter { name, sql_type, .. } = &parameters[*place];
            let value = passed(&values[*place], *sql_type, argument.sql_type)?;
            Ok(Output { ordinal: *ordinal as u16, name: name.clone(), sql_type: argument.sql_type, value })
        };
        self.outputs.iter().map(output).collect()
    }
}

/// The parameter that an argument is for. `position` is `None` once an argument has had a name.
fn place_of(
    procedure: &str,
    parameters: &[ProcedureParameter],
    argument: &Argument,
    position: Option<usize>,
) -> Result<usize> {
    match (&argument.name, position) {
        (Some(name), _) => {
            let unknown =
                || Error::new(8145, format!("{name} is not a parameter for procedure {procedure}."));
            parameters.iter().position(|parameter| same_name(&parameter.name, name)).ok_or_else(unknown)
        }
        (None, Some(position)) if position < parameters.len() => Ok(position),
        (None, Some(_)) => Err(Error::new(
            8144,
            format!("Procedure or function {procedure} has too many arguments specified."),
        )),
        (None, None) => {
            let message = "After the form '@name = value' has been used, all subsequent \
                parameters must be passed in that form.";
            Err(Error::new(119, message).severity(15))
        }
    }
}

/// Drivers give a NULL any type.
fn passed(value: &SqlValue, from: SqlType, to: SqlType) -> Result<SqlValue> {
    if !value.is_null() {
        types::check_conversion(from, to, false)?;
    }
    types::convert(value.clone(), from, to, None).map_err(|error| match error.sql.number {
        crate::error::UNSUPPORTED => error,
        _ => Error {
            ends: Ends::Statement,
            ..Error::new(8114, format!("Error converting data type {} to {}.", from.name(), to.name()))
        },
    })
}

/// An error that ends the callee's text ends only the caller's statement.
pub(super) fn at_caller(error: Error) -> Error {
    if error.ends == Ends::Scope { Error { ends: Ends::Statement, ..error } } else { error }
}

impl Session {
    pub(super) fn execute(&mut self, id: u64, call: &Execute, sink: &mut dyn Sink) -> Result<()> {
        let is_default =
            |argument: &syntax::ExecuteArgument| matches!(argument.value.kind, ExprKind::Default);
        let callee = match &call.callee {
            Callee::Named(_) => &[][..],
            Callee::Variable(name) => std::slice::from_ref(name),
            Callee::Text(parts) | Callee::TextAt(parts) => parts,
        };
        let given = call
            .arguments
            .iter()
            .filter(|argument| !is_default(argument))
            .map(|argument| (&argument.value, None));
        let mut values = self
            .operands(
                id,
                &callee.iter().map(|part| (part, Some(NVARCHAR_MAX))).chain(given).collect::<Vec<_>>(),
            )?
            .into_iter();
        let text: String = values
            .by_ref()
            .take(callee.len())
            .filter_map(|(part, _)| if let SqlValue::Text(part) = part { Some(part) } else { None })
            .collect();
        let arguments: Vec<_> = call
            .arguments
            .iter()
            .map(|argument| {
                let (value, sql_type) = if is_default(argument) { None } else { values.next() }
                    .unwrap_or((SqlValue::Null, SqlType::Int));
                Argument {
                    name: argument.name.clone(),
                    sql_type,
                    value,
                    is_output: argument.is_output,
                    is_default: is_default(argument),
                }
            })
            .collect();
        self.last.error = 0;
        let (status, outputs) = match &call.callee {
            Callee::Named(name) => self.call_procedure(name, &arguments, sink),
            Callee::Variable(_) => self.call_named(&text, &arguments, sink),
            Callee::TextAt(_) => crate::linked::execute_at(self, &text, &arguments, sink),
            Callee::Text(_) => self.run_text("", &text, &[], 0, sink),
        }
        .inspect_err(|_| self.note_failure(call))?;
        for Output { ordinal, value, .. } in outputs {
            if let ExprKind::Variable(slot) = call.arguments[usize::from(ordinal)].value.kind {
                self.frame().values[slot] = value;
            }
        }
        if let Some(slot) = call.status {
            self.frame().values[slot] =
                passed(&status.into(), SqlType::Int, self.frame().program.variables[slot].sql_type)?;
        }
        if self.frames.len() == 1 { Ok(sink.procedure_done(status, false)?) } else { Ok(()) }
    }

    /// A system procedure that fails also returns 1, which is what scripts test.
    fn note_failure(&mut self, call: &Execute) {
        if let (Some(slot), Callee::Named(name)) = (call.status, &call.callee)
            && system::procedure(name).is_some()
            && let Ok(one) = passed(&1.into(), SqlType::Int, self.frame().program.variables[slot].sql_type)
        {
            self.frame().values[slot] = one;
        }
    }

    pub(super) fn call_named(
        &mut self,
        name: &str,
        arguments: &[Argument],
        sink: &mut dyn Sink,
    ) -> Result<Returned> {
        match syntax::parse_name(name) {
            Some(name) => {
                self.call_procedure(&ObjectName { at: Default::default(), ..name }, arguments, sink)
            }
            None => Err(no_procedure(name)),
        }
    }

    fn call_procedure(
        &mut self,
        name: &ObjectName,
        arguments: &[Argument],
        sink: &mut dyn Sink,
    ) -> Result<Returned> {
        if name.server.is_some() {
            return crate::linked::call(self, name, arguments, sink);
        }
        let database = match name.database {
            None => self.database.clone(),
            Some(_) => self.as_statement(|session| {
                let database = session.database_of(name)?.ok_or_else(|| no_procedure(name))?;
                session.within(&database, |_| Ok(())).map(|()| database)
            })?,
        };
        if dynamic::is_ours(name) {
            return self.switched(&database, |session| {
                session.call_dynamic(&name.name.to_ascii_lowercase(), arguments, sink)
            });
        }
        if let Some(procedure) = system::procedure(name) {
            return self.switched(&database, |session| {
                session.run_system_procedure(&name.name, &procedure, arguments, sink)
            });
        }
        let entry = self.as_statement(|session| {
            session.check_catalog()?;
            let Some(Object::Module(entry)) = session.object(name)? else { return Err(no_procedure(name)) };
            let own = ObjectName::of(&entry);
            let module = session.running_module();
            let access =
                crate::extension::Access { right: Right::Execute, object: own, columns: Vec::new(), module };
            session.switched(&database, |session| crate::security::check(session, &access)).map(|()| entry)
        })?;
        self.switched(&database, |session| session.run_procedure(entry, arguments, sink))
    }

    fn run_system_procedure(
        &mut self,
        name: &str,
        procedure: &Procedure,
        arguments: &[Argument],
        sink: &mut dyn Sink,
    ) -> Result<Returned> {
        let mut matched = Matched::new(name, &procedure.parameters, arguments, 0)?;
        let run = |session: &mut Session| {
            let mut call = ProcedureCall { session, arguments: std::mem::take(&mut matched.values), sink };
            (procedure.run)(&mut call).map(|status| (status, call.arguments))
        };
        let called =
            self.in_frame(Frame::new(Arc::default(), Vec::new(), None), |session| session.as_statement(run));
        let ((status, values), _) = called.map_err(|mut error| {
            error.sql.procedure = format!("sys.{}", name.to_ascii_lowercase());
            at_caller(error)
        })?;
        Ok((status, matched.outputs(&procedure.parameters, &values)?))
    }

    fn run_procedure(
        &mut self,
        entry: Arc<Entry>,
        arguments: &[Argument],
        sink: &mut dyn Sink,
    ) -> Result<Returned> {
        let program = self.module(&entry)?;
        let Some(ModuleBody::Procedure(statements)) = program.module_body() else {
            return Err(Error::new(
                2809,
                format!(
                    "The request for procedure '{}' failed because it is a {} object.",
                    entry.name,
                    entry.kind.name()
                ),
            ));
        };
        let (parameters, before) = (self.parameters(&program)?, self.transaction.count);
        let mut matched = Matched::new(&entry.name, &parameters, arguments, 0)?;
        let frame = Frame::new(program.clone(), std::mem::take(&mut matched.values), Some(entry));
        let run = |session: &mut Session| match session.statements(statements, sink)? {
            Flow::Return(Some(SqlValue::Int(status))) => Ok(status as i32),
            _ => Ok(session.frame().status),
        };
        let (status, values) = self.in_frame(frame, run).map_err(at_caller)?;
        let after = self.transaction.count;
        if before != after && !self.options.implicit_transactions {
            let message = format!(
                "Transaction count after EXECUTE indicates a mismatching number of BEGIN and \
                 COMMIT statements. Previous count = {before}, current count = {after}."
            );
            return Err(Error::new(266, message).state(2));
        }

        Ok((status, matched.outputs(&parameters, &values)?))
    }

    pub(super) fn parameters(&mut self, program: &Program) -> Result<Vec<ProcedureParameter>> {
        let parameter = |(variable, parameter): (&syntax::Variable, &syntax::Parameter)| {
            let default = parameter.default.as_ref().map(|default| {
                if matches!(default.kind, ExprKind::Variable(_)) {
                    return Err(Error::syntax(102, "A parameter's default must be a constant."));
                }
                constant(&coerce(Binder::new(self).expr(default)?, variable.sql_type)?)
            });
            Ok(ProcedureParameter {
                name: variable.name.clone(),
                sql_type: variable.sql_type,
                default: default.transpose()?,
                is_output: parameter.is_output,
            })
        };
        program.variables.iter().zip(&program.parameters).map(parameter).collect()
    }

    pub(super) fn return_type(&mut self) -> SqlType {
        if let Some(ModuleBody::ScalarFunction { returns, .. }) = self.frame().program.module_body() {
            *returns
        } else {
            SqlType::Int
        }
    }

    /// Runs a function that has statements, and returns its value or its table's rows.
    pub(crate) fn call_function(
        &mut self,
        entry: &Arc<Entry>,
        arguments: &[SqlValue],
    ) -> Result<(SqlValue, Rows)> {
        let program = self.module(entry)?;
        let (statements, table) = match program.module_body() {
            Some(ModuleBody::ScalarFunction { statements, .. }) => (statements, None),
            Some(ModuleBody::TableFunction { statements, returns }) => (statements, Some(returns)),
            _ => unreachable!("the binder calls no other"),
        };
        let frame = Frame {
            is_in_function: true,
            ..Frame::new(program.clone(), arguments.to_vec(), Some(entry.clone()))
        };
        let outer = (self.last.row_count, self.last.error, self.last.identity.clone());
        let returned = self.in_frame(frame, |session| {
            session.options.row_limit = 0;
            let flow = session.statements(statements, &mut Collector { results: Vec::new(), outer: None })?;
            let table = table.map(|name| session.temporary(name)).transpose()?.flatten();
            let rows = table.map(|table| session.rows_of(&table)).transpose()?.unwrap_or_default();
            Ok((if let Flow::Return(Some(value)) = flow { value } else { SqlValue::Null }, rows))
        });
        (self.last.row_count, self.last.error, self.last.identity) = outer;
        returned.map(|(returned, _)| returned)
    }
}

fn no_procedure(name: impl std::fmt::Display) -> Error {
    Error::new(2812, format!("Could not find stored procedure '{name}'.")).state(62)
}
