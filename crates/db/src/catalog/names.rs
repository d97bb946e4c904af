//! Names and patterns as people type them, read by the rules of their database.

use rowtide_model::TableName;
use serde::{Deserialize, Serialize};
use wildmatch::WildMatchPattern;

use crate::{Connection, Engine, Error, Result};

/// Stand-ins for unquoted `*` and `?`, so that quoted ones match only themselves.
const ANY_RUN: char = '\u{1}';
const ANY_ONE: char = '\u{2}';

/// PostgreSQL cuts longer identifiers to this many bytes.
pub const POSTGRES_NAME_BYTES: usize = 63;

/// `table` or `schema.table`, where `*` and `?` outside quotes are wildcards.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Pattern {
    /// The one that was typed, or else the search path.
    schemas: Vec<String>,
    table: String,
    ignores_case: bool,
}

impl Pattern {
    pub fn parse(db: &mut Connection, text: &str) -> Result<Pattern> {
        match db.engine() {
            Engine::Postgres => Pattern::read(Engine::Postgres, db.postgres().search_path(), text),
            Engine::Sqlite => Pattern::case_blind("main", text),
        }
    }

    /// By the rules of SQLite and T-SQL.
    pub fn case_blind(default_schema: &str, text: &str) -> Result<Pattern> {
        Pattern::read(Engine::Sqlite, &[default_schema.into()], text)
    }

    fn read(engine: Engine, search_path: &[String], text: &str) -> Result<Pattern> {
        let (schemas, table) = match &split(engine, text, '.')?[..] {
            [table] => (search_path.to_vec(), table.clone()),
            [schema, table] => (vec![schema.clone()], table.clone()),
            _ => {
                return Err(
                    Error::invalid(format!("{text} has too many parts")).fix("write TABLE or SCHEMA.TABLE")
                );
            }
        };
        Ok(Pattern { schemas, table, ignores_case: engine == Engine::Sqlite })
    }

    /// The pattern that matches this table alone.
    pub fn exactly(engine: Engine, name: &TableName) -> Pattern {
        Pattern {
            schemas: vec![name.schema.clone()],
            table: name.table.clone(),
            ignores_case: engine == Engine::Sqlite,
        }
    }

    pub fn has_wildcards(&self) -> bool {
        self.schemas.iter().chain([&self.table]).any(|part| part.contains([ANY_RUN, ANY_ONE]))
    }

    pub fn matches(&self, name: &TableName) -> bool {
        let fits = |pattern: &str, text: &str| match self.ignores_case {
            true => wildcard_match(&pattern.to_ascii_lowercase(), &text.to_ascii_lowercase()),
            false => wildcard_match(pattern, text),
        };
        fits(&self.table, &name.table) && self.schemas.iter().any(|schema| fits(schema, &name.schema))
    }

    /// The names to try, in the order in which the database would.
    pub fn exact_names(&self) -> impl Iterator<Item = TableName> {
        self.schemas.iter().map(|schema| TableName::new(schema, &self.table))
    }

    /// Whether only quotes or the schema are amiss.
    pub(super) fn resembles(&self, name: &TableName) -> bool {
        self.table.to_lowercase() == name.table.to_lowercase()
    }
}

fn wildcard_match(pattern: &str, text: &str) -> bool {
    pattern == text
        || pattern.contains([ANY_RUN, ANY_ONE])
            && WildMatchPattern::<ANY_RUN, ANY_ONE>::new(pattern).matches(text)
}

/// One name, such as a role's or an index's.
pub fn parse_identifier(engine: Engine, text: &str) -> Result<String> {
    let [name] = parse_identifiers(engine, text)?
        .try_into()
        .map_err(|_| Error::invalid(format!("{text} is a list")).fix("give one name"))?;
    Ok(name)
}

/// Names with commas between them.
pub fn parse_identifiers(engine: Engine, text: &str) -> Result<Vec<String>> {
    split_exact(engine, text, ',')
}

/// The parts of a name such as `sales.close_day`.
pub fn parse_qualified(engine: Engine, text: &str) -> Result<Vec<String>> {
    split_exact(engine, text, '.')
}

/// Wildcards stand for themselves.
fn split_exact(engine: Engine, text: &str, separator: char) -> Result<Vec<String>> {
    let names = split(engine, text, separator)?;
    Ok(names.iter().map(|name| name.replace(ANY_RUN, "*").replace(ANY_ONE, "?")).collect())
}

fn split(engine: Engine, text: &str, separator: char) -> Result<Vec<String>> {
    let malformed =
        |cause| Error::invalid(format!("the name '{text}' {cause}")).fix("write it as you would in SQL");
    let mut parts = Vec::new();
    let (mut part, mut spaces) = (String::new(), String::new());
    let mut characters = text.chars().chain([separator]).peekable();
    while let Some(character) = characters.next() {
        if character == separator {
            if part.is_empty() {
                return Err(malformed("has an empty part"));
            }
            part.truncate(part.floor_char_boundary(engine.pick(POSTGRES_NAME_BYTES, usize::MAX)));
            parts.push(std::mem::take(&mut part));
            spaces.clear();
            continue;
        }
        // Spaces count only inside a name.
        if character.is_whitespace() {
            spaces.extend((!part.is_empty()).then_some(character));
            continue;
        }
        part.extend(spaces.drain(..));
        match character {
            '"' | '[' | '`' => {
                let closing = if character == '[' { ']' } else { character };
                loop {
                    let inner =
                        characters.next().ok_or_else(|| malformed("has a quote that is not closed"))?;
                    if inner == closing && characters.next_if_eq(&closing).is_none() {
                        break;
                    }
                    part.push(inner);
                }
            }
            '*' => part.push(ANY_RUN),
            '?' => part.push(ANY_ONE),
            plain => part.push(engine.pick(plain.to_ascii_lowercase(), plain)),
        }
    }
    Ok(parts)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn postgres_folds_only_what_is_unquoted() {
        let names = parse_identifiers(Engine::Postgres, r#" Id, "Mixed ""Case""" ,[a,b]]], Größe"#).unwrap();
        assert_eq!(names, ["id", r#"Mixed "Case""#, "a,b]", "größe"]);
        assert_eq!(parse_identifiers(Engine::Sqlite, "Order Lines,`x`").unwrap(), ["Order Lines", "x"]);
    }

    #[test]
    fn broken_names_are_refused() {
        for text in ["", "a,,b", "\"open", "a,"] {
            assert!(parse_identifiers(Engine::Postgres, text).is_err(), "{text}");
        }
    }

    #[test]
    fn a_quoted_star_is_no_wildcard() {
        let pattern = |text| Pattern {
            schemas: vec!["public".into()],
            table: split(Engine::Postgres, text, '.').unwrap().remove(0),
            ignores_case: false,
        };
        assert!(pattern("ord*").matches(&TableName::new("public", "orders")));
        assert!(!pattern("ord*").matches(&TableName::new("sales", "orders")));
        assert!(!pattern("\"ord*\"").matches(&TableName::new("public", "orders")));
        assert!(pattern("\"ord*\"").matches(&TableName::new("public", "ord*")));
    }
}
