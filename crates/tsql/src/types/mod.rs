//! SQL Server's rules for types and values: precedence, conversion and comparison.

mod compare;
mod convert;
mod date_format;
mod date_parse;

use rowtide_model::tsql::{Decimal, Length, SqlType, SqlValue};

pub use self::compare::{compare, trim_zeros};
pub use self::convert::{assign, code_page_byte, code_page_character, convert, in_thousands, moment, number};
pub use self::date_format::{MONTHS, date_pattern};
pub use self::date_parse::parse_offset;
use crate::error::{Error, Result};

pub const VARCHAR_MAX: SqlType = SqlType::VarChar(Length::Max);
pub const NVARCHAR_MAX: SqlType = SqlType::NVarChar(Length::Max);

/// How text compares. Where two meet, the later one here wins.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Collation {
    /// Ignores case and trailing spaces, but not accents.
    Blind,
    /// By code point, ignoring trailing spaces.
    Exact,
    /// As the engine compares a column that T-SQL did not make.
    Native,
}

impl Collation {
    /// What the catalog calls it.
    pub fn name(self) -> &'static str {
        match self {
            Collation::Blind => "Latin1_General_100_CI_AS_SC",
            Collation::Exact | Collation::Native => "Latin1_General_100_BIN2",
        }
    }

    pub fn named(name: &str) -> Result<Collation> {
        let upper = name.to_ascii_uppercase();
        let is_latin = upper.contains("LATIN1_GENERAL");
        if upper.ends_with("_DEFAULT") || (is_latin && upper.contains("_CI_AS")) {
            Ok(Collation::Blind)
        } else if upper.contains("_BIN") {
            Ok(Collation::Exact)
        } else {
            Err(Error::unsupported(format_args!("the collation {name}")))
        }
    }
}

/// Types that share their representation and most rules.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Family {
    Bit,
    Integer,
    /// `decimal` and the money types.
    Exact,
    Float,
    Text,
    Binary,
    Date,
    Time,
    DateTime,
    Offset,
    Guid,
}

pub fn family(sql_type: SqlType) -> Family {
    use SqlType::*;
    match sql_type {
        Bit => Family::Bit,
        TinyInt | SmallInt | Int | BigInt => Family::Integer,
        Decimal { .. } | SmallMoney | Money => Family::Exact,
        Real | Float => Family::Float,
        Char(_) | VarChar(_) | NChar(_) | NVarChar(_) => Family::Text,
        Binary(_) | VarBinary(_) => Family::Binary,
        Date => Family::Date,
        Time(_) => Family::Time,
        SmallDateTime | DateTime | DateTime2(_) => Family::DateTime,
        DateTimeOffset(_) => Family::Offset,
        UniqueIdentifier => Family::Guid,
    }
}

pub fn is_text(sql_type: SqlType) -> bool {
    family(sql_type) == Family::Text
}

pub fn is_national(sql_type: SqlType) -> bool {
    matches!(sql_type, SqlType::NChar(_) | SqlType::NVarChar(_))
}

pub fn is_fixed_length(sql_type: SqlType) -> bool {
    matches!(sql_type, SqlType::Char(_) | SqlType::NChar(_) | SqlType::Binary(_))
}

/// `bit` is not one.
pub fn is_number(sql_type: SqlType) -> bool {
    matches!(family(sql_type), Family::Integer | Family::Exact | Family::Float)
}

pub fn is_money(sql_type: SqlType) -> bool {
    matches!(sql_type, SqlType::Money | SqlType::SmallMoney)
}

pub fn is_temporal(sql_type: SqlType) -> bool {
    matches!(family(sql_type), Family::Date | Family::Time | Family::DateTime | Family::Offset)
}

/// `datetime` and `smalldatetime`, which count days and so mix with numbers.
pub fn is_old_datetime(sql_type: SqlType) -> bool {
    matches!(sql_type, SqlType::DateTime | SqlType::SmallDateTime)
}

/// The declared length, or `None` for `max` and for types that have none.
pub fn limit(sql_type: SqlType) -> Option<usize> {
    match sql_type.length()? {
        Length::Limit(length) => Some(length.into()),
        Length::Max => None,
    }
}

