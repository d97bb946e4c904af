//! `LIKE` and `PATINDEX`.

use std::fmt::Write;

use rowtide_db::sqlite::compare_blind;
use rowtide_model::tsql::{SqlType, SqlValue};

use super::Takes::Text;
use super::text::{count_type, fold};
use super::text_postgres::folded;
use super::{Builtin, Input};
use crate::error::{Error, Result};
use crate::tree::{Expr, Op};
use crate::types::{self, Collation, NVARCHAR_MAX};

pub(super) const ALL: &[Builtin] = &[
    Builtin::new("is like", &[Text, Text, Text], |_| SqlType::Bit, is_like).sql_by(like_on_postgres),
    Builtin::new(
        "like regex",
        &[Text, Text, Text],
        |_| NVARCHAR_MAX,
        |input| Ok(Pattern::of(input)?.regex().into()),
    ),
    Builtin::new("patindex", &[Text, Text], |args| count_type(&args[1..]), pattern_index)
        .sql_by(pattern_index_on_postgres),
];

/// PostgreSQL's `LIKE` has no `[…]`, so a pattern that does not vary is sent as a regular expression.
/// This computes it, for the hole after those of the arguments.
pub fn like_as_regex(like: &Expr) -> Expr {
    let collation = Collation::of(&like.args);
    let mut args = like.args.clone();
    let no_text = Expr::literal("", args[0].ty);
    args[0] = Expr { collation, ..Expr::new(Op::Collate, vec![no_text], args[0].ty) };
    args[1..].iter_mut().for_each(|arg| arg.collation = collation);
    Expr::new(Op::Function(super::named("like regex")), args, NVARCHAR_MAX)
}

/// Whether `text` is `LIKE pattern`, ignoring case.
pub fn like(text: &str, pattern: &str) -> bool {
    Pattern::new(pattern, None, Collation::Blind, true).matches(text)
}

enum Piece {
    AnyRun,
    /// One character that is, or with `true` is not, in one of these ranges.
    Class(bool, Vec<(char, char)>),
}

struct Pattern {
    pieces: Vec<Piece>,
    collation: Collation,
    /// Trailing spaces of the text do not count, as for all but Unicode text.
    pads: bool,
}

impl Pattern {
    /// The arguments are the text, the pattern and perhaps the escape.
    fn of(input: &Input) -> Result<Pattern> {
        if input.values.len() > 2 && input.text(2).chars().count() != 1 {
            let message = format!(
                "The invalid escape character \"{}\" was specified in a LIKE predicate.",
                input.text(2)
            );
            return Err(Error::new(506, message));
        }
        let pads = !input.types.iter().copied().any(types::is_national);
        Ok(Pattern::new(input.text(1), input.text(2).chars().next(), input.collation, pads))
    }

    fn new(pattern: &str, escape: Option<char>, collation: Collation, pads: bool) -> Pattern {
        let exactly =
            |character| Piece::Class(false, vec![(fold(character, collation), fold(character, collation))]);
        let nothing = || Piece::Class(false, Vec::new());
        let (mut pieces, mut characters) = (Vec::new(), pattern.chars());
        while let Some(character) = characters.next() {
            pieces.push(match character {
                _ if Some(character) == escape => characters.next().map_or_else(nothing, exactly),
                '%' => Piece::AnyRun,
                '_' => Piece::Class(true, Vec::new()),
                '[' => match characters.as_str().split_once(']') {
                    Some((inside, rest)) => {
                        characters = rest.chars();
                        class(inside, collation)
                    }
                    None => nothing(),
                },
                _ => exactly(character),
            });
        }
        Pattern { pieces, collation, pads }
    }

    fn matches(&self, text: &str) -> bool {
        let text: Vec<_> = text.chars().map(|character| fold(character, self.collation)).collect();
        self.matches_folded(&self.pieces, &text)
    }

    /// After a mismatch only the last `%` needs to take more, so this never backtracks far.
    fn matches_folded(&self, pieces: &[Piece], text: &[char]) -> bool {
        let (mut piece, mut at, mut retry) = (0, 0, None);
        loop {
            match (pieces.get(piece), text.get(at)) {
                (Some(Piece::AnyRun), _) => (retry, piece) = (Some((piece + 1, at)), piece + 1),
                (Some(Piece::Class(is_negated, ranges)), Some(character))
                    if ranges.iter().any(|(low, high)| (low..=high).contains(&character)) != *is_negated =>
                {
                    (piece, at) = (piece + 1, at + 1);
                }
                (None, _) if text[at..].iter().all(|character| self.pads && *character == ' ') => {
                    return true;
                }
                _ => match retry {
                    Some((after_run, start)) if start < text.len() => {
                        (piece, at, retry) = (after_run, start + 1, Some((after_run, start + 1)));
                    }
                    _ => return false,
                },
            }
        }
    }

