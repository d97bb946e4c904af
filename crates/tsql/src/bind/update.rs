//! `UPDATE` and `DELETE`.

use rowtide_db::Engine;
use rowtide_model::tsql::Command;

use super::Binder;
use super::output::Stage;
use super::query::Draft;
use super::scope::Visible;
use super::value::stored;
use super::write::{Settings, check_once, settable};
use crate::error::{Error, Result};
use crate::extension::Right;
use crate::plan::{Method, Write};
use crate::print;
use crate::syntax::{self, Assignment, ExprKind, ObjectName, SourceKind, same_name};
use crate::tree::{Expr, From, Op, Query, Relation, Select};

impl Binder<'_> {
    /// An `UPDATE`, or with no `assignments` a `DELETE`.
    pub(super) fn change(
        &mut self,
        write: &syntax::Write,
        assignments: Option<&Vec<Assignment>>,
        from: &Option<syntax::From>,
        filter: &Option<syntax::Expr>,
    ) -> Result<Write> {
        let (from, target) = self.target_in(write, from.as_ref())?;
        let filter = self.filter(filter)?;
        let mut stage = Stage::new(self, &target);
        let settings = self.settings(&target, assignments.map_or(&[], |all| &all[..]), &mut stage)?;
        let (command, right) = if assignments.is_some() {
            (Command::Update, Right::Update)
        } else {
            (Command::Delete, Right::Delete)
        };
        let table = self.need_change(right, &target, settings.iter().map(|(column, _)| *column))?.table;
        let is_one_table =
            matches!(&from, From::Source(source) if matches!(source.relation, Relation::Table(..)));
        let is_plain = is_one_table
            && !skips_locked(&from)
            && write.top.is_none()
            && self.session.options.row_limit == 0
            && write.outputs.is_empty()
            && stage.assignments.is_empty()
            && !stage.needs_process(&settings);
        // SQLite would let a subquery see the rows that have been updated so far.
        let reads_tables = self.session.engine() == Engine::Sqlite
            && settings.iter().any(|(_, value)| value.any(&|part| part.subquery().is_some()));
        let moves_keys = stage.note_moved_key(&target, &settings);
        if is_plain && (table.locator.is_empty() || !(reads_tables || moves_keys)) {
            let sql = print::change(self.session.engine(), &table, target.id, &settings, filter.as_ref())?;
            return Ok(Write {
                table,
                command,
                method: Method::Direct { sql, generates_identity: false },
                tracking_context: None,
            });
        }
        stage.locate(&target)?;
        let settings = stage.through_query(settings);
        stage.add_arm(command, settings);
        self.outputs(write, &mut stage, true)?;
        let locked = vec![target.id];
        let select = Select {
            items: stage.query.items.clone(),
            from: Some(from),
            filter,
            locked,
            ..Select::default()
        };
        let Draft { select, .. } = self.limited_change(Draft { select, names: Vec::new() }, write)?;
        Ok(stage.finish(command, self.row_source(Query::select(select, []))?))
    }

    /// The target is the source in `from` that has its name, or else one more source.
    fn target_in(&mut self, write: &syntax::Write, from: Option<&syntax::From>) -> Result<(From, Visible)> {
        let Some(from) = from else { return self.target(&write.target, write.hints, None) };
        let (mut sources, wanted) = (Vec::new(), &write.target);
        list_sources(from, &mut sources);
        let is_alias = |source: &&syntax::Source| {
            wanted.schema.is_none()
                && source.alias.as_ref().is_some_and(|alias| same_name(alias, &wanted.name))
        };
        let tables: Vec<_> =
            (0..sources.len()).filter(|index| names_table(sources[*index], wanted)).collect();
        let unaliased = tables.iter().copied().find(|index| sources[*index].alias.is_none());
        let place = match (sources.iter().position(is_alias).or(unaliased), &tables[..]) {
            (Some(place), _) | (None, &[place]) => place,
            (None, []) => {
                let (left, target) = self.target(&write.target, write.hints, None)?;
                return Ok((
                    From::Join {
                        left: left.into(),
                        kind: syntax::JoinKind::Cross,
                        right: self.from(from)?.into(),
                        on: None,
                    },
                    target,
                ));
            }
            _ => return Err(Error::new(8154, format!("The table '{wanted}' is ambiguous."))),
        };
        Ok((self.joined(from, false, Some(sources[place]))?, self.scope().sources[place].clone()))
    }

    pub(super) fn settings(
        &mut self,
        target: &Visible,
        assignments: &[Assignment],
        stage: &mut Stage,
    ) -> Result<Settings> {
        self.scope().before_grouping = Some("SET");
        let mut settings = Vec::new();
        for assignment in assignments {
            let Some(name) = &assignment.column else {
                let value = self.expr(&assignment.value)?;
                stage.assign(assignment.variable.expect("it assigns something"), value, self)?;
                continue;
            };
            let (index, table) = (settable(target, name)?, stage.table()?);
            let column = &table.columns[index];
            if column.is_identity() {
                return Err(Error::new(8102, format!("Cannot update identity column '{}'.", column.name)));
            }
            let value = match assignment.value.kind {
                ExprKind::Default => self
                    .default(&table, column)?
                    .ok_or_else(|| Error::unsupported("SET to a DEFAULT that T-SQL did not declare"))?,
                _ => stored(self.expr(&assignment.value)?, column)?,
            };
            if let Some(slot) = assignment.variable {
                stage.assign(slot, self.copy(&value)?, self)?;
            }
            settings.push((index, value));
        }
        let assigned: Vec<_> = assignments.iter().filter_map(|assignment| assignment.variable).collect();
        let reads_assigned = |value: &Expr| {
            value.any(&|part| matches!(part.op, Op::Variable(slot) if assigned.contains(&slot)))
        };
        if settings.iter().map(|(_, value)| value).chain(stage.query.items.iter()).any(reads_assigned)
            || stage.assignments.iter().any(|(_, value)| reads_assigned(value))
        {
            return Err(Error::unsupported("an UPDATE that reads a variable which it also sets"));
        }
        check_once(&*stage.table()?, &mut settings).map(|()| settings)
    }
}

fn skips_locked(from: &From) -> bool {
    let From::Source(source) = from else { return false };
    matches!(source.relation, Relation::Table(_, hints) if hints.skips_locked)
}

fn list_sources<'a>(from: &'a syntax::From, sources: &mut Vec<&'a syntax::Source>) {
    match from {
        syntax::From::Source(source) => sources.push(source),
        syntax::From::Join { left, right, .. } => {
            [left, right].into_iter().for_each(|side| list_sources(side, sources))
        }
    }
}

fn names_table(source: &syntax::Source, wanted: &ObjectName) -> bool {
    let SourceKind::Named(name) = &source.kind else { return false };
    same_name(&name.name, &wanted.name)
        && same_name(name.schema_or_dbo(), wanted.schema_or_dbo())
        && name.database == wanted.database
}
