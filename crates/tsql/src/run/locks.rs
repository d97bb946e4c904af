//! The transaction and the locks that a statement needs before it runs.

use rowtide_db::Engine;

use crate::Session;
use crate::backend::{Intent, Native};
use crate::error::{Error, Result};
use crate::print::{Parameter, Sql};
use crate::syntax::Hints;
use rowtide_model::tsql::Isolation;

impl Session {
    pub(super) fn prepare_for(&mut self, sql: &Sql) -> Result<()> {
        let may_skip = match self.options.isolation {
            Isolation::ReadCommitted | Isolation::RepeatableRead => true,
            Isolation::Snapshot => sql.locks_rows || !sql.locks.is_empty(),
            Isolation::ReadUncommitted | Isolation::Serializable => false,
        };
        match self.engine() {
            _ if sql.skips_locked && !may_skip => Err(Error::cannot_read_past()),
            _ if sql.database.is_none() => Ok(()),
            Engine::Postgres => self.prepare_postgres_for(sql),
            Engine::Sqlite => self.prepare_sqlite_for(sql),
        }
    }

    /// A snapshot already keeps what was read from changing, so there only a wish to write counts.
    fn wants_locks(&mut self, sql: &Sql) -> Result<bool> {
        let wants_rows = sql.locks_rows || sql.locks.iter().any(|(_, hints)| hints.locks_rows);
        let are_held = self.transaction.count > 0 || self.link()?.native == Native::Writing;
        Ok(are_held && (wants_rows || (!sql.locks.is_empty() && self.snapshot_level().is_none())))
    }

    fn prepare_sqlite_for(&mut self, sql: &Sql) -> Result<()> {
        // What is checked beforehand must be what the statement then sees.
        let checks_first = sql.parameters.iter().any(|parameter| matches!(parameter, Parameter::Several(..)));
        let intent = match self.wants_locks(sql)? {
            true => Intent::Lock,
            false if checks_first => Intent::Scratch,
            false => Intent::Read,
        };
        self.enter(intent).map(drop)
    }

    fn prepare_postgres_for(&mut self, sql: &Sql) -> Result<()> {
        let (wants_locks, level) = (self.wants_locks(sql)?, self.snapshot_level());
        let link = self.enter(if wants_locks { Intent::Lock } else { Intent::Read })?;
        let mut locks: Vec<_> =
            sql.locks.iter().filter(|_| wants_locks).map(|(table, hints)| (table, *hints)).collect();
        // The level was raised after the transaction had written, which PostgreSQL cannot follow.
        if level.is_some() && link.snapshot.is_none() {
            locks.extend(sql.tables.iter().map(|table| (table, Hints::default())));
        }
        for (table, hints) in locks
            .into_iter()
            .filter(|(table, _)| !table.is_temporary() && Some(&table.database) == sql.database.as_ref())
        {
            // A weaker mode would let another statement lock a row and then wait for us to write it: a deadlock.
            let will_write = hints.locks_table || hints.locks_rows || link.has_changes;
            let mode = if will_write { "EXCLUSIVE" } else { "SHARE" };
            link.batch(&format!("LOCK TABLE {} IN {mode} MODE", table.sql))?;
        }
        Ok(())
    }
}
