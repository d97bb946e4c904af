//! Running a plan that changes rows.

use std::collections::HashMap;

use rowtide_db::Engine;
use rowtide_model::tsql::{Command, SqlColumn, SqlValue};

use crate::backend::Intent;
use crate::catalog::Table;
use crate::error::{Error, Result};
use crate::extension::Rows;
use crate::plan::{Arm, Destination, Method, RowSource, Staged, Write};
use crate::print::Sql;
use crate::schema::with_key_named;
use crate::{Session, system};

/// The number of the error that says that another transaction changed a row between our two steps.
pub(super) const OVERTAKEN: i32 = 1205;

#[derive(Default)]
pub(crate) struct Written {
    pub count: u64,
    /// What `OUTPUT` has for the client.
    pub result: Option<(Vec<SqlColumn>, Rows)>,
}

fn intent(table: &Table) -> Intent {
    match (table.is_variable(), table.is_temporary()) {
        (true, _) => Intent::Scratch,
        (_, true) => Intent::Temporary,
        _ => Intent::Write,
    }
}

impl Write {
    /// Whether the engine does it all in one statement, which then needs no transaction around it.
    fn is_one_step(&self) -> bool {
        let is_simple = match &self.method {
            Method::Direct { sql, .. } => sql.locks.is_empty(),
            Method::Staged(staged) => {
                staged.outputs.is_empty()
                    && matches!(&staged.rows, RowSource::Computed { rows, .. } if rows.len() == 1)
            }
        };
        is_simple && self.tracking_context.is_none()
    }
}

impl Session {
    /// `supplied` are the rows of a plan that takes them.
    pub(crate) fn run_write(&mut self, write: &Write, supplied: Rows) -> Result<Written> {
        let (table, database) = (&*write.table, &write.table.database);
        if let Method::Staged(staged) = &write.method {
            for output in &staged.outputs {
                if let Destination::Table(into, _) = &output.into
                    && !into.is_variable()
                {
                    self.switched(&into.database, |session| session.enter(intent(into)).map(drop))?;
                }
            }
        }
        let intent = if write.is_one_step() && intent(table) == Intent::Write {
            Intent::WriteOnce
        } else {
            intent(table)
        };
        self.switched(database, |session| session.enter(intent).map(drop))?;
        let context =
            write.tracking_context.as_ref().map(|context| self.evaluate(context, &[])).transpose()?;
        let set_context = |session: &mut Session, bytes: Option<&[u8]>| {
            session.switched(database, |session| {
                system::set_tracking_context(session.link()?.connection(), bytes)
            })
        };
        if let Some(SqlValue::Bytes(bytes)) = &context {
            set_context(self, Some(bytes))?;
        }
        let written = match &write.method {
            Method::Direct { sql, generates_identity } => self.run_direct(table, sql, *generates_identity),
            Method::Staged(staged) => self.run_staged(write, staged, supplied),
        }
        .map_err(|error| with_key_named(table, error))?;
        self.cursors.note_change(table);
        if let Some(SqlValue::Bytes(_)) = &context {
            set_context(self, None)?;
        }
        if write.command == Command::Insert
            && table.identity().is_some()
            && matches!(write.method, Method::Direct { generates_identity: false, .. })
        {
            self.switched(database, |session| session.pass_explicit_identities(table))?;
        }
        Ok(written)
    }

    fn run_direct(&mut self, table: &Table, sql: &Sql, generates_identity: bool) -> Result<Written> {
        let counter = if generates_identity {
            self.switched(&table.database, |session| session.counter(table))?
        } else {
            None
        };
        let mut identity = None;
        let count = self.run_sql(sql, counter.as_ref().map(|counter| counter.last), &mut |row| {
            identity = if let [SqlValue::Int(value)] = row[..] { Some(value) } else { None };
            Ok(true)
        })?;
        if let Some(mut counter) = counter.filter(|_| count > 0) {
            identity = Some(counter.draw(count)?);
            self.switched(&table.database, |session| session.store_counter(&counter))?;
        }
        if identity.is_some() {
            self.note_identity(identity);
        }
        Ok(Written { count, result: None })
    }

    fn run_staged(&mut self, write: &Write, staged: &Staged, mut rows: Rows) -> Result<Written> {
        self.each_row(&staged.rows, &mut super::evaluate::keep_in(&mut rows))?;
        let mut by_arm = sort_by_arm(staged, rows, write.command == Command::Merge)?;
        let mut written = Written::default();
        let mut changed = Vec::new();
        // Deleting first frees the keys that the other arms may take.
        for command in [Command::Delete, Command::Update, Command::Insert] {
            for (arm, rows) in staged
                .arms
                .iter()
                .zip(&mut by_arm)
                .filter(|(arm, rows)| arm.command == command && !rows.is_empty())
            {
                written.count += self.run_arm(&write.table, staged, arm, rows)?;
                changed.append(rows);
            }
        }
        for (slot, value) in &staged.assignments {
            if let Some(last) = changed.last() {
                self.frame().values[*slot] = self.evaluate(value, last)?;
            }
        }
        for output in &staged.outputs {
            let rows =
                changed.iter().map(|row| self.evaluate_all(&output.values, row)).collect::<Result<Rows>>()?;
            match &output.into {
                Destination::Client(columns) => written.result = Some((columns.clone(), rows)),
                Destination::Table(into, columns) => self.switched(&into.database, |session| {
                    session.enter(intent(into))?;
                    session.apply(into, Command::Insert, columns, rows, false).map(drop)
                })?,
            }
        }
        Ok(written)
    }

