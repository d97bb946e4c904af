//! Conversions as functions, and their SQL for PostgreSQL.

use rowtide_db::Engine;
use rowtide_model::tsql::{SqlType, SqlValue};

use super::{Builtin, Input, Takes, as_first, int, literal_int};
use crate::error::{Error, Result, UNSUPPORTED};
use crate::print::postgres_type;
use crate::tree::Expr;
use crate::types::{self, Family, family, is_national, limit};

const VALUE_AND_STYLE: &[Takes] = &[Takes::Any, Takes::Int];

pub(super) const ALL: &[Builtin] = &[
    Builtin::new("to type", VALUE_AND_STYLE, as_first, convert).sql_by(postgres),
    Builtin::new("to type or null", VALUE_AND_STYLE, as_first, try_convert).sql_by(try_on_postgres),
    Builtin::new("to column", &[Takes::Any], as_first, assign).sql_by(assign_on_postgres),
    Builtin::new("trim zeros", &[Takes::Any], as_first, trim_zeros).sql(r"rtrim({0}, '\x00'::bytea)"),
    // A value that compares with a `binary(n)` column, byte by byte, as it would if both were padded.
    Builtin::new("pad zeros", &[Takes::Any, Takes::Int], as_first, pad_zeros),
    Builtin::new("fail if", &[Takes::Any, Takes::Int, Takes::Text], int, fail_if)
        .sql("pg_temp.tsql_fail_if({0}, {1}, {2})")
        .taking_nulls(),
    Builtin::new("datalength", &[Takes::Any], super::text::count_type, data_length)
        .sql_by(data_length_on_postgres),
];

fn convert(input: &Input) -> Result<SqlValue> {
    types::convert(input.values[0].clone(), input.types[0], input.result, input.optional_int(1))
}

fn assign(input: &Input) -> Result<SqlValue> {
    types::assign(input.values[0].clone(), input.types[0], input.result)
}

fn try_convert(input: &Input) -> Result<SqlValue> {
    convert(input)
        .or_else(|error| if error.sql.number == UNSUPPORTED { Err(error) } else { Ok(SqlValue::Null) })
}

fn trim_zeros(input: &Input) -> Result<SqlValue> {
    Ok(if let SqlValue::Bytes(bytes) = &input.values[0] {
        types::trim_zeros(bytes).into()
    } else {
        SqlValue::Null
    })
}

fn pad_zeros(input: &Input) -> Result<SqlValue> {
    let SqlValue::Bytes(mut bytes) = trim_zeros(input)? else { return Ok(SqlValue::Null) };
    bytes.resize(bytes.len().max(input.int(1) as usize), 0);
    Ok(bytes.into())
}

fn fail_if(input: &Input) -> Result<SqlValue> {
    if input.values[0] == SqlValue::Bit(true) {
        Err(Error::new(input.int(1) as i32, input.text(2)))
    } else {
        Ok(0.into())
    }
}

fn data_length(input: &Input) -> Result<SqlValue> {
    let length = match &input.values[0] {
        SqlValue::Text(text) if is_national(input.types[0]) => 2 * text.encode_utf16().count(),
        SqlValue::Text(text) => text.chars().count(),
        SqlValue::Bytes(bytes) => bytes.len(),
        // SQL Server counts the four-byte words that the digits need.
        SqlValue::Decimal(number) if !types::is_money(input.types[0]) => {
            1 + 4 * (128 - number.units().unsigned_abs().leading_zeros()).div_ceil(32).max(1) as usize
        }
        _ => types::byte_size(input.types[0]),
    };
    Ok((length as i64).into())
}

