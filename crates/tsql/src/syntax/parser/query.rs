//! `SELECT`.

use super::Parser;
use super::remote::Mark;
use crate::error::{Error, Result};
use crate::syntax::lexer::Kind;
use crate::syntax::{
    Cte, Expr, ExprKind, From, Hints, JoinKind, ObjectName, OrderItem, Position, Query, QueryBody, Select,
    SelectItem, SetOperator, Source, SourceKind, Top,
};

const JOINS: [(&str, JoinKind); 10] = [
    ("INNER", JoinKind::Inner),
    ("LEFT OUTER", JoinKind::Left),
    ("LEFT", JoinKind::Left),
    ("RIGHT OUTER", JoinKind::Right),
    ("RIGHT", JoinKind::Right),
    ("FULL OUTER", JoinKind::Full),
    ("FULL", JoinKind::Full),
    ("CROSS JOIN", JoinKind::Cross),
    ("CROSS APPLY", JoinKind::CrossApply),
    ("OUTER APPLY", JoinKind::OuterApply),
];

/// Hints that only choose a plan or a lock's size, or allow a weaker read than either engine does.
const IDLE_HINTS: [&str; 12] = [
    "NOLOCK",
    "READUNCOMMITTED",
    "READCOMMITTED",
    "READCOMMITTEDLOCK",
    "ROWLOCK",
    "PAGLOCK",
    "TABLOCK",
    "FORCESEEK",
    "FORCESCAN",
    "NOEXPAND",
    "INDEX",
    "SNAPSHOT",
];

