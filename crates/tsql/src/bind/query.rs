//! Queries: set operations, order and limits.

use std::rc::Rc;
use std::sync::Arc;

use rowtide_model::tsql::{SqlType, SqlValue};

use super::Binder;
use super::aggregate::{has_window, over_all};
use super::condition::compare;
use super::value::{apply, arithmetic, cast, coerce, common_type, unify};
use crate::catalog::Column;
use crate::error::{Error, Result};
use crate::syntax::{self, Comparison, Cte, ExprKind, Operator, QueryBody, SetOperator, Top, same_name};
use crate::tree::{AggregateFunction, Body, Expr, From, Op, Order, Query, Relation, Select, output_column};

/// A `SELECT` that is still being built.
pub(super) struct Draft {
    pub select: Select,
    pub names: Vec<String>,
}

impl Binder<'_> {
    pub(super) fn query(&mut self, query: &syntax::Query) -> Result<Query> {
        self.correlated(query, |binder| match &query.body {
            QueryBody::Select(select) if select.into.is_some() || select.is_assignment() => {
                Err(Error::syntax(
                    156,
                    "Incorrect syntax: only the outermost SELECT may assign variables or have INTO.",
                ))
            }
            _ => binder.outermost_query(query),
        })
    }

    /// The values that `EXISTS` selects are never computed.
    pub(super) fn exists_query(&mut self, query: &syntax::Query) -> Result<Query> {
        let mut query = self.query(query)?;
        if let Body::Select(select) = &mut query.body
            && !select.is_distinct
            && select.group.is_none()
        {
            select.items = vec![Expr::int(1)];
            query.columns = vec![output_column(0, "", &select.items[0], false)];
        }
        Ok(query)
    }

    pub(super) fn correlated(
        &mut self,
        query: &syntax::Query,
        bind: impl FnOnce(&mut Self) -> Result<Query>,
    ) -> Result<Query> {
        let (first, outer) = (self.next_source, std::mem::replace(&mut self.lowest_reference, usize::MAX));
        let bound = self.part(query.at, bind)?;
        let is_correlated = self.lowest_reference < first;
        self.lowest_reference = self.lowest_reference.min(outer);
        Ok(Query { is_correlated, ..bound })
    }

    pub(super) fn outermost_query(&mut self, query: &syntax::Query) -> Result<Query> {
        if let Some(remote) = self.remote_query(query)? {
            return Ok(remote);
        }
        let whole = match &query.body {
            QueryBody::Select(select) => {
                let Draft { select, names } = self.in_scope(|binder| binder.select(select, query))?;
                return Ok(Query::select(select, names));
            }
            QueryBody::Values(rows) => {
                values(rows.iter().map(|row| self.exprs(row)).collect::<Result<_>>()?)?
            }
            QueryBody::Set(first, rest) => {
                let members = [&**first].into_iter().chain(rest.iter().map(|(_, member)| member));
                let members = members.map(|member| self.query(member)).collect::<Result<_>>()?;
                let (columns, mut members) = self.unified(members)?;
                let first = members.remove(0).into();
                let body =
                    Body::Set(first, rest.iter().map(|(operator, _)| *operator).zip(members).collect());
                Query { columns, body, is_correlated: false }
            }
        };
        if query.order.is_empty() {
            return Ok(whole);
        }
        let mut draft = self.draft_from(whole);
        for item in &query.order {
            let message = "ORDER BY items must appear in the select list if the statement contains a \
                UNION, INTERSECT or EXCEPT operator.";
            let index = draft.named_item(&item.value, true)?.ok_or_else(|| Error::new(104, message))?;
            draft
                .select
                .order
                .push(Order { value: draft.select.items[index].clone(), is_descending: item.is_descending });
        }
        let Draft { select, names } = self.limited(draft, None, query)?;
        Ok(Query::select(select, names))
    }

    /// A `SELECT` of nothing yet from a query, and that query's columns.
    pub(super) fn select_from(&mut self, query: Query) -> (Select, Vec<Expr>) {
        let id = self.new_source();
        let columns =
            query.columns.iter().enumerate().map(|(index, column)| Expr::column(id, index, column)).collect();
        (Select { from: Some(From::source(id, Relation::Query(query))), ..Select::default() }, columns)
    }

    pub(super) fn draft_from(&mut self, query: Query) -> Draft {
        let names = query.columns.iter().map(|column| column.name.clone()).collect();
        let (select, items) = self.select_from(query);
        Draft { select: Select { items, ..select }, names }
    }

    /// The query as a `SELECT` whose items can be changed without changing its rows.
    pub(super) fn editable(&mut self, query: Query) -> Draft {
        match query.body {
            Body::Select(select) if !select.is_distinct => Draft {
                select: *select,
                names: query.columns.into_iter().map(|column| column.name).collect(),
            },
            _ => self.draft_from(query),
        }
    }

    /// Converts the members of a set operation to common types, and returns the columns of the whole.
    fn unified(&mut self, members: Vec<Query>) -> Result<(Vec<Column>, Vec<Query>)> {
        let mut drafts: Vec<_> = members.into_iter().map(|member| self.editable(member)).collect();
        let names = drafts[0].names.clone();
        if drafts.iter().any(|draft| draft.names.len() != names.len()) {
            let message = "All queries combined using a UNION, INTERSECT or EXCEPT operator must have an \
                equal number of expressions in their target lists.";
            return Err(Error::new(205, message));
        }
        let mut columns = Vec::new();
        for (index, name) in names.iter().enumerate() {
            let sql_type =
                common_type(drafts.iter().map(|draft| &draft.select.items[index])).unwrap_or(SqlType::Int);
            for draft in &mut drafts {
                let item = &mut draft.select.items[index];
                *item = coerce(std::mem::replace(item, Expr::int(0)), sql_type)?;
            }
            let all = Expr::new(
                Op::Coalesce,
                drafts.iter().map(|draft| draft.select.items[index].clone()).collect(),
                sql_type,
            );
            columns.push(output_column(index, name, &all, false));
        }
        Ok((columns, drafts.into_iter().map(|draft| Query::select(draft.select, draft.names)).collect()))
    }

    /// Applies `TOP`, or `OFFSET` and `FETCH`.
    pub(super) fn limited(
        &mut self,
        mut draft: Draft,
        top: Option<&Top>,
        query: &syntax::Query,
    ) -> Result<Draft> {
        draft.select.offset = query.offset.as_ref().map(|count| self.row_count(count)).transpose()?;
        draft.select.limit = query.fetch.as_ref().map(|count| self.row_count(count)).transpose()?;
        match top {
            None => Ok(draft),
            Some(_) if query.offset.is_some() => {
                Err(Error::syntax(10741, "A TOP can not be used in the same query or sub-query as a OFFSET."))
            }
            Some(top) if top.with_ties && query.order.is_empty() => Err(Error::syntax(
                1062,
                "The TOP N WITH TIES clause is not allowed without a corresponding ORDER BY clause.",
            )),
            Some(top) => self.top(draft, top),
        }
    }

    pub(super) fn top(&mut self, mut draft: Draft, top: &Top) -> Result<Draft> {
        if !top.with_ties && !top.is_percent {
            draft.select.limit = Some(self.row_count(&top.count)?);
            return Ok(draft);
        }
        let place = AggregateFunction::Window(if top.with_ties { "rank" } else { "row_number" });
        let mut order = std::mem::take(&mut draft.select.order);
        // One window cannot be ordered by another, so an inner query computes the keys.
        if order.iter().any(|key| has_window(&key.value)) {
            let shown = draft.select.items.len();
            draft.select.items.extend(order.iter().map(|key| key.value.clone()));
            let (select, mut items) = self.select_from(Query::select(draft.select, []));
            order.iter_mut().zip(items.split_off(shown)).for_each(|(key, column)| key.value = column);
            draft.select = Select { items, ..select };
        }
        draft.select.items.extend([over_all(place, order), over_all(AggregateFunction::Count, Vec::new())]);
        let (select, mut items) = self.select_from(Query::select(draft.select, []));
        let (total, place) = (items.remove(items.len() - 1), items.remove(items.len() - 1));
        let count = match top.is_percent {
            true => {
                let share = arithmetic(Operator::Multiply, percentage(self.expr(&top.count)?)?, total)?;
                apply("ceiling", vec![arithmetic(Operator::Divide, share, Expr::int(100))?], SqlType::Float)
            }
            false => self.row_count(&top.count)?,
        };
        let filter = Some(compare(Comparison::LessOrEqual, place.clone(), count)?);
        Ok(Draft {
            select: Select {
                items,
                filter,
                order: vec![Order { value: place, is_descending: false }],
                ..select
            },
            names: draft.names,
        })
    }

    fn row_count(&mut self, count: &syntax::Expr) -> Result<Expr> {
        let count = self.expr(count)?;
        let count = self.arguments(vec![count], &[SqlType::BigInt])?;
        if count[0].varies {
            return Err(Error::unsupported("a TOP, OFFSET or FETCH count that depends on a row"));
        }
        if matches!(count[0].as_literal(), Some(SqlValue::Int(0..))) {
            return Ok(count[0].clone());
        }
        let checked = |_: &mut crate::Session, args: &[SqlValue]| match args {
            [count @ SqlValue::Int(0..)] => Ok(count.clone()),
            _ => {
                Err(Error::new(1014, "A TOP, OFFSET or FETCH clause contains an invalid value.").severity(15))
            }
        };
        Ok(Expr::new(Op::Host("row count".into(), Arc::new(checked)), count, SqlType::BigInt))
    }

    pub(super) fn with_ctes<T>(
        &mut self,
        ctes: &[Cte],
        bind: impl FnOnce(&mut Self) -> Result<T>,
    ) -> Result<T> {
        self.text.ctes = ctes.iter().cloned().map(Rc::new).collect();
        bind(self)
    }

    /// Binds the common table expression at `index`, which sees only those before it.
    pub(super) fn in_cte<T>(
        &mut self,
        index: usize,
        bind: impl FnOnce(&mut Self, &Cte) -> Result<T>,
    ) -> Result<T> {
        let later = self.text.ctes.split_off(index);
        let outer = (std::mem::take(&mut self.text.scopes), self.text.recursion.take());
        let bound = bind(self, &later[0]);
        (self.text.scopes, self.text.recursion) = outer;
        self.text.ctes.extend(later);
        bound
    }

    /// `None` if no member of the expression refers to it. Each row carries its depth in a last column.
    pub(super) fn recursive(&mut self, cte: &Cte) -> Result<Option<Query>> {
        let QueryBody::Set(first, rest) = &cte.query.body else { return Ok(None) };
        let (id, mut anchor) = (self.new_source(), self.query(first)?);
        rename(&mut anchor, &cte.name, &cte.columns)?;
        let mut columns: Vec<_> = anchor
            .columns
            .iter()
            .enumerate()
            .map(|(index, column)| {
                output_column(index, &column.name, &Expr::column(id, index, column).nullable(true), false)
            })
            .collect();
        let mut members = vec![(false, self.editable(anchor))];
        for (_, member) in rest {
            self.text.recursion = Some((cte.name.clone(), id, columns.clone(), false));
            let member = self.query(member)?;
            members.push((
                self.text.recursion.take().is_some_and(|(.., is_used)| is_used),
                self.editable(member),
            ));
        }
        if !members.iter().any(|(recurs, _)| *recurs) {
            return Ok(None);
        }
        if rest.iter().any(|(operator, _)| *operator != SetOperator::UnionAll) {
            return Err(Error::new(
                252,
                format!(
                    "Recursive common table expression '{}' does not contain a top-level UNION ALL operator.",
                    cte.name
                ),
            ));
        }
        members.sort_by_key(|(recurs, _)| *recurs);
        let depth = output_column(columns.len(), "", &Expr::int(0), false);
        let members = members.into_iter().map(|(recurs, mut draft)| {
            check_member(&mut draft, &columns, &cte.name)?;
            draft.select.items.push(if recurs {
                self.deeper(Expr::column(id, columns.len(), &depth))?
            } else {
                Expr::int(0)
            });
            Ok(Query::select(draft.select, []))
        });
        let body = Body::Recursive(id, members.collect::<Result<_>>()?);
        columns.push(depth);
        let mut draft = self.draft_from(Query { columns, body, is_correlated: false });
        draft.select.items.pop();
        Ok(Some(Query::select(draft.select, draft.names)))
    }

    fn deeper(&self, depth: Expr) -> Result<Expr> {
        let limit = self.max_recursion;
        let message = format!(
            "The statement terminated. The maximum recursion {limit} has been \
             exhausted before statement completion."
        );
        let is_past = compare(
            Comparison::GreaterOrEqual,
            depth.clone(),
            Expr::int(if limit == 0 { i32::MAX.into() } else { limit.into() }),
        )?;
        let check = apply(
            "fail if",
            vec![is_past, Expr::int(530), Expr::literal(message, crate::types::NVARCHAR_MAX)],
            SqlType::Int,
        );
        arithmetic(Operator::Add, arithmetic(Operator::Add, depth, check)?, Expr::int(1))
    }
}

