//! Batches, control flow, and the choice among statements.

use std::sync::atomic::{AtomicU64, Ordering};

use rowtide_model::tsql::{SqlType, SqlValue};

use super::{MAX_ERRORS, Parser};
use crate::error::{Error, Result};
use crate::syntax::lexer::Kind;
use crate::syntax::{
    Callee, Execute, ExecuteArgument, Expr, ExprKind, Statement, StatementKind, TransactionAction, keywords,
};

static NEXT_ID: AtomicU64 = AtomicU64::new(1);

/// Statements that start with a word that is not reserved, or that we would misread.
const UNSUPPORTED: [&str; 11] = [
    "BEGIN DISTRIBUTED",
    "BEGIN CONVERSATION",
    "BEGIN ATOMIC",
    "GET CONVERSATION",
    "MOVE CONVERSATION",
    "BULK INSERT",
    "ENABLE TRIGGER",
    "DISABLE TRIGGER",
    "EXECUTE AS",
    "EXEC AS",
    "ADD SIGNATURE",
];

impl Parser<'_> {
    pub(super) fn batch(&mut self) -> Vec<Statement> {
        let mut statements = Vec::new();
        // The first statement of a batch may call a procedure with no EXEC.
        if self.is_name_ahead(0)
            && !self.at("THROW")
            && !self.at_any(&UNSUPPORTED)
            && !self.at_any(&super::broker::UNRESERVED_STARTS)
            && self.word_ahead(1) != ":"
        {
            let call = |parser: &mut Self| Ok(StatementKind::Execute(parser.procedure_call(None)?.into()));
            statements.extend(self.recovering(|parser| parser.numbered(call)));
        }
        loop {
            statements.extend(self.statements());
            if self.at_end() {
                return statements;
            }
            // An END with no BEGIN, unless an earlier error has swallowed the BEGIN.
            if self.errors.is_empty() {
                self.errors.push(self.unexpected());
            }
            self.skip_statement(self.next);
        }
    }

    /// Statements up to an `END`, or to the end of the batch.
    pub(super) fn statements(&mut self) -> Vec<Statement> {
        let mut statements = Vec::new();
        loop {
            while self.eat(";") {}
            if self.at_end() || (self.at("END") && !self.at("END CONVERSATION")) {
                return statements;
            }
            statements.extend(self.recovering(Self::statement));
        }
    }

    /// Notes an error and goes on, so that one pass finds every construct that we lack.
    fn recovering(&mut self, statement: impl FnOnce(&mut Self) -> Result<Statement>) -> Option<Statement> {
        let start = self.next;
        statement(self)
            .map_err(|error| {
                let gives_up = error.is_limit() || self.errors.len() >= MAX_ERRORS;
                if !self.at_end() || self.errors.last().is_none_or(|last| !last.is_limit()) {
                    self.errors.push(error);
                }
                if gives_up {
                    self.next = self.tokens.len() - 1;
                }
                self.skip_statement(start);
            })
            .ok()
    }

    /// Moves to the next semicolon or line that starts a statement, outside parentheses and `CASE`.
    fn skip_statement(&mut self, start: usize) {
        if self.at_end() {
            return;
        }
        let failed = self.next.max(start + 1);
        let (mut depth, mut cases) = (0, 0);
        let is_update =
            matches!(&self.tokens[start].kind, Kind::Word(word) if word == "UPDATE" || word == "MERGE");
        self.next = start;
        while !self.at_end() {
            let word = self.word();
            let is_first = self.next > 0 && self.tokens[self.next - 1].at.line < self.position().line;
            let starts = is_first && keywords::starts_statement(word) && !(is_update && word == "SET");
            if self.next >= failed
                && (word == ";" || (depth <= 0 && (starts || (word == "END" && cases == 0))))
            {
                return;
            }
            depth += i32::from(word == "(") - i32::from(word == ")");
            cases = (cases + i32::from(word == "CASE") - i32::from(word == "END")).max(0);
            self.advance();
        }
    }

    fn statement(&mut self) -> Result<Statement> {
        self.nested(|parser| parser.numbered(Self::statement_kind))
    }

    pub(super) fn numbered(
        &mut self,
        kind: impl FnOnce(&mut Self) -> Result<StatementKind>,
    ) -> Result<Statement> {
        let at = self.position();
        Ok(Statement { kind: kind(self)?, id: NEXT_ID.fetch_add(1, Ordering::Relaxed), at })
    }

    fn statement_kind(&mut self) -> Result<StatementKind> {
        self.refuse(&UNSUPPORTED)?;
        if let Some(statement) = self.broker_statement()? {
            return Ok(StatementKind::Broker(statement.into()));
        }
        match self.word() {
            "INSERT" if self.at("INSERT BULK") => Ok(StatementKind::InsertBulk(self.insert_bulk()?.into())),
            "SELECT" | "WITH" | "(" | "INSERT" | "UPDATE" | "DELETE" | "MERGE" => {
                Ok(StatementKind::Data(self.data_statement()?.into()))
            }
            "CREATE" | "ALTER" | "DROP" | "TRUNCATE" => self.definition(),
            "GRANT" | "DENY" | "REVOKE" => Ok(StatementKind::Security(self.permission()?.into())),
            "EXEC" | "EXECUTE" => Ok(StatementKind::Execute(self.execute()?.into())),
            "BEGIN" | "COMMIT" | "ROLLBACK" | "SAVE" => self.block_or_transaction(),
            "DECLARE" => self.declarations(),
            "SET" => self.set(),
            "IF" => self.branch(),
            "WHILE" => self.repetition(),
            "BREAK" | "CONTINUE" => self.jump(),
            "THROW" => self.throw(),
            "RAISERROR" => self.raise_error(),
            "WAITFOR" => self.wait_for(),
            _ => self.simple_statement(),
        }
    }

    fn simple_statement(&mut self) -> Result<StatementKind> {
        if self.eat("RETURN") {
            Ok(StatementKind::Return(self.at_value().then(|| self.value()).transpose()?))
        } else if self.eat("PRINT") {
            Ok(StatementKind::Print(self.value()?))
        } else if self.eat("USE") {
            Ok(StatementKind::Use(self.name()?))
        } else if self.at_any(&["OPEN", "FETCH", "CLOSE", "DEALLOCATE"]) {
            self.cursor_statement()
        } else if keywords::starts_statement(self.word()) {
            Err(self.unsupported(self.word()))
        } else if self.is_name_ahead(0) && self.word_ahead(1) == ":" {
            Err(self.unsupported("a GOTO label"))
        } else {
            Err(self.unexpected())
        }
    }

    /// Whether an optional value follows, and not the next statement.
    fn at_value(&self) -> bool {
        match self.peek().kind {
            Kind::Literal(..) | Kind::Variable => true,
            _ => {
                self.at_any(&[
                    "(", "-", "+", "~", "NULL", "CASE", "COALESCE", "NULLIF", "CONVERT", "LEFT", "RIGHT",
                ]) || (self.is_name_ahead(0) && !self.at("THROW"))
            }
        }
    }

    fn block_or_transaction(&mut self) -> Result<StatementKind> {
        if self.eat("BEGIN TRY") {
            let attempt = self.statements();
            self.expect("END TRY")?;
            while self.eat(";") {}
            self.expect("BEGIN CATCH")?;
            self.catches += 1;
            let handler = self.statements();
            self.catches -= 1;
            return self.expect("END CATCH").map(|()| StatementKind::Try(attempt, handler));
        }
        let action = match self.advance().to_ascii_uppercase().as_str() {
            "BEGIN" => TransactionAction::Begin,
            "COMMIT" => TransactionAction::Commit,
            "ROLLBACK" => TransactionAction::Rollback,
            _ => TransactionAction::Save,
        };
        if self.eat_any(&["TRANSACTION", "TRAN"]) {
            let is_named = self.at_variable() || self.is_name_ahead(0) || action == TransactionAction::Save;
            let name = is_named.then(|| self.constant()).transpose()?;
            self.refuse(&["WITH MARK"])?;
            return Ok(StatementKind::Transaction(action, name));
        }
        match action {
            TransactionAction::Begin => {
                let statements = self.statements();
                self.expect("END").map(|()| StatementKind::Block(statements))
            }
            TransactionAction::Save => Err(self.unexpected()),
            _ => {
                self.eat("WORK");
                Ok(StatementKind::Transaction(action, None))
            }
        }
    }

    fn branch(&mut self) -> Result<StatementKind> {
        self.advance();
        let (condition, then) = (self.condition()?, self.statement()?);
        while self.eat(";") {}
        Ok(StatementKind::If(condition, then.into(), self.after("ELSE", Self::statement)?.map(Box::new)))
    }

    fn repetition(&mut self) -> Result<StatementKind> {
        self.advance();
        let condition = self.condition()?;
        self.loops += 1;
        let body = self.statement();
        self.loops -= 1;
        Ok(StatementKind::While(condition, body?.into()))
    }

    fn jump(&mut self) -> Result<StatementKind> {
        let (kind, number) =
            if self.at("BREAK") { (StatementKind::Break, 135) } else { (StatementKind::Continue, 136) };
        if self.loops == 0 {
            let message =
                format!("Cannot use a {} statement outside the scope of a WHILE statement.", self.word());
            return Err(Error::syntax(number, message).at(self.position()));
        }
        self.advance();
        Ok(kind)
    }

    fn throw(&mut self) -> Result<StatementKind> {
        let at = self.position();
        self.advance();
        if !matches!(self.peek().kind, Kind::Literal(..) | Kind::Variable) {
            let message = "To rethrow an error, a THROW statement must be used inside a CATCH block.";
            return if self.catches > 0 {
                Ok(StatementKind::Throw(Vec::new()))
            } else {
                Err(Error::syntax(10704, message).at(at))
            };
        }
        let arguments = self.list(Self::constant)?;
        if arguments.len() == 3 { Ok(StatementKind::Throw(arguments)) } else { Err(self.unexpected()) }
    }

    fn raise_error(&mut self) -> Result<StatementKind> {
        self.advance();
        let arguments = self.list_in_parentheses(Self::constant)?;
        if arguments.len() < 3 {
            return Err(self.unexpected_at(self.next - 1));
        }
        let option = |parser: &mut Self| {
            parser.refuse(&["LOG"])?;
            parser.choose(&[("NOWAIT", true), ("SETERROR", false)]).ok_or_else(|| parser.unexpected())
        };
        let options = self.after("WITH", |parser| parser.list(option))?.unwrap_or_default();
        Ok(StatementKind::RaiseError {
            arguments,
            no_wait: options.contains(&true),
            sets_error: options.contains(&false),
        })
    }

    fn wait_for(&mut self) -> Result<StatementKind> {
        self.advance();
        let until_time = self.choose(&[("DELAY", false), ("TIME", true)]);
        let until_time = until_time.ok_or_else(|| self.unsupported("WAITFOR of a statement"))?;
        Ok(StatementKind::WaitFor { until_time, value: self.constant()? })
    }

    fn declarations(&mut self) -> Result<StatementKind> {
        self.advance();
        if self.is_name_ahead(0) {
            return self.cursor_declaration();
        }
        let initial = self.list(|parser| {
            let name = parser.variable_name()?;
            parser.eat("AS");
            if parser.at("TABLE") {
                return parser.table_variable(name).map(|()| None);
            }
            let sql_type = parser.data_type(1)?;
            let slot = parser.declare(name, sql_type)?;
            Ok(parser.after("=", Self::value)?.map(|value| (slot, value)))
        })?;
        let initial: Vec<_> = initial.into_iter().flatten().collect();
        Ok(if initial.is_empty() { StatementKind::Block(Vec::new()) } else { StatementKind::Assign(initial) })
    }

    pub(super) fn table_variable(&mut self, name: &str) -> Result<()> {
        self.expect("TABLE")?;
        self.refuse_second_declaration(name)?;
        let definition = self.table_definition();
        // Declared even so, or each use of it would be reported too.
        self.program.tables.push((name.into(), definition.as_ref().cloned().unwrap_or_default()));
        definition.map(drop)
    }

    pub(super) fn execute(&mut self) -> Result<Execute> {
        self.advance();
        let call = if self.eat("(") {
            let mut parts = vec![self.constant()?];
            while self.eat("+") {
                parts.push(self.constant()?);
            }
            let mut arguments =
                self.after(",", |parser| parser.list(Self::execute_argument))?.unwrap_or_default();
            self.expect(")")?;
            self.refuse(&["AS LOGIN", "AS USER", "AT DATA_SOURCE"])?;
            let callee = if arguments.is_empty() && !self.at("AT") {
                Callee::Text(parts)
            } else {
                self.expect("AT")?;
                arguments
                    .insert(0, ExecuteArgument { name: None, value: self.constant()?, is_output: false });
                Callee::TextAt(parts)
            };
            Execute { status: None, callee, arguments }
        } else {
            let status =
                (self.at_variable() && self.word_ahead(1) == "=").then(|| self.variable()).transpose()?;
            if status.is_some() {
                self.advance();
            }
            self.procedure_call(status)?
        };
        self.eat("WITH RECOMPILE");
        self.refuse(&["WITH RESULT SETS"]).map(|()| call)
    }

    fn procedure_call(&mut self, status: Option<usize>) -> Result<Execute> {
        let callee = if self.at_variable() {
            Callee::Variable(self.constant()?)
        } else {
            let name = self.any_object_name()?;
            self.calls.push(name.clone());
            Callee::Named(name)
        };
        let has_arguments = self.at("DEFAULT") || (self.at_value() && !self.at("("));
        let arguments = if has_arguments { self.list(Self::execute_argument)? } else { Vec::new() };
        Ok(Execute { status, callee, arguments })
    }

    fn execute_argument(&mut self) -> Result<ExecuteArgument> {
        let name = (self.at_variable() && self.word_ahead(1) == "=").then(|| self.advance().to_owned());
        if name.is_some() {
            self.advance();
        }
        let value = if self.at("DEFAULT") { self.value_or_default()? } else { self.constant()? };
        let is_output = self.eat_any(&["OUTPUT", "OUT"]);
        if is_output && !matches!(value.kind, ExprKind::Variable(_)) {
            let message = "Cannot use the OUTPUT option when passing a constant to a stored procedure.";
            return Err(Error::syntax(179, message).at(value.at));
        }
        Ok(ExecuteArgument { name, value, is_output })
    }

    /// A literal or a variable. A bare name stands for its own text.
    pub(super) fn constant(&mut self) -> Result<Expr> {
        let at = self.position();
        if self.is_name_ahead(0) {
            return Ok(Expr { kind: ExprKind::Literal(SqlValue::Text(self.name()?), SqlType::SYSNAME), at });
        }
        let is_negative = self.choose(&[("-", true), ("+", false)]) == Some(true);
        if !matches!(self.peek().kind, Kind::Literal(..) | Kind::Variable) && !self.at("NULL") {
            return Err(self.unexpected());
        }
        let value = Expr { kind: self.primary()?, at };
        Ok(if is_negative { Expr { kind: ExprKind::Negate(value.into()), at } } else { value })
    }
}