impl Parser<'_> {
    pub(super) fn ctes(&mut self) -> Result<Vec<Cte>> {
        self.refuse(&["XMLNAMESPACES"])?;
        self.list(|parser| {
            let (name, columns) = (parser.name()?, parser.optional_names()?);
            parser.mark(parser.start(), || Mark::Cte(name.clone()));
            parser.expect("AS")?;
            Ok(Cte { name, columns, query: parser.parenthesized(Self::subquery)? })
        })
    }

    /// A query inside another statement, where order means something only with a limit.
    pub(super) fn subquery(&mut self) -> Result<Query> {
        let query = self.query()?;
        let has_top = matches!(&query.body, QueryBody::Select(select) if select.top.is_some());
        if !query.order.is_empty() && !has_top && query.offset.is_none() {
            let message = "The ORDER BY clause is invalid in views, inline functions, derived tables, subqueries, \
                           and common table expressions, unless TOP or OFFSET is also specified.";
            return Err(Error::syntax(1033, message).at(query.at));
        }
        Ok(query)
    }

    pub(super) fn query(&mut self) -> Result<Query> {
        let operators = [
            ("UNION ALL", SetOperator::UnionAll),
            ("UNION", SetOperator::Union),
            ("EXCEPT", SetOperator::Except),
        ];
        let start = self.start();
        let mut query = self.set_operation(&operators, |parser| {
            parser.set_operation(&[("INTERSECT", SetOperator::Intersect)], Self::query_term)
        })?;
        if self.at("ORDER") {
            if !query.order.is_empty() {
                return Err(self.unexpected());
            }
            query.order = self.order_by()?;
            self.offset_and_fetch(&mut query)?;
        }
        self.refuse(&["FOR XML", "FOR JSON", "FOR BROWSE", "FOR UPDATE"])?;
        query.remote = self.remote_template(start).map(Into::into);
        Ok(query)
    }

    fn set_operation(
        &mut self,
        operators: &[(&str, SetOperator)],
        term: fn(&mut Self) -> Result<Query>,
    ) -> Result<Query> {
        let first = term(self)?;
        let mut rest = Vec::new();
        while let Some(operator) = self.choose(operators) {
            rest.push((operator, term(self)?));
        }
        let at = first.at;
        Ok(if rest.is_empty() { first } else { Query::plain(QueryBody::Set(first.into(), rest), at) })
    }

    fn query_term(&mut self) -> Result<Query> {
        let at = self.position();
        match self.at("(") {
            true => self.parenthesized(Self::subquery),
            false => Ok(Query::plain(QueryBody::Select(self.select()?.into()), at)),
        }
    }

    pub(super) fn values(&mut self) -> Result<Query> {
        let at = self.position();
        self.expect("VALUES")?;
        let rows = self.list(|parser| parser.list_in_parentheses(Self::value_or_default))?;
        if rows.iter().any(|row| row.len() != rows[0].len()) {
            let message = "The number of columns for each row in a table value constructor must be the same.";
            return Err(Error::syntax(10709, message).at(at));
        }
        Ok(Query::plain(QueryBody::Values(rows), at))
    }

    pub(super) fn order_by(&mut self) -> Result<Vec<OrderItem>> {
        let item = |parser: &mut Self| {
            let value = parser.value()?;
            Ok(OrderItem {
                value,
                is_descending: parser.choose(&[("ASC", false), ("DESC", true)]) == Some(true),
            })
        };
        Ok(self.after("ORDER BY", |parser| parser.list(item))?.unwrap_or_default())
    }

    fn offset_and_fetch(&mut self, query: &mut Query) -> Result<()> {
        let rows = |parser: &mut Self| {
            let count = parser.value()?;
            if parser.eat_any(&["ROWS", "ROW"]) { Ok(count) } else { Err(parser.unexpected()) }
        };
        query.offset = self.after("OFFSET", rows)?;
        if query.offset.is_some()
            && !self.at("FETCH NEXT FROM")
            && self.eat_any(&["FETCH NEXT", "FETCH FIRST"])
        {
            query.fetch = Some(rows(self)?);
            self.expect("ONLY")?;
        }
        Ok(())
    }

    fn select(&mut self) -> Result<Select> {
        self.expect("SELECT")?;
        let mut select = Select {
            is_distinct: self.choose(&[("DISTINCT", true), ("ALL", false)]) == Some(true),
            top: self.top()?,
            items: self.list(Self::select_item)?,
            into: self.destination()?,
            from: self.after("FROM", Self::from)?,
            filter: self.after("WHERE", Self::condition)?,
            ..Select::default()
        };
        let key = |parser: &mut Self| {
            parser.refuse(&["ROLLUP", "CUBE", "GROUPING SETS", "ALL"]).and_then(|()| parser.value())
        };
        select.group = self.after("GROUP BY", |parser| parser.list(key))?.unwrap_or_default();
        self.refuse(&["WITH ROLLUP", "WITH CUBE"])?;
        select.having = self.after("HAVING", Self::condition)?;
        Ok(select)
    }

    fn destination(&mut self) -> Result<Option<ObjectName>> {
        let start = self.start();
        Ok(self.after("INTO", Self::object_name)?.inspect(|_| self.mark(start, || Mark::Destination(None))))
    }

    pub(super) fn top(&mut self) -> Result<Option<Top>> {
        self.after("TOP", |parser| {
            let at = parser.position();
            let count = match parser.peek().kind.clone() {
                Kind::Literal(value, sql_type) => {
                    parser.advance();
                    Expr { kind: ExprKind::Literal(value, sql_type), at }
                }
                _ if parser.at("( SELECT") => {
                    let kind = ExprKind::Subquery(parser.parenthesized(Self::subquery)?.into());
                    Expr { kind, at }
                }
                _ => parser.parenthesized(Self::value)?,
            };
            Ok(Top { count, is_percent: parser.eat("PERCENT"), with_ties: parser.eat("WITH TIES") })
        })
    }

    pub(super) fn select_item(&mut self) -> Result<SelectItem> {
        let at = self.position();
        if self.eat("*") {
            return Ok(SelectItem::All(Vec::new(), at));
        }
        if self.at_variable() && self.is_assignment_ahead(1) {
            self.mark_assignment();
            return self.variable_assignment().map(|(slot, value)| SelectItem::Assign(slot, value));
        }
        if self.word_ahead(1) == "=" && (self.is_name_ahead(0) || self.at_string()) {
            let alias = self.name_or_string()?;
            self.advance();
            return Ok(SelectItem::Value(self.value()?, Some(alias)));
        }
        let value = self.value()?;
        match value.kind {
            ExprKind::Column(parts) if self.eat(". *") => Ok(SelectItem::All(parts, at)),
            _ => {
                let has_alias = self.eat("AS") || self.at_alias() || self.at_string();
                Ok(SelectItem::Value(value, has_alias.then(|| self.name_or_string()).transpose()?))
            }
        }
    }

    /// `OUTPUT` is not reserved, but is no alias where a second such clause may follow.
    fn at_alias(&self) -> bool {
        self.is_name_ahead(0)
            && self.word_ahead(1) != ":"
            && !self.at_any(&["OUTPUT INSERTED", "OUTPUT DELETED"])
    }

    pub(super) fn from(&mut self) -> Result<From> {
        self.nested(|parser| {
            let mut from = parser.joined_sources()?;
            while parser.eat(",") {
                parser.deepen(1)?;
                let right = parser.joined_sources()?.into();
                from = From::Join { left: from.into(), kind: JoinKind::Cross, right, on: None };
            }
            Ok(from)
        })
    }

    pub(super) fn joined_sources(&mut self) -> Result<From> {
        let mut left = self.source()?;
        while let Some(kind) = if self.at("JOIN") { Some(JoinKind::Inner) } else { self.choose(&JOINS) } {
            self.deepen(1)?;
            let (right, on) = match kind {
                JoinKind::Cross | JoinKind::CrossApply | JoinKind::OuterApply => (self.source()?, None),
                _ => {
                    self.eat_any(&["LOOP", "HASH", "MERGE"]);
                    self.expect("JOIN")?;
                    let right = self.nested(Self::joined_sources)?;
                    self.expect("ON")?;
                    (right, Some(self.condition()?))
                }
            };
            left = From::Join { left: left.into(), kind, right: right.into(), on };
        }
        Ok(left)
    }

    fn source(&mut self) -> Result<From> {
        self.refuse(&[
            "OPENROWSET",
            "OPENDATASOURCE",
            "OPENXML",
            "OPENJSON",
            "CONTAINSTABLE",
            "FREETEXTTABLE",
        ])?;
        let (start, at) = (self.start(), self.position());
        let kind = if self.at("(") {
            let has_alias = |after| self.is_name_ahead(after) || self.word_ahead(after) == "AS";
            if !self.at_any(&["( SELECT", "( VALUES"]) && !has_alias(self.past_parentheses()) {
                return self.parenthesized(Self::joined_sources);
            }
            let query =
                |parser: &mut Self| if parser.at("VALUES") { parser.values() } else { parser.subquery() };
            SourceKind::Derived(self.parenthesized(query)?)
        } else if self.at("OPENQUERY") {
            SourceKind::PassThrough(self.pass_through()?.into())
        } else if self.at("CHANGETABLE (") {
            self.advance();
            self.parenthesized(Self::change_table)?
        } else {
            self.named_source()?
        };
        self.refuse(&["FOR SYSTEM_TIME"])?;
        let end = self.start();
        let alias = (self.eat("AS") || self.at_alias()).then(|| self.name()).transpose()?;
        self.mark_source(start, end, &kind, alias.as_deref());
        let is_named = matches!(kind, SourceKind::Named(_));
        match (&kind, &alias) {
            (SourceKind::Derived(_), None) => return Err(self.unexpected()),
            (SourceKind::Changes(..) | SourceKind::Version(..), None) => {
                return Err(Error::syntax(
                    22104,
                    "A table returned by the CHANGETABLE function must be aliased.",
                )
                .at(at));
            }
            _ => {}
        }
        let has_columns = !is_named && alias.is_some() && !self.at("( SELECT");
        let column_aliases = if has_columns { self.optional_names()? } else { Vec::new() };
        let sample_percent = self.after("TABLESAMPLE", Self::sample)?;
        let hints = if is_named { self.hints()? } else { Hints::default() };
        self.refuse(&["PIVOT", "UNPIVOT"])?;
        Ok(From::Source(Source { kind, alias, column_aliases, hints, sample_percent, at }.into()))
    }

    fn named_source(&mut self) -> Result<SourceKind> {
        let name = self.table_name()?;
        if !self.at("(") || self.at_bare_hints() || self.at("( SELECT") {
            return Ok(SourceKind::Named(name));
        }
        let arguments =
            if self.eat("( )") { Vec::new() } else { self.list_in_parentheses(Self::value_or_default)? };
        Ok(SourceKind::Function(name, arguments))
    }

    pub(super) fn table_name(&mut self) -> Result<ObjectName> {
        if !self.at_variable() {
            return self.any_object_name();
        }
        let (at, name) = (self.position(), self.advance());
        if !self.is_table_variable(name) {
            return Err(Error::syntax(1087, format!("Must declare the table variable \"{name}\".")).at(at));
        }
        Ok(ObjectName { name: name.into(), at, ..ObjectName::default() })
    }

    fn change_table(&mut self) -> Result<SourceKind> {
        let is_changes =
            self.choose(&[("CHANGES", true), ("VERSION", false)]).ok_or_else(|| self.unexpected())?;
        let table = self.object_name()?;
        self.expect(",")?;
        let kind = if is_changes {
            SourceKind::Changes(table, self.constant()?)
        } else {
            let columns = self.list_in_parentheses(Self::name)?;
            self.expect(",")?;
            SourceKind::Version(table, columns, self.list_in_parentheses(Self::value)?)
        };
        self.eat(", FORCESEEK");
        Ok(kind)
    }

    fn sample(&mut self) -> Result<Expr> {
        self.eat("SYSTEM");
        let percent = self.parenthesized(|parser| {
            let percent = parser.value()?;
            parser.refuse(&["ROWS"])?;
            parser.eat("PERCENT");
            Ok(percent)
        })?;
        self.refuse(&["REPEATABLE"]).map(|()| percent)
    }

    /// The old spelling, with no `WITH`.
    fn at_bare_hints(&self) -> bool {
        self.at_any(&[
            "( NOLOCK )",
            "( READUNCOMMITTED )",
            "( UPDLOCK )",
            "( TABLOCK )",
            "( TABLOCKX )",
            "( ROWLOCK )",
            "( READPAST )",
        ])
    }

    pub(super) fn hints(&mut self) -> Result<Hints> {
        let mut hints = Hints::default();
        if !self.at("WITH (") && !self.at_bare_hints() {
            return Ok(hints);
        }
        self.eat("WITH");
        self.expect("(")?;
        while !self.eat(")") {
            match self.word() {
                "UPDLOCK" | "XLOCK" => hints.locks_rows = true,
                "HOLDLOCK" | "SERIALIZABLE" | "REPEATABLEREAD" => hints.holds = true,
                "READPAST" => hints.skips_locked = true,
                "TABLOCKX" => hints.locks_table = true,
                hint if IDLE_HINTS.contains(&hint) => {}
                "" => return Err(self.unexpected()),
                hint => self.errors.push(self.unsupported(format_args!("the table hint {hint}"))),
            }
            self.advance();
            if self.eat("=") || self.at("(") {
                self.next += self.past_parentheses().min(self.tokens.len() - 1 - self.next);
            }
            self.eat(",");
        }
        if hints.skips_locked && hints.holds {
            Err(Error::cannot_read_past().at(self.position()))
        } else {
            Ok(hints)
        }
    }
}

impl Source {
    pub fn plain(kind: SourceKind, at: Position) -> Source {
        Source {
            kind,
            alias: None,
            column_aliases: Vec::new(),
            hints: Hints::default(),
            sample_percent: None,
            at,
        }
    }
}

impl Query {
    pub fn plain(body: QueryBody, at: Position) -> Query {
        Query { body, order: Vec::new(), offset: None, fetch: None, remote: None, at }
    }
}
