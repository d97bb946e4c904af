//! What the statements that change rows share: their target, its rights, and `TOP`.

use rowtide_model::tsql::SqlType;

use super::Binder;
use super::query::Draft;
use super::scope::{Base, Visible};
use crate::catalog::{Generated, Table};
use crate::error::{Error, Result};
use crate::extension::Right;
use crate::plan::Write;
use crate::syntax::{self, ExprKind, Hints, ObjectName, SourceKind, WriteKind};
use crate::tree::{Expr, From, Query};

/// The columns of a table that a statement sets, each with its value.
pub(super) type Settings = Vec<(usize, Expr)>;

impl Binder<'_> {
    pub(super) fn write(&mut self, write: &syntax::Write) -> Result<Write> {
        self.is_writing = true;
        self.in_scope(|binder| match &write.kind {
            WriteKind::Insert { columns, rows } => binder.insert(write, columns, rows, None),
            WriteKind::Update { assignments, from, filter } => {
                binder.change(write, Some(assignments), from, filter)
            }
            WriteKind::Delete { from, filter } => binder.change(write, None, from, filter),
            WriteKind::Merge { alias, source, on, arms } => binder.merge(write, alias, source, on, arms),
        })
    }

    pub(super) fn target(
        &mut self,
        name: &ObjectName,
        hints: Hints,
        alias: Option<String>,
    ) -> Result<(From, Visible)> {
        let (kind, at) = (SourceKind::Named(name.clone()), name.at);
        let source =
            syntax::Source { kind, alias, column_aliases: Vec::new(), hints, sample_percent: None, at };
        let from = self.part(at, |binder| binder.source(&source, false, true))?;
        Ok((from, self.scope().sources.last().cloned().expect("it has just been added")))
    }

    /// Notes the right to change the target. Reading it needs a right only for the columns that are read.
    pub(super) fn need_change(
        &mut self,
        right: Right,
        target: &Visible,
        columns: impl Iterator<Item = usize>,
    ) -> Result<Base> {
        let refused = || {
            Error::new(
                259,
                format!(
                    "The object '{}' cannot be changed: it is a system object or has no single table.",
                    target.name
                ),
            )
        };
        let base = target.base.clone().ok_or_else(refused)?;
        let table = &base.table;
        if let Some(read) = target.right {
            self.needs.unless_unread.push(read);
        }
        if !table.is_temporary() {
            let index = match target.right.map(|read| self.needs.rights[read].clone()) {
                Some((database, read)) => {
                    self.need(right, &database, read.object.schema_or_dbo(), &read.object.name)
                }
                None => self.need(right, &table.database, &table.entry.schema, &table.entry.name),
            };
            let shown = |column| {
                Some(
                    target.columns[base.columns.iter().position(|shown| *shown == Some(column))?]
                        .name
                        .clone(),
                )
            };
            self.needs.rights[index].1.columns = columns.filter_map(shown).collect();
        }
        Ok(base)
    }

    /// Applies the statement's `TOP`, and `SET ROWCOUNT`.
    pub(super) fn limited_change(&mut self, mut draft: Draft, write: &syntax::Write) -> Result<Draft> {
        let count = syntax::Expr {
            kind: ExprKind::Literal((self.session.options.row_limit as i64).into(), SqlType::BigInt),
            at: write.target.at,
        };
        let row_limit = (self.session.options.row_limit > 0).then_some(syntax::Top {
            count,
            is_percent: false,
            with_ties: false,
        });
        for top in write.top.iter().chain(&row_limit) {
            if draft.select.limit.is_some() || draft.select.offset.is_some() {
                draft = self.draft_from(Query::select(draft.select, draft.names));
            }
            draft = self.top(draft, top)?;
        }
        Ok(draft)
    }
}

/// The table's column that a name of the target shows.
pub(super) fn settable(target: &Visible, name: &str) -> Result<usize> {
    let shown = target.position(name).ok_or_else(|| Error::invalid_column(name))?;
    let is_stored = |base: &Base| {
        base.columns[shown]
            .filter(|column| !matches!(base.table.columns[*column].generated, Generated::Computed))
    };
    target.base.as_ref().and_then(is_stored).ok_or_else(|| {
        Error::new(271, format!("The column \"{name}\" cannot be modified because it is computed."))
    })
}

/// Puts the settings in the table's order.
pub(super) fn check_once(table: &Table, settings: &mut Settings) -> Result<()> {
    settings.sort_by_key(|(column, _)| *column);
    match settings.windows(2).find(|pair| pair[0].0 == pair[1].0) {
        Some(pair) => Err(Error::new(
            264,
            format!(
                "The column name '{}' is specified more than once in the SET \
                 clause or column list of an INSERT.",
                table.columns[pair[0].0].name
            ),
        )),
        None => Ok(()),
    }
}
