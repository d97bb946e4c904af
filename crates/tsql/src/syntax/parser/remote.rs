//! Linked servers: `OPENQUERY`, and the templates of what can be sent whole.
//!
//! A statement is sent as it was written, so no second printer has to know all of T-SQL. While the
//! grammar is parsed, the tokens that cannot be sent as they are get a mark.

use std::cmp::Reverse;
use std::collections::HashSet;
use std::ops::Range;

use rowtide_model::tsql::SqlType;

use super::{Parser, whole};
use crate::error::{Error, Result};
use crate::syntax::lexer::{Kind, Token, tokenize};
use crate::syntax::{
    DataAction, Expr, ExprKind, InsertRows, ObjectName, PassThrough, Piece, Query, QueryBody,
    RemoteStatement, SelectItem, SourceKind, Template, Write, WriteKind, same_name,
};

/// What an `OPENQUERY` that a statement changes is called there.
const TARGET: &str = "openquery";

pub(super) enum Mark {
    Piece(Piece),
    /// `INTO name`, or `@variable =` with the variable: the part of a `SELECT` that happens here.
    Destination(Option<usize>),
    Cte(String),
    /// An alias of a linked server's table, and that server.
    Alias(String, Expr),
    /// What a statement changes, if that is an `OPENQUERY`.
    Target(Option<PassThrough>),
    /// The rows of an `INSERT` start here.
    Rows,
    /// It can be evaluated only here, and not beforehand.
    Local,
}

pub(super) type Marked = (Range<usize>, Mark);

/// How far the parser had come.
#[derive(Clone, Copy)]
pub(super) struct Start {
    token: usize,
    mark: usize,
}

/// Whether a batch has an `OPENQUERY`, or a name of four parts. Others need no marks.
pub(super) fn may_be_remote(tokens: &[Token]) -> bool {
    let (mut dots, mut follows_dot) = (0, false);
    tokens.iter().any(|token| {
        let is_dot = token.kind == Kind::Symbol(".");
        dots = if is_dot || follows_dot { dots + usize::from(is_dot) } else { 0 };
        follows_dot = is_dot;
        dots == 3 || matches!(&token.kind, Kind::Word(word) if word == "OPENQUERY")
    })
}

