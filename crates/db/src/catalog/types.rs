//! From each engine's type names to [`ColumnType`].

use rowtide_model::ColumnType;

use crate::Engine;

/// What a column of this portable type holds. SQLite enforces none of it: the answer is what the
/// table's author meant, and any row may hold something else.
pub fn column_type(engine: Engine, type_name: &str) -> ColumnType {
    let lower = type_name.to_ascii_lowercase();
    let (head, rest) = lower.split_once('(').unwrap_or((&lower, ")"));
    let (arguments, tail) = rest.split_once(')').unwrap_or((rest, ""));
    let mut numbers = arguments.split(',').map(|number| number.trim().parse::<i32>().ok());
    let size = numbers.next().flatten().and_then(|size| u32::try_from(size).ok());
    let decimal =
        ColumnType::Decimal(size.map(|precision| (precision, numbers.next().flatten().unwrap_or(0))));
    let name = format!("{}{tail}", head.trim());
    match (name.as_str(), engine) {
        ("boolean" | "bool", _) => ColumnType::Bool,
        ("numeric" | "decimal" | "decimal text", _) => decimal,
        ("date", _) => ColumnType::Date,
        ("time" | "time without time zone", _) => ColumnType::Time,
        ("datetime" | "timestamp" | "timestamp without time zone", _) => ColumnType::Timestamp,
        ("timestamptz" | "timestamp with time zone", _) => ColumnType::TimestampTz,
        ("uuid", _) => ColumnType::Uuid,
        ("json" | "jsonb", _) => ColumnType::Json,
        ("bytea", _) => ColumnType::Bytes,
        (name, Engine::Sqlite) => by_affinity(name, size),
        ("smallint", _) => ColumnType::SmallInt,
        ("integer", _) => ColumnType::Int,
        ("bigint" | "oid", _) => ColumnType::BigInt,
        ("real", _) => ColumnType::Real,
        ("double precision", _) => ColumnType::Double,
        ("character", _) => ColumnType::Char(size.unwrap_or(1)),
        ("text" | "character varying" | "bpchar" | "name", _) => ColumnType::Text(size),
        _ => ColumnType::Other,
    }
}

/// SQLite's rules, in their order: <https://sqlite.org/datatype3.html#determination_of_column_affinity>.
pub(super) fn by_affinity(name: &str, size: Option<u32>) -> ColumnType {
    let has = |parts: &[&str]| parts.iter().any(|part| name.contains(part));
    match () {
        () if has(&["int"]) => ColumnType::BigInt,
        () if has(&["char", "clob", "text"]) => ColumnType::Text(size),
        () if has(&["blob"]) => ColumnType::Bytes,
        () if has(&["real", "floa", "doub"]) => ColumnType::Double,
        () => ColumnType::Any,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_map_by_their_engines_rules() {
        for (engine, name, expected) in [
            (Engine::Postgres, "numeric(12,2)", ColumnType::Decimal(Some((12, 2)))),
            (Engine::Postgres, "timestamp(3) with time zone", ColumnType::TimestampTz),
            (Engine::Postgres, "character varying(9)[]", ColumnType::Other),
            (Engine::Postgres, "integer", ColumnType::Int),
            (Engine::Sqlite, "INTEGER", ColumnType::BigInt),
            (Engine::Sqlite, "NVARCHAR (40)", ColumnType::Text(Some(40))),
            (Engine::Sqlite, "", ColumnType::Any),
        ] {
            assert_eq!(column_type(engine, name), expected, "{name}");
        }
    }
}