/// Rounds a number or timestamp to a type, and fails if it is out of that type's range.
pub fn fit_on_postgres(value: &str, to: SqlType) -> String {
    let rounded =
        |unit: &str| format!("date_bin('{unit}', {value} + interval '{unit}' / 2, timestamp '0001-01-01')");
    match to {
        // There is no one-byte integer, but this overflows an int2 for just the right values.
        SqlType::TinyInt => format!("(({value}::int2 - 128::int2) * 256::int2 / 256 + 128)::int2"),
        SqlType::Money => format!("(({value}::numeric * 10000)::int8 * 0.0001)"),
        SqlType::SmallMoney => format!("(({value}::numeric * 10000)::int4 * 0.0001)"),
        SqlType::Decimal { precision, scale } => format!("{value}::numeric({precision},{scale})"),
        SqlType::DateTime => format!("pg_temp.tsql_datetime({value})"),
        SqlType::SmallDateTime => format!("pg_temp.tsql_smalldatetime(pg_temp.tsql_datetime({value}))"),
        SqlType::DateTime2(digits @ ..6) => {
            rounded(&format!("{} microseconds", 10_u32.pow(6 - u32::from(digits))))
        }
        SqlType::Time(digits @ ..6) => {
            // Unlike `least`, this is NULL for NULL.
            format!("time_smaller({value}::time({digits}), '23:59:59.{}0')", "9".repeat(digits.into()))
        }
        _ => format!("{value}::{}", postgres_type(to)),
    }
}

/// A `datetimeoffset` on PostgreSQL is text, since `timestamptz` forgets the offset.
pub fn text_of_offset(local: &str, offset: &str) -> String {
    format!("(to_char({local}, 'YYYY-MM-DD HH24:MI:SS.US') || {offset})")
}

fn postgres(args: &[Expr], to: SqlType) -> Option<String> {
    let (from, style) = (args[0].ty, literal_int(args.get(1)));
    if args.len() > 1 && style.is_none() {
        return None;
    }
    let days = "(round(extract(epoch FROM {0} - timestamp '1900-01-01') * 300)::float8 / 25920000)";
    let value = match (family(from), family(to)) {
        (_, Family::Text) => return to_text(from, to, style),
        (_, Family::Binary) => return to_binary(from, to, style),
        _ if types::is_temporal(to) => return to_temporal(from, to, style),
        (Family::Text, Family::Guid) => "pg_temp.tsql_guid({0})".into(),
        (Family::Text, _) => format!(
            "pg_temp.tsql_number({{0}}, '{}', '{}')",
            if is_national(from) { "nvarchar" } else { "varchar" },
            to.name()
        ),
        (Family::Binary, Family::Integer) => {
            let digits = 2 * types::byte_size(to);
            let bits = format!(
                "('x' || right(repeat('0', {digits}) || encode({{0}}, 'hex'), {digits}))::bit({})",
                4 * digits
            );
            match to {
                SqlType::SmallInt => format!("(({bits}::int << 16) >> 16)"),
                SqlType::BigInt => format!("{bits}::int8"),
                _ => format!("{bits}::int"),
            }
        }
        (Family::Binary, _) => return None,
        (Family::Bit, _) => "{0}::int".into(),
        (Family::DateTime, Family::Integer) => format!("round({days}::numeric)"),
        (Family::DateTime, Family::Exact) => format!("pg_temp.tsql_exact({days})"),
        (Family::DateTime, _) => days.into(),
        (Family::Float, Family::Exact) => "pg_temp.tsql_exact({0}::float8)".into(),
        (Family::Float | Family::Exact, Family::Integer) if !types::is_money(from) => "trunc({0})".into(),
        _ => "{0}".into(),
    };
    Some(if to == SqlType::Bit { format!("({value} <> 0)") } else { fit_on_postgres(&value, to) })
}

