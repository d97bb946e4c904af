//! String functions. They count characters, as under a collation with `_SC` in its name.

use rowtide_model::tsql::{Length, SqlType, SqlValue};

use super::Takes::{BigInt, Int, Text, TextOrBinary};
use super::{Builtin, Input, MAX_VALUE_BYTES, int, literal_int, text_postgres as postgres};
use crate::error::{Error, Result};
use crate::tree::Expr;
use crate::types::{self, Collation, limit, text_type, varying};

pub(super) const ALL: &[Builtin] = &[
    Builtin::new("len", &[TextOrBinary], count_type, length).sql_by(postgres::length),
    Builtin::new("substring", &[TextOrBinary, BigInt, BigInt], cut_type, substring)
        .sql_by(postgres::substring),
    Builtin::new("left", &[Text, BigInt], cut_type, left).sql_by(postgres::left),
    Builtin::new("right", &[Text, BigInt], cut_type, right).sql_by(postgres::right),
    Builtin::new("upper", &[Text], same_length, upper).sql(postgres::UPPER),
    Builtin::new("lower", &[Text], same_length, lower).sql_by(postgres::lower),
    Builtin::new("ltrim", &[Text, Text], same_length, |input| trim(input, true, false))
        .sql_by(|args, _| postgres::trim("ltrim", args))
        .arguments(1, 2),
    Builtin::new("rtrim", &[Text, Text], same_length, |input| trim(input, false, true))
        .sql_by(|args, _| postgres::trim("rtrim", args))
        .arguments(1, 2),
    Builtin::new("trim", &[Text, Text], same_length, |input| trim(input, true, true))
        .sql_by(|args, _| postgres::trim("btrim", args))
        .arguments(1, 2),
    Builtin::new("reverse", &[Text], same_length, reverse).sql("reverse({0})"),
    Builtin::new("replicate", &[Text, BigInt], replicated_type, replicate).sql_by(postgres::replicate),
    Builtin::new("space", &[Int], |_| text_type(false, Some(8000)), space)
        .sql("(CASE WHEN {0} >= 0 THEN repeat(' ', least({0}, 8000)) END)"),
    Builtin::new("charindex", &[Text, Text, BigInt], |args| count_type(&args[1..]), index_of)
        .sql_by(postgres::index_of)
        .arguments(2, 3),
    Builtin::new("replace", &[Text, Text, Text], longest_type, replace).sql_by(postgres::replace),
    Builtin::new("stuff", &[Text, BigInt, BigInt, Text], |args| joined_type([&args[0], &args[3]], 0), stuff)
        .sql_by(postgres::stuff)
        .taking_nulls(),
    Builtin::new("translate", &[Text, Text, Text], longest_type, translate),
    Builtin::new("concat", &[Text], |args| joined_type(args, 0), |input| join(input.values, ""))
        .sql_by(postgres::concat)
        .arguments(2, 254)
        .taking_nulls(),
    Builtin::new("concat_ws", &[Text], |args| joined_type(args, args.len() - 3), join_with_first)
        .sql_by(postgres::concat_with_first)
        .arguments(3, 254)
        .taking_nulls(),
    Builtin::new("ascii", &[Text], int, first_byte).sql_by(postgres::first_byte),
    Builtin::new("unicode", &[Text], int, first_code_point).sql("ascii(nullif({0}, ''))"),
    Builtin::new("char", &[Int], |_| SqlType::Char(1), of_byte)
        .sql(r"(CASE WHEN {0} BETWEEN 0 AND 255 THEN convert_from(set_byte('\x00', 0, {0}), 'WIN1252') END)"),
    Builtin::new("nchar", &[Int], |_| text_type(true, Some(2)), of_code_point)
        .sql("(CASE WHEN {0} BETWEEN 0 AND 1114111 THEN chr({0}) END)"),
    Builtin::new("quotename", &[Text, Text], |_| text_type(true, Some(258)), quote_name)
        .sql_by(postgres::quote_name)
        .arguments(1, 2),
    Builtin::new("parsename", &[Text, Int], |_| SqlType::SYSNAME, name_part),
    // What STRING_SPLIT reads on SQLite.
    Builtin::new("split parts", &[Text, Text], |_| types::NVARCHAR_MAX, parts_as_json).taking_nulls(),
];

pub(super) fn count_type(args: &[Expr]) -> SqlType {
    if args[0].ty.length() == Some(Length::Max) { SqlType::BigInt } else { SqlType::Int }
}

fn same_length(args: &[Expr]) -> SqlType {
    varying(args[0].ty, limit(args[0].ty))
}

/// The last argument is how much is kept.
fn cut_type(args: &[Expr]) -> SqlType {
    let count = literal_int(args.last()).and_then(|count| usize::try_from(count).ok());
    varying(args[0].ty, limit(args[0].ty).map(|limit| limit.min(count.unwrap_or(limit))))
}

