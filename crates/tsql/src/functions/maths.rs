//! Mathematical functions.

use std::cmp::Ordering;

use rowtide_model::tsql::{Decimal, SqlType, SqlValue};

use super::Takes::{Alike, Any, Float, Int, Number};
use super::{Builtin, Input, as_first, fit_on_postgres};
use crate::error::{Error, Result};
use crate::tree::Expr;
use crate::types::{self, Family, family};

const UNDEFINED: &str = "An invalid floating point operation occurred.";

macro_rules! of_float {
    ($name:literal, $function:expr) => {
        Builtin::new($name, &[Float], float, |input| defined($function(input.float(0))))
    };
}

pub(super) const ALL: &[Builtin] = &[
    Builtin::new("abs", &[Number], widened, absolute)
        .sql_by(|_, result| Some(fit_on_postgres("abs({0} + 0)", result))),
    Builtin::new("sign", &[Number], widened, sign).sql_by(|_, result| exactly_on_postgres("sign", result)),
    Builtin::new("ceiling", &[Number], whole, |input| to_whole(input, 1))
        .sql_by(|_, result| exactly_on_postgres("ceil", result)),
    Builtin::new("floor", &[Number], whole, |input| to_whole(input, -1))
        .sql_by(|_, result| exactly_on_postgres("floor", result)),
    Builtin::new("round", &[Number, Int, Int], widened, round).sql_by(round_on_postgres).arguments(2, 3),
    Builtin::new("power", &[Number, Float], power_type, |input| defined(input.float(0).powf(input.float(1))))
        .sql_by(power_on_postgres),
    Builtin::new("log", &[Float, Float], float, logarithm)
        .sql_by(|args, _| Some(if args.len() == 1 { "ln({0})" } else { "(ln({0}) / ln({1}))" }.into()))
        .arguments(1, 2),
    of_float!("log10", |x: f64| if x > 0.0 { x.log10() } else { f64::NAN }).sql("log({0})"),
    of_float!("sqrt", f64::sqrt).sql("sqrt({0})"),
    of_float!("square", |x: f64| x * x).sql("power({0}, 2)"),
    of_float!("exp", f64::exp).sql("exp({0})"),
    of_float!("sin", f64::sin).sql("sin({0})"),
    of_float!("cos", f64::cos).sql("cos({0})"),
    of_float!("tan", f64::tan).sql("tan({0})"),
    of_float!("cot", |x: f64| if x == 0.0 { f64::NAN } else { 1.0 / x.tan() }).sql("(1 / tan({0}))"),
    of_float!("asin", f64::asin).sql_by(|_, _| of_ratio_on_postgres("asin")),
    of_float!("acos", f64::acos).sql_by(|_, _| of_ratio_on_postgres("acos")),
    of_float!("atan", f64::atan).sql("atan({0})"),
    Builtin::new("atn2", &[Float, Float], float, |input| defined(input.float(0).atan2(input.float(1))))
        .sql("atan2({0}, {1})"),
    Builtin::new("degrees", &[Number], angle_type, |input| defined(input.float(0).to_degrees()))
        .sql_by(|_, result| (result == SqlType::Float).then(|| "degrees({0}::float8)".into())),
    Builtin::new("radians", &[Number], angle_type, |input| defined(input.float(0).to_radians()))
        .sql_by(|_, result| (result == SqlType::Float).then(|| "radians({0}::float8)".into())),
    Builtin::new("pi", &[], float, |_| Ok(std::f64::consts::PI.into())),
    Builtin::new("random fraction", &[], float, |_| Ok(fastrand::f64().into())).sql("random()").volatile(),
    Builtin::new("greatest", &[Alike], as_first, |input| extreme(input, Ordering::Greater))
        .sql_by(|args, _| extreme_on_postgres("greatest", args))
        .arguments(1, 254)
        .taking_nulls(),
    Builtin::new("least", &[Alike], as_first, |input| extreme(input, Ordering::Less))
        .sql_by(|args, _| extreme_on_postgres("least", args))
        .arguments(1, 254)
        .taking_nulls(),
    Builtin::new("isnumeric", &[Any], super::int, is_numeric).sql_by(is_numeric_on_postgres).taking_nulls(),
];

fn float(_: &[Expr]) -> SqlType {
    SqlType::Float
}

fn widened(args: &[Expr]) -> SqlType {
    match as_first(args) {
        SqlType::TinyInt | SqlType::SmallInt => SqlType::Int,
        SqlType::Real => SqlType::Float,
        SqlType::SmallMoney => SqlType::Money,
        other => other,
    }
}

fn whole(args: &[Expr]) -> SqlType {
    match widened(args) {
        SqlType::Decimal { precision, .. } => SqlType::Decimal { precision, scale: 0 },
        other => other,
    }
}

fn power_type(args: &[Expr]) -> SqlType {
    match widened(args) {
        SqlType::Decimal { scale, .. } => SqlType::Decimal { precision: Decimal::MAX_PRECISION, scale },
        other => other,
    }
}

/// PostgreSQL would take a `bigint` for a float.
fn exactly_on_postgres(function: &str, result: SqlType) -> Option<String> {
    let cast = if family(result) == Family::Float { "" } else { "::numeric" };
    Some(fit_on_postgres(&format!("{function}({{0}}{cast})"), result))
}

fn round_on_postgres(args: &[Expr], result: SqlType) -> Option<String> {
    let value =
        if family(result) == Family::Float { "pg_temp.tsql_exact({0}::float8)" } else { "{0}::numeric" };
    let [rounded, cut] = ["round", "trunc"].map(|function| format!("{function}({value}, {{1}})"));
    let either = format!("(CASE WHEN {{2}} = 0 THEN {rounded} WHEN {{2}} <> 0 THEN {cut} END)");
    Some(fit_on_postgres(if args.len() == 2 { &rounded } else { &either }, result))
}

