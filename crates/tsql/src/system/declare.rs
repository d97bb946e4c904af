//! System objects are declared in constant tables, with their signatures in T-SQL's own words.

use std::sync::Arc;

use jiff::Timestamp;
use jiff::tz::TimeZone;
use rowtide_db::{Engine, Value};
use rowtide_model::Lsn;
use rowtide_model::tsql::{SqlColumn, SqlType, SqlValue};

use crate::catalog::Column;
use crate::error::Result;
use crate::extension::{
    PerRow, Procedure, ProcedureCall, ProcedureParameter, Relation, RelationBody, Rows, ScalarFunction,
};
use crate::syntax::{self, ExprKind};
use crate::{Session, types};

pub struct SystemProcedure {
    pub name: &'static str,
    /// As `CREATE PROCEDURE` would list them.
    pub parameters: &'static str,
    pub run: fn(&mut ProcedureCall) -> Result<i32>,
}

/// A view or, with parameters, a table function, whose rows this process makes.
pub struct SystemView {
    /// With its schema.
    pub name: &'static str,
    /// Their types.
    pub parameters: &'static str,
    pub columns: &'static str,
    pub rows: fn(&mut Session, &[SqlValue]) -> Result<Rows>,
}

pub struct Function {
    pub name: &'static str,
    /// Their types. One that may be left out ends in `?`.
    pub parameters: &'static str,
    pub returns: &'static str,
    pub evaluate: fn(&mut Session, &[SqlValue]) -> Result<SqlValue>,
    pub each_row: EachRow,
}

/// What a function becomes when an argument depends on a row.
pub enum EachRow {
    Refused,
    /// An expression over `@0`, `@1`, …
    Tsql(&'static str),
    /// The same, with one for a call with a single argument, and one for a call with more.
    ByCount(&'static str, &'static str),
    /// The engine's SQL, with holes `{0}`, `{1}`, …
    Native(fn(Engine) -> String),
}

fn items(list: &str) -> impl Iterator<Item = &str> {
    list.split(',').map(str::trim).filter(|item| !item.is_empty())
}

pub(super) fn sql_type(text: &str) -> SqlType {
    syntax::parse_type(text.trim_end_matches('?')).expect("our own types are well formed")
}

/// The columns of a list such as `id int, name sysname`.
pub fn columns(list: &str) -> Vec<SqlColumn> {
    let column = |item: &str| {
        let (name, declared) = item.split_once(' ').expect("each column has a type");
        SqlColumn::new(name, sql_type(declared))
    };
    items(list).map(column).collect()
}

pub(super) fn computed_columns(list: &str) -> Vec<Column> {
    columns(list).iter().map(|column| Column::computed(&column.name, column.sql_type)).collect()
}

impl SystemProcedure {
    pub(super) fn bind(&self) -> Procedure {
        let program = syntax::parse(self.parameters, "").program;
        let parameter = |(variable, parameter): (syntax::Variable, syntax::Parameter)| {
            let default = parameter.default.map(|default| match default.kind {
                ExprKind::Literal(value, own) => {
                    types::convert(value, own, variable.sql_type, None).expect("our own defaults fit")
                }
                _ => SqlValue::Null,
            });
            let (name, sql_type) = (variable.name, variable.sql_type);
            ProcedureParameter { name, sql_type, default, is_output: parameter.is_output }
        };
        let parameters = program.variables.into_iter().zip(program.parameters).map(parameter).collect();
        Procedure { parameters, run: self.run }
    }
}

impl SystemView {
    pub const fn new(
        name: &'static str,
        columns: &'static str,
        rows: fn(&mut Session, &[SqlValue]) -> Result<Rows>,
    ) -> SystemView {
        SystemView { name, parameters: "", columns, rows }
    }

    pub(super) fn bind(&self) -> Relation {
        Relation {
            columns: computed_columns(self.columns),
            parameters: items(self.parameters).map(sql_type).collect(),
            body: RelationBody::Rows(Arc::new(self.rows)),
        }
    }
}

impl Function {
    /// One that takes no argument.
    pub const fn plain(
        name: &'static str,
        returns: &'static str,
        evaluate: fn(&mut Session, &[SqlValue]) -> Result<SqlValue>,
    ) -> Function {
        Function { name, parameters: "", returns, evaluate, each_row: EachRow::Refused }
    }

