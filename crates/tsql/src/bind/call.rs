//! Function calls.

use std::sync::Arc;

use rowtide_model::tsql::{SqlType, SqlValue};

use super::Binder;
use super::condition::compare;
use super::value::{case, cast, coerce, invalid_operand, unify};
use crate::catalog::{Entry, Object};
use crate::error::{Ends, Error, Result};
use crate::extension::{Host, PerRow, Right, ScalarFunction};
use crate::functions::{self, Builtin, Part, Takes};
use crate::syntax::{
    self, Call, Comparison, ExprKind, ModuleBody, ObjectName, Program, StatementKind, Variable,
};
use crate::tree::{Expr, Op};
use crate::types::{self, Family, family};
use crate::{Session, system};

/// Those that the binder turns into `CASE` or `COALESCE`.
const CHOICES: [&str; 4] = ["coalesce", "isnull", "nullif", "choose"];

/// Whether a name that has no schema, or the schema `sys`, is a function that we have.
pub fn is_built_in(name: &ObjectName) -> bool {
    let is_of_session =
        name.schema.is_none() && functions::session::find(&name.name.to_ascii_lowercase()).is_some();
    is_of_session || is_same_everywhere(name) || system::is_function(name)
}

/// Whether a function gives the same on every server, so that a linked one may compute it.
pub fn is_same_everywhere(name: &ObjectName) -> bool {
    let lower = name.name.to_ascii_lowercase();
    let is_pure = CHOICES.contains(&lower.as_str())
        || super::aggregate::is_aggregate(&lower)
        || builtin(&lower).is_some();
    is_pure && name.schema.is_none()
}

fn builtin(name: &str) -> Option<&'static Builtin> {
    functions::find(name).filter(|_| name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_'))
}

pub(super) fn check_count(name: &str, given: usize, least: usize, most: usize) -> Result<()> {
    match given {
        _ if (least..=most).contains(&given) => Ok(()),
        _ if least == most => {
            Err(Error::syntax(174, format!("The {name} function requires {least} argument(s).")))
        }
        _ => Err(Error::syntax(189, format!("The {name} function requires {least} to {most} arguments."))),
    }
}