impl Parser<'_> {
    pub(super) fn start(&self) -> Start {
        Start { token: self.next, mark: self.marks.as_ref().map_or(0, Vec::len) }
    }

    /// Marks the tokens that have been read since `start`.
    pub(super) fn mark(&mut self, start: Start, mark: impl FnOnce() -> Mark) {
        self.mark_tokens(start.token..self.next, mark);
    }

    fn mark_tokens(&mut self, tokens: Range<usize>, mark: impl FnOnce() -> Mark) {
        if let Some(marks) = &mut self.marks {
            marks.push((tokens, mark()));
        }
    }

    fn marks_since(&self, start: Start) -> &[Marked] {
        self.marks.as_ref().map_or(&[], |marks| &marks[start.mark..])
    }

    pub(super) fn mark_value(&mut self, start: Start, kind: &ExprKind) {
        let is_ours = match kind {
            _ if self.marks.is_none() => false,
            ExprKind::Variable(_) => true,
            ExprKind::Call(call) => !crate::bind::is_same_everywhere(&call.name),
            _ => false,
        };
        if is_ours {
            let value = Expr { kind: kind.clone(), at: self.tokens[start.token].at };
            let text = self.text_since(start.token);
            self.mark(start, || Mark::Piece(Piece::Value(value, text)));
        }
    }

    /// `@variable =` comes next. With a compound operator, the variable is left unmarked.
    pub(super) fn mark_assignment(&mut self) {
        let slot = self.slots.get(&self.peek().text.to_lowercase()).copied();
        if self.word_ahead(1) == "=" {
            self.mark_tokens(self.next..self.next + 2, || Mark::Destination(slot));
        }
    }

    /// A source has been read from `start` to `end`, and then its alias.
    pub(super) fn mark_source(&mut self, start: Start, end: Start, kind: &SourceKind, alias: Option<&str>) {
        if self.marks.is_none() {
            return;
        }
        let needs_alias = alias.is_none();
        let piece = match kind {
            SourceKind::Named(name) => Piece::Table { name: name.clone(), needs_alias },
            SourceKind::PassThrough(query) => Piece::PassThrough { query: (**query).clone(), needs_alias },
            SourceKind::Derived(_) => return,
            SourceKind::Function(name, _) if crate::bind::is_same_everywhere(name) => return,
            _ => return self.mark(start, || Mark::Local),
        };
        if let Some((alias, server)) = alias.zip(server_of(&piece)) {
            self.mark(self.start(), || Mark::Alias(alias.into(), server));
        }
        self.mark_tokens(start.token..end.token, || Mark::Piece(piece));
    }

    pub(super) fn pass_through(&mut self) -> Result<PassThrough> {
        self.expect("OPENQUERY")?;
        let mut parts = self.list_in_parentheses(Self::constant)?.into_iter();
        let (server, text) =
            parts.next().zip(parts.next()).ok_or_else(|| self.unexpected_at(self.next - 1))?;
        Ok(PassThrough { server, text, arguments: parts.collect() })
    }

    /// What an `INSERT`, `UPDATE`, `DELETE` or `MERGE` changes.
    pub(super) fn write_target(&mut self) -> Result<ObjectName> {
        let (start, at) = (self.start(), self.position());
        let query = self.at("OPENQUERY").then(|| self.pass_through()).transpose()?;
        let name = match query {
            Some(_) => ObjectName { name: TARGET.into(), at, ..ObjectName::default() },
            None => self.table_name()?,
        };
        if name.server.is_some() {
            self.mark(start, || Mark::Piece(Piece::Table { name: name.clone(), needs_alias: false }));
        }
        self.mark(start, || Mark::Target(query));
        Ok(name)
    }

    /// The template of what has been read since `start`, if all its tables are on linked servers.
    pub(super) fn remote_template(&self, start: Start) -> Option<Template> {
        let marks = self.marks_since(start);
        let server = marks.iter().find_map(|(_, mark)| match mark {
            Mark::Piece(piece) => server_of(piece),
            _ => None,
        })?;
        let is_local = |piece: &Piece| matches!(piece, Piece::Table { name, .. } if name.server.is_none());
        self.template(start.token..self.next, marks, server)
            .filter(|template| !template.pieces.iter().any(is_local))
    }

    pub(super) fn remote_statement(
        &self,
        start: Start,
        action: &DataAction,
    ) -> Result<Option<RemoteStatement>> {
        let marks = self.marks_since(start);
        let DataAction::Write(write) = action else {
            let is_for_client = !marks.iter().any(|(_, mark)| matches!(mark, Mark::Destination(_)));
            return Ok(self.remote_template(start).filter(|_| is_for_client).map(RemoteStatement::Select));
        };
        let server = self.changed_server(start, write);
        check_remote_write(write, server.is_some())?;
        let Some(server) = server else { return Ok(None) };
        let refused = || {
            let construct =
                "a change of a linked server's table that assigns variables or reads a table function";
            Error::unsupported(construct).at(write.target.at)
        };
        let whole = self.template(start.token..self.next, marks, server.clone());
        let WriteKind::Insert { rows, .. } = &write.kind else {
            return Ok(Some(RemoteStatement::Change(whole.ok_or_else(refused)?)));
        };
        let place = |wanted: fn(&Mark) -> bool| {
            marks.iter().find(|(_, mark)| wanted(mark)).map_or(start.token, |(tokens, _)| tokens.start)
        };
        let head = place(|mark| matches!(mark, Mark::Target(_)))..place(|mark| matches!(mark, Mark::Rows));
        let mut head = self.template(head, marks, server).ok_or_else(refused)?;
        let target = head.pieces.iter().rposition(|piece| matches!(piece, Piece::PassThrough { .. }));
        head.pieces.insert(target.map_or(0, |place| place + 1), Piece::Text("INSERT INTO ".into()));
        let whole = whole.filter(|_| !matches!(rows, InsertRows::Execute(_)));
        Ok(Some(RemoteStatement::Insert { whole, head }))
    }

    /// The linked server whose table a statement changes: by its name, or through an alias or a query.
    fn changed_server(&self, start: Start, write: &Write) -> Option<Expr> {
        let target = &write.target;
        let is_target = |name: &str| target.schema.is_none() && same_name(name, &target.name);
        let indirect = |(_, mark): &Marked| match mark {
            Mark::Target(Some(query)) => Some(query.server.clone()),
            Mark::Alias(alias, server) if is_target(alias) && write.kind.has_source(alias) => {
                Some(server.clone())
            }
            Mark::Cte(name) if is_target(name) => self.remote_template(start).map(|template| template.server),
            _ => None,
        };
        server_named(target).or_else(|| self.marks_since(start).iter().find_map(indirect))
    }

    /// `None` if a part of it can neither be sent nor computed beforehand.
    fn template(&self, tokens: Range<usize>, marks: &[Marked], server: Expr) -> Option<Template> {
        let mut marks: Vec<_> = marks.iter().filter(|(own, _)| tokens.contains(&own.start)).collect();
        marks.sort_by_key(|(own, _)| (own.start, !own.is_empty(), Reverse(own.end)));
        let mut template =
            Template { server, pieces: Vec::new(), words: self.words(&tokens), ctes: Vec::new() };
        let (mut next, mut assigned) = (tokens.start, Vec::new());
        for (own, mark) in marks {
            let piece = match mark {
                _ if own.start < next => continue,
                Mark::Local => return None,
                Mark::Alias(..) | Mark::Rows | Mark::Target(None) => continue,
                Mark::Cte(name) => {
                    template.ctes.push(name.to_lowercase());
                    continue;
                }
                Mark::Piece(Piece::Table { name, .. }) if template.has_cte(name) => continue,
                Mark::Piece(piece) => piece.clone(),
                Mark::Destination(variable) => {
                    assigned.extend(*variable);
                    Piece::Text(" ".into())
                }
                Mark::Target(Some(_)) if !template.ctes.is_empty() => return None,
                Mark::Target(Some(query)) => {
                    let query = Piece::PassThrough { query: query.clone(), needs_alias: false };
                    template.pieces.extend([Piece::Text(format!("WITH [{TARGET}] AS ")), query]);
                    Piece::Text(format!("[{TARGET}]"))
                }
            };
            template.pieces.extend([self.verbatim(&tokens, next..own.start)?, piece]);
            next = own.end;
        }
        template.pieces.push(self.verbatim(&tokens, next..tokens.end)?);
        // Each row would have to see what the row before it has assigned.
        let is_assigned = |piece: &Piece| matches!(piece, Piece::Value(Expr { kind: ExprKind::Variable(slot), .. }, _) if assigned.contains(slot));
        (!template.pieces.iter().any(is_assigned)).then_some(template)
    }

    /// The text of some tokens of `all`, with the blanks between them and their neighbours there.
    fn verbatim(&self, all: &Range<usize>, part: Range<usize>) -> Option<Piece> {
        let end_of = |token: &Token| token.offset + token.text.len();
        let tokens = &self.tokens;
        let start =
            if part.start == all.start { tokens[part.start].offset } else { end_of(&tokens[part.start - 1]) };
        let end = if part.end == all.end { end_of(&tokens[part.end - 1]) } else { tokens[part.end].offset };
        let has_variable = tokens[part].iter().any(|token| token.kind == Kind::Variable);
        (!has_variable).then(|| Piece::Text(self.text[start..end].into()))
    }

    fn words(&self, tokens: &Range<usize>) -> HashSet<String> {
        let word = |pair: &[Token]| match &pair[1].kind {
            Kind::Word(_) => Some(pair[1].text.to_lowercase()),
            Kind::Quoted(name) => Some(name.to_lowercase()),
            Kind::Symbol("*")
                if ["SELECT", "DISTINCT", ".", ","].iter().any(|word| same_name(word, pair[0].text)) =>
            {
                Some("*".into())
            }
            _ => None,
        };
        self.tokens[tokens.clone()].windows(2).filter_map(word).collect()
    }
}

