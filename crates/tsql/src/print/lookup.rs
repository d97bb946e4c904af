//! Subqueries that look each outer row up in a table with no index for that.
//!
//! SQLite takes a correlated subquery to run only a few times, and so scans such a table for each row.
//! For a derived table it builds an index, once. So the table is made one.

use crate::catalog::Table;
use crate::catalog::definition::Rule;
use crate::syntax::{Comparison, same_name};
use crate::tree::{Body, Expr, From, Op, Query, Relation};

/// The id of the query's one source, if that is such a table.
pub(super) fn unindexed_source(query: &Query) -> Option<usize> {
    let Body::Select(select) = &query.body else { return None };
    let (Some(From::Source(source)), Some(filter)) = (&select.from, &select.filter) else { return None };
    let Relation::Table(table, _) = &source.relation else { return None };
    let is_own = |expr: &Expr| expr.as_column().is_some_and(|column| column.source == source.id);
    let is_outer = |expr: &Expr| expr.as_column().is_some() && !is_own(expr);
    let is_lookup = |expr: &Expr| {
        matches!(expr.op, Op::Compare(Comparison::Equal)) && expr.any(&is_own) && expr.any(&is_outer)
    };
    let is_indexed = |expr: &Expr| {
        expr.as_column().is_some_and(|column| is_own(expr) && may_be_indexed(table, column.index))
    };
    (filter.any(&is_lookup) && !filter.any(&is_indexed)).then_some(source.id)
}

/// Only T-SQL's own tables are known with all their indexes.
fn may_be_indexed(table: &Table, column: usize) -> bool {
    let definition = table.definition.as_ref().filter(|definition| !definition.is_partial);
    let (Some(definition), Some(column)) = (definition, table.columns.get(column)) else { return true };
    let keys = definition.constraints.iter().filter_map(|constraint| match &constraint.rule {
        Rule::PrimaryKey(key) | Rule::Unique(key) => Some(key),
        _ => None,
    });
    let mut all = keys.chain(definition.indexes.iter().map(|index| &index.columns));
    all.any(|key| same_name(&key[0].name, &column.name))
}

pub(super) fn as_derived_table(table: &Table, sql: &str) -> String {
    let hidden = table.locator.iter().filter(|column| table.position(&column.name).is_none());
    let hidden: String = hidden.map(|column| format!(", {0} AS {0}", column.sql)).collect();
    format!("(SELECT *{hidden} FROM {sql} LIMIT -1 OFFSET 0)")
}
