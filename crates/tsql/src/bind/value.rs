//! Values, and the conversions between them.

use std::sync::Arc;

use rowtide_model::tsql::{Decimal, SqlType, SqlValue};

use super::Binder;
use crate::catalog::Column;
use crate::error::{Error, Result};
use crate::functions;
use crate::syntax::{self, ExprKind, Operator};
use crate::tree::{Expr, Op};
use crate::types::{self, Collation, Family, family};

impl Binder<'_> {
    /// A value or a condition.
    pub fn expr(&mut self, expr: &syntax::Expr) -> Result<Expr> {
        self.part(expr.at, |binder| binder.expr_kind(&expr.kind))
    }

    pub(super) fn exprs<'e>(
        &mut self,
        exprs: impl IntoIterator<Item = &'e syntax::Expr>,
    ) -> Result<Vec<Expr>> {
        exprs.into_iter().map(|expr| self.expr(expr)).collect()
    }

    pub(super) fn optional(&mut self, expr: &Option<syntax::Expr>) -> Result<Option<Expr>> {
        expr.as_ref().map(|expr| self.expr(expr)).transpose()
    }

    fn expr_kind(&mut self, kind: &ExprKind) -> Result<Expr> {
        match kind {
            ExprKind::Null => Ok(Expr::new(Op::Null(None), Vec::new(), SqlType::Int).nullable(true)),
            ExprKind::Default => Err(Error::syntax(156, "Incorrect syntax near the keyword 'DEFAULT'.")),
            ExprKind::Literal(value, sql_type) => Ok(Expr::literal(value.clone(), *sql_type)),
            ExprKind::Variable(slot) => self.variable(*slot),
            ExprKind::Column(parts) => self.column(parts),
            ExprKind::Negate(value) => negate(self.expr(value)?),
            ExprKind::BitNot(value) => invert(self.expr(value)?),
            ExprKind::Arithmetic(operator, left, right) => {
                arithmetic(*operator, self.expr(left)?, self.expr(right)?)
            }
            ExprKind::Call(call) => self.call(call),
            ExprKind::Convert { value, to, style, is_try } => {
                self.convert(value, *to, style.as_deref(), *is_try)
            }
            ExprKind::Case { arms, otherwise } => self.case(arms, otherwise.as_deref()),
            ExprKind::Collate(value, name) => collate(self.expr(value)?, name),
            ExprKind::Subquery(query) => self.scalar_subquery(query),
            ExprKind::Condition(condition) => self.condition(condition),
        }
    }

    fn convert(
        &mut self,
        value: &syntax::Expr,
        to: SqlType,
        style: Option<&syntax::Expr>,
        is_try: bool,
    ) -> Result<Expr> {
        let value = self.expr(value)?;
        if matches!(value.op, Op::Null(_)) {
            return Ok(cast(value, to));
        }
        types::check_conversion(value.ty, to, true)?;
        let style = style.map(|style| coerce(self.expr(style)?, SqlType::Int)).transpose()?;
        let converted = match (style, is_try) {
            // It would pass for a literal, which counts as a `decimal` of just its digits.
            (None, false) if to == SqlType::Int && value.as_literal().is_some() => {
                apply("to type", vec![value], to)
            }
            (None, false) => cast(value, to),
            (style, false) => apply("to type", [value].into_iter().chain(style).collect(), to),
            (style, true) => apply("to type or null", [value].into_iter().chain(style).collect(), to),
        };
        Ok(converted.nullable(true))
    }

    fn case(
        &mut self,
        arms: &[(syntax::Expr, syntax::Expr)],
        otherwise: Option<&syntax::Expr>,
    ) -> Result<Expr> {
        let conditions = self.exprs(arms.iter().map(|(condition, _)| condition))?;
        case(conditions, self.exprs(arms.iter().map(|(_, result)| result).chain(otherwise))?)
    }

    fn scalar_subquery(&mut self, query: &syntax::Query) -> Result<Expr> {
        let query = self.one_column_query(query)?;
        let (sql_type, collation) = (query.columns[0].sql_type, query.columns[0].collation);
        Ok(Expr { collation, ..Expr::new(Op::Scalar(Arc::new(query)), Vec::new(), sql_type).nullable(true) })
    }

    pub(super) fn one_column_query(&mut self, query: &syntax::Query) -> Result<crate::tree::Query> {
        let query = self.query(query)?;
        if query.columns.len() != 1 {
            let message = "Only one expression can be specified in the select list when the \
                subquery is not introduced with EXISTS.";
            return Err(Error::new(116, message));
        }
        Ok(query)
    }
}

