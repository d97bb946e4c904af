//! Operators and built-in functions.
//!
//! Each has its result type, its value in Rust and its SQL for PostgreSQL side by side. The Rust
//! serves the interpreter, and SQLite too, which calls back into it.

mod arithmetic;
mod conversion;
mod date_part;
mod dates;
mod format;
mod identifiers;
mod maths;
mod pattern;
pub mod session;
pub mod tables;
mod text;
mod text_postgres;

use std::collections::HashMap;
use std::sync::LazyLock;

use rowtide_model::tsql::{DateTimeOffset, Decimal, SqlType, SqlValue};

pub use self::arithmetic::{decimal_result, operator_name};
pub use self::conversion::{fit_on_postgres, text_of_offset};
pub use self::date_part::Part;
pub use self::pattern::like;
pub use self::pattern::like_as_regex;
use crate::error::Result;
use crate::tree::Expr;
use crate::types::{self, Collation};

/// The longest text or binary value that a function builds, in bytes.
pub const MAX_VALUE_BYTES: usize = 256 << 20;

/// What a parameter converts its argument to.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Takes {
    Any,
    /// The type that can stand for all arguments.
    Alike,
    Text,
    TextOrBinary,
    Int,
    BigInt,
    Float,
    /// Any number. Text becomes a float.
    Number,
    /// Any date or time. Text becomes this type.
    Moment(SqlType),
    DatePart,
}

/// Makes a function's SQL from its arguments and its result type, if there is any for those.
type Template = fn(&[Expr], SqlType) -> Option<String>;

/// SQL with holes `{0}`, `{1}`, … for the arguments.
enum Postgres {
    Absent,
    Fixed(&'static str),
    Made(Template),
}

pub struct Builtin {
    /// In lower case. T-SQL cannot call one whose name has a space or starts with a symbol.
    pub name: &'static str,
    /// The last one repeats, up to `most` arguments.
    pub takes: &'static [Takes],
    pub least: usize,
    pub most: usize,
    pub returns: fn(&[Expr]) -> SqlType,
    evaluate: fn(&Input) -> Result<SqlValue>,
    postgres: Postgres,
    /// It is NULL if any argument is.
    is_strict: bool,
    pub is_volatile: bool,
}

impl Builtin {
    const fn new(
        name: &'static str,
        takes: &'static [Takes],
        returns: fn(&[Expr]) -> SqlType,
        evaluate: fn(&Input) -> Result<SqlValue>,
    ) -> Builtin {
        let count = takes.len();
        Builtin {
            name,
            takes,
            least: count,
            most: count,
            returns,
            evaluate,
            postgres: Postgres::Absent,
            is_strict: true,
            is_volatile: false,
        }
    }

    const fn sql(self, template: &'static str) -> Builtin {
        Builtin { postgres: Postgres::Fixed(template), ..self }
    }

    const fn sql_by(self, template: Template) -> Builtin {
        Builtin { postgres: Postgres::Made(template), ..self }
    }

    const fn arguments(self, least: usize, most: usize) -> Builtin {
        Builtin { least, most, ..self }
    }

    const fn taking_nulls(self) -> Builtin {
        Builtin { is_strict: false, ..self }
    }

    const fn volatile(self) -> Builtin {
        Builtin { is_volatile: true, ..self }
    }

    /// `None` if PostgreSQL cannot compute it for these arguments.
    pub fn on_postgres(&self, args: &[Expr], result: SqlType) -> Option<String> {
        match self.postgres {
            Postgres::Absent => None,
            Postgres::Fixed(template) => Some(template.into()),
            Postgres::Made(template) => template(args, result),
        }
    }

    /// The result always fits its type.
    pub fn apply(&self, input: &Input) -> Result<SqlValue> {
        if self.is_strict && input.values.iter().any(SqlValue::is_null) {
            return Ok(SqlValue::Null);
        }
        types::convert((self.evaluate)(input)?, input.result, input.result, None)
    }
}

/// A call's arguments.
pub struct Input<'a> {
    pub values: &'a [SqlValue],
    pub types: &'a [SqlType],
    pub result: SqlType,
    pub collation: Collation,
}

/// The binder has converted each argument, so these find what they ask for, or NULL.
impl Input<'_> {
    fn text(&self, index: usize) -> &str {
        if let Some(SqlValue::Text(text)) = self.values.get(index) { text } else { "" }
    }

    fn int(&self, index: usize) -> i64 {
        self.optional_int(index).unwrap_or(0)
    }

    fn optional_int(&self, index: usize) -> Option<i64> {
        if let Some(SqlValue::Int(number)) = self.values.get(index) { Some(*number) } else { None }
    }

    fn float(&self, index: usize) -> f64 {
        types::number(&self.values[index]).unwrap_or(0.0)
    }

    fn decimal(&self, index: usize) -> Decimal {
        if let SqlValue::Decimal(number) = self.values[index] { number } else { self.int(index).into() }
    }

    fn moment(&self, index: usize) -> DateTimeOffset {
        types::moment(&self.values[index])
            .unwrap_or(DateTimeOffset { local: Default::default(), offset_minutes: 0 })
    }
}

fn as_first(args: &[Expr]) -> SqlType {
    args[0].ty
}

fn int(_: &[Expr]) -> SqlType {
    SqlType::Int
}

fn literal_int(expr: Option<&Expr>) -> Option<i64> {
    if let SqlValue::Int(number) = expr?.as_literal()? { Some(*number) } else { None }
}

static ALL: LazyLock<HashMap<&str, &Builtin>> = LazyLock::new(|| {
    let groups = [
        arithmetic::ALL,
        conversion::ALL,
        dates::ALL,
        format::ALL,
        identifiers::ALL,
        maths::ALL,
        pattern::ALL,
        text::ALL,
    ];
    groups.into_iter().flatten().map(|function| (function.name, function)).collect()
});

pub fn find(name: &str) -> Option<&'static Builtin> {
    ALL.get(name).copied()
}

/// One that the binder itself needs.
pub fn named(name: &str) -> &'static Builtin {
    find(name).unwrap_or_else(|| panic!("there is no built-in function {name}"))
}