fn replicated_type(args: &[Expr]) -> SqlType {
    let times = literal_int(args.get(1)).map_or(8000, |times| times.clamp(0, 8000) as usize);
    varying(args[0].ty, limit(args[0].ty).map(|limit| limit * times))
}

fn longest_type(args: &[Expr]) -> SqlType {
    varying(joined_type(args, 0), limit(args[0].ty).map(|_| 8000))
}

/// Holds all of `parts`, and the first of them `more` times more.
fn joined_type<'a>(parts: impl IntoIterator<Item = &'a Expr>, more: usize) -> SqlType {
    let parts: Vec<_> = parts.into_iter().map(|part| part.ty).collect();
    let total = parts.iter().chain(std::iter::repeat_n(&parts[0], more)).map(|part| limit(*part)).sum();
    varying(parts.iter().copied().reduce(types::higher).unwrap_or(parts[0]), total)
}

/// The character in lower case, if the collation ignores case.
pub(super) fn fold(character: char, collation: Collation) -> char {
    if collation == Collation::Blind {
        character.to_lowercase().next().unwrap_or(character)
    } else {
        character
    }
}

fn folded(text: &str, collation: Collation) -> Vec<char> {
    text.chars().map(|character| fold(character, collation)).collect()
}

/// SQL Server maps one character to one, so ß stays.
fn upper(input: &Input) -> Result<SqlValue> {
    let upper = |character: char| {
        let mut upper = character.to_uppercase();
        if upper.len() == 1 { upper.next().unwrap_or(character) } else { character }
    };
    Ok(input.text(0).chars().map(upper).collect::<String>().into())
}

fn lower(input: &Input) -> Result<SqlValue> {
    Ok(String::from_iter(folded(input.text(0), Collation::Blind)).into())
}

fn reverse(input: &Input) -> Result<SqlValue> {
    Ok(input.text(0).chars().rev().collect::<String>().into())
}

fn slice(text: &str, skipped: usize, count: usize) -> String {
    text.chars().skip(skipped).take(count).collect()
}

fn count(input: &Input, index: usize) -> Result<usize> {
    usize::try_from(input.int(index))
        .map_err(|_| Error::new(537, "Invalid length parameter passed to the LEFT or SUBSTRING function."))
}

fn length(input: &Input) -> Result<SqlValue> {
    let length = match &input.values[0] {
        SqlValue::Bytes(bytes) => bytes.iter().rposition(|byte| *byte != b' ').map_or(0, |last| last + 1),
        _ => input.text(0).trim_end_matches(' ').chars().count(),
    };
    Ok((length as i64).into())
}

/// A start before the first character uses up some of the length.
fn substring(input: &Input) -> Result<SqlValue> {
    let before = input.int(1).saturating_sub(1);
    let (skipped, taken) =
        (before.max(0) as usize, count(input, 2)?.saturating_sub(before.min(0).unsigned_abs() as usize));
    Ok(match &input.values[0] {
        SqlValue::Bytes(bytes) => bytes.iter().skip(skipped).take(taken).copied().collect::<Vec<_>>().into(),
        _ => slice(input.text(0), skipped, taken).into(),
    })
}

fn left(input: &Input) -> Result<SqlValue> {
    Ok(slice(input.text(0), 0, count(input, 1)?).into())
}

fn right(input: &Input) -> Result<SqlValue> {
    Ok(slice(input.text(0), input.text(0).chars().count().saturating_sub(count(input, 1)?), usize::MAX)
        .into())
}

fn trim(input: &Input, start: bool, end: bool) -> Result<SqlValue> {
    let unwanted = folded(if input.values.len() > 1 { input.text(1) } else { " " }, input.collation);
    let is_unwanted = |character| unwanted.contains(&fold(character, input.collation));
    let text = if start { input.text(0).trim_start_matches(is_unwanted) } else { input.text(0) };
    Ok(if end { text.trim_end_matches(is_unwanted) } else { text }.into())
}

fn replicate(input: &Input) -> Result<SqlValue> {
    repeated(input.text(0), input.int(1), input.result)
}

fn space(input: &Input) -> Result<SqlValue> {
    repeated(" ", input.int(0), input.result)
}

fn repeated(text: &str, times: i64, result: SqlType) -> Result<SqlValue> {
    let Ok(times) = usize::try_from(times) else { return Ok(SqlValue::Null) };
    let times = times.min(limit(result).unwrap_or(usize::MAX));
    if text.len().saturating_mul(times) > MAX_VALUE_BYTES {
        Err(Error::overflow(result))
    } else {
        Ok(text.repeat(times).into())
    }
}

