//! One `SELECT`.

use super::Binder;
use super::condition::with_lower_bound;
use super::query::Draft;
use crate::error::{Error, Result};
use crate::syntax::{self, ExprKind, SelectItem};
use crate::tree::{Expr, Op, Order, Query, Select};

impl syntax::Select {
    pub fn is_assignment(&self) -> bool {
        self.items.iter().any(|item| matches!(item, SelectItem::Assign(..)))
    }
}

impl Binder<'_> {
    /// Binds in the current scope, which is left with the sources.
    pub(super) fn select(&mut self, select: &syntax::Select, query: &syntax::Query) -> Result<Draft> {
        let from = select.from.as_ref().map(|from| self.from(from)).transpose()?;
        let filter = self.filter(&select.filter)?;
        self.scope().before_grouping = Some("GROUP BY");
        let keys = self.exprs(&select.group)?;
        if keys.iter().any(|key| !key.varies) {
            return Err(Error::syntax(
                164,
                "Each GROUP BY expression must contain at least one column that is not an outer reference.",
            ));
        }
        self.scope().before_grouping = None;
        let having = self.optional(&select.having)?;
        self.scope().allows_windows = true;
        let (names, items) = self.items(&select.items)?.into_iter().unzip();
        let mut draft = Draft { select: Select { items, from, filter, having, ..Select::default() }, names };
        let places = self.order_by(&mut draft, &query.order)?;
        if !keys.is_empty() || draft.select.having.is_some() || self.scope().has_aggregates {
            self.check_grouping(&draft.select, &keys)?;
            draft.select.group = Some(keys);
        }
        if select.is_distinct {
            draft = self.distinct(draft, places)?;
        }
        self.limited(draft, select.top.as_ref(), query)
    }

    pub(super) fn filter(&mut self, filter: &Option<syntax::Expr>) -> Result<Option<Expr>> {
        self.scope().before_grouping = Some("WHERE");
        let unsent = self.unsent_filter(filter);
        self.optional(unsent.as_ref().unwrap_or(filter))?.map(with_lower_bound).transpose()
    }

    /// Each value with its name.
    pub(super) fn items(&mut self, items: &[SelectItem]) -> Result<Vec<(String, Expr)>> {
        let mut bound = Vec::new();
        for item in items {
            match item {
                SelectItem::All(qualifier, at) => {
                    bound.extend(self.all_columns(qualifier).map_err(|error| error.at(*at))?)
                }
                SelectItem::Assign(_, value) => bound.push((String::new(), self.expr(value)?)),
                SelectItem::Value(value, alias) => {
                    let own = if let ExprKind::Column(parts) = &value.kind { parts.last() } else { None };
                    bound.push((alias.as_ref().or(own).cloned().unwrap_or_default(), self.expr(value)?));
                }
            }
        }
        if bound.len() > 4096 {
            return Err(Error::syntax(
                1056,
                "The number of elements in the select list exceeds the maximum \
                 allowed number of 4096 elements.",
            ));
        }
        Ok(bound)
    }

    /// Returns, for each key, the item that it is.
    fn order_by(&mut self, draft: &mut Draft, order: &[syntax::OrderItem]) -> Result<Vec<Option<usize>>> {
        let mut places = Vec::new();
        for item in order {
            let named = draft.named_item(&item.value, false)?;
            let value = match named {
                Some(index) => self.copy(&draft.select.items[index])?,
                None => self.expr(&item.value)?,
            };
            places.push(named.or_else(|| draft.select.items.iter().position(|item| item.same(&value))));
            draft.select.order.push(Order { value, is_descending: item.is_descending });
        }
        Ok(places)
    }

    /// Order and limits go in a `SELECT` around the distinct one.
    fn distinct(&mut self, mut draft: Draft, places: Vec<Option<usize>>) -> Result<Draft> {
        let order = std::mem::take(&mut draft.select.order);
        let mut outer =
            self.draft_from(Query::select(Select { is_distinct: true, ..draft.select }, draft.names));
        for (key, place) in order.into_iter().zip(places) {
            let place = place.ok_or_else(|| {
                Error::syntax(
                    145,
                    "ORDER BY items must appear in the select list if SELECT DISTINCT is specified.",
                )
            })?;
            outer.select.order.push(Order { value: outer.select.items[place].clone(), ..key });
        }
        Ok(outer)
    }

    /// SQLite would pick any row's value for a column that is neither grouped nor aggregated.
    fn check_grouping(&mut self, select: &Select, keys: &[Expr]) -> Result<()> {
        let scope = self.scope();
        let mut pending: Vec<_> =
            select.items.iter().chain(&select.having).chain(&scope.used_by_subqueries).collect();
        pending.extend(select.order.iter().map(|order| &order.value));
        while let Some(expr) = pending.pop() {
            match &expr.op {
                _ if keys.iter().any(|key| key.same(expr)) => {}
                Op::Aggregate(aggregate) => {
                    if let Some(window) = &aggregate.window {
                        pending.extend(
                            expr.args
                                .iter()
                                .chain(&window.partition)
                                .chain(window.order.iter().map(|order| &order.value)),
                        );
                    }
                }
                Op::Column(column) => {
                    if let Some(source) = scope.sources.iter().find(|source| source.id == column.source) {
                        let name = format!("{}.{}", source.name.name, source.columns[column.index].name);
                        let reason =
                            "it is not contained in either an aggregate function or the GROUP BY clause";
                        return Err(Error::new(
                            8120,
                            format!("Column '{name}' is invalid in the select list because {reason}."),
                        ));
                    }
                }
                _ => pending.extend(&expr.args),
            }
        }
        Ok(())
    }
}
