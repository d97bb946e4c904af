//! Conditions.

use std::sync::Arc;

use rowtide_model::tsql::{SqlType, SqlValue};

use super::Binder;
use super::aggregate::of_all_rows;
use super::value::{apply, case, cast, coerce};
use crate::error::Result;
use crate::syntax::{self, Comparison, Condition};
use crate::tree::{AggregateFunction, Expr, Op, Query, Select};
use crate::types::{self, Collation, Family, family};

impl Binder<'_> {
    pub(super) fn condition(&mut self, condition: &Condition) -> Result<Expr> {
        Ok(match condition {
            Condition::Compare(comparison, left, right) => {
                compare(*comparison, self.expr(left)?, self.expr(right)?)?
            }
            Condition::And(parts) => Expr::condition(Op::And, self.exprs(parts)?),
            Condition::Or(parts) => Expr::condition(Op::Or, self.exprs(parts)?),
            Condition::Not(inner) => Expr::condition(Op::Not, vec![self.expr(inner)?]),
            Condition::IsNull(value) => is_null(self.expr(value)?),
            Condition::IsDistinct(left, right) => self.is_distinct(left, right)?,
            Condition::Between { value, low, high } => {
                let value = self.expr(value)?;
                let from = compare(Comparison::GreaterOrEqual, self.copy(&value)?, self.expr(low)?)?;
                Expr::condition(
                    Op::And,
                    vec![from, compare(Comparison::LessOrEqual, value, self.expr(high)?)?],
                )
            }
            Condition::In(value, list) => {
                Expr::condition(Op::In, comparable(self.exprs([value].into_iter().chain(list))?)?)
            }
            Condition::InQuery(value, query) => self.in_query(value, query)?,
            Condition::Any(comparison, value, query) => self.any(*comparison, value, query)?,
            Condition::Like { value, pattern, escape } => {
                let operands = self.exprs([value, pattern].into_iter().chain(escape))?;
                apply(
                    "is like",
                    operands.into_iter().map(super::call::as_text).collect::<Result<_>>()?,
                    SqlType::Bit,
                )
            }
            Condition::Exists(query) => {
                Expr::condition(Op::Exists(Arc::new(self.exists_query(query)?)), Vec::new())
            }
        })
    }

    fn is_distinct(&mut self, left: &syntax::Expr, right: &syntax::Expr) -> Result<Expr> {
        let (left, right) = (self.expr(left)?, self.expr(right)?);
        let one_is_null =
            compare(Comparison::NotEqual, is_null(self.copy(&left)?), is_null(self.copy(&right)?))?;
        Ok(Expr::condition(Op::Coalesce, vec![compare(Comparison::NotEqual, left, right)?, one_is_null]))
    }

    /// SQLite has no `ANY`. The least and the greatest value decide, and a NULL makes false unknown.
    fn any(&mut self, comparison: Comparison, value: &syntax::Expr, query: &syntax::Query) -> Result<Expr> {
        let (value, nodes) = (self.expr(value)?, self.nodes);
        let query = self.one_column_query(query)?;
        self.nodes += 4 * (self.nodes - nodes + value.size);
        let is_correlated = query.is_correlated;
        let (rows, mut columns) = self.select_from(query);
        let member = columns.remove(0);
        let member = if member.ty == SqlType::Bit { cast(member, SqlType::Int) } else { member };
        let [value, member] =
            <[Expr; 2]>::try_from(comparable(vec![value, member])?).ok().expect("two went in");
        let subquery = |select| Arc::new(Query { is_correlated, ..Query::select(select, []) });
        let exists =
            |filter| Expr::condition(Op::Exists(subquery(Select { filter, ..rows.clone() })), Vec::new());
        let holds_for = |function| {
            let select = Select {
                items: vec![of_all_rows(function, member.clone())],
                group: Some(Vec::new()),
                ..rows.clone()
            };
            let extreme = Expr::new(Op::Scalar(subquery(select)), Vec::new(), member.ty).nullable(true);
            Expr::condition(
                Op::Compare(comparison),
                vec![value.clone(), Expr { collation: member.collation, ..extreme }],
            )
        };
        let meets_null =
            Expr::condition(Op::And, vec![exists(Some(is_null(member.clone()))), Expr::null(SqlType::Bit)]);
        let cases = vec![holds_for(AggregateFunction::Min), holds_for(AggregateFunction::Max), meets_null];
        Ok(Expr::condition(Op::And, vec![exists(None), Expr::condition(Op::Or, cases)]))
    }

    fn in_query(&mut self, value: &syntax::Expr, query: &syntax::Query) -> Result<Expr> {
        let (value, query) = (self.expr(value)?, self.one_column_query(query)?);
        let (mut select, mut columns) = self.select_from(query.clone());
        let mut pair = comparable(vec![value, columns.remove(0)])?;
        select.items = pair.split_off(1);
        let query = match select.items[0].as_column() {
            Some(_) => query,
            None => Query { is_correlated: query.is_correlated, ..Query::select(select, []) },
        };
        Ok(Expr::condition(Op::InQuery(Arc::new(query)), pair).nullable(true))
    }
}

pub(super) fn is_null(value: Expr) -> Expr {
    Expr::condition(Op::IsNull, vec![value]).nullable(false)
}

pub(super) fn compare(comparison: Comparison, left: Expr, right: Expr) -> Result<Expr> {
    Ok(Expr::condition(Op::Compare(comparison), comparable(vec![left, right])?))
}