/// The value as a float, which fails unless it is from 0 to 100.
fn percentage(value: Expr) -> Result<Expr> {
    let value = coerce(value, SqlType::Float)?;
    let is_below = compare(Comparison::Less, value.clone(), Expr::int(0))?;
    let is_above = compare(Comparison::Greater, value.clone(), Expr::int(100))?;
    let message = Expr::literal("Percent values must be between 0 and 100.", crate::types::NVARCHAR_MAX);
    let is_wrong = Expr::condition(Op::Or, vec![is_below, is_above]);
    arithmetic(Operator::Add, value, apply("fail if", vec![is_wrong, Expr::int(1031), message], SqlType::Int))
}

fn check_member(member: &mut Draft, columns: &[Column], cte: &str) -> Result<()> {
    let items = std::mem::take(&mut member.select.items);
    let agrees =
        |(item, column): (&Expr, &Column)| matches!(item.op, Op::Null(_)) || item.ty == column.sql_type;
    if items.len() != columns.len() || !items.iter().zip(columns).all(agrees) {
        return Err(Error::new(
            240,
            format!(
                "Types don't match between the anchor and the recursive part of recursive query \"{cte}\"."
            ),
        ));
    }
    member.select.items =
        items.into_iter().zip(columns).map(|(item, column)| cast(item, column.sql_type)).collect();
    Ok(())
}

