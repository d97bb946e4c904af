//! Control flow, and what an error does to it.

use std::time::Duration;

use jiff::tz::TimeZone;
use rowtide_model::tsql::{Command, Done, SessionChange, Sink, SqlError, SqlType, SqlValue};

use super::evaluate::truth;
use crate::error::{Ends, Error, Result};
use crate::extension::Right;
use crate::plan::Plan;
use crate::syntax::{Expr, ObjectName, Setting, Statement, StatementKind};
use crate::types::{self, NVARCHAR_MAX};
use crate::{Session, security, system};

/// Where to go after a statement.
pub(super) enum Flow {
    Next,
    Break,
    Continue,
    Return(Option<SqlValue>),
}

impl Session {
    /// An error that comes out of here has been through [`Session::failed`].
    pub(super) fn statements(&mut self, statements: &[Statement], sink: &mut dyn Sink) -> Result<Flow> {
        for statement in statements {
            match self.statement(statement, sink)? {
                Flow::Next => {}
                jump => return Ok(jump),
            }
        }
        Ok(Flow::Next)
    }

    fn statement(&mut self, statement: &Statement, sink: &mut dyn Sink) -> Result<Flow> {
        match &statement.kind {
            StatementKind::Block(statements) => self.statements(statements, sink),
            StatementKind::If(condition, then, otherwise) => match self.holds(statement, condition, sink)? {
                true => self.statement(then, sink),
                false => {
                    otherwise.as_ref().map_or(Ok(Flow::Next), |otherwise| self.statement(otherwise, sink))
                }
            },
            StatementKind::While(condition, body) => {
                while self.holds(statement, condition, sink)? {
                    match self.statement(body, sink)? {
                        Flow::Break => break,
                        Flow::Return(value) => return Ok(Flow::Return(value)),
                        Flow::Next | Flow::Continue => {}
                    }
                }
                Ok(Flow::Next)
            }
            StatementKind::Break => Ok(Flow::Break),
            StatementKind::Continue => Ok(Flow::Continue),
            StatementKind::Try(attempt, handler) => self.attempt(attempt, handler, sink),
            _ => self
                .canceller
                .check()
                .and_then(|()| self.simple(statement, sink))
                .and_then(|flow| crate::linked::show_profile(self, sink).map(|()| flow))
                .or_else(|error| self.failed(error, statement, sink)),
        }
    }

    fn holds(&mut self, statement: &Statement, condition: &Expr, sink: &mut dyn Sink) -> Result<bool> {
        match self.canceller.check().and_then(|()| self.operand(statement, condition, None)) {
            Ok(value) => {
                (self.last.error, self.last.row_count) = (0, 0);
                Ok(truth(&value) == Some(true))
            }
            Err(error) => self.failed(error, statement, sink).map(|_| false),
        }
    }

    fn attempt(&mut self, attempt: &[Statement], handler: &[Statement], sink: &mut dyn Sink) -> Result<Flow> {
        self.frame().tries += 1;
        let outcome = self.statements(attempt, sink);
        self.frame().tries -= 1;
        match outcome {
            Err(error) if matches!(error.ends, Ends::Statement | Ends::Batch) => {
                self.caught.push(*error.sql);
                let outcome = self.statements(handler, sink);
                self.caught.pop();
                outcome
            }
            outcome => outcome,
        }
    }

    /// Reports an error that ends only its statement and that nothing catches. Any other goes on up.
    fn failed(&mut self, error: Error, statement: &Statement, sink: &mut dyn Sink) -> Result<Flow> {
        let is_new = error.sql.line == 0 || error.ends == Ends::Scope;
        let mut error = error.at(statement.at);
        if let Some(module) =
            self.frame().module.as_ref().filter(|_| is_new && error.sql.procedure.is_empty())
        {
            error.sql.procedure.clone_from(&module.name);
        }
        (self.last.error, self.last.row_count) = (error.sql.number, 0);
        if self.frame().is_in_function {
            return Err(error);
        }
        let is_caught = self.frame().tries > 0 && error.ends < Ends::Request;
        let aborts = self.options.xact_abort && !matches!(statement.kind, StatementKind::RaiseError { .. });
        if (error.rolls_back || aborts) && error.ends != Ends::Scope {
            error = self.abort(error, is_caught, sink)?;
        }
        if error.ends > Ends::Statement || is_caught {
            return Err(error);
        }
        self.frame().status = self.frame().status.min(10 - i32::from(error.sql.severity));
        self.report_error(&error.sql, sink).map(|()| Flow::Next)
    }

    /// The transaction ends, or inside a `TRY` is left for the `CATCH` to roll back.
    fn abort(&mut self, error: Error, is_caught: bool, sink: &mut dyn Sink) -> Result<Error> {
        if !is_caught {
            self.roll_back(sink)?;
        } else if self.transaction.count > 0 {
            self.transaction.is_doomed = true;
            if error.rolls_back {
                self.undo(None)?;
            }
        }
        Ok(Error { rolls_back: false, ..error.ends(Ends::Batch) })
    }

