//! `MERGE`: a join finds each row's arm and its new values.

use std::sync::Arc;

use rowtide_model::tsql::{Command, SqlType};

use super::Binder;
use super::condition::{compare, is_null};
use super::output::Stage;
use super::scope::Visible;
use super::split::row_value;
use super::value::case;
use super::write::Settings;
use crate::error::Result;
use crate::extension::Right;
use crate::plan::Write;
use crate::syntax::{self, Comparison, JoinKind, Matched, MergeAction, MergeArm, SetOperator};
use crate::tree::{Body, Expr, From, Op, Query, Select, output_column};
use crate::types;

/// The arms for one kind of row: those that have a source row, or those that have none.
#[derive(Default)]
struct Side {
    conditions: Vec<Expr>,
    arms: Vec<Expr>,
    /// The places in a staged row of these arms' values.
    items: Vec<usize>,
}

impl Side {
    /// The index of the first arm whose condition holds.
    fn choice(&self) -> Result<Expr> {
        case(self.conditions.clone(), self.arms.clone())
    }

    fn rows(&self, mut items: Vec<Expr>, other: &Side, from: From, filter: Option<Expr>) -> Result<Query> {
        items[0] = self.choice()?;
        other.items.iter().for_each(|place| items[*place] = Expr::null(items[*place].ty));
        let filter = Expr::all(filter.into_iter().chain([Expr::condition(Op::Or, self.conditions.clone())]));
        Ok(Query::select(Select { items, from: Some(from), filter, ..Select::default() }, []))
    }
}

impl Binder<'_> {
    pub(super) fn merge(
        &mut self,
        write: &syntax::Write,
        alias: &Option<String>,
        source: &syntax::From,
        on: &syntax::Expr,
        arms: &[MergeArm],
    ) -> Result<Write> {
        let (target_from, _) = self.target(&write.target, write.hints, alias.clone())?;
        let (source_from, on) = (self.from(source)?, self.expr(on)?);
        self.make_nullable(JoinKind::Full, 0, 1);
        let sources = self.scope().sources.clone();
        let mut stage = Stage::new(self, &sources[0]);
        stage.query.items.push(Expr::null(SqlType::Int));
        stage.choice = Some(0);
        stage.locate(&sources[0])?;
        let [joined, lone] = self.merge_arms(arms, &sources, &mut stage)?;
        self.scope().sources.clone_from(&sources);
        self.outputs(write, &mut stage, true)?;

        let mut members = Vec::new();
        if !joined.arms.is_empty() {
            let inserts = arms.iter().any(|arm| arm.when == Matched::SourceOnly);
            let kind = if inserts { JoinKind::Left } else { JoinKind::Inner };
            let (left, right) = (source_from.clone().into(), target_from.clone().into());
            let from = From::Join { left, kind, right, on: Some(on.clone()) };
            members.push(joined.rows(stage.query.items.clone(), &lone, from, None)?);
        }
        // PostgreSQL's FULL JOIN takes only some conditions, so rows with no source have their own query.
        if !lone.arms.is_empty() {
            let mut items = stage.query.items.clone();
            items.iter_mut().for_each(|item| blank(item, &sources[1..]));
            members.push(lone.rows(items, &joined, target_from, Some(has_no_row(source_from, on)))?);
        }
        let draft = self.draft_from(all_of(members, &stage.query.items));
        let select = self.limited_change(draft, write)?.select;
        Ok(stage.finish(Command::Merge, self.row_source(Query::select(select, []))?))
    }

    fn merge_arms(&mut self, arms: &[MergeArm], sources: &[Visible], stage: &mut Stage) -> Result<[Side; 2]> {
        let (mut sides, target) = (<[Side; 2]>::default(), &sources[0]);
        let (mut is_chosen, mut names) = (Vec::new(), Vec::new());
        for (index, arm) in arms.iter().enumerate() {
            let has_target = Expr::condition(Op::Not, vec![is_null(target.locator().remove(0))]);
            let (visible, presence) = match arm.when {
                Matched::Both => (sources, has_target),
                Matched::SourceOnly => (&sources[1..], Expr::condition(Op::Not, vec![has_target])),
                Matched::TargetOnly => (&sources[..1], has_target),
            };
            self.scope().sources = visible.to_vec();
            let side = &mut sides[usize::from(arm.when == Matched::TargetOnly)];
            side.conditions.extend(Expr::all([presence].into_iter().chain(self.optional(&arm.condition)?)));
            side.arms.push(Expr::int(index as i64));

            // An arm's values are computed only for its own rows, since for others they might fail.
            let is_this = |choice| compare(Comparison::Equal, choice, Expr::int(index as i64));
            let guard = is_this(side.choice()?)?;
            let guarded = |(column, value): (usize, Expr)| {
                Ok((column, if value.varies { case(vec![guard.clone()], vec![value])? } else { value }))
            };
            let (first, (command, settings)) =
                (stage.query.items.len(), self.merge_action(&arm.action, target, stage)?);
            let settings = stage.through_query(settings.into_iter().map(guarded).collect::<Result<_>>()?);
            side.items.extend(first..stage.query.items.len());
            stage.add_arm(command, settings);
            is_chosen.push(is_this(row_value(0, &Expr::int(0)))?);
            names
                .push(Expr::literal(format!("{command:?}").to_uppercase(), types::text_type(true, Some(10))));
        }
        stage.action = Some(case(is_chosen, names)?);
        Ok(sides)
    }

    fn merge_action(
        &mut self,
        action: &MergeAction,
        target: &Visible,
        stage: &mut Stage,
    ) -> Result<(Command, Settings)> {
        let (command, right, settings) = match action {
            MergeAction::Delete => (Command::Delete, Right::Delete, Vec::new()),
            MergeAction::Update(assignments) => {
                (Command::Update, Right::Update, self.settings(target, assignments, stage)?)
            }
            MergeAction::Insert { values, .. } if values.is_empty() => {
                (Command::Insert, Right::Insert, self.with_defaults(&*stage.table()?, Vec::new())?)
            }
            MergeAction::Insert { columns, values } => {
                let values = self.values_or_defaults(values)?;
                (Command::Insert, Right::Insert, self.inserted(target, columns, values)?)
            }
        };
        self.need_change(
            right,
            target,
            settings.iter().map(|(column, _)| *column).filter(|_| right == Right::Update),
        )?;
        Ok((command, settings))
    }
}

fn has_no_row(from: From, filter: Expr) -> Expr {
    let rows = Select { from: Some(from), filter: Some(filter), ..Select::default() };
    let exists = Expr::condition(Op::Exists(Arc::new(Query::select(rows, []))), Vec::new());
    Expr::condition(Op::Not, vec![exists])
}

/// The `UNION ALL` of queries that each give `items`.
fn all_of(mut members: Vec<Query>, items: &[Expr]) -> Query {
    let columns =
        items.iter().enumerate().map(|(index, item)| output_column(index, "", item, false)).collect();
    let first = members.remove(0).into();
    let rest = members.into_iter().map(|member| (SetOperator::UnionAll, member)).collect();
    Query { columns, body: Body::Set(first, rest), is_correlated: false }
}

/// Puts NULL in place of these sources' columns.
fn blank(value: &mut Expr, sources: &[Visible]) {
    match value.as_column().is_some_and(|column| sources.iter().any(|source| source.id == column.source)) {
        true => *value = Expr::null(value.ty),
        false => value.args.iter_mut().for_each(|arg| blank(arg, sources)),
    }
}