fn values(rows: Vec<Vec<Expr>>) -> Result<Query> {
    let (mut unified, mut columns) = (vec![Vec::new(); rows.len()], Vec::new());
    for index in 0..rows[0].len() {
        let column = unify(rows.iter().map(|row| row[index].clone()).collect())?;
        let all = Expr::new(Op::Coalesce, column.clone(), column[0].ty);
        columns.push(output_column(index, "", &all, false));
        unified.iter_mut().zip(column).for_each(|(row, value)| row.push(value));
    }
    Ok(Query { columns, body: Body::Values(unified), is_correlated: false })
}

/// Gives a derived table's columns their `aliases`, and checks that each has a name of its own.
pub(super) fn rename(query: &mut Query, table: &str, aliases: &[String]) -> Result<()> {
    rename_columns(&mut query.columns, table, aliases)
}

pub(super) fn rename_columns(columns: &mut [Column], table: &str, aliases: &[String]) -> Result<()> {
    if !aliases.is_empty() && aliases.len() != columns.len() {
        let (number, amount) = if aliases.len() < columns.len() { (8158, "more") } else { (8159, "fewer") };
        return Err(Error::new(
            number,
            format!("'{table}' has {amount} columns than were specified in the column list."),
        ));
    }
    columns.iter_mut().zip(aliases).for_each(|(column, alias)| column.name = alias.clone());
    let mut seen = std::collections::HashSet::new();
    for (index, column) in columns.iter().enumerate() {
        if column.name.is_empty() {
            return Err(Error::new(
                8155,
                format!("No column name was specified for column {} of '{table}'.", index + 1),
            ));
        }
        if !seen.insert(column.name.to_lowercase()) {
            return Err(Error::new(
                8156,
                format!("The column '{}' was specified multiple times for '{table}'.", column.name),
            ));
        }
    }
    Ok(())
}

impl Draft {
    /// The item that `ORDER BY` means by a number or a name. With `is_loose`, a qualifier is ignored.
    pub fn named_item(&self, value: &syntax::Expr, is_loose: bool) -> Result<Option<usize>> {
        match &value.kind {
            ExprKind::Literal(SqlValue::Int(number), _) if (1..=self.names.len() as i64).contains(number) => {
                Ok(Some(*number as usize - 1))
            }
            ExprKind::Literal(SqlValue::Int(number), _) => Err(Error::new(
                108,
                format!(
                    "The ORDER BY position number {number} is out of range of the \
                     number of items in the select list."
                ),
            )),
            ExprKind::Column(parts) if is_loose || parts.len() == 1 => {
                let name = &parts[parts.len() - 1];
                let named: Vec<_> =
                    (0..self.names.len()).filter(|index| same_name(&self.names[*index], name)).collect();
                match named.iter().all(|index| self.select.items[*index].same(&self.select.items[named[0]]))
                    || named.len() == 1
                {
                    true => Ok(named.first().copied()),
                    false => Err(Error::new(209, format!("Ambiguous column name '{name}'."))),
                }
            }
            _ => Ok(None),
        }
    }
}