impl Template {
    fn has_cte(&self, name: &ObjectName) -> bool {
        name.server.is_none() && name.schema.is_none() && self.ctes.contains(&name.name.to_lowercase())
    }
}

impl WriteKind {
    /// Whether the statement's own `FROM` has this alias, as opposed to that of a subquery.
    fn has_source(&self, alias: &str) -> bool {
        fn has(from: &crate::syntax::From, alias: &str) -> bool {
            match from {
                crate::syntax::From::Source(source) => source.alias.as_deref() == Some(alias),
                crate::syntax::From::Join { left, right, .. } => has(left, alias) || has(right, alias),
            }
        }
        match self {
            WriteKind::Update { from, .. } | WriteKind::Delete { from, .. } => {
                from.as_ref().is_some_and(|from| has(from, alias))
            }
            _ => false,
        }
    }
}

fn server_named(name: &ObjectName) -> Option<Expr> {
    let server = name.server.as_deref()?;
    Some(Expr { kind: ExprKind::Literal(server.into(), SqlType::SYSNAME), at: name.at })
}

fn server_of(piece: &Piece) -> Option<Expr> {
    match piece {
        Piece::Table { name, .. } => server_named(name),
        Piece::PassThrough { query, .. } => Some(query.server.clone()),
        _ => None,
    }
}

