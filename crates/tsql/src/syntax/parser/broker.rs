//! Service Broker: dialogs and their messages.

use rowtide_model::tsql::{Length, SqlType};

use super::Parser;
use crate::broker::{DEFAULT, RECEIVED};
use crate::error::{Error, Result};
use crate::syntax::{
    BeginDialog, Broker, DataAction, DataStatement, Ending, Expr, ExprKind, From, Hints, InsertRows,
    ObjectName, Query, QueryBody, Receive, Related, Select, SelectItem, Source, SourceKind, StatementKind,
    Write, WriteKind,
};

/// How the statements start that begin with a word which is not reserved.
pub(super) const UNRESERVED_STARTS: [&str; 2] = ["SEND ON", "RECEIVE"];

impl Parser<'_> {
    /// `None` if another kind of statement comes next.
    pub(super) fn broker_statement(&mut self) -> Result<Option<Broker>> {
        Ok(Some(if self.eat("BEGIN DIALOG") {
            Broker::BeginDialog(self.begin_dialog()?)
        } else if self.eat("SEND ON CONVERSATION") {
            self.send()?
        } else if self.eat("END CONVERSATION") {
            Broker::EndConversation(self.constant()?, self.ending()?)
        } else if self.at("RECEIVE") {
            Broker::Receive(self.receive()?)
        } else if self.at("WAITFOR ( RECEIVE") {
            self.advance();
            let receive = self.parenthesized(Self::receive)?;
            Broker::Receive(Receive {
                waits: true,
                timeout: self.after(", TIMEOUT", Self::constant)?,
                ..receive
            })
        } else {
            return Ok(self.broker_definition()?.map(Broker::Define));
        }))
    }

    /// A name or a variable after `phrase`, or else `[DEFAULT]`.
    fn name_or_default(&mut self, phrase: &str) -> Result<Expr> {
        let default = Expr { kind: ExprKind::Literal(DEFAULT.into(), SqlType::SYSNAME), at: self.position() };
        Ok(self.after(phrase, Self::constant)?.unwrap_or(default))
    }

    fn begin_dialog(&mut self) -> Result<BeginDialog> {
        self.eat("CONVERSATION");
        let handle = self.variable()?;
        let service = self.expect("FROM SERVICE").and_then(|()| self.constant())?;
        let far_service = self.expect("TO SERVICE").and_then(|()| self.constant())?;
        if self.eat(",") && !(self.at_string() && self.string()?.eq_ignore_ascii_case("CURRENT DATABASE")) {
            return Err(self.unsupported("a dialog with the broker of another database"));
        }
        let contract = self.name_or_default("ON CONTRACT")?;
        let mut dialog =
            BeginDialog { handle, service, far_service, contract, related: None, lifetime: None };
        let option = |parser: &mut Self| {
            if let Some(is_group) =
                parser.choose(&[("RELATED_CONVERSATION =", false), ("RELATED_CONVERSATION_GROUP =", true)])
            {
                dialog.related = Some(Related { id: parser.constant()?, is_group });
            } else if parser.eat("LIFETIME =") {
                dialog.lifetime = Some(parser.constant()?);
            } else {
                // Within one database nothing travels, so there is nothing to encrypt.
                parser.expect("ENCRYPTION =")?;
                parser.on_or_off()?;
            }
            Ok(())
        };
        self.after("WITH", |parser| parser.list(option))?;
        Ok(dialog)
    }

    fn send(&mut self) -> Result<Broker> {
        let handles =
            if self.at("(") { self.list_in_parentheses(Self::constant)? } else { vec![self.constant()?] };
        let message_type = self.name_or_default("MESSAGE TYPE")?;
        let as_bytes = |value: Expr| {
            let (at, to) = (value.at, SqlType::VarBinary(Length::Max));
            Expr { kind: ExprKind::Convert { value: value.into(), to, style: None, is_try: false }, at }
        };
        let body = self.at("(").then(|| self.parenthesized(Self::value)).transpose()?.map(as_bytes);
        Ok(Broker::Send { handles, message_type, body })
    }

    fn ending(&mut self) -> Result<Ending> {
        if !self.eat("WITH ERROR =") {
            return Ok(if self.eat("WITH CLEANUP") { Ending::Cleanup } else { Ending::Plain });
        }
        let code = self.constant()?;
        self.expect("DESCRIPTION =")?;
        Ok(Ending::Error([code, self.constant()?].into()))
    }

    fn receive(&mut self) -> Result<Receive> {
        let at = self.position();
        self.expect("RECEIVE")?;
        let top = self.after("TOP", |parser| parser.parenthesized(Self::value))?;
        let items = self.list(Self::select_item)?;
        self.expect("FROM")?;
        let queue = self.object_name()?;
        let into = self.after("INTO", |parser| {
            if parser.at_variable() { parser.table_name() } else { Err(parser.unexpected()) }
        })?;
        let assigning = items.iter().filter(|item| matches!(item, SelectItem::Assign(..))).count();
        if assigning > 0 && (assigning < items.len() || into.is_some()) {
            let message = "A RECEIVE statement that assigns a value to a variable must not be combined with data \
                           retrieval operations.";
            return Err(Error::syntax(8447, message).at(at));
        }
        let only = self.after("WHERE", |parser| {
            let columns = [("CONVERSATION_HANDLE =", false), ("CONVERSATION_GROUP_ID =", true)];
            let is_group = parser.choose(&columns).ok_or_else(|| parser.unexpected())?;
            Ok(Related { id: parser.constant()?, is_group })
        })?;
        let delivery = self.numbered(|_| Ok(StatementKind::Data(delivery(&queue, items, into).into())))?;
        Ok(Receive { queue, top, only, waits: false, timeout: None, delivery })
    }
}

fn delivery(queue: &ObjectName, items: Vec<SelectItem>, into: Option<ObjectName>) -> DataStatement {
    let received = crate::syntax::parse_name(RECEIVED).expect("it is a name");
    let source =
        Source { alias: Some(queue.name.clone()), ..Source::plain(SourceKind::Named(received), queue.at) };
    let select = Select { items, from: Some(From::Source(source.into())), ..Select::default() };
    let query = Box::new(Query::plain(QueryBody::Select(select.into()), queue.at));
    let action = match into {
        None => DataAction::Select(query),
        Some(target) => {
            let kind = WriteKind::Insert { columns: Vec::new(), rows: InsertRows::Query(query) };
            DataAction::Write(
                Write { top: None, target, hints: Hints::default(), kind, outputs: Vec::new() }.into(),
            )
        }
    };
    DataStatement { tracking_context: None, ctes: Vec::new(), action, max_recursion: 0, remote: None }
}
