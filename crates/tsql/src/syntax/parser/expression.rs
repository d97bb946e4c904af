//! Values and conditions.

use rowtide_model::tsql::{SqlType, SqlValue};

use super::Parser;
use crate::error::{Error, Result};
use crate::syntax::lexer::Kind;
use crate::syntax::{Call, Comparison, Condition, Expr, ExprKind, ObjectName, Operator, Position, Window};
use crate::{bind, types};

const COMPARISONS: [(&str, Comparison); 9] = [
    ("=", Comparison::Equal),
    ("<>", Comparison::NotEqual),
    ("!=", Comparison::NotEqual),
    ("<", Comparison::Less),
    ("<=", Comparison::LessOrEqual),
    ("!>", Comparison::LessOrEqual),
    (">", Comparison::Greater),
    (">=", Comparison::GreaterOrEqual),
    ("!<", Comparison::GreaterOrEqual),
];

/// T-SQL ranks the bitwise operators with `+`.
const SUMS: [(&str, Operator); 5] = [
    ("+", Operator::Add),
    ("-", Operator::Subtract),
    ("&", Operator::BitAnd),
    ("|", Operator::BitOr),
    ("^", Operator::BitXor),
];

const PRODUCTS: [(&str, Operator); 3] =
    [("*", Operator::Multiply), ("/", Operator::Divide), ("%", Operator::Modulo)];

/// Functions whose first argument is the name of a part of a date.
const TAKE_DATE_PART: [&str; 6] =
    ["DATEADD", "DATEDIFF", "DATEDIFF_BIG", "DATENAME", "DATEPART", "DATETRUNC"];

const MAX_COPIED_TOKENS: usize = 1 << 18;

