//! What a column's name refers to.

use std::sync::Arc;

use super::Binder;
use crate::catalog::{Column, Table};
use crate::error::{Ends, Error, Result};
use crate::syntax::{ObjectName, same_name};
use crate::tree::Expr;

/// The sources of one `FROM`.
#[derive(Default)]
pub(super) struct Scope {
    pub sources: Vec<Visible>,
    /// The clause that is being bound, if it allows no aggregate.
    pub before_grouping: Option<&'static str>,
    pub allows_windows: bool,
    pub has_aggregates: bool,
    /// The columns that subqueries have used after grouping.
    pub used_by_subqueries: Vec<Expr>,
}

#[derive(Clone)]
pub(super) struct Visible {
    pub id: usize,
    /// Its alias, or else its own name.
    pub name: ObjectName,
    pub columns: Vec<Column>,
    /// The right to read it, which lists the columns that are used.
    pub right: Option<usize>,
    pub base: Option<Base>,
}

/// The one table under a source, which a statement can change through that source.
#[derive(Clone)]
pub(super) struct Base {
    pub table: Arc<Table>,
    /// For each of the source's columns, the table's column that it shows.
    pub columns: Vec<Option<usize>>,
    pub locator: Vec<Column>,
}

impl Visible {
    pub fn column(&self, index: usize) -> Expr {
        Expr::column(self.id, index, &self.columns[index])
    }

    pub fn position(&self, name: &str) -> Option<usize> {
        let exact = self.columns.iter().position(|column| column.name == name);
        exact.or_else(|| self.columns.iter().position(|column| same_name(&column.name, name)))
    }

    pub fn locator(&self) -> Vec<Expr> {
        let hidden = self.base.iter().flat_map(|base| &base.locator).enumerate();
        hidden.map(|(index, column)| Expr::column(self.id, self.columns.len() + index, column)).collect()
    }

    /// Whether the parts before a column's name, if there are any, mean this source.
    pub fn answers_to(&self, qualifier: &[String]) -> bool {
        let own = [Some(&self.name.name), self.name.schema.as_ref(), self.name.database.as_ref()];
        let is_same = |(part, own): (&String, Option<&String>)| {
            part.is_empty() || own.is_some_and(|own| same_name(own, part))
        };
        qualifier.len() <= own.len() && qualifier.iter().rev().zip(own).all(is_same)
    }
}

impl Binder<'_> {
    pub(super) fn scope(&mut self) -> &mut Scope {
        self.text.scopes.last_mut().expect("a query is being bound")
    }

    pub(super) fn in_scope<T>(&mut self, bind: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        self.text.scopes.push(Scope { before_grouping: Some("FROM"), ..Scope::default() });
        let bound = bind(self);
        self.text.scopes.pop();
        bound
    }

    pub(super) fn add_source(&mut self, source: Visible) -> Result<()> {
        let name = &source.name;
        let clashes = |other: &Visible| {
            same_name(&other.name.name, &name.name)
                && other.name.database.is_none()
                && name.database.is_none()
                || same_name(&other.name.to_string(), &name.to_string())
        };
        if self.scope().sources.iter().any(clashes) {
            let message =
                format!("The correlation name '{}' is specified multiple times in a FROM clause.", name.name);
            return Err(Error::new(1011, message).ends(Ends::Scope));
        }
        self.scope().sources.push(source);
        Ok(())
    }

    pub(super) fn column(&mut self, parts: &[String]) -> Result<Expr> {
        let (name, qualifier) = parts.split_last().expect("a name has a part");
        for level in (0..self.text.scopes.len()).rev() {
            let sources = self.text.scopes[level].sources.iter().enumerate();
            let candidates: Vec<_> = sources.filter(|(_, source)| source.answers_to(qualifier)).collect();
            let found: Vec<_> = candidates
                .iter()
                .filter_map(|(place, source)| Some((*place, source.position(name)?)))
                .collect();
            match found[..] {
                [(place, index)] => return Ok(self.use_column(level, place, index)),
                [] if qualifier.is_empty() || candidates.is_empty() => {}
                [] => return Err(Error::invalid_column(name)),
                _ => {
                    return Err(Error::new(209, format!("Ambiguous column name '{name}'.")).ends(Ends::Scope));
                }
            }
        }
        match qualifier {
            [] => Err(Error::invalid_column(name)),
            _ => Err(Error::new(
                4104,
                format!("The multi-part identifier \"{}\" could not be bound.", parts.join(".")),
            )
            .ends(Ends::Scope)),
        }
    }

    /// The columns that `*` or `qualifier.*` stands for, with their names.
    pub(super) fn all_columns(&mut self, qualifier: &[String]) -> Result<Vec<(String, Expr)>> {
        let (level, mut columns) = (self.text.scopes.len() - 1, Vec::new());
        for place in 0..self.scope().sources.len() {
            if self.scope().sources[place].answers_to(qualifier) {
                for index in 0..self.scope().sources[place].columns.len() {
                    columns.push((
                        self.scope().sources[place].columns[index].name.clone(),
                        self.use_column(level, place, index),
                    ));
                }
            }
        }
        self.nodes += columns.len();
        match (columns.is_empty(), qualifier) {
            (false, _) => Ok(columns),
            (true, []) => Err(Error::new(263, "Must specify table to select from.")),
            (true, _) => Err(Error::syntax(
                107,
                format!(
                    "The column prefix '{}' does not match with a table name or \
                     alias name used in the query.",
                    qualifier.join(".")
                ),
            )),
        }
    }

    fn use_column(&mut self, level: usize, place: usize, index: usize) -> Expr {
        let is_outer = level + 1 < self.text.scopes.len();
        let scope = &mut self.text.scopes[level];
        let source = &scope.sources[place];
        let column = source.column(index);
        self.origins.note_use(source.id, index);
        self.lowest_reference = self.lowest_reference.min(source.id);
        if let Some(right) = source.right {
            let used = &mut self.needs.rights[right].1.columns;
            if !used.contains(&source.columns[index].name) {
                used.push(source.columns[index].name.clone());
            }
        }
        if is_outer && scope.before_grouping.is_none() {
            scope.used_by_subqueries.push(column.clone());
        }
        column
    }
}
