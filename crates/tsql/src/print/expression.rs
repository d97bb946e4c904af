//! Expressions.

use rowtide_db::Engine;
use rowtide_model::tsql::SqlType;

use super::query::Items;
use super::{
    MANY_PARAMETERS, MAX_SQL_BYTES, Parameter, Printer, collate_clause, fill, literal, postgres_type,
};
use crate::backend::call_signature;
use crate::catalog::Storage;
use crate::error::{Error, Result};
use crate::functions::{self, Builtin};
use crate::syntax::Comparison;
use crate::tree::{ColumnRef, Expr, Op, Query};
use crate::types::{self, Collation, Family, NVARCHAR_MAX, family};

/// How a set of operands is compared.
#[derive(Clone, Copy)]
pub(super) struct Compared {
    pub collation: Collation,
    pub ignores_padding: bool,
    /// Their order matters, and not only whether they are equal.
    pub is_ordered: bool,
}

impl Compared {
    pub fn of<'a>(operands: impl IntoIterator<Item = &'a Expr> + Clone, is_ordered: bool) -> Compared {
        let collation = Collation::of(operands.clone());
        let is_padded =
            |operand: &Expr| operand.as_column().is_some_and(|column| column.storage == Storage::Padded);
        Compared {
            collation,
            ignores_padding: collation != Collation::Native || operands.into_iter().any(is_padded),
            is_ordered,
        }
    }
}

/// PostgreSQL's own cast from `bpchar` drops trailing spaces.
pub(super) fn unpadded(text: &str) -> String {
    format!("textin(bpcharout({text}::bpchar))")
}

impl Printer {
    /// The value in the form that we compute with.
    pub(super) fn value(&mut self, expr: &Expr) -> Result<String> {
        if !expr.varies {
            return self.parameter(expr);
        }
        if let Some(sql) = self.group_key(expr) {
            return Ok(sql);
        }
        let sql = match &expr.op {
            Op::Column(column) => self.read(&self.column(column, expr.ty), &column.storage, expr.ty),
            Op::Function(function) => self.function(function, expr)?,
            Op::Native(template) => format!("({})", fill(template, |index| self.argument(expr, index))?),
            Op::Collate => self.value(&expr.args[0])?,
            Op::Case => self.case(&expr.args)?,
            Op::Coalesce => format!("coalesce({})", self.first_then_conditional(&expr.args)?.join(", ")),
            Op::And | Op::Or => {
                self.joined(&expr.args, if matches!(expr.op, Op::And) { "AND" } else { "OR" })?
            }
            Op::Not => format!("(NOT {})", self.value(&expr.args[0])?),
            Op::IsNull => format!("({} IS NULL)", self.stored_value(&expr.args[0])?),
            Op::Compare(comparison) => self.comparison(*comparison, &expr.args)?,
            Op::In => {
                let keys = self.keys(&expr.args, false)?;
                format!("({} IN ({}))", keys[0], keys[1..].join(", "))
            }
            Op::InQuery(query) => self.in_query(&expr.args[0], query)?,
            Op::Exists(query) => format!("EXISTS ({})", self.query(query, Items::Stored)?),
            Op::Scalar(query) if self.is_postgres() || query.is_single_row() => {
                format!("({})", self.query(query, Items::Values)?)
            }
            Op::Scalar(query) => {
                format!("(SELECT tsql_only(c0) FROM ({}))", self.query(query, Items::Values)?)
            }
            Op::Aggregate(aggregate) => self.aggregate(aggregate, expr)?,
            Op::Host(name, _) => {
                return Err(only_outermost(format_args!("{name} with an argument that depends on a row")));
            }
            Op::Literal(_) | Op::Null(_) | Op::Variable(_) => unreachable!("these do not vary"),
        };
        if sql.len() > MAX_SQL_BYTES { Err(Error::too_complex()) } else { Ok(sql) }
    }

    fn group_key(&self, expr: &Expr) -> Option<String> {
        self.group_keys.iter().find(|(key, _)| key.same(expr)).map(|(_, sql)| sql.clone())
    }

    /// The same, but a column as it is stored.
    pub(super) fn stored_value(&mut self, expr: &Expr) -> Result<String> {
        match expr.as_column().filter(|_| self.group_key(expr).is_none()) {
            Some(column) => Ok(self.column(column, expr.ty)),
            None => self.value(expr),
        }
    }

    fn column(&self, column: &ColumnRef, sql_type: SqlType) -> String {
        match self.applied.contains(&column.source) {
            true => self.json_cell(&format!("s{}.value", column.source), column.index, sql_type),
            false if self.is_one_table => column.sql.to_string(),
            false => format!("s{}.{}", column.source, column.sql),
        }
    }