    fn regex(&self) -> String {
        let literal = |character: char| match character.is_ascii_alphanumeric() {
            true => character.to_string(),
            false => format!("\\U{:08x}", u32::from(character)),
        };
        let mut regex = String::from("^");
        for piece in &self.pieces {
            match piece {
                Piece::AnyRun => regex.push_str(".*"),
                Piece::Class(is_negated, ranges) => match (is_negated, &ranges[..]) {
                    (true, []) => regex.push('.'),
                    (false, []) => regex.push_str("(?!.)."),
                    (false, [(low, high)]) if low == high => regex.push_str(&literal(*low)),
                    _ => {
                        let ranges: String =
                            ranges.iter().map(|(low, high)| literal(*low) + "-" + &literal(*high)).collect();
                        let _ = write!(regex, "[{}{ranges}]", if *is_negated { "^" } else { "" });
                    }
                },
            }
        }
        regex + if self.pads { " *$" } else { "$" }
    }
}

/// A range follows the collation, so `[a-z]` has the accented Latin letters too.
fn class(inside: &str, collation: Collation) -> Piece {
    let members = inside.strip_prefix('^').filter(|rest| !rest.is_empty());
    let characters: Vec<_> =
        members.unwrap_or(inside).chars().map(|character| fold(character, collation)).collect();
    let (mut ranges, mut rest) = (Vec::new(), &characters[..]);
    while let [low, tail @ ..] = rest {
        let (high, tail) = if let ['-', high, tail @ ..] = tail { (high, tail) } else { (low, tail) };
        ranges.extend((low <= high).then_some((*low, *high)));
        if collation == Collation::Blind && low < high {
            let precedes = |a: &char, b: &char| {
                compare_blind(a.encode_utf8(&mut [0; 4]), b.encode_utf8(&mut [0; 4])).is_le()
            };
            let accented =
                ('\u{df}'..='\u{17f}').filter(|letter| precedes(low, letter) && precedes(letter, high));
            ranges.extend(accented.map(|letter| (letter, letter)));
        }
        rest = tail;
    }
    Piece::Class(members.is_some(), ranges)
}

fn is_like(input: &Input) -> Result<SqlValue> {
    Ok(Pattern::of(input)?.matches(input.text(0)).into())
}

fn pattern_index(input: &Input) -> Result<SqlValue> {
    let pattern = Pattern::new(input.text(0), None, input.collation, true);
    let text: Vec<_> = input.text(1).chars().map(|character| fold(character, input.collation)).collect();
    let runs = pattern.pieces.iter().take_while(|piece| matches!(piece, Piece::AnyRun)).count();
    if runs > 0 && runs == pattern.pieces.len() {
        return Ok(1.into());
    }
    let last_start = if runs > 0 { text.len() } else { 0 };
    let start =
        (0..=last_start).find(|start| pattern.matches_folded(&pattern.pieces[runs..], &text[*start..]));
    Ok(start.map_or(0, |start| start as i64 + 1).into())
}

fn like_on_postgres(args: &[Expr], _: SqlType) -> Option<String> {
    let [value, pattern] = ["{0}", "{1}"].map(|hole| folded(hole, Collation::of(args)));
    let pads = !args.iter().any(|arg| types::is_national(arg.ty));
    match args[1..].iter().any(|arg| arg.varies) {
        true => (args.len() == 2).then(|| format!("pg_temp.tsql_like({value}, {pattern}, {pads})")),
        false => Some(format!("({value} ~ {{{}}})", args.len())),
    }
}

fn pattern_index_on_postgres(args: &[Expr], result: SqlType) -> Option<String> {
    let (SqlValue::Text(pattern), collation) = (args[0].as_literal()?, Collation::of(args)) else {
        return None;
    };
    let rest = pattern.trim_start_matches('%');
    let regex = Pattern::new(if rest.is_empty() { pattern } else { rest }, None, collation, true).regex();
    let before = if rest.len() < pattern.len() { ".*?" } else { "" };
    let text = folded("{1}", collation);
    let found = format!("length(substring({text} FROM '^({before})(?={})')) + 1", &regex[1..]);
    Some(super::fit_on_postgres(&format!("coalesce({found}, 0 * length({{1}}))"), result))
}
