//! A recursive-descent parser. This file holds its place in the tokens; each sibling holds a part of
//! the grammar.

mod broker;
mod broker_objects;
mod cursor;
mod data;
mod data_type;
mod database;
mod expression;
mod flow;
mod module;
mod query;
pub(super) mod remote;
mod security;
mod setting;
mod table;

use std::collections::HashMap;

use rowtide_model::tsql::{SqlType, SqlValue};

use super::lexer::{Kind, Token, tokenize};
use super::{Expr, MAX_BATCH_BYTES, ObjectName, Position, Program, Variable, keywords};
use crate::error::{Error, Result};

/// Bounds the depth of every tree, and so the stack. An operator costs 1 and a nested part 4.
const MAX_DEPTH: usize = 1024;
const NESTING_COST: usize = 4;
/// Past this, further errors in a batch are more likely echoes than news.
const MAX_ERRORS: usize = 1000;

/// A batch, which may run only if there are no errors.
pub struct Parsed {
    pub program: Program,
    pub errors: Vec<Error>,
    /// The procedures that it calls by name.
    pub calls: Vec<ObjectName>,
}

/// Parses a batch whose parameters are declared as for `sp_executesql`.
pub fn parse(parameters: &str, text: &str) -> Parsed {
    let parsed = whole(parameters, |parser| {
        parser.parameters()?;
        Ok((std::mem::take(&mut parser.program), std::mem::take(&mut parser.slots)))
    })
    .and_then(|(program, slots)| Ok(Parser { program, slots, ..Parser::new(text)? }));
    match parsed {
        Ok(mut parser) => {
            parser.program.statements = parser.batch();
            Parsed { program: parser.program, errors: parser.errors, calls: parser.calls }
        }
        Err(error) => Parsed { program: Program::default(), errors: vec![error], calls: Vec::new() },
    }
}

/// An expression whose variables are `variables`, in that order.
pub fn parse_value(text: &str, variables: &[Variable]) -> Result<Expr> {
    whole(text, |parser| {
        for variable in variables {
            parser.declare(&variable.name, variable.sql_type)?;
        }
        parser.value()
    })
}

pub fn parse_condition(text: &str) -> Result<Expr> {
    whole(text, |parser| parser.condition())
}

pub fn parse_type(text: &str) -> Result<SqlType> {
    whole(text, |parser| parser.data_type(1))
}

/// A name given as a string, as to `OBJECT_ID`. Its parts need no quotes, whatever they hold.
pub fn parse_name(text: &str) -> Option<ObjectName> {
    // Drivers call such a name for every query.
    if text.bytes().all(|byte| byte.is_ascii_alphabetic() || byte == b'_') {
        return name_of_parts(vec![text.into()]);
    }
    let parsed = whole(text, |parser| parser.any_object_name()).ok();
    let is_bare = !text.is_empty() && !text.contains(['[', '"']);
    parsed.or_else(|| is_bare.then(|| name_of_parts(text.split('.').map(Into::into).collect()))?)
}

fn name_of_parts(mut parts: Vec<String>) -> Option<ObjectName> {
    let mut next = || parts.pop().filter(|part| !part.is_empty());
    let name = ObjectName {
        name: next()?,
        schema: next(),
        database: next(),
        server: next(),
        at: Position::default(),
    };
    parts.is_empty().then_some(name)
}

fn whole<T>(text: &str, part: impl FnOnce(&mut Parser) -> Result<T>) -> Result<T> {
    let mut parser = Parser::new(text)?;
    let parsed = part(&mut parser)?;
    match std::mem::take(&mut parser.errors).into_iter().next() {
        Some(error) => Err(error),
        None if parser.at_end() => Ok(parsed),
        None => Err(parser.unexpected_at(parser.next)),
    }
}