    pub(super) fn json_cell(&self, row: &str, index: usize, sql_type: SqlType) -> String {
        match self.engine {
            Engine::Postgres => format!("({row}->>{index})::{}", postgres_type(sql_type)),
            Engine::Sqlite if family(sql_type) == Family::Binary => format!("unhex({row}->>{index})"),
            Engine::Sqlite => format!("({row}->>{index})"),
        }
    }

    pub(super) fn read(&self, column: &str, storage: &Storage, sql_type: SqlType) -> String {
        match (self.engine, storage) {
            (Engine::Postgres, Storage::Padded) => unpadded(column),
            (Engine::Postgres, Storage::Instant) => functions::text_of_offset(
                &format!("pg_temp.tsql_in_range({column} AT TIME ZONE 'UTC')"),
                "'+00:00'",
            ),
            (Engine::Postgres, Storage::Converted(_)) if types::is_old_datetime(sql_type) => {
                functions::fit_on_postgres(&format!("{column}::timestamp"), sql_type)
            }
            (Engine::Postgres, Storage::Converted(_)) => format!("{column}::{}", postgres_type(sql_type)),
            (Engine::Sqlite, Storage::Converted(_)) => {
                format!(
                    "tsql('{}', {column})",
                    call_signature("to type", &[sql_type], sql_type, Collation::Blind)
                )
            }
            _ => column.into(),
        }
    }

    fn parameter(&mut self, expr: &Expr) -> Result<String> {
        let is_constant = !expr.any(&|part| matches!(part.op, Op::Variable(_) | Op::Host(..)));
        let is_null =
            matches!(expr.op, Op::Null(_)) || expr.as_literal().is_some_and(|value| value.is_null());
        if is_null || (is_constant && (self.is_stored || self.parameter_count > MANY_PARAMETERS)) {
            return literal(self.engine, &crate::run::constant(expr)?, expr.ty);
        }
        if self.is_stored {
            return Err(Error::unsupported(
                "a function of the session or the clock in a constraint or an index",
            ));
        }
        let value = self.placeholder(expr.ty);
        // `CASE WHEN a = 1 THEN 1 / @zero END` fails only if a row gets that far.
        if self.is_conditional
            && expr.any(&|part| matches!(part.op, Op::Function(function) if function.name != "like regex"))
        {
            let (number, message) = (self.placeholder(SqlType::Int), self.placeholder(NVARCHAR_MAX));
            self.parameters.push(Parameter::Fallible(expr.clone()));
            let types = [SqlType::Bit, SqlType::Int, NVARCHAR_MAX];
            let fail = match self.engine {
                Engine::Postgres => format!("(pg_temp.tsql_fail_if(true, {number}, {message}) = 0)"),
                Engine::Sqlite => format!(
                    "tsql('{}', 1, {number}, {message})",
                    call_signature("fail if", &types, SqlType::Int, Collation::Blind)
                ),
            };
            return Ok(format!("(CASE WHEN {number} IS NULL THEN {value} WHEN {fail} THEN {value} END)"));
        }
        self.parameters.push(Parameter::Value(expr.clone()));
        Ok(value)
    }

    fn argument(&mut self, call: &Expr, index: usize) -> Result<String> {
        match (call.args.get(index), &call.op) {
            (Some(argument), _) => self.value(argument),
            (None, Op::Function(function)) if function.name == "is like" => {
                self.value(&functions::like_as_regex(call))
            }
            (None, _) => Ok("NULL".into()),
        }
    }

    fn function(&mut self, function: &Builtin, call: &Expr) -> Result<String> {
        let types: Vec<_> = call.args.iter().map(|arg| arg.ty).collect();
        if function.name == "to type" && types.len() == 1 && types::widens(types[0], call.ty) {
            let value = self.value(&call.args[0])?;
            return Ok(if self.is_postgres() {
                format!("{value}::{}", postgres_type(call.ty))
            } else {
                value
            });
        }
        if self.engine == Engine::Sqlite {
            let signature = call_signature(function.name, &types, call.ty, Collation::of(&call.args));
            let name = if function.is_volatile { "tsql_volatile" } else { "tsql" };
            let args: String =
                self.list(&call.args, |printer, arg| Ok(format!(", {}", printer.value(arg)?)))?.concat();
            return Ok(format!("{name}('{signature}'{args})"));
        }
        let Some(template) = function.on_postgres(&call.args, call.ty) else {
            let what = match function.name.starts_with("to ") {
                true => format!("this conversion from {} to {}", types[0].name(), call.ty.name()),
                false => format!("this use of {}", function.name.trim_start_matches("is ").to_uppercase()),
            };
            return Err(only_outermost(format_args!("{what} on the values of a column on PostgreSQL")));
        };
        fill(&template, |index| self.argument(call, index))
    }

