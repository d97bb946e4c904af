//! The string functions in PostgreSQL's SQL.

use rowtide_model::tsql::{SqlType, SqlValue};

use super::{conversion, fit_on_postgres, text};
use crate::tree::Expr;
use crate::types::{self, Collation};

/// ICU would make two letters of ß, so it hides behind a noncharacter.
pub(super) const UPPER: &str =
    r#"translate(upper(translate({0}, 'ß', U&'\FDD0') COLLATE "und-x-icu"), U&'\FDD0', 'ß')"#;

/// The text in lower case, if the collation ignores case.
pub(super) fn folded(text: &str, collation: Collation) -> String {
    // ICU gives İ two characters, and Σ another form at the end of a word.
    match collation {
        Collation::Blind => format!("lower(translate({text}, 'İΣ', 'iσ') COLLATE \"und-x-icu\")"),
        _ => text.into(),
    }
}

/// A call that takes all of the arguments.
pub(super) fn call(function: &str, args: &[Expr]) -> String {
    let holes: Vec<_> = (0..args.len()).map(|index| format!("{{{index}}}")).collect();
    format!("{function}({})", holes.join(", "))
}

/// A position or a length, which PostgreSQL takes only as an `int`.
fn place(hole: usize) -> String {
    format!("int8larger(int8smaller({{{hole}}}, 2147483647), -2147483647)::int")
}

fn cut(text: &str, result: SqlType) -> Option<String> {
    Some(types::limit(result).map_or(text.into(), |limit| format!("left({text}, {limit})")))
}

pub(super) fn length(args: &[Expr], result: SqlType) -> Option<String> {
    let space = if types::is_text(args[0].ty) { "' '" } else { "' '::bytea" };
    Some(fit_on_postgres(&format!("length(rtrim({{0}}, {space}))"), result))
}

pub(super) fn substring(_: &[Expr], _: SqlType) -> Option<String> {
    Some(format!("substr({{0}}, {}, {})", place(1), place(2)))
}

pub(super) fn left(_: &[Expr], _: SqlType) -> Option<String> {
    Some(format!("substr({{0}}, 1, {})", place(1)))
}

/// PostgreSQL's own takes a negative length.
pub(super) fn right(_: &[Expr], _: SqlType) -> Option<String> {
    Some(format!("reverse(substr(reverse({{0}}), 1, {}))", place(1)))
}

pub(super) fn lower(_: &[Expr], _: SqlType) -> Option<String> {
    Some(folded("{0}", Collation::Blind))
}

pub(super) fn trim(function: &str, args: &[Expr]) -> Option<String> {
    let unwanted = match (args.len(), Collation::of(args)) {
        (1, _) => "' '",
        (_, Collation::Blind) => r#"lower({1} COLLATE "und-x-icu") || upper({1} COLLATE "und-x-icu")"#,
        _ => "{1}",
    };
    Some(format!("{function}({{0}}, {unwanted})"))
}

pub(super) fn replicate(_: &[Expr], result: SqlType) -> Option<String> {
    let times = types::limit(result).map_or(place(1), |limit| format!("least({{1}}, {limit})::int"));
    cut(&format!("(CASE WHEN {{1}} >= 0 THEN repeat({{0}}, {times}) END)"), result)
}

pub(super) fn index_of(args: &[Expr], result: SqlType) -> Option<String> {
    let [wanted, text] = ["{0}", "{1}"].map(|hole| folded(hole, Collation::of(args)));
    let start = if args.len() > 2 { place(2) } else { "1".into() };
    Some(fit_on_postgres(&format!("pg_temp.tsql_charindex({wanted}, {text}, {start})"), result))
}

pub(super) fn replace(args: &[Expr], result: SqlType) -> Option<String> {
    let function = if Collation::of(args) == Collation::Blind { "pg_temp.tsql_replace" } else { "replace" };
    cut(&call(function, args), result)
}

pub(super) fn stuff(_: &[Expr], result: SqlType) -> Option<String> {
    let stuffed = "overlay({0} PLACING coalesce({3}, '') FROM {1}::int FOR least({2}, length({0}))::int)";
    cut(&format!("(CASE WHEN {{1}} BETWEEN 1 AND length({{0}}) AND {{2}} >= 0 THEN {stuffed} END)"), result)
}

pub(super) fn concat(args: &[Expr], result: SqlType) -> Option<String> {
    cut(&call("concat", args), result)
}

pub(super) fn concat_with_first(args: &[Expr], result: SqlType) -> Option<String> {
    cut(&call("concat_ws", args).replace("{0}", "coalesce({0}, '')"), result)
}

pub(super) fn first_byte(args: &[Expr], _: SqlType) -> Option<String> {
    let first = conversion::to_text(args[0].ty, types::text_type(false, Some(1)), None)?;
    Some(format!("get_byte(convert_to(nullif({first}, ''), 'WIN1252'), 0)"))
}

pub(super) fn quote_name(args: &[Expr], _: SqlType) -> Option<String> {
    let mark = match args.get(1).map(Expr::as_literal) {
        None => "[",
        Some(Some(SqlValue::Text(mark))) => mark,
        Some(_) => return None,
    };
    let [open, close] =
        <[char; 2]>::from(text::quote_marks(mark)?).map(|mark| format!("chr({})", mark as u32));
    let quoted = format!("{open} || replace({{0}}, {close}, {close} || {close}) || {close}");
    Some(format!("(CASE WHEN length({{0}}) <= 128 THEN {quoted} END)"))
}
