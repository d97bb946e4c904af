//! From text to statements. Nothing here needs a database.
//!
//! The parser is our own because T-SQL ends statements without semicolons, and because whatever it
//! accepts must mean what it means to SQL Server. General SQL parsers take `FROM t COMMIT` for an
//! alias, rank `&` above `+`, and accept other dialects' clauses.

mod broker;
mod expression;
mod keywords;
mod lexer;
mod parser;
mod remote;
mod statement;

pub use broker::*;
pub use expression::*;
pub use parser::remote::{as_derived_table, as_later_batch, name_parameters};
pub use parser::{Parsed, parse, parse_condition, parse_name, parse_type, parse_value, undeclared_variables};
pub use remote::*;
pub use statement::*;

/// The longest batch, in bytes of UTF-8.
pub const MAX_BATCH_BYTES: usize = 16 << 20;

/// A place in a batch, counted from 1.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Position {
    pub line: u32,
    pub column: u32,
}

/// Whether two names are the same to T-SQL, which ignores case.
pub fn same_name(a: &str, b: &str) -> bool {
    match a.is_ascii() && b.is_ascii() {
        true => a.eq_ignore_ascii_case(b),
        false => a.to_lowercase() == b.to_lowercase(),
    }
}
