//! Computing expressions in this process, and running queries.

use std::cmp::Ordering;

use rowtide_model::tsql::SqlValue;

use crate::Session;
use crate::backend::{Intent, Visit, rows_as_json};
use crate::error::{Ends, Error, Result};
use crate::extension::Rows;
use crate::functions::Input;
use crate::plan::{ROW, RowSource};
use crate::print::{Parameter, Sql};
use crate::syntax::Comparison;
use crate::tree::{Expr, Op};
use crate::types::{self, Collation};

/// The value of an expression of literals alone.
pub fn constant(expr: &Expr) -> Result<SqlValue> {
    Evaluation { session: None, row: &[] }.value(expr)
}

struct Evaluation<'a> {
    session: Option<&'a mut Session>,
    row: &'a [SqlValue],
}

impl Evaluation<'_> {
    fn value(&mut self, expr: &Expr) -> Result<SqlValue> {
        let args = &expr.args[..];
        Ok(match (&expr.op, &mut self.session) {
            (Op::Literal(value), _) => value.clone(),
            (Op::Null(_), _) => SqlValue::Null,
            (Op::Variable(slot), Some(session)) => session.frame().values[*slot].clone(),
            (Op::Column(column), _) if column.source == ROW => {
                self.row.get(column.index).cloned().unwrap_or_default()
            }
            (Op::Function(function), _) => {
                let types: Vec<_> = args.iter().map(|arg| arg.ty).collect();
                function.apply(&Input {
                    values: &self.values(args)?,
                    types: &types,
                    result: expr.ty,
                    collation: Collation::of(args),
                })?
            }
            (Op::Host(_, host), Some(_)) => {
                let args = self.values(args)?;
                host(self.session.as_mut().expect("it was matched above"), &args)?
            }
            (Op::Collate, _) => self.value(&args[0])?,
            (Op::Case, _) => self.case(args)?,
            (Op::Coalesce, _) => args
                .iter()
                .map(|arg| self.value(arg))
                .find(|value| !matches!(value, Ok(SqlValue::Null)))
                .transpose()?
                .into(),
            (Op::And, _) => self.any(args, false, |own, arg| own.value(arg))?,
            (Op::Or, _) => self.any(args, true, |own, arg| own.value(arg))?,
            (Op::Not, _) => truth(&self.value(&args[0])?).map(|truth| !truth).into(),
            (Op::IsNull, _) => self.value(&args[0])?.is_null().into(),
            (Op::Compare(comparison), _) => {
                compare(*comparison, &self.value(&args[0])?, &self.value(&args[1])?, Collation::of(args))
            }
            (Op::In, _) => {
                let (value, collation) = (self.value(&args[0])?, Collation::of(args));
                self.any(&args[1..], true, |own, arg| {
                    Ok(compare(Comparison::Equal, &value, &own.value(arg)?, collation))
                })?
            }
            _ => return Err(Error::unsupported("a subquery or a system function in this place")),
        })
    }

    fn values(&mut self, exprs: &[Expr]) -> Result<Vec<SqlValue>> {
        exprs.iter().map(|expr| self.value(expr)).collect()
    }

    fn case(&mut self, args: &[Expr]) -> Result<SqlValue> {
        for arm in args.chunks_exact(2) {
            if truth(&self.value(&arm[0])?) == Some(true) {
                return self.value(&arm[1]);
            }
        }
        self.value(&args[args.len() - 1])
    }

    /// `decisive` if any test gives that; else unknown if any is; else the opposite.
    fn any(
        &mut self,
        args: &[Expr],
        decisive: bool,
        mut test: impl FnMut(&mut Self, &Expr) -> Result<SqlValue>,
    ) -> Result<SqlValue> {
        let mut outcome = Some(!decisive);
        for arg in args {
            match truth(&test(self, arg)?) {
                Some(truth) if truth == decisive => return Ok(decisive.into()),
                Some(_) => {}
                None => outcome = None,
            }
        }
        Ok(outcome.into())
    }
}

pub(super) fn truth(value: &SqlValue) -> Option<bool> {
    if let SqlValue::Bit(truth) = value { Some(*truth) } else { None }
}

fn compare(comparison: Comparison, a: &SqlValue, b: &SqlValue, collation: Collation) -> SqlValue {
    let tests = [
        Ordering::is_eq,
        Ordering::is_ne,
        Ordering::is_lt,
        Ordering::is_le,
        Ordering::is_gt,
        Ordering::is_ge,
    ];
    types::compare(a, b, collation).map(tests[comparison as usize]).into()
}

pub(super) fn keep_in(rows: &mut Rows) -> impl FnMut(&mut Vec<SqlValue>) -> Result<bool> {
    |row| {
        rows.push(std::mem::take(row));
        Ok(true)
    }
}

