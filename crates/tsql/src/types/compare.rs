//! The order of values.

use std::cmp::Ordering;

use rowtide_db::sqlite::compare_blind;
use rowtide_model::tsql::SqlValue;

use super::Collation;

/// Compares two values of one family. `None` if either is NULL.
pub fn compare(a: &SqlValue, b: &SqlValue, collation: Collation) -> Option<Ordering> {
    use SqlValue::*;
    Some(match (a, b) {
        (Bit(a), Bit(b)) => a.cmp(b),
        (Int(a), Int(b)) => a.cmp(b),
        (Float(a), Float(b)) => a.partial_cmp(b)?,
        (Decimal(a), Decimal(b)) => a.cmp(b),
        (Text(a), Text(b)) if collation == Collation::Blind => compare_blind(a, b),
        (Text(a), Text(b)) => a.trim_end_matches(' ').cmp(b.trim_end_matches(' ')),
        (Bytes(a), Bytes(b)) => trim_zeros(a).cmp(trim_zeros(b)),
        (Date(a), Date(b)) => a.cmp(b),
        (Time(a), Time(b)) => a.cmp(b),
        (DateTime(a), DateTime(b)) => a.cmp(b),
        (DateTimeOffset(a), DateTimeOffset(b)) => a.utc().cmp(&b.utc()),
        (Guid(a), Guid(b)) => a.cmp(b),
        _ => return None,
    })
}

/// SQL Server pads the shorter of two binary values with zeros before it compares them.
pub fn trim_zeros(bytes: &[u8]) -> &[u8] {
    &bytes[..bytes.iter().rposition(|byte| *byte != 0).map_or(0, |last| last + 1)]
}
