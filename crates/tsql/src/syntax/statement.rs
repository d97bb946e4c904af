//! Statements, as written.

use std::sync::Arc;

use rowtide_model::tsql::{Isolation, SqlType};

use super::{Cte, Expr, From, Hints, ObjectName, Position, Query, SelectItem, Top};
use crate::catalog::definition::{ColumnDefinition, Constraint, IndexDefinition, TableDefinition};

/// A batch, or the text of a procedure, view or function.
#[derive(Debug, Default)]
pub struct Program {
    pub statements: Vec<Statement>,
    /// Parameters come first.
    pub variables: Vec<Variable>,
    pub parameters: Vec<Parameter>,
    /// Table variables exist from the start of their batch, wherever they are declared.
    pub tables: Vec<(String, TableDefinition)>,
}

#[derive(Clone, Debug)]
pub struct Variable {
    pub name: String,
    pub sql_type: SqlType,
}

/// What a variable has besides, if it is a parameter.
#[derive(Clone, Debug)]
pub struct Parameter {
    pub default: Option<Expr>,
    pub is_output: bool,
}

#[derive(Debug)]
pub struct Statement {
    /// Unique in the process. Plans are kept under it.
    pub id: u64,
    pub kind: StatementKind,
    pub at: Position,
}

#[derive(Debug)]
pub enum StatementKind {
    Data(Box<DataStatement>),
    /// `SET @a = 1`, or the initial values of a `DECLARE`.
    Assign(Vec<(usize, Expr)>),
    Block(Vec<Statement>),
    If(Expr, Box<Statement>, Option<Box<Statement>>),
    While(Expr, Box<Statement>),
    Break,
    Continue,
    Return(Option<Expr>),
    Try(Vec<Statement>, Vec<Statement>),
    /// The number, message and state, or nothing to throw the caught error again.
    Throw(Vec<Expr>),
    /// The message, severity, state and arguments.
    RaiseError {
        arguments: Vec<Expr>,
        no_wait: bool,
        sets_error: bool,
    },
    Print(Expr),
    WaitFor {
        until_time: bool,
        value: Expr,
    },
    Execute(Box<Execute>),
    /// With the cursor's name.
    Cursor(String, CursorAction),
    Use(String),
    Set(Vec<Setting>),
    SetRowCount(Expr),
    Transaction(TransactionAction, Option<Expr>),
    InsertBulk(Box<InsertBulk>),
    /// With the statement's own text, which DDL history keeps.
    Schema(Box<SchemaStatement>, String),
    CreateDatabase(String),
    DropDatabase {
        names: Vec<String>,
        if_exists: bool,
    },
    AlterDatabase(Box<AlterDatabase>),
    /// `ALTER TABLE … ENABLE CHANGE_TRACKING`, with whether it tracks columns, or `DISABLE`.
    TrackTable {
        table: ObjectName,
        enable: bool,
        track_columns: bool,
    },
    Security(Box<Security>),
    Broker(Box<super::Broker>),
}

/// A `SELECT`, `INSERT`, `UPDATE`, `DELETE` or `MERGE`.
#[derive(Debug)]
pub struct DataStatement {
    pub tracking_context: Option<Expr>,
    pub ctes: Vec<Cte>,
    pub action: DataAction,
    /// Zero stands for no limit.
    pub max_recursion: u32,
    /// Set if it may run whole on a linked server, or changes a table of one.
    pub remote: Option<super::RemoteStatement>,
}

#[derive(Debug)]
pub enum DataAction {
    Select(Box<Query>),
    Write(Box<Write>),
}

#[derive(Debug)]
pub struct Write {
    pub top: Option<Top>,
    pub target: ObjectName,
    pub hints: Hints,
    pub kind: WriteKind,
    pub outputs: Vec<OutputClause>,
}

#[derive(Debug)]
pub enum WriteKind {
    Insert { columns: Vec<String>, rows: InsertRows },
    Update { assignments: Vec<Assignment>, from: Option<From>, filter: Option<Expr> },
    Delete { from: Option<From>, filter: Option<Expr> },
    Merge { alias: Option<String>, source: From, on: Expr, arms: Vec<MergeArm> },
}