impl Binder<'_> {
    pub(super) fn call(&mut self, call: &Call) -> Result<Expr> {
        let name =
            if call.name.schema.is_none() { call.name.name.to_ascii_lowercase() } else { String::new() };
        if super::aggregate::is_aggregate(&name) {
            return self.aggregate(&name, call);
        }
        if call.over.is_some() || call.is_distinct || !call.within_group.is_empty() {
            return Err(Error::syntax(
                4113,
                format!("The function '{}' is not an aggregate or windowing function.", call.name),
            ));
        }
        if CHOICES.contains(&name.as_str()) {
            let args = self.exprs(&call.arguments)?;
            return self.choice(&name, args);
        }
        if let Some(function) = builtin(&name) {
            let args = self.exprs(&call.arguments)?;
            return self.builtin(function, args);
        }
        let database = self.session.database_of(&call.name)?.ok_or_else(|| no_function(&call.name))?;
        let literal = |argument: &syntax::Expr| {
            if let ExprKind::Literal(value, _) = &argument.kind { Some(value.clone()) } else { None }
        };
        let constants: Vec<_> = call.arguments.iter().map(literal).collect();
        let function = match functions::session::find(&name) {
            None => {
                self.session.within(&database, |session| system::function(session, &call.name, &constants))?
            }
            found => found,
        };
        match function {
            Some(function) => {
                let args = self.exprs(&call.arguments)?;
                self.host_function(&call.name, database, function, args)
            }
            None => self.user_function(call, database),
        }
    }

    fn choice(&mut self, name: &str, mut args: Vec<Expr>) -> Result<Expr> {
        check_count(name, args.len(), 2, if matches!(name, "isnull" | "nullif") { 2 } else { usize::MAX })?;
        let first = self.copy(&args[0])?;
        let args = match name {
            "nullif" => {
                return case(
                    vec![compare(Comparison::Equal, args.remove(0), args.remove(0))?],
                    vec![Expr::null(first.ty), first],
                );
            }
            "choose" => {
                let index = coerce(first, SqlType::Int)?;
                let is_chosen =
                    |place| compare(Comparison::Equal, self.copy(&index)?, Expr::int(place as i64));
                return case((1..args.len()).map(is_chosen).collect::<Result<_>>()?, args.split_off(1));
            }
            "isnull" if !matches!(first.op, Op::Null(_)) => {
                vec![args.remove(0), coerce(args.remove(0), first.ty)?]
            }
            _ => unify(args)?,
        };
        let (sql_type, is_nullable) = (args[0].ty, args.iter().all(|arg| arg.is_nullable));
        Ok(Expr::new(Op::Coalesce, args, sql_type).nullable(is_nullable))
    }

    fn builtin(&mut self, function: &'static Builtin, args: Vec<Expr>) -> Result<Expr> {
        check_count(function.name, args.len(), function.least, function.most)?;
        let args = if function.takes == [Takes::Alike] { unify(args)? } else { args };
        let takes = function.takes.iter().chain(function.takes.last().into_iter().cycle());
        let mut args = args
            .into_iter()
            .zip(takes)
            .map(|(arg, takes)| taken(arg, *takes, function.name))
            .collect::<Result<Vec<_>>>()?;
        if function.takes.first() == Some(&Takes::DatePart) {
            check_part(function.name, &args)?;
            if function.most == 2 {
                let first_day = functions::session::find("@@datefirst").expect("it is a session function");
                args.push(self.host_function(
                    &ObjectName::default(),
                    self.session.database.clone(),
                    first_day,
                    Vec::new(),
                )?);
            }
        }
        let sql_type = (function.returns)(&args);
        Ok(Expr::new(Op::Function(function), args, sql_type).nullable(true))
    }

    fn host_function(
        &mut self,
        name: &ObjectName,
        database: Arc<str>,
        function: ScalarFunction,
        args: Vec<Expr>,
    ) -> Result<Expr> {
        let ScalarFunction { parameters, required, returns, evaluate, per_row } = function;
        check_count(&name.name, args.len(), required, parameters.len())?;
        let mut args = self.arguments(args, &parameters)?;
        let varies = args.iter().any(|arg| arg.varies);
        match if varies { per_row } else { PerRow::Absent } {
            PerRow::Absent => {
                let typed: Host<SqlValue> = Arc::new(move |session, args| {
                    types::convert(evaluate(session, args)?, returns, returns, None)
                });
                let host = Op::Host(name.to_string().to_lowercase().into(), in_database(database, typed));
                Ok(Expr::new(host, args, returns).nullable(true))
            }
            PerRow::Native(sql) => Ok(Expr::new(Op::Native(sql.into()), args, returns).nullable(true)),
            PerRow::Tsql(text) => {
                args.extend(parameters[args.len()..].iter().map(|sql_type| Expr::null(*sql_type)));
                let variable = |(index, sql_type): (usize, &SqlType)| Variable {
                    name: format!("@{index}"),
                    sql_type: *sql_type,
                };
                let body = syntax::parse_value(
                    &text,
                    &parameters.iter().enumerate().map(variable).collect::<Vec<_>>(),
                )?;
                Ok(cast(self.in_text(&database, None, args, |binder| binder.expr(&body))?, returns))
            }
        }
    }

    /// Converts arguments, and has each that depends on no row computed beforehand.
    pub(super) fn arguments(&mut self, args: Vec<Expr>, parameters: &[SqlType]) -> Result<Vec<Expr>> {
        let prepared = |(arg, sql_type): (Expr, &SqlType)| {
            let arg = coerce(arg, *sql_type)?;
            if arg.is_row_free() { self.hosted(arg) } else { Ok(arg) }
        };
        args.into_iter().zip(parameters).map(prepared).collect()
    }

    /// The arguments of a user's function, with defaults filled in.
    pub(super) fn module_arguments(
        &mut self,
        name: &ObjectName,
        program: &Program,
        given: &[syntax::Expr],
    ) -> Result<Vec<Expr>> {
        check_argument_count(name, given.len(), program.parameters.len())?;
        let null = syntax::Expr { kind: ExprKind::Null, at: name.at };
        let args =
            self.exprs(given.iter().zip(&program.parameters).map(
                |(argument, parameter)| match argument.kind {
                    ExprKind::Default => parameter.default.as_ref().unwrap_or(&null),
                    _ => argument,
                },
            ))?;
        self.arguments(args, &program.variables.iter().map(|variable| variable.sql_type).collect::<Vec<_>>())
    }

    fn user_function(&mut self, call: &Call, database: Arc<str>) -> Result<Expr> {
        let Some(Object::Module(entry)) = self.object(&call.name)? else {
            return Err(no_function(&call.name));
        };
        let program = self.session.module(&entry)?;
        let Some(ModuleBody::ScalarFunction { returns, statements }) = program.module_body() else {
            return Err(no_function(&call.name));
        };
        self.need(Right::Execute, &database, &entry.schema, &entry.name);
        let args = self.module_arguments(&call.name, &program, &call.arguments)?;
        match &statements[..] {
            [syntax::Statement { kind: StatementKind::Return(Some(body)), .. }]
                if args.iter().any(|arg| arg.varies) =>
            {
                coerce(
                    self.in_text(&database, Some(&entry.schema), args, |binder| binder.expr(body))?,
                    *returns,
                )
            }
            _ => {
                let host = Op::Host(call.name.to_string().into(), in_database(database, scalar_call(entry)));
                Ok(Expr::new(host, args, *returns).nullable(true))
            }
        }
    }
}

