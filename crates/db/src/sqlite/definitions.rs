//! The parts of stored `CREATE` statements that no pragma reports: expressions and conditions.
//!
//! SQLite has accepted the text already, so splitting it at the top level is enough.

/// A word, a quoted name, a literal, one sign, or a whole bracketed group.
pub(super) type Token<'a> = &'a str;

/// Splits SQL, leaving out spaces and comments.
pub(super) fn tokens(sql: &str) -> Vec<Token<'_>> {
    let mut tokens = Vec::new();
    let (mut at, mut depth, mut start) = (0, 0, 0);
    while at < sql.len() {
        let length = piece_length(&sql[at..]);
        let piece = &sql[at..at + length];
        if depth == 0 {
            start = at;
        }
        depth += i32::from(piece == "(") - i32::from(piece == ")");
        at += length;
        if depth == 0
            && !piece.trim_ascii().is_empty()
            && !piece.starts_with("--")
            && !piece.starts_with("/*")
        {
            tokens.push(&sql[start..at]);
        }
    }
    tokens
}

fn piece_length(rest: &str) -> usize {
    let through =
        |skip: usize, end: &str| rest[skip..].find(end).map_or(rest.len(), |at| skip + at + end.len());
    let is_word = |character: char| {
        character.is_ascii_alphanumeric() || "_$".contains(character) || !character.is_ascii()
    };
    match rest.as_bytes() {
        [b'-', b'-', ..] => through(2, "\n"),
        [b'/', b'*', ..] => through(2, "*/"),
        [b'[', ..] => through(1, "]"),
        [b'\'' | b'"' | b'`', ..] => {
            let mut end = through(1, &rest[..1]);
            while rest[end..].starts_with(&rest[..1]) {
                end = through(end + 1, &rest[..1]);
            }
            end
        }
        _ => rest.find(|character| !is_word(character)).unwrap_or(rest.len()).max(1),
    }
}

/// The same with groups opened, at any depth.
pub(super) fn leaves(sql: &str) -> Vec<Token<'_>> {
    tokens(sql).into_iter().flat_map(|token| inside(token).map_or_else(|| vec![token], leaves)).collect()
}

fn inside(token: Token<'_>) -> Option<&str> {
    token.strip_prefix('(')?.strip_suffix(')')
}

/// The text of `sql` from one of its tokens through another.
fn between<'a>(sql: &'a str, tokens: &[Token<'a>]) -> &'a str {
    let offset = |token: &str| token.as_ptr().addr() - sql.as_ptr().addr();
    tokens
        .first()
        .zip(tokens.last())
        .map_or("", |(first, last)| &sql[offset(first)..offset(last) + last.len()])
}

pub(super) fn is_word(token: Token, words: &[&str]) -> bool {
    words.iter().any(|word| token.eq_ignore_ascii_case(word))
}

/// A name without its quotes, of which SQLite has four kinds.
pub(super) fn unquote(token: Token) -> String {
    match token.get(..1) {
        Some("[") => token[1..token.len() - 1].to_owned(),
        Some(quote @ ("\"" | "`" | "'")) => token[1..token.len() - 1].replace(&quote.repeat(2), quote),
        _ => token.to_owned(),
    }
}

pub(super) fn names(token: Token, name: &str) -> bool {
    unquote(token).eq_ignore_ascii_case(name)
}

/// What stands between the commas of a statement's first brackets, and the tokens after those.
fn first_list(sql: &str) -> (Vec<Vec<Token<'_>>>, Vec<Token<'_>>) {
    let mut rest = tokens(sql).into_iter().skip_while(|token| inside(token).is_none());
    let items = tokens(rest.next().and_then(inside).unwrap_or(""));
    (items.split(|token| *token == ",").map(<[_]>::to_vec).collect(), rest.collect())
}

/// An index's terms without order and collation, and its `WHERE` condition.
pub(super) fn index_parts(sql: &str) -> (Vec<&str>, Option<&str>) {
    let (mut terms, rest) = first_list(sql);
    for term in &mut terms {
        term.pop_if(|last| is_word(last, &["asc", "desc"]));
        if let [.., keyword, _] = term[..]
            && is_word(keyword, &["collate"])
        {
            term.truncate(term.len() - 2);
        }
    }
    (
        terms.iter().map(|term| between(sql, term)).collect(),
        rest.get(1..).map(|condition| between(sql, condition)),
    )
}

/// A generated column's expression, in brackets.
pub(super) fn generation<'a>(table_sql: &'a str, column: &str) -> Option<&'a str> {
    clause(table_sql, column, "as")
}