struct Parser<'a> {
    text: &'a str,
    tokens: Vec<Token<'a>>,
    next: usize,
    depth: usize,
    /// How many tokens' worth of tree have been copied, as a simple `CASE` copies its operand.
    copied: usize,
    loops: usize,
    catches: usize,
    program: Program,
    /// Variables by their names in lower case.
    slots: HashMap<String, usize>,
    errors: Vec<Error>,
    calls: Vec<ObjectName>,
    /// `None` in a batch that can name no linked server.
    marks: Option<Vec<remote::Marked>>,
}

impl<'a> Parser<'a> {
    fn new(text: &'a str) -> Result<Parser<'a>> {
        if text.len() > MAX_BATCH_BYTES {
            let message = format!("The batch is longer than the limit of {} MB.", MAX_BATCH_BYTES >> 20);
            return Err(Error::syntax(8623, message).at(Position { line: 1, column: 1 }));
        }
        let tokens = tokenize(text)?;
        Ok(Parser {
            text,
            marks: remote::may_be_remote(&tokens).then(Vec::new),
            tokens,
            next: 0,
            depth: 0,
            copied: 0,
            loops: 0,
            catches: 0,
            program: Program::default(),
            slots: HashMap::new(),
            errors: Vec::new(),
            calls: Vec::new(),
        })
    }

    fn ahead(&self, count: usize) -> &Token<'a> {
        &self.tokens[(self.next + count).min(self.tokens.len() - 1)]
    }

