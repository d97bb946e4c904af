//! Cursors that only read, and only forward.

use super::Parser;
use crate::error::Result;
use crate::syntax::{CursorAction, StatementKind};

impl Parser<'_> {
    /// What follows `DECLARE`.
    pub(super) fn cursor_declaration(&mut self) -> Result<StatementKind> {
        let name = self.name()?;
        let (mut is_local, mut is_static) = (false, self.eat("INSENSITIVE"));
        self.refuse(&["SCROLL"])?;
        self.expect("CURSOR")?;
        while !self.eat("FOR") {
            match self.word() {
                "LOCAL" => is_local = true,
                "STATIC" => is_static = true,
                "GLOBAL" | "FORWARD_ONLY" | "FAST_FORWARD" | "READ_ONLY" | "TYPE_WARNING" => {}
                "" => return Err(self.unexpected()),
                option => return Err(self.unsupported(format_args!("the cursor option {option}"))),
            }
            self.advance();
        }
        if !self.at_any(&["SELECT", "WITH", "("]) {
            return Err(self.unexpected());
        }
        let query = self.data_statement()?.into();
        self.eat("FOR READ ONLY");
        Ok(StatementKind::Cursor(name, CursorAction::Declare { query, is_local, is_static }))
    }

    /// `OPEN`, `FETCH`, `CLOSE` or `DEALLOCATE`.
    pub(super) fn cursor_statement(&mut self) -> Result<StatementKind> {
        self.refuse(&["FETCH PRIOR", "FETCH FIRST", "FETCH LAST", "FETCH ABSOLUTE", "FETCH RELATIVE"])?;
        self.refuse(&["OPEN MASTER KEY", "OPEN SYMMETRIC KEY", "CLOSE MASTER KEY", "CLOSE SYMMETRIC KEY"])?;
        let verb = self.advance().to_ascii_uppercase();
        if verb == "FETCH" {
            self.eat_any(&["NEXT FROM", "FROM"]);
        }
        self.eat("GLOBAL");
        let name = self.name()?;
        let action = match verb.as_str() {
            "OPEN" => CursorAction::Open,
            "FETCH" => CursorAction::Fetch(
                self.after("INTO", |parser| parser.list(Self::variable))?.unwrap_or_default(),
            ),
            "CLOSE" => CursorAction::Close,
            _ => CursorAction::Deallocate,
        };
        Ok(StatementKind::Cursor(name, action))
    }
}
