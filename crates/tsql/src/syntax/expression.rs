//! Expressions and queries, as written.

use std::fmt;

use rowtide_model::tsql::{SqlType, SqlValue};

use super::{Position, same_name};

/// `[[[server.]database.]schema.]name`. A table variable's name starts with `@`.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct ObjectName {
    pub server: Option<String>,
    pub database: Option<String>,
    pub schema: Option<String>,
    pub name: String,
    pub at: Position,
}

impl ObjectName {
    /// Whether it names a `#table` or a table variable.
    pub fn is_temporary(&self) -> bool {
        self.name.starts_with(['#', '@'])
    }

    pub fn is_in(&self, schema: &str) -> bool {
        self.schema.as_deref().is_some_and(|own| same_name(own, schema))
    }

    pub fn schema_or_dbo(&self) -> &str {
        self.schema.as_deref().unwrap_or("dbo")
    }
}

/// As SQL Server's messages print it, with no quotes.
impl fmt::Display for ObjectName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for part in [&self.server, &self.database, &self.schema].into_iter().skip_while(|part| part.is_none())
        {
            write!(f, "{}.", part.as_deref().unwrap_or(""))?;
        }
        f.write_str(&self.name)
    }
}

#[derive(Clone, Debug)]
pub struct Expr {
    pub kind: ExprKind,
    pub at: Position,
}

#[derive(Clone, Debug)]
pub enum ExprKind {
    Null,
    /// `DEFAULT`, in place of a value.
    Default,
    Literal(SqlValue, SqlType),
    /// An index into [`super::Program::variables`].
    Variable(usize),
    Column(Vec<String>),
    Negate(Box<Expr>),
    BitNot(Box<Expr>),
    Arithmetic(Operator, Box<Expr>, Box<Expr>),
    Call(Box<Call>),
    Convert {
        value: Box<Expr>,
        to: SqlType,
        style: Option<Box<Expr>>,
        is_try: bool,
    },
    /// A simple `CASE` arrives with its comparisons spelt out.
    Case {
        arms: Vec<(Expr, Expr)>,
        otherwise: Option<Box<Expr>>,
    },
    Collate(Box<Expr>, String),
    Subquery(Box<Query>),
    Condition(Box<Condition>),
}

/// What is true, false or unknown. T-SQL keeps these apart from values.
#[derive(Clone, Debug)]
pub enum Condition {
    Compare(Comparison, Expr, Expr),
    And(Vec<Expr>),
    Or(Vec<Expr>),
    Not(Expr),
    IsNull(Expr),
    IsDistinct(Expr, Expr),
    Between {
        value: Expr,
        low: Expr,
        high: Expr,
    },
    In(Expr, Vec<Expr>),
    InQuery(Expr, Query),
    /// Any comparison but `=` with `ANY`. One with `ALL` arrives as the opposite of one of these.
    Any(Comparison, Expr, Query),
    Like {
        value: Expr,
        pattern: Expr,
        escape: Option<Expr>,
    },
    Exists(Query),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operator {
    Add,
    Subtract,
    Multiply,
    Divide,
    Modulo,
    BitAnd,
    BitOr,
    BitXor,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Comparison {
    Equal,
    NotEqual,
    Less,
    LessOrEqual,
    Greater,
    GreaterOrEqual,
}

/// A function call. `@@name` is a call with no arguments, and `COUNT(*)` has none either.
#[derive(Clone, Debug, Default)]
pub struct Call {
    pub name: ObjectName,
    pub arguments: Vec<Expr>,
    pub is_distinct: bool,
    pub within_group: Vec<OrderItem>,
    pub over: Option<Window>,
}

#[derive(Clone, Debug, Default)]
pub struct Window {
    pub partition: Vec<Expr>,
    pub order: Vec<OrderItem>,
    /// In the standard's spelling, which both engines share.
    pub frame: Option<String>,
}

#[derive(Clone, Debug)]
pub struct OrderItem {
    pub value: Expr,
    pub is_descending: bool,
}

#[derive(Clone, Debug)]
pub struct Query {
    pub body: QueryBody,
    pub order: Vec<OrderItem>,
    pub offset: Option<Expr>,
    pub fetch: Option<Expr>,
    /// Set if all its tables are on linked servers.
    pub remote: Option<std::sync::Arc<super::Template>>,
    pub at: Position,
}

#[derive(Clone, Debug)]
pub enum QueryBody {
    Select(Box<Select>),
    Values(Vec<Vec<Expr>>),
    /// Applied from left to right.
    Set(Box<Query>, Vec<(SetOperator, Query)>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SetOperator {
    Union,
    UnionAll,
    Intersect,
    Except,
}

#[derive(Clone, Debug, Default)]
pub struct Select {
    pub is_distinct: bool,
    pub top: Option<Top>,
    pub items: Vec<SelectItem>,
    pub into: Option<ObjectName>,
    pub from: Option<From>,
    pub filter: Option<Expr>,
    pub group: Vec<Expr>,
    pub having: Option<Expr>,
}

#[derive(Clone, Debug)]
pub struct Top {
    pub count: Expr,
    pub is_percent: bool,
    pub with_ties: bool,
}

#[derive(Clone, Debug)]
pub enum SelectItem {
    /// `*`, or `name.*` with the name's parts.
    All(Vec<String>, Position),
    Value(Expr, Option<String>),
    /// `@variable = value`
    Assign(usize, Expr),
}

#[derive(Clone, Debug)]
pub enum From {
    Source(Box<Source>),
    Join { left: Box<From>, kind: JoinKind, right: Box<From>, on: Option<Expr> },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum JoinKind {
    Inner,
    Left,
    Right,
    Full,
    Cross,
    CrossApply,
    OuterApply,
}

#[derive(Clone, Debug)]
pub struct Source {
    pub kind: SourceKind,
    pub alias: Option<String>,
    pub column_aliases: Vec<String>,
    pub hints: Hints,
    pub sample_percent: Option<Expr>,
    pub at: Position,
}

#[derive(Clone, Debug)]
pub enum SourceKind {
    Named(ObjectName),
    Function(ObjectName, Vec<Expr>),
    Derived(Query),
    PassThrough(Box<super::PassThrough>),
    /// `CHANGETABLE(CHANGES table, version)`
    Changes(ObjectName, Expr),
    /// `CHANGETABLE(VERSION table, (columns), (values))`
    Version(ObjectName, Vec<String>, Vec<Expr>),
}

/// The table hints that take locks. The others change no answer.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Hints {
    /// `UPDLOCK` or `XLOCK`: the rows that are read stay ours.
    pub locks_rows: bool,
    /// `HOLDLOCK` and its kin: what is read does not change until the transaction ends.
    pub holds: bool,
    /// `TABLOCKX`
    pub locks_table: bool,
    /// `READPAST`: rows that others have locked are left out.
    pub skips_locked: bool,
}

#[derive(Clone, Debug)]
pub struct Cte {
    pub name: String,
    pub columns: Vec<String>,
    pub query: Query,
}

impl Comparison {
    /// The one that is false just where this is true.
    pub fn opposite(self) -> Comparison {
        match self {
            Comparison::Equal => Comparison::NotEqual,
            Comparison::NotEqual => Comparison::Equal,
            Comparison::Less => Comparison::GreaterOrEqual,
            Comparison::LessOrEqual => Comparison::Greater,
            Comparison::Greater => Comparison::LessOrEqual,
            Comparison::GreaterOrEqual => Comparison::Less,
        }
    }
}
