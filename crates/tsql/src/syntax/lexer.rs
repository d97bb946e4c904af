//! From text to tokens.

use rowtide_model::tsql::{Decimal, SqlType, SqlValue};

use super::Position;
use crate::error::{Error, Result};
use crate::types;

const MAX_NAME_CHARACTERS: usize = 128;
/// Bounds the memory that a batch takes once it is parsed.
const MAX_TOKENS: usize = 1_000_000;

/// Longer symbols come first, so that the first match is the right one.
const SYMBOLS: [&str; 36] = [
    "<>", "<=", ">=", "!=", "!<", "!>", "+=", "-=", "*=", "/=", "%=", "&=", "|=", "^=", "::", "(", ")", ",",
    ";", ".", "=", "<", ">", "+", "-", "*", "/", "%", "&", "|", "^", "~", ":", "{", "}", "?",
];

#[derive(Clone, Debug, PartialEq)]
pub enum Kind {
    /// A keyword or a bare name, in upper case.
    Word(String),
    /// A name in brackets or double quotes.
    Quoted(String),
    /// `@name` or `@@name`.
    Variable,
    Literal(SqlValue, SqlType),
    Symbol(&'static str),
    End,
}

#[derive(Clone, Debug)]
pub struct Token<'a> {
    pub kind: Kind,
    /// As written.
    pub text: &'a str,
    pub offset: usize,
    pub at: Position,
}

/// The last token is always [`Kind::End`].
pub fn tokenize(text: &str) -> Result<Vec<Token<'_>>> {
    let mut lexer = Lexer { text, offset: 0, at: Position { line: 1, column: 1 } };
    let mut tokens = Vec::new();
    loop {
        lexer.skip_blanks()?;
        let (offset, at) = (lexer.offset, lexer.at);
        let kind = lexer.token().map_err(|error| error.at(at))?;
        if tokens.len() == MAX_TOKENS {
            return Err(Error::too_complex().at(at));
        }
        let is_last = kind == Kind::End;
        tokens.push(Token { kind, text: &text[offset..lexer.offset], offset, at });
        if is_last {
            return Ok(tokens);
        }
    }
}

struct Lexer<'a> {
    text: &'a str,
    offset: usize,
    at: Position,
}