fn index_of(input: &Input) -> Result<SqlValue> {
    let [wanted, text] = [0, 1].map(|index| folded(input.text(index), input.collation));
    let skipped = input.int(2).max(1) as usize - 1;
    let found = (!wanted.is_empty())
        .then(|| text.windows(wanted.len()).skip(skipped).position(|window| window == wanted));
    Ok(found.flatten().map_or(0, |index| (skipped + index + 1) as i64).into())
}

fn replace(input: &Input) -> Result<SqlValue> {
    let [text, wanted] = [0, 1].map(|index| folded(input.text(index), input.collation));
    let (mut result, mut matched_until) = (String::new(), 0);
    for (index, character) in input.text(0).chars().enumerate() {
        if index < matched_until {
            continue;
        } else if !wanted.is_empty() && text[index..].starts_with(&wanted) {
            matched_until = index + wanted.len();
            result.push_str(input.text(2));
        } else {
            result.push(character);
        }
        if result.len() > MAX_VALUE_BYTES {
            return Err(Error::overflow(input.result));
        }
    }
    Ok(result.into())
}

fn stuff(input: &Input) -> Result<SqlValue> {
    let (text, start, removed) = (input.text(0), input.int(1), input.optional_int(2).unwrap_or(-1));
    if start < 1 || start > text.chars().count() as i64 || removed < 0 {
        return Ok(SqlValue::Null);
    }
    let kept = start as usize - 1;
    Ok((slice(text, 0, kept)
        + input.text(3)
        + &slice(text, kept.saturating_add(removed as usize), usize::MAX))
        .into())
}

fn translate(input: &Input) -> Result<SqlValue> {
    let (from, to): (_, Vec<_>) = (folded(input.text(1), input.collation), input.text(2).chars().collect());
    if from.len() != to.len() {
        return Err(Error::new(
            9828,
            "The second and third arguments of the TRANSLATE built-in function must \
             contain an equal number of characters.",
        ));
    }
    let mapped = |character| {
        from.iter()
            .position(|known| *known == fold(character, input.collation))
            .map_or(character, |index| to[index])
    };
    Ok(input.text(0).chars().map(mapped).collect::<String>().into())
}

fn join_with_first(input: &Input) -> Result<SqlValue> {
    join(&input.values[1..], input.text(0))
}

fn join(values: &[SqlValue], separator: &str) -> Result<SqlValue> {
    let parts: Vec<_> = values
        .iter()
        .filter_map(|value| if let SqlValue::Text(text) = value { Some(text.as_str()) } else { None })
        .collect();
    match parts.iter().map(|part| part.len() + separator.len()).sum::<usize>() {
        ..=MAX_VALUE_BYTES => Ok(parts.join(separator).into()),
        _ => Err(Error::overflow(types::NVARCHAR_MAX)),
    }
}

pub(super) fn quote_marks(mark: &str) -> Option<(char, char)> {
    let mark = mark.chars().next().unwrap_or('[');
    let pairs = [('[', ']'), ('(', ')'), ('<', '>'), ('{', '}'), ('\'', '\''), ('"', '"'), ('`', '`')];
    pairs.into_iter().find(|(open, close)| mark == *open || mark == *close)
}

fn quote_name(input: &Input) -> Result<SqlValue> {
    let marks = quote_marks(input.text(1)).filter(|_| input.text(0).chars().count() <= 128);
    Ok(marks
        .map(|(open, close)| {
            format!("{open}{}{close}", input.text(0).replace(close, &format!("{close}{close}")))
        })
        .into())
}

fn name_part(input: &Input) -> Result<SqlValue> {
    let Some(name) = crate::syntax::parse_name(input.text(0)) else { return Ok(SqlValue::Null) };
    let parts = [Some(name.name), name.schema, name.database, name.server];
    Ok((1..).zip(parts).find(|(place, _)| *place == input.int(1)).and_then(|(_, part)| part).into())
}

fn parts_as_json(input: &Input) -> Result<SqlValue> {
    if input.text(1).chars().count() != 1 {
        return Err(Error::new(214, super::tables::BAD_SEPARATOR));
    }
    let parts = serde_json::Value::from_iter(input.text(0).split(input.text(1)));
    Ok((!input.values[0].is_null()).then(|| parts.to_string()).into())
}

fn first_byte(input: &Input) -> Result<SqlValue> {
    let byte = |first| i32::from(types::code_page_byte(first).unwrap_or(b'?'));
    Ok(input.text(0).chars().next().map(byte).into())
}

fn first_code_point(input: &Input) -> Result<SqlValue> {
    Ok(input.text(0).chars().next().map(|first| first as i32).into())
}

fn of_byte(input: &Input) -> Result<SqlValue> {
    Ok(u8::try_from(input.int(0)).ok().map(types::code_page_character).map(String::from).into())
}

fn of_code_point(input: &Input) -> Result<SqlValue> {
    Ok(u32::try_from(input.int(0)).ok().and_then(char::from_u32).map(String::from).into())
}