fn scalar_call(entry: Arc<Entry>) -> Host<SqlValue> {
    Arc::new(move |session, args| session.call_function(&entry, args).map(|(value, _)| value))
}

pub(super) fn in_database<T: 'static>(database: Arc<str>, host: Host<T>) -> Host<T> {
    Arc::new(move |session: &mut Session, args| session.within(&database, |session| host(session, args)))
}

pub(super) fn check_argument_count(name: &ObjectName, given: usize, wanted: usize) -> Result<()> {
    match given.cmp(&wanted) {
        std::cmp::Ordering::Less => Err(Error::new(
            313,
            format!(
                "An insufficient number of arguments were supplied for the procedure or function {name}."
            ),
        )),
        std::cmp::Ordering::Equal => Ok(()),
        _ => Err(Error::new(8144, format!("Procedure or function {name} has too many arguments specified."))),
    }
}

fn no_function(name: &ObjectName) -> Error {
    Error::new(4121, format!("Cannot find the user-defined function or aggregate \"{name}\"."))
        .ends(Ends::Scope)
}

/// Any value as text that is long enough for it.
pub(super) fn as_text(value: Expr) -> Result<Expr> {
    let length = match family(value.ty) {
        Family::Text => return Ok(value),
        Family::Binary => types::limit(value.ty),
        Family::Integer if value.ty != SqlType::BigInt => Some(12),
        Family::Integer | Family::Float => Some(24),
        _ => Some(41),
    };
    coerce(value, types::text_type(false, length))
}

fn taken(arg: Expr, takes: Takes, function: &str) -> Result<Expr> {
    let own = arg.ty;
    match (takes, family(own)) {
        (Takes::Any | Takes::Alike, _) | (Takes::TextOrBinary, Family::Binary) => Ok(cast(arg, own)),
        (Takes::Text | Takes::TextOrBinary, _) => as_text(arg),
        (Takes::Int, _) => coerce(arg, SqlType::Int),
        (Takes::BigInt, _) => coerce(arg, SqlType::BigInt),
        (Takes::Number, _) if types::is_number(own) => Ok(cast(arg, own)),
        (Takes::Number, Family::Text | Family::Bit) | (Takes::Float, _) => coerce(arg, SqlType::Float),
        (Takes::Number, _) => Err(invalid_operand(own, function)),
        (Takes::Moment(_), _) if types::is_temporal(own) => Ok(arg),
        (Takes::Moment(for_text), Family::Text) => coerce(arg, for_text),
        (Takes::Moment(_), _) => coerce(arg, SqlType::DateTime),
        (Takes::DatePart, _) => {
            let name = arg.as_literal().map(|name| name.display(own).to_string()).unwrap_or_default();
            let unknown = || Error::syntax(155, format!("'{name}' is not a recognized {function} option."));
            Part::named(&name).map(|part| Expr::int(part.number())).ok_or_else(unknown)
        }
    }
}

fn check_part(function: &str, args: &[Expr]) -> Result<()> {
    let Some(SqlValue::Int(number)) = args[0].as_literal() else { return Ok(()) };
    let (part, sql_type) = (Part::numbered(*number), args[args.len() - 1].ty);
    let is_fine = part >= Part::Microsecond && types::is_old_datetime(sql_type);
    let applies = match function {
        "datepart" | "datename" => part.applies_to(sql_type),
        "datetrunc" => {
            part.applies_to(sql_type) && !is_fine && part < Part::Nanosecond && part != Part::Weekday
        }
        _ if matches!(part, Part::Offset | Part::IsoWeek) => false,
        "dateadd" => part.applies_to(sql_type) && !is_fine,
        _ => true,
    };
    let (part, sql_type) = (part.name(), sql_type.name());
    let message = || {
        format!("The datepart {part} is not supported by date function {function} for data type {sql_type}.")
    };
    if applies { Ok(()) } else { Err(Error::new(9810, message())) }
}