    pub(super) fn report_error(&mut self, error: &SqlError, sink: &mut dyn Sink) -> Result<()> {
        sink.message(error)?;
        Ok(sink.done(Done {
            command: Command::Other,
            count: None,
            failed: true,
            in_procedure: self.frames.len() > 1,
        })?)
    }

    /// The values of a statement's operands, each with its type.
    pub(crate) fn operands(
        &mut self,
        id: u64,
        operands: &[(&Expr, Option<SqlType>)],
    ) -> Result<Vec<(SqlValue, SqlType)>> {
        self.with_operands(id, operands, |session, values| {
            values.iter().map(|value| Ok((session.evaluate(value, &[])?, value.ty))).collect()
        })
    }

    fn with_operands<T>(
        &mut self,
        id: u64,
        operands: &[(&Expr, Option<SqlType>)],
        work: impl Fn(&mut Session, &[crate::tree::Expr]) -> Result<T>,
    ) -> Result<T> {
        let attempt = |session: &mut Session| {
            let planned = session.plan(Some(id), |binder| binder.operands(operands))?;
            let Plan::Values(values) = &planned.plan else { unreachable!("they were planned as such") };
            work(session, values)
        };
        self.as_statement(attempt).or_else(|error| {
            if !error.may_be_stale {
                return Err(error);
            }
            self.forget_catalog();
            self.as_statement(attempt)
        })
    }

    fn operand(
        &mut self,
        statement: &Statement,
        operand: &Expr,
        sql_type: Option<SqlType>,
    ) -> Result<SqlValue> {
        Ok(self.operands(statement.id, &[(operand, sql_type)])?.remove(0).0)
    }

    fn simple(&mut self, statement: &Statement, sink: &mut dyn Sink) -> Result<Flow> {
        let mut flow = Flow::Next;
        match &statement.kind {
            StatementKind::Data(data) => self.data_statement(statement.id, data, sink)?,
            StatementKind::Cursor(name, action) => self.use_cursor(name, action, sink)?,
            StatementKind::Broker(broker) => crate::broker::execute(self, statement.id, broker, sink)?,
            StatementKind::Assign(assignments) => self.set_variables(statement.id, assignments)?,
            StatementKind::Execute(call) => return self.execute(statement.id, call, sink).map(|()| flow),
            StatementKind::RaiseError { arguments, no_wait, sets_error } => {
                return self.raise_error(statement, arguments, (*no_wait, *sets_error), sink).map(|()| flow);
            }
            StatementKind::Return(value) => {
                let returns = self.return_type();
                flow = Flow::Return(
                    value.as_ref().map(|value| self.operand(statement, value, Some(returns))).transpose()?,
                );
                self.last.row_count = 1;
            }
            _ => {
                self.command(statement, sink)?;
                self.last.row_count = 0;
            }
        }
        self.last.error = 0;
        Ok(flow)
    }

    fn set_variables(&mut self, id: u64, assignments: &[(usize, Expr)]) -> Result<()> {
        let variables = &self.frame().program.variables;
        let operands: Vec<_> =
            assignments.iter().map(|(slot, value)| (value, Some(variables[*slot].sql_type))).collect();
        self.with_operands(id, &operands, |session, values| {
            for ((slot, _), value) in assignments.iter().zip(values) {
                session.frame().values[*slot] = session.evaluate(value, &[])?;
            }
            Ok(())
        })?;
        self.last.row_count = 1;
        Ok(())
    }

    /// A statement that has no rows.
    fn command(&mut self, statement: &Statement, sink: &mut dyn Sink) -> Result<()> {
        match &statement.kind {
            StatementKind::Set(settings) => settings.iter().try_for_each(|setting| self.set(setting)),
            _ if self.options.format_only => Ok(()),
            _ if self.frame().is_in_function => Err(Error::side_effect_in_function()),
            StatementKind::Throw(arguments) => Err(self.throw(statement.id, arguments)?),
            StatementKind::Print(value) => self.print(statement, value, sink),
            StatementKind::WaitFor { until_time, value } => self.wait(statement, value, *until_time, sink),
            StatementKind::Use(name) => self.use_database(name, statement.at.line, sink),
            StatementKind::SetRowCount(count) => {
                match self.operand(statement, count, Some(SqlType::BigInt))? {
                    SqlValue::Int(count @ 0..) => {
                        self.options.row_limit = count as u64;
                        Ok(())
                    }
                    _ => Err(Error::new(
                        507,
                        "Invalid argument for SET ROWCOUNT. Must be a non-null non-negative integer.",
                    )),
                }
            }
            StatementKind::Transaction(action, name) => {
                let name = name
                    .as_ref()
                    .map(|name| self.operand(statement, name, Some(types::text_type(true, Some(32)))))
                    .transpose()?;
                self.control_transaction(
                    *action,
                    name.map(|name| name.display(NVARCHAR_MAX).to_string()),
                    sink,
                )
            }
            StatementKind::InsertBulk(bulk) => {
                self.as_statement(|session| session.table(&bulk.table))?
                    .ok_or_else(|| Error::invalid_object(&bulk.table))?;
                self.pending_bulk = Some((**bulk).clone());
                Ok(())
            }
            StatementKind::CreateDatabase(name) => self.as_statement(|session| session.create_database(name)),
            StatementKind::DropDatabase { names, if_exists } => names
                .iter()
                .try_for_each(|name| self.as_statement(|session| session.drop_database(name, *if_exists))),
            StatementKind::AlterDatabase(alter) => {
                self.as_statement(|session| system::alter_database(session, alter))
            }
            other => {
                self.begin_implicitly(sink)?;
                self.as_statement(|session| session.definition(other))
            }
        }
    }