impl Parser<'_> {
    pub(super) fn value(&mut self) -> Result<Expr> {
        let value = self.nested(Self::sum)?;
        self.as_value(value)
    }

    pub(super) fn value_or_default(&mut self) -> Result<Expr> {
        let at = self.position();
        if self.eat("DEFAULT") { Ok(Expr { kind: ExprKind::Default, at }) } else { self.value() }
    }

    pub(super) fn condition(&mut self) -> Result<Expr> {
        let condition = self.disjunction()?;
        self.as_condition(condition)
    }

    fn as_value(&self, expr: Expr) -> Result<Expr> {
        match expr.kind {
            ExprKind::Condition(_) => {
                Err(Error::syntax(102, "Incorrect syntax: a condition cannot be used as a value.")
                    .at(expr.at))
            }
            _ => Ok(expr),
        }
    }

    fn as_condition(&self, expr: Expr) -> Result<Expr> {
        match expr.kind {
            ExprKind::Condition(_) => Ok(expr),
            _ => {
                let near = self.peek().text;
                let message = format!(
                    "An expression of non-boolean type specified in a context where a condition is expected, \
                     near '{near}'."
                );
                Err(Error::syntax(4145, message).at(expr.at))
            }
        }
    }

    /// Inside parentheses it is not known whether a value or a condition follows, so this takes both.
    fn disjunction(&mut self) -> Result<Expr> {
        self.joined("OR", Condition::Or, |parser| parser.joined("AND", Condition::And, Self::negation))
    }

    fn joined(
        &mut self,
        word: &str,
        join: fn(Vec<Expr>) -> Condition,
        part: fn(&mut Self) -> Result<Expr>,
    ) -> Result<Expr> {
        let first = part(self)?;
        if !self.at(word) {
            return Ok(first);
        }
        let at = first.at;
        let mut parts = vec![self.as_condition(first)?];
        while self.eat(word) {
            let next = part(self)?;
            parts.push(self.as_condition(next)?);
        }
        Ok(condition(join(parts), at))
    }

    fn negation(&mut self) -> Result<Expr> {
        let at = self.position();
        if self.eat("NOT") {
            let inner = self.nested(Self::negation)?;
            return Ok(condition(Condition::Not(self.as_condition(inner)?), at));
        }
        if self.eat("EXISTS") {
            return Ok(condition(Condition::Exists(self.parenthesized(Self::subquery)?), at));
        }
        let depth = self.depth;
        let left = self.sum();
        self.depth = depth;
        self.predicate(left?)
    }

    fn predicate(&mut self, left: Expr) -> Result<Expr> {
        let at = left.at;
        if matches!(left.kind, ExprKind::Condition(_)) {
            return Ok(left);
        }
        if let Some(comparison) = self.choose(&COMPARISONS) {
            return self.comparison(comparison, left);
        }
        let (is_negated, test) = if self.eat("IS") {
            let is_negated = self.eat("NOT");
            match self.after("DISTINCT FROM", Self::value)? {
                Some(right) => (is_negated, Condition::IsDistinct(left, right)),
                None => (is_negated, self.expect("NULL").map(|()| Condition::IsNull(left))?),
            }
        } else if self.at_any(&["IN", "LIKE", "BETWEEN", "NOT IN", "NOT LIKE", "NOT BETWEEN"]) {
            (self.eat("NOT"), self.membership(left)?)
        } else {
            return Ok(left);
        };
        let test = condition(test, at);
        Ok(if is_negated { condition(Condition::Not(test), at) } else { test })
    }

    fn comparison(&mut self, comparison: Comparison, left: Expr) -> Result<Expr> {
        let at = left.at;
        let Some(is_all) = self.choose(&[("ANY", false), ("SOME", false), ("ALL", true)]) else {
            return Ok(condition(Condition::Compare(comparison, left, self.value()?), at));
        };
        let query = self.parenthesized(Self::subquery)?;
        let any = match if is_all { comparison.opposite() } else { comparison } {
            Comparison::Equal => Condition::InQuery(left, query),
            other => Condition::Any(other, left, query),
        };
        Ok(condition(if is_all { Condition::Not(condition(any, at)) } else { any }, at))
    }

    fn membership(&mut self, value: Expr) -> Result<Condition> {
        if self.eat("LIKE") {
            return Ok(Condition::Like {
                value,
                pattern: self.value()?,
                escape: self.after("ESCAPE", Self::value)?,
            });
        }
        if self.eat("BETWEEN") {
            let low = self.value()?;
            self.expect("AND")?;
            return Ok(Condition::Between { value, low, high: self.value()? });
        }
        self.expect("IN")?;
        match self.at_query_in_parentheses() {
            true => Ok(Condition::InQuery(value, self.parenthesized(Self::subquery)?)),
            false => Ok(Condition::In(value, self.list_in_parentheses(Self::value)?)),
        }
    }

    /// Tells `((SELECT 1) UNION …)` from `((SELECT 1) + 1)`.
    fn at_query_in_parentheses(&mut self) -> bool {
        if !self.at("( ( SELECT") {
            return self.at("( SELECT");
        }
        self.next += 1;
        let is_query =
            matches!(self.word_ahead(self.past_parentheses()), ")" | "UNION" | "EXCEPT" | "INTERSECT");
        self.next -= 1;
        is_query
    }

    fn sum(&mut self) -> Result<Expr> {
        self.chain(&SUMS, Self::signed)
    }

    /// A sign ranks below `*`, so `a / -b * c` divides by the product.
    fn signed(&mut self) -> Result<Expr> {
        let at = self.position();
        let Some(is_minus) = self.choose(&[("-", true), ("+", false)]) else {
            return self.chain(&PRODUCTS, Self::factor);
        };
        let inner = self.nested(Self::signed)?;
        let inner = self.as_value(inner)?;
        let kind = match inner.kind {
            kind if !is_minus => kind,
            ExprKind::Literal(SqlValue::Int(number), SqlType::Int) if number != i64::from(i32::MIN) => {
                ExprKind::Literal(SqlValue::Int(-number), SqlType::Int)
            }
            _ => ExprKind::Negate(inner.into()),
        };
        Ok(Expr { kind, at })
    }

    fn chain(
        &mut self,
        operators: &[(&str, Operator)],
        operand: fn(&mut Self) -> Result<Expr>,
    ) -> Result<Expr> {
        let mut left = operand(self)?;
        while let Some(operator) = self.choose(operators) {
            self.deepen(1)?;
            let right = operand(self)?;
            left = arithmetic(operator, self.as_value(left)?, self.as_value(right)?);
        }
        Ok(left)
    }

    fn factor(&mut self) -> Result<Expr> {
        let at = self.position();
        if self.at_any(&["-", "+"]) {
            return self.signed();
        }
        if self.eat("~") {
            let inner = self.nested(Self::factor)?;
            return Ok(Expr { kind: ExprKind::BitNot(self.as_value(inner)?.into()), at });
        }
        let mut value = Expr { kind: self.primary()?, at };
        if let Some(collation) = self.after("COLLATE", Self::name)? {
            value = Expr { kind: ExprKind::Collate(self.as_value(value)?.into(), collation), at };
        }
        if self.at("AT TIME ZONE") { self.at_time_zone(value) } else { Ok(value) }
    }

    /// Other zones have the names and rules of Windows.
    fn at_time_zone(&mut self, value: Expr) -> Result<Expr> {
        let (at, refusal) = (value.at, self.unsupported("AT TIME ZONE with a zone other than 'UTC'"));
        self.expect("AT TIME ZONE")?;
        if !self.string().is_ok_and(|zone| zone.eq_ignore_ascii_case("UTC")) {
            return Err(refusal);
        }
        let name = ObjectName { name: "SWITCHOFFSET".into(), at, ..ObjectName::default() };
        let no_offset = Expr { kind: ExprKind::Literal(0.into(), SqlType::Int), at };
        let call = Call { name, arguments: vec![self.as_value(value)?, no_offset], ..Call::default() };
        Ok(Expr { kind: ExprKind::Call(call.into()), at })
    }

    pub(super) fn primary(&mut self) -> Result<ExprKind> {
        let start = self.start();
        self.unmarked_primary().inspect(|kind| self.mark_value(start, kind))
    }

    fn unmarked_primary(&mut self) -> Result<ExprKind> {
        if let Kind::Literal(value, sql_type) = self.peek().kind.clone() {
            self.advance();
            return Ok(ExprKind::Literal(value, sql_type));
        }
        if self.at_variable() {
            return self.variable().map(ExprKind::Variable);
        }
        self.refuse(&["NEXT VALUE FOR", "CONTAINS", "FREETEXT", "IDENTITY", "IDENTITYCOL", "$IDENTITY"])?;
        if self.at_query_in_parentheses() {
            return Ok(ExprKind::Subquery(self.parenthesized(Self::subquery)?.into()));
        }
        let opens = self.word_ahead(1) == "(";
        match self.word() {
            "NULL" => self.expect("NULL").map(|()| ExprKind::Null),
            "(" => Ok(self.parenthesized(Self::disjunction)?.kind),
            "{" => Err(self.unsupported("an ODBC escape sequence")),
            "%" if self.at("% % PHYSLOC") => Err(self.unsupported("%%physloc%%")),
            "CASE" => self.nested(Self::case),
            "IIF" if opens => self.iif(),
            "CAST" | "TRY_CAST" | "PARSE" | "TRY_PARSE" if opens => self.cast(),
            "CONVERT" | "TRY_CONVERT" => self.convert(),
            "COALESCE" | "NULLIF" | "LEFT" | "RIGHT" if opens => {
                let name = self.bare_name();
                self.call(name)
            }
            "CURRENT_TIMESTAMP" | "CURRENT_USER" | "SESSION_USER" | "SYSTEM_USER" | "USER" => {
                Ok(self.niladic())
            }
            _ if self.peek().kind == Kind::Variable => Ok(self.niladic()),
            _ => self.column_or_call(),
        }
    }

    fn bare_name(&mut self) -> ObjectName {
        ObjectName { at: self.position(), name: self.advance().into(), ..ObjectName::default() }
    }

    fn niladic(&mut self) -> ExprKind {
        let name = self.bare_name();
        self.check_function(&name);
        ExprKind::Call(Box::new(Call { name, ..Call::default() }))
    }

    fn check_function(&mut self, name: &ObjectName) {
        if (name.schema.is_none() || name.is_in("sys")) && !bind::is_built_in(name) {
            self.errors.push(Error::unknown_function(name));
        }
    }

    fn column_or_call(&mut self) -> Result<ExprKind> {
        let at = self.position();
        let parts = self.name_parts()?;
        // A parenthesized query after a name starts the next statement.
        if !self.at("(") || self.at("( SELECT") {
            return Ok(ExprKind::Column(parts));
        }
        let name = self.object_name_of(parts, at)?;
        self.call(name)
    }

    fn call(&mut self, name: ObjectName) -> Result<ExprKind> {
        self.check_function(&name);
        let mut call = Call { name, ..Call::default() };
        self.parenthesized(|parser| parser.arguments(&mut call))?;
        self.refuse(&["IGNORE NULLS"])?;
        if self.eat("WITHIN GROUP") {
            call.within_group = self.parenthesized(Self::order_by)?;
        }
        call.over = self.after("OVER", |parser| parser.parenthesized(Self::window))?;
        Ok(ExprKind::Call(call.into()))
    }

    fn arguments(&mut self, call: &mut Call) -> Result<()> {
        let name =
            if call.name.schema.is_none() { call.name.name.to_ascii_uppercase() } else { String::new() };
        let counts = name == "COUNT" || name == "COUNT_BIG";
        if (counts && self.eat("*")) || (!counts && self.at(")")) {
            return Ok(());
        }
        if TAKE_DATE_PART.contains(&name.as_str()) {
            let at = self.position();
            let part = self.name()?;
            call.arguments
                .push(Expr { kind: ExprKind::Literal(SqlValue::Text(part), types::VARCHAR_MAX), at });
            self.expect(",")?;
        }
        if name == "TRIM"
            && !matches!(self.word_ahead(1), ")" | "FROM")
            && let Some(side) = self.choose(&[("LEADING", "LTRIM"), ("TRAILING", "RTRIM"), ("BOTH", "TRIM")])
        {
            call.name.name = side.into();
        }
        call.is_distinct = self.choose(&[("DISTINCT", true), ("ALL", false)]) == Some(true);
        call.arguments.extend(self.list(Self::value_or_default)?);
        if name == "TRIM" && self.eat("FROM") {
            call.arguments.insert(0, self.value()?);
        }
        Ok(())
    }

    fn window(&mut self) -> Result<Window> {
        let partition = self.after("PARTITION BY", |parser| parser.list(Self::value))?.unwrap_or_default();
        let order = self.order_by()?;
        let Some(unit) = self.choose(&[("ROWS", "ROWS"), ("RANGE", "RANGE")]) else {
            return Ok(Window { partition, order, frame: None });
        };
        let is_between = self.eat("BETWEEN");
        let start = self.frame_edge(unit)?;
        let end = match is_between {
            true => self.expect("AND").and_then(|()| self.frame_edge(unit))?,
            false => "CURRENT ROW".into(),
        };
        Ok(Window { partition, order, frame: Some(format!("{unit} BETWEEN {start} AND {end}")) })
    }

    fn frame_edge(&mut self, unit: &str) -> Result<String> {
        let fixed = ["UNBOUNDED PRECEDING", "UNBOUNDED FOLLOWING", "CURRENT ROW"].map(|edge| (edge, edge));
        if let Some(edge) = self.choose(&fixed) {
            return Ok(edge.into());
        }
        if unit == "RANGE" {
            let message = "RANGE is only supported with UNBOUNDED and CURRENT ROW window frame delimiters.";
            return Err(Error::syntax(4194, message).at(self.position()));
        }
        let rows = self.integer()?;
        let side = self.choose(&["PRECEDING", "FOLLOWING"].map(|side| (side, side)));
        Ok(format!("{rows} {}", side.filter(|_| rows >= 0).ok_or_else(|| self.unexpected())?))
    }

    fn case(&mut self) -> Result<ExprKind> {
        self.expect("CASE")?;
        let start = (self.next, self.copied);
        let operand = if self.at("WHEN") { None } else { Some(self.value()?) };
        let operand_size = self.next - start.0 + self.copied - start.1;
        let mut arms = Vec::new();
        while self.at("WHEN") || arms.is_empty() {
            self.expect("WHEN")?;
            self.copied += operand_size;
            if self.copied > MAX_COPIED_TOKENS {
                return Err(Error::too_complex().at(self.position()));
            }
            let test = match operand.clone() {
                Some(left) => {
                    let at = left.at;
                    condition(Condition::Compare(Comparison::Equal, left, self.value()?), at)
                }
                None => self.condition()?,
            };
            self.expect("THEN")?;
            arms.push((test, self.value()?));
        }
        let otherwise = self.after("ELSE", Self::value)?.map(Box::new);
        self.expect("END").map(|()| ExprKind::Case { arms, otherwise })
    }

    fn iif(&mut self) -> Result<ExprKind> {
        self.advance();
        self.parenthesized(|parser| {
            let test = parser.condition()?;
            let mut next = || parser.expect(",").and_then(|()| parser.value());
            Ok(ExprKind::Case { arms: vec![(test, next()?)], otherwise: Some(next()?.into()) })
        })
    }

    fn cast(&mut self) -> Result<ExprKind> {
        let (is_try, is_parse) = (self.word().starts_with("TRY"), self.word().ends_with("PARSE"));
        let name = self.bare_name();
        self.parenthesized(|parser| {
            let mut value = parser.value()?;
            parser.expect("AS")?;
            let to = parser.data_type(30)?;
            if is_parse {
                parser.refuse(&["USING"])?;
                if is_try || !types::is_temporal(to) {
                    // .NET reads spellings that CAST does not, so NULL here could be a wrong answer.
                    return Err(Error::unsupported(format_args!("{name} to {to}")).at(name.at));
                }
                // PARSE takes more digits of a second than CAST does to `datetime`.
                let exact = SqlType::DateTimeOffset(7);
                value = Expr {
                    at: value.at,
                    kind: ExprKind::Convert { value: value.into(), to: exact, style: None, is_try },
                };
            }
            Ok(ExprKind::Convert { value: value.into(), to, style: None, is_try })
        })
    }

    fn convert(&mut self) -> Result<ExprKind> {
        let is_try = self.advance().len() > "CONVERT".len();
        self.parenthesized(|parser| {
            let to = parser.data_type(30)?;
            parser.expect(",")?;
            let value = parser.value()?.into();
            Ok(ExprKind::Convert { value, to, style: parser.after(",", Self::value)?.map(Box::new), is_try })
        })
    }

    /// What follows the target of an assignment: `= value`, or `+= value` and its kin.
    pub(super) fn assigned_value(&mut self, target: Expr) -> Result<Expr> {
        if self.eat("=") {
            return self.value_or_default();
        }
        let operator = self.compound_operator(0).ok_or_else(|| self.unexpected())?;
        self.advance();
        Ok(arithmetic(operator, target, self.value()?))
    }

    pub(super) fn is_assignment_ahead(&self, count: usize) -> bool {
        self.word_ahead(count) == "=" || self.compound_operator(count).is_some()
    }

    fn compound_operator(&self, count: usize) -> Option<Operator> {
        let symbol = self.word_ahead(count).strip_suffix('=')?;
        SUMS.iter().chain(&PRODUCTS).find(|(known, _)| *known == symbol).map(|(_, operator)| *operator)
    }

    /// `@variable = value`
    pub(super) fn variable_assignment(&mut self) -> Result<(usize, Expr)> {
        let at = self.position();
        let slot = self.variable()?;
        Ok((slot, self.assigned_value(Expr { kind: ExprKind::Variable(slot), at })?))
    }
}

fn condition(condition: Condition, at: Position) -> Expr {
    Expr { kind: ExprKind::Condition(condition.into()), at }
}

fn arithmetic(operator: Operator, left: Expr, right: Expr) -> Expr {
    Expr { at: left.at, kind: ExprKind::Arithmetic(operator, left.into(), right.into()) }
}