    /// Writes one arm's rows, and adds to each the columns as they were written.
    fn run_arm(&mut self, table: &Table, staged: &Staged, arm: &Arm, rows: &mut Rows) -> Result<u64> {
        // An `UPDATE` that sets only variables has nothing to write.
        if arm.command == Command::Update && arm.columns.is_empty() {
            return match staged.outputs.is_empty() {
                true => Ok(rows.len() as u64),
                false => Err(Error::unsupported("OUTPUT in an UPDATE that sets no column")),
            };
        }
        let mut changes = Vec::with_capacity(rows.len());
        for row in rows.iter() {
            let mut change = if arm.command == Command::Insert {
                Vec::new()
            } else {
                row[staged.locator.clone()].to_vec()
            };
            change.extend(self.evaluate_all(&arm.values, row)?);
            changes.push(change);
        }
        let (mut count, returns_rows) = (0, !staged.outputs.is_empty());
        for turn in turns(staged, arm, rows, &changes)? {
            let part = turn.iter().map(|index| std::mem::take(&mut changes[*index])).collect();
            let applied = self.switched(&table.database, |session| {
                session.apply(table, arm.command, &arm.columns, part, returns_rows)
            })?;
            let is_locked = matches!(&staged.rows, RowSource::Query(sql) if sql.locks_rows);
            if applied.count < turn.len() as u64
                && arm.command != Command::Insert
                && self.engine() == Engine::Postgres
                && !is_locked
            {
                return Err(Error::new(
                    OVERTAKEN,
                    "Other transactions kept changing the rows of this statement. Run it again.",
                )
                .state(2));
            }
            if arm.command == Command::Insert {
                self.note_identity(applied.identity);
            }
            count += applied.count;
            for (index, columns) in turn.into_iter().zip(applied.rows).filter(|_| returns_rows) {
                rows[index].resize(staged.width, SqlValue::Null);
                rows[index].extend(columns);
            }
        }
        Ok(count)
    }
}

fn identity_of<'a>(values: impl IntoIterator<Item = &'a SqlValue>) -> String {
    format!("{:?}", values.into_iter().collect::<Vec<_>>())
}

/// A join may find a row twice. `UPDATE` and `DELETE` take the first; for `MERGE` it is an error.
fn sort_by_arm(staged: &Staged, rows: Rows, is_merge: bool) -> Result<Vec<Rows>> {
    let (mut by_arm, mut seen) = (vec![Rows::new(); staged.arms.len()], HashMap::new());
    for row in rows {
        let arm = if let Some(SqlValue::Int(arm)) = staged.choice.map(|place| &row[place]) {
            *arm as usize
        } else {
            0
        };
        let (command, locator) = (staged.arms[arm].command, &row[staged.locator.clone()]);
        if command != Command::Insert {
            match seen.insert(identity_of(locator), command) {
                _ if locator.iter().any(SqlValue::is_null) => continue,
                Some(earlier) if is_merge && (earlier, command) != (Command::Delete, Command::Delete) => {
                    return Err(Error::new(
                        8672,
                        "The MERGE statement attempted to UPDATE or DELETE the same row more than once.",
                    ));
                }
                Some(_) => continue,
                None => {}
            }
        }
        by_arm[arm].push(row);
    }
    Ok(by_arm)
}

/// The rows' indexes in groups, such that no row takes a key before the row that has it gives it up.
fn turns(staged: &Staged, arm: &Arm, rows: &Rows, changes: &Rows) -> Result<Vec<Vec<usize>>> {
    let all = 0..rows.len();
    if staged.moved_key.is_empty() {
        return Ok(vec![all.collect()]);
    }
    let old_key = |index: usize| identity_of(staged.moved_key.iter().map(|(old, _)| &rows[index][*old]));
    let new_key = |index: usize| {
        identity_of(staged.moved_key.iter().map(|(old, column)| {
            match arm.columns.iter().position(|set| set == column) {
                Some(place) => &changes[index][staged.locator.len() + place],
                None => &rows[index][*old],
            }
        }))
    };
    let holders: HashMap<_, _> = all.clone().map(|index| (old_key(index), index)).collect();
    let (mut followers, mut turn) = (HashMap::<_, Vec<_>>::new(), Vec::new());
    for index in all {
        match holders.get(&new_key(index)) {
            Some(holder) if *holder != index => followers.entry(*holder).or_default().push(index),
            _ => turn.push(index),
        }
    }
    let mut turns = Vec::new();
    while !turn.is_empty() {
        let next = turn.iter().filter_map(|index| followers.remove(index)).flatten().collect();
        turns.push(std::mem::replace(&mut turn, next));
    }
    match followers.is_empty() {
        true => Ok(turns),
        false => Err(Error::unsupported("an UPDATE whose rows exchange the values of a unique key")),
    }
}