    fn definition(&mut self, statement: &StatementKind) -> Result<()> {
        match statement {
            StatementKind::Schema(statement, text) => {
                crate::broker::protect_queues(self, statement)?;
                self.change_schema(statement, text)
            }
            StatementKind::TrackTable { table, enable, track_columns } => {
                system::track_table(self, table, *enable, *track_columns)
            }
            StatementKind::Security(statement) => security::execute(self, statement),
            _ => unreachable!("every other statement has been run"),
        }
    }

    fn use_database(&mut self, name: &str, line: u32, sink: &mut dyn Sink) -> Result<()> {
        // A module lends its owner's rights, which must stay within its own database.
        if self.frame().module.is_some() {
            return Err(Error::syntax(154, "A USE statement is not allowed in a procedure or function."));
        }
        let database = self.as_statement(|session| {
            let database = session.find_database(name)?.ok_or_else(|| Error::no_database(name))?;
            session.within(&database, |session| session.link().map(drop)).map(|()| database)
        })?;
        let old = std::mem::replace(&mut self.database, database).to_string();
        if self.frames.len() > 1 {
            return Ok(());
        }
        self.close_idle_links();
        sink.change(SessionChange::Database { old, new: self.database.to_string() })?;
        let notice = SqlError::new(5701, format!("Changed database context to '{}'.", self.database));
        Ok(sink.message(&SqlError { line, ..notice.severity(0) })?)
    }

    fn set(&mut self, setting: &Setting) -> Result<()> {
        let options = &mut self.options;
        match *setting {
            Setting::NoCount(on) => options.no_count = on,
            Setting::XactAbort(on) => options.xact_abort = on,
            Setting::ImplicitTransactions(on) => options.implicit_transactions = on,
            Setting::Profile(on) => options.shows_profile = on,
            Setting::FormatOnly(on) => options.format_only = on,
            Setting::Isolation(level) => options.isolation = level,
            Setting::LockTimeout(wait) => {
                options.lock_timeout =
                    u64::try_from(wait.min(i32::MAX.into())).ok().map(Duration::from_millis)
            }
            Setting::DateFirst(day) => options.date_first = day,
            Setting::TextSize(size) => options.text_size = i32::try_from(size).unwrap_or(i32::MAX),
            Setting::IdentityInsert(ref name, on) => {
                return self.as_statement(|session| session.set_identity_insert(name, on));
            }
        }
        Ok(())
    }

    fn set_identity_insert(&mut self, name: &ObjectName, on: bool) -> Result<()> {
        let table = self.table(name)?.ok_or_else(|| Error::cannot_find(1088, name))?;
        if table.identity().is_none() {
            return Err(Error::new(
                8106,
                format!("Table '{name}' does not have the identity property. Cannot perform SET operation."),
            ));
        }
        if !table.is_temporary() {
            self.within(&table.database, |session| session.require(Right::Alter, name))?;
        }
        let key = (table.database.clone(), table.entry.id);
        match &self.options.identity_insert {
            Some(other) if *other != key && on => {
                Err(Error::new(8107, "IDENTITY_INSERT is already ON for another table."))
            }
            Some(other) if *other != key => Ok(()),
            _ => {
                self.options.identity_insert = on.then_some(key);
                Ok(())
            }
        }
    }

    fn wait(
        &mut self,
        statement: &Statement,
        value: &Expr,
        until_time: bool,
        sink: &mut dyn Sink,
    ) -> Result<()> {
        let invalid = || Error::syntax(148, "Incorrect time syntax in time string used with WAITFOR.");
        let moment = self.operand(statement, value, Some(SqlType::DateTime)).map_err(|_| invalid())?;
        let time = types::moment(&moment).ok_or_else(invalid)?.local.time();
        let start = if until_time {
            TimeZone::UTC.to_datetime(self.now()).time()
        } else {
            jiff::civil::Time::midnight()
        };
        sink.flush()?;
        self.pause(
            Duration::from_millis(time.duration_since(start).as_millis().rem_euclid(86_400_000) as u64),
        )
    }
}
