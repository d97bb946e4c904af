//! Pieces of T-SQL. Identifiers take double quotes, as [`quote`] writes them.

use jiff::Timestamp;
use rowtide_db::quote;
use rowtide_model::TableName;
pub use rowtide_model::tsql::text_literal as text;

pub fn table(name: &TableName) -> String {
    format!("{}.{}", quote(&name.schema), quote(&name.table))
}

pub fn bytes(bytes: &[u8]) -> String {
    format!("0x{}", hex::encode_upper(bytes))
}

/// A `datetime` that shows what a clock in UTC does at this moment.
pub(crate) fn datetime(moment: Timestamp) -> String {
    format!("CAST('{}' AS datetime)", moment.strftime("%Y-%m-%dT%H:%M:%S%.3f"))
}

/// Calls a procedure with those of the named arguments that are given.
pub(crate) fn call(procedure: &str, arguments: &[(&str, Option<String>)]) -> String {
    let given = arguments.iter().filter_map(|(name, value)| Some(format!("@{name} = {}", value.as_ref()?)));
    format!("EXEC sys.{procedure} {}", given.collect::<Vec<_>>().join(", "))
}

/// The condition that the columns, in their order, are above the values. T-SQL compares no rows.
pub fn is_above(bounds: &[(String, String)]) -> String {
    match bounds {
        [] => "1 = 1".into(),
        [(column, value)] => format!("{column} > {value}"),
        [(column, value), rest @ ..] => {
            format!("{column} >= {value} AND ({column} > {value} OR {})", is_above(rest))
        }
    }
}

/// One batch of a query for each lane, where `query` gets the variable that holds the lane's
/// position. Its text stays the same from round to round, so the server keeps its plan.
pub(crate) fn for_each_lane<T, P: PartialEq + Copy + std::fmt::Display>(
    lanes: &[(T, P)],
    position_type: &str,
    query: impl Fn(&T, &str) -> String,
) -> String {
    let (mut positions, mut queries) = (Vec::new(), Vec::new());
    for (subject, position) in lanes {
        let place = positions.iter().position(|known| known == position).unwrap_or_else(|| {
            positions.push(*position);
            positions.len() - 1
        });
        queries.push(query(subject, &format!("@p{place}")));
    }
    let declarations: Vec<_> =
        (0..positions.len()).map(|place| format!("@p{place} {position_type}")).collect();
    let values: Vec<_> = positions.iter().map(P::to_string).collect();
    let (queries, declarations) = (text(&queries.join(";\n")), text(&declarations.join(", ")));
    format!("EXEC sp_executesql {queries}, {declarations}, {}", values.join(", "))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_literal_keeps_quotes_and_backslashes() {
        assert_eq!(text("it's a\\\nb\\\r\n\\"), "N'it''s a\\\\\n\nb\\\\\n\r\n\\'");
    }

    #[test]
    fn lanes_at_one_position_share_a_variable() {
        let batch =
            for_each_lane(&[("a", 7), ("b", 9), ("c", 7)], "bigint", |name, at| format!("{name} {at}"));
        assert_eq!(batch, "EXEC sp_executesql N'a @p0;\nb @p1;\nc @p0', N'@p0 bigint, @p1 bigint', 7, 9");
    }
}