pub(super) fn to_text(from: SqlType, to: SqlType, style: Option<i64>) -> Option<String> {
    let whole = |text: &str| match limit(to) {
        Some(limit) if limit < 42 => {
            let has_star = family(from) == Family::Integer && from != SqlType::BigInt && !is_national(to);
            format!("pg_temp.tsql_whole({text}, {limit}, {has_star})")
        }
        _ => text.into(),
    };
    let longest = types::digits(from).map_or(usize::MAX, |(precision, _)| usize::from(precision) + 3);
    let text = match (family(from), style.unwrap_or(0)) {
        (Family::Text, _) if is_national(from) && !is_national(to) => {
            let beyond_latin1: String = (0x80..0xa0).map(types::code_page_character).collect();
            format!(r"regexp_replace({{0}}, '[^\u0001-\u007f\u00a0-\u00ff{beyond_latin1}]', '?', 'g')")
        }
        (Family::Text, _) => "{0}".into(),
        (Family::Bit, _) => "{0}::int::text".into(),
        (Family::Exact, 0) if types::is_money(from) => whole("round({0}, 2)::text"),
        (Family::Exact, 2 | 126) if types::is_money(from) => whole("round({0}, 4)::text"),
        (Family::Exact, _) if types::is_money(from) => whole("to_char({0}, 'FM999,999,999,999,990.00')"),
        (Family::Integer | Family::Exact, _) => {
            let text = types::digits(from).filter(|_| family(from) == Family::Exact);
            let text = text.map_or("{0}::text".into(), |(_, scale)| format!("round({{0}}, {scale})::text"));
            if limit(to).is_some_and(|limit| limit < longest) { whole(&text) } else { text }
        }
        (Family::Float, 0) => whole("pg_temp.tsql_float_text({0}::float8)"),
        (Family::Guid, _) if limit(to).is_some_and(|limit| limit < 36) => whole("{0}::text"),
        (Family::Guid, _) => "upper({0}::text)".into(),
        (Family::Binary, style @ (1 | 2)) => {
            let hex = format!("('{}' || upper(encode({{0}}, 'hex')))", if style == 1 { "0x" } else { "" });
            limit(to).map_or(hex.clone(), |limit| format!("left({hex}, {})", limit & !1))
        }
        (Family::Binary, 0) if !is_national(to) => "convert_from({0}, 'WIN1252')".into(),
        (Family::Float | Family::Binary, _) => return None,
        _ => date_text(from, style)?,
    };
    Some(match limit(to) {
        Some(limit) if types::is_fixed_length(to) => format!("rpad({text}, {limit})"),
        Some(limit) => format!("left({text}, {limit})"),
        None => text,
    })
}