fn power_on_postgres(_: &[Expr], result: SqlType) -> Option<String> {
    let power = match family(result) {
        Family::Integer => "trunc(power({0}::float8, {1}))",
        Family::Exact => "pg_temp.tsql_exact(power({0}::float8, {1}))",
        _ => "power({0}::float8, {1})",
    };
    Some(fit_on_postgres(power, result))
}

fn of_ratio_on_postgres(function: &str) -> Option<String> {
    Some(format!("{function}(pg_temp.tsql_within({{0}}, 1, 3623, '{UNDEFINED}'))"))
}

fn sign(input: &Input) -> Result<SqlValue> {
    Ok(input.float(0).partial_cmp(&0.0).map_or(0, |order| order as i64).into())
}

fn defined(number: f64) -> Result<SqlValue> {
    if number.is_nan() { Err(Error::new(3623, UNDEFINED)) } else { Ok(number.into()) }
}

fn logarithm(input: &Input) -> Result<SqlValue> {
    let natural = |index| Some(input.float(index)).filter(|number| *number > 0.0).map_or(f64::NAN, f64::ln);
    defined(if input.values.len() == 1 { natural(0) } else { natural(0) / natural(1) })
}

fn absolute(input: &Input) -> Result<SqlValue> {
    Ok(match input.values[0] {
        SqlValue::Float(number) => number.abs().into(),
        _ => input.decimal(0).max(-input.decimal(0)).into(),
    })
}

/// `direction` is 1 for up and -1 for down.
fn to_whole(input: &Input, direction: i128) -> Result<SqlValue> {
    if let SqlValue::Float(number) = input.values[0] {
        return Ok(if direction > 0 { number.ceil() } else { number.floor() }.into());
    }
    let number = input.decimal(0);
    let rest = number.units() % 10_i128.pow(number.scale().into());
    Ok(Decimal::new(number.trunc() + if rest.signum() == direction { direction } else { 0 }, 0).into())
}

fn round(input: &Input) -> Result<SqlValue> {
    let (places, truncates) = (input.int(1), input.int(2) != 0);
    let SqlValue::Float(number) = input.values[0] else {
        let number = input.decimal(0);
        let dropped = u32::try_from(i64::from(number.scale()) - places).unwrap_or(0);
        let units = 10_i128.checked_pow(dropped).map_or(Some(0), |unit| {
            let half = if truncates { 0 } else { unit / 2 * number.units().signum() };
            ((number.units() + half) / unit).checked_mul(unit)
        });
        return units
            .and_then(|units| Decimal::new(units, number.scale()))
            .map(Into::into)
            .ok_or_else(|| Error::overflow(input.result));
    };
    // The float's exact digits decide, so 2.675, which is really 2.67499…, rounds down.
    let exact = format!("0{:.1100}", number.abs());
    let (digits, point) = (exact.replace('.', "").into_bytes(), exact.find('.').unwrap_or(0) as i64);
    let kept = (point + places).clamp(0, digits.len() as i64 - 1) as usize;
    let mut rounded = digits[..kept].to_vec();
    if !truncates && digits[kept] >= b'5' {
        let carried = rounded.iter().rposition(|digit| *digit != b'9').unwrap_or(0);
        rounded[carried] += 1;
        rounded[carried + 1..].fill(b'0');
    }
    let text = format!("0{}e{}", String::from_utf8_lossy(&rounded), point - kept as i64);
    types::convert(text.into(), types::VARCHAR_MAX, SqlType::Float, None)
        .map(|size| (types::number(&size).unwrap_or(0.0) * number.signum() + 0.0).into())
}

fn angle_type(args: &[Expr]) -> SqlType {
    match widened(args) {
        SqlType::Decimal { .. } => SqlType::Decimal { precision: Decimal::MAX_PRECISION, scale: 18 },
        other => other,
    }
}

fn extreme(input: &Input, wanted: Ordering) -> Result<SqlValue> {
    let beats = |a, b| types::compare(a, b, input.collation) == Some(wanted);
    let values = input.values.iter().filter(|value| !value.is_null());
    Ok(values.reduce(|best, value| if beats(value, best) { value } else { best }).cloned().into())
}

/// For the types that PostgreSQL orders as SQL Server does.
fn extreme_on_postgres(name: &str, args: &[Expr]) -> Option<String> {
    let differs = matches!(family(args[0].ty), Family::Text | Family::Binary | Family::Offset | Family::Guid);
    (!differs).then(|| super::text_postgres::call(name, args))
}

fn is_numeric(input: &Input) -> Result<SqlValue> {
    let is_numeric = match &input.values[0] {
        SqlValue::Text(text) if matches!(text.trim_matches(' '), "+" | "-" | ".") => true,
        SqlValue::Text(text) => {
            let converts = |to| types::convert(text.as_str().into(), input.types[0], to, None).is_ok();
            !text.trim_matches(' ').is_empty() && (converts(SqlType::Float) || converts(SqlType::Money))
        }
        other => types::number(other).is_some(),
    };
    Ok(i32::from(is_numeric).into())
}

fn is_numeric_on_postgres(args: &[Expr], _: SqlType) -> Option<String> {
    if !types::is_text(args[0].ty) {
        return types::is_number(args[0].ty).then(|| "({0} IS NOT NULL)::int".into());
    }
    let [float, money] =
        [SqlType::Float, SqlType::Money].map(|to| super::conversion::try_on_postgres(args, to));
    let converts =
        format!("{} IS NOT NULL OR {} IS NOT NULL OR btrim({{0}}) IN ('+', '-', '.')", float?, money?);
    Some(format!("coalesce(btrim({{0}}) <> '' AND ({converts}), false)::int"))
}
