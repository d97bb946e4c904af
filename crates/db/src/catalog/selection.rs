//! A pattern with its exceptions, as it is kept for tables that are made later.

use rowtide_model::TableName;
use serde::{Deserialize, Serialize};

use super::{Pattern, TableKind};
use crate::{Connection, Engine, Result};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Selection {
    /// As it was typed.
    pub text: String,
    pub pattern: Pattern,
    excluded: Vec<Pattern>,
}

impl Selection {
    pub fn parse(db: &mut Connection, text: &str, exclude: &[String]) -> Result<Selection> {
        Selection::parse_with(text, exclude, |text| Pattern::parse(db, text))
    }

    pub fn parse_with(
        text: &str,
        exclude: &[String],
        mut parse: impl FnMut(&str) -> Result<Pattern>,
    ) -> Result<Selection> {
        let excluded = exclude.iter().map(|text| parse(text)).collect::<Result<_>>()?;
        Ok(Selection { text: text.into(), pattern: parse(text)?, excluded })
    }

    pub fn takes(&self, name: &TableName, kind: TableKind) -> bool {
        kind.stands_alone()
            && self.pattern.matches(name)
            && !self.excluded.iter().any(|other| other.matches(name))
    }

    pub fn leave_out(&mut self, engine: Engine, name: &TableName) {
        self.excluded.push(Pattern::exactly(engine, name));
    }
}
