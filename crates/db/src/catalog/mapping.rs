//! Which type of one engine takes the values of another's.

use rowtide_model::ColumnType::{self, *};

use super::column_type;
use crate::Engine;

/// Every decimal of this many digits survives a trip through a `double`.
pub(super) const DOUBLE_DIGITS: u32 = 15;

/// The type that a new column on `to` gets for values of a portable type of `from`.
pub fn counterpart(from: Engine, type_name: &str, to: Engine) -> String {
    let name = match (from, to, column_type(from, type_name)) {
        (Engine::Postgres, Engine::Postgres, _) => type_name,
        // Outside a STRICT table, ANY would turn '007' into 7.
        (Engine::Sqlite, Engine::Sqlite, _) if type_name.eq_ignore_ascii_case("any") => "",
        (Engine::Sqlite, Engine::Sqlite, _) => type_name,
        (_, Engine::Sqlite, kind) => match kind {
            Bool => "BOOLEAN",
            SmallInt | Int | BigInt => "INTEGER",
            Real | Double => "REAL",
            Decimal(Some((digits @ ..=DOUBLE_DIGITS, scale @ 0..))) => {
                return format!("DECIMAL({digits},{scale})");
            }
            Bytes => "BLOB",
            _ => "TEXT",
        },
        // SQLite enforces no length or precision, so none carries over.
        (_, Engine::Postgres, kind) => match kind {
            Bool => "boolean",
            SmallInt | Int | BigInt => "bigint",
            Real | Double => "double precision",
            Decimal(_) => "numeric",
            Bytes => "bytea",
            Date => "date",
            Time => "time without time zone",
            Timestamp => "timestamp without time zone",
            TimestampTz => "timestamp with time zone",
            Uuid => "uuid",
            Json => "json",
            Char(_) | Text(_) | Other | Any => "text",
        },
    };
    name.to_owned()
}

/// How well a column takes the values of a type.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fit {
    Always,
    /// Some values do not fit, and those are refused.
    Checked,
    /// Values would change with no error.
    Never,
}

/// How well a column of one type takes values of another. Both are portable types of `engine`.
pub fn fit(engine: Engine, column: &str, values: &str) -> Fit {
    match engine {
        _ if column.eq_ignore_ascii_case(values) => Fit::Always,
        Engine::Postgres => postgres_fit(column, values),
        Engine::Sqlite => match (Affinity::of(column), Affinity::of(values)) {
            (Affinity::None | Affinity::Text, _) | (Affinity::Numeric, Affinity::Real) => Fit::Always,
            (column, values) if column == values => Fit::Always,
            _ => Fit::Checked,
        },
    }
}

/// A type that takes all values of both: one of the two if possible, and text at worst.
pub fn wider(engine: Engine, old: &str, new: &str) -> String {
    let holds = |column: &&str| [old, new].iter().all(|values| fit(engine, column, values) == Fit::Always);
    let candidates = [new, old, engine.pick("numeric", "TEXT")];
    candidates.into_iter().find(holds).unwrap_or("text").to_owned()
}

fn postgres_fit(column: &str, values: &str) -> Fit {
    let always_if = |holds, otherwise| if holds { Fit::Always } else { otherwise };
    if let (Some(column), Some(values)) = (column.strip_suffix("[]"), values.strip_suffix("[]")) {
        return always_if(postgres_fit(column, values) == Fit::Always, Fit::Never);
    }
    let keeps_fractions = second_digits(column) >= second_digits(values);
    match (column_type(Engine::Postgres, column), column_type(Engine::Postgres, values)) {
        (Text(None), _) | (Double, Real | SmallInt | Int) | (Timestamp | TimestampTz, Date) => Fit::Always,
        (Text(Some(room)) | Char(room), Text(Some(size)) | Char(size)) => {
            always_if(room >= size, Fit::Checked)
        }
        (Text(_) | Char(_), _) | (_, Text(_) | Char(_)) => Fit::Checked,
        (Time, Time) | (Timestamp, Timestamp) | (TimestampTz, Timestamp | TimestampTz) => {
            always_if(keeps_fractions, Fit::Never)
        }
        (Json, Json) => Fit::Always,
        (Bool, SmallInt | Int | BigInt) | (Decimal(_), Real | Double) => Fit::Checked,
        (column, values) => match (digits(column), digits(values)) {
            (Some(room), Some(size)) => always_if(room.0 >= size.0 && room.1 >= size.1, Fit::Checked),
            _ => Fit::Never,
        },
    }
}

/// The digits of an exact number before and after the point. An integer's first digit counts half,
/// since it cannot be a 9; so all are doubled.
fn digits(kind: ColumnType) -> Option<(i64, i64)> {
    match kind {
        SmallInt => Some((9, 0)),
        Int => Some((19, 0)),
        BigInt => Some((37, 0)),
        Decimal(Some((all, scale))) => Some((2 * (i64::from(all) - i64::from(scale)), scale.into())),
        Decimal(None) => Some((i64::MAX, i64::MAX)),
        _ => None,
    }
}

/// Those of a PostgreSQL time type.
pub fn second_digits(time_type: &str) -> u32 {
    time_type.split_once('(').and_then(|(_, rest)| rest.chars().next()?.to_digit(10)).unwrap_or(6)
}

/// What SQLite converts a column's values to, where it can: <https://sqlite.org/datatype3.html>.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Affinity {
    None,
    Text,
    /// INTEGER stores values in the same way.
    Numeric,
    Real,
}

impl Affinity {
    pub(crate) fn of(type_name: &str) -> Affinity {
        match super::types::by_affinity(&type_name.to_ascii_lowercase(), None) {
            Text(_) => Affinity::Text,
            Double => Affinity::Real,
            Bytes => Affinity::None,
            _ if type_name.is_empty() => Affinity::None,
            _ => Affinity::Numeric,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_column_that_would_round_never_fits() {
        for (column, values, expected) in [
            ("bigint", "integer", Fit::Always),
            ("integer", "bigint", Fit::Checked),
            ("numeric(10,0)", "integer", Fit::Always),
            ("integer", "numeric(10,0)", Fit::Checked),
            ("real", "double precision", Fit::Never),
            ("double precision", "numeric", Fit::Never),
            ("date", "timestamp without time zone", Fit::Never),
            ("timestamp(0) with time zone", "timestamp with time zone", Fit::Never),
            ("numeric(5,1)[]", "numeric(5,2)[]", Fit::Never),
        ] {
            assert_eq!(fit(Engine::Postgres, column, values), expected, "{values} into {column}");
        }
    }

    #[test]
    fn widening_ends_at_text() {
        for (engine, old, new, expected) in [
            (Engine::Postgres, "integer", "bigint", "bigint"),
            (Engine::Postgres, "character varying(9)", "character varying(5)", "character varying(9)"),
            (Engine::Postgres, "numeric(10,2)", "numeric(10,4)", "numeric"),
            (Engine::Postgres, "boolean", "date", "text"),
            (Engine::Sqlite, "DECIMAL(12,2)", "TEXT", "TEXT"),
        ] {
            assert_eq!(wider(engine, old, new), expected);
        }
    }
}