/// An integer that fails with this error if it is less than `least`.
pub(super) fn at_least(least: i64, value: &Expr, number: i64, message: &str) -> Result<Expr> {
    let is_less = compare(Comparison::Less, value.clone(), Expr::int(least))?;
    let check = apply(
        "fail if",
        vec![is_less, Expr::int(number), Expr::literal(message, types::NVARCHAR_MAX)],
        SqlType::Int,
    );
    Ok(apply("+", vec![value.clone(), check], SqlType::Int))
}

/// Converts operands to one family, but no further, so that a column's index still serves.
fn comparable(operands: Vec<Expr>) -> Result<Vec<Expr>> {
    let typed = || operands.iter().filter(|operand| !matches!(operand.op, Op::Null(_)));
    // To SQL Server a literal beyond `int` is a `decimal`.
    let is_whole = |operand: &Expr| match operand.as_literal() {
        Some(SqlValue::Decimal(number)) => number.scale() == 0 && i64::try_from(number.units()).is_ok(),
        _ => family(operand.ty) == Family::Integer,
    };
    let is_flag = |operand: &Expr| {
        operand.ty == SqlType::Bit || matches!(operand.as_literal(), Some(SqlValue::Int(0 | 1)))
    };
    let winner = match typed().map(|operand| operand.ty).reduce(types::higher) {
        Some(_) if typed().all(is_flag) && !typed().all(is_whole) => SqlType::Bit,
        Some(_) if typed().all(is_whole) => SqlType::BigInt,
        // No operand is rounded to another's digits of a second.
        Some(SqlType::Time(_)) => SqlType::Time(7),
        Some(SqlType::DateTime2(_)) => SqlType::DateTime2(7),
        Some(SqlType::DateTimeOffset(_)) => SqlType::DateTimeOffset(7),
        winner => winner.unwrap_or(SqlType::Int),
    };
    let converted = operands.into_iter().map(|operand| match (family(operand.ty), family(winner)) {
        _ if matches!(operand.op, Op::Null(_)) => Ok(cast(operand, winner)),
        (own, wanted) if own == wanted => Ok(operand),
        (Family::Integer | Family::Bit, Family::Exact) => {
            Ok(cast(operand, SqlType::Decimal { precision: 19, scale: 0 }))
        }
        _ => coerce(operand, winner),
    });
    let converted = converted.collect::<Result<Vec<_>>>()?;
    Ok(if family(winner) == Family::Binary { padded_alike(converted) } else { converted })
}

/// Makes binary operands compare byte by byte as they would if the shorter were padded with zeros.
fn padded_alike(operands: Vec<Expr>) -> Vec<Expr> {
    let mut varying = operands.iter().filter(|operand| operand.varies).map(|operand| operand.ty);
    let Some(first) = varying.next().filter(|_| Collation::of(&operands) != Collation::Native) else {
        return operands;
    };
    let fixed =
        types::limit(first).filter(|_| types::is_fixed_length(first) && varying.all(|other| other == first));
    let alike = |operand: Expr| match fixed {
        Some(_) if operand.varies => operand,
        Some(length) => apply("pad zeros", vec![operand, Expr::int(length as i64)], types::binary_type(None)),
        None => apply("trim zeros", vec![operand], types::binary_type(None)),
    };
    operands.into_iter().map(alike).collect()
}

/// A reader resumes with `a > @x OR a = @x AND b > @y`. Neither engine sees the range on `a` in that,
/// so it is added: if every branch has a lower bound for one column, the least of those holds for all.
/// This may turn unknown into false, so it is only for a whole `WHERE`.
pub(super) fn with_lower_bound(or: Expr) -> Result<Expr> {
    match or.op {
        Op::Or => {}
        Op::And => {
            return Ok(Expr::condition(
                Op::And,
                or.args.into_iter().map(with_lower_bound).collect::<Result<_>>()?,
            ));
        }
        _ => return Ok(or),
    }
    let Some((column, _)) = lower_bounds(&or.args[0]).into_iter().next() else { return Ok(or) };
    let bound_in = |branch| {
        lower_bounds(branch).into_iter().find(|(other, _)| other.same(column)).map(|(_, bound)| bound.clone())
    };
    let bounds: Option<Vec<_>> = or.args.iter().map(bound_in).collect();
    let has_range =
        or.any(&|part| matches!(part.op, Op::Compare(Comparison::Greater | Comparison::GreaterOrEqual)));
    let Some(mut bounds) = bounds.filter(|bounds| has_range && bounds.len() <= 4 && or.size < 200) else {
        return Ok(or);
    };
    let mut least = bounds.remove(0);
    for bound in bounds {
        let is_lower = Expr::condition(Op::Compare(Comparison::Less), vec![bound.clone(), least.clone()]);
        least =
            case(vec![Expr::condition(Op::Or, vec![is_lower, is_null(least.clone())])], vec![bound, least])?;
    }
    let range = Expr::condition(Op::Compare(Comparison::GreaterOrEqual), vec![column.clone(), least]);
    Ok(Expr::condition(Op::And, vec![range, or]))
}

/// The columns that a condition bounds from below, each with its bound.
fn lower_bounds(condition: &Expr) -> Vec<(&Expr, &Expr)> {
    match (&condition.op, &condition.args[..]) {
        (Op::And, parts) => parts.iter().flat_map(lower_bounds).collect(),
        (
            Op::Compare(Comparison::Equal | Comparison::Greater | Comparison::GreaterOrEqual),
            [column, bound],
        ) if column.as_column().is_some()
            && !bound.varies
            && matches!(family(column.ty), Family::Binary | Family::Integer) =>
        {
            vec![(column, bound)]
        }
        _ => Vec::new(),
    }
}