#[derive(Debug)]
pub enum InsertRows {
    DefaultValues,
    Query(Box<Query>),
    Execute(Box<Execute>),
}

/// `column = value`, `@variable = value` or `@variable = column = value`.
#[derive(Debug)]
pub struct Assignment {
    pub variable: Option<usize>,
    pub column: Option<String>,
    pub value: Expr,
}

#[derive(Debug)]
pub struct MergeArm {
    pub when: Matched,
    pub condition: Option<Expr>,
    pub action: MergeAction,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Matched {
    Both,
    SourceOnly,
    TargetOnly,
}

#[derive(Debug)]
pub enum MergeAction {
    /// No values stand for `DEFAULT VALUES`.
    Insert {
        columns: Vec<String>,
        values: Vec<Expr>,
    },
    Update(Vec<Assignment>),
    Delete,
}

#[derive(Debug)]
pub struct OutputClause {
    pub items: Vec<SelectItem>,
    pub into: Option<(ObjectName, Vec<String>)>,
}

#[derive(Debug)]
pub struct Execute {
    pub status: Option<usize>,
    pub callee: Callee,
    pub arguments: Vec<ExecuteArgument>,
}

#[derive(Debug)]
pub enum Callee {
    Named(ObjectName),
    /// A variable that holds the name.
    Variable(Expr),
    /// `EXEC ('…' + @more)`
    Text(Vec<Expr>),
    /// `EXEC ('…', values) AT server`. The server is the first argument, and the values follow.
    TextAt(Vec<Expr>),
}

#[derive(Debug)]
pub struct ExecuteArgument {
    pub name: Option<String>,
    pub value: Expr,
    pub is_output: bool,
}

#[derive(Debug)]
pub enum CursorAction {
    Declare {
        query: Arc<DataStatement>,
        is_local: bool,
        is_static: bool,
    },
    Open,
    /// Into these variables or, with none, to the client.
    Fetch(Vec<usize>),
    Close,
    Deallocate,
}

#[derive(Clone, Debug)]
pub enum Setting {
    NoCount(bool),
    XactAbort(bool),
    ImplicitTransactions(bool),
    FormatOnly(bool),
    Profile(bool),
    Isolation(Isolation),
    /// Negative for none.
    LockTimeout(i64),
    DateFirst(u8),
    TextSize(i64),
    IdentityInsert(ObjectName, bool),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TransactionAction {
    Begin,
    Commit,
    Rollback,
    Save,
}

#[derive(Clone, Debug)]
pub struct InsertBulk {
    pub table: ObjectName,
    pub columns: Vec<String>,
    pub keeps_nulls: bool,
}

#[derive(Debug)]
pub enum SchemaStatement {
    CreateSchema { name: String, owner: Option<String> },
    DropSchema { name: String, if_exists: bool },
    CreateTable(ObjectName, TableDefinition),
    AlterTable(ObjectName, Alteration),
    Truncate(ObjectName),
    CreateIndex(ObjectName, IndexDefinition),
    DropIndex { table: ObjectName, name: String, if_exists: bool },
    Module(Box<Module>),
    Drop { kind: ObjectKind, names: Vec<ObjectName>, if_exists: bool },
}

#[derive(Debug)]
pub enum Alteration {
    Add {
        columns: Vec<ColumnDefinition>,
        constraints: Vec<Constraint>,
        fills_nullable: bool,
    },
    AlterColumn(ColumnDefinition),
    DropColumns {
        names: Vec<String>,
        if_exists: bool,
    },
    DropConstraints {
        names: Vec<String>,
        if_exists: bool,
    },
    /// What `sp_rename` does to the table, or to one of its columns.
    Rename {
        column: Option<String>,
        to: String,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ObjectKind {
    Table,
    View,
    Procedure,
    Function,
}

impl ObjectKind {
    pub fn name(self) -> &'static str {
        match self {
            ObjectKind::Table => "table",
            ObjectKind::View => "view",
            ObjectKind::Procedure => "procedure",
            ObjectKind::Function => "function",
        }
    }
}

/// A procedure, view or function. It is alone in its batch, whose variables are its own.
#[derive(Debug)]
pub struct Module {
    pub name: ObjectName,
    pub may_create: bool,
    pub may_alter: bool,
    pub body: ModuleBody,
}

#[derive(Debug)]
pub enum ModuleBody {
    Procedure(Vec<Statement>),
    View {
        columns: Vec<String>,
        ctes: Vec<Cte>,
        query: Query,
    },
    InlineFunction {
        ctes: Vec<Cte>,
        query: Query,
    },
    ScalarFunction {
        returns: SqlType,
        statements: Vec<Statement>,
    },
    /// It returns the table variable of this name.
    TableFunction {
        returns: String,
        statements: Vec<Statement>,
    },
}

impl ModuleBody {
    pub fn kind(&self) -> ObjectKind {
        match self {
            ModuleBody::Procedure(_) => ObjectKind::Procedure,
            ModuleBody::View { .. } => ObjectKind::View,
            _ => ObjectKind::Function,
        }
    }
}

/// `ALTER DATABASE name SET options`. No name stands for `CURRENT`.
#[derive(Debug)]
pub struct AlterDatabase {
    pub name: Option<String>,
    pub options: Vec<DatabaseOption>,
}

#[derive(Debug)]
pub enum DatabaseOption {
    AllowSnapshotIsolation(bool),
    ReadCommittedSnapshot(bool),
    /// `enable` is `None` where only the options change.
    ChangeTracking {
        enable: Option<bool>,
        retention: Option<(i64, RetentionUnit)>,
        auto_cleanup: Option<bool>,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RetentionUnit {
    Minutes,
    Hours,
    Days,
}

#[derive(Debug)]
pub enum Security {
    CreateLogin {
        name: String,
        options: LoginOptions,
    },
    AlterLogin {
        name: String,
        options: LoginOptions,
    },
    /// No login stands for `WITHOUT LOGIN`.
    CreateUser {
        name: String,
        login: Option<String>,
    },
    CreateRole {
        name: String,
        owner: Option<String>,
    },
    Drop {
        kind: PrincipalKind,
        name: String,
        if_exists: bool,
    },
    /// `ALTER [SERVER] ROLE role ADD MEMBER member`, or `DROP MEMBER`.
    Membership {
        role: String,
        is_server_role: bool,
        member: String,
        is_added: bool,
    },
    Permission(Permission),
    /// `ALTER AUTHORIZATION ON securable TO owner`
    Authorize {
        on: Securable,
        owner: String,
    },
}

#[derive(Default)]
pub struct LoginOptions {
    pub password: Option<String>,
    pub old_password: Option<String>,
    pub default_database: Option<String>,
    pub is_enabled: Option<bool>,
}

impl std::fmt::Debug for LoginOptions {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("LoginOptions").finish_non_exhaustive()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PrincipalKind {
    Login,
    User,
    Role,
}

#[derive(Debug)]
pub struct Permission {
    pub verb: PermissionVerb,
    /// Each in upper case, such as `VIEW CHANGE TRACKING`, with the columns that it is limited to.
    pub rights: Vec<(String, Vec<String>)>,
    pub on: Securable,
    pub principals: Vec<String>,
    pub with_grant_option: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PermissionVerb {
    Grant,
    Deny,
    Revoke,
}

#[derive(Debug)]
pub enum Securable {
    /// With no name, the current one; that includes rights on the server.
    Database(Option<String>),
    Schema(String),
    Object(ObjectName),
}

impl Program {
    /// What the program defines, if it is the text of a procedure, view or function.
    pub fn module_body(&self) -> Option<&ModuleBody> {
        let StatementKind::Schema(statement, _) = &self.statements.first()?.kind else { return None };
        if let SchemaStatement::Module(module) = &**statement { Some(&module.body) } else { None }
    }
}

impl DataStatement {
    pub fn inserts_from_procedure(&self) -> bool {
        let DataAction::Write(write) = &self.action else { return false };
        matches!(write.kind, WriteKind::Insert { rows: InsertRows::Execute(_), .. })
    }
}