pub(crate) fn collation<'a>(table_sql: &'a str, column: &str) -> Option<&'a str> {
    clause(table_sql, column, "collate")
}

/// What follows a keyword in a column's definition.
fn clause<'a>(table_sql: &'a str, column: &str, keyword: &str) -> Option<Token<'a>> {
    let definition = first_list(table_sql)
        .0
        .into_iter()
        .find(|item| item.first().is_some_and(|name| names(name, column)))?;
    definition.windows(2).rfind(|pair| is_word(pair[0], &[keyword])).map(|pair| pair[1])
}

pub(super) fn is_strict(table_sql: &str) -> bool {
    first_list(table_sql).1.iter().any(|option| is_word(option, &["strict"]))
}

/// A table's statement without what its foreign keys point at, which SQLite rewrites when the
/// other table or one of its columns is renamed.
pub(super) fn without_references(table_sql: &str) -> String {
    let (items, options) = first_list(table_sql);
    let items = items.iter().map(|item| {
        let is_keyword = |place: usize, back| place >= back && is_word(item[place - back], &["references"]);
        let is_target = |place| is_keyword(place, 1) || is_keyword(place, 2) && inside(item[place]).is_some();
        (0..item.len())
            .filter(|&place| !is_target(place))
            .map(|place| item[place])
            .collect::<Vec<_>>()
            .join(" ")
    });
    format!("({}) {}", items.collect::<Vec<_>>().join(", "), options.join(" "))
}

/// An index's or a generated column's expression, fit for a trigger: with no table in front of a
/// column, and no text in double quotes, which some programs allow only in definitions.
pub(super) fn for_trigger(expression: &str, table: &str, is_column: impl Fn(&str) -> bool) -> String {
    let (words, mut text, mut copied) = (leaves(expression), String::new(), 0);
    for (place, word) in words.iter().enumerate() {
        let start = word.as_ptr().addr() - expression.as_ptr().addr();
        let mut end = start + word.len();
        let is_other_name = expression[end..].trim_start().starts_with('(')
            || place > 0 && is_word(words[place - 1], &["collate", "as"]);
        let replacement = match words.get(place + 1) {
            Some(&dot @ ".") if names(word, table) || names(word, "main") => {
                end = dot.as_ptr().addr() - expression.as_ptr().addr() + 1;
                String::new()
            }
            _ if word.starts_with('"') && !is_other_name && !is_column(&unquote(word)) => {
                crate::Engine::Sqlite.text(&unquote(word))
            }
            _ => continue,
        };
        text.extend([&expression[copied..start], &replacement]);
        copied = end;
    }
    text + &expression[copied..]
}

/// Whether a trigger fires after its row is written. With no such word, it fires before.
pub(super) fn fires_after(trigger_sql: &str) -> bool {
    let head = tokens(trigger_sql).into_iter().skip(3).take_while(|token| !is_word(token, &["on"]));
    head.into_iter().any(|token| is_word(token, &["after"]))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_index_splits_at_its_own_commas_only() {
        let sql = "CREATE UNIQUE INDEX \"a(\" ON t (substr(a, 1, ')') COLLATE nocase DESC, /* x, */ [b,c]) WHERE d > 1 -- e";
        assert_eq!(index_parts(sql), (vec!["substr(a, 1, ')')", "[b,c]"], Some("d > 1")));
        assert_eq!(index_parts("CREATE UNIQUE INDEX i ON t(größe)"), (vec!["größe"], None));
    }

    #[test]
    fn a_generated_column_is_found_in_any_quotes() {
        let sql =
            "CREATE TABLE t (a DEFAULT 'as', \"G\"\"\" decimal(9, 2) GENERATED ALWAYS AS (a * (2)) STORED)";
        assert_eq!(generation(sql, "g\""), Some("(a * (2))"));
        assert_eq!(generation(sql, "a"), None);
    }

    #[test]
    fn an_expression_loses_its_table_and_its_text_gets_single_quotes() {
        let fitted =
            for_trigger(r#"main."T" . a = "it's" COLLATE "nocase" AND "lower"("a") > 1.5"#, "t", |name| {
                name == "a"
            });
        assert_eq!(fitted, r#" a = 'it''s' COLLATE "nocase" AND "lower"("a") > 1.5"#);
    }

    #[test]
    fn triggers_fire_before_by_default() {
        assert!(fires_after("CREATE TRIGGER x after UPDATE ON t BEGIN SELECT 1; END"));
        assert!(!fires_after("CREATE TRIGGER after INSERT ON t BEGIN SELECT 'after'; END"));
    }
}