/// The length of a text as declared lengths count it.
pub fn text_length(text: &str, is_national: bool) -> usize {
    if is_national { text.encode_utf16().count() } else { text.chars().count() }
}

fn length(length: Option<usize>, longest: usize) -> Length {
    length.filter(|length| *length <= longest).map_or(Length::Max, |length| Length::Limit(length as u16))
}

pub fn text_type(is_national: bool, limit: Option<usize>) -> SqlType {
    if is_national { SqlType::NVarChar(length(limit, 4000)) } else { SqlType::VarChar(length(limit, 8000)) }
}

pub fn binary_type(limit: Option<usize>) -> SqlType {
    SqlType::VarBinary(length(limit, 8000))
}

/// The variable-length type of the same kind. A `limit` that is too large gives the longest but `max`.
pub fn varying(like: SqlType, limit: Option<usize>) -> SqlType {
    let limit = limit.map(|limit| limit.clamp(1, if is_national(like) { 4000 } else { 8000 }));
    if family(like) == Family::Binary { binary_type(limit) } else { text_type(is_national(like), limit) }
}

pub fn integer_range(sql_type: SqlType) -> std::ops::RangeInclusive<i64> {
    match sql_type {
        SqlType::TinyInt => 0..=255,
        SqlType::SmallInt => i16::MIN.into()..=i16::MAX.into(),
        SqlType::Int | SqlType::SmallMoney => i32::MIN.into()..=i32::MAX.into(),
        _ => i64::MIN..=i64::MAX,
    }
}

/// The precision and scale of the `decimal` that an exact type counts as.
pub fn digits(sql_type: SqlType) -> Option<(u8, u8)> {
    Some(match sql_type {
        SqlType::Bit => (1, 0),
        SqlType::TinyInt => (3, 0),
        SqlType::SmallInt => (5, 0),
        SqlType::Int => (10, 0),
        SqlType::BigInt => (19, 0),
        SqlType::SmallMoney => (10, 4),
        SqlType::Money => (19, 4),
        SqlType::Decimal { precision, scale } => (precision, scale),
        _ => return None,
    })
}

fn precedence(sql_type: SqlType) -> usize {
    const RISING: [&str; 23] = [
        "binary",
        "varbinary",
        "char",
        "varchar",
        "nchar",
        "nvarchar",
        "uniqueidentifier",
        "bit",
        "tinyint",
        "smallint",
        "int",
        "bigint",
        "smallmoney",
        "money",
        "decimal",
        "real",
        "float",
        "time",
        "date",
        "smalldatetime",
        "datetime",
        "datetime2",
        "datetimeoffset",
    ];
    RISING.iter().position(|name| *name == sql_type.name()).unwrap_or(0)
}

/// The one of two types that the other is converted to.
pub fn higher(a: SqlType, b: SqlType) -> SqlType {
    if precedence(a) >= precedence(b) { a } else { b }
}

/// The type of a `CASE` or `UNION` of both.
pub fn common(a: SqlType, b: SqlType) -> SqlType {
    let winner = higher(a, b);
    let second_digits = a.second_digits().max(b.second_digits()).unwrap_or(7);
    match (winner, digits(a).zip(digits(b))) {
        (SqlType::Decimal { .. }, Some(((p1, s1), (p2, s2)))) => {
            let whole = (p1 - s1).max(p2 - s2);
            let scale = s1.max(s2).min(Decimal::MAX_PRECISION - whole);
            SqlType::Decimal { precision: whole + scale, scale }
        }
        (SqlType::Time(_), _) => SqlType::Time(second_digits),
        (SqlType::DateTime2(_), _) => SqlType::DateTime2(second_digits),
        (SqlType::DateTimeOffset(_), _) => SqlType::DateTimeOffset(second_digits),
        _ if winner.length().is_some() => {
            let varying = varying(winner, limit(a).zip(limit(b)).map(|(a, b)| a.max(b)));
            match (winner, varying.length()) {
                (SqlType::Char(_), Some(Length::Limit(length))) => SqlType::Char(length),
                (SqlType::NChar(_), Some(Length::Limit(length))) => SqlType::NChar(length),
                (SqlType::Binary(_), Some(Length::Limit(length))) => SqlType::Binary(length),
                _ => varying,
            }
        }
        _ => winner,
    }
}

