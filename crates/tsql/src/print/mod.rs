//! From the typed tree to PostgreSQL's or SQLite's SQL.
//!
//! Whatever does not vary from row to row is left out of the text: this process computes it, and
//! binds it as a parameter. So users' values never become SQL, except in a table's own constraints.

mod aggregate;
mod change;
mod expression;
mod locking;
mod lookup;
mod query;
mod types;

use std::collections::HashSet;
use std::sync::Arc;

use rowtide_db::Engine;
use rowtide_model::tsql::{SqlType, SqlValue};

pub use self::change::{RowChange, change, insert, row_change};
pub use self::types::{BLIND, collate_clause, column_type, literal, postgres_type};
use crate::catalog::Table;
use crate::error::{Error, Result};
use crate::extension::{Host, Rows};
use crate::syntax::Hints;
use crate::tree::{Expr, Query};

const MAX_SQL_BYTES: usize = 32 << 20;
/// Both engines allow about 32,000 parameters. Past this many, literals are printed.
const MANY_PARAMETERS: usize = 8000;

/// One statement for the engine.
pub struct Sql {
    pub text: Arc<str>,
    pub parameters: Vec<Parameter>,
    /// The database of its tables. `None` if it has none.
    pub database: Option<Arc<str>>,
    /// Of the rows that it returns.
    pub types: Vec<SqlType>,
    /// The tables that have hints which the text does not carry out.
    pub locks: Vec<(Arc<Table>, Hints)>,
    pub locks_rows: bool,
    /// A table has the hint `READPAST`.
    pub skips_locked: bool,
    /// All that it reads.
    pub tables: Vec<Arc<Table>>,
}

/// Where the values of one or more parameters come from.
pub enum Parameter {
    Value(Expr),
    /// Three: the value, and the number and text of the error that computing it gave.
    Fallible(Expr),
    /// JSON: an array with an array for each row.
    Rows(Vec<Expr>, Host<Rows>),
    Several(Vec<Expr>, Host<Vec<SqlValue>>),
    /// The identity value before the first one that the statement uses.
    LastIdentity,
}

struct Printer {
    engine: Engine,
    database: Option<Arc<str>>,
    parameters: Vec<Parameter>,
    parameter_count: usize,
    locks: Vec<(Arc<Table>, Hints)>,
    locks_rows: bool,
    skips_locked: bool,
    /// The sources that are about to be printed, and whose `SELECT` locks their rows.
    row_locked: HashSet<usize>,
    tables: Vec<Arc<Table>>,
    /// The keys of the enclosing `GROUP BY`s, each with the SQL that stands for it on PostgreSQL.
    group_keys: Vec<(Expr, String)>,
    /// The sources that SQLite reads out of JSON, since it has no `LATERAL`.
    applied: HashSet<usize>,
    /// The sources that SQLite is to index, as [`lookup`] explains.
    looked_up: HashSet<usize>,
    /// What is being printed is computed only if a condition holds.
    is_conditional: bool,
    /// Columns are printed with no source.
    is_one_table: bool,
    /// The SQL is stored, so it can take no parameter.
    is_stored: bool,
}

impl Printer {
    fn new(engine: Engine, database: Option<&Arc<str>>) -> Printer {
        Printer {
            engine,
            database: database.cloned(),
            parameters: Vec::new(),
            parameter_count: 0,
            locks: Vec::new(),
            locks_rows: false,
            skips_locked: false,
            row_locked: HashSet::new(),
            tables: Vec::new(),
            group_keys: Vec::new(),
            applied: HashSet::new(),
            looked_up: HashSet::new(),
            is_conditional: false,
            is_one_table: false,
            is_stored: false,
        }
    }

    fn is_postgres(&self) -> bool {
        self.engine == Engine::Postgres
    }

    fn placeholder(&mut self, sql_type: SqlType) -> String {
        self.parameter_count += 1;
        match self.engine {
            Engine::Postgres => format!("${}::{}", self.parameter_count, postgres_type(sql_type)),
            Engine::Sqlite => format!("?{}", self.parameter_count),
        }
    }

    fn list<T>(
        &mut self,
        items: impl IntoIterator<Item = T>,
        mut print: impl FnMut(&mut Self, T) -> Result<String>,
    ) -> Result<Vec<String>> {
        items.into_iter().map(|item| print(self, item)).collect()
    }

    fn finish(self, text: String, types: Vec<SqlType>) -> Sql {
        let Printer { parameters, database, locks, locks_rows, skips_locked, tables, .. } = self;
        Sql { text: text.into(), parameters, database, types, locks, locks_rows, skips_locked, tables }
    }
}

pub fn query(engine: Engine, query: &Query) -> Result<Sql> {
    let mut printer = Printer::new(engine, None);
    let text = printer.query(query, query::Items::Results)?;
    Ok(printer.finish(text, query.types()))
}

/// An expression over one table's columns, for that table's definition.
pub fn stored_expression(engine: Engine, expr: &Expr) -> Result<String> {
    Printer { is_one_table: true, is_stored: true, ..Printer::new(engine, None) }.value(expr)
}

/// Puts `argument(n)` in each hole `{n}`. What is in double quotes is a name, and has no holes.
fn fill(template: &str, mut argument: impl FnMut(usize) -> Result<String>) -> Result<String> {
    let (mut filled, mut rest, mut is_quoted) = (String::new(), template, false);
    let mut printed = std::collections::HashMap::new();
    while let Some(start) = rest.find(['{', '"']) {
        let (before, mark, after) = (&rest[..start], &rest[start..=start], &rest[start + 1..]);
        filled.push_str(before);
        is_quoted ^= mark == "\"";
        let hole =
            after.split_once('}').and_then(|(number, after)| Some((number.parse::<usize>().ok()?, after)));
        match hole.filter(|_| mark == "{" && !is_quoted) {
            Some((number, after)) => {
                if let std::collections::hash_map::Entry::Vacant(entry) = printed.entry(number) {
                    entry.insert(argument(number)?);
                }
                filled.push_str(&printed[&number]);
                rest = after;
            }
            None => {
                filled.push_str(mark);
                rest = after;
            }
        }
        if filled.len() > MAX_SQL_BYTES {
            return Err(Error::too_complex());
        }
    }
    Ok(filled + rest)
}
