//! Aggregates and window functions.

use std::sync::Arc;

use rowtide_model::tsql::{Decimal, SqlType};

use super::Binder;
use super::call::{as_text, check_count};
use super::condition::{at_least, compare};
use super::value::{apply, case, cast, coerce, invalid_operand};
use crate::error::{Error, Result};
use crate::syntax::{self, Call, Comparison};
use crate::tree::{Aggregate, AggregateFunction, Expr, Op, Order, Window};
use crate::types::{self, Family, family};

const AGGREGATES: [&str; 11] =
    ["count", "count_big", "sum", "avg", "min", "max", "string_agg", "var", "varp", "stdev", "stdevp"];

/// Each with its least and most arguments.
const WINDOW_FUNCTIONS: [(&str, usize, usize); 10] = [
    ("row_number", 0, 0),
    ("rank", 0, 0),
    ("dense_rank", 0, 0),
    ("percent_rank", 0, 0),
    ("cume_dist", 0, 0),
    ("ntile", 1, 1),
    ("lag", 1, 3),
    ("lead", 1, 3),
    ("first_value", 1, 1),
    ("last_value", 1, 1),
];

pub(super) fn is_aggregate(name: &str) -> bool {
    AGGREGATES.contains(&name) || WINDOW_FUNCTIONS.iter().any(|(known, ..)| *known == name)
}

/// A function over all rows of a query, in this order.
pub(super) fn over_all(function: AggregateFunction, order: Vec<Order>) -> Expr {
    let window = Some(Window { partition: Vec::new(), order, frame: None });
    Expr::new(
        Op::Aggregate(Arc::new(Aggregate { function, is_distinct: false, order: Vec::new(), window })),
        Vec::new(),
        SqlType::BigInt,
    )
}

pub(super) fn has_window(value: &Expr) -> bool {
    value.any(&|part| matches!(&part.op, Op::Aggregate(aggregate) if aggregate.window.is_some()))
}

/// `MIN` or `MAX` of a value.
pub(super) fn of_all_rows(function: AggregateFunction, value: Expr) -> Expr {
    let (aggregate, sql_type) =
        (Aggregate { function, is_distinct: false, order: Vec::new(), window: None }, value.ty);
    Expr::new(Op::Aggregate(aggregate.into()), vec![value], sql_type).nullable(true)
}