    fn first_then_conditional(&mut self, args: &[Expr]) -> Result<Vec<String>> {
        let was_conditional = self.is_conditional;
        let printed =
            self.list(args, |printer, arg| printer.value(arg).inspect(|_| printer.is_conditional = true));
        self.is_conditional = was_conditional;
        printed
    }

    fn case(&mut self, args: &[Expr]) -> Result<String> {
        let parts = self.first_then_conditional(args)?;
        let arms: String =
            parts.chunks_exact(2).map(|arm| format!(" WHEN {} THEN {}", arm[0], arm[1])).collect();
        Ok(format!("(CASE{arms} ELSE {} END)", parts[parts.len() - 1]))
    }

    /// As a balanced tree, since SQLite limits the depth of an expression.
    fn joined(&mut self, parts: &[Expr], word: &str) -> Result<String> {
        if let [only] = parts {
            return self.value(only);
        }
        let (left, right) = parts.split_at(parts.len() / 2);
        Ok(format!("({} {word} {})", self.joined(left, word)?, self.joined(right, word)?))
    }

    fn comparison(&mut self, comparison: Comparison, operands: &[Expr]) -> Result<String> {
        let symbol = ["=", "<>", "<", "<=", ">", ">="][comparison as usize];
        let is_ordered = !matches!(comparison, Comparison::Equal | Comparison::NotEqual);
        let keys = match self.is_postgres() && is_ordered && operands[0].ty.second_digits().is_some() {
            true => self.keys(&in_microseconds(comparison, operands), is_ordered)?,
            false => self.keys(operands, is_ordered)?,
        };
        Ok(format!("({} {symbol} {})", keys[0], keys[1]))
    }

    fn in_query(&mut self, value: &Expr, query: &Query) -> Result<String> {
        let member = Expr::column(usize::MAX, 0, &query.columns[0]);
        let how = Compared::of([value, &member], false);
        let (value, members) = (self.key(value, how)?, self.query(query, Items::Stored)?);
        Ok(format!("({value} IN (SELECT {} FROM ({members}) s{}))", self.key(&member, how)?, usize::MAX))
    }

    pub(super) fn keys(&mut self, operands: &[Expr], is_ordered: bool) -> Result<Vec<String>> {
        let how = Compared::of(operands, is_ordered);
        self.list(operands, |printer, operand| printer.key(operand, how))
    }

    /// The value in a form that the engine compares as SQL Server would.
    pub(super) fn key(&mut self, expr: &Expr, how: Compared) -> Result<String> {
        let storage =
            expr.as_column().filter(|_| self.group_key(expr).is_none()).map(|column| &column.storage);
        let collate = collate_clause(self.engine, expr.ty, how.collation);
        let sorts_guid = how.is_ordered && how.collation != Collation::Native;
        Ok(match (self.engine, family(expr.ty), storage) {
            (Engine::Postgres, Family::Text, Some(Storage::Padded)) => {
                format!("({}::bpchar{collate})", self.stored_value(expr)?)
            }
            (Engine::Postgres, Family::Text, _) if how.ignores_padding => {
                format!("({}::bpchar{collate})", self.value(expr)?)
            }
            (Engine::Postgres, Family::Offset, Some(Storage::Instant)) => self.stored_value(expr)?,
            (Engine::Postgres, Family::Offset, _) => format!("{}::timestamptz", self.value(expr)?),
            (Engine::Postgres, Family::Guid, _) if sorts_guid => {
                format!("pg_temp.tsql_guid_order({})", self.value(expr)?)
            }
            (Engine::Sqlite, Family::Guid, _) if sorts_guid => {
                format!("({} COLLATE tsql_guid)", self.value(expr)?)
            }
            _ if collate.is_empty() => self.value(expr)?,
            _ => format!("({}{collate})", self.value(expr)?),
        })
    }
}

fn only_outermost(construct: impl std::fmt::Display) -> Error {
    Error::unsupported(format_args!("{construct}, except in the values that a statement returns or stores"))
}

/// PostgreSQL's times have six digits, so a bound with seven moves to the one that selects the same.
fn in_microseconds(comparison: Comparison, operands: &[Expr]) -> Vec<Expr> {
    let right_goes_up = matches!(comparison, Comparison::Less | Comparison::GreaterOrEqual);
    let moved = |(operand, goes_up): (&Expr, bool)| {
        if operand.varies || operand.ty.second_digits() != Some(7) {
            return operand.clone();
        }
        let args = vec![operand.clone(), Expr::int(goes_up.into())];
        Expr::new(Op::Function(functions::named("whole microseconds")), args, operand.ty)
    };
    operands.iter().zip([!right_goes_up, right_goes_up]).map(moved).collect()
}
