//! What a statement has for linked servers.

use std::collections::HashSet;

use super::{Expr, ObjectName};

/// `OPENQUERY(server, text, arguments)`. Each part is a literal or a variable.
#[derive(Clone, Debug)]
pub struct PassThrough {
    pub server: Expr,
    pub text: Expr,
    pub arguments: Vec<Expr>,
}

/// The text of a query or statement, with holes for what means something else on another server.
#[derive(Debug)]
pub struct Template {
    /// Where it would run.
    pub server: Expr,
    pub pieces: Vec<Piece>,
    /// The names in it, in lower case, and `*` if it selects all columns of something.
    pub words: HashSet<String>,
    /// The names of its common table expressions, in lower case.
    pub ctes: Vec<String>,
}

#[derive(Clone, Debug)]
pub enum Piece {
    Text(String),
    /// A variable, or a function of this server's, with its text.
    Value(Expr, String),
    Table {
        name: ObjectName,
        needs_alias: bool,
    },
    PassThrough {
        query: PassThrough,
        needs_alias: bool,
    },
}

#[derive(Debug)]
pub enum RemoteStatement {
    /// A `SELECT` for the client, which names only linked servers' tables.
    Select(Template),
    /// An `UPDATE` or `DELETE` of a linked server's table.
    Change(Template),
    /// `head` is the statement without its rows.
    Insert { whole: Option<Template>, head: Template },
}