impl<'a> Lexer<'a> {
    fn rest(&self) -> &'a str {
        &self.text[self.offset..]
    }

    fn take(&mut self, bytes: usize) -> &'a str {
        let taken = &self.rest()[..bytes];
        for character in taken.chars() {
            match character {
                '\n' => self.at = Position { line: self.at.line + 1, column: 1 },
                _ => self.at.column += 1,
            }
        }
        self.offset += bytes;
        taken
    }

    fn take_while(&mut self, wanted: impl Fn(char) -> bool) -> &'a str {
        self.take(self.rest().find(|character| !wanted(character)).unwrap_or(self.rest().len()))
    }

    fn skip_blanks(&mut self) -> Result<()> {
        loop {
            self.take_while(|character| character.is_whitespace() || character == '\u{feff}');
            if self.rest().starts_with("--") {
                self.take_while(|character| character != '\n' && character != '\r');
            } else if self.rest().starts_with("/*") {
                self.skip_comment()?;
            } else {
                return Ok(());
            }
        }
    }

    /// Comments nest.
    fn skip_comment(&mut self) -> Result<()> {
        let (bytes, mut depth, mut end) = (self.rest().as_bytes(), 1, 2);
        while depth > 0 {
            match bytes.get(end..end + 2) {
                Some(b"/*") => (depth, end) = (depth + 1, end + 2),
                Some(b"*/") => (depth, end) = (depth - 1, end + 2),
                Some(_) => end += 1,
                None => return Err(Error::syntax(113, "Missing end comment mark '*/'.").at(self.at)),
            }
        }
        self.take(end);
        Ok(())
    }

    fn token(&mut self) -> Result<Kind> {
        let mut characters = self.rest().chars();
        let Some(first) = characters.next() else { return Ok(Kind::End) };
        match (first, characters.next()) {
            ('\'', _) => self.string(false),
            ('N' | 'n', Some('\'')) => {
                self.take(1);
                self.string(true)
            }
            ('[', _) => self.quoted_name(']'),
            ('"', _) => self.quoted_name('"'),
            ('0', Some('x' | 'X')) => Ok(self.binary()),
            ('0'..='9', _) | ('.', Some('0'..='9')) => self.number(),
            ('$', Some('0'..='9' | '.')) => {
                self.take(1);
                let amount = SqlValue::Text(self.take_while(|c| c.is_ascii_digit() || c == '.').into());
                let amount = types::convert(amount, types::VARCHAR_MAX, SqlType::Money, None)?;
                Ok(Kind::Literal(amount, SqlType::Money))
            }
            ('@', _) => self.word().map(|_| Kind::Variable),
            _ if first.is_alphabetic() || "_#$".contains(first) => {
                self.word().map(|word| Kind::Word(word.to_ascii_uppercase()))
            }
            _ => match SYMBOLS.into_iter().find(|symbol| self.rest().starts_with(symbol)) {
                Some(symbol) => {
                    self.take(symbol.len());
                    Ok(Kind::Symbol(symbol))
                }
                None => Err(Error::syntax(102, format!("Incorrect syntax near '{}'.", first.escape_debug()))),
            },
        }
    }

    fn word(&mut self) -> Result<&'a str> {
        let word = self.take_while(|character| character.is_alphanumeric() || "_#$@".contains(character));
        check_name(word).map(|()| word)
    }

    fn quoted_name(&mut self, closing: char) -> Result<Kind> {
        let name = self.delimited(closing)?;
        check_name(&name).map(|()| Kind::Quoted(name))
    }

    fn string(&mut self, is_national: bool) -> Result<Kind> {
        // A backslash at the end of a line continues the string.
        let text = self.delimited('\'')?.replace("\\\r\n", "").replace("\\\n", "");
        // What the code page lacks is kept, as in a database whose collation has those characters.
        let is_national =
            is_national || text.chars().any(|character| types::code_page_byte(character).is_none());
        let sql_type = types::text_type(is_national, Some(types::text_length(&text, is_national).max(1)));
        Ok(Kind::Literal(SqlValue::Text(text), sql_type))
    }

    /// What stands between the opening mark and `closing`, which is doubled inside.
    fn delimited(&mut self, closing: char) -> Result<String> {
        self.take(1);
        let mut inside = String::new();
        loop {
            inside.push_str(self.take_while(|character| character != closing));
            if self.rest().is_empty() {
                let start: String = inside.chars().take(40).collect();
                let message = format!("Unclosed quotation mark after the character string '{start}'.");
                return Err(Error::syntax(105, message));
            }
            self.take(1);
            if !self.rest().starts_with(closing) {
                return Ok(inside);
            }
            inside.push_str(self.take(1));
        }
    }

    fn binary(&mut self) -> Kind {
        self.take(2);
        let digits = self.take_while(|character| character.is_ascii_hexdigit());
        let padded = format!("{}{digits}", "0".repeat(digits.len() % 2));
        let bytes = hex::decode(padded).expect("these are pairs of hex digits");
        let sql_type = types::binary_type(Some(bytes.len().max(1)));
        Kind::Literal(SqlValue::Bytes(bytes), sql_type)
    }

    fn number(&mut self) -> Result<Kind> {
        let start = self.offset;
        let digits = |lexer: &mut Lexer| lexer.take_while(|character| character.is_ascii_digit()).len();
        digits(self);
        if self.rest().starts_with('.') {
            self.take(1);
            digits(self);
        }
        let mantissa = &self.text[start..self.offset];
        if self.rest().starts_with(['e', 'E']) {
            self.take(1 + usize::from(self.rest()[1..].starts_with(['+', '-'])));
            let text = if digits(self) == 0 { mantissa } else { &self.text[start..self.offset] };
            let number = text.parse::<f64>().ok().filter(|number| number.is_finite()).ok_or_else(|| {
                Error::syntax(168, "The floating point value is out of the range of computer representation.")
            })?;
            return Ok(Kind::Literal(SqlValue::Float(number), SqlType::Float));
        }
        if let Ok(number) = mantissa.parse::<i32>() {
            return Ok(Kind::Literal(SqlValue::Int(number.into()), SqlType::Int));
        }
        let number: Decimal = mantissa.parse().map_err(|_| {
            Error::syntax(
                1007,
                "The number is out of the range for numeric representation (maximum precision 38).",
            )
        })?;
        let sql_type = SqlType::Decimal { precision: number.precision(), scale: number.scale() };
        Ok(Kind::Literal(SqlValue::Decimal(number), sql_type))
    }
}

fn check_name(name: &str) -> Result<()> {
    match name.char_indices().nth(MAX_NAME_CHARACTERS) {
        Some((end, _)) => Err(Error::syntax(
            103,
            format!("The identifier that starts with '{}' is too long. Maximum length is 128.", &name[..end]),
        )),
        None if name.contains('\0') => Err(Error::syntax(1055, "A name cannot contain a NULL character.")),
        None => Ok(()),
    }
}
