//! Table hints. PostgreSQL locks rows; on SQLite the one write lock does for all.

use std::sync::Arc;

use super::Printer;
use crate::catalog::Table;
use crate::syntax::{Hints, JoinKind};
use crate::tree::{From, Relation, Select};

impl Printer {
    /// The clauses that lock a `SELECT`'s rows as it returns them, so that a `TOP` locks no more than
    /// it takes.
    pub(super) fn locking(&mut self, select: &Select) -> String {
        let combines_rows =
            super::query::has_aggregate(select) || select.is_distinct || select.group.is_some();
        let mut tables = Vec::new();
        if let Some(from) = select.from.as_ref().filter(|_| self.is_postgres() && !combines_rows) {
            list_lockable(from, &mut tables);
        }
        let mut clauses = String::new();
        for (id, table, hints) in tables {
            let hints = Hints { locks_rows: hints.locks_rows || select.locked.contains(&id), ..hints };
            if (hints.locks_rows || hints.skips_locked) && self.is_local(&table.database) {
                clauses += &self.lock_rows(id, hints);
            }
        }
        clauses
    }

    fn lock_rows(&mut self, id: usize, hints: Hints) -> String {
        self.row_locked.insert(id);
        self.locks_rows |= hints.locks_rows;
        let strength = if hints.locks_rows { "UPDATE" } else { "SHARE" };
        format!(" FOR {strength} OF s{id}{}", if hints.skips_locked { " SKIP LOCKED" } else { "" })
    }

    /// A table in a `FROM`. What row locks cannot do for it is left in [`Printer::locks`].
    pub(super) fn hinted_table(&mut self, id: usize, table: &Arc<Table>, hints: Hints) -> String {
        let mut sql = table.sql.clone();
        self.skips_locked |= hints.skips_locked;
        if hints.skips_locked && self.is_postgres() && !self.row_locked.contains(&id) {
            let locator: String = table.locator.iter().map(|column| format!(", {}", column.sql)).collect();
            sql = format!("(SELECT *{locator} FROM {sql} s{id}{})", self.lock_rows(id, hints));
        }
        let has_row_locks = self.row_locked.remove(&id);
        if hints.holds || hints.locks_table || (hints.locks_rows && !has_row_locks) {
            self.locks.push((table.clone(), hints));
        }
        sql
    }
}

/// PostgreSQL may run a subquery again for each outer row, and each run would take other free rows.
pub(super) fn run_once(subquery: String) -> String {
    format!("WITH taken AS MATERIALIZED ({subquery}) SELECT * FROM taken")
}

/// The tables for which no outer join makes up rows.
fn list_lockable<'a>(from: &'a From, tables: &mut Vec<(usize, &'a Table, Hints)>) {
    match from {
        From::Source(source) => {
            if let Relation::Table(table, hints) = &source.relation {
                tables.push((source.id, table, *hints));
            }
        }
        From::Join { left, kind, right, .. } => {
            if !matches!(kind, JoinKind::Right | JoinKind::Full) {
                list_lockable(left, tables);
            }
            if !matches!(kind, JoinKind::Left | JoinKind::OuterApply | JoinKind::Full) {
                list_lockable(right, tables);
            }
        }
    }
}