fn check_remote_write(write: &Write, is_remote: bool) -> Result<()> {
    let mut destinations = write.outputs.iter().filter_map(|output| output.into.as_ref());
    let error = if is_remote && matches!(write.kind, WriteKind::Merge { .. }) {
        Error::new(5315, "The target of a MERGE statement cannot be a remote table.")
    } else if (is_remote && !write.outputs.is_empty()) || destinations.any(|(name, _)| name.server.is_some())
    {
        let message = "A remote table cannot be used as a DML target in a statement which includes an OUTPUT \
                       clause. Send the statement with EXEC … AT.";
        Error::new(405, message)
    } else {
        return Ok(());
    };
    Err(error.at(write.target.at))
}

/// Puts one of `names` in place of each `?` of a text for a linked server.
pub fn name_parameters(text: &str, names: &[String]) -> Result<String> {
    if names.is_empty() {
        return Ok(text.into());
    }
    let marks: Vec<_> = tokenize(text)?.into_iter().filter(|token| token.kind == Kind::Symbol("?")).collect();
    if marks.len() != names.len() {
        let message = format!("The text has {} ? marks, and {} values are given.", marks.len(), names.len());
        return Err(Error::new(if marks.len() > names.len() { 8178 } else { 8144 }, message));
    }
    let (mut named, mut next) = (String::new(), 0);
    for (mark, name) in marks.iter().zip(names) {
        named += &format!("{} {name} ", &text[next..mark.offset]);
        next = mark.offset + 1;
    }
    Ok(named + &text[next..])
}

/// The text without what surrounds it, if it is one query that may stand in a `FROM`.
pub fn as_derived_table(text: &str, parameters: &[String]) -> Option<String> {
    let parsed = whole(text, |parser| {
        for name in parameters {
            parser.declare(name, SqlType::Int)?;
        }
        let (query, text) = (parser.subquery()?, parser.text_since(0));
        parser.eat(";");
        Ok(has_named_columns(&query).then_some(text))
    });
    parsed.ok().flatten()
}

fn has_named_columns(query: &Query) -> bool {
    let is_named = |item: &SelectItem| match item {
        SelectItem::All(..) => true,
        SelectItem::Value(value, alias) => alias.is_some() || matches!(value.kind, ExprKind::Column(_)),
        SelectItem::Assign(..) => false,
    };
    match &query.body {
        QueryBody::Select(select) => select.into.is_none() && select.items.iter().all(is_named),
        QueryBody::Set(first, _) => has_named_columns(first),
        QueryBody::Values(_) => false,
    }
}

/// A batch that still means the same after another statement, and whether it names a change of rows.
pub fn as_later_batch(text: &str) -> (String, bool) {
    let Ok(parser) = Parser::new(text) else { return (text.into(), false) };
    let verbs = ["INSERT", "UPDATE", "DELETE", "MERGE", "TRUNCATE"];
    let changes = |token: &Token| matches!(&token.kind, Kind::Word(word) if verbs.contains(&word.as_str()));
    let verb = if parser.is_name_ahead(0) { "EXEC " } else { "" };
    (format!("{verb}{text}"), parser.tokens.iter().any(changes))
}
