//! The rows of a [`Staged`] change, and `OUTPUT`.

use std::sync::Arc;

use rowtide_model::tsql::{Command, SqlColumn};

use super::Binder;
use super::scope::Visible;
use super::split::{Splitter, row_value};
use super::value::coerce;
use super::write::Settings;
use crate::catalog::{Column, Table};
use crate::error::{Error, Result};
use crate::extension::Right;
use crate::plan::{Arm, Destination, Method, Output, ROW, RowSource, Staged, Write};
use crate::syntax::{self, ObjectName, OutputClause};
use crate::tree::{Expr, Op};

/// A staged change that is being put together.
pub(super) struct Stage {
    target: Visible,
    /// The source id of `inserted`.
    inserted: usize,
    /// What the query must give for each row.
    pub query: Splitter,
    pub choice: Option<usize>,
    /// What `$action` is.
    pub action: Option<Expr>,
    pub assignments: Vec<(usize, Expr)>,
    locator: std::ops::Range<usize>,
    arms: Vec<Arm>,
    moved_key: Vec<(usize, usize)>,
    outputs: Vec<Output>,
}

impl Stage {
    pub fn new(binder: &mut Binder, target: &Visible) -> Stage {
        Stage {
            target: target.clone(),
            inserted: binder.new_source(),
            query: Splitter::new(binder.session.engine(), None),
            choice: None,
            action: None,
            assignments: Vec::new(),
            locator: 0..0,
            arms: Vec::new(),
            moved_key: Vec::new(),
            outputs: Vec::new(),
        }
    }

    pub fn table(&self) -> Result<Arc<Table>> {
        let base = self.target.base.as_ref();
        base.map(|base| base.table.clone())
            .ok_or_else(|| Error::new(259, format!("The object '{}' cannot be changed.", self.target.name)))
    }

    pub fn locate(&mut self, target: &Visible) -> Result<()> {
        let locator = target.locator();
        if locator.is_empty() {
            return Err(Error::unsupported(format_args!(
                "this kind of change to '{}', whose rows have no identity of their own",
                target.name
            )));
        }
        self.locator = self.query.items.len()..self.query.items.len() + locator.len();
        self.query.items.extend(locator);
        Ok(())
    }

    /// Has the query compute what varies, and reads that from its row.
    pub fn value(&mut self, value: Expr) -> Expr {
        // A last conversion is left to this process, which has all of them.
        match &value.op {
            Op::Function(function) if function.name.starts_with("to ") && value.args.len() == 1 => {
                let mut value = value;
                value.args = vec![self.value(value.args.remove(0))];
                value
            }
            _ => self.query.split(value, &|_| false),
        }
    }

    pub fn needs_process(&self, settings: &Settings) -> bool {
        settings.iter().any(|(_, value)| self.query.needs_process(value))
    }

    pub fn through_query(&mut self, settings: Settings) -> Settings {
        settings.into_iter().map(|(column, value)| (column, self.value(value))).collect()
    }

    pub fn assign(&mut self, slot: usize, value: Expr, binder: &mut Binder) -> Result<()> {
        let value = coerce(self.value(value), binder.variable(slot)?.ty)?;
        self.assignments.push((slot, value));
        Ok(())
    }

    pub fn add_arm(&mut self, command: Command, settings: Settings) {
        let (columns, values) = settings.into_iter().unzip();
        self.arms.push(Arm { command, columns, values });
    }

    /// Both engines check a unique key row by row, so `SET id = id + 1` needs its rows in the right order.
    pub fn note_moved_key(&mut self, target: &Visible, settings: &Settings) -> bool {
        let Some(base) = &target.base else { return false };
        let position = |name: &Option<String>| base.table.position(name.as_deref()?);
        let keys = base
            .table
            .unique_indexes
            .iter()
            .filter_map(|index| index.columns.iter().map(position).collect::<Option<Vec<_>>>());
        let is_moved = |column: &usize| settings.iter().any(|(set, value)| set == column && value.varies);
        let shown =
            |column: usize| Some((column, base.columns.iter().position(|shown| *shown == Some(column))?));
        let key = keys
            .filter(|key| key.iter().any(is_moved))
            .find_map(|key| key.into_iter().map(shown).collect::<Option<Vec<_>>>());
        for (column, shown) in key.into_iter().flatten() {
            self.moved_key.push((self.query.items.len(), column));
            self.query.items.push(target.column(shown));
        }
        !self.moved_key.is_empty()
    }

