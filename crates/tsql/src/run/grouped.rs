//! Which statements may share a commit with those of other sessions.

use rowtide_db::Engine;

use super::write::Written;
use crate::backend::Intent;
use crate::error::Result;
use crate::plan::{Destination, Method, RowSource, Staged, Write};
use crate::print::{Parameter, Sql};
use crate::tree::{Expr, Op};
use crate::{Session, functions};

impl Session {
    /// Runs a write that is a transaction by itself, and uses no temporary table.
    pub(super) fn run_lone_write(&mut self, write: &Write) -> Result<Written> {
        let (server, database) = (self.server.clone(), &write.table.database);
        if server.engine() == Engine::Sqlite
            && *database == self.database
            && can_repeat(write)
            && let Some(writer) = self.enter(Intent::Catalog)?.join_group(&server)?
        {
            let before = (self.last.identity.clone(), self.frame().identity.clone(), self.random.clone());
            let written = self.run_write(write, Vec::new());
            if self.link()?.leave_group(writer, written.is_ok()) {
                return written;
            }
            (self.last.identity, self.frame().identity, self.random) = before;
        }
        self.run_write(write, Vec::new())
    }
}

/// Whether a rollback undoes all of it, and all its time is spent in SQLite, which can be interrupted.
fn can_repeat(write: &Write) -> bool {
    let is_repeatable = match &write.method {
        Method::Direct { sql, .. } => is_plain_sql(sql),
        Method::Staged(staged) => is_plain_staged(staged),
    };
    is_repeatable && write.tracking_context.iter().all(is_plain)
}

fn is_plain_staged(staged: &Staged) -> bool {
    let has_plain_rows = match &staged.rows {
        RowSource::Computed { rows, filter } => rows.iter().flatten().chain(filter).all(is_plain),
        RowSource::Query(sql) => is_plain_sql(sql),
        RowSource::Supplied => false,
    };
    let mut outputs = staged.outputs.iter();
    has_plain_rows
        && staged.assignments.is_empty()
        && staged.arms.iter().flat_map(|arm| &arm.values).all(is_plain)
        && outputs
            .all(|output| matches!(output.into, Destination::Client(_)) && output.values.iter().all(is_plain))
}

fn is_plain_sql(sql: &Sql) -> bool {
    sql.parameters.iter().all(|parameter| match parameter {
        Parameter::Value(expr) | Parameter::Fallible(expr) => is_plain(expr),
        Parameter::LastIdentity => true,
        _ => false,
    })
}

/// Other calls into this process than those such as `GETDATE` may run a user's function, or wait for
/// another server.
fn is_plain(expr: &Expr) -> bool {
    !expr.any(&|part| matches!(&part.op, Op::Host(name, _) if functions::session::find(name).is_none()))
}
