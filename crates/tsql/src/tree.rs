//! The typed tree. Every name in it is resolved, and every conversion that T-SQL implies is written out.

use std::sync::{Arc, OnceLock};

use rowtide_model::tsql::{SqlType, SqlValue};

use crate::catalog::{Column, Storage, Table};
use crate::extension::{Host, Rows};
use crate::functions::Builtin;
use crate::syntax::{Comparison, Hints, JoinKind, SetOperator};
use crate::types::Collation;

/// A value, or a condition, whose type is `bit`.
#[derive(Clone)]
pub struct Expr {
    pub op: Op,
    pub args: Vec<Expr>,
    pub ty: SqlType,
    pub is_nullable: bool,
    pub collation: Collation,
    /// Its collation comes from a `COLLATE`.
    pub is_collated: bool,
    /// It may differ from row to row. What does not is computed here, and sent as a parameter.
    pub varies: bool,
    /// The number of nodes, which is bounded because some constructs copy their operands.
    pub size: usize,
}

#[derive(Clone)]
pub enum Op {
    Literal(SqlValue),
    /// A bare `NULL`, which takes the type of whatever it meets. That is noted in the cell, if it has one.
    Null(Option<Arc<OnceLock<SqlType>>>),
    Variable(usize),
    Column(ColumnRef),
    Function(&'static Builtin),
    /// A function of the session, by name. Only this process can compute it.
    Host(Arc<str>, Host<SqlValue>),
    /// The engine's own SQL, with holes for the arguments.
    Native(Arc<str>),
    /// An explicit `COLLATE`.
    Collate,
    /// Conditions and results in turn, then the result for `ELSE`.
    Case,
    Coalesce,
    And,
    Or,
    Not,
    IsNull,
    Compare(Comparison),
    /// The value, then the list.
    In,
    InQuery(Arc<Query>),
    Exists(Arc<Query>),
    Scalar(Arc<Query>),
    Aggregate(Arc<Aggregate>),
}

#[derive(Clone, PartialEq)]
pub struct ColumnRef {
    /// A [`Source::id`].
    pub source: usize,
    pub index: usize,
    pub sql: Arc<str>,
    pub storage: Storage,
}

/// An aggregate or a window function.
pub struct Aggregate {
    pub function: AggregateFunction,
    pub is_distinct: bool,
    pub order: Vec<Order>,
    pub window: Option<Window>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum AggregateFunction {
    Count,
    Sum,
    Min,
    Max,
    StringAgg,
    /// A window function that both engines have under this name.
    Window(&'static str),
}

pub struct Window {
    pub partition: Vec<Expr>,
    pub order: Vec<Order>,
    pub frame: Option<String>,
}

#[derive(Clone)]
pub struct Order {
    pub value: Expr,
    pub is_descending: bool,
}

#[derive(Clone)]
pub struct Query {
    /// In the engine's SQL they are `c0`, `c1`, ….
    pub columns: Vec<Column>,
    pub body: Body,
    /// It refers to a column of an enclosing query.
    pub is_correlated: bool,
}

#[derive(Clone)]
pub enum Body {
    Select(Box<Select>),
    Values(Vec<Vec<Expr>>),
    Set(Box<Query>, Vec<(SetOperator, Query)>),
    /// A recursive common table expression: its id, and its anchors and then the other members.
    Recursive(usize, Vec<Query>),
}

#[derive(Clone, Default)]
pub struct Select {
    pub is_distinct: bool,
    pub items: Vec<Expr>,
    pub from: Option<From>,
    pub filter: Option<Expr>,
    /// Empty for aggregates with no `GROUP BY`.
    pub group: Option<Vec<Expr>>,
    pub having: Option<Expr>,
    pub order: Vec<Order>,
    pub offset: Option<Expr>,
    pub limit: Option<Expr>,
    /// The sources whose rows are locked as they are read.
    pub locked: Vec<usize>,
}

#[derive(Clone)]
pub enum From {
    Source(Box<Source>),
    Join { left: Box<From>, kind: JoinKind, right: Box<From>, on: Option<Expr> },
}

#[derive(Clone)]
pub struct Source {
    /// Unique in the statement. In the engine's SQL the source is `s0`, `s1`, ….
    pub id: usize,
    pub relation: Relation,
}

#[derive(Clone)]
pub enum Relation {
    Table(Arc<Table>, Hints),
    Query(Query),
    /// Rows from this process. In the engine's SQL the columns are `c0`, `c1`, ….
    Rows {
        types: Vec<SqlType>,
        args: Vec<Expr>,
        rows: Host<Rows>,
    },
    Native {
        database: Arc<str>,
        sql: Arc<str>,
        args: Vec<Expr>,
        prepare: Option<(Vec<SqlType>, Host<Vec<SqlValue>>)>,
    },
    /// The recursive expression of this id, from within itself.
    Recursion(usize),
}

impl Expr {
    /// A node that is NULL only if an argument is.
    pub fn new(op: Op, args: Vec<Expr>, ty: SqlType) -> Expr {
        let own_variation = match &op {
            Op::Column(_)
            | Op::Native(_)
            | Op::Aggregate(_)
            | Op::InQuery(_)
            | Op::Exists(_)
            | Op::Scalar(_) => true,
            Op::Function(function) => function.is_volatile,
            _ => false,
        };
        let sharing = args.iter().filter(|arg| arg.ty.length().is_some() && ty.length().is_some());
        Expr {
            is_nullable: args.iter().any(|arg| arg.is_nullable),
            is_collated: matches!(op, Op::Collate) || sharing.clone().any(|arg| arg.is_collated),
            collation: Collation::of(sharing),
            varies: own_variation || args.iter().any(|arg| arg.varies),
            size: args.iter().fold(1, |size, arg| size + arg.size),
            op,
            args,
            ty,
        }
    }

    pub fn literal(value: impl Into<SqlValue>, ty: SqlType) -> Expr {
        let value = value.into();
        Expr { is_nullable: value.is_null(), ..Expr::new(Op::Literal(value), Vec::new(), ty) }
    }

    pub fn int(number: i64) -> Expr {
        Expr::literal(number, SqlType::Int)
    }

    pub fn null(ty: SqlType) -> Expr {
        Expr::literal(SqlValue::Null, ty)
    }

    pub fn column(source: usize, index: usize, column: &Column) -> Expr {
        let reference =
            ColumnRef { source, index, sql: column.sql.as_str().into(), storage: column.storage.clone() };
        let expr = Expr::new(Op::Column(reference), Vec::new(), column.sql_type);
        Expr { is_nullable: column.is_nullable, collation: column.collation, ..expr }
    }

    pub fn condition(op: Op, args: Vec<Expr>) -> Expr {
        Expr::new(op, args, SqlType::Bit)
    }

    /// All of the conditions, or `None` if there are none.
    pub fn all(conditions: impl IntoIterator<Item = Expr>) -> Option<Expr> {
        let mut conditions: Vec<_> = conditions.into_iter().collect();
        if conditions.len() > 1 { Some(Expr::condition(Op::And, conditions)) } else { conditions.pop() }
    }

    pub fn nullable(self, is_nullable: bool) -> Expr {
        Expr { is_nullable, ..self }
    }

    pub fn as_literal(&self) -> Option<&SqlValue> {
        if let Op::Literal(value) = &self.op { Some(value) } else { None }
    }

    pub fn as_column(&self) -> Option<&ColumnRef> {
        if let Op::Column(column) = &self.op { Some(column) } else { None }
    }

    /// Whether this or any part of it passes `test`. Subqueries are not entered.
    pub fn any(&self, test: &impl Fn(&Expr) -> bool) -> bool {
        test(self) || self.args.iter().any(|arg| arg.any(test))
    }

    pub fn subquery(&self) -> Option<&Arc<Query>> {
        if let Op::InQuery(query) | Op::Exists(query) | Op::Scalar(query) = &self.op {
            Some(query)
        } else {
            None
        }
    }

    /// Whether two expressions are the same, as `GROUP BY` and `DISTINCT` need to know.
    pub fn same(&self, other: &Expr) -> bool {
        let same_op = match (&self.op, &other.op) {
            (Op::Literal(a), Op::Literal(b)) => a == b,
            (Op::Variable(a), Op::Variable(b)) => a == b,
            (Op::Column(a), Op::Column(b)) => a == b,
            (Op::Function(a), Op::Function(b)) => a.name == b.name && !a.is_volatile,
            (Op::Host(a, _), Op::Host(b, _)) | (Op::Native(a), Op::Native(b)) => a == b,
            (Op::Compare(a), Op::Compare(b)) => a == b,
            (Op::Aggregate(a), Op::Aggregate(b)) => {
                (a.function, a.is_distinct) == (b.function, b.is_distinct)
                    && [a, b].iter().all(|aggregate| aggregate.window.is_none() && aggregate.order.is_empty())
            }
            (a, b) => match (self.subquery(), other.subquery()) {
                (Some(a), Some(b)) => Arc::ptr_eq(a, b),
                _ => std::mem::discriminant(a) == std::mem::discriminant(b),
            },
        };
        same_op
            && (self.ty, self.size, self.collation) == (other.ty, other.size, other.collation)
            && self.args.len() == other.args.len()
            && self.args.iter().zip(&other.args).all(|(a, b)| a.same(b))
    }
}

impl Collation {
    /// The collation under which these meet. One that is given with `COLLATE` wins.
    pub fn of<'a>(operands: impl IntoIterator<Item = &'a Expr>) -> Collation {
        let strongest = operands.into_iter().map(|expr| (expr.is_collated, expr.collation)).max();
        strongest.map_or(Collation::Blind, |(_, collation)| collation)
    }
}

impl Query {
    /// A query whose columns have these names.
    pub fn select(select: Select, names: impl IntoIterator<Item = String>) -> Query {
        let is_plain = !select.is_distinct && select.group.is_none();
        let names = names.into_iter().chain(std::iter::repeat(String::new()));
        let columns = select.items.iter().zip(names).enumerate();
        let columns =
            columns.map(|(index, (item, name))| output_column(index, &name, item, is_plain)).collect();
        Query { columns, body: Body::Select(select.into()), is_correlated: false }
    }

    pub fn types(&self) -> Vec<SqlType> {
        self.columns.iter().map(|column| column.sql_type).collect()
    }
}

/// With `is_plain`, a column passes through as it is stored, so that its indexes still serve.
pub fn output_column(index: usize, name: &str, item: &Expr, is_plain: bool) -> Column {
    let storage = match item.as_column() {
        Some(column) if is_plain => column.storage.clone(),
        _ if crate::types::is_text(item.ty) => Storage::Padded,
        _ => Storage::Direct,
    };
    let (sql, is_nullable, collation) = (format!("c{index}"), item.is_nullable, item.collation);
    Column { sql, is_nullable, collation, storage, ..Column::computed(name, item.ty) }
}

impl From {
    pub fn source(id: usize, relation: Relation) -> From {
        From::Source(Source { id, relation }.into())
    }
}
