//! Built-in table functions.

use rowtide_db::Engine;
use rowtide_model::tsql::{SqlType, SqlValue};

use crate::backend::call_signature;
use crate::catalog::Column;
use crate::error::{Error, Result};
use crate::extension::{Relation, RelationBody};
use crate::tree::Expr;
use crate::types::{self, Collation, Family, family};

pub(super) const BAD_SEPARATOR: &str =
    "Procedure expects parameter 'separator' of type 'nchar(1)/nvarchar(1)'.";

/// Makes the relation that fits these arguments.
pub type TableFunction = fn(Engine, &[Expr]) -> Result<Relation>;

pub fn find(name: &str) -> Option<TableFunction> {
    match name.to_ascii_lowercase().as_str() {
        "string_split" => Some(string_split),
        "generate_series" => Some(generate_series),
        _ => None,
    }
}

fn string_split(engine: Engine, args: &[Expr]) -> Result<Relation> {
    let text = args.iter().take(2).map(|arg| arg.ty).filter(|own| types::is_text(*own)).reduce(types::common);
    let text = text.map_or(types::VARCHAR_MAX, |text| types::varying(text, types::limit(text)));
    let (mut parameters, mut columns) = (vec![text, text], vec![Column::computed("value", text)]);
    if let Some(has_ordinal) = args.get(2) {
        parameters.push(SqlType::Int);
        match has_ordinal.as_literal() {
            Some(SqlValue::Int(1) | SqlValue::Bit(true)) => {
                columns.push(Column::computed("ordinal", SqlType::BigInt))
            }
            Some(SqlValue::Int(0) | SqlValue::Bit(false)) => {}
            _ => {
                return Err(Error::new(
                    8748,
                    "The enable_ordinal argument for string_split must be the constant 0 or 1.",
                ));
            }
        }
    }
    let sql = match engine {
        // PostgreSQL finds no part in an empty text, so one is added and taken away again.
        Engine::Postgres => format!(
            "(SELECT * FROM unnest(trim_array(string_to_array({{0}} || {{1}}, {{1}}), 1))
                 WITH ORDINALITY AS parts (value, ordinal)
              WHERE pg_temp.tsql_fail_if(length({{1}}) IS DISTINCT FROM 1, 214, {}) = 0)",
            engine.text(BAD_SEPARATOR)
        ),
        Engine::Sqlite => format!(
            "(SELECT value, key + 1 AS ordinal FROM json_each(tsql('{}', {{0}}, {{1}})))",
            call_signature("split parts", &[text, text], types::NVARCHAR_MAX, Collation::Exact)
        ),
    };
    Ok(Relation { columns, parameters, body: RelationBody::Native { sql, prepare: None } })
}

fn generate_series(engine: Engine, args: &[Expr]) -> Result<Relation> {
    let number = args.iter().map(|arg| arg.ty).reduce(types::higher).unwrap_or(SqlType::Int);
    if family(number) != Family::Integer {
        return Err(Error::unsupported(format_args!("GENERATE_SERIES of {}", number.name())));
    }
    let step = if args.len() > 2 { "{2}" } else { "(CASE WHEN {0} <= {1} THEN 1 ELSE -1 END)" };
    let sql = match engine {
        Engine::Postgres => format!("(SELECT generate_series({{0}}::bigint, {{1}}, {step}) AS value)"),
        Engine::Sqlite => format!(
            "(WITH RECURSIVE series (value, last, step) AS (
                  SELECT {{0}}, {{1}}, {step} WHERE sign({step}) * ({{1}} - {{0}}) >= 0 AND {step} <> 0
                  UNION ALL SELECT value + step, last, step FROM series WHERE abs(last - value) >= abs(step))
              SELECT value FROM series)"
        ),
    };
    let (columns, parameters) =
        (vec![Column::computed("value", number)], vec![number; args.len().clamp(2, 3)]);
    Ok(Relation { columns, parameters, body: RelationBody::Native { sql, prepare: None } })
}