/// Fails unless SQL Server converts `from` to `to`, unasked or with `is_explicit` through `CAST`.
pub fn check_conversion(from: SqlType, to: SqlType, is_explicit: bool) -> Result<()> {
    use Family::*;
    let (is_allowed, is_implicit) = match (family(from), family(to)) {
        (a, b) if a == b => (true, true),
        (Text, Binary) => (true, false),
        (Text, _) | (_, Text) | (Guid, Binary) | (Binary, Guid) => (true, true),
        (Guid, _) | (_, Guid) | (Binary, Float) | (Date, Time) | (Time, Date) => (false, false),
        (Binary, _) => (true, !is_temporal(to) || is_old_datetime(to)),
        (_, Binary) => (true, !is_temporal(from)),
        _ if is_temporal(from) == is_temporal(to) => (true, true),
        _ => (is_old_datetime(from) || is_old_datetime(to), is_old_datetime(to)),
    };
    let (from, to) = (from.name(), to.name());
    match (is_allowed, is_explicit) {
        (false, true) => {
            Err(Error::new(529, format!("Explicit conversion from data type {from} to {to} is not allowed.")))
        }
        (false, false) => {
            Err(Error::new(206, format!("Operand type clash: {from} is incompatible with {to}")))
        }
        (true, false) if !is_implicit => Err(Error::new(
            257,
            format!(
                "Implicit conversion from data type {from} to {to} is not allowed. Use \
                 the CONVERT function to run this query."
            ),
        )),
        _ => Ok(()),
    }
}

/// Whether every value of `from` is, unchanged, a value of `to`.
pub fn widens(from: SqlType, to: SqlType) -> bool {
    if from == to || family(from) != family(to) {
        return from == to;
    }
    match family(from) {
        Family::Integer | Family::Float => higher(from, to) == to,
        Family::Exact => {
            !is_money(to)
                && digits(from).zip(digits(to)).is_some_and(|((p1, s1), (p2, s2))| s1 == s2 && p1 <= p2)
        }
        Family::Text if is_national(from) && !is_national(to) => false,
        Family::Text | Family::Binary => !is_fixed_length(to) && from.length() <= to.length(),
        _ => !is_old_datetime(to) && from.second_digits() <= to.second_digits(),
    }
}

/// The bytes that SQL Server stores for a type that has no declared length.
pub fn byte_size(sql_type: SqlType) -> usize {
    let time = |digits: u8| [3, 3, 3, 4, 4, 5, 5, 5][usize::from(digits.min(7))];
    match sql_type {
        SqlType::Bit | SqlType::TinyInt => 1,
        SqlType::SmallInt => 2,
        SqlType::Date => 3,
        SqlType::Int | SqlType::Real | SqlType::SmallMoney | SqlType::SmallDateTime => 4,
        SqlType::Decimal { precision: ..=9, .. } => 5,
        SqlType::Decimal { precision: ..=19, .. } => 9,
        SqlType::Decimal { precision: ..=28, .. } => 13,
        SqlType::Decimal { .. } => 17,
        SqlType::Time(digits) => time(digits),
        SqlType::DateTime2(digits) => time(digits) + 3,
        SqlType::DateTimeOffset(digits) => time(digits) + 5,
        SqlType::UniqueIdentifier => 16,
        _ => 8,
    }
}

/// Converts each value of a row that this process made to its column's type.
pub fn fit_row(row: Vec<SqlValue>, types: &[SqlType]) -> Result<Vec<SqlValue>> {
    row.into_iter().zip(types).map(|(value, sql_type)| convert(value, *sql_type, *sql_type, None)).collect()
}

/// The type's number in `sys.types`.
pub fn system_type_id(sql_type: SqlType) -> i32 {
    [173, 165, 175, 167, 239, 231, 36, 104, 48, 52, 56, 127, 122, 60, 106, 59, 62, 41, 40, 58, 61, 42, 43]
        [precedence(sql_type)]
}
