//! Applying sets of rows under the target's own constraints.
//!
//! SQL Server checks unique indexes and foreign keys at each statement's end, and can defer neither. A
//! statement that breaks one is undone alone, so it is simply tried again after another has succeeded.
//! Deletes come as late as they can, so that none cascades to a row which the batch moves elsewhere.

use std::sync::Arc;

use rowtide_db::{Error, Result, quote};
use rowtide_sqlserver::{Column, Server};

use super::table::{Table, is_alike};
use crate::rows::Net;
use crate::shape::meta;
use crate::target::Place;

/// A foreign key or a check, a unique index, and a unique constraint.
const CONFLICTS: [&str; 3] = ["547", "2601", "2627"];

pub(super) struct Merge {
    pub table: Arc<Table>,
    place: Place,
    /// A relation of rows to update or insert.
    upserts: Option<String>,
    /// Whether those are a whole load, of which only differing rows are written.
    is_load: bool,
    /// The condition on `t` for rows to delete.
    doomed: Option<String>,
}

/// In the order in which they are tried.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Verb {
    Update,
    Insert,
    Delete,
}

impl Merge {
    pub fn stage(server: &mut Server, table: &Arc<Table>, place: Place, net: &Net) -> Result<Merge> {
        let mut merge = Merge { table: table.clone(), place, upserts: None, is_load: false, doomed: None };
        if !(net.changed.is_empty() && net.new.is_empty()) {
            merge.upserts = Some(table.stage_rows(server, place, &[&net.changed, &net.new])?);
        }
        if !net.deleted.is_empty() {
            let mut doomed =
                format!("NOT {}", table.is_missing_from(&table.stage_keys(server, place, &net.deleted)?));
            // A key that changes from 1.0 to 1.00 is deleted in one spelling and lives on in the other.
            if let Some(rows) = merge.upserts.as_ref().filter(|_| !merge.is_soft()) {
                doomed += &format!(" AND {}", table.is_missing_from(rows));
            }
            merge.doomed = Some(doomed);
        }
        Ok(merge)
    }

    /// Makes a table equal to its load, but for rows that `doomed` spares.
    pub fn of_load(table: &Arc<Table>, doomed: Option<String>) -> Merge {
        let upserts = Some(table.sql(Place::Load));
        Merge { table: table.clone(), place: Place::Table, upserts, is_load: true, doomed }
    }

    fn is_soft(&self) -> bool {
        self.place == Place::Table && self.table.is_soft()
    }

    fn statement(&self, verb: Verb) -> Option<String> {
        let (table, target) = (&self.table, self.table.sql(self.place));
        match verb {
            Verb::Update => self.update(self.upserts.as_ref()?),
            Verb::Insert => {
                let is_new = format!("NOT EXISTS (SELECT 1 FROM {target} t WHERE {})", table.same_key());
                Some(table.insert(self.place, self.upserts.as_ref()?, &is_new))
            }
            Verb::Delete if self.is_soft() => None,
            Verb::Delete => Some(format!("DELETE t FROM {target} t WHERE {}", self.doomed.as_ref()?)),
        }
    }

    fn update(&self, rows: &str) -> Option<String> {
        let table = &self.table;
        let is_free =
            |column: &&Column| !column.is_identity && table.key().all(|key| key.name != column.name);
        let columns: Vec<_> = table.written(self.place).filter(is_free).collect();
        let mut assignments: Vec<_> =
            columns.iter().map(|column| format!("{0} = s.{0}", quote(&column.name))).collect();
        assignments.extend(self.is_soft().then(|| format!("{} = NULL", quote(meta::DELETED_AT))));
        let is_current = match self.is_load {
            true => {
                columns.into_iter().map(is_alike).chain([table.is_live()]).collect::<Vec<_>>().join(" AND ")
            }
            false => "1 = 0".into(),
        };
        (!assignments.is_empty()).then(|| {
            format!(
                "UPDATE t SET {} FROM {} t JOIN {rows} s ON {} WHERE CASE WHEN {is_current} THEN 0 ELSE 1 END = 1",
                assignments.join(", "),
                table.sql(self.place),
                table.same_key(),
            )
        })
    }

    /// Returns how much the table grew.
    fn execute(&self, server: &mut Server, verb: Verb, statement: &str) -> Result<i64> {
        let has_identity =
            self.place == Place::Table && self.table.columns.iter().any(|column| column.is_identity);
        if verb != Verb::Insert || !has_identity {
            return Ok(server.execute(statement)? * [0, 1, -1][verb as usize]);
        }
        let switch = |state| format!("SET IDENTITY_INSERT {} {state}", self.table.sql(Place::Table));
        server.batch(&switch("ON"))?;
        let (outcome, ended) = (server.execute(statement), server.batch(&switch("OFF")));
        outcome.and_then(|count| ended.map(|()| count))
    }

    fn mark_deleted(&self, server: &mut Server) -> Result<()> {
        let Some(doomed) = self.doomed.as_ref().filter(|_| self.is_soft()) else { return Ok(()) };
        let (target, column) = (self.table.sql(Place::Table), quote(meta::DELETED_AT));
        server.batch(&format!(
            "UPDATE t SET {column} = SYSUTCDATETIME() FROM {target} t WHERE t.{column} IS NULL AND {doomed}"
        ))
    }
}

/// Returns how much each merge's table grew.
pub(super) fn run(server: &mut Server, merges: &[Merge]) -> Result<Vec<i64>> {
    let mut pending = Vec::new();
    for verb in [Verb::Update, Verb::Insert, Verb::Delete] {
        let statements =
            merges.iter().enumerate().map(|(place, merge)| Some((place, verb, merge.statement(verb)?)));
        pending.extend(statements.flatten());
    }
    let (mut growth, mut next, mut first_conflict) = (vec![0; merges.len()], 0, None);
    while let Some((place, verb, statement)) = pending.get(next) {
        match merges[*place].execute(server, *verb, statement) {
            Ok(rows) => {
                growth[*place] += rows;
                pending.remove(next);
                (next, first_conflict) = (0, None);
            }
            Err(error) if may_wait(server, &error)? => {
                first_conflict.get_or_insert(error);
                next += 1;
            }
            Err(error) => return Err(error),
        }
    }
    first_conflict.map_or(Ok(()), Err)?;
    merges.iter().try_for_each(|merge| merge.mark_deleted(server))?;
    Ok(growth)
}

pub(super) fn is_conflict(error: &Error) -> bool {
    error.sql_state().is_some_and(|number| CONFLICTS.contains(&number))
}

/// A conflict within a trigger ends the whole transaction.
fn may_wait(server: &mut Server, error: &Error) -> Result<bool> {
    Ok(is_conflict(error) && server.query_one::<i64>("SELECT XACT_STATE()")? == 1)
}
