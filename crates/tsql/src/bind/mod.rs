//! From statements as written to the typed [`tree`](crate::tree), and on to [`plan`](crate::plan)s.

mod aggregate;
mod call;
mod condition;
mod insert;
mod merge;
mod output;
mod query;
mod remote;
mod scope;
mod select;
mod source;
mod split;
mod statement;
mod update;
mod value;
mod write;

use std::rc::Rc;
use std::sync::Arc;

pub use self::call::{is_built_in, is_same_everywhere};
use self::scope::Scope;
pub use self::value::{coerce, stored};
use crate::Session;
use crate::catalog::Column;
use crate::error::{Error, Result};
use crate::extension::{Access, Right};
use crate::plan::Needs;
use crate::syntax::{self, Cte, ObjectName};
use crate::tree::{Expr, Op};

/// Views and common table expressions are expanded at each use, so a short text can mean a huge tree.
const MAX_NODES: usize = 1_000_000;
const MAX_DEPTH: usize = 2048;
const MAX_MODULE_DEPTH: usize = 32;

pub struct Binder<'a> {
    session: &'a mut Session,
    text: Text,
    next_source: usize,
    /// The lowest source id that has been referred to. Ids rise, so a low one is an outer query's.
    lowest_reference: usize,
    pub nodes: usize,
    depth: usize,
    max_recursion: u32,
    /// The statement changes rows.
    is_writing: bool,
    origins: remote::Origins,
    pub needs: Needs,
}

/// What names mean in the text that is being bound. A view's text has its own.
#[derive(Default)]
struct Text {
    scopes: Vec<Scope>,
    ctes: Vec<Rc<Cte>>,
    /// The recursive expression that is being bound: its name, id and columns, and whether it was used.
    recursion: Option<(String, usize, Vec<Column>, bool)>,
    /// What the variables stand for, where they are not the running batch's own.
    arguments: Option<Vec<Expr>>,
    /// The database and schema of the view or function.
    module: Option<(Arc<str>, String)>,
    module_depth: usize,
}

impl<'a> Binder<'a> {
    pub fn new(session: &'a mut Session) -> Binder<'a> {
        Binder {
            text: Text { module: session.running_module(), ..Text::default() },
            session,
            next_source: 0,
            lowest_reference: usize::MAX,
            nodes: 0,
            depth: 0,
            max_recursion: 100,
            is_writing: false,
            origins: remote::Origins::default(),
            needs: Needs::default(),
        }
    }

    /// Binds one part of the tree, within the limits on its size.
    fn part<T>(&mut self, at: syntax::Position, bind: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        (self.depth, self.nodes) = (self.depth + 1, self.nodes + 1);
        let bound = match (self.depth, self.nodes) {
            (MAX_DEPTH.., _) => Err(Error::too_deep()),
            (_, MAX_NODES..) => Err(Error::too_complex()),
            _ => bind(self),
        };
        self.depth -= 1;
        bound.map_err(|error| error.at(at))
    }

    fn copy(&mut self, expr: &Expr) -> Result<Expr> {
        self.nodes += expr.size;
        if self.nodes < MAX_NODES { Ok(expr.clone()) } else { Err(Error::too_complex()) }
    }

    fn new_source(&mut self) -> usize {
        self.next_source += 1;
        self.next_source - 1
    }

    /// Binds another text, such as a view's, whose variables stand for `arguments`.
    fn in_text<T>(
        &mut self,
        database: &Arc<str>,
        schema: Option<&str>,
        arguments: Vec<Expr>,
        bind: impl FnOnce(&mut Self) -> Result<T>,
    ) -> Result<T> {
        if self.text.module_depth >= MAX_MODULE_DEPTH {
            return Err(crate::run::nesting_exceeded());
        }
        let module = schema.map(|schema| (database.clone(), schema.to_owned()));
        let inner = Text {
            arguments: Some(arguments),
            module,
            module_depth: self.text.module_depth + 1,
            ..Text::default()
        };
        let outer = (
            std::mem::replace(&mut self.text, inner),
            std::mem::replace(&mut self.session.database, database.clone()),
        );
        let bound = bind(self);
        (self.text, self.session.database) = outer;
        bound
    }

    fn variable(&mut self, slot: usize) -> Result<Expr> {
        let Some(arguments) = &self.text.arguments else {
            let sql_type = self.session.frame().program.variables[slot].sql_type;
            return Ok(Expr::new(Op::Variable(slot), Vec::new(), sql_type).nullable(true));
        };
        let argument = arguments[slot].clone();
        if !argument.is_row_free() {
            self.lowest_reference = 0;
        }
        self.copy(&argument)
    }

    /// Notes a right that each execution must check, and returns its index.
    fn need(&mut self, right: Right, database: &Arc<str>, schema: &str, name: &str) -> usize {
        let object = ObjectName { schema: Some(schema.into()), name: name.into(), ..ObjectName::default() };
        let access = Access { right, object, columns: Vec::new(), module: self.text.module.clone() };
        self.needs.rights.push((database.clone(), access));
        self.needs.rights.len() - 1
    }

    /// The user's object of this name. In a view, one beside the view comes before one in `dbo`.
    fn object(&mut self, name: &ObjectName) -> Result<Option<crate::catalog::Object>> {
        let beside =
            self.text.module.as_ref().map(|(_, schema)| schema.clone()).filter(|_| name.schema.is_none());
        let mut found = None;
        if beside.is_some() {
            found = self.session.object(&ObjectName { schema: beside, ..name.clone() })?;
        }
        let found = if found.is_some() { found } else { self.session.object(name)? };
        if let Some(crate::catalog::Object::Table(table)) = &found
            && table.is_temporary()
        {
            self.needs.temporaries.push(table.clone());
        }
        Ok(found)
    }
}

impl Expr {
    /// Whether it can be computed before the statement runs, if need be by queries of its own.
    fn is_row_free(&self) -> bool {
        !self.any(&|part| {
            matches!(part.op, Op::Column(_) | Op::Aggregate(_))
                || part.subquery().is_some_and(|query| query.is_correlated)
        })
    }
}