    pub fn finish(mut self, command: Command, rows: RowSource) -> Write {
        let width = self.query.items.len();
        let base = self.target.base.expect("the target has been checked");
        for value in self.outputs.iter_mut().flat_map(|output| &mut output.values) {
            read_inserted(value, self.inserted, &|shown| {
                width + base.columns[shown].unwrap_or(usize::MAX / 2)
            });
        }
        let Stage { choice, locator, arms, moved_key, assignments, outputs, .. } = self;
        let staged = Staged { rows, choice, locator, arms, moved_key, assignments, width, outputs };
        Write { table: base.table, command, method: Method::Staged(staged), tracking_context: None }
    }
}

fn read_inserted(value: &mut Expr, inserted: usize, place: &impl Fn(usize) -> usize) {
    match value.as_column().filter(|column| column.source == inserted) {
        Some(column) => *value = row_value(place(column.index), value),
        None => value.args.iter_mut().for_each(|arg| read_inserted(arg, inserted, place)),
    }
}

impl Binder<'_> {
    /// With `has_deleted`, the scope holds the target and the statement's other sources.
    pub(super) fn outputs(
        &mut self,
        write: &syntax::Write,
        stage: &mut Stage,
        has_deleted: bool,
    ) -> Result<()> {
        let named = |name: &str| Visible {
            name: ObjectName { name: name.into(), ..ObjectName::default() },
            ..stage.target.clone()
        };
        let (mut deleted, mut inserted) =
            (named("deleted"), Visible { id: stage.inserted, ..named("inserted") });
        // What a view computes is not among the columns that a write returns.
        let shown = inserted.base.iter().flat_map(|base| &base.columns);
        shown
            .zip(&mut inserted.columns)
            .filter(|(shown, _)| shown.is_none())
            .for_each(|(_, column)| column.name.clear());
        let action = self.new_source();
        let sources = &mut self.scope().sources;
        sources.retain(|source| source.id != stage.target.id);
        if let Some(value) = &stage.action {
            [&mut deleted, &mut inserted]
                .into_iter()
                .flat_map(|side| &mut side.columns)
                .for_each(|column| column.is_nullable = true);
            let columns = vec![Column { is_nullable: false, ..Column::computed("$action", value.ty) }];
            sources.push(Visible {
                id: action,
                name: ObjectName::default(),
                columns,
                right: None,
                base: None,
            });
        }
        sources.extend(has_deleted.then_some(deleted));
        sources.extend((!matches!(write.kind, syntax::WriteKind::Delete { .. })).then_some(inserted));
        self.scope().before_grouping = Some("OUTPUT");
        for clause in &write.outputs {
            let output = self.output(clause, stage, action)?;
            stage.outputs.push(output);
        }
        Ok(())
    }

    fn output(&mut self, clause: &OutputClause, stage: &mut Stage, action: usize) -> Result<Output> {
        let (mut columns, mut values) = (Vec::new(), Vec::new());
        let inserted = stage.inserted;
        for (name, mut value) in self.items(&clause.items)? {
            if value.any(&|part| part.subquery().is_some()) {
                return Err(Error::new(
                    10705,
                    "Subqueries that access data are not allowed in the OUTPUT clause.",
                ));
            }
            columns.push(SqlColumn { nullable: value.is_nullable, ..SqlColumn::new(name, value.ty) });
            replace_source(&mut value, action, &stage.action);
            let is_late = |part: &Expr| {
                part.as_column().is_some_and(|column| column.source == inserted || column.source == ROW)
                    || matches!(part.op, Op::Function(function) if function.is_volatile)
            };
            values.push(stage.query.split(value, &is_late));
        }
        let Some((name, names)) = &clause.into else {
            return Ok(Output { values, into: Destination::Client(columns) });
        };
        let target = self.in_scope(|binder| binder.target(name, syntax::Hints::default(), None))?.1;
        let table = self.need_change(Right::Insert, &target, [].into_iter())?.table;
        let (columns, values) =
            self.inserted(&target, names, values.into_iter().map(Some).collect())?.into_iter().unzip();
        Ok(Output { values, into: Destination::Table(table, columns) })
    }
}

fn replace_source(value: &mut Expr, source: usize, with: &Option<Expr>) {
    match with {
        Some(with) if value.as_column().is_some_and(|column| column.source == source) => {
            *value = with.clone()
        }
        _ => value.args.iter_mut().for_each(|arg| replace_source(arg, source, with)),
    }
}
