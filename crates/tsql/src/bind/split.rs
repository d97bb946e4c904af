//! Dividing the work on a row between the engine and this process.

use rowtide_db::Engine;

use crate::plan::ROW;
use crate::tree::{Expr, Op, output_column};

/// Collects what a query must give, for values that this process finishes.
pub(super) struct Splitter {
    engine: Engine,
    /// The keys of the query's `GROUP BY`, which it can give only whole.
    pub keys: Vec<Expr>,
    pub items: Vec<Expr>,
}

impl Splitter {
    pub fn new(engine: Engine, keys: Option<&Vec<Expr>>) -> Splitter {
        Splitter { engine, keys: keys.cloned().unwrap_or_default(), items: Vec::new() }
    }

    /// Whether a part of it is beyond the engine, such as a user's function of a column.
    pub fn needs_process(&self, value: &Expr) -> bool {
        value.any(&|part| match &part.op {
            Op::Host(..) => part.varies,
            Op::Function(function) if part.varies && self.engine == Engine::Postgres => {
                function.on_postgres(&part.args, part.ty).is_none()
            }
            _ => false,
        })
    }

    /// The value as this process computes it from a row of the query. The query computes all of it,
    /// unless it cannot, or a part `is_late`: known only after the query has run.
    pub fn split(&mut self, value: Expr, is_late: &impl Fn(&Expr) -> bool) -> Expr {
        match value.varies && !value.any(is_late) && !self.needs_process(&value) {
            true => self.fetch(value),
            false => self.fetch_operands(value, is_late),
        }
    }

    /// Leaves the query as little as it can, since it would compute both sides of a `CASE`.
    fn fetch_operands(&mut self, mut value: Expr, is_late: &impl Fn(&Expr) -> bool) -> Expr {
        if !value.varies || is_late(&value) {
            return value;
        }
        let needs_engine = matches!(value.op, Op::Column(_) | Op::Aggregate(_) | Op::Native(_));
        if needs_engine || value.subquery().is_some() || self.keys.iter().any(|key| key.same(&value)) {
            return self.fetch(value);
        }
        value.args = value.args.into_iter().map(|arg| self.fetch_operands(arg, is_late)).collect();
        value
    }

    fn fetch(&mut self, value: Expr) -> Expr {
        let fetched = row_value(self.items.len(), &value);
        self.items.push(value);
        fetched
    }
}

/// The value at `index` of the row that this process holds.
pub(super) fn row_value(index: usize, like: &Expr) -> Expr {
    Expr::column(ROW, index, &output_column(index, "", like, false))
}
