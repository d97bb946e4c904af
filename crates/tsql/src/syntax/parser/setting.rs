//! `SET`.

use rowtide_model::tsql::Isolation;

use super::Parser;
use crate::error::{Error, Result};
use crate::syntax::{Setting, StatementKind};

const LEVELS: [(&str, Isolation); 5] = [
    ("READ UNCOMMITTED", Isolation::ReadUncommitted),
    ("READ COMMITTED", Isolation::ReadCommitted),
    ("REPEATABLE READ", Isolation::RepeatableRead),
    ("SERIALIZABLE", Isolation::Serializable),
    ("SNAPSHOT", Isolation::Snapshot),
];

impl Parser<'_> {
    pub(super) fn set(&mut self) -> Result<StatementKind> {
        self.expect("SET")?;
        if self.at_variable() {
            return Ok(StatementKind::Assign(vec![self.variable_assignment()?]));
        }
        if self.eat("ROWCOUNT") {
            return Ok(StatementKind::SetRowCount(self.constant()?));
        }
        let setting = if self.eat_any(&["TRANSACTION ISOLATION LEVEL", "TRAN ISOLATION LEVEL"]) {
            Setting::Isolation(self.choose(&LEVELS).ok_or_else(|| self.unexpected())?)
        } else if self.eat("LOCK_TIMEOUT") {
            Setting::LockTimeout(self.integer()?)
        } else if self.eat("STATISTICS PROFILE") {
            Setting::Profile(self.on_or_off()?)
        } else if self.eat("TEXTSIZE") {
            Setting::TextSize(self.integer()?)
        } else if self.eat("DATEFIRST") {
            let day = self.integer()?;
            if !(1..=7).contains(&day) {
                return Err(
                    Error::new(2742, format!("SET DATEFIRST {day} is out of range.")).at(self.position())
                );
            }
            Setting::DateFirst(day as u8)
        } else if self.eat("IDENTITY_INSERT") {
            Setting::IdentityInsert(self.object_name()?, self.on_or_off()?)
        } else if self.eat("LANGUAGE") {
            return self.fixed_setting("LANGUAGE", &["us_english", "english"]);
        } else if self.eat("DATEFORMAT") {
            return self.fixed_setting("DATEFORMAT", &["mdy"]);
        } else if self.eat_any(&["DEADLOCK_PRIORITY", "QUERY_GOVERNOR_COST_LIMIT"]) {
            return self.constant().map(|_| StatementKind::Set(Vec::new()));
        } else {
            return self.switches();
        };
        Ok(StatementKind::Set(vec![setting]))
    }

    /// A setting that may be set only to what it always is.
    fn fixed_setting(&mut self, name: &str, allowed: &[&str]) -> Result<StatementKind> {
        let at = self.position();
        let value = if self.at_variable() { self.advance().into() } else { self.name_or_string()? };
        match allowed.contains(&value.to_ascii_lowercase().as_str()) {
            true => Ok(StatementKind::Set(Vec::new())),
            false => Err(Error::unsupported(format_args!("SET {name} {value}")).at(at)),
        }
    }

    fn switches(&mut self) -> Result<StatementKind> {
        if self.at_any(&["STATISTICS", "CONTEXT_INFO", "OFFSETS"]) {
            return Err(self.unsupported(format_args!("SET {}", self.word())));
        }
        let names = self.list(|parser| Ok((parser.position(), parser.name()?.to_ascii_uppercase())))?;
        let on = self.on_or_off()?;
        let mut settings = Vec::new();
        for (at, name) in names {
            match (name.as_str(), on) {
                ("NOCOUNT", _) => settings.push(Setting::NoCount(on)),
                ("XACT_ABORT", _) => settings.push(Setting::XactAbort(on)),
                ("IMPLICIT_TRANSACTIONS", _) | ("ANSI_DEFAULTS", true) => {
                    settings.push(Setting::ImplicitTransactions(on));
                }
                ("FMTONLY", _) => settings.push(Setting::FormatOnly(on)),
                // With ANSI_WARNINGS on, as it always is, these decide nothing.
                ("ARITHABORT" | "ARITHIGNORE" | "CURSOR_CLOSE_ON_COMMIT" | "FORCEPLAN", _)
                | (
                    "ANSI_NULLS"
                    | "ANSI_NULL_DFLT_ON"
                    | "ANSI_PADDING"
                    | "ANSI_WARNINGS"
                    | "CONCAT_NULL_YIELDS_NULL"
                    | "QUOTED_IDENTIFIER",
                    true,
                )
                | (
                    "ANSI_NULL_DFLT_OFF" | "NUMERIC_ROUNDABORT" | "NOEXEC" | "PARSEONLY" | "NO_BROWSETABLE"
                    | "SHOWPLAN_ALL" | "SHOWPLAN_TEXT" | "SHOWPLAN_XML",
                    false,
                ) => {}
                _ => {
                    let state = if on { "ON" } else { "OFF" };
                    self.errors.push(Error::unsupported(format_args!("SET {name} {state}")).at(at));
                }
            }
        }
        Ok(StatementKind::Set(settings))
    }
}