    fn peek(&self) -> &Token<'a> {
        self.ahead(0)
    }

    fn position(&self) -> Position {
        self.peek().at
    }

    fn at_end(&self) -> bool {
        self.peek().kind == Kind::End
    }

    fn advance(&mut self) -> &'a str {
        let text = self.peek().text;
        self.next = (self.next + 1).min(self.tokens.len() - 1);
        text
    }

    /// The keyword or symbol that is `count` tokens ahead, or else nothing.
    fn word_ahead(&self, count: usize) -> &str {
        match &self.ahead(count).kind {
            Kind::Word(word) => word,
            Kind::Symbol(symbol) => symbol,
            _ => "",
        }
    }

    fn word(&self) -> &str {
        self.word_ahead(0)
    }

    /// Whether these keywords and symbols come next.
    fn at(&self, phrase: &str) -> bool {
        phrase.split(' ').enumerate().all(|(count, word)| self.word_ahead(count) == word)
    }

    fn at_any(&self, phrases: &[&str]) -> bool {
        phrases.iter().any(|phrase| self.at(phrase))
    }

    fn eat(&mut self, phrase: &str) -> bool {
        let is_there = self.at(phrase);
        if is_there {
            self.next += phrase.split(' ').count();
        }
        is_there
    }

    fn eat_any(&mut self, phrases: &[&str]) -> bool {
        phrases.iter().any(|phrase| self.eat(phrase))
    }

    /// The value that goes with the first phrase that comes next.
    fn choose<T: Copy>(&mut self, choices: &[(&str, T)]) -> Option<T> {
        choices.iter().find(|(phrase, _)| self.eat(phrase)).map(|(_, value)| *value)
    }

    fn expect(&mut self, phrase: &str) -> Result<()> {
        phrase.split(' ').try_for_each(|word| if self.eat(word) { Ok(()) } else { Err(self.unexpected()) })
    }

    /// What follows `phrase`, if that comes next.
    fn after<T>(&mut self, phrase: &str, part: impl FnOnce(&mut Self) -> Result<T>) -> Result<Option<T>> {
        self.eat(phrase).then(|| part(self)).transpose()
    }

    fn list<T>(&mut self, mut item: impl FnMut(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        let mut items = vec![item(self)?];
        while self.eat(",") {
            items.push(item(self)?);
        }
        Ok(items)
    }

    fn parenthesized<T>(&mut self, part: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        self.expect("(")?;
        let inside = self.nested(part)?;
        self.expect(")").map(|()| inside)
    }

    fn list_in_parentheses<T>(&mut self, item: impl FnMut(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        self.parenthesized(|parser| parser.list(item))
    }

    fn optional_names(&mut self) -> Result<Vec<String>> {
        if self.at("(") { self.list_in_parentheses(Self::name) } else { Ok(Vec::new()) }
    }

    fn nested<T>(&mut self, part: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        let depth = self.depth;
        let parsed = self.deepen(NESTING_COST).and_then(|()| part(self));
        self.depth = depth;
        parsed
    }

    /// Holds until the enclosing [`Parser::nested`] ends.
    fn deepen(&mut self, cost: usize) -> Result<()> {
        self.depth += cost;
        if self.depth > MAX_DEPTH { Err(Error::too_deep().at(self.position())) } else { Ok(()) }
    }

    /// The distance to the token after the parenthesis that closes the next one.
    fn past_parentheses(&self) -> usize {
        let mut depth = 0;
        let closing = self.tokens[self.next..].iter().position(|token| {
            depth += i32::from(token.kind == Kind::Symbol("(")) - i32::from(token.kind == Kind::Symbol(")"));
            depth <= 0
        });
        closing.map_or(self.tokens.len() - 1 - self.next, |closing| closing + 1)
    }

    fn is_name_ahead(&self, count: usize) -> bool {
        match &self.ahead(count).kind {
            Kind::Word(word) => !keywords::is_reserved(word),
            kind => matches!(kind, Kind::Quoted(_)),
        }
    }

    fn name(&mut self) -> Result<String> {
        if !self.is_name_ahead(0) {
            return Err(self.unexpected());
        }
        let name = match &self.peek().kind {
            Kind::Quoted(name) if name.is_empty() => {
                return Err(
                    Error::syntax(1038, "An object or column name is missing or empty.").at(self.position())
                );
            }
            Kind::Quoted(name) => name.clone(),
            _ => self.peek().text.to_owned(),
        };
        self.advance();
        Ok(name)
    }

    /// Names with dots between them. A part that is left out, as in `db..t`, is empty.
    fn name_parts(&mut self) -> Result<Vec<String>> {
        // Leading parts may be empty, as in SqlBulkCopy's `..sp_tablecollations_100`.
        while self.eat(".") {}
        let mut parts = vec![self.name()?];
        while !self.at(". *") && self.eat(".") {
            parts.push(if self.at(".") { String::new() } else { self.name()? });
        }
        Ok(parts)
    }

    fn object_name(&mut self) -> Result<ObjectName> {
        let at = self.position();
        let parts = self.name_parts()?;
        self.object_name_of(parts, at)
    }

    /// One that may be on a linked server.
    fn any_object_name(&mut self) -> Result<ObjectName> {
        let at = self.position();
        let parts = self.name_parts()?;
        self.any_object_name_of(parts, at)
    }

    fn object_name_of(&mut self, parts: Vec<String>, at: Position) -> Result<ObjectName> {
        let name = self.any_object_name_of(parts, at)?;
        if name.server.is_some() {
            self.errors.push(Error::unsupported("a four-part name in this place; use EXEC … AT").at(at));
        }
        Ok(name)
    }

    fn any_object_name_of(&mut self, parts: Vec<String>, at: Position) -> Result<ObjectName> {
        let name = name_of_parts(parts).ok_or_else(|| {
            Error::syntax(117, "The object name contains more than the maximum number of prefixes.").at(at)
        })?;
        Ok(ObjectName { at, ..name })
    }

    fn at_string(&self) -> bool {
        matches!(self.peek().kind, Kind::Literal(SqlValue::Text(_), _))
    }

    fn string(&mut self) -> Result<String> {
        let Kind::Literal(SqlValue::Text(text), _) = self.peek().kind.clone() else {
            return Err(self.unexpected());
        };
        self.advance();
        Ok(text)
    }

    fn name_or_string(&mut self) -> Result<String> {
        if self.at_string() { self.string() } else { self.name() }
    }

    fn integer(&mut self) -> Result<i64> {
        let sign = self.choose(&[("-", "-"), ("+", "")]).unwrap_or("");
        let number = format!("{sign}{}", self.peek().text).parse().map_err(|_| self.unexpected())?;
        self.advance();
        Ok(number)
    }

    fn on_or_off(&mut self) -> Result<bool> {
        self.choose(&[("ON", true), ("OFF", false)]).ok_or_else(|| self.unexpected())
    }

    fn at_variable(&self) -> bool {
        self.peek().kind == Kind::Variable && !self.peek().text.starts_with("@@")
    }

    fn variable_name(&mut self) -> Result<&'a str> {
        if self.at_variable() { Ok(self.advance()) } else { Err(self.unexpected()) }
    }

    fn variable(&mut self) -> Result<usize> {
        let at = self.position();
        let name = self.variable_name()?;
        let undeclared =
            || Error::syntax(137, format!("Must declare the scalar variable \"{name}\".")).at(at);
        self.slots.get(&name.to_lowercase()).copied().ok_or_else(undeclared)
    }

    fn declare(&mut self, name: &str, sql_type: SqlType) -> Result<usize> {
        self.refuse_second_declaration(name)?;
        self.slots.insert(name.to_lowercase(), self.program.variables.len());
        self.program.variables.push(Variable { name: name.into(), sql_type });
        Ok(self.program.variables.len() - 1)
    }

    fn is_table_variable(&self, name: &str) -> bool {
        self.program.tables.iter().any(|(table, _)| super::same_name(table, name))
    }

    fn refuse_second_declaration(&self, name: &str) -> Result<()> {
        if self.slots.contains_key(&name.to_lowercase()) || self.is_table_variable(name) {
            let message = format!(
                "The variable name '{name}' has already been declared. Variable names must be unique within \
                 a query batch or stored procedure."
            );
            return Err(Error::syntax(134, message).at(self.position()));
        }
        Ok(())
    }

    /// The text from the token at `start` to the last one that was read.
    fn text_since(&self, start: usize) -> String {
        let last = &self.tokens[self.next.saturating_sub(1).max(start)];
        self.text[self.tokens[start].offset..last.offset + last.text.len()].to_owned()
    }

    fn unexpected(&self) -> Error {
        self.unexpected_at(if self.at_end() { self.next.saturating_sub(1) } else { self.next })
    }

    fn unexpected_at(&self, index: usize) -> Error {
        let token = &self.tokens[index];
        let follows_password = self.tokens[index.saturating_sub(2)..index]
            .iter()
            .any(|token| matches!(&token.kind, Kind::Word(word) if word.ends_with("PASSWORD")));
        let text: String =
            if follows_password { "***".into() } else { token.text.chars().take(128).collect() };
        match &token.kind {
            Kind::Word(word) if keywords::is_reserved(word) => {
                Error::syntax(156, format!("Incorrect syntax near the keyword '{text}'."))
            }
            _ => Error::syntax(102, format!("Incorrect syntax near '{}'.", text.trim_matches('\''))),
        }
        .at(token.at)
    }

    fn unsupported(&self, construct: impl std::fmt::Display) -> Error {
        Error::unsupported(construct).at(self.position())
    }

    /// Fails if one of these phrases comes next.
    fn refuse(&self, phrases: &[&str]) -> Result<()> {
        phrases.iter().find(|phrase| self.at(phrase)).map_or(Ok(()), |phrase| Err(self.unsupported(phrase)))
    }
}

/// The variables that a text uses and does not declare, in the order of their first use.
pub fn undeclared_variables(text: &str) -> Result<Vec<String>> {
    let (tokens, mut seen) = (Parser::new(text)?.tokens, std::collections::HashSet::new());
    let is_new = |pair: &&[Token]| {
        let is_declared = matches!(&pair[0].kind, Kind::Word(word) if word == "DECLARE");
        pair[1].kind == Kind::Variable
            && !pair[1].text.starts_with("@@")
            && seen.insert(pair[1].text.to_lowercase())
            && !is_declared
    };
    Ok(tokens.windows(2).filter(is_new).map(|pair| pair[1].text.to_owned()).collect())
}
