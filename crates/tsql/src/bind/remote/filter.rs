//! Sending a linked server the conditions that concern its rows alone.

use std::ops::Range;
use std::sync::Arc;

use rowtide_model::tsql::{SqlType, SqlValue};

use crate::bind::Binder;
use crate::linked::Fetch;
use crate::syntax::{Condition, Expr, ExprKind, JoinKind};
use crate::tree;

/// Those whose arguments are all values, and that every SQL Server has.
const FUNCTIONS: &str = "abs ceiling charindex coalesce day floor isnull left len lower ltrim month nullif \
                         replace right round rtrim substring upper year";
const COMPARISONS: [&str; 6] = ["=", "<>", "<", "<=", ">", ">="];
const OPERATORS: [&str; 8] = ["+", "-", "*", "/", "%", "&", "|", "^"];

impl Binder<'_> {
    /// What is left of a `WHERE` once linked servers have taken their parts.
    pub(in crate::bind) fn unsent_filter(&mut self, filter: &Option<Expr>) -> Option<Option<Expr>> {
        let all = 0..self.scope().sources.len();
        self.send_filters(filter.as_ref()?, all)
    }

    /// The same for an `ON`. The left side's sources start at `start`, and the right side's at `middle`.
    pub(in crate::bind) fn unsent_join_condition(
        &mut self,
        on: &Option<Expr>,
        kind: JoinKind,
        start: usize,
        middle: usize,
    ) -> Option<Option<Expr>> {
        let end = self.scope().sources.len();
        let filtered = match kind {
            JoinKind::Inner => start..end,
            JoinKind::Left => middle..end,
            JoinKind::Right => start..middle,
            _ => return None,
        };
        self.send_filters(on.as_ref()?, filtered)
    }

    /// `None` if none of the scope's sources at `places` is remote.
    fn send_filters(&mut self, condition: &Expr, places: Range<usize>) -> Option<Option<Expr>> {
        if self.origins.sources.is_empty() {
            return None;
        }
        let mut sources: Vec<_> = self.scope().sources[places].iter().map(|source| source.id).collect();
        sources.retain(|id| self.origins.sources.contains_key(id));
        if sources.is_empty() {
            return None;
        }
        let mut parts = Vec::new();
        list_conjuncts(condition, &mut parts);
        let is_sent = |binder: &mut Self, part: &Expr| {
            Writer { binder, sources: &sources, fetch: None, parameters: Vec::new() }.send(part).is_some()
        };
        let mut left: Vec<_> = parts.into_iter().filter(|part| !is_sent(self, part)).cloned().collect();
        Some(match left.len() {
            0 | 1 => left.pop(),
            _ => Some(Expr { kind: ExprKind::Condition(Condition::And(left).into()), at: condition.at }),
        })
    }
}

fn list_conjuncts<'a>(condition: &'a Expr, parts: &mut Vec<&'a Expr>) {
    match &condition.kind {
        ExprKind::Condition(inner) if let Condition::And(all) = &**inner => {
            all.iter().for_each(|part| list_conjuncts(part, parts));
        }
        _ => parts.push(condition),
    }
}

/// Writes one condition as T-SQL. Each step gives `None` if the condition has to stay here, where
/// binding it reports whatever is wrong with it.
struct Writer<'a, 'b> {
    binder: &'a mut Binder<'b>,
    sources: &'a [usize],
    /// The one that all its columns come from.
    fetch: Option<Arc<Fetch>>,
    /// In the text each is a NUL, which no name can hold.
    parameters: Vec<tree::Expr>,
}

impl Writer<'_, '_> {
    fn send(mut self, condition: &Expr) -> Option<()> {
        let text = self.expr(condition)?;
        self.fetch?.filter(&text, self.parameters)
    }

    fn expr(&mut self, expr: &Expr) -> Option<String> {
        Some(match &expr.kind {
            ExprKind::Null => "NULL".into(),
            ExprKind::Literal(SqlValue::Int(number), SqlType::Int) => number.to_string(),
            ExprKind::Column(parts) => self.column(parts)?,
            ExprKind::Condition(condition) => format!("({})", self.condition(condition)?),
            ExprKind::Negate(value) => format!("(- {})", self.expr(value)?),
            ExprKind::Arithmetic(operator, left, right) => {
                format!("({} {} {})", self.expr(left)?, OPERATORS[*operator as usize], self.expr(right)?)
            }
            ExprKind::Convert { value, to, style: None, is_try: false } => {
                format!("CAST({} AS {to})", self.expr(value)?)
            }
            ExprKind::Call(call)
                if call.name.schema.is_none()
                    && FUNCTIONS.split(' ').any(|name| name.eq_ignore_ascii_case(&call.name.name)) =>
            {
                format!("{}({})", call.name.name, self.list(&call.arguments, ", ")?)
            }
            _ => self.parameter(expr)?,
        })
    }

    fn condition(&mut self, condition: &Condition) -> Option<String> {
        Some(match condition {
            Condition::Compare(comparison, left, right) => {
                format!("{} {} {}", self.expr(left)?, COMPARISONS[*comparison as usize], self.expr(right)?)
            }
            Condition::And(parts) => self.list(parts, " AND ")?,
            Condition::Or(parts) => self.list(parts, " OR ")?,
            Condition::Not(inner) => format!("NOT {}", self.expr(inner)?),
            Condition::IsNull(value) => format!("{} IS NULL", self.expr(value)?),
            Condition::Between { value, low, high } => {
                format!("{} BETWEEN {} AND {}", self.expr(value)?, self.expr(low)?, self.expr(high)?)
            }
            Condition::In(value, list) => format!("{} IN ({})", self.expr(value)?, self.list(list, ", ")?),
            Condition::Like { value, pattern, escape } => {
                let like = format!("{} LIKE {}", self.expr(value)?, self.expr(pattern)?);
                match escape {
                    Some(escape) => format!("{like} ESCAPE {}", self.expr(escape)?),
                    None => like,
                }
            }
            _ => return None,
        })
    }

    fn list(&mut self, items: &[Expr], separator: &str) -> Option<String> {
        Some(items.iter().map(|item| self.expr(item)).collect::<Option<Vec<_>>>()?.join(separator))
    }

    fn column(&mut self, parts: &[String]) -> Option<String> {
        self.binder.origins.is_probing = true;
        let value = self.binder.column(parts);
        self.binder.origins.is_probing = false;
        let value = value.ok()?;
        value.as_column().filter(|column| self.sources.contains(&column.source))?;
        let (fetch, index) = self.binder.origins.of(&value)?;
        Arc::ptr_eq(self.fetch.get_or_insert(fetch.clone()), &fetch).then(|| fetch.column(index).into())
    }

    fn parameter(&mut self, value: &Expr) -> Option<String> {
        self.parameters.push(self.binder.computed_beforehand(value).ok()??);
        Some("\0".into())
    }
}
