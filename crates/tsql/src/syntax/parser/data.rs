//! Statements that read or change rows.

use super::Parser;
use super::remote::Mark;
use crate::error::{Error, Result};
use crate::syntax::{
    Assignment, DataAction, DataStatement, Expr, ExprKind, InsertBulk, InsertRows, Matched, MergeAction,
    MergeArm, OutputClause, Write, WriteKind,
};

const DEFAULT_MAX_RECURSION: u32 = 100;

impl Parser<'_> {
    pub(super) fn data_statement(&mut self) -> Result<DataStatement> {
        let tracking_context =
            self.after("WITH CHANGE_TRACKING_CONTEXT", |parser| parser.parenthesized(Self::constant))?;
        let start = self.start();
        let ctes = self.after(if tracking_context.is_some() { "," } else { "WITH" }, Self::ctes)?;
        let action = match self.word() {
            "INSERT" | "UPDATE" | "DELETE" | "MERGE" => DataAction::Write(self.write()?.into()),
            _ if tracking_context.is_some() => {
                let message =
                    "The CHANGE_TRACKING_CONTEXT WITH clause cannot be used with a SELECT statement.";
                return Err(Error::syntax(22108, message).at(self.position()));
            }
            _ => DataAction::Select(self.query()?.into()),
        };
        let max_recursion =
            self.after("OPTION", Self::query_hints)?.flatten().unwrap_or(DEFAULT_MAX_RECURSION);
        let remote = self.remote_statement(start, &action)?;
        if remote.is_some() && tracking_context.is_some() {
            return Err(self.unsupported("CHANGE_TRACKING_CONTEXT for a linked server's table"));
        }
        Ok(DataStatement { tracking_context, ctes: ctes.unwrap_or_default(), action, max_recursion, remote })
    }

    /// Of all query hints, only `MAXRECURSION` changes an answer.
    fn query_hints(&mut self) -> Result<Option<u32>> {
        let end = self.next + self.past_parentheses() - 1;
        self.expect("(")?;
        let mut limit = None;
        while self.next < end {
            if self.eat("MAXRECURSION") {
                limit = Some(u32::try_from(self.integer()?).map_err(|_| self.unexpected())?);
            } else {
                self.advance();
            }
        }
        self.expect(")").map(|()| limit)
    }

    fn write(&mut self) -> Result<Write> {
        let verb = self.advance().to_ascii_uppercase();
        let top = self.top()?;
        self.eat(if verb == "DELETE" { "FROM" } else { "INTO" });
        self.refuse(&["OPENROWSET", "STATISTICS"])?;
        let (target, hints) = (self.write_target()?, self.hints()?);
        let outputs;
        let kind = match verb.as_str() {
            "INSERT" => {
                let columns = if self.at("( SELECT") { Vec::new() } else { self.target_columns()? };
                outputs = self.outputs()?;
                WriteKind::Insert { columns, rows: self.insert_rows()? }
            }
            "UPDATE" => {
                let assignments = self.assignments()?;
                outputs = self.outputs()?;
                WriteKind::Update {
                    assignments,
                    from: self.after("FROM", Self::from)?,
                    filter: self.filter()?,
                }
            }
            "DELETE" => {
                outputs = self.outputs()?;
                WriteKind::Delete { from: self.after("FROM", Self::from)?, filter: self.filter()? }
            }
            _ => {
                let merge = self.merge()?;
                outputs = self.outputs()?;
                merge
            }
        };
        Ok(Write { top, target, hints, kind, outputs })
    }

    fn filter(&mut self) -> Result<Option<Expr>> {
        self.refuse(&["WHERE CURRENT OF"])?;
        self.after("WHERE", Self::condition)
    }

    fn target_columns(&mut self) -> Result<Vec<String>> {
        let column = |parser: &mut Self| Ok(parser.name_parts()?.pop().unwrap_or_default());
        if self.at("(") { self.list_in_parentheses(column) } else { Ok(Vec::new()) }
    }

    fn insert_rows(&mut self) -> Result<InsertRows> {
        self.mark(self.start(), || Mark::Rows);
        Ok(match self.word() {
            "DEFAULT" => self.expect("DEFAULT VALUES").map(|()| InsertRows::DefaultValues)?,
            "VALUES" => InsertRows::Query(self.values()?.into()),
            "EXEC" | "EXECUTE" => InsertRows::Execute(self.execute()?.into()),
            _ => InsertRows::Query(self.query()?.into()),
        })
    }

    fn assignments(&mut self) -> Result<Vec<Assignment>> {
        self.expect("SET")?;
        self.list(|parser| {
            let mut variable = None;
            if parser.at_variable() {
                let sets_column =
                    parser.word_ahead(1) == "=" && parser.is_name_ahead(2) && parser.is_assignment_ahead(3);
                if !sets_column {
                    let (slot, value) = parser.variable_assignment()?;
                    return Ok(Assignment { variable: Some(slot), column: None, value });
                }
                variable = Some(parser.variable()?);
                parser.advance();
            }
            let at = parser.position();
            let parts = parser.name_parts()?;
            if parser.at("(") {
                return Err(parser.unsupported("a method of a column"));
            }
            let column = parts.last().cloned();
            Ok(Assignment {
                variable,
                column,
                value: parser.assigned_value(Expr { kind: ExprKind::Column(parts), at })?,
            })
        })
    }

    fn outputs(&mut self) -> Result<Vec<OutputClause>> {
        let mut clauses: Vec<OutputClause> = Vec::new();
        while clauses.len() < 2 && clauses.iter().all(|clause| clause.into.is_some()) && self.eat("OUTPUT") {
            let items = self.list(Self::select_item)?;
            let into = self.after("INTO", |parser| {
                let table = parser.table_name()?;
                Ok((table, if parser.at("( SELECT") { Vec::new() } else { parser.optional_names()? }))
            })?;
            clauses.push(OutputClause { items, into });
        }
        Ok(clauses)
    }

    fn merge(&mut self) -> Result<WriteKind> {
        let alias = (self.eat("AS") || !self.at("USING")).then(|| self.name()).transpose()?;
        self.expect("USING")?;
        let source = self.nested(Self::joined_sources)?;
        self.expect("ON")?;
        let on = self.condition()?;
        let mut arms = vec![self.merge_arm()?];
        while self.at("WHEN") {
            arms.push(self.merge_arm()?);
            if arms.len() > 5 {
                let message =
                    "An action cannot appear more than once in a 'WHEN' clause of a MERGE statement.";
                return Err(Error::syntax(10714, message).at(self.position()));
            }
        }
        Ok(WriteKind::Merge { alias, source, on, arms })
    }

    fn merge_arm(&mut self) -> Result<MergeArm> {
        self.expect("WHEN")?;
        let cases = [
            ("MATCHED", Matched::Both),
            ("NOT MATCHED BY SOURCE", Matched::TargetOnly),
            ("NOT MATCHED BY TARGET", Matched::SourceOnly),
            ("NOT MATCHED", Matched::SourceOnly),
        ];
        let when = self.choose(&cases).ok_or_else(|| self.unexpected())?;
        let condition = self.after("AND", Self::condition)?;
        self.expect("THEN")?;
        let action = if when == Matched::SourceOnly {
            self.expect("INSERT")?;
            let columns = self.target_columns()?;
            let values = match self.eat("DEFAULT VALUES") {
                true => Vec::new(),
                false => {
                    self.expect("VALUES").and_then(|()| self.list_in_parentheses(Self::value_or_default))?
                }
            };
            MergeAction::Insert { columns, values }
        } else if self.eat("DELETE") {
            MergeAction::Delete
        } else {
            self.expect("UPDATE")?;
            MergeAction::Update(self.assignments()?)
        };
        Ok(MergeArm { when, condition, action })
    }

    /// What drivers send before the rows of a bulk load.
    pub(super) fn insert_bulk(&mut self) -> Result<InsertBulk> {
        self.expect("INSERT BULK")?;
        let table = self.object_name()?;
        let columns = self.list_in_parentheses(|parser| {
            let name = parser.name()?;
            parser.data_type(1)?;
            parser.after("COLLATE", Self::name)?;
            parser.eat_any(&["NULL", "NOT NULL"]);
            Ok(name)
        })?;
        let mut keeps_nulls = false;
        if self.eat("WITH") {
            let end = self.next + self.past_parentheses();
            while self.next < end && !self.at_end() {
                keeps_nulls |= self.at("KEEP_NULLS");
                self.advance();
            }
        }
        Ok(InsertBulk { table, columns, keeps_nulls })
    }
}