/// A call of a built-in function whose arguments already have the right types.
pub(super) fn apply(name: &str, args: Vec<Expr>, result: SqlType) -> Expr {
    Expr::new(Op::Function(functions::named(name)), args, result)
}

/// A conversion that is known to be allowed.
pub(super) fn cast(value: Expr, to: SqlType) -> Expr {
    if let Op::Null(cell) = &value.op {
        if let Some(cell) = cell {
            cell.get_or_init(|| to);
        }
        return Expr::null(to);
    }
    if value.ty == to {
        return value;
    }
    // One that fails is left for when it runs, since it may never.
    let folded =
        value.as_literal().and_then(|literal| types::convert(literal.clone(), value.ty, to, None).ok());
    folded.map_or_else(|| apply("to type", vec![value], to), |literal| Expr::literal(literal, to))
}

/// A conversion that the statement does not ask for.
pub fn coerce(value: Expr, to: SqlType) -> Result<Expr> {
    if !matches!(value.op, Op::Null(_)) {
        types::check_conversion(value.ty, to, false)?;
    }
    Ok(cast(value, to))
}

/// A value on its way into a column, where cutting it short is an error.
pub fn stored(value: Expr, column: &Column) -> Result<Expr> {
    let to = column.sql_type;
    let may_be_cut = family(value.ty) == family(to) && value.ty.length() > to.length();
    if may_be_cut { Ok(apply("to column", vec![value], to)) } else { coerce(value, to) }
}

/// An integer literal counts as a `decimal` of just its digits.
fn as_decimal(value: &Expr) -> Option<SqlType> {
    let (precision, scale) = match value.as_literal() {
        Some(SqlValue::Int(number)) if value.ty == SqlType::Int => (Decimal::from(*number).precision(), 0),
        _ => types::digits(value.ty)?,
    };
    Some(SqlType::Decimal { precision, scale })
}

/// The type that can stand for all of these. `None` if each is a bare `NULL`.
pub(super) fn common_type<'a>(values: impl IntoIterator<Item = &'a Expr>) -> Option<SqlType> {
    let typed: Vec<_> = values.into_iter().filter(|value| !matches!(value.op, Op::Null(_))).collect();
    let has_decimal = typed.iter().any(|value| matches!(value.ty, SqlType::Decimal { .. }));
    typed
        .iter()
        .map(|value| as_decimal(value).filter(|_| has_decimal).unwrap_or(value.ty))
        .reduce(types::common)
}

pub(super) fn unify(values: Vec<Expr>) -> Result<Vec<Expr>> {
    let to = common_type(&values).unwrap_or(SqlType::Int);
    values.into_iter().map(|value| coerce(value, to)).collect()
}

/// `results` has one more than `conditions` if there is an `ELSE`.
pub(super) fn case(conditions: Vec<Expr>, results: Vec<Expr>) -> Result<Expr> {
    let mut results = unify(results)?;
    let (sql_type, collation) = (results[0].ty, Collation::of(&results));
    let otherwise =
        if results.len() > conditions.len() { results.pop() } else { None }.unwrap_or(Expr::null(sql_type));
    let is_nullable = otherwise.is_nullable || results.iter().any(|result| result.is_nullable);
    let arms = conditions.into_iter().zip(results).flat_map(<[Expr; 2]>::from);
    Ok(Expr {
        collation,
        ..Expr::new(Op::Case, arms.chain([otherwise]).collect(), sql_type).nullable(is_nullable)
    })
}