    pub(super) fn bind(&self, engine: Engine, given: usize) -> ScalarFunction {
        let per_row = match self.each_row {
            EachRow::Refused => PerRow::Absent,
            EachRow::Tsql(text) => PerRow::Tsql(text.into()),
            EachRow::ByCount(one, more) => PerRow::Tsql(if given > 1 { more } else { one }.into()),
            EachRow::Native(sql) => PerRow::Native(sql(engine)),
        };
        ScalarFunction {
            parameters: items(self.parameters).map(sql_type).collect(),
            required: items(self.parameters).filter(|item| !item.ends_with('?')).count(),
            returns: sql_type(self.returns),
            evaluate: Arc::new(self.evaluate),
            per_row,
        }
    }
}

impl ProcedureCall<'_> {
    /// The first arguments, to be taken apart by a pattern.
    pub fn given<const N: usize>(&self) -> [SqlValue; N] {
        std::array::from_fn(|index| self.arguments[index].clone())
    }

    /// Returns a result set, and the status for success.
    pub fn answer(&mut self, declared: &str, rows: Rows) -> Result<i32> {
        self.result(&columns(declared), rows).map(|()| 0)
    }
}

/// Reads an argument, which has its parameter's type. NULL is `None`.
pub trait Given {
    fn text(&self) -> Option<&str>;
    fn int(&self) -> Option<i64>;
    fn bytes(&self) -> Option<&[u8]>;

    /// Trailing spaces are no part of a name.
    fn name(&self) -> Option<&str> {
        self.text().map(|text| text.trim_end_matches(' '))
    }

    fn flag(&self) -> Option<bool> {
        self.int().map(|number| number != 0)
    }

    fn lsn(&self) -> Option<Lsn> {
        Lsn::from_bytes(self.bytes()?)
    }
}

impl Given for SqlValue {
    fn text(&self) -> Option<&str> {
        if let SqlValue::Text(text) = self { Some(text) } else { None }
    }

    fn int(&self) -> Option<i64> {
        match self {
            SqlValue::Int(number) => Some(*number),
            SqlValue::Bit(flag) => Some((*flag).into()),
            _ => None,
        }
    }

    fn bytes(&self) -> Option<&[u8]> {
        if let SqlValue::Bytes(bytes) = self { Some(bytes) } else { None }
    }
}

/// What [`row!`] takes.
pub trait Cell {
    fn cell(&self) -> SqlValue;
}

macro_rules! cells {
    ($($source:ty => |$value:ident| $result:expr,)*) => {$(
        impl Cell for $source {
            fn cell(&self) -> SqlValue {
                let $value = self;
                $result
            }
        }
    )*};
}

cells! {
    () => |_null| SqlValue::Null,
    bool => |flag| (*flag).into(),
    u8 => |number| i64::from(*number).into(),
    i32 => |number| (*number).into(),
    u32 => |number| i64::from(*number).into(),
    i64 => |number| (*number).into(),
    usize => |number| (*number as i64).into(),
    str => |text| text.into(),
    String => |text| text.as_str().into(),
    Lsn => |lsn| lsn.as_bytes()[..].into(),
    Timestamp => |time| TimeZone::UTC.to_datetime(*time).into(),
    SqlValue => |value| value.clone(),
    Value => |value| match value {
        Value::Null => SqlValue::Null,
        Value::Bool(flag) => flag.cell(),
        Value::Int(number) => number.cell(),
        Value::Bytes(bytes) => bytes[..].into(),
        Value::Time(time) => time.cell(),
        other => other.to_string().into(),
    },
}

impl<T: Cell> Cell for Option<T> {
    fn cell(&self) -> SqlValue {
        self.as_ref().map_or(SqlValue::Null, Cell::cell)
    }
}

impl<T: Cell + ?Sized> Cell for &T {
    fn cell(&self) -> SqlValue {
        (**self).cell()
    }
}

/// A row of values. `()` is NULL.
macro_rules! row {
    ($($value:expr),* $(,)?) => { vec![$($crate::system::Cell::cell(&$value)),*] };
}
pub(crate) use row;
