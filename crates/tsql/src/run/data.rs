//! Running `SELECT`, `INSERT`, `UPDATE`, `DELETE` and `MERGE`, and reporting them.

use rowtide_model::tsql::{Command, Done, Sink, SqlColumn, SqlValue};

use super::write::{OVERTAKEN, Written};
use crate::Session;
use crate::error::Result;
use crate::extension::Rows;
use crate::plan::{Destination, Method, Plan, RowSource};
use crate::syntax::{DataAction, DataStatement, InsertRows, WriteKind};
use crate::tree::Expr;
use crate::types;

/// How often a statement starts again because other transactions changed its rows under it.
const MAX_RESTARTS: usize = 100;

impl Session {
    pub(crate) fn data_statement(
        &mut self,
        id: u64,
        statement: &DataStatement,
        sink: &mut dyn Sink,
    ) -> Result<()> {
        if let DataAction::Write(write) = &statement.action
            && let WriteKind::Insert { rows: InsertRows::Execute(call), .. } = &write.kind
        {
            return self.insert_execute(id, statement, write, call, sink);
        }
        let (mut restarts, is_lone) = (0, !self.transaction.is_under_way());
        let (command, written) = loop {
            let mut has_sent = false;
            match self.as_statement(|session| session.run_data(id, statement, is_lone, &mut has_sent, sink)) {
                Err(error) if error.may_be_stale && !has_sent && restarts == 0 => self.forget_catalog(),
                Err(error)
                    if error.sql.number == OVERTAKEN && !error.rolls_back && restarts < MAX_RESTARTS => {}
                outcome => break outcome?,
            }
            restarts += 1;
        };
        self.report(command, written, sink)
    }

    /// Sends what `OUTPUT` gave, now that the change has been made, and the count.
    pub(super) fn report(
        &mut self,
        command: Command,
        Written { count, result }: Written,
        sink: &mut dyn Sink,
    ) -> Result<()> {
        if let Some((columns, rows)) = result {
            sink.columns(&columns)?;
            rows.iter().try_for_each(|row| sink.row(row))?;
        }
        self.last.row_count = count;
        let count = (!self.options.no_count).then_some(count);
        Ok(sink.done(Done { command, count, failed: false, in_procedure: self.frames.len() > 1 })?)
    }

    /// A result set that this process has made.
    pub(crate) fn send_rows(&mut self, columns: &[SqlColumn], rows: Rows, sink: &mut dyn Sink) -> Result<()> {
        let types: Vec<_> = columns.iter().map(|column| column.sql_type).collect();
        let rows = rows.into_iter().map(|row| types::fit_row(row, &types)).collect::<Result<Rows>>()?;
        self.report(
            Command::Select,
            Written { count: rows.len() as u64, result: Some((columns.to_vec(), rows)) },
            sink,
        )
    }

    fn run_data(
        &mut self,
        id: u64,
        statement: &DataStatement,
        is_lone: bool,
        has_sent: &mut bool,
        sink: &mut dyn Sink,
    ) -> Result<(Command, Written)> {
        let mut planned = self.plan(Some(id), |binder| binder.statement_anywhere(statement))?;
        if let Plan::Remote(plan) = &planned.plan {
            let (command, count) = crate::linked::run(self, plan, Vec::new(), sink)?;
            return Ok((command, Written { count, result: None }));
        }
        if self.options.format_only {
            return Ok(shape_of(&planned.plan));
        }
        let has_no_table =
            |rows: &RowSource| !matches!(rows, RowSource::Query(sql) if sql.database.is_some());
        if !matches!(&planned.plan, Plan::Select { rows, .. } | Plan::Assign { rows, .. } if has_no_table(rows))
        {
            self.begin_implicitly(sink)?;
        }
        if let Plan::Create(name, definition) = &planned.plan {
            self.create_table_for_select(name, definition)?;
            planned = self.plan(None, |binder| binder.statement(statement, true))?;
        }
        let count = match &planned.plan {
            Plan::Write(write) if is_lone && self.transaction.count == 0 && !planned.uses_temporaries() => {
                return Ok((write.command, self.run_lone_write(write)?));
            }
            Plan::Write(write) => return Ok((write.command, self.run_write(write, Vec::new())?)),
            Plan::Select { rows, finish, columns } => {
                self.select(rows, finish.as_deref(), columns, has_sent, sink)?
            }
            Plan::Assign { rows, assignments, reads_variables } => {
                self.assign(rows, assignments, *reads_variables)?
            }
            Plan::Values(_) | Plan::Create(..) | Plan::Remote(_) => unreachable!("those are over by now"),
        };
        Ok((Command::Select, Written { count, result: None }))
    }

    /// The columns are sent with the first row, so that until then the statement can start again.
    fn select(
        &mut self,
        rows: &RowSource,
        finish: Option<&[Expr]>,
        columns: &[SqlColumn],
        has_sent: &mut bool,
        sink: &mut dyn Sink,
    ) -> Result<u64> {
        let (mut count, limit, canceller) = (0, self.options.row_limit, self.canceller.clone());
        self.each_finished_row(rows, finish, &mut |row| {
            if !std::mem::replace(has_sent, true) {
                sink.columns(columns)?;
            }
            canceller.check()?;
            sink.row(row)?;
            count += 1;
            Ok(count != limit)
        })?;
        if !*has_sent {
            sink.columns(columns)?;
        }
        Ok(count)
    }

    /// Only the last row counts, unless a value builds on what the row before left.
    fn assign(
        &mut self,
        rows: &RowSource,
        assignments: &[(usize, Expr)],
        reads_variables: bool,
    ) -> Result<u64> {
        let (mut count, limit, mut kept) = (0, self.options.row_limit, Vec::<Vec<SqlValue>>::new());
        self.each_row(rows, &mut |row| {
            kept.truncate(if reads_variables { usize::MAX } else { 0 });
            kept.push(std::mem::take(row));
            count += 1;
            Ok(count != limit)
        })?;
        for row in kept {
            for (slot, value) in assignments {
                self.frame().values[*slot] = self.evaluate(value, &row)?;
            }
        }
        Ok(count)
    }
}

/// What a statement gives under `SET FMTONLY ON`.
fn shape_of(plan: &Plan) -> (Command, Written) {
    let columns = match plan {
        Plan::Select { columns, .. } => Some(columns),
        Plan::Write(write) => match &write.method {
            Method::Staged(staged) => staged.outputs.iter().find_map(|output| {
                if let Destination::Client(columns) = &output.into { Some(columns) } else { None }
            }),
            Method::Direct { .. } => None,
        },
        _ => None,
    };
    (Command::Select, Written { count: 0, result: columns.map(|columns| (columns.clone(), Vec::new())) })
}
