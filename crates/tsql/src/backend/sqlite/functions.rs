//! What SQLite calls back for: every operator and function of T-SQL's, and exact sums.

use std::cell::RefCell;
use std::collections::HashMap;

use rowtide_model::tsql::{Decimal, Guid, SqlType, SqlValue};
use rusqlite::functions::{Aggregate, Context, FunctionFlags, WindowAggregate};
use rusqlite::types::Value;

use super::values;
use crate::error::{ENGINE, Error, Result};
use crate::functions::{self, Builtin, Input};
use crate::syntax::parse_type;
use crate::types::Collation;

const MAX_SIGNATURES: usize = 4096;

thread_local! {
    /// SQLite carries only an error's text, so the error itself waits here.
    static FAILURE: RefCell<Option<Error>> = const { RefCell::new(None) };
}

pub(super) fn take_failure() -> Option<Error> {
    FAILURE.take()
}

fn fail(error: Error) -> rusqlite::Error {
    let text = error.sql.message.clone();
    FAILURE.set(Some(error));
    rusqlite::Error::UserFunctionError(text.into())
}

/// The first argument of `tsql(…)`, which says what to call. A `CHECK` stores it, so it is plain text.
pub fn call_signature(name: &str, arguments: &[SqlType], result: SqlType, collation: Collation) -> String {
    let types: String =
        [&result].into_iter().chain(arguments).map(|sql_type| format!(";{sql_type}")).collect();
    format!("{name};{}{types}", if collation == Collation::Blind { "blind" } else { "exact" })
}

struct Signature {
    function: &'static Builtin,
    collation: Collation,
    /// The result's, then the arguments'.
    types: Vec<SqlType>,
}

impl Signature {
    fn parse(text: &str) -> Option<Signature> {
        let mut parts = text.split(';');
        let function = functions::find(parts.next()?)?;
        let collation = if parts.next()? == "blind" { Collation::Blind } else { Collation::Exact };
        let types: Vec<_> = parts.map(|part| parse_type(part).ok()).collect::<Option<_>>()?;
        (types.len() > function.least.min(1)).then_some(Signature { function, collation, types })
    }
}

pub(super) fn register(connection: &mut rusqlite::Connection) -> Result<()> {
    let plain = FunctionFlags::SQLITE_UTF8 | FunctionFlags::SQLITE_INNOCUOUS;
    let steady = plain | FunctionFlags::SQLITE_DETERMINISTIC;
    for (name, flags) in [("tsql", steady), ("tsql_volatile", plain)] {
        // SQLite forgets auxiliary data after each run of a statement, and a short one would spend its
        // time here.
        let known = RefCell::new(HashMap::new());
        connection.create_scalar_function(name, -1, flags, move |context| {
            call(context, &mut known.borrow_mut()).map_err(fail)
        })?;
    }
    connection.create_aggregate_function("tsql_only", 1, steady, Only)?;
    connection.create_window_function("tsql_sum", 1, steady, Sum)?;
    Ok(connection
        .create_collation("tsql_guid", |a: &str, b: &str| a.parse::<Guid>().ok().cmp(&b.parse().ok()))?)
}

fn call(context: &mut Context, known: &mut HashMap<String, Signature>) -> Result<Value> {
    let text = (!context.is_empty()).then(|| context.get_raw(0).as_str().ok()).flatten().unwrap_or_default();
    if !known.contains_key(text) {
        let signature =
            Signature::parse(text).ok_or_else(|| Error::new(ENGINE, "tsql() was called wrongly."))?;
        if known.len() >= MAX_SIGNATURES {
            known.clear();
        }
        known.insert(text.to_owned(), signature);
    }
    let Signature { function, collation, types } = &known[text];
    let arguments = (1..context.len())
        .zip(&types[1..])
        .map(|(index, sql_type)| values::read(context.get_raw(index), *sql_type));
    let input = Input {
        values: &arguments.collect::<Result<Vec<_>>>()?,
        types: &types[1..],
        result: types[0],
        collation: *collation,
    };
    function.apply(&input).map(values::value)
}

/// The value of a subquery that may have only one row.
struct Only;

impl Aggregate<Option<Value>, Value> for Only {
    fn init(&self, _: &mut Context) -> rusqlite::Result<Option<Value>> {
        Ok(None)
    }

    fn step(&self, context: &mut Context, seen: &mut Option<Value>) -> rusqlite::Result<()> {
        if seen.replace(context.get(0)?).is_some() {
            Err(fail(crate::backend::several_values()))
        } else {
            Ok(())
        }
    }

    fn finalize(&self, _: &mut Context, seen: Option<Option<Value>>) -> rusqlite::Result<Value> {
        Ok(seen.flatten().unwrap_or(Value::Null))
    }
}

/// The state is the total, and how many values are in it.
struct Sum;

impl Sum {
    fn add(context: &Context, (total, count): &mut (Decimal, i64), sign: i64) -> rusqlite::Result<()> {
        let Some(text) = context.get::<Option<String>>(0)? else { return Ok(()) };
        let added = text.parse::<Decimal>().ok().and_then(|number| {
            total.checked_add(if sign < 0 { -number } else { number }, number.scale().max(total.scale()))
        });
        *total = added.ok_or_else(|| fail(Error::overflow(SqlType::Decimal { precision: 38, scale: 0 })))?;
        *count += sign;
        Ok(())
    }
}

impl Aggregate<(Decimal, i64), Value> for Sum {
    fn init(&self, _: &mut Context) -> rusqlite::Result<(Decimal, i64)> {
        Ok(Default::default())
    }

    fn step(&self, context: &mut Context, state: &mut (Decimal, i64)) -> rusqlite::Result<()> {
        Sum::add(context, state, 1)
    }

    fn finalize(&self, _: &mut Context, mut state: Option<(Decimal, i64)>) -> rusqlite::Result<Value> {
        self.value(state.as_mut())
    }
}

impl WindowAggregate<(Decimal, i64), Value> for Sum {
    fn value(&self, state: Option<&mut (Decimal, i64)>) -> rusqlite::Result<Value> {
        Ok(values::value(SqlValue::from(state.filter(|(_, count)| *count > 0).map(|(total, _)| *total))))
    }

    fn inverse(&self, context: &mut Context, state: &mut (Decimal, i64)) -> rusqlite::Result<()> {
        Sum::add(context, state, -1)
    }
}