pub(super) fn invalid_operand(sql_type: SqlType, operator: &str) -> Error {
    Error::new(8117, format!("Operand data type {} is invalid for {operator} operator.", sql_type.name()))
}

fn negate(value: Expr) -> Result<Expr> {
    let result = if value.ty == SqlType::TinyInt { SqlType::SmallInt } else { value.ty };
    if types::is_number(result) {
        Ok(apply("unary -", vec![cast(value, result)], result))
    } else {
        Err(invalid_operand(result, "minus"))
    }
}

fn invert(value: Expr) -> Result<Expr> {
    let result = value.ty;
    match family(result) {
        Family::Bit | Family::Integer => Ok(apply("~", vec![cast(value, result)], result)),
        _ => Err(invalid_operand(result, "'~'")),
    }
}

fn collate(value: Expr, name: &str) -> Result<Expr> {
    let sql_type = value.ty;
    if !types::is_text(sql_type) {
        return Err(Error::new(
            447,
            format!("Expression type {} is invalid for COLLATE clause.", sql_type.name()),
        ));
    }
    Ok(Expr { collation: Collation::named(name)?, ..Expr::new(Op::Collate, vec![value], sql_type) })
}

pub(super) fn arithmetic(operator: Operator, left: Expr, right: Expr) -> Result<Expr> {
    let (left, right) = match (&left.op, &right.op) {
        (Op::Null(_), _) => (cast(left, right.ty), right),
        (_, Op::Null(_)) => (left.clone(), cast(right, left.ty)),
        _ => (left, right),
    };
    let (name, winner) = (functions::operator_name(operator), types::higher(left.ty, right.ty));
    let is_bitwise = matches!(operator, Operator::BitAnd | Operator::BitOr | Operator::BitXor);
    let is_allowed = match family(winner) {
        Family::Integer => true,
        Family::Bit => is_bitwise,
        Family::Exact => !is_bitwise,
        Family::Float => !is_bitwise && operator != Operator::Modulo,
        Family::Text | Family::Binary => operator == Operator::Add && family(left.ty) == family(right.ty),
        _ => {
            types::is_old_datetime(winner)
                && matches!(operator, Operator::Add | Operator::Subtract)
                && [left.ty, right.ty]
                    .iter()
                    .all(|side| types::is_old_datetime(*side) || !types::is_temporal(*side))
        }
    };
    if !is_allowed {
        return Err(incompatible(name, left.ty, right.ty));
    }
    match winner {
        SqlType::Decimal { .. } => {
            let [a, b] = [&left, &right].map(|side| as_decimal(side).unwrap_or(winner));
            let [p, q] = [a, b].map(|side| types::digits(side).unwrap_or_default());
            Ok(apply(
                name,
                vec![coerce(left, a)?, coerce(right, b)?],
                functions::decimal_result(operator, p, q),
            ))
        }
        _ if winner.length().is_some() => {
            let result =
                types::varying(winner, types::limit(left.ty).zip(types::limit(right.ty)).map(|(a, b)| a + b));
            Ok(apply(name, vec![left, right], result))
        }
        _ => Ok(apply(name, vec![coerce(left, winner)?, coerce(right, winner)?], winner)),
    }
}

fn incompatible(operator: &str, left: SqlType, right: SqlType) -> Error {
    if left.name() == right.name() {
        return invalid_operand(left, &format!("'{operator}'"));
    }
    types::check_conversion(left, right, false).err().filter(|error| error.sql.number == 206).unwrap_or_else(
        || {
            let (left, right) = (left.name(), right.name());
            Error::new(
                402,
                format!("The data types {left} and {right} are incompatible in the '{operator}' operator."),
            )
        },
    )
}