/// `to_char` cannot pad with spaces or drop a zero fraction, so a `~` marks those places.
fn date_text(from: SqlType, style: Option<i64>) -> Option<String> {
    let pattern = types::date_pattern(from, style).ok()?;
    let digits = if types::is_old_datetime(from) { 3 } else { from.second_digits().unwrap_or(0) };
    let fraction = if digits == 7 { r#"US"0""#.into() } else { format!("FF{digits}") };
    let field = |field: char| match field {
        'f' => fraction.clone(),
        'o' if digits > 0 => format!("~.{fraction}"),
        'o' | 'z' => String::new(),
        'T' | 'Z' => format!("\"{field}\""),
        _ => {
            let names = ["YYYY", "YY", "MM", "Mon", "DD", "~DD", "HH24", "~HH12", "MI", "SS", "AM"];
            "YymbdeHlMSp".find(field).map_or(field.into(), |index| names[index].into())
        }
    };
    let local = if pattern.ends_with('Z') {
        "{0}::timestamptz::timestamp".into()
    } else {
        super::date_part::local(from, 0)
    };
    let mut text = format!("to_char({local}, '{}')", pattern.chars().map(field).collect::<String>());
    if text.contains('~') {
        text = format!(r"replace(replace(regexp_replace({text}, '~\.0+(?!\d)', ''), '~0', ' '), '~', '')");
    }
    Some(if pattern.ends_with('z') { format!("({text} || right({{0}}, 6))") } else { text })
}

fn to_binary(from: SqlType, to: SqlType, style: Option<i64>) -> Option<String> {
    let bytes = match (family(from), style.unwrap_or(0)) {
        (Family::Binary, _) => "{0}",
        (Family::Text, 0) if !is_national(from) => "convert_to({0}, 'WIN1252')",
        (Family::Text, 0) => "pg_temp.tsql_utf16({0})",
        (Family::Text, 1) => r"decode(regexp_replace('!' || {0}, '^!0[xX]', ''), 'hex')",
        (Family::Text, 2) => "decode({0}, 'hex')",
        (Family::Integer, _) => {
            let size = types::byte_size(from);
            let kept = limit(to).map_or(size, |limit| limit.min(size));
            let zeros = if types::is_fixed_length(to) { limit(to)? - kept } else { 0 };
            return Some(format!(
                "(decode(repeat('00', {zeros}), 'hex') || substr(int8send({{0}}), {}))",
                9 - kept
            ));
        }
        _ => return None,
    };
    Some(match limit(to) {
        Some(limit) if types::is_fixed_length(to) => {
            format!("substr({bytes} || decode(repeat('00', {limit}), 'hex'), 1, {limit})")
        }
        Some(limit) => format!("substr({bytes}, 1, {limit})"),
        None => bytes.into(),
    })
}

fn to_temporal(from: SqlType, to: SqlType, style: Option<i64>) -> Option<String> {
    let (local, offset) = match (family(from), style.unwrap_or(0)) {
        (Family::Text, style @ (0 | 20 | 21 | 23 | 101 | 103..=105 | 110 | 112 | 120 | 121 | 126 | 127)) => (
            format!(
                "pg_temp.tsql_moment({{0}}, {}, {}, {})",
                types::is_old_datetime(to),
                (103..=105).contains(&style),
                style > 0
            ),
            r"coalesce(substring({0} FROM '([+-]\d\d:\d\d) *$'), '+00:00')",
        ),
        (Family::Text | Family::Binary, _) | (Family::Offset, 1..) => return None,
        (Family::Offset, _) => (super::date_part::local(from, 0), "right({0}, 6)"),
        (Family::Bit, _) => return None,
        _ if types::is_number(from) => {
            ("(timestamp '1900-01-01' + {0}::float8 * interval '1 day')".into(), "")
        }
        _ => (super::date_part::local(from, 0), "'+00:00'"),
    };
    Some(match to {
        SqlType::DateTimeOffset(digits) => {
            text_of_offset(&fit_on_postgres(&local, SqlType::DateTime2(digits)), offset)
        }
        _ => fit_on_postgres(&local, to),
    })
}

fn assign_on_postgres(args: &[Expr], to: SqlType) -> Option<String> {
    let converted = postgres(args, to)?;
    Some(match (limit(to), family(args[0].ty) == family(to)) {
        (Some(limit), true) => {
            converted.replace("{0}", &format!("pg_temp.tsql_storable({{0}}, {limit}, {})", is_national(to)))
        }
        _ => converted,
    })
}

pub(super) fn try_on_postgres(args: &[Expr], to: SqlType) -> Option<String> {
    let cast = Engine::Postgres.text(&postgres(args, to)?.replace("{0}", "$1"));
    Some(format!("pg_temp.tsql_try({cast}, {{0}}, NULL::{})", postgres_type(to)))
}

fn data_length_on_postgres(args: &[Expr], result: SqlType) -> Option<String> {
    let length = match family(args[0].ty) {
        Family::Text if is_national(args[0].ty) => {
            r"2 * length(regexp_replace({0}, '[\U00010000-\U0010FFFF]', '..', 'g'))".into()
        }
        Family::Text | Family::Binary => "length({0})".into(),
        Family::Exact => return None,
        _ => format!("CASE WHEN {{0}} IS NOT NULL THEN {} END", types::byte_size(args[0].ty)),
    };
    Some(format!("({length})::{}", postgres_type(result)))
}
