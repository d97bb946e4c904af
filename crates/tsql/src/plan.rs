//! Statements that are ready to run.

use std::sync::Arc;

use rowtide_model::tsql::{Command, SqlColumn};

use crate::catalog::Table;
use crate::catalog::definition::TableDefinition;
use crate::extension::Access;
use crate::print::Sql;
use crate::syntax::ObjectName;
use crate::tree::Expr;

/// In an expression that this process computes for each row, the source id of that row.
pub const ROW: usize = usize::MAX;

/// What must hold each time a plan runs.
#[derive(Default)]
pub struct Needs {
    /// Each with its database.
    pub rights: Vec<(Arc<str>, Access)>,
    /// The rights to read a target, which count only if a column of it is read.
    pub unless_unread: Vec<usize>,
    /// Their names must still mean these very tables.
    pub temporaries: Vec<Arc<Table>>,
    /// It was made for what a variable or a linked server holds just now.
    pub is_for_once: bool,
}

pub enum Plan {
    /// The operands of a statement such as `SET` or `IF`.
    Values(Vec<Expr>),
    Select {
        rows: RowSource,
        /// The result's values, computed from each row, if the engine cannot compute them all.
        finish: Option<Vec<Expr>>,
        columns: Vec<SqlColumn>,
    },
    /// Each row assigns each variable in turn.
    Assign {
        rows: RowSource,
        assignments: Vec<(usize, Expr)>,
        reads_variables: bool,
    },
    /// `SELECT … INTO`, which is planned again as an `INSERT` once its table exists.
    Create(ObjectName, TableDefinition),
    Write(Box<Write>),
    Remote(Box<crate::linked::RemotePlan>),
}

impl From<Write> for Plan {
    fn from(write: Write) -> Plan {
        Plan::Write(write.into())
    }
}

pub enum RowSource {
    /// Rows that need no database, unless a subquery does.
    Computed {
        rows: Vec<Vec<Expr>>,
        filter: Option<Expr>,
    },
    Query(Sql),
    /// Rows that a procedure or a bulk load supplies.
    Supplied,
}

pub struct Write {
    pub table: Arc<Table>,
    pub command: Command,
    pub method: Method,
    pub tracking_context: Option<Expr>,
}

pub enum Method {
    /// One statement of the engine's does it all.
    Direct {
        sql: Sql,
        generates_identity: bool,
    },
    Staged(Staged),
}

/// A change in two steps: a query finds the rows and their new values, and then each is written.
/// That serves all that one engine or the other lacks: `MERGE`, `TOP`, joins and `OUTPUT deleted`.
pub struct Staged {
    pub rows: RowSource,
    /// The place in a row of its arm's index. With none, every row takes the first arm.
    pub choice: Option<usize>,
    pub locator: std::ops::Range<usize>,
    pub arms: Vec<Arm>,
    /// The old values of a unique key that is set, and where the new ones are.
    pub moved_key: Vec<(usize, usize)>,
    pub assignments: Vec<(usize, Expr)>,
    /// How many values a row has. For `outputs`, the written row's columns follow.
    pub width: usize,
    pub outputs: Vec<Output>,
}

pub struct Arm {
    /// `Insert`, `Update` or `Delete`.
    pub command: Command,
    /// The table's columns that are set.
    pub columns: Vec<usize>,
    /// Their values, computed from a row.
    pub values: Vec<Expr>,
}

pub struct Output {
    pub values: Vec<Expr>,
    pub into: Destination,
}

pub enum Destination {
    Client(Vec<SqlColumn>),
    /// A table, and the columns that the values go to.
    Table(Arc<Table>, Vec<usize>),
}