impl Session {
    /// `row` is what the expression's columns are read from.
    pub(crate) fn evaluate(&mut self, expr: &Expr, row: &[SqlValue]) -> Result<SqlValue> {
        Evaluation { session: Some(self), row }.value(expr)
    }

    pub(crate) fn evaluate_all(&mut self, exprs: &[Expr], row: &[SqlValue]) -> Result<Vec<SqlValue>> {
        Evaluation { session: Some(self), row }.values(exprs)
    }

    pub(crate) fn all_rows(&mut self, sql: &Sql) -> Result<Rows> {
        let mut rows = Vec::new();
        self.run_sql(sql, None, &mut keep_in(&mut rows))?;
        Ok(rows)
    }

    pub(crate) fn each_row(&mut self, source: &RowSource, visit: &mut Visit) -> Result<()> {
        let (rows, filter) = match source {
            RowSource::Query(sql) => return self.run_sql(sql, None, visit).map(drop),
            RowSource::Supplied => return Ok(()),
            RowSource::Computed { rows, filter } => (rows, filter),
        };
        if let Some(filter) = filter
            && truth(&self.evaluate(filter, &[])?) != Some(true)
        {
            return Ok(());
        }
        for row in rows {
            if !visit(&mut self.evaluate_all(row, &[])?)? {
                break;
            }
        }
        Ok(())
    }

    /// Each row goes through `finish` first, if there is one.
    pub(super) fn each_finished_row(
        &mut self,
        source: &RowSource,
        finish: Option<&[Expr]>,
        visit: &mut Visit,
    ) -> Result<()> {
        let Some(finish) = finish else { return self.each_row(source, visit) };
        if !finish.iter().any(|value| value.any(&|part| part.varies && matches!(part.op, Op::Host(..)))) {
            let mut finish = finish.to_vec();
            finish.iter_mut().try_for_each(|value| self.settle(value))?;
            return self
                .each_row(source, &mut |row| visit(&mut Evaluation { session: None, row }.values(&finish)?));
        }
        // A function may need the connection, which is busy until the last row has come.
        for row in self.collect_rows(source)? {
            if !visit(&mut self.evaluate_all(finish, &row)?)? {
                break;
            }
        }
        Ok(())
    }

    /// Puts values in place of what only the session knows.
    fn settle(&mut self, value: &mut Expr) -> Result<()> {
        if !matches!(value.op, Op::Variable(_) | Op::Host(..)) {
            return value.args.iter_mut().try_for_each(|arg| self.settle(arg));
        }
        *value = Expr::literal(self.evaluate(value, &[])?, value.ty);
        Ok(())
    }

    pub(super) fn collect_rows(&mut self, source: &RowSource) -> Result<Rows> {
        let mut rows = Vec::new();
        self.each_row(source, &mut keep_in(&mut rows))?;
        Ok(rows)
    }

    /// Returns how many rows the statement changed.
    pub(super) fn run_sql(
        &mut self,
        sql: &Sql,
        last_identity: Option<i64>,
        visit: &mut Visit,
    ) -> Result<u64> {
        let database = sql.database.clone().unwrap_or_else(|| self.database.clone());
        self.switched(&database, |session| session.prepare_for(sql))?;
        let mut values = Vec::with_capacity(sql.parameters.len());
        for parameter in &sql.parameters {
            self.bind_parameter(parameter, last_identity, &mut values)?;
        }
        self.switched(&database, |session| {
            session.enter(Intent::Catalog)?.run(&sql.text, values, &sql.types, visit)
        })
    }

    fn bind_parameter(
        &mut self,
        parameter: &Parameter,
        last_identity: Option<i64>,
        values: &mut Vec<SqlValue>,
    ) -> Result<()> {
        match parameter {
            Parameter::Value(expr) => values.push(self.evaluate(expr, &[])?),
            Parameter::Fallible(expr) => values.extend(match self.evaluate(expr, &[]) {
                Ok(value) => [value, SqlValue::Null, SqlValue::Null],
                Err(error)
                    if error.ends < Ends::Request && !expr.any(&|part| matches!(part.op, Op::Host(..))) =>
                {
                    [SqlValue::Null, error.sql.number.into(), error.sql.message.into()]
                }
                Err(error) => return Err(error),
            }),
            Parameter::Rows(args, host) => {
                let args = self.evaluate_all(args, &[])?;
                values.push(rows_as_json(self.engine(), host(self, &args)?)?);
            }
            Parameter::Several(args, host) => {
                let args = self.evaluate_all(args, &[])?;
                values.extend(host(self, &args)?);
            }
            Parameter::LastIdentity => values.push(last_identity.into()),
        }
        Ok(())
    }
}
