//! Operators. The binder gives them operands of one family, and their result type.

use rowtide_model::tsql::time::DAY_ZERO;
use rowtide_model::tsql::{Decimal, SqlType, SqlValue};

use super::{Builtin, Input, MAX_VALUE_BYTES, Takes, as_first, fit_on_postgres};
use crate::error::{Error, Result};
use crate::syntax::Operator::{self, *};
use crate::tree::Expr;
use crate::types::{self, Family, family};

const BOTH: &[Takes] = &[Takes::Any, Takes::Any];

macro_rules! operator {
    ($operator:expr) => {
        Builtin::new(operator_name($operator), BOTH, as_first, |input| apply($operator, input))
            .sql_by(|args, result| postgres($operator, args, result))
    };
}

pub(super) const ALL: &[Builtin] = &[
    operator!(Add),
    operator!(Subtract),
    operator!(Multiply),
    operator!(Divide),
    operator!(Modulo),
    operator!(BitAnd),
    operator!(BitOr),
    operator!(BitXor),
    Builtin::new("unary -", &[Takes::Any], as_first, negate)
        .sql_by(|_, result| Some(fit_on_postgres("(- {0})", result))),
    Builtin::new("~", &[Takes::Any], as_first, invert).sql_by(|_, result| match result {
        SqlType::Bit => Some("(NOT {0})".into()),
        SqlType::TinyInt => Some("(255 - {0})::int2".into()),
        _ => Some("(~ {0})".into()),
    }),
];

pub const fn operator_name(operator: Operator) -> &'static str {
    match operator {
        Add => "+",
        Subtract => "-",
        Multiply => "*",
        Divide => "/",
        Modulo => "%",
        BitAnd => "&",
        BitOr => "|",
        BitXor => "^",
    }
}

/// SQL Server's rules for the precision and scale of a result, given those of the operands.
pub fn decimal_result(operator: Operator, (p1, s1): (u8, u8), (p2, s2): (u8, u8)) -> SqlType {
    let (whole, scale) = match operator {
        Multiply => (p1 - s1 + p2 - s2 + 1, s1 + s2),
        Divide => (p1 - s1 + s2, (s1 + p2 + 1).max(6)),
        Modulo => ((p1 - s1).min(p2 - s2), s1.max(s2)),
        _ => ((p1 - s1).max(p2 - s2) + 1, s1.max(s2)),
    };
    let most = Decimal::MAX_PRECISION;
    let room = match operator {
        Multiply | Divide => most.saturating_sub(whole).max(6),
        Modulo => most,
        _ => most + 1 - whole,
    };
    SqlType::Decimal { precision: (whole + scale).clamp(1, most), scale: scale.min(room) }
}

fn apply(operator: Operator, input: &Input) -> Result<SqlValue> {
    if matches!(operator, Divide | Modulo) && input.float(1) == 0.0 {
        return Err(Error::divide_by_zero());
    }
    let result = match (&input.values[0], &input.values[1]) {
        (SqlValue::Int(a), SqlValue::Int(b)) => integers(operator, *a, *b).map(Into::into),
        (SqlValue::Bit(a), SqlValue::Bit(b)) => integers(operator, (*a).into(), (*b).into()).map(Into::into),
        (SqlValue::Decimal(a), SqlValue::Decimal(b)) => {
            decimals(operator, *a, *b, input.result).map(Into::into)
        }
        (SqlValue::Float(a), SqlValue::Float(b)) => Some(SqlValue::Float(match operator {
            Add => a + b,
            Subtract => a - b,
            Multiply => a * b,
            _ => a / b,
        })),
        (SqlValue::Text(a), SqlValue::Text(b)) => {
            (a.len() + b.len() <= MAX_VALUE_BYTES).then(|| format!("{a}{b}").into())
        }
        (SqlValue::Bytes(a), SqlValue::Bytes(b)) => {
            (a.len() + b.len() <= MAX_VALUE_BYTES).then(|| [&a[..], b].concat().into())
        }
        _ => {
            let since = input.moment(1).local.duration_since(DAY_ZERO.into());
            input
                .moment(0)
                .local
                .checked_add(if operator == Add { since } else { -since })
                .ok()
                .map(Into::into)
        }
    };
    result.ok_or_else(|| Error::overflow(input.result))
}

fn integers(operator: Operator, a: i64, b: i64) -> Option<i64> {
    match operator {
        Add => a.checked_add(b),
        Subtract => a.checked_sub(b),
        Multiply => a.checked_mul(b),
        Divide => a.checked_div(b),
        Modulo => Some(a.wrapping_rem(b)),
        BitAnd => Some(a & b),
        BitOr => Some(a | b),
        BitXor => Some(a ^ b),
    }
}

fn decimals(operator: Operator, a: Decimal, b: Decimal, result: SqlType) -> Option<Decimal> {
    let (_, scale) = types::digits(result)?;
    match operator {
        Add => a.checked_add(b, scale),
        Subtract => a.checked_add(-b, scale),
        Multiply => a.checked_mul(b, scale),
        Divide => a.checked_div(b, scale),
        _ => a.checked_rem(b, scale),
    }
}

fn postgres(operator: Operator, args: &[Expr], result: SqlType) -> Option<String> {
    let symbol = if operator == BitXor { "#" } else { operator_name(operator) };
    let plain = match (family(result), types::digits(result)) {
        (Family::Text | Family::Binary, _) => {
            let total = types::limit(args[0].ty).zip(types::limit(args[1].ty)).map(|(a, b)| a + b);
            return match types::limit(result) {
                Some(limit) if total != Some(limit) => Some(format!("substr({{0}} || {{1}}, 1, {limit})")),
                _ => Some("({0} || {1})".into()),
            };
        }
        (Family::Bit, _) => format!("({{0}}::int {symbol} {{1}}::int)"),
        (Family::DateTime, _) => format!("({{0}} {symbol} ({{1}} - timestamp '1900-01-01'))"),
        // PostgreSQL's own division chooses a scale, and rounds.
        (Family::Exact, Some((_, scale))) if operator == Divide => {
            format!("(div({{0}} * 1e{scale}, {{1}}) * 1e-{scale})")
        }
        _ => format!("({{0}} {symbol} {{1}})"),
    };
    Some(fit_on_postgres(&plain, result))
}

fn negate(input: &Input) -> Result<SqlValue> {
    match input.values[0] {
        SqlValue::Int(number) => {
            number.checked_neg().map(Into::into).ok_or_else(|| Error::overflow(input.result))
        }
        SqlValue::Decimal(number) => Ok((-number).into()),
        _ => Ok((-input.float(0)).into()),
    }
}

fn invert(input: &Input) -> Result<SqlValue> {
    Ok(match input.values[0] {
        SqlValue::Bit(flag) => (!flag).into(),
        _ if input.result == SqlType::TinyInt => (255 - input.int(0)).into(),
        _ => (!input.int(0)).into(),
    })
}