impl Binder<'_> {
    pub(super) fn aggregate(&mut self, name: &str, call: &Call) -> Result<Expr> {
        let args = self.aggregate_arguments(call)?;
        if let Some(&(name, least, most)) = WINDOW_FUNCTIONS.iter().find(|(known, ..)| *known == name) {
            check_count(name, args.len(), least, most)?;
            if call.over.as_ref().is_none_or(|window| window.order.is_empty()) {
                return Err(Error::syntax(
                    4112,
                    format!("The function '{name}' must have an OVER clause with ORDER BY."),
                ));
            }
            return self.window_function(name, call, args);
        }
        let count = if name == "string_agg" { 2 } else { 1 };
        check_count(name, args.len(), if name.starts_with("count") { 0 } else { count }, count)?;
        let Some(sql_type) = args.first().map(|arg| arg.ty).filter(|_| !name.starts_with("count")) else {
            let count = self.node(AggregateFunction::Count, call, args, SqlType::BigInt)?.nullable(false);
            return Ok(cast(count, if name == "count" { SqlType::Int } else { SqlType::BigInt }));
        };
        match name {
            "min" | "max" if sql_type == SqlType::Bit => Err(invalid_operand(sql_type, name)),
            "var" | "varp" | "stdev" | "stdevp" => self.spread(name, call, args),
            "min" => self.node(AggregateFunction::Min, call, args, sql_type),
            "max" => self.node(AggregateFunction::Max, call, args, sql_type),
            "string_agg" => self.string_agg(call, args),
            _ => self.sum_or_average(name, call, args),
        }
    }

    fn aggregate_arguments(&mut self, call: &Call) -> Result<Vec<Expr>> {
        let Some(scope) = self.text.scopes.last_mut() else {
            return Err(Error::syntax(147, "An aggregate or windowed function may appear only in a query."));
        };
        if call.over.is_some() {
            if !scope.allows_windows {
                return Err(Error::syntax(
                    4108,
                    "Windowed functions can only appear in the SELECT or ORDER BY clauses.",
                ));
            }
            if call.is_distinct {
                return Err(Error::syntax(10759, "Use of DISTINCT is not allowed with the OVER clause."));
            }
            return self.exprs(&call.arguments);
        }
        match scope.before_grouping.replace("") {
            Some("") => {
                return Err(Error::syntax(
                    130,
                    "Cannot perform an aggregate function on an expression \
                     containing an aggregate or a subquery.",
                ));
            }
            Some(clause) => {
                return Err(Error::syntax(
                    147,
                    format!("An aggregate may not appear in the {clause} clause."),
                ));
            }
            None => scope.has_aggregates = true,
        }
        let args = self.exprs(&call.arguments)?;
        self.scope().before_grouping = None;
        let sources = &self.scope().sources;
        let has_column = |is_own: bool| {
            let test = |part: &Expr| {
                part.as_column()
                    .is_some_and(|column| sources.iter().any(|source| source.id == column.source) == is_own)
            };
            args.iter().any(|arg| arg.any(&test))
        };
        if has_column(false) && !has_column(true) {
            Err(Error::unsupported("an aggregate of an outer query's columns"))
        } else {
            Ok(args)
        }
    }

    fn node(
        &mut self,
        function: AggregateFunction,
        call: &Call,
        args: Vec<Expr>,
        sql_type: SqlType,
    ) -> Result<Expr> {
        let window = |window: &syntax::Window| {
            Ok::<_, Error>(Window {
                partition: self.exprs(&window.partition)?,
                order: self.order(&window.order)?,
                frame: window.frame.clone(),
            })
        };
        let window = call.over.as_ref().map(window).transpose()?;
        let keys = window.iter().flat_map(|own| own.order.iter().map(|key| &key.value).chain(&own.partition));
        if args.iter().chain(keys).any(has_window) {
            let place = "the context of another windowed function or aggregate";
            return Err(Error::syntax(4109, format!("Windowed functions cannot be used in {place}.")));
        }
        let aggregate = Aggregate {
            function,
            is_distinct: call.is_distinct,
            order: self.order(&call.within_group)?,
            window,
        };
        Ok(Expr::new(Op::Aggregate(aggregate.into()), args, sql_type).nullable(true))
    }

    fn order(&mut self, items: &[syntax::OrderItem]) -> Result<Vec<Order>> {
        items
            .iter()
            .map(|item| Ok(Order { value: self.expr(&item.value)?, is_descending: item.is_descending }))
            .collect()
    }

    fn window_function(&mut self, name: &'static str, call: &Call, args: Vec<Expr>) -> Result<Expr> {
        let sql_type = match name {
            "percent_rank" | "cume_dist" => SqlType::Float,
            "lag" | "lead" | "first_value" | "last_value" => args[0].ty,
            _ => SqlType::BigInt,
        };
        let parameters = [if name == "ntile" { SqlType::Int } else { sql_type }, SqlType::Int, sql_type];
        let mut args: Vec<_> = args
            .into_iter()
            .zip(parameters)
            .map(|(arg, sql_type)| coerce(arg, sql_type))
            .collect::<Result<_>>()?;
        match (name, &mut args[..]) {
            ("ntile", [count]) => {
                *count = at_least(1, count, 4116, "The function 'ntile' takes only a positive number.")?
            }
            ("lag" | "lead", [_, offset, ..]) => {
                *offset = at_least(
                    0,
                    offset,
                    8730,
                    "Offset parameter for Lag and Lead functions cannot be a negative value.",
                )?
            }
            _ => {}
        }
        self.node(AggregateFunction::Window(name), call, args, sql_type)
    }

    fn string_agg(&mut self, call: &Call, args: Vec<Expr>) -> Result<Expr> {
        let args = args.into_iter().map(as_text).collect::<Result<Vec<_>>>()?;
        let result = types::varying(args[0].ty, types::limit(args[0].ty).map(|_| 8000));
        let whole = self.node(AggregateFunction::StringAgg, call, args, types::varying(result, None))?;
        Ok(if whole.ty == result { whole } else { apply("to column", vec![whole], result) })
    }

    /// The variance or standard deviation, from the sums of the values and of their squares.
    fn spread(&mut self, name: &str, call: &Call, mut args: Vec<Expr>) -> Result<Expr> {
        if call.is_distinct {
            return Err(Error::unsupported(format_args!("DISTINCT in {}", call.name)));
        }
        if !types::is_number(args[0].ty) {
            return Err(invalid_operand(args[0].ty, name));
        }
        let float = |name, args: &[Expr]| apply(name, args.to_vec(), SqlType::Float);
        let value = cast(args.remove(0), SqlType::Float);
        let count = cast(
            self.node(AggregateFunction::Count, call, vec![value.clone()], SqlType::BigInt)?,
            SqlType::Float,
        );
        let sum = self.node(AggregateFunction::Sum, call, vec![value.clone()], SqlType::Float)?;
        let squares =
            self.node(AggregateFunction::Sum, call, vec![float("square", &[value])], SqlType::Float)?;
        let deviation = float("-", &[squares, float("/", &[float("square", &[sum]), count.clone()])]);
        let [zero, one] = [0.0, 1.0].map(|number| Expr::literal(number, SqlType::Float));
        let freedom = if name.ends_with('p') { count } else { float("-", &[count, one]) };
        let variance = float("/", &[float("greatest", &[deviation, zero.clone()]), freedom.clone()]);
        let spread = if name.starts_with("var") { variance } else { float("sqrt", &[variance]) };
        case(vec![compare(Comparison::Greater, freedom, zero)?], vec![spread])
    }

    /// An average is a sum divided by a count, which is what makes that of integers an integer.
    fn sum_or_average(&mut self, name: &str, call: &Call, mut args: Vec<Expr>) -> Result<Expr> {
        let own = args[0].ty;
        let widest = |scale| SqlType::Decimal { precision: Decimal::MAX_PRECISION, scale };
        let (summed, total, average) = match (family(own), own) {
            (Family::Integer, SqlType::BigInt) => (own, own, own),
            (Family::Integer, _) => (SqlType::BigInt, SqlType::Int, SqlType::Int),
            (Family::Float, _) => (SqlType::Float, SqlType::Float, SqlType::Float),
            (_, SqlType::Decimal { scale, .. }) => (widest(scale), widest(scale), widest(scale.max(6))),
            (Family::Exact, _) => (widest(4), SqlType::Money, SqlType::Money),
            _ => return Err(invalid_operand(own, name)),
        };
        if own == SqlType::Real {
            args = vec![cast(args.remove(0), SqlType::Float)];
        }
        let sum = cast(self.node(AggregateFunction::Sum, call, args.clone(), summed)?, total);
        if name == "sum" {
            return Ok(sum);
        }
        let count = self.node(AggregateFunction::Count, call, args, SqlType::BigInt)?;
        Ok(apply(
            "/",
            vec![sum, cast(count, if family(own) == Family::Exact { widest(0) } else { total })],
            average,
        ))
    }
}
